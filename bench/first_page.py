"""A first page from MySQL shards, by Riffle and by Vitess. They are close, so they are timed in turn."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from harness import Riffle, rows

from .measure import Rows, medians_in_turn_ms
from .peers.pager import Case
from .peers.riffle import after_writes
from .peers.vitess import KEYSPACE, Vtcombo
from .report import Figure

ON_PORT = "Riffle, on the wire port"
SAMPLES = 501


def measure(case: Case, *, with_vitess: bool) -> dict[str, Figure]:
    """Vitess reaches the shards by the server's socket, and so does Riffle but for its last column."""
    server, sql = case.cluster.server, case.query.page_sql(0)
    by_socket = [f"{url}?ssl-mode=disabled&socket={server.dir / 'socket'}" for url in case.cluster.urls()]
    with ExitStack() as stack:

        def on_port(port: int | None, database: str) -> Callable[[], Rows]:
            cursor = stack.enter_context(closing(server.connect(database, port=port))).cursor()

            def page() -> Rows:
                cursor.execute(sql)
                return list(cursor.fetchall())

            return page

        def broker(urls: list[str]) -> Riffle:
            return stack.enter_context(Riffle.serve(urls, mysql_listen=True))

        requests: dict[str, Callable[[], Rows]] = {
            ON_PORT: on_port(broker(by_socket).mysql_port, "riffle"),
            "By HTTP": partial(lambda client: rows(client.sql(sql)), broker(by_socket).client),
            "On the port, with TLS to the shards": on_port(broker(case.cluster.urls()).mysql_port, "riffle"),
        }
        if with_vitess:
            vitess = stack.enter_context(Vtcombo(case.cluster))
            stack.callback(vitess.kill)
            requests["Vitess"] = on_port(vitess.port, KEYSPACE)
        trials = {name: after_writes(case, request, case.reference.page(0)) for name, request in requests.items()}
        return {name: Figure(ms) for name, ms in medians_in_turn_ms(trials, SAMPLES).items()}
