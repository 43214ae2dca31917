"""Shards that are written to all the time, and yet whose right answers are known.

Each write is one transaction that moves a shard to its next phase, in which a different number of extra rows lie
scattered through the order. A world is a phase for each shard. A request reads one snapshot of each, so its reply must
be exactly the answer in some world whose phases all held while it ran:

    shard 0:  phase 0 ──────────┤ phase 1 ─────────
    shard 1:  phase 2 ──┤ phase 0 ─────────────────
    request:               ├─────────┤                 may see (0, 0) or (1, 0), and no mixture of them
"""

import itertools
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache

from .soak_engines import Servers

SHARDS = 4
PHASES = 3
STEADY_ROWS = 100_000
SCORES = 10_007
BUCKETS = 97
REPLICA_LAG_S = 1

Row = tuple[int, int, str]
"""score, id and note, which sort as the queries' ORDER BY does."""
World = tuple[int, ...]
Moment = tuple[int, ...]
"""How many writes each shard has had."""


def _row(key: int, phase: int) -> Row:
    return (key * 7919 + phase * 3001) % SCORES, key, f"order {key} in phase {phase}"


@cache
def _steady_rows(shard: int) -> list[Row]:
    return sorted(_row(key, 0) for key in range(shard, STEADY_ROWS, SHARDS))


@cache
def _extra_rows(shard: int, phase: int) -> list[Row]:
    return [_row(STEADY_ROWS + shard + SHARDS * index, phase) for index in range(20 + 17 * phase + 5 * shard)]


@cache
def shard_rows(shard: int, phase: int) -> list[Row]:
    return sorted(_steady_rows(shard) + _extra_rows(shard, phase))


@cache
def all_rows(world: World) -> list[Row]:
    return sorted(row for shard, phase in enumerate(world) for row in shard_rows(shard, phase))


@cache
def bucket_counts(world: World) -> list[tuple[int, int]]:
    return sorted(Counter(score % BUCKETS for score, _, _ in all_rows(world)).items())


def every_world() -> Iterator[World]:
    return itertools.product(range(PHASES), repeat=SHARDS)


class Shards:
    """One thread writes, and any may ask which worlds a request could have seen."""

    def __init__(self, servers: Servers, in_schemas: bool) -> None:
        self.databases = [servers.primary.create_database(f"shard{shard}") for shard in range(SHARDS)]
        self._in_schemas = in_schemas
        self._begun = [0] * SHARDS
        self._commit_times: list[list[float]] = [[] for _ in range(SHARDS)]
        for shard, database in enumerate(self.databases):
            if in_schemas:
                database.run(f"CREATE SCHEMA tenant_{shard}")
            self._enter(shard)
            database.run("CREATE TABLE orders (score integer NOT NULL, id integer PRIMARY KEY, note text NOT NULL)")
            self._insert(shard, shard_rows(shard, 0))
            database.run("CREATE INDEX by_score ON orders (score, id)")
            servers.analyze(database)

    def write(self, shard: int) -> None:
        database = self.databases[shard]
        self._enter(shard)
        self._begun[shard] += 1
        database.run("BEGIN")
        database.run("DELETE FROM orders WHERE id >= %s", [STEADY_ROWS])
        self._insert(shard, _extra_rows(shard, self._begun[shard] % PHASES))
        database.run("COMMIT")
        self._commit_times[shard].append(time.monotonic())

    def now(self) -> Moment:
        return tuple(map(len, self._commit_times))

    def on_replicas(self) -> Moment:
        """The writes that even a replica at its limit must show."""
        return tuple(bisect_right(times, time.monotonic() - REPLICA_LAG_S) for times in self._commit_times)

    def worlds_since(self, moment: Moment) -> list[World]:
        spans = (range(first, last + 1) for first, last in zip(moment, self._begun, strict=True))
        return list(itertools.product(*({writes % PHASES for writes in span} for span in spans)))

    def _enter(self, shard: int) -> None:
        if self._in_schemas:
            self.databases[shard].run(f"SET search_path = tenant_{shard}, public")

    def _insert(self, shard: int, rows: list[Row]) -> None:
        values = ", ".join(f"({score}, {key}, '{note}')" for score, key, note in rows)
        self.databases[shard].run(f"INSERT INTO orders VALUES {values}")
