"""What every peer is given, and what it provides."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import repeat

from ..cluster import Cluster
from ..measure import Limits, Rows, median_ms
from ..queries import PAGE_ROWS, Query
from ..reference import Reference


class Case:
    def __init__(self, cluster: Cluster, query: Query, limits: Limits) -> None:
        self.cluster = cluster
        self.query = query
        self.limits = limits
        self.reference = Reference(cluster.whole, query)

    def measure(self, page: Callable[[int], Rows], offset: int) -> float:
        """Times `page` at `offset`, after warming it up on a shallower one."""
        page(offset // 20)
        return median_ms(repeat((partial(page, offset), self.reference.page(offset))), self.limits)

    def share(self, offset: int) -> int:
        """A little more than one shard's part of the rows up to the end of the page, were they spread evenly."""
        return PAGE_ROWS + round(1.1 * offset / len(self.cluster.shards))

    def fetch_size(self, offset: int) -> int:
        """Rows per round trip for a peer that streams from the shards: few for a shallow page, many for a deep one."""
        return min(50_000 if self.cluster.is_distant else 10_000, self.share(offset))


Pager = Callable[[int], float]
"""The milliseconds that the page at an offset takes. It may raise `TooSlow` or `WrongRows`."""

Peer = Callable[[Case], AbstractContextManager[Pager]]
