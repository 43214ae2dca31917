"""A PostgreSQL table whose partitions are the shards."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from harness import HOST, Database

from ..measure import Rows, TooSlow
from ..postgres_data import ORDERS_DEFINITION, create_customers, drop_database
from .pager import Case, Pager


@contextmanager
def postgres_fdw(case: Case) -> Iterator[Pager]:
    server = case.cluster.server
    front = server.create_database("front")
    try:
        yield _pager(front, case)
    finally:
        drop_database(front, server.admin)


def _pager(front: Database, case: Case) -> Pager:
    cluster = case.cluster
    # Reads never route by the partition key, so it need not be the real placement.
    front.run(f"CREATE EXTENSION postgres_fdw; CREATE TABLE orders ({ORDERS_DEFINITION}) PARTITION BY LIST (id)")
    for index, shard in enumerate(cluster.shards):
        front.run(f"""
            CREATE SERVER {shard.name} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{HOST}', port '{cluster.port}', dbname '{shard.name}', parallel_commit 'on');
            CREATE USER MAPPING FOR CURRENT_USER SERVER {shard.name} OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE {shard.name} PARTITION OF orders FOR VALUES IN ({index})
                SERVER {shard.name} OPTIONS (table_name 'orders', fetch_size '100')""")
    if case.query.join:
        create_customers(front)
    # With no local sort it merges the shards' index scans, and needs no round trips for estimates.
    front.run(f"SET enable_sort = off; SET statement_timeout = {case.limits.cap_s * 1000:.0f}")

    def page(offset: int) -> Rows:
        try:
            return front.run(case.query.page_sql(offset))
        except psycopg.errors.QueryCanceled as error:
            raise TooSlow from error

    def pager(offset: int) -> float:
        for shard in cluster.shards:
            front.run(f"ALTER FOREIGN TABLE {shard.name} OPTIONS (SET fetch_size '{case.fetch_size(offset)}')")
        return case.measure(page, offset)

    return pager
