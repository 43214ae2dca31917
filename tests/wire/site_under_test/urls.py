from django.contrib import admin
from django.urls import path

from .models import Order


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ("id", "customer", "created_at", "amount")
    list_filter = ("customer",)
    search_fields = ("note",)
    date_hierarchy = "created_at"
    ordering = ("-created_at",)


urlpatterns = [path("admin/", admin.site.urls)]
