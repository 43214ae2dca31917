"""What the console asks for beyond queries: who the user is, their SQL and failures, and the fleet."""

import pytest

from harness import Client, Riffle

from .replies import refusal
from .shop import BY_TIME, FAILING_LATE, SHARDS

USERS = ("ann", "bob", "root")
WITH_FAILED = "/responseStore?mine=true&withFailed=true"


@pytest.fixture
def clients(serve, shop):
    settings = {f"riffle.auth.token.{user}": f"{user}-secret" for user in USERS}
    port = serve(shop.shards, settings | {"riffle.auth.admins": "root"}).port
    return [Client(port, headers={"Authorization": f"Bearer {user}-secret"}) for user in USERS]


def test_only_its_owner_is_given_a_results_sql(clients):
    ann, _, root = clients
    result = ann.submit(BY_TIME, 1)["requestId"]
    assert ann.get(f"/responseStore/{result}")["sql"] == BY_TIME
    assert [listed["sql"] for listed in ann.get("/responseStore?mine=true")] == [BY_TIME]
    for path in ("/responseStore", f"/responseStore/{result}", f"/query/{result}/metadata"):
        reply = root.request("GET", path)
        assert result in reply.text
        assert BY_TIME not in reply.text


def test_long_sql_is_left_out_and_never_cut(api):
    result = api.submit(f"{BY_TIME} -- {'x' * 20_000}", 1)["requestId"]
    assert "sql" not in api.get(f"/responseStore/{result}")
    api.request("DELETE", f"/responseStore/{result}")


def test_only_its_owner_sees_and_forgets_a_failed_result(clients):
    ann, *others = clients
    ann.request("POST", "/query/sql?getCursor=true", {"sql": FAILING_LATE})
    assert ann.get("/responseStore?mine=true") == []
    [failed] = ann.get(WITH_FAILED)
    assert failed["sql"] == FAILING_LATE
    assert "overflow" in failed["exceptions"][0]["message"]

    forget = f"/responseStore/{failed['requestId']}?withFailed=true"
    for other in others:
        assert other.get(WITH_FAILED) == []
        assert "overflow" not in refusal(other.request("DELETE", forget), 404)
    assert ann.request("DELETE", forget).status == 200
    assert ann.get(WITH_FAILED) == []


def test_the_fleet_is_for_admins(clients):
    ann, _, root = clients
    assert [ann.get("/user"), root.get("/user")] == [{"name": "ann", "admin": False}, {"name": "root", "admin": True}]
    for path in ("/cluster/servers", "/cluster/positions"):
        assert "riffle.auth.admins" in refusal(ann.request("GET", path), 403, 180)
    servers = root.get("/cluster/servers")
    assert [(server["shards"], server["problem"]) for server in servers] == [([name], None) for name in SHARDS]
    assert root.get("/cluster/positions") == []


def test_numbered_tables_are_shards_and_a_failing_server_hides_no_other(own_shop):
    for number in (1, 2):
        own_shop.write("east", f"CREATE TABLE part_{number} (id INTEGER PRIMARY KEY)")
    with Riffle.serve(own_shop.shards, {"riffle.table.part.tables": "part_{n}"}) as broker:
        own_shop.paths["west"].write_bytes(b"not a database" * 100)
        east, _, west = broker.client.get("/cluster/servers")
    assert east["shards"] == ["east.1", "east.2"]
    assert "west" in west["problem"]
