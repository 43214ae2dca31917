"""Runs the TPC-H queries through Riffle on four PostgreSQL shards, and compares each answer with one database's."""

import argparse
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from harness import Client, Database, Json, Postgres, RequestFailed, Riffle, rows

from .measure import Rows, progress
from .report import markdown_row
from .tpch_data import LAYOUTS, SQL_DIR, load_tpch, riffle_settings

SERVER_SETTINGS = {"shared_buffers": "1GB", "work_mem": "64MB", "jit": "off", "autovacuum": "off"}
HEADINGS = ["Query", "Shape", "Rows", "Rows fetched", "Riffle, ms", "One database, ms", "Verdict"]
EQUAL = "equal"


@dataclass(frozen=True)
class Answer:
    names: list[str]
    rows: Rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/tpch", description=__doc__)
    parser.add_argument("numbers", metavar="QUERY", nargs="*", type=int, help="from 1 to 22 (default: all)")
    parser.add_argument("--scale", type=float, default=0.05, help="the scale factor (default: %(default)s)")
    parser.add_argument("--layout", choices=LAYOUTS, default="by-customer", help="(default: %(default)s)")
    args = parser.parse_args()
    queries = read_queries(args.scale)
    if unknown := set(args.numbers) - set(queries):
        parser.error(f"there is no query {min(unknown)}")
    layout = LAYOUTS[args.layout]

    with Postgres(SERVER_SETTINGS) as server:
        progress(f"loading scale {args.scale}")
        cluster = load_tpch(server, args.scale, layout)
        with Riffle.serve(cluster.urls(), riffle_settings(layout)) as broker:
            print(markdown_row(HEADINGS), markdown_row(["---"] * len(HEADINGS)), sep="\n")
            verdicts = [compare(n, queries[n], broker.client, cluster.whole) for n in args.numbers or queries]
    print(f"\n{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


def read_queries(scale: float) -> dict[int, str]:
    text = (SQL_DIR / "tpch_queries.sql").read_text().replace("{scale}", str(scale))
    return {int(number): sql for number, sql in re.findall(r"^-- Query (\d+)\n(.*?);", text, re.MULTILINE | re.DOTALL)}


def compare(number: int, sql: str, client: Client, whole: Database) -> bool:
    """Prints the query's line of the table, and says whether the answers are equal."""
    start = time.perf_counter()
    expected = _ask_database(whole, sql)
    middle = time.perf_counter()
    plan: Json = {}
    try:
        reply = client.sql(sql, queryOptions=f"timeoutMs={(client.timeout_s - 10) * 1000:.0f}")
    except RequestFailed as error:
        verdict = f"error: {_message(error)}"
    else:
        plan = reply["plan"]
        verdict = judge(Answer(reply["resultTable"]["dataSchema"]["columnNames"], rows(reply)), expected, sql)
    times = [f"{seconds * 1000:,.0f}" for seconds in (time.perf_counter() - middle, middle - start)]
    cells = [number, plan.get("shape", ""), len(expected.rows), plan.get("rowsFetched", ""), *times, verdict]
    print(markdown_row(cells), flush=True)
    return verdict == EQUAL


def judge(actual: Answer, expected: Answer, sql: str) -> str:
    """Every digit must agree. Only rows that tie under the ORDER BY may change places."""
    if actual.names != expected.names:
        return f"the columns are {actual.names}, not {expected.names}"
    if len(actual.rows) != len(expected.rows):
        return f"{len(actual.rows)} rows"
    if missing := Counter(map(tuple, expected.rows)) - Counter(map(tuple, actual.rows)):
        return f"this row is missing: {next(iter(missing))}"
    order = re.search(r"^ORDER BY (.*)", sql, re.MULTILINE)
    for term in order[1].split(",") if order else []:
        column = expected.names.index(term.split()[0])
        if [row[column] for row in actual.rows] != [row[column] for row in expected.rows]:
            return f"out of order by {term.strip()}"
    return EQUAL


def _ask_database(database: Database, sql: str) -> Answer:
    with database.connection.execute(sql) as cursor:
        return Answer([column.name for column in cursor.description], [list(map(_as_json, row)) for row in cursor])


def _as_json(cell: object) -> object:
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return cell.isoformat() if isinstance(cell, date) else cell


def _message(error: RequestFailed) -> str:
    return " ".join(error.reply.json()["exceptions"][0]["message"].split())


if __name__ == "__main__":
    sys.exit(main())
