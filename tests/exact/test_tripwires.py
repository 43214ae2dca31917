"""On MySQL, a statement that has run before speaks for its tables' definitions. MariaDB is asked for them each time."""

import itertools
from contextlib import contextmanager

import pytest

from harness import Relay, Riffle, rows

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


def test_a_pooled_connection_that_has_died_costs_no_page(things):
    shard = things.shards[0]
    port = shard.value("SELECT @@port")
    with Relay(port) as relay, serve(things, [shard.url.replace(f":{port}/", f":{relay.port}/")]) as broker:
        for _ in range(2):
            assert_repeatedly(things, broker.client, ALL)
            relay.cut()
        assert_repeatedly(things, broker.client, ALL)
