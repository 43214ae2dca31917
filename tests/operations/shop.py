"""The rows that these tests read, and the shards that hold them."""

import sqlite3
from contextlib import closing
from hashlib import sha256

from harness import RequestFailed, rows

SHARDS = ("east", "west")
ORDERS = [[key, key * 7919 % 1009, sha256(str(key).encode()).hexdigest()] for key in range(20_000)]

SQL = "SELECT id, score, note FROM orders ORDER BY score, id"
ANSWER = sorted(ORDERS, key=lambda order: (order[1], order[0]))
SHORT_SQL = f"{SQL} LIMIT 30"
SHORT_ANSWER = ANSWER[:30]

LAYOUT = {"riffle.table.numbers.replicated": True}
# Most rows come at once, and the next one takes hours.
ENDLESS_SQL = """
    SELECT id, note FROM orders
    WHERE CASE WHEN id < 19000 THEN 1 ELSE (
        SELECT count(*) FROM numbers a, numbers b, numbers c, numbers d WHERE a.n + b.n + c.n + d.n <> orders.id
    ) END > 0
    ORDER BY id
"""


def statements(shard):
    yield "CREATE TABLE orders (id integer PRIMARY KEY, score integer NOT NULL, note varchar(64) NOT NULL)"
    yield "CREATE INDEX orders_by_score ON orders (score, id)"
    yield "INSERT INTO orders VALUES " + ", ".join(str(tuple(order)) for order in held_by(shard, ORDERS))
    yield "CREATE TABLE numbers (n integer PRIMARY KEY)"
    yield "INSERT INTO numbers VALUES " + ", ".join(f"({n})" for n in range(1000))


def held_by(shard, orders):
    return [order for order in orders if SHARDS[order[0] % len(SHARDS)] == shard]


def load(server, shards=SHARDS):
    for shard in shards:
        database = server.create_database(shard)
        for statement in statements(shard):
            database.run(statement)
    return server


def load_sqlite(directory):
    for shard in SHARDS:
        with closing(sqlite3.connect(directory / shard)) as database:
            database.executescript(";".join(statements(shard)))
    return [f"{shard}=sqlite:{directory / shard}" for shard in SHARDS]


def urls(server, **options):
    return [f"{shard}={server.url(shard, **options)}" for shard in SHARDS]


def assert_serves(client):
    assert rows(client.page(SQL, offset=5000, numRows=20)) == ANSWER[5000:5020]


def failure(request, *arguments, **fields):
    """Makes a request that must fail with no rows. Gives its status, error code and message."""
    try:
        request(*arguments, **fields)
    except RequestFailed as failed:
        document = failed.reply.json()
        assert "resultTable" not in document
        [exception] = document["exceptions"]
        return failed.reply.status, exception["errorCode"], exception["message"]
    raise AssertionError("the request succeeded")
