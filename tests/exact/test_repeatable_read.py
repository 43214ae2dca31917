"""A REPEATABLE READ transaction sees each shard as it was at its first query, on both ports."""

import itertools
from types import SimpleNamespace

import psycopg
import pymysql
import pytest

from harness import Database, Riffle

from . import events
from .mysql_wire import Connection

pytestmark = pytest.mark.parametrize("engine", ["postgres", "mysql"])

ERRORS = (psycopg.Error, pymysql.Error)
QUERIES = [
    "SELECT count(*) FROM orders",
    f"{events.BY_SEEN} LIMIT 5 OFFSET 4000",
    "SELECT kind, count(*), max(seen) FROM orders GROUP BY kind ORDER BY kind",
    "SELECT a.id, b.id FROM orders a JOIN orders b ON b.seen = a.id WHERE a.id < 300 ORDER BY 1, 2",
]
NUMBERS = itertools.count()


@pytest.fixture
def scene(lab, engine, request):
    cluster = events.load(lab.empty_cluster(engine, f"repeatable_{next(NUMBERS)}"), 6000)
    cluster.run("ANALYZE TABLE orders" if engine == "mysql" else "ANALYZE orders")
    settings = {"riffle.pool.size": 8, **getattr(request, "param", {})}
    with Riffle.serve(cluster.urls, settings, pg_listen=engine == "postgres", mysql_listen=engine == "mysql") as broker:

        def connect():
            return (
                Connection(broker.mysql_port, "shop")
                if engine == "mysql"
                else psycopg.connect(broker.pg_url(), autocommit=True)
            )

        def begin():
            client = Database("riffle", "", connect)
            if engine == "mysql":
                client.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            client.run("BEGIN" if engine == "mysql" else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            return client

        yield SimpleNamespace(cluster=cluster, begin=begin, outsider=Database("riffle", "", connect))


def answers(database):
    return [database.run(sql) for sql in QUERIES]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_every_shape_repeats_until_the_commit(scene, is_indexed):
    cluster, client = scene.cluster, scene.begin()
    if is_indexed:
        events.positions(cluster, "create", "orders", "--order", "seen")
    before = answers(cluster.whole)
    # This asks only one shard, and must still fix the others.
    client.run("SELECT id FROM orders WHERE _shard = %s LIMIT 1", [cluster.shards[0].name])
    cluster.run("DELETE FROM orders WHERE id % 5 = 0", "UPDATE orders SET seen = seen + 7")
    if is_indexed:
        events.positions(cluster, "fold")
    for _ in range(2):
        assert answers(scene.outsider) == answers(cluster.whole) != before
        assert answers(client) == before
    client.run("COMMIT")
    assert answers(client) == answers(cluster.whole)


def test_an_error_does_not_end_the_snapshot(scene):
    client = scene.begin()
    before = answers(client)
    scene.cluster.run("DELETE FROM orders WHERE id % 5 = 0")
    client.run("SAVEPOINT here")
    with pytest.raises(ERRORS):
        client.run("SELECT (SELECT id FROM orders)")
    client.run("ROLLBACK TO SAVEPOINT here")
    assert answers(client) == before


def test_a_table_that_was_truncated_since_is_an_error_and_not_empty(scene):
    scene.cluster.run("CREATE TABLE other (id int PRIMARY KEY)")
    client = scene.begin()
    client.run("SELECT * FROM other")
    scene.cluster.shards[1].run("TRUNCATE TABLE orders")
    with pytest.raises(ERRORS, match=r"truncated|definition has changed"):
        client.run(QUERIES[0])


def test_a_snapshot_whose_connection_was_ended_is_not_replaced(scene, engine):
    client = scene.begin()
    client.run(QUERIES[0])
    shard = scene.cluster.shards[1]
    if engine == "mysql":
        others = "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
        for (other,) in shard.run(others):
            shard.run(f"KILL {other}")
    else:
        shard.run(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND state = 'idle in transaction'"
        )
    with pytest.raises(ERRORS, match="snapshot ended with its connection"):
        client.run(QUERIES[0])


def test_it_can_write_nothing(scene, engine):
    body = "BEGIN DELETE FROM orders; RETURN 1; END"
    rest = f"DETERMINISTIC {body}" if engine == "mysql" else f"LANGUAGE plpgsql AS '{body}'"
    scene.cluster.run(f"CREATE FUNCTION emptied() RETURNS int {rest}")
    for sql in ("SELECT emptied() FROM orders", "SELECT * FROM orders FOR UPDATE"):
        with pytest.raises(ERRORS):
            scene.begin().run(sql)
    assert answers(scene.outsider) == answers(scene.cluster.whole)


@pytest.mark.parametrize("scene", [{"riffle.listen.idleTransactionTimeout": "3s"}], indirect=True)
def test_transactions_have_a_share_of_the_pool_and_an_idle_one_loses_its_own(scene):
    holders = [scene.begin() for _ in range(2)]
    for holder in holders:
        holder.run(QUERIES[0])
    # The third has its turn only once the first has been cut off.
    assert scene.outsider.run(QUERIES[0]) == scene.begin().run(QUERIES[0])
    with pytest.raises(ERRORS):
        holders[0].run("SELECT 1")
