"""How each kind of value appears in a reply."""

import pytest

from harness import Postgres, Riffle, rows

# A PostgreSQL value, its `columnDataTypes` entry and its JSON.
VALUES = [
    ("7::int4", "INT", 7),
    ("9223372036854775807", "LONG", 2**63 - 1),
    ("0.1::float4", "FLOAT", 0.1),
    ("0.1::float8 + 0.2::float8", "DOUBLE", 0.1 + 0.2),
    ("'NaN'::float8", "DOUBLE", "NaN"),
    ("'-Infinity'::float8", "DOUBLE", "-Infinity"),
    ("12345678901234567890.1200", "BIG_DECIMAL", "12345678901234567890.1200"),
    ("true", "BOOLEAN", True),
    ("'2023-03-10 22:18:46.394'::timestamp", "TIMESTAMP", "2023-03-10 22:18:46.394"),
    ("'2023-03-10 22:18:46.000001+02'::timestamptz", "TIMESTAMP", "2023-03-10 20:18:46.000001"),
    (r"'\x00ff'::bytea", "BYTES", "00ff"),
    ("""'{"a": 1}'::jsonb""", "JSON", '{"a": 1}'),
    ("ARRAY[1, NULL]", "INT_ARRAY", [1, None]),
    ("'2024-02-29'::date", "STRING", "2024-02-29"),
    ("'1 day 2 hours'::interval", "STRING", "1 day 02:00:00"),
    ("NULL::int8", "LONG", None),
]


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        shards = [server.create_database(name) for name in ("east", "west")]
        cells = ", ".join(f"{value} AS c{index}" for index, (value, _, _) in enumerate(VALUES))
        for number, shard in enumerate(shards):
            shard.run(f"CREATE TABLE samples AS SELECT {number} AS id, {cells}")
        with Riffle.serve([shard.url for shard in shards]) as broker:
            yield broker.client


def types(reply):
    return reply["resultTable"]["dataSchema"]["columnDataTypes"]


def test_whole_live_and_stored_replies_show_every_type_alike(postgres):
    sql = "SELECT * FROM samples ORDER BY id"
    for reply in (postgres.sql(sql), postgres.page(sql), postgres.submit(sql, 2)):
        assert types(reply)[1:] == [name for _, name, _ in VALUES]
        assert rows(reply) == [[number, *(cell for _, _, cell in VALUES)] for number in (0, 1)]


def test_decimals_as_double(postgres):
    reply = postgres.sql("SELECT 1.50, 'NaN'::numeric FROM samples LIMIT 1", queryOptions="decimalsAs=double")
    assert (types(reply), rows(reply)) == (["DOUBLE", "DOUBLE"], [[1.5, "NaN"]])


def test_a_string_parameter_is_read_as_the_type_that_the_statement_expects(postgres):
    sql = "SELECT id FROM samples WHERE c6 = $1 AND c8 = $2 AND c13 = $3 AND $4::uuid IS NOT NULL ORDER BY id LIMIT $5"
    params = ["12345678901234567890.12", "2023-03-10T22:18:46.394", "2024-02-29", "0" * 32, 1]
    assert rows(postgres.sql(sql, params=params)) == [[0]]


def test_each_cell_of_a_mixed_sqlite_column_keeps_its_value(api):
    cell = "CASE id WHEN 1 THEN 1 WHEN 2 THEN '1' WHEN 3 THEN 1.5 WHEN 4 THEN x'00ff' WHEN 5 THEN 9e999 END"
    reply = api.sql(f"SELECT {cell} FROM orders ORDER BY id LIMIT 6")
    assert (types(reply), rows(reply)) == (["STRING"], [[1], ["1"], [1.5], ["00ff"], ["Infinity"], [None]])
