"""Clusters whose shards are schemas or numbered tables. The first server has two of the three."""

import re

from .cluster import SHARDS, Cluster

NUMBERED = ["customers", "orders", "items", "visits", "notes"]
VIEWS = re.compile(r"\b(large_orders|trimmed|sales)\b")
LAYOUTS = [
    ("postgres", "schemas"),
    ("mysql", "schemas"),
    *((engine, "numbered") for engine in ("sqlite", "postgres", "mysql")),
]


class Schema:
    """A PostgreSQL schema that stands where a database would."""

    def __init__(self, database, name):
        self._database, self._name = database, name
        database.run(f"CREATE SCHEMA {name}")

    def run(self, sql):
        self._database.run(f"SET search_path = {self._name}, public")
        try:
            return self._database.run(sql)
        finally:
            self._database.run("RESET search_path")


class NumberedTables:
    """The tables of one number. Only a server's first set has the replicated table, and none has the views."""

    def __init__(self, database, number):
        self._database, self._number = database, number

    def run(self, sql):
        is_repeated = self._number >= 2 and re.match(r"(CREATE TABLE|INSERT INTO) products", sql)
        if not is_repeated and not sql.startswith("CREATE VIEW"):
            self._database.run(re.sub(rf"\b({'|'.join(NUMBERED)})(_by_\w+)?\b", rf"\g<0>_{self._number:02}", sql))


class LogicalCluster(Cluster):
    """`names` are those of the shards, as `_shard` gives them. `prefix` is that of the databases' names."""

    def __init__(self, engine, open_database, layout, prefix):
        self.is_numbered = layout == "numbered"
        self.servers = [open_database(f"{prefix}_{name}") for name in "ab"]
        schemas = [f"{prefix}_tenant_{number}" for number in range(SHARDS)]
        if self.is_numbered:
            shards = [NumberedTables(self.servers[number % 2], number) for number in range(SHARDS)]
            self.settings = {f"riffle.table.{table}.tables": f"{table}_{{n}}" for table in NUMBERED}
            self.settings |= {f"riffle.table.{table}.tableGroup": "shop" for table in NUMBERED[:-1]}
        elif engine == "postgres":
            shards = [Schema(self.servers[number % 2], schema) for number, schema in enumerate(schemas)]
            self.settings = {"riffle.schemas": f"{prefix}_tenant_*"}
        else:
            shards = [open_database(schema) for schema in schemas]
            self.settings = {"riffle.schemas.a": f"{prefix}_tenant_*, !{schemas[1]}", "riffle.schemas.b": schemas[1]}
        self.names = [f"{'ab'[n % 2]}.{n if self.is_numbered else schemas[n]}" for n in range(SHARDS)]
        databases = iter([open_database(f"{prefix}_whole"), *shards])
        super().__init__(engine, lambda _: next(databases))

    @property
    def urls(self):
        return [f"{name}={server.url}" for name, server in zip("ab", self.servers, strict=True)]

    def can_read(self, sql):
        return not (self.is_numbered and VIEWS.search(sql))
