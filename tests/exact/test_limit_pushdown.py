"""A limit reaches the shards, so that a page moves a page and not the table."""

import re

import pytest

from harness import rows

from .cluster import STRATEGIES, assert_exact, assert_same_rows

GROUPED = "SELECT customer_id, sum(total), count(*) AS n FROM orders GROUP BY customer_id"
BY_SHARD_KEY = [
    f"{GROUPED} ORDER BY customer_id",
    f"{GROUPED} ORDER BY customer_id DESC",
    f"{GROUPED} HAVING count(*) > 2 ORDER BY 1",
    f"{GROUPED} HAVING max(total) > 5 OR customer_id = 3 ORDER BY customer_id DESC",
    "SELECT max(id) FROM orders WHERE status <> 'new' GROUP BY customer_id ORDER BY customer_id",
]


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, placed FROM orders ORDER BY placed FETCH FIRST 2 ROWS WITH TIES",
        "SELECT id, qty FROM items ORDER BY order_id DESC FETCH FIRST ROW WITH TIES",
        # Which of the tied rows an OFFSET skips is left open, so these show only the key.
        "SELECT placed FROM orders ORDER BY placed OFFSET 2 FETCH FIRST 2 ROWS WITH TIES",
        "SELECT order_id FROM items ORDER BY order_id OFFSET 3 FETCH FIRST 2 ROWS WITH TIES",
        "SELECT count(*), sum(id) FROM (SELECT id FROM orders ORDER BY placed FETCH FIRST 2 ROWS WITH TIES) first",
    ],
)
def test_with_ties(cluster, frugal, sql):
    assert_same_rows(cluster, frugal, sql)


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("join", [", LATERAL ({}) i", " LEFT JOIN LATERAL ({}) i ON true"])
@pytest.mark.parametrize("order", ["id DESC", "qty, id"])
def test_a_lateral_with_a_limit_from_a_replicated_table(cluster, frugal, join, order):
    top = f"SELECT id, qty FROM items WHERE product_id = p.id ORDER BY {order} LIMIT 1"
    assert_exact(cluster, frugal, f"SELECT p.id, i.id, i.qty FROM products p{join.format(top)} ORDER BY p.id")


@pytest.mark.parametrize("sql", BY_SHARD_KEY)
def test_groups_in_the_order_of_the_shard_key_are_exact(cluster, frugal, sql):
    assert assert_exact(cluster, frugal, sql)["shape"] == "rows"
    expected = cluster.expected(sql).rows
    for strategy in [*STRATEGIES, "auto"]:
        for offset in (0, 3, len(expected) - 1):
            assert rows(frugal.page(sql, offset=offset, numRows=2, strategy=strategy)) == expected[offset:][:2]


@pytest.mark.parametrize("sql", BY_SHARD_KEY)
def test_groups_in_the_order_of_the_shard_key_are_fetched_by_a_flat_statement(client, sql):
    """Inside a derived table, a shard would make every group before it applied the limit."""
    statements = client.post("/query/explain", {"sql": sql})["statements"]
    [fetch] = [statement["sql"] for statement in statements if statement["purpose"] == "fetch rows"]
    assert len(re.findall(r"\bSELECT\b", fetch, re.IGNORECASE)) == 1, fetch
