"""A table whose columns are in another order on one shard, as after a column was dropped and added again."""

import subprocess

import pytest

from harness import riffle_binary

from .cluster import assert_exact, assert_never_wrong, refusal


@pytest.fixture(scope="module")
def clusters():
    return {}


@pytest.fixture
def cluster(lab, engine, clusters):
    if engine not in clusters:
        cluster = clusters[engine] = lab.empty_cluster(engine, "reordered")
        cluster.run("CREATE TABLE pairs (id int NOT NULL PRIMARY KEY, a int, b int)")
        cluster.shards[1].run("ALTER TABLE pairs DROP COLUMN a")
        cluster.shards[1].run("ALTER TABLE pairs ADD COLUMN a int")
        cluster.insert("pairs (id, a, b)", ((n, f"{n}, {n + 10}, {n + 20}") for n in range(6)))
    return clusters[engine]


def test_named_columns_are_exact(cluster, client):
    assert_exact(cluster, client, "SELECT a, b FROM pairs ORDER BY id")
    assert_exact(cluster, client, "SELECT sum(a), sum(b) FROM pairs")


def test_a_star_never_mixes_the_columns(cluster, client):
    assert_never_wrong(cluster, client, "SELECT * FROM pairs ORDER BY id")
    assert_never_wrong(cluster, client, "SELECT *, rank() OVER (ORDER BY a) FROM pairs ORDER BY id")


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT p FROM pairs p ORDER BY id",
        "SELECT pairs::text FROM pairs ORDER BY id",
        "SELECT row_to_json(p)::text FROM pairs p ORDER BY id",
        "SELECT id FROM pairs p WHERE p::text LIKE '(_,1%' ORDER BY id",
        "SELECT string_agg(p::text, '' ORDER BY id) FROM pairs p",
    ],
)
def test_a_whole_row_is_refused(cluster, client, sql):
    assert cluster.expected(sql).rows
    assert "pairs" in refusal(client, sql)


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT ROW (p.*)::text FROM pairs p ORDER BY id",
        "SELECT x, y FROM pairs p (id, x, y) ORDER BY id",
        "SELECT * FROM (TABLE pairs) p ORDER BY id",
        "SELECT * FROM pairs WHERE id BETWEEN SYMMETRIC 9 AND 0 ORDER BY id",
    ],
)
def test_columns_that_are_taken_by_position_are_never_mixed(cluster, client, sql):
    assert_never_wrong(cluster, client, sql)


def test_check_warns_of_it(cluster):
    command = [riffle_binary(), "check", *(f"--shard={url}" for url in cluster.urls)]
    outcome = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    warnings = [line for line in outcome.stdout.splitlines() if line.startswith("warning") and "another order" in line]
    assert (outcome.returncode, len(warnings)) == (0, 1), outcome.stdout
    assert "pairs" in warnings[0]
    assert cluster.shards[1].name in warnings[0]
