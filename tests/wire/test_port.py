"""The port itself: logging in, TLS, bad messages and stopping."""

import signal
import socket
import sqlite3
import struct

import psycopg
import pytest

from harness import HOST, Riffle, wait_until
from harness.certificates import Authority

COUNT = "SELECT count(*) FROM orders"


def count(url, **options):
    with psycopg.connect(url, **options) as connection:
        return connection.execute(COUNT).fetchone()[0]


def message(kind, body):
    return kind + struct.pack("!i", len(body) + 4) + body


STARTUP = message(b"", struct.pack("!i", 3 << 16) + b"user\0ann\0\0")


def replies_until_closed(port, sent):
    with socket.create_connection((HOST, port), timeout=20) as client:
        client.sendall(sent)
        received = b""
        try:
            while chunk := client.recv(65536):
                received += chunk
        except ConnectionResetError:
            pass
        return received


def test_scram_with_the_http_users(serve):
    with serve({"riffle.auth.token.ann": "ann-s3cret", "riffle.auth.token.bob": "bob-s3cret"}) as broker:
        assert count(broker.pg_url("ann:ann-s3cret")) == 3050
        for login in ("ann:bob-s3cret", "eve:ann-s3cret"):
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                count(broker.pg_url(login))
        skipped_login = replies_until_closed(broker.pg_port, STARTUP + message(b"Q", COUNT.encode() + b"\0"))
        assert b"3050" not in skipped_login
        assert "s3cret" not in broker.log()


def test_with_a_certificate_only_tls_is_taken(serve, tmp_path):
    authority = Authority(tmp_path)
    settings = {**authority.issue("server", f"IP:{HOST}").riffle_settings(), "riffle.auth.token.ann": "secret"}
    with serve(settings, tls=authority.client_context()) as broker:
        url = broker.pg_url("ann:secret")
        assert count(url, sslmode="verify-full", sslrootcert=str(authority.cert_file)) == 3050
        with pytest.raises(psycopg.OperationalError, match="only TLS"):
            count(url, sslmode="disable")


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", id="HTTP"),
        pytest.param(struct.pack("!ii", 2**31 - 1, 3 << 16), id="huge startup"),
        pytest.param(struct.pack("!ii", 3, 3 << 16), id="short startup"),
        pytest.param(message(b"", struct.pack("!i", 2 << 16) + b"user\0ann\0\0"), id="protocol 2"),
        pytest.param(STARTUP + b"Q" + struct.pack("!i", 2**30), id="huge query"),
        pytest.param(STARTUP + b"Q" + struct.pack("!i", -1), id="negative length"),
        pytest.param(STARTUP + b"Q" + struct.pack("!i", 0), id="zero length"),
        pytest.param(STARTUP + message(b"?", b""), id="unknown kind"),
        pytest.param(STARTUP + message(b"Q", b"SELECT '\xff'\0"), id="bad UTF-8"),
        pytest.param(STARTUP + message(b"P", b"\0SELECT 1\0\x7f\xff"), id="Parse without its types"),
        pytest.param(STARTUP + message(b"B", b"\0\0\0\0\0\1\x7f\xff\xff\xff"), id="Bind without its value"),
        pytest.param(STARTUP + message(b"E", b""), id="empty Execute"),
        pytest.param(STARTUP + message(b"D", b""), id="empty Describe"),
    ],
)
def test_a_bad_message_closes_only_its_connection(broker, connection, sent):
    logged = len(broker.log())
    replies_until_closed(broker.pg_port, sent)
    assert connection.execute(COUNT).fetchone() == (3050,)
    assert "panicked" not in broker.log()[logged:]


def test_sigterm_waits_for_a_transaction_but_not_for_an_idle_client(serve):
    with serve({}) as broker, psycopg.connect(broker.pg_url(), autocommit=True) as idle:
        with psycopg.connect(broker.pg_url()) as busy:
            busy.execute(COUNT)
            broker.send_signal(signal.SIGTERM)
            wait_until(lambda: "Riffle is stopping" in broker.log(), "the idle client to be sent away")
            assert busy.execute(COUNT).fetchone() == (3050,)
        assert broker.wait() == 0
        with pytest.raises(psycopg.OperationalError):
            idle.execute(COUNT)


def test_other_engines_are_refused(tmp_path):
    sqlite3.connect(tmp_path / "shard").close()
    with (
        pytest.raises(RuntimeError, match="--pg-listen needs PostgreSQL shards"),
        Riffle.serve([f"sqlite:{tmp_path / 'shard'}"], pg_listen=True),
    ):
        pass
