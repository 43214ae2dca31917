"""PostgreSQL's tables that are rewritten, inherited or hidden behind a view."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import rows

from .cluster import assert_exact, assert_pages, refusal

ROWS = 3000
RELOAD = "TRUNCATE {part}; INSERT INTO {part} SELECT * FROM kept"
PLAIN = ["CREATE TABLE {name} (id int PRIMARY KEY, v int)"]


def partitioned(count):
    return [
        "CREATE TABLE {name} (id int PRIMARY KEY, v int) PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE {{name}}_{n} PARTITION OF {{name}} FOR VALUES WITH (MODULUS {count}, REMAINDER {n})"
            for n in range(count)
        ),
    ]


# How the table is made, what the reader is granted, and what happens to it.
REWRITES = {
    "reloaded": (PLAIN, "SELECT", RELOAD),
    "retyped": (PLAIN, "SELECT", "ALTER TABLE {part} ALTER v TYPE bigint"),
    "swapped": (
        PLAIN,
        "SELECT",
        """DROP TABLE {part}; CREATE TABLE {part} (id int PRIMARY KEY, v int); INSERT INTO {part} SELECT * FROM kept;
        GRANT SELECT ON {part} TO reader""",
    ),
    "by_column": (PLAIN, "SELECT (id, v)", RELOAD),
    "few_parts": (partitioned(2), "SELECT", RELOAD),
    "many_parts": (partitioned(70), "SELECT", RELOAD),
}


@pytest.fixture
def engine():
    return "postgres"


@pytest.fixture
def reader(lab, cluster):
    """Makes clients of a broker whose role has only what a test grants it."""
    for role in ("reader", "keeper"):
        if not cluster.whole.run("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]):
            cluster.whole.run(f"CREATE ROLE {role} LOGIN")
    urls = [url.replace("postgres@", "reader@") for url in cluster.urls]
    return lambda settings=None: lab.client(urls, settings)


def while_committing(cluster, shard, change, ask):
    """Commits the change once the request is waiting for it."""
    with ThreadPoolExecutor(1) as pool:
        with shard.connection.transaction():
            shard.run(change)
            answer = pool.submit(ask)
            waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = %s AND wait_event_type = 'Lock'"
            while not (answer.done() or cluster.whole.run(waiting, [shard.name])):
                time.sleep(0.01)
        return answer.result()


@pytest.mark.parametrize("case", REWRITES)
def test_a_request_that_waits_for_a_rewrite_sees_its_rows(cluster, reader, case):
    making, grant, change = REWRITES[case]
    cluster.run(*(statement.format(name=case) for statement in making), f"GRANT {grant} ON {case} TO reader")
    cluster.insert(case, ((n, f"{n}, 1") for n in range(ROWS)))
    client, sql, part = reader(), f"SELECT id FROM {case} ORDER BY id", case if making is PLAIN else f"{case}_1"
    change = f"CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE {part}; {change.format(part=part)}"

    def deep_page():
        page = client.page(sql, offset=1000, numRows=500, withTotal=True)
        return rows(page), page["totalRows"]

    # The first shard is met while planning, and the others with a plan and its page map at hand.
    for shard in cluster.shards:
        assert while_committing(cluster, shard, change, deep_page) == ([[n] for n in range(1000, 1500)], ROWS)


def test_a_declared_view_sees_the_rows_of_a_reloaded_table(cluster, reader):
    cluster.run("CREATE TABLE hidden (id int)", "CREATE VIEW front AS TABLE hidden", "GRANT SELECT ON front TO reader")
    cluster.insert("hidden", ((n, n) for n in range(9)))
    client = reader({"riffle.table.front.shardKey": "id"})
    change = f"CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE hidden; {RELOAD.format(part='hidden')}"
    for shard in cluster.shards:
        assert rows(while_committing(cluster, shard, change, lambda: client.sql("SELECT count(*) FROM front"))) == [[9]]


def test_a_view_reads_with_its_owners_rights(cluster, reader):
    cluster.run(
        "CREATE TABLE papers (id int PRIMARY KEY, is_open bool)",
        "CREATE TABLE secrets (id int PRIMARY KEY)",
        "ALTER TABLE papers ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY even ON papers TO reader USING (id % 2 = 0)",
        "CREATE POLICY open ON papers TO keeper USING (is_open)",
        "CREATE VIEW all_papers AS SELECT id FROM papers",
        "CREATE VIEW open_papers AS SELECT id FROM papers",
        "ALTER VIEW open_papers OWNER TO keeper",
        "CREATE VIEW own_count WITH (security_invoker) AS SELECT count(*) FROM papers",
        "CREATE VIEW paper_count AS SELECT count(*) FROM papers",
        "CREATE VIEW last_secret AS SELECT id FROM secrets ORDER BY id DESC LIMIT 1",
        "CREATE VIEW told AS SELECT id FROM secrets WHERE id > 2",
        "CREATE VIEW catalogue AS SELECT id FROM products",
        "CREATE VIEW ungranted AS SELECT id FROM papers",
        "GRANT SELECT ON papers TO reader, keeper",
        "GRANT SELECT ON all_papers, open_papers, own_count, paper_count, last_secret, told, catalogue TO reader",
    )
    cluster.insert("papers", ((n, f"{n}, {n < 5}") for n in range(12)))
    cluster.insert("secrets", ((n, n) for n in range(12)))
    client = reader()
    cluster.whole.run("SET ROLE reader")
    try:
        for view in ("all_papers", "open_papers", "own_count", "told", "catalogue"):
            assert_exact(cluster, client, f"SELECT * FROM {view} ORDER BY 1")
        assert_exact(cluster, client, "SELECT count(*) FROM all_papers JOIN told USING (id)")
    finally:
        cluster.whole.run("RESET ROLE")
    for view in ("paper_count", "last_secret"):
        assert "its owner's rights" in refusal(client, f"SELECT * FROM {view}")
    assert "permission denied" in refusal(client, "SELECT * FROM ungranted")


def test_a_view_of_a_closed_schema_needs_its_placement_declared(cluster, reader):
    cluster.run(
        "CREATE SCHEMA vault",
        "CREATE TABLE vault.coins (id int)",
        "CREATE VIEW coins AS TABLE vault.coins",
        "GRANT SELECT ON coins TO reader",
    )
    cluster.insert("vault.coins", ((n, n) for n in range(9)))
    assert "riffle.table.coins.shardKey" in refusal(reader(), "SELECT * FROM coins")
    assert_exact(cluster, reader({"riffle.table.coins.shardKey": "id"}), "SELECT * FROM coins ORDER BY id")


def test_a_child_that_drops_not_null_loses_no_rows(cluster, client):
    cluster.run("CREATE TABLE events (id int, at int NOT NULL)", "CREATE TABLE old_events () INHERITS (events)")
    cluster.insert("events", ((n, f"{n}, {n}") for n in range(6)))
    sql = "SELECT id, at FROM events ORDER BY at, id"
    assert_exact(cluster, client, sql)
    if int(cluster.whole.value("SHOW server_version_num")) < 180000:
        cluster.run("ALTER TABLE old_events ALTER at DROP NOT NULL")
    else:
        cluster.run("ALTER TABLE events ALTER at DROP NOT NULL", "ALTER TABLE events ADD NOT NULL at NO INHERIT")
    cluster.insert("old_events", ((n, f"{n}, NULL") for n in range(6, 12)))
    assert_exact(cluster, client, sql)


@pytest.mark.parametrize(
    ("name", "parent", "child"),
    [
        ("heir_log", "", "() INHERITS (heir_log)"),
        ("part_log", "PARTITION BY RANGE (id)", "PARTITION OF part_log FOR VALUES FROM (MINVALUE) TO (0)"),
    ],
)
def test_a_foreign_child_is_never_taken_for_unchanged(cluster, client, name, parent, child):
    cluster.run(f"CREATE TABLE {name} (id int) {parent}")
    if parent:
        cluster.run(f"CREATE TABLE {name}_rest PARTITION OF {name} FOR VALUES FROM (0) TO (MAXVALUE)")
    cluster.insert(name, ((n, n) for n in range(9)))
    sql, shard = f"SELECT count(*) FROM {name}", cluster.shards[1]
    assert rows(client.sql(sql)) == [[9]]
    shard.run(
        "CREATE EXTENSION IF NOT EXISTS file_fdw; CREATE SERVER IF NOT EXISTS files FOREIGN DATA WRAPPER file_fdw"
    )
    # It grows by a row each time that it is read, with no commit.
    growing = f"echo -1 >> {name}.txt; cat {name}.txt"
    shard.run(f"CREATE FOREIGN TABLE {name}_old {child} SERVER files OPTIONS (program '{growing}')")
    counts = [rows(client.sql(sql))[0][0] for _ in range(6)]
    assert counts == list(range(counts[0], counts[0] + 6))


def test_a_partition_is_placed_as_its_table_is(lab, cluster):
    for name in ("rates", "claims"):
        cluster.run(
            f"CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY RANGE (id)",
            f"CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (0) TO (99) PARTITION BY RANGE (id)",
            f"CREATE TABLE {name}_lowest PARTITION OF {name}_low DEFAULT",
        )
    cluster.insert("rates", ((None, n) for n in range(9)))
    cluster.insert("claims", ((n, n) for n in range(9)))
    placed = {"riffle.table.rates.replicated": True, "riffle.table.public.claims.shardKey": "id"}
    client = lab.client(cluster.urls, placed)
    for sql in (
        "SELECT id FROM rates_lowest ORDER BY id",
        "SELECT id FROM claims JOIN claims_low USING (id) ORDER BY id",
    ):
        assert assert_exact(cluster, client, sql)["shape"] == "rows"


def test_a_view_follows_its_enums_labels(cluster, client):
    cluster.run(
        "CREATE TYPE stage AS ENUM ('new', 'open')",
        "CREATE TABLE tickets (id int PRIMARY KEY, stage stage)",
        "CREATE VIEW open_tickets AS SELECT id FROM tickets WHERE stage = 'open'",
    )
    cluster.insert("tickets", ((n, f"{n}, '{'open' if n % 4 else 'new'}'") for n in range(12)))
    for change in (
        [],
        ["ALTER TYPE stage RENAME VALUE 'open' TO 'busy'", "ALTER TYPE stage RENAME VALUE 'new' TO 'open'"],
    ):
        cluster.run(*change)
        assert_exact(cluster, client, "SELECT id FROM open_tickets ORDER BY id")
    cluster.run("ALTER TYPE stage RENAME TO step")
    assert_exact(cluster, client, "SELECT id FROM open_tickets ORDER BY id")


def test_foreign_keys_need_not_be_trusted(lab, cluster):
    cluster.run(
        "CREATE TABLE teams (id int PRIMARY KEY)",
        "CREATE TABLE players (id int PRIMARY KEY, team int NOT NULL REFERENCES teams)",
    )
    cluster.insert("teams", ((n, n) for n in range(6)))
    cluster.insert("players", ((n, f"{n}, {n % 6}") for n in range(60)))
    cluster.run("BEGIN; SET LOCAL session_replication_role = replica; DELETE FROM teams WHERE id < 2; COMMIT")
    placed = {"riffle.table.teams.shardKey": "id", "riffle.table.players.shardKey": "team"}
    client = lab.client(cluster.urls, {**placed, "riffle.query.trustForeignKeys": False})
    sql = "SELECT p.id FROM players p JOIN teams t ON t.id = p.team ORDER BY 1"
    assert_pages(client, sql, cluster.expected(sql).rows)
