"""Time `rba.calibrate` on simulated rankings, from arrays to lists, audits and a rule.

python -m scripts.benchmarks.rankings [--queries 100000] [--candidates 100] [--groups 2]
"""

from __future__ import annotations

import argparse
import resource
import sys
import time

import numpy as np

import rba


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=100)
    parser.add_argument("--groups", type=int, default=2)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    query = np.repeat(np.arange(options.queries), options.candidates)
    group = rng.integers(options.groups, size=len(query))
    scores = rng.normal(group / (options.groups - 1))
    started, cpu = time.perf_counter(), time.process_time()
    result = rba.calibrate(scores, group=group, query=query, top=10, require={"exposure": 0.02})
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    over = result.score_lost / (result.score_lost_bound or np.nan) - 1
    print("| Seconds | CPU s | Peak MB | Status | Score lost over the bound |\n|--:|--:|--:|---|--:|")
    print(f"| {seconds:.1f} | {cpu:.1f} | {peak:,.0f} | {result.status} | {over:.4%} |")


if __name__ == "__main__":
    main()
