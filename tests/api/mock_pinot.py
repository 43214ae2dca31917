"""A stand-in for a Pinot broker, with the habits of the real one that could lose rows."""

import json
import re
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import HOST

EVENTS = [[n, n % 4, f"it's {n}"] for n in range(1, 41)]
TYPES = {"id": "LONG", "kind": "INT", "name": "STRING"}


def answer(sql):
    """With no LIMIT there are 10 rows. OFFSET is ignored. Tied rows come in an order that depends on the LIMIT."""
    query, limit = re.fullmatch(r"(?is)(.*?)(?:\s+LIMIT (\d+))?(?:\s+OFFSET \d+)?", sql).groups("10")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE events (id, kind, name)")
        scattered = sorted(EVENTS, key=lambda event: event[0] * (int(limit) % 40 + 1) % 41)
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", scattered)
        try:
            cursor = database.execute(f"{query}\nLIMIT {limit}")
        except sqlite3.OperationalError as error:
            message = f"TableDoesNotExistError:\n{error}\n\tat org.apache.pinot.Broker.handle(Broker.java:1)"
            return {"exceptions": [{"errorCode": 190, "message": message}]}
        names = [column[0] for column in cursor.description]
        schema = {"columnNames": names, "columnDataTypes": [TYPES.get(name, "LONG") for name in names]}
        return {"resultTable": {"dataSchema": schema, "rows": cursor.fetchall()}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"database": self.headers["database"]})
        whole = {"exceptions": [], "numServersQueried": 2, "numServersResponded": 2} | answer(request["sql"])
        body = json.dumps(whole | self.server.overrides).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body[: len(body) - self.server.lost_bytes])

    def log_message(self, *_):
        """Keeps the test's output quiet."""


@contextmanager
def mock_pinot():
    """A server that keeps its `requests`. It lays `overrides` over each reply, and drops its last `lost_bytes`."""
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.requests, server.overrides, server.lost_bytes = [], {}, 0
        server.url = f"pinot://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
