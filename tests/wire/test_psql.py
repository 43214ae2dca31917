import subprocess

import pytest


def psql(url, *commands):
    flags = [word for command in commands for word in ("--command", command)]
    ended = subprocess.run(["psql", "--no-psqlrc", url, *flags], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.mark.parametrize(
    "commands",
    [
        ["SELECT * FROM orders ORDER BY created_at, id LIMIT 20 OFFSET 2000"],
        ["SELECT * FROM samples ORDER BY id"],
        ["SELECT status, count(*), avg(amount) FROM orders GROUP BY 1 ORDER BY 1; SELECT 1 AS second"],
        [r"\set FETCH_COUNT 700", "SELECT id, note FROM orders ORDER BY id"],
        ["SET TIME ZONE 'Asia/Kolkata'", "SET DateStyle = German", "SELECT created_at FROM orders ORDER BY id LIMIT 3"],
        [r"\d orders"],
        [r"\d+ orders"],
        [r"\d customers"],
        [r"\d orders_by_time"],
        [r"\d"],
        [r"\dt"],
        [r"\dt archive.*"],
        [r"\di"],
        [r"\dn"],
        [r"\dT+"],
        [r"\df pg_catalog.lower"],
        [r"\l whole"],
    ],
    ids=lambda commands: commands[-1][:30],
)
def test_it_prints_what_one_database_would(urls, commands):
    sharded, whole = (psql(url, *commands) for url in urls)
    assert sharded == whole
