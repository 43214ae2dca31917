"""Finds the commands in a Markdown page, and runs them as a reader would, in one shell."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass

from harness import riffle_binary

DEMO_ADDRESS = re.compile(r"(127\.0\.0\.1|localhost):8099")

# Any failed request ends the shell, even one to a route that reports errors with status 200.
PRELUDE = """
set -euo pipefail
curl() { command curl --noproxy '*' --fail-with-body -H 'Pinot-Use-Http-Status-For-Errors: true' "$@"; }
"""


@dataclass
class Step:
    command: str
    shown: str = ""


def is_unfinished(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return True
    heredoc = re.search(r"<<'(\w+)'", command)
    return command.endswith(("\\\n", "|\n")) or bool(heredoc and not command.endswith(f"\n{heredoc[1]}\n"))


def steps(markdown):
    """In a `console` block a command follows `$ `, and its output follows it. An `sh` block has only commands."""
    found = []
    for kind, block in re.findall(r"(?ms)^```(console|sh|bash)\n(.*?)^```", markdown):
        for line in block.splitlines(keepends=True):
            if found and is_unfinished(found[-1].command):
                found[-1].command += line
            elif kind != "console" or line.startswith("$ "):
                found.append(Step(line.removeprefix("$ ")))
            else:
                found[-1].shown += line
    return found


def needs_only_the_demo(step):
    """Leaves out installing, starting servers, and anything about the reader's own databases."""
    if re.match(r"(\w+=\$\()?curl ", step.command):
        return bool(DEMO_ADDRESS.search(step.command))
    return bool(
        re.match(r"riffle (init|query|check) .*(sqlite:|demo\.properties)|cat > demo\.", step.command, re.DOTALL)
    )


def outputs(chosen, address, directory):
    """What each step prints, with the demo at `address`."""
    script = PRELUDE + "".join(f"{DEMO_ADDRESS.sub(address, step.command)}printf '\\0'\n" for step in chosen)
    env = os.environ | {"PATH": f"{riffle_binary().parent}{os.pathsep}{os.environ['PATH']}"}
    outcome = subprocess.run(["bash", "-c", script], cwd=directory, env=env, capture_output=True, text=True)
    printed = outcome.stdout.split("\0")
    assert outcome.returncode == 0, f"{chosen[len(printed) - 1].command}{printed[-1]}{outcome.stderr}"
    return printed[:-1]
