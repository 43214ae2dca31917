"""Looks at processes from outside: what they run, and what they hold open."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness import Postgres, wait_until
from harness.metrics import metric


def endless_statements(server):
    """How many statements that read `numbers` are running on a database server."""
    if isinstance(server, Postgres):
        return server.admin.value(
            "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND datname <> 'postgres' "
            "AND backend_type = 'client backend' AND query LIKE '%numbers%' AND query_start < now() - interval '0.2s'"
        )
    return server.admin.value(
        "SELECT count(*) FROM information_schema.processlist "
        "WHERE db <> 'mysql' AND info LIKE '%numbers%' AND time_ms > 200"
    )


def assert_statements_end(server):
    try:
        wait_until(lambda: not endless_statements(server), "the statements to end", timeout_s=20)
    except TimeoutError:
        # Left running, they would fail the tests that follow.
        server.kill()
        server.start()
        raise


def spinning_threads(process):
    """How many threads want a processor throughout a fifth of a second, as those running SQLite's statements do."""
    spinning = _runnable_threads(process)
    for _ in range(10):
        time.sleep(0.02)
        spinning &= _runnable_threads(process)
    return len(spinning)


def _runnable_threads(process):
    runnable = set()
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "stat").read_text().rpartition(") ")[2].startswith("R"):
                runnable.add(thread.name)
    return runnable


def open_transactions(server):
    if isinstance(server, Postgres):
        return server.admin.value(
            "SELECT count(*) FROM pg_stat_activity WHERE xact_start IS NOT NULL AND application_name = 'riffle'"
        )
    return server.admin.value("SELECT count(*) FROM information_schema.innodb_trx")


def assert_no_leak(broker, *servers):
    """The broker comes to hold only its listener, its log and idle pooled connections, and no shard's snapshot."""
    process = psutil.Process(broker.pid)

    def holds_only_idle_connections():
        broker.client.close()
        busy, idle = (metric(broker.client, "riffle_pool_connections", state=state) for state in ("busy", "idle"))
        sockets = process.net_connections("tcp")
        clients = [socket for socket in sockets if socket.laddr.port == broker.port and socket.raddr]
        outgoing = [socket for socket in sockets if socket.laddr.port != broker.port]
        return busy == 0 and len(outgoing) <= idle and len(clients) == 1

    wait_until(holds_only_idle_connections, "the broker to release its connections")
    wait_until(lambda: {Path(file.path).name for file in process.open_files()} <= {"output.log"}, "files to close")
    wait_until(lambda: not any(map(open_transactions, servers)), "the shards' transactions to end")


def stored_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())
