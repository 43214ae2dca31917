"""Shards, beside one database that holds all their rows."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness import Database, Relay
from harness.database_server import DatabaseServer


@dataclass(frozen=True)
class Cluster:
    server: DatabaseServer
    whole: Database
    shards: list[Database]
    port: int
    """The port by which peers reach the shards: the server's, or a relay's."""

    @property
    def is_distant(self) -> bool:
        return self.port != self.server.port

    def urls(self) -> list[str]:
        return [self.server.url(shard.name, port=self.port) for shard in self.shards]

    @contextmanager
    def delayed(self, delay_ms: float) -> Iterator["Cluster"]:
        """The same cluster, with each round trip to a shard longer by `delay_ms`."""
        with Relay(self.server.port, delay_ms=delay_ms) as relay:
            yield replace(self, port=relay.port)


def in_parallel(action: Callable[[Database], object], databases: Iterable[Database]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(action, databases))
