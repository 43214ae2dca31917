"""A shard that fails makes a request fail. It never shortens an answer, and the next request works."""

import pytest

from harness import Relay, Riffle, rows, wait_until

from .shop import ANSWER, ORDERS, SQL, assert_serves, failure, held_by
from .watch import assert_no_leak, stored_files

MID_STREAM_BYTES = 400_000


@pytest.fixture
def relay(server):
    """The network between the broker and the shard `west`."""
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture
def broker(server, relay, file_store):
    shards = [f"east={server.url('east')}", f"west={server.url('west', port=relay.port)}"]
    with Riffle.serve(shards, {**file_store, "riffle.pool.connectTimeout": "2s"}) as broker:
        assert_serves(broker.client)
        yield broker
        relay.resume()
        assert_serves(broker.client)
        assert_no_leak(broker, server)


def test_a_restarted_shard_fails_no_request(server, broker, background):
    def burst():
        list(background.map(assert_serves, [broker.client] * 8))

    burst()
    server.restart()
    burst()


def test_connections_that_died_unnoticed_fail_no_request(relay, broker, background):
    for sql in (SQL, f"{SQL} LIMIT 10000", f"{SQL} LIMIT 20000"):
        list(background.map(assert_serves, [broker.client] * 4))
        # The cut comes with the first byte of the next reply, as when a firewall has forgotten the connections.
        relay.cut(after_bytes=1)
        assert rows(broker.client.page(sql, numRows=10)) == ANSWER[:10]


@pytest.mark.parametrize("path", ["/query/sql", "/query/sql?getCursor=true"])
def test_a_cut_mid_stream(relay, broker, tmp_path, path):
    relay.cut(after_bytes=MID_STREAM_BYTES)
    _, code, message = failure(broker.client.post, path, {"sql": SQL})
    assert code == 427
    assert "shard west" in message
    wait_until(lambda: not stored_files(tmp_path), "the store to be empty")


@pytest.mark.parametrize("strategy", ["merge", "lookup-twice", "seek"])
def test_a_cut_at_any_point_of_a_page(relay, broker, strategy):
    body = {"sql": SQL, "offset": 1500, "numRows": 20, "strategy": strategy, "withTotal": True}
    for after_bytes in (3**power for power in range(1, 11)):
        relay.cut(after_bytes)
        reply = broker.client.request("POST", "/query/page", body)
        if reply.status != 503:
            assert (rows(reply.checked()), reply.json()["totalRows"]) == (ANSWER[1500:1520], len(ANSWER))


def test_a_stall_mid_stream_ends_at_the_deadline(relay, broker, tmp_path):
    relay.stall(after_bytes=MID_STREAM_BYTES)
    assert failure(broker.client.submit, SQL, 10, queryOptions="timeoutMs=1000")[1] == 250
    wait_until(lambda: not stored_files(tmp_path), "the store to be empty")


def test_a_kill_mid_stream(server, relay, broker, background):
    # Far more than the sockets between them can hold, so the shard cannot have sent it all.
    sql = "SELECT id, repeat(note, 100) FROM orders ORDER BY id"
    stall_at = relay.reply_bytes + MID_STREAM_BYTES
    relay.stall(after_bytes=MID_STREAM_BYTES)
    running = background.submit(failure, broker.client.submit, sql, 10)
    wait_until(lambda: relay.reply_bytes >= stall_at, "the rows to flow")
    server.kill()
    relay.resume()
    assert running.result(60)[1] == 427
    assert broker.client.get("/responseStore") == []
    server.start()


def test_a_tenant_is_served_while_another_shard_is_down(relay, broker):
    relay.refusing = True
    relay.cut()
    status, _, message = failure(broker.client.page, SQL)
    assert status == 503
    assert "shard west" in message
    assert rows(broker.client.page(SQL, shards=["east"], offset=100, numRows=5)) == held_by("east", ANSWER)[100:105]
    assert rows(broker.client.sql("SELECT count(*) FROM orders", shards=["east"])) == [[len(held_by("east", ORDERS))]]
    assert broker.client.request("GET", "/health/ready").status == 200


def test_a_broker_starts_while_a_shard_is_down(relay, broker):
    relay.refusing = True
    broker.restart()
    wait_until(lambda: "shard west" in broker.log(), "the warning")
    assert rows(broker.client.page(SQL, shards=["east"], numRows=5)) == held_by("east", ANSWER)[:5]
