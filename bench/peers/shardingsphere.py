"""Apache ShardingSphere-JDBC, in the JVM of the application that uses it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import HOST

from ..cluster import Cluster
from ..java_peer import JavaPeer
from ..measure import Rows, TooSlow
from .pager import Case, Pager

WARM_UP_REQUESTS = 200


@contextmanager
def shardingsphere(jvm: JavaPeer, case: Case) -> Iterator[Pager]:
    def page(offset: int, fetch_size: int) -> Rows:
        rows: Rows = jvm.ask("query", fetch_size, case.query.page_sql(offset), timeout_s=case.limits.cap_s)
        return rows

    def pager(offset: int) -> float:
        if not jvm.is_running:  # It was stopped at the time limit, on a shallower page.
            raise TooSlow
        return case.measure(lambda at: page(at, case.fetch_size(offset)), offset)

    is_cold = not jvm.is_running
    with tempfile.TemporaryDirectory(prefix="riffle-shardingsphere-") as directory:
        config = Path(directory, "config.yaml")
        config.write_text(_config(case.cluster, has_customers=bool(case.query.join)))
        jvm.ask("open", config)
        for offset in range(WARM_UP_REQUESTS if is_cold and not case.cluster.is_distant else 0):
            page(offset * 20, 100)
        yield pager
        if jvm.is_running:
            jvm.ask("close")


def _config(cluster: Cluster, *, has_customers: bool) -> str:
    sources = {
        shard.name: {
            "dataSourceClassName": "com.zaxxer.hikari.HikariDataSource",
            "jdbcUrl": f"jdbc:postgresql://{HOST}:{cluster.port}/{shard.name}",
            "username": "postgres",
            "maximumPoolSize": 2,
        }
        for shard in cluster.shards
    }
    nodes = ",".join(f"{shard.name}.orders" for shard in cluster.shards)
    lines = [
        f"dataSources: {json.dumps(sources)}",
        "rules:",
        f"- !SHARDING {json.dumps({'tables': {'orders': {'actualDataNodes': nodes}}})}",
        *(["- !BROADCAST {tables: [customers]}"] if has_customers else []),
    ]
    return "\n".join(lines)
