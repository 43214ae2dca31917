"""Riffle with its default settings. Each kind of request has a broker of its own."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import repeat

from harness import Json, Postgres, RequestFailed, Riffle, rows

from ..measure import MAX_SAMPLES, Rows, TooSlow, Trial, median_ms
from ..queries import PAGE_ROWS
from .pager import Case, Pager

JOIN_SETTINGS = {"riffle.table.customers.replicated": True, "riffle.table.sellers.shardKey": "id"}
FORGETFUL = {"riffle.cache.pageMapMB": 0}
MAX_STALE_MS = 600_000
TIMEOUT_CODES = {250, 400}


@contextmanager
def first_jump(case: Case) -> Iterator[Pager]:
    """An exact page from a broker that remembers nothing of the rows."""
    with _broker(case, FORGETFUL) as ask:
        yield lambda offset: median_ms(
            after_writes(case, partial(_rows, ask, offset=offset), case.reference.page(offset)), case.limits
        )


@contextmanager
def jump_after_writes(case: Case) -> Iterator[Pager]:
    """After one jump to the offset, exact pages at random in the last tenth before it, each just after a write."""
    with _broker(case) as ask:

        def pager(offset: int) -> float:
            expected = random_pages(case, offset - offset // 10, offset)
            ask(offset=offset)
            trials = (next(after_writes(case, partial(_rows, ask, offset=target), page)) for target, page in expected)
            return median_ms(trials, case.limits)

        yield pager


@contextmanager
def first_jump_on_port(case: Case) -> Iterator[Pager]:
    """The same as `first_jump`, over the shards' own protocol."""
    is_postgres = isinstance(case.cluster.server, Postgres)
    with (
        Riffle.serve(case.cluster.urls(), FORGETFUL, pg_listen=is_postgres, mysql_listen=not is_postgres) as broker,
        closing(case.cluster.server.connect("riffle", port=broker.pg_port or broker.mysql_port)) as connection,
        connection.cursor() as cursor,
    ):

        def page(offset: int) -> Rows:
            cursor.execute(case.query.page_sql(offset))
            return list(cursor.fetchall())

        page(0)
        yield lambda offset: median_ms(
            after_writes(case, partial(page, offset), case.reference.page(offset)), case.limits
        )


@contextmanager
def later_jump(case: Case) -> Iterator[Pager]:
    """After one jump to the offset, pages at random between half of it and all of it, with `maxStaleMs`."""
    with _broker(case) as ask:

        def pager(offset: int) -> float:
            jump, expected = partial(_rows, ask, maxStaleMs=MAX_STALE_MS), random_pages(case, offset // 2, offset)
            jump(offset=offset)
            return median_ms(((partial(jump, offset=target), page) for target, page in expected), case.limits)

        yield pager


@contextmanager
def next_by_token(case: Case) -> Iterator[Pager]:
    """The page after the one at the offset."""
    with _broker(case) as ask:

        def pager(offset: int) -> float:
            request = partial(_rows, ask, after=ask(offset=offset)["nextPageToken"])
            return median_ms(repeat((request, case.reference.page(offset + PAGE_ROWS))), case.limits)

        yield pager


@contextmanager
def _broker(case: Case, extra: Mapping[str, object] | None = None) -> Iterator[Callable[..., Json]]:
    """Gives a function from the fields of a page request to its reply. The pools and the plan are warm."""
    settings = {"riffle.query.timeout": f"{case.limits.cap_s:.0f}s", **(JOIN_SETTINGS if case.query.join else {})}
    with Riffle.serve(case.cluster.urls(), {**settings, **(extra or {})}) as broker:
        ask = partial(broker.client.page, case.query.sql, numRows=PAGE_ROWS)
        ask()
        yield ask


def _rows(ask: Callable[..., Json], **fields: Json) -> Rows:
    try:
        return rows(ask(**fields))
    except RequestFailed as error:
        if error.reply.json()["exceptions"][0]["errorCode"] in TIMEOUT_CODES:
            raise TooSlow from error
        raise


def random_pages(case: Case, low: int, high: int) -> list[tuple[int, Rows]]:
    generator = random.Random(high)
    targets = [generator.randint(low, high) for _ in range(MAX_SAMPLES)]
    pages = {target: case.reference.page(target) for target in sorted(targets)}
    return [(target, pages[target]) for target in targets]


def after_writes(case: Case, request: Callable[[], Rows], expected: Rows) -> Iterator[Trial]:
    while True:
        for shard in case.cluster.shards:
            shard.run("INSERT INTO orders VALUES (0, '2100-01-01', 0, 0, 'open', 'zzz')")
            shard.run("DELETE FROM orders WHERE id = 0")
        yield request, expected
