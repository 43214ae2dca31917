"""What a page would cost with no sharding, and the least that a first jump can cost with it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import repeat

from harness import Database

from ..measure import Rows, median_ms
from .pager import Case, Pager


@contextmanager
def one_table(case: Case) -> Iterator[Pager]:
    """The same query on one database that has all the rows, and no added delay."""
    yield partial(case.measure, lambda offset: case.cluster.whole.run(case.query.page_sql(offset)))


@contextmanager
def index_walk(case: Case) -> Iterator[Pager]:
    """Every shard at once skips its own index entries before the page, having been told how many there are."""
    cluster, query = case.cluster, case.query
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(len(cluster.shards)))
        remote = [
            Database(shard.name, shard.url, partial(cluster.server.connect, shard.name, port=cluster.port))
            for shard in cluster.shards
        ]
        for shard in remote:
            stack.callback(shard.disconnect)

        def pager(offset: int) -> float:
            first = case.reference.key(offset)
            count = f"SELECT count(*) FROM orders WHERE ({query.key}, id) < (%s, %s)"
            walks = list(pool.map(lambda shard: query.keys_sql("true", shard.value(count, first)), remote))

            def walk() -> Rows:
                return [row for rows in pool.map(Database.run, remote, walks) for row in rows if row == first]

            walk()
            return median_ms(repeat((walk, [first])), case.limits)

        yield pager
