"""Reads of a sharded table that a query's text does not show, and that would see the rows of one shard."""

import subprocess
from pathlib import Path

import pytest

from harness import MariaDb, Riffle

from .cluster import Cluster, assert_exact, assert_never_wrong, refusal

on_postgres = pytest.mark.parametrize("engine", ["postgres"])

OPERATORS = [
    "CREATE TYPE mood AS ENUM ('calm', 'cross')",
    "CREATE TYPE tally AS (n bigint)",
    "CREATE TYPE twin AS (a int, b int)",
    "CREATE DOMAIN numbers AS int[]",
    "CREATE TABLE seen (id int PRIMARY KEY)",
    "CREATE TABLE faces (id int PRIMARY KEY, mood mood)",
    *(
        f"CREATE FUNCTION {head} STABLE LANGUAGE sql AS '{body}'"
        for head, body in {
            "seen_below(int, int) RETURNS bigint": "SELECT count(*) FROM seen WHERE id < $1 + $2",
            "seen_tally(int) RETURNS tally": "SELECT count(*) FROM seen WHERE id < $1",
            "seen_moods(mood) RETURNS int": "SELECT count(*)::int FROM seen",
            "seen_plus(text, int) RETURNS bigint": "SELECT count(*) + $2 FROM seen",
            "alike(numbers, numbers) RETURNS bool": "SELECT $1[1] = $2[1]",
            "gap(int, int) RETURNS int": "SELECT abs($1 - $2)",
            "twinned(int) RETURNS twin": "SELECT $1, -$1",
        }.items()
    ),
    "CREATE OPERATOR <#> (LEFTARG = int, RIGHTARG = int, FUNCTION = seen_below)",
    "CREATE OPERATOR + (LEFTARG = text, RIGHTARG = int, FUNCTION = seen_plus)",
    "CREATE OPERATOR <~> (LEFTARG = int, RIGHTARG = int, FUNCTION = gap)",
    # It makes = ambiguous between the catalog's arrays of smallint.
    "CREATE OPERATOR = (LEFTARG = numbers, RIGHTARG = numbers, FUNCTION = alike)",
    "CREATE CAST (int AS tally) WITH FUNCTION seen_tally",
    "CREATE CAST (mood AS int) WITH FUNCTION seen_moods AS IMPLICIT",
    "CREATE CAST (int AS twin) WITH FUNCTION twinned",
    "CREATE VIEW ranked AS SELECT id, id <#> 1 AS place FROM seen",
]
HARMLESS = {
    "gap": "SELECT id, id <~> 4 FROM seen ORDER BY 2, 1",
    "twinned": "SELECT id, (id::twin).b FROM seen ORDER BY id",
}
# Each of these tables shows the rows that pass its policy.
POLICIES = {
    "tied": "EXISTS (SELECT 1 FROM members m WHERE m.team = tied.team)",
    "tied_by_in": "team IN (SELECT team FROM members)",
    "listed": "id IN (SELECT id FROM allowed)",
    "untied": "EXISTS (SELECT 1 FROM members m WHERE m.team = untied.id)",
    "counted": "id < (SELECT count(*) FROM members)",
    "called": "is_member(id)",
}


@on_postgres
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT query_to_xml('SELECT count(*) FROM orders', false, true, '')::text",
        "SELECT id, query_to_xml('SELECT count(*) FROM orders', false, true, '')::text FROM products ORDER BY id",
        "SELECT id, length(query_to_xml_and_xmlschema('TABLE items', false, true, '')::text) FROM customers ORDER BY 1",
        "SELECT length(table_to_xml('orders', false, true, '')::text)",
        "SELECT word, ndoc FROM ts_stat('SELECT to_tsvector(''simple'', status) FROM orders') ORDER BY word",
        "SELECT ts_rewrite('a', 'SELECT ''a''::tsquery, count(*)::text::tsquery FROM orders')::text",
    ],
)
def test_a_built_in_function_that_runs_sql(cluster, client, sql):
    assert_never_wrong(cluster, client, sql)


@pytest.fixture(scope="module")
def operators(lab):
    cluster = lab.empty_cluster("postgres", "operators")
    cluster.run(*OPERATORS)
    cluster.insert("seen", ((n, n) for n in range(9)))
    cluster.insert("faces", ((n, f"{n}, 'calm'") for n in range(4)))
    return cluster


