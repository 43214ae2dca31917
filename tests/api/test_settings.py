"""Settings files as operators save them, and the mistakes that stop a start."""

import json

import pytest

from harness import HOST, rows

from .command import riffle
from .shop import BY_TIME, ORDERS

SIZE = "pinot.broker.query.page.size"

SAVED_AS = {
    "plain": f"{SIZE}=7\n",
    "Notepad": f"\ufeff{SIZE}=7\r\n\r\n",
    "aligned, with comments": f"# café\n! {SIZE}=1\n  {SIZE}\t = 7  \n",
    "a colon and no last line end": f"{SIZE}: 7",
    "a continued line": f"{SIZE}=\\\n    7\n",
    "upper case": f"{SIZE.upper()}=7\n",
    "the environment": f"{SIZE}=${{PAGE_ROWS}}\n",
    "Apache Pinot's key": "pinot.broker.cursor.fetch.rows=7\n",
    "StarTree's key wins": f"{SIZE}=7\npinot.broker.cursor.fetch.rows=1\n",
    "a Pinot broker's file": (
        f"{SIZE}=7\npinot.zk.server=zookeeper:2181\npinot.broker.timeoutMs=10000\n"
        "pinot.broker.storage.factory.class.s3=org.apache.pinot.plugin.filesystem.S3PinotFS\n"
        "controller.admin.auth.provider.class=org.apache.pinot.common.auth.UrlAuthProvider\n"
    ),
    "JSON": json.dumps({SIZE: "7"}),
    "JSON from Notepad, with a number": "\ufeff" + json.dumps({SIZE: 7}, indent=2).replace("\n", "\r\n"),
}


def refused_start(*args):
    outcome = riffle("serve", "--listen", f"{HOST}:0", *args, timeout=30)
    assert outcome.returncode == 2, outcome.stderr
    return outcome.stderr


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_is_read_however_it_was_saved(serve, shop, tmp_path, text):
    path = tmp_path / "broker.conf"
    path.write_bytes(text.encode())
    broker = serve(shop.shards, args=["--config", path], env={"PAGE_ROWS": "7"})
    assert broker.client.page(BY_TIME)["numRows"] == 7


def test_a_file_names_the_shards_and_set_wins_over_it(serve, shop, tmp_path):
    path = tmp_path / "riffle.properties"
    path.write_text("".join(f"riffle.shard.{shard}\n" for shard in shop.shards) + f"{SIZE}=7\n")
    client = serve([], {SIZE: 2}, args=["--config", path]).client
    page = client.page(BY_TIME, withTotal=True)
    assert (len(rows(page)), page["totalRows"], client.get("/cluster/configs")[SIZE]) == (2, ORDERS, "2")


def test_secrets_are_masked(serve, shop):
    client = serve(shop.shards, {"pinot.broker.storage.factory.s3.secretKey": "hunter2"}).client
    listing = client.request("GET", "/cluster/configs").text
    assert "secretKey" in listing
    assert "hunter2" not in listing


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"riffle.query.timout=1s", "riffle.query.timout"),
        (b"pinot.broker.pagination.protocl=file", "pinot.broker.pagination.protocl"),
        (b"pinot.broker.pagination.protocol=ftp", "pinot.broker.pagination.protocol"),
        (b"pinot.broker.pagination.expiration=soon", "pinot.broker.pagination.expiration"),
        (f"{SIZE}=10,000".encode(), SIZE),
        (f"{SIZE}=1\n{SIZE}=2".encode(), SIZE),
        (f"{SIZE}=${{RIFFLE_UNSET_VARIABLE}}".encode(), "RIFFLE_UNSET_VARIABLE"),
        (f"{SIZE}=7".encode("utf-16"), "UTF-8"),
        (b'{"riffle": {"query": {"timeout": "1s"}}}', "flat"),
        (b'{"riffle.query.timeout": "1s",}', "line 1"),
        (b'// production\n{\n  "riffle.query.timeout": "1s"\n}', "JSON"),
    ],
)
def test_a_mistake_in_a_file_stops_the_start(shop, tmp_path, content, cause):
    path = tmp_path / "broker.conf"
    path.write_bytes(content)
    assert cause in refused_start(*shop.flags, "--config", path)


def test_a_mistyped_path_stops_the_start_and_makes_no_file(shop, tmp_path):
    assert "missing.db" in refused_start(*shop.flags, f"--shard=sqlite:{tmp_path}/missing.db")
    assert "missing.properties" in refused_start(*shop.flags, f"--config={tmp_path}/missing.properties")
    assert list(tmp_path.iterdir()) == []


def test_a_bad_list_of_shards_stops_the_start(shop):
    assert "--shard" in refused_start()
    assert "sqlite:" in refused_start(f"--shard={shop.paths['east']}")
    assert "again" in refused_start(*shop.flags, f"--shard=again=sqlite:{shop.paths['east']}")
    assert "engine" in refused_start(*shop.flags, f"--shard=postgres://{HOST}:1/shop")
