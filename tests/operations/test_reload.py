"""Change without a restart."""

import signal
import ssl

import psycopg
import pytest

from harness import HOST, Client, Riffle, rows, wait_until
from harness.metrics import metric

from . import shop

COUNT = "SELECT count(*) FROM orders"
ALL, HALF = [[len(shop.ORDERS)]], [[len(shop.ORDERS) // 2]]


class SettingsFile:
    def __init__(self, path):
        self.path = path

    def write(self, urls, *lines):
        self.path.write_text("\n".join([*(f"riffle.shard.{url}" for url in urls), *lines]))

    def serve(self, **options):
        return Riffle.serve([], args=["--config", str(self.path)], **options)


@pytest.fixture
def file(tmp_path):
    return SettingsFile(tmp_path / "riffle.properties")


def test_a_signal_adds_a_shard_while_clients_stay(postgres, file, background):
    urls = shop.urls(postgres)
    file.write(urls[:1])
    with file.serve(pg_listen=True) as broker, psycopg.connect(broker.pg_url(), autocommit=True) as idle:
        running = background.submit(broker.client.sql, f"{COUNT} WHERE (SELECT pg_sleep(2)::text) = ''")
        asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        wait_until(lambda: postgres.admin.value(asleep), "the query to run")
        file.write(urls)
        broker.send_signal(signal.SIGHUP)
        wait_until(lambda: rows(broker.client.sql(COUNT)) == ALL, "the new shard")
        assert idle.execute(COUNT).fetchall() == [tuple(ALL[0])]
        assert rows(running.result()) == HALF


@pytest.mark.parametrize(
    "line", ["riffle.pool.size=many", "riffle.shard.west=redis://x", "riffle.replica.north=sqlite:x"]
)
def test_a_bad_file_changes_nothing(sqlite_urls, file, line):
    file.write(sqlite_urls)
    with file.serve() as broker:
        file.write(sqlite_urls[:1], line)
        assert broker.client.request("POST", "/cluster/reload").status == 400
        assert rows(broker.client.sql(COUNT)) == ALL
        assert metric(broker.client, "riffle_reloads_total", outcome="refused") == 1


def test_limits_and_declarations_change_and_the_rest_is_named(sqlite_urls, file):
    file.write(sqlite_urls)
    with file.serve() as broker:
        file.write(
            sqlite_urls, "riffle.table.numbers.replicated=true", "riffle.query.maxSqlBytes=100", "riffle.broker.id=new"
        )
        assert broker.client.post("/cluster/reload", {})["needsRestart"] == ["riffle.broker.id"]
        assert rows(broker.client.sql("SELECT count(*) FROM numbers")) == [[1000]]
        assert "maxSqlBytes" in shop.failure(broker.client.sql, COUNT + " " * 100 + "WHERE id > 0")[2]


def test_secrets_and_certificates_rotate(sqlite_urls, file, authority, stranger):
    def write(issuer, secret):
        certificate = issuer.issue("reloaded", f"IP:{HOST}")
        users = [f"riffle.auth.token.ops={secret}", f"riffle.auth.token.guest={'g' * 20}", "riffle.auth.admins=ops"]
        file.write(
            sqlite_urls,
            *users,
            f"riffle.tls.certFile={certificate.cert_file}",
            f"riffle.tls.keyFile={certificate.key_file}",
        )

    def status(issuer, secret, path="/cluster/reload"):
        with Client(broker.port, tls=issuer.client_context(), headers={"Authorization": f"Bearer {secret}"}) as client:
            return client.request("POST", path, {"sql": COUNT}).status

    write(authority, "a" * 20)
    with file.serve(tls=authority.client_context()) as broker:
        write(stranger, "b" * 20)
        assert [status(authority, secret * 20) for secret in "ga"] == [403, 200]
        assert [status(stranger, secret * 20, "/query/sql") for secret in "ab"] == [401, 200]
        with pytest.raises(ssl.SSLCertVerificationError):
            status(authority, "b" * 20)


def test_idle_connections_are_closed(server):
    with Riffle.serve(shop.urls(server), {"riffle.pool.idleTimeout": "1s"}) as broker:
        shop.assert_serves(broker.client)
        wait_until(lambda: not metric(broker.client, "riffle_pool_connections"), "the pools to shrink")
        shop.assert_serves(broker.client)
