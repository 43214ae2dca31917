"""Asks a database through its own driver, and writes the answer as a reply of Riffle's should have it."""

import re
import sqlite3
from dataclasses import dataclass
from functools import cache

import psycopg
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG


@dataclass
class Answer:
    names: list
    rows: list
    # Known only on PostgreSQL.
    types: list | None = None


class Rejected(Exception):
    """The database does not accept the query."""


class SqliteFile:
    def __init__(self, path):
        self.name, self.url = path.stem, f"sqlite:{path}"
        self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")

    def run(self, sql):
        return self.connection.execute(sql).fetchall()


def ask(engine, database, sql, params=()):
    try:
        return {"sqlite": _ask_sqlite, "postgres": _ask_postgres, "mysql": _ask_mysql}[engine](database, sql, params)
    except (sqlite3.Error, pymysql.Error) as error:
        raise Rejected(f"{error}: {sql}") from None


def _ask_sqlite(database, sql, params):
    cursor = database.connection.execute(sql, params)
    rows = [[cell.hex() if isinstance(cell, bytes) else _finite(cell) for cell in row] for row in cursor]
    return Answer([column[0] for column in cursor.description], rows)


def _ask_postgres(database, sql, params):
    texts = [None if param is None else str(param).encode() for param in params]
    result = database.connection.pgconn.exec_params(sql.encode(), texts)
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise Rejected(f"{result.error_message.decode()}: {sql}")
    columns = range(result.nfields)
    types = [_postgres_type(database, result.ftype(at), result.fmod(at)) for at in columns]

    def cell(row, at):
        text = result.get_value(row, at)
        return None if text is None else _postgres_cell(text.decode(), types[at])

    rows = [[cell(row, at) for at in columns] for row in range(result.ntuples)]
    return Answer([result.fname(at).decode() for at in columns], rows, types)


@cache
def _postgres_type(database, oid, modifier):
    return database.value("SELECT format_type(%s, %s)", [oid, modifier])


def _postgres_cell(text, type_name):
    if type_name.endswith("[]"):
        items = re.findall(r'"(?:[^"\\]|\\.)*"|[^,]+', text[1:-1])
        unquoted = [re.sub(r"\\(.)", r"\1", item[1:-1]) if item[0] == '"' else item for item in items]
        pairs = zip(items, unquoted, strict=True)
        return [None if item == "NULL" else _postgres_cell(value, type_name[:-2]) for item, value in pairs]
    if type_name in ("smallint", "integer", "bigint", "oid"):
        return int(text)
    if type_name in ("real", "double precision"):
        return text if text in ("NaN", "Infinity", "-Infinity") else float(text)
    if type_name == "boolean":
        return text == "t"
    if type_name == "bytea":
        return text[2:]
    return _timestamp(text.replace("+00", "")) if type_name.startswith("timestamp") else text


def _ask_mysql(database, sql, params):
    connection = database.connection
    literals = map(connection.escape, params)
    decoders, connection.decoders = connection.decoders, {}
    try:
        with connection.cursor() as cursor:
            cursor.execute(re.sub(r"\?", lambda _: next(literals), sql) if params else sql)
            # Only here does the driver say which integers are unsigned.
            fields = cursor._result.fields
            rows = [list(map(_mysql_cell, row, fields)) for row in cursor]
    finally:
        connection.decoders = decoders
    return Answer([field.name for field in fields], rows)


def _mysql_cell(text, field):
    if text is None:
        return None
    match field.type_code:
        case FIELD_TYPE.LONGLONG if field.flags & FLAG.UNSIGNED:
            return text
        case FIELD_TYPE.TINY | FIELD_TYPE.SHORT | FIELD_TYPE.INT24 | FIELD_TYPE.LONG | FIELD_TYPE.LONGLONG:
            return int(text)
        case FIELD_TYPE.YEAR:
            return int(text)
        case FIELD_TYPE.FLOAT | FIELD_TYPE.DOUBLE:
            return float(text)
        case FIELD_TYPE.DATETIME | FIELD_TYPE.TIMESTAMP:
            return _timestamp(text)
    return text.hex() if isinstance(text, bytes) else text


def _timestamp(text):
    return re.sub(r"(:\d\d:\d\d)(?:\.(\d*?)0*)?(?=$| BC)", lambda found: f"{found[1]}.{found[2] or 0}", text)


def _finite(cell):
    return {float("inf"): "Infinity", float("-inf"): "-Infinity"}.get(cell, cell)
