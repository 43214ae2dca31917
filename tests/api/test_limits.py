"""Each limit admits what is within it, and refuses the rest by the name of its setting."""

import pytest

from harness import Riffle, rows, wait_until

from .replies import refusal
from .shop import BY_TIME, ENDLESS, ORDERS, STALLING

LIMITS = {"maxPageRows": 100, "maxPageBytes": 20_000, "maxSqlBytes": 500, "maxGatherRows": 50}
WIDE = "SELECT printf('%01000d', id) FROM orders ORDER BY id"


@pytest.fixture(scope="module")
def limited(shop):
    with Riffle.serve(shop.shards, {f"riffle.query.{name}": value for name, value in LIMITS.items()}) as broker:
        yield broker.client


@pytest.mark.parametrize(
    ("setting", "within", "beyond"),
    [
        ("maxPageRows", {"sql": BY_TIME, "numRows": 100}, {"numRows": 101}),
        ("maxPageBytes", {"sql": WIDE, "numRows": 19}, {"numRows": 20}),
        ("maxSqlBytes", {"sql": BY_TIME.ljust(500)}, {"sql": BY_TIME.ljust(501)}),
        ("maxSqlBytes", {"sql": "SELECT ?", "params": ["x" * 1900]}, {"params": ["x" * 2000]}),
        (
            "maxGatherRows",
            {"sql": "SELECT rank() OVER (ORDER BY total) FROM orders WHERE id <= ?", "params": [50]},
            {"params": [51]},
        ),
    ],
)
def test_a_live_page(limited, setting, within, beyond):
    body = {"numRows": 1, **within}
    assert f"riffle.query.{setting}" in refusal(limited.request("POST", "/query/page", body | beyond), 413, 245)
    assert len(rows(limited.page(**body))) == body["numRows"]


def test_the_default_page_size_yields_to_a_lower_limit(limited):
    assert len(rows(limited.page(BY_TIME))) == LIMITS["maxPageRows"]


def test_a_whole_answer_that_is_too_large_can_be_stored(limited):
    assert "doPaginate" in refusal(limited.request("POST", "/query/sql", {"sql": BY_TIME}), 200, 245)
    assert limited.submit(BY_TIME, 10)["numRowsResultSet"] == ORDERS


@pytest.mark.parametrize(("sql", "setting"), [(BY_TIME, "maxPageRows"), (f"{WIDE} LIMIT 50", "maxPageBytes")])
def test_a_stored_page_is_refused_and_never_trimmed(limited, sql, setting):
    first = limited.submit(sql, 1)
    reply = limited.request("GET", f"/responseStore/{first['requestId']}/results?numRows=101")
    assert setting in refusal(reply, 413, 245)
    assert len(rows(limited.fetch(first["requestId"], first["numRowsResultSet"] - 2, 101))) == 2


@pytest.mark.parametrize(("setting", "path"), [("timeout", "/query/sql"), ("longTimeout", "/query/sql?getCursor=true")])
def test_deadlines(serve, shop, setting, path):
    client = serve(shop.shards, {f"riffle.query.{setting}": "200ms"}).client
    assert f"riffle.query.{setting}" in refusal(client.request("POST", path, {"sql": ENDLESS}), 200, 250)


def test_one_query_too_many_is_told_to_retry(serve, shop):
    client = serve(shop.shards, {"riffle.query.maxConcurrent": 1}).client
    running = client.post("/query/sql", {"sql": STALLING}, getCursor="true", numRows=1, wait="false")
    reply = client.request("POST", "/query/sql", {"sql": BY_TIME})
    assert "riffle.query.maxConcurrent" in refusal(reply, 429, 429)
    assert reply.headers["Retry-After"] == "1"
    assert client.request("DELETE", f"/responseStore/{running['requestId']}").status == 200
    wait_until(lambda: client.request("POST", "/query/page", {"sql": BY_TIME}).status == 200, "a free place")
