"""Some shards, one database with all their rows, and the checks that compare the two."""

from collections import Counter

from harness import RequestFailed, rows

from .oracle import Rejected, ask

SHARDS = 3
STRATEGIES = ["merge", "lookup-twice", "seek"]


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


def folded(found):
    """Which of several equal strings stands for a group is the database's free choice."""
    return [tuple(cell.lower().rstrip(" ") if isinstance(cell, str) else cell for cell in row) for row in found]


def assert_exact_but_for_ties(cluster, client, body, order=(), params=()):
    """Rows that tie under `order` may come in any order, but in the same one on every page.

    Returns the query, its rows in that order, and its plan.
    """

    def ordered_by(keys):
        return f"{body} ORDER BY {', '.join(keys)}" if keys else body

    sql = ordered_by(order)
    expected = cluster.expected(sql, params)
    places = range(1, len(expected.names) + 1)
    rising, falling = (
        folded(cluster.expected(ordered_by([*order, *(f"{place} {way}" for place in places)]), params).rows)
        for way in ("ASC", "DESC")
    )
    if not len(expected.rows) == len(rising) == len(falling):
        raise Rejected(f"the database disagrees with itself: {sql}")
    reply = client.sql(sql, params=params)
    assert_columns(reply, expected)
    paged = folded(rows(client.page(sql, numRows=len(rising) + 1, params=params)))
    for found in (folded(rows(reply)), paged):
        assert len(found) == len(rising)
        for run in _runs_of_ties(rising, falling):
            assert Counter(found[run]) == Counter(rising[run]), f"rows {run.start} to {run.stop}"
    assert_pages(client, sql, paged, seen=folded, params=params)
    return sql, paged, reply["plan"]


def _runs_of_ties(rising, falling):
    """With ties broken in opposite ways, two lists have had the same rows only where a run of ties ends."""
    start, surplus = 0, Counter()
    for end, (one, other) in enumerate(zip(rising, falling, strict=True), 1):
        for row, change in ((one, 1), (other, -1)):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
        if not surplus:
            yield slice(start, end)
            start = end
    if surplus:
        raise AssertionError("the database disagrees with itself")
