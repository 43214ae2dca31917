"""Times a request, and checks its rows."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

Rows = Sequence[Sequence[Any]]

Trial = tuple[Callable[[], Rows], Rows]
"""A request, and the rows that it must return."""

MAX_SAMPLES = 41
MIN_SAMPLES = 3
_started = time.monotonic()


class TooSlow(Exception):
    """A request was given up at the time limit."""


class WrongRows(Exception):
    """A request returned other rows than one database does."""


@dataclass(frozen=True)
class Limits:
    budget_s: float
    """How long to go on taking samples of one figure."""
    cap_s: float
    """How long one request may take."""


def median_ms(trials: Iterable[Trial], limits: Limits) -> float:
    """Runs trials until the budget is spent. The time taken to produce a trial, or to check it, is not counted."""
    samples: list[float] = []
    for trial in islice(trials, MAX_SAMPLES):
        samples.append(_seconds(trial))
        if sum(samples) >= limits.budget_s * (3 if len(samples) < MIN_SAMPLES else 1):
            break
    return statistics.median(samples) * 1000


def medians_in_turn_ms(series: Mapping[str, Iterator[Trial]], samples: int = MAX_SAMPLES) -> dict[str, float]:
    """For quick requests that are to be compared: a slow spell of the machine then falls on all alike."""
    rounds = [{name: _seconds(next(trials)) for name, trials in series.items()} for _ in range(samples)]
    return {name: statistics.median(seconds[name] for seconds in rounds) * 1000 for name in series}


def _seconds(trial: Trial) -> float:
    request, expected = trial
    start = time.perf_counter()
    actual = request()
    elapsed = time.perf_counter() - start
    _check(actual, expected)
    return elapsed


def _check(actual: Rows, expected: Rows) -> None:
    if len(actual) != len(expected):
        raise WrongRows(f"{len(actual)} rows, not {len(expected)}")
    for row, expected_row in zip(actual, expected, strict=True):
        if len(row) != len(expected_row) or not all(map(_same_cell, row, expected_row)):
            raise WrongRows(f"{row}, not {expected_row}")


def _same_cell(actual: object, expected: object) -> bool:
    """`actual` may have come as text or JSON. `expected` is from a database's own driver."""
    if isinstance(expected, datetime):  # Every one is in UTC, whether it says so or not.
        return datetime.fromisoformat(str(actual)).replace(tzinfo=None) == expected.replace(tzinfo=None)
    if isinstance(expected, Decimal):
        return Decimal(str(actual)) == expected
    return str(actual) == str(expected)


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _started:4.0f} s] {message}", file=sys.stderr, flush=True)
