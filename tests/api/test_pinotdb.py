"""Pinot's Python client, unchanged."""

from contextlib import closing

import pinotdb
import pytest

from harness import HOST

from .shop import BY_TIME


@pytest.fixture(params=[False, True], ids=["single-stage", "multi-stage"])
def cursor(broker, request):
    options = {"use_multistage_engine": request.param, "preserve_types": True}
    with closing(
        pinotdb.connect(host=HOST, port=broker.port, path="/query/sql", scheme="http", **options)
    ) as connection:
        yield connection.cursor()


def test_it_reads_a_page(cursor, shop):
    cursor.execute(f"{BY_TIME} LIMIT 20 OFFSET 100")
    assert [column[0] for column in cursor.description] == ["id", "created_at", "status", "total", "note"]
    assert [list(row) for row in cursor.fetchall()] == shop.answer(BY_TIME)[100:120]


def test_it_fills_in_its_own_parameters(cursor):
    cursor.execute("SELECT count(*) FROM orders WHERE note = %(note)s", {"note": "it's; -- fine"})
    assert cursor.fetchall() == [[37]]


def test_it_reads_an_empty_result(cursor):
    assert cursor.execute("SELECT id FROM orders WHERE id < 0").fetchall() == []


def test_it_shows_the_cause_of_an_error(cursor):
    with pytest.raises(pinotdb.DatabaseError, match="ordres"):
        cursor.execute("SELECT * FROM ordres")
