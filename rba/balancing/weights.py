"""Weights that meet the goal and stay as near to 1 as they can.

minimise  sum(w log w - w)   subject to  the goal's shares of each label's total weight

Cyclic Bregman projections solve it: raking, with Dykstra's correction since the shares have a margin.
"""

from __future__ import annotations

import time

import numpy as np

from rba.balancing.goal import Goal, Patterns
from rba.core.arrays import Array, Floats
from rba.core.decisions import NONE, Decisions

TOLERANCE = 1e-6
"""The least margin that weights in floating point are held to."""
SWEEPS = 500
_LARGEST = 1e12


def find_weights(rows: Decisions, items: Array, goal: Goal, *, time_limit: float) -> Floats:
    """A weight for each row's items, 1 on average. If it can, each label keeps its total weight."""
    patterns, deadline = Patterns.of(rows, items, goal.reference.labels), time.monotonic() + time_limit
    for hold_totals in (True, False):
        weights, met = _rake(patterns, goal, hold_totals, deadline)
        if met:
            break
    result = np.where(patterns.of_row == NONE, 1.0, weights[patterns.of_row])
    return result * items.sum() / (result @ items)


def _rake(patterns: Patterns, goal: Goal, hold_totals: bool, deadline: float) -> tuple[Floats, bool]:
    labels, groups = goal.target.shape
    pattern, label = patterns.decisions.pairs()
    members = np.split(pattern[np.argsort(label, kind="stable")], np.cumsum(np.bincount(label))[:-1])
    member_groups = [patterns.decisions.group[each] for each in members]
    # Aim a little inside, since the sweeps only approach their aim.
    aim = goal.margin - TOLERANCE / 2
    lower, upper = np.maximum(goal.target - aim, 0), goal.target + aim
    mass, factors = patterns.sizes.astype(np.float64), np.ones((labels, groups))
    totals = patterns.table(mass).sum(axis=1)
    for _ in range(SWEEPS):
        for i, (own, group) in enumerate(zip(members, member_groups, strict=True)):
            plain = np.bincount(group, mass[own], groups) / factors[i]
            here = plain > 0
            shares = _nearest_shares(plain[here], lower[i, here], upper[i, here])
            total = totals[i] if hold_totals else np.exp(shares @ np.log(plain[here] / shares))
            new = np.ones(groups)
            new[here] = np.clip(total * shares / plain[here], 1 / _LARGEST, _LARGEST)
            mass[own] *= (new / factors[i])[group]
            factors[i] = new
        table = patterns.table(mass)
        now = table.sum(axis=1, keepdims=True)
        met = np.abs(table / now - goal.target).max() < goal.margin - TOLERANCE / 10
        if met and (not hold_totals or np.allclose(now[:, 0], totals, rtol=1e-4)):
            return mass / patterns.sizes, True
        if time.monotonic() > deadline or mass.min() < _LARGEST**-8:
            break
    return mass / patterns.sizes, False


def _nearest_shares(masses: Floats, lower: Floats, upper: Floats) -> Floats:
    """`clip(s * masses, lower, upper)`, at the scale s at which they sum to 1."""
    corners = np.sort(np.concatenate([lower / masses, upper / masses]))
    sums = np.clip(corners[:, None] * masses, lower, upper).sum(axis=1)
    return np.clip(np.interp(1, sums, corners) * masses, lower, upper)
