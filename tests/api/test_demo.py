"""`riffle demo`, and the requests that it and the manual tell a reader to paste."""

import re
from pathlib import Path

import pytest

from harness import HOST, Riffle, rows

from .transcript import Step, needs_only_the_demo, outputs, steps

ROOT = Path(__file__).parents[2]


class Demo(Riffle):
    start_timeout_s = 300


@pytest.fixture(scope="module")
def demo():
    with Demo(["demo", "--dir", "demo"]) as demo:
        yield demo


def run_page(name, demo):
    chosen = list(filter(needs_only_the_demo, steps((ROOT / name).read_text())))
    assert chosen
    return chosen, outputs(chosen, f"{HOST}:{demo.port}", demo.dir)


def test_the_requests_that_it_prints_give_rows(demo):
    printed = [Step(line) for line in re.findall(r"(?m)^ *(curl .*\n)", demo.log())]
    replies = outputs(printed, f"{HOST}:{demo.port}", demo.dir)
    assert len(replies) == 4
    assert all('"rows":[[' in reply for reply in replies)


def test_the_readmes_requests_succeed(demo):
    _, printed = run_page("README.md", demo)
    assert any(printed)


@pytest.mark.parametrize("name", ["docs/tutorial.md", "docs/http.md", "docs/cli.md"])
def test_the_manual_shows_real_replies(demo, name):
    chosen, printed = run_page(name, demo)
    for step, output in zip(chosen, printed, strict=True):
        assert output.strip() == step.shown.strip(), step.command


def test_a_second_start_reuses_the_four_shards(demo):
    demo.restart()
    assert demo.log().count("Making") == 1
    reply = demo.client.sql("SELECT count(*) FROM orders")
    assert (rows(reply), reply["numServersQueried"]) == ([[1_000_000]], 4)
