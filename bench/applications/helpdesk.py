"""django-helpdesk, a ticket tracker. A queue is a tenant."""

import json
import re
import warnings
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.db import connection
from django.test import Client

from harness import Database

from .application import Observer, Screen

PAGE = 25
ADMIN_PAGE = 100
CONTRIB = ["admin", "auth", "contenttypes", "humanize", "messages", "sessions", "sites", "staticfiles"]
SETTINGS = {
    "SECRET_KEY": "only for this run",
    "ALLOWED_HOSTS": ["testserver"],
    "INSTALLED_APPS": [*(f"django.contrib.{name}" for name in CONTRIB), "rest_framework", "helpdesk"],
    "MIDDLEWARE": [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    "TEMPLATES": [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
    "DATABASES": {"default": {"ENGINE": "django.db.backends.postgresql"}},
    "SESSION_ENGINE": "django.contrib.sessions.backends.signed_cookies",  # No screen then writes.
    "ROOT_URLCONF": f"{__package__}.helpdesk_urls",
    "STATIC_URL": "/static/",
    "SITE_ID": 1,
    "TIME_ZONE": "UTC",
    "HELPDESK_TEAMS_MODE_ENABLED": False,
}
QUEUE_OF_TICKET = "SELECT queue_id FROM helpdesk_ticket WHERE id = t.ticket_id"
CSRF_TOKEN = re.compile(r"\b[A-Za-z0-9]{64}\b")


class Helpdesk:
    def __init__(self) -> None:
        settings.configure(**SETTINGS)
        django.setup()
        warnings.filterwarnings("ignore", ".* received a naive datetime")  # From the dashboard's own code.
        self._browser = Client()
        self.placement = {
            "helpdesk_ticketchange": "SELECT queue_id FROM helpdesk_followup f "
            "JOIN helpdesk_ticket k ON k.id = f.ticket_id WHERE f.id = t.followup_id",
            "helpdesk_followup": QUEUE_OF_TICKET,
            "helpdesk_ticketcc": QUEUE_OF_TICKET,
            "helpdesk_ticketcustomfieldvalue": QUEUE_OF_TICKET,
            "helpdesk_ticket": "queue_id",
            "helpdesk_queue": "id",
        }
        is_open = {"status__in": [1, 2]}
        self.screens = [
            Screen("Open tickets, newest first", 4000, self._tickets("created", filtering=is_open)),
            Screen("Tickets of one queue", 1500, self._tickets("created", filtering={"queue__id__in": [1]})),
            Screen("Ticket search", 1000, self._tickets("created", search_string="printer")),
            Screen("Tickets by last follow-up", 4000, self._tickets("last_followup", filtering=is_open)),
            Screen("Dashboard", 1000, self._numbered("/dashboard/?una_page=", PAGE)),
            Screen("Admin: tickets", 7000, self._numbered("/admin/helpdesk/ticket/?p=", ADMIN_PAGE)),
            Screen("Admin: follow-ups", 15000, self._numbered("/admin/helpdesk/followup/?p=", ADMIN_PAGE)),
            Screen("API: follow-ups", 15000, self._numbered("/api/followups/?page=", PAGE)),
        ]

    def install(self, database: Database) -> None:
        self.connect(database.url, lambda *_: None)
        call_command("migrate", verbosity=0)
        database.run(Path(__file__).with_name("helpdesk_rows.sql").read_text())
        self._browser.force_login(get_user_model().objects.get(id=1))
        self.disconnect()

    def connect(self, url: str, observer: Observer) -> None:
        def observe(execute: Callable[..., object], sql: str, parameters: object, many: bool, context: Any) -> object:
            try:
                return execute(sql, parameters, many, context)
            finally:
                observer(sql, parameters, max(context["cursor"].rowcount, 0))

        parts = urlsplit(url)
        connection.settings_dict.update(HOST=parts.hostname, PORT=parts.port, USER=parts.username, NAME=parts.path[1:])
        connection.execute_wrappers = [observe]

    def disconnect(self) -> None:
        connection.close()

    def _tickets(self, sorting: str, **query: object) -> Callable[[int], str]:
        """The request by which the ticket list fills its table."""
        encoded = b64encode(json.dumps({"sorting": sorting, "sortreverse": True, **query}).encode()).decode()
        return lambda offset: self._get(f"/datatables_ticket_list/{encoded}?length={PAGE}&start={offset}")

    def _numbered(self, prefix: str, page_size: int) -> Callable[[int], str]:
        return lambda offset: self._get(f"{prefix}{offset // page_size + 1}")

    def _get(self, path: str) -> str:
        response = self._browser.get(path)
        if response.status_code != 200:
            raise RuntimeError(f"{path} has status {response.status_code}")
        if response["Content-Type"] == "application/json":
            return json.dumps(response.json(), indent=1)
        return CSRF_TOKEN.sub("TOKEN", response.text)
