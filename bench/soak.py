"""Loads one broker with every kind of request while its shards are written to and fail, and checks every reply."""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from threading import Event

from harness import Relay, Riffle, wait_until
from harness.metrics import metric
from harness.riffle import create_positions

from .soak_client import RIGHT, STALL_S, UNEXPECTED, WRONG, SoakClient
from .soak_engines import MySqlServers, PostgresServers, Servers
from .soak_faults import Trouble
from .soak_ports import MySqlClient, PostgresClient
from .soak_shards import REPLICA_LAG_S, Shards, bucket_counts, every_world

BUDGET_MB, CACHES_MB = 256, 96
MEMORY_LIMIT_MB = BUDGET_MB + CACHES_MB + 128
SAMPLES = 20
SETTINGS = {
    "riffle.memory.maxMB": BUDGET_MB,
    "riffle.listen.stallTimeout": f"{STALL_S}s",
    "riffle.table.orders.shardKey": "id",
    "pinot.broker.pagination.protocol": "file",
    "pinot.broker.pagination.file.data.dir": "results",
    "pinot.broker.pagination.expiration": "3m",
    "controller.cluster.pagination.cleaner.frequencyPeriod": "20s",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="default: %(default)s")
    parser.add_argument("--clients", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="chooses the requests, writes and faults")
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument("--schemas", action="store_true", help="makes each shard a PostgreSQL schema")
    layout.add_argument("--mysql", action="store_true", help="uses MariaDB, or the MySQL that MYSQL_BIN names")
    options = parser.parse_args()

    # Otherwise the clients would all work out the first answers at once.
    for world in every_world():
        bucket_counts(world)
    with ExitStack() as running:
        servers = MySqlServers(running) if options.mysql else PostgresServers(running)
        server, replica, shards = servers.primary, servers.replica, Shards(servers, options.schemas)
        relays = [running.enter_context(Relay(server.port)) for _ in shards.databases]
        urls = [
            f"{database.name}={server.url(database.name, port=relay.port)}"
            for database, relay in zip(shards.databases, relays, strict=True)
        ]
        settings = {
            **SETTINGS,
            **{f"riffle.replica.{database.name}": replica.url(database.name) for database in shards.databases},
            "riffle.query.maxReplicaLag": f"{REPLICA_LAG_S}s",
            **({"riffle.schemas": "tenant_*"} if options.schemas else {}),
        }
        # With an odd seed the last shard has none, and is walked.
        create_positions(urls[: None if options.seed % 2 == 0 else -1], "orders", "score, id", settings)
        broker = running.enter_context(
            Riffle.serve(urls, settings, pg_listen=not options.mysql, mysql_listen=options.mysql)
        )
        trouble = Trouble(broker, servers, shards, relays, options.seed)
        client = MySqlClient if options.mysql else PostgresClient
        clients: list[SoakClient] = [
            client(broker, shards, options.seed * options.clients + n) for n in range(options.clients)
        ]
        stop = Event()
        with ThreadPoolExecutor(len(clients) + 1) as pool:
            workers = [pool.submit(trouble.run, stop), *(pool.submit(client.run, stop) for client in clients)]
            try:
                watch(broker, workers, options.minutes * 60)
            finally:
                stop.set()
        for worker in workers:
            worker.result()
        wait_until(lambda: is_at_rest(broker, servers), "the broker to release every snapshot and connection")
        print(f"| at rest | {broker.rss_mb():.0f} | {broker.open_fds()} |")
        print(
            f"\n{sum(shards.now())} writes. Faults: {', '.join(f'{n} {name}' for name, n in trouble.faults.items())}."
        )
        print(f"Snapshots on replicas: {metric(broker.client, 'riffle_replica_reads_total'):.0f}.")
        print(f"Folds: {metric(broker.client, 'riffle_positions_folds_total', outcome='ok'):.0f}.")
        hits, misses = (
            metric(broker.client, "riffle_positions_shortcuts_total", outcome=outcome) for outcome in ("hit", "missed")
        )
        print(f"Pages from cached marks: {hits:.0f}, and {misses:.0f} missed.")
        return 0 if report(clients, broker.peak_rss_mb()) else 1


def watch(broker: Riffle, workers: list[Future[None]], seconds: float) -> None:
    """Prints the broker's size at intervals, until the time is up or a worker has crashed."""
    print("| Seconds | Broker's memory, MB | Open files |\n|---:|---:|---:|")
    began = time.monotonic()
    for sample in range(1, SAMPLES + 1):
        if wait(workers, began + seconds * sample / SAMPLES - time.monotonic(), FIRST_EXCEPTION).done:
            return
        print(f"| {time.monotonic() - began:.0f} | {broker.rss_mb():.0f} | {broker.open_fds()} |", flush=True)


def is_at_rest(broker: Riffle, servers: Servers) -> bool:
    return not metric(broker.client, "riffle_pool_connections", state="busy") and not servers.open_snapshots()


def report(clients: list[SoakClient], peak_mb: float) -> bool:
    """Prints requests by kind and outcome, and says whether the soak passed."""
    counts = sum((client.outcomes for client in clients), Counter[tuple[str, str]]())
    totals: Counter[str] = Counter()
    for (_, outcome), count in counts.items():
        totals[outcome] += count
    outcomes = [outcome for outcome, _ in totals.most_common()]
    print(f"\n| Request | {' | '.join(outcomes)} |\n|---|{'---:|' * len(outcomes)}")
    for kind in sorted({kind for kind, _ in counts}):
        print(f"| {kind} | {' | '.join(str(counts[kind, outcome]) for outcome in outcomes)} |")
    print(f"| All | {' | '.join(str(totals[outcome]) for outcome in outcomes)} |\n")
    for complaint in [complaint for client in clients for complaint in client.complaints][:20]:
        print(complaint, file=sys.stderr)
    print(f"Wrong pages: {totals[WRONG]}. Unexpected errors: {totals[UNEXPECTED]}. Peak memory: {peak_mb:.0f} MB.")
    return totals[RIGHT] > 0 and not totals[WRONG] and not totals[UNEXPECTED] and peak_mb < MEMORY_LIMIT_MB


if __name__ == "__main__":
    sys.exit(main())
