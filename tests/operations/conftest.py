from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import HOST, MariaDb, Postgres
from harness.certificates import Authority

from . import shop


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield shop.load(server)


@pytest.fixture(scope="package")
def mariadb():
    with MariaDb() as server:
        yield shop.load(server)


@pytest.fixture(params=["postgres", "mariadb"])
def server(request):
    """Each server in turn. It is started again if the test leaves it down."""
    server = request.getfixturevalue(request.param)
    yield server
    if not server.is_running:
        server.start()


@pytest.fixture(scope="package")
def sqlite_urls(tmp_path_factory):
    return shop.load_sqlite(tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="package")
def stranger(tmp_path_factory):
    """An authority that has signed no server's certificate."""
    return Authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture(scope="package")
def certificate(authority):
    """Valid for the loopback address, but not for the name `localhost`."""
    return authority.issue("server", f"IP:{HOST}")


@pytest.fixture
def background():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture
def file_store(tmp_path):
    """Settings that keep results in `tmp_path`."""
    return {"pinot.broker.pagination.protocol": "file", "pinot.broker.pagination.file.data.dir": tmp_path}
