"""One tenant's query asks one shard, and no guess can lose a row."""

import random
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest

from harness import Relay, Riffle, rows
from harness.metrics import metric

from . import helpdesk, shop
from .cluster import SHARDS, assert_exact, refusal
from .logical import LAYOUTS

ONE_TENANT = "SELECT id FROM tickets WHERE account_id = {} AND opened > {} ORDER BY opened, id LIMIT 10 OFFSET 5"
SERVERS = pytest.mark.parametrize("engine", ["postgres", "mysql"])


def asked(cluster, client, sql, params=()):
    """How many shards a warm broker asks."""
    for _ in range(2):
        reply = client.sql(sql, params=params)
        assert rows(reply) == cluster.expected(sql, params).rows
    return reply["numServersQueried"]


@pytest.mark.parametrize(
    ("source", "shards"),
    [
        ("tickets WHERE account_id = 4", 1),
        ("tickets WHERE 4 = ACCOUNT_ID AND opened > 9", 1),
        ("tickets WHERE account_id = '4'", 1),
        ("tickets WHERE account_id IN (4, 7)", 1),
        ("tickets WHERE account_id IN (4, 5)", 2),
        ("tickets WHERE (account_id = 4 AND opened > 5) OR (account_id = 5 OR account_id = 7)", 2),
        ("tickets WHERE account_id = 4 AND account_id IN (4, 5, 6)", 1),
        ("tickets WHERE id = 77", 1),
        ("tickets t JOIN users u ON u.id = t.author_id JOIN plans p ON p.id = 1 WHERE u.account_id = 4", 1),
        ("accounts a LEFT JOIN tickets t ON t.account_id = a.id AND t.opened < 0 WHERE a.id = 4", 1),
        ("(SELECT * FROM tickets) t WHERE account_id = 4", 1),
        ("users u WHERE account_id = 4 AND NOT EXISTS (SELECT 1 FROM tickets WHERE author_id = u.id)", 1),
        # These are the ways in which routers have lost rows.
        ("tickets WHERE account_id = 4 OR opened = 5", SHARDS),
        ("tickets WHERE account_id NOT IN (4)", SHARDS),
        ("tickets WHERE NOT account_id = 4", SHARDS),
        ("tickets WHERE account_id = 4.0", SHARDS),
        ("tickets WHERE account_id = 4 + 1", SHARDS),
        ("tickets WHERE account_id = NULL", SHARDS),
        ("tickets WHERE account_id = 999", SHARDS),
        ("accounts a LEFT JOIN tickets t ON t.account_id = a.id AND a.id = 4", SHARDS),
        ("accounts a LEFT JOIN tickets t ON t.account_id = a.id AND t.account_id = 4 WHERE t.id IS NULL", SHARDS),
        ("tickets t RIGHT JOIN accounts a ON t.account_id = a.id AND a.id = 4", SHARDS),
        ("tickets t JOIN agents g ON g.id = t.agent_id WHERE t.account_id = 4", SHARDS),
        ("tickets WHERE account_id = 4 AND opened > (SELECT min(opened) FROM tickets)", SHARDS),
        ("(SELECT * FROM tickets ORDER BY id LIMIT 50) t WHERE account_id = 4", SHARDS),
        ("(SELECT account_id, rank() OVER (ORDER BY id) r FROM tickets) t WHERE account_id = 4 AND r < 99", SHARDS),
    ],
)
def test_a_filter_confines_a_query_or_it_asks_every_shard(lab, desk, source, shards):
    client = lab.bare_client(desk.urls, helpdesk.KEYS | {"riffle.keys.global": True})
    assert asked(desk, client, f"SELECT count(*) FROM {source}") == shards


