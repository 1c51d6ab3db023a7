"""95% intervals: of a share or a rate, and of the widest gap or the lowest ratio between groups' rates."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Floats, Ints
from rba.metrics.tables import as_table, ratio

Z_95, ONE_SIDED_95 = 1.959963984540054, 1.645
ENDS = (0.025, 0.975)
_RIVALS = 16


def rate_intervals(part: Array, whole: Array, z: float | Floats = Z_95) -> tuple[Floats, Floats]:
    """The Wilson interval of each `part / whole`, which holds up at small counts and at 0 and 1."""
    p, k = np.minimum(ratio(part, whole), 1), ratio(np.square(z), whole)
    centre = (p + k / 2) / (1 + k)
    half = np.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
    return np.clip(centre - half, 0, p), np.clip(centre + half, p, 1)


def share_interval(counts: ArrayLike) -> tuple[Floats, Floats]:
    """The 95% Wilson interval of each group's share of each label.

    Args:
        counts: A table with a row for each label and a column for each group.

    Returns:
        The lower ends and the upper ends, each in the shape of `counts`.

    Examples:
        >>> [end[0, 0].round(3).item() for end in share_interval([[30, 70]])]
        [0.219, 0.396]
    """
    table = as_table(counts)
    return rate_intervals(table, table.sum(axis=1, keepdims=True))


def clear_gaps(part: Array, whole: Array) -> tuple[Floats, Array, Array]:
    """For each row of rates `part[..., G] / whole[G]`: the gap that is beyond noise, and its two groups.

    The gap runs from the lowest upper end of a 95% interval to the highest lower end, so that a group of a
    few items cannot make it. The intervals widen with the number of groups, so that many cannot either.
    """
    low, high = rate_intervals(part, whole, stricter_z(int(np.count_nonzero(whole)) - 1))
    low, high = np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)
    return low.max(axis=-1) - high.min(axis=-1), high.argmin(axis=-1), low.argmax(axis=-1)


def recentred(value: float, draws: Floats) -> tuple[float, float]:
    """The middle 95% of a bootstrap's draws, with their median moved onto the observed value.

    Resampling adds noise to noise, which would otherwise inflate a sum of absolute values.
    """
    low, median, high = np.nanquantile(draws, (ENDS[0], 0.5, ENDS[1])).tolist()
    return value - (median - low), value + (high - median)


def stricter_z(tests: float) -> float:
    """The z at which this many 95% intervals all hold together (Bonferroni)."""
    return -NormalDist().inv_cdf(ENDS[0] / max(tests, 1))


def count_pairs(whole: Array) -> int:
    """The pairs of groups with items, over all rows."""
    groups = (whole > 0).sum(axis=-1)
    return int((groups * (groups - 1) // 2).sum())


def gap_interval(part: Array, whole: Array, pairs: float) -> tuple[Floats, Floats]:
    """The 95% interval of the highest rate less the lowest, for each row of `part[..., G] / whole[..., G]`.

    Each pair of groups has Newcombe's interval. Noise alone opens a gap between some of many groups, so the
    lower end holds for all the `pairs` that are looked at. The upper end need hold only for the widest one.
    """
    low = _extreme(_least_difference, part, whole, stricter_z(pairs), 1)
    return np.maximum(low, 0), np.minimum(-_extreme(_least_difference, part, whole, Z_95, -1), 1)


def ratio_interval(part: Array, whole: Array, pairs: float) -> tuple[Floats, Floats]:
    """As `gap_interval`, for the lowest rate over the highest (Donner and Zou's interval of a ratio)."""
    widest = _extreme(_least_ratio, part, whole, stricter_z(pairs), 1)
    return np.minimum(_extreme(_least_ratio, part, whole, Z_95, -1), 1), 1 / np.maximum(widest, 1)


def ratio_to_highest_intervals(part: Array, whole: Array) -> tuple[Floats, Floats]:
    """The 95% interval of each rate `part[G] / whole[G]` over the highest, whichever group truly has that."""

    def least(z: float, *, over_rivals: bool) -> Floats:
        rate, (low, high) = ratio(part, whole), rate_intervals(part, whole, z)
        rival = _leading(high if over_rivals else low)
        own, other = np.broadcast_arrays(np.arange(len(rate))[:, None], rival)
        a, b = (own, other) if over_rivals else (other, own)
        return np.where(a == b, 1, _least_ratio(rate[a], low[a], rate[b], high[b]))

    widest = np.fmax.reduce(least(stricter_z(len(part) - 1), over_rivals=False), axis=1, initial=1)
    return np.fmin.reduce(least(Z_95, over_rivals=True), axis=1, initial=1), 1 / widest


def _extreme(least: Callable[..., Floats], part: Array, whole: Array, z: float, sign: int) -> Floats:
    """The largest, or with a sign of -1 the smallest, of the lower ends of all ordered pairs of groups."""
    rate, (low, high) = ratio(part, whole), rate_intervals(part, whole, z)
    a, b = _leading(sign * low), _leading(-sign * high)
    first = (np.take_along_axis(each, a, -1)[..., :, None] for each in (rate, low))
    second = (np.take_along_axis(each, b, -1)[..., None, :] for each in (rate, high))
    ends = np.where(a[..., :, None] == b[..., None, :], np.nan, least(*first, *second))
    return sign * np.fmax.reduce(sign * ends, axis=(-2, -1))


def _leading(values: Floats) -> Ints:
    """Only groups near the top can make an extreme, so that many groups do not cost their square."""
    return np.argsort(-values, axis=-1)[..., :_RIVALS]


def _least_difference(first: Floats, low: Floats, second: Floats, high: Floats) -> Floats:
    """The lower end for `first - second`, from the first's lower end and the second's upper end."""
    return first - second - np.hypot(first - low, high - second)


def _least_ratio(first: Floats, low: Floats, second: Floats, high: Floats) -> Floats:
    """The r at which `_least_difference` of `first - r * second` is 0."""
    product, top, bottom = first * second, low * (2 * first - low), high * (2 * second - high)
    below = product + np.sqrt(np.maximum(product**2 - top * bottom, 0))
    return top / np.where(below == 0, 1, below)
