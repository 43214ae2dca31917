"""A MariaDB Spider table whose partitions are the shards."""

from collections.abc import Iterator
from contextlib import contextmanager

import pymysql

from harness import HOST, MariaDb

from ..mariadb_data import ORDERS_DEFINITION
from ..measure import Rows, TooSlow
from .pager import Case, Pager

SERVER_SETTINGS = {"plugin-load-add": "ha_spider", "sort-buffer-size": "64M"}
# By default Spider asks every shard for all the rows up to the page. This makes it read in parts as it merges.
SESSION_SETTINGS = "spider_direct_order_limit = 0, spider_semi_split_read = 0"
STATEMENT_TIMEOUT = 1969
WARM_UP_REQUESTS = 5  # The first few also fetch the shards' statistics.


@contextmanager
def spider(case: Case) -> Iterator[Pager]:
    cluster = case.cluster
    with MariaDb(SERVER_SETTINGS) as server:
        front = server.create_database("front")
        partitions = []
        for index, shard in enumerate(cluster.shards):
            front.run(f"""CREATE SERVER {shard.name} FOREIGN DATA WRAPPER mysql
                OPTIONS (HOST '{HOST}', PORT {cluster.port}, DATABASE '{shard.name}', USER 'root')""")
            partitions.append(f"""PARTITION p{index} COMMENT 'srv "{shard.name}", table "orders"'""")
        # Reads never route by the partition key, so it need not be the real placement.
        front.run(
            f"CREATE TABLE orders ({ORDERS_DEFINITION}) ENGINE Spider PARTITION BY HASH (id) ({','.join(partitions)})"
        )
        front.run(f"SET {SESSION_SETTINGS}, max_statement_time = {case.limits.cap_s}")

        def page(offset: int) -> Rows:
            try:
                return front.run(case.query.page_sql(offset))
            except pymysql.OperationalError as error:
                if error.args[0] == STATEMENT_TIMEOUT:
                    raise TooSlow from error
                raise

        def pager(offset: int) -> float:
            part = case.share(offset)
            front.run(f"SET spider_split_read = {part}, spider_quick_page_size = {part}")
            return case.measure(page, offset)

        for _ in range(WARM_UP_REQUESTS):
            page(0)
        yield pager
        server.kill()