def test_a_text_key_is_routed_only_by_its_own_equality(lab, engine):
    cluster = lab.empty_cluster(engine, "text_keys")
    cluster.run("CREATE TABLE pages (site varchar(9) NOT NULL, id int PRIMARY KEY)")
    cluster.insert("pages", enumerate(["'7', 1", "'007', 2", "'x', 3"]))
    client = lab.bare_client(cluster.urls, {"riffle.table.pages.shardKey": "site"})
    sql, mark = "SELECT id FROM pages WHERE site = {} ORDER BY id", "$1" if engine == "postgres" else "?"
    assert asked(cluster, client, sql.format("'007'")) == asked(cluster, client, sql.format(mark), ["7"]) == 1
    if engine == "mysql":
        assert asked(cluster, client, sql.format(7)) == asked(cluster, client, sql.format(mark), [7]) == SHARDS


def test_new_literals_share_a_plan_and_nothing_else(desk):
    with Riffle.serve(desk.urls, helpdesk.KEYS) as broker:
        for account in range(6, 12):
            sql = ONE_TENANT.format(account, 100 * account)
            assert asked(desk, broker.client, sql) == 1
            assert broker.client.page(sql.partition("LIMIT")[0], withTotal=True, maxStaleMs=60_000)["totalRows"] == len(
                desk.expected(sql.partition("LIMIT")[0]).rows
            )
        assert metric(broker.client, "riffle_plans_total") == 1
        assert desk.engine != "postgres" or broker.client.sql(sql)["plan"]["roundTrips"] == 1


def test_one_shard_skips_rows_itself(lab, desk):
    client = lab.bare_client(desk.urls, helpdesk.KEYS)
    sql = "SELECT id FROM tickets WHERE account_id = 4 ORDER BY opened, id LIMIT 5 OFFSET 90"
    assert asked(desk, client, sql) == 1
    assert client.sql(sql)["plan"]["rowsFetched"] == 5


def test_a_hint_spares_the_search_and_a_bad_one_changes_nothing(lab, desk):
    name = {
        "postgres": "'shard_' || $1::bigint % {}",
        "mysql": "concat('shard_', ? % {})",
        "sqlite": "'shard_' || (? % {})",
    }
    urls = [f"shard_{number}={shard.url}" for number, shard in enumerate(desk.shards)]
    for hint, is_right in [
        (name[desk.engine].format(3), True),
        (name[desk.engine].format(4), False),
        ("nothing", False),
    ]:
        client = lab.bare_client(urls, helpdesk.KEYS | {"riffle.routing.hint": f"SELECT {hint}"})
        replies = {sql: client.sql(sql) for sql in (ONE_TENANT.format(account, 50) for account in range(8))}
        assert all(rows(reply) == desk.expected(sql).rows for sql, reply in replies.items())
        assert all(reply["numServersQueried"] == 1 for reply in replies.values()) == is_right


@SERVERS
def test_a_shard_that_is_down_fails_only_what_needs_it(desk):
    port = urlsplit(desk.shards[0].url).port
    with ExitStack() as stack:
        relay = stack.enter_context(Relay(port))
        relay.refusing = True
        urls = [desk.urls[0].replace(str(port), str(relay.port)), *desk.urls[1:]]
        broker = stack.enter_context(Riffle.serve(urls, helpdesk.KEYS, pg_listen=desk.engine == "postgres"))
        client, served = broker.client, [ONE_TENANT.format(4, 50), "SELECT * FROM plans ORDER BY id", "SELECT 1 AS one"]
        if broker.pg_port:
            with psycopg.connect(broker.pg_url(), options="-c TimeZone=UTC") as connection:
                assert connection.execute("SELECT count(*) FROM users WHERE account_id = %s", [5]).fetchall() == [(4,)]
        for _ in ("down from the start", "down once the plans are made"):
            for sql in served:
                assert_exact(desk, client, sql)
            assert rows(client.sql(f"SELECT count(*) FROM users WHERE _shard = '{desk.shards[1].name}'")) == [[40]]
            assert "tickets" in client.get("/tables")["tables"]
            assert client.post("/query/explain", {"sql": served[0]})["shape"] == "rows"
            for sql in (ONE_TENANT.format(3, 50), ONE_TENANT.format(99, 50), "SELECT count(*) FROM tickets"):
                assert f"shard {desk.shards[0].name}" in refusal(client, sql)
            relay.resume()
            for sql in [*served, ONE_TENANT.format(3, 50)]:
                assert_exact(desk, client, sql)
            relay.refusing = True
            relay.cut()


