"""One client of the soak. It makes every kind of request, and checks each reply against the worlds it could show."""

import http.client
import json
import random
import time
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from threading import Event
from typing import Any

import psycopg
import pymysql

from harness import HOST, Client, Json, RequestFailed, Riffle, rows

from .soak_shards import BUCKETS, SCORES, SHARDS, STEADY_ROWS, Row, Shards, World, all_rows, bucket_counts, shard_rows

SQL = "SELECT score, id, note FROM orders ORDER BY score, id"
# No position index serves this.
WALKED_SQL = "SELECT score, id, note FROM orders WHERE id + 0 = id ORDER BY score, id"
RANGE_SQL = "SELECT score, id, note FROM orders WHERE score >= {} AND score < {} ORDER BY score, id"
GROUPS_SQL = f"SELECT score % {BUCKETS}, count(*) FROM orders GROUP BY 1 ORDER BY 1"
GATHER_SQL = "SELECT id, row_number() OVER (ORDER BY score, id) FROM orders WHERE score >= {} AND score < {} ORDER BY 2"
ONE_ROW_SQL = "SELECT score, id, note FROM orders WHERE id = {}"
JOIN_SQL = """SELECT a.score, a.id, a.note FROM orders a JOIN orders b ON b.id = a.score
    WHERE b.id % 2 = 0 ORDER BY a.score, a.id"""
WIDE_SQL = "SELECT id, repeat(note, 10) FROM orders"
PAGE_ROWS = 50
STALL_S = 5

RIGHT, WRONG, UNEXPECTED = "right", "WRONG", "UNEXPECTED ERROR"
ABANDONED = "abandoned"
# The errors that a fault or the load may cause, by Pinot's code, by SQLSTATE and by MySQL's number.
HTTP_ERRORS = {427: "shard unavailable", 429: "busy", 250: "timed out"}
POSTGRES_ERRORS = {"40": "snapshot lost", "58": "shard unavailable", "57": "shard unavailable", "53": "busy"}
MYSQL_ERRORS = {1429: "shard unavailable", 1226: "busy", 1969: "timed out", 3024: "timed out"}
# MySQL has no number for the first. The second is a result whose first page came before its shard failed.
ERRORS_BY_TEXT = {"snapshot ended with its connection": "snapshot lost", "The query failed: shard": "shard unavailable"}

Cells = tuple[Any, ...]


class WrongReply(Exception):
    pass


