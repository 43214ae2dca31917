"""A table with position indexes, and the checks that compare its pages with one database's."""

import random
import re
import subprocess

from harness import Riffle, riffle_binary, rows

from .cluster import SHARDS

ROWS = 45_000
TABLE = "CREATE TABLE orders (id integer NOT NULL PRIMARY KEY, kind integer NOT NULL, seen integer, name varchar(20))"
BY_SEEN = "SELECT * FROM orders ORDER BY seen, id"
NO_FOLDING = {"riffle.positions.fold": False}


def load(cluster, count=ROWS, place=lambda key, seen: key):
    rng = random.Random(1)
    cluster.run(TABLE, "CREATE INDEX orders_by_seen ON orders (seen, id)")
    cluster.run("CREATE INDEX orders_by_kind ON orders (kind, seen, id)")
    seen = [None if rng.random() < 0.03 else rng.randrange(9000) for _ in range(count)]
    rows = (f"{key}, {key % 7 // 4}, {'NULL' if at is None else at}, '{word(rng)}'" for key, at in enumerate(seen))
    cluster.insert("orders", ((place(key, seen[key] or 0), row) for key, row in enumerate(rows)))
    return cluster


def word(rng):
    return "".join(rng.choices("aAbBéÉzZ", k=3))


def arguments(cluster):
    settings = getattr(cluster, "settings", {})
    return [*(f"--shard={url}" for url in cluster.urls), *(f"--set={key}={value}" for key, value in settings.items())]


def positions(cluster, *words, status=0):
    """What `riffle positions` prints."""
    command = [riffle_binary(), "positions", *words, *arguments(cluster)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + (done.stderr if status else "")


def states(cluster):
    return re.findall(r"\| (trusted|untrusted|waits)", positions(cluster, "list"))


def serve(cluster, settings=NO_FOLDING, **options):
    return Riffle.serve(cluster.urls, {**getattr(cluster, "settings", {}), **settings}, **options)


def write(cluster, shard, *statements):
    """Each statement has `{own}` where it should keep to the rows of one shard."""
    for statement in statements:
        for database in (cluster.shards[shard], cluster.whole):
            database.run(statement.format(own=f"id % {SHARDS} = {shard}"))


def assert_page(cluster, client, sql, share, params=(), **fields):
    """Checks the page at that share of the rows, with its total. Gives the plan."""
    [[total]] = cluster.expected(f"SELECT count(*) FROM ({sql}) counted", params).rows
    offset = int(total * share)
    page = client.page(sql, offset=offset, numRows=20, params=params, **fields)
    assert rows(page) == cluster.expected(f"{sql} LIMIT 20 OFFSET {offset}", params).rows, f"{sql} at {offset}"
    assert page.get("totalRows", total) == total, sql
    return page["plan"]


def assert_exact(cluster, client, sql=BY_SEEN):
    """Gives the strategies that were used."""
    plans = [assert_page(cluster, client, sql, share, withTotal=share < 0.5) for share in (0.4, 0.9)]
    count = f"SELECT count(*) FROM ({sql.partition(' ORDER BY')[0]}) counted"
    assert rows(client.sql(count)) == cluster.expected(count).rows
    return {plan["strategy"] for plan in plans}


def run_script(engine, database, script):
    if engine == "sqlite":
        database.connection.executescript(script)
    elif engine == "postgres":
        database.run(script)
    else:
        for statement in script.replace("DELIMITER ;;\n", "").replace(";\nDELIMITER ;", "").split(";\n")[:-1]:
            database.run(statement)
