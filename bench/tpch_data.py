"""Loads TPC-H data into one PostgreSQL database, and spreads it over shards."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import Database, Postgres

from .cluster import Cluster, in_parallel

SHARDS = 4
SQL_DIR = Path(__file__).parent / "sql"
TABLES = ["region", "nation", "supplier", "part", "partsupp", "customer", "orders", "lineitem"]

Layout = Mapping[str, tuple[str, str]]
"""For each table that is not replicated, the setting that places its rows, and that setting's value."""

_BY_CUSTOMER: Layout = {
    "customer": ("shardKey", "c_custkey"),
    "orders": ("shardKey", "o_custkey"),
    "lineitem": ("parent", "l_orderkey:orders.o_orderkey"),
}
LAYOUTS: Mapping[str, Layout] = {
    "by-customer": _BY_CUSTOMER,
    "spread": {
        **_BY_CUSTOMER,
        "supplier": ("shardKey", "s_suppkey"),
        "part": ("shardKey", "p_partkey"),
        "partsupp": ("shardKey", "ps_partkey"),
    },
}


def riffle_settings(layout: Layout) -> dict[str, str]:
    placements = {table: layout.get(table, ("replicated", "true")) for table in TABLES}
    return {f"riffle.table.{table}.{setting}": value for table, (setting, value) in placements.items()}


def load_tpch(server: Postgres, scale: float, layout: Layout) -> Cluster:
    whole = server.create_database("whole")
    shards = [server.create_database(f"shard_{index}") for index in range(SHARDS)]
    in_parallel(lambda database: database.run((SQL_DIR / "tpch_tables.sql").read_text()), [whole, *shards])
    _generate(whole, scale)
    for index, shard in enumerate(shards):
        for table in TABLES:
            _copy(whole, f"SELECT * FROM {table} WHERE {_is_on_shard(layout, table, index)}", shard, table)
    in_parallel(lambda database: database.run("VACUUM ANALYZE"), [whole, *shards])
    return Cluster(server, whole, shards, server.port)


def _generate(database: Database, scale: float) -> None:
    with tempfile.TemporaryDirectory(prefix="riffle-tpch-") as folder:
        subprocess.run(["tpchgen-cli", "csv", "--quiet", f"--scale-factor={scale}", "-o", folder], check=True)
        for table in TABLES:
            with (
                Path(folder, f"{table}.csv").open("rb") as file,
                database.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as sink,
            ):
                while block := file.read(2**20):
                    sink.write(block)


def _is_on_shard(layout: Layout, table: str, index: int) -> str:
    if table not in layout:
        return "true"
    setting, value = layout[table]
    if setting == "shardKey":
        return f"(hashint8({value}) & 2147483647) % {SHARDS} = {index}"
    column, reference = value.split(":")
    parent, parent_column = reference.split(".")
    return f"{column} IN (SELECT {parent_column} FROM {parent} WHERE {_is_on_shard(layout, parent, index)})"


def _copy(source: Database, sql: str, target: Database, table: str) -> None:
    with (
        source.connection.cursor().copy(f"COPY ({sql}) TO STDOUT") as lines,
        target.connection.cursor().copy(f"COPY {table} FROM STDIN") as sink,
    ):
        for line in lines:
            sink.write(line)
