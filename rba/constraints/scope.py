"""What requirements are laid out for: the totals, their groups, and who is compared with whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from rba.constraints.families import FAMILIES, NEED_TRUTH, RATES, Among
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import Counts, positions
from rba.core.errors import InputError
from rba.core.names import intersect, lookup, order, quoted, split_intersection
from rba.core.reference import Reference, unknown_group

FALSE_ALARMS = 0.05
"""How often fair decisions may fail a requirement through any of the small groups."""


@dataclass(frozen=True)
class Columns:
    """Totals are `[labels, width]`: how many items get each label, in a column for each group.

    With `ungrouped`, a column for the items without a group follows. With `truth`, two more blocks follow,
    each with a column for each group: the items that truly have the label, and those known not to.
    """

    groups: int
    ungrouped: bool = False
    truth: bool = False

    @property
    def width(self) -> int:
        return self.groups * (3 if self.truth else 1) + self.ungrouped

    def block(self, among: Among) -> slice:
        first = {"all": 0, "true": 1, "false": 2}[among] * self.groups + (self.ungrouped and among != "all")
        return slice(first, first + self.groups)

    @property
    def everyone(self) -> slice:
        """The columns that hold each item once."""
        return slice(0, self.groups + self.ungrouped)

    def joined(self, selected: Array, true: Array | None = None, false: Array | None = None) -> Array:
        """Totals from their blocks. `selected` is `[labels, groups + 1]`, and ends with "no group"."""
        blocks = [selected[:, self.everyone]]
        if self.truth:
            assert true is not None and false is not None
            blocks += [true, false]
        return np.hstack(blocks)


def columns_for(constraints: Constraints, groups: int) -> Columns:
    return Columns(groups, bool(constraints.total), constraints.any_of(NEED_TRUTH) is not None)


def snapped(sums: Array) -> Array:
    """A sum of fractions that is whole but for rounding becomes whole, whatever the order of its terms."""
    if sums.dtype.kind != "f":
        return sums
    return np.where(np.abs(sums - np.rint(sums)) <= 1e-12 * np.abs(sums), np.rint(sums), sums)


def all_groups(groups: Sequence[str], reference: Reference) -> tuple[str, ...]:
    """Groups that only the reference has still have a share to meet. They come last."""
    known = set(reference.groups)
    if unknown := [group for group in groups if group not in known]:
        raise unknown_group(unknown[0], reference.groups)
    return tuple(dict.fromkeys([*groups, *reference.groups]))


@dataclass(frozen=True, eq=False)
class Grouping:
    """Sets of items that are compared with each other. Every requirement holds in each grouping.

    Usually there is one, of the groups themselves. `--each-group` makes one for each group column, its
    `attribute`, and `--within` one for each `stratum`: a stratum's columns are read as further group columns.

    Attributes:
        names: The sets that are compared.
        cells: The places, among the scope's `width` groups, of those that take part.
        value: For each of the `cells`, its place in `names`.
        is_plain: It compares all the groups themselves.
    """

    number: int
    attribute: str | None
    stratum: str | None
    names: tuple[str, ...]
    cells: Ints
    value: Ints
    width: int
    is_plain: bool = False

    @property
    def member(self) -> Ints:
        """`[groups, names]`: 1 where a group belongs to a set."""
        return self.spread(np.eye(len(self.names), dtype=np.int64)).T

    def merged(self, table: Array) -> Array:
        """A table by group on its last axis, summed by set."""
        return table if self.is_plain else table[..., self.cells] @ self.incidence

    def spread(self, coefficients: Array) -> Array:
        """Coefficients on the sets, as coefficients on the groups."""
        spread = np.zeros((*coefficients.shape[:-1], self.width), dtype=coefficients.dtype)
        spread[..., self.cells] = coefficients[..., self.value]
        return spread

    @cached_property
    def incidence(self) -> Ints:
        """The rows of `member` for the `cells`."""
        return (self.value[:, None] == np.arange(len(self.names))).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Scope:
    """`groups` are those of `all_groups`, and the arrays are totals in the layout of `columns`.

    Attributes:
        sizes: The totals if every item got every label, which are the denominators of the rates.
        before: The totals of the model's own outputs, if known.
        pooled: All strata are taken as one.
    """

    reference: Reference
    constraints: Constraints
    labels: tuple[str, ...]
    groups: tuple[str, ...]
    sizes: Array
    before: Array | None = None
    pooled: bool = False

    @cached_property
    def columns(self) -> Columns:
        return columns_for(self.constraints, len(self.groups))

    @property
    def min_predicted(self) -> int:
        return max(self.constraints.min_predicted, 1)

    @cached_property
    def chosen(self) -> Bools:
        """The labels that the user did not leave out."""
        return np.array(self.constraints.chosen(self.labels, self.reference), dtype=bool)

    def marked(self, option: str) -> Bools:
        """The label that the option `positive`, `favorable` or `adverse` names, if it is given."""
        return np.asarray(np.arange(len(self.labels)) == self.constraints.named(option, self.labels))

    def predicted(self, totals: Array) -> Array:
        """Each label's count among the items with a group."""
        return snapped(totals[:, : len(self.groups)].sum(axis=1))

    def enough(self, totals: Array) -> Bools:
        """The labels that are predicted often enough to be checked."""
        return np.asarray(self.predicted(totals) >= self.min_predicted)

    def items(self, grouping: Grouping) -> Floats:
        """The size of each of a grouping's sets."""
        return snapped(grouping.merged(self.sizes[0, : len(self.groups)]))

    @cached_property
    def tail(self) -> float:
        """The chance left beyond each end of a small group's interval: `FALSE_ALARMS`, shared by them all."""
        constraints = self.constraints
        sizes = (self.items(grouping) for grouping in self.groupings)
        small = [int(((each > 0) & (each < constraints.min_group)).sum()) for each in sizes]
        kinds = {among for name in constraints.limits if name in RATES for among in FAMILIES[name].among}
        labels = int(self.chosen.sum()) if constraints.positive is None else 1
        # Two or more small groups are also tested as one.
        return FALSE_ALARMS / 2 / max(sum(count + (count > 1) for count in small) * len(kinds) * labels, 1)

    @cached_property
    def groupings(self) -> list[Grouping]:
        width = len(self.groups)
        if self._is_plain:
            return [Grouping(0, None, None, self.groups, np.arange(width), np.arange(width), width, True)]
        found: dict[tuple[str | None, str | None], dict[int, str]] = defaultdict(dict)
        for cell, at in enumerate(self._in_reference.tolist()):
            values = {column: each[at] for column, each in self.reference.attributes.items()}
            for stratum, attribute, name in self._memberships(values):
                found[stratum, attribute][cell] = name
        if not found:
            raise InputError("no item has both a group and a stratum: fill in the column of --within")
        groupings, columns = list[Grouping](), [None, *self.reference.attributes]
        for stratum, attribute in sorted(found, key=lambda key: (order(key[0] or ""), columns.index(key[1]))):
            own = found[stratum, attribute]
            names = tuple(sorted(set(own.values())))
            if attribute and not self._strata_columns and len(names) < 2:
                raise InputError(f"the group column {quoted(attribute)} has one value only: leave it out")
            cells, value = np.array(list(own)), positions(list(own.values()), names)
            groupings.append(Grouping(len(groupings), attribute, stratum, names, cells, value, width))
        return groupings

    def places(self, group: str) -> list[tuple[int, int]] | None:
        """Where a group's items count, as pairs of a grouping's number and a place in its names.

        The group may be a new intersection of known values. In a new stratum it counts nowhere. None means
        that the group is unknown.
        """
        if self._is_plain:
            at = int(lookup([group], self.groups)[0])
            return None if at < 0 else [(0, at)]
        values = split_intersection(group)
        if len(values) != len(self._values):
            return None
        spelled = {}
        for (column, known), value in zip(self._values.items(), values, strict=True):
            at = int(lookup([value], known)[0])
            if value and at < 0 and column not in self._strata_columns:
                return None
            spelled[column] = value if at < 0 else known[at]
        return [self._places[key] for key in self._memberships(spelled) if key in self._places]

    def reference_of(self, grouping: Grouping) -> Reference:
        """The reference over a grouping's sets, of which there must be two or more."""
        reference, at = self.reference, self._in_reference[grouping.cells]
        if grouping.is_plain:
            return reference
        incidence, shares = grouping.incidence, []
        for row in reference.shares:
            merged = (
                [] if row is None else (np.array([row[g] for g in at], dtype=object) @ incidence).tolist()
            )
            total = sum(merged, Fraction(0))
            shares.append(tuple(share / total for share in merged) if total else None)
        counts = reference.counts
        if counts is not None:
            table, items = counts.table[:, at] @ incidence, counts.group_items[at] @ incidence
            counts = Counts(counts.labels, grouping.names, table, items)
        return Reference(reference.labels, grouping.names, tuple(shares), counts)

    def _memberships(self, values: dict[str, str]) -> list[tuple[str | None, str | None, str]]:
        """The stratum, the attribute and the set of each comparison that a group with these values is in.

        An empty value is no value: such a group counts for its other columns only, and in no stratum.
        """
        within = [values[column] for column in self._strata_columns]
        own = {column: value for column, value in values.items() if column not in self._strata_columns}
        if not (all(within) or self.pooled):
            return []
        stratum = _joined(within) if within and not self.pooled else None
        if self.constraints.each_group and len(own) > 1:
            return [(stratum, column, value) for column, value in own.items() if value]
        return [(stratum, None, _joined(list(own.values())))] if all(own.values()) else []

    @property
    def _is_plain(self) -> bool:
        return not self._strata_columns and not (self.constraints.each_group and self.reference.attributes)

    @cached_property
    def _strata_columns(self) -> tuple[str, ...]:
        return self.constraints.strata_columns(self.reference)

    @cached_property
    def _in_reference(self) -> Ints:
        return positions(self.groups, self.reference.groups)

    @cached_property
    def _values(self) -> dict[str, list[str]]:
        return {column: sorted(set(each) - {""}) for column, each in self.reference.attributes.items()}

    @cached_property
    def _places(self) -> dict[tuple[str | None, str | None, str], tuple[int, int]]:
        return {
            (each.stratum, each.attribute, name): (each.number, at)
            for each in self.groupings
            for at, name in enumerate(each.names)
        }


def _joined(values: list[str]) -> str:
    return values[0] if len(values) == 1 else intersect(values)
