"""Stored results, in StarTree's and Apache Pinot's spellings."""

import os
from collections import namedtuple

import pytest

from harness import rows, wait_until

from .replies import metric, refusal, stored_ids
from .shop import BY_TIME, FAILING_LATE, ORDERS, STALLING, counting

Routes = namedtuple("Routes", "flag results metadata delete")
STARTREE = Routes("doPaginate", "/query/{}/results", "/query/{}/metadata", "/query/resultStore/{}")
PINOT = Routes("getCursor", "/responseStore/{}/results", "/responseStore/{}", "/responseStore/{}")


@pytest.fixture(params=[STARTREE, PINOT], ids=["startree", "pinot"])
def routes(request):
    return request.param


def submit_without_waiting(client, sql):
    return client.post("/query/sql", {"sql": sql}, doPaginate="true", numRows=2, wait="false")


def on_disk(directory):
    return {"pinot.broker.pagination.protocol": "file", "pinot.broker.pagination.file.data.dir": directory}


def test_next_offset_params_lead_through_the_result(api, broker, shop, routes):
    pages = [api.post("/query/sql", {"sql": BY_TIME}, **{routes.flag: "true"}, numRows=120)]
    first = pages[0]
    while params := pages[-1]["nextOffsetParams"]:
        pages.append(api.get(f"{routes.results.format(first['requestId'])}?{params}"))
    assert [row for page in pages for row in rows(page)] == shop.answer(BY_TIME)
    assert [(page["offset"], page["numRows"]) for page in pages] == [(0, 120), (120, 120), (240, 60)]
    same = {name: first[name] for name in ("requestId", "brokerId", "submissionTimeMs")} | {
        "brokerHost": "127.0.0.1",
        "brokerPort": broker.port,
        "numRowsResultSet": ORDERS,
        "expirationTimeMs": first["submissionTimeMs"] + 3_600_000,
        "complete": True,
    }
    assert [{name: page[name] for name in same} for page in pages] == [same] * 3


@pytest.mark.parametrize(("offset", "size"), [(290, 10), (7, 1), (299, 50), (5, 0), (300, 5), (2**63, 2**63)])
def test_any_slice_with_or_without_a_trailing_slash(api, shop, routes, offset, size):
    path = routes.results.format(api.submit(BY_TIME, 1)["requestId"])
    for spelling in (path, f"{path}/"):
        page = api.get(spelling, offset=offset, numRows=size)
        assert rows(page) == shop.answer(BY_TIME)[offset : offset + size]
        assert page["resultTable"]["dataSchema"]["columnNames"][0] == "id"
        assert (page["nextOffsetParams"] is None) == (size == 0 or offset + size >= ORDERS)


def test_an_empty_result_has_its_schema(api):
    first = api.submit("SELECT id FROM orders WHERE id < 0", 5)
    for page in (first, api.fetch(first["requestId"], 3, 5)):
        assert (rows(page), page["numRowsResultSet"], page["nextOffsetParams"]) == ([], 0, None)
        assert page["resultTable"]["dataSchema"]["columnDataTypes"] == ["LONG"]


def test_the_page_size_has_a_default(serve, shop, routes):
    client = serve(shop.shards, {"pinot.broker.query.page.size": 4}).client
    first = client.post("/query/sql", {"sql": BY_TIME}, **{routes.flag: True})
    later = client.get(routes.results.format(first["requestId"]), offset=4)
    assert (first["nextOffsetParams"], later["nextOffsetParams"]) == ("offset=4&numRows=4", "offset=8&numRows=4")
    assert client.submit(BY_TIME, 0)["numRows"] == 4


def test_options_can_ask_for_a_stored_result(api):
    first = api.get("/query/sql", sql=f"SET getCursor = true; SET cursorNumRows = 3; {BY_TIME}")
    assert (first["numRows"], first["requestId"] in stored_ids(api)) == (3, True)
    assert api.post("/query/sql", {"sql": BY_TIME}, doPaginate="false")["requestId"] not in stored_ids(api)


@pytest.mark.parametrize("query", ["offset=-1", "offset=ten", "offset=", "offset=0&numRows=-1", "offset=0&numRows=1.5"])
def test_a_bad_slice_is_400(api, routes, query):
    path = routes.results.format(api.submit(BY_TIME, 1)["requestId"])
    assert ("numRows" if "numRows" in query else "offset") in refusal(api.request("GET", f"{path}?{query}"), 400)


@pytest.mark.parametrize("query", ["doPaginate=maybe", "doPaginate=true&numRows=-1", "getCursor=true&wait=later"])
def test_a_bad_submission_is_400(api, query):
    culprit = query.split("&")[-1].split("=")[0]
    assert culprit in refusal(api.request("POST", f"/query/sql?{query}", {"sql": BY_TIME}), 400)


def test_only_startree_requires_an_offset(api):
    result = api.submit(BY_TIME, 1)["requestId"]
    assert "offset" in refusal(api.request("GET", STARTREE.results.format(result)), 400)
    assert api.get(PINOT.results.format(result))["offset"] == 0


