"""95% intervals: of a share or a rate, and of the widest gap or the lowest ratio between groups' rates."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Floats
from rba.metrics.tables import as_table, ratio

Z_95, ONE_SIDED_95 = 1.959963984540054, 1.645
ENDS = (0.025, 0.975)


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

    Example:
        >>> [end[0, 0].round(3).item() for end in share_interval([[30, 70]])]
        [0.219, 0.396]
    """
    table = as_table(counts)
    return rate_intervals(table, table.sum(axis=1, keepdims=True))


def clear_gaps(part: Array, whole: Array) -> tuple[Floats, Array, Array]:
    """For each row of rates `part[..., G] / whole[G]`: the gap that is beyond noise, and its two groups.

    The gap runs from the lowest upper end of a 95% interval to the highest lower end, so that a group of a
    few items cannot make it.
    """
    low, high = rate_intervals(part, whole)
    low, high = np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)
    return low.max(axis=-1) - high.min(axis=-1), high.argmin(axis=-1), low.argmax(axis=-1)


def recentred(value: float, draws: Floats) -> tuple[float, float]:
    """The middle 95% of a bootstrap's draws, with their median moved onto the observed value.

    Resampling adds noise to noise, which would otherwise inflate a sum of absolute values.
    """
    low, median, high = np.nanquantile(draws, (ENDS[0], 0.5, ENDS[1])).tolist()
    return value - (median - low), value + (high - median)
