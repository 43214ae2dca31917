"""Values that could lose something between a shard and a token or a gathered table. Each is exact or refused."""

import pytest

from harness import rows

from .cluster import assert_never_wrong, assert_same_rows, unless_refused

MONTHS = "SELECT monthname(placed) AS k FROM orders GROUP BY 1"
COMPUTED_KEYS = {
    "mysql": [
        *(
            form.format(literal)
            for literal in ("""json_unquote('"JANUARY"')""", "_binary'JANUARY'")
            for form in (
                "SELECT monthname(placed) AS k, count(*) FROM orders GROUP BY 1 HAVING k <> {} ORDER BY 2",
                "SELECT concat(monthname(placed), {}) = 'januaryjanuary' FROM orders GROUP BY monthname(placed) "
                "ORDER BY count(*)",
                f"{MONTHS} UNION SELECT {{}} ORDER BY 1",
            )
        ),
        f"{MONTHS} UNION SELECT 'JANUARY' COLLATE utf8mb4_bin ORDER BY 1",
        f"SELECT k FROM ({MONTHS}) g WHERE k NOT IN (SELECT 'JANUARY' COLLATE utf8mb4_bin UNION SELECT 'x') ORDER BY 1",
        f"""SELECT k, x, k = x FROM ({MONTHS}) g, (SELECT 'JANUARY' COLLATE utf8mb4_bin AS x UNION SELECT 'x') u
            ORDER BY 1, 2""",
    ],
    "sqlite": [
        "SELECT upper(status COLLATE NOCASE) = 'new', count(*) FROM orders GROUP BY status COLLATE NOCASE ORDER BY 2",
        "SELECT count(*) FROM orders GROUP BY status COLLATE NOCASE HAVING upper(status COLLATE NOCASE) = 'new'",
        "SELECT trim(status COLLATE NOCASE), count(*) FROM orders GROUP BY status COLLATE NOCASE ORDER BY 1",
    ],
}


@pytest.mark.parametrize(
    ("engine", "sql"), [(engine, sql) for engine in COMPUTED_KEYS for sql in COMPUTED_KEYS[engine]]
)
def test_the_collation_of_a_computed_group_key(cluster, client, sql):
    assert_never_wrong(cluster, client, sql)


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT json_array(max(json_object('id', id))) FROM orders",
        "SELECT status, json_array(min(json_array(id))) FROM orders GROUP BY status ORDER BY 1",
        "SELECT json_array(json_array(qty)), count(*) FROM items GROUP BY json_array(qty) ORDER BY 1",
        "SELECT json_object('k', json_array(qty), 'n', count(*)) FROM items GROUP BY json_array(qty) ORDER BY 1",
    ],
)
def test_sqlites_json_subtype(cluster, client, sql):
    assert_never_wrong(cluster, client, sql)


@pytest.fixture(scope="module")
def odd_values(lab):
    cluster = lab.cluster("mysql")
    cluster.run(
        "CREATE TABLE signs (id int PRIMARY KEY, sign varchar(4) CHARSET cp932)",
        "CREATE TABLE leap_days (id int PRIMARY KEY, day date)",
    )
    # 81E0 and 8790 are both U+2252, and 8440 lies between them.
    codes = ["81E0", "8790", "8440", "8790", "81E0", "889F", "81E0"]
    cluster.insert("signs", ((n, f"{n}, x'{code}'") for n, code in enumerate(codes)))
    days = ["2024-02-31", "2024-02-30", "2024-02-31", "2024-03-01", "2024-02-29", "0000-00-00", "2024-02-31"]
    cluster.run("SET sql_mode = 'ALLOW_INVALID_DATES'")
    cluster.insert("leap_days", ((n, f"{n}, '{day}'") for n, day in enumerate(days)))
    cluster.run("SET sql_mode = DEFAULT")
    return cluster


@pytest.mark.parametrize("engine", ["mysql"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM signs ORDER BY sign, id",
        "SELECT id FROM signs WHERE id <> 2 ORDER BY sign DESC, id",
        "SELECT count(*) FROM signs GROUP BY sign ORDER BY sign",
        "SELECT count(DISTINCT sign) FROM signs",
        "SELECT hex(max(sign)) FROM signs WHERE id < 5",
        "SELECT id, hex(sign), rank() OVER (ORDER BY id) FROM signs ORDER BY id",
        "SELECT a.id, b.id FROM signs a JOIN signs b ON a.sign = b.sign AND a.id < b.id ORDER BY 1, 2",
    ],
)
def test_two_codes_for_one_character(odd_values, client, sql):
    assert_never_wrong(odd_values, client, sql)


@pytest.mark.parametrize("engine", ["mysql"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT day, count(*) FROM leap_days GROUP BY day ORDER BY day",
        "SELECT id, day FROM leap_days ORDER BY day, id",
        "SELECT max(day) FROM leap_days WHERE id <> 3",
        "SELECT id, day, rank() OVER (ORDER BY day) FROM leap_days ORDER BY id",
    ],
)
def test_a_date_that_no_calendar_has(odd_values, client, sql):
    assert_never_wrong(odd_values, client, sql)


@pytest.mark.parametrize("engine", ["mysql"])
@pytest.mark.parametrize("keys", ["year(placed)", "year(placed), status"])
def test_a_year_under_rollup(cluster, client, keys):
    assert_never_wrong(cluster, client, f"SELECT {keys}, count(*) FROM orders GROUP BY {keys} WITH ROLLUP")


@pytest.mark.parametrize(
    ("engine", "outputs", "keys"),
    [
        ("postgres", "lower(status), pg_catalog.lower(status)", None),
        ("postgres", "customer_id::int8, customer_id::bigint", None),
        ("postgres", "customer_id, customer_id::int", None),
        ("postgres", "status, o.status", None),
        ("postgres", "'x' AS a, status, 'x' AS b", "a, status, b"),
        ("postgres", "id % 2, id % 2", "2, 1"),
        ("mysql", "lower(status), lcase(status)", None),
        ("mysql", "status, o.status", None),
        ("mysql", "'x' AS a, status, 'x' AS b", "a, status, b"),
        ("mysql", "id % 2 AS a, id % 2 AS b", "b, a"),
    ],
)
def test_a_rollup_with_a_repeated_key(cluster, client, outputs, keys):
    # There is no ORDER BY, because PostgreSQL 15 does not itself sort by the second of two equal keys.
    rollup = ("ROLLUP ({})" if cluster.engine == "postgres" else "{} WITH ROLLUP").format(keys or outputs)
    with unless_refused():
        assert_same_rows(cluster, client, f"SELECT {outputs}, count(*) FROM orders o GROUP BY {rollup}")


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_gathered_domain_keeps_its_type(cluster, client):
    cluster.run("CREATE DOMAIN percent AS int CHECK (VALUE <= 100)", "CREATE TABLE shares (id int, part percent)")
    cluster.insert("shares", ((n, f"{n}, {n % 2}") for n in range(6)))
    assert rows(client.sql("SELECT pg_typeof(part)::text FROM shares LIMIT 1")) == [["percent"]]
    for sql in (
        "SELECT pg_typeof(part)::text, count(*) FROM shares GROUP BY part ORDER BY part",
        "SELECT id, pg_typeof(part)::text, rank() OVER (ORDER BY id) FROM shares ORDER BY id",
        "SELECT pg_typeof(coalesce(a.part, b.part))::text FROM shares a JOIN shares b USING (id) ORDER BY id",
    ):
        assert_never_wrong(cluster, client, sql)
