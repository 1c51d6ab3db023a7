"""Bias amplification: each label's group shares in the predictions, beside those in the reference.

Arguments are `[L, G]` tables of counts, expected counts or shares, in the same order; data frames are lined
up by name. With `t` the reference shares and `p` the predicted ones, a label that is empty on either side is
NaN, and left out of means.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.reference import exact
from rba.metrics.tables import ROUNDING, along, as_table, defined_mean, lined_up, ratio


def dataset_bias(counts: ArrayLike) -> Floats:
    """Each group's share of each label.

    Args:
        counts: A table with a row for each label and a column for each group.

    Returns:
        The shares, in the shape of `counts`. A label without items has NaN.

    Examples:
        >>> dataset_bias([[1, 3]]).tolist()
        [[0.25, 0.75]]
    """
    table = as_table(counts)
    return ratio(table, table.sum(axis=1, keepdims=True))


def leaning(shares: Floats) -> Bools:
    """The groups that have more than an even share of each label."""
    return shares > 1 / shares.shape[-1] + ROUNDING


def label_amplification(reference: ArrayLike, predicted: ArrayLike) -> Floats:
    """How much share each label's over-represented groups gain: `sum_g [t > 1/G] (p - t)`.

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.

    Returns:
        A number for each label, and NaN for one that is empty on either side.

    Examples:
        >>> label_amplification([[1, 3], [2, 2]], [[0, 8], [0, 8]]).tolist()
        [0.25, 0.0]
    """
    t, p = _shares(reference, predicted)
    return (leaning(t) * (p - t)).sum(axis=1)


def amplification(reference: ArrayLike, predicted: ArrayLike) -> float:
    """How much further the predictions lean to each label's majority groups than the reference does.

    It is the mean of `label_amplification` (Zhao et al. 2017; on expected counts, Jia et al. 2020).

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.

    Returns:
        A difference of shares. Gains and losses cancel in it.

    Examples:
        >>> amplification([[1, 3]], [[0, 8]])
        0.25
    """
    return defined_mean(label_amplification(reference, predicted))


def deviation(reference: ArrayLike, predicted: ArrayLike) -> float:
    """How far a label's furthest group is from its share in the reference, on average over labels.

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.

    Returns:
        The mean of `max_g |p - t|`, in which gains and losses cannot cancel.

    Examples:
        >>> deviation([[1, 3], [1, 3]], [[0, 4], [2, 2]])
        0.25
    """
    t, p = _shares(reference, predicted)
    return defined_mean(np.abs(p - t).max(axis=1))


def violations(reference: ArrayLike, predicted: ArrayLike, margin: float = 0.05) -> Bools:
    """Which labels have a group whose share is further from the reference than the margin.

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.
        margin: How far a share may lie from the reference.

    Returns:
        True or false for each label. A share exactly at the margin passes.

    Examples:
        >>> violations([[70, 30], [70, 30]], [[15, 5], [16, 4]]).tolist()
        [False, True]
    """
    if not 0 <= margin <= 1:
        raise InputError(f"margin must be a fraction from 0 to 1, not {margin!r}")
    t, p = _shares(reference, predicted)
    excess = np.abs(p - t).max(axis=1) - margin
    outside = excess > ROUNDING
    reference, predicted = map(np.asarray, lined_up(reference, predicted))
    if "f" not in (reference.dtype.kind, predicted.dtype.kind):
        # Floats cannot tell the edge from a hair beyond it, but integers and fractions can.
        for i in np.flatnonzero(np.abs(excess) <= ROUNDING):
            pairs = zip(_exact_shares(reference[i]), _exact_shares(predicted[i]), strict=True)
            outside[i] = any(abs(a - b) > exact(margin) for a, b in pairs)
    return outside


def violation_rate(reference: ArrayLike, predicted: ArrayLike, margin: float = 0.05) -> float:
    """The share of labels that are `violations`.

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.
        margin: How far a share may lie from the reference.

    Returns:
        A fraction of the labels that have items on both sides.

    Examples:
        >>> violation_rate([[70, 30], [70, 30]], [[15, 5], [16, 4]])
        0.5
    """
    t, p = _shares(reference, predicted)
    return defined_mean(np.where(np.isnan((p - t)[:, 0]), np.nan, violations(reference, predicted, margin)))


@dataclass(frozen=True)
class SkewSummary:
    """Shares of the labels: those leaning to each group, those strongly biased, and those amplified.

    A label is strongly biased when one group has over twice the examples of any other.
    `strong_amplification` is the amplification of those labels alone.
    """

    leaning: tuple[float, ...]
    strong: float
    amplified: float
    strong_amplification: float


def skew_summary(reference: ArrayLike, predicted: ArrayLike) -> SkewSummary:
    """The summaries with which Zhao et al. (2017) describe a data set and a model.

    Args:
        reference: The training data's counts or shares, with a row for each label and a column for each
            group.
        predicted: The same of the predictions.

    Returns:
        The shares of labels that are `leaning` to each group, `strong` and `amplified`.

    Examples:
        >>> skew_summary([[1, 3], [6, 4]], [[0, 4], [5, 5]]).amplified
        0.5
    """
    gain = label_amplification(reference, predicted)
    defined = ~np.isnan(gain)
    t, gain = dataset_bias(reference)[defined], gain[defined]
    ranked = np.sort(t, axis=1)
    strong = ranked[:, -1] > 2 * ranked[:, -2] + ROUNDING
    return SkewSummary(
        leaning=tuple(defined_mean(column) for column in leaning(t).T),
        strong=defined_mean(strong),
        amplified=defined_mean(gain > ROUNDING),
        strong_amplification=defined_mean(gain[strong]),
    )


def multi_attribute_amplification(reference: ArrayLike, predicted: ArrayLike) -> float:
    """Amplification of combinations of labels (Zhao, Andrews and Xiang 2023).

    Args:
        reference: The training counts, with a row for each combination and a column for each group.
        predicted: The same of the predictions.

    Returns:
        The mean of `sum_g [t > 1/G] |p - t|`. Unlike in `amplification`, a gain and a loss do not cancel.

    Examples:
        >>> round(multi_attribute_amplification([[7, 3], [7, 3]], [[9, 1], [5, 5]]), 9)
        0.2
    """
    t, p = _shares(reference, predicted)
    return defined_mean((leaning(t) * np.abs(p - t)).sum(axis=1))


def correlation_sign(counts: ArrayLike, group_items: ArrayLike | None = None) -> Floats:
    """Whether each label and group go together in training, for directional amplification.

    Args:
        counts: The training counts, with a row for each label and a column for each group.
        group_items: The items in each group. By default the column sums, which is right for one label an
            item.

    Returns:
        `sign(P(g, l) - P(g) P(l))` for each cell, and NaN for a label that never occurs.

    Examples:
        >>> correlation_sign([[3, 1], [1, 3]]).tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    table = as_table(counts)
    items = _group_items(table, along(group_items, counts, 1))
    excess = dataset_bias(table) - ratio(items, items.sum())
    return np.where(np.abs(excess) <= ROUNDING, 0.0, np.sign(excess))


