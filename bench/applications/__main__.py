"""Runs real applications' list screens through Riffle on four PostgreSQL shards, and compares with one database."""

import argparse
import difflib
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Postgres, Riffle, riffle_binary
from harness.metrics import metric

from ..cluster import Cluster
from ..measure import progress
from ..report import markdown_row
from .application import Application, Screen, deal
from .helpdesk import Helpdesk
from .mlflow import Mlflow

APPLICATIONS: dict[str, Callable[[], Application]] = {"helpdesk": Helpdesk, "mlflow": Mlflow}
OUTPUT_DIR = Path(__file__).resolve().parents[2] / "target/bench/apps"
SERVER_SETTINGS = {"jit": "off", "autovacuum": "off"}
HEADINGS = ["Screen", "Offset", "Statements", "Rows returned", "Rows moved", "Result"]
EQUAL = "equal"


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: object
    rows_returned: int
    rows_moved: int

    def __str__(self) -> str:
        return f"-- returned {self.rows_returned}, moved {self.rows_moved}, with {self.parameters}\n{self.sql};\n"


@dataclass(frozen=True)
class Visit:
    statements: list[Statement]
    verdict: str
    detail: str = ""


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/apps", description=__doc__)
    parser.add_argument("names", metavar="APPLICATION", nargs="*", help=f"{' or '.join(APPLICATIONS)} (default: both)")
    parser.add_argument("--add", metavar="KEY=VALUE", action="append", default=[], help="a setting, after init's")
    args = parser.parse_args()
    names = args.names or list(APPLICATIONS)
    if unknown := set(names) - set(APPLICATIONS):
        parser.error(f"there is no application {min(unknown)}")
    OUTPUT_DIR.mkdir(parents=True, exist_ok=True)
    with Postgres(SERVER_SETTINGS) as server:
        verdicts = [verdict for name in dict.fromkeys(names) for verdict in run(name, server, args.add)]
    print(f"\n{sum(verdicts)} passed, {verdicts.count(False)} failed. Settings and statements are in {OUTPUT_DIR}")
    return 0 if all(verdicts) else 1


def run(name: str, server: Postgres, added_settings: list[str]) -> list[bool]:
    """Prints the application's table. Says whether the settings passed their check, and whether each page is equal."""
    progress(f"installing {name}")
    application = APPLICATIONS[name]()
    whole = server.create_database(name)
    application.install(whole)
    cluster = deal(server, whole, application.placement)
    sharded_rows = sum(whole.value(f"SELECT count(*) FROM {table}") for table in application.placement)

    settings = OUTPUT_DIR / f"{name}.properties"
    with settings.open("w") as file:
        subprocess.run([riffle_binary(), "init", "--shard", *cluster.urls()], stdout=file, check=True)
        file.writelines(f"{setting}\n" for setting in added_settings)
    check = subprocess.run([riffle_binary(), "check", "--data", "--config", settings], stdout=sys.stderr, check=False)
    verdicts = [check.returncode == 0]

    print(f"\n## {name}\n\n{sharded_rows:,} sharded rows. `riffle check --data` exits with {check.returncode}.\n")
    print(markdown_row(HEADINGS), "|---|--:|--:|--:|--:|---|", sep="\n")
    with (
        Riffle.serve([], pg_listen=True, args=["--config", str(settings)]) as broker,
        (OUTPUT_DIR / f"{name}.sql").open("w") as log,
    ):
        for screen in application.screens:
            for offset in (0, screen.deep_offset):
                broker.restart()  # So that it remembers no positions, totals or results.
                visit = compare(application, screen, offset, cluster, broker)
                returned = sum(statement.rows_returned for statement in visit.statements)
                moved = sum(statement.rows_moved for statement in visit.statements)
                figures = [f"{figure:,}" for figure in (offset, len(visit.statements), returned, moved)]
                print(markdown_row([screen.name, *figures, visit.verdict]), flush=True)
                heading = f"-- {screen.name}, at {offset}: {visit.verdict}\n"
                print(heading, *visit.statements, visit.detail, sep="\n", file=log, flush=True)
                verdicts.append(visit.verdict == EQUAL)
    return verdicts


def compare(application: Application, screen: Screen, offset: int, cluster: Cluster, broker: Riffle) -> Visit:
    application.connect(cluster.whole.url, lambda *_: None)
    expected = screen.show(offset)
    if offset and expected == screen.show(0):
        raise RuntimeError(f"{screen.name} ignores its offset")
    application.disconnect()

    statements: list[Statement] = []
    moved = 0

    def record(sql: str, parameters: object, rows_returned: int) -> None:
        nonlocal moved
        before, moved = moved, int(metric(broker.client, "riffle_shard_rows_total"))
        statements.append(Statement(sql, parameters, rows_returned, moved - before))

    try:
        application.connect(broker.pg_url(), record)
        statements.clear()  # Those of the application's start.
        actual = screen.show(offset)
    except Exception as error:
        return Visit(statements, "error", f"/* {error} */")
    finally:
        application.disconnect()
    if actual == expected:
        return Visit(statements, EQUAL)
    difference = difflib.unified_diff(expected.splitlines(), actual.splitlines(), "one database", "Riffle", lineterm="")
    return Visit(statements, "differs", "\n".join(f"-- {line}" for line in difference))


if __name__ == "__main__":
    sys.exit(main())
