"""Chosen queries: the shape that each takes, and the corners of each dialect."""

import pytest

from harness import rows

from .cluster import EXACT, assert_exact, assert_exact_but_for_ties, refusal, walk
from .conftest import ENGINES
from .shop import ORDERS

SHAPES = {
    "rows": [
        "SELECT * FROM orders ORDER BY placed, id",
        "SELECT o.id, c.name FROM orders o JOIN customers c ON c.id = o.customer_id ORDER BY 2, 1",
        """SELECT i.id, p.name, o.status FROM items i JOIN orders o ON o.id = i.order_id
            LEFT JOIN products p ON p.id = i.product_id ORDER BY 1""",
        "SELECT id FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id) ORDER BY 1",
        "SELECT id FROM orders WHERE id IN (SELECT order_id FROM items WHERE qty > 1) ORDER BY 1",
        "SELECT id, (SELECT max(total) FROM orders WHERE customer_id = c.id) FROM customers c ORDER BY 2, 1",
        "SELECT customer_id, count(*) AS n FROM orders GROUP BY customer_id HAVING count(*) > 2 ORDER BY n, 1",
        "SELECT DISTINCT customer_id, status FROM orders ORDER BY 2, 1",
        "SELECT id, row_number() OVER (PARTITION BY customer_id ORDER BY id) FROM orders ORDER BY 1",
        "SELECT id, count(*) OVER () FROM orders WHERE total > 1 ORDER BY 1",
        "WITH paid AS (SELECT * FROM large_orders) SELECT id FROM paid UNION ALL SELECT id FROM items ORDER BY 1",
    ],
    "groups": [
        "SELECT count(*), avg(total), min(placed), max(status), sum(weight) FROM orders",
        "SELECT count(*), sum(total), avg(id) FROM orders WHERE id < 0",
        "SELECT count(*) FROM (SELECT customer_id FROM orders GROUP BY customer_id) buyers",
        "SELECT status, count(DISTINCT customer_id), count(DISTINCT total) FROM orders GROUP BY status ORDER BY 1",
        "SELECT DISTINCT placed FROM orders ORDER BY 1 DESC",
        "SELECT customer_id, count(*) FROM visits GROUP BY customer_id ORDER BY 1",
        "SELECT * FROM sales ORDER BY status",
    ],
    "gather": [
        "SELECT o.id, n.score FROM orders o JOIN notes n USING (customer_id) ORDER BY 1, 2",
        "SELECT id FROM orders o WHERE total > (SELECT avg(total) FROM orders WHERE status = o.status) ORDER BY 1",
        """SELECT c.id, u.score FROM customers c JOIN (SELECT customer_id, score FROM visits
            UNION ALL SELECT customer_id, score FROM notes) u ON u.customer_id = c.id ORDER BY 1, 2""",
        "SELECT id, sum(total) OVER (ORDER BY id) FROM orders ORDER BY 1",
        "SELECT score FROM customers EXCEPT SELECT qty FROM items ORDER BY 1",
        "SELECT p.id, count(i.id) FROM products p LEFT JOIN items i ON i.product_id = p.id GROUP BY p.id ORDER BY 1",
        """WITH RECURSIVE chain (id) AS (SELECT 40 UNION SELECT o.customer_id FROM orders o JOIN chain USING (id))
            SELECT * FROM chain ORDER BY 1""",
    ],
}

