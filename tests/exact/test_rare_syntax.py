"""Syntax that few queries use, and that a parser or a planner could easily take for something else."""

import pytest

from .cluster import assert_exact, assert_never_wrong, assert_same_rows, refusal
from .oracle import Rejected

CHAIN = """WITH RECURSIVE r (id, up) AS (SELECT id, customer_id FROM orders WHERE id > 38
    UNION ALL SELECT o.id, o.customer_id FROM orders o JOIN r ON o.id = r.up {})"""
POSTGRES = [
    "TABLE orders ORDER BY id",
    "SELECT row_to_json(i)::text FROM items i (a, b) ORDER BY a",
    "(TABLE orders) ORDER BY id DESC LIMIT 2",
    "TABLE orders ORDER BY total, id LIMIT 9 OFFSET 5",
    "SELECT count(*) FROM (TABLE orders) x",
    "SELECT * FROM (TABLE orders ORDER BY id DESC LIMIT 4) x ORDER BY id",
    "WITH x AS (TABLE items) SELECT sum(qty) FROM x",
    "WITH x AS (SELECT id FROM items) TABLE x ORDER BY id",
    "SELECT * FROM orders WHERE id = 1 UNION ALL TABLE orders ORDER BY id",
    "(TABLE notes) EXCEPT (SELECT * FROM notes WHERE score > 1) ORDER BY 1, 2, 3",
    "SELECT id FROM products WHERE (id, 'Bob', 2) NOT IN (TABLE notes) OR EXISTS (TABLE visits) ORDER BY 1",
    *(
        f"SELECT id, sum(id) OVER (ORDER BY customer_id {frame}) FROM orders ORDER BY id"
        for frame in (
            "RANGE BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE TIES",
            "GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP",
            "RANGE UNBOUNDED PRECEDING EXCLUDE CURRENT ROW",
            "RANGE CURRENT ROW EXCLUDE NO OTHERS",
            "RANGE BETWEEN 1::int8 PRECEDING AND CAST(2 AS smallint) FOLLOWING",
        )
    ),
    "SELECT id, count(*) OVER (ORDER BY placed RANGE '2 days'::interval PRECEDING) FROM orders ORDER BY id",
    "SELECT id FROM orders ORDER BY id USING > LIMIT 7",
    "SELECT id FROM orders ORDER BY total USING > NULLS LAST, status USING ~<~, id USING <",
    "SELECT array_agg(id ORDER BY id USING >) FROM orders",
    """SELECT status, id % 2, count(*) FROM orders GROUP BY GROUPING SETS (status, GROUPING SETS (id % 2, ()))
        ORDER BY 1, 2""",
    """SELECT qty, product_id, count(*) FROM items GROUP BY GROUPING SETS (ROLLUP (qty), CUBE (qty, product_id))
        ORDER BY 1, 2, 3""",
    "SELECT status, placed, count(*) FROM orders GROUP BY DISTINCT ROLLUP (status), ROLLUP (status, placed) "
    "ORDER BY 1, 2",
    CHAIN.format("AND o.id < r.id") + " SEARCH DEPTH FIRST BY id SET place SELECT id, up FROM r ORDER BY place",
    CHAIN.format("AND o.id < r.id") + " SEARCH BREADTH FIRST BY id SET place SELECT id, up FROM r ORDER BY place",
    CHAIN.format("") + " CYCLE id SET is_seen USING path SELECT id, is_seen, path::text FROM r ORDER BY path",
    "SELECT j.id, j.qty, j.status FROM (orders JOIN items USING (id)) AS j ORDER BY 1",
    "SELECT j.a, j.qty FROM (customers LEFT JOIN items USING (id)) j (a) ORDER BY 1",
    "SELECT u.id, qty FROM orders JOIN items USING (id) AS u ORDER BY 1",
    """SELECT c.id, i.id FROM customers c LEFT JOIN orders o JOIN items i ON i.id = o.id ON o.id = c.id + 40
        ORDER BY 1, 2""",
    """SELECT c.id, i.id FROM customers c LEFT JOIN orders o JOIN items i ON i.order_id = o.id ON o.customer_id = c.id
        ORDER BY 1, 2""",
    "SELECT * FROM customers JOIN (SELECT id::bigint, qty FROM items) wide USING (id) ORDER BY id",
    "SELECT id, pg_typeof(id)::text FROM customers FULL JOIN (SELECT id + 9::bigint AS id FROM items) w USING (id) "
    "ORDER BY id",
    "SELECT o FROM orders o ORDER BY o",
    "SELECT o::text, (i).qty FROM orders o JOIN items i ON i.id = o.id ORDER BY o.id",
    "SELECT c.id, o IS NULL, count(o.*) OVER () FROM customers c LEFT JOIN orders o ON o.id = c.id * 4 ORDER BY 1",
    "SELECT n, count(*) FROM notes n GROUP BY n ORDER BY n",
    "SELECT count(DISTINCT n), count(n) FROM notes n",
    "SELECT d FROM (SELECT status, count(*) FROM orders GROUP BY 1) d ORDER BY d",
    "SELECT a.id, b.id FROM items a JOIN items b ON ROW (a.*) = ROW (b.*) ORDER BY 1",
    "SELECT (SELECT max(o.id) FROM items LIMIT 1) FROM orders o",
    "SELECT status, (SELECT count(*) FROM items WHERE id < count(o.id)) FROM orders o GROUP BY status ORDER BY 1",
    "SELECT status FROM orders o GROUP BY 1 HAVING EXISTS (SELECT FROM products WHERE id + 12 > count(o.id)) "
    "ORDER BY 1",
    "SELECT id FROM orders WHERE id BETWEEN SYMMETRIC 30 AND 7 ORDER BY id",
    "SELECT count(*) FROM orders WHERE id NOT BETWEEN SYMMETRIC customer_id * 3 AND 7",
    "SELECT id, concat_ws('-', VARIADIC ARRAY[id, customer_id]) FROM orders ORDER BY id",
    "SELECT id, (json_each_text(json_build_object('total', total, 'day', placed))).* FROM orders ORDER BY 1, 2",
    "SELECT (o).* FROM orders o ORDER BY id",
    # With views, and a replicated table.
    "SELECT count(*) FROM (TABLE large_orders) x",
    "TABLE sales ORDER BY status",
    "SELECT id FROM large_orders WHERE id BETWEEN SYMMETRIC 30 AND 7 ORDER BY id USING >",
    "SELECT status, sum(qty) OVER (ORDER BY status ROWS 1 PRECEDING EXCLUDE CURRENT ROW) FROM sales ORDER BY 1",
    "SELECT count(*) FROM (TABLE products) x",
    "SELECT id FROM products WHERE id BETWEEN SYMMETRIC 5 AND 2 ORDER BY id",
    """SELECT i.id, p.name FROM items i JOIN products p ON p.id BETWEEN SYMMETRIC i.qty AND i.product_id
        ORDER BY i.id USING >, p.id""",
]
# PostgreSQL before 18 takes the two aliases for one key, even in an ORDER BY.
TWICE = "(SELECT qty AS a, qty AS b FROM items) twice"
ALIASED_TWICE = [
    f"SELECT a, b * 10, count(*) FROM {TWICE} GROUP BY GROUPING SETS ((a), (b))",
    f"SELECT a, b, grouping(a, b), count(*) FROM {TWICE} GROUP BY CUBE (a, b)",
]
WITH_PARAMETERS = [
    ("SELECT id FROM orders WHERE id BETWEEN SYMMETRIC $1 AND $2 ORDER BY id USING > LIMIT $3", [30, 7, 9]),
    ("SELECT count(*) FROM (TABLE orders) x WHERE status = $1", ["paid"]),
    (
        """SELECT id, sum(id) OVER (ORDER BY id ROWS $2::int PRECEDING EXCLUDE CURRENT ROW) FROM large_orders
            WHERE id > $1 ORDER BY id""",
        [4, 2],
    ),
]
MYSQL = [
    "SELECT id, placed + INTERVAL '1-1' YEAR_MONTH FROM orders ORDER BY id",
    "SELECT count(*) FROM orders WHERE date_add(placed, INTERVAL '1 12' DAY_HOUR) > '2024-01-13'",
    "SELECT extract(YEAR_MONTH FROM placed) AS month, count(*) FROM orders GROUP BY month ORDER BY month",
    "SELECT id FROM orders WHERE status SOUNDS LIKE 'payd' ORDER BY id",
    "SELECT c.id, count(*) FROM customers c JOIN notes n ON n.name SOUNDS LIKE c.name GROUP BY c.id ORDER BY 1",
]
ONLY_MARIADB = [
    "SELECT SQL_CACHE id FROM orders ORDER BY id",
    "SELECT SQL_CACHE count(*) FROM orders",
    "SELECT status, count(*) FROM orders GROUP BY status DESC",
    "SELECT customer_id, placed, count(*) FROM orders GROUP BY customer_id DESC, placed ASC LIMIT 9",
]
SQLITE = [
    "SELECT id, floor(total), pow(weight, 2) FROM orders ORDER BY id",
    "SELECT floor(total) AS whole, sum(pow(id, 2)) FROM orders GROUP BY whole ORDER BY whole",
    "WITH buyers AS (SELECT customer_id FROM notes) SELECT id FROM customers WHERE id IN buyers ORDER BY id",
    "SELECT id FROM customers WHERE (id, name, score) NOT IN notes ORDER BY id",
    "SELECT id FROM items WHERE (id, order_id, product_id, qty) IN items ORDER BY id",
    # The ORDER BY chooses which rows the LIMIT keeps.
    """WITH RECURSIVE r (id) AS (SELECT id FROM customers WHERE id < 4
        UNION SELECT o.id FROM orders o JOIN r ON o.customer_id = r.id ORDER BY 1 DESC LIMIT 9)
        SELECT id FROM r ORDER BY id""",
    # SQLite works from left to right, where the others take INTERSECT first.
    "SELECT id FROM orders UNION ALL SELECT id FROM customers INTERSECT SELECT qty FROM items ORDER BY 1",
    """SELECT count(*) FROM (SELECT id FROM customers UNION ALL SELECT customer_id FROM orders
        INTERSECT SELECT customer_id FROM orders WHERE id < 9)""",
]
EXACT = {"postgres": POSTGRES, "mysql": MYSQL, "sqlite": SQLITE}


