"""Requirements within strata, on simulated applicants: how they hold on new people, and how the time grows.

python -m scripts.benchmarks.strata
"""

from __future__ import annotations

import argparse
import time

import numpy as np
import pandas as pd

import rba

LIMIT = 0.05


def applicants(leans: np.ndarray, size: int, rng: np.random.Generator) -> pd.DataFrame:
    """`size` people for each job, in which one group's log-odds lie that far above the other's."""
    job, second = np.repeat(np.arange(len(leans)), size), rng.random(len(leans) * size) < 0.5
    odds = rng.normal(-0.3, 1.5, len(job)) + leans[job] * (second - 0.5)
    return pd.DataFrame({"yes": 1 / (1 + np.exp(-odds)), "group": np.where(second, "m", "f"), "job": job})


def calibrated(people: pd.DataFrame) -> rba.Calibration:
    return rba.calibrate(people, positive="yes", within="job", require={"parity": LIMIT})


def widest_gap(people: pd.DataFrame, labels: np.ndarray) -> float:
    rates = people.assign(hired=np.asarray(labels) == "yes").groupby(["job", "group"]).hired.mean().unstack()
    return float((rates.f - rates.m).abs().max())


def on_new_people(fits: int) -> None:
    leans, rng, own, new, chances = np.array([-1.0, 0.4, 1.0]), np.random.default_rng(0), [], [], []
    for _ in range(fits):
        result = calibrated(people := applicants(leans, 5000, rng))
        others = applicants(leans, 5000, rng)
        own.append(widest_gap(people, result.predictions.labels))
        new.append(widest_gap(others, result.rule.apply(others).labels))
        chances.append(result.rule.probability_met or 0.0)
    print(f"3 strata of 5,000, {fits} fits: the widest gap is at most {max(own):.4f} on the fitted people.")
    print(f"On as many new people it is {np.mean(new):.3f} on average, and within 0.06 in ", end="")
    print(f"{np.sum(np.array(new) <= 0.06)} fits. The mean probability_met is {np.mean(chances):.2f}.")


def growth(counts: list[int]) -> None:
    seconds = []
    for strata in [3, *counts]:
        rng = np.random.default_rng(0)
        people, started = applicants(rng.normal(0, 0.7, strata), 200, rng), time.process_time()
        result = calibrated(people)
        seconds.append(time.process_time() - started)
        if len(seconds) > 1:  # The first run pays for the imports.
            print(f"{strata:,} strata of 200: {result.status}, {seconds[-1]:.2f} CPU seconds, ", end="")
            print(f"{seconds[-1] / seconds[1]:.1f} times those of {counts[0]:,}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=30)
    parser.add_argument("--strata", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    if options.fits:
        on_new_people(options.fits)
    growth(options.strata)
