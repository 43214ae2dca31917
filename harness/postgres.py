"""A PostgreSQL server of its own."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import psycopg
from psycopg.rows import TupleRow

from .database_server import DatabaseServer
from .process import HOST, Command, wait_until

DEFAULT_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": 300,
    "fsync": "off",
    "timezone": "UTC",
    # System V and POSIX segments would outlive a killed server.
    "dynamic_shared_memory_type": "mmap",
}


class Postgres(DatabaseServer):
    """UTF-8 with the C collation, and the superuser `postgres`.

    `settings` are server parameters. `bin_dir` defaults to `$PG_BIN`, then to the newest version installed.
    `hba` lines go before the one that trusts everybody. `files` are written to the data directory, where the
    server looks for `server.crt` and `server.key`.
    """

    admin_database = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        bin_dir: Path | str | None = None,
        hba: Sequence[str] = (),
        files: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self.bin_dir = Path(bin_dir or os.environ.get("PG_BIN") or _installed_bin_dir())
        trusted = [f"host {database} all {HOST}/32 trust\n" for database in ("all", "replication")]
        self._files = {"pg_hba.conf": "\n".join([*hba, *trusted]), **(files or {})}

    def prepare(self) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run_tool([self.bin_dir / "initdb", "--pgdata=data", *options])
        for name, text in self._files.items():
            self.write_file(f"data/{name}", text)

    def command(self) -> Command:
        settings = {**self.settings, "port": self.port}
        return [self.bin_dir / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def is_ready(self) -> bool:
        return psycopg.pq.PGconn.ping(self.url(self.admin_database).encode()) == psycopg.pq.Ping.OK

    def url(self, database: str, *, port: int | None = None, user: str | None = None) -> str:
        return f"postgres://{user or 'postgres'}@{HOST}:{port or self.port}/{database}"

    def connect(self, database: str, *, port: int | None = None) -> psycopg.Connection[TupleRow]:
        return psycopg.connect(self.url(database, port=port), autocommit=True)


class Standby(Postgres):
    """A streaming copy of `primary`."""

    def __init__(self, primary: Postgres, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(settings, bin_dir=primary.bin_dir)
        self._source = primary.url(primary.admin_database)

    def prepare(self) -> None:
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", f"--dbname={self._source}"]
        self.run_tool([self.bin_dir / "pg_basebackup", "--pgdata=data", *options])

    def follow(self, is_following: bool) -> None:
        """Loses its primary, or finds it again. Either way it has replayed all that it received."""
        self.admin.run(f"ALTER SYSTEM SET primary_conninfo = '{self._source if is_following else ''}'")
        self.admin.run("SELECT pg_reload_conf()")
        receivers = "SELECT count(*) FROM pg_stat_wal_receiver"
        wait_until(lambda: self.admin.value(receivers) == is_following, "the standby's receiver")


def _installed_bin_dir() -> Path:
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda initdb: float(initdb.parents[1].name)).parent
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    raise FileNotFoundError("PostgreSQL's initdb was not found: install the server, or set PG_BIN")
