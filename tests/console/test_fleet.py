"""The operator's view."""

import re

from playwright.sync_api import expect

from harness import Riffle, free_port
from harness.postgres import Standby
from harness.riffle import create_positions

from .shelf import ENDLESS


def test_a_running_query_can_be_stopped(console, broker):
    broker.client.post("/query/sql", {"sql": ENDLESS}, getCursor="true", numRows=1, wait="false")
    console.button("Fleet").click()
    running = console.page.get_by_role("region", name="Running queries")
    expect(running.get_by_role("listitem")).to_contain_text(ENDLESS[:50])
    console.button("Stop").click()
    console.page.mouse.move(0, 0)
    expect(running).to_contain_text("No query is running.")

    console.page.go_back()
    console.tab("Stored results").click()
    expect(console.stored).to_contain_text("The query was stopped.")


def test_servers_replicas_and_indexes_are_listed(visit, postgres):
    database = postgres.create_database("tenants")
    for tenant in ("tenant_a", "tenant_b"):
        database.run(f"CREATE SCHEMA {tenant}; CREATE TABLE {tenant}.notes (id int PRIMARY KEY)")
        database.run(f"INSERT INTO {tenant}.notes SELECT generate_series(1, 1234)")
    shards, schemas = [f"east={database.url}"], {"riffle.schemas": "tenant_*"}
    create_positions(shards, "notes", "id", schemas)
    with Standby(postgres) as standby:
        replicas = f"{standby.url('tenants')},{postgres.url('tenants', port=free_port(), user='app:hunter2')}"
        settings = {**schemas, "riffle.replica.east": replicas, "riffle.query.maxReplicaLag": "4s"}
        with Riffle.serve(shards, settings) as broker:
            page = visit(broker, "#view=fleet").page
            servers = page.get_by_role("region", name="Servers")
            expect(servers).to_contain_text("tenant_a, tenant_b")
            expect(servers).to_contain_text(re.compile(r"serving at most .*s behind"))
            expect(servers).to_contain_text("not used lag unknown")
            assert "hunter2" not in broker.client.request("GET", "/cluster/servers").text
            indexes = page.get_by_role("region", name="Position indexes").locator("tbody tr")
            expect(indexes).to_have_text([re.compile(r"notes.*east\.tenant_.trusted1,234")] * 2)
