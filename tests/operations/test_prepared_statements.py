"""PostgreSQL keeps the plans of statements that come again, and none outlives what it was made from."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Riffle, rows
from harness.pgbouncer import PgBouncer

# The third run of a statement is the first that can be a prepared one.
RUNS = 4
SQL = "SELECT * FROM cards ORDER BY id"


@pytest.fixture
def shards(postgres, request):
    name = "".join(filter(str.isalnum, request.node.name))[-40:].lower()
    shards = [postgres.create_database(f"{name}_{first}") for first in range(2)]
    for first, shard in enumerate(shards):
        shard.run(f"""
            CREATE TYPE suit AS ENUM ('red', 'black');
            CREATE TABLE cards (id integer PRIMARY KEY, worth integer, suit suit);
            INSERT INTO cards SELECT id, id, (enum_range(NULL::suit))[id % 2 + 1]
            FROM generate_series({first}, 1999, 2) id;
            ANALYZE cards
        """)
    return shards


def serve(urls, settings=None):
    return Riffle.serve(urls, {"riffle.pool.size": 1, **(settings or {})})


def steady_page(broker, sql):
    first, *others = (rows(broker.client.page(sql, numRows=2)) for _ in range(RUNS))
    assert all(other == first for other in others)
    return first


def kept_pages(broker):
    found = rows(broker.client.sql("SELECT statement FROM pg_prepared_statements"))
    return [text for (text,) in found if "cards" in text and "LIMIT" in text]


@pytest.mark.parametrize(("most", "expected"), [(64, 1), (0, 0)])
def test_a_page_that_comes_again_is_kept(shards, most, expected):
    with serve([shards[0].url], {"riffle.pool.preparedStatements": most}) as broker:
        assert steady_page(broker, SQL) == [[0, 0, "red"], [2, 2, "red"]]
        assert len(kept_pages(broker)) == expected


def test_no_more_are_kept_than_is_allowed(shards):
    with serve([shards[0].url], {"riffle.pool.preparedStatements": 4}) as broker:
        for least in range(0, 20, 2):
            assert steady_page(broker, f"SELECT id FROM cards WHERE id >= {least} ORDER BY id") == [
                [least],
                [least + 2],
            ]
        assert 1 <= len(kept_pages(broker)) <= 4


def test_the_statements_that_describe_snapshots_are_dropped_too(shards):
    with serve([shards[0].url], {"riffle.pool.preparedStatements": 4}) as broker:
        for seconds in range(10, 20):
            for _ in range(RUNS):
                page = broker.client.page(SQL, numRows=1, queryOptions=f"timeoutMs={seconds}000")
                assert rows(page) == [[0, 0, "red"]]
        kept = rows(broker.client.sql("SELECT from_sql FROM pg_prepared_statements"))
        assert [True] in kept and len(kept) <= 4


@pytest.mark.parametrize("meddling", ["DEALLOCATE ALL", "SET TimeZone = 'Asia/Tokyo'"])
def test_a_function_that_meddles_with_the_connection_spoils_no_later_page(shards, meddling):
    shards[0].run(f"CREATE FUNCTION meddle() RETURNS int LANGUAGE plpgsql AS $$ BEGIN {meddling}; RETURN 1; END $$")
    sql = "SELECT id, to_timestamp(id)::text FROM cards ORDER BY id"
    with serve([shards[0].url], {"riffle.function.meddle.pure": True}) as broker:
        before = steady_page(broker, sql)
        assert rows(broker.client.sql("SELECT meddle() FROM cards WHERE id = 0")) == [[1]]
        assert steady_page(broker, sql) == before == [[0, "1970-01-01 00:00:00+00"], [2, "1970-01-01 00:00:02+00"]]


def test_snapshots_that_a_lock_cut_short_leave_their_connections_sound(shards):
    backends = "SELECT pid FROM pg_stat_activity WHERE application_name = 'riffle' AND datname = current_database()"
    with serve([shard.url for shard in shards]) as broker:
        expected = steady_page(broker, SQL)
        before = [set(shard.run(backends)) for shard in shards]
        for shard in shards:
            shard.run("BEGIN; LOCK TABLE cards")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(broker.client.page, SQL, numRows=2, queryOptions="timeoutMs=20500")
            time.sleep(2.5)
            for shard in shards:
                shard.run("ROLLBACK")
            assert rows(waiting.result()) == expected
        for seconds in (18, 19, 20):
            assert rows(broker.client.page(SQL, numRows=2, queryOptions=f"timeoutMs={seconds}500")) == expected
        assert any(old <= set(shard.run(backends)) for old, shard in zip(before, shards, strict=True))


def test_none_is_kept_behind_a_pooler(postgres, shards):
    with PgBouncer(postgres, pool_size=1) as bouncer, serve([bouncer.url(shards[0].name)]) as broker:
        assert steady_page(broker, SQL) == [[0, 0, "red"], [2, 2, "red"]]
        assert kept_pages(broker) == []


@pytest.mark.parametrize(
    ("migration", "expected"),
    [
        ("ALTER TABLE cards ALTER worth TYPE text", [[0, "0", "red"], [1, "1", "black"]]),
        ("ALTER TABLE cards ALTER id TYPE bigint USING -id", [[-1999, 1999, "black"], [-1998, 1998, "red"]]),
        (
            "CREATE SCHEMA postgres; CREATE TABLE postgres.cards (LIKE public.cards INCLUDING ALL);"
            "INSERT INTO postgres.cards SELECT id, 7, suit FROM public.cards",
            [[0, 7, "red"], [1, 7, "black"]],
        ),
    ],
    ids=["output", "key", "shadowed"],
)
def test_a_migration_is_seen(shards, migration, expected):
    with serve([shard.url for shard in shards]) as broker:
        steady_page(broker, SQL)
        for shard in shards:
            shard.run(migration)
        assert steady_page(broker, SQL) == expected


def test_a_label_is_read_anew(shards):
    sql = "SELECT id FROM cards WHERE suit = 'red' ORDER BY id"
    with serve([shard.url for shard in shards]) as broker:
        assert steady_page(broker, sql) == [[0], [2]]
        for shard in shards:
            shard.run("ALTER TYPE suit RENAME VALUE 'red' TO 'old'; ALTER TYPE suit RENAME VALUE 'black' TO 'red'")
        assert steady_page(broker, sql) == [[1], [3]]
