"""What the PostgreSQL and MariaDB servers have in common."""

from typing import Any

from .database import Database
from .process import Process, free_port


class DatabaseServer(Process):
    """A server with a superuser that needs no password. Its `Database`s reconnect after a restart."""

    admin_database: str

    def __init__(self) -> None:
        super().__init__(unprivileged=True)
        self.port = free_port()
        self._databases: dict[str, Database] = {}

    def url(self, database: str, *, port: int | None = None, user: str | None = None) -> str:
        """The database's shard URL. `port` may be a relay's, and `user` may be `name:password`."""
        raise NotImplementedError

    def connect(self, database: str, *, port: int | None = None) -> Any:
        """A new autocommit connection, which the caller closes."""
        raise NotImplementedError

    @property
    def admin(self) -> Database:
        return self.database(self.admin_database)

    def database(self, name: str) -> Database:
        if name not in self._databases:
            self._databases[name] = Database(name, self.url(name), lambda: self.connect(name))
        return self._databases[name]

    def create_database(self, name: str, options: str = "") -> Database:
        self.admin.run(f"CREATE DATABASE {name} {options}")
        return self.database(name)

    def stop(self, timeout_s: float = 15) -> None:
        self._disconnect()
        super().stop(timeout_s)

    def kill(self) -> None:
        super().kill()
        self._disconnect()

    def _disconnect(self) -> None:
        for database in self._databases.values():
            database.disconnect()
