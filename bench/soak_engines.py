"""The soak's servers: a primary and its replica, with what differs between PostgreSQL and MySQL."""

from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress

import pymysql

from harness import Database, Postgres
from harness.mariadb import LoggingMariaDb
from harness.postgres import Standby


class Servers(ABC):
    primary: Postgres | LoggingMariaDb
    replica: Standby | LoggingMariaDb

    @abstractmethod
    def analyze(self, database: Database) -> None: ...

    @abstractmethod
    def end_sessions(self, database: Database) -> None:
        """Those of the broker, as an administrator would."""

    @abstractmethod
    def open_snapshots(self) -> int: ...

    def crash_primary(self) -> None:
        self.primary.kill()
        self.primary.start()


class PostgresServers(Servers):
    def __init__(self, running: ExitStack) -> None:
        self.primary = primary = running.enter_context(Postgres())
        self.replica = running.enter_context(Standby(primary, {"max_standby_streaming_delay": "500ms"}))

    def analyze(self, database: Database) -> None:
        database.run("VACUUM ANALYZE orders")

    def end_sessions(self, database: Database) -> None:
        self.primary.admin.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'riffle' AND datname = %s",
            [database.name],
        )

    def open_snapshots(self) -> int:
        sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'riffle' AND xact_start IS NOT NULL"
        return int(self.primary.admin.value(sql))


class MySqlServers(Servers):
    def __init__(self, running: ExitStack) -> None:
        self.primary = primary = running.enter_context(LoggingMariaDb())
        self.replica = running.enter_context(LoggingMariaDb(primary))

    def analyze(self, database: Database) -> None:
        database.run("ANALYZE TABLE orders")

    def end_sessions(self, database: Database) -> None:
        others = "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
        for (session,) in database.run(others):
            # It may have ended by itself.
            with suppress(pymysql.OperationalError):
                database.run(f"KILL {session}")

    def open_snapshots(self) -> int:
        return int(self.primary.admin.value("SELECT count(*) FROM information_schema.innodb_trx"))

    def crash_primary(self) -> None:
        """Left alone, the replica would wait a minute before it connected again."""
        self.replica.follow(False)
        super().crash_primary()
        self.replica.follow(True)
