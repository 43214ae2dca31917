"""A MariaDB or MySQL server of its own."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import pymysql

from .database_server import DatabaseServer
from .process import HOST, Command

DEFAULT_SETTINGS = {
    "bind-address": HOST,
    "skip-name-resolve": "ON",
    "max-connections": 600,
    "character-set-server": "utf8mb4",
    "default-time-zone": "+00:00",
    "innodb-flush-log-at-trx-commit": 2,
}


class MariaDb(DatabaseServer):
    """utf8mb4, with the superuser `root`.

    `settings` are `mariadbd` options without their dashes. `files` are written to `dir`, and a setting names one
    as `../NAME`. If `mysql_bin` or `$MYSQL_BIN` names a directory, MySQL's `mysqld` from there runs instead.
    """

    admin_database = "mysql"

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        files: Mapping[str, str] | None = None,
        mysql_bin: str | None = None,
    ) -> None:
        super().__init__()
        self.settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self._files = files or {}
        mysql_bin = mysql_bin or os.environ.get("MYSQL_BIN")
        self._mysqld = Path(mysql_bin, "mysqld") if mysql_bin else None
        if self._mysqld:
            # Its second protocol would listen on a fixed port of every address.
            self.settings["mysqlx"] = "OFF"
            # It may be installed in root's home, from where nobody else could start it.
            self.changes_user = True

    def prepare(self) -> None:
        if self._mysqld:
            # Names are not resolved, so its root@localhost cannot connect over TCP.
            root = f"CREATE USER root@'{HOST}';\nGRANT ALL ON *.* TO root@'{HOST}' WITH GRANT OPTION;\n"
            options = ["--initialize-insecure", f"--init-file={self.write_file('root.sql', root)}"]
            self.run_tool([self._mysqld, *self._location(), *options])
        else:
            options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
            self.run_tool([mariadb_program("mariadb-install-db"), *self._location(), *options])
        for name, text in self._files.items():
            self.write_file(name, text)

    def command(self) -> Command:
        settings = {**self.settings, "port": self.port, "socket": self.dir / "socket"}
        return [
            self._mysqld or mariadb_program("mariadbd"),
            *self._location(),
            *(f"--{name}={value}" for name, value in settings.items()),
        ]

    def is_ready(self) -> bool:
        try:
            self.connect(self.admin_database).close()
        except pymysql.OperationalError:
            return False
        return True

    def url(self, database: str, *, port: int | None = None, user: str | None = None) -> str:
        return f"mysql://{user or 'root'}@{HOST}:{port or self.port}/{database}"

    def connect(self, database: str, *, port: int | None = None) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(host=HOST, port=port or self.port, user="root", database=database, autocommit=True)

    def _location(self) -> list[str]:
        user = [f"--user={self._account.pw_name}"] if self._account and self.changes_user else []
        return ["--no-defaults", f"--datadir={self.dir / 'data'}", f"--tmpdir={self.dir}", *user]


class LoggingMariaDb(MariaDb):
    """Keeps a binary log with GTIDs. With a `primary`, it is that server's replica."""

    def __init__(self, primary: MariaDb | None = None) -> None:
        super().__init__({"log-bin": "binlog", "sync-binlog": 0, "innodb-buffer-pool-size": "32M"})
        self.settings["server-id"] = self.port
        if self._mysqld:
            self.settings |= {"gtid-mode": "ON", "enforce-gtid-consistency": "ON"}
        self._primary = primary

    def __enter__(self) -> Self:
        super().__enter__()
        if self._primary:
            place = f"SOURCE_HOST = '{HOST}', SOURCE_PORT = {self._primary.port}, SOURCE_USER = 'root'"
            self.admin.run(
                f"CHANGE REPLICATION SOURCE TO {place}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
                if self._mysqld
                else f"CHANGE MASTER TO {place.replace('SOURCE', 'MASTER')}, MASTER_USE_GTID = slave_pos"
            )
            self.follow(True)
        return self

    def follow(self, is_following: bool) -> None:
        self.admin.run("START REPLICA" if is_following else "STOP REPLICA IO_THREAD")


def mariadb_program(name: str) -> str:
    # Debian keeps the server in /usr/sbin, which only root's PATH has.
    if path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return path
    raise FileNotFoundError(f"{name} was not found: install the MariaDB server")