ITEM_COUNT = "(SELECT count(*) FROM items i WHERE i.order_id = o.id)"
NOTE_COUNT = "(SELECT count(*) FROM notes n WHERE n.customer_id = o.customer_id)"
EVERYWHERE = [
    "SELECT p.id, sum(coalesce(i.qty, 9)) FROM products p LEFT JOIN items i ON i.qty = p.id GROUP BY p.id ORDER BY 1",
    "SELECT i.qty, sum(p.price), count(*) FROM products p LEFT JOIN items i ON i.qty = p.id GROUP BY 1 ORDER BY 1",
    "SELECT id, (SELECT count(*) FROM visits v WHERE v.nick = c.nick AND score = c.score) FROM customers c ORDER BY 1",
    "SELECT * FROM orders JOIN items USING (id) ORDER BY id",
    "SELECT * FROM customers NATURAL LEFT JOIN (SELECT id, qty FROM items WHERE qty > 1) i ORDER BY id",
    "SELECT * FROM items RIGHT JOIN customers USING (id) ORDER BY id",
    "SELECT id AS total, total AS id FROM orders ORDER BY total DESC",
    "SELECT 'it''s' AS a, '?' AS b, '$1 -- no' AS c, 1.50 AS d, id FROM orders /* LIMIT 1 */ ORDER BY id -- end",
    "SELECT id, - -id, id - -1, NOT id > 3 FROM orders ORDER BY id",
    "SELECT count(*) / 2, sum(id) / 7, avg(id) * 3, avg(total) / 7 FROM orders",
    "SELECT status, sum(count(*)) OVER (ORDER BY status) FROM orders GROUP BY status ORDER BY 1",
    "SELECT count(*) FROM orders HAVING count(*) > 40 ORDER BY count(*)",
    "SELECT 7 AS seven, count(*) FROM orders GROUP BY seven",
    "SELECT * FROM (SELECT id FROM orders ORDER BY total DESC, id LIMIT 9) latest",
    "SELECT id FROM customers WHERE id NOT IN (SELECT customer_id FROM visits) ORDER BY 1",
    "SELECT id, id IN (SELECT customer_id FROM visits) FROM customers ORDER BY 1",
    "SELECT id FROM orders WHERE (customer_id, status) IN (SELECT id, 'new' FROM customers) ORDER BY 1",
    "SELECT id, (SELECT o.id FROM orders o WHERE o.placed = c.born ORDER BY 1 LIMIT 1) FROM customers c ORDER BY 1",
    "SELECT id, sum(id) OVER w FROM orders WINDOW w AS (PARTITION BY status ORDER BY id) ORDER BY id",
    "WITH orders AS (SELECT id + 1 AS id FROM items) SELECT max(id) FROM orders",
    "SELECT c.*, count(o.id) FROM customers c LEFT JOIN orders o ON o.id = c.score GROUP BY c.id ORDER BY c.id",
    "SELECT count(*) FROM (SELECT 1 FROM orders LIMIT 10) few",
    "SELECT count(*) FROM orders, products",
    "SELECT count(total), count(*), count(*) AS again, count(DISTINCT customer_id) FROM orders",
    "SELECT count(*) FROM orders WHERE id < 0",
    "SELECT count(*) FROM orders HAVING count(*) < 0",
    "SELECT count(*) FROM orders LIMIT 1 OFFSET 1",
    "SELECT count(*) FROM orders LIMIT 0",
    "SELECT count(*) FROM (SELECT count(*) AS n FROM orders) counted",
    "SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM items) ORDER BY id",
    "SELECT id % 2 AS customer_id, count(*) FROM orders GROUP BY (customer_id), 1 ORDER BY 1, 2",
    "SELECT DISTINCT LOWER(status) FROM orders ORDER BY lower(status)",
    "SELECT id, TRIM(status) FROM trimmed ORDER BY id",
    "SELECT id FROM products WHERE id > (SELECT count(*) FROM orders) - 43 ORDER BY id",
    f"SELECT {ITEM_COUNT}, count(*) FROM orders o GROUP BY {ITEM_COUNT} ORDER BY {ITEM_COUNT}",
    "WITH top AS (SELECT id AS top, total sort FROM orders) SELECT top, sort FROM top sample ORDER BY sample.top",
    "SELECT start.id view, settings.id FROM orders start JOIN items settings ON settings.qty = start.id ORDER BY 2",
    f"SELECT DISTINCT {NOTE_COUNT} FROM orders o ORDER BY {NOTE_COUNT}",
]
DIALECTS = {
    "postgres": [
        "SELECT public.orders.id FROM public.orders ORDER BY 1",
        "SELECT id, (total > 1) ISNULL FROM orders WHERE weight ISNULL OR id < 9 ORDER BY id",
        "SELECT id, unnest(ARRAY[1, 2]), count(*) OVER () FROM customers ORDER BY 1, 2",
        "SELECT id, tags[1] FROM (SELECT id, ARRAY[score, -id] tags FROM customers) c ORDER BY tags, id",
        "SELECT sum(total) FROM ((SELECT total FROM orders ORDER BY total) LIMIT 3) cheapest",
        'SELECT row_to_json(t) FROM (SELECT id AS "Order Id", status FROM orders ORDER BY total, id) t',
        "SELECT json_agg(t ORDER BY t.id) FROM (SELECT id, placed FROM orders WHERE id < 9) t",
        "SELECT count(DISTINCT (status, placed)) FROM orders",
        "SELECT c.id, sum(12 / i.qty) FROM items i JOIN customers c ON i.qty = c.id GROUP BY c.id ORDER BY 1",
        "SELECT unnest(ARRAY[n.score, 7]), unnest(ARRAY[c.id, 8]) FROM customers c JOIN notes n USING (score) "
        "GROUP BY 1, 2 ORDER BY 1, 2",
        """SELECT c.id, min(n.name COLLATE "C") < c.name FROM customers c JOIN notes n USING (score)
            GROUP BY c.id ORDER BY 1""",
        "SELECT status AS a, placed AS b, count(*) FROM orders GROUP BY (a, b) ORDER BY 1, 2",
        "SELECT id FROM customers c WHERE EXISTS (SELECT FROM orders WHERE customer_id = c.id) ORDER BY 1",
        "SELECT count(*) FROM public.large_orders, public.sales",
        "SELECT DISTINCT ON (status) status, id FROM orders ORDER BY status, total DESC, id",
        "SELECT DISTINCT ON (customer_id) customer_id, id FROM orders ORDER BY customer_id, id DESC",
        "SELECT status, placed, grouping(status), count(*) FROM orders GROUP BY ROLLUP (1, 2) ORDER BY 1, 2",
        "SELECT status, count(DISTINCT total) FROM orders GROUP BY GROUPING SETS ((status), ()) ORDER BY 1",
        "SELECT string_agg(status, ',' ORDER BY id), array_agg(id ORDER BY id DESC), stddev(total) FROM orders",
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total), bool_and(id > 1), bit_or(id) FROM orders",
        "SELECT avg(placed - date '2024-01-01'), avg(id * interval '1 hour'), avg(weight::real) FROM orders",
        "SELECT sum(id::bigint), sum(weight::real), sum(total::money), max(ARRAY[id]) FROM orders",
        "SELECT c.id, o.id FROM customers c, LATERAL (SELECT id FROM orders WHERE customer_id = c.id "
        "ORDER BY id LIMIT 2) o ORDER BY 1, 2",
        "SELECT id, n FROM customers, generate_series(1, score) n ORDER BY 1, 2",
        "SELECT id, unnest(ARRAY[1, 2]) FROM customers ORDER BY 1, 2",
        "SELECT to_jsonb(o), row_to_json(c) ->> 'name' FROM orders o JOIN customers c USING (id) ORDER BY o.id",
        "SELECT total FROM orders ORDER BY total FETCH FIRST 3 ROWS WITH TIES",
        "SELECT id FROM orders ORDER BY id OFFSET 3 ROWS FETCH NEXT 4 ROWS ONLY",
        "SELECT id FROM orders WHERE id = ANY (ARRAY(SELECT score FROM notes)) OR id > ALL (SELECT 43) ORDER BY 1",
        "SELECT id, E'a\\n\\'b', $$x'y$$, U&'\\00e9', B'01', 1e3 FROM orders ORDER BY id",
        'SELECT id FROM customers ORDER BY name COLLATE "C" DESC NULLS LAST, id',
        "SELECT id FROM orders ORDER BY (status, placed), id",
        "SELECT * FROM orders o FULL JOIN items i USING (id) ORDER BY id",
        "SELECT id, label FROM orders JOIN (VALUES (1, 'a'), (2, 'b')) v (id, label) USING (id) ORDER BY 1",
        "SELECT date_trunc('month', placed), extract(day FROM placed) FROM orders GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT min(name), max(name), lower(max(nick)) FROM customers",
        "(SELECT id FROM orders ORDER BY 1 LIMIT 3) UNION (SELECT id FROM items ORDER BY 1 DESC LIMIT 2) ORDER BY 1",
        "SELECT NULL AS a, 'x' AS b, id FROM orders UNION ALL SELECT 1, name, id FROM customers ORDER BY 3, 1",
        f"SELECT DISTINCT ON ({ITEM_COUNT}) {ITEM_COUNT}, id FROM orders o ORDER BY {ITEM_COUNT}, id",
        """SELECT id, sum(total) OVER w FROM orders WINDOW w AS
            (PARTITION BY customer_id ORDER BY id ROWS (SELECT count(*) / 11 FROM notes) PRECEDING) ORDER BY 1""",
        """SELECT c.id, x.* FROM customers c JOIN products p ON c.id = 5 AND p.id = 1 RIGHT JOIN LATERAL
            (SELECT id, customer_id, (SELECT count(*) FROM orders WHERE customer_id = 5) FROM orders) x
            ON x.customer_id = c.id ORDER BY x.id""",
        "SELECT status, (id / 10) * 10, count(*) FROM orders GROUP BY ROLLUP (status, (id / 10) * 10) ORDER BY 1, 2",
        "SELECT status, id % 2, count(*) FROM orders GROUP BY GROUPING SETS (status, (id) % 2, ()) ORDER BY 1, 2",
        """SELECT CAST(date_trunc('month', placed) AS date), placed, count(*) FROM orders
            GROUP BY ROLLUP (date_trunc('month', placed)::date, placed) ORDER BY 1, 2""",
        "SELECT o.id, row_to_json(l) FROM items o LEFT JOIN large_orders l ON l.id = o.id ORDER BY 1",
        *(
            f"""SELECT c.id, upper(c.name), o.status, count(*) FROM customers c JOIN orders o ON o.customer_id = c.id
                GROUP BY {groups} ORDER BY 1, 2, 3, 4"""
            for groups in (
                "c.id, ROLLUP (o.status)",
                "GROUPING SETS ((c.id, o.status), (c.id))",
                "o.status, ROLLUP (upper(c.name), c.id)",
            )
        ),
    ],
    "mysql": [
        "SELECT id FROM orders ORDER BY id LIMIT 4, 9",
        "SELECT DISTINCTROW status FROM orders ORDER BY 1",
        "SELECT id FROM customers WHERE BINARY nick = 'ab' OR customers.nick LIKE BINARY 'C%' AND id > 2 ORDER BY id",
        "SELECT id, CAST(nick AS BINARY), CONVERT(nick, BINARY(1)), !score + 1, id MOD 3 FROM customers ORDER BY id",
        "SELECT id, CAST(id AS CHAR(9) CHARACTER SET utf8mb4) FROM orders ORDER BY id",
        "SELECT (SELECT count(*) FROM orders) AS n FROM DUAL WHERE 1 = 1",
        "SELECT o.id FROM orders o JOIN items i USING (id) WHERE i.qty = 1 && o.status = '(' || i.id = 2 ORDER BY 1",
        "SELECT sum(third), max(third * 300) FROM (SELECT qty / 3 AS third FROM items) i",
        "SELECT id, third * 300 FROM (SELECT id, qty / 3 AS third FROM items) i JOIN orders USING (id) ORDER BY 1",
        "SELECT qty * 2 ^ 1 FROM items GROUP BY qty * 2 ORDER BY 1",
        "SELECT score, count(*) FROM customers GROUP BY score WITH ROLLUP",
        "SELECT substr(status, 1, 1), count(*) FROM orders GROUP BY substring(status, 1, 1) WITH ROLLUP",
        "SELECT month(placed) AS m, count(*) FROM orders GROUP BY m WITH ROLLUP HAVING m IS NULL",
        "SELECT id FROM items i WHERE EXISTS (SELECT 1 FROM items I WHERE I.qty = i.qty AND I.id > i.id) ORDER BY 1",
        "SELECT id FROM orders FORCE INDEX (orders_by_day) ORDER BY placed, id",
        "SELECT * FROM (SELECT status, count(*) AS n FROM orders GROUP BY status WITH ROLLUP) r ORDER BY 2, 1",
        "SELECT group_concat(id ORDER BY id DESC SEPARATOR '-'), bit_xor(id), bit_and(id) FROM orders",
        "SELECT count(DISTINCT status, placed), sum(total / 3), avg(id / 7) FROM orders",
        "SELECT id, total * 2 AS twice FROM orders HAVING twice > 5 ORDER BY id",
        "SELECT id FROM orders ORDER BY total / 7, id",
        "SELECT * FROM (SELECT status, avg(total) a FROM orders GROUP BY status) q WHERE a < 26.192308 ORDER BY 1",
        "SELECT status, avg(total) < 26.192308, rank() OVER (ORDER BY status) FROM orders GROUP BY status ORDER BY 1",
        "SELECT a * 3 FROM (SELECT id, (SELECT avg(qty) FROM items WHERE product_id = p.id) a FROM products p) q "
        "ORDER BY id",
        "SELECT avg(total) * 1000000000, avg(weight) * 3 FROM orders",
        "SELECT count(*), round(avg(total), 2), coalesce(avg(id), 0) FROM orders HAVING avg(total) > 17.303571",
        "SELECT id FROM orders WHERE id < 4 AND 17.3035714 < (SELECT avg(total) FROM orders) ORDER BY id",
        "SELECT id FROM orders ORDER BY id / 30000 DESC, id",
        "SELECT id, \"a\\\"b\", 'c\\'d', x'41', 0x42, _latin1'e' FROM orders ORDER BY id",
        "SELECT id FROM customers ORDER BY BINARY nick, name COLLATE utf8mb4_unicode_ci, id",
        "SELECT id FROM orders ORDER BY FIELD(status, 'paid', 'new'), placed + INTERVAL id DAY, id",
        "SELECT timestampdiff(DAY, placed, '2024-03-01') AS age, count(*) FROM orders GROUP BY age ORDER BY age",
        "SELECT id DIV 10 AS tens, count(*) FROM orders WHERE id > 3 XOR id > 30 GROUP BY 1 ORDER BY 1",
        "SELECT count(*), min(name), max(born), lower(max(nick)) FROM customers",
    ],
    "sqlite": [
        "SELECT main.orders.id FROM main.orders ORDER BY 1",
        "SELECT id, total ISNULL FROM orders ORDER BY id",
        "SELECT p.id, count() FROM products p LEFT JOIN items i ON i.qty = p.id GROUP BY p.id ORDER BY 1",
        "SELECT DISTINCT o.id FROM orders o JOIN items i ON i.order_id = o.id ORDER BY o.total DESC, o.id",
        "SELECT id FROM ORDERS ORDER BY ID LIMIT -1 OFFSET 40",
        "SELECT id, max(id * 2), status FROM orders GROUP BY status ORDER BY status",
        "SELECT id, min(id + 1) FROM orders",
        "SELECT max(id, 20), total(weight) FROM orders GROUP BY 1 ORDER BY 1",
        "SELECT id + 1 AS next FROM orders WHERE next > 9 ORDER BY -next",
        "SELECT id FROM customers ORDER BY name COLLATE NOCASE DESC, nick COLLATE BINARY, id",
        "SELECT count(DISTINCT nick), lower(max(nick)), count(DISTINCT name COLLATE NOCASE) FROM customers",
        "SELECT group_concat(id) FROM (SELECT id FROM orders ORDER BY id DESC)",
        "SELECT o.id, j.value FROM orders o, json_each('[1, 2]') j ORDER BY 1, 2",
        "SELECT o.id FROM orders o JOIN (SELECT CAST(id AS text) AS t FROM items) i ON i.t = o.id ORDER BY 1",
        "SELECT id AS v FROM customers UNION ALL SELECT CAST(id AS text) FROM items ORDER BY 1",
        "SELECT CAST(id AS text) AS v FROM customers UNION ALL SELECT id FROM items ORDER BY 1",
        "SELECT nick FROM customers WHERE id = 1 UNION ALL SELECT status FROM orders ORDER BY 1",
        "SELECT * FROM orders o FULL JOIN items i USING (id) ORDER BY id",
    ],
}