@pytest.mark.parametrize(
    ("function", "sql"),
    [
        ("seen_below", "SELECT id, id <#> 1 FROM seen"),
        ("seen_below", "SELECT 3 OPERATOR(public.<#>) 4"),
        ("seen_below", "SELECT * FROM ranked"),
        ("seen_plus", "SELECT id::text + 1 FROM faces"),
        ("seen_tally", "SELECT (id::tally).n FROM seen"),
        ("seen_tally", "SELECT count(*) FROM faces WHERE (CAST(id AS tally)).n > 1"),
        ("seen_moods", "SELECT id + mood FROM faces"),
        *HARMLESS.items(),
    ],
)
def test_a_users_operator_or_cast_is_refused_as_its_function_is(lab, operators, function, sql):
    assert operators.expected(sql).rows
    assert f"riffle.function.{function}.pure" in refusal(lab.client(operators.urls), sql)


@pytest.mark.parametrize("sql", HARMLESS.values())
def test_an_operator_or_cast_whose_function_is_declared_pure_is_exact(lab, operators, sql):
    client = lab.client(operators.urls, {f"riffle.function.{name}.pure": True for name in HARMLESS})
    assert_exact(operators, client, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id - 1, id::text, id::bigint FROM seen ORDER BY 1",
        "SELECT id FROM faces WHERE id > 1 ORDER BY id",
        "SELECT sum(s.id * f.id) FROM seen s JOIN faces f ON f.id < s.id",
    ],
)
def test_a_query_that_uses_none_of_them_is_exact(lab, operators, sql):
    assert_exact(operators, lab.client(operators.urls), sql)


@pytest.fixture(scope="module")
def policed(lab):
    """A cluster and a client, each of which reads as a role that the policies bind."""
    cluster = lab.empty_cluster("postgres", "policed")
    cluster.whole.run("CREATE ROLE policed LOGIN")
    cluster.run(
        "CREATE TABLE members (team int PRIMARY KEY)",
        "CREATE TABLE allowed (id int PRIMARY KEY)",
        "CREATE FUNCTION is_member(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT $1 IN (TABLE members)'",
    )
    cluster.insert("members", ((n, n) for n in (0, 1, 2, 4)))
    cluster.insert("allowed", ((None, n) for n in range(0, 18, 2)))
    for table, policy in POLICIES.items():
        cluster.run(
            f"CREATE TABLE {table} (id int PRIMARY KEY, team int NOT NULL)",
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
            f"CREATE POLICY shown ON {table} USING ({policy})",
        )
        cluster.insert(table, ((n // 3, f"{n}, {n // 3}") for n in range(18)))
    cluster.run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO policed")
    cluster.whole.run("SET ROLE policed")
    settings = {f"riffle.table.{table}.shardKey": "team" for table in [*POLICIES, "members"]}
    urls = [url.replace("postgres@", "policed@") for url in cluster.urls]
    return cluster, lab.client(urls, {**settings, "riffle.table.allowed.replicated": True})


def reads_of(table):
    return [
        f"SELECT id FROM {table} ORDER BY id",
        f"SELECT count(*) FROM {table}",
        f"SELECT id, rank() OVER (ORDER BY team) FROM {table} ORDER BY id",
    ]


@pytest.mark.parametrize("table", ["tied", "tied_by_in", "listed"])
def test_a_policy_that_finds_its_rows_on_the_same_shard_is_exact(policed, table):
    cluster, client = policed
    for sql in reads_of(table):
        assert_exact(cluster, client, sql)


@pytest.mark.parametrize(("table", "cause"), [("untied", "members"), ("counted", "members"), ("called", "is_member")])
def test_a_policy_that_needs_other_shards_rows_is_refused(policed, table, cause):
    cluster, client = policed
    for sql in reads_of(table):
        assert cluster.expected(sql).rows
        message = refusal(client, sql)
        assert table in message or cause in message


class WithLoadableSum(MariaDb):
    """Has the library of `loadable_sum.c` in its plugin directory."""

    def prepare(self):
        super().prepare()
        source = Path(__file__).with_name("loadable_sum.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self.dir / "loadable_sum.so", source], check=True)
        (self.dir / "loadable_sum.so").chmod(0o755)
        self.settings["plugin-dir"] = self.dir


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_loadable_aggregate_is_not_taken_for_a_scalar_function(engine):
    with WithLoadableSum() as server:
        cluster = Cluster(engine, server.create_database)
        server.admin.run("CREATE AGGREGATE FUNCTION loadable_sum RETURNS INTEGER SONAME 'loadable_sum.so'")
        cluster.run("CREATE TABLE t (id int PRIMARY KEY, g int)")
        cluster.insert("t", ((n, f"{n}, {n % 2}") for n in range(9)))
        for settings in ({}, {"riffle.function.loadable_sum.pure": True}):
            with Riffle.serve(cluster.urls, settings) as broker:
                assert_never_wrong(cluster, broker.client, "SELECT loadable_sum(id) FROM t")
                assert_never_wrong(cluster, broker.client, "SELECT g, loadable_sum(id) FROM t GROUP BY g ORDER BY g")
