from contextlib import ExitStack

import pytest

from harness import MariaDb, Postgres, Riffle

from . import helpdesk, shop
from .cluster import Cluster
from .logical import LogicalCluster
from .oracle import SqliteFile

ENGINES = ["sqlite", "postgres", "mysql"]
# An ANALYZE in the background is a commit, after which nothing is remembered.
POSTGRES_SETTINGS = {"jit": "off", "autovacuum": "off"}
# A strict mode would reject the zero dates.
MYSQL_SETTINGS = {"sql-mode": "NO_ENGINE_SUBSTITUTION"}
FUNCTIONS = {f"riffle.function.{name}.pure": True for name in ("doubled", "product_of")}


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0", help="the random queries' seeds: one, or a range such as 1-20")
    parser.addoption("--queries", type=int, default=60, help="random queries for each seed and engine")
    parser.addoption("--engine", choices=ENGINES, help="run only the tests that take this engine as a parameter")


def pytest_collection_modifyitems(config, items):
    if engine := config.getoption("engine", None):
        others = [
            item for item in items if not hasattr(item, "callspec") or item.callspec.params.get("engine") != engine
        ]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


def pytest_generate_tests(metafunc):
    if "query_seed" in metafunc.fixturenames:
        first, _, last = metafunc.config.getoption("seeds").partition("-")
        metafunc.parametrize("query_seed", range(int(first), int(last or first) + 1))


class PostgresWithLocale(Postgres):
    """Has libc's en_US.UTF-8, whether or not the machine does."""

    def prepare(self):
        super().prepare()
        self.run_tool(["localedef", "--inputfile=en_US", "--charmap=UTF-8", self.dir / "en_US.UTF-8"])
        self._env["LOCPATH"] = str(self.dir)


class Lab:
    """Starts each engine's cluster, and each broker, when a test first needs it."""

    def __init__(self, stack, directory):
        self._stack, self._directory = stack, directory
        self._makers, self._clusters, self._clients = {}, {}, {}

    def cluster(self, engine):
        if engine not in self._clusters:
            cluster = Cluster(engine, self._database_maker(engine))
            shop.load(cluster)
            self._clusters[engine] = cluster
        return self._clusters[engine]

    def empty_cluster(self, engine, name):
        """Has databases of its own on the same server, for what would disturb other tests. `name` must be new."""
        open_database = self._database_maker(engine)
        return Cluster(engine, lambda part: open_database(f"{name}_{part}"))

    def helpdesk(self, engine):
        if (engine, "helpdesk") not in self._clusters:
            self._clusters[engine, "helpdesk"] = helpdesk.load(self.empty_cluster(engine, "helpdesk"))
        return self._clusters[engine, "helpdesk"]

    def bare_client(self, urls, settings):
        """With none of the shop's declarations."""
        key = repr(("bare", urls, settings))
        if key not in self._clients:
            self._clients[key] = self._stack.enter_context(Riffle.serve(urls, settings)).client
        return self._clients[key]

    def database(self, engine, name):
        return self._database_maker(engine)(name)

    def logical_cluster(self, engine, layout, name=None):
        """The shop on logical shards. With a `name`, which must be new, it has no tables."""
        if name:
            return LogicalCluster(engine, self._database_maker(engine), layout, name)
        if (engine, layout) not in self._clusters:
            self._clusters[engine, layout] = self.logical_cluster(engine, layout, layout)
            shop.load(self._clusters[engine, layout])
        return self._clusters[engine, layout]

    def client(self, urls, settings=None):
        key = repr((urls, settings))
        if key not in self._clients:
            broker = Riffle.serve(urls, {**shop.SETTINGS, **FUNCTIONS, **(settings or {})})
            self._clients[key] = self._stack.enter_context(broker).client
        return self._clients[key]

    def _database_maker(self, engine):
        if engine == "sqlite":
            return lambda name: SqliteFile(self._directory / f"{name}.db")
        if engine not in self._makers:
            server = PostgresWithLocale(POSTGRES_SETTINGS) if engine == "postgres" else MariaDb(MYSQL_SETTINGS)
            self._makers[engine] = self._stack.enter_context(server).create_database
        return self._makers[engine]


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with ExitStack() as stack:
        yield Lab(stack, tmp_path_factory.mktemp("exact"))


@pytest.fixture(params=ENGINES)
def engine(request):
    """A test that is for some engines only gives its own values for this."""
    return request.param


@pytest.fixture
def cluster(lab, engine):
    return lab.cluster(engine)


@pytest.fixture
def desk(lab, engine):
    return lab.helpdesk(engine)


@pytest.fixture
def client(lab, cluster):
    return lab.client(cluster.urls)


@pytest.fixture
def frugal(lab, cluster):
    """Has room to gather only 25 rows."""
    return lab.client(cluster.urls, {"riffle.query.maxGatherRows": 25})
