"""Limits on plain counts: the totals that the user states, and the two guards.

The guards hold beside any requirement, so that none is met by emptying a label or by flooding another.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Self

import numpy as np

from rba.constraints.options import KEEP, Range, place
from rba.constraints.requirement import Evidence, Requirement, amount, fractions, is_whole
from rba.constraints.rows import Rows
from rba.constraints.scope import Scope, snapped
from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.reference import exact


class Bounds(Requirement):
    """`least <= count <= most`, whether or not the label is checked.

    Edges `[L, 1]` bound the sum of the first `columns` of the totals, and wider ones each of those columns.
    A row's `first` is the column, and its `second` is 0 for the most and 1 for the least.
    """

    waits = False

    def __init__(self, scope: Scope, columns: int, least: Floats, most: Floats) -> None:
        self.scope, self.columns, self.least, self.most = scope, columns, least, most
        self.grouping = scope.groupings[0]
        self.eligible = np.asarray(((least > 0) | (most < np.inf)).any(axis=1))

    def counts(self, totals: Array) -> Array:
        """What the edges bound, in their shape."""
        return totals[:, : self.columns].reshape(*self.least.shape, -1).sum(axis=2)

    def rows(self) -> Rows:
        from scipy import sparse

        label, side, which = np.nonzero(np.stack([self.most < np.inf, self.least > 0], axis=1))
        limit = np.where(side == 0, self.most[label, which], -self.least[label, which])
        span = self.columns // self.least.shape[1]
        columns, starts = (which[:, None] * span + np.arange(span)).ravel(), np.arange(len(label) + 1) * span
        signs = sparse.csr_array(
            (np.repeat(1.0 - 2 * side, span), columns, starts), (len(label), self.scope.columns.width)
        )
        return Rows.of(self.name, len(self.least), label, signs, limit, first=which, second=side)

    def values(self, totals: Array) -> tuple[Floats, Floats]:
        found = self.counts(totals)
        past = np.maximum(np.where(self.least > 0, self.least - found, -np.inf), found - self.most)
        past = past / np.maximum(found, 1)
        worst = np.arange(len(found)), past.argmax(axis=1)
        return found[worst].astype(float), past[worst]

    def exactly_broken(self, totals: Array, label: int) -> bool:
        found = self.counts(totals)[label]
        return bool(np.any((found < self.least[label]) | (found > self.most[label])))

    def evidence(self, totals: Array, label: int) -> Evidence:
        return Evidence(f"For {self.scope.labels[label]}, {self.explain(totals, label)[0]}.")

    def lacks(self, labels: Bools) -> str:
        return "it allows every number, so give a narrower range"

    def loosened(self, totals: Array, labels: Bools) -> Self:
        eased, found = copy.copy(self), self.counts(totals)
        eased.least = np.where(labels[:, None], np.minimum(self.least, found), self.least)
        eased.most = np.where(labels[:, None], np.maximum(self.most, found), self.most)
        return eased


class Total(Bounds):
    """`--total`: how many items get one label, or each, with a group or without.

    Sums of fractions cannot be fixed exactly, so those hold to half an item.
    """

    name, way_out = "total", "give a range"

    def __init__(self, scope: Scope, label: str | None, wanted: Range, *, whole: bool) -> None:
        least, most = np.zeros((len(scope.labels), 1)), np.full((len(scope.labels), 1), np.inf)
        self.label = None if label is None else place(label, scope.labels, "--total")
        rows = slice(None) if self.label is None else [self.label]
        if not isinstance(wanted, str):
            least[rows], most[rows] = wanted
        elif scope.before is None:
            raise InputError(
                "--total keep needs the model's own totals: give its scores too, or give numbers"
            )
        else:
            least[rows] = most[rows] = scope.before[rows, scope.columns.everyone].sum(axis=1, keepdims=True)
        self.limit, self.wanted = KEEP if wanted == KEEP else list(wanted), np.hstack([least, most])
        room = np.where(least == most, 0.0 if whole and is_whole(least) else 0.5, 0.0)
        super().__init__(scope, scope.columns.everyone.stop, least - room, most + room)

    def values(self, totals: Array) -> tuple[Floats, Floats]:
        """The figure is the total, or with `keep` how far it moved."""
        found, past = super().values(totals)
        return np.abs(found - self.wanted[:, 0]) if self.limit == KEEP else found, past

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        wanted = " to ".join(dict.fromkeys(map(amount, self.wanted[label])))
        return (
            f"{amount(self.counts(totals)[label, 0])} items get it, and --total asks for {wanted}",
            self.way_out,
        )


class Keep(Bounds):
    """A label that was checked keeps `min_keep` of its predictions, and stays checked.

    Where stated totals leave it only a `part` of what it had, it keeps that much less.
    """

    name, way_out = "keep", "lower --min-keep"

    def __init__(self, scope: Scope, before: Array, labels: Bools, part: Sequence[Fraction]) -> None:
        self.limit, least = scope.constraints.min_keep, np.zeros((len(labels), 1))
        for label, count in enumerate(fractions(scope.predicted(before))):
            if labels[label] and (left := count * min(part[label], Fraction(1))) >= scope.min_predicted:
                kept = Fraction(math.ceil(exact(float(self.limit)) * left))
                least[label] = max(float(min(kept, left)), float(scope.min_predicted))
        super().__init__(scope, len(scope.groups), least, np.full(least.shape, np.inf))

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        found, least = self.counts(totals)[label, 0], self.least[label, 0]
        return f"it has {amount(found)} predictions and must keep {amount(least)}", self.way_out


class Growth(Bounds):
    """An unchecked label with c items of a group ends with at most `max(max_growth * c, c + min_predicted)`.

    Where stated totals push items into it, so that its `part` is above 1, it may grow that much more.
    """

    name, way_out = "growth", "raise --max-growth"

    def __init__(self, scope: Scope, before: Array, labels: Bools, part: Sequence[Fraction]) -> None:
        self.limit, had = scope.constraints.max_growth, snapped(before[:, : len(scope.groups)])
        most = np.full(had.shape, np.inf)
        for label in np.flatnonzero(labels & math.isfinite(self.limit)).tolist():
            factor = exact(float(self.limit)) * max(part[label], Fraction(1))
            grown = [float(math.floor(factor * count)) for count in fractions(had[label])]
            most[label] = np.maximum(grown, had[label] + scope.constraints.min_predicted)
        super().__init__(scope, len(scope.groups), np.zeros(most.shape), most)

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        g = int((self.counts(totals)[label] - self.most[label]).argmax())
        found = f"it is unchecked, and grew to {amount(totals[label, g])} items of {self.scope.groups[g]}"
        return f"{found}, past {amount(self.most[label, g])}", self.way_out


def parts_left(scope: Scope, before: Array, totals: Sequence[Total]) -> list[Fraction]:
    """The part of its predictions that each label is left with by the stated totals, which win over guards.

    A stated label moves to the nearest number in its range, and the others share the difference.
    """
    had = fractions(snapped(before[:, scope.columns.everyone].sum(axis=1)))
    stated: dict[int, Fraction] = {}
    for total in totals:
        if (label := total.label) is not None:
            least, most = [had[label]] * 2 if total.limit == KEEP else map(exact, total.limit)
            stated[label] = min(max(had[label], least), most)
    others = sum(had) - sum(had[label] for label in stated)
    rest = Fraction(max(sum(had) - sum(stated.values()), Fraction(0))) / others if others else Fraction(1)
    return [stated[i] / (count or 1) if i in stated else rest for i, count in enumerate(had)]
