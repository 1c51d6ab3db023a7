"""Each family of requirements, stated a second time on purpose: it shares nothing with the solver's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from rba.check.demands import Demand, Division, Edge, People, Spread, added
from rba.check.facts import Facts
from rba.check.ledger import Among


class Cover(NamedTuple):
    """What a family demands of a label in one division, and whether meeting that settles it."""

    label: int
    demands: list[Demand]
    settles: bool = True


Statement = Callable[[Facts, Division, Fraction], Iterator[Cover]]


def shares(facts: Facts, division: Division, margin: Fraction) -> Iterator[Cover]:
    """Each share lies within the margin of its share in the reference."""
    capped = facts.constraints.no_amplification
    for label, target in facts.targets(division):
        upper = {name: s if capped and s * len(target) > 1 else s + margin for name, s in target.items()}
        room, edge = sum(upper.values()), partial(Edge, label, division, slack=facts.slack)
        edges: list[Demand] = []
        for name, share in target.items():
            if upper[name] < 1:
                edges.append(edge(name, 1, upper[name]))
            # Shares sum to 1, so the others' upper edges may imply this lower one. With two groups they do.
            if share > margin and share - margin + room - upper[name] > 1:
                edges.append(edge(name, -1, share - margin))
        yield Cover(label, edges)


def floor(facts: Facts, division: Division, ratio: Fraction) -> Iterator[Cover]:
    """Each share is at least a part of its share in the reference."""
    for label, target in facts.targets(division):
        least = {name: ratio * share for name, share in target.items() if ratio * share}
        yield Cover(label, [Edge(label, division, name, -1, s, facts.slack) for name, s in least.items()])


@dataclass(frozen=True)
class Rates:
    """The rates `among` some items differ by at most a gap, or the lowest is a part of the highest."""

    name: str
    among: Among
    ratio: bool = False

    def __call__(self, facts: Facts, division: Division, limit: Fraction, tail: float) -> Iterator[Cover]:
        least, words = facts.constraints.min_group, f"{self.name}={float(limit):g}"
        harm = facts.place(facts.constraints.adverse, "--adverse")
        for label in self._labels(facts):
            large, small, pooled = [], [], Fraction(0)
            for name, groups in division.items():
                columns = [facts.sheet.columns(self.among)[group] for group in groups]
                if not (size := added(facts.sizes[label], columns)):
                    continue
                if facts.items(groups) >= least:
                    large.append(People(name, columns, size))
                else:
                    small.append(People(name, columns, size, tail))
                    pooled += facts.items(groups)
            if len(people := large + small) < 2:
                continue
            if len(small) > 1:
                columns = [column for each in small for column in each.columns]
                size = sum((each.size for each in small), Fraction(0))
                people.append(People("the small groups together", columns, size, tail))
            spread = partial(Spread, label, people, self.among, facts.slack, words)
            demand = spread(ratio=limit, spared=label == harm) if self.ratio else spread(gap=limit)
            yield Cover(label, [demand], len(large) + (pooled >= least) > 1 or pooled >= 10 * least)

    def _labels(self, facts: Facts) -> list[int]:
        """A ratio is of the favourable label. Of two labels, that leaves nothing to ask of the other."""
        positive = facts.place(facts.constraints.positive, "--positive")
        favorable = facts.place(facts.constraints.favorable, "--favorable")
        named = {positive}
        if self.ratio and favorable is not None:
            named = {favorable, positive} if len(facts.sheet.labels) > 2 else {favorable}
        return [label for label in facts.chosen if label in named or named == {None}]


STATEMENTS: dict[str, list[Statement | Rates]] = {
    "shares": [shares],
    "floor": [floor],
    "parity": [Rates("parity", "all")],
    "impact": [Rates("impact", "all", ratio=True)],
    "opportunity": [Rates("opportunity", "true")],
    "fpr": [Rates("fpr", "false")],
    "odds": [Rates("odds", "true"), Rates("odds", "false")],
}


def covers(facts: Facts, name: str, limit: Fraction) -> Iterator[list[Cover]]:
    """Each part of a family that must be settled: a statement, for a group column, over all the strata."""
    for statement in STATEMENTS[name]:
        stated = partial(statement, tail=_tail(facts)) if isinstance(statement, Rates) else statement
        for divisions in facts.divisions.values():
            yield [cover for division in divisions for cover in stated(facts, division, limit)]


def _tail(facts: Facts) -> float:
    """5% in all, over both ends of the interval of every small group and of every pool of them."""
    constraints, intervals = facts.constraints, 0
    for division in (division for each in facts.divisions.values() for division in each):
        small = sum(0 < facts.items(groups) < constraints.min_group for groups in division.values())
        intervals += small + (small > 1)
    kinds = {
        each.among for name in constraints.limits for each in STATEMENTS[name] if isinstance(each, Rates)
    }
    labels = len(facts.chosen) if constraints.positive is None else 1
    return 0.025 / max(intervals * len(kinds) * labels, 1)
