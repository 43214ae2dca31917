"""Shards behind PgBouncer in transaction mode, where each transaction may get another server connection."""

import psycopg
import pytest

from harness import Riffle, rows, wait_until
from harness.pgbouncer import PgBouncer

from .shop import ANSWER, ENDLESS_SQL, LAYOUT, SHARDS, SQL, assert_serves, failure
from .watch import assert_no_leak, assert_statements_end, endless_statements

POOL_SIZE = 3
STATES = ["new", "paid", "closed"]


@pytest.fixture(scope="module")
def bouncer(postgres):
    for first, shard in enumerate(SHARDS):
        postgres.database(shard).run(f"""
            CREATE TYPE state AS ENUM {tuple(STATES)};
            CREATE TABLE tickets (id integer PRIMARY KEY, state state NOT NULL, label text COLLATE "en-x-icu" NOT NULL);
            INSERT INTO tickets SELECT id, (enum_range(NULL::state))[id % 3 + 1], 'label ' || id + 1000
            FROM generate_series({first}, 599, 2) id
        """)
    with PgBouncer(postgres, pool_size=POOL_SIZE + 2) as bouncer:
        yield bouncer


@pytest.fixture
def broker(postgres, bouncer):
    shards = [f"{shard}={bouncer.url(shard)}" for shard in SHARDS]
    with Riffle.serve(shards, {**LAYOUT, "riffle.pool.size": POOL_SIZE}) as broker:
        yield broker
        assert_no_leak(broker, postgres)


def test_concurrent_pages_are_exact(broker, background):
    def check(turn):
        offset, strategy = turn * 300, ("merge", "lookup-twice", "seek")[turn % 3]
        page = broker.client.page(SQL, offset=offset, numRows=10, strategy=strategy)
        assert rows(page) == ANSWER[offset : offset + 10]

    list(background.map(check, range(48)))


def test_enums_and_collated_text_keep_their_order(broker, background):
    tickets = [[key, STATES[key % 3]] for key in sorted(range(600), key=lambda key: (key % 3, key))]

    def check(turn):
        # Each text is new, so each is described and planned again.
        sql = f"SELECT id, state FROM tickets WHERE id > -{turn + 1} ORDER BY state, label"
        assert rows(broker.client.page(sql, offset=turn * 20, numRows=20)) == tickets[turn * 20 : turn * 20 + 20]
        sql = f"SELECT state, count(*) FROM tickets WHERE state <> $1 AND id > -{turn + 1} GROUP BY 1 ORDER BY 1"
        assert rows(broker.client.sql(sql, params=["paid"])) == [["new", 200], ["closed", 200]]

    list(background.map(check, range(24)))


def test_nothing_is_left_for_the_poolers_other_clients(broker, bouncer):
    broker.client.page("SELECT id, state FROM tickets WHERE state = $1 ORDER BY state", params=["new"], numRows=5)
    left = "SELECT current_setting('statement_timeout'), (SELECT count(*) FROM pg_prepared_statements)"
    with psycopg.connect(bouncer.url("east"), autocommit=True, prepare_threshold=None) as other:
        assert {other.execute(left).fetchone() for _ in range(2 * bouncer.pool_size)} == {("0", 0)}


def test_a_cancel_request_passes_through(postgres, broker):
    result = broker.client.post("/query/sql", {"sql": ENDLESS_SQL}, getCursor="true", numRows=1, wait="false")
    wait_until(lambda: endless_statements(postgres), "the statements to run")
    assert broker.client.request("DELETE", f"/responseStore/{result['requestId']}").status == 200
    assert_statements_end(postgres)
    assert failure(broker.client.fetch, result["requestId"], 0, 1)[0] == 404
    assert_serves(broker.client)


def test_a_restarted_pooler_fails_no_request(broker, bouncer):
    assert_serves(broker.client)
    bouncer.restart()
    assert_serves(broker.client)
