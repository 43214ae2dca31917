from contextlib import ExitStack

import pytest

from harness import Riffle, rows

from .shop import ORDERS, Shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Shared, so no test may write to it."""
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def own_shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture(scope="session")
def broker(shop):
    with Riffle.serve(shop.shards) as broker:
        yield broker


@pytest.fixture
def api(broker):
    """A client of the shared broker, which must still be serving whatever the test sent it."""
    yield broker.client
    assert rows(broker.client.sql("SELECT count(*) FROM orders")) == [[ORDERS]]
    assert "panicked" not in broker.log()


@pytest.fixture
def serve():
    """Starts brokers of the test's own, with the arguments of `Riffle.serve`."""
    with ExitStack() as brokers:
        yield lambda *args, **options: brokers.enter_context(Riffle.serve(*args, **options))
