"""PgBouncer in transaction mode, before one PostgreSQL server."""

import os
import shutil

import psycopg

from .postgres import Postgres
from .process import HOST, Command, Process, free_port


class PgBouncer(Process):
    """Shares `pool_size` server connections for each database among its clients, who all become `postgres`."""

    def __init__(self, server: Postgres, *, pool_size: int) -> None:
        super().__init__(unprivileged=True)
        self.server = server
        self.pool_size = pool_size
        self.port = free_port()

    def prepare(self) -> None:
        lines = [
            "[databases]",
            f"* = host={HOST} port={self.server.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {self.pool_size}",
            # Otherwise a client usually gets the same connection back, which would hide state left on it.
            "server_round_robin = 1",
        ]
        self.write_file("pgbouncer.ini", "\n".join(lines) + "\n")

    def command(self) -> Command:
        if program := shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
            return [program, "pgbouncer.ini"]
        raise FileNotFoundError("pgbouncer was not found: install it")

    def is_ready(self) -> bool:
        return psycopg.pq.PGconn.ping(self.url(self.server.admin_database).encode()) == psycopg.pq.Ping.OK

    def url(self, database: str) -> str:
        return self.server.url(database, port=self.port)
