"""Time the solve of simulated tied scores against that of smooth ones, and again at a tenth of the size.

python -m scripts.benchmarks.ties [--items 200000]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rba.constraints.options import Constraints
from rba.core.reference import Reference
from rba.solve.solver import Solution, solve
from rba.structures import Choice
from scripts.benchmarks.solver import whole_command
from scripts.tools import simulated

TIED: dict[str, tuple[Callable[[int, int], tuple[Choice, Reference]], int]] = {
    "A tree's scores": (simulated.tree_like, 50),
    "Hard predictions": (simulated.hard_like, 100),
}


def solved(structure: Choice, reference: Reference) -> tuple[float, Solution]:
    started = time.process_time()
    solution = solve(structure, reference, Constraints())
    return time.process_time() - started, solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=200_000)
    items = parser.parse_args().items
    print(
        "| Scores | CPU s | Times smooth scores | Times a tenth of the items | Score lost | Bound | Peak MB |"
    )
    print("|---" + "|--:" * 6 + "|")
    for name, (make, classes) in TIED.items():
        smooth = solved(*simulated.classifier_like(items, classes))[0]
        tenth = solved(*make(items // 10, classes))[0]
        seconds, solution = solved(*(corpus := make(items, classes)))
        with tempfile.TemporaryDirectory() as scratch:
            simulated.write(Path(scratch), "dev", *corpus)
            peak = whole_command(Path(scratch))["peak"]
        lost = f"{solution.score_lost:,.0f} | {solution.score_lost_bound or 0:,.0f}"
        times = f"{seconds:.2f} | {seconds / smooth:.1f} | {seconds / tenth:.1f}"
        status = "" if solution.feasible else f", {solution.status}"
        print(f"| {name}, {items:,} x {classes}{status} | {times} | {lost} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
