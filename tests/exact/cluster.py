"""Some shards, one database with all their rows, and the checks that compare the two."""

import sys
from collections import Counter
from collections.abc import Container
from contextlib import contextmanager
from dataclasses import dataclass

from harness import RequestFailed, rows

from .oracle import Rejected, ask

SHARDS = 3
STRATEGIES = ["merge", "lookup-twice", "seek"]
CANNOT_BE_EXACT, SHARDS_DISAGREE = 720, 500
EVERY_COLUMN = range(sys.maxsize)


class Cluster:
    """`engine` is sqlite, postgres or mysql, and `flavour` also tells MariaDB from MySQL."""

    def __init__(self, engine, open_database):
        self.engine = engine
        self.whole = open_database("whole")
        self.shards = [open_database(f"shard_{index}") for index in range(SHARDS)]
        is_mariadb = engine == "mysql" and "MariaDB" in self.whole.value("SELECT VERSION()")
        self.flavour = "mariadb" if is_mariadb else engine

    @property
    def urls(self):
        return [f"{shard.name}={shard.url}" for shard in self.shards]

    def can_read(self, _sql):
        """Whether the shards have all that a query of the shop names."""
        return True

    def run(self, *statements):
        """Runs each statement on every shard, and on the whole database."""
        for database in [self.whole, *self.shards]:
            for statement in statements:
                database.run(statement)

    def insert(self, table, placed):
        """`placed` pairs a number that picks the shard, or None for all of them, with a row as SQL."""
        placed = list(placed)
        for index, database in [(None, self.whole), *enumerate(self.shards)]:
            own = [f"({row})" for place, row in placed if None in (place, index) or place % SHARDS == index]
            if own:
                database.run(f"INSERT INTO {table} VALUES {', '.join(own)}")

    def expected(self, sql, params=()):
        return ask(self.engine, self.whole, sql, params)


def walk(client, sql, size, *, backwards=False, **fields):
    """Every row, by following tokens from one end."""
    found, position = [], {"fromEnd": True} if backwards else {}
    for _ in range(10_000):
        page = client.page(sql, numRows=size, **position, **fields)
        found = rows(page) + found if backwards else found + rows(page)
        token = page["prevPageToken" if backwards else "nextPageToken"]
        if token is None:
            return found
        assert len(rows(page)) == size
        position = {"before" if backwards else "after": token}
    raise AssertionError("the walk does not end")


def stored_in_haste(client, sql, size, most, **fields):
    """Up to `most` rows of a result whose first page, of `size`, came before the rest was stored."""
    first = client.submit(sql, size, wait=False, **fields)
    return rows(first) + rows(client.fetch(first["requestId"], size, most))


def refusal(client, sql, **fields):
    """The message of a query that must fail."""
    try:
        reply = client.page(sql, **fields)
    except RequestFailed as error:
        return error.reply.json()["exceptions"][0]["message"]
    raise AssertionError(f"it was answered with {rows(reply)[:5]}")


def assert_columns(reply, expected):
    schema = reply["resultTable"]["dataSchema"]
    assert schema["columnNames"] == expected.names
    if expected.types is not None:
        assert schema["columnNativeTypes"] == expected.types


def assert_pages(client, sql, expected, *, seen=lambda found: found, **fields):
    """Every way of paging gives `expected`, in that very order. `seen` is applied to each list of rows."""
    size = len(expected) // 3 + 1
    assert seen(walk(client, sql, size, **fields)) == expected
    assert seen(walk(client, sql, size, backwards=True, **fields)) == expected
    for step, strategy in enumerate(STRATEGIES, 1):
        offset = len(expected) * step // 4
        page = client.page(sql, offset=offset, numRows=5, strategy=strategy, withTotal=step == 1, **fields)
        assert seen(rows(page)) == expected[offset : offset + 5], f"{strategy} at {offset}"
        if step == 1:
            assert page["totalRows"] == len(expected)
        if page["plan"]["shape"] != "rows":
            break


def assert_exact(cluster, client, sql, *, like=None, params=()):
    """For a query whose order leaves no ties, or whose ties are broken as in the query `like`. Returns the plan."""
    expected = cluster.expected(like or sql, params)
    reply = client.sql(sql, params=params)
    assert rows(reply) == expected.rows
    assert_columns(reply, expected)
    assert_pages(client, sql, expected.rows, params=params)
    return reply["plan"]


