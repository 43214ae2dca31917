"""Riffle logs in to a shard as other programs do, and ignores no option of a URL."""

import os
import subprocess

import pytest

from harness import HOST, MariaDb, Postgres, riffle_binary
from harness.postgres import Standby

PASSWORD = "p@ss/w#rd?%:, x"


@pytest.fixture(scope="module")
def guarded():
    with Postgres(hba=[f"host all app {HOST}/32 scram-sha-256"]) as server:
        server.admin.run(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        yield server


def answer(sql, url, home, **env):
    """The last line that `riffle query` prints, with its error if it fails."""
    settings = home / "riffle.properties"
    settings.write_text(f"riffle.shard.a={url}")
    command = [riffle_binary(), "query", sql, "--config", settings, "--format", "csv"]
    ended = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env={**os.environ, "HOME": str(home), **env}
    )
    assert "ss/w" not in ended.stderr
    return ended.stderr if ended.returncode else ended.stdout.split()[-1]


def test_a_password_comes_from_the_url_the_environment_or_the_file(guarded, tmp_path):
    def user(login, options="", **env):
        return answer("SELECT current_user", guarded.url("postgres", user=login) + options, tmp_path, **env)

    assert "password" in user("app")
    assert user("app", PGPASSWORD=PASSWORD) == "app"
    assert user("app:${SECRET}", SECRET=PASSWORD, PGPASSWORD="wrong") == "app"
    assert user("app", "?password=${SECRET}", SECRET=PASSWORD) == "app"
    assert user("app:${SECRET}", SECRET="p%40ss%2Fw%23rd%3F%25:,%20x") == "app"
    passfile, escaped = tmp_path / ".pgpass", PASSWORD.replace(":", "\\:")
    passfile.write_text(f"*:1:*:app:wrong\n{HOST}:{guarded.port}:*:app:{escaped}\n")
    passfile.chmod(0o644)
    assert "password" in user("app")
    passfile.chmod(0o600)
    assert user("app") == "app"


def test_the_url_overrules_pgsslmode(guarded, tmp_path):
    assert "TLS" in answer("SELECT 1", guarded.url("postgres"), tmp_path, PGSSLMODE="require")
    assert answer("SELECT 1", f"{guarded.url('postgres')}?sslmode=prefer", tmp_path, PGSSLMODE="require") == "1"


def test_target_session_attrs_choose_among_hosts(guarded, tmp_path):
    def port(hosts, target):
        listed = ",".join(f"{HOST}:{host.port}" for host in hosts)
        url = f"postgres://postgres@{listed}/postgres?target_session_attrs={target}"
        return answer("SELECT inet_server_port()", url, tmp_path)

    with Standby(guarded) as standby:
        for target in ("prefer-standby", "standby", "read-only"):
            assert port([guarded, standby], target) == str(standby.port)
        for target in ("primary", "read-write"):
            assert port([standby, guarded], target) == str(guarded.port)
    assert port([standby, guarded], "prefer-standby") == str(guarded.port)
    assert "target_session_attrs=standby" in port([guarded], "standby")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("sslaccept=strict", "ssl"),
        ("ssl=true", "ssl"),
        ("sslaccept=accept_invalid_certs", "ssl"),
        ("sslaccept=strict&ssl-mode=disabled", "disagree"),
        ("ssl-cipher=AES256-SHA", "sslcipher"),
        ("sslkey=client.key", "together"),
        ("verify_identity=true", "require_ssl"),
        ("charset=latin1", "utf8mb4"),
        ("pool_max=5", "riffle.pool.size"),
        ("connection_limit=5", "connection_limit"),
    ],
)
def test_no_option_of_a_mysql_url_is_ignored(mariadb, tmp_path, options, cause):
    assert cause in answer("SELECT 1", f"{mariadb.url('mysql')}?{options}", tmp_path).lower()


def test_mariadbs_ed25519_plugin(tmp_path):
    with MariaDb({"plugin-load-add": "auth_ed25519"}) as server:
        server.admin.run(f"CREATE USER app IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')")
        server.admin.run("GRANT SELECT ON mysql.* TO app")
        assert (
            answer("SELECT current_user()", server.url("mysql", user="app:${SECRET}"), tmp_path, SECRET=PASSWORD)
            == "app@%"
        )


def test_a_certificate_of_version_1_is_explained(tmp_path):
    for words in (
        "req -new -newkey rsa:2048 -noenc -keyout server.key -subj /CN=old -out server.csr",
        "x509 -req -in server.csr -signkey server.key -out server.crt",
    ):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    with Postgres(
        {"ssl": "on"}, files={name: (tmp_path / name).read_text() for name in ("server.crt", "server.key")}
    ) as server:
        assert "X.509 version 1" in answer("SELECT 1", server.url("postgres"), tmp_path)
