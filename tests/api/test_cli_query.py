"""`riffle query`: its formats, its output files and its exit statuses."""

import signal
import subprocess

import pytest

from harness import HOST, free_port, riffle_binary, wait_until

from .command import riffle, riffle_on_terminal
from .files import FORMATS, order_records, read_records
from .shop import BY_TIME, ENDLESS, FAILING_LATE, STALLING, counting


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize(("flag", "end"), [("--rows=20", 120), ("--all", None)])
def test_each_format_by_flag_and_by_extension(shop, tmp_path, format_, flag, end):
    query = ["query", BY_TIME, *shop.flags, "--offset=100", flag]
    piped = subprocess.check_output([riffle_binary(), *query, "--format", format_])
    path = tmp_path / f"orders.{format_}"
    outcome = riffle(*query, "--output", path)
    assert (outcome.returncode, outcome.stdout, outcome.stderr) == (0, "", "")
    expected = order_records(format_, shop.answer(BY_TIME)[100:end])
    assert read_records(format_, piped) == read_records(format_, path.read_bytes()) == expected


def test_a_pipe_gets_csv_and_hears_of_rows_left_out(shop):
    outcome = riffle("query", "SELECT id FROM orders ORDER BY id", *shop.flags, "--set=pinot.broker.query.page.size=2")
    assert outcome.stdout.split() == ["id", "1", "2"]
    assert "--offset 2" in outcome.stderr


def test_a_terminal_gets_an_aligned_table_with_no_control_characters(shop):
    sql = "SELECT id, note FROM orders WHERE id IN (1, 4, 100) UNION ALL SELECT 5, char(27) || '[2J' ORDER BY 1"
    status, shown = riffle_on_terminal("query", sql, *shop.flags)
    table = r"""
| id  | note       |
|-----|------------|
|   1 | NULL       |
|   4 | two\nlines |
|   5 | \u{1b}[2J  |
| 100 | two\nlines |
"""
    assert status == 0
    assert shown.endswith(table.lstrip())


def test_a_terminal_is_spared_binary_formats(shop):
    status, shown = riffle_on_terminal("query", BY_TIME, *shop.flags, "--format=parquet")
    assert (status, "--output" in shown) == (2, True)


def test_sql_from_standard_input_with_parameters(shop):
    sql = "\ufeff-- saved on Windows\r\nSELECT ? AS a, ? AS b, ? AS c, ? AS d\r\nFROM orders LIMIT 1;\r\n"
    params = ["--param", "-5", "--param", "paid", "--param", '"5"', "--param", "null"]
    outcome = riffle("query", "-", *shop.flags, *params, "--format=jsonl", "--strategy=merge", input=sql)
    assert read_records("jsonl", outcome.stdout) == [{"a": -5, "b": "paid", "c": "5", "d": None}]


def test_a_failure_half_way_leaves_the_old_file(shop, tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    outcome = riffle("query", FAILING_LATE, *shop.flags, "--all", "--output", path)
    assert (outcome.returncode, "overflow" in outcome.stderr) == (1, True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_no_file(shop, tmp_path, number):
    command = [riffle_binary(), "query", STALLING, *shop.flags, "--all", "--output", tmp_path / "out.csv"]
    child = subprocess.Popen(command)
    try:
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.iterdir()), "rows to be written")
        assert not (tmp_path / "out.csv").exists()
        child.send_signal(number)
        assert child.wait(30) == 130
    finally:
        child.kill()
    assert list(tmp_path.iterdir()) == []


def test_a_closed_pipe_ends_it_quietly(shop):
    command = [riffle_binary(), "query", counting(2**62), *shop.flags, "--all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline().strip() == "i"
            child.stdout.close()
            assert (child.wait(30), child.stderr.read()) == (0, "")
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["SELECT * FROM ordres"], 1, "ordres"),
        (["DELETE FROM orders"], 1, "only reads"),
        ([BY_TIME, "--rows=5", "--all"], 2, "--all"),
        ([BY_TIME, "--format=xlsx"], 2, "parquet"),
        ([BY_TIME, "--strategy=guess"], 2, "lookup-twice"),
        ([BY_TIME, "--set=oops"], 2, "KEY=VALUE"),
        ([BY_TIME, "--output=missing/out.csv"], 2, "missing/out.csv"),
        ([BY_TIME, "--output=out.xlsx"], 2, "--format"),
        (["SELECT id FROM orders ORDER BY random()"], 1, "--all"),
        (["SELECT ?"], 2, "parameter"),
        ([f"SET timeoutMs = 50; {ENDLESS}"], 3, "timeoutMs"),
    ],
)
def test_exit_statuses(shop, tmp_path, args, status, cause):
    outcome = riffle("query", *args, *shop.flags, cwd=tmp_path)
    assert (outcome.returncode, outcome.stdout) == (status, "")
    assert cause in outcome.stderr


def test_a_shard_that_is_down_has_its_own_status():
    outcome = riffle("query", BY_TIME, f"--shard=far=postgres://app@{HOST}:{free_port()}/shop")
    assert (outcome.returncode, "shard far" in outcome.stderr) == (3, True)
