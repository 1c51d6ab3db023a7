"""Say what is wrong with each label at fault, and what to relax."""

from __future__ import annotations

import numpy as np

from rba.arrays import Ints
from rba.solve.problem import Problem
from rba.solve.solution import Fault


def faults_of(problem: Problem, counts: Ints) -> tuple[Fault, ...]:
    labels = np.flatnonzero(problem.at_fault(counts)).tolist()
    return tuple(Fault(problem.band.labels[label], _reason(problem, counts, label)) for label in labels)


def _reason(problem: Problem, counts: Ints, label: int) -> str:
    band, total = problem.band, int(counts[label].sum())
    if total < problem.keep[label]:
        return f"it has {total} predictions and must keep {problem.keep[label]}; lower --min-keep"
    lower, upper, row = band.lower[label], band.upper[label], counts[label].tolist()
    present = counts.any(axis=0) | problem.before.any(axis=0)
    for g in np.flatnonzero((lower > 0) & ~present).tolist():
        return (
            f"at least {float(lower[g]):.1%} of it must be {band.groups[g]}, and no prediction has that "
            "group; add such items, or widen --margin"
        )
    g = max(range(len(row)), key=lambda g: max(lower[g] * total - row[g], row[g] - upper[g] * total))
    return (
        f"{band.groups[g]} is {row[g]} of its {total} predictions ({row[g] / total:.1%}), outside "
        f"{float(lower[g]):.1%} to {float(upper[g]):.1%}; widen --margin, or leave it out with --labels"
    )
