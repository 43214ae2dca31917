"""Three SQLite shards of a small shop, and one unsharded copy that gives the right answers."""

import sqlite3
from contextlib import closing

SHARDS = ("east", "north", "west")
ORDERS = 300

BY_TIME = "SELECT * FROM orders ORDER BY created_at, id"

SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, created_at TEXT NOT NULL, status TEXT NOT NULL, total REAL, note TEXT);
CREATE INDEX orders_created_at ON orders (created_at);
CREATE TABLE receipts (id INTEGER PRIMARY KEY, scan BLOB);
"""

NOTES = ("plain", None, "a,b", 'say "hi"', "two\nlines", "naïve 東京 🙂", "=1+1", "it's; -- fine")


def counting(rows, cells="i"):
    """A query for the numbers `i` from 1 to `rows`. It reads no table, so one shard streams it."""
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) SELECT {cells} FROM n"


# Neither of these ever ends. The first gives no rows, and the second gives many before it stalls.
ENDLESS = counting(2**62) + " WHERE i < 0"
STALLING = counting(2**62, "i, printf('%0100d', i)") + " WHERE i <= 50000"
# An integer overflow, after many rows have been sent.
FAILING_LATE = counting(60000, "abs(-9223372036854775807 - (i = 50000))")


def run(path, sql, params=()):
    with closing(sqlite3.connect(path)) as database, database:
        return [list(row) for row in database.execute(sql, params)]


class Shop:
    def __init__(self, directory):
        self.paths = {name: directory / f"{name}.db" for name in SHARDS}
        self.shards = [f"{name}=sqlite:{path}" for name, path in self.paths.items()]
        self.flags = [f"--shard={shard}" for shard in self.shards]
        self._whole = directory / "whole.db"
        self._fill(self._whole, range(1, ORDERS + 1))
        for index, path in enumerate(self.paths.values()):
            self._fill(path, range(index + 1, ORDERS + 1, len(SHARDS)))

    def answer(self, sql, params=()):
        """What one database that held every row would say."""
        return run(self._whole, sql, params)

    def write(self, shard, sql):
        run(self.paths[shard], sql)
        run(self._whole, sql)

    @staticmethod
    def _fill(path, ids):
        orders = [
            (n, f"2024-01-{1 + n * 11 % 28:02}", ("new", "paid")[n % 2], n * 37 % 101 + 0.25, NOTES[n % len(NOTES)])
            for n in ids
        ]
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(SCHEMA)
            database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", orders)
            database.executemany("INSERT INTO receipts VALUES (?, ?)", [(n, bytes([0, n])) for n in ids if n < 4])
