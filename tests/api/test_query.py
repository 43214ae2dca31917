"""`/query/sql`: the whole answer, its parameters and options, and SQL as people paste it."""

import json

import pytest

from harness import rows

from .replies import refusal
from .shop import BY_TIME, ENDLESS, NOTES, ORDERS, run

DEEP = f"{BY_TIME} LIMIT 5 OFFSET 200"


def test_every_route_gives_the_whole_answer_with_no_default_limit(api, shop):
    replies = [api.post(path, {"sql": BY_TIME}) for path in ("/query/sql", "/query/sql/", "/query")]
    for reply in [*replies, api.get("/query/sql", sql=BY_TIME)]:
        assert rows(reply) == shop.answer(BY_TIME)
        assert reply["numRowsResultSet"] == ORDERS


def test_a_reply_has_pinots_shape(api, broker):
    reply = api.request("POST", "/query/sql", {"sql": "SELECT id, total, note FROM orders ORDER BY id LIMIT 2"})
    assert (reply.headers["Content-Type"], reply.headers["X-Pinot-Error-Code"]) == ("application/json", "-1")
    document = reply.json()
    assert document["resultTable"]["dataSchema"] == {
        "columnNames": ["id", "total", "note"],
        "columnDataTypes": ["LONG", "DOUBLE", "STRING"],
        "columnNativeTypes": ["INTEGER", "REAL", "TEXT"],
    }
    fixed = {
        "exceptions": [],
        "numServersQueried": 3,
        "numServersResponded": 3,
        "numRowsResultSet": 2,
        "partialResult": False,
        "numGroupsLimitReached": False,
        "brokerId": f"Broker_127.0.0.1_{broker.port}",
        "traceInfo": {},
    }
    assert {name: document[name] for name in fixed} == fixed
    assert 0 < int(document["requestId"]) < 2**63
    assert {type(document[name]) for name in ("timeUsedMs", "totalDocs", "numDocsScanned")} == {int}
    assert document["plan"].keys() == {"shape", "strategy", "roundTrips", "rowsFetched"}
    assert document["plan"]["rowsFetched"] >= 2


@pytest.mark.parametrize("window", ["LIMIT 5 OFFSET 200", "OFFSET 200 LIMIT 5", "LIMIT 200, 5"])
def test_limit_and_offset_in_each_spelling(api, shop, window):
    assert rows(api.sql(f"{BY_TIME} {window}")) == shop.answer(DEEP)


@pytest.mark.parametrize(
    "sql",
    [
        f"\ufeff{DEEP}",
        DEEP.replace(" ", "\r\n\t") + "\r\n",
        f"-- the newest; really\r\n{DEEP} -- that's all",
        f"/* a; b */ {DEEP.replace('LIMIT', '/* LIMIT 1 */ LIMIT')} /* end */",
        f"{DEEP};",
        f" ;{DEEP} ;; -- done\n",
        DEEP.lower(),
    ],
    ids=["bom", "crlf", "line comments", "block comments", "semicolon", "semicolons", "lower case"],
)
def test_sql_as_people_paste_it(api, shop, sql):
    assert rows(api.sql(sql)) == shop.answer(DEEP)


def test_a_body_may_have_a_bom_any_content_type_and_fields_of_pinots_clients(api, shop):
    body = json.dumps({"sql": DEEP, "trace": "true", "params": None}, indent=2).replace("\n", "\r\n")
    reply = api.request("POST", "/query/sql", body.encode("utf-8-sig"), {"Content-Type": "text/plain"})
    assert rows(reply.checked()) == shop.answer(DEEP)


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("SELECT id FROM orders WHERE status = ? AND total > ? ORDER BY id LIMIT ? OFFSET ?", ["paid", 50.25, 4, 30]),
        ("SELECT id FROM orders WHERE id BETWEEN ?2 AND ?1 OR id = ?2 * 9 ORDER BY id", [9, 4]),
        ("SELECT id, '?' FROM orders WHERE note IS ? /* ? */ ORDER BY id", [None]),
        ("SELECT status, count(*) + ? FROM orders WHERE id > ? GROUP BY status ORDER BY 1", [True, 17]),
        ("SELECT ?, ? FROM orders LIMIT 1", [2**63 - 1, -(2**63)]),
        *(("SELECT id FROM orders WHERE note = ? ORDER BY id", [note]) for note in NOTES[3:]),
    ],
)
def test_parameters_are_bound(api, shop, sql, params):
    expected = shop.answer(sql, params)
    assert expected
    assert rows(api.sql(sql, params=params)) == expected


@pytest.mark.parametrize("params", [[], [1, 2]])
def test_the_number_of_parameters_must_match(api, params):
    reply = api.request("POST", "/query/sql", {"sql": "SELECT id FROM orders WHERE id = ?", "params": params})
    assert f"{len(params)} values" in refusal(reply, 400)


@pytest.mark.parametrize("limit", [-1.5, "many"])
def test_a_bound_limit_must_be_a_count(api, limit):
    reply = api.request("POST", "/query/page", {"sql": f"{BY_TIME} LIMIT ?", "params": [limit]})
    assert "LIMIT" in refusal(reply, 400, 160)


@pytest.mark.parametrize(
    "fields",
    [
        {"sql": DEEP, "strategy": "lookup-twice"},
        {"sql": DEEP, "queryOptions": "strategy=lookup-twice"},
        {"sql": DEEP, "queryOptions": "; groupByMode=sql ; STRATEGY = lookup-twice ;"},
        {"sql": f"SET strategy = 'lookup-twice'; SET timeoutMs = 60000;\r\n{DEEP}"},
        {"sql": f"{DEEP} OPTION(strategy=lookup-twice, preserveType='true')"},
        {"sql": f"SET strategy = 'lookup-twice'; {DEEP} OPTION(strategy=seek)", "queryOptions": "strategy=merge"},
    ],
    ids=["field", "option", "untidy options", "SET", "OPTION", "SET wins"],
)
def test_each_way_to_give_an_option(api, shop, fields):
    reply = api.post("/query/sql", fields)
    assert (rows(reply), reply["plan"]["strategy"]) == (shop.answer(DEEP), "lookup-twice")


@pytest.mark.parametrize("option", ["timeoutMs=soon", "maxStaleMs=-1", "decimalsAs=roman", "strategy=guess", "oops"])
def test_a_bad_option_is_named(api, option):
    reply = api.request("POST", "/query/sql", {"sql": DEEP, "queryOptions": option})
    assert option.split("=")[-1] in refusal(reply, 400)


def test_timeout_ms_stops_a_query(api):
    reply = api.request("POST", "/query/sql", {"sql": f"SET timeoutMs = 50; {ENDLESS}"})
    assert "timeoutMs" in refusal(reply, 200, 250)


def test_shards_limits_a_request_to_those_named(api, shop):
    reply = api.sql(BY_TIME, shards=["north"])
    assert (rows(reply), reply["numServersQueried"]) == (run(shop.paths["north"], BY_TIME), 1)
    assert api.page(BY_TIME, shards=["west", "east"], withTotal=True)["totalRows"] == 200


@pytest.mark.parametrize(("shards", "cause"), [(["south"], "south"), ([], "empty")])
def test_a_bad_list_of_shards_is_refused(api, shards, cause):
    assert cause in refusal(api.request("POST", "/query/sql", {"sql": BY_TIME, "shards": shards}), 400)
