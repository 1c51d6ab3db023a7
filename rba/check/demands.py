"""The three shapes that a requirement takes on one label's totals, each as an exact recount and as rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from scipy import special

from rba.check.space import Among

MOST_ROWS = 20_000
"""Of one limit on rates in the integer program. Past this, each group is paired with the largest only."""
MOST_LINES = 40
"""Of each end of one interval."""

_AMONG = {"all": "", "true": " among those that truly have it", "false": " among those that do not have it"}

Division = dict[str, list[int]]
"""Sets of people that are compared with each other: each one's name, and the groups in it."""

Totals = Sequence[Fraction]
"""One label's row of the totals."""


@dataclass(frozen=True)
class Row:
    """`sum(terms[column] * totals[column]) + lean * z <= limit`. One item moves it by about 1 at most.

    The rows of one demand share z, a free number from 0 to 1.
    """

    terms: dict[int, Fraction]
    limit: Fraction = Fraction(0)
    lean: Fraction = Fraction(0)

    def __add__(self, other: Row) -> Row:
        terms = self.terms | {
            column: self.terms.get(column, 0) + each for column, each in other.terms.items()
        }
        return Row(terms, self.limit + other.limit, self.lean + other.lean)

    def __mul__(self, factor: Fraction) -> Row:
        terms = {column: each * factor for column, each in self.terms.items()}
        return Row(terms, self.limit * factor, self.lean * factor)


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
        """Rows without z that hold whenever there is no fault. With `most`, totals are whole and sum to no
        more.
        """

    def relaxed(self) -> Iterator[Row]:
        """The rows for a linear program, which may use z."""
        return self.rows(None)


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
        return _least(hits, self.size, self.tail)

    def most(self, hits: Fraction) -> Fraction:
        return 1 - self.least(self.size - hits)


def _least(hits: Fraction, size: Fraction, tail: float | None) -> Fraction:
    """The lowest rate that these hits may stand for: that at which so many have the chance `tail`."""
    if tail is None or hits * 10**9 <= 1:
        return hits / size
    return Fraction(special.betaincinv(float(hits), max(float(size - hits), 0) + 1, tail))


@lru_cache(maxsize=1024)
def _floors(size: Fraction, tail: float | None, whole: bool) -> list[tuple[Fraction, Fraction]]:
    """Lines `slope * hits + height` that lie nowhere above `_least`, which is convex."""
    if tail is None:
        return [(1 / size, Fraction(0))]
    steps, lines = math.ceil(size), []
    step = size / steps
    for hits in (i * step for i in range(0, steps, math.ceil(steps / MOST_LINES))):
        start, middle, end = (_least(hits + part * step / 2, size, tail) for part in range(3))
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
        edges = self._edges()
        anchors = max(MOST_ROWS // len(edges), 1)
        for i, (high, under, _) in enumerate(edges):
            for low, _, over in edges if i < anchors else edges[:anchors]:
                if low is not high:
                    yield (under + over) * min(high.size, low.size)

    def relaxed(self) -> Iterator[Row]:
        return (row * each.size for each, *rows in self._edges() for row in rows)

    def _edges(self) -> list[tuple[People, Row, Row]]:
        """For each line of each one's interval, the rows `ratio * least - gap <= z` and `z <= most`."""
        edges = []
        # The pool comes last, since its rows are long.
        for each in sorted(self.people, key=lambda one: (one.tail is not None, len(one.columns), -one.size)):
            for slope, height in _floors(each.size, each.tail, not self.slack):
                # `most` is 1 less the `least` of the misses, so one line serves both ends.
                of_hits = Row(dict.fromkeys(each.columns, slope), -height)
                of_misses = Row(dict.fromkeys(each.columns, -slope), -height - slope * each.size)
                if self.spared:
                    of_hits, of_misses = of_misses, of_hits
                under = of_hits * self.ratio + Row({}, self.gap + self.slack, Fraction(-1))
                edges.append((each, under, of_misses + Row({}, Fraction(1), Fraction(1))))
        return edges
