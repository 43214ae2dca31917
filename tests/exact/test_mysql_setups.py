"""MySQL and MariaDB servers that are set up in less usual ways."""

import pytest

from harness import Riffle, rows

from . import shop
from .cluster import assert_exact
from .test_queries import SHAPES

pytestmark = pytest.mark.parametrize("engine", ["mysql"])


@pytest.fixture
def keys_required(cluster):
    """A client whose connections all begin after the server has started to demand a primary key of every table."""
    variable = "innodb_force_primary_key" if cluster.flavour == "mariadb" else "sql_require_primary_key"
    cluster.whole.run(f"SET GLOBAL {variable} = ON")
    try:
        with Riffle.serve(cluster.urls, shop.SETTINGS) as broker:
            yield broker.client
    finally:
        cluster.whole.run(f"SET GLOBAL {variable} = OFF")


@pytest.mark.parametrize("shape", ["groups", "gather"])
def test_a_server_that_requires_primary_keys(cluster, keys_required, shape):
    for sql in SHAPES[shape]:
        assert_exact(cluster, keys_required, sql)


def test_a_view_in_a_database_that_is_named_like_its_table(lab, engine):
    cluster = lab.empty_cluster(engine, "namesake")
    # The server writes this table's columns as `name`.`name`.`id`.
    name = cluster.shards[0].name
    cluster.run(
        f"CREATE TABLE {name} (id int PRIMARY KEY)",
        "CREATE TABLE parts (id int PRIMARY KEY)",
        f"CREATE VIEW places AS SELECT id, (SELECT count(*) FROM parts WHERE parts.id < {name}.id) AS n FROM {name}",
        f"CREATE VIEW pairs AS SELECT {name}.id, parts.id AS part FROM {name} JOIN parts ON parts.id = {name}.id + 1",
        f"CREATE VIEW aliased AS SELECT id FROM parts {name} WHERE 2 IN (SELECT p.id + {name}.id FROM parts p)",
        f"CREATE VIEW quoted AS SELECT id, '`{name}`.x' AS said FROM parts",
    )
    for table in (name, "parts"):
        cluster.insert(table, ((n, n) for n in range(6)))
    for view in ("places", "pairs", "aliased", "quoted"):
        assert_exact(cluster, lab.client(cluster.urls), f"SELECT * FROM {view} ORDER BY id")


def test_a_server_whose_sessions_start_read_only_serves_groups(cluster):
    sql = "SELECT status, count(*) FROM orders GROUP BY status ORDER BY status"
    cluster.whole.run("SET GLOBAL TRANSACTION READ ONLY")
    try:
        with Riffle.serve(cluster.urls) as broker:
            assert rows(broker.client.sql(sql)) == cluster.expected(sql).rows
    finally:
        cluster.whole.run("SET GLOBAL TRANSACTION READ WRITE")
