"""Every column type comes through whole: as an output, a sort key, a group and a gathered value."""

import itertools

import pytest

from .cluster import assert_exact, assert_pages, walk

TEXTS = ["''", "'a'", "'A'", "'a '", "'B'", "'b'", "'_z'", "'é'", "'E'", "'ß'", "'ss'", "'10'", "'9'", "'a\t'", "'😀'"]
QUOTES = ["'o''x'", "'\"{,}'", "'NULL'", "' '"]
LONG_TEXTS = [f"CONCAT(REPEAT('x', 3000), '{end}')" for end in "dBca"]
UUIDS = [f"'{a}0000000-000{b}-{v}000-8000-00000000000{c}'" for a, b, v, c in ("1911", "9112", "5541", "2279", "f010")]


def quoted(text):
    return [f"'{value}'" for value in text.split("|")]


POSTGRES = {
    "smallint": ["-32768", "0", "32767"],
    "bigint": ["-9223372036854775808", "9007199254740993", "9007199254740992", "9223372036854775807"],
    "numeric": quoted("NaN|Infinity|-Infinity|0|-0.000000000000000000001|1e40|10.50|9.9|123456789012345678901234.5"),
    "numeric(6, 3)": ["1", "-1.5", "0.001", "999.999"],
    "real": quoted("NaN|Infinity|-Infinity|0.1|0.3|16777216|1e-40|-3.4e38"),
    "double precision": quoted("NaN|-Infinity|0.1|0.30000000000000004|0.3|5e-324|1.7976931348623157e308"),
    "boolean": ["true", "false"],
    "money": quoted("-1.50|1000.00|9.99"),
    "text": TEXTS + QUOTES + ["'back\\slash'"],
    'text COLLATE "en-x-icu"': TEXTS + QUOTES,
    'varchar(9) COLLATE "sv-x-icu"': [*TEXTS, "'ö'", "'z'"],
    "text COLLATE libc_english": TEXTS + QUOTES,
    "text COLLATE caseless": TEXTS,
    "char(4)": TEXTS,
    '"char"': quoted("a|B|1"),
    "name": TEXTS,
    "citext": TEXTS,
    "bytea": quoted("|\\x00|\\x0000|\\xff|\\x5c22"),
    "date": quoted("infinity|-infinity|0044-03-15 BC|2024-02-29|12345-01-01"),
    "timestamp": quoted("infinity|0044-03-15 12:00 BC|2024-02-29 01:02:03.000001|2024-02-29 01:02:03|1999-12-31"),
    "timestamptz(3)": quoted("-infinity|2024-03-10 02:30:00.5-08|2024-03-10 10:30:00.25+00|1900-01-01 00:00+05:30"),
    "time": quoted("00:00|24:00|09:00:00.000001|10:00"),
    "timetz": quoted("10:00+02|09:00+00|08:00+00|23:00-11"),
    "interval": quoted("1 mon|30 days|29 days 25 hours|-1 year|0.000001 s|-1 day +1 hour|10 days|9 days"),
    "uuid": UUIDS,
    "inet": quoted("10.0.0.1|9.0.0.1|10.0.0.1/8|::1|192.168.0.0/16"),
    "cidr": quoted("10.0.0.0/8|9.0.0.0/24"),
    "macaddr": quoted("08:00:2b:01:02:03|ff:00:00:00:00:00"),
    "bit(3)": quoted("101|001|111"),
    "varbit": quoted("1|01|0|10"),
    "oid": ["1", "4294967295", "20"],
    "jsonb": quoted('null|1|10|9|"a"|[1, 2]|{"b": 1, "a": [true]}|[]'),
    "mood": quoted("sad|ok|happy"),
    "positive": ["1", "10", "9"],
    "int4range": quoted("empty|[1,10)|[1,9)|(,3)"),
    "tsvector": quoted("a b|b|c:1"),
    "integer[]": quoted("{}|{10}|{9,1}|{9,NULL}|{9}"),
    "numeric[]": quoted("{1.50}|{10,NaN}|{9}"),
    'text[] COLLATE "en-x-icu"': quoted('{a,B}|{B}|{"NULL",NULL}|{"x,y","q\\"r"}|{""}'),
    "timestamptz[]": quoted('{"2024-01-01 00:00+02"}|{}'),
    "mood[]": quoted("{happy}|{sad,ok}|{ok}"),
    "uuid[]": [f"ARRAY[{value}::uuid]" for value in UUIDS],
}
POSTGRES_SETUP = [
    "CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')",
    "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    "CREATE TYPE pair AS (a int, b text)",
    "CREATE COLLATION libc_english (provider = libc, locale = 'en_US.UTF-8')",
    "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
]
POSTGRES_UNSORTED = {
    "json": quoted('{"b": 1,  "a": 2}|[1.10]'),
    "point": quoted("(1,2.5)|(0,0)"),
    "pair": quoted('(1,"x y")|(,)'),
}

