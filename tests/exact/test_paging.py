"""Positions in a result: at depth, among duplicates, inside a LIMIT, and while rows change."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import rows

from .cluster import (
    EXACT,
    STRATEGIES,
    assert_exact,
    assert_exact_but_for_ties,
    assert_pages,
    refusal,
    stored_in_haste,
    walk,
)
from .shop import TYPES

DEEP_ROWS = 9000
BY_TOTAL = "SELECT id, total FROM orders ORDER BY total DESC, id"


def keyed_table(cluster, name):
    word = {"sqlite": "text COLLATE NOCASE", "postgres": 'text COLLATE "en-x-icu"', "mysql": "varchar(9)"}
    return [
        f"CREATE TABLE {name} (id int NOT NULL PRIMARY KEY, k int, word {word[cluster.engine]})",
        f"CREATE INDEX {name}_by_k ON {name} (k, id)",
        f"CREATE INDEX {name}_by_word ON {name} (word, id)",
    ]


@pytest.fixture(scope="module")
def deep_clusters():
    return set()


@pytest.fixture
def deep(cluster, deep_clusters):
    """`keyed` has a key and an index. `heap` has neither, and few different rows. Most rows are on one shard."""
    if cluster not in deep_clusters:
        rng = random.Random(1)
        cluster.run(*keyed_table(cluster, "keyed"), "CREATE TABLE heap (k int, flag int)")
        places = rng.choices(range(3), [7, 2, 1], k=DEEP_ROWS)
        ks = [rng.choice(["NULL", 7, 7, rng.randrange(500)]) for _ in places]
        words = [f"'{rng.choice('aBcD_')}{rng.randrange(40)}'" for _ in places]
        cluster.insert("keyed", ((place, f"{n}, {ks[n]}, {words[n]}") for n, place in enumerate(places)))
        cluster.insert("heap", ((place, f"{ks[n]}, {n % 2}") for n, place in enumerate(places)))
        deep_clusters.add(cluster)
    return cluster


@pytest.mark.parametrize("strategy", [*STRATEGIES, "auto"])
@pytest.mark.parametrize("order", ["k, id", "k DESC, id", "word DESC, id DESC", "k % 5, word, id"])
def test_deep_offsets(deep, client, order, strategy):
    sql = f"SELECT id, k, word FROM keyed ORDER BY {order}"
    expected = deep.expected(sql).rows
    unindexed = ["k % 5, word, id", *(["k DESC, id"] if deep.engine == "mysql" else [])]
    for offset in (2500, 6001, DEEP_ROWS - 3, DEEP_ROWS + 5):
        page = client.page(sql, offset=offset, numRows=7, strategy=strategy)
        assert rows(page) == expected[offset : offset + 7]
        # With no index, a probe costs a sort, and merging pays to a greater depth than these.
        chosen = "merge" if order in unindexed else "seek"
        assert page["plan"]["strategy"] == (chosen if strategy == "auto" else strategy)


@pytest.mark.parametrize("rest", ["k, id", "k DESC, id DESC", "word DESC, id DESC", "id LIMIT 8000", "k % 5, id"])
def test_a_result_that_is_not_waited_for_goes_on_from_its_first_page(deep, client, rest):
    sql = f"SELECT id, k, word FROM keyed ORDER BY {rest}"
    expected = deep.expected(sql).rows
    for size in (1, 900, DEEP_ROWS - 1, DEEP_ROWS):
        assert stored_in_haste(client, sql, size, DEEP_ROWS) == expected
    first = client.submit(sql, 5, wait=False)
    trips = client.fetch(first["requestId"], DEEP_ROWS, 1)["plan"]["roundTrips"]
    # Ranking words takes trips of its own.
    assert "word" in rest or trips == (1 if "%" in rest else 2)


def test_auto_merges_near_the_start(deep, client):
    sql = "SELECT id, k FROM keyed ORDER BY k, id"
    page = client.page(sql, offset=20, numRows=7, strategy="auto")
    assert (rows(page), page["plan"]["strategy"]) == (deep.expected(sql).rows[20:27], "merge")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_deep_offsets_among_duplicates_with_no_key(deep, client, strategy):
    sql = "SELECT k, flag FROM heap ORDER BY k"
    everything = walk(client, sql, 2999)
    assert [k for k, _ in everything] == [k for k, _ in deep.expected(sql).rows]
    assert sorted(map(str, everything)) == sorted(map(str, deep.expected(sql).rows))
    for offset in (1100, 3400, 5900, 8000):
        page = client.page(sql, offset=offset, numRows=700, strategy=strategy)
        assert rows(page) == everything[offset : offset + 700]
        later = client.page(sql, after=page["startToken"], offset=900, numRows=700, strategy=strategy)
        assert rows(later) == everything[offset + 901 :][:700]
        earlier = client.page(sql, before=page["startToken"], offset=300, numRows=700, strategy=strategy)
        assert rows(earlier) == everything[offset - 1000 : offset - 300]


@pytest.mark.parametrize("order", ["k, id", "word DESC, id DESC"])
def test_evenly_spread_pages_move_fewer_rows_and_an_uneven_one_is_still_exact(cluster, client, order):
    table = f"spread_by_{order[0]}"
    cluster.run(*keyed_table(cluster, table))
    cluster.insert(table, ((n % 3, f"{n}, {n % 500}, '{'aBcD_'[n % 5]}{n % 40}'") for n in range(DEEP_ROWS)))
    sql = f"SELECT id, k, word FROM {table} ORDER BY {order}"
    moved = [client.page(sql, numRows=400)["plan"]["rowsFetched"] for _ in range(30)]
    assert moved[-1] < 0.75 * moved[0]
    cluster.run(f"DELETE FROM {table} WHERE id % 3 > 0")
    assert rows(client.page(sql, numRows=400)) == cluster.expected(sql).rows[:400]


def test_seek_moves_few_rows(deep, client):
    page = client.page("SELECT * FROM keyed ORDER BY k", offset=7000, numRows=10, strategy="seek")
    assert page["plan"]["rowsFetched"] < 1500


@pytest.mark.parametrize("order", ["k, id", "word DESC, id DESC"])
def test_jumps_between_writes_are_exact_and_take_fewer_trips(deep, client, order):
    table = f"busy_by_{order[0]}"
    deep.run(*keyed_table(deep, table), f"INSERT INTO {table} SELECT * FROM keyed")
    sql = f"SELECT id, k, word FROM {table} ORDER BY {order}"
    trips = []
    for offset, doomed in [
        (7000, "id = 1"),
        (7000, "id < 40"),
        (6500, "id < 80"),
        (4000, "id % 3 = 0"),
        (4000, "id < 200"),
    ]:
        deep.run(f"DELETE FROM {table} WHERE {doomed}")
        page = client.page(sql, offset=offset, numRows=7, strategy="seek")
        assert rows(page) == deep.expected(sql).rows[offset : offset + 7]
        trips.append(page["plan"]["roundTrips"])
    # The first write also costs a look at the schema.
    assert trips[2] < trips[0]


@pytest.mark.parametrize(
    ("table", "sql"),
    [
        ("near_k", "SELECT id, k, word FROM near_k ORDER BY k, id"),
        ("near_word", "SELECT word, id + 1 FROM near_word ORDER BY word DESC, id DESC"),
        ("near_id", "SELECT * FROM near_id WHERE id % 7 > 0 ORDER BY id"),
        ("near_total", "SELECT 'x', NULL, count(*) OVER (), id FROM near_total ORDER BY id"),
        ("near_join", "SELECT a.id, b.word FROM near_join a LEFT JOIN near_join b ON b.id = a.id ORDER BY a.k, a.id"),
    ],
)
def test_neighbouring_pages_between_writes_need_no_fences(lab, cluster, table, sql):
    rng, client = random.Random(1), lab.client(cluster.urls, {"riffle.table.near_join.shardKey": "id"})
    values = (f"{n}, {rng.choice(['NULL', *range(9)])}, '{rng.choice('aBcD_')}{n % 40}'" for n in range(DEEP_ROWS))
    cluster.run(*keyed_table(cluster, table))
    cluster.insert(table, enumerate(values))
    offset, moved = 5000, []
    for step in range(24):
        # Every shard changes each time, and at times one loses enough to spoil the guess, or most of its rows.
        doomed = {8: "id % 3 = 0 AND id % 5 = 0", 20: "id % 3 = 1 AND id > 300"}.get(step, "1 = 0")
        cluster.run(f"DELETE FROM {table} WHERE id < {3 * step + 3} OR {doomed}")
        offset += rng.choice([-20, 0, 20, 20])
        page = client.page(sql, offset=offset, numRows=20, strategy="auto")
        assert rows(page) == cluster.expected(f"{sql} LIMIT 20 OFFSET {offset}").rows, f"step {step}"
        moved.append((page["plan"]["roundTrips"], page["plan"]["rowsFetched"]))
    # Ranking words and counting rows take trips of their own.
    most_trips = (1 if cluster.engine == "postgres" else 2) + 2 * ("word DESC" in sql) + ("count" in sql)
    assert any(trips <= most_trips and fetched < 300 for trips, fetched in moved[:8]), moved


def test_pages_with_a_bound_offset_share_what_is_remembered(deep, client):
    marks = ("$1", "$2") if deep.engine == "postgres" else ("?", "?")
    sql = "SELECT id, k FROM keyed WHERE id >= {} ORDER BY k, id LIMIT 7 OFFSET {}".format(*marks)
    trips = []
    for params in ([0, 7000], [0, 6000], [500, 6000]):
        reply = client.page(sql, params=params, maxStaleMs=600_000)
        assert rows(reply) == deep.expected(sql, params).rows
        trips.append(reply["plan"]["roundTrips"])
    assert trips[1] < min(trips[0], trips[2])


def test_equal_keys_on_several_shards(cluster, client):
    cluster.whole.run("CREATE TABLE twins (id int NOT NULL, origin int)")
    for shard in cluster.shards:
        shard.run("CREATE TABLE twins (id int NOT NULL PRIMARY KEY, origin int)")
    cluster.insert("twins", ((origin, f"{n}, {origin}") for n in range(40) for origin in range(3)))
    assert_exact(cluster, client, "SELECT * FROM twins ORDER BY id", like="SELECT * FROM twins ORDER BY id, origin")
    for body in (
        "SELECT id, origin, rank() OVER (ORDER BY id) FROM twins",
        "SELECT id, origin, count(*) FROM twins GROUP BY id, origin",
        "SELECT DISTINCT id, origin FROM twins",
    ):
        sql, found, _ = assert_exact_but_for_ties(cluster, client, body, ["id DESC"])
        assert EXACT.seen(walk(client, sql, 4)) == found


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_table_without_rowid(cluster, client):
    cluster.run("CREATE TABLE slim (a text COLLATE NOCASE, b int, c, PRIMARY KEY (a, b DESC)) WITHOUT ROWID")
    cluster.insert("slim", ((n, f"'{'aBAb'[n % 4]}', {n}, {n % 2}") for n in range(30)))
    assert_exact(cluster, client, "SELECT * FROM slim ORDER BY c", like="SELECT * FROM slim ORDER BY c, a, b")


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT weight, id FROM orders WHERE id < 9 UNION ALL SELECT score, -id FROM customers ORDER BY 1, 2",
        """SELECT id FROM (SELECT name AS v, id FROM products UNION ALL SELECT score, -id FROM customers)
            ORDER BY v COLLATE NOCASE, id""",
    ],
)
def test_a_union_of_two_affinities_resumes_after_every_row(cluster, client, sql):
    assert walk(client, sql, 1) == walk(client, sql, 1, backwards=True) == cluster.expected(sql).rows


@pytest.mark.parametrize("window", ["LIMIT 20 OFFSET 9", "LIMIT 100 OFFSET 40", "LIMIT 0", "LIMIT 5 OFFSET 500"])
@pytest.mark.parametrize("sql", [BY_TOTAL, "SELECT total, placed, count(*) FROM orders GROUP BY 1, 2 ORDER BY 1, 2"])
def test_pages_range_over_the_querys_own_limit(cluster, client, sql, window):
    assert_exact(cluster, client, f"{sql} {window}")


@pytest.mark.parametrize(
    "sql", [BY_TOTAL, f"{BY_TOTAL} LIMIT 30 OFFSET 4", "SELECT id, rank() OVER (ORDER BY total) FROM orders ORDER BY 1"]
)
def test_an_offset_counts_from_a_token_or_the_end(cluster, client, sql):
    expected = cluster.expected(sql).rows
    middle = client.page(sql, offset=12, numRows=3)
    for offset in (0, 5, 10, 17, 28, 60):
        after = client.page(sql, after=middle["endToken"], offset=offset, numRows=4, withTotal=True)
        assert (rows(after), after["totalRows"]) == (expected[15 + offset :][:4], len(expected))
        before = client.page(sql, before=middle["startToken"], offset=offset, numRows=4)
        assert rows(before) == expected[: max(0, 12 - offset)][-4:]
        last = client.page(sql, fromEnd=True, offset=offset, numRows=4)
        assert rows(last) == expected[: max(0, len(expected) - offset)][-4:]


def test_a_walk_shows_each_steady_row_once_while_others_are_written(cluster, client):
    cluster.run("CREATE TABLE feed (id int NOT NULL PRIMARY KEY, k int)")
    cluster.insert("feed", ((n, f"{n}, {n % 7}") for n in range(120)))
    steady = cluster.expected("SELECT id, k FROM feed ORDER BY k, id").rows
    stopped, started = threading.Event(), threading.Event()

    def write():
        rng = random.Random(2)
        for number in range(1000, 10**9):
            shard = cluster.shards[number % 3]
            shard.run(f"INSERT INTO feed VALUES ({number}, {rng.randrange(7)})")
            shard.run(f"UPDATE feed SET k = {rng.randrange(7)} WHERE id = {number - 3} AND id >= 1000")
            shard.run(f"DELETE FROM feed WHERE id BETWEEN 1000 AND {number - 30}")
            started.set()
            if stopped.wait(0.002):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert started.wait(60)
        for backwards in (False, True):
            found = walk(client, "SELECT id, k FROM feed ORDER BY k", 9, backwards=backwards)
            assert [row for row in found if row[0] < 1000] == steady
    finally:
        stopped.set()
        writer.join()


def test_a_write_between_two_requests_is_always_seen(cluster, client):
    cluster.run("CREATE TABLE ledger (id int NOT NULL PRIMARY KEY, k int)")
    cluster.insert("ledger", ((n, f"{n}, {n % 3}") for n in range(3000)))
    sql, grouped = "SELECT id FROM ledger ORDER BY id", "SELECT k, count(*) FROM ledger GROUP BY k ORDER BY k"
    for step in range(6):
        # Asking again with no write in between lets the broker remember all that it may.
        for _ in range(3):
            page = client.page(sql, offset=1400, numRows=3, withTotal=True, strategy="seek")
            assert rows(page) == cluster.expected(f"{sql} LIMIT 3 OFFSET 1400").rows
            assert page["totalRows"] == len(cluster.expected(sql).rows)
            assert rows(client.page(grouped)) == cluster.expected(grouped).rows
        if step % 3 == 2:
            for database in (cluster.whole, cluster.shards[step % 3]):
                database.run(f"DELETE FROM ledger WHERE id = {step}")
        else:
            cluster.insert("ledger", [(step, f"{-1 - step}, 1")])


def test_a_schema_change_between_two_requests_is_seen(cluster, client):
    cluster.run("CREATE TABLE drafts (id int NOT NULL, k int)", "CREATE UNIQUE INDEX drafts_key ON drafts (id)")
    cluster.run("CREATE VIEW shown AS SELECT id FROM drafts WHERE k = 1")
    cluster.insert("drafts", ((n, f"{n}, {n % 2}") for n in range(12)))
    everything, viewed = "SELECT * FROM drafts ORDER BY id", "SELECT * FROM shown ORDER BY 1"
    drop_key = "DROP INDEX drafts_key" + (" ON drafts" if cluster.engine == "mysql" else "")
    for change in (
        [],
        ["ALTER TABLE drafts ADD COLUMN extra int DEFAULT 5"],
        ["DROP VIEW shown", "CREATE VIEW shown AS SELECT count(*) AS id FROM drafts"],
        [drop_key],
    ):
        cluster.run(*change)
        if change == [drop_key]:
            cluster.insert("drafts", [(4, "4, 0, 5")] * 5)
        assert_exact(cluster, client, everything)
        assert_exact(cluster, client, viewed)
    cluster.shards[1].run("ALTER TABLE drafts ADD COLUMN early int")
    assert_exact(cluster, client, everything)
    assert "early" in refusal(client, "SELECT early FROM drafts")
    assert_exact(cluster, client, "SELECT id FROM drafts ORDER BY id")


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_request_that_waits_for_one_shard_lets_a_migration_pass_on_another(cluster, client):
    cluster.run("CREATE TABLE moving (id int PRIMARY KEY)")
    cluster.insert("moving", ((n, n) for n in range(9)))
    sql, (locked, migrated, _) = "SELECT id FROM moving ORDER BY id", cluster.shards
    lock, unlock, is_waiting = {
        "postgres": ("BEGIN; LOCK moving", "COMMIT", "pg_stat_activity WHERE wait_event_type = 'Lock'"),
        "mysql": (
            "LOCK TABLES moving WRITE",
            "UNLOCK TABLES",
            "information_schema.processlist WHERE state LIKE 'Waiting%lock'",
        ),
    }[cluster.engine]
    client.sql(sql)
    with ThreadPoolExecutor(1) as pool:
        locked.run(lock)
        try:
            answer = pool.submit(client.sql, sql)
            while not (answer.done() or cluster.whole.run(f"SELECT 1 FROM {is_waiting}")):
                time.sleep(0.01)
            migrated.run(lock)
            migrated.run(unlock)
        finally:
            locked.run(unlock)
        assert rows(answer.result()) == [[n] for n in range(9)]


def test_one_shard_pages_any_query(lab, cluster):
    client = lab.client([cluster.whole.url])
    assert_pages(client, BY_TOTAL, cluster.expected(BY_TOTAL).rows)
    for sql in (
        "SELECT * FROM sales ORDER BY status",
        "SELECT o.id, n.score FROM orders o JOIN notes n USING (customer_id) ORDER BY 1, 2",
        "SELECT id, sum(total) OVER (ORDER BY id) FROM orders ORDER BY id LIMIT 20 OFFSET 3",
        "SELECT id FROM customers UNION SELECT score FROM notes ORDER BY 1",
    ):
        assert_exact(cluster, client, sql)


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_fences_far_apart(cluster, client, direction):
    """Only this deep does each fence get a statement of its own."""
    table = f"words_{direction.lower()}"
    cluster.run(f"CREATE TABLE {table} (id int PRIMARY KEY, word {TYPES[cluster.engine]['name']})")
    words = (f"'{'aBé'[n % 3]}{n * 7 % 9973}'" if n % 50 else "NULL" for n in range(60_000))
    cluster.insert(table, ((min(n % 7, 2), f"{n}, {word}") for n, word in enumerate(words)))
    analyze = "VACUUM ANALYZE" if cluster.engine == "postgres" else "ANALYZE TABLE"
    cluster.run(f"CREATE INDEX by_{table} ON {table} (word, id)", f"{analyze} {table}")
    mark = "$1" if cluster.engine == "postgres" else "?"
    sql = f"SELECT * FROM {table} WHERE id + 1 <> {mark} ORDER BY word {direction}, id {direction}"
    for skipped, offset in enumerate((50_000, 55_555, 59_990, 95_000)):
        expected = cluster.expected(f"{sql} LIMIT 20 OFFSET {offset}", [skipped]).rows
        assert rows(client.page(sql, offset=offset, numRows=20, params=[skipped])) == expected


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_repeated_jump_still_walks_the_index(cluster, client):
    table, count, offset = "long_log", 90_000, 1500
    cluster.run(f"CREATE TABLE {table} (id int PRIMARY KEY, at int NOT NULL, note text, INDEX (at, id))")
    cluster.insert(table, ((n, f"{n}, {-n}, ''") for n in range(count)))

    def rows_scanned():
        return int(cluster.whole.run("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])

    before = rows_scanned()
    for _ in range(3):
        page = client.page(f"SELECT id, note FROM {table} ORDER BY at", offset=offset, numRows=1)
        assert rows(page) == [[count - 1 - offset, ""]]
    assert rows_scanned() - before < count
