"""Django, with Riffle as a read database beside its own."""

from urllib.parse import urlsplit

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.core.paginator import Paginator
from django.db import connections, transaction
from django.db.models import Avg, Count
from django.db.models.functions import TruncDay
from django.test import Client
from django.test.utils import setup_test_environment, teardown_test_environment

from .site_under_test.routers import ShopRouter

SITE = f"{__package__}.site_under_test"


def database(url):
    parts = urlsplit(url)
    place = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}
    return {"ENGINE": "django.db.backends.postgresql", **place}


@pytest.fixture(scope="module")
def orders(urls):
    contributed = ("admin", "auth", "contenttypes", "messages", "sessions")
    processors = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
    settings.configure(
        SECRET_KEY="for tests",
        TIME_ZONE="Europe/Berlin",
        STATIC_URL="/static/",
        ROOT_URLCONF=f"{SITE}.urls",
        INSTALLED_APPS=[SITE, *(f"django.contrib.{name}" for name in contributed)],
        DATABASE_ROUTERS=[ShopRouter()],
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
            "riffle": database(urls[0]),
            "whole": database(urls[1]),
        },
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
    )
    django.setup()
    setup_test_environment()
    call_command("migrate", verbosity=0, skip_checks=True)
    yield apps.get_model("site_under_test", "Order").objects
    teardown_test_environment()
    connections.close_all()


@pytest.fixture(scope="module")
def browser(orders):
    browser = Client()
    browser.force_login(get_user_model().objects.create_superuser("admin"))
    return browser


@pytest.mark.parametrize(
    ("query", "row_count"),
    [("", 100), ("p=31", 50), ("o=4&p=17", 100), ("customer__id__exact=3&p=2", 53), ("q=N%C3%A9+300", 12)],
)
def test_the_admin_list(browser, monkeypatch, query, row_count):
    def listed(alias):
        monkeypatch.setattr(ShopRouter, "alias", alias)
        response = browser.get(f"/admin/site_under_test/order/?{query}")
        assert response.status_code == 200
        changes = response.context["cl"]
        return changes.result_count, [
            (order.id, order.customer.name, order.created_at) for order in changes.result_list
        ]

    sharded, whole = map(listed, ["riffle", "whole"])
    assert sharded == whole
    assert len(sharded[1]) == row_count


def test_iterator_in_and_out_of_a_transaction(orders):
    query = orders.order_by("amount", "id").values_list()
    wanted = list(query.using("whole"))
    assert list(query.iterator(chunk_size=500)) == wanted
    with transaction.atomic(using="riffle"):
        assert list(query.iterator(chunk_size=500)) == wanted


def test_a_paginator_over_groups(orders):
    days = orders.values("customer", day=TruncDay("created_at")).annotate(Count("id"), Avg("amount"))
    sharded, whole = (Paginator(days.order_by("day", "customer").using(alias), 7) for alias in ("riffle", "whole"))
    assert list(sharded.page(sharded.num_pages)) == list(whole.page(whole.num_pages))
