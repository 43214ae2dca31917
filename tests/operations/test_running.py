"""An operator and a DBA can see what runs, and stop it for good."""

import json
import re
from contextlib import suppress
from pathlib import Path

import psycopg
import pymysql
import pytest

from harness import Postgres, Riffle, rows, wait_until

from . import shop
from .watch import assert_statements_end, endless_statements

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"


def statements(server):
    """The ids and texts of the endless ones."""
    if isinstance(server, Postgres):
        found = "SELECT pid, query FROM pg_stat_activity WHERE state = 'active' AND datname <> 'postgres' AND query"
    else:
        found = "SELECT id, info FROM information_schema.processlist WHERE db <> 'mysql' AND info"
    return server.admin.run(f"{found} LIKE '%numbers%'")


def test_a_query_is_listed_tagged_and_cancelled_through_the_proxy(server, background):
    sql = f"/* job='a*b' */ {shop.ENDLESS_SQL} -- ends */ here"
    with (
        Riffle.serve(shop.urls(server), shop.LAYOUT) as first,
        Riffle.serve(shop.urls(server), shop.LAYOUT) as second,
        Riffle.proxy([first.url, second.url]) as proxy,
    ):
        running = background.submit(shop.failure, second.client.sql, sql, queryOptions="applicationName=reports")
        wait_until(lambda: endless_statements(server) == 2, "the statements to run")
        assert all(
            re.match(r"/\* riffle .*application=reports +job='a b' +ends +here \*/", text)
            for _, text in statements(server)
        )
        [(query_id, listed)] = proxy.client.get("/queries").items()
        assert listed == sql
        details = proxy.client.get("/queries", verbose="true")[query_id]
        assert (details["state"], details["application"], details["ageMs"] > 0) == ("running", "reports", True)
        assert proxy.client.request("DELETE", f"/query/{query_id}").status == 200
        assert running.result(10)[1] == 503
        assert proxy.client.request("DELETE", f"/query/{query_id}").status == 404
        assert_statements_end(server)


def test_the_port_is_listed_cancelled_and_logged(postgres, background):
    settings = {**shop.LAYOUT, "riffle.log.statements": True}
    with (
        Riffle.serve(shop.urls(postgres), settings, pg_listen=True) as broker,
        psycopg.connect(broker.pg_url(), application_name="admin", autocommit=True) as connection,
    ):
        connection.execute("SELECT id FROM orders WHERE note = 'private' AND id = %s", [5])
        assert 'sql="SELECT id FROM orders WHERE note = ? AND id = $1"' in broker.log()
        running = background.submit(connection.execute, f"{shop.ENDLESS_SQL} /* view=list */")
        wait_until(lambda: endless_statements(postgres) == 2, "the statements to run")
        [query_id] = broker.client.get("/queries")
        assert all(
            f"request={query_id} application=admin view=list" in re.sub(" +", " ", text)
            for _, text in statements(postgres)
        )
        broker.client.request("DELETE", f"/query/{query_id}")
        with pytest.raises(psycopg.errors.QueryCanceled):
            running.result(10)
        assert_statements_end(postgres)


@pytest.mark.parametrize("shows_literals", [False, True])
def test_a_slow_query_is_logged(sqlite_urls, shows_literals):
    settings = {"riffle.log.slowQuery": 0, "riffle.log.format": "json", "riffle.log.literals": shows_literals}
    sql = "SELECT id FROM orders WHERE note <> 'private' AND id > 17 /* secret */ ORDER BY id"
    with Riffle.serve(sqlite_urls, settings) as broker:
        broker.client.page(sql, offset=9000, numRows=3)
        [line] = [json.loads(line) for line in broker.log().splitlines() if "slow query" in line]
    assert (line["shape"], line["strategy"], line["rows"], line["slowest_shard"] in shop.SHARDS) == (
        "rows",
        "seek",
        3,
        True,
    )
    assert line["sql"] == (sql if shows_literals else "SELECT id FROM orders WHERE note <> ? AND id > ? ORDER BY id")


def test_a_statement_that_the_dba_ends_is_not_started_again(server, background):
    with Riffle.serve(shop.urls(server), shop.LAYOUT) as broker:
        shop.assert_serves(broker.client)
        running = background.submit(shop.failure, broker.client.page, shop.ENDLESS_SQL, offset=19_500)
        wait_until(lambda: endless_statements(server) == 2, "the statements to run")
        # The merge may be waiting for either shard, and meets the error when it next reads that one.
        ending = "SELECT pg_terminate_backend({})" if isinstance(server, Postgres) else "KILL {}"
        for backend, _ in statements(server):
            with suppress(pymysql.OperationalError):
                server.admin.run(ending.format(backend))
        assert running.result(20)[1] == 427
        assert_statements_end(server)


def test_a_roles_own_timeout_is_not_loosened(server):
    if isinstance(server, Postgres):
        server.admin.run(
            "CREATE ROLE hasty LOGIN IN ROLE pg_read_all_data; ALTER ROLE hasty SET statement_timeout = '1500ms'"
        )
    else:
        server.admin.run("GRANT SELECT ON *.* TO hasty IDENTIFIED BY 'x' WITH MAX_STATEMENT_TIME 1.5")
    with Riffle.serve(shop.urls(server, user="hasty:x"), shop.LAYOUT) as broker:
        _, code, message = shop.failure(broker.client.sql, shop.ENDLESS_SQL, queryOptions="timeoutMs=30000")
        assert (code, message.startswith("shard")) == (250, True)


def test_a_clients_lock_timeout_holds(postgres):
    with (
        Riffle.serve(shop.urls(postgres), pg_listen=True) as broker,
        psycopg.connect(broker.pg_url(), autocommit=True) as client,
    ):
        client.execute("SET lock_timeout = '200ms'; SET statement_timeout = '30s'")
        client.execute(shop.SHORT_SQL)
        with postgres.connect("west") as migration, migration.transaction():
            migration.execute("LOCK TABLE orders")
            with pytest.raises(psycopg.errors.LockNotAvailable):
                client.execute(shop.SHORT_SQL)


def test_the_dashboard_and_the_alerts_name_real_metrics(postgres):
    wanted = {
        name
        for file in ("grafana.json", "alerts.yaml")
        for name in re.findall(r"riffle_\w+", (DEPLOY / file).read_text())
    }
    assert len(wanted) > 10
    assert all(panel["targets"] for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"])
    settings = {
        "riffle.log.slowQuery": 0,
        "riffle.replica.east": postgres.url("west"),
        "riffle.table.orders.shardKey": "id",
    }
    with Riffle.serve(shop.urls(postgres), settings) as broker:
        client = broker.client
        client.post("/cluster/reload", {})
        client.submit(shop.SHORT_SQL, 5)
        for _ in range(2):
            assert rows(client.sql("SELECT id FROM orders WHERE id = 7")) == [[7]]
        shop.failure(client.sql, "SELECT nothing FROM orders")

        def missing():
            return wanted - set(re.findall(r"(?m)^riffle_\w+", client.request("GET", "/metrics").text))

        wait_until(lambda: not missing(), f"the metrics {missing()}", 10)