MYSQL = {
    "tinyint": ["-128", "0", "127"],
    "int unsigned": ["0", "4294967295", "10", "9"],
    "bigint": ["-9223372036854775808", "9007199254740993", "9007199254740992", "9223372036854775807"],
    "bigint unsigned": ["0", "9", "10", "9223372036854775808", "18446744073709551615", "18446744073709551614"],
    "decimal(65, 30)": ["0", "-0.000000000000000000000000000001", "10.5", "9.9", "9" * 35, "9" * 34 + "8"],
    "float": ["0.1", "0.3", "-1.5", "123456", "1e-20"],
    "double": ["0.1", "0.30000000000000004", "0.3", "-1.7976931348623157e308"],
    "bit(10)": ["0", "1", "256", "255", "1023"],
    "bit(64)": ["0", "18446744073709551615", "18446744073709551614", "9223372036854775807"],
    "year": ["0", "1901", "2155"],
    "date": quoted("0000-00-00|2024-00-00|2024-02-29|1000-01-01|9999-12-31"),
    "datetime(6)": quoted("0000-00-00|2024-02-29 01:02:03.000001|2024-02-29 01:02:03|2024-02-29 01:02:03.1"),
    "timestamp(3) NULL": quoted("0000-00-00|1970-01-01 00:00:01|2024-02-29 01:02:03.5|2024-02-29 01:02:03.25"),
    "time(2)": quoted("-838:59:59|-00:00:00.5|00:00:00|100:00:00|99:00:00.25|-10:00:00"),
    "varchar(9) COLLATE utf8mb4_general_ci": TEXTS + QUOTES,
    "varchar(9) COLLATE utf8mb4_unicode_ci": TEXTS,
    "varchar(9) COLLATE utf8mb4_bin": [*TEXTS, "'back\\\\slash'"],
    "varchar(9) COLLATE latin1_swedish_ci": [*TEXTS[:-1], "'ö'", "'z'"],
    "char(4)": TEXTS,
    "text": LONG_TEXTS + TEXTS,
    "varchar(4000) COLLATE utf8mb4_bin": LONG_TEXTS,
    "varbinary(4)": ["''", "x'00'", "x'0000'", "x'ff'", "'a'", "'a '", "x'c328'"],
    "binary(2)": ["x'00'", "x'ff'", "'a'"],
    "blob": [*LONG_TEXTS, "x'ff'"],
    "enum('sad', 'ok', 'happy', '1')": quoted("sad|ok|happy|1"),
    "set('z', 'm', 'a')": quoted("|z|a|z,a|m"),
}
# MySQL has no such types, and keeps these values as text.
MARIADB = {"uuid": UUIDS, "inet6": quoted("::1|::ffff:9.0.0.1|::ffff:10.0.0.1|2001:db8::9|2001:db8::10")}
MYSQL_UNSORTED = {"json": quoted('{"a": [1, 2.5]}|"x"'), "point": ["POINT(1, 2.5)", "POINT(0, 0)"]}

MIXED = ["1", "1.5", "-3", "'1'", "'10'", "'a'", "''", "x'00'", "x'61'", "9007199254740993", "9007199254740992.0"]
SQLITE = {
    "": [*MIXED, "9e999", "-9e999", "-9223372036854775808"],
    "integer": MIXED,
    "numeric": MIXED,
    "real": MIXED,
    "text": TEXTS + QUOTES + MIXED[:-1],
    "text COLLATE NOCASE": TEXTS,
    "text COLLATE RTRIM": TEXTS,
    "blob COLLATE NOCASE": MIXED + TEXTS,
}

SORTED = {"postgres": POSTGRES, "mysql": MYSQL | MARIADB, "sqlite": SQLITE}
UNSORTED = {"postgres": POSTGRES_UNSORTED, "mysql": MYSQL_UNSORTED}
table_numbers = itertools.count()


def cases(by_engine):
    return [
        pytest.param(engine, type_name, values, id=f"{engine}-{type_name}")
        for engine, types in by_engine.items()
        for type_name, values in types.items()
    ]


