"""Through the MySQL port, a client gets the bytes that one database would send it."""

import random
import struct
from collections import Counter

import pymysql
import pytest
import sqlalchemy

from harness import HOST, Riffle

from . import mysql_wire, shop
from .generator import KeyGenerator
from .mysql_wire import BLOB, DATETIME, DECIMAL, both

pytestmark = pytest.mark.parametrize("engine", ["mysql"], scope="module")

SAMPLES = """CREATE TABLE samples (id int PRIMARY KEY, tiny tinyint, padded smallint(5) zerofill, huge bigint unsigned,
    medium mediumint, single float, fixed double(12, 3), twice double, exact decimal(30, 6), day date, made datetime(3),
    whole_seconds datetime, seen timestamp(6) NULL, took time(2), year year, bits bit(10), size enum('s', 'l'),
    tags set('a', 'b'), name varchar(9), western char(3) CHARACTER SET latin1, raw blob, document json, place point)"""
ROWS = [
    "1, -128, 42, 18446744073709551615, -8388608, 0.1, 1.5, 1e15, -0.000001, '2024-02-29', '2024-01-01 00:00:00.250', "
    "'2024-01-01', '2024-03-31 01:30:00.000001', '-838:59:58.5', 2024, 513, 'l', 'a,b', 'é😀', 'é€', x'00ff', "
    "'[1]', POINT(1, 2)",
    "2, 127, 0, 0, 0, 1234567.8, -0.001, 1.5e-16, 0, '0000-00-00', '0000-00-00', '2024-01-01 00:00:01', '2001-01-01', "
    "'00:00', 0, 0, 's', '', '', '', '', 'null', NULL",
    "3, 0, 65535, 1, 1, 1e20, 123456789, 123456789012345.678, 1e23, '1000-01-01', '9999-12-31 23:59:59.999', "
    "NULL, NULL, "
    "'25:00:01', 1901, 1, 's', 'b', 'B', 'b', 'x', '{}', NULL",
    "4" + ", NULL" * 22,
]
QUERIES = [
    "SELECT * FROM samples ORDER BY id",
    "SELECT s.* FROM samples s ORDER BY seen DESC, id LIMIT 1, 2",
    "SELECT id, twice * 100, twice / 1e14, -single, exact / 3, made + INTERVAL 1 DAY, NULL, 'é' FROM samples "
    "ORDER BY id",
    "SELECT size, count(*), sum(exact), avg(tiny), max(made), min(took), max(name), max(single) FROM samples "
    "GROUP BY 1 ORDER BY 1",
    "SELECT a.*, b.padded FROM samples a LEFT JOIN samples b ON b.tiny = a.medium ORDER BY a.id, b.id",
    "SELECT id, rank() OVER (ORDER BY day, id) FROM samples ORDER BY id",
    "SELECT id FROM samples WHERE id > 9",
    "SELECT 1, 0.1e0, 1e-15, 1e14, 12345678901234567e0, 'a' AS `b c`",
]
SESSIONS = {
    "zone": [
        "SET time_zone = '+09:30'",
        "SELECT seen, unix_timestamp(made), @@time_zone FROM samples ORDER BY seen, id",
    ],
    "zone of groups": [
        "SET @@session.time_zone = '-08:00'",
        "SELECT date(seen), max(seen) FROM samples GROUP BY 1 ORDER BY 1",
    ],
    "mode": [
        "SET sql_mode = CONCAT(@@sql_mode, ',pipes_as_concat')",
        "SELECT name || id, @@sql_mode FROM samples ORDER BY id",
    ],
    "zero dates": [
        "SET sql_mode = 'NO_ZERO_IN_DATE,NO_ZERO_DATE'",
        "SELECT id, str_to_date('2024-03', '%Y-%m'), date(concat(day)), coalesce(day, made) FROM samples ORDER BY id",
        "SELECT date(concat(day)), count(*) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT day, count(*), max(lower(name)) FROM samples GROUP BY 1 ORDER BY 1",
        "SELECT id, day FROM samples ORDER BY day, id LIMIT 2, 1",
    ],
    "traditional": ["SET sql_mode = 'TRADITIONAL'", "SELECT id, date(concat(day)) FROM samples ORDER BY id"],
    "full groups": [
        "SET sql_mode = 'ONLY_FULL_GROUP_BY'",
        "SELECT size, name FROM samples GROUP BY size",
        "SELECT size, count(*), avg(tiny) FROM samples GROUP BY size ORDER BY size",
        "SET sql_mode = ''",
        "SELECT tiny, tiny + id - id FROM samples WHERE id < 4 GROUP BY tiny ORDER BY tiny",
    ],
    "latin1": [
        "SET NAMES latin1",
        "SELECT length(CAST(name AS CHAR)), hex(CONVERT(name, CHAR(1))), concat('a', char(66)) "
        "FROM samples ORDER BY id",
    ],
    "utf8mb3": ["SET NAMES utf8", "SELECT hex(CAST(name AS char)) FROM samples ORDER BY CAST(name AS char), id"],
    "collation": [
        "SET NAMES utf8mb4 COLLATE utf8mb4_bin",
        "SELECT id, 'a' = 'A', @@collation_connection FROM samples ORDER BY IF(id % 2, 'a', 'B'), id",
    ],
    "all or none": [
        "SET time_zone = '+01:00', sql_mode = 'nonsense'",
        "SET time_zone = '+99:00'",
        "SELECT @@time_zone",
    ],
    "functions": [
        "SET lc_time_names = 'de_DE', div_precision_increment = 7",
        "SELECT dayname(day), tiny / 3 FROM samples ORDER BY id",
    ],
    "limit": [
        "SET SQL_SELECT_LIMIT = 2",
        "SELECT id FROM samples ORDER BY id",
        "SELECT id FROM samples ORDER BY id LIMIT 3",
    ],
    "limit in parentheses": ["SET sql_select_limit = 2", "(SELECT id FROM samples ORDER BY id LIMIT 3)"],
    "names": ["SELECT * FROM (SELECT DATABASE(), @@autocommit) own", "SELECT substring_index(USER(), '@', 1)"],
    "found rows": [
        "SELECT SQL_CALC_FOUND_ROWS id FROM orders WHERE id > 5 ORDER BY id LIMIT 10, 3",
        "SELECT FOUND_ROWS()",
        "SELECT DISTINCT SQL_CALC_FOUND_ROWS status FROM orders ORDER BY 1 LIMIT 1",
        "SELECT FOUND_ROWS() AS n",
        "SELECT SQL_CALC_FOUND_ROWS o.id FROM orders o JOIN notes n ON n.score = o.id ORDER BY 1 LIMIT 99, 1",
        "SELECT FOUND_ROWS() + 1",
        "SELECT SQL_CALC_FOUND_ROWS 1 FROM orders ORDER BY rand() LIMIT 2",
        "SELECT FOUND_ROWS()",
    ],
    "database": [
        "SELECT DATABASE(), schema() s, @@autocommit",
        "SELECT {0}.orders.id, {0}.id FROM `{0}`.orders, {0}.products {0} WHERE {0}.id = 1 ORDER BY 1 LIMIT 3",
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema = '{0}' ORDER BY 2",
        "SELECT count(*) FROM information_schema.tables t WHERE '{0}' = t.table_schema",
        "SELECT count(*) FROM information_schema.tables WHERE table_schema LIKE 'port\\\\_wh%'",
        "SELECT SCHEMA_NAME FROM information_schema.schemata WHERE schema_name = '{0}'",
        "SELECT count(*) FROM information_schema.columns WHERE table_schema = database()",
    ],
    "reflection": [
        "SHOW FULL TABLES",
        "SHOW TABLES FROM {0} LIKE 'or%'",
        "SHOW FULL FIELDS FROM `orders`",
        "SHOW COLUMNS FROM {0}.samples WHERE Field IN ('id', 'size')",
        "DESCRIBE samples",
        "DESC samples name",
        "SHOW CREATE TABLE samples",
        "SHOW DATABASES LIKE '{0}'",
        "SHOW DATABASES JOIN orders",
        "SHOW TABLES WHERE Tables_in_{0} = 'orders'",
        "SHOW TRIGGERS",
        "SHOW WARNINGS",
        "SET time_zone = '+02:00'",
        "SHOW VARIABLES WHERE Variable_name IN ('time_zone', 'autocommit', 'version')",
        "SHOW COLUMNS FROM missing",
    ],
    "errors": [
        "SELEC 1",
        "SELECT * FROM missing",
        "SELECT missing FROM orders",
        "SELECT (SELECT id FROM orders)",
        "",
        "KILL QUERY 0",
    ],
    "comments": ["/* only this */", "-- first\r\nselect count(*) from orders; "],
    "transactions": [
        "SET autocommit = 0",
        "SELECT count(*) FROM orders",
        "SAVEPOINT a",
        "ROLLBACK TO a",
        "COMMIT",
        "BEGIN",
        "ROLLBACK",
    ],
}


