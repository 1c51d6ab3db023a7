"""All the requirements of a run, laid out for one corpus."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from rba.constraints.band import bands
from rba.constraints.bounds import Growth, Keep, Total, parts_left
from rba.constraints.families import FAMILIES, RATES, RATIOS, Family
from rba.constraints.findings import Finding, Standing
from rba.constraints.options import KEEP
from rba.constraints.rates import POOL, rate_limits
from rba.constraints.requirement import Requirement
from rba.constraints.rows import Multipliers, Rows
from rba.constraints.scope import Scope, snapped
from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json

LAYOUTS = {"shares": bands, "rates": rate_limits}
"""By what a family is `on`, the function that gives its `Requirement` for every grouping."""


def _laid_out(scope: Scope, family: Family, limit: float) -> list[Requirement]:
    if family.on not in LAYOUTS:
        raise InputError(f"{family.name} is a limit on {family.on}, and these are labels: require another")
    return LAYOUTS[family.on](scope, family, limit)


class ConstraintSet:
    """What the solver holds, the audit judges and the stream keeps.

    Args:
        scope: The corpus and its constraints.
        whole: The totals can only be whole numbers.

    Attributes:
        requirements: What the user asked for.
        guards: Keep and growth, where `scope.before` is known.
        eligible: The labels that a requirement covers.
        keep: The least count of each label.
    """

    def __init__(self, scope: Scope, *, whole: bool = True) -> None:
        self.scope, constraints = scope, scope.constraints
        constraints.require_reference(scope.reference)
        for option in ("favorable", "adverse"):
            scope.marked(option)
        self.shape = (len(scope.labels), scope.columns.width)
        self.requirements = [
            part
            for name, limit in constraints.limits.items()
            for part in _laid_out(scope, FAMILIES[name], limit)
        ]
        # Totals alone cover every label: a growth guard would make the groups matter.
        self.eligible: Bools = np.any([each.eligible for each in self.requirements] or [scope.chosen], axis=0)
        self._decisive = np.any([each.decisive for each in self.requirements] or [scope.chosen], axis=0)
        wanted = [(None, KEEP)] if constraints.total == KEEP else constraints.total
        totals = [Total(scope, label, ends, whole=whole) for label, ends in wanted]
        self.requirements += totals
        self.guards: list[Requirement] = []
        self.keep: Floats = np.zeros(len(scope.labels))
        if scope.before is not None:
            # A rate is also met by giving its label to everyone, which empties the others.
            rated = scope.chosen & (constraints.any_of(RATES) is not None)
            left = parts_left(scope, scope.before, totals)
            keep = Keep(scope, scope.before, self.eligible | rated, left)
            free = self.eligible | (rated & (len(rated) == 2))
            for total in totals:
                free = free | (total.eligible & (total.label is not None))
            self.guards, self.keep = [keep, Growth(scope, scope.before, ~free, left)], keep.least[:, 0]

    @cached_property
    def relevant(self) -> Bools:
        """The labels whose totals matter."""
        return np.any([each.eligible for each in (*self.requirements, *self.guards)], axis=0)

    def checked(self, totals: Array) -> Bools:
        """The labels that a requirement is decisive for, and that are predicted often enough."""
        return np.asarray(self._decisive & self.scope.enough(totals))

    def broken(self, totals: Array) -> list[tuple[Requirement, Bools]]:
        """Each requirement and guard, with the labels that break it."""
        enough, every = self.scope.enough(totals), np.ones(len(totals), dtype=bool)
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
        checked = labels & self.scope.enough(totals)
        eased = [each.loosened(totals, checked if each.waits else labels) for each in self.requirements]
        return self.with_requirements(eased)

    def with_requirements(self, requirements: list[Requirement]) -> ConstraintSet:
        other = copy.copy(self)
        vars(other).pop("_rows", None)
        other.requirements = requirements
        return other

    def standings(self, totals: Array) -> list[Standing]:
        """How these totals stand to each family that is required, and to each stated total."""
        same = groupby(self.requirements, lambda each: id(each) if isinstance(each, Total) else each.name)
        return [Standing.of(self.scope, totals, list(parts)) for _, parts in same]

    def findings(self, totals: Array) -> list[Finding]:
        return [self.finding(each) for each in self.standings(totals)]

    def finding(self, standing: Standing) -> Finding:
        first = standing.parts[0]
        if first.stratum is None:
            return standing.finding()
        pooled = replace(self.scope, pooled=True)
        parts = _laid_out(pooled, FAMILIES[first.name], first.limit)
        return standing.finding(Standing.of(pooled, standing.totals, parts))

    def require_checked(self) -> None:
        """Refuse to solve for a requirement that no answer could be said to meet."""
        scope = self.scope
        assert scope.before is not None
        totals = [each for each in self.requirements if isinstance(each, Total)]
        left = np.array(parts_left(scope, scope.before, totals), dtype=np.float64)
        enough = snapped(np.maximum(scope.predicted(scope.before), left > 1) * left) >= scope.min_predicted
        for standing in self.standings(scope.before):
            first = standing.parts[0]
            lacking = standing.lacking([(part.decisive & enough).any() for part in standing.parts])
            if first.waits and lacking:
                why = standing.why_unchecked(lacking)
                if lacking.decisive.any() and not left[lacking.decisive].any():
                    why = "--total gives its label to nobody, so ask for some items"
                elif standing.met is not None and lacking.decisive.any():
                    why = f"--total leaves it under {scope.min_predicted:,} items, so lower --min-predicted"
                elif standing.met is False:
                    raise InputError(f"the model breaks {first.name}, but no fix could be checked: {why}")
                raise InputError(f"no label can be checked for {first.name}: {why}")

    def named(self, multipliers: Multipliers | None) -> Iterator[Json]:
        """Each multiplier with its row in words: a rate's groups, the higher first; else a group's side."""
        if multipliers is None:
            return
        keyed = zip(multipliers.key.tolist(), multipliers.values.tolist(), strict=True)
        for (kind, by, label, first, second, _), value in keyed:
            grouping, family = self.scope.groupings[by], FAMILIES.get(kind.partition(" ")[0])
            side = "least" if second or kind == Keep.name else "most"
            row: Json = {"row": kind, "label": self.scope.labels[label], "attribute": None}
            row |= {"groups": [], "side": side, "multiplier": value}
            if kind == Growth.name:
                row["groups"] = [self.scope.groups[first]]
            elif family is not None:
                row |= {"attribute": grouping.attribute, "groups": [(*grouping.names, POOL)[first]]}
                if family.name in RATES:
                    row |= {
                        "groups": [(*grouping.names, POOL)[g] for g in (first, second) if g >= 0],
                        "side": None,
                    }
                if grouping.stratum is not None:
                    row["stratum"] = grouping.stratum
            yield row

    @cached_property
    def _rows(self) -> tuple[Rows, list[Rows]]:
        each = [one for one in (*self.requirements, *self.guards) if not isinstance(one, Keep)]
        none = Rows.of("none", self.shape[0], np.arange(0), np.zeros(self.shape[1]))
        waiting = Rows.joined([none, *(one.rows() for one in each if one.waits)])
        return waiting, [one.rows() for one in each if not one.waits]