# MySQL ignores the order of a derived table.
BY_TOTAL = "SELECT id, status FROM orders ORDER BY total DESC, id"
INHERITED_ORDERS = [
    f"SELECT *, count(*) OVER () AS n FROM ({BY_TOTAL}) a LIMIT 9",
    f"SELECT *, row_number() OVER () AS n FROM ({BY_TOTAL}) a LIMIT 9",
    f"SELECT * FROM (SELECT * FROM ({BY_TOTAL}) a) b LIMIT 9",
    f"SELECT * FROM (SELECT * FROM ({BY_TOTAL}) a LIMIT 9) b",
    f"WITH a AS ({BY_TOTAL}) SELECT (SELECT id FROM a LIMIT 1) AS top",
]

# Rows that the key of a derived table, which is empty or may be NULL, does not tell apart.
DEAREST = "(SELECT max(id) AS m FROM products) d ON o.total < d.m"
BY_PRICE = "(SELECT nullif(id, 2) AS k, max(id) AS m FROM products GROUP BY 1) d ON d.m = o.id % 9"
UNTOLD = [
    f"SELECT DISTINCT o.customer_id, d.m FROM orders o LEFT JOIN {DEAREST}",
    f"SELECT o.customer_id, d.m FROM orders o LEFT JOIN {DEAREST} GROUP BY 1, 2",
    f"SELECT DISTINCT o.status, d.k, d.m FROM orders o LEFT JOIN {BY_PRICE}",
    "SELECT DISTINCT o.customer_id, d.flag FROM (SELECT 1 AS flag) d RIGHT JOIN orders o ON o.total > 5",
    f"""SELECT c.id FROM customers c LEFT JOIN (SELECT DISTINCT o.customer_id, d.m FROM orders o LEFT JOIN {DEAREST}) x
        ON x.customer_id = c.id""",
]
ROLLUPS = {"postgres": "ROLLUP (id, name)", "mysql": "id, name WITH ROLLUP"}

