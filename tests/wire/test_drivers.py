"""What drivers and tools need beyond queries. `interop/` runs more of them; here their statements are replayed."""

import asyncio

import asyncpg
import psycopg
import pytest

from harness import Riffle

from .script import script

NOON = "SELECT created_at::text FROM orders ORDER BY id LIMIT 1"
REPLAYED = {
    "Sequelize": ["SET client_min_messages TO warning;SET TIME ZONE INTERVAL '+05:30' HOUR TO MINUTE;", NOON],
    "pgAdmin": [
        "SET DateStyle=ISO; SET client_min_messages=notice; SELECT set_config('bytea_output','escape',false) "
        "FROM pg_show_all_settings() WHERE name = 'bytea_output'; SET client_encoding='utf-8';",
        "SELECT bytes::text FROM samples ORDER BY id",
        "SELECT set_config('bytea_output','hex',false) FROM pg_settings WHERE name = 'none'",
        "SHOW bytea_output",
        "SELECT gss_authenticated, encrypted FROM pg_catalog.pg_stat_gssapi WHERE pid = pg_backend_pid()",
    ],
    "Npgsql": [
        "SELECT version();\n-- Load enum fields\nSELECT typname, enumlabel FROM pg_enum JOIN pg_type ON "
        "pg_type.oid=enumtypid "
        "ORDER BY enumsortorder;",
        "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); "
        "DISCARD SEQUENCES; DISCARD TEMP;",
    ],
    "DBeaver": [
        "SET extra_float_digits = 3",
        "SELECT current_schema(),session_user",
        "SHOW search_path",
        "SELECT n.nspname, d.description FROM pg_catalog.pg_namespace n LEFT OUTER JOIN pg_catalog.pg_description d "
        "ON d.objoid=n.oid AND d.objsubid=0 AND d.classoid='pg_namespace'::regclass WHERE nspname !~ 'temp' "
        "ORDER BY nspname",
        "SELECT string_agg(word, ',') FROM pg_catalog.pg_get_keywords() WHERE word <> ALL ('{a,abs}'::text[])",
    ],
    "Metabase": [
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
        "SET SESSION TIMEZONE TO 'Asia/Tokyo';",
        "SHOW TRANSACTION ISOLATION LEVEL",
        "show timezone",
        '-- Metabase\nSELECT TRUE AS "_" FROM "public"."orders" WHERE 1 <> 1 LIMIT 0',
    ],
    "Grafana": [
        ";",
        "-- ping",
        "SELECT current_setting('server_version_num')::int/100 as version",
        "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'",
        "SELECT quote_ident(table_name) FROM information_schema.tables WHERE table_schema IN (SELECT trim(s[i]) FROM "
        "generate_series(1, 2) AS i, string_to_array(current_setting('search_path'), ',') s) ORDER BY 1",
    ],
    "planner": [
        "SET geqo = off",
        "SET enable_seqscan TO off",
        "SET random_page_cost = 1.1",
        "SHOW geqo",
        NOON,
        "SET geqo = 7",
    ],
    "local": [
        f"SET LOCAL TimeZone = 'Asia/Tokyo'; {NOON}",
        NOON,
        f"SELECT set_config('TimeZone', 'Asia/Tokyo', true); {NOON}",
        NOON,
    ],
    "prepare": [
        "PREPARE page (status, int) AS SELECT id FROM orders WHERE status = $1 AND amount > $3 ORDER BY id "
        "LIMIT 2 OFFSET $2",
        "EXECUTE page ('paid', 20 * 10, 1.5)",
        "EXECUTE page ('paid')",
        "EXECUTE page ('lost', 1, 1)",
        "PREPARE page AS SELECT 1",
        "PREPARE bad AS SELECT missing FROM orders",
        "DEALLOCATE page",
        "EXECUTE page",
    ],
    "isolation": [
        "BEGIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SHOW transaction_isolation",
        NOON,
        "COMMIT AND CHAIN; SHOW transaction_isolation",
        "SET TRANSACTION SNAPSHOT '00000003-00000001-1'",
        "ROLLBACK; BEGIN; SELECT 1",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "ROLLBACK; SHOW transaction_isolation",
    ],
}
TYPES = """CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN moods AS mood[]; CREATE TYPE entry AS (m
    mood, ms moods, n int);
    CREATE TYPE span AS RANGE (subtype = entry); CREATE TABLE t (id int PRIMARY KEY, e entry, es entry[], s span)"""


def every_result(statements):
    def outcomes(connection, sql):
        try:
            cursor = connection.execute(sql, prepare=False)
        except psycopg.Error as error:
            return error.sqlstate
        found = []
        while not found or cursor.nextset():
            found.append((cursor.statusmessage, cursor.description and cursor.fetchall()))
        return found

    return lambda connection: [outcomes(connection, sql) for sql in statements]


@pytest.mark.parametrize("name", REPLAYED)
def test_each_statement_is_answered_as_by_postgres(agree, name):
    errors = [outcome for outcome in agree(every_result(REPLAYED[name])) if isinstance(outcome, str)]
    assert bool(errors) == (name in ("planner", "prepare", "isolation"))


