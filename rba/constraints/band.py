"""Limits on shares: the least and the most of a label that each group may have, around the reference."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from rba.constraints.families import SHARES, Family
from rba.constraints.options import Constraints
from rba.constraints.requirement import Evidence, Requirement, amount, fractions, told_apart
from rba.constraints.rows import Rows
from rba.constraints.scope import Grouping, Scope, all_groups
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import positions
from rba.core.names import quoted
from rba.core.reference import Reference, exact

UPPER, LOWER = 0, 1
"""A row's `second`. Its `first` is the group."""

_NOTHING, _ALL = Fraction(0), Fraction(1)


def bands(scope: Scope, family: Family, limit: float) -> list[Requirement]:
    return [(Floor if family.ratio else Shares)(scope, by, family, limit) for by in scope.groupings]


class Band(Requirement):
    """A label is eligible when the reference has `min_count` examples of it.

    Attributes:
        target: `[L, V]`, the reference shares, and NaN where there are none. `shares` holds them exactly.
        lower: `[L, V]`, the least shares as fractions, and `upper` the most.
    """

    def __init__(self, scope: Scope, grouping: Grouping, family: Family, limit: float) -> None:
        self.scope, self.grouping, self.family, self.limit = scope, grouping, family, limit
        self.name, self.attribute, self.stratum = family.name, grouping.attribute, grouping.stratum
        shape = (len(scope.labels), len(grouping.names))
        self.target: Floats = np.full(shape, np.nan)
        self.lower: Array = np.full(shape, _NOTHING, dtype=object)
        self.upper: Array = np.full(shape, _ALL, dtype=object)
        self.shares: Array = np.zeros(shape, dtype=object)
        self.eligible = np.zeros(shape[0], dtype=bool)
        if len(grouping.names) < 2:
            return
        reference = scope.reference_of(grouping)
        columns = positions(grouping.names, reference.groups).tolist()
        examples = None if reference.counts is None else reference.counts.totals
        for i, row in enumerate(positions(scope.labels, reference.labels).tolist()):
            shares = None if row < 0 else reference.shares[row]
            if shares is None:
                continue
            enough = examples is None or examples[row] >= scope.constraints.min_count
            self.eligible[i] = enough and scope.chosen[i]
            for g, column in enumerate(columns):
                share = self.shares[i, g] = shares[column]
                self.target[i, g] = share.numerator / share.denominator
                self.lower[i, g], self.upper[i, g] = self.edges(share)

    @abstractmethod
    def edges(self, share: Fraction) -> tuple[Fraction, Fraction]:
        """The least and the most for a group with this share in the reference."""

    @abstractmethod
    def figure(self, shares: Floats) -> Floats:
        """Each label's figure, from its predicted shares."""

    @cached_property
    def float_edges(self) -> tuple[Floats, Floats]:
        return self.lower.astype(float), self.upper.astype(float)

    def with_edges(self, lower: Array, upper: Array) -> Self:
        band = copy.copy(self)
        vars(band).pop("float_edges", None)
        band.lower, band.upper = lower, upper
        return band

    def inequalities(self) -> tuple[Ints, Ints, Ints, Floats]:
        """The label, side, group and share of each edge that can be crossed."""
        lower, upper = self.float_edges
        has_lower = lower > 0
        if lower.shape[1] == 2:
            # One group's lower edge is the other's upper edge.
            has_lower &= lower > 1 - upper[:, ::-1] + 1e-14
        label, side, group = np.nonzero(
            np.stack([upper < 1, has_lower], axis=1) & self.eligible[:, None, None]
        )
        return label, side, group, np.where(side == UPPER, upper[label, group], lower[label, group])

    def rows(self) -> Rows:
        from scipy import sparse

        label, side, group, edge = self.inequalities()
        own = (group[:, None] == np.arange(self.lower.shape[1])) - edge[:, None]
        own, cells = (own * (1 - 2 * side[:, None]))[:, self.grouping.value], self.grouping.cells
        coefficients = sparse.csr_array(
            (own.ravel(), np.tile(cells, len(label)), np.arange(len(label) + 1) * len(cells)),
            (len(label), self.scope.columns.width),
        )
        keys = {"grouping": self.grouping.number, "first": group, "second": side}
        return Rows.of(self.name, len(self.lower), label, coefficients, **keys)  # type: ignore[arg-type]

    def values(self, totals: Array) -> tuple[Floats, Floats]:
        shares = self._shares(totals)
        return self.figure(shares), self._past(shares).max(axis=1)

    def exactly_broken(self, totals: Array, label: int) -> bool:
        cells = fractions(self._table(totals[[label]])[0])
        edges, total = zip(self.lower[label], cells, self.upper[label], strict=True), sum(cells)
        return any(not low * total <= cell <= high * total for low, cell, high in edges)

    def evidence(self, totals: Array, label: int) -> Evidence:
        g = self._worst(totals, label)
        name, share, due = self.grouping.names[g], self._shares(totals)[label, g], self.target[label, g]
        subject = f"The share of {name} in {quoted(self.scope.labels[label])}{self.where}"
        return Evidence(f"{subject} is {share:.1%}, against {due:.1%} in the reference.", [name])

    def lacks(self, labels: Bools) -> str:
        if len(self.grouping.names) < 2:
            return f"there is only one group{self.where}, so add items of another"
        if np.isnan(self.target[labels]).all():
            example = quoted(self.scope.labels[int(labels.argmax())])
            return f"the reference has none of the labels, such as {example}, so spell them as it does"
        if self.eligible[labels].any():
            return f"no prediction{self.where} has a group, so fill in the group column"
        least = self.scope.constraints.min_count
        return f"no label has {least:,} training examples with a group{self.where}, so lower --min-count"

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        table, names = self._table(totals), self.grouping.names
        lower, upper = (edges[label] for edges in self.float_edges)
        before = table if self.scope.before is None else self._table(self.scope.before)
        if len(absent := np.flatnonzero((lower > 0) & ~table.any(axis=0) & ~before.any(axis=0))):
            share, group = lower[absent[0]], names[absent[0]]
            cause = (
                f"at least {share:.1%} of it must be {group}{self.where}, and no prediction has that group"
            )
            return cause, f"add such items, or {self.way_out}"
        g, total = self._worst(totals, label), table[label].sum()
        share, low, high = told_apart(table[label, g] / total, lower[g], upper[g])
        found = f"{names[g]} is {amount(table[label, g])} of its {amount(total)} predictions{self.where}"
        return f"{found} ({share}), outside {low} to {high}", self.way_out

    def loosened(self, totals: Array, labels: Bools) -> Self:
        lower, upper, table = self.lower.copy(), self.upper.copy(), self._table(totals)
        for label in np.flatnonzero(labels & table.any(axis=1)).tolist():
            cells = fractions(table[label])
            shares = np.array(cells, dtype=object) / sum(cells)
            lower[label], upper[label] = np.minimum(lower[label], shares), np.maximum(upper[label], shares)
        return self.with_edges(lower, upper)

    def _table(self, totals: Array) -> Array:
        return self.grouping.merged(totals[:, self.scope.columns.block("all")])

    def _shares(self, totals: Array) -> Floats:
        table = self._table(totals)
        with np.errstate(invalid="ignore"):
            return np.asarray(table / table.sum(axis=1, keepdims=True))

    def _past(self, shares: Floats) -> Floats:
        lower, upper = self.float_edges
        return np.maximum(np.where(lower > 0, lower - shares, -1), np.where(upper < 1, shares - upper, -1))

    def _worst(self, totals: Array, label: int) -> int:
        shares = self._shares(totals)
        # With two groups the distances tie: name the one that gained.
        past = self._past(shares)[label].round(12) + 1e-13 * (shares[label] > self.target[label])
        return int(np.nan_to_num(past, nan=-1).argmax())


