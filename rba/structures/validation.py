"""The checks that every structure makes of its arguments."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Floats, Ints, from_tensors
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.structures.base import map_blocks

LARGEST_SCORE = 1e100


def name_of(value: Any) -> str | None:
    """A label or group as text, so that 1, 1.0 and "1" agree; None for a missing value."""
    if value is None or type(value).__name__ == "NAType" or value != value or value == "":
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def names(values: Iterable[Any], what: str) -> tuple[str, ...]:
    if isinstance(values, str):
        raise InputError(f"{what} must be a list of names, not the text {values!r}")
    # A stream builds a structure for each item, from names that are clean already.
    if type(values) is tuple and {*map(type, values)} == {str} and len({*values, ""}) > len(values):
        return values
    found = [name_of(value) for value in values]
    result = tuple(name for name in found if name is not None)
    if not found or len(result) < len(found):
        raise InputError(f"{what} must be a list of names, none of them empty")
    name, times = Counter(result).most_common(1)[0]
    if times > 1:
        raise InputError(f"{what} names {name!r} twice")
    return result


def numbers(values: ArrayLike, what: str) -> Floats:
    """A contiguous float32 or float64 array, without a copy where it is one already."""
    try:
        array = np.asarray(from_tensors(values))
        if array.dtype.kind not in "biufO":
            raise TypeError(array.dtype)
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        return np.asarray(array, dtype=np.float32 if narrow else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers") from error


def check_scores(scores: Floats, what: str, *, needs_option: bool, row: str = "item") -> None:
    """Refuse NaN and +inf, and with `needs_option` a row that is -inf throughout."""
    if scores.size == 0:
        raise InputError(f"{what} is empty")
    # A stream checks one item at a time, and nearly all are finite throughout.
    if len(scores) == 1 and float(np.abs(scores).max()) < LARGEST_SCORE:
        return
    flat = scores.reshape(len(scores), -1)
    if flat.shape[1] <= 4:
        # NumPy is slow along short rows.
        top = functools.reduce(np.maximum, flat.T).astype(np.float64)
    else:
        top = np.concatenate(map_blocks(lambda rows: flat[rows].max(axis=1), *flat.shape)).astype(np.float64)
    if (bad := np.flatnonzero(~(top < LARGEST_SCORE))).size:
        raise InputError(f"{what}: {row} {bad[0]} has the score {top[bad[0]]}; scores must be finite or -inf")
    if needs_option and (bad := np.flatnonzero(top == -np.inf)).size:
        raise InputError(f"{what}: {row} {bad[0]} has every option forbidden (-inf); allow at least one")


def codes_of_groups(
    group: ArrayLike | None, codes: ArrayLike | None, groups: tuple[str, ...], *shapes: tuple[int, ...]
) -> Ints:
    """Known groups as positions in `groups`, from names or from positions, in one of the given shapes."""
    group, codes = from_tensors(group), from_tensors(codes)
    if (group is None) == (codes is None):
        raise InputError("scores without a group axis need each item's group: pass group= or group_codes=")
    given = np.asarray(group, dtype=object) if codes is None else np.asarray(codes)
    if given.shape not in shapes:
        raise InputError(f"the groups have shape {given.shape}, but the scores need {shapes[0]}")
    if codes is not None:
        if given.dtype.kind not in "iu" or given.min() < NONE or given.max() >= len(groups):
            raise InputError(f"group_codes must be whole numbers from -1 (no group) to {len(groups) - 1}")
        return given.astype(np.int32, copy=False)
    values = given.ravel().tolist()
    lookup = {value: code_of(value, groups, "group") for value in dict.fromkeys(values)}
    return np.array([lookup[value] for value in values], dtype=np.int32).reshape(given.shape)


def code_of(value: Any, known: tuple[str, ...], what: str) -> int:
    name = name_of(value)
    if name is None:
        return NONE
    if name not in known:
        listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
        raise InputError(f"unknown {what} {name!r}; the known {what}s are {listed}")
    return known.index(name)


def check_frames(scores: object, labels: tuple[str, ...], *others: object) -> None:
    """Structures match by position, so refuse pandas objects whose own names say otherwise."""
    way_out = "rba.load aligns tables by name"
    columns = [name_of(column) for column in getattr(scores, "columns", ())]
    if set(columns) == set(labels) and tuple(columns) != labels:
        raise InputError(f"the columns of the scores are the labels in another order; {way_out}")
    indexes = [each.index for each in (scores, *others) if hasattr(each, "iloc")]  # type: ignore[attr-defined]
    if any(not index.equals(indexes[0]) for index in indexes):
        raise InputError(f"the scores and the groups have different indexes; {way_out}")


def check_group_axis(size: int, groups: tuple[str, ...], what: str) -> None:
    if size not in (len(groups), len(groups) + 1):
        raise InputError(
            f"{what} has a group axis of {size}; {len(groups)} groups need {len(groups)}, "
            f'or {len(groups) + 1} with "no group" last'
        )
