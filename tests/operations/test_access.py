"""Who gets in, and what each user may see."""

import base64
import socket
import subprocess

import pytest

from harness import HOST, Client, Riffle, riffle_binary, rows

from .shop import SHORT_ANSWER, SHORT_SQL, SQL, failure, urls

SECRETS = {"ann": "ann-s3cret", "bob": "bob:s3cret", "ops": "ops-s3cret"}
USERS = {**{f"riffle.auth.token.{user}": secret for user, secret in SECRETS.items()}, "riffle.auth.admins": "ops"}
QUERY = {"sql": SHORT_SQL}


def basic(user, secret):
    return "Basic " + base64.b64encode(f"{user}:{secret}".encode()).decode()


def bearer(user):
    return {"Authorization": f"Bearer {SECRETS[user]}"}


@pytest.fixture(scope="module")
def guarded(sqlite_urls):
    with Riffle.serve(sqlite_urls, USERS) as broker:
        yield broker.client


@pytest.fixture(scope="module")
def unguarded(sqlite_urls):
    with Riffle.serve(sqlite_urls) as broker:
        yield broker.client


@pytest.mark.parametrize("credentials", ["Bearer ann-s3cret", "bearer ann-s3cret", basic("bob", "bob:s3cret")])
def test_a_secret_works_as_a_token_or_a_password(guarded, credentials):
    assert rows(guarded.request("POST", "/query/sql", QUERY, {"Authorization": credentials}).checked()) == SHORT_ANSWER


@pytest.mark.parametrize(
    "credentials", [None, "", "Bearer", "Bearer ann-s3cre", "ann-s3cret", "Basic ???", basic("ops", "ann-s3cret")]
)
def test_other_credentials_get_401(guarded, credentials):
    reply = guarded.request("POST", "/query/sql", QUERY, {} if credentials is None else {"Authorization": credentials})
    assert reply.status == 401
    assert "WWW-Authenticate" in reply.headers
    assert "resultTable" not in reply.json()


def test_only_health_and_static_pages_are_public(guarded):
    for path in ("/health", "/health/live", "/health/ready", "/openapi.json", "/"):
        assert guarded.request("GET", path).status == 200, path
    for path in ("/metrics", "/tables", "/responseStore", "/cluster/configs", "/query/sql?sql=SELECT+1", "/health/x"):
        assert guarded.request("GET", path).status == 401, path


def test_a_result_belongs_to_its_submitter_and_the_admins(guarded):
    result = guarded.request("POST", "/query/sql?getCursor=true", QUERY, bearer("ann")).checked()["requestId"]
    for path in (
        f"/responseStore/{result}",
        f"/responseStore/{result}/results",
        f"/query/{result}/results?offset=0",
        f"/query/{result}/metadata",
        f"/query/{result}/export",
    ):
        statuses = {user: guarded.request("GET", path, headers=bearer(user)).status for user in SECRETS}
        assert statuses == {"ann": 200, "bob": 404, "ops": 200}, path
    assert guarded.request("GET", "/responseStore?mine=true", headers=bearer("bob")).checked() == []
    assert guarded.request("DELETE", f"/responseStore/{result}", headers=bearer("bob")).status == 404
    assert guarded.request("DELETE", f"/query/resultStore/{result}", headers=bearer("bob")).status == 404
    assert guarded.request("DELETE", f"/responseStore/{result}", headers=bearer("ann")).status == 200


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/responseStore", None),
        ("GET", "/query/resultStore", None),
        ("DELETE", "/responseStore", None),
        ("GET", "/cluster/configs", None),
        ("POST", "/cluster/configs", {"pinot.broker.pagination.file.maxStoragePerBrokerMB": 500}),
    ],
)
def test_only_admins_list_sweep_and_configure(guarded, method, path, body):
    assert guarded.request(method, path, body, bearer("ann")).status == 403
    assert guarded.request(method, path, body, bearer("ops")).status == 200


def test_no_secret_reaches_a_reply_or_the_log(postgres):
    shards = [urls(postgres, user="postgres:db-s3cret")[0], f"west={postgres.url('west', user='nobody:db-s3cret')}"]
    settings = {**USERS, "pinot.broker.pagination.s3.secretKey": "s3-s3cret"}
    with (
        Riffle.serve(shards, settings, env={"RUST_LOG": "debug"}) as broker,
        Client(broker.port, headers=bearer("ops")) as admin,
    ):
        refusal = failure(admin.page, SQL)[2]
        assert "shard west" in refusal
        texts = [refusal, admin.request("POST", "/query/explain", {**QUERY, "shards": ["east"]}).text]
        texts += [admin.request("GET", path).text for path in ("/cluster/configs", "/metrics", "/tables")]
        texts.append(admin.request("GET", "/tables", headers={"Authorization": "Bearer mistyped-s3cret"}).text)
        assert "s3cret" not in "".join([*texts, broker.log()])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8099"}, 200),
        ({"Host": "[::1]:8099"}, 200),
        ({"Host": "localhost:8099", "Origin": "http://localhost:8099"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_without_authentication_other_sites_are_refused(unguarded, headers, status):
    assert unguarded.request("POST", "/query/sql", QUERY, headers).status == status


def test_with_authentication_any_host_is_served_but_no_other_site(guarded):
    assert guarded.request("POST", "/query/sql", QUERY, {**bearer("ann"), "Host": "riffle.test"}).status == 200
    assert guarded.request("POST", "/query/sql", QUERY, {**bearer("ann"), "Sec-Fetch-Site": "cross-site"}).status == 403


def test_allow_anonymous_lifts_the_site_checks(sqlite_urls):
    with Riffle.serve(sqlite_urls, {"riffle.auth.allowAnonymous": True}) as broker:
        headers = {"Host": "riffle.test", "Origin": "http://other.test"}
        assert rows(broker.client.request("POST", "/query/sql", QUERY, headers).checked()) == SHORT_ANSWER


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("riffle.auth.allowAnonymous=false", "not a loopback address"),
        ("riffle.auth.allowAnonymous=true", "cannot listen"),
        ("riffle.auth.token.ann=secret", "cannot listen"),
    ],
)
@pytest.mark.parametrize("command", ["serve", "proxy"])
def test_listening_beyond_loopback_needs_a_decision(sqlite_urls, command, setting, message):
    # The port is taken, so that a process which passes the check still cannot open it to the network.
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        source = ["--shard", sqlite_urls[0]] if command == "serve" else ["--broker", f"http://{HOST}:{port}"]
        arguments = [riffle_binary(), command, *source, "--listen", f"0.0.0.0:{port}", "--set", setting]
        ended = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0
    assert message in ended.stderr
