"""Pages of a stored result, on disk. Here a pager's argument is the size of the result, and its pages are at random."""

import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import Riffle, rows

from ..java_peer import JavaPeer
from ..measure import MAX_SAMPLES, Rows, median_ms
from .pager import Case, Pager

STORED_PAGE_ROWS = 100
FILE_STORE = {"pinot.broker.pagination.protocol": "file", "pinot.broker.pagination.file.data.dir": "results"}


@contextmanager
def riffle_store(case: Case) -> Iterator[Pager]:
    with Riffle.serve(case.cluster.urls(), FILE_STORE) as broker:

        def pager(size: int) -> float:
            request_id = broker.client.submit(f"{case.query.sql} LIMIT {size}", STORED_PAGE_ROWS)["requestId"]
            return _measure(case, size, lambda at: rows(broker.client.fetch(request_id, at, STORED_PAGE_ROWS)))

        yield pager


@contextmanager
def pinot_store(case: Case) -> Iterator[Pager]:
    with (
        JavaPeer("pinot-store", "PinotStorePeer") as jvm,
        tempfile.TemporaryDirectory(prefix="riffle-pinot-store-") as folder,
    ):

        def page(offset: int) -> Rows:
            return rows(jvm.ask("page", offset, STORED_PAGE_ROWS, timeout_s=case.limits.cap_s))

        def pager(size: int) -> float:
            orders = Path(folder, "orders.tsv")
            export = f"COPY ({case.query.sql} LIMIT {size}) TO STDOUT"
            with orders.open("wb") as file, case.cluster.whole.connection.cursor().copy(export) as lines:
                file.writelines(lines)
            jvm.ask("store", orders, Path(folder, str(size)))
            return _measure(case, size, page)

        yield pager


def _measure(case: Case, size: int, page: Callable[[int], Rows]) -> float:
    generator = random.Random(size)
    offsets = [generator.randint(0, size - STORED_PAGE_ROWS) for _ in range(MAX_SAMPLES)]
    expected = {offset: case.reference.page(offset, STORED_PAGE_ROWS) for offset in sorted(offsets)}
    page(0)
    return median_ms(((partial(page, offset), expected[offset]) for offset in offsets), case.limits)
