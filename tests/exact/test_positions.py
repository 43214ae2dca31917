"""What a position index serves, and its commands."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from harness import rows, wait_until
from harness.metrics import metric

from . import events
from .cluster import SHARDS, walk
from .events import BY_SEEN, assert_exact, assert_page, positions, states, write
from .logical import LAYOUTS
from .oracle import SqliteFile

FROZEN = Path(__file__).resolve().parents[1] / "frozen/positions-v1"
SERVED = [
    "ORDER BY seen, id",
    "ORDER BY seen DESC, id DESC",
    "WHERE kind = 1 ORDER BY seen, id",
    "WHERE 0 = kind AND seen >= 1000 AND seen < 8900 ORDER BY kind, seen DESC, id DESC",
    "WHERE seen BETWEEN 100 AND 8000 ORDER BY seen, id",
    "WHERE seen IS NOT NULL ORDER BY seen DESC, id DESC",
    "ORDER BY name, id",
    "ORDER BY kind DESC, id",
]
NOT_SERVED = [
    "WHERE id % 2 = 0 ORDER BY seen, id",
    "WHERE seen <> 5 ORDER BY seen, id",
    "WHERE kind >= 0 ORDER BY seen, id",
    "ORDER BY seen, id DESC",
    "ORDER BY seen, name, id",
]


@pytest.fixture(scope="module")
def indexed(lab):
    made = {}

    def of(engine):
        if engine not in made:
            cluster = events.load(lab.empty_cluster(engine, "indexed"))
            cluster.run("CREATE INDEX by_name ON orders (name, id)", "CREATE INDEX mixed ON orders (kind DESC, id)")
            for order in ("seen", "kind, seen, id", "name DESC", "kind DESC, id"):
                positions(cluster, "create", "orders", "--order", order)
            for shard in range(SHARDS):
                write(cluster, shard, "UPDATE orders SET seen = 9000 - seen, kind = 1 - kind WHERE {own} AND id < 900")
            made[engine] = cluster, lab.bare_client(cluster.urls, events.NO_FOLDING)
        return made[engine]

    return of


@pytest.mark.parametrize("rest", SERVED)
def test_it_serves(indexed, engine, rest):
    cluster, client = indexed(engine)
    sql = f"SELECT * FROM orders {rest}"
    assert client.post("/query/explain", {"sql": sql})["positionIndex"] == {"used": True, "command": None}
    assert_exact(cluster, client, sql)
    for share in (0.05, 0.5, 0.9999, 1, 2):
        assert_page(cluster, client, sql, share)
    expected = cluster.expected(sql).rows
    assert rows(client.page(sql, fromEnd=True, offset=12_000, numRows=3)) == expected[-12_003:-12_000]
    page = client.page(sql, offset=13_000, numRows=3)
    assert page["plan"]["strategy"] == "positions"
    assert rows(client.page(sql, after=page["nextPageToken"], numRows=3)) == expected[13_003:13_006]


@pytest.mark.parametrize("rest", NOT_SERVED)
def test_it_leaves_alone(indexed, engine, rest):
    assert "positions" not in assert_exact(*indexed(engine), f"SELECT * FROM orders {rest}")


def test_with_no_cached_marks_a_jump_takes_two_trips_and_moves_few_rows(indexed, engine):
    cluster, _ = indexed(engine)
    with events.serve(cluster, {**events.NO_FOLDING, "riffle.cache.marksMB": 0}) as broker:
        plan = [assert_page(cluster, broker.client, BY_SEEN, tenths / 10) for tenths in range(1, 9)][-1]
    assert plan["roundTrips"] == (2 if engine == "postgres" else 3)
    assert plan["rowsFetched"] < 900


def test_counts_come_from_it(indexed, engine):
    cluster, client = indexed(engine)
    mark = "$1" if engine == "postgres" else "?"
    for sql, params in [
        ("SELECT count(*) FROM orders", []),
        (f"SELECT count(id) FROM orders WHERE kind = {mark}", [1]),
    ]:
        reply = client.sql(sql, params=params)
        assert (rows(reply), reply["plan"]["strategy"]) == (cluster.expected(sql, params).rows, "positions")
        assert params or reply["plan"]["roundTrips"] <= 1
    for sql in ["SELECT count(seen) FROM orders", "SELECT count(*) FROM orders WHERE seen = 77 AND kind = 0"]:
        assert rows(client.sql(sql)) == cluster.expected(sql).rows
    sql = "SELECT id, count(*) OVER () FROM orders ORDER BY seen, id LIMIT 3 OFFSET 20000"
    assert rows(client.sql(sql)) == cluster.expected(sql).rows


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_comparison_in_another_order_is_not_counted_by_it(indexed, engine):
    cluster, client = indexed(engine)
    sql = "SELECT count(*) FROM orders WHERE name >= 0"
    assert client.sql(sql)["plan"]["strategy"] != "positions"
    assert client.sql(sql.replace("0", "'b'"))["plan"]["strategy"] == "positions"
    assert_exact(cluster, client, "SELECT * FROM orders WHERE name >= 'b' ORDER BY name, id")


@pytest.mark.parametrize("engine", ["postgres"])
def test_it_serves_the_postgres_port_and_idle_joins(indexed, engine):
    cluster, _ = indexed(engine)
    cluster.run("CREATE TABLE kinds (id integer PRIMARY KEY, label text)", "INSERT INTO kinds VALUES (1, 'one')")
    joined = "SELECT o.id, k.label FROM orders o LEFT JOIN kinds k ON k.id = o.kind ORDER BY o.seen, o.id"
    with events.serve(cluster, {"riffle.table.kinds.replicated": True}, pg_listen=True) as broker:
        assert assert_exact(cluster, broker.client, joined) == {"positions"}
        sql = "SELECT id FROM orders WHERE kind = %s ORDER BY seen, id LIMIT 5 OFFSET %s"
        with psycopg.connect(broker.pg_url()) as connection:
            assert connection.execute(sql, [0, 20_000]).fetchall() == cluster.whole.run(sql, [0, 20_000])


def test_shards_that_hold_ranges_or_lack_it(lab, engine):
    cluster = events.load(lab.empty_cluster(engine, "ranges"), 60_000, lambda _, seen: seen // 3000)
    positions(SimpleNamespace(urls=cluster.urls[:2]), "create", "orders", "--order", "seen")
    with events.serve(cluster) as broker:
        assert assert_exact(cluster, broker.client) == {"positions"}
        advice = broker.client.post("/query/explain", {"sql": BY_SEEN})["positionIndex"]
        assert advice == {"used": True, "command": "riffle positions create orders --order 'seen, id'"}
        positions(cluster, "create", "orders", "--order", "seen, id")
        wait_until(lambda: assert_page(cluster, broker.client, BY_SEEN, 0.9)["roundTrips"] <= 3, "the third index")
        assert all(assert_page(cluster, broker.client, BY_SEEN, at / 9)["rowsFetched"] < 2000 for at in range(1, 9))
        positions(cluster, "drop", "orders")
        assert assert_exact(cluster, broker.client) == {"seek"}


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_page_between_two_shards_ranges_is_found_at_the_first_guess(lab, engine):
    cluster = events.load(lab.empty_cluster(engine, "in_turn"), 90_000, lambda key, _: key // 30_000)
    positions(cluster, "create", "orders", "--order", "id")
    sql = "SELECT * FROM orders ORDER BY id"
    with events.serve(cluster, {**events.NO_FOLDING, "riffle.cache.marksMB": 0}) as broker:
        plans = [assert_page(cluster, broker.client, sql, share) for share in (0.1, 0.5, 0.25, 0.4, 0.8, 0.6)]
    assert [plan["roundTrips"] for plan in plans[2:]] == [2] * 4


def test_rows_with_no_key_and_long_ties(lab, engine):
    cluster = lab.empty_cluster(engine, "keyless")
    cluster.run("CREATE TABLE visits (day integer, page integer)", "CREATE INDEX by_day ON visits (day)")
    cluster.insert("visits", ((n, f"{n * n % 41 if n % 2 else n}, {n % 5}") for n in range(40_000)))
    if engine == "mysql":
        assert "no primary key" in positions(cluster, "create", "visits", "--order", "day", status=1)
        return
    positions(cluster, "create", "visits", "--order", "day")
    cluster.insert("visits", ((n, "1, 1") for n in range(900)))
    positions(cluster, "fold")
    positions(cluster, "verify")
    with events.serve(cluster) as broker:
        for way in ("", "DESC"):
            sql = f"SELECT * FROM visits ORDER BY day {way}"
            every = walk(broker.client, sql, 10_000)
            for offset in (12_000, 21_000, 39_000):
                page = broker.client.page(sql, offset=offset, numRows=9)
                assert (rows(page), page["plan"]["strategy"]) == (every[offset : offset + 9], "positions")


@pytest.mark.parametrize(("engine", "layout"), LAYOUTS)
def test_logical_shards(lab, engine, layout):
    cluster = events.load(lab.logical_cluster(engine, layout, f"marked_{layout}"))
    cluster.settings = {
        key: value for key, value in cluster.settings.items() if ".table." not in key or "orders" in key
    }
    assert "have the index: 3" in positions(cluster, "create", "orders", "--order", "seen")
    write(cluster, 2, "DELETE FROM orders WHERE {own} AND seen < 100")
    with events.serve(cluster) as broker:
        for sql in (BY_SEEN, "SELECT * FROM orders WHERE seen > 50 ORDER BY seen DESC, id DESC"):
            assert assert_exact(cluster, broker.client, sql) == {"positions"}
        assert broker.client.get("/tables")["tables"] == ["orders"]
    positions(cluster, "verify")
    assert "dropped: 3" in positions(cluster, "drop", "orders", "--order", "seen DESC")


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_broker_uses_each_new_index_from_its_next_request(lab, engine):
    cluster = events.load(lab.empty_cluster(engine, "noticed"), 9000)
    with events.serve(cluster) as broker:
        for order in ("seen, id", "kind, seen, id"):
            sql = f"SELECT * FROM orders ORDER BY {order}"
            assert assert_page(cluster, broker.client, sql, 0.5)["strategy"] == "seek"
            positions(cluster, "create", "orders", "--order", order)
            assert assert_page(cluster, broker.client, sql, 0.5)["strategy"] == "positions"


def test_a_broker_folds_unless_it_is_told_not_to(lab, engine):
    cluster = events.load(lab.empty_cluster(engine, "folded"), 3000)
    positions(cluster, "create", "orders", "--order", "seen")
    write(cluster, 0, "DELETE FROM orders WHERE {own} AND id < 900")
    with events.serve(cluster) as broker:
        wait_until(lambda: metric(broker.client, "riffle_positions_pending") == 300, "the backlog to show")
        assert not metric(broker.client, "riffle_positions_folds_total")
    with events.serve(cluster, {}) as broker:
        wait_until(lambda: metric(broker.client, "riffle_positions_folds_total", outcome="ok"), "a fold")
    assert positions(cluster, "verify").count("|       0 |") == SHARDS


def test_verify_finds_wrong_counts_and_drop_leaves_nothing(lab, engine):
    cluster = events.load(lab.empty_cluster(engine, "spoilt"), 3000)
    listing = {
        "sqlite": "SELECT name FROM sqlite_schema",
        "postgres": """SELECT relname FROM pg_class UNION SELECT proname FROM pg_proc
            UNION SELECT tgname FROM pg_trigger""",
        "mysql": """SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()
            UNION SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()
            UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()""",
    }[engine]
    before = set(cluster.shards[0].run(listing))
    positions(cluster, "create", "orders", "--order", "seen")
    [marks] = [name for (name,) in cluster.shards[0].run(listing) if name.endswith("_marks")]
    cluster.shards[0].run(
        f"UPDATE {marks} SET riffle_rows = riffle_rows + 2 * riffle_slot - 7 WHERE riffle_slot IN (3, 4)"
    )
    assert "its counts are wrong" in positions(cluster, "verify", status=1)
    assert states(cluster) == ["untrusted", "trusted", "trusted"]
    positions(cluster, "verify", "--repair")
    assert states(cluster) == ["trusted"] * SHARDS
    positions(cluster, "drop", "orders")
    assert set(cluster.shards[0].run(listing)) == before


@pytest.mark.parametrize(
    ("order", "status", "cause"), [("seen + 1", 2, "some of its columns"), ("missing", 1, "no such column")]
)
def test_an_order_must_be_of_columns(indexed, order, status, cause):
    assert cause in positions(indexed("sqlite")[0], "create", "orders", "--order", order, status=status)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_migration_can_make_it(lab, engine, is_frozen):
    cluster = events.load(lab.empty_cluster(engine, f"migrated_{int(is_frozen)}"), 9000)
    first = SimpleNamespace(urls=cluster.urls[:1])
    script = positions(first, "create", "orders", "--order", "seen", "--print")
    if is_frozen:
        script = (FROZEN / f"{engine}.sql").read_text()
        script = script.replace("innodb_sys_tables", "innodb_tables") if cluster.flavour == "mysql" else script
    assert states(first) == []
    events.run_script(engine, cluster.shards[0], script)
    write(cluster, 0, "DELETE FROM orders WHERE {own} AND id < 500")
    assert states(first) == ["waits"]
    positions(first, "fold")
    write(cluster, 0, "UPDATE orders SET seen = 1 WHERE {own} AND id < 900")
    assert "| 2833 |" in positions(first, "verify")


def test_released_counts_are_read_and_folded(tmp_path):
    file = SqliteFile(Path(shutil.copy(FROZEN / "shard.db", tmp_path)))
    cluster = SimpleNamespace(urls=[file.url])
    for _ in range(2):
        with events.serve(cluster) as broker:
            page = broker.client.page(BY_SEEN, offset=2500, numRows=5)
        assert rows(page) == [list(row) for row in file.run(f"{BY_SEEN} LIMIT 5 OFFSET 2500")]
        assert page["plan"]["strategy"] == "positions"
        positions(cluster, "fold")
    positions(cluster, "verify")
