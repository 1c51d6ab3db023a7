"""All that an answer's totals must meet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from scipy import sparse

from rba.check.families import floor, growth, impact, keep, odds, opportunity, parity, shares, total
from rba.check.families.demand import Demand, Row, Totals, decimal
from rba.check.families.facts import Facts
from rba.check.instance import Instance
from rba.constraints.families import NEED_REFERENCE
from rba.core.arrays import Floats
from rba.core.errors import InputError

FAMILIES = {
    "shares": shares.demands,
    "floor": floor.demands,
    "parity": parity.demands,
    "impact": impact.demands,
    "opportunity": opportunity.demands,
    "odds": odds.demands,
}


class Rules:
    """By label: the demands that hold `always`, and those `waiting` until it is predicted often enough.

    The `kept` labels must stay so.
    """

    def __init__(self, problem: Instance) -> None:
        constraints, reference = problem.constraints, problem.reference
        if reference.is_blank and (name := constraints.any_of(NEED_REFERENCE)):
            raise InputError(f"{name} is measured against the training data: give a reference")
        before, sizes = _exact(problem.before), _exact(problem.sizes)
        self.facts = facts = Facts(reference, constraints, problem.sheet, before, sizes, problem.whole)
        self.waiting: dict[int, list[Demand]] = {}
        for name, limit in constraints.limits.items():
            for label, demands in FAMILIES[name](facts, decimal(limit)):
                self.waiting.setdefault(label, []).extend(demands)
        if not constraints.limits:
            self.waiting = {label: [] for label in facts.chosen}
        if not self.checked(problem.before):
            raise InputError(f"no label can be checked: {_unmet_needs(facts)}")
        keeps = list(keep.demands(facts, set(self.waiting)))
        self.kept = {demand.label for demand in keeps}
        self.always: dict[int, list[Demand]] = defaultdict(list)
        for demand in (*keeps, *total.demands(facts), *growth.demands(facts, set(self.waiting))):
            self.always[demand.label].append(demand)

    def checked(self, totals: Floats) -> int:
        """How many labels an audit of these totals checks."""
        return sum(self._enough(row) for row in _exact(totals[list(self.waiting)]))

    def broken(self, totals: Floats) -> Iterator[tuple[str, str]]:
        """Each label that breaks a demand, and how. Fractions neither round nor overflow."""
        for label, row in enumerate(_exact(totals)):
            demands = self.always[label] + (self.waiting.get(label, []) if self._enough(row) else [])
            if reasons := [reason for demand in demands for reason in demand.faults(row)]:
                yield self.facts.sheet.labels[label], "; ".join(reasons)

    def firm_rows(self, label: int, most: int | None = None) -> list[Row]:
        """The rows that every feasible answer meets. A label that is not kept may stay rare instead."""
        demands = self.always[label] + (self.waiting.get(label, []) if label in self.kept else [])
        return [row for demand in demands for row in demand.rows(most)]

    def relaxation(self) -> tuple[sparse.csr_array, Floats]:
        """The firm rows, as `matrix @ totals.ravel() <= limit`."""
        labels, width = self.facts.sheet.shape
        rows = [(label, row) for label in range(labels) for row in self.firm_rows(label)]
        place = np.repeat(np.arange(len(rows)), [len(row.terms) for _, row in rows])
        cell = [label * width + column for label, row in rows for column in row.terms]
        value = [float(value) for _, row in rows for value in row.terms.values()]
        matrix = sparse.csr_array((value, (place, cell)), shape=(len(rows), labels * width))
        return matrix, np.array([float(row.limit) for _, row in rows])

    def _enough(self, totals: Totals) -> bool:
        return self.facts.predicted(totals) >= self.facts.enough


def _exact(totals: Floats) -> list[list[Fraction]]:
    return [[Fraction(cell) for cell in row] for row in totals.tolist()]


def _unmet_needs(facts: Facts) -> str:
    constraints = facts.constraints
    need, option = f"a rate in two groups of {constraints.min_group} items", "--min-group"
    if constraints.any_of(NEED_REFERENCE):
        need, option = f"{constraints.min_count} examples in the reference", "--min-count"
    return f"none has {need} and {facts.enough} predictions with a group; lower {option} or --min-predicted"
