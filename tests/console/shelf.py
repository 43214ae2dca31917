"""Three SQLite shards with one table of items, whose ids run from 1 and whose places run the other way."""

import sqlite3
from contextlib import closing
from pathlib import Path

SHARDS = 3
ITEMS = 30_005
BY_ID = "SELECT id, name FROM items ORDER BY id"
# Both give thousands of rows at once. After that, one does not end and the other fails.
FOREVER = "(WITH RECURSIVE n (i) AS (SELECT id UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n)"
ENDLESS = f"SELECT id, printf('%200s', name), CASE WHEN id > 20000 THEN {FOREVER} END FROM items ORDER BY id"
FAILING = ENDLESS.replace(FOREVER, "abs(-9223372036854775807 - 1 + 0 * id)")


def make_shards(folder: Path) -> list[Path]:
    paths = [folder / f"shard{shard}.db" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT NOT NULL, place INT NOT NULL)")
            connection.execute('CREATE TABLE "odd <b>name" (id INTEGER PRIMARY KEY)')
            connection.execute('INSERT INTO "odd <b>name" VALUES (?)', [shard])
            items = ((item, f"item {item}", ITEMS - item) for item in range(1 + shard, ITEMS + 1, SHARDS))
            connection.executemany("INSERT INTO items VALUES (?, ?, ?)", items)
    return paths


def write(path: Path, sql: str) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


def urls(paths: list[Path]) -> list[str]:
    return [f"sqlite:{path}" for path in paths]
