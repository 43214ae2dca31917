"""Pages, totals and writes on shards that have a position index."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from harness import Database, Postgres, Riffle, rows
from harness.riffle import create_positions, run_positions

from .measure import Rows, Trial, median_ms, medians_in_turn_ms, progress
from .peers.pager import Case, Pager
from .peers.riffle import after_writes, random_pages
from .queries import PAGE_ROWS
from .report import Figure
from .writers import relative_rates

ORDER = "created_at, id"
WITH_INDEX = "Riffle, position index"
FIRST_PAGE = "First page"
COLD_STARTS = 5
WARMING_JUMPS = 1000
BULK_ROWS = 100_000


def _pages(case: Case, broker: Riffle, low: int, high: int) -> Iterator[Trial]:
    for offset, expected in random_pages(case, low, high):
        yield next(after_writes(case, partial(_ask, broker, case.query.page_sql(offset)), expected))


def _ask(broker: Riffle, sql: str) -> Rows:
    return rows(broker.client.sql(sql))


@contextmanager
def any_page(case: Case) -> Iterator[Pager]:
    """Pages at random in the last tenth before the offset, each just after a write."""
    with Riffle.serve(case.cluster.urls()) as broker:
        _ask(broker, case.query.page_sql(0))
        yield lambda offset: median_ms(_pages(case, broker, offset - offset // 10, offset), case.limits)


@contextmanager
def cold_page(case: Case) -> Iterator[Pager]:
    """The first jump of a broker that has served only the first page, and so has its connections and the plan."""

    def once(offset: int) -> float:
        with Riffle.serve(case.cluster.urls()) as broker:
            _ask(broker, case.query.page_sql(0))
            trials = after_writes(case, partial(_ask, broker, case.query.page_sql(offset)), case.reference.page(offset))
            return median_ms(islice(trials, 1), case.limits)

    yield lambda offset: statistics.median(once(offset) for _ in range(COLD_STARTS))


def _bulk_insert_s(shard: Database) -> float:
    """It is rolled back."""
    shard.run("BEGIN")
    started = time.perf_counter()
    copies = "SELECT -id, created_at, customer_id, amount, status, recipient FROM orders"
    shard.run(f"INSERT INTO orders {copies} LIMIT {BULK_ROWS}")
    elapsed = time.perf_counter() - started
    shard.run("ROLLBACK")
    return elapsed


def _size_share(case: Case) -> str:
    """Of the first shard's table and its other indexes."""
    sizes = (
        "SELECT relname AS name, pg_total_relation_size(oid) AS bytes FROM pg_class WHERE relkind = 'r'"
        if isinstance(case.cluster.server, Postgres)
        else """SELECT table_name AS name, data_length + index_length AS bytes FROM information_schema.tables
            WHERE table_schema = DATABASE()"""
    )
    found = dict[str, int](case.cluster.shards[0].run(sizes))
    return f"{sum(size for name, size in found.items() if name.startswith('riffle_pos_')) / found['orders']:.1%}"


def measure(case: Case, row_count: int) -> dict[str, Figure]:
    shard = case.cluster.shards[0]
    create_positions(case.cluster.urls(), "orders", ORDER)
    with Riffle.serve(case.cluster.urls()) as broker, cold_page(case) as cold:
        _ask(broker, case.query.page_sql(0))
        # Its range seeds its offsets, so these are not asked for again.
        early_ms = median_ms(_pages(case, broker, 0, row_count - 2 * PAGE_ROWS), case.limits)
        for offset in random.Random(0).choices(range(row_count), k=WARMING_JUMPS):
            _ask(broker, case.query.page_sql(offset))
        trials = {
            FIRST_PAGE: _pages(case, broker, 0, 0),
            "Any page": _pages(case, broker, 0, row_count - PAGE_ROWS),
            "Total": after_writes(case, partial(_ask, broker, "SELECT count(*) FROM orders"), [[row_count]]),
        }
        figures = {heading: Figure(ms) for heading, ms in medians_in_turn_ms(trials).items()}
        figures["A new broker's early jumps"] = Figure(early_ms)
        figures["Its very first"] = Figure(cold(row_count // 2))
    figures["Size"] = Figure(note=_size_share(case))
    with_index = statistics.median(_bulk_insert_s(shard) for _ in range(3))
    inserts, updates = relative_rates(case.cluster)
    run_positions(["drop", "orders"], case.cluster.urls())
    without = statistics.median(_bulk_insert_s(shard) for _ in range(3))
    figures["A bulk insert's time"] = Figure(note=f"{with_index / without:.2f}x")
    figures["Single inserts' rate"] = Figure(note=f"{inserts:.2f}x")
    figures["Other updates' rate"] = Figure(note=f"{updates:.2f}x")
    progress(", ".join(f"{heading}: {figure}" for heading, figure in figures.items()))
    return figures
