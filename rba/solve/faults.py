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
        return f"it must keep {problem.keep[label]} predictions and has {total}; lower --min-keep or --min-predicted"
    lower, upper, row = band.lower[label], band.upper[label], counts[label].tolist()
    absent = [
        g for g in range(len(row)) if lower[g] > 0 and not (counts[:, g].any() or problem.before[:, g].any())
    ]
    if absent:
        return (
            f"at least {float(lower[absent[0]]):.1%} of it must be {band.groups[absent[0]]}, and no prediction has "
            "that group; add such items, or use a reference for the groups at hand"
        )
    g = max(range(len(row)), key=lambda g: max(lower[g] * total - row[g], row[g] - upper[g] * total))
    return (
        f"{band.groups[g]} is {row[g]} of its {total} predictions ({row[g] / total:.1%}), outside "
        f"{float(lower[g]):.1%} to {float(upper[g]):.1%}; widen --margin, or leave it out with --labels"
    )
