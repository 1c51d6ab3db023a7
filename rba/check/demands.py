"""The three shapes that a requirement takes on one label's totals, each as an exact recount and as rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from scipy import special

from rba.check.ledger import Among

MOST_ROWS = 20_000
"""Of one limit on rates. Past this many pairs, each group is compared with the largest groups only."""
MOST_LINES = 40
"""Of each end of one interval."""

_AMONG = {"all": "", "true": " among those that truly have it", "false": " among those that do not have it"}

Division = dict[str, list[int]]
"""Sets of people that are compared with each other: each one's name, and the groups in it."""

Totals = Sequence[Fraction]
"""One label's row of the totals."""


@dataclass(frozen=True)
class Row:
    """`sum(terms[column] * totals[column]) <= limit`. One item moves it by about 1 at most."""

    terms: dict[int, Fraction]
    limit: Fraction = Fraction(0)


class Demand(ABC):
    label: int

    @property
    def complete(self) -> bool:
        """Whether all totals that meet its rows are without fault."""
        return True

    @abstractmethod
    def faults(self, totals: Totals) -> Iterator[str]:
        """How these totals break it, if they do."""

    @abstractmethod
    def rows(self, most: int | None) -> Iterator[Row]:
        """Rows that hold whenever there is no fault. With `most`, totals are whole and sum to no more."""


def decimal(value: float) -> Fraction:
    """The number as it was typed."""
    return Fraction(str(value))


def added(totals: Totals, columns: Iterable[int]) -> Fraction:
    """A sum of fractions of items that is whole but for the rounding of floats counts as whole."""
    value = sum((totals[column] for column in columns), Fraction(0))
    whole = round(value)
    return Fraction(whole) if abs(value - whole) * 10**12 <= whole else value


def spoken(count: Fraction) -> str:
    return str(count.numerator) if count.denominator == 1 else f"{float(count):.2f}"


@dataclass(frozen=True)
class Amount(Demand):
    """The sum of `columns` may not lie above (`sign` 1) or below (`sign` -1) `count`.

    A fault reads `found`, the sum, and `wanted`.
    """

    label: int
    columns: Sequence[int]
    sign: int
    count: Fraction
    slack: Fraction
    found: str
    wanted: str

    def faults(self, totals: Totals) -> Iterator[str]:
        if self.sign * (total := added(totals, self.columns)) > self._limit:
            yield f"{self.found} {spoken(total)} times, but {self.wanted}"

    def rows(self, most: int | None) -> Iterator[Row]:
        yield Row(dict.fromkeys(self.columns, Fraction(self.sign)), self._limit)

    @property
    def _limit(self) -> Fraction:
        return self.sign * self.count + self.slack * (self.count + 1)


@dataclass(frozen=True)
class Edge(Demand):
    """The share of `name` in its `division` may not lie above (`sign` 1) or below (`sign` -1) `share`."""

    label: int
    division: Division
    name: str
    sign: int
    share: Fraction
    slack: Fraction

    def faults(self, totals: Totals) -> Iterator[str]:
        own, total = added(totals, self.division[self.name]), added(totals, self._everyone)
        if self.sign * (own - self.share * total) > self.slack * total:
            limit = f"{'above' if self.sign > 0 else 'below'} {float(self.share):.2%}"
            yield f"{self.name} has {spoken(own)} of {spoken(total)} ({float(own / total):.2%}), {limit}"

    def rows(self, most: int | None) -> Iterator[Row]:
        edge, own = self.sign * self.share + self.slack, self.division[self.name]
        if most is not None:
            edge = round_down(edge, max(most, 1))
        yield Row({group: self.sign * (group in own) - edge for group in self._everyone})

    @property
    def _everyone(self) -> list[int]:
        return [group for groups in self.division.values() for group in groups]


