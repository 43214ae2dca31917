"""Where a snapshot, or the proof that a shard is unchanged, is less than it seems."""

import os
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from harness import Postgres, Riffle, rows, wait_until

from .cluster import assert_exact, refusal

ALL = "SELECT id, v FROM t ORDER BY id"
ROWS = 5000


def make_file(path, value, mode="delete"):
    with closing(sqlite3.connect(path)) as file:
        file.executescript(f"""PRAGMA journal_mode = {mode}; CREATE TABLE t (id integer PRIMARY KEY, v int, pad text);
            WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
            INSERT INTO t SELECT i, {value}, zeroblob(100) FROM n""")
    return path


def values(client, sql=ALL):
    return {value for _, value in rows(client.sql(sql))}


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("replace", [shutil.copyfile, os.replace])
def test_a_sqlite_file_that_is_overwritten_or_replaced_is_read_afresh(tmp_path, mode, replace):
    shard = make_file(tmp_path / "shard.db", 0, mode)
    with Riffle.serve([f"sqlite:{shard}"]) as broker:
        for value in range(1, 4):
            time.sleep(0.05)
            assert values(broker.client, f"{ALL} LIMIT 900") == {value - 1}
            assert broker.client.page("SELECT id FROM t WHERE v = 0", withTotal=True)["totalRows"] == ROWS * (
                value == 1
            )
            replace(make_file(tmp_path / f"{value}.db", value, mode), shard)
            assert values(broker.client) == {value}


def test_a_sqlite_file_that_is_overwritten_under_a_query_gives_no_mixture(tmp_path):
    shard, new = make_file(tmp_path / "shard.db", 0), make_file(tmp_path / "new.db", 1)
    slow = "SELECT id, v FROM t WHERE length(hex(zeroblob(50000 + id))) > 0 ORDER BY id"
    with Riffle.serve([f"sqlite:{shard}"]) as broker, ThreadPoolExecutor() as pool:
        reading = pool.submit(broker.client.request, "POST", "/query/sql", {"sql": slow})
        wait_until(
            lambda: any(query["rows"] for query in broker.client.get("/queries", verbose="true").values()), "rows"
        )
        shutil.copyfile(new, shard)
        assert "overwritten" in reading.result().json()["exceptions"][0]["message"]


def test_a_replaced_files_old_log_is_not_applied_to_the_new_one(tmp_path):
    shard = make_file(tmp_path / "shard.db", 0, "wal")
    with Riffle.serve([f"sqlite:{shard}"]) as broker, closing(sqlite3.connect(shard, isolation_level=None)) as writer:
        writer.execute("UPDATE t SET v = 7 WHERE id < 99")
        assert values(broker.client) == {0, 7}
        make_file(tmp_path / "new.db", 1, "wal").replace(shard)
        assert "still the old one's" in refusal(broker.client, ALL)
        for ending in ("wal", "shm"):
            (tmp_path / f"shard.db-{ending}").unlink()
        assert values(broker.client) == {1}


def test_a_crash_that_reuses_transaction_ids_does_not_pass_for_no_change():
    with Postgres({"synchronous_commit": "off", "wal_writer_delay": "10s", "autovacuum": "off"}) as server:
        shard = server.create_database("shard")
        shard.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)")
        shard.run("CHECKPOINT")
        with Riffle.serve([shard.url]) as broker:

            def total():
                return broker.client.page("SELECT id FROM t", withTotal=True)["totalRows"]

            writer = server.admin.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
            # Stopped, it writes nothing of the next commit, which the crash then loses.
            os.kill(writer, signal.SIGSTOP)
            shard.run("DELETE FROM t WHERE id = 1")
            before = shard.value("SELECT pg_current_snapshot()::text")
            assert [total() for _ in range(3)] == [99] * 3
            os.kill(writer, signal.SIGKILL)
            shard.disconnect()
            wait_until(lambda: "redo" in server.log() and server.is_ready(), "recovery")
            with closing(psycopg.connect(shard.url, autocommit=True)) as connection:
                connection.execute("DELETE FROM t WHERE id < 11")
                assert connection.execute("SELECT pg_current_snapshot()::text").fetchone() == (before,)
            assert total() == 90


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_table_with_no_snapshots_is_read_in_one_statement_or_refused(lab, engine):
    cluster = lab.empty_cluster(engine, "myisam")
    cluster.run("CREATE TABLE t (id int PRIMARY KEY, v int) ENGINE = MyISAM")
    cluster.insert("t", ((key, f"{key}, {key % 9}") for key in range(ROWS)))
    client = lab.client(cluster.urls)
    page = client.page(ALL, offset=4000, numRows=3, strategy="seek")
    assert (rows(page), page["plan"]["roundTrips"]) == (cluster.expected(ALL).rows[4000:4003], 1)
    assert_exact(cluster, client, "SELECT v, count(*) FROM t GROUP BY v ORDER BY v")
    assert "no snapshots" in refusal(client, ALL, withTotal=True)
    twice = "SELECT a.id FROM t a JOIN t b ON b.id = a.v WHERE a.id < 30 ORDER BY a.id"
    if cluster.flavour == "mysql":
        assert "reopen" in refusal(client, twice)
    else:
        assert rows(client.sql(twice)) == cluster.expected(twice).rows
