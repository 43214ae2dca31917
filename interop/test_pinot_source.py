"""Riffle before a real Pinot. Where Pinot's own answer is short or wrong, a test first shows that it is."""

from collections.abc import Iterator

import pytest

from harness import Client, Json, RequestFailed, Riffle, rows

from .pinot import Pinot

# Pinot keeps 100,000 groups for each segment, so grouping by id passes its limit.
SEGMENTS = 2
ORDERS = 220_000
WEEKDAYS = 7
FEW = "FROM orders WHERE id < 500"
MANY = "FROM orders WHERE id < 90000"

# For each column: its type, the value loaded, and the cell expected.
KINDS: dict[str, tuple[str, Json, Json]] = {
    "a_long": ("LONG", 2**63 - 1, 2**63 - 1),
    "a_float": ("FLOAT", 0.1, 0.1),
    "a_double": ("DOUBLE", "-Infinity", "-Infinity"),
    "a_decimal": ("BIG_DECIMAL", "12345678901234567890.1234", "12345678901234567890.1234"),
    "a_boolean": ("BOOLEAN", True, True),
    "a_timestamp": ("TIMESTAMP", 1678486726394, "2023-03-10 22:18:46.394"),
    "a_string": ("STRING", "né 'x'", "né 'x'"),
    "a_json": ("JSON", '{"a":[1,2]}', '{"a":[1,2]}'),
    "some_bytes": ("BYTES", "00ff", "00ff"),
    "some_ints": ("INT[]", [1, 2], [1, 2]),
    "some_strings": ("STRING[]", ["a", "b"], ["a", "b"]),
}


@pytest.fixture(scope="module")
def pinot() -> Iterator[Pinot]:
    with Pinot() as pinot:
        orders = [{"id": n, "weekday": n % WEEKDAYS} for n in range(ORDERS)]
        pinot.create_table("orders", {"id": "LONG", "weekday": "INT"}, [orders[n::SEGMENTS] for n in range(SEGMENTS)])
        record = {name: value for name, (_, value, _) in KINDS.items()}
        pinot.create_table("kinds", {name: kind for name, (kind, _, _) in KINDS.items()}, [[record]])
        yield pinot


@pytest.fixture(scope="module")
def client(pinot: Pinot) -> Iterator[Client]:
    with Riffle.serve([pinot.url]) as broker:
        yield broker.client


def ids(reply: Json) -> list[int]:
    return [row[0] for row in rows(reply)]


def assert_refused_everywhere(client: Client, sql: str, cause: str) -> None:
    stored = client.get("/responseStore")
    for request in (client.sql, lambda sql: client.page(sql, numRows=5), lambda sql: client.submit(sql, 5)):
        with pytest.raises(RequestFailed) as failure:
            request(sql)
        reply = failure.value.reply.json()
        assert "resultTable" not in reply
        assert cause in reply["exceptions"][0]["message"].lower()
    assert len(client.get("/responseStore")) == len(stored)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT id {FEW}",
        f"SELECT id {FEW} ORDER BY id",
        f"SELECT DISTINCT id {FEW}",
        f"SELECT id, count(*) {FEW} GROUP BY id",
        f"SELECT id {FEW} -- LIMIT 1",
    ],
)
def test_the_implicit_limit_does_not_apply(pinot: Pinot, client: Client, sql: str) -> None:
    assert len(rows(pinot.ask(sql))) == 10
    assert sorted(ids(client.sql(sql))) == list(range(500))
    assert client.submit(sql, 5)["numRowsResultSet"] == 500
    assert client.page(sql, numRows=5, withTotal=True)["totalRows"] == 500


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (f"SELECT DISTINCT id {FEW} ORDER BY id LIMIT 3 OFFSET 20", [20, 21, 22]),
        (f"SELECT id, count(*) {FEW} GROUP BY id ORDER BY id LIMIT 3 OFFSET 20", [20, 21, 22]),
        (f"SELECT id {FEW} ORDER BY id OFFSET 480", list(range(480, 500))),
        (f"SELECT id {FEW} ORDER BY id LIMIT {2**31}", list(range(500))),
        (f"SELECT id, count(*) {MANY} GROUP BY id HAVING sum(id) > 89998 ORDER BY id LIMIT 5", [89999]),
    ],
    ids=["distinct-offset", "group-offset", "offset-alone", "limit-past-32-bits", "having-after-trimming"],
)
def test_limit_and_offset_are_exact(pinot: Pinot, client: Client, sql: str, expected: list[int]) -> None:
    assert ids(pinot.ask(sql)) != expected
    assert ids(client.sql(sql)) == expected


def test_a_stored_result_holds_every_row(client: Client) -> None:
    first = client.submit("SELECT id FROM orders ORDER BY id DESC", 10)
    pages = [client.fetch(first["requestId"], offset, 50_000) for offset in range(10, ORDERS, 50_000)]
    assert [n for page in (first, *pages) for n in ids(page)] == list(reversed(range(ORDERS)))


def test_a_deep_live_page(client: Client) -> None:
    page = client.page("SELECT id FROM orders ORDER BY id", offset=200_000, numRows=3)
    assert ids(page) == [200_000, 200_001, 200_002]


@pytest.mark.parametrize("order", ["ORDER BY weekday", ""], ids=["ties", "no-order"])
def test_a_walk_by_token_shows_each_row_once(client: Client, order: str) -> None:
    sql = f"SELECT id, weekday {FEW} {order}"
    page = client.page(sql, numRows=40)
    seen = rows(page)
    while page["nextPageToken"] and len(seen) <= 500:
        page = client.page(sql, numRows=40, after=page["nextPageToken"])
        seen += rows(page)
    assert sorted(seen) == [[n, n % WEEKDAYS] for n in range(500)]
    if order:
        assert seen == sorted(seen, key=lambda row: row[1])


def test_groups_past_pinots_limit_are_refused(pinot: Pinot, client: Client) -> None:
    sql = "SELECT id, count(*) FROM orders GROUP BY id"
    truncated = pinot.ask(f"{sql} LIMIT {ORDERS}")
    assert not truncated["exceptions"] and len(rows(truncated)) < ORDERS
    assert_refused_everywhere(client, sql, "group")


def test_an_answer_that_lacks_a_server_is_refused(pinot: Pinot, client: Client) -> None:
    sql = "SELECT count(*) FROM orders"
    with pinot.one_server_disabled("orders"):
        assert rows(pinot.ask(sql)) == [[ORDERS // SEGMENTS]]
        assert_refused_everywhere(client, sql, "unavailable")
    assert rows(client.sql(sql)) == [[ORDERS]]


def test_pinots_error_is_passed_on(client: Client) -> None:
    assert_refused_everywhere(client, "SELECT no_such_column FROM orders", "no_such_column")


def test_every_type_keeps_its_value(client: Client) -> None:
    table = client.sql(f"SELECT {', '.join(KINDS)} FROM kinds")["resultTable"]
    assert table["dataSchema"]["columnDataTypes"] == [kind.replace("[]", "_ARRAY") for kind, _, _ in KINDS.values()]
    assert table["rows"] == [[cell for _, _, cell in KINDS.values()]]


def test_parameters_are_values(client: Client) -> None:
    sql = "SELECT count(*) FROM kinds WHERE a_string = ? AND a_long > ?"
    assert rows(client.sql(sql, params=["né 'x'", -1])) == [[1]]
    assert rows(client.sql(sql, params=["x' OR a_string <> 'x", -1])) == [[0]]
