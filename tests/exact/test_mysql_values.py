"""Values that MySQL and MariaDB change on the way: into a pushed-down condition, or into a temporary table."""

import pyarrow.ipc
import pytest

from harness import rows

from .cluster import EXACT, assert_exact, assert_exact_but_for_ties, walk

pytestmark = pytest.mark.parametrize("engine", ["mysql"])

SETTINGS = {f"riffle.table.{table}.shardKey": "id" for table in ("left_side", "right_side")}
KEYLESS = {
    "float": ["0.1", "1.5"],
    "float(6, 2)": ["0.1", "3"],
    "double(8, 2)": ["0.1", "3"],
    "year": ["0", "1901"],
    "int(4) zerofill": ["7", "12"],
    "decimal(6, 2) zerofill": ["0.1", "3"],
}


@pytest.fixture
def sides(lab, cluster):
    """A client for two tables whose columns have unlike types."""
    if not cluster.whole.run("SHOW TABLES LIKE 'left_side'"):
        cluster.run(
            """CREATE TABLE left_side (id int PRIMARY KEY, f float, at datetime, word varchar(9) CHARSET utf8mb4, n int,
                mood enum('z', 'a', 'm'), doc json, bits bit(10))""",
            "CREATE TABLE right_side (id int PRIMARY KEY, f float, day date, word varchar(9) CHARSET latin1)",
        )
        left = "{n}, 0.1, '2024-01-0{n} 10:00', '{word}', {n} * 4, '{mood}', JSON_OBJECT('a', {n}), {n} DIV 2 * 100"
        cluster.insert("left_side", ((n, left.format(n=n, word="xYz"[n % 3], mood="zam"[n % 3])) for n in range(1, 8)))
        cluster.insert("right_side", ((n, f"{n + 10}, 0.1, '2024-01-0{n}', '{'éÅw'[n % 3]}'") for n in range(1, 7)))
    return lab.client(cluster.urls, SETTINGS)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT customer_id, avg(total) FROM orders GROUP BY customer_id ORDER BY 2, 1",
        "SELECT customer_id, sum(id) / count(*) FROM orders GROUP BY customer_id ORDER BY 2 DESC, 1",
        "SELECT * FROM (SELECT n / 3 AS third, id FROM left_side) thirds ORDER BY 1, 2",
        "SELECT id, max(mood) FROM left_side GROUP BY id ORDER BY 2, 1",
        "SELECT f, id FROM left_side UNION ALL SELECT f, id FROM right_side ORDER BY 1, 2",
        "SELECT at, id FROM left_side UNION ALL SELECT day, id FROM right_side ORDER BY 1 DESC, 2",
        "SELECT id, at FROM left_side UNION ALL SELECT id, day FROM right_side ORDER BY 1",
        "SELECT word, id FROM left_side UNION ALL SELECT word, id FROM right_side ORDER BY 1, 2",
        "SELECT n, id FROM left_side UNION ALL SELECT word, id FROM right_side ORDER BY 1, 2",
    ],
)
def test_a_key_that_is_worked_out_resumes_after_every_row(cluster, sides, sql):
    assert assert_exact(cluster, sides, sql)["shape"] == "rows"
    assert walk(sides, sql, 1) == walk(sides, sql, 1, backwards=True) == cluster.expected(sql).rows


@pytest.mark.parametrize(
    "key",
    [
        "CAST(json_extract(doc, '$.name') AS CHAR)",
        "json_extract(doc, '$.name')",
        "date(said)",
        "time(said)",
        "at + INTERVAL id / 3 SECOND",
        "sec_to_time(id / 3)",
        "-fixed * 1.1",
        "at IS NULL",
        "lower(said)",
    ],
)
def test_an_expression_resumes_after_every_row(cluster, client, key):
    if not cluster.whole.run("SHOW TABLES LIKE 'odd'"):
        cluster.run(
            "CREATE TABLE odd (id int PRIMARY KEY, doc json, said text, at datetime NOT NULL, fixed double(8, 2))"
        )
        names, said = ["ann", "bob", "Cy"], ["", "n/a", "0000-00-00", "2024-01-02 03:04:05"]
        days = ["2024-01-01", "2024-01-01", "0000-00-00"]
        row = "{}, JSON_OBJECT('name', '{}'), '{}', '{}', {}.1".format
        cluster.insert("odd", ((n // 2, row(n, names[n % 3], said[n % 4], days[n % 3], n % 3)) for n in range(12)))
    sql = f"SELECT id FROM odd ORDER BY {key}, id"
    assert_exact(cluster, client, sql)
    assert walk(client, sql, 1) == walk(client, sql, 1, backwards=True) == cluster.expected(sql).rows


@pytest.mark.parametrize("type_name", KEYLESS)
def test_rows_with_no_key_resume_after_a_number_with_several_spellings(cluster, client, type_name):
    table, values = f"keyless_{list(KEYLESS).index(type_name)}", KEYLESS[type_name]
    cluster.run(f"CREATE TABLE {table} (v {type_name}, n int)")
    cluster.insert(table, ((n, f"{values[n % 2]}, {n % 5}") for n in range(36)))
    sql, found, _ = assert_exact_but_for_ties(cluster, client, f"SELECT v, n FROM {table}", ["v"])
    assert EXACT.seen(walk(client, sql, 2)) == EXACT.seen(walk(client, sql, 2, backwards=True)) == found


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT json_arrayagg(doc) FROM left_side WHERE id = 2 OR id = 99",
        "SELECT json_array(max(doc)) FROM left_side WHERE id = 2 OR id = 99",
        "SELECT json_arrayagg(made) FROM (SELECT json_object('id', id) AS made FROM left_side WHERE n = 8) objects",
        "SELECT json_array(l.doc, l.word, r.id) FROM left_side l LEFT JOIN right_side r ON r.id = l.n ORDER BY l.id",
        "SELECT id, (SELECT json_object('doc', doc) FROM left_side WHERE n = r.id) FROM right_side r ORDER BY 1",
        "SELECT id FROM left_side WHERE bits = (SELECT max(bits) FROM left_side) ORDER BY 1",
    ],
)
def test_gathered_json_and_bits_stay_what_they_are(cluster, sides, sql):
    assert rows(sides.sql(sql)) == cluster.expected(sql).rows


def test_no_index_is_advised_that_could_not_be_used(client):
    explanation = client.post("/query/explain", {"sql": "SELECT id FROM orders ORDER BY total * 2"})
    assert explanation["missingIndex"] is None
    assert "generated column" in explanation["advice"][0]


def test_the_greatest_int_is_an_int(client):
    schema = client.sql("SELECT max(id), count(*) FROM orders")["resultTable"]["dataSchema"]
    assert schema["columnNativeTypes"] == ["int", "bigint"]


@pytest.mark.parametrize(
    "sql",
    ["SELECT total FROM orders ORDER BY id", "SELECT sum(total) FROM orders", "SELECT avg(total) * 3 FROM orders"],
)
def test_a_decimal_is_exported_as_one(cluster, client, sql):
    exported = client.request("GET", f"/query/{client.submit(sql, 1)['requestId']}/export?format=arrow").body
    assert pyarrow.ipc.open_stream(exported).read_all()[0].to_pylist() == [cell for (cell,) in cluster.whole.run(sql)]
