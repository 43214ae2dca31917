"""`/query/page` and `/query/explain`, field by field."""

import pytest

from harness import rows

from .replies import metric, refusal
from .shop import BY_TIME, ORDERS, SHARDS, run

LATE_ORDER = "INSERT INTO orders VALUES (1000, '2025-01-01', 'new', 1, NULL)"
EARLY_ORDER = "INSERT INTO orders VALUES (1001, '2020-01-01', 'new', 1, NULL)"


@pytest.mark.parametrize("strategy", ["merge", "lookup-twice", "seek"])
def test_each_strategy_gives_the_page_and_its_total(api, shop, strategy):
    page = api.page(BY_TIME, offset=250, numRows=7, withTotal=True, strategy=strategy)
    assert rows(page) == shop.answer(BY_TIME)[250:257]
    assert (page["offset"], page["numRows"], page["totalRows"], page["staleMs"]) == (250, 7, ORDERS, 0)
    assert page["plan"]["strategy"] == strategy


def test_the_page_size_has_a_default(serve, shop):
    page = serve(shop.shards, {"pinot.broker.query.page.size": 4}).client.page(BY_TIME)
    assert (page["numRows"], page["offset"], page["prevPageToken"]) == (4, 0, None)
    assert "totalRows" not in page


@pytest.mark.parametrize(
    "sql",
    [
        BY_TIME,
        f"{BY_TIME} LIMIT 100 OFFSET 33",
        "SELECT total, count(*) FROM orders GROUP BY total ORDER BY 2 DESC, 1",
        "SELECT id, rank() OVER (ORDER BY total) FROM orders ORDER BY id",
    ],
    ids=["rows", "own limit", "groups", "gather"],
)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_a_walk_by_token_shows_each_row_once(api, shop, sql, backward):
    field, token = ("before", "prevPageToken") if backward else ("after", "nextPageToken")
    pages = [api.page(sql, numRows=50, fromEnd=backward)]
    while pages[-1][token]:
        pages.append(api.page(sql, numRows=50, **{field: pages[-1][token]}))
    assert all(map(rows, pages))
    assert [row for page in (pages[::-1] if backward else pages) for row in rows(page)] == shop.answer(sql)


def test_an_offset_counts_from_the_anchor(api, shop):
    expected, middle = shop.answer(BY_TIME), api.page(BY_TIME, offset=100, numRows=10)
    assert rows(api.page(BY_TIME, after=middle["nextPageToken"], offset=5, numRows=3)) == expected[115:118]
    assert rows(api.page(BY_TIME, before=middle["prevPageToken"], offset=5, numRows=3)) == expected[92:95]
    assert rows(api.page(BY_TIME, fromEnd=True, offset=5, numRows=3)) == expected[-8:-5]


@pytest.mark.parametrize("offset", [ORDERS, 10**6, 2**64 - 1])
def test_a_page_past_the_end_is_empty_and_leads_back(api, shop, offset):
    page = api.page(BY_TIME, offset=offset, numRows=3, withTotal=True)
    assert (rows(page), page["totalRows"], page["nextPageToken"], page["endToken"]) == ([], ORDERS, None, None)
    assert rows(api.page(BY_TIME, before=page["prevPageToken"], numRows=3)) == shop.answer(BY_TIME)[-3:]


def test_a_page_of_no_rows_gives_the_schema_and_total(api):
    page = api.page(BY_TIME, numRows=0, withTotal=True)
    assert (rows(page), page["totalRows"]) == ([], ORDERS)
    assert page["resultTable"]["dataSchema"]["columnNames"][0] == "id"


def test_a_feed_asks_for_what_lies_beyond_its_ends(serve, own_shop):
    client = serve(own_shop.shards).client
    page = client.page(BY_TIME)
    assert (page["prevPageToken"], page["nextPageToken"]) == (None, None)
    assert rows(client.page(BY_TIME, after=page["endToken"])) == []
    own_shop.write("west", LATE_ORDER)
    own_shop.write("east", EARLY_ORDER)
    assert [row[0] for row in rows(client.page(BY_TIME, after=page["endToken"]))] == [1000]
    assert [row[0] for row in rows(client.page(BY_TIME, before=page["startToken"]))] == [1001]


