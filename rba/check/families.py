"""Each family of requirements, stated a second time on purpose: it shares nothing with the solver's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

from scipy import special

from rba.check.demands import Demand, Division, Edge, People, Spread, Totals, added, decimal
from rba.check.space import Among, Sheet
from rba.constraints.options import Constraints
from rba.core.reference import Reference


@dataclass(frozen=True, eq=False)
class Facts:
    """What the families need to know of a corpus.

    `before` are the model's own totals, and `sizes` the totals if every item got every label.
    """

    reference: Reference
    constraints: Constraints
    sheet: Sheet
    before: Sequence[Totals]
    sizes: Sequence[Totals]
    whole: bool

    @property
    def slack(self) -> Fraction:
        """Sums of fractions depend on their order. This near a limit, they are on it."""
        return Fraction(0 if self.whole else 1, 10**11)

    @property
    def enough(self) -> int:
        """The predictions that a label needs to be checked."""
        return max(int(self.constraints.min_predicted), 1)

    @cached_property
    def chosen(self) -> list[int]:
        chosen = self.constraints.chosen(self.sheet.labels, self.reference)
        return [label for label, wanted in enumerate(chosen) if wanted]

    @cached_property
    def divisions(self) -> dict[int, list[Division]]:
        """For each group column that is held on its own, or for all together: a division in each stratum."""
        groups, columns = self.sheet.groups, list(self.reference.attributes.values())
        own = len(columns) - len(self.constraints.strata_columns(self.reference))
        apart = self.constraints.each_group and own > 1
        if not (apart or self.constraints.within):
            return {0: [{name: [group] for group, name in enumerate(groups)}]}
        place = {name: group for group, name in enumerate(groups)}
        found: dict[int, dict[tuple[str, ...], Division]] = defaultdict(lambda: defaultdict(dict))
        for group, *values in zip(self.reference.groups, *columns, strict=True):
            stratum = tuple(values[own:])
            for column, names in enumerate([[value] for value in values[:own]] if apart else [values[:own]]):
                if all(names) and all(stratum):
                    name = " in ".join(" & ".join(each) for each in (names, stratum) if each)
                    found[column][stratum].setdefault(name, []).append(place[group])
        return {column: list(strata.values()) for column, strata in found.items()}

    def targets(self, division: Division) -> Iterator[tuple[int, dict[str, Fraction]]]:
        """Each label with enough training examples in a division, and its shares in the reference."""
        reference = self.reference
        places = {name: [self._in_reference[g] for g in each] for name, each in division.items()}
        columns = [column for each in places.values() for column in each]
        for label in self.chosen if len(division) > 1 else ():
            row = self._reference_rows.get(self.sheet.labels[label])
            if row is None or (shares := reference.shares[row]) is None:
                continue
            own = {name: sum((shares[c] for c in each), Fraction(0)) for name, each in places.items()}
            examples = None if reference.counts is None else reference.counts.table[row, columns].sum()
            total = sum(own.values())
            if total and (examples is None or decimal(examples) >= self.constraints.min_count):
                yield label, {name: share / total for name, share in own.items()}

    @cached_property
    def tail(self) -> float:
        """5% in all, over both ends of the interval of every small group and of every pool of them."""
        constraints, intervals = self.constraints, 0
        for division in (division for each in self.divisions.values() for division in each):
            small = sum(0 < self.items(groups) < constraints.min_group for groups in division.values())
            intervals += small + (small > 1)
        stated = (each for name in constraints.limits for each in STATEMENTS[name])
        kinds = {each.among for each in stated if isinstance(each, Rates)}
        labels = len(self.chosen) if constraints.positive is None else 1
        return 0.025 / max(intervals * len(kinds) * labels, 1)

    def items(self, groups: list[int]) -> Fraction:
        return added(self.sizes[0], groups)

    def predicted(self, totals: Totals) -> Fraction:
        """A label's count among the items with a group."""
        return added(totals, self.sheet.columns())

    def named(self, option: str) -> int | None:
        return self.constraints.named(option, self.sheet.labels)

    @cached_property
    def _in_reference(self) -> list[int]:
        place = {name: column for column, name in enumerate(self.reference.groups)}
        return [place[name] for name in self.sheet.groups]

    @cached_property
    def _reference_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.reference.labels)}


class Cover(NamedTuple):
    """What a family demands of a label in one division, and whether meeting that `settles` it.

    Where it rests on many small groups, it does so only if the rates of those, `alike`, look the same.
    """

    label: int
    demands: list[Demand]
    settles: bool = True
    alike: Sequence[People] = ()

    def differ(self, totals: Totals) -> bool:
        """Whether Pearson's chi-squared test tells the rates of `alike` apart, at the level 0.5%."""
        counted = [(added(totals, each.columns), each.size) for each in self.alike]
        rate = sum(hits for hits, _ in counted) / (sum(size for _, size in counted) or 1)
        if not 0 < rate < 1:
            return False
        spread = sum(float((hits / size - rate) ** 2 * size / (rate * (1 - rate))) for hits, size in counted)
        return bool(spread > special.chdtri(len(counted) - 1, 0.005))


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

    def __call__(self, facts: Facts, division: Division, limit: Fraction) -> Iterator[Cover]:
        least, words = facts.constraints.min_group, f"{self.name}={float(limit):g}"
        harm = facts.named("adverse")
        for label in self._labels(facts):
            large, small, few = [], [], []
            for name, groups in division.items():
                columns = [facts.sheet.columns(self.among)[group] for group in groups]
                if not (size := added(facts.sizes[label], columns)):
                    continue
                if facts.items(groups) >= least:
                    large.append(People(name, columns, size))
                else:
                    small.append(People(name, columns, size, facts.tail))
                    few.append(facts.items(groups))
            if len(people := large + small) < 2:
                continue
            if len(small) > 1:
                columns = [column for each in small for column in each.columns]
                size = sum((each.size for each in small), Fraction(0))
                people.append(People("the small groups together", columns, size, facts.tail))
            spread = partial(Spread, label, people, self.among, facts.slack, words)
            demand = spread(ratio=limit, spared=label == harm) if self.ratio else spread(gap=limit)
            settles = len(large) + (sum(few) >= least) > 1 or sum(n for n in few if n >= 5) >= 10 * least
            yield Cover(label, [demand], settles, small if len(large) < 2 and sum(few) >= 10 * least else ())

    def _labels(self, facts: Facts) -> list[int]:
        """A ratio is of the favourable label. Of two labels, that leaves nothing to ask of the other."""
        positive = facts.named("positive")
        favorable = facts.named("favorable")
        named = {positive}
        if self.ratio and favorable is not None:
            named = {favorable, positive} if len(facts.sheet.labels) > 2 else {favorable}
        return [label for label in facts.chosen if label in named or named == {None}]


STATEMENTS: dict[str, list[Statement]] = {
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
        for divisions in facts.divisions.values():
            yield [cover for division in divisions for cover in statement(facts, division, limit)]
