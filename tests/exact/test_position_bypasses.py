"""Each way for a write to go round a position index's triggers is covered, detected or refused."""

import itertools
import time
from types import SimpleNamespace

import pytest

from harness import Riffle, rows

from . import events
from .cluster import refusal
from .events import BY_SEEN, positions, states

COUNT = "SELECT count(*) FROM orders"
FILL = "INSERT INTO orders (id, kind, seen) VALUES " + ", ".join(f"({n}, {n}, {n * 7 % 500})" for n in range(3000))
HIDE = "DELETE FROM orders WHERE id < 100"
PARTITIONED = {
    "postgres": [
        f"{events.TABLE} PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (1000)",
        "CREATE TABLE high PARTITION OF orders FOR VALUES FROM (1000) TO (9000)",
    ],
    "mysql": [
        f"{events.TABLE} PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (1000), "
        "PARTITION high VALUES LESS THAN (9000))"
    ],
}
UNIQUE = [events.TABLE, "CREATE UNIQUE INDEX one_of_a_kind ON orders (kind)"]
REPLACES = [
    "REPLACE INTO orders VALUES (5, 6, 400, '')",
    "REPLACE INTO orders VALUES (8000, 7, 1, ''), (8000, 8, 2, ''), (9, 9, 63, '')",
]
SQLITE_CONFLICTS = [
    *REPLACES,
    "INSERT OR IGNORE INTO orders VALUES (20, 21, 1, '')",
    "INSERT INTO orders VALUES (30, 30, 1, '') ON CONFLICT (id) DO UPDATE SET seen = 499",
    "INSERT INTO orders VALUES (7000, 7000, 1, '')",
    "UPDATE OR REPLACE orders SET id = 41, kind = 42 WHERE id = 40",
    "UPDATE OR IGNORE orders SET kind = 51, seen = 0 WHERE id = 50",
    "UPDATE OR REPLACE orders SET kind = kind + 1 WHERE id > 2900",
]
# A session that has written has planned the trigger's statements.
WARM = "INSERT INTO orders VALUES (4100, 1, 1); DELETE FROM orders WHERE id = 4100"
ASIDE = [
    "INSERT INTO aside.orders VALUES (4000, 1, 1), (4001, 1, NULL)",
    "UPDATE aside.orders SET seen = 499 WHERE id < 50",
    "DELETE FROM aside.orders WHERE id < 20",
]
DEFAULTS = [
    events.TABLE.replace("kind integer NOT NULL", f"kind integer NOT NULL UNIQUE DEFAULT {default}")
    for default in ("none", '"no""ne"', "-1")
]
COVERED = [
    ("postgres", [events.TABLE], ["SET session_replication_role = replica", HIDE, "INSERT INTO orders VALUES (1, 1)"]),
    ("postgres", [events.TABLE], ["INSERT INTO orders VALUES (1, 1), (-1, 1) ON CONFLICT (id) DO UPDATE SET seen = 9"]),
    ("postgres", [events.TABLE], ["ALTER TABLE orders ADD note text", "CREATE INDEX ON orders (kind)", HIDE]),
    (
        "postgres",
        PARTITIONED["postgres"],
        ["INSERT INTO high VALUES (4000, 1)", "UPDATE orders SET id = 5000 WHERE id = 1"],
    ),
    (
        "postgres",
        PARTITIONED["postgres"],
        [
            "CREATE TABLE brief PARTITION OF orders FOR VALUES FROM (9000) TO (9999)",
            "UPDATE orders SET id = 9001 WHERE id = 1",
            "DROP TABLE brief",
        ],
    ),
    (
        "postgres",
        [events.TABLE],
        [WARM, "ALTER SCHEMA public RENAME TO aside", *ASIDE, "ALTER SCHEMA aside RENAME TO public", HIDE],
    ),
    (
        "postgres",
        [events.TABLE],
        [
            "BEGIN",
            "ALTER TABLE orders RENAME seen TO was",
            WARM,
            "ROLLBACK",
            "INSERT INTO orders VALUES (4200, 1)",
            HIDE,
        ],
    ),
    ("mysql", UNIQUE, [*REPLACES, "INSERT IGNORE INTO orders VALUES (20, 21, 1, '')"]),
    ("mysql", UNIQUE, ["UPDATE IGNORE orders SET kind = kind + 1, seen = 499 WHERE id < 500"]),
    ("mysql", UNIQUE, ["INSERT INTO orders VALUES (30, 30, 1, '') ON DUPLICATE KEY UPDATE seen = 499, id = 5000"]),
    ("sqlite", UNIQUE, SQLITE_CONFLICTS),
    *(
        ("sqlite", [table], ["REPLACE INTO orders VALUES (4000, NULL, 1, ''), (4001, NULL, 2, '')"])
        for table in DEFAULTS
    ),
    ("sqlite", UNIQUE, ["PRAGMA recursive_triggers = on", *SQLITE_CONFLICTS]),
    ("sqlite", [f"{events.TABLE} WITHOUT ROWID", UNIQUE[1]], SQLITE_CONFLICTS),
]
PARENT = ["CREATE TABLE kinds (id integer PRIMARY KEY)", "INSERT INTO kinds SELECT kind FROM orders"]
CASCADE = "ALTER TABLE orders ADD FOREIGN KEY (kind) REFERENCES kinds (id) ON DELETE CASCADE"
ON_CHANGES = r"""DO $$ BEGIN EXECUTE format('{}', (SELECT relname FROM pg_class WHERE relname LIKE 'riffle%\_changes'));
    END $$"""
