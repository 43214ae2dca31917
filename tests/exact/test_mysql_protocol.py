"""The MySQL port's logins, commands and packets."""

import random
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pymysql
import pytest
from pymysql import _auth
from pymysql.constants import CLIENT

from harness import HOST, Riffle, wait_until
from harness.certificates import Authority

from . import mysql_wire as wire
from . import shop

pytestmark = pytest.mark.parametrize("engine", ["mysql"], scope="module")

SETTINGS = {**shop.SETTINGS, "riffle.auth.token.ann": "s3cret", "riffle.auth.token.bob": "0ther"}
IDS = "SELECT id FROM orders ORDER BY id"
SLEEP = "SELECT sleep(30), 'asleep'"


@pytest.fixture(scope="module")
def broker(lab, engine):
    with Riffle.serve(
        lab.cluster(engine).urls, {**SETTINGS, "riffle.query.maxSqlBytes": 5 << 20}, mysql_listen=True
    ) as broker:
        yield broker


def connect(broker, **options):
    return wire.Connection(broker.mysql_port, "shop", **{"user": "ann", "password": "s3cret", **options})


def packet(sequence, payload):
    return struct.pack("<I", len(payload) | sequence << 24) + payload


def read_packet(stream):
    return stream.read(int.from_bytes(stream.read(4)[:3], "little"))


def error_number(action):
    with pytest.raises(pymysql.Error) as caught:
        action()
    return caught.value.args[0]


def sleepers(cluster):
    return cluster.whole.value("SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'")


@pytest.mark.parametrize(("user", "password"), [("ann", "0ther"), ("ann", ""), ("eve", "s3cret"), ("eve", "-")])
def test_a_wrong_password_is_denied(broker, user, password):
    assert error_number(lambda: connect(broker, user=user, password=password)) == 1045


@pytest.mark.parametrize(("password", "first_byte"), [(b"s3cret", 0), (b"wrong", 0xFF)])
def test_the_native_plugin(broker, password, first_byte):
    with socket.create_connection((HOST, broker.mysql_port)) as peer, peer.makefile("rb") as stream:
        rest = read_packet(stream).split(b"\0", 1)[1]
        scramble = _auth.scramble_native_password(password, rest[4:12] + rest[31:43])
        flags = CLIENT.PROTOCOL_41 | CLIENT.SECURE_CONNECTION | CLIENT.PLUGIN_AUTH | CLIENT.CONNECT_ATTRS
        peer.sendall(
            packet(1, struct.pack("<IIB23x", flags, 0, 45) + b"ann\0\x14" + scramble + b"mysql_native_password\0")
        )
        assert read_packet(stream)[0] == first_byte


def test_with_a_certificate_only_tls_is_taken(cluster, tmp_path):
    authority = Authority(tmp_path)
    settings = {**SETTINGS, **authority.issue("server", f"IP:{HOST}").riffle_settings()}
    with Riffle.serve(cluster.urls, settings, mysql_listen=True, tls=authority.client_context()) as broker:
        with connect(broker, ssl=authority.client_context()) as connection:
            assert len(connection.run(IDS)) == shop.ORDERS
        assert error_number(lambda: connect(broker, ssl_disabled=True)) == 3159


def test_the_command_line_client(cluster, broker):
    def printed(port, *login):
        sql = "SELECT * FROM orders ORDER BY id LIMIT 30, 5; SHOW COLUMNS FROM orders; use whole; SELECT DATABASE()"
        command = ["mariadb", "--no-defaults", f"-h{HOST}", f"-P{port}", *login, "--table", "whole", "-e", sql]
        return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout

    assert printed(broker.mysql_port, "-uann", "-ps3cret") == printed(cluster.whole.connection.port, "-uroot")


def test_a_reset_and_a_change_of_user_forget_the_session(broker):
    def change_user(connection, user, password):
        connection.send(wire.CHANGE_USER, user + b"\0\0other\0\x2d\0")
        nonce = connection.receive()[1:].split(b"\0")[1]
        connection.write_packet(_auth.scramble_caching_sha2(password, nonce))
        return connection.receive(), connection.receive()[0]

    with connect(broker) as connection:
        statement = connection.prepare(IDS)
        connection.run("SET time_zone = '+01:00'")
        connection.send(wire.RESET)
        connection.receive()
        assert connection.run("SELECT @@time_zone, DATABASE()") == [("+00:00", "shop")]
        assert error_number(lambda: connection.execute(statement)) == 1243
        connection.run("SET time_zone = '+01:00'")
        assert change_user(connection, b"bob", b"0ther") == (b"\1\3", 0)
        assert connection.run("SELECT @@time_zone, DATABASE()") == [("+00:00", "other")]
        assert error_number(lambda: change_user(connection, b"ann", b"0ther")) == 1045
        assert error_number(lambda: connection.run("SELECT 1")) in (2006, 2013)


