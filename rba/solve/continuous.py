"""The least squared change that brings the groups' distributions, or their means, close together.

Each group g must stay within `radius[g]` of one common centre, which is free. Two groups then differ by at
most the sum of their radii, and the work is linear in the number of groups. Both solutions are exact.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from rba.constraints.requirement import ROUNDING
from rba.core.arrays import Bools, Floats, Ints


def nearest_means(means: Floats, weights: Floats, radius: Floats) -> Floats:
    """What to add to each group's scores. The best centre is the one at which the shifts cancel out."""
    if (means - radius).max() <= (means + radius).min():
        return np.zeros(len(means))

    def shifts(centre: float) -> Floats:
        return np.clip(means, centre - radius, centre + radius) - means

    span = np.ptp(means)
    return shifts(brentq(lambda at: weights @ shifts(at), means.min(), means.max(), xtol=1e-15 * span))


def nearest_distributions(
    values: Sequence[Floats], weights: Sequence[Floats], radius: Sequence[Floats] | Floats
) -> list[Floats]:
    """New values, in the same order, for each group's sorted distinct `values`. Each may have a radius.

    Let B be the centre's quantile function. A value that spans the part (a, b] of its group is within the
    radius r, in Kolmogorov-Smirnov distance, if it ends between the floor B(b - r) and the ceiling B(a + r).
    It pays for a floor above it or a ceiling below it, so the best B is an isotonic fit to these bounds.
    """
    reached = [np.cumsum(each) / each.sum() for each in weights]
    floors = np.concatenate([b - r - ROUNDING for b, r in zip(reached, radius, strict=True)])
    ceilings = np.concatenate([np.r_[0, b[:-1]] + r for b, r in zip(reached, radius, strict=True)])
    old, weight = np.concatenate(values), np.concatenate(weights)
    order = np.argsort(np.r_[floors, ceilings], kind="stable")
    floor_slot, ceiling_slot = _slots(order)

    slot, owner = np.r_[floor_slot, ceiling_slot][order], order % len(old)
    levels, rank = np.unique(old, return_inverse=True)
    binding = _binding(slot, levels, rank[owner], weight[owner], order < len(old))
    new = old.copy()
    if len(binding):
        owner, pool = owner[binding], np.cumsum(np.r_[0, np.diff(slot[binding]) > 0])
        mass = np.bincount(pool, weight[owner])
        mean = np.bincount(pool, weight[owner] * old[owner]) / mass
        fitted = isotonic_regression(mean, weights=mass).x[pool]
        # A value that stays must not move by the rounding of its own mean.
        new[owner] = np.where(np.isclose(fitted, old[owner], rtol=1e-14, atol=0), old[owner], fitted)

    # The distance jumps with the order of two values, so rounding must not be left to decide it.
    starts = np.cumsum([len(each) for each in values])[:-1]
    new = np.concatenate([np.maximum.accumulate(each) for each in np.split(new, starts)])
    centre = np.full(slot[-1] + 1, -np.inf)
    np.maximum.at(centre, ceiling_slot, new)
    return np.split(np.maximum(new, np.maximum.accumulate(centre)[floor_slot]), starts)


def _slots(order: Ints) -> tuple[Ints, Ints]:
    """Which value of B each floor and each ceiling is.

    A value so heavy that its ceiling comes before its floor makes B flat between the two, which is one slot.
    """
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    floor, ceiling = np.split(place, 2)
    heavy = ceiling < floor
    opened = np.bincount(ceiling[heavy], minlength=len(order)) - np.bincount(
        floor[heavy], minlength=len(order)
    )
    slot = np.cumsum(np.r_[0, np.cumsum(opened)[:-1] == 0])
    return slot[floor], slot[ceiling]


def _binding(slot: Ints, levels: Floats, rank: Ints, weight: Floats, is_floor: Bools) -> Ints:
    """The bounds that move their value, which is `levels[rank]`, under the best B.

    B is found between two neighbouring values by bisection, everywhere at once. Along a run of bounds that
    share a range, B passes the middle of that range where the slope of the cost, summed so far, is greatest.
    """
    step = 1 << max(len(levels) - 1, 1).bit_length()
    levels = np.r_[levels, np.full(step - len(levels), levels[-1])]
    kept, low = np.arange(len(slot)), np.zeros(len(slot), np.int64)
    while (step := step // 2) and len(kept):
        middle = low + step
        slope = np.where(is_floor == (rank < middle), weight * (levels[middle] - levels[rank]), 0.0)
        before = np.cumsum(slope) - slope
        starts = np.flatnonzero(np.r_[True, low[1:] != low[:-1]])
        sizes = np.diff(np.r_[starts, len(low)])
        at_end = np.r_[before[starts[1:]], before[-1] + slope[-1]]
        before[np.r_[False, slot[1:] == slot[:-1]]] = -np.inf
        best = np.repeat(np.maximum(np.maximum.reduceat(before, starts), at_end), sizes)
        # `low` never falls along the bounds, so the running maximum carries a step to the end of its run.
        low = np.maximum.accumulate(np.where(before == best, middle, low))
        may_bind = np.where(is_floor, rank < low + step, rank > low)
        if not may_bind.all():
            kept, low, slot, rank = kept[may_bind], low[may_bind], slot[may_bind], rank[may_bind]
            weight, is_floor = weight[may_bind], is_floor[may_bind]
    return kept
