"""The routes that describe a broker: health, tables and metrics."""

import pytest

from .replies import metric, refusal
from .shop import BY_TIME, run


@pytest.mark.parametrize("path", ["/health", "/health/", "/health/live", "/health/ready"])
def test_health(api, path):
    reply = api.request("GET", path)
    assert (reply.status, reply.text) == (200, "OK")


def test_the_console_is_at_the_root(api):
    reply = api.request("GET", "/")
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/html")


def test_tables_and_their_schemas(api):
    assert api.get("/tables") == {"tables": ["orders", "receipts"]}
    schema = api.get("/tables/receipts/schema")
    assert schema["schemaName"] == "receipts"
    assert schema["dimensionFieldSpecs"] == [
        {"name": "id", "dataType": "LONG", "singleValueField": True, "nativeType": "INTEGER"},
        {"name": "scan", "dataType": "BYTES", "singleValueField": True, "nativeType": "BLOB"},
    ]
    assert "ordres" in refusal(api.request("GET", "/tables/ordres/schema"), 404, 190)


def test_a_new_table_with_an_awkward_name_is_described(serve, own_shop):
    client = serve(own_shop.shards).client
    for path in own_shop.paths.values():
        run(path, 'CREATE TABLE "Gift `Cards`" ("the code" TEXT)')
    assert "Gift `Cards`" in client.get("/tables")["tables"]
    assert client.get("/tables/Gift%20%60Cards%60/schema")["dimensionFieldSpecs"][0]["name"] == "the code"


def test_metrics_count_what_the_replies_report(serve, shop):
    client = serve(shop.shards).client
    page, stored = client.page(BY_TIME, offset=100, numRows=5), client.submit(BY_TIME, 1)
    client.fetch(stored["requestId"], 0, 1)
    client.request("POST", "/query/page", {"sql": "SELECT * FROM ordres"})
    assert metric(client, "riffle_requests_total", route="/query/page", outcome="ok") == 1
    assert metric(client, "riffle_requests_total", route="/query/page", outcome="UnknownTable") == 1
    assert metric(client, "riffle_requests_total", route="/responseStore/{id}/results") == 1
    assert metric(client, "riffle_request_seconds_bucket", route="/query/page", le="+Inf") == 2
    assert metric(client, "riffle_shard_rows_total") == page["plan"]["rowsFetched"] + stored["plan"]["rowsFetched"]
    assert metric(client, "riffle_shard_trips_total") >= page["plan"]["roundTrips"] + stored["plan"]["roundTrips"]
    assert metric(client, "riffle_store_bytes") >= stored["bytesWritten"] > 0
    assert metric(client, "riffle_pool_connections", shard="east") > 0
