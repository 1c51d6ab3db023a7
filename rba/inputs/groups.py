"""Each item's group: a column, a band of a number or an intersection, within a stratum, or as P(group).

Tables are only named here, so that groups which come as values need NumPy alone.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core import limits
from rba.core.arrays import Floats
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import (
    Names,
    intersect,
    key,
    listing,
    lookup,
    merge_note,
    of_known_values,
    order,
    quoted,
    spell,
    split_intersection,
    unify,
)
from rba.core.reference import Reference, unknown_group
from rba.inputs import kinds
from rba.inputs.options import ReadOptions, bands_of
from rba.inputs.schema import Schema
from rba.structures import validation

if TYPE_CHECKING:
    from rba.inputs.table import Table

PREFIX = "group_"
"""Marks a column of group probabilities, where the group's bare name would not."""
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "\\n", "?", "-1"}


def looks_missing(name: str) -> bool:
    """Whether a name is one that programs write for a missing value."""
    return key(name) in _MISSING


def read_names(table: Table, column: str, missing: Sequence[str], known: Sequence[str] = ()) -> Names:
    """A column of groups without the `missing` texts. Another marker for a missing value draws a warning."""
    if table.is_list(column):
        raise InputError(
            f"{table.source}, column {quoted(column)}: holds lists, but an item can have only one group: "
            "make a yes/no column for each identity, and audit one at a time or all with --each-group"
        )
    names = table.blanked(column, missing).names(column, known)
    for code, name in enumerate(names.values):
        if looks_missing(name):
            table.doubt(column, name, names.codes == code, "counts as a value of its own", "missing_marker")
    return names


def band_names(edges: Sequence[float]) -> list[str]:
    """The names of the bands between rising edges. A value at an edge lies in the band above it."""
    text = [spell(edge) for edge in edges]
    return [
        f"under {text[0]}",
        *(f"{low} to under {high}" for low, high in pairwise(text)),
        f"{text[-1]} and over",
    ]


def _read_column(
    table: Table, column: str, edges: Sequence[float], missing: Sequence[str], known: Sequence[str] = ()
) -> Names:
    if not edges:
        return read_names(table, column, missing, known)
    table, bands = table.blanked(column, missing), band_names(edges)
    # The predictions that we write name the bands.
    if not table.is_numeric(column) and set(table.names(column).values) <= set(bands):
        return table.names(column, known)
    values = table.numbers(column, empty=np.nan)
    table.doubt(column, "-1", values == -1, f"counts as {quoted(bands[0])}", "missing_marker")
    codes = np.where(np.isnan(values), NONE, np.searchsorted(edges, values, side="right"))
    return unify(bands, codes, known)[0]


