"""After a crash, a replica takes connections while it is still replaying writes that it had shown before."""

import signal
import time
from contextlib import nullcontext

import pytest

from harness import Postgres, Riffle, rows, wait_until
from harness.mariadb import LoggingMariaDb
from harness.pgbouncer import PgBouncer
from harness.postgres import Standby

COUNT = "SELECT count(*) FROM orders"


@pytest.mark.parametrize("is_pooled", [False, True])
def test_a_standby_that_went_back_is_left_until_it_catches_up(is_pooled):
    with Postgres() as primary:
        east, west = (primary.create_database(name) for name in ("east", "west"))
        for database in (east, west):
            database.run("CREATE TABLE orders (id int PRIMARY KEY)")
        with (
            Standby(primary) as standby,
            PgBouncer(standby, pool_size=8) if is_pooled else nullcontext(standby) as front,
        ):
            settings = {"riffle.replica.east": front.url("east"), "riffle.query.maxReplicaLag": "1m"}
            with Riffle.serve([f"east={east.url}", f"west={west.url}"], settings) as broker:
                east.run("INSERT INTO orders VALUES (1)")
                written_at = time.monotonic()

                def is_proved_to_have_the_row():
                    since_ms = (time.monotonic() - written_at) * 1000
                    return 0 < broker.client.sql(COUNT).get("staleMs", 0) < since_ms

                def restart(apply_delay):
                    """The broker is paused, so that no probe of its own sees the standby down."""
                    broker.send_signal(signal.SIGSTOP)
                    standby.kill()
                    standby.settings = {**standby.settings, "recovery_min_apply_delay": apply_delay}
                    standby.start()
                    broker.send_signal(signal.SIGCONT)

                wait_until(is_proved_to_have_the_row, "the standby to serve")
                restart("1h")
                assert standby.connect("east").execute(COUNT).fetchall() == [(0,)]
                for _ in range(30):
                    assert rows(broker.client.sql(COUNT)) == [[1]]
                    time.sleep(0.1)
                restart(0)
                wait_until(is_proved_to_have_the_row, "the standby to serve again")


def test_a_mysql_replica_that_went_back_under_open_connections_is_left():
    """That is how its restart looks from behind a proxy."""
    with LoggingMariaDb() as primary, LoggingMariaDb(primary) as replica:
        east, west = (primary.create_database(name) for name in ("east", "west"))
        for database in (east, west):
            database.run("CREATE TABLE orders (id int PRIMARY KEY)")
        is_mariadb = "MariaDB" in primary.admin.value("SELECT VERSION()")
        earlier = primary.admin.value("SELECT @@gtid_binlog_pos" if is_mariadb else "SELECT @@global.gtid_executed")
        east.run("INSERT INTO orders VALUES (1)")
        settings = {"riffle.replica.east": replica.url("east"), "riffle.query.maxReplicaLag": "1m"}
        with Riffle.serve([f"east={east.url}", f"west={west.url}"], settings) as broker:
            wait_until(lambda: broker.client.sql(COUNT).get("staleMs"), "the replica to serve")
            rewind = (
                [f"SET GLOBAL gtid_slave_pos = '{earlier}'"]
                if is_mariadb
                else ["RESET BINARY LOGS AND GTIDS", f"SET GLOBAL gtid_purged = '{earlier}'"]
            )
            for statement in ["STOP REPLICA", *rewind, "SET sql_log_bin = 0", "DELETE FROM east.orders"]:
                replica.admin.run(statement)
            assert rows(broker.client.sql(COUNT)) == [[1]]
