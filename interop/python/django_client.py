"""Prints what Django sees through PyMySQL. Arguments: a host, a port and a password."""

import sys
from datetime import UTC, datetime

import django
import pymysql
from django.conf import settings
from django.core.management import call_command
from django.core.paginator import Paginator
from django.db import DatabaseError, models, transaction

pymysql.install_as_MySQLdb()
login = dict(zip(["HOST", "PORT", "PASSWORD"], sys.argv[1:], strict=True))
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "NAME": "shop", "USER": "app", **login}}
)
django.setup()


class Order(models.Model):  # type: ignore[misc]
    created_at = models.DateTimeField()
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    paid = models.BooleanField()
    note = models.CharField(max_length=20, null=True)
    details = models.JSONField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


paginator = Paginator(Order.objects.order_by("created_at", "id").values(), 20)
for number in (1, 75, paginator.num_pages):
    print(paginator.count, *paginator.page(number), sep="\n")
chosen = Order.objects.filter(created_at__gte=datetime(2024, 1, 1, 5, 30, tzinfo=UTC), note__icontains="É 1")
print(list(chosen.values("paid").annotate(models.Count("id"), models.Sum("amount")).order_by("paid")))
print(Order.objects.get(details__n=1234).note, chosen.exists())
with transaction.atomic(), transaction.atomic():
    print(list(Order.objects.order_by("amount", "id").values_list("id", flat=True).iterator()))
for refused in (lambda: list(Order.objects.raw("SELECT * FROM missing")), lambda: Order.objects.update(paid=True)):
    try:
        refused()
    except DatabaseError as error:
        print("error", error.args[0], sep="\t")
call_command("inspectdb")
