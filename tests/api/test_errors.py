"""Each error names its cause, and the broker goes on serving."""

import pytest

from harness import HOST, free_port, rows

from .replies import refusal
from .shop import BY_TIME, ORDERS, run

FAILURES = {
    "misspelt": ("SELEKT 1", 400, 150, "SELEKT"),
    "bad syntax": ("SELECT id FROM orders WHERE ORDER BY id", 400, 150, "ORDER"),
    "open string": ("SELECT 'open", 400, 150, "string"),
    "no query": (" -- nothing\n;", 400, 150, "no query"),
    "NUL": ("SELECT '\0'", 400, 150, "NUL"),
    "unknown table": ("SELECT * FROM ordres", 404, 190, "ordres"),
    "unknown column": ("SELECT totl FROM orders", 400, 710, "totl"),
    "unknown sort column": ("SELECT id FROM orders ORDER BY totl", 400, 710, "totl"),
    "unknown function": ("SELECT lenght(note) FROM orders", 400, 160, "lenght"),
    "delete": ("DELETE FROM orders", 400, 700, "only reads"),
    "drop": ("DROP TABLE orders", 400, 700, "only reads"),
    "pragma": ("PRAGMA user_version = 1", 400, 700, "only reads"),
    "write after WITH": ("WITH one AS (SELECT 1) DELETE FROM orders", 400, 700, "only reads"),
    "into": ("SELECT * INTO copy FROM orders", 400, 700, "INTO"),
    "lock": ("SELECT * FROM orders FOR UPDATE", 400, 700, "locks"),
    "two statements": ("SELECT 1; DELETE FROM orders", 400, 700, "2 statements"),
    "oversized": (f"SELECT '{'x' * 2**20}'", 413, 245, "riffle.query.maxSqlBytes"),
    "nested": (f"SELECT {'(' * 5000}1{')' * 5000}", 413, 245, "riffle.query.maxSqlDepth"),
    "long chain": (f"SELECT id{' + 1' * 11000} FROM orders", 413, 245, "riffle.query.maxSqlOperators"),
}


@pytest.mark.parametrize(("sql", "status", "code", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_failed_query_names_its_cause(api, sql, status, code, cause):
    assert cause in refusal(api.request("POST", "/query/page", {"sql": sql}), status, code)
    assert cause in refusal(api.request("POST", "/query/sql", {"sql": sql}), 200, code)


@pytest.mark.parametrize("path", ["/query/sql", "/query", "/query/sql?getCursor=true"])
def test_pinots_routes_use_real_statuses_only_when_asked(api, path):
    body = {"sql": "SELECT * FROM ordres"}
    assert "ordres" in refusal(api.request("POST", path, body), 200, 190)
    assert "ordres" in refusal(api.request("POST", path, body, {"Pinot-Use-Http-Status-For-Errors": "true"}), 404, 190)


@pytest.mark.parametrize("path", ["/query/sql", "/query/page", "/query/explain"])
@pytest.mark.parametrize("body", [b"", b"SELECT 1", b'["SELECT 1"]', b'{"sql": "SEL', b"{}", b'{"sql": "\xff"}'])
def test_a_malformed_body_is_400_everywhere(api, path, body):
    assert "body" in refusal(api.request("POST", path, body), 400)


def test_a_get_with_no_sql_and_an_unknown_route_are_refused(api):
    assert "sql" in refusal(api.request("GET", "/query/sql"), 400)
    assert "/openapi.json" in refusal(api.request("GET", "/querry"), 404)


def test_a_wrong_method_is_told_the_right_one(api):
    reply = api.request("GET", "/query/page")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")


@pytest.mark.parametrize("scheme", ["postgres", "mysql", "pinot"])
def test_an_unreachable_shard_is_named_and_its_password_is_not(serve, scheme):
    broker = serve([f"far={scheme}://app:hunter2@{HOST}:{free_port()}/shop"])
    message = refusal(broker.client.request("POST", "/query/page", {"sql": BY_TIME}), 503, 427)
    assert "shard far" in message
    assert "hunter2" not in message + broker.log() + broker.client.request("GET", "/cluster/configs").text
    assert broker.client.request("GET", "/health").status == 200


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ("ALTER TABLE orders RENAME COLUMN note TO remark", 500, "note"),
        ("DROP TABLE orders", 190, "orders"),
    ],
)
def test_shards_whose_tables_differ_are_refused(serve, own_shop, change, code, cause):
    client = serve(own_shop.shards).client
    assert len(rows(client.sql(BY_TIME))) == ORDERS
    run(own_shop.paths["north"], change)
    message = refusal(client.request("POST", "/query/sql", {"sql": BY_TIME}), 200, code)
    assert "north" in message
    assert cause in message
    assert rows(client.sql("SELECT count(*) FROM receipts")) == [[3]]
