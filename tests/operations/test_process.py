"""The broker as a process: overload, draining, logs and metrics."""

import json
import signal
import socket

from harness import HOST, Relay, Riffle, rows, wait_until
from harness.metrics import metric

from .shop import ANSWER, ENDLESS_SQL, LAYOUT, SHORT_ANSWER, SHORT_SQL, SQL, assert_serves, failure, urls
from .watch import assert_no_leak, assert_statements_end, endless_statements


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def hold_in_flight(relay, start):
    """Starts a request for every row, and stalls it in the middle of them."""
    stall_at = relay.reply_bytes + 500_000
    relay.stall(after_bytes=500_000)
    started = start()
    wait_until(lambda: relay.reply_bytes >= stall_at, "the rows to flow")
    return started


def test_past_the_concurrency_limit_a_query_gets_429(postgres, background):
    with (
        Relay(postgres.port) as relay,
        Riffle.serve(urls(postgres, port=relay.port), {"riffle.query.maxConcurrent": 1}) as broker,
    ):
        admitted = hold_in_flight(relay, lambda: background.submit(broker.client.sql, SQL))
        for path in ("/query/sql", "/query/page"):
            reply = broker.client.request("POST", path, {"sql": SHORT_SQL})
            assert reply.status == 429
            assert "riffle.query.maxConcurrent" in reply.text
            assert "Retry-After" in reply.headers
        assert broker.client.request("GET", "/health/ready").status == 200
        relay.resume()
        assert rows(admitted.result(60)) == ANSWER
        assert_serves(broker.client)


def test_requests_queue_for_a_bounded_pool(server, background):
    with Relay(server.port) as relay, Riffle.serve(urls(server, port=relay.port), {"riffle.pool.size": 2}) as broker:
        for reply in background.map(broker.client.sql, [SHORT_SQL] * 64):
            assert rows(reply) == SHORT_ANSWER
        assert relay.open_connections <= 2 * (2 + 2)
        assert_no_leak(broker, server)


def test_while_draining_it_is_alive_and_serves_but_is_not_ready(sqlite_urls):
    with Riffle.serve(sqlite_urls, {"riffle.shutdown.delay": "1h"}) as broker:
        broker.send_signal(signal.SIGTERM)
        wait_until(lambda: broker.client.request("GET", "/health/ready").status == 503, "readiness to end")
        assert broker.client.request("GET", "/health").status == 503
        assert broker.client.request("GET", "/health/live").status == 200
        assert_serves(broker.client)
        broker.send_signal(signal.SIGTERM)
        assert broker.wait() == 0


def test_sigterm_lets_a_running_request_finish(postgres, background):
    with Relay(postgres.port) as relay, Riffle.serve(urls(postgres, port=relay.port)) as broker:
        running = hold_in_flight(relay, lambda: background.submit(broker.client.sql, SQL))
        broker.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(broker.port), "the listener to close")
        relay.resume()
        assert rows(running.result(60)) == ANSWER
        assert broker.wait() == 0


def test_sigterm_lets_a_result_be_stored(postgres, file_store):
    with Relay(postgres.port) as relay, Riffle.serve(urls(postgres, port=relay.port), file_store) as broker:
        relay.stall(after_bytes=1_500_000)
        first = broker.client.post("/query/sql", {"sql": SQL}, getCursor="true", numRows=1, wait="false")
        assert first["complete"] is False
        broker.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(broker.port), "the listener to close")
        relay.resume()
        assert broker.wait() == 0
        broker.start()
        assert rows(broker.client.fetch(first["requestId"], 0, len(ANSWER))) == ANSWER


def test_statements_do_not_outlive_the_drain(server):
    with Riffle.serve(urls(server), {**LAYOUT, "riffle.shutdown.timeout": "200ms"}) as broker:
        broker.client.post("/query/sql", {"sql": ENDLESS_SQL}, getCursor="true", numRows=1, wait="false")
        wait_until(lambda: endless_statements(server), "the statements to run")
        broker.send_signal(signal.SIGTERM)
        assert broker.wait() == 0
        assert "riffle.shutdown.timeout" in broker.log()
    assert_statements_end(server)


def test_json_logs_carry_the_request_id(sqlite_urls):
    with Riffle.serve(sqlite_urls, {"riffle.log.format": "json"}) as broker:
        answered = broker.client.sql(SHORT_SQL)["requestId"]
        failed = broker.client.request("POST", "/query/page", {"sql": "SELECT * FROM missing"}).json()["requestId"]
        lines = [json.loads(line) for line in broker.log().splitlines()]
    [success], [error] = ([line for line in lines if wanted in json.dumps(line)] for wanted in (answered, failed))
    assert "/query/sql" in json.dumps(success)
    assert "missing" in json.dumps(error)


def test_metrics_count_requests_by_route_and_outcome(sqlite_urls):
    with Riffle.serve(sqlite_urls) as broker:
        client = broker.client
        result = client.submit(SHORT_SQL, 1)["requestId"]
        client.fetch(result, 1, 1)
        failure(client.page, "SELECT * FROM missing")
        assert metric(client, "riffle_requests_total", route="/responseStore/{id}/results", outcome="ok") == 1
        assert metric(client, "riffle_requests_total", route="/query/page", outcome="UnknownTable") == 1
        assert metric(client, "riffle_request_seconds_count", route="/query/sql") == 1
        for name in ("riffle_shard_trips_total", "riffle_shard_rows_total", "riffle_store_bytes"):
            assert metric(client, name) > 0, name
