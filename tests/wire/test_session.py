"""What drivers send around their queries: transactions and run-time parameters."""

import psycopg
import pytest

from .script import script, step

COUNT = "SELECT count(*) FROM orders"
BY_DAY = "SELECT created_at::date, count(*), min(created_at)::text FROM orders GROUP BY 1 ORDER BY 1"
ZONE = "SHOW TimeZone"
TOKYO = "SET TIME ZONE 'Asia/Tokyo'"
MISTAKE = "SELECT missing"

SCRIPTS = {
    "commit": ["BEGIN", COUNT, "COMMIT", "START TRANSACTION READ ONLY", "COMMIT AND CHAIN", "END", "ROLLBACK"],
    "failed transaction": ["BEGIN", MISTAKE, COUNT, ZONE, "SAVEPOINT a", "COMMIT", COUNT],
    "savepoints": ["BEGIN", "SAVEPOINT a", MISTAKE, "ROLLBACK TO a", COUNT, "RELEASE a", "ROLLBACK TO a", "ROLLBACK"],
    "savepoint outside a transaction": ["SAVEPOINT a", "RELEASE a"],
    "time zone": [BY_DAY, TOKYO, ZONE, BY_DAY, "RESET TimeZone", ZONE, BY_DAY],
    "set and rollback": ["BEGIN", TOKYO, "SAVEPOINT a", "RESET ALL", ZONE, "ROLLBACK TO a", ZONE, "ROLLBACK", ZONE],
    "set local": ["BEGIN", "SET LOCAL TimeZone TO 'Asia/Tokyo'", BY_DAY, "COMMIT", ZONE, BY_DAY],
    "set in a failed batch": [f"{TOKYO}; {MISTAKE}", ZONE],
    "set_config": ["SELECT set_config('TimeZone', 'Asia/Tokyo', false)", BY_DAY],
    "search path": [COUNT, "SET search_path = archive, public", "SHOW search_path", COUNT, "DISCARD ALL", COUNT],
    "an application's parameter": ["SET app.tenant = 7", f"{COUNT} WHERE id < current_setting('app.tenant')::int"],
    "bad values": ["SET TIME ZONE 'Nowhere'", "SHOW missing", ZONE],
    "empty statements": ["", ";", "-- nothing"],
    "what drivers ask": ["SHOW transaction isolation level", "SHOW server_version", "SELECT current_schema()"],
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_behaves_as_one_database(agree, name):
    agree(script(*SCRIPTS[name]))


def test_nested_transaction_blocks(agree):
    def nest(connection):
        with connection.transaction():
            with pytest.raises(psycopg.errors.UndefinedColumn), connection.transaction():
                connection.execute(MISTAKE)
            return step(connection, COUNT)

    agree(nest, autocommit=False)


def test_the_client_is_told_of_changed_parameters(agree):
    def told(connection):
        connection.execute(TOKYO)
        return [connection.info.parameter_status(name) for name in ("TimeZone", "server_version", "client_encoding")]

    agree(told)


def test_parameters_can_come_with_the_connection(agree):
    options = "-c search_path=archive -c TimeZone=Asia/Tokyo"
    assert agree(script(COUNT, "RESET ALL", ZONE), options=options)[0][1][0] == [(9,)]


def test_one_clients_parameters_never_reach_another(connection, broker, server):
    with psycopg.connect(broker.pg_url(), autocommit=True) as other:
        other.execute(f"{TOKYO}; SET app.tenant = 7")
        for _ in range(3):
            assert other.execute(BY_DAY).fetchall() != connection.execute(BY_DAY).fetchall()
            assert connection.execute(BY_DAY).fetchall() == server.database("whole").run(BY_DAY)
            assert not connection.execute("SELECT current_setting('app.tenant', true)").fetchone()[0]
        other.execute("SET search_path = archive")
        assert [client.execute(COUNT).fetchone() for client in (other, connection, other)] == [(9,), (3050,), (9,)]


@pytest.mark.parametrize(
    "sql",
    [
        "START TRANSACTION READ ONLY, ISOLATION LEVEL SERIALIZABLE",
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        "SET default_transaction_isolation = 'serializable'",
        "SET ROLE postgres",
        "SET SESSION AUTHORIZATION postgres",
        "LISTEN news",
        "SELECT set_config('role', 'postgres', false)",
        "SELECT lower(set_config('TimeZone', 'UTC', false))",
        "COPY orders TO '/dev/null'",
        "EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1",
        "EXPLAIN ANALYZE SELECT 1",
    ],
)
def test_what_cannot_be_honoured_is_refused(connection, sql):
    assert step(connection, sql)[1:] == ("0A000", "IDLE")


def test_a_clients_search_path_changes_no_declaration(serve, server):
    settings = {"riffle.table.orders.replicated": True}
    with serve(settings) as broker, psycopg.connect(broker.pg_url(), autocommit=True) as connection:
        connection.execute("SET search_path = archive")
        assert connection.execute("SELECT count(*) FROM public.customers").fetchone() == (20,)
        assert connection.execute("SELECT count(*) FROM orders").fetchone() == (9,)