class Shares(Band):
    """Each group's share of a label lies within a margin of its share in the reference."""

    way_out = "widen --margin"

    @staticmethod
    def over_groups(
        reference: Reference, constraints: Constraints, labels: Sequence[str], groups: Sequence[str]
    ) -> Shares:
        """The band at the constraints' margin on plain label x group counts, even if it is not required."""
        groups = all_groups(groups, reference)
        alone = replace(constraints, require=(), total=(), each_group=False, within=())
        scope = Scope(reference, alone, tuple(labels), groups, np.zeros((len(labels), len(groups))))
        return Shares(scope, scope.groupings[0], SHARES, constraints.share_margin)

    def checked(self, table: Array) -> Bools:
        return self.eligible & (table.sum(axis=1) >= self.scope.min_predicted)

    def outside(self, table: Array) -> Bools:
        return self.broken(table, self.checked(table))

    def edges(self, share: Fraction) -> tuple[Fraction, Fraction]:
        # In integers over one denominator, since arithmetic on fractions is slow.
        (part, whole), (step, per) = share.as_integer_ratio(), self._margin
        middle, width, one = part * per, step * whole, whole * per
        lower = Fraction(middle - width, one) if middle > width else _NOTHING
        if self.scope.constraints.no_amplification and part * len(self.grouping.names) > whole:
            return lower, share
        return lower, Fraction(middle + width, one) if middle + width < one else _ALL

    def figure(self, shares: Floats) -> Floats:
        return np.asarray(np.abs(shares - self.target).max(axis=1))

    @cached_property
    def _margin(self) -> tuple[int, int]:
        return exact(float(self.limit)).as_integer_ratio()


class Floor(Band):
    """Each group's share of a label is at least a part of its share in the reference."""

    way_out = "lower the floor"

    def edges(self, share: Fraction) -> tuple[Fraction, Fraction]:
        return exact(self.limit) * share, _ALL

    def figure(self, shares: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.where(self.target > 0, shares / self.target, np.inf).min(axis=1))