def test_metadata_and_listings(api):
    first = api.submit(BY_TIME, 1)
    result = first["requestId"]
    [listed] = [entry for entry in api.get("/responseStore/") if entry["requestId"] == result]
    for metadata in (*api.get(STARTREE.metadata.format(result)), api.get(f"/responseStore/{result}/"), listed):
        assert "resultTable" not in metadata
        assert (metadata["requestId"], metadata["numRowsResultSet"]) == (result, ORDERS)
        assert (metadata["numServersQueried"], metadata["expirationTimeMs"]) == (3, first["expirationTimeMs"])
    [entry] = [entry for entry in api.get("/query/resultStore/")["resultMetadataList"] if entry["requestId"] == result]
    assert entry["responseMetadata"][0]["numRows"] == ORDERS
    assert all(entry[name] == first[name] for name in ("brokerId", "submissionTimeMs", "expirationTimeMs"))


def test_a_deleted_or_unknown_result_is_404(api, routes):
    deleted = api.submit(BY_TIME, 1)["requestId"]
    reply = api.request("DELETE", routes.delete.format(deleted))
    assert (reply.status, reply.text) == (200, f"Query Results for {deleted} deleted.")
    assert deleted not in stored_ids(api)
    for result in (deleted, "1", "9" * 30, "latest"):
        for path in (f"{routes.results}?offset=0", routes.metadata, "/query/{}/export"):
            assert result in refusal(api.request("GET", path.format(result)), 404)
        assert result in refusal(api.request("DELETE", routes.delete.format(result)), 404)


def test_a_query_that_fails_half_way_leaves_nothing(serve, shop, tmp_path):
    client = serve(shop.shards, on_disk(tmp_path)).client
    reply = client.request("POST", "/query/sql?doPaginate=true", {"sql": FAILING_LATE})
    assert "overflow" in refusal(reply, 200, 160)
    assert stored_ids(client) == set()
    wait_until(lambda: not any(files for _, _, files in os.walk(tmp_path)), "the files to be deleted")


def test_a_result_outlives_writes_and_a_crash(serve, own_shop, tmp_path):
    broker, expected = serve(own_shop.shards, on_disk(tmp_path / "store")), own_shop.answer(BY_TIME)
    result = broker.client.submit(BY_TIME, 1)["requestId"]
    own_shop.write("east", "DELETE FROM orders")
    broker.kill()
    broker.start()
    assert rows(broker.client.fetch(result, 0, ORDERS)) == expected


def test_rows_that_are_not_stored_yet_are_waited_for(api):
    result = submit_without_waiting(api, counting(100_000))["requestId"]
    page = api.fetch(result, 99_998, 5)
    assert (rows(page), page["numRowsResultSet"], page["complete"]) == ([[99_999], [100_000]], 100_000, True)


def test_a_failure_after_the_first_page_reaches_the_reader(api):
    result = submit_without_waiting(api, FAILING_LATE)["requestId"]
    assert "overflow" in refusal(api.request("GET", f"/responseStore/{result}/results?offset=55000"), 400, 160)
    assert result not in stored_ids(api)


def test_deleting_a_running_result_stops_its_query(api, routes):
    first = submit_without_waiting(api, STALLING)
    result = first["requestId"]
    assert (first["complete"], first["nextOffsetParams"], len(rows(first))) == (False, "offset=2&numRows=2", 2)
    assert "numRowsResultSet" not in first
    assert rows(api.fetch(result, 20_000, 1))[0][0] == 20_001
    assert metric(api, "riffle_pool_connections", state="busy") > 0
    assert api.request("DELETE", routes.delete.format(result)).status == 200
    wait_until(lambda: metric(api, "riffle_pool_connections", state="busy") == 0, "the query to stop")
    assert result in refusal(api.request("GET", f"{routes.results.format(result)}?offset=0"), 404)


def test_another_broker_serves_a_result_once_it_is_complete(serve, shop, tmp_path):
    writer, reader = (serve(shop.shards, on_disk(tmp_path)).client for _ in range(2))
    assert rows(reader.fetch(writer.submit(BY_TIME, 1)["requestId"], 0, ORDERS)) == shop.answer(BY_TIME)
    running = submit_without_waiting(writer, STALLING)["requestId"]
    reply = reader.request("GET", f"/responseStore/{running}/results")
    assert running in refusal(reply, 503, 211)
    assert reply.headers["Retry-After"] == "1"
    assert writer.request("DELETE", f"/responseStore/{running}").status == 200


def test_a_result_belongs_to_its_submitter(serve, shop):
    settings = {f"riffle.auth.token.{user}": f"{user}-secret" for user in ("ann", "bob", "root")}
    client = serve(shop.shards, settings | {"riffle.auth.admins": "root"}).client

    def ask(user, method, path, body=None):
        return client.request(method, path, body, {"Authorization": f"Bearer {user}-secret"})

    result = ask("ann", "POST", "/query/sql?getCursor=true", {"sql": BY_TIME}).checked()["requestId"]
    statuses = [ask(user, "GET", f"/responseStore/{result}/results").status for user in ("ann", "bob", "root", "eve")]
    assert statuses == [200, 404, 200, 401]
    assert "riffle.auth.admins" in refusal(ask("ann", "GET", "/responseStore"), 403, 180)
    assert [len(ask(user, "GET", "/responseStore?mine=true").checked()) for user in ("ann", "bob")] == [1, 0]