DETECTED = [
    ("postgres", [events.TABLE], [HIDE, ON_CHANGES.format("TRUNCATE %I")]),
    ("postgres", [events.TABLE], [ON_CHANGES.format("ALTER TABLE %I RENAME seen TO was")]),
    (
        "postgres",
        [events.TABLE],
        [
            "CREATE TABLE above (LIKE orders) PARTITION BY RANGE (id)",
            "ALTER TABLE above ATTACH PARTITION orders DEFAULT",
            "INSERT INTO above VALUES (4000, 1, 1)",
        ],
    ),
    ("postgres", [events.TABLE], ["TRUNCATE orders", FILL]),
    (
        "postgres",
        [events.TABLE],
        ["ALTER TABLE orders DISABLE TRIGGER USER", HIDE, "ALTER TABLE orders ENABLE TRIGGER USER"],
    ),
    (
        "postgres",
        [events.TABLE],
        [WARM, "ALTER TABLE orders RENAME seen TO was", HIDE, "ALTER TABLE orders RENAME was TO seen"],
    ),
    ("postgres", [events.TABLE], ["DROP TABLE orders", events.TABLE, FILL, HIDE]),
    ("postgres", [events.TABLE], ["CREATE TABLE heir () INHERITS (orders)", "INSERT INTO heir VALUES (4000, 1, 1)"]),
    ("postgres", PARTITIONED["postgres"], ["TRUNCATE low"]),
    ("postgres", PARTITIONED["postgres"], ["ALTER TABLE orders DETACH PARTITION low"]),
    ("postgres", PARTITIONED["postgres"], ["ALTER TABLE low DISABLE TRIGGER USER", HIDE]),
    ("mysql", [events.TABLE], ["TRUNCATE orders", FILL]),
    ("mysql", [events.TABLE], ["DROP TRIGGER riffle_stem_delete", HIDE]),
    ("mysql", [events.TABLE], [HIDE, "TRUNCATE riffle_stem_changes"]),
    ("mysql", [events.TABLE], ["TRUNCATE riffle_stem_marks"]),
    ("mysql", PARTITIONED["mysql"], ["ALTER TABLE orders TRUNCATE PARTITION low"]),
    (
        "mysql",
        [events.TABLE],
        [
            "SET foreign_key_checks = 0",
            *PARENT,
            CASCADE,
            "SET foreign_key_checks = 1",
            "DELETE FROM kinds WHERE id < 99",
        ],
    ),
    ("mysql", [events.TABLE], ["ALTER TABLE orders MODIFY seen tinyint"]),
    (
        "mysql",
        [events.TABLE],
        ["CREATE TABLE fresh LIKE orders", "RENAME TABLE orders TO old, fresh TO orders", FILL, HIDE],
    ),
    ("mysql", PARTITIONED["mysql"], ["ALTER TABLE orders DROP PARTITION low"]),
    (
        "mysql",
        PARTITIONED["mysql"],
        [
            "CREATE TABLE other LIKE orders",
            "ALTER TABLE other REMOVE PARTITIONING",
            "ALTER TABLE orders EXCHANGE PARTITION low WITH TABLE other",
        ],
    ),
    ("sqlite", [events.TABLE], [UNIQUE[1], *REPLACES, "DROP INDEX one_of_a_kind"]),
    ("sqlite", [events.TABLE], ["DROP TABLE orders", events.TABLE, FILL, HIDE]),
]
REFUSED = [
    ("postgres", ["ALTER TABLE orders SET UNLOGGED"], "unlogged"),
    ("postgres", ["CREATE TABLE heir () INHERITS (orders)"], "inherit"),
    ("mysql", [*PARENT, CASCADE], "cascades"),
    ("mysql", ["ALTER TABLE orders ENGINE = MyISAM"], "InnoDB"),
    ("sqlite", ["CREATE UNIQUE INDEX lowered ON orders (lower(name))"], "expression"),
    ("sqlite", ["CREATE TRIGGER own AFTER INSERT ON orders BEGIN UPDATE orders SET name = 'x'; END"], "trigger own"),
    ("sqlite", ["ALTER TABLE orders ADD up integer REFERENCES orders ON UPDATE CASCADE"], "foreign key"),
    (
        "sqlite",
        [
            "CREATE TABLE kinds (id integer PRIMARY KEY REFERENCES orders ON DELETE CASCADE)",
            "ALTER TABLE orders ADD up integer REFERENCES kinds ON DELETE SET NULL",
        ],
        "foreign key",
    ),
]
SINCE_PRINTED = [
    ("postgres", ["ALTER TABLE orders ALTER kind DROP NOT NULL"]),
    ("postgres", ["ALTER TABLE orders SET UNLOGGED"]),
    ("mysql", [*PARENT, CASCADE]),
    ("mysql", ["ALTER TABLE orders MODIFY kind bigint NOT NULL"]),
    ("sqlite", [UNIQUE[1]]),
]
NUMBERS = itertools.count()
ONE_CONNECTION = {**events.NO_FOLDING, "riffle.pool.size": 1}
# After so many requests, a seal is worked out again only if something shows that it may have changed.
UNTIL_REMEMBERED = 3
# A request that looks for indexes has opened its snapshot before it reads a seal.
UNTIL_LISTED_AGAIN_S = 1.5
# With the shard's own, these are more indexes than a connection remembers.
NEIGHBOURS = 16