@pytest.fixture(scope="module")
def fleet(lab, engine):
    cluster = lab.empty_cluster(engine, "port")
    shop.load(cluster)
    cluster.run(SAMPLES)
    cluster.insert("samples", enumerate(ROWS))
    # Every client then shares the same few connections, so whatever one left on them another would see.
    with Riffle.serve(cluster.urls, {**shop.SETTINGS, "riffle.pool.size": 2}, mysql_listen=True) as broker:
        yield cluster, broker


@pytest.fixture
def sides(fleet):
    sides = both(*fleet)
    with sides.riffle, sides.whole:
        yield sides


@pytest.mark.parametrize("sql", QUERIES)
def test_both_protocols_give_the_same_bytes(sides, sql):
    expected = sides.whole.binary(sql)
    assert sides.riffle.text(sql).rows == sides.whole.text(sql).rows
    found = sides.riffle.binary(sql)
    assert found.rows == expected.rows
    assert [(own.name, own.type) for own in found.columns] == [(its.name, its.type) for its in expected.columns]


@pytest.mark.parametrize("charset", ["utf8mb4", "utf8", "latin1"])
def test_columns_have_the_shards_definitions_in_the_clients_character_set(fleet, charset):
    sides = both(*fleet, charset=charset)
    with sides.riffle, sides.whole:
        assert sides.riffle.text(QUERIES[0]) == sides.whole.text(QUERIES[0])


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("SELECT id, tiny + ?, ?, ? FROM samples WHERE name <> ? ORDER BY id", [5, "é", None, "B"]),
        ("SELECT ?, ? * 2, ?", [7, 0.25, "x"]),
        ("SELECT upper(?)", [(BLOB, b"\x01a")]),
        ("SELECT id FROM samples WHERE name = ? ORDER BY id", [(BLOB, b"\x01b")]),
        ("SELECT id FROM samples WHERE raw = ? ORDER BY id", [(BLOB, b"\x02\x00\xff")]),
        (
            "SELECT id FROM samples WHERE exact + ? > 0.09 AND exact < ? ORDER BY id",
            [(DECIMAL, b"\x040.10"), (DECIMAL, b"\x0a-0.0000001")],
        ),
        (
            "SELECT id FROM samples WHERE made > ? ORDER BY id",
            [(DATETIME, struct.pack("<BHBBBBBI", 11, 2024, 1, 1, 0, 0, 0, 249999))],
        ),
        ("SELECT id FROM orders ORDER BY id LIMIT ?, ?", [20, 3]),
    ],
)
def test_parameters(sides, sql, params):
    assert sides.riffle.binary(sql, params).rows == sides.whole.binary(sql, params).rows


