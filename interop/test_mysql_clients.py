"""Real clients see the same through Riffle's MySQL port as on one database with all the rows."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import pytest

from harness import HOST, Database, MariaDb, Riffle

from .programs import GO_PROGRAM, HERE, MYSQL_PROGRAM, ProgramFailed, mysql_server_directory, run, run_java

Lines = list[list[str]]

SHARDS = 3
SECRETS = {"app": "app-secret", "other": "other-secret"}
SCHEMA = [
    "CREATE TABLE customers (id int PRIMARY KEY)",
    """CREATE TABLE orders (
        id bigint PRIMARY KEY, created_at datetime(6) NOT NULL, seen_at timestamp NULL, customer_id int,
        amount decimal(10, 2), weight double, paid boolean DEFAULT false, note varchar(20), due date, took time,
        size enum('s', 'l'), receipt varbinary(8), details json,
        KEY by_time (created_at, id), CONSTRAINT placed_by FOREIGN KEY (customer_id) REFERENCES customers (id))""",
]
NUMBERS = """WITH RECURSIVE few (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM few WHERE n < 99),
    numbers (id) AS (SELECT a.n * 100 + b.n + 1 FROM few a, few b WHERE a.n < 30)"""
ROWS = [
    f"INSERT INTO customers {NUMBERS} SELECT DISTINCT id % 37 FROM numbers",
    f"""INSERT INTO orders {NUMBERS}
    SELECT id, timestamp '2024-01-01 00:00:00' + INTERVAL id * 7 % 500 * 61000125 MICROSECOND,
        from_unixtime(1700000000 + id), id % 37, id * 31 % 99999 * 0.01, id / 7e0, id % 2,
        IF(id % 5, concat('né ', id), NULL), date '2024-02-28' + INTERVAL id % 3 DAY, sec_to_time(id), 1 + id % 2,
        unhex(hex(id * 85)), json_object('n', id)
    FROM numbers""",
]


def program(path: object, port: int, secret: str) -> Lines:
    login = [f"--host={HOST}", f"--port={port}", "--user=app", f"--password={secret}", "--database=shop"]
    options = ["--no-defaults", "--default-character-set=utf8mb4", "--table", "--binary-as-hex"]
    return run(path, *options, *login, stdin=(HERE / "sql/session.sql").read_text())


def jdbc(scheme: str, options: str, port: int, secret: str) -> Lines:
    url = f"jdbc:{scheme}://{HOST}:{port}/shop?allowPublicKeyRetrieval=true&{options}"
    return run_java("mysql-jdbc", "MysqlJdbc", url, secret)


def go(options: str, port: int, secret: str) -> Lines:
    return run(GO_PROGRAM, f"app:{secret}@tcp({HOST}:{port})/shop?parseTime=true&{options}")


def node(port: int, secret: str) -> Lines:
    return run("node", HERE / "node/mysql2.js", f"mysql://app:{secret}@{HOST}:{port}/shop")


def rails(options: str, port: int, secret: str) -> Lines:
    return run("ruby", HERE / "ruby/rails.rb", f"mysql2://app:{secret}@{HOST}:{port}/shop?encoding=utf8mb4&{options}")


def django(port: int, secret: str) -> Lines:
    return run(sys.executable, HERE / "python/django_client.py", HOST, port, secret)


# Each client, and the errors that it must meet. Two servers that failed alike would otherwise pass.
REFUSALS = ["1146", "1792"]
CLIENTS: dict[str, tuple[Callable[[int, str], Lines], list[str]]] = {
    "mysql-program": (partial(program, MYSQL_PROGRAM), []),
    "mariadb-program": (partial(program, "mariadb"), []),
    "connector-j": (partial(jdbc, "mysql", ""), ["timeout", *REFUSALS]),
    "connector-j-prepared": (partial(jdbc, "mysql", "useServerPrepStmts=true"), ["timeout", *REFUSALS]),
    "connector-j-cursors": (partial(jdbc, "mysql", "useCursorFetch=true"), ["timeout", *REFUSALS]),
    "mariadb-j": (partial(jdbc, "mariadb", ""), ["timeout", *REFUSALS]),
    "mariadb-j-prepared": (partial(jdbc, "mariadb", "useServerPrepStmts=true"), ["timeout", *REFUSALS]),
    "go": (partial(go, ""), ["timeout", *REFUSALS]),
    "go-interpolated": (partial(go, "interpolateParams=true"), ["timeout", *REFUSALS]),
    "node": (node, REFUSALS),
    "rails": (partial(rails, ""), REFUSALS),
    "rails-prepared": (partial(rails, "prepared_statements=true"), REFUSALS),
    "django": (django, REFUSALS),
}


def load(database: Database, condition: str) -> None:
    for statement in [*SCHEMA, *ROWS[:-1], f"{ROWS[-1]} WHERE {condition}"]:
        database.run(statement)


@pytest.fixture(scope="module", params=["on-mariadb", "on-mysql"])
def ports(request: pytest.FixtureRequest) -> Iterator[tuple[int, int]]:
    """That of the whole database, and Riffle's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MYSQL_BIN", mysql_server_directory() if request.param == "on-mysql" else "")
        server = MariaDb()
    with server:
        load(server.create_database("shop"), "true")
        for index in range(SHARDS):
            load(server.create_database(f"shard_{index}"), f"crc32(id) % {SHARDS} = {index}")
        # Riffle may not read `shop`, so a query that reached the server under that name could not pass.
        for user, secret in {**SECRETS, "riffle": "riffle-secret"}.items():
            server.admin.run(f"CREATE USER {user}@'{HOST}' IDENTIFIED BY '{secret}'")
            server.admin.run(f"GRANT ALL ON `{'shard_%' if user == 'riffle' else 'shop'}`.* TO {user}@'{HOST}'")
        # The whole database then refuses a write with the same error as Riffle.
        read_only = "transaction_read_only" if request.param == "on-mysql" else "tx_read_only"
        server.admin.run("SET GLOBAL init_connect = %s", [f"SET {read_only} = user() NOT LIKE 'riffle@%'"])
        shards = [server.url(f"shard_{index}", user="riffle:riffle-secret") for index in range(SHARDS)]
        settings = {f"riffle.auth.token.{user}": secret for user, secret in SECRETS.items()}
        with Riffle.serve(shards, {**settings, "riffle.table.customers.replicated": True}, mysql_listen=True) as broker:
            assert broker.mysql_port
            yield server.port, broker.mysql_port


@pytest.mark.parametrize("client", CLIENTS)
def test_the_client_sees_one_database(ports: tuple[int, int], client: str) -> None:
    observe, errors = CLIENTS[client]
    # Riffle does not list this database, which describes one server.
    expected = [line for line in observe(ports[0], SECRETS["app"]) if line != ["performance_schema"]]
    assert [line[1] for line in expected if line[0] == "error"] == errors
    assert "3000" in str(expected)
    if client in ("connector-j-prepared", "connector-j-cursors"):
        # docs/clients.md gives this difference.
        expected[expected.index(["error", "timeout"])] = ["error", "1317"]
    assert observe(ports[1], SECRETS["app"]) == expected


@pytest.mark.parametrize("client", [name for name in CLIENTS if not name.endswith(("prepared", "cursors", "lated"))])
def test_a_wrong_password_is_refused(ports: tuple[int, int], client: str) -> None:
    with pytest.raises(ProgramFailed, match=r"Access denied|error connecting with your username"):
        CLIENTS[client][0](ports[1], "wrong")
