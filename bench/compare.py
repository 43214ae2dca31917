"""Times this build against another on the same shards. Prints each figure of Riffle's as a multiple of the other's."""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from .lab import Lab
from .measure import Limits, progress
from .peers.pager import Case, Pager, Peer
from .scenarios import SCENARIOS

ROUNDS = 11
ROUND_LIMITS = Limits(budget_s=0.15, cap_s=30)
NAMES = [name for name in SCENARIOS if name not in ("depth", "positions", "first", "logical")]
"""The others bring their own peers."""


@contextmanager
def paired(baseline: Path, peer: Peer, case: Case) -> Iterator[Pager]:
    """A machine's speed drifts by more than two builds differ, so they take turns, and each pair gives a ratio."""
    with ExitStack() as stack:
        ours = stack.enter_context(peer(case))
        with patch.dict(os.environ, RIFFLE=str(baseline)):
            theirs = stack.enter_context(peer(case))

        def ratio(offset: int, is_ours_first: bool) -> float:
            times = {pager: pager(offset) for pager in ([ours, theirs] if is_ours_first else [theirs, ours])}
            return times[ours] / times[theirs]

        yield lambda offset: statistics.median(ratio(offset, turn % 2 == 0) for turn in range(ROUNDS))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("baseline", type=Path, help="the other build's riffle binary")
    parser.add_argument("scenarios", metavar="SCENARIO", nargs="*", help=f"{', '.join(NAMES)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - set(NAMES):
        parser.error(f"there is no scenario {min(unknown)} to compare: choose from {', '.join(NAMES)}")
    if not args.baseline.is_file():
        parser.error(f"{args.baseline} does not exist")
    has_failures = False
    with ExitStack() as stack:
        lab = Lab(stack, 1, ROUND_LIMITS, ["riffle"], lambda peer: partial(paired, args.baseline, peer))
        for name in args.scenarios or NAMES:
            progress(f"preparing {name}")
            table = SCENARIOS[name](lab)
            has_failures |= table.has_failures
            print(replace(table, base="").markdown(), flush=True)
    return 1 if has_failures else 0


if __name__ == "__main__":
    sys.exit(main())