def one_shard(lab, engine, definition):
    database = lab.database(engine, f"bypassed_{next(NUMBERS)}")
    for statement in [*definition, FILL, "CREATE INDEX by_seen ON orders (seen, id)"]:
        database.run(statement)
    return database, SimpleNamespace(urls=[database.url])


def stem(database):
    """What the names of a MySQL index's parts begin with."""
    return database.value(r"SHOW TABLES LIKE 'riffle%\_marks'").removesuffix("_marks")


def assert_right(database, client):
    """Gives the strategy."""
    page = client.page(BY_SEEN, offset=2100, numRows=5)
    assert rows(page) == [list(row) for row in database.run(f"{BY_SEEN} LIMIT 5 OFFSET 2100")]
    assert [(client.page(BY_SEEN, numRows=1, withTotal=True)["totalRows"],)] == database.run(COUNT)
    late = "FROM orders WHERE seen > 50"
    assert [(client.page(f"SELECT id {late}", withTotal=True)["totalRows"],)] == database.run(f"SELECT count(*) {late}")
    return page["plan"]["strategy"]


@pytest.mark.parametrize(
    ("engine", "definition", "writes", "state"),
    [*((*case, "trusted") for case in COVERED), *((*case, "untrusted") for case in DETECTED)],
)
def test_pages_stay_right(lab, engine, definition, writes, state):
    database, shard = one_shard(lab, engine, definition)
    positions(shard, "create", "orders", "--order", "seen")
    with events.serve(shard, ONE_CONNECTION) as broker:
        for _ in range(UNTIL_REMEMBERED):
            assert_right(database, broker.client)
        for statement in writes:
            database.run(statement.replace("riffle_stem", stem(database)) if "riffle_stem" in statement else statement)
        for _ in range(UNTIL_REMEMBERED):
            assert (assert_right(database, broker.client) == "positions") <= (state == "trusted")
    assert states(shard) == [state]
    positions(shard, "verify", status=int(state == "untrusted"))
    if CASCADE not in writes and "INHERITS" not in writes[0]:
        positions(shard, "verify", "--repair")


