"""What the scenarios share: their sizes, the usual cluster, and the loop that measures each peer."""

import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import cached_property, partial

from harness import Postgres

from .cluster import Cluster
from .java_peer import JavaPeer
from .measure import Limits, TooSlow, WrongRows, progress
from .peers import baselines, riffle, stored
from .peers.pager import Case, Pager, Peer
from .peers.postgres_fdw import postgres_fdw
from .peers.shardingsphere import shardingsphere
from .peers.spider import spider
from .peers.vitess import vitess
from .postgres_data import SERVER_SETTINGS, PostgresOrders
from .report import Figure, Table

FIRST_JUMP = "Riffle, first jump"
RIFFLE_STORE = "Riffle"
PEER_NAMES = ["riffle", "walk", "one-table", "fdw", "shardingsphere", "spider", "pinot"]
OPTIONAL_PEER_NAMES = ["vitess"]
USUAL_SHARDS = 8

Peers = Mapping[str, Peer]
"""By the heading of their column."""


class Lab:
    """`scale` multiplies the rows and the offsets. Servers start when first needed, and end with `stack`."""

    def __init__(
        self,
        stack: ExitStack,
        scale: float,
        limits: Limits,
        peer_names: Collection[str],
        wrap_peer: Callable[[Peer], Peer] = lambda peer: peer,
    ) -> None:
        self._stack = stack
        self._scale = scale
        self._peer_names = peer_names
        self._wrap_peer = wrap_peer
        self.limits = limits
        self.rows = self.scaled(2_200_000)
        self.offset = self.scaled(1_000_000)

        jvm = stack.enter_context(JavaPeer("shardingsphere", "ShardingSpherePeer"))
        self.common_peers = {
            **self._chosen("riffle", FIRST_JUMP, riffle.first_jump),
            **self._chosen("riffle", "Riffle, after a write", riffle.jump_after_writes),
            **self._chosen("riffle", "Riffle, later jump", riffle.later_jump),
            **self._chosen("riffle", "Riffle, next by token", riffle.next_by_token),
            **self._chosen("walk", "Bare index walk", baselines.index_walk),
            **self._chosen("one-table", "One unsharded table", baselines.one_table),
        }
        self.postgres_peers = {
            **self.common_peers,
            **self._chosen("fdw", "postgres_fdw", postgres_fdw),
            **self._chosen("shardingsphere", "ShardingSphere-JDBC", partial(shardingsphere, jvm)),
        }
        self.mariadb_peers = {**self.common_peers, **self._chosen("spider", "Spider", spider)}
        self.mysql_peers = {
            **self.common_peers,
            **self._chosen("vitess", "Riffle, on the wire port", riffle.first_jump_on_port),
            **self._chosen("vitess", "Vitess", vitess),
        }
        self.port_peers = {
            **self._chosen("riffle", FIRST_JUMP, riffle.first_jump),
            **self._chosen("riffle", "The same, on the wire port", riffle.first_jump_on_port),
        }
        self.store_peers = {
            **self._chosen("riffle", RIFFLE_STORE, stored.riffle_store),
            **self._chosen("pinot", "Pinot's cursor store", stored.pinot_store),
        }

    def has_peer(self, name: str) -> bool:
        return name in self._peer_names

    def scaled(self, count: int) -> int:
        return round(count * self._scale)

    @cached_property
    def orders(self) -> PostgresOrders:
        return PostgresOrders(self._stack.enter_context(Postgres(SERVER_SETTINGS)), self.rows)

    @cached_property
    def usual_cluster(self) -> Cluster:
        return self._stack.enter_context(self.orders.cluster(USUAL_SHARDS, "hash"))

    def _chosen(self, name: str, heading: str, peer: Peer) -> Peers:
        return {heading: self._wrap_peer(peer)} if self.has_peer(name) else {}


def fill(table: Table, case: Case, peers: Peers, offsets: Mapping[str, int]) -> None:
    """Adds a row for each labelled offset. A peer that fails is marked, and does not cost the others their figures."""
    for heading, peer in peers.items():
        figures = dict.fromkeys(offsets, Figure(note="failed", is_failure=True))
        try:
            with peer(case) as pager:
                for label, offset in offsets.items():
                    figures[label] = _figure(heading, pager, offset, case.limits)
                    progress(f"{table.title}, {label}, {heading}: {figures[label]}")
        except Exception:
            progress(f"{table.title}, {heading} failed:\n{traceback.format_exc()}")
        for label, figure in figures.items():
            table.rows.setdefault(label, {})[heading] = figure


def _figure(heading: str, pager: Pager, offset: int, limits: Limits) -> Figure:
    try:
        return Figure(pager(offset))
    except TooSlow:
        return Figure(note=f"over {limits.cap_s * 1000:,.0f}")
    except WrongRows as error:
        progress(f"wrong rows at {offset}: {error}")
        # Another product's wrong page is a finding, not a failure of the run.
        return Figure(note="wrong rows", is_failure=heading.startswith("Riffle"))