def test_a_parameter_has_the_connections_collation(sides):
    for side in (sides.riffle, sides.whole):
        side.run("SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci")
    sql = "SELECT id FROM orders WHERE date_format(placed, '%Y-%m') = ? AND ? = 'ss' ORDER BY id"
    assert sides.riffle.binary(sql, ["2024-01", "ß"]).rows == sides.whole.binary(sql, ["2024-01", "ß"]).rows != []


def test_a_statements_own_variables_hold_for_it_alone(sides):
    sql = "SET STATEMENT max_statement_time = 9, SQL_SELECT_LIMIT = 2 FOR SELECT id FROM samples ORDER BY id"
    assert [len(ask(sql).rows) for ask in (sides.riffle.text, sides.riffle.binary)] == [2, 2]
    assert sides.riffle.outcome(f"{sql}, missing") == 1054
    assert len(sides.riffle.run("SELECT id FROM samples")) == len(ROWS)


def test_a_limit_may_be_a_double_or_a_string(sides):
    sql = "SELECT id FROM (SELECT id FROM orders ORDER BY id LIMIT ?) o ORDER BY id LIMIT ? OFFSET ?"
    assert sides.riffle.binary(sql, [30.0, "3", 20.0]).rows == sides.whole.binary(sql, [30, 3, 20]).rows


def test_bytes_may_stand_in_a_string(sides):
    for side in (sides.riffle, sides.whole):
        side.send(
            mysql_wire.QUERY, b"/* it's */ SELECT id FROM samples WHERE raw IN (_binary'\\0\xff', 'it\\'s') ORDER BY id"
        )
        assert side.result().rows == [b"\x011"]


@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_behaves_as_on_one_database(fleet, sides, name):
    for sql in (template.format(fleet[0].whole.name) for template in SESSIONS[name]):
        found, expected = sides.riffle.outcome(sql), sides.whole.outcome(sql)
        assert found == expected, sql
    other = both(*fleet)
    with other.riffle, other.whole:
        sql = "SELECT seen, name || id, 'a' = 'A', dayname(day), tiny / 3 FROM samples ORDER BY id"
        assert other.riffle.run(sql) == other.whole.run(sql)


