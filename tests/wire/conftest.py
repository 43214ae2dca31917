from pathlib import Path

import psycopg
import pytest

from harness import Postgres, Riffle

SHARDS = ("east", "north", "west")
LAYOUT = {"riffle.table.customers.replicated": True}


@pytest.fixture(scope="package")
def server():
    """The database `whole` has every row. The shards are copies of it, each with a third of them."""
    with Postgres() as server:
        whole = server.create_database("whole")
        whole.run(Path(__file__).with_name("shop.sql").read_text())
        whole.disconnect()
        for number, name in enumerate(SHARDS):
            shard = server.create_database(name, "TEMPLATE whole")
            for table in ("orders", "samples", "archive.orders"):
                shard.run(f"DELETE FROM {table} WHERE mod(id, {len(SHARDS)}) <> {number}")
            shard.run("VACUUM ANALYZE")
        yield server


@pytest.fixture(scope="package")
def serve(server):
    """Makes a broker with more settings."""
    urls = [f"{name}={server.url(name)}" for name in SHARDS]
    return lambda settings, **options: Riffle.serve(urls, {**LAYOUT, **settings}, pg_listen=True, **options)


@pytest.fixture(scope="package")
def broker(serve):
    # Every client then shares the same few connections, so whatever one left on them another would see.
    with serve({"riffle.pool.size": 2}) as broker:
        yield broker


@pytest.fixture(scope="package")
def urls(server, broker):
    """The broker's, and the unsharded database's."""
    return broker.pg_url(database="whole"), server.url("whole").replace("postgres:", "postgresql:", 1)


@pytest.fixture
def connection(broker):
    with psycopg.connect(broker.pg_url(), autocommit=True) as connection:
        yield connection


@pytest.fixture
def agree(urls):
    """Runs a scenario on a connection to each side, requires the same outcome, and gives it."""

    def outcome(url, scenario, options):
        with psycopg.connect(url, **{"autocommit": True, **options}) as connection:
            return scenario(connection)

    def agree(scenario, **options):
        sharded, whole = (outcome(url, scenario, options) for url in urls)
        assert sharded == whole
        return sharded

    return agree
