"""Vitess's gateway and tablets in one process, before the shards' own databases."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pymysql

from harness import HOST, Process, free_port

from ..cluster import Cluster
from ..measure import Rows, median_ms
from .pager import Case, Pager
from .riffle import after_writes

KEYSPACE = "shop"
# Reads never route by the vindex, so it need not be the real placement.
VSCHEMA = {
    "sharded": True,
    "vindexes": {"hash": {"type": "hash"}},
    "tables": {"orders": {"column_vindexes": [{"column": "id", "name": "hash"}]}},
}
MOST_OLTP_ROWS = 10_000


class Vtcombo(Process):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(env={"VTDATAROOT": "."}, unprivileged=True)
        self._cluster = cluster
        self.port = free_port()

    def prepare(self) -> None:
        built = subprocess.check_output([Path(__file__).parents[1] / "install-vitess"], text=True).strip()
        # Another user may not be able to reach the checkout.
        shutil.copy(built, self.dir / "vtcombo")
        (self.dir / KEYSPACE).mkdir()
        self.write_file(f"{KEYSPACE}/vschema.json", json.dumps(VSCHEMA))

    def command(self) -> list[str | Path]:
        count = len(self._cluster.shards)
        bounds = ["", *(f"{256 * index // count:02x}" for index in range(1, count)), ""]
        shards = [
            {"name": f"{bounds[index]}-{bounds[index + 1]}", "dbNameOverride": shard.name}
            for index, shard in enumerate(self._cluster.shards)
        ]
        flags = {
            "json-topo": json.dumps({"keyspaces": [{"name": KEYSPACE, "shards": shards, "replicaCount": 1}]}),
            "schema-dir": self.dir,
            # Given a host, its other tablets would try to replicate.
            "db-socket": self._cluster.server.dir / "socket",
            **{f"db-{role}-user": "root" for role in ("app", "dba", "allprivs", "filtered", "repl")},
            "tablet-hostname": HOST,
            "tablet-types-to-wait": "PRIMARY",
            "bind-address": HOST,
            "port": free_port(),
            "mysql-server-bind-address": HOST,
            "mysql-server-port": self.port,
            "mysql-auth-server-impl": "none",
        }
        return [self.dir / "vtcombo", *(f"--{name}={value}" for name, value in flags.items())]

    def connect(self) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(host=HOST, port=self.port, database=KEYSPACE, autocommit=True)

    def is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                connection.query("SELECT id FROM orders LIMIT 1")
        except pymysql.Error:
            return False
        return True


@contextmanager
def vitess(case: Case) -> Iterator[Pager]:
    with Vtcombo(case.cluster) as server, closing(server.connect()) as connection, connection.cursor() as cursor:

        def page(offset: int) -> Rows:
            cursor.execute(case.query.page_sql(offset))
            return list(cursor.fetchall())

        def pager(offset: int) -> float:
            cursor.execute(f"SET workload = {'oltp' if 2 * offset < MOST_OLTP_ROWS else 'olap'}")
            page(0)
            return median_ms(after_writes(case, lambda: page(offset), case.reference.page(offset)), case.limits)

        yield pager
        server.kill()