@pytest.mark.parametrize(
    ("sql", "number"),
    [
        ("SET sql_mode = 'ANSI_QUOTES'", 1235),
        ("SET time_zone = 'Europe/Paris'", 1235),
        ("SET NAMES gbk", 1115),
        ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", 1235),
        ("SET @a = 1", 1235),
        ("SET sql_auto_is_null = 1", 1231),
        ("SET max_sort_length = 4", 1193),
        ("SET GLOBAL time_zone = '+01:00'", 1792),
        ("DELETE FROM orders", 1792),
        ("SHOW PROCESSLIST", 1235),
        ("SHOW TABLES WHERE (SELECT count(*) FROM orders) > 20", 1235),
    ],
)
def test_what_cannot_be_honoured_is_refused(sides, sql, number):
    assert sides.riffle.outcome(sql) == number


@pytest.mark.parametrize(
    ("setting", "sql"),
    [
        ("NAMES latin1", "SELECT charset('a')"),
        ("NAMES latin1, lc_time_names = 'de_DE'", "SELECT length(monthname(day)) FROM samples"),
        ("NAMES utf8 COLLATE utf8_bin", "SELECT CAST(name AS CHAR) FROM samples"),
        ("sql_mode = 'NO_ZERO_DATE'", "SELECT year(min(day)) FROM samples"),
    ],
)
def test_what_the_shards_would_work_out_otherwise_is_refused(sides, setting, sql):
    sides.riffle.run(f"SET {setting}")
    assert sides.riffle.outcome(sql) == 1235


def test_no_name_of_a_database_upsets_the_rewriting(sides):
    sides.riffle.run("USE `@@session`")
    assert sides.riffle.outcome("SELECT 1 FROM @@session.autocommit") in (1064, 1146)


def test_found_rows_is_never_a_guess(fleet, sides):
    sides.riffle.run("SELECT id FROM orders ORDER BY id LIMIT 10, 3")
    assert sides.riffle.run("SELECT FOUND_ROWS()") == [(13,)]
    sides.riffle.run("SELECT id FROM orders ORDER BY id LIMIT 1000, 3")
    assert sides.riffle.outcome("SELECT FOUND_ROWS()") == 1235
    assert (
        "MySQL port"
        in fleet[1]
        .client.request("POST", "/query/sql", {"sql": "SELECT FOUND_ROWS()"})
        .json()["exceptions"][0]["message"]
    )


def test_random_queries(fleet, sides, query_seed, pytestconfig):
    compared = 0
    for number in range(pytestconfig.getoption("queries")):
        sql, _, params, spelling = KeyGenerator(random.Random(f"port {query_seed} {number}"), fleet[0].flavour).query()
        spelt = sql.replace("%", "%%").replace("?", "%s")
        try:
            expected = sides.whole.run(spelt, params)
        except pymysql.Error:
            continue
        assert Counter(spelling.seen(sides.riffle.run(spelt, params))) == Counter(spelling.seen(expected)), sql
        assert len(sides.riffle.binary(sql, params).rows) == len(expected), sql
        compared += 1
    assert compared > pytestconfig.getoption("queries") // 2


def test_sqlalchemy_reflects_and_pages(fleet):
    def observe(port):
        database = sqlalchemy.create_engine(
            f"mysql+pymysql://root@{HOST}:{port}/{fleet[0].whole.name}", poolclass=sqlalchemy.NullPool
        )
        tables = sqlalchemy.MetaData()
        tables.reflect(database, only=["orders", "customers"])
        orders = tables.tables["orders"]
        with database.connect() as connection:
            page = connection.execute(orders.select().order_by(orders.c.placed, orders.c.id).offset(30).limit(5)).all()
        return (
            page,
            [(column.name, str(column.type)) for column in orders.columns],
            sorted(index.name for index in orders.indexes),
        )

    assert observe(fleet[1].mysql_port) == observe(fleet[0].whole.connection.port)


@pytest.mark.parametrize("layout", ["schemas", "numbered"])
def test_logical_shards_look_like_one_database(lab, engine, layout):
    cluster = lab.logical_cluster(engine, layout)
    with Riffle.serve(cluster.urls, {**shop.SETTINGS, **cluster.settings}, mysql_listen=True) as broker:
        sides = both(cluster, broker)
        for sql in [
            "SHOW COLUMNS FROM orders",
            "SHOW TABLES LIKE 'orders%'",
            "SELECT * FROM orders ORDER BY id LIMIT 9, 9",
        ]:
            assert sides.riffle.run(sql) == sides.whole.run(sql), sql
        assert sides.riffle.text("SELECT id FROM orders LIMIT 0") == sides.whole.text("SELECT id FROM orders LIMIT 0")
