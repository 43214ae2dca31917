"""Each user has the rights of their own login, and nothing passes from one to another."""

import pytest

from harness import Client, Postgres, Riffle, rows

from . import shop

SECRETS = {"boss": "b" * 20, "clerk": "c" * 20}
SETTINGS = {
    **{f"riffle.auth.token.{user}": secret for user, secret in SECRETS.items()},
    "riffle.auth.login.clerk": "junior:sesame",
    "riffle.auth.admins": "clerk",
}


def client_of(broker, user):
    return Client(broker.port, headers={"Authorization": f"Bearer {SECRETS[user]}"})


@pytest.fixture
def broker(server):
    is_postgres = isinstance(server, Postgres)
    server.admin.run("CREATE ROLE junior LOGIN" if is_postgres else "CREATE USER junior IDENTIFIED BY 'sesame'")
    for shard in shop.SHARDS:
        server.database(shard).run("CREATE TABLE wages AS SELECT id, score FROM orders")
        server.database(shard).run("GRANT SELECT ON wages TO junior")
    with Riffle.serve(shop.urls(server), SETTINGS) as broker:
        yield broker
        assert "sesame" not in broker.log()
    for shard in shop.SHARDS:
        server.database(shard).run("DROP TABLE wages")
    server.admin.run("DROP USER junior")


def test_grants_hold_whatever_is_cached_or_stored(broker):
    boss, clerk = (client_of(broker, user) for user in SECRETS)
    page = boss.page(shop.SQL, offset=9000, numRows=5, withTotal=True, maxStaleMs=60_000)
    for position in ({"offset": 9000}, {"after": page["endToken"]}):
        assert "denied" in shop.failure(clerk.page, shop.SQL, numRows=5, maxStaleMs=60_000, **position)[2]
    assert rows(clerk.sql("SELECT count(*) FROM wages")) == [[len(shop.ORDERS)]]
    assert clerk.get("/tables")["tables"] == ["wages"]
    # The clerk is an admin, and still may not read it.
    assert shop.failure(clerk.fetch, boss.submit(shop.SHORT_SQL, 5)["requestId"], 0, 5)[0] == 404


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_row_security_decides_pages_and_totals(server, broker):
    for shard in shop.SHARDS:
        server.database(shard).run(
            "ALTER TABLE wages ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON wages USING (id < 8000)"
        )
    for user, count in [("boss", 20_000), ("clerk", 8000)] * 2:
        page = client_of(broker, user).page(
            "SELECT id FROM wages ORDER BY id DESC", offset=5000, numRows=1, withTotal=True, maxStaleMs=60_000
        )
        assert (rows(page), page["totalRows"]) == ([[count - 5001]], count)


@pytest.mark.parametrize("server", ["postgres"], indirect=True)
@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_no_user_can_stop_anothers_statement(broker, function):
    assert "stopping another session" in shop.failure(client_of(broker, "boss").sql, f"SELECT {function}(1)")[2]
