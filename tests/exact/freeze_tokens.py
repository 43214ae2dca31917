"""Freezes the page tokens of the binary that `RIFFLE` names, as `released.py` describes. It overwrites nothing.

Usage: harness/python test -m tests.exact.freeze_tokens FOLDER ENGINE...

With `MYSQL_BIN` set, the engine `mysql` gives MySQL's file and not MariaDB's.
"""

import base64
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from harness import RequestFailed, rows

from . import test_scalar_subqueries
from .conftest import Lab
from .generator import Generator, KeyGenerator
from .oracle import Rejected
from .released import MOST_ROWS, around, client_for, fingerprint
from .test_gathering import NARROW, PAGED_FIRST
from .test_queries import BY_TOTAL, DIALECTS, EVERYWHERE, INHERITED_ORDERS, SHAPES, UNTOLD

PAID = "WITH paid AS (SELECT id, customer_id, total FROM orders WHERE status <> 'new')"
NOTED = "WITH noted AS (SELECT * FROM notes)"
# Most of these leave ties, which Riffle breaks by a key or a digest.
CHOSEN = [
    # Keys, and tables with none.
    "SELECT * FROM orders",
    "SELECT status FROM orders ORDER BY status DESC",
    "SELECT id, nick FROM customers ORDER BY nick",
    "SELECT name AS who, id FROM customers ORDER BY who DESC, born",
    "SELECT * FROM products ORDER BY name",
    "SELECT * FROM visits",
    "SELECT * FROM visits ORDER BY nick DESC",
    "SELECT score FROM visits ORDER BY customer_id",
    "SELECT * FROM notes ORDER BY score",
    "SELECT name, score + 1 FROM notes ORDER BY 2 DESC",
    "SELECT v.score, c.name FROM visits v JOIN customers c ON c.id = v.customer_id ORDER BY 2",
    # Joins.
    "SELECT c.name, o.total FROM customers c LEFT JOIN orders o ON o.customer_id = c.id ORDER BY c.score",
    "SELECT o.status, i.qty FROM orders o JOIN items i ON i.order_id = o.id ORDER BY o.placed DESC",
    "SELECT o.total FROM orders o JOIN customers c ON c.id = o.customer_id ORDER BY o.status",
    "SELECT o.total FROM orders o LEFT JOIN customers c ON c.id = o.customer_id",
    "SELECT c.id, p.name FROM customers c, products p ORDER BY p.price",
    # Groups that lie on one shard.
    "SELECT customer_id, sum(total) FROM orders GROUP BY customer_id ORDER BY customer_id",
    "SELECT customer_id, sum(total) FROM orders GROUP BY 1 HAVING count(*) > 1 ORDER BY 1 DESC",
    "SELECT count(*) FROM orders GROUP BY customer_id",
    "SELECT customer_id, max(total) FROM orders GROUP BY customer_id HAVING count(*) > 1",
    "SELECT sum(total) FROM orders GROUP BY customer_id ORDER BY customer_id DESC LIMIT 7 OFFSET 2",
    "SELECT customer_id, placed, count(*) FROM orders GROUP BY placed, customer_id ORDER BY customer_id",
    "SELECT status, count(*) AS n FROM orders GROUP BY status, customer_id ORDER BY n DESC",
    "SELECT c.name, count(o.id) FROM customers c LEFT JOIN orders o ON o.customer_id = c.id GROUP BY c.id ORDER BY 2",
    "SELECT order_id, max(qty) FROM items GROUP BY order_id ORDER BY max(qty)",
    "SELECT DISTINCT customer_id FROM orders",
    "SELECT DISTINCT status, customer_id, placed FROM orders ORDER BY status DESC",
    "SELECT DISTINCT customer_id, id % 2 FROM orders ORDER BY 2",
    "SELECT status, rank() OVER (PARTITION BY customer_id ORDER BY placed) AS place FROM orders ORDER BY place",
    # Expressions as keys.
    "SELECT id FROM orders ORDER BY total * 2 DESC",
    "SELECT id, lower(status) AS s FROM orders ORDER BY s, coalesce(weight, 0)",
    "SELECT id FROM orders o ORDER BY o.total IS NULL, -o.customer_id",
    "SELECT id FROM orders ORDER BY CASE WHEN status = 'paid' THEN 0 ELSE 1 END, (placed)",
    "SELECT id FROM orders o ORDER BY (SELECT count(*) FROM items WHERE order_id = o.id)",
    "SELECT id FROM orders WHERE status = 'paid' ORDER BY status, placed, placed DESC",
    "SELECT id, status FROM orders ORDER BY id DESC, status",
    # A total, and a subquery that runs first.
    "SELECT status, count(*) OVER () FROM orders ORDER BY status",
    "SELECT *, count(*) OVER () AS n FROM visits ORDER BY score DESC LIMIT 15 OFFSET 2",
    "SELECT status FROM orders WHERE placed < (SELECT max(placed) FROM orders) ORDER BY total DESC",
    "SELECT * FROM visits WHERE score < (SELECT count(*) FROM items)",
    # Views, derived tables and CTEs.
    "SELECT * FROM large_orders",
    "SELECT customer_id FROM large_orders ORDER BY total DESC",
    "SELECT * FROM trimmed ORDER BY digit",
    "SELECT * FROM (SELECT id, status FROM orders ORDER BY total DESC) d",
    "SELECT n FROM (SELECT id AS n, total + 1 AS more FROM orders ORDER BY more) d WHERE n > 3",
    "SELECT * FROM (SELECT name, score FROM notes ORDER BY score) d",
    "SELECT * FROM (SELECT customer_id AS who, count(*) AS n FROM orders GROUP BY 1) d ORDER BY n",
    "WITH dear AS (SELECT id, placed FROM orders ORDER BY placed DESC) SELECT id FROM dear",
    "WITH dear (a, b) AS (SELECT id, placed FROM orders) SELECT a FROM dear ORDER BY b",
    f"SELECT * FROM ({BY_TOTAL}) d",
    # A CTE that is read twice: as rows, paged first, and gathered.
    f"{PAID} SELECT a.id, b.id FROM paid a JOIN paid b ON b.customer_id = a.customer_id ORDER BY a.total",
    f"{PAID} SELECT id FROM paid a WHERE EXISTS (SELECT 1 FROM paid WHERE customer_id = a.customer_id AND id > a.id)",
    f"{PAID} SELECT total FROM paid UNION ALL SELECT -total FROM paid ORDER BY 1",
    f"{PAID} SELECT id, (SELECT count(*) FROM paid b WHERE b.total = a.total) FROM paid a ORDER BY total",
    f"{PAID} SELECT a.id, (SELECT max(b.id) FROM paid b WHERE b.id < a.id) FROM paid a",
    f"{PAID} SELECT a.id, b.id FROM paid a LEFT JOIN paid b ON b.id = a.id + 1 ORDER BY a.total",
    f"{PAID} SELECT a.id, b.id FROM paid a JOIN paid b ON b.total = a.total ORDER BY a.total DESC",
    f"{PAID} SELECT id FROM paid WHERE total < (SELECT max(total) FROM paid) ORDER BY customer_id",
    f"{NOTED} SELECT a.name, b.name FROM noted a JOIN noted b ON b.score = a.score ORDER BY a.score",
    """WITH c AS (SELECT * FROM customers) SELECT a.id, b.name FROM c a LEFT JOIN c b ON b.id = a.score
        ORDER BY a.born""",
    # Set operations.
    "SELECT id, score FROM customers UNION ALL SELECT id, qty FROM items ORDER BY 2",
    "SELECT score FROM visits UNION ALL SELECT score FROM notes",
    "SELECT id, 'c' AS kind FROM customers UNION ALL SELECT id, 'o' FROM orders ORDER BY kind DESC",
    "SELECT * FROM (SELECT id, placed FROM orders UNION ALL SELECT id, born FROM customers) u ORDER BY placed",
    "SELECT id, score FROM customers UNION SELECT customer_id, id % 2 FROM orders ORDER BY 2",
    "SELECT id FROM customers INTERSECT SELECT customer_id FROM orders",
    "SELECT score, name FROM notes UNION SELECT score, name FROM customers ORDER BY 1",
    # Paged first, groups and gather, with ties.
    "SELECT qty, (SELECT max(o.id) FROM orders o WHERE o.id = i.id) FROM items i ORDER BY qty DESC",
    "SELECT i.qty, c.name FROM items i LEFT JOIN customers c ON c.id = i.product_id ORDER BY i.qty",
    "SELECT n.*, c.born FROM notes n LEFT JOIN customers c ON c.id = n.customer_id ORDER BY n.score DESC",
    "SELECT status, placed, count(*) AS n FROM orders GROUP BY status, placed ORDER BY n DESC",
    "SELECT count(*) FROM orders GROUP BY placed, total",
    "SELECT DISTINCT total, status FROM orders ORDER BY status",
    "SELECT o.id, n.name FROM orders o JOIN notes n USING (customer_id) ORDER BY o.status",
    "SELECT o.status, c.name FROM orders o JOIN customers c ON c.score = o.id % 5 ORDER BY 1",
    "SELECT id, rank() OVER (ORDER BY total) AS place FROM orders ORDER BY place DESC",
    "SELECT name, count(*) OVER (PARTITION BY score) FROM notes",
    # A LIMIT or OFFSET of its own.
    "SELECT id FROM orders ORDER BY status LIMIT 20",
    "SELECT id FROM orders ORDER BY total DESC LIMIT 20 OFFSET 9",
    "SELECT * FROM visits ORDER BY score LIMIT 15 OFFSET 3",
    "SELECT customer_id, count(*) FROM orders GROUP BY 1 ORDER BY 2 LIMIT 8 OFFSET 1",
    "SELECT placed, status, count(*) FROM orders GROUP BY 1, 2 ORDER BY 3 LIMIT 9 OFFSET 2",
    "SELECT i.id, c.name FROM items i LEFT JOIN customers c ON c.id = i.qty ORDER BY i.qty LIMIT 30 OFFSET 7",
    "SELECT * FROM (SELECT id, status FROM orders ORDER BY total, id LIMIT 20) d ORDER BY status",
]
CHOSEN_BY_ENGINE = {
    "postgres": [
        "SELECT DISTINCT ON (customer_id) * FROM orders ORDER BY customer_id DESC, placed",
        "SELECT DISTINCT ON (customer_id, status) id FROM orders",
        "SELECT * FROM (SELECT DISTINCT ON (customer_id) * FROM orders ORDER BY customer_id, id) d ORDER BY status",
        "SELECT DISTINCT ON (placed) placed, id FROM orders ORDER BY placed, id DESC",
        "SELECT id FROM orders ORDER BY total NULLS FIRST, weight DESC NULLS LAST",
        "SELECT id FROM orders ORDER BY status FETCH FIRST 20 ROWS WITH TIES",
        "SELECT p.id, i.id FROM products p, LATERAL (SELECT id FROM items WHERE product_id = p.id "
        "ORDER BY id LIMIT 3) i ORDER BY p.price",
        "SELECT c.name, o.total FROM customers c LEFT JOIN LATERAL (SELECT total FROM orders WHERE customer_id = c.id "
        "ORDER BY id DESC LIMIT 2) o ON true ORDER BY c.score",
        "SELECT id FROM orders ORDER BY placed::text, total::int",
    ],
    "mysql": [
        "SELECT id FROM orders ORDER BY status COLLATE utf8mb4_general_ci DESC",
        "SELECT id FROM orders ORDER BY month(placed) LIMIT 3, 30",
    ],
    "sqlite": [
        "SELECT id FROM orders ORDER BY total NULLS LAST, weight DESC NULLS FIRST",
        "SELECT id FROM orders ORDER BY status COLLATE NOCASE",
    ],
}
CHOSEN_BY_FLAVOUR = {
    "mariadb": ["SELECT id FROM orders ORDER BY status FETCH FIRST 20 ROWS WITH TIES"],
    "mysql": [
        "SELECT p.id, i.id FROM products p, LATERAL (SELECT id FROM items WHERE product_id = p.id "
        "ORDER BY id LIMIT 3) i ORDER BY p.price",
    ],
}
WITH_PARAMETERS = [
    ("SELECT id FROM orders WHERE status <> {} AND id > {} ORDER BY placed", ["new", 3]),
    ("SELECT id FROM orders ORDER BY abs(customer_id - {})", [6]),
    ("SELECT * FROM notes WHERE name <> {} ORDER BY score LIMIT {} OFFSET {}", ["o'neil", 12, 1]),
    ("SELECT id FROM orders WHERE id >= (SELECT id FROM orders WHERE id = {}) ORDER BY status", [9]),
    ("SELECT placed, count(*) FROM orders WHERE placed > {} GROUP BY 1 ORDER BY 2", ["2024-01-10"]),
    ("SELECT i.id, c.name FROM items i LEFT JOIN customers c ON c.id = i.qty WHERE i.id > {} ORDER BY i.qty", [5]),
    ("SELECT o.id, n.score FROM orders o JOIN notes n USING (customer_id) WHERE o.id < {} ORDER BY 2", [40]),
]
GENERATED = {Generator: 45, KeyGenerator: 20}


