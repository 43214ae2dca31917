"""Real clients see the same through Riffle's PostgreSQL port as on one database with all the rows."""

from collections.abc import Iterator

import pytest

from harness import HOST, Postgres, Riffle

from .programs import HERE, ProgramFailed, run, run_java

SHARDS = 3
SECRET = "jdbc-test-secret"
ORDERS = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, created_at timestamptz NOT NULL, customer_id int, amount numeric(10, 2), weight float8,
        paid boolean, note varchar(20), due date, reference uuid, receipt bytea, details jsonb, items int[]);
    CREATE INDEX ON orders (created_at, id);
    INSERT INTO orders
    SELECT id, timestamptz '2024-01-01 UTC' + id * 7 % 500 * interval '61.000125 s', id % 37, id * 31 % 99999 * 0.01,
        id / 7.0, id % 2 = 0, CASE WHEN id % 5 > 0 THEN 'né ' || id END, date '2024-02-28' + id % 3,
        md5(id::text)::uuid, int4send(id), jsonb_build_object('n', id), ARRAY[id, NULL]
    FROM generate_series(1, 3000) id"""

# Each scenario, and the SQLSTATEs that it must meet. Two servers that failed alike would otherwise pass.
SCENARIOS = {
    "pages": [],
    "parameters": [],
    "groups": [],
    "streaming": [],
    "catalog": [],
    "session": [],
    "errors": ["42P01", "25006", "22012", "25P02"],
    "timeout": ["57014"],
}


@pytest.fixture(scope="module")
def server() -> Iterator[Postgres]:
    with Postgres() as server:
        server.create_database("whole").run(ORDERS)
        server.admin.run("ALTER DATABASE whole SET default_transaction_read_only = on")
        yield server


@pytest.fixture(scope="module")
def broker(server: Postgres) -> Iterator[Riffle]:
    shards = [server.create_database(f"shard_{index}") for index in range(SHARDS)]
    for index, shard in enumerate(shards):
        shard.run(f"{ORDERS} WHERE abs(hashint4(id)) % {SHARDS} = {index}")
    with Riffle.serve([shard.url for shard in shards], {"riffle.auth.token.app": SECRET}, pg_listen=True) as broker:
        yield broker


def observe(port: int | None, login: str, scenario: str) -> list[list[str]]:
    return run_java("jdbc", "JdbcScenario", f"jdbc:postgresql://{HOST}:{port}/{login}", scenario)


@pytest.mark.parametrize("protocol", ["extended", "simple"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_jdbc_sees_one_database(server: Postgres, broker: Riffle, scenario: str, protocol: str) -> None:
    expected = observe(server.port, f"whole?user=postgres&preferQueryMode={protocol}", scenario)
    assert [line[1] for line in expected if line[0] == "error"] == SCENARIOS[scenario]
    actual = observe(broker.pg_port, f"riffle?user=app&password={SECRET}&preferQueryMode={protocol}", scenario)
    assert actual == expected


def test_jdbc_is_refused_with_a_wrong_password(broker: Riffle) -> None:
    with pytest.raises(ProgramFailed, match=r"(?i)password|authentication"):
        observe(broker.pg_port, "riffle?user=app&password=wrong", "groups")


def test_sequelize_sees_one_database(server: Postgres, broker: Riffle) -> None:
    expected = run("node", HERE / "node/sequelize.js", server.url("whole"))
    assert expected[-1] == ["error", "25006"]
    assert run("node", HERE / "node/sequelize.js", broker.pg_url(f"app:{SECRET}")) == expected
