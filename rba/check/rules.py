"""All that an answer's totals must meet: the required families, the stated totals, and the guards."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy import sparse

from rba.check.demands import Amount, Demand, Spread, Totals, added, decimal, spoken
from rba.check.families import Cover, Facts, covers
from rba.check.instance import Instance
from rba.constraints.families import NEED_REFERENCE, RATES
from rba.constraints.options import KEEP, place
from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import quoted

Ranges = dict[int, tuple[Fraction, Fraction]]
"""The least and the most items that get each of some labels."""

_MORE_PER_GROUP = "add items, merge groups (--edges bands a number such as age), or lower --min-group"


class Rules:
    """By label: the demands that hold `always`, and those `waiting` until it is predicted often enough.

    The `kept` labels must stay so. Where a requirement can be broken but never met, `unchecked` says why.
    """

    def __init__(self, problem: Instance) -> None:
        constraints, reference = problem.constraints, problem.reference
        constraints.require_reference(reference)
        before, sizes = _exact(problem.before), _exact(problem.sizes)
        self.facts = facts = Facts(reference, constraints, problem.sheet, before, sizes, problem.whole)
        self.waiting: dict[int, list[Demand]] = {} if constraints.limits else {i: [] for i in facts.chosen}
        self._parts: list[tuple[str, list[Cover]]] = []
        self.unchecked: str | None = None
        self._settled, ranges = set(self.waiting), _ranges(facts)
        left = _left(facts, ranges)
        common = [
            max(facts.predicted(row), Fraction(part > 1)) * part >= facts.enough
            for row, part in zip(before, left, strict=True)
        ]
        for name, limit in constraints.limits.items():
            for part in covers(facts, name, decimal(limit)):
                if not (settling := [cover for cover in part if cover.settles and common[cover.label]]):
                    self.unchecked = f"no label can be checked for {name}: {_lacking(facts, name, part)}"
                self._parts.append((name, settling))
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

    def broken(self, totals: Floats, *, always: bool = True) -> Iterator[tuple[str, str]]:
        """Each label that breaks a demand, and how. Fractions neither round nor overflow."""
        for label, row in enumerate(_exact(totals)):
            demands = self.waiting.get(label, []) if self._enough(row) else []
            if always:
                demands = self.always[label] + demands
            if reasons := [reason for demand in demands for reason in demand.faults(row)]:
                yield self.facts.sheet.labels[label], "; ".join(reasons)

    def refuse_unsettled(self, totals: Floats) -> None:
        """Refuse totals that break no demand, and yet cannot be said to meet the requirements."""
        facts, rows = self.facts, _exact(totals)
        for name, part in self._parts:
            if all(cover.differ(rows[cover.label]) for cover in part):
                raise InputError(
                    f"no label can be checked for {name}: the groups' rates differ by more than chance "
                    f"explains, but they are too small to show by how much, so {_MORE_PER_GROUP}"
                )
        if (label := self._guessed(rows)) is None:
            return
        name = quoted(facts.sheet.labels[label])
        ratios = (each for each in self.waiting.get(label, []) if isinstance(each, Spread) and not each.gap)
        if reasons := [
            reason for each in ratios for reason in replace(each, spared=True).faults(rows[label])
        ]:
            raise InputError(
                f"the answer passes if {name} is the good outcome, but {reasons[0]}: add --favorable {name} "
                f"if people want it, or --adverse {name} if it is a harm"
            )

    def firm(self, label: int) -> list[Demand]:
        """The demands that every feasible answer meets. A label that is not kept may stay rare instead."""
        return self.always[label] + (self.waiting.get(label, []) if label in self.kept else [])

    def relaxation(self) -> tuple[sparse.csr_array, Floats]:
        """The firm demands, as `matrix @ (*totals.ravel(), *centres) <= limit` for centres from 0 to 1."""
        labels, width = self.facts.sheet.shape
        entries, limits, centre = list[tuple[int, int, float]](), list[float](), labels * width
        for demand in (demand for label in range(labels) for demand in self.firm(label)):
            rows = list(demand.relaxed())
            for at, row in enumerate(rows, len(limits)):
                entries += [(at, demand.label * width + c, float(value)) for c, value in row.terms.items()]
                if row.lean:
                    entries.append((at, centre, float(row.lean)))
            limits += [float(row.limit) for row in rows]
            centre += any(row.lean for row in rows)
        table = np.array(entries).reshape(-1, 3)
        return sparse.csr_array((table[:, 2], table[:, :2].T.astype(int)), (len(limits), centre)), np.array(
            limits
        )

    def _guessed(self, rows: list[list[Fraction]]) -> int | None:
        """The positive label of a yes or no, if nobody has said which of the two outcomes is the good one."""
        facts, asked = self.facts, self.facts.constraints
        label = facts.named("positive")
        if label is None or asked.favorable or asked.adverse or not self._enough(rows[label]):
            return None
        one_each = math.isclose(sum(map(facts.predicted, rows)), facts.predicted(facts.sizes[0]))
        return label if len(rows) == 1 or (len(rows) == 2 and one_each) else None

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
    return f"fewer than two groups of {asked.min_group} items have such a rate, so {_MORE_PER_GROUP}"


def _ranges(facts: Facts) -> Ranges:
    """What `--total` asks for."""
    total, ranges = facts.constraints.total, {}
    for name, wanted in [(each, KEEP) for each in facts.sheet.labels] if total == KEEP else total:
        label = place(name, facts.sheet.labels, "--total")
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