DOUBLED = {
    "postgres": "CREATE FUNCTION doubled(n int) RETURNS int LANGUAGE sql AS 'SELECT n * 2'",
    "mysql": "CREATE FUNCTION doubled(n int) RETURNS int DETERMINISTIC RETURN n * 2",
}
ORDER_COUNT = {
    "postgres": "CREATE FUNCTION order_count() RETURNS bigint LANGUAGE sql IMMUTABLE AS 'SELECT count(*) FROM orders'",
    "mysql": "CREATE FUNCTION order_count() RETURNS bigint DETERMINISTIC RETURN (SELECT count(*) FROM orders)",
}
PRODUCT_OF = {
    "postgres": "CREATE AGGREGATE product_of(int) (sfunc = int4mul, stype = int, initcond = 1)",
    "mariadb": """CREATE AGGREGATE FUNCTION product_of(n int) RETURNS int DETERMINISTIC BEGIN
        DECLARE product int DEFAULT 1;
        DECLARE CONTINUE HANDLER FOR NOT FOUND RETURN product;
        LOOP FETCH GROUP NEXT ROW; SET product = product * n; END LOOP; END""",
    # MySQL has no stored aggregates.
    "mysql": "CREATE FUNCTION product_of(n int) RETURNS int DETERMINISTIC RETURN n",
}