def round_down(value: Fraction, denominator: int) -> Fraction:
    """The largest fraction up to `value` whose denominator is at most `denominator`.

    No share of that many items lies between the two. So a band keeps its meaning exactly, while a typed
    share such as 0.3333333333333333 can no longer overflow a coefficient.
    """
    closest = value.limit_denominator(denominator)
    if closest <= value:
        return closest
    # The term before p/q in the Farey sequence is a/b with p b - q a = 1, and b as large as allowed.
    p, q = closest.numerator, closest.denominator
    b = denominator - (denominator - pow(p, -1, q)) % q
    return Fraction((p * b - 1) // q, b)


@dataclass(frozen=True)
class People:
    """Those whose rate is taken. With a `tail` they are few, and stand for any rate in an exact interval."""

    name: str
    columns: list[int]
    size: Fraction
    tail: float | None = None

    def least(self, hits: Fraction) -> Fraction:
        """The lowest rate that they may stand for: that at which so many hits have the chance `tail`."""
        if self.tail is None or hits * 10**9 <= 1:
            return hits / self.size
        return Fraction(special.betaincinv(float(hits), max(float(self.size - hits), 0) + 1, self.tail))

    def most(self, hits: Fraction) -> Fraction:
        return 1 - self.least(self.size - hits)

    def floors(self, *, whole: bool) -> list[tuple[Fraction, Fraction]]:
        """Lines `slope * hits + height` that lie nowhere above `least`, which is convex."""
        if self.tail is None:
            return [(1 / self.size, Fraction(0))]
        steps, lines = math.ceil(self.size), []
        step = self.size / steps
        for hits in (i * step for i in range(0, steps, math.ceil(steps / MOST_LINES))):
            start, middle, end = (self.least(hits + part * step / 2) for part in range(3))
            # Between whole numbers the curve sags below a chord, by at most twice what it does halfway.
            slope, sag = (end - start) / step, 0 if whole else start + end - 2 * middle
            lines.append((slope, start - slope * hits - sag))
        return lines


@dataclass(frozen=True)
class Spread(Demand):
    """No rate is below `ratio` times another, less `gap`. With `spared` they are of not getting the label."""

    label: int
    people: list[People]
    among: Among
    slack: Fraction
    limit: str
    ratio: Fraction = Fraction(1)
    gap: Fraction = Fraction(0)
    spared: bool = False

    @property
    def complete(self) -> bool:
        return len(self.people) ** 2 <= MOST_ROWS and all(each.tail is None for each in self.people)

    def faults(self, totals: Totals) -> Iterator[str]:
        counted = [(each, added(totals, each.columns)) for each in self.people]
        counted = [(each, each.size - hits if self.spared else hits) for each, hits in counted]
        low, few = min(counted, key=lambda pair: pair[0].most(pair[1]))
        high, many = max(counted, key=lambda pair: pair[0].least(pair[1]))
        if low.most(few) < self.ratio * high.least(many) - self.gap - self.slack:
            verb = ("is spared it" if self.spared else "gets it") + _AMONG[self.among]
            yield (
                f"{float(few / low.size):.2%} of {low.name} {verb}, and {float(many / high.size):.2%} of "
                f"{high.name}, which breaks {self.limit}"
            )

    def rows(self, most: int | None) -> Iterator[Row]:
        # One's `most` is 1 less the `least` of its misses, so the same lines serve both sides.
        # The pool comes last, since its rows are long.
        by_size = sorted(self.people, key=lambda each: (each.tail is not None, len(each.columns), -each.size))
        lines = [(each, *line) for each in by_size for line in each.floors(whole=not self.slack)]
        anchors, sign = max(MOST_ROWS // len(lines), 1), -1 if self.spared else 1
        for i, (high, rise, base) in enumerate(lines):
            for low, fall, floor in lines if i < anchors else lines[:anchors]:
                if low is high:
                    continue
                unit, terms = min(high.size, low.size), dict.fromkeys(high.columns, sign * self.ratio * rise)
                for column in low.columns:
                    terms[column] = terms.get(column, 0) - sign * fall
                fixed = self.ratio * rise * high.size if self.spared else fall * low.size
                room = 1 + self.gap + self.slack - self.ratio * base - floor - fixed
                yield Row({column: unit * value for column, value in terms.items()}, unit * room)
