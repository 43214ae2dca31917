"""Replicas, with real replication."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness import Postgres, Riffle, rows, wait_until
from harness.mariadb import LoggingMariaDb
from harness.metrics import metric
from harness.postgres import Standby

from .events import positions

COUNT = "SELECT count(*) FROM orders"
LIMIT_S = 1

pytestmark = pytest.mark.parametrize("engine", ["postgres", "mysql"], scope="module")


@pytest.fixture(scope="module")
def pair(engine):
    with ExitStack() as stack:
        primary = stack.enter_context(Postgres() if engine == "postgres" else LoggingMariaDb())
        for name in ("east", "west"):
            primary.create_database(name).run("CREATE TABLE orders (id serial PRIMARY KEY, n int)")
        replica = (
            Standby(primary, {"max_standby_streaming_delay": 0}) if engine == "postgres" else LoggingMariaDb(primary)
        )
        yield primary, stack.enter_context(replica)


def serve(primary, replica_url):
    settings = {"riffle.replica.east": replica_url, "riffle.query.maxReplicaLag": f"{LIMIT_S}s"}
    return Riffle.serve([f"{name}={primary.url(name)}" for name in ("east", "west")], settings)


@pytest.fixture
def client(pair):
    primary, replica = pair
    with serve(primary, replica.url("east")) as broker:
        wait_until(lambda: is_on_replica(broker.client), "the replica to serve")
        yield broker.client


def is_on_replica(client, sql=COUNT):
    return client.sql(sql).get("staleMs", 0) > 0


def write(primary):
    """Gives the answer to COUNT."""
    primary.database("east").run("INSERT INTO orders (n) VALUES (1)")
    return [[primary.database("east").value(COUNT)]]


def test_an_idle_primary_is_not_lag(client):
    time.sleep(2 * LIMIT_S)
    wait_until(lambda: is_on_replica(client), "the replica to serve")
    assert metric(client, "riffle_replica_reads_total", shard="east") >= 2
    assert metric(client, "riffle_replica_lag_seconds", shard="east") < 2 * LIMIT_S


def test_no_lag_means_the_primary(pair, client):
    expected = write(pair[0])
    reply = client.sql(f"SET maxReplicaLag = 0; {COUNT}")
    assert (rows(reply), reply.get("staleMs", 0)) == (expected, 0)


def test_a_replica_that_lost_its_primary_is_left_until_it_catches_up(pair, client):
    primary, replica = pair
    replica.follow(False)
    expected = write(primary)
    time.sleep(LIMIT_S)
    assert rows(client.sql(COUNT)) == expected
    replica.follow(True)
    wait_until(lambda: is_on_replica(client), "the replica to serve again")
    assert rows(client.sql(COUNT)) == expected


def test_a_replica_that_stops_fails_no_query(pair, client):
    primary, replica = pair
    replica.stop()
    expected = write(primary)
    assert rows(client.sql(COUNT)) == expected
    time.sleep(LIMIT_S)
    replica.start()
    wait_until(lambda: is_on_replica(client), "the replica to serve again")
    assert rows(client.sql(COUNT)) == expected


def test_a_conflict_with_replay_fails_no_query(pair, client, engine):
    primary, _ = pair
    expected = write(primary)
    slow = f"{COUNT} WHERE " + ("(SELECT pg_sleep(1)::text) = ''" if engine == "postgres" else "sleep(0.3) = 0")
    time.sleep(LIMIT_S)
    wait_until(lambda: is_on_replica(client, slow), "the replica to serve")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(client.sql, slow)
        time.sleep(0.2)
        primary.database("east").run("CREATE INDEX by_n ON orders (n)")
        primary.database("east").run("ALTER TABLE orders ALTER n SET DEFAULT 1")
        assert rows(reading.result()) == expected


def test_a_server_that_is_no_copy_is_named_and_never_read(pair):
    primary, replica = pair
    expected = write(primary)
    for url in (replica.url("west"), primary.url("west")):
        with serve(primary, url) as broker:
            wait_until(lambda: "it is not a copy of the shard" in broker.log(), "the warning")
            assert rows(broker.client.sql(COUNT)) == expected


def test_a_replica_uses_a_position_index_only_while_it_is_sealed(pair, client):
    east = pair[0].database("east")
    for name in ("east", "west"):
        pair[0].database(name).run("CREATE TABLE visits (id int PRIMARY KEY)")
    east.run(f"INSERT INTO visits VALUES {', '.join(f'({key})' for key in range(500))}")
    positions(SimpleNamespace(urls=[east.url]), "create", "visits", "--order", "id")
    east.run("DELETE FROM visits WHERE id < 100")
    positions(SimpleNamespace(urls=[east.url]), "fold")

    def counted():
        reply = client.sql("SELECT count(*) FROM visits")
        return rows(reply), reply["plan"]["strategy"], reply["staleMs"] > 0

    wait_until(lambda: counted() == ([[400]], "positions", True), "the replica's index to serve")
    east.run("TRUNCATE visits")
    wait_until(lambda: counted() == ([[0]], "merge", True), "the replica to be walked")
