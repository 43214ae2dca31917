"""The database role is the boundary. These are the grants that docs/operations.md gives."""

import pytest

from harness import Postgres, Riffle, rows, wait_until

from .shop import ANSWER, ORDERS, SHARDS, SQL, failure, urls

WARNING = "use one that can only SELECT"
READER = "reader:reader-password"


@pytest.fixture
def reader_urls(server):
    if isinstance(server, Postgres):
        server.admin.run("CREATE ROLE reader LOGIN PASSWORD 'reader-password'")
        for shard in SHARDS:
            server.database(shard).run("GRANT SELECT ON orders TO reader")
        yield urls(server, user=READER)
        for shard in SHARDS:
            server.database(shard).run("DROP OWNED BY reader")
    else:
        server.admin.run("CREATE USER reader IDENTIFIED BY 'reader-password'")
        for shard in SHARDS:
            server.admin.run(f"GRANT SELECT ON {shard}.orders TO reader")
            server.admin.run(f"GRANT CREATE TEMPORARY TABLES ON {shard}.* TO reader")
        yield urls(server, user=READER)
    server.admin.run("DROP USER reader")


def test_a_privileged_role_is_warned_of(server):
    with Riffle.serve(urls(server)) as broker:
        wait_until(lambda: WARNING in broker.log(), "the warning")
        assert broker.log().count(WARNING) == 1


def test_a_role_that_only_reads_serves_every_shape(reader_urls):
    with Riffle.serve(reader_urls) as broker:
        client = broker.client
        for strategy in ("merge", "lookup-twice", "seek"):
            assert rows(client.page(SQL, offset=9000, numRows=5, strategy=strategy)) == ANSWER[9000:9005]
        groups = "SELECT score, count(*) FROM orders GROUP BY score ORDER BY score LIMIT 1"
        assert rows(client.sql(groups)) == [[0, sum(score == 0 for _, score, _ in ORDERS)]]
        gathered = "SELECT id, row_number() OVER (ORDER BY id DESC) FROM orders WHERE id < 3 ORDER BY id"
        assert rows(client.sql(gathered)) == [[0, 3], [1, 2], [2, 1]]
        assert "numbers" in failure(client.sql, "SELECT n FROM numbers")[2]
        assert WARNING not in broker.log()


def test_even_a_superuser_cannot_write(server):
    with Riffle.serve(urls(server)) as broker:
        for sql in (
            "DELETE FROM orders",
            "SELECT 1; DELETE FROM orders",
            "WITH gone AS (DELETE FROM orders RETURNING id) SELECT id FROM gone",
            "SELECT id INTO copied FROM orders",
            "SELECT id FROM orders FOR UPDATE",
        ):
            assert failure(broker.client.page, sql)[0] == 400, sql
        assert rows(broker.client.sql("SELECT count(*) FROM orders")) == [[len(ORDERS)]]
