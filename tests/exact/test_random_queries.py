import random
from collections import Counter

import pytest

from harness import RequestFailed, rows

from . import shop
from .cluster import assert_exact_but_for_ties, stored_in_haste, walk
from .generator import Generator, KeyGenerator
from .logical import LAYOUTS
from .oracle import Rejected

MOST_ROWS = 1500
PAGES_OF_KEYS = 4


def test_random_queries_equal_one_database(cluster, client, query_seed, pytestconfig):
    try_queries(cluster, client, Generator, check_pages, query_seed, pytestconfig.getoption("queries"))


def test_random_queries_of_keys_find_their_rows(cluster, client, query_seed, pytestconfig):
    try_queries(cluster, client, KeyGenerator, check_rows, query_seed, 4 * pytestconfig.getoption("queries"))


@pytest.mark.parametrize(("engine", "layout"), LAYOUTS)
def test_random_queries_on_logical_shards(lab, engine, layout, query_seed, pytestconfig):
    cluster, count = lab.logical_cluster(engine, layout), pytestconfig.getoption("queries")
    client = lab.client(cluster.urls, cluster.settings)
    try_queries(cluster, client, Generator, check_pages, f"{layout} {query_seed}", count // 2)
    try_queries(cluster, client, KeyGenerator, check_rows, f"{layout} {query_seed}", count)


def test_random_queries_with_global_keys_and_references(lab, cluster, query_seed, pytestconfig):
    # Without their shard key, orders are tied to customers only by the foreign key or the reference.
    settings = {key: value for key, value in shop.SETTINGS.items() if "orders.shardKey" not in key}
    for name, declared in [
        ("global", {"riffle.keys.global": True, "riffle.table.visits.keySpace": "other"}),
        ("references", {"riffle.table.orders.references": "customer_id:customers.id"}),
    ]:
        client, count = lab.bare_client(cluster.urls, settings | declared), pytestconfig.getoption("queries")
        try_queries(cluster, client, Generator, check_pages, f"{name} {query_seed}", count // 3)
        try_queries(cluster, client, KeyGenerator, check_rows, f"{name} {query_seed}", count)


def try_queries(cluster, client, generator, check, seed, count):
    """`check` returns the query's shape. No refusal is allowed."""
    failures, outcomes = [], Counter()
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        body, order, params, spelling = generator(rng, cluster.flavour).query()
        while not cluster.can_read(body):
            body, order, params, spelling = generator(rng, cluster.flavour).query()
        try:
            outcomes[check(cluster, client, rng, body, order, params, spelling)] += 1
        except Rejected:
            outcomes["rejected by the database"] += 1
        except (AssertionError, RequestFailed) as error:
            failures.append(f"query {number}: {body}\n  ORDER BY {order} {params}\n  {str(error)[:400]}")
            # With -s, a long run shows each failure as it comes.
            print(failures[-1], flush=True)
    print(dict(outcomes))
    assert not failures, "\n".join(failures)
    assert outcomes["rows"] + outcomes["groups"] + outcomes["gather"] >= 0.8 * count


def check_rows(cluster, client, _rng, body, _order, params, spelling):
    expected = cluster.expected(body, params).rows
    reply = client.sql(body, params=params)
    assert Counter(spelling.seen(rows(reply))) == Counter(spelling.seen(expected))
    # A key that is wrongly thought unique loses the rows that tie at the end of a page.
    size = len(expected) // PAGES_OF_KEYS + 1
    assert Counter(spelling.seen(walk(client, body, size, params=params))) == Counter(spelling.seen(expected))
    return reply["plan"]["shape"]


def check_pages(cluster, client, rng, body, order, params, spelling):
    if len(cluster.expected(body, params).rows) > MOST_ROWS:
        return "too long to page quickly"
    sql, found, plan = assert_exact_but_for_ties(cluster, client, body, order, params, spelling)
    limit, offset = rng.randint(0, 12), rng.randint(0, len(found))
    limited = f"{sql} LIMIT {limit} OFFSET {offset}"
    # Small pages make tokens of many rows.
    size, is_backwards = rng.choice([1, 2, 7]), rng.random() < 0.5
    assert spelling.seen(walk(client, limited, size, backwards=is_backwards, params=params)) == found[offset:][:limit]
    if plan["shape"] == "rows":
        stored = spelling.seen(stored_in_haste(client, sql, size, MOST_ROWS, params=params))
        assert Counter(stored) == Counter(found)
    return plan["shape"]