@pytest.mark.parametrize(("shape", "sql"), [(shape, sql) for shape, queries in SHAPES.items() for sql in queries])
def test_shapes(cluster, client, shape, sql):
    assert assert_exact(cluster, client, sql)["shape"] == shape


@pytest.mark.parametrize(("engine", "sql"), [(e, sql) for e in ENGINES for sql in EVERYWHERE + DIALECTS[e]])
def test_corners(cluster, client, sql):
    assert_exact(cluster, client, sql)


def assert_no_row_is_skipped(cluster, client, sql):
    _, found, _ = assert_exact_but_for_ties(cluster, client, sql)
    assert EXACT.seen(walk(client, sql, 1)) == found


@pytest.mark.parametrize("sql", UNTOLD)
def test_a_row_that_an_outer_join_makes_up_is_told_from_a_real_one(cluster, client, sql):
    assert_no_row_is_skipped(cluster, client, sql)


@pytest.mark.parametrize("engine", ROLLUPS)
def test_a_tables_key_is_no_key_of_its_rollup(cluster, client):
    rolled = f"SELECT DISTINCT id, name FROM products GROUP BY {ROLLUPS[cluster.engine]}"
    assert_no_row_is_skipped(cluster, client, f"SELECT o.id, name FROM orders o LEFT JOIN ({rolled}) d USING (id)")


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_constant_that_a_rollup_makes_null_orders_the_rows(client):
    # PostgreSQL 15 itself does not sort by it.
    sql = "SELECT 'all', status FROM orders WHERE status = 'new' GROUP BY ROLLUP (1, 2) ORDER BY 1 DESC, 2 NULLS LAST"
    assert rows(client.sql(sql)) == [[None, None], ["all", "new"], ["all", None]]