class SoakClient(ABC):
    marks: tuple[str, str]
    """Stand for the first two parameters."""

    def __init__(self, broker: Riffle, shards: Shards, seed: int) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()
        """By kind of request and outcome."""
        self.complaints: list[str] = []
        self._broker = broker
        self._http = Client(broker.port, timeout_s=300)
        self._shards = shards
        self._random = random.Random(seed)
        self._kind = ""

    def run(self, stop: Event) -> None:
        visits = [self._jump, self._walk, self._tenant, self._groups, self._gather, self._stored, self._wire]
        visits += [self._routed, self._joined, self._transaction, self._turn_pages]
        nuisances = [self._hang_up, self._never_read, self._stall_stream]
        with self._http:
            while not stop.is_set():
                [visit] = self._random.choices(
                    [*visits, *nuisances], weights=[6, 3, 2, 1, 1, 2, 2, 2, 1, 0.3, 1, 1, 0.3, 0.3]
                )
                if outcome := self._failure_of(visit):
                    self.outcomes[self._kind, outcome] += 1
                    stop.wait(self._random.random())

    def _failure_of(self, visit: Callable[[], None]) -> str | None:
        cause: Exception
        try:
            visit()
        except WrongReply as error:
            outcome, cause = WRONG, error
        except RequestFailed as error:
            outcome, cause = HTTP_ERRORS.get(error.reply.json()["exceptions"][0]["errorCode"], UNEXPECTED), error
        except psycopg.Error as error:
            outcome, cause = POSTGRES_ERRORS.get((error.sqlstate or "")[:2], UNEXPECTED), error
        except pymysql.Error as error:
            outcome, cause = MYSQL_ERRORS.get(error.args[0], UNEXPECTED), error
        except (OSError, http.client.HTTPException) as error:
            outcome, cause = UNEXPECTED, error
        else:
            return None
        if outcome == UNEXPECTED:
            outcome = next((named for text, named in ERRORS_BY_TEXT.items() if text in str(cause)), UNEXPECTED)
        if outcome in (WRONG, UNEXPECTED):
            self.complaints.append(f"{self._kind}: {cause!r}")
        return outcome

    def _ask(self, kind: str, request: Callable[[], Any]) -> tuple[Any, list[World]]:
        """The reply, and the worlds that it could show."""
        self._kind = kind
        began = self._shards.on_replicas()
        return request(), self._shards.worlds_since(began)

    def _check(
        self, got: Iterable[Sequence[Any]], worlds: list[World], answer: Callable[[World], Sequence[Cells]]
    ) -> list[World]:
        """Gives the worlds in which `got` is the answer, and raises if there is none."""
        cells = [tuple(row) for row in got]
        if not (fitting := [world for world in worlds if answer(world) == cells]):
            raise WrongReply(f"{len(cells)} rows, from {cells[:1]} to {cells[-1:]}, are right in none of {worlds}")
        self.outcomes[self._kind, RIGHT] += 1
        return fitting

    def _offset(self, most: int = STEADY_ROWS) -> int:
        return self._random.randrange(most - 5 * PAGE_ROWS)

    def _scores(self, width: int) -> tuple[list[int], Callable[[World], list[Row]]]:
        """The parameters of a range of scores, and its rows."""
        low = self._random.randrange(SCORES - width)

        def within(world: World) -> list[Row]:
            ordered = all_rows(world)
            return ordered[bisect_left(ordered, (low,)) : bisect_left(ordered, (low + width,))]

        return [low, low + width], within

    def _page(self, kind: str, **fields: Json) -> tuple[Json, list[World]]:
        return self._ask(kind, lambda: self._http.page(SQL, numRows=PAGE_ROWS, **fields))

    def _jump(self) -> None:
        [strategy] = self._random.choices(["auto", "seek", "lookup-twice", "merge"], weights=[5, 1, 1, 1])
        offset = self._offset(5000 if strategy == "merge" else STEADY_ROWS)
        page, worlds = self._page(f"page by offset, {strategy}", offset=offset, strategy=strategy, withTotal=True)
        self._check(
            [*rows(page), [page["totalRows"]]],
            worlds,
            lambda world: [*all_rows(world)[offset : offset + PAGE_ROWS], (len(all_rows(world)),)],
        )

    def _turn_pages(self) -> None:
        first = self._offset()
        for step in (0, 1, 2, 1):
            self._walked_page(first + step * PAGE_ROWS)

    def _walked_page(self, offset: int) -> None:
        page, worlds = self._ask(
            "next page by offset", lambda: self._http.page(WALKED_SQL, offset=offset, numRows=PAGE_ROWS)
        )
        self._check(rows(page), worlds, lambda world: all_rows(world)[offset : offset + PAGE_ROWS])

    def _walk(self) -> None:
        offset = self._offset() + 2 * PAGE_ROWS
        page, worlds = self._page("page from the end", offset=offset, fromEnd=True)
        self._check(rows(page), worlds, lambda world: all_rows(world)[-offset - PAGE_ROWS : -offset])
        self._step_back(self._step_on(self._step_on(page)))

    def _step_on(self, page: Json) -> Json:
        def answer(world: World) -> list[Row]:
            start = bisect_right(all_rows(world), tuple(rows(page)[-1]))
            return all_rows(world)[start : start + PAGE_ROWS]

        following, worlds = self._page("page after a token", after=page["endToken"])
        self._check(rows(following), worlds, answer)
        return following

    def _step_back(self, page: Json) -> None:
        def answer(world: World) -> list[Row]:
            end = bisect_left(all_rows(world), tuple(rows(page)[0]))
            return all_rows(world)[max(0, end - PAGE_ROWS) : end]

        previous, worlds = self._page("page before a token", before=page["startToken"])
        self._check(rows(previous), worlds, answer)

    def _tenant(self) -> None:
        shard, offset = self._random.randrange(SHARDS), self._offset(STEADY_ROWS // SHARDS)
        page, worlds = self._page("page of one shard", offset=offset, shards=[self._shards.databases[shard].name])
        self._check(rows(page), worlds, lambda world: shard_rows(shard, world[shard])[offset : offset + PAGE_ROWS])

    def _routed(self) -> None:
        """Half of these rows come and go."""
        key = self._random.choice([0, STEADY_ROWS]) + self._random.randrange(200)
        reply, worlds = self._ask("one row by its key", lambda: self._http.sql(ONE_ROW_SQL.format(key)))
        shard = key % SHARDS
        self._check(
            rows(reply), worlds, lambda world: [row for row in shard_rows(shard, world[shard]) if row[1] == key]
        )

    def _joined(self) -> None:
        offset = self._random.randrange(2000)
        page, worlds = self._ask(
            "join across shards", lambda: self._http.page(JOIN_SQL, offset=offset, numRows=PAGE_ROWS)
        )
        self._check(
            rows(page),
            worlds,
            lambda world: [row for row in all_rows(world)[:9000] if row[0] % 2 == 0][offset:][:PAGE_ROWS],
        )

    def _groups(self) -> None:
        reply, worlds = self._ask("GROUP BY", lambda: self._http.sql(GROUPS_SQL))
        self._check(rows(reply), worlds, bucket_counts)

    def _gather(self) -> None:
        params, within = self._scores(30)
        sql = GATHER_SQL.format(*self.marks)
        reply, worlds = self._ask("window function", lambda: self._http.sql(sql, params=params))
        # MySQL's row numbers are unsigned, and so come as strings.
        ranked = ((key, int(rank)) for key, rank in rows(reply))
        self._check(ranked, worlds, lambda world: [(row[1], rank) for rank, row in enumerate(within(world), 1)])

    def _stored(self) -> None:
        """Every page of a result, and its export, must come from one and the same world."""
        params, within = self._scores(300)
        sql = RANGE_SQL.format(*self.marks)
        wait = self._random.random() < 0.5
        first, worlds = self._ask("store a result", lambda: self._http.submit(sql, PAGE_ROWS, wait=wait, params=params))
        worlds = self._check(rows(first), worlds, lambda world: within(world)[:PAGE_ROWS])
        result, offset = first["requestId"], self._random.randrange(len(within(worlds[0])))
        self._kind = "page of a stored result"
        page = self._http.fetch(result, offset, PAGE_ROWS)
        worlds = self._check(rows(page), worlds, lambda world: within(world)[offset : offset + PAGE_ROWS])
        self._kind = "export"
        export = self._http.request("GET", f"/query/{result}/export?format=jsonl")
        if export.status != 200:
            raise RequestFailed(export)
        self._check((list(json.loads(line).values()) for line in export.body.splitlines()), worlds, within)
        # The other half are left to expire.
        if self._random.random() < 0.5:
            self._kind = "delete a result"
            if (deletion := self._http.request("DELETE", f"/responseStore/{result}")).status != 200:
                raise RequestFailed(deletion)
            self.outcomes[self._kind, RIGHT] += 1

    @abstractmethod
    def _wire(self) -> None:
        """Pages over the engine's own protocol."""

    @abstractmethod
    def _transaction(self) -> None:
        """Two reads in one REPEATABLE READ transaction must come from one and the same world."""

    @abstractmethod
    def _stall_stream(self) -> None: ...

    def _never_read(self) -> None:
        self._kind = "leave a large reply unread"
        with closing(http.client.HTTPConnection(HOST, self._broker.port)) as connection:
            connection.request("POST", "/query/sql", json.dumps({"sql": WIDE_SQL}))
            time.sleep(2 * STALL_S * self._random.random())
        self.outcomes[self._kind, ABANDONED] += 1

    def _hang_up(self) -> None:
        self._kind = "hang up"
        path = self._random.choice(["/query/sql", "/query/sql?getCursor=true"])
        with closing(http.client.HTTPConnection(HOST, self._broker.port)) as connection:
            connection.request("POST", path, json.dumps({"sql": SQL}), {"Content-Type": "application/json"})
            time.sleep(self._random.random())
        self.outcomes[self._kind, ABANDONED] += 1