def test_several_statements_run_only_if_asked_for_and_stop_at_an_error(broker):
    sql = "SET time_zone = '+03:00'; SELECT @@time_zone, ';'; SELECT missing; SET time_zone = '+04:00'"
    with connect(broker) as connection, connection.cursor() as cursor:
        assert connection.outcome(sql) == 1064
        connection.send(wire.SET_OPTION, b"\0\0")
        assert connection.until_eof() == []
        cursor.execute(sql)
        assert (cursor.nextset(), cursor.fetchall()) == (True, (("+03:00", ";"),))
        assert error_number(cursor.nextset) == 1054
        assert connection.run("SELECT @@time_zone") == [("+03:00",)]


@pytest.mark.parametrize("size", [15, 20, 100])
def test_a_cursor_gives_every_row_while_other_statements_run(broker, size):
    with connect(broker) as connection:
        statement, found = connection.prepare(IDS), []
        assert connection.execute(statement, cursor=True).rows == []
        while connection.status & wire.CURSOR_EXISTS:
            assert connection.run("SELECT count(*) FROM orders") == [(shop.ORDERS,)]
            found += connection.fetch(statement, size)
        assert connection.status & wire.LAST_ROW_SENT
        assert error_number(lambda: connection.fetch(statement, 1)) == 1421
        assert found == connection.binary(IDS).rows


def test_long_data_is_a_parameters_value_once(broker):
    with connect(broker) as connection:
        statement = connection.prepare("SELECT concat(?, ?)")
        for part in (b"lo", b"ng"):
            connection.send(wire.LONG_DATA, statement + b"\0\0" + part)
        assert connection.execute(statement, [(wire.STRING, b""), "!"]).rows == [b"\0\0\x05long!"]
        connection.send(wire.LONG_DATA, statement + b"\7\0x")
        assert error_number(lambda: connection.execute(statement, ["a", "b"])) == 1835
        assert connection.execute(statement, ["a", "b"]).rows == [b"\0\0\x02ab"]


def test_a_request_and_a_row_may_span_packets_up_to_the_limit(broker):
    with connect(broker, max_allowed_packet=1 << 30) as connection:
        [row] = connection.run("SELECT repeat('q', 9000000), repeat('r', 9000000) FROM orders WHERE id = 2")
        assert row == ("q" * 9000000, "r" * 9000000)
        assert connection.outcome(f"SELECT '{'x' * (17 << 20)}'") == 1104
        assert connection.outcome(f"SELECT '{'x' * (21 << 20)}'") in (1153, 2006, 2013)


def test_kill_stops_only_the_same_users_statement(cluster, broker):
    with connect(broker) as victim, connect(broker) as own, ThreadPoolExecutor() as pool:
        [[number]] = victim.run("SELECT CONNECTION_ID()")
        assert number == victim.thread_id()
        outcome = pool.submit(victim.outcome, SLEEP)
        wait_until(lambda: sleepers(cluster), "the statement to start")
        with connect(broker, user="bob", password="0ther") as stranger:
            assert stranger.outcome(f"KILL QUERY {number}") == 1095
        own.run(f"KILL QUERY {number}")
        assert outcome.result(10) == 1317
        wait_until(lambda: not sleepers(cluster), "the shard to stop")
        assert victim.run("SELECT 1") == [(1,)]
        own.run(f"KILL {number}")
        wait_until(lambda: victim.outcome("SELECT 1") in (2006, 2013), "the connection to close")


def test_hanging_up_or_a_time_limit_stops_the_statement(cluster, broker):
    with connect(broker) as connection:
        connection.run("SET max_execution_time = 200")
        assert connection.outcome(SLEEP) == (1969 if cluster.flavour == "mariadb" else 3024)
        wait_until(lambda: not sleepers(cluster), "the shard to stop")
    connection = connect(broker)
    connection.send(wire.QUERY, SLEEP)
    wait_until(lambda: sleepers(cluster), "the statement to start")
    connection._force_close()
    wait_until(lambda: not sleepers(cluster), "the shard to stop")


def test_bad_bytes_cost_only_their_own_connection(broker):
    rng = random.Random(0)

    def noise():
        return bytes(rng.choice([0, 1, 0xFF, rng.randrange(256)]) for _ in range(rng.randrange(60)))

    for _ in range(200):
        with socket.create_connection((HOST, broker.mysql_port), timeout=10) as peer, suppress(ConnectionError):
            peer.sendall(rng.choice([noise(), packet(1, b"\xff" * 32 + noise()), b"\xff\xff\xff\1"]))
            # The broker may have hung up already.
            with suppress(OSError):
                peer.shutdown(socket.SHUT_WR)
            while peer.recv(1024):
                pass
    for _ in range(60):
        connection = connect(broker)
        statement = connection.prepare("SELECT ?, ?")
        with suppress(pymysql.Error):
            command = rng.choice([wire.EXECUTE, wire.EXECUTE, wire.FETCH, wire.QUERY, rng.randrange(2, 24), 26, 99])
            connection.send(command, rng.choice([b"", statement + b"\0\1\0\0\0\0\1"]) + noise())
            connection.receive()
        connection._force_close()
    with connect(broker) as connection:
        assert len(connection.run(IDS)) == shop.ORDERS
    assert "panicked" not in broker.log()
