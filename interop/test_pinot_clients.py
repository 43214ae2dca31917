"""Pinot's Java client, and Pinot's classes for cursor replies, read from Riffle before SQLite shards."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import HOST, Riffle

from .programs import ProgramFailed, run_java

SHARDS = 3
SECRET = "pinot-test-secret"
PAGE_ROWS = 70
# The ids need all 64 bits, which a client that read numbers as doubles would lose.
ORDERS = [(2**62 + n, n * 7 % 100, n / 8, f"né '{n}'" if n % 5 else None) for n in range(1000)]

Reader = Callable[[str, str], list[list[str]]]


def create_orders(path: Path, start: int, step: int) -> Path:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, day INTEGER NOT NULL, amount REAL, note TEXT)")
        database.execute("CREATE INDEX by_day ON orders (day)")
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", ORDERS[start::step])
    return path


@pytest.fixture(scope="module")
def whole(tmp_path_factory: pytest.TempPathFactory) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(create_orders(tmp_path_factory.mktemp("whole") / "whole.db", 0, 1))) as database:
        yield database


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Riffle]:
    folder = tmp_path_factory.mktemp("shards")
    shards = [f"sqlite:{create_orders(folder / f'{index}.db', index, SHARDS)}" for index in range(SHARDS)]
    with Riffle.serve(shards, {"riffle.auth.token.app": SECRET, "riffle.auth.admins": "app"}) as broker:
        broker.client.headers["Authorization"] = f"Bearer {SECRET}"
        yield broker


@pytest.fixture(params=["pinot-client/PinotClientPager", "pinot-cursor/PinotCursorReader"])
def read(request: pytest.FixtureRequest, broker: Riffle) -> Reader:
    """Takes the SQL and a token. Gives the column names, then their types, then the rows of every page."""
    project, main_class = request.param.split("/")
    return lambda sql, token: run_java(project, main_class, f"{HOST}:{broker.port}", token, sql, PAGE_ROWS)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, day, amount, note FROM orders ORDER BY day DESC, id DESC",
        "SELECT day, count(*) AS orders, sum(amount) AS total FROM orders GROUP BY day ORDER BY total, day",
        "SELECT id FROM orders WHERE day < 0 ORDER BY id",
    ],
    ids=["rows", "groups", "empty"],
)
def test_the_pages_add_up_to_one_databases_answer(read: Reader, whole: sqlite3.Connection, sql: str) -> None:
    names, _, *rows = read(sql, SECRET)
    expected = whole.execute(sql)
    assert names == [column[0] for column in expected.description]
    assert rows == [["null" if cell is None else str(cell) for cell in row] for row in expected]


def test_columns_have_pinots_types(read: Reader) -> None:
    assert read("SELECT id, amount, note FROM orders ORDER BY id", SECRET)[1] == ["LONG", "DOUBLE", "STRING"]


def test_an_error_reaches_the_caller(read: Reader) -> None:
    with pytest.raises(ProgramFailed, match="no_such_table"):
        read("SELECT * FROM no_such_table", SECRET)


def test_a_wrong_token_is_refused(read: Reader) -> None:
    with pytest.raises(ProgramFailed, match="401"):
        read("SELECT id FROM orders", "wrong")


def test_no_cursor_is_left_behind(read: Reader, broker: Riffle) -> None:
    read("SELECT id FROM orders ORDER BY id", SECRET)
    assert broker.client.get("/responseStore") == []
