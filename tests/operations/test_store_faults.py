"""Brokers that share a store, when one of them or the store fails."""

import http.client
import sys

import pytest

from harness import HOST, Client, Process, Relay, Riffle, free_port, rows, wait_until

from .shop import ANSWER, ENDLESS_SQL, LAYOUT, SHORT_SQL, SQL, assert_serves, failure
from .watch import stored_files


class S3(Process):
    """moto, which takes any keys."""

    def __init__(self):
        super().__init__()
        self.port = free_port()

    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(self.port)]

    def is_ready(self):
        try:
            with Client(self.port) as client:
                return client.request("PUT", "/results").status == 200
        except OSError:
            return False


@pytest.fixture(scope="module")
def s3():
    with S3() as server:
        yield server


@pytest.fixture
def relay(s3):
    with Relay(s3.port) as relay:
        yield relay


@pytest.fixture
def s3_store(relay, tmp_path):
    place = {"data.dir": f"s3://results/{tmp_path.name}", "endpoint": f"http://{HOST}:{relay.port}"}
    options = {**place, "region": "us-east-1", "accessKey": "dummy", "secretKey": "dummy"}
    return {
        "pinot.broker.pagination.protocol": "s3",
        "riffle.store.timeout": "3s",
        **{f"pinot.broker.pagination.s3.{key}": value for key, value in options.items()},
    }


@pytest.mark.parametrize("fault", ["refusing", "stalled"])
def test_while_the_store_is_down_only_stored_results_fail(sqlite_urls, s3_store, relay, background, fault):
    with Riffle.serve(sqlite_urls, s3_store) as broker:
        client = broker.client
        result = client.submit(SQL, 1)["requestId"]
        if fault == "refusing":
            relay.refusing = True
            relay.cut()
        else:
            relay.stall()
        requests = [(client.fetch, result, 15_000, 10), (client.submit, SHORT_SQL, 1), (client.get, "/responseStore")]
        for _, code, message in background.map(lambda request: failure(*request), requests):
            assert code == 427
            assert "result store" in message
        assert_serves(client)
        relay.resume()
        assert rows(client.fetch(result, 15_000, 10)) == ANSWER[15_000:15_010]
        assert [listed["requestId"] for listed in client.get("/responseStore")] == [result]


def test_a_broker_does_not_start_without_its_store(sqlite_urls, s3_store, relay):
    relay.refusing = True
    with pytest.raises(RuntimeError, match="result store"), Riffle.serve(sqlite_urls, s3_store):
        pass


def test_an_export_of_a_damaged_result_is_cut_off(sqlite_urls, file_store, tmp_path):
    with Riffle.serve(sqlite_urls, file_store) as broker:
        result = broker.client.submit("SELECT id, hex(randomblob(400)) FROM orders ORDER BY id", 1)["requestId"]
        max(tmp_path.rglob("segment-*")).unlink()
        with pytest.raises(http.client.IncompleteRead):
            broker.client.request("GET", f"/query/{result}/export")


def test_a_broker_killed_mid_write_leaves_no_result(sqlite_urls, file_store, tmp_path):
    settings = {**LAYOUT, **file_store}
    with Riffle.serve(sqlite_urls, settings) as writer, Riffle.serve(sqlite_urls, settings) as other:
        finished = writer.client.submit(SQL, 1)["requestId"]
        kept = stored_files(tmp_path)
        # Enough rows for a whole segment to be written before the query gets stuck.
        wide = ENDLESS_SQL.replace("id, note", "id, hex(randomblob(400))")
        lost = writer.client.post("/query/sql", {"sql": wide}, getCursor="true", numRows=1, wait="false")["requestId"]
        wait_until(lambda: any(tmp_path.glob(f"*/{lost}/segment-*")), "a segment to be written", timeout_s=60)
        writer.kill()

        unfinished = other.client.request("GET", f"/responseStore/{lost}/results")
        assert unfinished.status == 503
        assert "Retry-After" in unfinished.headers
        assert rows(other.client.fetch(finished, 0, len(ANSWER))) == ANSWER

        writer.start()
        assert failure(writer.client.fetch, lost, 0, 1)[0] == 404
        assert writer.client.request("DELETE", "/responseStore").status == 200
        assert stored_files(tmp_path) == kept


@pytest.mark.parametrize("store", ["file_store", "s3_store"])
def test_two_brokers_sweep_at_once(request, sqlite_urls, background, store):
    settings = {**request.getfixturevalue(store), "riffle.store.timeout": "30s"}
    lasting = {**settings, "pinot.broker.pagination.expiration": "2d"}
    with Riffle.serve(sqlite_urls, settings) as one, Riffle.serve(sqlite_urls, lasting) as other:
        clients = [one.client, other.client]
        doomed = [one.client.submit(SHORT_SQL, 1) for _ in range(12)]
        kept = other.client.submit(SQL, 1)["requestId"]
        sweep = f"/responseStore?expiredBefore={doomed[-1]['expirationTimeMs'] + 1}"
        sweeps = list(background.map(lambda client: client.request("DELETE", sweep), clients * 2))
        assert [reply.status for reply in sweeps] == [200] * 4
        for client in clients:
            assert [listed["requestId"] for listed in client.get("/responseStore")] == [kept]
            assert failure(client.fetch, doomed[0]["requestId"], 0, 1)[0] == 404
            assert rows(client.fetch(kept, 19_990, 100)) == ANSWER[19_990:]
