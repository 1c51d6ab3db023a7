"""All that an answer's totals must meet: the required families, the stated totals, and the guards."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy import sparse

from rba.check.demands import Amount, Demand, Row, Spread, Totals, added, decimal, spoken
from rba.check.facts import Facts
from rba.check.families import Cover, covers
from rba.check.instance import Instance
from rba.constraints.families import NEED_REFERENCE, RATES
from rba.constraints.options import KEEP
from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import quoted

Ranges = dict[int, tuple[Fraction, Fraction]]
"""The least and the most items that get each of some labels."""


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
        self.waiting: dict[int, list[Demand]] = {} if constraints.limits else {i: [] for i in facts.chosen}
        self._settled, ranges = set(self.waiting), _ranges(facts)
        left = _left(facts, ranges)
        common = [
            max(facts.predicted(row), Fraction(part > 1)) * part >= facts.enough
            for row, part in zip(before, left, strict=True)
        ]
        for name, limit in constraints.limits.items():
            for part in covers(facts, name, decimal(limit)):
                if not any(cover.settles and common[cover.label] for cover in part):
                    raise InputError(f"no label can be checked for {name}: {_lacking(facts, name, part)}")
                self._settled |= {cover.label for cover in part if cover.settles}
                for cover in part:
                    self.waiting.setdefault(cover.label, []).extend(cover.demands)
        keeps = list(_keeps(facts, set(self.waiting), left))
        self.kept = {demand.label for demand in keeps}
        free = {*self.waiting, *(() if constraints.total == KEEP else ranges)}
        self.always: dict[int, list[Demand]] = defaultdict(list)
        for demand in (*keeps, *_totals(facts, ranges), *_caps(facts, free, left)):
            self.always[demand.label].append(demand)

    @property
    def complete(self) -> bool:
        """Whether all totals that meet the rows are feasible."""
        return all(demand.complete for demands in self.waiting.values() for demand in demands)

    def checked(self, totals: Floats) -> int:
        """How many labels an audit of these totals checks."""
        return sum(self._enough(row) for row in _exact(totals[list(self._settled)]))

    def broken(self, totals: Floats) -> Iterator[tuple[str, str]]:
        """Each label that breaks a demand, and how. Fractions neither round nor overflow."""
        for label, row in enumerate(_exact(totals)):
            demands = self.always[label] + (self.waiting.get(label, []) if self._enough(row) else [])
            if reasons := [reason for demand in demands for reason in demand.faults(row)]:
                yield self.facts.sheet.labels[label], "; ".join(reasons)

    def refuse_guess(self, totals: Floats) -> None:
        """A ratio on a yes or no may not pass for the positive label alone, while nobody has said which of
        the two outcomes is the good one.
        """
        facts, asked, rows = self.facts, self.facts.constraints, _exact(totals)
        label = facts.place(asked.positive, "--positive")
        if (
            label is None
            or asked.favorable
            or asked.adverse
            or len(rows) > 2
            or not self._enough(rows[label])
        ):
            return
        if len(rows) == 2 and not math.isclose(
            sum(map(facts.predicted, rows)), facts.predicted(facts.sizes[0])
        ):
            return
        for demand in self.waiting.get(label, []):
            if isinstance(demand, Spread) and not demand.gap:
                for reason in replace(demand, spared=True).faults(rows[label]):
                    name = quoted(facts.sheet.labels[label])
                    raise InputError(
                        f"the answer passes if {name} is the good outcome, but {reason}: add "
                        f"--favorable {name} if people want it, or --adverse {name} if it is a harm"
                    )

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


def _lacking(facts: Facts, name: str, part: list[Cover]) -> str:
    asked = facts.constraints
    if any(cover.settles for cover in part):
        return (
            f"none has {facts.enough} predictions with a group, so check the labels, or lower --min-predicted"
        )
    if name in NEED_REFERENCE:
        return (
            f"none has {asked.min_count} examples in the reference, so check its labels, or lower --min-count"
        )
    return f"fewer than two groups of {asked.min_group} items have such a rate, so lower --min-group"


def _ranges(facts: Facts) -> Ranges:
    """What `--total` asks for."""
    total, ranges = facts.constraints.total, {}
    for name, wanted in [(each, KEEP) for each in facts.sheet.labels] if total == KEEP else total:
        label = facts.place(name, "--total")
        assert label is not None
        own = added(facts.before[label], facts.sheet.everyone)
        ranges[label] = (own, own) if isinstance(wanted, str) else (decimal(wanted[0]), decimal(wanted[1]))
    return ranges


def _totals(facts: Facts, ranges: Ranges) -> Iterator[Demand]:
    columns = facts.sheet.everyone
    for label, (least, most) in ranges.items():
        words = "--total asks for " + " to ".join(dict.fromkeys(map(spoken, (least, most))))
        if least == most and not (facts.whole and least.denominator == 1):
            # Fractions of items cannot be made to sum to one number exactly.
            least, most = least - Fraction(1, 2), most + Fraction(1, 2)
        yield Amount(label, columns, 1, most, facts.slack, "predicted", words)
        if least > 0:
            yield Amount(label, columns, -1, least, facts.slack, "predicted", words)


def _left(facts: Facts, ranges: Ranges) -> list[Fraction]:
    """How many times its own count each label has once the stated totals are met, all others moving alike."""
    had = [added(row, facts.sheet.everyone) for row in facts.before]
    nearest = {label: sorted([had[label], *ends])[1] for label, ends in ranges.items()}
    rest = sum(count for label, count in enumerate(had) if label not in ranges)
    factor = Fraction(max(sum(had) - sum(nearest.values()), 0)) / rest if rest else Fraction(1)
    return [nearest[label] / (count or 1) if label in ranges else factor for label, count in enumerate(had)]


def _keeps(facts: Facts, covered: set[int], left: list[Fraction]) -> Iterator[Demand]:
    """A checked label retains a part of its predictions, and stays checked. Under a rate every chosen label
    does, as giving one to everybody would meet that too.
    """
    constraints = facts.constraints
    for label in facts.chosen if constraints.any_of(RATES) else sorted(covered):
        if (had := facts.predicted(facts.before[label]) * min(left[label], Fraction(1))) >= facts.enough:
            part = Fraction(math.ceil(decimal(constraints.min_keep) * had))
            least = max(min(part, had), Fraction(facts.enough))
            wanted = f"must keep {spoken(least)}"
            yield Amount(label, facts.sheet.columns(), -1, least, facts.slack, "predicted", wanted)


def _caps(facts: Facts, free: set[int], left: list[Fraction]) -> Iterator[Demand]:
    """A label that no requirement covers is no place to put the items that others shed."""
    constraints, sheet = facts.constraints, facts.sheet
    if math.isinf(constraints.max_growth):
        return
    if len(sheet.labels) == 2 and constraints.any_of(RATES):
        # The rates of one of two labels settle those of the other.
        free = free | set(facts.chosen)
    for label in sorted(set(range(len(sheet.labels))) - free):
        for group, name in enumerate(sheet.groups):
            had = added(facts.before[label], [group])
            grown = Fraction(
                math.floor(decimal(constraints.max_growth) * max(left[label], Fraction(1)) * had)
            )
            most = max(grown, had + int(constraints.min_predicted))
            wanted = f"--max-growth allows {spoken(most)}"
            yield Amount(label, [group], 1, most, facts.slack, f"unchecked, and predicted for {name}", wanted)
