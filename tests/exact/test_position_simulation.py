"""Seeded writers, rollbacks, a long transaction, two folding brokers and killed commands, against one database."""

import random
import subprocess
import time

from harness import riffle_binary

from . import events
from .cluster import SHARDS
from .events import assert_page, positions, write

STEPS = 25
QUERIES = [
    events.BY_SEEN,
    "SELECT * FROM orders ORDER BY seen DESC, id DESC",
    "SELECT * FROM orders WHERE kind = 0 ORDER BY seen, id",
    "SELECT * FROM orders WHERE seen > {low} ORDER BY seen DESC, id DESC",
    "SELECT * FROM orders WHERE kind = 1 AND seen <= {low} ORDER BY seen, id",
]


def random_write(rng, shard, step):
    low = rng.randrange(9000)
    some = f"{{own}} AND id >= 0 AND seen BETWEEN {low} AND {low + rng.choice([1, 50, 500, 2500])}"
    first, spread = SHARDS * (100_000 + 1000 * step) + shard, rng.choice([1, 9000])
    added = (f"({first + SHARDS * n}, {n % 2}, {low + rng.randrange(spread)}, '')" for n in range(rng.choice([5, 900])))
    return rng.choice(
        [
            f"DELETE FROM orders WHERE {some}",
            f"UPDATE orders SET seen = 9000 - seen, kind = 1 - kind WHERE {some}",
            f"UPDATE orders SET seen = NULL WHERE {some} AND kind = 1",
            f"UPDATE orders SET name = 'other' WHERE {some}",
            *[f"INSERT INTO orders VALUES {', '.join(added)}"] * 2,
        ]
    )


def start_and_kill(cluster, rng, *words):
    command = [riffle_binary(), "positions", *words, *events.arguments(cluster)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        time.sleep(rng.uniform(0.02, 0.25))
        child.kill()


def test_pages_stay_exact(lab, engine, query_seed):
    rng, cluster = random.Random(query_seed), events.load(lab.empty_cluster(engine, f"simulated_{query_seed}"))
    cluster.run("ANALYZE TABLE orders" if engine == "mysql" else "ANALYZE orders")
    for order in ("seen", "kind, seen"):
        start_and_kill(cluster, rng, "create", "orders", "--order", order)
        positions(cluster, "create", "orders", "--order", order)
    # SQLite has one writer at a time. Elsewhere, this one's change stays unseen through many folds.
    patient, late = (
        cluster.shards[0].connect() if engine != "sqlite" else None,
        "INSERT INTO orders VALUES (-3, 0, 0, '')",
    )
    if patient:
        patient.cursor().execute("BEGIN")
        patient.cursor().execute(late)
    strategies = []
    with events.serve(cluster, {}) as first, events.serve(cluster, {}) as second:
        for step in range(STEPS):
            shard = rng.randrange(SHARDS)
            write(cluster, shard, random_write(rng, shard, step))
            for statement in ("BEGIN", "DELETE FROM orders WHERE id BETWEEN 100 AND 400", "ROLLBACK"):
                cluster.shards[shard].run(statement)
            if step % 4 == 3:
                start_and_kill(cluster, rng, "fold")
            if patient and step == STEPS // 2:
                positions(cluster, "fold")
                patient.commit()
                patient.close()
                cluster.whole.run(late)
            for client in (first.client, second.client):
                sql = rng.choice(QUERIES).format(low=rng.randrange(9000))
                plan = assert_page(cluster, client, sql, rng.random(), withTotal=rng.random() < 0.5)
                strategies.append(plan["strategy"])
    # How often depends on how quickly the brokers fold, since a long backlog is dearer than a walk.
    assert "positions" in strategies
    positions(cluster, "fold")
    positions(cluster, "verify")
    start_and_kill(cluster, rng, "drop", "orders")
    positions(cluster, "drop", "orders")
    assert events.states(cluster) == []
