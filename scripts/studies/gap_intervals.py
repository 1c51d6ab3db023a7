"""How often the 95% intervals of gaps and ratios cover the truth, in simulated populations.

    python -m scripts.studies.gap_intervals [--runs 20000] [--paired-runs 300]

The first table is of one model's intervals. The second is of `rba compare`'s differences between a model
without any gap, which is the hard case for a bootstrap, and one that scores the first group lower.
"""

from __future__ import annotations

import argparse
from statistics import NormalDist

import numpy as np

import rba
from rba.core.arrays import Array
from rba.metrics import intervals

POPULATIONS = {
    "two groups, rates 30% and 50%": ([0.3, 0.5], [400, 600]),
    "two groups, equal rates": ([0.4, 0.4], [300, 900]),
    "two groups, rates 2% and 6%": ([0.02, 0.06], [300, 500]),
    "five groups of 40 to 2,000, equal rates": ([0.3] * 5, [40, 80, 200, 500, 2000]),
    "five groups of 40 to 2,000, rates 10% to 32%": ([0.1, 0.25, 0.3, 0.3, 0.32], [40, 80, 200, 500, 2000]),
    "sixty groups of 100, rates 40% to 50%": (np.linspace(0.4, 0.5, 60).tolist(), [100] * 60),
}
ITEMS, LEAN, OWN_NOISE = 2000, 0.6, 0.5


def covered(low: Array, high: Array, truth: float) -> str:
    return f"{np.mean((low <= truth + 1e-12) & (truth - 1e-12 <= high)):.1%}"


def one_model(rates: Array, sizes: Array, runs: int) -> str:
    part = np.random.default_rng(1).binomial(sizes, rates, (runs, len(sizes)))
    sample = part, np.broadcast_to(sizes, part.shape), intervals.count_pairs(sizes)
    gap = covered(*intervals.gap_interval(*sample), np.ptp(rates))
    return f"gap {gap}, ratio {covered(*intervals.ratio_interval(*sample), rates.min() / rates.max())}"


def paired(groups: int, runs: int) -> str:
    rng, lowered = np.random.default_rng(1), NormalDist(sigma=np.hypot(1, OWN_NOISE)).cdf(-LEAN)
    truths, found = {"parity": 0.5 - lowered, "impact": lowered / 0.5 - 1}, []
    for run in range(runs):
        group, merit = rng.integers(groups, size=ITEMS), rng.normal(size=ITEMS)
        models = [1 * (rng.normal(merit, OWN_NOISE) > lean * (group == 0)) for lean in (0, LEAN)]
        limits = {"parity": 1, "impact": 0}
        result = rba.compare(models, group=group, positive=1, favorable=1, require=limits, seed=run)
        found.append([result.differences[0]["requirements"][name]["interval"] for name in truths])
    ends = zip(truths.items(), np.transpose(found, (1, 2, 0)), strict=True)
    return ", ".join(f"{name} {covered(low, high, truth)}" for (name, truth), (low, high) in ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--paired-runs", type=int, default=300)
    args = parser.parse_args()
    for name, (rates, sizes) in POPULATIONS.items():
        print(f"{name}: {one_model(np.array(rates), np.array(sizes), args.runs)}", flush=True)
    for groups in (2, 5):
        print(f"paired, {groups} groups: {paired(groups, args.paired_runs)}", flush=True)


if __name__ == "__main__":
    main()