def frozen(cluster, client, kind, sql, params=()):
    """A line of the fixture, or None if the query has too few or too many rows, or the broker gets them wrong."""
    query = {"kind": kind, "sql": " ".join(sql.split()), "params": list(params), "tokens": []}

    def page(**fields):
        return client.page(query["sql"], params=params, **fields)

    def prints(found):
        return [fingerprint([row]) for row in found]

    expected = cluster.expected(query["sql"], params).rows
    is_chosen = kind in ("chosen", "one shard")
    if not (1 if is_chosen else 3) <= len(expected) <= MOST_ROWS:
        return None
    found = rows(page(numRows=MOST_ROWS))
    # Which tied rows pass a LIMIT or a DISTINCT ON is left open.
    is_open = is_chosen and ("LIMIT" in sql or "DISTINCT ON" in sql or "OFFSET" in sql)
    if not is_open and Counter(prints(found)) != Counter(prints(expected)):
        return None
    third = len(found) // 3
    # Identical rows are counted from the end at which the page started.
    for at, token in (
        (third, page(numRows=third + 1)["endToken"]),
        (len(found) - third - 1, page(numRows=third + 1, fromEnd=True)["startToken"]),
    ):
        before, after = around(client, query, token)
        # A token that holds an offset lies between two rows, and any other is a row's.
        splits = [(at, at + 1)] if holds_a_row(token) else [(at, at), (at + 1, at + 1), (at, at + 1)]
        assert [before, after] in [[fingerprint(found[:a]), fingerprint(found[b:])] for a, b in splits], sql
        query["tokens"].append([token, before, after])
    return query