@pytest.mark.parametrize(("engine", "sql"), [(engine, sql) for engine in EXACT for sql in EXACT[engine]])
def test_it_is_answered(cluster, client, sql):
    assert_exact(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("sql", ALIASED_TWICE)
def test_grouping_sets_of_one_column_under_two_aliases(cluster, client, sql):
    assert_same_rows(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize(("sql", "params"), WITH_PARAMETERS)
def test_it_takes_parameters(cluster, client, sql, params):
    assert_exact(cluster, client, sql, params=params)


@pytest.mark.parametrize("engine", ["mysql"])
@pytest.mark.parametrize("sql", ONLY_MARIADB)
def test_what_mysql_has_dropped_is_answered_only_on_mariadb(cluster, client, sql):
    if cluster.flavour == "mariadb":
        assert_exact(cluster, client, sql)
    else:
        with pytest.raises(Rejected):
            cluster.expected(sql)
        assert refusal(client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM (TABLE public.orders) x",
        "SELECT count(*) FROM public.orders WHERE id BETWEEN SYMMETRIC 30 AND 7",
        "SELECT count(*) FROM orders a, public.orders b WHERE a.id BETWEEN SYMMETRIC b.id AND 7",
        "SELECT count(*) FROM public.large_orders WHERE id BETWEEN SYMMETRIC 30 AND 7",
        "SELECT count(*) FROM orders JOIN large_orders USING (id) WHERE id BETWEEN SYMMETRIC 30 AND 7",
    ],
)
def test_a_table_that_cannot_be_shadowed_is_never_read_on_one_shard(cluster, client, sql):
    assert_never_wrong(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
def test_only_never_takes_in_a_tables_children(cluster, client):
    cluster.run("CREATE TABLE elders (id int)", "CREATE TABLE youngers () INHERITS (elders)")
    cluster.insert("elders", ((n, n) for n in range(6)))
    cluster.insert("youngers", ((n, n) for n in range(6, 12)))
    rare = "id BETWEEN SYMMETRIC 10 AND 1"
    for sql in (
        "SELECT count(*) FROM ONLY elders",
        "SELECT count(*) FROM (TABLE ONLY elders) x",
        f"SELECT count(*) FROM ONLY elders WHERE {rare}",
        f"SELECT count(*) FROM ONLY (elders) WHERE {rare}",
        f"SELECT count(*), (SELECT count(*) FROM ONLY elders) FROM elders WHERE {rare}",
    ):
        assert_never_wrong(cluster, client, sql)
