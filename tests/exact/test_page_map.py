"""Where PostgreSQL's unchanged snapshot does not prove that a query would give the same rows again."""

import pytest

from harness import rows

pytestmark = pytest.mark.parametrize("engine", ["postgres"])

STEADY = "SELECT id FROM orders WHERE placed < '2100-01-01' ORDER BY id"
CITUS = [
    'CREATE TABLE pg_dist_partition (logicalrelid regclass, partmethod "char", partkey text, colocationid int)',
    "ALTER TABLE public.pg_dist_partition SET SCHEMA pg_catalog",
    "INSERT INTO pg_dist_partition VALUES ('events', 'h', NULL, 1)",
]


@pytest.fixture
def is_remembered(cluster, client):
    """Tells whether a second request for a page and its total moves fewer rows than one just after a commit."""

    def cost(asked, sql):
        page = asked.page(sql, numRows=1, withTotal=True, strategy="merge")
        assert rows(page)
        return page["plan"]["rowsFetched"]

    def tell(asked, sql):
        # After two requests in a row that each found a commit, the broker would not look for what it remembers.
        for _ in range(2):
            cost(asked, sql)
            cost(client, STEADY)
        # Any commit on the server, such as autovacuum's, ends what is remembered. The steady query shows one.
        for _ in range(50):
            cluster.whole.run("SELECT pg_current_xact_id()")
            steady, first, second = cost(client, STEADY), cost(asked, sql), cost(asked, sql)
            if cost(client, STEADY) < steady:
                return second < first
        raise AssertionError("not even the steady query is remembered")

    return tell


@pytest.mark.parametrize(
    "clock",
    [
        "'now'::timestamptz",
        "E'now'::timestamptz",
        "E'n\\x6fw'::timestamptz",
        "$$now$$::timestamptz",
        "$a$today$a$::date",
        "U&'now'::timestamptz",
        "timestamptz E'now'",
        "E'now'",
        "'10:00 today'::timestamp",
    ],
)
@pytest.mark.parametrize("form", ["SELECT id FROM orders WHERE {} ORDER BY id", "SELECT count(*) FROM orders WHERE {}"])
def test_no_spelling_of_the_clock_is_remembered(client, is_remembered, form, clock):
    assert is_remembered(client, form.format("placed < E'2100-01-01'"))
    assert not is_remembered(client, form.format(f"placed < {clock}"))


@pytest.mark.parametrize("shard_count", [1, 3])
def test_a_shard_that_is_itself_distributed_is_not_remembered(lab, engine, is_remembered, shard_count):
    """A Citus coordinator, known by this catalog table, has one snapshot while its workers' rows change."""
    cluster = lab.empty_cluster(engine, f"citus_{shard_count}")
    cluster.run("CREATE TABLE events (id int PRIMARY KEY)")
    cluster.insert("events", ((n, n) for n in range(30)))
    client, sql = lab.client(cluster.urls[:shard_count]), "SELECT id FROM events ORDER BY id"
    assert is_remembered(client, sql)
    cluster.run(*CITUS)
    assert not is_remembered(client, sql)
