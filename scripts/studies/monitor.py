"""The monitor on simulated decisions: how often it raises a false alarm, and how long a true one takes.

python -m scripts.studies.monitor [--runs 200]
"""

from __future__ import annotations

import argparse
import time

import numpy as np

from rba.auditing import Tally
from rba.auditing.tally import Split
from rba.constraints.options import Constraints
from rba.core.arrays import Floats
from rba.core.decisions import Decisions
from rba.core.reference import Reference
from rba.serving.evidence import Watch
from rba.serving.log import Log, looks_for

ITEMS = 50_000


def traffic(rng: np.random.Generator, *spells: tuple[int, Floats]) -> Log:
    """Each spell is a number of decisions, and the chance of each `[label, group]`."""
    cell = np.concatenate([rng.choice(chances.size, items, p=chances.ravel()) for items, chances in spells])
    count, width = spells[0][1].shape
    labels, groups = tuple(map(str, range(count))), tuple(f"g{i}" for i in range(width))
    reference = Reference.from_shares(labels, groups, [[1 / width] * width] * count)
    decisions, looks = Decisions(labels, groups, *np.divmod(cell, width)), looks_for(len(cell))
    split = Split(np.searchsorted(looks, np.arange(len(decisions)), side="right"), len(looks))
    running = Tally.of(decisions, split=split).mapped(lambda counts: counts.cumsum(axis=0))
    return Log("simulated", reference, looks, running)


def rates(*each: float) -> Floats:
    """Groups of one size, which get the label 1 at these rates."""
    return np.array([1 - np.array(each), each]) / len(each)


def shares(*first: float) -> Floats:
    """Labels of one size, of which the first of two groups has these shares."""
    return np.column_stack([first, 1 - np.array(first)]) / len(first)


def first_alarm(log: Log, constraints: Constraints) -> float:
    watch = Watch(log, constraints)
    return next((float(watch.looks[breach.at]) for breach in watch.breaches(0.05)), np.inf)


PARITY, IMPACT = (Constraints(require=each, positive="1") for each in ({"parity": 0.05}, {"impact": 0.8}))
STUDIES = {
    "`parity=0.05`, rates 25% and 20%": (PARITY, rates(0.25, 0.2), rates(0.25, 0.15)),
    "`impact=0.8`, rates 25% and four of 20%": (
        IMPACT,
        rates(0.25, *[0.2] * 4),
        rates(0.25, 0.15, *[0.2] * 3),
    ),
    "`shares=0.05`, ten labels at 55%": (Constraints(), shares(*[0.55] * 10), shares(0.6, *[0.55] * 9)),
}
"""Traffic on the very edge of a requirement, and the same with one rate or share 5 points beyond it."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    print(
        f"| Traffic | False alarms in {runs} runs | Delay from the start | After 20,000 healthy decisions |"
    )
    for name, (constraints, healthy, shifted) in STUDIES.items():
        cells = [
            str(sum(first_alarm(traffic(rng, (ITEMS, healthy)), constraints) < np.inf for _ in range(runs)))
        ]
        for before in (0, 20_000):
            logs = (traffic(rng, (before, healthy), (ITEMS, shifted)) for _ in range(runs))
            delays = [first_alarm(log, constraints) - before for log in logs]
            cells.append(
                "{:,.0f} ({:,.0f})".format(*np.quantile(delays, [0.5, 0.9], method="higher").round(-2))
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for groups in (50, 500):
        log, start = traffic(rng, (200_000, rates(*[0.25] * groups))), time.process_time()
        first_alarm(log, PARITY)
        print(f"200,000 decisions in {groups} groups: {time.process_time() - start:.2f} CPU seconds")


if __name__ == "__main__":
    main()
