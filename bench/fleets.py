"""Many logical shards on a few servers, beside one database that holds all their rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count

from harness import Database, MariaDb, Postgres, Riffle, rows

from .cluster import in_parallel
from .measure import Limits, Rows, Trial, median_ms, progress
from .postgres_data import SERVER_SETTINGS
from .queries import PAGE_ROWS
from .report import Figure

SERVERS = 4
COLUMNS = "(id bigint PRIMARY KEY, placed int NOT NULL, total int NOT NULL)"
ORDER = f"ORDER BY placed, id LIMIT {PAGE_ROWS}"
FIRST_PAGE = "Riffle, first page"


@dataclass(frozen=True)
class Fleet:
    """Tenant `n` is on server `n % SERVERS`, and has the ids that leave `n` when divided by `tenants`."""

    whole: Database
    servers: list[Database]
    tenants: int
    settings: Mapping[str, str]
    sessions_sql: str
    """Counts the connections to one of `servers`."""


@contextmanager
def postgres_fleet(tenants: int, row_count: int) -> Iterator[Fleet]:
    def fill(database: Database, table: str, first: int, step: int) -> None:
        values = f"SELECT g, hashint4(g) & 16777215, g % 97 FROM generate_series({first}, {row_count - 1}, {step}) g"
        database.run(f"CREATE TABLE {table} {COLUMNS}; INSERT INTO {table} {values} ORDER BY 2")
        database.run(f"CREATE INDEX ON {table} (placed, id)")

    def load(database: Database) -> None:
        if database is whole:
            fill(whole, "orders", 0, 1)
        else:
            for tenant in range(servers.index(database), tenants, SERVERS):
                database.run(f"CREATE SCHEMA tenant_{tenant}")
                fill(database, f"tenant_{tenant}.orders", tenant, tenants)
        database.run("VACUUM ANALYZE")

    with Postgres({**SERVER_SETTINGS, "max_locks_per_transaction": 1024}) as server:
        whole, *servers = (server.create_database(name) for name in ["whole", *(f"s{n}" for n in range(SERVERS))])
        in_parallel(load, [whole, *servers])
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = 's0' AND application_name = 'riffle'"
        yield Fleet(whole, servers, tenants, {"riffle.schemas": "tenant_*"}, sessions)


@contextmanager
def mariadb_fleet(tenants: int, row_count: int) -> Iterator[Fleet]:
    def fill(table: str, first: int, step: int) -> None:
        whole.run(f"CREATE TABLE {table} {COLUMNS.removesuffix(')')}, KEY (placed, id))")
        values = f"SELECT seq, crc32(seq) & 16777215, seq % 97 FROM seq_{first}_to_{row_count - 1}_step_{step}"
        whole.run(f"INSERT INTO {table} {values}")

    caches = {"table-open-cache": 4 * tenants, "table-definition-cache": 2 * tenants, "innodb-file-per-table": "OFF"}
    with MariaDb({"innodb-buffer-pool-size": "2G", "debug-no-sync": "ON", **caches}) as server:
        whole, *servers = (server.create_database(name) for name in ["whole", *(f"s{n}" for n in range(SERVERS))])
        fill("orders", 0, 1)
        for tenant in range(tenants):
            whole.run(f"CREATE DATABASE tenant_{tenant}")
            fill(f"tenant_{tenant}.orders", tenant, tenants)
        own = {n: ", ".join(f"tenant_{tenant}" for tenant in range(n, tenants, SERVERS)) for n in range(SERVERS)}
        sessions = f"SELECT (count(*) - 1) DIV {SERVERS} FROM information_schema.processlist"
        yield Fleet(whole, servers, tenants, {f"riffle.schemas.s{n}": own[n] for n in own}, sessions)


def measure(fleet: Fleet, offset: int, limits: Limits) -> dict[str, Figure]:
    def page_sql(skipped: int) -> str:
        return f"SELECT * FROM orders {ORDER} OFFSET {skipped}"

    def pages(ask: Callable[[str], Rows], first: int, step: int) -> Iterator[Trial]:
        """Each comes just after a write on every server."""
        for skipped in count(first, step):
            for n, server in enumerate(fleet.servers):
                server.run(f"UPDATE tenant_{n}.orders SET total = total WHERE id = {n}")
            yield partial(ask, page_sql(skipped)), fleet.whole.run(page_sql(skipped))

    branches = (f"(SELECT * FROM tenant_{n}.orders {ORDER})" for n in range(0, fleet.tenants, SERVERS))
    union_sql = f"{' UNION ALL '.join(branches)} {ORDER}"

    def unions() -> Iterator[Trial]:
        """Each has its own text, or the driver would keep its plan."""
        expected = fleet.servers[0].run(union_sql)
        return ((partial(fleet.servers[0].run, f"{union_sql} -- {n}"), expected) for n in count())

    with Riffle.serve([f"{server.name}={server.url}" for server in fleet.servers], fleet.settings) as broker:

        def through_riffle(sql: str) -> Rows:
            return rows(broker.client.sql(sql))

        through_riffle(page_sql(0))
        trials = {
            FIRST_PAGE: pages(through_riffle, 0, 0),
            "One server's own UNION ALL": unions(),
            "Riffle, far jump": pages(through_riffle, offset, -(offset // 100)),
            "Riffle, next page by offset": pages(through_riffle, offset, PAGE_ROWS),
            "One unsharded table": pages(fleet.whole.run, offset, 0),
        }
        figures = {heading: Figure(median_ms(own, limits)) for heading, own in trials.items()}
        figures["Connections to a server"] = Figure(note=str(fleet.whole.value(fleet.sessions_sql)))
        figures["Peak memory, MB"] = Figure(note=f"{broker.peak_rss_mb():.0f}")
    progress(f"{fleet.tenants} shards: {', '.join(map(str, figures.values()))}")
    return figures
