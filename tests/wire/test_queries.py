"""psycopg's queries: formats, parameters, prepared statements, pipelines and errors."""

import datetime
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest

from harness import wait_until

from .script import script, step

PAGE = "SELECT * FROM orders ORDER BY created_at, id LIMIT %s OFFSET %s"
ENDLESS = "SELECT count(*) FROM orders WHERE (SELECT count(*) FROM pg_sleep(3600 + id)) > 0"


def described_rows(cursor):
    columns = [(c.name, c.type_code, c.display_size, c.precision, c.scale) for c in cursor.description]
    # `repr` tells 1.0 from 1.00, and one time zone from another.
    return columns, repr(cursor.fetchall()), cursor.statusmessage


def sleepers(server):
    return server.admin.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM samples ORDER BY id",
        "SELECT * FROM orders ORDER BY created_at DESC, id",
        "SELECT * FROM orders ORDER BY note NULLS FIRST, id LIMIT 9 OFFSET 1500",
        "SELECT * FROM orders WHERE false",
        "SELECT status, count(*), sum(amount), avg(id), max(created_at) FROM orders GROUP BY 1 ORDER BY 1",
        "SELECT name, amount FROM orders o JOIN customers c ON c.id = customer_id ORDER BY amount, o.id LIMIT 9",
        "SELECT id, rank() OVER (ORDER BY amount) FROM orders ORDER BY id LIMIT 9",
        "SELECT 1, 'a', NULL, 1.50, ARRAY[1, 2], ROW(1, 'b')",
    ],
)
def test_results_have_the_shards_types(agree, sql, binary):
    agree(lambda connection: described_rows(connection.execute(sql, binary=binary)))


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("orders WHERE id = {}", 77),
        ("orders WHERE amount > {}", Decimal("124.5")),
        ("orders WHERE created_at < {}", datetime.datetime(2024, 3, 30, 1, tzinfo=datetime.UTC)),
        ("orders WHERE note = {}", "né 8"),
        ("orders WHERE id = ANY({})", [3, 4, 5]),
        ("orders WHERE note IS NOT DISTINCT FROM {}", None),
        ("samples WHERE bytes = {}", b"\x00\xff"),
        ("samples WHERE key = {}", uuid.UUID(int=0)),
        ("samples WHERE flag = {}", True),
        ("samples WHERE double > {}", 0.5),
    ],
)
def test_parameters(agree, source, value, placeholder):
    sql = f"SELECT id FROM {source.format(placeholder)} ORDER BY id LIMIT {placeholder}"
    assert agree(lambda connection: connection.execute(sql, [value, 50]).fetchall())


def test_a_prepared_statement_serves_many_pages(agree):
    offsets = (0, 3000, 1234, 3045, 99_999, 7)
    agree(lambda connection: [connection.execute(PAGE, [10, offset], prepare=True).fetchall() for offset in offsets])


def test_a_prepared_statement_is_described_before_it_has_values(agree):
    def describe(connection):
        connection.pgconn.prepare(
            b"page", b"SELECT id, amount FROM orders WHERE created_at > $1 AND note = $2 LIMIT $3"
        )
        shape = connection.pgconn.describe_prepared(b"page")
        return [shape.param_type(n) for n in range(shape.nparams)], [shape.ftype(n) for n in range(shape.nfields)]

    assert agree(describe) == ([1184, 25, 20], [20, 1700])


def test_a_pipeline_stops_at_its_first_error(agree):
    def pipeline(connection):
        with connection.pipeline():
            cursors = [connection.execute(PAGE, [5, offset]) for offset in range(0, 3000, 150)]
        with pytest.raises(psycopg.errors.UndefinedColumn), connection.pipeline():
            connection.execute("SELECT missing FROM orders")
            connection.execute("SET TIME ZONE 'Asia/Tokyo'")
        return [cursor.fetchall() for cursor in cursors], step(connection, "SHOW TimeZone")

    agree(pipeline)


def test_rows_can_be_streamed(agree):
    assert len(agree(lambda connection: list(connection.cursor().stream("SELECT * FROM orders ORDER BY id")))) == 3050


def test_errors_have_the_sqlstate_of_one_database(agree):
    mistakes = {
        "SELEC 1": "42601",
        "SELECT 'open": "42601",
        "SELECT * FROM missing": "42P01",
        "SELECT missing FROM orders": "42703",
        "SELECT missing(id) FROM orders": "42883",
        "SELECT id, count(*) FROM orders": "42803",
        "SELECT id FROM orders, customers": "42702",
        "SELECT 1 / (id - 3000) FROM orders ORDER BY id": "22012",
        "SELECT * FROM orders WHERE id = 'x'": "22P02",
        "SELECT * FROM orders LIMIT -1": "2201W",
    }
    assert {sql: outcome for sql, outcome, _ in agree(script(*mistakes))} == mistakes


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO customers VALUES (99, 'new')",
        "UPDATE orders SET note = ''",
        "DELETE FROM orders",
        "TRUNCATE orders",
        "CREATE TABLE made (id integer)",
        "DROP TABLE samples",
        "SELECT * FROM orders FOR UPDATE",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "BEGIN READ WRITE; SET transaction_read_only = off; DELETE FROM orders",
    ],
)
def test_writes_are_refused(connection, sql):
    assert step(connection, sql)[1] == "25006"


@pytest.mark.parametrize("strategy", ["merge", "lookup-twice", "seek"])
def test_the_strategy_can_be_set_and_explained(connection, server, strategy):
    sql = PAGE % (5, 2000)
    connection.execute(f"SET riffle.strategy = '{strategy}'")
    assert connection.execute("SHOW riffle.strategy").fetchall() == [(strategy,)]
    assert strategy in "\n".join(line for (line,) in connection.execute(f"EXPLAIN {sql}"))
    assert connection.execute(sql).fetchall() == server.database("whole").run(sql)
    assert step(connection, "SET riffle.strategy = guess")[1] == "22023"


def test_only_the_client_that_allows_staleness_gets_it(connection, server):
    sql, east = "SELECT reason, count(*) FROM archive.orders GROUP BY 1 LIMIT 5", server.database("east")
    connection.execute("SET riffle.max_stale_ms = 3600000")
    assert connection.execute(sql).fetchall() == [("old", 9)]
    east.run("INSERT INTO archive.orders VALUES (99, 'old')")
    try:
        assert connection.execute(sql).fetchall() == [("old", 9)]
        connection.execute("RESET riffle.max_stale_ms")
        assert connection.execute(sql).fetchall() == [("old", 10)]
    finally:
        east.run("DELETE FROM archive.orders WHERE id = 99")


def test_a_cancel_request_reaches_the_shards(connection, server):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(step, connection, ENDLESS)
        wait_until(lambda: running.done() or sleepers(server), "the statements to run")
        connection.cancel_safe()
        assert running.result(30)[1] == "57014"
    wait_until(lambda: not sleepers(server), "the statements to end")
    assert connection.execute("SELECT count(*) FROM orders").fetchall() == [(3050,)]


def test_hanging_up_cancels_the_query(connection, server):
    connection.pgconn.send_query(ENDLESS.encode())
    wait_until(lambda: sleepers(server), "the statements to run")
    connection.close()
    wait_until(lambda: not sleepers(server), "the statements to end")


def test_statement_timeout(agree):
    assert agree(script("SET statement_timeout = '500ms'", ENDLESS))[1][1] == "57014"