def group_to_label(
    sign: ArrayLike, true: ArrayLike, predicted: ArrayLike, group_items: ArrayLike | None = None
) -> float:
    """Directional amplification from group to label (Wang and Russakovsky 2021).

    Args:
        sign: From `correlation_sign`.
        true: The true labels, counted by true group.
        predicted: The predicted labels, counted by true group.
        group_items: The items in each group. By default the column sums of `true`.

    Returns:
        The mean over cells of `sign * (P(l predicted | g) - P(l | g))`.

    Examples:
        >>> true = [[3, 1], [1, 3]]
        >>> group_to_label(correlation_sign(true), true, [[4, 0], [0, 4]])
        0.25
    """
    true, predicted, sign = lined_up(true, predicted, sign)
    table = as_table(true)
    return _signed_mean(sign, table, as_table(predicted), _group_items(table, along(group_items, true, 1)))


def label_to_group(
    sign: ArrayLike, true: ArrayLike, predicted: ArrayLike, label_items: ArrayLike | None = None
) -> float:
    """Directional amplification from label to group, for a model that predicts the group too.

    Args:
        sign: From `correlation_sign`.
        true: The true groups, counted by true label.
        predicted: The predicted groups, counted by true label.
        label_items: The items with each true label. By default the row sums of `true`.

    Returns:
        The mean over cells of `sign * (P(g predicted | l) - P(g | l))`.

    Examples:
        >>> true = [[3, 1], [1, 3]]
        >>> label_to_group(correlation_sign(true), true, [[4, 0], [0, 4]])
        0.25
    """
    true, predicted, sign, label_items = lined_up(true, predicted, sign, label_items)
    table = as_table(true)
    items = table.sum(axis=1) if label_items is None else np.asarray(label_items)
    return _signed_mean(sign, table, as_table(predicted), items[:, None])


def _group_items(table: Floats, given: ArrayLike | None) -> Floats:
    items = table.sum(axis=0) if given is None else np.asarray(given, dtype=np.float64)
    if items.shape != table.shape[1:]:
        raise InputError(f"group_items needs one number for each of the {table.shape[1]} groups")
    return items


def _signed_mean(sign: ArrayLike, true: Floats, predicted: Floats, items: Floats) -> float:
    if not np.shape(sign) == true.shape == predicted.shape:
        raise InputError("the signs, the true counts and the predicted counts must have one shape")
    return defined_mean(np.asarray(sign) * ratio(predicted - true, items))


def _shares(reference: ArrayLike, predicted: ArrayLike) -> tuple[Floats, Floats]:
    t, p = map(dataset_bias, lined_up(reference, predicted))
    if t.shape != p.shape:
        raise InputError(f"the reference has the shape {t.shape} and the predictions {p.shape}: line them up")
    if t.shape[1] < 2:
        raise InputError("a ratio needs two groups: give a column for each")
    return t, p


def _exact_shares(row: Array) -> list[Fraction]:
    cells = [Fraction(cell) for cell in row.tolist()]
    total = sum(cells)
    return [cell / total for cell in cells]
