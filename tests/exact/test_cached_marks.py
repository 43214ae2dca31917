"""A broker's cached marks save a trip, and never change a page however stale they are."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import rows, wait_until
from harness.metrics import metric

from . import events
from .cluster import SHARDS
from .events import BY_SEEN, assert_page, positions, write

NEWEST_FIRST = "SELECT * FROM orders ORDER BY seen DESC, id DESC"
OF_A_KIND = "SELECT * FROM orders WHERE kind = 0 ORDER BY seen, id"
IN_A_RANGE = "SELECT * FROM orders WHERE seen BETWEEN 200 AND 8800 ORDER BY seen DESC, id DESC"
QUERIES = [BY_SEEN, NEWEST_FIRST, OF_A_KIND, IN_A_RANGE]


def indexed(lab, engine, name, count=events.ROWS, **options):
    cluster = events.load(lab.empty_cluster(engine, name), count, **options)
    cluster.run("CREATE INDEX by_name ON orders (name, id)")
    cluster.run("ANALYZE TABLE orders" if engine == "mysql" else "ANALYZE orders")
    for order in ("seen", "kind, seen", "name"):
        positions(cluster, "create", "orders", "--order", order)
    return cluster


def shortcuts(client, outcome):
    return metric(client, "riffle_positions_shortcuts_total", outcome=outcome)


def warm(cluster, client, sql, share=0.5):
    """Gives the plan of the first page that cached marks led to."""
    plans = []

    def hits():
        before = shortcuts(client, "hit")
        plans.append(assert_page(cluster, client, sql, share))
        return shortcuts(client, "hit") > before

    wait_until(hits, "a page from cached marks")
    return plans[-1]


def test_a_jump_to_any_offset_takes_one_trip(lab, engine):
    cluster = indexed(lab, engine, "cached")
    with events.serve(cluster) as broker:
        for sql in (BY_SEEN, NEWEST_FIRST):
            warm(cluster, broker.client, sql)
            plans = [assert_page(cluster, broker.client, sql, 0.9999 - tenths / 10) for tenths in range(10)]
            # Now and then a shard has more of the page than was asked of it.
            assert [plan["roundTrips"] for plan in plans].count(1 if engine == "postgres" else 3) >= 8
            assert max(plan["rowsFetched"] for plan in plans) < 600
        warm(cluster, broker.client, "SELECT * FROM orders ORDER BY name DESC, id DESC")
        assert not shortcuts(broker.client, "missed")


def test_shards_that_hold_ranges(lab, engine):
    cluster = indexed(lab, engine, "cached_ranges", place=lambda _, seen: seen // 3000)
    with events.serve(cluster) as broker:
        for sql in (BY_SEEN, NEWEST_FIRST):
            for share in (0.2, 0.5, 0.9):
                warm(cluster, broker.client, sql, share)


def test_pages_stay_exact_as_writes_move_the_marks(lab, engine, query_seed):
    rng, cluster = random.Random(query_seed), indexed(lab, engine, f"cached_{query_seed}", 90_000)
    with events.serve(cluster) as broker:
        for sql in QUERIES:
            warm(cluster, broker.client, sql)
        hits = shortcuts(broker.client, "hit")
        for step in range(30):
            shard, share = rng.randrange(SHARDS), rng.uniform(0.3, 0.7)
            low = rng.choice([rng.randrange(9000), int(9000 * share) - rng.randrange(300)])
            some = f"{{own}} AND seen BETWEEN {low} AND {low + rng.choice([2, 10, 30, 150])}"
            ids = range(SHARDS * 1000 * (100 + step) + shard, 10**9, SHARDS)[: rng.choice([5, 40, 100, 400])]
            added = f"INSERT INTO orders VALUES {', '.join(f'({key}, 0, {low}, NULL)' for key in ids)}"
            moved = f"UPDATE orders SET seen = 9000 - seen, kind = 1 - kind WHERE {some}"
            write(cluster, shard, rng.choice([added, moved, f"DELETE FROM orders WHERE {some}"]))
            if step % 5 == 4:
                positions(cluster, "fold")
            for sql in rng.sample(QUERIES, 2):
                for nearby in (share, 1 - share):
                    assert_page(cluster, broker.client, sql, nearby, withTotal=rng.random() < 0.3)
        assert shortcuts(broker.client, "hit") > hits + 10 and shortcuts(broker.client, "missed") > 2


def test_the_cache_allows_for_a_write_however_many_read_at_once(lab, engine):
    cluster = indexed(lab, engine, "cached_drift")
    with events.serve(cluster) as broker, ThreadPoolExecutor(8) as pool:
        warm(cluster, broker.client, BY_SEEN)
        write(cluster, 0, "DELETE FROM orders WHERE {own} AND seen < 400")
        positions(cluster, "fold")
        expected, offsets = cluster.expected(BY_SEEN).rows, range(20_000, 24_000, 100)

        def page(offset):
            return rows(broker.client.page(BY_SEEN, offset=offset, numRows=5))

        def nearly_all_hit():
            hits = shortcuts(broker.client, "hit")
            assert list(pool.map(page, offsets)) == [expected[offset : offset + 5] for offset in offsets]
            return shortcuts(broker.client, "hit") - hits > 0.9 * len(offsets)

        wait_until(nearly_all_hit, "the cache to catch up")


def test_a_mark_that_has_gone_is_not_started_from(lab, engine):
    cluster = indexed(lab, engine, "cached_gone")
    with events.serve(cluster) as broker:
        warm(cluster, broker.client, BY_SEEN)
        # The ranks are as they were, under other keys.
        for shard in range(SHARDS):
            write(cluster, shard, "UPDATE orders SET seen = 3 * seen + 1 WHERE {own}")
        positions(cluster, "fold")
        assert assert_page(cluster, broker.client, BY_SEEN, 0.5)["strategy"] == "positions"
        assert shortcuts(broker.client, "missed") == 1
        warm(cluster, broker.client, BY_SEEN)


@pytest.mark.parametrize("is_dropped", [False, True])
def test_an_index_that_has_missed_writes_is_not_started_from(lab, engine, is_dropped):
    cluster = indexed(lab, engine, f"cached_broken_{int(is_dropped)}")
    # These rows are more than a shard may send before the broker reads them.
    padding = "hex(zeroblob(40000))" if engine == "sqlite" else "repeat('0', 80000)"
    sql = f"SELECT id, {padding} AS padding FROM orders ORDER BY seen, id"
    with events.serve(cluster) as broker:
        warm(cluster, broker.client, sql)
        if is_dropped:
            positions(cluster, "drop", "orders")
        elif engine == "sqlite":
            listing = "SELECT name FROM sqlite_schema WHERE type = 'trigger'"
            for (name,) in cluster.shards[1].run(listing):
                cluster.shards[1].run(f"DROP TRIGGER {name}")
        else:
            cluster.shards[1].run("CREATE TABLE spare AS SELECT * FROM orders WHERE seen IS NULL OR seen >= 20")
            cluster.shards[1].run("TRUNCATE orders")
            cluster.shards[1].run("INSERT INTO orders SELECT * FROM spare")
        write(cluster, 1, "DELETE FROM orders WHERE {own} AND seen < 20")
        hits = shortcuts(broker.client, "hit")
        for share in (0.5, 0.6):
            assert_page(cluster, broker.client, sql, share)
        assert shortcuts(broker.client, "hit") == hits