@pytest.mark.parametrize("engine", ["postgres"])
def test_the_seal_is_worked_out_again_only_when_its_facts_change(lab, engine):
    database, shard = one_shard(lab, engine, [events.TABLE])
    positions(shard, "create", "orders", "--order", "seen")
    seal = database.value(r"SELECT proname FROM pg_proc WHERE proname LIKE 'riffle%\_seal'")
    with events.serve(shard) as broker:
        assert assert_right(database, broker.client) == "positions"
        database.run(f"CREATE OR REPLACE FUNCTION {seal}() RETURNS text LANGUAGE sql RETURN 'broken'")
        assert assert_right(database, broker.client) == "positions"
        database.run(ON_CHANGES.format("ALTER TABLE %I ALTER seen SET STATISTICS 5"))
        assert assert_right(database, broker.client) != "positions"


@pytest.mark.parametrize("engine", ["mysql"])
def test_mysql_works_out_the_seal_again_only_after_ddl_and_mariadb_always(lab, engine):
    for _ in range(NEIGHBOURS):
        positions(one_shard(lab, engine, [events.TABLE])[1], "create", "orders", "--order", "seen")
    database, shard = one_shard(lab, engine, [events.TABLE])
    positions(shard, "create", "orders", "--order", "seen")
    with events.serve(shard, ONE_CONNECTION) as broker:
        for _ in range(UNTIL_REMEMBERED):
            assert assert_right(database, broker.client) == "positions"
        database.run(f"DROP FUNCTION {stem(database)}_seal")
        database.run(f"CREATE FUNCTION {stem(database)}_seal() RETURNS text NO SQL RETURN 'broken'")
        time.sleep(UNTIL_LISTED_AGAIN_S)
        is_remembered = assert_right(database, broker.client) == "positions"
        assert is_remembered == ("MariaDB" not in database.value("SELECT VERSION()"))
        database.run(f"ALTER TABLE {stem(database)}_blocks COMMENT 'touched'")
        assert assert_right(database, broker.client) != "positions"


@pytest.mark.parametrize(("engine", "changes", "cause"), REFUSED)
def test_a_table_that_could_not_be_counted_is_refused(lab, engine, changes, cause):
    database, shard = one_shard(lab, engine, [events.TABLE])
    for statement in changes:
        database.run(statement)
    assert cause in positions(shard, "create", "orders", "--order", "seen", status=1)
    assert states(shard) == []


@pytest.mark.parametrize(("engine", "changes"), SINCE_PRINTED)
def test_a_script_for_the_table_as_it_once_was_gives_no_trusted_index(lab, engine, changes):
    database, shard = one_shard(lab, engine, [events.TABLE])
    script = positions(shard, "create", "orders", "--order", "kind", "--print")
    for statement in changes:
        database.run(statement)
    events.run_script(engine, database, script)
    assert states(shard) == ["untrusted"]


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_role_that_sees_only_some_rows_is_shown_no_marks(lab, engine):
    database, shard = one_shard(lab, engine, [events.TABLE])
    positions(shard, "create", "orders", "--order", "seen")
    marks = database.value(r"SELECT relname FROM pg_class WHERE relname LIKE 'riffle\_pos%\_marks'")
    database.run("CREATE ROLE marks_reader LOGIN; GRANT SELECT, INSERT ON orders TO marks_reader")

    def as_reader(sql):
        with database.connection.transaction():
            database.run("SET LOCAL ROLE marks_reader")
            return database.run(sql)

    as_reader("INSERT INTO orders VALUES (5000, 1)")
    with Riffle.serve([f"{database.url}?user=marks_reader"]) as broker:
        assert assert_right(database, broker.client) == "positions"
        database.run("ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON orders USING (id < 10)")
        assert broker.client.page(BY_SEEN, numRows=1, withTotal=True)["totalRows"] == 10
        assert as_reader(f"SELECT * FROM {marks}") == []
        database.run("ALTER TABLE orders DISABLE ROW LEVEL SECURITY; REVOKE SELECT ON orders FROM marks_reader")
        assert "permission denied" in refusal(broker.client, BY_SEEN, numRows=0, withTotal=True)
        assert as_reader(f"SELECT * FROM {marks}") == []
