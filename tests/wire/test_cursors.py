"""Cursors, which Riffle keeps as stored results."""

import random

import psycopg
import pytest

from harness import wait_until
from harness.metrics import metric

from .script import script

SQL = "SELECT * FROM orders ORDER BY created_at, id"
FEW = "SELECT id FROM orders WHERE id <= 12 ORDER BY id"


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_a_named_cursor_gives_every_row(agree, binary):
    def read(connection):
        with connection.cursor("all", binary=binary) as cursor:
            cursor.itersize = 700
            return list(cursor.execute("SELECT * FROM orders WHERE id > %s ORDER BY created_at, id", [50]))

    assert len(agree(read, autocommit=False)) == 3000


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_counts_come_in_either_format(agree, binary):
    def read(connection):
        sql = "SELECT count(*), count(nullif(id, 7)) FROM orders"
        with connection.cursor("counts", binary=binary) as cursor:
            return [*cursor.execute(sql), *connection.execute(sql, binary=binary)]

    assert agree(read, autocommit=False) == [(3050, 3049)] * 2


def test_a_scrollable_cursor_outlives_its_transaction(agree):
    def scroll(connection):
        with connection.cursor("held", scrollable=True, withhold=True) as cursor:
            cursor.execute(SQL)
            connection.commit()
            cursor.scroll(3000, "absolute")
            last = cursor.fetchall()
            cursor.scroll(-2000)
            return last, cursor.fetchmany(3)

    agree(scroll, autocommit=False)


@pytest.mark.parametrize("seed", range(3))
def test_every_direction_moves_as_in_postgres(agree, seed):
    choose = random.Random(seed).choice
    directions = ["NEXT", "PRIOR", "FIRST", "LAST", "ALL", "BACKWARD ALL", "FORWARD", "BACKWARD"]
    directions += [
        f"{word} {n}" for word in ("", "BACKWARD", "ABSOLUTE", "RELATIVE") for n in (-13, -2, 0, 1, 5, 12, 13)
    ]
    moves = [f"{choose(['FETCH', 'FETCH', 'MOVE'])} {choose(directions)} FROM c" for _ in range(150)]
    agree(script("BEGIN", f"DECLARE c SCROLL CURSOR FOR {FEW}", *moves, "CLOSE c", "COMMIT"))


@pytest.mark.parametrize(
    "statements",
    [
        [f"DECLARE c CURSOR FOR {FEW}"],
        ["BEGIN", f"DECLARE c CURSOR FOR {FEW}", "COMMIT", "FETCH c"],
        ["BEGIN", f"DECLARE c CURSOR WITH HOLD FOR {FEW}", "ROLLBACK", "FETCH c"],
        ["BEGIN", "SAVEPOINT a", f"DECLARE c CURSOR FOR {FEW}", "ROLLBACK TO a", "FETCH c"],
        ["BEGIN", f"DECLARE c NO SCROLL CURSOR FOR {FEW}", "FETCH 3 c", "FETCH PRIOR c"],
        [f"DECLARE c CURSOR WITH HOLD FOR {FEW}"] * 2,
        [f"DECLARE c CURSOR WITH HOLD FOR {FEW}", "CLOSE ALL", "CLOSE c"],
    ],
)
def test_misuse_gets_the_same_error(agree, statements):
    assert isinstance(agree(script(*statements))[-1][1], str)


def test_a_cursor_is_private_and_goes_with_its_connection(serve):
    with serve({}) as broker:
        with psycopg.connect(broker.pg_url(), autocommit=True) as connection:
            connection.execute(f"DECLARE c CURSOR WITH HOLD FOR {SQL}")
            assert connection.execute("MOVE ALL c").rowcount == 3050
            assert metric(broker.client, "riffle_store_bytes") > 0
            assert broker.client.get("/responseStore") == []
        wait_until(lambda: metric(broker.client, "riffle_store_bytes") == 0, "the cursor's rows to be deleted")
