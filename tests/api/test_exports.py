"""Exports of stored results, and compressed replies."""

import gzip
import json

import pytest
import zstandard

from harness import rows

from .files import FORMATS, order_records, read_records, read_table
from .replies import refusal
from .shop import BY_TIME, ORDERS, counting

DECOMPRESS = {"gzip": gzip.decompress, "zstd": lambda data: zstandard.ZstdDecompressor().stream_reader(data).read()}


def export(client, sql, query, headers=None):
    return client.request("GET", f"/query/{client.submit(sql, 1)['requestId']}/export?{query}", headers=headers)


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("offset", [0, 290, ORDERS])
def test_an_export_reads_back_as_the_result(api, shop, format_, offset):
    reply = export(api, BY_TIME, f"format={format_}&offset={offset}")
    assert reply.headers["Content-Disposition"].startswith("attachment; filename=")
    assert read_records(format_, reply.body) == order_records(format_, shop.answer(BY_TIME)[offset:])


@pytest.mark.parametrize("format_", ["parquet", "arrow"])
def test_typed_formats_have_types_and_distinct_names(api, format_):
    sql = "SELECT o.id, r.id, total, note, scan FROM orders o JOIN receipts r ON r.id = o.id ORDER BY 1"
    table = read_table(format_, export(api, sql, f"format={format_}").body)
    types = {"id": "int64", "id_2": "int64", "total": "double", "note": "string", "scan": "binary"}
    assert {field.name: str(field.type) for field in table.schema} == types
    assert table["scan"].to_pylist() == [b"\0\1", b"\0\2", b"\0\3"]


def test_only_csv_safe_defuses_formulas(api):
    sql = "SELECT note, -id AS id FROM orders WHERE id = 6"
    assert read_records("csv", export(api, sql, "").body) == [{"note": "=1+1", "id": "-6"}]
    assert read_records("csv", export(api, sql, "format=csv-safe").body) == [{"note": "'=1+1", "id": "-6"}]


@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_an_export_of_a_running_query_has_every_row(api, format_):
    result = api.post("/query/sql", {"sql": counting(30_000)}, getCursor="true", numRows=1, wait="false")["requestId"]
    reply = api.request("GET", f"/query/{result}/export?format={format_}")
    assert [record["i"] for record in read_records(format_, reply.body)] == list(range(1, 30_001))


def test_an_unknown_format_is_told_the_known_ones(api):
    assert "parquet" in refusal(export(api, BY_TIME, "format=xlsx"), 400)


@pytest.mark.parametrize("encoding", DECOMPRESS)
def test_replies_and_exports_are_compressed_on_request(api, shop, encoding):
    headers, decompress = {"Accept-Encoding": encoding}, DECOMPRESS[encoding]
    reply, file = api.request("POST", "/query/sql", {"sql": BY_TIME}, headers), export(api, BY_TIME, "", headers)
    assert reply.headers["Content-Encoding"] == file.headers["Content-Encoding"] == encoding
    assert rows(json.loads(decompress(reply.body))) == shop.answer(BY_TIME)
    assert read_records("csv", decompress(file.body)) == order_records("csv", shop.answer(BY_TIME))