def read_groups(
    table: Table, columns: Sequence[str], options: ReadOptions, known: Sequence[str] = ()
) -> Names:
    """A group for each row, from the columns that `roles.group_columns` gives. `known` groups come first.

    An empty cell means no group. Under `each_group` that takes all of them, and a stratum may be empty.
    """
    bands = bands_of(options.edges, options.group, options.within)
    bands = bands if len(bands) == len(columns) else ((),) * len(columns)
    if len(columns) == 1:
        return _read_column(table, columns[0], bands[0], options.missing, known)
    codes = np.zeros(len(table), np.int64)
    values: list[tuple[str, ...]] = [()]
    for column, edges in zip(columns, bands, strict=True):
        names = _read_column(table, column, edges, options.missing)
        texts = ("", *names.values)
        used, codes = np.unique(codes * len(texts) + names.codes + 1, return_inverse=True)
        limits.check_cells(1, len(used), table.source)
        values = [(*values[pair // len(texts)], texts[pair % len(texts)]) for pair in used.tolist()]
    names, merged = unify([_group_name(value, options) for value in values], codes, known)
    if merged:
        table.note(merge_note(table.source, merged))
    return names


def known_groups(table: Table, columns: Sequence[str], options: ReadOptions, groups: Sequence[str]) -> Names:
    """As `read_groups`, but a group that does not fit the known `groups` is refused."""
    names = read_groups(table, columns, options, groups)
    if not options.new_groups and (name := first_unknown(names.values[len(groups) :], groups, options)):
        row = int(np.argmax(names.codes == names.values.index(name)))
        raise unknown_group(name, groups, table.where(row))
    return names


def groups_of_values(schema: Schema, values: Sequence[Any], *, unknown: bool) -> Names:
    """`known_groups` for Python's values. A tuple holds an item's value in each group and stratum column."""
    groups, codes = schema.groups, dict.fromkeys(values, NONE)
    for value in codes:
        name = value if isinstance(value, str) and value in groups else _name_of_value(schema, value)
        if name and name not in groups:
            if (found := int(lookup([name], groups)[0])) >= 0:
                name = groups[found]
            elif not unknown and first_unknown([name], schema.groups, schema):
                raise InputError(
                    f"the group {quoted(name)} is not among the rule's ({listing(schema.groups, 12)}): "
                    'correct it, calibrate again with it, or let it through a stream with unknown="pass"'
                )
            else:
                groups = (*groups, name)
        codes[value] = groups.index(name) if name else NONE
    return Names(groups, np.fromiter(map(codes.__getitem__, values), np.int32, len(values)))


def _name_of_value(schema: Schema, value: Any) -> str:
    texts = [spell(validation.name_of(each)) for each in (value if isinstance(value, tuple) else [value])]
    if schema.missing:
        texts = ["" if lookup([text], schema.missing)[0] >= 0 else text for text in texts]
    if schema.edges and len(bands := schema.bands) == len(texts):
        texts = list(map(_band_of, texts, bands))
    return _group_name(texts, schema) if len(texts) > 1 else texts[0]


def _band_of(text: str, edges: Sequence[float]) -> str:
    if not (text and edges) or text in (bands := band_names(edges)):
        return text
    try:
        return "" if math.isnan(number := float(text)) else bands[bisect(edges, number)]
    except ValueError:
        raise InputError(
            f"the group {quoted(text)} is not a number, so it lies in none of the bands {listing(bands)}: "
            "give the number, in its place among the group columns, or leave it empty for no group"
        ) from None


def _group_name(values: Sequence[str], how: ReadOptions | Schema) -> str:
    own = values[: len(values) - len(how.within)]
    return intersect(values) if (any if _keeps_partial(how) else all)(own) else ""


def _keeps_partial(how: ReadOptions | Schema) -> bool:
    return how.each_group or (isinstance(how, ReadOptions) and how.partial_groups)


def first_unknown(names: Sequence[str], groups: Sequence[str], how: ReadOptions | Schema) -> str | None:
    """The first new name that is neither a known group in a new stratum, nor a permitted intersection."""

    def without_stratum(name: str) -> str:
        return intersect(split_intersection(name)[: -len(how.within)]) if how.within else name

    known = list(dict.fromkeys(map(without_stratum, groups))) if names else []
    own = list(map(without_stratum, names))
    for name, group, place in zip(names, own, lookup(own, known).tolist(), strict=True):
        if place < 0:
            permitted = how.each_group or (_keeps_partial(how) and "" in split_intersection(group))
            if not (permitted and of_known_values(group, known)):
                return name
    return None


def attributes_of(
    columns: Sequence[str], groups: Sequence[str], known: Mapping[str, Sequence[str]] | None = None
) -> dict[str, tuple[str, ...]]:
    """Each column's value in each intersection, "" where it has none. `known` values lend their spelling."""
    split = [split_intersection(group) for group in groups]
    if len(columns) < 2 or any(len(values) != len(columns) for values in split):
        return {}
    attributes = {}
    for column, values in zip(columns, zip(*split, strict=True), strict=True):
        spellings = sorted(set(known[column]) - {""}) if known else ()
        names, _ = unify(values, np.arange(len(values)), spellings)
        attributes[column] = tuple((*names.values, "")[code] for code in names.codes)
    return attributes


def blank_reference(groups: Sequence[str], columns: Sequence[str], source: str) -> Reference:
    """The reference of a run without training data. `columns` are those that the groups came from."""
    if len(groups) < 2:
        found = f"only the group {quoted(groups[0])}" if groups else "no group"
        raise InputError(
            f"{source}: has {found}, so there is nothing to compare: add items of another group, or name "
            "another column with --group"
        )
    groups = sorted(groups, key=order)
    return Reference.blank(groups, attributes_of(columns, groups))


def with_groups(reference: Reference, groups: Sequence[str]) -> Reference:
    """The reference with further intersections at its end, of which it has no examples."""
    new = tuple(group for group in groups if group not in reference.groups)
    if not new:
        return reference
    groups, counts = reference.groups + new, reference.counts
    return replace(
        reference,
        groups=groups,
        shares=tuple(row and row + (Fraction(0),) * len(new) for row in reference.shares),
        counts=counts and counts.aligned(counts.labels, groups),
        attributes=attributes_of(tuple(reference.attributes), groups, reference.attributes),
    )


def column_names(membership: Any) -> tuple[str, ...]:
    """The groups that the columns of a data frame or a dict of P(group) name. A bare array names none."""
    return tuple(map(spell, membership.keys() if hasattr(membership, "keys") else ()))


def read_membership(membership: Any, groups: Sequence[str], items: int) -> Floats:
    """P(group) as `[items, groups]`, from a column for each group, or from an array in their order."""
    names = column_names(membership)
    given = [membership[name] for name in membership] if names else membership
    values = validation.numbers(given, "membership")
    values = values.T if names else values
    if values.shape != (items, len(names or groups)):
        raise InputError(
            f"membership has shape {values.shape}: give [{items}, {len(groups)}], with the probabilities of "
            f"{listing(groups)}"
        )
    return membership_of(values, names or groups, groups, lambda row: f"membership, item {row}")


def membership_of(
    values: Floats, names: Sequence[str], groups: Sequence[str], where: Callable[[int], str]
) -> Floats:
    """P(group) in the order of `groups`, from the columns of the groups `names`.

    Of two groups one column will do; of more, an absent one is 0. Each row sums to exactly 1, but for an
    empty one: that item has no group, and its row is 0.
    """
    places = lookup(names, groups).tolist()
    if -1 in places:
        raise InputError(
            f"the column {quoted(names[places.index(-1)])} of group probabilities is not among the groups "
            f"({listing(groups, 12)}): name each column after a group"
        )
    if len(set(places)) < len(places):
        raise InputError(f"the group probabilities {listing(names)} name a group twice: name each once")
    empty, ordered = np.isnan(values).all(axis=1), np.zeros((len(values), len(groups)))
    if len(groups) == 2 and len(places) == 1:
        ordered[:] = 1 - values
    ordered[:, places] = values
    if not (proper := kinds.sums_to_one(ordered) | empty).all():
        row = int(proper.argmin())
        cause = "are missing in part" if np.isnan(values[row]).any() else "are not from 0 to 1 with the sum 1"
        raise InputError(
            f"{where(row)}: the group probabilities {cause}: give one for each of {listing(groups)}"
        )
    ordered = np.clip(ordered, 0, 1)
    return np.where(np.expand_dims(empty, 1), 0.0, ordered / ordered.sum(axis=1, keepdims=True))
