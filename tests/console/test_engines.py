"""Names, errors and pages on each engine."""

import pytest
from playwright.sync_api import expect

from harness import Riffle

from .shelf import urls, write

NAMES = ["order", "group", "a.b", "Mixed Case"]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def broker(engine, request, tmp_path_factory):
    def statements(shard):
        for place, name in enumerate(NAMES):
            table = f"`{name}`" if engine == "mariadb" else f'"{name}"'
            yield f"CREATE TABLE {table} (id int PRIMARY KEY)"
            yield f"INSERT INTO {table} VALUES ({2 * place + shard})"
        yield "CREATE TABLE sales (id int PRIMARY KEY, total int)"
        yield "INSERT INTO sales VALUES " + ", ".join(f"({sale}, 1)" for sale in range(1 + shard, 46, 2))

    if engine == "sqlite":
        paths = [tmp_path_factory.mktemp("names") / f"{shard}.db" for shard in range(2)]
        for shard, path in enumerate(paths):
            for statement in statements(shard):
                write(path, statement)
        shards = urls(paths)
    else:
        databases = [request.getfixturevalue(engine).create_database(f"names{shard}") for shard in range(2)]
        for shard, database in enumerate(databases):
            for statement in statements(shard):
                database.run(statement)
        shards = [database.url for database in databases]
    with Riffle.serve(shards) as broker:
        yield broker


def test_any_table_can_be_browsed_and_paged(console, engine):
    for place, name in enumerate(NAMES):
        console.button(f'Browse "{name}"' if engine == "postgres" else f"Browse {name}").click()
        console.expect_ids(2 * place, 2 * place + 1)
    console.button("Browse sales").click()
    console.button("Last page").click()
    console.expect_ids(41, 45)
    console.button("Previous page").click()
    console.expect_ids(31, 40)
    console.expect_row_numbers(31, 40)


def test_an_error_points_at_its_place_and_names_controls(console, engine):
    console.submit("SET timeoutMs = 60000; -- 🙂\nSELECT id, totl\nFROM sales LIMIT 5")
    expect(console.failure.locator("mark")).to_have_text("totl")
    if engine == "postgres":
        expect(console.failure).to_contain_text('Hint: Perhaps you meant to reference the column "sales.total"')
    console.button("Go to line 2, column 12").click()
    assert console.sql.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)") == "totl"

    console.submit(f"SELECT id FROM sales ORDER BY {'rand' if engine == 'mariadb' else 'random'}()")
    expect(console.failure).to_contain_text("choose Stored")
    console.submit("EXPLAIN SELECT 1")
    expect(console.failure).to_contain_text("press Explain")
