"""Generates the orders in PostgreSQL. A row depends only on its id, so every run and every placement has the same."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import Database, Postgres

from .cluster import Cluster, in_parallel

SERVER_SETTINGS = {
    "shared_buffers": "4GB",
    "work_mem": "64MB",
    "maintenance_work_mem": "1GB",
    "random_page_cost": 1.1,
    "jit": "off",
    # These only shorten the loading, and keep its after-effects out of the timings.
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "max_wal_size": "16GB",
    "autovacuum": "off",
}

CUSTOMERS = 2**16
ORDERS_DEFINITION = """id bigint NOT NULL, created_at timestamptz NOT NULL, customer_id int NOT NULL,
    amount numeric(10, 2) NOT NULL, status text NOT NULL, recipient text COLLATE "en-x-icu" NOT NULL"""

# Case and accents make the locale's order differ from that of the bytes.
SYLLABLES = "'{ál,an,Bé,bo,Ça,ch,de,Du,él,Em,ño,Ni,ör,Os,za,Že}'::text[]"


def _random(seed: int, below: int) -> str:
    return f"(hashint8extended(id, {seed}) & 2147483647) % {below}"


ORDER_ROW = f"""id,
    timestamptz '2024-01-01 UTC' + (2 * id + {_random(1, 600)}) * interval '1 second',
    {_random(2, CUSTOMERS)},
    {_random(3, 100_000)} * 0.01,
    ('{{open,paid,shipped,returned}}'::text[])[1 + {_random(4, 4)}],
    ({SYLLABLES})[1 + {_random(5, 16)}] || ({SYLLABLES})[1 + {_random(6, 16)}] || ' ' || to_hex({_random(7, 2**31)})"""


def shard_of_id(placement: str, rows: int, shards: int) -> str:
    return {
        "hash": _random(8, shards),
        "range": f"(id - 1) * {shards} / {rows}",
        "skewed": f"CASE WHEN {_random(9, 5)} > 0 THEN 0 ELSE 1 + {_random(8, shards - 1)} END",
    }[placement]


class PostgresOrders:
    """Spreads the same `rows` orders over shards in any number of ways, all on one server."""

    def __init__(self, server: Postgres, rows: int) -> None:
        self._server = server
        self._rows = rows
        self._whole: Database | None = None

    @contextmanager
    def cluster(self, shard_count: int, placement: str) -> Iterator[Cluster]:
        server, every_id = self._server, f"generate_series(1::bigint, {self._rows}) id"
        shards = [server.create_database(f"{placement}_{index}_of_{shard_count}") for index in range(shard_count)]
        # One pass places all the ids. A filter on each shard would hash each of them once per shard.
        placed = server.admin.run(
            f"SELECT {shard_of_id(placement, self._rows, shard_count)}, array_agg(id)::text FROM {every_id} GROUP BY 1"
        )
        sources = {shards[index]: f"unnest('{ids}'::bigint[]) id ORDER BY id" for index, ids in placed}
        if self._whole is None:
            self._whole = server.create_database("whole")
            sources = {self._whole: every_id, **sources}
        in_parallel(lambda database: _load_orders(database, sources[database]), sources)
        server.admin.run("CHECKPOINT")
        yield Cluster(server, self._whole, shards, server.port)
        for shard in shards:
            drop_database(shard, server.admin)


def _load_orders(database: Database, ids: str) -> None:
    database.run(f"""
        CREATE TABLE orders ({ORDERS_DEFINITION});
        INSERT INTO orders SELECT {ORDER_ROW} FROM {ids};
        ALTER TABLE orders ADD PRIMARY KEY (id);
        CREATE INDEX ON orders (created_at, id)""")
    database.run("VACUUM ANALYZE orders")
    _warm(database, "orders", "orders_created_at_id_idx")


def index_recipients(database: Database) -> None:
    database.run("CREATE INDEX ON orders (recipient, id)")
    _warm(database, "orders_recipient_id_idx")


def _warm(database: Database, *relations: str) -> None:
    """Otherwise the first peer would pay for reading them in."""
    database.run("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
    for relation in relations:
        database.run(f"SELECT pg_prewarm('{relation}')")


def create_customers(database: Database) -> None:
    database.run(f"""
        CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL);
        INSERT INTO customers SELECT id, 'Customer ' || id FROM generate_series(0, {CUSTOMERS - 1}) id""")
    database.run("VACUUM ANALYZE customers")


def link_customers(database: Database) -> None:
    create_customers(database)
    database.run("ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers")


def spread_sellers(cluster: Cluster) -> None:
    """Places them by their own id, so that an order's seller is usually on another shard."""
    filters = {shard: f"id % {len(cluster.shards)} = {index}" for index, shard in enumerate(cluster.shards)}
    for database, condition in {cluster.whole: "true", **filters}.items():
        database.run(f"""
            CREATE TABLE sellers (id int PRIMARY KEY, name text NOT NULL);
            INSERT INTO sellers SELECT id, 'Seller ' || id FROM generate_series(0, {CUSTOMERS - 1}) id
            WHERE {condition}""")
        database.run("VACUUM ANALYZE sellers")


def drop_database(database: Database, admin: Database) -> None:
    database.disconnect()
    admin.run(f"DROP DATABASE {database.name} WITH (FORCE)")
