"""Expiry, the sweep, and the quota as `/cluster/configs` changes it."""

import time

import pytest

from harness import wait_until

from .replies import metric, refusal, stored_ids
from .shop import BY_TIME, counting

QUOTA = "pinot.broker.pagination.file."
CLEANER = "controller.cluster.pagination.cleaner."


def noise(kilobytes):
    """A query whose result takes about this much room, compressed."""
    return counting(kilobytes, "randomblob(1000)")


def test_an_expired_result_is_gone_before_it_is_swept(serve, shop):
    client = serve(shop.shards, {"pinot.broker.pagination.expiration": "2s", f"{CLEANER}initialDelay": "1d"}).client
    first = client.submit("SELECT 1", 1)
    wait_until(lambda: time.time() * 1000 > first["expirationTimeMs"] + 1, "the result to expire")
    assert first["requestId"] in refusal(client.request("GET", f"/responseStore/{first['requestId']}/results"), 404)
    assert stored_ids(client) == set()
    assert client.request("DELETE", "/responseStore").text == "Deleted 1 expired response(s)."


def test_the_periodic_sweep_deletes_only_riffles_files(serve, shop, tmp_path):
    neighbour = tmp_path / "notes.txt"
    neighbour.write_text("not Riffle's")
    settings = {
        "pinot.broker.pagination.protocol": "file",
        f"{QUOTA}data.dir": tmp_path.as_uri(),
        "pinot.broker.pagination.expiration": "2s",
        f"{CLEANER}frequencyPeriod": "200ms",
    }
    client = serve(shop.shards, settings).client
    client.submit("SELECT 1", 1)
    wait_until(lambda: metric(client, "riffle_store_evictions_total", reason="expired") == 1, "the sweep")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [neighbour]


def test_a_sweep_can_be_given_its_time(serve, shop):
    client = serve(shop.shards).client
    first = client.submit(BY_TIME, 1)
    for ms, count in [(first["expirationTimeMs"] - 1, 0), (first["expirationTimeMs"] + 1, 1)]:
        assert client.request("DELETE", f"/responseStore?expiredBefore={ms}").text == (
            f"Deleted {count} expired response(s)."
        )
    assert stored_ids(client) == set()


def test_a_quota_set_live_removes_the_largest_and_spares_the_newest(serve, shop):
    client = serve(shop.shards).client
    small, _, newest = (client.submit(noise(size), 1)["requestId"] for size in (50, 500, 520))
    client.post("/cluster/configs", {f"{QUOTA}enableStorageCleaner": "true", f"{QUOTA}maxStoragePerBrokerMB": 1})
    assert stored_ids(client) == {small, newest}
    assert client.get("/cluster/configs")[f"{QUOTA}maxStoragePerBrokerMB"] == "1"
    assert metric(client, "riffle_store_evictions_total", reason="quota") == 1
    assert 0 < metric(client, "riffle_store_bytes") <= 0.6 * 2**20


@pytest.mark.parametrize("setting", [f"{QUOTA}maxStoragePerBrokerMB", "riffle.store.memory.maxMB"])
def test_a_result_that_can_never_fit_is_refused(serve, shop, setting):
    client = serve(shop.shards, {f"{QUOTA}enableStorageCleaner": True, setting: 1}).client
    assert setting in refusal(client.request("POST", "/query/sql?getCursor=true", {"sql": noise(1200)}), 200, 245)
    assert stored_ids(client) == set()
    assert client.submit(BY_TIME, 1)["complete"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (f"{QUOTA}criticalStorageThresholdPercent", "101"),
        (f"{QUOTA}targetStorageThresholdPercent", "95"),
        (f"{QUOTA}enableStorageCleaner", "perhaps"),
        (f"{QUOTA}enableStorageCleaner", None),
        ("riffle.query.timeout", "1s"),
    ],
)
def test_one_bad_setting_changes_none(api, key, value):
    before = api.get("/cluster/configs")
    reply = api.request("POST", "/cluster/configs", {f"{QUOTA}maxStoragePerBrokerMB": "7", key: value})
    assert key in refusal(reply, 400)
    assert api.get("/cluster/configs") == before
