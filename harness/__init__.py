"""Real servers for tests and benchmarks. Each is a context manager that listens on loopback and leaves nothing behind.

For example:

    with Postgres() as server:
        shards = [server.create_database(name) for name in ("east", "west")]
        with Riffle.serve([shard.url for shard in shards]) as broker:
            reply = broker.client.page("SELECT ...", numRows=10)
"""

from .client import Client, Json, Reply, RequestFailed, rows
from .database import Database
from .mariadb import MariaDb
from .postgres import Postgres
from .process import HOST, Process, free_port, wait_until
from .relay import Relay
from .riffle import Riffle, riffle_binary

__all__ = [
    "HOST",
    "Client",
    "Database",
    "Json",
    "MariaDb",
    "Postgres",
    "Process",
    "Relay",
    "Reply",
    "RequestFailed",
    "Riffle",
    "free_port",
    "riffle_binary",
    "rows",
    "wait_until",
]
