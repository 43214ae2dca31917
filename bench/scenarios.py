"""The scenarios. Each gives one table, and most vary one thing about the usual cluster."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace

from harness import Postgres
from harness.riffle import create_positions

from . import first_page, fleets, indexed
from .cluster import Cluster, in_parallel
from .lab import FIRST_JUMP, RIFFLE_STORE, USUAL_SHARDS, Lab, fill
from .mariadb_data import MYSQL_VERSION, mariadb_cluster, mysql_cluster
from .peers import riffle
from .peers.baselines import one_table
from .peers.pager import Case
from .peers.stored import STORED_PAGE_ROWS
from .postgres_data import SERVER_SETTINGS, PostgresOrders, index_recipients, link_customers, spread_sellers
from .queries import BY_RECIPIENT, BY_TIME, WITH_CUSTOMER, WITH_SELLER, Query
from .report import Table

DELAY_MS = 20
USUAL = f"{USUAL_SHARDS} hash-placed PostgreSQL shards"


def offsets(lab: Lab) -> Table:
    rows = lab.scaled(10_200_000)
    table = Table("Time against offset", f"{rows:,} rows on {USUAL}.", "Offset", FIRST_JUMP)
    depths = _labelled(lab, [0, 1000, 10_000, 100_000, 1_000_000, 10_000_000])
    limits = replace(lab.limits, cap_s=2 * lab.limits.cap_s)
    with Postgres(SERVER_SETTINGS) as server, PostgresOrders(server, rows).cluster(USUAL_SHARDS, "hash") as cluster:
        fill(table, Case(cluster, BY_TIME, limits), lab.postgres_peers, depths)
    return table


def shards(lab: Lab) -> Table:
    table = _table(lab, "Number of shards", "hash-placed PostgreSQL shards", "Shards")
    for count in (2, USUAL_SHARDS, 32):
        with nullcontext(lab.usual_cluster) if count == USUAL_SHARDS else lab.orders.cluster(count, "hash") as cluster:
            _add_row(lab, table, str(count), cluster, BY_TIME)
    return table


def placement(lab: Lab) -> Table:
    table = _table(lab, "Placement", f"{USUAL_SHARDS} PostgreSQL shards", "Placement")
    for name, label in {"range": "By range of the sort key", "skewed": "80% on one shard"}.items():
        with lab.orders.cluster(USUAL_SHARDS, name) as cluster:
            _add_row(lab, table, label, cluster, BY_TIME)
    return table


def delay(lab: Lab) -> Table:
    table = _table(lab, "Distant shards", USUAL, "Added round-trip time")
    with lab.usual_cluster.delayed(DELAY_MS) as cluster:
        _add_row(lab, table, f"{DELAY_MS} ms", cluster, BY_TIME)
    return table


def collation(lab: Lab) -> Table:
    table, cluster = _table(lab, "A locale's collation", USUAL, "Sort key"), lab.usual_cluster
    in_parallel(index_recipients, [cluster.whole, *cluster.shards])
    _add_row(lab, table, "Text, `en-x-icu`", cluster, BY_RECIPIENT)
    return table


def join(lab: Lab) -> Table:
    table, cluster = _table(lab, "A joined query", USUAL, "Joined to"), lab.usual_cluster
    in_parallel(link_customers, [cluster.whole, *cluster.shards])
    _add_row(lab, table, "A replicated table", cluster, WITH_CUSTOMER)
    return table


def lookup(lab: Lab) -> Table:
    table, cluster = _table(lab, "A join across shards", USUAL, "Left-joined to"), lab.usual_cluster
    spread_sellers(cluster)
    case = Case(cluster, WITH_SELLER, lab.limits)
    fill(table, case, lab.common_peers, {"A table with its own shard key": lab.offset})
    return table


def port(lab: Lab) -> Table:
    table = Table("The wire ports", f"{lab.rows:,} rows on {USUAL_SHARDS} hash-placed shards.", "Offset", FIRST_JUMP)
    with mariadb_cluster(lab.rows, USUAL_SHARDS) as maria:
        for engine, cluster in {"PostgreSQL": lab.usual_cluster, "MariaDB": maria}.items():
            depths = {f"{label}, {engine}": offset for label, offset in _labelled(lab, [0, 100_000, 1_000_000]).items()}
            fill(table, Case(cluster, BY_TIME, lab.limits), lab.port_peers, depths)
    return table


def stored(lab: Lab) -> Table:
    setup = f"A page of {STORED_PAGE_ROWS} rows at a random offset in a result on disk."
    table = Table("Stored results", setup, "Rows in the result", RIFFLE_STORE)
    sizes = _labelled(lab, [10_000, 100_000, 1_000_000])
    fill(table, Case(lab.usual_cluster, BY_TIME, lab.limits), lab.store_peers, sizes)
    return table


def mariadb(lab: Lab) -> Table:
    table = Table("MariaDB", f"{lab.rows:,} rows on {USUAL_SHARDS} hash-placed MariaDB shards.", "Offset", FIRST_JUMP)
    with mariadb_cluster(lab.rows, USUAL_SHARDS) as cluster:
        fill(table, Case(cluster, BY_TIME, lab.limits), lab.mariadb_peers, _labelled(lab, [0, 10_000, 1_000_000]))
    return table


def mysql(lab: Lab) -> Table:
    setup = f"{lab.rows:,} rows on {USUAL_SHARDS} hash-placed shards of MySQL {MYSQL_VERSION}."
    table = Table("MySQL", setup, "Offset", FIRST_JUMP)
    with mysql_cluster(lab.rows, USUAL_SHARDS) as cluster:
        fill(table, Case(cluster, BY_TIME, lab.limits), lab.mysql_peers, _labelled(lab, [0, 10_000, 1_000_000]))
    return table


def first(lab: Lab) -> Table:
    setup = f"{lab.rows:,} rows on {USUAL_SHARDS} hash-placed shards of MySQL {MYSQL_VERSION}."
    table = Table("A first page on MySQL", setup, "Offset", first_page.ON_PORT)
    with mysql_cluster(lab.rows, USUAL_SHARDS) as cluster:
        table.rows["0"] = first_page.measure(Case(cluster, BY_TIME, lab.limits), with_vitess=lab.has_peer("vitess"))
    return table


def logical(lab: Lab) -> Table:
    rows, offset = lab.scaled(2_400_000), lab.scaled(2_000_000)
    setup = f"{rows:,} rows behind {fleets.SERVERS} URLs, after a write to each. Deep pages are at about {offset:,}."
    table = Table("Logical shards", setup, "Shards", fleets.FIRST_PAGE)
    layouts = [(fleets.postgres_fleet, count, "PostgreSQL schemas") for count in (48, 480, 4800)]
    for make, count, kind in [*layouts, (fleets.mariadb_fleet, 4096, "MariaDB databases")]:
        # A quick run has fewer rows than that many shards need.
        with make(tenants := min(count, rows // 500), rows) as fleet:
            table.rows[f"{tenants:,} {kind}"] = fleets.measure(fleet, offset, lab.limits)
    return table


def depth(lab: Lab) -> Table:
    rows = lab.scaled(10_200_000)
    table = Table("Time against depth, under writes", f"{rows:,} rows on {USUAL}.", "Offset", indexed.WITH_INDEX)
    depths = _labelled(lab, [0, 10_000, 100_000, 1_000_000, 5_000_000, 10_000_000])
    with Postgres(SERVER_SETTINGS) as server, PostgresOrders(server, rows).cluster(USUAL_SHARDS, "hash") as cluster:
        case = Case(cluster, BY_TIME, lab.limits)
        fill(table, case, {"Riffle, no index": riffle.jump_after_writes, "One unsharded table": one_table}, depths)
        create_positions(cluster.urls(), "orders", indexed.ORDER)
        fill(
            table,
            case,
            {indexed.WITH_INDEX: indexed.any_page, "Riffle, index, just started": indexed.cold_page},
            depths,
        )
    return table


def positions(lab: Lab) -> Table:
    setup = f"{lab.rows:,} rows on {USUAL_SHARDS} shards, each written to before every request."
    table = Table("The position index", setup, "Shards", indexed.FIRST_PAGE)
    labels = {"hash": "PostgreSQL, by hash", "range": "PostgreSQL, by range", "skewed": "PostgreSQL, 80% on one"}
    for name, label in labels.items():
        with (
            Postgres(SERVER_SETTINGS) as server,
            PostgresOrders(server, lab.rows).cluster(USUAL_SHARDS, name) as cluster,
        ):
            table.rows[label] = indexed.measure(Case(cluster, BY_TIME, lab.limits), lab.rows)
    for label, make in {"MariaDB, by hash": mariadb_cluster, "MySQL, by hash": mysql_cluster}.items():
        with make(lab.rows, USUAL_SHARDS) as cluster:
            table.rows[label] = indexed.measure(Case(cluster, BY_TIME, lab.limits), lab.rows)
    return table


SCENARIOS: Mapping[str, Callable[[Lab], Table]] = {
    scenario.__name__: scenario
    for scenario in (
        depth,
        positions,
        offsets,
        shards,
        placement,
        delay,
        collation,
        join,
        lookup,
        port,
        stored,
        mariadb,
        mysql,
        first,
        logical,
    )
}


def _table(lab: Lab, title: str, where: str, row_heading: str) -> Table:
    return Table(title, f"Offset {lab.offset:,} in {lab.rows:,} rows on {where}.", row_heading, FIRST_JUMP)


def _add_row(lab: Lab, table: Table, label: str, cluster: Cluster, query: Query) -> None:
    fill(table, Case(cluster, query, lab.limits), lab.postgres_peers, {label: lab.offset})


def _labelled(lab: Lab, counts: Iterable[int]) -> dict[str, int]:
    return {f"{count:,}": count for count in map(lab.scaled, counts)}
