"""What the runner needs to know of an application, and how its rows are dealt to shards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness import Database, Postgres

from ..cluster import Cluster

SHARDS = 4

Observer = Callable[[str, object, int], None]
"""Called after each statement, with its text, its parameters and the number of rows that it returned."""


@dataclass(frozen=True)
class Screen:
    name: str
    deep_offset: int
    show: Callable[[int], str]
    """The application's answer for the page at this offset. It raises an error if there is none."""


class Application(Protocol):
    @property
    def screens(self) -> Sequence[Screen]: ...

    @property
    def placement(self) -> Mapping[str, str]:
        """For each sharded table, children first, an expression of its row `t` that gives its tenant's number."""

    def install(self, database: Database) -> None:
        """Runs the application's migrations, and adds the rows."""

    def connect(self, url: str, observer: Observer) -> None:
        """Points the whole application at this database."""

    def disconnect(self) -> None: ...


def deal(server: Postgres, whole: Database, placement: Mapping[str, str]) -> Cluster:
    """Each shard is a copy of `whole`, with all its constraints, less the other shards' tenants."""
    whole.run("ANALYZE")
    whole.disconnect()
    shards = [server.create_database(f"{whole.name}{n}", f"TEMPLATE {whole.name}") for n in range(SHARDS)]
    for number, shard in enumerate(shards):
        for table, tenant in placement.items():
            shard.run(f"DELETE FROM {table} t WHERE ({tenant}) % {SHARDS} <> {number}")
        shard.run(f"VACUUM ANALYZE {', '.join(placement)}")
    return Cluster(server, whole, shards, server.port)
