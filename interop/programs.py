"""Runs the Java programs in `java/`. As a script it builds them, which the tests cannot do without a network."""

import subprocess
from pathlib import Path

from harness.java import build_java, java_command

PROJECTS = Path(__file__).parent / "java"


class ProgramFailed(Exception):
    """Its message is the program's standard error."""


def run_java(project: str, main_class: str, *args: object) -> list[list[str]]:
    """The lines that the program prints, split at tabs."""
    command = [*java_command(PROJECTS / project, main_class, "-XX:TieredStopAtLevel=1"), *map(str, args)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
    if result.returncode != 0:
        raise ProgramFailed(result.stderr)
    return [line.split("\t") for line in result.stdout.splitlines()]


if __name__ == "__main__":
    for folder in sorted(PROJECTS.iterdir()):
        build_java(folder)
