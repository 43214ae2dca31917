"""`riffle check`, help and completions."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import HOST, free_port

from .command import riffle
from .shop import BY_TIME, run

COMMANDS = ["demo", "init", "serve", "proxy", "query", "check", "completions"]


def problems(*args):
    outcome = riffle("check", *args)
    found = [line for line in outcome.stdout.splitlines() if line.startswith("problem")]
    assert outcome.returncode == (1 if found else 0), outcome.stderr
    return "\n".join(found)


@pytest.mark.parametrize(
    "sql", [[], [BY_TIME], ["SELECT * FROM orders WHERE created_at > ? ORDER BY created_at LIMIT ?"]]
)
def test_check_passes_sound_shards(shop, sql):
    assert problems(*shop.flags, *sql) == ""


def test_check_finds_a_missing_index_a_bad_query_and_a_misspelt_table(shop):
    assert "CREATE INDEX" in problems(*shop.flags, "SELECT * FROM orders ORDER BY total")
    assert "totl" in problems(*shop.flags, "SELECT totl FROM orders")
    assert "ordres" in problems(*shop.flags, "--set=riffle.table.ordres.shardKey=id")
    assert "other.orders" in problems(*shop.flags, "--set=riffle.table.other.orders.shardKey=id")
    assert "no live pages" in problems(*shop.flags, "SELECT * FROM orders ORDER BY random()")


def test_check_puts_what_the_filter_fixes_first_in_an_index(shop):
    advice = problems(*shop.flags, "SELECT * FROM orders WHERE created_at = '2024' ORDER BY total")
    assert "(`created_at`, `total`" in advice


def test_check_warns_of_a_key_that_only_some_shards_have(own_shop):
    run(own_shop.paths["north"], "CREATE UNIQUE INDEX early ON orders (total, id)")
    outcome = riffle("check", *own_shop.flags)
    assert (outcome.returncode, "warning  orders has the unique key (total, id)" in outcome.stdout) == (0, True)


def test_check_judges_an_index_by_the_parameters_that_it_is_given(shop):
    sql = "SELECT * FROM orders WHERE total > ? ORDER BY total"
    assert "CREATE INDEX" in problems(*shop.flags, sql, "--param=5")
    outcome = riffle("check", *shop.flags, sql)
    assert (outcome.returncode, "--param" in outcome.stdout, "CREATE INDEX" in outcome.stdout) == (0, True, False)


def test_check_names_each_index_by_its_order(shop):
    advised = (problems(*shop.flags, f"SELECT * FROM orders ORDER BY {order}") for order in ("total", "total DESC"))
    assert len({advice.partition("CREATE INDEX")[2].split()[0] for advice in advised}) == 2


def test_check_finds_shards_that_differ(own_shop):
    run(own_shop.paths["north"], "ALTER TABLE orders ADD COLUMN coupon TEXT")
    run(own_shop.paths["west"], "DROP TABLE receipts")
    found = problems(*own_shop.flags)
    assert "coupon" in found
    assert "shard west has no table receipts" in found


def test_check_finds_a_shard_that_is_down():
    assert "shard far" in problems(f"--shard=far=postgres://app@{HOST}:{free_port()}/shop")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    outcome = riffle(command, "--help")
    assert (outcome.returncode, f"Usage: riffle {command}" in outcome.stdout) == (0, True)


def test_no_command_gives_the_usage_and_version_gives_one_line():
    outcome = riffle()
    assert (outcome.returncode, "riffle demo" in outcome.stderr) == (2, True)
    assert riffle("--version").stdout.split()[0] == "riffle"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "elvish", "powershell"])
def test_completions_know_every_command(shell):
    script = riffle("completions", shell).stdout
    assert [command for command in COMMANDS if command not in script] == []


def test_bash_completes_a_format():
    line = 'COMP_WORDS=(riffle query --format pa); COMP_CWORD=3; _riffle riffle pa --format; echo "${COMPREPLY[@]}"'
    script = f"{riffle('completions', 'bash').stdout}\n{line}"
    assert subprocess.check_output(["bash"], input=script, text=True) == "parquet\n"


def test_check_sums_up_a_large_fleet(tmp_path):
    for number in range(30):
        with closing(sqlite3.connect(tmp_path / f"{number}.db")) as file:
            file.execute(f"CREATE TABLE orders (id integer PRIMARY KEY{', note text' * (number > 1)})")
    checked = riffle("check", "--shard", f"t=sqlite:{tmp_path}/*.db")
    assert checked.returncode == 1
    assert checked.stdout.splitlines()[-1] == "problem  28 shards agree; 2 lack orders.note (t.0, t.1)"
