"""No client, query or shard can take the broker from the others."""

import json
import socket
import time
from contextlib import ExitStack

import psycopg
import pytest

from harness import HOST, Client, Relay, Riffle, rows, wait_until
from harness.metrics import metric

from . import shop

# About 26 MB, which no socket's buffers hold.
WIDE = "SELECT id, repeat(note, 20) FROM orders ORDER BY id"
SMALL_POOL = {**shop.LAYOUT, "riffle.pool.size": 4}


def send_and_never_read(stack, broker, sql, path="/query/sql", headers=""):
    body = json.dumps({"sql": sql})
    client = stack.enter_context(socket.create_connection((HOST, broker.port)))
    client.sendall(
        f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )


def states(client):
    return sorted(query["state"] for query in client.get("/queries", verbose="true").values())


def used_mb(client):
    return metric(client, "riffle_memory_bytes", state="used") / 2**20


def test_stored_queries_leave_half_the_pool_and_are_refused_past_their_share(server):
    with (
        Riffle.serve(shop.urls(server), {**SMALL_POOL, "riffle.query.maxConcurrent": 10}) as broker,
        ExitStack() as stack,
    ):
        for _ in range(5):
            send_and_never_read(stack, broker, shop.ENDLESS_SQL, "/query/sql?doPaginate=true")
        wait_until(lambda: states(broker.client) == ["running"] * 2 + ["waiting for a place"] * 3, "the queue to form")
        refused = broker.client.request("POST", "/query/sql?doPaginate=true", {"sql": shop.SHORT_SQL})
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        shop.assert_serves(broker.client)


def test_streams_that_stall_leave_room_and_are_cut_off(postgres):
    settings = {**SMALL_POOL, "riffle.listen.stallTimeout": "3s"}
    with Riffle.serve(shop.urls(postgres), settings, pg_listen=True) as broker, ExitStack() as stack:
        links = [stack.enter_context(psycopg.connect(broker.pg_url())).pgconn for _ in range(4)]
        for link in links:
            link.send_query(WIDE.encode())
        wait_until(lambda: states(broker.client) == ["running"] * 2 + ["waiting for a place"] * 2, "the queue to form")
        with psycopg.connect(broker.pg_url()) as connection:
            assert connection.execute("SELECT id FROM orders WHERE id = 7").fetchall() == [(7,)]
        wait_until(lambda: not states(broker.client), "the streams to be cut off")
        for link in links:
            assert b"stallTimeout" in link.get_result().error_message
            assert link.get_result() is None


def test_one_user_cannot_take_every_connection(server):
    secrets = {"greedy": "g" * 20, "modest": "m" * 20}
    settings = {**SMALL_POOL, **{f"riffle.auth.token.{user}": secret for user, secret in secrets.items()}}
    with Riffle.serve(shop.urls(server), settings) as broker, ExitStack() as stack:
        greedy, modest = (Client(broker.port, headers={"Authorization": f"Bearer {own}"}) for own in secrets.values())
        for _ in range(5):
            send_and_never_read(
                stack, broker, shop.ENDLESS_SQL, headers=f"Authorization: Bearer {secrets['greedy']}\r\n"
            )
        wait_until(lambda: states(greedy).count("running") == 3, "the greedy user's share to fill")
        shop.assert_serves(modest)
        assert modest.get("/queries") == {}
        assert modest.request("DELETE", f"/query/{next(iter(greedy.get('/queries')))}").status == 404


def test_unread_replies_hold_the_budget_until_they_are_cut_off(postgres):
    settings = {"riffle.memory.maxMB": 100, "riffle.listen.stallTimeout": "4s"}
    with Riffle.serve(shop.urls(postgres), settings) as broker, ExitStack() as stack:
        for _ in range(5):
            send_and_never_read(stack, broker, WIDE)
        wait_until(lambda: "waiting for memory" in states(broker.client), "the budget to fill")
        assert used_mb(broker.client) <= 100
        shop.assert_serves(broker.client)
        assert len(rows(broker.client.sql(WIDE))) == len(shop.ORDERS)
        wait_until(lambda: used_mb(broker.client) == 0, "the budget to empty", 60)


def test_gathers_take_turns_and_one_that_could_never_fit_is_refused(server, background):
    sql = "SELECT max(r), sum(length(w)) FROM (SELECT w, rank() OVER (ORDER BY id) r FROM ({}) wide) ranked"
    wide = "SELECT id, repeat(note, {}) AS w FROM orders"
    with Riffle.serve(shop.urls(server), {"riffle.memory.maxMB": 24, "riffle.cache.pageMapMB": 0}) as broker:
        for reply in background.map(broker.client.sql, [sql.format(wide.format(7))] * 4):
            assert list(map(int, rows(reply)[0])) == [20_000, 20_000 * 64 * 7]
        _, code, message = shop.failure(broker.client.sql, sql.format(wide.format(30)))
        assert (code, "riffle.memory.maxMB" in message) == (245, True)


def test_sqlites_own_heap_is_bounded(sqlite_urls):
    doubling = ", ".join(f"c{n + 1} AS (SELECT s || s AS s FROM c{n} LIMIT 1)" for n in range(28))
    with Riffle.serve(sqlite_urls, {"riffle.memory.maxMB": 64}) as broker:
        message = shop.failure(
            broker.client.sql, f"WITH c0 AS (SELECT 'ab' AS s), {doubling} SELECT length(s) FROM c28"
        )[2]
        assert "riffle.memory.maxMB" in message
        assert broker.peak_rss_mb() < 64 + 128
        shop.assert_serves(broker.client)


@pytest.fixture
def relayed(server):
    """A broker that reaches the shard `west` through a relay."""
    with Relay(server.port) as relay:
        urls = [f"east={server.url('east')}", f"west={server.url('west', port=relay.port)}"]
        with Riffle.serve(urls, {**SMALL_POOL, "riffle.pool.connectTimeout": "2s"}) as broker:
            shop.assert_serves(broker.client)
            yield broker.client, relay


def test_a_stalled_shard_fails_its_requests_and_frees_the_others_pools(relayed, background):
    client, relay = relayed
    relay.stall()
    for _, code, message in background.map(lambda _: shop.failure(client.page, shop.SQL), range(8)):
        assert (code, "shard west" in message) == (427, True)
    assert metric(client, "riffle_server_down", shard="west") == 1
    attempts = relay.accepted_connections
    assert [shop.failure(client.page, shop.SQL)[1] for _ in range(5)] == [427] * 5
    assert relay.accepted_connections - attempts < 5
    assert rows(client.page(shop.SQL, shards=["east"], numRows=5)) == shop.held_by("east", shop.ANSWER)[:5]
    relay.resume()
    wait_until(lambda: not metric(client, "riffle_server_down"), "the shard to be seen again")
    shop.assert_serves(client)
    assert metric(client, "riffle_server_errors_total", shard="west", kind="Unavailable")
    assert metric(client, "riffle_server_seconds_count", shard="east")


def test_a_silent_link_is_told_from_a_slow_statement(relayed, background):
    client, relay = relayed
    relay.silence()
    shop.assert_serves(client)

    slow = background.submit(shop.failure, client.sql, shop.ENDLESS_SQL, queryOptions="timeoutMs=4500")
    assert slow.result()[1] == 250
    time.sleep(0.5)

    shop.assert_serves(client)
    relay.silence(after_bytes=100_000)
    assert "gone silent" in shop.failure(client.sql, shop.SQL)[2]
    shop.assert_serves(client)