@pytest.mark.parametrize(("engine", "layout"), LAYOUTS)
def test_one_logical_shard_is_asked_and_its_changes_are_seen(lab, engine, layout):
    cluster = lab.logical_cluster(engine, layout, f"routed_{layout}")
    cluster.run("CREATE TABLE orders (id int PRIMARY KEY, customer_id int NOT NULL)")
    cluster.insert("orders", ((key, f"{key}, {key % 6}") for key in range(30)))
    client = lab.client(cluster.urls, cluster.settings)
    sql = "SELECT * FROM orders WHERE customer_id = 2 ORDER BY id"
    assert asked(cluster, client, sql) == asked(cluster, client, sql) == 1
    cluster.run("ALTER TABLE orders ADD note int DEFAULT 4")
    assert asked(cluster, client, sql) == 1


def test_tenants_move_while_random_queries_run(lab, engine, query_seed):
    cluster, rng = lab.empty_cluster(engine, f"moving_tenants_{query_seed}"), random.Random(query_seed)
    shop.load(cluster)
    client = lab.client(
        cluster.urls,
        {"riffle.routing.hint": f"SELECT '{cluster.shards[0].name}', {'$1::int' if engine == 'postgres' else '?'}"},
    )
    homes = {customer: customer % SHARDS for customer in range(1, shop.CUSTOMERS + 1)}
    sources = [
        ("orders o", ["o.customer_id", "o.id"]),
        ("customers c LEFT JOIN orders o ON o.customer_id = c.id", ["c.id", "o.customer_id", "o.id"]),
        ("orders o JOIN items i ON i.order_id = o.id", ["o.customer_id", "i.order_id"]),
        ("orders o RIGHT JOIN visits v ON v.customer_id = o.customer_id", ["v.customer_id", "o.id"]),
        ("orders o JOIN notes n ON n.customer_id = o.customer_id", ["o.customer_id", "n.customer_id"]),
    ]

    def condition(columns, depth):
        if depth and rng.random() < 0.5:
            return f"({condition(columns, depth - 1)} {rng.choice(['AND', 'OR'])} {condition(columns, depth - 1)})"
        forms = ["{0} = {1}"] * 6 + ["{0} IN ({1}, {2})"] * 2 + ["{0} <> {1}", "NOT {0} = {1}", "{0} IS NULL"]
        return rng.choice(forms).format(rng.choice(columns), rng.randint(1, 6), rng.randint(1, 6))

    for _ in range(80):
        customer, target = rng.randint(1, 6), rng.randrange(SHARDS)
        move(cluster, customer, homes[customer], target)
        homes[customer] = target
        source, columns = rng.choice(sources)
        joiner = "AND" if "JOIN" in source and rng.random() < 0.3 else "WHERE"
        outputs = rng.choice(["o.id, o.status", "count(*), max(o.id)"])
        asked(cluster, client, f"SELECT {outputs} FROM {source} {joiner} {condition(columns, 2)} ORDER BY 1, 2")
    assert min(metric(client, "riffle_routed_total", outcome=outcome) for outcome in ("proved", "missed")) > 5


def move(cluster, customer, source, target):
    owned = {
        "customers": f"id = {customer}",
        "orders": f"customer_id = {customer}",
        "items": f"order_id IN (SELECT id FROM orders WHERE customer_id = {customer})",
        "visits": f"customer_id = {customer}",
    }

    def literal(cell):
        return "NULL" if cell is None else "'" + str(cell).replace("'", "''") + "'"

    found = {table: cluster.shards[source].run(f"SELECT * FROM {table} WHERE {owned[table]}") for table in owned}
    for table in reversed(owned):
        cluster.shards[source].run(f"DELETE FROM {table} WHERE {owned[table]}")
    for table, moved in found.items():
        for row in moved:
            cluster.shards[target].run(f"INSERT INTO {table} VALUES ({', '.join(map(literal, row))})")
