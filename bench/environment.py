"""Describes the hardware and the versions behind a run."""

import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from harness import Postgres, riffle_binary
from harness.mariadb import mariadb_program

PROGRAMS: dict[str, Callable[[], Path | str]] = {
    "Riffle": riffle_binary,
    "PostgreSQL": lambda: Postgres().bin_dir / "postgres",
    "MariaDB": lambda: mariadb_program("mariadbd"),
    "Java": lambda: "java",
}


def describe_environment() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, {psutil.virtual_memory().total / 2**30:.0f} GiB of memory. {', '.join(_versions())}."


def _versions() -> Iterator[str]:
    for name, program in PROGRAMS.items():
        with suppress(FileNotFoundError):  # A run of some scenarios needs only some programs.
            output = subprocess.run([program(), "--version"], capture_output=True, text=True, check=False).stdout
            if version := re.search(r"\d+(\.\d+)+", output):
                yield f"{name} {version[0]}"
