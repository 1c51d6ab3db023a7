"""Limits on how far the groups' rates of a label lie apart. A rate is the part of a group that gets it."""

from __future__ import annotations

import copy
from abc import abstractmethod
from fractions import Fraction
from typing import Any, Self

import numpy as np

from rba.constraints.columns import Among
from rba.constraints.requirement import Requirement, fractions, is_whole, told_apart
from rba.constraints.rows import Rows
from rba.constraints.scope import Grouping, Scope
from rba.core.arrays import Array, Bools, Floats
from rba.core.reference import exact

_AMONG = {"all": "", "true": " among those that truly have it", "false": " among those that do not have it"}


class RateLimit(Requirement):
    """For each pair of checked groups, `factor * one rate - the other <= gap`.

    A row's `first` and `second` are those two groups. `sizes[L, V]` are the rates' denominators, `counted`
    marks those that are checked, and `limits[L]` are exact. Where a label is `flipped`, its rates are of not
    getting it.
    """

    among: Among = "all"
    way_out: str

    def __init__(self, scope: Scope, grouping: Grouping, limit: float) -> None:
        self.scope, self.grouping, self.limit, self.attribute = scope, grouping, limit, grouping.attribute
        items = grouping.merged(scope.sizes[:1, scope.columns.block("all")])[0]
        large = items >= max(scope.constraints.min_group, np.finfo(float).tiny)
        self.unchecked_groups = [name for name, ok in zip(grouping.names, large, strict=True) if not ok]
        self.sizes = self._table(scope.sizes)
        self.counted: Bools = large & (self.sizes > 0)
        self.eligible = scope.chosen & (self.counted.sum(axis=1) >= 2)
        if (positive := scope.constraints.positive) is not None:
            self.eligible &= np.arange(len(scope.labels)) == scope.place(positive, "--positive")
        self.limits: Array = np.full(len(scope.labels), exact(limit), dtype=object)
        self.flipped: Bools = np.zeros(len(scope.labels), dtype=bool)

    @abstractmethod
    def form(self, limit: Any) -> tuple[Any, Any]:
        """The factor and the gap for a limit, or for an array of them."""

    @abstractmethod
    def figure(self, lowest: Any, highest: Any) -> Any:
        """The strictest limit that these rates meet."""

    @property
    def kind(self) -> str:
        return self.name

    def rows(self) -> Rows:
        from scipy import sparse

        label, group = np.nonzero(self.counted & self.eligible[:, None])
        factor, gap = self.form(self.limits.astype(float)[label])
        value, column = np.nonzero(self.grouping.member.T)
        places = value, column + self.scope.columns.block(self.among).start
        sums = sparse.csr_array(
            (np.ones(len(value)), places), (self.counted.shape[1], self.scope.columns.width)
        )
        return Rows.band(
            self.kind,
            len(self.counted),
            label=label,
            group=group,
            centre=label,
            sums=sums[group],
            size=self.sizes[label, group],
            flipped=self.flipped[label],
            factor=factor,
            above=gap,
            grouping=self.grouping.number,
        )

    def rates(self, totals: Array) -> Floats:
        """`[L, V]`, and NaN where a group is not checked."""
        rates = self._table(totals) / np.where(self.counted, self.sizes, np.nan)
        return np.where(self.flipped[:, None], 1 - rates, rates)

    def values(self, totals: Array) -> tuple[Floats, Floats]:
        rates = self.rates(totals)
        lowest, highest = np.fmin.reduce(rates, axis=1), np.fmax.reduce(rates, axis=1)
        factor, gap = self.form(self.limits.astype(float))
        past = factor * highest - lowest - gap
        return self.figure(lowest, highest), past / self._unit(highest)

    def exactly_broken(self, label: int, totals: list[Fraction]) -> bool:
        if not is_whole(self.sizes[label]):
            return False
        (lowest, highest), (factor, gap) = self._ends(label, totals), self.form(self.limits[label])
        return bool(factor * highest - lowest > gap)

    def worst_groups(self, totals: Array, label: int) -> list[str]:
        """The group with the lowest rate, and that with the highest."""
        rates = self.rates(totals)[label]
        return [self.grouping.names[int(pick(rates))] for pick in (np.nanargmin, np.nanargmax)]

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        rates, (low, high) = self.rates(totals)[label], self.worst_groups(totals, label)
        verb = "is spared it" if self.flipped[label] else "gets it"
        value, limit = told_apart(self.values(totals)[0][label], self.limit, percent=False)
        least, most = np.nanmin(rates), np.nanmax(rates)
        found = f"{least:.1%} of {low} {verb}{_AMONG[self.among]}, and {most:.1%} of {high}"
        return f"{found}: {self.name} is {value}, against {limit}", self.way_out

    def loosened(self, totals: Array, labels: Bools) -> Self:
        eased = copy.copy(self)
        eased.limits = self.limits.copy()
        for label in np.flatnonzero(self.broken(totals, labels)).tolist():
            eased.limits[label] = self.figure(*self._ends(label, fractions(totals[label])))
        return eased

    def _unit(self, highest: Floats) -> Floats | float:
        """Turns a row's excess in rates into the unit of the limit."""
        return 1.0

    def _table(self, totals: Array) -> Array:
        return self.grouping.merged(totals[:, self.scope.columns.block(self.among)])

    def _ends(self, label: int, totals: list[Fraction]) -> tuple[Fraction, Fraction]:
        counted = self.counted[label]
        cells = self._table(np.array([totals], dtype=object))[0, counted]
        rates = [cell / size for cell, size in zip(cells, fractions(self.sizes[label, counted]), strict=True)]
        rates = [1 - rate for rate in rates] if self.flipped[label] else rates
        return min(rates), max(rates)
