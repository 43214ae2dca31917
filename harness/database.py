"""One database on a server, reached through its engine's own driver."""

from collections.abc import Callable, Sequence
from typing import Any

Row = tuple[Any, ...]


class Database:
    """Keeps one autocommit connection, opened on first use. Use it from one thread at a time."""

    def __init__(self, name: str, url: str, connect: Callable[[], Any]) -> None:
        self.name = name
        self.url = url
        self.connect = connect
        self._connection: Any = None

    @property
    def connection(self) -> Any:
        """The driver's connection, for what `run` cannot do, such as COPY."""
        if self._connection is None:
            self._connection = self.connect()
        return self._connection

    def run(self, sql: str, params: Sequence[object] | None = None) -> list[Row]:
        """Runs a statement, with `%s` for each parameter, and returns its rows if it has any."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall()) if cursor.description else []

    def value(self, sql: str, params: Sequence[object] | None = None) -> Any:
        """The only cell of the only row."""
        [(cell,)] = self.run(sql, params)
        return cell

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
