"""TLS on the listener, and to the shards in each spelling of their URLs."""

import http.client
import ssl
import subprocess

import pytest

from harness import HOST, Client, MariaDb, Postgres, Riffle, riffle_binary

from .shop import assert_serves

ENCRYPTED, PLAIN, REFUSED = "encrypted", "plain", "refused"


@pytest.fixture(scope="module")
def tls_postgres(authority, certificate):
    files = {**certificate.server_files(), "root.crt": authority.cert_file.read_text()}
    hba = [f"hostssl all holder {HOST}/32 cert"]
    with Postgres({"ssl": "on", "ssl_ca_file": "root.crt"}, hba=hba, files=files) as server:
        server.admin.run("CREATE ROLE holder LOGIN")
        yield server


@pytest.fixture(scope="module")
def tls_mariadb(authority, certificate):
    files = {**certificate.server_files(), "root.crt": authority.cert_file.read_text()}
    with MariaDb(
        {"ssl-cert": "../server.crt", "ssl-key": "../server.key", "ssl-ca": "../root.crt"}, files=files
    ) as server:
        server.admin.run("CREATE USER holder REQUIRE X509")
        server.admin.run("GRANT SELECT ON mysql.* TO holder")
        yield server


def connection_to(url, *arguments):
    """How `riffle query` gets on with a shard, in the shard's own opinion."""
    sql = (
        "SELECT count(*) FROM pg_stat_ssl WHERE ssl AND pid = pg_backend_pid()"
        if url.startswith("postgres")
        else "SELECT count(*) FROM information_schema.session_status "
        "WHERE variable_name = 'SSL_CIPHER' AND variable_value <> ''"
    )
    command = [riffle_binary(), "query", sql, "--shard", url, "--format", "csv", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if ended.returncode == 0:
        return {"0": PLAIN, "1": ENCRYPTED}[ended.stdout.split()[-1]]
    assert any(word in ended.stderr.lower() for word in ("certificate", "tls", "ssl", "access denied")), ended.stderr
    return REFUSED


def test_the_listener_speaks_only_tls(sqlite_urls, authority, stranger, certificate):
    with Riffle.serve(sqlite_urls, certificate.riffle_settings(), tls=authority.client_context()) as broker:
        with Client(broker.port) as plain, pytest.raises((OSError, http.client.HTTPException)):
            plain.request("GET", "/health")
        with Client(broker.port, tls=stranger.client_context()) as wary, pytest.raises(ssl.SSLCertVerificationError):
            wary.request("GET", "/health")
        assert_serves(broker.client)


@pytest.mark.parametrize(
    ("host", "options", "wanted"),
    [
        (HOST, "", ENCRYPTED),
        (HOST, "sslmode=disable", PLAIN),
        (HOST, "sslmode=allow", ENCRYPTED),
        (HOST, "sslmode=prefer", ENCRYPTED),
        (HOST, "sslmode=require", ENCRYPTED),
        (HOST, "sslmode=require&sslrootcert={stranger}", REFUSED),
        ("localhost", "sslmode=verify-ca&sslrootcert={trusted}", ENCRYPTED),
        (HOST, "sslmode=verify-ca&sslrootcert={stranger}", REFUSED),
        (HOST, "sslmode=verify-full&sslrootcert={trusted}", ENCRYPTED),
        ("localhost", "sslmode=verify-full&sslrootcert={trusted}", REFUSED),
        (HOST, "sslmode=verify-full", REFUSED),
        (HOST, "sslrootcert=system", REFUSED),
        (HOST, "sslmode=verify", REFUSED),
    ],
)
def test_postgres_modes(tls_postgres, authority, stranger, host, options, wanted):
    options = options.format(trusted=authority.cert_file, stranger=stranger.cert_file)
    assert connection_to(f"{tls_postgres.url('postgres').replace(HOST, host)}?{options}") == wanted


@pytest.mark.parametrize(
    ("host", "options", "wanted"),
    [
        (HOST, "", ENCRYPTED),
        (HOST, "ssl-mode=DISABLED", PLAIN),
        (HOST, "sslmode=disable", PLAIN),
        (HOST, "ssl-mode=PREFERRED", ENCRYPTED),
        (HOST, "sslMode=REQUIRED", ENCRYPTED),
        (HOST, "ssl-mode=REQUIRED&ssl-ca={stranger}", REFUSED),
        (HOST, "ssl_ca={stranger}", REFUSED),
        (HOST, "ssl-mode=VERIFY_CA&ssl-ca={trusted}", ENCRYPTED),
        # Stricter than MySQL's own client, because the driver cannot check the issuer alone.
        ("localhost", "ssl-mode=VERIFY_CA&ssl-ca={trusted}", REFUSED),
        (HOST, "ssl-mode=VERIFY_CA&ssl-ca={stranger}", REFUSED),
        (HOST, "ssl-mode=VERIFY_IDENTITY&ssl-ca={trusted}", ENCRYPTED),
        (HOST, "sslmode=verify-full&sslrootcert={trusted}", ENCRYPTED),
        ("localhost", "ssl-mode=VERIFY_IDENTITY&ssl-ca={trusted}", REFUSED),
        (HOST, "ssl-mode=VERIFY_IDENTITY", REFUSED),
        (HOST, "ssl-mode=verify", REFUSED),
        (HOST, "sslaccept=strict", REFUSED),
        (HOST, "sslaccept=strict&sslcert={trusted}", ENCRYPTED),
        (HOST, "sslaccept=accept_invalid_certs", ENCRYPTED),
    ],
)
def test_mariadb_modes(tls_mariadb, authority, stranger, host, options, wanted):
    options = options.format(trusted=authority.cert_file, stranger=stranger.cert_file)
    assert connection_to(f"{tls_mariadb.url('mysql').replace(HOST, host)}?{options}") == wanted


def test_a_server_without_tls_is_used_only_if_tls_is_optional(server):
    url = server.url(server.admin_database)
    assert connection_to(f"{url}?sslmode=prefer") == PLAIN
    assert connection_to(f"{url}?sslmode=require") == REFUSED


@pytest.mark.parametrize("engine", ["tls_postgres", "tls_mariadb"])
def test_the_ca_setting_and_a_client_certificate(request, authority, engine):
    server, identity = request.getfixturevalue(engine), authority.issue("holder", "DNS:holder.test")
    url = f"{server.url(server.admin_database, user='holder')}?sslmode=verify-full"
    trust = ["--set", f"riffle.tls.caFile={authority.cert_file}"]
    assert connection_to(url, *trust) == REFUSED
    assert connection_to(f"{url}&sslcert={identity.cert_file}&sslkey={identity.key_file}", *trust) == ENCRYPTED
