"""A `pinot://` source gives the whole answer, or an error. `interop/` tests the same against a real cluster."""

import pytest

from harness import rows

from .mock_pinot import EVENTS, mock_pinot
from .replies import refusal, stored_ids

ALL = "SELECT * FROM events ORDER BY id"


@pytest.fixture
def pinot():
    with mock_pinot() as server:
        yield server


@pytest.fixture
def client(serve, pinot):
    return serve([pinot.url]).client


def test_pinots_implicit_limit_and_ignored_offset_lose_no_rows(client):
    assert rows(client.sql(ALL)) == EVENTS
    assert rows(client.sql(f"{ALL} LIMIT 5 OFFSET 20")) == EVENTS[20:25]
    assert rows(client.fetch(client.submit(ALL, 1)["requestId"], 30, 100)) == EVENTS[30:]


def test_live_pages_over_ties_show_each_row_once(client):
    sql = "SELECT kind, id FROM events ORDER BY kind"
    pages = [client.page(sql, numRows=7, withTotal=True)]
    while token := pages[-1]["nextPageToken"]:
        pages.append(client.page(sql, numRows=7, after=token))
    assert pages[0]["totalRows"] == len(EVENTS)
    assert [row for page in pages for row in rows(page)] == sorted([kind, id_] for id_, kind, _ in EVENTS)


def test_a_small_limit_is_not_sent_with_a_group_by(client, pinot):
    assert rows(client.sql("SELECT kind, count(*) FROM events GROUP BY kind ORDER BY kind LIMIT 1")) == [[0, 10]]
    assert int(pinot.requests[-1]["sql"].split()[-1]) > 100_000


def test_parameters_are_written_in_and_pinots_options_are_passed_on(client, pinot):
    sql = "SET enableNullHandling = true; SELECT id FROM events WHERE name = ? OR id = 1 -? ORDER BY id"
    assert rows(client.sql(sql, params=["it's 7", -2], queryOptions="strategy=merge")) == [[3], [7]]
    assert {option.split("=")[0] for option in pinot.requests[-1]["queryOptions"].split(";")} == {
        "timeoutMs",
        "enableNullHandling",
    }


def test_the_database_and_the_engine_are_the_callers(client, pinot):
    for path, is_multistage in (("/query", True), ("/query/sql", False), ("/query/page", False)):
        client.request("POST", path, {"sql": ALL}, headers={"database": "sales"}).checked()
        sent = pinot.requests[-1]
        assert (sent["database"], "useMultistageEngine=true" in sent["queryOptions"]) == ("sales", is_multistage)
    client.sql(ALL)
    assert pinot.requests[-1]["database"] is None


@pytest.mark.parametrize(
    ("overrides", "code", "cause"),
    [
        ({"numServersResponded": 1}, 427, "1 of Pinot's 2 servers"),
        ({"exceptions": [{"errorCode": 305, "message": "null:\n1 segments unavailable"}]}, 427, "segments unavailable"),
        *(
            ({flag: True}, 245, flag)
            for flag in ("numGroupsLimitReached", "groupsTrimmed", "partialResult", "maxRowsInJoinReached")
        ),
    ],
)
def test_a_partial_answer_is_refused(client, pinot, overrides, code, cause):
    pinot.overrides = overrides
    for path in ("/query/sql", "/query/sql?getCursor=true"):
        assert cause in refusal(client.request("POST", path, {"sql": ALL}), 200, code)
    assert stored_ids(client) == set()
    pinot.overrides = {"numGroupsWarningLimitReached": True}
    assert rows(client.sql(ALL)) == EVENTS


def test_a_reply_that_is_cut_short_is_refused(client, pinot):
    assert rows(client.sql(ALL)) == EVENTS
    pinot.lost_bytes = 3
    assert "not one of Pinot's" in refusal(client.request("POST", "/query/page", {"sql": ALL}), 500, 200)


def test_an_answer_that_reaches_the_limit_sent_is_refused(serve, pinot):
    client = serve([pinot.url], {"riffle.query.maxGatherRows": len(EVENTS) - 1}).client
    assert "riffle.query.maxGatherRows" in refusal(client.request("POST", "/query/sql", {"sql": ALL}), 200, 245)
    assert rows(client.sql(f"{ALL} LIMIT 39")) == EVENTS[:39]


def test_pinots_error_keeps_its_code_and_loses_its_stack_trace(client):
    message = refusal(client.request("POST", "/query/page", {"sql": "SELECT * FROM evnets"}), 404, 190)
    assert "evnets" in message
    assert "org.apache" not in message
