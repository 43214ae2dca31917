"""Schemas, numbered tables and folders of files as shards."""

from contextlib import closing

import psutil
import pytest

from harness import Riffle, rows

from .cluster import STRATEGIES, assert_exact, refusal, walk
from .logical import LAYOUTS, NumberedTables, Schema
from .oracle import SqliteFile

every_layout = pytest.mark.parametrize(("engine", "layout"), LAYOUTS)
with_schemas = pytest.mark.parametrize("engine", ["postgres", "mysql"])
ORDERS = "CREATE TABLE orders (id int NOT NULL PRIMARY KEY, placed int)"
ORDERED = "SELECT * FROM orders ORDER BY placed, id"


def with_orders(lab, engine, layout, name, count=9):
    cluster = lab.logical_cluster(engine, layout, f"{name}_{layout}")
    cluster.run(ORDERS)
    cluster.insert("orders", ((key, f"{key}, {key * 37 % 1013 or 'NULL'}") for key in range(count)))
    return cluster, lab.client(cluster.urls, {**cluster.settings, "riffle.table.orders.shardKey": "id"})


@every_layout
def test_the_hidden_column_names_a_rows_shard_and_prunes(lab, engine, layout):
    cluster = lab.logical_cluster(engine, layout)
    client = lab.client(cluster.urls, cluster.settings)
    found = rows(client.sql("SELECT id, _shard FROM customers ORDER BY id"))
    assert found == [
        [key, cluster.names[key % 3]] for [key] in cluster.expected("SELECT id FROM customers ORDER BY 1").rows
    ]

    one = client.sql(f"SELECT * FROM customers WHERE _shard = '{cluster.names[2]}' ORDER BY id")
    assert rows(one) == cluster.expected("SELECT * FROM customers WHERE id % 3 = 2 ORDER BY id").rows
    assert one["numServersQueried"] == 1
    assert rows(client.page("SELECT * FROM customers ORDER BY id", shards=[cluster.names[2]])) == rows(one)
    assert rows(client.sql("SELECT count(*) FROM customers WHERE _shard = 'nowhere'")) == [[0]]

    tied = client.sql("SELECT a.id, b.id FROM customers a JOIN customers b ON a._shard = b._shard ORDER BY 1, 2")
    assert tied["plan"]["shape"] == "rows"
    assert (
        rows(tied)
        == cluster.expected(
            "SELECT a.id, b.id FROM customers a, customers b WHERE a.id % 3 = b.id % 3 ORDER BY 1, 2"
        ).rows
    )


@every_layout
def test_tables_that_are_sharded_alike_join_on_the_shards(lab, engine, layout):
    cluster = lab.logical_cluster(engine, layout)
    sql = "SELECT o.id, c.name FROM orders o JOIN customers c ON c.id = o.customer_id ORDER BY o.id"
    assert assert_exact(cluster, lab.client(cluster.urls, cluster.settings), sql)["shape"] == "rows"


@every_layout
def test_deep_pages_stay_exact_under_writes(lab, engine, layout):
    cluster, client = with_orders(lab, engine, layout, "deep", 15_000)
    cluster.run("CREATE INDEX orders_by_day ON orders (placed, id)")
    for step, sql in enumerate([ORDERED, ORDERED, "SELECT placed FROM orders ORDER BY placed DESC"]):
        cluster.insert("orders", ((key, f"{-key - 1000 * step}, 5") for key in range(1, 900)))
        expected = cluster.expected(sql).rows
        for strategy in ["auto", *STRATEGIES]:
            for offset in (3000, 14_000, len(expected) - 7, len(expected) + 1):
                page = client.page(sql, offset=offset, numRows=20, strategy=strategy)
                assert rows(page) == expected[offset : offset + 20], f"{strategy} at {offset}"
    assert client.page(ORDERED, offset=14_000, numRows=20)["plan"]["rowsFetched"] < 5000


@every_layout
def test_a_new_shard_is_in_the_next_page(lab, engine, layout):
    cluster, client = with_orders(lab, engine, layout, "growing")
    for _ in range(3):
        assert_exact(cluster, client, ORDERED)
    if layout == "numbered":
        newest = NumberedTables(cluster.servers[1], 7)
    else:
        name = "growing_schemas_tenant_7"
        newest = Schema(cluster.servers[0], name) if engine == "postgres" else lab.database(engine, name)
        assert f"a.{name}: there is no table orders" in refusal(client, ORDERED)
    newest.run(ORDERS)
    for database in (newest, cluster.whole):
        database.run("INSERT INTO orders VALUES (100, 1)")
    assert_exact(cluster, client, ORDERED)


def test_a_tenant_on_two_servers_is_named(lab):
    cluster, client = with_orders(lab, "postgres", "schemas", "moving")
    assert_exact(cluster, client, ORDERED)
    Schema(cluster.servers[1], "moving_schemas_tenant_0").run(ORDERS)
    assert "moving_schemas_tenant_0 is on both a and b" in refusal(client, ORDERED)


