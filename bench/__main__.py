"""Measures Riffle beside its peers. Prints Markdown tables, and writes them with a chart of time against offset."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from .chart import svg_chart
from .environment import describe_environment
from .lab import OPTIONAL_PEER_NAMES, PEER_NAMES, Lab
from .measure import Limits, progress
from .queries import PAGE_ROWS
from .scenarios import SCENARIOS

FULL_LIMITS = Limits(budget_s=1, cap_s=30)
QUICK_LIMITS = Limits(budget_s=0.1, cap_s=10)
QUICK_SCALE = 0.01
LEGEND = f"""Times are medians in milliseconds, and a live page has {PAGE_ROWS} rows.
In brackets is the time as a multiple of Riffle's in the first column."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("scenarios", metavar="SCENARIO", nargs="*", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument(
        "--peer",
        action="append",
        choices=PEER_NAMES + OPTIONAL_PEER_NAMES,
        help="may be repeated (default: all but vitess)",
    )
    parser.add_argument("--quick", action="store_true", help="a hundredth of the data and few samples, as a check")
    parser.add_argument("--scale", type=float, help=f"multiplies the rows and the offsets; at least {QUICK_SCALE}")
    default_output = Path(__file__).resolve().parents[1] / "target/bench"
    parser.add_argument("--output", type=Path, default=default_output, help="a folder (default: target/bench)")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {min(unknown)}: choose from {', '.join(SCENARIOS)}")
    if args.scale is None:
        args.scale = QUICK_SCALE if args.quick else 1
    if args.scale < QUICK_SCALE:
        parser.error(f"--scale must be at least {QUICK_SCALE}")
    return args


def main() -> int:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    sections = [f"{describe_environment()}\n\n{LEGEND}\n"]
    has_failures = False
    with ExitStack() as stack:
        lab = Lab(stack, args.scale, QUICK_LIMITS if args.quick else FULL_LIMITS, args.peer or PEER_NAMES)
        for name in dict.fromkeys(args.scenarios or SCENARIOS):
            progress(f"preparing {name}")
            table = SCENARIOS[name](lab)
            has_failures |= table.has_failures
            sections.append(table.markdown())
            # Written as it grows, so that an interrupted run keeps what it has measured.
            (args.output / "results.md").write_text("\n".join(sections))
            if name in ("depth", "offsets"):
                (args.output / f"{name}.svg").write_text(svg_chart(table))
    print("\n".join(sections), end="")
    progress(f"wrote {args.output}")
    return 1 if has_failures else 0


if __name__ == "__main__":
    sys.exit(main())
