"""A JSON client that keeps its HTTP connection open, so that timings leave out the handshake."""

import http.client
import json
import select
import ssl
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from .process import HOST

Json = Any


class RequestFailed(Exception):
    """A reply whose status is not 200, or that carries exceptions."""

    def __init__(self, reply: "Reply") -> None:
        super().__init__(f"status {reply.status}: {reply.text[:1000]}")
        self.reply = reply


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Json:
        return json.loads(self.body)

    def checked(self) -> Json:
        """The JSON of a successful reply. Any other raises `RequestFailed`."""
        if self.status != 200:
            raise RequestFailed(self)
        document = self.json()
        if isinstance(document, dict) and document.get("exceptions"):
            raise RequestFailed(self)
        return document


def rows(document: Json) -> list[list[Any]]:
    """The rows of a query reply."""
    return list(document["resultTable"]["rows"])


class Client:
    """Talks to a loopback port, with one connection for each thread that uses it. It never repeats a request."""

    def __init__(
        self,
        port: int,
        *,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        timeout_s: float = 120,
    ) -> None:
        self.port = port
        self.headers = dict(headers or {})
        self.tls = tls
        self.timeout_s = timeout_s
        self._connections: dict[int, http.client.HTTPConnection] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. A later request opens a new one."""
        while self._connections:
            self._connections.popitem()[1].close()

    def request(self, method: str, path: str, body: Json = None, headers: Mapping[str, str] | None = None) -> Reply:
        """Sends `body` as JSON, or as it is if it is bytes, and returns the reply whatever its status."""
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        content_type = {} if payload is None else {"Content-Type": "application/json"}
        connection = self._connection()
        try:
            connection.request(method, path, payload, {**content_type, **self.headers, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        except BaseException:
            connection.close()
            raise

    def get(self, path: str, **query: object) -> Json:
        return self.request("GET", _with_query(path, query)).checked()

    def post(self, path: str, body: Json, **query: object) -> Json:
        return self.request("POST", _with_query(path, query), body).checked()

    def sql(self, sql: str, **fields: Json) -> Json:
        """The whole answer. `fields` are those of the request body, such as `params`."""
        return self.post("/query/sql", {"sql": sql, **fields})

    def page(self, sql: str, **fields: Json) -> Json:
        """A live page. `fields` are those of the request body, such as `numRows` and `after`."""
        return self.post("/query/page", {"sql": sql, **fields})

    def submit(self, sql: str, num_rows: int, *, wait: bool = True, **fields: Json) -> Json:
        """Stores a result, and returns its first page."""
        haste = {} if wait else {"wait": "false"}
        return self.post("/query/sql", {"sql": sql, **fields}, getCursor="true", numRows=num_rows, **haste)

    def fetch(self, request_id: str, offset: int, num_rows: int) -> Json:
        """A page of a stored result."""
        return self.get(f"/responseStore/{request_id}/results", offset=offset, numRows=num_rows)

    def _connection(self) -> http.client.HTTPConnection:
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = (
                http.client.HTTPSConnection(HOST, self.port, timeout=self.timeout_s, context=self.tls)
                if self.tls
                else http.client.HTTPConnection(HOST, self.port, timeout=self.timeout_s)
            )
        connection = self._connections[thread]
        if connection.sock and _is_readable(connection.sock.fileno()):
            # An idle connection has something to read only when the server has closed it.
            connection.close()
        return connection


def _is_readable(fd: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(0))


def _with_query(path: str, query: Mapping[str, object]) -> str:
    return f"{path}?{urlencode(query)}" if query else path
