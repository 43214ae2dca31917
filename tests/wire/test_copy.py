"""COPY TO STDOUT gives PostgreSQL's own bytes."""

import psycopg
import pytest

from .script import script

AWKWARD = r"""SELECT id, note, v FROM orders, unnest(ARRAY['', NULL, '\.', E'a\tb\\c\r\n\x0b', 'say "x", y|z', 'NIL']) v
    WHERE id < 8 ORDER BY id, v"""
OPTIONS = [
    "",
    "(FORMAT csv, HEADER)",
    '(FORMAT "binary")',
    "WITH (DELIMITER '|', NULL 'NIL', HEADER true)",
    r"(FORMAT 'csv', QUOTE '$', ESCAPE E'\\', NULL 'NIL', DELIMITER E'\t', FORCE_QUOTE (id), ENCODING 'UTF8')",
    "WITH DELIMITER AS ';' CSV HEADER FORCE QUOTE *",
    "BINARY",
]


def copied(sql):
    def scenario(connection):
        with connection.cursor() as cursor:
            with cursor.copy(sql) as copy:
                messages = [bytes(data) for data in copy]
            return messages, cursor.rowcount

    return scenario


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    "query", [AWKWARD, "SELECT * FROM samples ORDER BY id", "SELECT id FROM orders WHERE false"], ids=len
)
def test_the_bytes_are_the_same(agree, query, options):
    agree(copied(f"COPY ({query}) TO STDOUT {options}"))


def test_a_lone_end_marker_is_quoted(agree):
    assert agree(copied(r"COPY (SELECT '\.') TO STDOUT CSV")) == ([b'"\\."\n'], 1)


@pytest.mark.parametrize("table", ["orders", 'archive."orders" (reason, id)'])
def test_a_table_has_every_shards_rows(agree, table):
    assert len(agree(lambda connection: sorted(copied(f"COPY {table} TO STDOUT")(connection)[0]))) in (9, 3050)


def test_mistakes_have_the_same_codes(agree):
    options = [
        "(FORMAT xml)",
        "(DELIMITER 'ab')",
        "(DELIMITER 'a')",
        "(SPEED 1)",
        "(FORMAT csv, FORCE_QUOTE (missing))",
    ]
    agree(script("COPY missing TO STDOUT", *(f"COPY orders TO STDOUT {option}" for option in options)))


def test_an_error_part_of_the_way_fails_the_copy(connection):
    with pytest.raises(psycopg.errors.DivisionByZero):
        copied("COPY (SELECT repeat('x', 2000), 1 / (id - 3000) FROM orders ORDER BY id) TO STDOUT")(connection)
    assert connection.execute("SELECT 1").fetchone() == (1,)
