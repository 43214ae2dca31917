"""Reads each export format with a library that is not Riffle's."""

import csv
import io
import json

import pyarrow.ipc
import pyarrow.parquet

FORMATS = ["csv", "jsonl", "parquet", "arrow"]


def read_table(format_, data):
    return (
        pyarrow.parquet.read_table(io.BytesIO(data))
        if format_ == "parquet"
        else pyarrow.ipc.open_stream(data).read_all()
    )


def read_records(format_, data):
    if format_ == "csv":
        return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    if format_ == "jsonl":
        return [json.loads(line) for line in data.splitlines()]
    return read_table(format_, data).to_pylist()


def order_records(format_, rows):
    """What `read_records` should give for these rows of `orders`."""
    if format_ == "csv":
        rows = [["" if cell is None else str(cell) for cell in row] for row in rows]
    return [dict(zip(("id", "created_at", "status", "total", "note"), row, strict=True)) for row in rows]
