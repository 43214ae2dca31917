import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import MariaDb, Postgres, Riffle

from . import shelf
from .console import Console

CHROMIUM = os.environ.get("CHROMIUM", "/usr/bin/chromium")
LAPTOP = {"width": 1280, "height": 800}

expect.set_options(timeout=30_000)


# Playwright runs an event loop for as long as it is open, which would get in the way of other packages' tests.
@pytest.fixture(scope="package")
def browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"]) as browser,
    ):
        yield browser


@pytest.fixture(scope="package")
def shards(tmp_path_factory):
    return shelf.make_shards(tmp_path_factory.mktemp("shelf"))


@pytest.fixture(scope="package")
def broker(shards):
    with Riffle.serve(shelf.urls(shards)) as broker:
        yield broker


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with MariaDb() as server:
        yield server


@pytest.fixture
def visit(browser):
    """Opens a broker's console. The test fails on an uncaught error, a policy violation or a request elsewhere."""
    faults = []

    def note_message(message):
        # Chromium logs every 4xx reply, and tests ask for those on purpose.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with ExitStack() as contexts:

        def visit(broker, address=""):
            def note_request(request):
                if not request.url.startswith(broker.url):
                    faults.append(request.url)

            page = contexts.enter_context(browser.new_context(viewport=LAPTOP)).new_page()
            page.on("console", note_message)
            page.on("request", note_request)
            page.on("pageerror", lambda error: faults.append(error.message))
            page.goto(f"{broker.url}/{address}")
            return Console(page)

        yield visit
    assert faults == []


@pytest.fixture
def console(visit, broker):
    yield visit(broker)
    for result in broker.client.get("/responseStore", withFailed="true"):
        broker.client.request("DELETE", f"/responseStore/{result['requestId']}?withFailed=true")


@pytest.fixture
def writable(visit, tmp_path):
    """A console on shards of its own, and the first shard's path."""
    shards = shelf.make_shards(tmp_path)
    with Riffle.serve(shelf.urls(shards)) as broker:
        yield visit(broker), shards[0]