def assert_same_rows(cluster, client, sql, params=()):
    """For a query whose rows may come in any order. Returns the plan."""
    expected = cluster.expected(sql, params)
    reply = client.sql(sql, params=params)
    assert sorted(rows(reply), key=repr) == sorted(expected.rows, key=repr)
    assert_columns(reply, expected)
    paged = rows(client.page(sql, numRows=len(expected.rows) + 1, params=params))
    assert sorted(paged, key=repr) == sorted(expected.rows, key=repr)
    assert_pages(client, sql, paged, params=params)
    return reply["plan"]


@contextmanager
def unless_refused():
    """Ends the block at a request that is refused. Any other error, such as a shard's, is a failure."""
    try:
        yield
    except RequestFailed as error:
        if error.reply.json()["exceptions"][0]["errorCode"] not in (CANNOT_BE_EXACT, SHARDS_DISAGREE):
            raise


def assert_never_wrong(cluster, client, sql):
    """Each request is exact or refused. A small page may be answered where the whole is not, so each is tried."""
    expected = cluster.expected(sql)
    with unless_refused():
        reply = client.sql(sql)
        assert rows(reply) == expected.rows
        assert_columns(reply, expected)
    for offset, row in enumerate(expected.rows[:8]):
        with unless_refused():
            page = client.page(sql, offset=offset, numRows=1)
            assert rows(page) == [row]
            assert rows(client.page(sql, after=page["endToken"], numRows=2)) == expected.rows[offset + 1 :][:2]
            assert rows(client.page(sql, before=page["startToken"], numRows=2)) == expected.rows[:offset][-2:]


@dataclass(frozen=True)
class Spelling:
    """The output columns, counted from 0, in which case counts for less. All others are compared exactly."""

    # One of several equal words stands for them all, and the database is free to choose which.
    free: Container = ()
    # Words that differ only in case tie when they are sorted. These include the free ones.
    caseless: Container = ()

    def seen(self, found):
        """The rows as tuples, without what the database was free to choose."""
        return [_lowered(row, self.free) for row in found]


EXACT = Spelling()


def _lowered(row, columns):
    return tuple(cell.lower() if at in columns and isinstance(cell, str) else cell for at, cell in enumerate(row))


def assert_exact_but_for_ties(cluster, client, body, order=(), params=(), spelling=EXACT):
    """Rows that tie under `order` may come in any order, but in the same one on every page.

    Returns the query, its rows in that order as `spelling` sees them, and its plan.
    """

    def ordered_by(keys):
        return f"{body} ORDER BY {', '.join(keys)}" if keys else body

    sql = ordered_by(order)
    expected = cluster.expected(sql, params)
    places = range(1, len(expected.names) + 1)
    rising, falling = (
        spelling.seen(cluster.expected(ordered_by([*order, *(f"{place} {way}" for place in places)]), params).rows)
        for way in ("ASC", "DESC")
    )
    if not len(expected.rows) == len(rising) == len(falling):
        raise Rejected(f"the database disagrees with itself: {sql}")
    reply = client.sql(sql, params=params)
    assert_columns(reply, expected)
    paged = spelling.seen(rows(client.page(sql, numRows=len(rising) + 1, params=params)))
    for found in (spelling.seen(rows(reply)), paged):
        assert len(found) == len(rising)
        for run in _runs_of_ties(rising, falling, spelling.caseless):
            assert Counter(found[run]) == Counter(rising[run]), f"rows {run.start} to {run.stop}"
    assert_pages(client, sql, paged, seen=spelling.seen, params=params)
    return sql, paged, reply["plan"]


def _runs_of_ties(rising, falling, caseless):
    """With ties broken in opposite ways, two lists have had the same rows only where a run of ties ends.

    Nothing breaks a tie between rows that differ only in the case of a `caseless` column, so no run ends among those.
    """
    words = [_lowered(row, caseless) for row in rising]
    start, surplus = 0, Counter()
    for end, (one, other) in enumerate(zip(rising, falling, strict=True), 1):
        for row, change in ((one, 1), (other, -1)):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
        if not surplus and not (end < len(words) and set(words[start:end]) == {words[end]}):
            yield slice(start, end)
            start = end
    if surplus:
        raise AssertionError("the database disagrees with itself")