@pytest.mark.parametrize("engine", ["postgres", "sqlite"])
@pytest.mark.parametrize("sql", INHERITED_ORDERS)
def test_an_inner_order_is_kept(cluster, client, sql):
    assert_exact(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
def test_every_shard_picks_the_same_one_of_tied_replicated_rows(lab, cluster):
    cluster.run("CREATE TABLE prizes (id int PRIMARY KEY, worth int)")
    for first, shard in enumerate(cluster.shards):
        shard.run(f"INSERT INTO prizes SELECT (n + {first}) % 3, 5 FROM generate_series(0, 2) n")
    client = lab.client(cluster.urls, {"riffle.table.prizes.replicated": True})
    for best in (
        "SELECT id FROM prizes ORDER BY worth LIMIT 1",
        "SELECT id FROM prizes ORDER BY random() LIMIT 1",
        "SELECT id FROM (SELECT id, row_number() OVER (ORDER BY worth) AS n FROM prizes) p WHERE n = 1",
    ):
        assert rows(client.sql(f"SELECT count(DISTINCT best.id) FROM orders, ({best}) best")) == [[1]]


@pytest.mark.parametrize("engine", ["postgres"])
def test_grouping_by_a_key_may_show_a_json_column(cluster, client):
    cluster.run("CREATE TABLE labels (id int PRIMARY KEY, looks json)")
    cluster.insert("labels", ((n, f"{n}, json_build_object('size', {n})") for n in range(4)))
    joined = "labels l JOIN items i ON i.qty = l.id"
    assert_exact(cluster, client, f"SELECT l.*, looks ->> 'size', count(*) FROM {joined} GROUP BY l.id ORDER BY 1")


@pytest.mark.parametrize("engine", ["sqlite"])
def test_text_in_an_integer_column_keeps_its_collation(cluster, client):
    cluster.run("CREATE TABLE codes (k int)", "CREATE TABLE loose_codes (k int COLLATE NOCASE)")
    cluster.insert("codes", [(1, "'A'")])
    cluster.insert("loose_codes", [(0, "'a'"), (0, "'A'")])
    assert_exact(cluster, client, "SELECT k FROM codes WHERE k IN (SELECT k FROM loose_codes)")


@pytest.mark.parametrize("engine", ["mysql"])
def test_floats_and_json_compare_as_in_one_database(cluster, client):
    cluster.run("CREATE TABLE readings (id int, n int, fixed double(8, 4), extra json)")
    cluster.insert("readings", ((n, f"{n}, {1 + n // 2}, 1.3333, '{n % 2}'") for n in range(3)))
    for sql in (
        "SELECT avg(n) = max(fixed) FROM readings",
        "SELECT id FROM readings WHERE fixed = (SELECT avg(n) FROM readings) ORDER BY 1",
        "SELECT a.id, b.id FROM readings a JOIN readings b USING (extra) ORDER BY 1, 2",
    ):
        assert_exact(cluster, client, sql)


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_null_matches_no_value_in_a_set_operation(cluster, client):
    cluster.run("CREATE TABLE filled (x int NOT NULL, y int NOT NULL)", "CREATE TABLE gappy (x int, y int)")
    cluster.insert("filled", [(0, "3, 1"), (0, "2, 34")])
    cluster.insert("gappy", [(0, "2, NULL"), (0, "3, NULL"), (0, "3, 1")])
    for left in (
        "SELECT x, y FROM filled",
        "(SELECT x, count(*) * max(y) FROM filled GROUP BY 1 ORDER BY 1 DESC LIMIT 2)",
    ):
        assert rows(client.sql(f"{left} EXCEPT SELECT * FROM gappy")) == [[2, 34]]
        assert rows(client.sql(f"{left} INTERSECT SELECT * FROM gappy")) == [[3, 1]]
    constants = "SELECT id, 34 FROM customers WHERE id = 2"
    assert rows(client.sql(f"{constants} EXCEPT SELECT id, score FROM customers")) == [[2, 34]]


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_part_with_a_subquery_is_staged_again_and_again(cluster, client):
    body = """SELECT g.who, count(*), max(c.name)
        FROM (SELECT customer_id AS who, count(*) AS n FROM orders GROUP BY 1) g
        LEFT JOIN customers c ON c.id = g.n
        WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = g.who AND total > 50) GROUP BY g.who"""
    for order in ("1", "1 DESC", "2, 1", "3, 1"):
        assert_exact(cluster, client, f"{body} ORDER BY {order}")


def test_having_under_a_window_is_exact_or_refused_with_a_remedy(cluster, client):
    groups = "FROM items i LEFT JOIN notes n ON n.score = i.order_id GROUP BY i.id HAVING sum(order_id) > 38"
    outputs, window = "i.id, count(DISTINCT n.name) AS names", "rank() OVER (ORDER BY i.id)"
    if cluster.flavour == "mariadb":
        assert "outer query" in refusal(client, f"SELECT {outputs}, {window} {groups}")
    else:
        assert_exact(cluster, client, f"SELECT {outputs}, {window} {groups} ORDER BY 1")
    assert_exact(cluster, client, f"SELECT i.*, {window} FROM (SELECT {outputs} {groups}) i ORDER BY 1")


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_made_up_column_name_is_not_taken_for_a_string(cluster, client):
    assert_exact(cluster, client, 'SELECT "count(*)" FROM (SELECT count(*) FROM orders)')


@pytest.mark.parametrize("engine", ["postgres"])
def test_nesting_does_not_multiply_the_work_of_planning(cluster, client):
    sql = "SELECT customer_id FROM notes"
    for _ in range(20):
        sql = f"SELECT customer_id FROM orders WHERE customer_id IN ({sql})"
    assert_exact(cluster, client, f"{sql} ORDER BY 1")
    steps = [f"c{n + 1} AS (SELECT c.id FROM customers c LEFT JOIN c{n} p ON p.id = c.id)" for n in range(30)]
    chain = ", ".join(["c0 AS (SELECT id FROM customers)", *steps])
    assert_exact(cluster, client, f"WITH {chain} SELECT * FROM c30 ORDER BY 1")
    assert "cube" in refusal(client, f"SELECT {'cube(' * 40}id{')' * 40} FROM orders")


def test_parameters_reach_every_part(cluster, client):
    marks = [f"${number}" if cluster.engine == "postgres" else "?" for number in range(1, 6)]
    sql = """SELECT o.id, n.score FROM (SELECT * FROM orders WHERE placed > {} ORDER BY id LIMIT {}) o
        JOIN notes n USING (customer_id) WHERE n.name <> {} ORDER BY 1, 2 LIMIT {} OFFSET {}""".format(*marks)
    assert_exact(cluster, client, sql, params=["2024-01-11", 30, "o'neil", 12, 2])


@pytest.mark.parametrize(
    ("engine", "window", "no_limit", "join"),
    [("postgres", "LIMIT $1 OFFSET $2", None, "string_agg"), ("sqlite", "LIMIT ? OFFSET ?", -1, "group_concat")],
)
def test_an_inner_window_that_keeps_every_row_stays_on_the_shards(cluster, client, window, no_limit, join):
    def shape(outputs, params):
        sql = f"SELECT {outputs} FROM (SELECT id, status FROM orders ORDER BY id DESC {window}) sub"
        return assert_exact(cluster, client, sql, params=params)["shape"]

    windows = [[no_limit, 0], [no_limit, 3], [5, 0], [0, 0], [no_limit, 0]]
    assert [shape("count(*), sum(id)", params) for params in windows] == ["groups", *["gather"] * 3, "groups"]
    assert (shape("*", windows[0]), shape(f"{join}(status, ',')", windows[0])) == ("rows", "gather")


def test_long_lists_keep_every_item(cluster, client):
    numbers = ", ".join(str(number) for number in range(-9, 5000, 3))
    marks = ", ".join(f"${n}::int" if cluster.engine == "postgres" else "?" for n in range(1, 21))
    names = ", ".join(["'o''neil'", "'(a, b)'", "''", *(f"'name {number}'" for number in range(20))])
    sql = f"""SELECT o.id, c.name IN ({names}) AS is_named FROM orders o JOIN customers c ON c.score IN ({marks})
        WHERE o.id IN ({numbers}) AND c.id NOT IN ({numbers}) ORDER BY 1, c.id"""
    assert_exact(cluster, client, sql, params=list(range(2, 22)))


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_sample_is_random_and_can_be_stored(client):
    sql = "SELECT count(*) FROM orders TABLESAMPLE BERNOULLI (100)"
    assert "doPaginate" in refusal(client, sql)
    assert rows(client.submit(sql, 1)) == [[ORDERS]]


def test_a_random_order_is_refused_for_a_live_page(cluster, client):
    function = "rand" if cluster.engine == "mysql" else "random"
    assert "doPaginate" in refusal(client, f"SELECT id FROM orders ORDER BY {function}()")


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_function_that_may_read_one_shard_is_refused(cluster, client):
    cluster.run(ORDER_COUNT[cluster.engine], "CREATE VIEW counted AS SELECT id, order_count() AS n FROM customers")
    for sql in ("SELECT order_count()", "SELECT id, order_count() FROM products", "SELECT * FROM counted"):
        assert "riffle.function.order_count.pure" in refusal(client, sql)


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_functions_and_aggregates_declared_pure_are_exact(cluster, client):
    cluster.run(DOUBLED[cluster.engine], PRODUCT_OF[cluster.flavour])
    assert assert_exact(cluster, client, "SELECT id FROM orders ORDER BY doubled(-id)")["shape"] == "rows"
    assert_exact(cluster, client, "SELECT product_of(id) FROM orders WHERE id < 9 ORDER BY 1")


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_table_in_another_schema_is_not_taken_for_its_namesake(cluster, client):
    cluster.run("CREATE SCHEMA archive", "CREATE TABLE archive.products (id int PRIMARY KEY)")
    cluster.insert("archive.products", ((n, n) for n in range(9)))
    assert_exact(cluster, client, "SELECT * FROM archive.products ORDER BY id")
    assert_exact(cluster, client, "SELECT a.id FROM archive.products a JOIN public.products USING (id) ORDER BY 1")
    both = "archive.products JOIN public.products ON archive.products.id = public.products.id + 1"
    for sql in (
        f"SELECT public.products.*, archive.products.* FROM {both} ORDER BY archive.products.id",
        f"SELECT to_jsonb(public.products.*) FROM {both} ORDER BY public.products.id",
        """SELECT public.orders.id FROM public.orders WHERE public.orders.id >=
            (SELECT public.orders.id FROM public.orders WHERE public.orders.id = 7) ORDER BY 1""",
        "SELECT (SELECT count(*) FROM items orders WHERE order_id = public.orders.id), id FROM orders ORDER BY id",
    ):
        assert_exact(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
def test_distinct_on_a_shard_key_stays_on_the_shards(cluster, client):
    latest = "SELECT DISTINCT ON (customer_id) * FROM orders ORDER BY customer_id, placed DESC"
    for outer in ("{}", "SELECT id, total FROM ({}) latest WHERE total > 1 ORDER BY total, id"):
        plan = assert_exact(cluster, client, outer.format(latest), like=outer.format(f"{latest}, id"))
        assert plan["shape"] == "rows"
    sql = "SELECT DISTINCT ON (customer_id) customer_id, score FROM visits ORDER BY 1, 2"
    assert assert_exact(cluster, client, sql)["shape"] == "gather"


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_materialized_view_needs_its_placement_declared(cluster, client):
    cluster.run("CREATE MATERIALIZED VIEW frozen AS SELECT count(*) FROM orders")
    assert "riffle.table.frozen.shardKey" in refusal(client, "SELECT * FROM frozen")


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_name_with_one_shards_database_is_refused(cluster, client):
    assert "shard_1.orders" in refusal(client, "SELECT count(*) FROM shard_1.orders")
    assert "shard_0.orders" in refusal(client, "SELECT count(*) FROM shard_0.orders")


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_table_of_another_database_can_be_declared(lab, cluster):
    cluster.whole.run("CREATE DATABASE common")
    cluster.whole.run("CREATE TABLE common.days (n int PRIMARY KEY) SELECT 1 AS n UNION SELECT 2")
    client = lab.client(cluster.urls, {"riffle.table.common.days.replicated": True})
    assert_exact(cluster, client, "SELECT id, n FROM orders JOIN common.days ON n = id % 3 ORDER BY id")
