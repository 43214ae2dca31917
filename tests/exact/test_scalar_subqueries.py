"""A filter that compares with one value from all the shards is paged as rows, once that value is known."""

import pytest

from harness import rows

from .cluster import assert_exact, refusal

ROWS = [
    "SELECT id FROM orders WHERE id >= (SELECT id FROM orders WHERE id = 9) ORDER BY id",
    "SELECT id FROM orders WHERE id >= (SELECT id FROM orders WHERE id = 999) ORDER BY id",
    "SELECT id FROM orders WHERE placed < (SELECT max(placed) FROM orders) ORDER BY total, id",
    "SELECT id FROM items WHERE id BETWEEN (SELECT count(*) FROM notes) AND (SELECT max(id) FROM orders) ORDER BY 1",
    "SELECT id FROM orders WHERE (SELECT total FROM orders ORDER BY total, id LIMIT 1) IS NULL OR id > 7 ORDER BY 1",
    "SELECT id FROM customers WHERE nick > (SELECT nick FROM visits WHERE nick = 'AB' LIMIT 1) ORDER BY 1",
    # A cursor of Prisma's, over two columns.
    """SELECT id, placed FROM orders WHERE (placed = (SELECT placed FROM orders WHERE id = 20)
        AND id >= (SELECT id FROM orders WHERE id = 20)) OR placed > (SELECT placed FROM orders WHERE id = 20)
        ORDER BY placed, id""",
]


@pytest.mark.parametrize("sql", ROWS)
def test_the_rows_are_not_gathered(cluster, frugal, sql):
    assert assert_exact(cluster, frugal, sql)["shape"] == "rows"


@pytest.mark.parametrize("engine", ["postgres", "sqlite"])
def test_rows_above_the_mean(cluster, frugal):
    sql = "SELECT id FROM items WHERE qty > (SELECT avg(qty) FROM items) ORDER BY 1"
    assert assert_exact(cluster, frugal, sql)["shape"] == "rows"


def test_they_can_be_counted(cluster, frugal):
    sql = "SELECT qty, count(*) FROM items WHERE id > (SELECT count(*) FROM customers) GROUP BY qty ORDER BY 1"
    assert assert_exact(cluster, frugal, sql)["shape"] == "groups"


def test_one_inside_another_is_gathered(cluster, client, frugal):
    inner = "SELECT min(id) FROM orders WHERE placed > (SELECT min(born) FROM customers)"
    sql = f"SELECT id FROM items WHERE id > ({inner}) ORDER BY 1"
    assert_exact(cluster, client, sql)
    assert "because a subquery in a filter reads them" in refusal(frugal, sql)


def test_the_subquery_takes_parameters(cluster, frugal):
    mark = "$1" if cluster.engine == "postgres" else "?"
    sql = f"SELECT id FROM orders WHERE id >= (SELECT id FROM orders WHERE id = {mark}) ORDER BY id"
    for first in (3, 12):
        assert_exact(cluster, frugal, sql, params=[first])


def test_positions_are_not_remembered_across_values(cluster, client):
    cluster.run("CREATE TABLE marks (id int NOT NULL PRIMARY KEY)")
    sql = "SELECT id FROM orders WHERE id > (SELECT max(id) FROM marks) ORDER BY id"
    for mark in (2, 7, 9):
        cluster.insert("marks", [(mark, str(mark))])
        for _ in range(2):
            page = client.page(sql, offset=20, numRows=2, withTotal=True, strategy="seek")
            assert (rows(page), page["totalRows"]) == ([[mark + 21], [mark + 22]], 45 - mark)


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_second_row_on_another_shard_is_an_error(client):
    sql = "SELECT id FROM orders WHERE id > (SELECT id FROM customers WHERE id < 3)"
    assert "more than" in refusal(client, sql)


def test_explain_shows_both_steps(client):
    sql = "SELECT id FROM orders WHERE id > (SELECT count(*) FROM customers) ORDER BY id"
    explained = client.post("/query/explain", {"sql": sql})
    statements = [statement["sql"] for statement in explained["statements"]]
    assert explained["shape"] == "rows"
    assert "customers" in statements[0]
    assert "orders" in statements[-1]
    assert "customers" not in statements[-1]