def table_of(cluster, type_name, values):
    """Each value is on two shards, and there are NULLs."""
    if cluster.engine == "postgres" and cluster.whole.value("SELECT to_regtype('mood')") is None:
        cluster.run(*POSTGRES_SETUP)
    if cluster.flavour == "mysql" and type_name in MARIADB:
        type_name = "varchar(40)"
    table = f"typed_{next(table_numbers)}"
    cluster.run(f"CREATE TABLE {table} (id int NOT NULL PRIMARY KEY, v {type_name})")
    twice = [value for value in [*values, "NULL"] for _ in range(2)]
    cluster.insert(table, ((n, f"{n * 37 % 101}, {value}") for n, value in enumerate(twice)))
    return table


def exact(cluster, sql):
    """MySQL's own sort would look at only the start of a long string."""
    if cluster.engine == "mysql":
        cluster.whole.run("SET max_sort_length = 65536, sort_buffer_size = 16777216")
    return cluster.expected(sql).rows


@pytest.mark.parametrize(("engine", "type_name", "values"), cases(SORTED))
def test_a_type_that_sorts(cluster, client, type_name, values):
    table = table_of(cluster, type_name, values)
    expected = exact(cluster, f"SELECT id, v FROM {table} ORDER BY v, id")
    assert_pages(client, f"SELECT id, v FROM {table} ORDER BY v", expected)
    # Pages of two make a token of every value.
    position, found = {}, []
    while len(found) < len(expected):
        page = client.page(f"SELECT id, v FROM {table} ORDER BY v", numRows=2, **position)
        assert page["resultTable"]["rows"] == expected[len(found) :][:2]
        found += page["resultTable"]["rows"]
        position = {"after": page["endToken"]}
    for sql in (
        f"SELECT min(id), count(*) FROM {table} GROUP BY v ORDER BY v DESC",
        f"SELECT id, v, rank() OVER (ORDER BY v) FROM {table} ORDER BY id",
        f"SELECT a.id, b.v FROM {table} a JOIN {table} b ON a.v = b.v WHERE a.id < 60 ORDER BY a.id, b.id",
        f"SELECT id, (SELECT max(b.id - a.id) FROM {table} b WHERE b.v = a.v) FROM {table} a ORDER BY id",
        f"SELECT a.id, count(*) FROM {table} a LEFT JOIN {table} b ON a.v = b.v GROUP BY a.id ORDER BY a.id",
    ):
        assert client.sql(sql)["resultTable"]["rows"] == exact(cluster, sql), sql


@pytest.mark.parametrize(("engine", "type_name", "values"), cases(SORTED))
def test_a_type_that_a_filter_takes_from_another_shard(cluster, client, type_name, values):
    table = table_of(cluster, type_name, values)
    for (row,) in cluster.expected(f"SELECT id FROM {table} ORDER BY v, id").rows[::2]:
        value = f"(SELECT v FROM {table} WHERE id = {row})"
        sql = f"SELECT id FROM {table} WHERE v >= {value} OR {value} IS NULL AND id < 50 ORDER BY id"
        assert client.sql(sql)["resultTable"]["rows"] == exact(cluster, sql), sql


@pytest.mark.parametrize(("engine", "type_name", "values"), cases(SORTED))
def test_a_type_that_sorts_rows_with_no_key(cluster, client, type_name, values):
    table = table_of(cluster, type_name, values)
    sql = f"SELECT v, id FROM {table} UNION ALL SELECT v, id FROM {table} ORDER BY 1, 2"
    assert walk(client, sql, 5) == exact(cluster, sql)


@pytest.mark.parametrize(("engine", "type_name", "values"), cases(UNSORTED))
def test_a_type_that_is_only_carried(cluster, client, type_name, values):
    table = table_of(cluster, type_name, values)
    assert_exact(cluster, client, f"SELECT id, v FROM {table} ORDER BY id")
    assert_exact(cluster, client, f"SELECT v, row_number() OVER (ORDER BY id) AS n FROM {table} ORDER BY n")
    assert_exact(
        cluster, client, f"SELECT id FROM {table} WHERE (SELECT v FROM {table} WHERE id = 0) IS NOT NULL ORDER BY 1"
    )


@pytest.mark.parametrize(("engine", "type_name"), [("postgres", "pair"), ("mysql", "point")])
def test_an_order_that_the_broker_cannot_merge_is_gathered(cluster, client, type_name):
    sql = f"SELECT id FROM {table_of(cluster, type_name, UNSORTED[cluster.engine][type_name])} ORDER BY v, id"
    assert assert_exact(cluster, client, sql)["shape"] == "gather"
