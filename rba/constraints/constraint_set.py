"""All the requirements of a run, laid out for one corpus."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from rba.constraints.floor import Floor
from rba.constraints.guards import Growth, Keep
from rba.constraints.impact import Impact
from rba.constraints.odds import FalseOdds, TrueOdds
from rba.constraints.opportunity import Opportunity
from rba.constraints.options import KEEP, NEED_REFERENCE, RATES, RATIOS, Constraints
from rba.constraints.parity import Parity
from rba.constraints.requirement import Requirement
from rba.constraints.rows import Multipliers, Rows
from rba.constraints.scope import Grouping, Scope
from rba.constraints.shares import Shares
from rba.constraints.total import Total
from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.reference import Reference

FAMILIES: dict[str, Sequence[Callable[[Scope, Grouping, float], Requirement]]] = {
    "shares": [Shares],
    "floor": [Floor],
    "parity": [Parity],
    "impact": [Impact],
    "opportunity": [Opportunity],
    "odds": [TrueOdds, FalseOdds],
}


def require_reference(constraints: Constraints, reference: Reference) -> None:
    if reference.is_blank and (name := constraints.any_of(NEED_REFERENCE)):
        asked = (
            f"{name} is" if constraints.stated else "no limit is required but the default, shares, which is"
        )
        raise InputError(
            f"{asked} measured against the training data, and there is no reference: give one, or require "
            "only rates, as in --require parity=0.05"
        )


class ConstraintSet:
    """`requirements` are what the user asked for. `guards` are keep and growth, where `scope.before` is
    known.

    A label is checked when a requirement covers it and it has `min_predicted` predictions. `whole` says that
    the totals can only be whole numbers.
    """

    def __init__(self, scope: Scope, *, whole: bool = True) -> None:
        self.scope, constraints = scope, scope.constraints
        require_reference(constraints, scope.reference)
        if constraints.adverse is not None:
            scope.place(constraints.adverse, "--adverse")
        self.shape = (len(scope.labels), scope.columns.width)
        self.requirements = [
            family(scope, grouping, limit)
            for name, limit in constraints.limits.items()
            for family in FAMILIES[name]
            for grouping in scope.groupings
        ]
        # Totals alone cover every label: a growth guard would make the groups matter.
        self.eligible: Bools = np.any([each.eligible for each in self.requirements] or [scope.chosen], axis=0)
        wanted = [(None, KEEP)] if constraints.total == KEEP else constraints.total
        totals = [Total(scope, label, ends, whole=whole) for label, ends in wanted]
        self.requirements += totals
        self.guards: list[Requirement] = []
        self.keep: Floats = np.zeros(len(scope.labels))
        if scope.before is not None:
            # A rate is also met by giving its label to everyone, which empties the others.
            rated = scope.chosen & (constraints.any_of(RATES) is not None)
            keep = Keep(scope, scope.before, self.eligible | rated)
            free = self.eligible | (rated & (len(rated) == 2))
            for total in totals:
                free = free | (total.eligible & (total.label is not None))
            self.guards, self.keep = [keep, Growth(scope, scope.before, ~free)], keep.least[:, 0]

    @cached_property
    def relevant(self) -> Bools:
        """The labels whose totals matter."""
        return np.any([each.eligible for each in (*self.requirements, *self.guards)], axis=0)

    def checked(self, totals: Array) -> Bools:
        return self.eligible & self._enough(totals)

    def broken(self, totals: Array) -> list[tuple[Requirement, Bools]]:
        """Each requirement and guard, with the labels that break it."""
        enough, every = self._enough(totals), np.ones(len(totals), dtype=bool)
        each = (*self.requirements, *self.guards)
        return [(one, one.broken(totals, enough if one.waits else every)) for one in each]

    def at_fault(self, totals: Array) -> Bools:
        return np.any([labels for _, labels in self.broken(totals.reshape(self.shape))], axis=0)

    def rows(self, active: Bools, rare: Bools | None = None, keep: Floats | None = None) -> Rows:
        """The rows for answers in which the `active` labels are checked, and the `rare` ones are not.

        `keep` replaces the least count of each label.
        """
        waiting, always = self._rows
        count, predicted = len(active), np.zeros(self.shape[1])
        predicted[self.scope.columns.block("all")] = 1
        keep = self.keep if keep is None else keep
        kept = np.flatnonzero(keep > 0)
        each = [waiting.take(active[waiting.label]), Rows.of("keep", count, kept, -predicted, -keep[kept])]
        if rare is not None:
            each.append(Rows.of("rare", count, np.flatnonzero(rare), predicted, self.scope.min_predicted - 1))
        return Rows.joined([*each, *always])

    def optional(self, rows: Rows) -> Bools:
        """The rows that an answer escapes by leaving their label too rare to be checked."""
        return (self.keep[rows.label] == 0) & np.isin(rows.key["kind"], self._rows[0].key["kind"])

    def has_room(self, rows: Rows) -> Bools:
        """The rows that can be made a little stricter: not those of a margin of 0 or a ratio of 1."""
        closed = [each.name for each in self.requirements if each.limit == float(each.name in RATIOS)]
        return ~np.isin([kind.partition(" ")[0] for kind in rows.key["kind"].tolist()], closed)

    def loosened(self, totals: Array, labels: Bools) -> ConstraintSet:
        """With the limits of these labels eased just enough for these totals to meet them."""
        eased = [
            each.loosened(totals, labels & self._enough(totals) if each.waits else labels)
            for each in self.requirements
        ]
        return self.with_requirements(eased)

    def with_requirements(self, requirements: list[Requirement]) -> ConstraintSet:
        other = copy.copy(self)
        vars(other).pop("_rows", None)
        other.requirements = requirements
        return other

    def findings(self, totals: Array) -> list[Json]:
        """For each requirement its worst figure and where that is. `met` is None if nothing was checked."""
        enough, found = self._enough(totals), []
        for _, same in groupby(
            self.requirements, lambda each: id(each) if each.name == "total" else each.name
        ):
            each = list(same)
            checked = np.array([one.eligible & (enough | (not one.waits)) for one in each])
            values, past = map(np.array, zip(*(one.values(totals) for one in each), strict=True))
            checked &= ~np.isnan(past)
            broken = np.array([one.broken(totals, among) for one, among in zip(each, checked, strict=True)])
            entry: Json = {"name": each[0].name, "limit": each[0].limit, "value": None, "met": None}
            entry |= {"label": None, "attribute": None, "groups": []}
            if checked.any():
                worse = -values if each[0].name in RATIOS else values
                rank = np.where(broken if broken.any() else checked, worse, -np.inf)
                which, label = map(int, np.unravel_index(rank.argmax(), rank.shape))
                entry |= {
                    "value": number(float(values[which, label])),
                    "met": not broken.any(),
                    "label": self.scope.labels[label],
                    "attribute": each[which].attribute,
                    "groups": each[which].worst_groups(totals, label),
                }
            unchecked = [group for one in each for group in one.unchecked_groups]
            entry |= {
                "checked": int(checked.any(axis=0).sum()),
                "violations": int(broken.any(axis=0).sum()),
                "unchecked_groups": list(dict.fromkeys(unchecked)),
            }
            found.append(entry)
        return found

    def named(self, multipliers: Multipliers | None) -> Iterator[Json]:
        """Each multiplier with its row in words: two groups for a rate, the higher first; else a group's
        side.
        """
        if multipliers is None:
            return
        keyed = zip(multipliers.key.tolist(), multipliers.values.tolist(), strict=True)
        for (kind, by, label, first, second, _), value in keyed:
            grouping, pair = self.scope.groupings[by], kind.partition(" ")[0] in RATES
            names = self.scope.groups if kind == "growth" else grouping.names
            whole = kind in ("keep", "rare", "total")
            yield {
                "row": kind,
                "label": self.scope.labels[label],
                "attribute": None if whole or kind == "growth" else grouping.attribute,
                "groups": [] if whole else [names[g] for g in (first, second)[: 1 + pair] if g >= 0],
                "side": None if pair else "least" if second or kind == "keep" else "most",
                "multiplier": value,
            }

    @cached_property
    def _rows(self) -> tuple[Rows, list[Rows]]:
        each = [one for one in (*self.requirements, *self.guards) if not isinstance(one, Keep)]
        none = Rows.of("none", self.shape[0], np.arange(0), np.zeros(self.shape[1]))
        waiting = Rows.joined([none, *(one.rows() for one in each if one.waits)])
        return waiting, [one.rows() for one in each if not one.waits]

    def _enough(self, totals: Array) -> Bools:
        return np.asarray(self.scope.predicted(totals) >= self.scope.min_predicted)
