"""Tokens of many keys, and of very long ones."""

import random

import pytest

from harness import rows

from .cluster import assert_exact, walk


def test_rows_that_differ_only_in_late_keys_page_exactly(lab, engine):
    cluster, rng, names = lab.empty_cluster(engine, "many_keys"), random.Random(0), [f"k{n}" for n in range(40)]
    cluster.run(f"CREATE TABLE wide ({' int, '.join(names)} int, id int NOT NULL PRIMARY KEY)")
    cells = ["1"] * 40 + ["0", "2", "NULL"]
    cluster.insert("wide", ((key, ", ".join([*rng.choices(cells, k=len(names)), str(key)])) for key in range(60)))
    sql = f"SELECT id FROM wide ORDER BY {', '.join(name + rng.choice(['', ' DESC']) for name in names)}, id"
    client = lab.client(cluster.urls)
    assert_exact(cluster, client, sql)
    assert walk(client, sql, 2) == walk(client, sql, 2, backwards=True) == cluster.expected(sql).rows
    token = client.page(sql, numRows=1)["endToken"]
    [statement] = client.post("/query/explain", {"sql": sql, "after": token})["statements"]
    assert statement["sql"].count("k39") < 40


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
@pytest.mark.parametrize("megabytes", [1, 4])
def test_a_token_of_a_huge_key_can_be_sent_back(lab, engine, megabytes):
    cluster = lab.empty_cluster(engine, f"huge_keys_{megabytes}")
    cluster.run("CREATE TABLE texts (id int NOT NULL PRIMARY KEY, body text NOT NULL)")
    cluster.insert("texts", ((key, f"{key}, '{str(9 - key) * (megabytes << 20)}'") for key in range(3)))
    client, sql = lab.client(cluster.urls), "SELECT id FROM texts ORDER BY body"
    assert walk(client, sql, 1) == rows(client.sql(sql)) == [[2], [1], [0]]
