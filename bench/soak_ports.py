"""The soak's requests over each engine's own protocol."""

import time
from contextlib import closing
from typing import Any

import psycopg
import pymysql

from harness import HOST

from .soak_client import ABANDONED, PAGE_ROWS, RANGE_SQL, SQL, STALL_S, WIDE_SQL, SoakClient
from .soak_shards import all_rows


class PostgresClient(SoakClient):
    marks = ("$1", "$2")

    def _wire(self) -> None:
        offset, ((low, high), within) = self._offset(), self._scores(100)
        self._kind = "PostgreSQL port, OFFSET"
        with psycopg.connect(self._broker.pg_url()) as connection:
            page_sql = f"{SQL} LIMIT {PAGE_ROWS} OFFSET %s"
            page, worlds = self._ask(self._kind, lambda: connection.execute(page_sql, [offset]).fetchall())
            self._check(page, worlds, lambda world: all_rows(world)[offset : offset + PAGE_ROWS])
            with connection.cursor("soak") as cursor:
                range_sql = RANGE_SQL.format("%s", "%s")
                found, worlds = self._ask(
                    "PostgreSQL port, cursor", lambda: list(cursor.execute(range_sql, [low, high]))
                )
                self._check(found, worlds, within)

    def _transaction(self) -> None:
        self._kind = "PostgreSQL port, REPEATABLE READ"
        began, offsets = self._shards.on_replicas(), [self._offset(), self._offset()]
        with psycopg.connect(self._broker.pg_url()) as connection, connection.cursor() as cursor:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            first = cursor.execute(f"{SQL} LIMIT {PAGE_ROWS} OFFSET {offsets[0]}").fetchall()
            worlds = self._shards.worlds_since(began)
            with cursor.copy(f"COPY ({SQL} LIMIT {PAGE_ROWS} OFFSET {offsets[1]}) TO STDOUT") as copy:
                copy.set_types(["int8", "int8", "text"])
                found = [*first, *copy.rows()]
        self._check(
            found, worlds, lambda world: [row for at in offsets for row in all_rows(world)[at : at + PAGE_ROWS]]
        )

    def _stall_stream(self) -> None:
        self._kind = "PostgreSQL port, stop reading"
        with closing(psycopg.connect(self._broker.pg_url())) as connection:
            connection.pgconn.send_query(WIDE_SQL.encode())
            time.sleep(2 * STALL_S * self._random.random())
        self.outcomes[self._kind, ABANDONED] += 1


class MySqlClient(SoakClient):
    marks = ("?", "?")

    def _connect(self) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(host=HOST, port=self._broker.mysql_port or 0, user="riffle")

    def _wire(self) -> None:
        offset, self._kind = self._offset(), "MySQL port, OFFSET and FOUND_ROWS"
        page_sql = f"{SQL.replace('SELECT', 'SELECT SQL_CALC_FOUND_ROWS')} LIMIT {offset}, {PAGE_ROWS}"
        with self._connect() as connection:
            found, worlds = self._ask(self._kind, lambda: _fetch(connection, page_sql, "SELECT FOUND_ROWS()"))
        self._check(
            found, worlds, lambda world: [*all_rows(world)[offset : offset + PAGE_ROWS], (len(all_rows(world)),)]
        )

    def _transaction(self) -> None:
        self._kind = "MySQL port, REPEATABLE READ"
        began, offsets = self._shards.on_replicas(), [self._offset(), self._offset()]
        first, second = (f"{SQL} LIMIT {offset}, {PAGE_ROWS}" for offset in offsets)
        with self._connect() as connection:
            found = _fetch(connection, "START TRANSACTION WITH CONSISTENT SNAPSHOT", first)
            worlds = self._shards.worlds_since(began)
            found += _fetch(connection, second)
        self._check(
            found, worlds, lambda world: [row for at in offsets for row in all_rows(world)[at : at + PAGE_ROWS]]
        )

    def _stall_stream(self) -> None:
        self._kind = "MySQL port, stop reading"
        with self._connect() as connection:
            connection.query(WIDE_SQL, unbuffered=True)
            time.sleep(2 * STALL_S * self._random.random())
            # Otherwise the driver would read the rest when it drops the result.
            connection._result.unbuffered_active = False  # type: ignore[attr-defined]
        self.outcomes[self._kind, ABANDONED] += 1


def _fetch(connection: "pymysql.Connection[pymysql.cursors.Cursor]", *statements: str) -> list[tuple[Any, ...]]:
    found: list[tuple[Any, ...]] = []
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
            found += cursor.fetchall()
    return found
