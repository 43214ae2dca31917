"""`riffle init` and `riffle check --data`."""

import subprocess

import pytest

from harness import riffle_binary

from . import helpdesk
from .cluster import assert_exact
from .logical import LAYOUTS

TRUE = helpdesk.KEYS | {
    "riffle.keys.global": True,
    "riffle.table.tickets.parent": "assignee_id:users.id",
    "riffle.table.tickets.references": "agent_id:agents.id",
}


def run(command, urls, *flags, settings=None):
    pairs = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    shards = [f"--shard={url}" for url in urls]
    return subprocess.run(
        [riffle_binary(), command, *flags, *shards, *pairs], capture_output=True, text=True, timeout=120
    )


def proposed(urls, *flags):
    """The declarations, and the guesses."""
    made = run("init", urls, *flags)
    assert made.returncode == 0, made.stderr
    lines = [
        line for line in made.stdout.splitlines() if line.startswith(("riffle.", "#riffle.")) and ".shard." not in line
    ]
    return (dict(line.lstrip("#").split("=", 1) for line in lines if line.startswith(start)) for start in ("r", "#"))


def test_init_writes_what_the_rows_prove(desk):
    declared, guesses = proposed(desk.urls)
    assert declared == {
        **{key: str(value).lower() for key, value in helpdesk.KEYS.items()},
        "riffle.table.tickets.parent": "author_id:users.id, assignee_id:users.id",
        "riffle.keys.global": "true",
    }
    assert guesses["riffle.table.tickets.references"] == "agent_id:agents.id"
    sampled, guesses = proposed(desk.urls, "--sample")
    assert not sampled
    assert declared.items() <= guesses.items()


@pytest.mark.parametrize(("engine", "layout"), LAYOUTS)
def test_init_finds_logical_shards(lab, engine, layout):
    cluster = lab.logical_cluster(engine, layout)
    # Those of MySQL share a server with every other test's.
    if (engine, layout) == ("mysql", "schemas"):
        made = run("init", cluster.urls, settings=cluster.settings).stdout
        assert "riffle.schemas.b=" in made
        assert "riffle.table.orders.shardKey=customer_id" in made
        return
    declared, _ = proposed(cluster.urls)
    assert declared.get("riffle.schemas") == cluster.settings.get("riffle.schemas")
    assert declared.get("riffle.table.orders.tables") == cluster.settings.get("riffle.table.orders.tables")
    sql = """SELECT i.id, c.name FROM items i JOIN orders o ON o.id = i.order_id
        JOIN customers c ON c.id = o.customer_id ORDER BY i.id"""
    assert assert_exact(cluster, lab.bare_client(cluster.urls, declared), sql)["shape"] == "rows"


def test_init_finds_a_tenant_column_with_no_table(lab, engine):
    cluster = lab.empty_cluster(engine, "rootless")
    for table in ("posts", "likes"):
        cluster.run(f"CREATE TABLE {table} (id int PRIMARY KEY, tenant_id varchar(9) NOT NULL, other_id int)")
        cluster.insert(table, ((key % 7, f"{key}, 't{key % 7}', {key % 5}") for key in range(60)))
    declared, _ = proposed(cluster.urls)
    assert [declared[f"riffle.table.{table}.shardKey"] for table in ("posts", "likes")] == ["tenant_id"] * 2


def test_init_finds_a_key_of_several_columns_and_doubts_a_lone_one(lab, engine):
    cluster = lab.empty_cluster(engine, "composite")
    cluster.run(
        "CREATE TABLE models (space int, name varchar(9), PRIMARY KEY (space, name))",
        "CREATE TABLE versions (space int, name varchar(9), n int, PRIMARY KEY (space, name, n))",
        "CREATE TABLE inputs (id int PRIMARY KEY, source_id int)",
        "CREATE TABLE unused (id int PRIMARY KEY)",
    )
    cluster.insert("models", ((key, f"0, 'm{key}'") for key in range(9)))
    cluster.insert("versions", ((key % 9, f"0, 'm{key % 9}', {key}") for key in range(60)))
    cluster.insert("inputs", ((key % 6, f"{key}, {key % 6}") for key in range(60)))
    declared, guesses = proposed(cluster.urls)
    assert declared == {f"riffle.table.{table}.shardKey": "name" for table in ("models", "versions")}
    assert {"riffle.table.inputs.shardKey", "riffle.table.unused.replicated"} <= guesses.keys()


@pytest.mark.parametrize("flag", ["--data", "--sample"])
def test_true_declarations_pass(desk, flag):
    checked = run("check", desk.urls, flag, settings=TRUE)
    assert checked.returncode == 0, checked.stdout
    assert "each tickets.agent_id has exactly one agents.id" in checked.stdout


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("teams.replicated", True, "teams is the same on every shard: some shard lacks, or differs in, 0 ("),
        ("agents.shardKey", "region", "agents.region"),
        ("agents.shardKey", "id", "several have 1 (accounts on"),
        ("tickets.parent", "agent_id:agents.id", "each tickets.agent_id is on the shard of its one agents.id: see"),
        ("tickets.references", "opened:agents.id", "exactly one agents.id: see 600 ("),
        ("tickets.references", "opened:agents.region", "exactly one agents.region: see 0 ("),
        ("tickets.references", "nothing:agents.id", "tickets.nothing, but there is no such column"),
    ],
)
def test_a_false_declaration_is_named_with_values(desk, key, value, said):
    checked = run("check", desk.urls, "--data", settings=TRUE | {f"riffle.table.{key}": value})
    assert checked.returncode == 1
    assert any(line.startswith("problem") and said in line for line in checked.stdout.splitlines()), checked.stdout


def test_keys_that_repeat_are_a_warning_unless_they_are_declared_global(desk):
    warned = run("check", desk.urls, "--data")
    assert warned.returncode == 0
    assert "warning  the primary key of plans repeats across shards: 0 (" in warned.stdout
    assert run("check", desk.urls, "--data", settings={"riffle.keys.global": True}).returncode == 1


def test_values_are_compared_as_their_columns_do(lab, engine):
    cluster = lab.empty_cluster(engine, "caseless")
    if engine == "postgres":
        cluster.run("CREATE EXTENSION citext")
    word = {"postgres": "citext", "mysql": "varchar(9) COLLATE utf8mb4_general_ci", "sqlite": "text COLLATE NOCASE"}
    cluster.run(f"CREATE TABLE sites (name {word[engine]})", "CREATE TABLE rates (id int PRIMARY KEY, rate int)")
    cluster.insert("sites", enumerate(["'acme'", "'b'", "'ACME'"]))
    for shard, rate in zip(cluster.shards, [5, 5, 6], strict=True):
        shard.run(f"INSERT INTO rates VALUES (1, 1), (2, {rate})")
    settings = {"riffle.table.sites.shardKey": "name", "riffle.table.rates.replicated": True}
    said = run("check", cluster.urls, "--data", settings=settings).stdout.lower()
    assert "several have acme (" in said
    assert "differs in, 2 (" in said
