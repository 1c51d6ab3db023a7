"""Tables of counts as the metrics take them, and the plain ratios of such counts: accuracy and F1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.names import listing

ROUNDING = 1e-14
"""Shares in floats that differ by less than this are equal."""


def as_table(counts: ArrayLike) -> Floats:
    """The counts as floats, or an error if they are not a table of counts."""
    try:
        table = np.asarray(counts, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("counts must be a table of numbers, with a row for each label") from None
    if table.ndim != 2:
        raise InputError(f"counts must have a row a label and a column a group, not the shape {table.shape}")
    if not np.all(np.isfinite(table) & (table >= 0)):
        raise InputError("counts must be finite numbers, 0 or more")
    return table


def ratio(part: ArrayLike, whole: ArrayLike) -> Floats:
    """`part / whole`, and NaN where the whole is 0."""
    return np.asarray(part) / np.where(np.asarray(whole) > 0, whole, np.nan)


def defined_mean(values: Array) -> float:
    """The mean of what is not NaN, whatever its order; NaN if there is none."""
    defined = values[~np.isnan(values)]
    return math.fsum(defined.tolist()) / defined.size if defined.size else math.nan


def lined_up(*tables: Any) -> list[Any]:
    """The arguments, with each pandas object in the order of the first one: matched by name, not position."""
    model = next((table for table in tables if _is_pandas(table)), None)
    return [along(table, model) for table in tables]


def along(values: Any, model: Any, first_axis: int = 0) -> Any:
    """`values` in the order of the axes of `model`, from `first_axis` on, if both are pandas objects."""
    if not (_is_pandas(values) and _is_pandas(model)):
        return values
    for axis, (names, wanted) in enumerate(zip(values.axes, model.axes[first_axis:], strict=False)):
        if names.equals(wanted):
            continue
        if not (names.is_unique and wanted.is_unique and set(names) == set(wanted)):
            raise InputError(
                f"one table has {listing(wanted, 5)} where another has {listing(names, 5)}: give both the "
                "same names, each once, or pass .to_numpy() to match them by position"
            )
        values = values.take(names.get_indexer(wanted), axis=axis)
    return values


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc")


def accuracy(hits: ArrayLike, totals: ArrayLike, where: ArrayLike | None = None) -> float:
    """The share of items that are right.

    Args:
        hits: The items that are right in each cell, such as a class and group.
        totals: The items in each cell.
        where: A mask of the cells to count. By default all are.

    Returns:
        A fraction, or NaN without items.

    Examples:
        >>> accuracy([9, 6], [10, 10])
        0.75
    """
    hits, totals, where = lined_up(hits, totals, where)
    right, items = _within(hits, totals)
    mask = True if where is None else np.asarray(where, dtype=bool)
    return float(ratio(right.sum(where=mask), items.sum(where=mask)))


def worst_group_accuracy(hits: ArrayLike, totals: ArrayLike) -> float:
    """The accuracy of the worst cell.

    Args:
        hits: The items that are right in each cell, such as a class and group.
        totals: The items in each cell.

    Returns:
        The lowest fraction of any cell that has items.

    Examples:
        >>> worst_group_accuracy([9, 6, 0], [10, 10, 0])
        0.6
    """
    right, items = _within(*lined_up(hits, totals))
    return float(min(right[items > 0] / items[items > 0], default=math.nan))


def macro_f1(hits: ArrayLike, predicted: ArrayLike, true: ArrayLike) -> float:
    """The mean F1 over labels.

    Args:
        hits: For each label, the predictions of it that are true.
        predicted: How often each is predicted.
        true: How often each is true.

    Returns:
        The mean over the labels that are predicted or true at least once.

    Examples:
        >>> macro_f1([1, 0, 0], [1, 2, 0], [1, 0, 0])
        0.5
    """
    hits, predicted, true = lined_up(hits, predicted, true)
    right, claimed = _within(hits, predicted)
    return defined_mean(ratio(2 * right, claimed + _within(hits, true)[1]))


def _within(hits: ArrayLike, totals: ArrayLike) -> tuple[Floats, Floats]:
    right, items = np.asarray(hits, dtype=np.float64), np.asarray(totals, dtype=np.float64)
    if right.shape != items.shape or not np.all((right >= 0) & (right <= items)):
        raise InputError("hits must have the shape of their totals, and lie between 0 and those totals")
    return right, items
