"""An explanation names the rules that shaped a plan, and a fall back to a plainer plan is shown and counted."""

import pytest

from harness import Riffle, rows
from harness.metrics import metric

from . import shop

RULES = {
    "filter pushdown": "SELECT o.id FROM orders o JOIN notes n USING (customer_id) WHERE o.total > 5 AND n.score = 1",
    "limit pushdown": """SELECT o.id, n.score FROM (SELECT * FROM orders ORDER BY total, id LIMIT 3) o
        JOIN notes n USING (customer_id)""",
    "eager aggregation": "SELECT p.id, sum(qty) FROM products p LEFT JOIN items i ON i.product_id = p.id GROUP BY p.id",
    "semi-join reduction": "SELECT o.id, i.id FROM orders o JOIN items i ON i.id = o.customer_id WHERE o.id < 5",
    "join elimination": "SELECT o.id FROM orders o LEFT JOIN customers c ON c.id = o.customer_id ORDER BY o.id",
}
USUAL = "SELECT status, count(*) FROM orders GROUP BY status ORDER BY status"
FALLBACKS = [
    # Gathered as a column, the month would have a collation as strong as that of the status.
    (
        "mysql",
        "plain",
        "SELECT concat(max(status), max(monthname(placed))) FROM orders",
    ),
    (
        "postgres",
        "last resort",
        """WITH RECURSIVE r (id) AS (SELECT 40 UNION ALL SELECT o.customer_id FROM orders o JOIN r USING (id))
            CYCLE id SET is_seen USING path SELECT id, is_seen FROM r ORDER BY path""",
    ),
]


def explain(client, sql):
    return client.post("/query/explain", {"sql": sql})


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_that_changes_the_plan_is_named(client, rule):
    explanation = explain(client, RULES[rule])
    assert rule in explanation["rules"]
    assert explanation["fallback"] is None


def test_a_rule_that_changes_nothing_is_not_named(client):
    explanation = explain(client, "SELECT id FROM orders ORDER BY id")
    assert not set(explanation["rules"]) & {"eager aggregation", "semi-join reduction", "join elimination"}
    assert explanation["fallback"] is None


@pytest.mark.parametrize(("engine", "fallback", "sql"), FALLBACKS)
def test_a_fallback_is_shown_and_counted(cluster, fallback, sql):
    with Riffle.serve(cluster.urls, shop.SETTINGS) as broker:
        client = broker.client

        def counts():
            return {to: metric(client, "riffle_plan_fallbacks_total", to=to) for to in ("plain", "last resort")}

        client.sql(USUAL)
        assert counts() == {"plain": 0, "last resort": 0}
        assert rows(client.sql(sql)) == cluster.expected(sql).rows
        assert counts() == {to: int(to == fallback) for to in ("plain", "last resort")}
        assert explain(client, sql)["fallback"] == fallback
