"""Time `rba.calibrate` for parity of 0.05 on simulated groups of 200, from 50 groups to 500.

python -m scripts.benchmarks.groups
"""

from __future__ import annotations

import resource
import sys
import time

import numpy as np

import rba


def main() -> None:
    print("| Classes | Groups | CPU s | Of them solving | Peak MB | Status | Score lost | Bound |")
    print("|--:|--:|--:|--:|--:|---|--:|--:|")
    # The first run pays for the imports.
    for classes, groups in ((2, 20), (2, 50), (2, 500), (3, 50), (3, 500)):
        rng, group = np.random.default_rng(0), np.repeat(np.arange(groups), 200)
        scores = rng.normal(size=(len(group), classes)) + 0.4 * rng.normal(size=(groups, classes))[group]
        model = rba.Choice(
            scores, labels=list("abc"[:classes]), groups=list(map(str, range(groups))), group_codes=group
        )
        started = time.process_time()
        result = rba.calibrate(model, require={"parity": 0.05})
        times = f"{time.process_time() - started:.2f} | {result.seconds:.2f}"
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        lost = f"{result.score_lost:,.1f} | {result.score_lost_bound:,.1f}"
        if groups > 20:
            print(f"| {classes} | {groups} | {times} | {peak:,.0f} | {result.status} | {lost} |", flush=True)


if __name__ == "__main__":
    main()
