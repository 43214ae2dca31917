"""An error's position is in the user's own SQL, on every engine, or is absent."""

import sqlite3
from contextlib import closing

import pytest

from harness import MariaDb, Postgres, Riffle

TABLES = [f"CREATE TABLE {name} (id int PRIMARY KEY, total int)" for name in ("sales", "part_0", "part_1")]
NUMBERED = {"riffle.table.part.tables": "part_{n}"}
LONG_TAIL = " OR id = 1" * 20

# The brackets mark the place.
MISTAKES = [
    "SELECT «totl» FROM sales",
    "\ufeffSET timeoutMs = 60000; /* é🙂 totl */\nSELECT 'é totl', id\nFROM sales WHERE «totl» > 1 LIMIT 5 OFFSET 2;",
    "SELECT «s.totl» FROM sales s",
    "SELECT id FROM «nowhere» ORDER BY id",
    "SELECT id FROM sales WHERE id = 1 «FROM» sales",
    f"SELECT 'é', id FROM sales WHERE id = 1 «FROM» sales{LONG_TAIL}",
    "SELECT id FROM sales WHERE id =«»",
    "SELECT id FROM sales WHERE id > $2 AND id < $1 AND «totl» = 1",
    "SELECT id FROM part WHERE «totl» = 1",
    "SELECT 'é', «»'unclosed FROM sales",
]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "postgres without an encoding", "mariadb"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def client(engine, tmp_path_factory):
    if engine == "sqlite":
        path = tmp_path_factory.mktemp("mistakes") / "shard.db"
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(";".join(TABLES))
        with Riffle.serve([f"sqlite:{path}"], NUMBERED) as broker:
            yield broker.client
        return
    with MariaDb() if engine == "mariadb" else Postgres() as server:
        options = "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0" if "encoding" in engine else ""
        database = server.create_database("shard", options)
        for statement in TABLES:
            database.run(statement)
        with Riffle.serve([database.url], NUMBERED) as broker:
            yield broker.client


def exception_of(client, sql):
    params = [1] * (sql.count("$") + sql.count("?"))
    [exception] = client.request("POST", "/query/page", {"sql": sql, "params": params}).json()["exceptions"]
    return exception


@pytest.mark.parametrize("marked", MISTAKES)
def test_the_position_is_the_mistakes(client, engine, marked):
    if engine == "mariadb":
        marked = marked.replace("$1", "?").replace("$2", "?")
    start, end = marked.index("«"), marked.index("»") - 1
    exception = exception_of(client, marked.replace("«", "").replace("»", ""))
    assert exception.get("position") == {"offset": start, "length": end - start}, exception


def test_no_position_is_guessed(client, engine):
    sql = "SELECT id AS totl FROM sales s WHERE EXISTS (SELECT 1 FROM sales) AND id IN (SELECT x.totl FROM sales x)"
    assert exception_of(client, sql)["position"]["offset"] == sql.index("x.totl")
    twice = "SELECT totl FROM (SELECT totl FROM sales) inner_sales"
    position = exception_of(client, twice).get("position")
    assert position == (None if engine == "mariadb" else {"offset": twice.rindex("totl"), "length": 4})
    assert "position" not in exception_of(client, "DELETE FROM sales")


def test_a_hint_is_given_apart_and_stays_in_the_message(client, engine):
    exception = exception_of(client, "SELECT totl FROM sales")
    assert ("hint" in exception) == engine.startswith("postgres")
    assert exception["message"].endswith(exception.get("hint", ""))
