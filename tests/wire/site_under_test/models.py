from django.db import models


class Customer(models.Model):
    name = models.CharField(max_length=40)

    class Meta:
        managed = False
        db_table = "customers"

    def __str__(self):
        return self.name


class Order(models.Model):
    id = models.BigIntegerField(primary_key=True)
    customer = models.ForeignKey(Customer, models.DO_NOTHING)
    created_at = models.DateTimeField()
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    note = models.TextField(null=True)

    class Meta:
        managed = False
        db_table = "orders"