def holds_a_row(token):
    return base64.urlsafe_b64decode(token + "==")[9] == 3


def chosen(cluster, client, kind):
    marks = ["$1", "$2", "$3"] if cluster.engine == "postgres" else ["?"] * 3
    inherited = INHERITED_ORDERS if cluster.engine != "mysql" else []
    plain = [*itertools.chain(*SHAPES.values()), *PAGED_FIRST, *inherited, *CHOSEN, *CHOSEN_BY_ENGINE[cluster.engine]]
    plain += CHOSEN_BY_FLAVOUR.get(cluster.flavour, [])
    for sql, params in [*((sql, []) for sql in plain), *((sql.format(*marks), p) for sql, p in WITH_PARAMETERS)]:
        query = frozen(cluster, client, kind, sql, params)
        assert query, sql
        yield query


def corners(cluster, client):
    """Their orders leave no ties, so only a token that holds sort keys could go wrong."""
    for sql in [*EVERYWHERE, *DIALECTS[cluster.engine], *NARROW, *UNTOLD, *test_scalar_subqueries.ROWS]:
        query = None if "--" in sql else frozen(cluster, client, "corners", sql)
        if query and holds_a_row(query["tokens"][0][0]):
            yield query


def generated(cluster, client, generator):
    for number in itertools.count():
        body, order, params, spelling = generator(random.Random(f"frozen {number}"), cluster.flavour).query()
        sql = f"{body} ORDER BY {', '.join(order)}" if order else body
        # Which spelling stands for several equal words is the database's choice, and may change with its plan.
        if len(sql) > 700 or spelling.free:
            continue
        try:
            if query := frozen(cluster, client, "generated", sql, params):
                yield query
        except (Rejected, RequestFailed):
            continue


def main(folder, *engines):
    Path(folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        lab = Lab(stack, Path(scratch))
        for cluster in map(lab.cluster, engines):
            client = lab.client(cluster.urls)
            queries = [*chosen(cluster, client, "chosen"), *corners(cluster, client)]
            for generator, count in GENERATED.items():
                queries += itertools.islice(generated(cluster, client, generator), count)
            queries += chosen(cluster, client_for(lab, cluster, "one shard"), "one shard")
            with Path(folder, f"{cluster.flavour}.jsonl").open("x", encoding="utf-8") as file:
                file.writelines(json.dumps(query, separators=(",", ":")) + "\n" for query in queries)


if __name__ == "__main__":
    main(*sys.argv[1:])