def test_a_table_outside_the_pattern_counts_once(lab):
    cluster, client = with_orders(lab, "postgres", "schemas", "outside")
    for database in [cluster.whole, *cluster.servers]:
        database.run("CREATE TABLE plans AS SELECT 1 AS id UNION ALL SELECT 2")
    for table in ("plans", "public.plans"):
        assert_exact(cluster, client, f"SELECT count(*) FROM {table}")
        assert_exact(cluster, client, f"SELECT o.id, p.id FROM orders o, {table} p ORDER BY 1, 2")


@with_schemas
def test_one_tenants_table_never_stands_for_all(lab, engine):
    cluster = lab.logical_cluster(engine, "schemas")
    assert "filter by _shard" in refusal(
        lab.client(cluster.urls, cluster.settings), "SELECT count(*) FROM schemas_tenant_0.orders"
    )


def test_urls_that_differ_in_search_path_count_a_table_once(lab):
    cluster, _ = with_orders(lab, "postgres", "schemas", "paths")
    database, schemas = cluster.servers[0], ["paths_schemas_tenant_0", "paths_schemas_tenant_2"]
    database.run("CREATE TABLE plans AS SELECT 1 AS id")
    urls = [f"{schema}={database.url}?options=-csearch_path%3D{schema},public" for schema in schemas]
    client = lab.client(urls, {"riffle.table.orders.shardKey": "id"})
    for table, count in (("orders", 6), (f"{schemas[0]}.orders", 3), ("plans", 1)):
        assert rows(client.sql(f"SELECT count(*) FROM {table}")) == [[count]]


@with_schemas
def test_one_database_under_two_addresses_is_refused(lab, cluster):
    again = cluster.shards[0].url.replace("127.0.0.1", "localhost")
    assert "are one database" in refusal(lab.client([*cluster.urls, f"again={again}"]), "SELECT count(*) FROM orders")


@every_layout
def test_a_rolling_migration_shows_the_columns_that_all_have(lab, engine, layout):
    cluster, client = with_orders(lab, engine, layout, "rolling")
    sql = "SELECT orders.* FROM orders ORDER BY id"
    for shard in cluster.shards:
        assert_exact(cluster, client, sql)
        assert "note" in refusal(client, "SELECT note FROM orders")
        shard.run("ALTER TABLE orders ADD note int DEFAULT 4")
    cluster.whole.run("ALTER TABLE orders ADD note int DEFAULT 4")
    assert_exact(cluster, client, sql)


@with_schemas
def test_a_new_enum_label_breaks_nothing(lab, engine):
    cluster = lab.empty_cluster(engine, "labels")
    if engine == "postgres":
        cluster.run("CREATE TYPE state AS ENUM ('new', 'done')")
    state = "state" if engine == "postgres" else "enum('new', 'done')"
    cluster.run(f"CREATE TABLE jobs (id int PRIMARY KEY, state {state} NOT NULL)")
    cluster.insert("jobs", ((key, f"{key}, '{'done' if key % 2 else 'new'}'") for key in range(9)))
    mysql_change = "ALTER TABLE jobs MODIFY state enum('new', 'done', 'lost') NOT NULL"
    cluster.shards[1].run("ALTER TYPE state ADD VALUE 'lost'" if engine == "postgres" else mysql_change)
    for sql in (
        "SELECT * FROM jobs ORDER BY state, id",
        "SELECT state, count(*) FROM jobs GROUP BY state ORDER BY state",
    ):
        assert_exact(cluster, lab.client(cluster.urls), sql)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"riffle.schemas": "nobody_*"}, "none of its schemas matches riffle.schemas"),
        ({"riffle.table.orders.tables": "order{n}"}, "no table on any server is named like order{n}"),
    ],
)
@with_schemas
def test_a_pattern_that_matches_nothing_is_named(lab, cluster, settings, cause):
    assert cause in refusal(lab.client(cluster.urls, settings), "SELECT * FROM orders")


def test_a_folder_of_files_needs_no_thread_for_each(tmp_path):
    def add_file(number):
        file = SqliteFile(tmp_path / f"{number}.db")
        with closing(file.connection):
            file.run(ORDERS)
            file.run(f"INSERT INTO orders VALUES ({number}, {-number})")

    for number in range(300):
        add_file(number)
    with Riffle.serve([f"tenants=sqlite:{tmp_path}/*.db"]) as broker:
        assert walk(broker.client, ORDERED, 120) == [[number, -number] for number in reversed(range(300))]
        add_file(300)
        assert rows(broker.client.sql("SELECT _shard FROM orders ORDER BY placed LIMIT 1")) == [["tenants.300"]]
        assert psutil.Process(broker.pid).num_threads() < 100
