"""The proxy before real brokers."""

import socket
from contextlib import ExitStack

import pytest

from harness import HOST, Client, Riffle, rows, wait_until
from harness.metrics import metric

from .shop import ANSWER, ENDLESS_SQL, LAYOUT, SHORT_ANSWER, SHORT_SQL, SQL, assert_serves, failure
from .watch import spinning_threads, stored_files

QUOTA = "pinot.broker.pagination.file.maxStoragePerBrokerMB"


@pytest.fixture
def start(sqlite_urls):
    """Starts two brokers and a proxy, and gives the proxy first."""
    with ExitStack() as running:

        def start(settings=None, proxy_settings=None, tls=None):
            brokers = [running.enter_context(Riffle.serve(sqlite_urls, settings, tls=tls)) for _ in range(2)]
            proxy_settings = {"riffle.proxy.healthPeriod": "100ms", **(proxy_settings or {})}
            proxy = running.enter_context(Riffle.proxy([broker.url for broker in brokers], proxy_settings))
            return proxy, *brokers

        yield start


def wait_for_ready(proxy, count):
    wait_until(lambda: metric(proxy.client, "riffle_proxy_broker_ready") == count, f"{count} brokers to be ready")


def forward_to(port):
    return {"FORWARD_HOST": HOST, "FORWARD_PORT": str(port)}


def test_results_are_spread_found_and_listed_together(start):
    proxy, *brokers = start()
    wait_for_ready(proxy, 2)
    firsts = [proxy.client.submit(SHORT_SQL, 10) for _ in range(4)]
    assert {first["brokerPort"] for first in firsts} == {broker.port for broker in brokers}
    ids = sorted(first["requestId"] for first in firsts)
    assert sorted(listed["requestId"] for listed in proxy.client.get("/responseStore")) == ids
    assert sorted(listed["requestId"] for listed in proxy.client.get("/query/resultStore")["resultMetadataList"]) == ids
    for first in firsts:
        path = f"/query/{first['requestId']}/results?offset=10"
        for headers in ({}, forward_to(first["brokerPort"])):
            assert rows(proxy.client.request("GET", path, headers=headers).checked()) == SHORT_ANSWER[10:]
        assert len(proxy.client.request("GET", f"/query/{first['requestId']}/export").text.splitlines()) == 31
        assert proxy.client.request("DELETE", f"/responseStore/{first['requestId']}").status == 200
        assert proxy.client.request("GET", path).status == 404


def test_it_forwards_only_to_its_own_brokers(start):
    proxy, *_ = start()
    with socket.create_server((HOST, 0)) as bystander:
        reply = proxy.client.request("POST", "/query/sql", {"sql": SHORT_SQL}, forward_to(bystander.getsockname()[1]))
        assert reply.status == 400
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()


def test_a_shared_store_and_tokens_survive_a_broker(start, file_store):
    proxy, doomed, _ = start(file_store)
    result = doomed.client.submit(SQL, 1)["requestId"]
    token = doomed.client.page(SQL, numRows=10)["nextPageToken"]
    doomed.kill()
    for _ in range(4):
        assert rows(proxy.client.page(SQL, after=token, numRows=10)) == ANSWER[10:20]
    reply = proxy.client.request("GET", f"/query/{result}/results?offset=19990", headers=forward_to(doomed.port))
    assert rows(reply.checked()) == ANSWER[19_990:]


def test_a_result_whose_only_broker_is_down_is_unavailable_not_gone(start):
    proxy, doomed, other = start()
    result = doomed.client.submit(SHORT_SQL, 1)["requestId"]
    doomed.kill()
    assert failure(proxy.client.fetch, result, 0, 1)[0] == 503
    assert proxy.client.request("GET", "/responseStore").headers["X-Riffle-Missing-Brokers"] == "1"
    other.kill()
    wait_until(lambda: proxy.client.request("GET", "/health/ready").status == 503, "the proxy to be unready")
    assert proxy.client.request("GET", "/health/live").status == 200
    other.start()
    assert_serves(proxy.client)


def test_a_client_that_hangs_up_cancels_its_query(start):
    proxy, broker, _ = start(LAYOUT)
    wait_for_ready(proxy, 2)
    with Client(proxy.port, headers=forward_to(broker.port), timeout_s=1) as client, pytest.raises(TimeoutError):
        client.sql(ENDLESS_SQL)
    wait_until(lambda: not spinning_threads(broker), "the statements to end")


def test_a_setting_reaches_every_broker(start):
    proxy, *brokers = start()
    proxy.client.post("/cluster/configs", {QUOTA: 77})
    assert [broker.client.get("/cluster/configs")[QUOTA] for broker in brokers] == ["77", "77"]
    assert failure(proxy.client.post, "/cluster/configs", {QUOTA: "many"})[0] == 400
    brokers[0].kill()
    assert failure(proxy.client.post, "/cluster/configs", {QUOTA: 88})[0] == 503


def test_the_sweep_reads_its_token_file_each_time(start, file_store, tmp_path, tmp_path_factory):
    token_file = tmp_path_factory.mktemp("secrets") / "token"
    token_file.write_text("outdated\n")
    cleaner = "controller.cluster.pagination.cleaner"
    users = {"riffle.auth.token.ops": "current", "riffle.auth.admins": "ops"}
    proxy, broker, _ = start(
        {**file_store, **users, "pinot.broker.pagination.expiration": "2s", f"{cleaner}.initialDelay": "1d"},
        {f"{cleaner}.frequencyPeriod": "200ms", "controller.admin.auth.url": token_file.as_uri()},
    )
    assert failure(proxy.client.submit, SHORT_SQL, 1)[0] == 401
    with Client(proxy.port, headers={"Authorization": "Bearer current"}) as admin:
        path = f"/responseStore/{admin.submit(SHORT_SQL, 1)['requestId']}"
        wait_until(lambda: admin.request("GET", path).status == 404, "the result to expire")
    wait_until(lambda: "DELETE" in broker.log(), "a sweep to be refused")
    assert stored_files(tmp_path)
    token_file.write_text("Bearer current\n")
    wait_until(lambda: not stored_files(tmp_path), "the sweep")
    assert "outdated" not in proxy.log()


def test_https_brokers_must_have_a_trusted_certificate(start, authority, stranger, certificate):
    trust = {"riffle.tls.caFile": authority.cert_file}
    proxy, broker, _ = start(certificate.riffle_settings(), trust, authority.client_context())
    assert_serves(proxy.client)
    with Riffle.proxy([broker.url], {"riffle.tls.caFile": stranger.cert_file}) as wary:
        assert failure(wary.client.page, SQL)[0] == 503
