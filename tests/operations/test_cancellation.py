"""A request that ends early takes its statements with it, on every engine."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness import HOST, Riffle, wait_until
from harness.database_server import DatabaseServer

from .shop import ENDLESS_SQL, LAYOUT, assert_serves, failure, urls
from .watch import assert_no_leak, assert_statements_end, endless_statements, spinning_threads, stored_files


@dataclass
class Scene:
    broker: Riffle
    server: DatabaseServer | None

    def running(self):
        return endless_statements(self.server) if self.server else spinning_threads(self.broker)

    def wait_for_statements(self):
        wait_until(lambda: self.running() >= 2, "both shards' statements to run")

    def assert_cancelled(self):
        if self.server:
            assert_statements_end(self.server)
        else:
            wait_until(lambda: not self.running(), "the statements to end")
        assert_serves(self.broker.client)
        assert self.broker.client.get("/responseStore") == []
        if self.server:
            assert_no_leak(self.broker, self.server)


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def scene(request, sqlite_urls, file_store, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    # With one connection for each shard, one that is not given back blocks the next request.
    settings = {**LAYOUT, **file_store, "riffle.pool.size": 1}
    with Riffle.serve(urls(server) if server else sqlite_urls, settings) as broker:
        yield Scene(broker, server)
        wait_until(lambda: not stored_files(tmp_path), "the store to be empty")


def test_a_timeout(scene):
    status, code, message = failure(scene.broker.client.page, ENDLESS_SQL, offset=19_500, queryOptions="timeoutMs=700")
    assert (status, code) == (408, 250)
    assert "timeoutMs" in message
    scene.assert_cancelled()


@pytest.mark.parametrize("path", ["/query/sql", "/query/sql?getCursor=true"])
def test_a_client_that_hangs_up(scene, path):
    with closing(http.client.HTTPConnection(HOST, scene.broker.port)) as connection:
        connection.request("POST", path, json.dumps({"sql": ENDLESS_SQL}), {"Content-Type": "application/json"})
        scene.wait_for_statements()
    scene.assert_cancelled()


def test_deleting_an_unfinished_result(scene, background):
    client = scene.broker.client
    first = client.post("/query/sql", {"sql": ENDLESS_SQL}, getCursor="true", numRows=1, wait="false")
    assert first["complete"] is False
    waiting = background.submit(failure, client.fetch, first["requestId"], 19_500, 10)
    scene.wait_for_statements()
    assert client.request("DELETE", f"/responseStore/{first['requestId']}").status == 200
    assert waiting.result(30)[0] in (404, 503)
    scene.assert_cancelled()
