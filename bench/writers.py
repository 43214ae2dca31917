"""What a position index costs the application's single-row writes, beside a twin of the table that has none."""

import re
import statistics
import subprocess
import time

from harness import Postgres

from .cluster import Cluster

CLIENTS = 4
WRITES_PER_CLIENT = 5000
ROUNDS = 9
FIRST_ID = 10**9
# Each client updates one row, of these first.
OWN_IDS = 1000
INSERT = "INSERT INTO {table} VALUES ({new_id}, '2100-01-01', 0, 0, 'open', 'zzz')"
UPDATE = "UPDATE {table} SET customer_id = customer_id + 1 WHERE id = {own_id}"


def relative_rates(cluster: Cluster) -> tuple[float, float]:
    """Those of inserts and of updates of another column. The inserted rows stay, on the last shard."""
    shard, is_postgres = cluster.shards[-1], isinstance(cluster.server, Postgres)
    shard.run(f"CREATE TABLE twin {'(LIKE orders INCLUDING ALL)' if is_postgres else 'LIKE orders'}")
    shard.run("INSERT INTO twin SELECT * FROM orders")
    for table in ("orders", "twin"):
        if _has_sequences(cluster):
            shard.run(f"CREATE SEQUENCE {table}_ids START WITH {FIRST_ID}")
        else:
            for own_id in range(FIRST_ID, FIRST_ID + OWN_IDS):
                shard.run(INSERT.format(table=table, new_id=own_id))

    def relative_rate(statement: str) -> float:
        return statistics.median(
            _seconds(cluster, statement, "twin") / _seconds(cluster, statement, "orders") for _ in range(ROUNDS)
        )

    return relative_rate(INSERT), relative_rate(UPDATE)


def _has_sequences(cluster: Cluster) -> bool:
    return isinstance(cluster.server, Postgres) or "MariaDB" in cluster.whole.value("SELECT VERSION()")


def _seconds(cluster: Cluster, statement: str, table: str) -> float:
    """The engine's own load generator runs it, because a Python client would take longer than the write."""
    shard, server = cluster.shards[-1], cluster.server
    if isinstance(server, Postgres):
        sql = statement.format(table=table, new_id=f"nextval('{table}_ids')", own_id=f"{FIRST_ID} + :client_id")
        options = ["--no-vacuum", "--protocol=prepared", f"--client={CLIENTS}", f"--transactions={WRITES_PER_CLIENT}"]
        report = subprocess.check_output(
            [server.bin_dir / "pgbench", *options, "--file=-", shard.url], input=f"{sql};\n", text=True
        )
        return CLIENTS * WRITES_PER_CLIENT / float(re.findall(r"tps = ([\d.]+)", report)[0])
    new_id = f"nextval({table}_ids)" if _has_sequences(cluster) else "uuid_short()"
    sql = statement.format(table=table, new_id=new_id, own_id=f"{FIRST_ID} + connection_id() % {OWN_IDS}")
    where = [
        "--no-defaults",
        "--host=127.0.0.1",
        f"--port={server.port}",
        "--user=root",
        f"--create-schema={shard.name}",
    ]
    load = [f"--concurrency={CLIENTS}", f"--number-of-queries={CLIENTS * WRITES_PER_CLIENT}", f"--query={sql}"]
    started = time.perf_counter()
    subprocess.run(["mariadb-slap", *where, *load], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
