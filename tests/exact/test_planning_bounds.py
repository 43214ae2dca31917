"""Short queries that would grow exponentially if each name were replaced by its definition."""

import pytest

from harness import rows

from .cluster import assert_exact, refusal
from .shop import CUSTOMERS, ITEMS


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("link", ["b.id = a.id", f"b.id = {CUSTOMERS + 1} - a.id"], ids=["tied", "across shards"])
def test_a_chain_of_ctes_that_each_read_the_last_twice(cluster, client, link):
    steps = [f"c{n + 1} AS (SELECT a.id FROM c{n} a JOIN c{n} b ON {link})" for n in range(18)]
    chain = ", ".join(["c0 AS (SELECT id FROM customers)", *steps])
    assert_exact(cluster, client, f"WITH {chain} SELECT id FROM c18 ORDER BY id")


def test_a_cte_that_is_read_three_times_is_fetched_once(cluster, client):
    sql = """WITH thrice AS (SELECT id, qty FROM items) SELECT a.id, b.qty, c.qty
        FROM thrice a JOIN thrice b ON b.id = a.id + 1 JOIN thrice c ON c.id = b.id + 1 ORDER BY a.id"""
    # A later request might find the gathered rows remembered.
    first = client.page(sql, numRows=3)
    assert rows(first) == cluster.expected(sql).rows[:3]
    assert first["plan"]["shape"] == "gather"
    assert ITEMS <= first["plan"]["rowsFetched"] < 2 * ITEMS
    assert_exact(cluster, client, sql)


def doubling_views(lab, engine, depth):
    """`v0` reads a table, and each later view reads the one before it twice."""
    cluster = lab.empty_cluster(engine, f"doubling_{depth}")
    cluster.run("CREATE TABLE seeds (id int NOT NULL PRIMARY KEY)", "CREATE VIEW v0 AS SELECT id FROM seeds")
    cluster.insert("seeds", ((n, n) for n in range(3)))
    cluster.run(*(f"CREATE VIEW v{n + 1} AS SELECT id FROM v{n} UNION ALL SELECT id FROM v{n}" for n in range(depth)))
    return cluster


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_chain_of_views_that_doubles_is_refused(lab, engine):
    cluster = doubling_views(lab, engine, 18)
    client = lab.client(cluster.urls)
    assert "riffle.query.maxTreeNodes" in refusal(client, "SELECT count(*) FROM v18")
    assert_exact(cluster, client, "SELECT count(*) FROM v3")


def test_the_size_of_the_tree_is_a_setting(lab, engine):
    cluster = doubling_views(lab, engine, 8)
    client = lab.client(cluster.urls, {"riffle.query.maxTreeNodes": 200})
    assert "riffle.query.maxTreeNodes" in refusal(client, "SELECT count(*) FROM v8")
    assert_exact(cluster, client, "SELECT count(*) FROM v1")
