"""On MySQL, a statement that has run before speaks for its tables' definitions. MariaDB is asked for them each time."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import Relay, Riffle, rows, wait_until

from .cluster import assert_columns, refusal
from .oracle import ask

pytestmark = pytest.mark.parametrize("engine", ["mysql"])

ONE_CONNECTION = {"riffle.pool.size": 1}
TABLES = [
    "CREATE TABLE kinds (id int PRIMARY KEY)",
    "INSERT INTO kinds VALUES (0), (1), (2)",
    """CREATE TABLE things (id int PRIMARY KEY, kind int NOT NULL, name varchar(9) COLLATE utf8mb4_bin NOT NULL,
        INDEX (name, id))""",
    "INSERT INTO things VALUES " + ", ".join(f"({n}, {n % 3}, '{'aBcD'[n % 4]}{n}')" for n in range(60)),
    "CREATE VIEW shown AS SELECT id, name FROM things",
]
ALL = "SELECT * FROM things ORDER BY id LIMIT 9"
NONE = "SELECT * FROM things WHERE kind = 7 ORDER BY id LIMIT 9"
CHANGES = [
    (ALL, ["ALTER TABLE things ADD extra int DEFAULT 5"]),
    (NONE, ["ALTER TABLE things ADD extra int DEFAULT 5"]),
    (ALL, ["ALTER TABLE things RENAME COLUMN name TO title"]),
    (ALL, ["ALTER TABLE things MODIFY id varchar(9) COLLATE utf8mb4_bin"]),
    (ALL, ["CREATE TABLE fresh AS SELECT kind, -id AS id FROM things", "RENAME TABLE things TO old, fresh TO things"]),
    # No shard's statement names a table whose join changes nothing.
    (
        "SELECT t.id FROM things t LEFT JOIN kinds k ON k.id = t.kind ORDER BY t.id LIMIT 9",
        ["ALTER TABLE kinds DROP PRIMARY KEY", "INSERT INTO kinds VALUES (1)"],
    ),
    ("SELECT * FROM shown ORDER BY id LIMIT 9", ["ALTER VIEW shown AS SELECT id, kind FROM things WHERE id > 4"]),
]
# A session ends after its reply has been sent.
LAST_COMMIT_S = 0.3
NUMBERS = itertools.count()


@pytest.fixture
def things(lab, engine):
    """All the rows are on the first shard."""
    cluster = lab.empty_cluster(engine, f"wired_{next(NUMBERS)}")
    cluster.run(*(statement for statement in TABLES if not statement.startswith("INSERT INTO things")))
    for database in (cluster.whole, cluster.shards[0]):
        database.run(TABLES[3])
    return cluster


def assert_repeatedly(cluster, client, sql, times=4):
    expected = ask(cluster.engine, cluster.whole, sql)
    for _ in range(times):
        reply = client.sql(sql)
        assert rows(reply) == expected.rows
        assert_columns(reply, expected)


def serve(cluster, urls=None):
    return Riffle.serve(urls or cluster.urls, {**ONE_CONNECTION, "riffle.table.kinds.replicated": True})


@contextmanager
def logged(database):
    """Gives a list, which afterwards has the statements that reached the server."""
    statements = []
    database.run("SET GLOBAL log_output = 'TABLE'")
    database.run("TRUNCATE mysql.general_log")
    database.run("SET GLOBAL general_log = ON")
    try:
        yield statements
    finally:
        database.run("SET GLOBAL general_log = OFF")
    statements += [text for [text] in database.run("SELECT CONVERT(argument USING utf8mb4) FROM mysql.general_log")]


@pytest.mark.parametrize(("sql", "changes"), CHANGES)
def test_the_next_page_follows_a_change_of_definition(things, sql, changes):
    with serve(things) as broker:
        assert_repeatedly(things, broker.client, sql)
        things.run(*changes)
        assert_repeatedly(things, broker.client, sql)


def test_a_change_on_one_shard_is_noticed_whether_or_not_it_has_rows(things):
    for shard in things.shards[:2]:
        with serve(things) as broker:
            assert_repeatedly(things, broker.client, ALL)
            shard.run("ALTER TABLE things MODIFY id varchar(9)")
            assert "varchar" in refusal(broker.client, ALL)
            shard.run("ALTER TABLE things MODIFY id int")
            assert_repeatedly(things, broker.client, ALL)


def test_a_repeated_page_reads_no_definition_until_the_table_is_touched(things):
    with serve(things, things.urls[:1]) as broker:
        for _ in range(2):
            assert_repeatedly(things, broker.client, ALL)
            with logged(things.whole) as statements:
                assert_repeatedly(things, broker.client, ALL, times=5)
            reads = sum("SHOW CREATE TABLE `things`" in statement for statement in statements)
            assert reads == (0 if things.flavour == "mysql" else 5)
            things.whole.run("FLUSH TABLES")


def test_each_page_has_a_new_snapshot_between_queries_that_stage_rows(things):
    grouped = "SELECT kind, count(*) FROM things GROUP BY kind ORDER BY kind"
    with serve(things) as broker:
        for _ in range(3):
            for sql in (ALL, ALL, grouped):
                things.run("UPDATE things SET kind = kind + 1 WHERE id < 5")
                assert_repeatedly(things, broker.client, sql, times=2)


@contextmanager
def relayed(cluster, **options):
    """A relay to the shard that has the rows, and a client of a broker behind it."""
    shard = cluster.shards[0]
    port = shard.value("SELECT @@port")
    with Relay(port, **options) as relay, serve(cluster, [shard.url.replace(f":{port}/", f":{relay.port}/")]) as broker:
        yield relay, broker.client


@pytest.mark.parametrize("fault", [Relay.cut, Relay.silence])
def test_a_pooled_connection_that_has_died_costs_no_page(things, fault):
    with relayed(things) as (relay, client):
        assert_repeatedly(things, client, ALL)
        time.sleep(LAST_COMMIT_S)
        fault(relay)
        assert_repeatedly(things, client, ALL)


def test_a_statement_that_is_killed_is_not_started_again(things):
    sql = "SELECT id FROM things WHERE BENCHMARK(?, SHA2(id, 256)) = 0 ORDER BY id LIMIT 9"
    running = "SELECT id FROM information_schema.processlist WHERE info LIKE '/* riffle%BENCHMARK%' AND time > 0"
    with serve(things, things.urls[:1]) as broker, ThreadPoolExecutor() as pool:
        for _ in range(4):
            assert len(rows(broker.client.sql(sql, params=[1]))) == 9
        slow = pool.submit(refusal, broker.client, sql, params=[10**9])
        wait_until(lambda: things.whole.run(running), "the statement")
        things.whole.run(f"KILL {things.whole.value(running)}")
        slow.result(timeout=5)
        wait_until(lambda: not things.whole.run(running), "its end")


def test_no_table_can_be_swapped_once_its_definition_has_been_read(things):
    shard = things.shards[0]
    shard.run("CREATE TABLE other AS SELECT CAST(id AS char) AS id FROM things")
    # Its subquery keeps it from having a tripwire.
    sql = "SELECT id FROM things WHERE id < (SELECT 99) ORDER BY id LIMIT 9"
    with relayed(things, delay_ms=100) as (relay, client), ThreadPoolExecutor() as pool:
        assert_repeatedly(things, client, sql, times=1)
        time.sleep(LAST_COMMIT_S)
        relay.stall(after_bytes=1)
        sent = relay.reply_bytes
        page = pool.submit(client.sql, sql)
        wait_until(lambda: relay.reply_bytes > sent, "the opening's reply")
        time.sleep(0.1)
        swap = pool.submit(shard.run, "RENAME TABLE things TO old, other TO things")
        time.sleep(0.2)
        relay.resume()
        assert rows(page.result()) == things.expected(sql).rows
        swap.result()


def test_a_view_of_one_row_is_run_only_when_it_is_read(things):
    things.run("CREATE VIEW slow AS SELECT max(id + SLEEP(600)) AS id FROM kinds")
    sql = "WITH unread AS (SELECT * FROM slow) SELECT id FROM things ORDER BY id LIMIT 9"
    with serve(things, things.urls[:1]) as broker:
        for _ in range(3):
            assert rows(broker.client.sql(sql)) == [[n] for n in range(9)]
