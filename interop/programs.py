"""Runs the client programs. As a script it lints and builds them, which the tests cannot do without a network."""

import shutil
import subprocess
from pathlib import Path

from harness.java import build_java, java_command

HERE = Path(__file__).parent
PROJECTS = HERE / "java"
GO_PROGRAM = HERE.parent / "target/interop/go-client"
MYSQL_CLIENT = "mysql-client==9.6.0"
MYSQL_PROGRAM = HERE.parent / "target/interop" / MYSQL_CLIENT.replace("==", "-") / "bin/mysql"


class ProgramFailed(Exception):
    """Its message is the program's standard error."""


def run(*command: object, stdin: str = "") -> list[list[str]]:
    """The lines that the program prints, split at tabs."""
    words = list(map(str, command))
    result = subprocess.run(words, input=stdin, capture_output=True, encoding="utf-8", timeout=120, check=False)
    if result.returncode != 0:
        raise ProgramFailed(result.stderr)
    return [line.split("\t") for line in result.stdout.splitlines()]


def run_java(project: str, main_class: str, *args: object) -> list[list[str]]:
    return run(*java_command(PROJECTS / project, main_class, "-XX:TieredStopAtLevel=1"), *args)


def mysql_server_directory() -> str:
    """Installs the server the first time."""
    return subprocess.check_output([HERE.parent / "scripts/install-mysql"], text=True).strip()


def build() -> None:
    for folder in sorted(PROJECTS.iterdir()):
        build_java(folder)
    for language, command in [
        ("go", "gofmt -d . | (! grep .)"),
        ("go", "go vet"),
        ("go", f"go build -buildvcs=false -o '{GO_PROGRAM}'"),
        ("node", "npm ci --silent --ignore-scripts"),
        ("node", "npx eslint"),
        ("ruby", "rubocop --format quiet"),
    ]:
        subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=HERE / language, check=True)
    mysql_server_directory()
    if not MYSQL_PROGRAM.exists():
        installer = shutil.which("micromamba") or shutil.which("mamba") or "conda"
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        subprocess.run(
            [installer, "create", *options, f"--prefix={MYSQL_PROGRAM.parents[1]}", MYSQL_CLIENT], check=True
        )


if __name__ == "__main__":
    build()
