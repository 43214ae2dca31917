"""Generates hash-placed orders in MariaDB or MySQL, of the same form as those in PostgreSQL."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Database, MariaDb

from .cluster import Cluster, in_parallel

SERVER_SETTINGS = {
    "innodb-buffer-pool-size": "4G",
    "sort-buffer-size": "64M",
    # These, and a large redo log, only shorten the loading.
    "innodb-sort-buffer-size": "64M",
    "innodb-doublewrite": "OFF",
}

MYSQL_VERSION = "8.4.2"
# As on MariaDB, no commit waits for the disk, and a table's size is not cached.
MYSQL_SETTINGS = {"innodb-redo-log-capacity": "2G", "sync-binlog": 0, "information-schema-stats-expiry": 0}

ORDERS_DEFINITION = """id bigint NOT NULL PRIMARY KEY, created_at datetime NOT NULL, customer_id int NOT NULL,
    amount decimal(10, 2) NOT NULL, status varchar(10) NOT NULL, recipient varchar(20) NOT NULL,
    INDEX by_time (created_at, id)"""


def _random(seed: int, below: int) -> str:
    return f"crc32(seq * {1_000_003 + 2 * seed}) % {below}"


ORDER_ROW = f"""seq,
    TIMESTAMP '2024-01-01 00:00:00' + INTERVAL (2 * seq + {_random(1, 600)}) SECOND,
    {_random(2, 2**16)},
    {_random(3, 100_000)} * 0.01,
    elt(1 + {_random(4, 4)}, 'open', 'paid', 'shipped', 'returned'),
    concat('Name ', hex({_random(5, 2**31)}))"""


@contextmanager
def mariadb_cluster(rows: int, shard_count: int) -> Iterator[Cluster]:
    with MariaDb({**SERVER_SETTINGS, "innodb-log-file-size": "2G"}) as server:
        yield _loaded(server, f"seq_1_to_{rows}", shard_count)
        server.kill()  # A clean stop would first write the buffer pool out.


@contextmanager
def mysql_cluster(rows: int, shard_count: int) -> Iterator[Cluster]:
    installer = Path(__file__).parents[1] / "scripts/install-mysql"
    mysql_bin = subprocess.check_output([installer, MYSQL_VERSION], text=True).strip()
    with MariaDb({**SERVER_SETTINGS, **MYSQL_SETTINGS}, mysql_bin=mysql_bin) as server:
        numbers = server.create_database("numbers")
        numbers.run(f"SET cte_max_recursion_depth = {rows}")
        numbers.run(f"""CREATE TABLE numbers (seq bigint PRIMARY KEY) AS
            WITH RECURSIVE n (seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n WHERE seq < {rows}) TABLE n""")
        yield _loaded(server, "numbers.numbers", shard_count)
        server.kill()


def _loaded(server: MariaDb, numbers: str, shard_count: int) -> Cluster:
    whole = server.create_database("whole")
    shards = [server.create_database(f"hash_{index}") for index in range(shard_count)]
    filters = {whole: "true"} | {shard: f"{_random(6, shard_count)} = {i}" for i, shard in enumerate(shards)}
    in_parallel(lambda database: _load_orders(database, numbers, filters[database]), filters)
    return Cluster(server, whole, shards, server.port)


def _load_orders(database: Database, numbers: str, condition: str) -> None:
    database.run("SET unique_checks = 0, foreign_key_checks = 0")  # InnoDB then loads an empty table in bulk.
    database.run(f"CREATE TABLE orders ({ORDERS_DEFINITION})")
    database.run(f"INSERT INTO orders SELECT {ORDER_ROW} FROM {numbers} WHERE {condition}")
    database.run("ANALYZE TABLE orders")