def test_a_total_is_stale_only_when_allowed_and_then_says_so(serve, own_shop):
    client = serve(own_shop.shards).client
    fields = {"offset": 200, "numRows": 3, "withTotal": True, "strategy": "seek"}
    for max_stale_ms in (0, 3_600_000):
        assert client.page(BY_TIME, maxStaleMs=max_stale_ms, **fields)["totalRows"] == ORDERS
    own_shop.write("east", EARLY_ORDER)
    stale, exact = client.page(BY_TIME, maxStaleMs=3_600_000, **fields), client.page(BY_TIME, **fields)
    assert (stale["totalRows"], stale["staleMs"] > 0) == (ORDERS, True)
    assert (exact["totalRows"], exact["staleMs"]) == (ORDERS + 1, 0)
    assert rows(exact) == own_shop.answer(BY_TIME)[200:203]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"numrows": 3}, "numrows"),
        ({"numRows": -1}, "numRows"),
        ({"offset": "ten"}, "offset"),
        ({"withTotal": "yes"}, "withTotal"),
        ({"strategy": "guess"}, "lookup-twice"),
        ({"after": "x", "before": "y"}, "only one"),
        ({"after": "x", "fromEnd": True}, "only one"),
    ],
)
def test_a_bad_field_is_named(api, fields, cause):
    assert cause in refusal(api.request("POST", "/query/page", {"sql": BY_TIME, **fields}), 400)


def test_fields_in_the_query_string_are_refused(api):
    assert "body" in refusal(api.request("POST", "/query/page?offset=30&numRows=1", {"sql": BY_TIME}), 400)


@pytest.mark.parametrize("clause", ["ORDER BY random()", "WHERE random() > 0 ORDER BY id"])
def test_a_volatile_query_can_be_stored_but_not_paged_live(api, clause):
    sql = f"SELECT id FROM orders {clause}"
    assert "store" in refusal(api.request("POST", "/query/page", {"sql": sql, "numRows": 5}), 400, 720)
    assert len(rows(api.submit(sql, 5))) == 5


def test_explain_names_the_index_that_is_missing(serve, own_shop):
    body = {"sql": "SELECT * FROM orders ORDER BY total", "offset": 1_000_000, "numRows": 50}
    client = serve(own_shop.shards).client
    before = client.post("/query/explain", body)
    assert (before["shape"], before["strategy"]) == ("rows", "seek")
    assert {step["runsOn"] for step in before["statements"]} == {"every shard"}
    for shard in SHARDS:
        run(own_shop.paths[shard], before["missingIndex"])
    assert client.post("/query/explain", body)["missingIndex"] is None


def test_explain_starts_where_the_page_would(api):
    sql = "SELECT id FROM orders ORDER BY id"

    def fetch(**fields):
        return api.post("/query/explain", {"sql": sql, **fields})["statements"][-1]["sql"]

    assert ("DESC" in fetch(), "DESC" in fetch(fromEnd=True)) == (False, True)
    assert (">" in fetch(), ">" in fetch(after=api.page(sql, numRows=5)["nextPageToken"])) == (False, True)
    assert api.request("POST", "/query/explain", {"sql": sql, "after": "junk"}).status == 400


def test_explain_gives_the_shape_and_fetches_no_rows(api):
    fetched = metric(api, "riffle_shard_rows_total")
    for shape, select in [("groups", "count(*)"), ("gather", "rank() OVER (ORDER BY total)")]:
        explanation = api.post("/query/explain", {"sql": f"SELECT {select} FROM orders"})
        assert (explanation["shape"], bool(explanation["reason"])) == (shape, True)
    assert metric(api, "riffle_shard_rows_total") == fetched
