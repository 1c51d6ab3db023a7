"""How strongly, and how widely, an attribute is tied to a target in a data set.

Arguments are counts `[L, G]`: a row for each value of the target, a column for each value of the attribute.
Magnitude and prevalence are equations 1 and 2 of "Towards Real World Debiasing".
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.metrics.shares import dataset_bias
from rba.metrics.tables import ROUNDING, as_table, ratio


def magnitude(counts: ArrayLike, *, base: float = math.e, smoothing: float = 0) -> Floats:
    """How strongly each value a of an attribute is tied to the target y: `KL(P(y) || P(y | a))`.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.
        base: Of the logarithm: e gives nats, and 2 bits.
        smoothing: Added to each cell of the rows and columns that occur, so that no magnitude is infinite.

    Returns:
        A number for each value: infinite if it never occurs with some y, and NaN if it has no items.

    Examples:
        >>> magnitude([[45, 5], [5, 45]]).round(4).tolist()
        [0.5108, 0.5108]
    """
    if not 0 <= smoothing < math.inf:
        raise InputError(f"smoothing must be a number, 0 or more, not {smoothing!r}")
    table = as_table(counts)
    table = table[table.sum(axis=1) > 0]
    occurs = table.sum(axis=0) > 0
    table = table + smoothing * occurs
    marginal = ratio(table.sum(axis=1, keepdims=True), table.sum())
    with np.errstate(divide="ignore"):
        nats = (marginal * np.log(marginal / target_given_attribute(table))).sum(axis=0)
    return np.where(occurs, np.where(nats < ROUNDING, 0, nats), np.nan) / _nats_per_unit(base)


def prevalence(
    counts: ArrayLike, threshold: float = 0.1, *, base: float = math.e, smoothing: float = 0
) -> float:
    """How widely an attribute is tied to the target.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.
        threshold: The magnitude above which a value counts as biased.
        base: Of the logarithm: e gives nats, and 2 bits.
        smoothing: Added to each cell of the rows and columns that occur, so that no magnitude is infinite.

    Returns:
        The share of items whose value has a `magnitude` above the threshold.

    Examples:
        >>> prevalence([[45, 5, 50], [5, 45, 50]])
        0.5
    """
    items = as_table(counts).sum(axis=0)
    biased = magnitude(counts, base=base, smoothing=smoothing) > _checked(threshold)
    return float(ratio(items[biased].sum(), items.sum()))


def prevalence_curve(
    counts: ArrayLike, *, base: float = math.e, smoothing: float = 0
) -> tuple[Floats, Floats]:
    """The `prevalence` at every threshold.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.
        base: Of the logarithm: e gives nats, and 2 bits.
        smoothing: Added to each cell of the rows and columns that occur, so that no magnitude is infinite.

    Returns:
        The thresholds at which it steps down, from 0, and the prevalence from each up to the next.

    Examples:
        >>> [each.round(2).tolist() for each in prevalence_curve([[45, 5, 50], [5, 45, 50]])]
        [[0.0, 0.51], [0.5, 0.0]]
    """
    items = as_table(counts).sum(axis=0)
    values = magnitude(counts, base=base, smoothing=smoothing)[items > 0]
    order = np.argsort(values)
    above = np.append(np.cumsum(items[items > 0][order][::-1])[::-1], 0)
    thresholds = np.union1d([0.0], values[np.isfinite(values)])
    return thresholds, ratio(above[np.searchsorted(values[order], thresholds, side="right")], items.sum())


def correlated_target(counts: ArrayLike) -> Ints:
    """For each attribute value, the row that it favours: the one with the largest `P(y | a) - P(y)`."""
    table = as_table(counts)
    excess = target_given_attribute(table) - ratio(table.sum(axis=1, keepdims=True), table.sum())
    return np.nan_to_num(excess).argmax(axis=0)


def alignment(
    counts: ArrayLike, threshold: float = 0.1, *, base: float = math.e, smoothing: float = 0
) -> Array:
    """Which cells go with an attribute's bias, and which against it.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.
        threshold: The magnitude above which a value counts as biased.
        base: Of the logarithm: e gives nats, and 2 bits.
        smoothing: Added to each cell of the rows and columns that occur, so that no magnitude is infinite.

    Returns:
        For each cell "neutral" if its value is not biased, "aligned" for the target that the value favours
        most, and else "conflicting".

    Examples:
        >>> alignment([[45, 5], [5, 45]]).tolist()
        [['aligned', 'conflicting'], ['conflicting', 'aligned']]
    """
    biased = magnitude(counts, base=base, smoothing=smoothing) > _checked(threshold)
    favoured = np.arange(len(as_table(counts)))[:, None] == correlated_target(counts)
    return np.where(biased, np.where(favoured, "aligned", "conflicting"), "neutral")


def attribute_given_target(counts: ArrayLike) -> Floats:
    """`P(a | y)`, the target-conditioned probability. It is `dataset_bias` under another name.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.

    Returns:
        The probabilities, of which each row sums to 1.

    Examples:
        >>> attribute_given_target([[1, 3], [1, 1]]).tolist()
        [[0.25, 0.75], [0.5, 0.5]]
    """
    return dataset_bias(counts)


def target_given_attribute(counts: ArrayLike) -> Floats:
    """`P(y | a)`, the attribute-conditioned probability.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.

    Returns:
        The probabilities, of which each column sums to 1.

    Examples:
        >>> target_given_attribute([[1, 3], [1, 1]]).tolist()
        [[0.5, 0.75], [0.5, 0.25]]
    """
    table = as_table(counts)
    return ratio(table, table.sum(axis=0))


def conditional_entropy(counts: ArrayLike, *, base: float = math.e) -> float:
    """`H(y | a)`: how much of the target is still unknown once the attribute is known.

    Args:
        counts: A table with a row for each value of the target and a column for each value of the attribute.
        base: Of the logarithm: e gives nats, and 2 bits.

    Returns:
        0 when the attribute gives the target away, and `H(y)` when it tells nothing.

    Examples:
        >>> conditional_entropy([[5, 5], [5, 5]], base=2)
        1.0
    """
    table = as_table(counts)
    occurs = table > 0
    surprise = -np.log(target_given_attribute(table)[occurs])
    return abs(float(ratio(table[occurs] @ surprise, table.sum()))) / _nats_per_unit(base)


def _nats_per_unit(base: float) -> float:
    if not 1 < base < math.inf:
        raise InputError(f"the base of the logarithm must be above 1, not {base!r}")
    return math.log(base)


def _checked(threshold: float) -> float:
    if not 0 <= threshold < math.inf:
        raise InputError(f"threshold must be a number, 0 or more, not {threshold!r}")
    return threshold