@pytest.fixture
def typed(server, request):
    """Shards that made their types each by itself, and so gave them other ids."""
    shards = [server.create_database(f"{request.node.originalname[5:40]}_{number}") for number in range(2)]
    for number, shard in enumerate(shards):
        entry = f"('glad', '{{sad,NULL}}', {number})::entry"
        shard.run(
            f"{TYPES}; INSERT INTO t VALUES ({number}, {entry}, ARRAY[{entry}, NULL], span({entry}, NULL)); ANALYZE t"
        )
    with Riffle.serve([shard.url for shard in shards], pg_listen=True) as broker:
        yield shards, broker.pg_url()


def test_asyncpg_reads_every_shards_types(typed):
    async def read(url):
        async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
            return [repr(row) for _ in range(2) for row in await pool.fetch("SELECT id, e, es, t FROM t ORDER BY id")]

    shards, url = typed
    each = [asyncio.run(read(shard.url))[0] for shard in shards]
    assert asyncio.run(read(url)) == each * 2


def test_binary_values_name_one_shards_types_or_are_refused(typed):
    def raw(connection, sql):
        result = connection.pgconn.exec_params(sql.encode(), [], result_format=1)
        return result.error_field(ord("C")) or [result.get_value(0, at) for at in range(result.nfields)]

    shards, url = typed
    shards[0].run("UPDATE t SET id = 2, e.n = 1, es[1].n = 1, s = span(('glad', '{sad,NULL}', 1), NULL)")
    with psycopg.connect(url, autocommit=True) as connection:
        expected = raw(shards[0].connection, "SELECT e, es, s FROM t")
        assert raw(connection, "SELECT e, es, s FROM t WHERE id = 1") == expected
        connection.execute("DECLARE c CURSOR WITH HOLD FOR SELECT e, es, s FROM t WHERE id = 1")
        assert raw(connection, "FETCH c") == expected
        assert raw(connection, "SELECT ROW(id, ROW(e)) FROM t ORDER BY id") == b"0A000"


def test_asyncpg_prepares_again_after_a_migration(typed):
    async def read(shards, url):
        connection = await asyncpg.connect(url)
        found = [await connection.fetchval("SELECT id FROM t ORDER BY id DESC")]
        for shard in shards:
            shard.run("ALTER TABLE t ALTER id TYPE bigint")
        found.append(await connection.fetchval("SELECT id FROM t ORDER BY id DESC"))
        await connection.close()
        return found

    assert asyncio.run(read(*typed)) == [1, 1]


def test_a_statement_that_was_never_described_goes_stale_too(typed):
    shards, url = typed
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SELECT id FROM t", prepare=True, binary=True)
        for shard in shards:
            shard.run("ALTER TABLE t ALTER id TYPE bigint")
        with pytest.raises(psycopg.errors.FeatureNotSupported) as caught:
            connection.execute("SELECT id FROM t", prepare=True, binary=True)
    assert caught.value.diag.source_function == "RevalidateCachedQuery"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT reltuples::bigint FROM pg_class WHERE oid = 'orders'::regclass",
        "WITH n AS (SELECT * FROM pg_namespace) SELECT nspname, relname, c.reltuples FROM pg_catalog.pg_class c "
        "JOIN n ON n.oid = relnamespace WHERE relname IN ('orders', 'customers') ORDER BY 1, 2",
    ],
)
def test_reltuples_counts_every_shard_and_a_replicated_table_once(agree, server, sql):
    server.database("whole").run("ANALYZE")
    agree(script(sql))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM orders",
        "SELECT * FROM orders LIMIT 20 OFFSET 3040",
        "SELECT * FROM customers",
        "SELECT count(*) FROM orders",
        "SELECT customer_id FROM orders GROUP BY 1",
    ],
)
def test_explain_estimates_every_shard(agree, server, sql):
    server.database("whole").run("ANALYZE")
    agree(lambda connection: connection.execute(f"EXPLAIN (FORMAT JSON) {sql}").fetchone()[0][0]["Plan"]["Plan Rows"])


def test_postgres_fdw_joins_through_it(server, broker):
    local = server.create_database("foreign_reader")
    local.run(f"""CREATE EXTENSION postgres_fdw; CREATE TYPE status AS ENUM ('new', 'paid', 'closed');
        CREATE SERVER riffle FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{broker.pg_port}');
        CREATE USER MAPPING FOR postgres SERVER riffle; IMPORT FOREIGN SCHEMA public FROM SERVER riffle INTO public""")
    sql = "SELECT o.id, name FROM orders o JOIN customers c ON c.id = customer_id AND random() < 2 ORDER BY 1"
    assert local.run(sql) == server.database("whole").run(sql)


def test_an_exported_snapshot_is_of_every_shard(typed):
    shards, url = typed
    with psycopg.connect(url, autocommit=True) as first, psycopg.connect(url, autocommit=True) as second:
        first.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [snapshot] = first.execute("SELECT pg_catalog.pg_export_snapshot()").fetchone()
        for shard in shards:
            shard.run("DELETE FROM t")
        second.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'")
        assert second.execute("SELECT count(*) FROM t").fetchone() == (2,)
