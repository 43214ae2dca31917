"""How little a gathered query moves."""

import pytest

from harness import rows

from .cluster import assert_exact, refusal, walk

# Each of these reads the 45 orders or the 60 items, with room to gather only 25 rows.
NARROW = [
    "SELECT EXISTS (SELECT 1 FROM orders WHERE id > 0) AS found",
    "SELECT id, count(*) OVER () AS total FROM items ORDER BY id",
    "SELECT count(DISTINCT customer_id), count(*) FROM orders",
    "SELECT o.id, i.id FROM (SELECT * FROM orders ORDER BY total, id LIMIT 3 OFFSET 20) o "
    "LEFT JOIN items i ON i.order_id = o.id ORDER BY 1, 2",
    "SELECT o.id, i.id FROM orders o JOIN items i ON i.id = o.customer_id WHERE o.id < 5 ORDER BY 1",
    "SELECT o.id, p.name FROM orders o JOIN items i ON i.id = o.id LEFT JOIN products p ON p.id = i.qty "
    "WHERE i.id < 5 ORDER BY 1",
    "SELECT id FROM items WHERE id IN (SELECT customer_id FROM orders WHERE id < 5) ORDER BY 1",
    "SELECT o.id FROM customers c, orders o WHERE o.customer_id = c.id AND o.status <> 'this OR (that' ORDER BY 1",
    "SELECT i.id FROM items i, orders o WHERE o.id = i.order_id "
    "AND product_id > (SELECT id FROM products WHERE id > 1 LIMIT 1) ORDER BY 1",
    "SELECT o.id FROM notes n JOIN customers c ON c.id = n.customer_id JOIN orders o ON o.customer_id = n.customer_id "
    "WHERE n.score = 99 OR n.customer_id < 5 ORDER BY 1",
    "SELECT status, round(avg(total), 2) FROM orders GROUP BY status HAVING avg(total) > 11 ORDER BY 1",
    "SELECT p.id, count(i.id), count(*), sum(qty), avg(qty) FROM products p "
    "LEFT JOIN items i ON i.product_id = p.id AND i.qty > 2 AND i.id > 30 GROUP BY p.id ORDER BY 1",
    "SELECT p.id, count(i.id) FROM products p LEFT JOIN items i ON i.product_id = p.id GROUP BY p.id ORDER BY 1",
    "SELECT id, (SELECT sum(qty) FROM items WHERE product_id = p.id) FROM products p ORDER BY 1",
    "SELECT id FROM products p WHERE NOT EXISTS (SELECT * FROM items WHERE product_id = p.id) OR id > 4 ORDER BY 1",
    "SELECT id FROM products WHERE id IN (SELECT product_id FROM items) ORDER BY 1",
    "SELECT o.id, i.id FROM orders o, items i WHERE o.id = i.id AND o.id < 4 AND i.id < 9 "
    "OR (o.id = i.id + 1 AND o.id > 42 AND i.qty = 3 AND i.id > 40) ORDER BY 1, 2",
    "SELECT p.id, count(CASE WHEN i.qty > 1 THEN i.id END), sum(i.qty * 2) FROM products p "
    "LEFT JOIN items i ON i.product_id = p.id GROUP BY p.id ORDER BY 1",
    "SELECT count(*) FROM items WHERE qty IN (SELECT id FROM customers WHERE id < 3)",
    "SELECT c.name, max(i.id) FROM customers c JOIN items i ON i.qty = c.id GROUP BY c.name ORDER BY 1",
]
PAGED_FIRST = [
    "SELECT i.id, c.name FROM items i LEFT JOIN customers c ON c.id = i.product_id ORDER BY i.qty DESC, 1",
    """SELECT i.id, c.nick, o.status FROM items i LEFT JOIN customers c ON c.id = i.qty AND c.score > 0
        JOIN orders o ON o.id = i.order_id WHERE o.total > 1 ORDER BY o.placed, i.id""",
    "SELECT id, (SELECT max(o.id) FROM orders o WHERE o.id = i.id) FROM items i ORDER BY id",
    "SELECT o.*, EXISTS (SELECT 1 FROM items WHERE id = o.id) AS found FROM orders o ORDER BY total, id",
]


@pytest.mark.parametrize("sql", NARROW)
def test_only_the_needed_rows_are_gathered(cluster, frugal, sql):
    assert_exact(cluster, frugal, sql)


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_correlated_subquery_looks_gathered_rows_up(cluster, client):
    sql = "SELECT id, (SELECT id FROM items WHERE qty = o.customer_id ORDER BY -id LIMIT 1) FROM orders o ORDER BY 1"
    assert_exact(cluster, client, sql)
    finish = client.post("/query/explain", {"sql": sql})["statements"][-1]["sql"]
    assert "jsonb_object_agg" in finish


@pytest.mark.parametrize("sql", PAGED_FIRST)
def test_rows_that_only_gain_columns_are_paged_first(cluster, client, frugal, sql):
    assert assert_exact(cluster, client, sql)["shape"] == "gather"
    expected = cluster.expected(sql).rows
    assert walk(frugal, sql, 7) == walk(frugal, sql, 7, backwards=True) == expected
    assert rows(frugal.sql(f"{sql} LIMIT 5 OFFSET 30")) == expected[30:35]


def test_too_many_rows_to_gather_are_refused_with_advice(frugal):
    message = refusal(frugal, "SELECT id, sum(total) OVER (ORDER BY id) FROM orders")
    assert "riffle.query.maxGatherRows" in message
    assert "shardKey" in message
