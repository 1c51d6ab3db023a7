"""Limits on how far the groups' rates of a label lie apart. A rate is the part of a group that gets it.

Every rate must lie in one band, wherever that band is:

    factor * rate[g] - gap  <=  centre  <=  rate[g]      for each group g, and some centre

A gap has `factor` 1, and a ratio has `gap` 0. A group under `min_group` stands for its exact interval in
place of its rate, so it breaks the limit only where chance cannot explain it. The small groups are also
tested together, as one. Intervals that wide overlap easily, so they settle a pass by themselves only where
the groups' rates also look alike.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from rba.constraints.families import RATE_NAMES, Among, Family
from rba.constraints.requirement import (
    ROUNDING,
    Evidence,
    Requirement,
    amount,
    fractions,
    is_whole,
    told_apart,
)
from rba.constraints.rows import Rows
from rba.constraints.scope import Grouping, Scope
from rba.core.arrays import Array, Bools, Floats
from rba.core.names import quoted
from rba.core.reference import exact
from rba.core.words import listed

POOL = "the small groups together"

MANY_SMALL = 10
"""Small groups alone settle a verdict once they hold this many times `min_group` items between them."""

FEWEST = 5
"""A group of fewer items does not count towards that, as no rate of it would be out of the ordinary."""

UNEVEN = 0.005
"""Small groups' rates differ if groups that share one rate would lie so far apart less often than this."""

MOST_CHORDS = 32
"""An interval's end is written as a chord from each count to the next, or as this many longer chords."""

_WHO = {"all": "items", "true": "items that truly have the label", "false": "items that truly lack the label"}


def rate_limits(scope: Scope, family: Family, limit: float) -> list[Requirement]:
    return [RateLimit(scope, by, family, limit, among) for among in family.among for by in scope.groupings]


class RateLimit(Requirement):
    """One family's limit, on the rates among one kind of item.

    Attributes:
        sizes: `[L, V]`, the rates' denominators.
        counted: `[L, V]`, the groups whose rates are held as they are, and `small` those held by intervals.
        limits: `[L]`, exact.
        flipped: `[L]`, the labels whose rates are of not getting them.
    """

    def __init__(self, scope: Scope, grouping: Grouping, family: Family, limit: float, among: Among) -> None:
        self.scope, self.grouping, self.family, self.limit, self.among = scope, grouping, family, limit, among
        self.name, self.attribute, self.stratum = family.name, grouping.attribute, grouping.stratum
        self.way_out = f"allow a {'lower ratio' if family.ratio else 'wider gap'}"
        self.sizes, large = self._table(scope.sizes), scope.items(grouping) >= scope.constraints.min_group
        self.counted: Bools = large & (self.sizes > 0)
        self.small: Bools = ~large & (self.sizes > 0)
        self.rated = _rated(scope, family)
        self.eligible = self.rated & ((self.sizes > 0).sum(axis=1) >= 2)
        self.limits: Array = np.full(len(scope.labels), exact(limit), dtype=object)
        self.flipped: Bools = scope.marked("adverse") & family.is_sided
        held = np.asarray(self.counted[self.rated].any(axis=0))
        self.unchecked_groups = [name for name, ok in zip(grouping.names, held, strict=True) if not ok]

    @property
    def kind(self) -> str:
        return self.name if len(self.family.among) == 1 else f"{self.name} {self.among}"

    @cached_property
    def decisive(self) -> Bools:
        """Two groups must be large enough to compare. The small ones together may be one of them."""
        least, items = self.scope.constraints.min_group, self.scope.items(self.grouping)
        compared = self.counted.sum(axis=1) + (self.small @ items >= least)
        many = self.small @ (items * (items >= FEWEST)) >= MANY_SMALL * least
        return np.asarray(self.eligible & ((compared >= 2) | many))

    def doubtful(self, totals: Array) -> Bools:
        """The labels that rest on many small groups whose rates differ, by Pearson's chi-squared test."""
        many = self.small @ self.scope.items(self.grouping) >= MANY_SMALL * self.scope.constraints.min_group
        doubtful = np.asarray(self.decisive & many & (self.counted.sum(axis=1) < 2))
        for label in np.flatnonzero(doubtful).tolist():
            hits, sizes = (each[label, self.small[label]] for each in (self._table(totals), self.sizes))
            doubtful[label] = _chance_of_spread(hits, sizes) < UNEVEN
        return doubtful

    def form(self, limit: Any) -> tuple[Any, Any]:
        """The factor and the gap for a limit, or for an array of them."""
        return (limit, 0) if self.family.ratio else (1, limit)

    def figure(self, lowest: Any, highest: Any) -> Any:
        """The strictest limit that these rates meet."""
        if not self.family.ratio:
            return highest - lowest
        if isinstance(highest, Fraction):
            return lowest / highest if highest else Fraction(1)
        return np.where(highest == 0, 1, lowest / np.where(highest > 0, highest, 1))

    def rates(self, totals: Array) -> Floats:
        """`[L, V]`, and NaN where a group is not `counted`."""
        return self._hits(totals) / np.where(self.counted, self.sizes, np.nan)

    def samples(self, totals: Array, *, small: bool) -> tuple[Array, Array]:
        """`[L, V + 1]`: the rates' numerators and denominators. Only if `small` have those groups and their
        pool any.
        """
        sizes = np.pad(self.sizes * self.counted, ((0, 0), (0, 1))) + self._interval_sizes * small
        return self._with_pool(self._hits(totals)).clip(0, sizes), sizes

    def values(self, totals: Array) -> tuple[Floats, Floats]:
        """The figure is that of the large groups, unless only a small one breaks the limit."""
        figure, past = self._among_large(totals)
        if not self._has_small:
            return figure, past
        observed, low, high = self._intervals(totals)
        lowest, highest = np.fmin.reduce(high, axis=1), np.fmax.reduce(low, axis=1)
        kindest, beyond = self._judged(np.minimum(lowest, highest), highest)
        pair = np.take_along_axis(observed, _extremes(low, high), axis=1)
        figure = np.where(self.counted.sum(axis=1) >= 2, figure, kindest)
        return np.where((beyond > ROUNDING) & ~(past > ROUNDING), self.figure(*pair.T), figure), beyond

    def broken_by_small(self, totals: Array) -> Bools:
        """The labels where a small group's whole interval lies outside the limit."""
        if not self._has_small:
            return np.zeros(len(totals), dtype=bool)
        _, low, high = self._intervals(totals)
        small, (factor, gap) = self._interval_sizes > 0, self.form(self.limits.astype(float)[:, None])
        under = factor * np.fmax.reduce(low, axis=1, keepdims=True) - high - gap
        over = factor * low - np.fmin.reduce(high, axis=1, keepdims=True) - gap
        return np.asarray((small & (np.fmax(under, over) > 0)).any(axis=1))

    def exactly_broken(self, totals: Array, label: int) -> bool:
        if not (is_whole(self.sizes[label]) and self.counted[label].any()):
            return False
        (lowest, highest), (factor, gap) = self._exact_ends(totals, label), self.form(self.limits[label])
        return bool(factor * highest - lowest > gap)

    def loosened(self, totals: Array, labels: Bools) -> Self:
        eased = copy.copy(self)
        eased.limits = self.limits.copy()
        for label in np.flatnonzero(self.broken(totals, labels)).tolist():
            if self.small[label].any():
                _, low, high = (each[label] for each in self._intervals(totals))
                ends = Fraction(max(np.nanmin(high) - 1e-10, 0)), Fraction(np.nanmax(low))
            else:
                ends = self._exact_ends(totals, label)
            eased.limits[label] = self.figure(*ends)
        return eased

    def turned(self, totals: Array) -> Self | None:
        """The same limit on the other outcome of a yes or no, if nobody has said which is the good one."""
        constraints, table = self.scope.constraints, self._table(totals)
        unsaid = constraints.positive is not None and constraints.favorable is constraints.adverse is None
        if not (self.family.is_sided and unsaid and len(table) <= 2):
            return None
        if len(table) == 2 and not np.allclose(table.sum(axis=0), self.sizes[0]):
            return None
        other = copy.copy(self)
        other.flipped = ~self.flipped
        return other

    def rows(self) -> Rows:
        from scipy import sparse

        label, group = np.nonzero(self.counted & self.eligible[:, None])
        # Label, group, piece, and the lines (slope, height at 0) of the interval's lower and upper end.
        entries = [np.column_stack([label, group, np.tile([0, 1, 0, 1, 0], (len(label), 1))])]
        for at, g in np.argwhere((self._interval_sizes > 0) & self.eligible[:, None]).tolist():
            lines = _chords(self._interval_sizes[at, g], self.scope.tail)
            places = np.tile([at, g], (len(lines), 1))
            entries.append(np.column_stack([places, np.arange(len(lines)), lines]))
        table = np.vstack(entries)
        (label, group, piece), (low, under, high, over) = table[:, :3].T.astype(np.int64), table[:, 3:].T
        names, grouping = len(self.grouping.names), self.grouping
        sets = sparse.eye_array(names + 1, names, format="csr")[group]
        if (pool := group == names).any():
            sets = sets + sparse.csr_array(self.small[label] & pool[:, None])
        columns = self.scope.columns.block(self.among).start + grouping.cells
        member = sparse.csr_array(
            (np.ones(len(columns)), (grouping.value, columns)), (names, self.scope.columns.width)
        )
        factor, gap = self.form(self.limits.astype(float)[label])
        return Rows.band(
            self.kind,
            len(self.eligible),
            label=label,
            group=group,
            piece=piece,
            centre=label,
            sums=sets @ member,
            size=self._with_pool(self.sizes)[label, group],
            flipped=self.flipped[label],
            factor=factor * low,
            above=gap - factor * under,
            slope=high,
            below=over,
            grouping=grouping.number,
        )

    def evidence(self, totals: Array, label: int) -> Evidence:
        observed, low, high = self._intervals(totals)
        by_small = self.broken_by_small(totals)[label] and not self._among_large(totals)[1][label] > ROUNDING
        small = bool(by_small or self.counted[label].sum() < 2)
        if not small:
            low = high = self.rates(totals)
        elif not by_small:
            low = high = observed[:, :-1]
        pair = _extremes(low, high)[label]
        pair = pair[np.argsort(observed[label, pair], kind="stable")]
        names, rates = [(*self.grouping.names, POOL)[g] for g in pair], observed[label, pair].tolist()
        among, name = "spared" if self.flipped[label] else self.among, quoted(self.scope.labels[label])
        subject = f"{RATE_NAMES[among]} {name}" if self.flipped[label] else f"{RATE_NAMES[among]} of {name}"
        message = f"The {subject}{self.where} is {_both(rates, names)}."
        if by_small:
            message += " " + self._beyond_chance(label, pair)
        elif small:
            message += (
                " Chance can explain such a gap in groups this small, so the figure is the most favourable "
                "one that their exact intervals allow."
            )
        return Evidence(message, names, rates, among, small)

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        found = self.evidence(totals, label)
        assert found.rates is not None and found.among is not None
        value, limit = told_apart(self.values(totals)[0][label], self.limit, percent=False)
        cause = f"its {RATE_NAMES[found.among]}{self.where} is {_both(found.rates, found.groups)}"
        return f"{cause}, so the {self.family.title} is {value}, against {limit}", self.way_out

    def lacks(self, labels: Bools) -> str:
        items, least = self.scope.items(self.grouping), self.scope.constraints.min_group
        names = np.array(self.grouping.names, dtype=object)
        if (items > 0).sum() < 2:
            return f"fewer than two groups have any items{self.where}, so add items of another group"
        if not self.eligible[labels].any():
            empty = listed(names[(items > 0) & (self.sizes[labels] == 0).any(axis=0)].tolist())
            return f"there are no {_WHO[self.among]} in the group {empty}{self.where}, so add such items"
        cure = "add items, merge groups (--edges bands a number such as age), or lower --min-group"
        if self.decisive[labels].any():
            return (
                f"the groups' rates{self.where} differ by more than chance explains, but with under "
                f"{least:,} items each they are too small to show by how much, so {cure}"
            )
        second = f"the second largest has {amount(np.sort(items)[-2])}"
        return f"fewer than two groups{self.where} have {least:,} items ({second}), so {cure}"

    def _beyond_chance(self, label: int, pair: Array) -> str:
        sizes, names = self._interval_sizes[label], self.grouping.names
        if small := [f"{names[g]} has only {amount(sizes[g])}" for g in pair if g < len(names) and sizes[g]]:
            return f"{' and '.join(small)} {_WHO[self.among]}, but chance cannot explain a gap this wide."
        members = listed([names[g] for g in np.flatnonzero(self.small[label])])
        return (
            f"Those are {members}, with {amount(sizes[-1])} {_WHO[self.among]}, and chance cannot explain a "
            "gap this wide. To see where it lies, merge them; --edges bands a number such as age."
        )

    @cached_property
    def _has_small(self) -> bool:
        return bool(self.small[self.eligible].any())

    @cached_property
    def _interval_sizes(self) -> Floats:
        """`[L, V + 1]`: the denominators of the small groups and of their pool, and 0 for the rest."""
        wanted = np.column_stack([self.small, self.small.sum(axis=1) >= 2])
        return np.asarray(self._with_pool(self.sizes) * (wanted & self.eligible[:, None]))

    def _with_pool(self, table: Array) -> Array:
        return np.column_stack([table, (table * self.small).sum(axis=1)])

    def _intervals(self, totals: Array) -> tuple[Floats, Floats, Floats]:
        """Each group's and the pool's rate, and the least and the most that it may stand for."""
        hits, sizes = self._with_pool(self._hits(totals)), self._interval_sizes
        observed, small = np.column_stack([self.rates(totals), np.full(len(hits), np.nan)]), sizes > 0
        low, high = observed.copy(), observed.copy()
        if small.any():
            observed[small] = hits[small] / sizes[small]
            low[small] = 1 - _upper_end(sizes[small] - hits[small], sizes[small], self.scope.tail)
            high[small] = _upper_end(hits[small], sizes[small], self.scope.tail)
        return observed, low, high

    def _judged(self, lowest: Floats, highest: Floats) -> tuple[Floats, Floats]:
        factor, gap = self.form(self.limits.astype(float))
        unit = np.where(highest > 0, highest, 1) if self.family.ratio else 1
        return self.figure(lowest, highest), (factor * highest - lowest - gap) / unit

    def _among_large(self, totals: Array) -> tuple[Floats, Floats]:
        rates = self.rates(totals)
        return self._judged(np.fmin.reduce(rates, axis=1), np.fmax.reduce(rates, axis=1))

    def _table(self, totals: Array) -> Array:
        return self.grouping.merged(totals[:, self.scope.columns.block(self.among)])

    def _hits(self, totals: Array) -> Array:
        table = self._table(totals)
        return np.where(self.flipped[:, None], self.sizes - table, table)

    def _exact_ends(self, totals: Array, label: int) -> tuple[Fraction, Fraction]:
        hits, sizes = (
            fractions(each[label, self.counted[label]]) for each in (self._hits(totals), self.sizes)
        )
        rates = [part / size for part, size in zip(hits, sizes, strict=True)]
        return min(rates), max(rates)


def _rated(scope: Scope, family: Family) -> Bools:
    """The labels whose rates are held: for a ratio the favourable one, else the positive one, else all."""
    favorable, positive = scope.marked("favorable") & family.is_sided, scope.marked("positive")
    if favorable.any():
        return scope.chosen & (favorable | (positive & (len(positive) > 2)))
    return scope.chosen & positive if positive.any() else scope.chosen


def _both(rates: Sequence[float], names: Sequence[str]) -> str:
    return " and ".join(f"{rate:.1%} for {name}" for rate, name in zip(rates, names, strict=True))


def _chance_of_spread(hits: Array, sizes: Array) -> float:
    """How often groups that share one rate would lie this far apart."""
    from scipy.special import chdtrc

    rate = hits.sum() / sizes.sum()
    if not 0 < rate < 1:
        return 1.0
    return float(chdtrc(len(sizes) - 1, ((hits - rate * sizes) ** 2 / sizes).sum() / (rate * (1 - rate))))


def _extremes(low: Floats, high: Floats) -> Array:
    """`[L, 2]`: the group whose interval ends lowest, and another whose interval starts highest."""
    lowest = np.nan_to_num(high, nan=np.inf).argmin(axis=1)
    others = np.where(np.arange(low.shape[1]) == lowest[:, None], -np.inf, np.nan_to_num(low, nan=-np.inf))
    return np.column_stack([lowest, others.argmax(axis=1)])


def _upper_end(hits: Floats, size: Floats | float, tail: float) -> Floats:
    """Of the exact interval of Clopper and Pearson. The lower end is its mirror image."""
    from scipy.special import betaincinv

    some = size - hits > 1e-9
    return np.where(some, betaincinv(np.maximum(hits, 0) + 1, np.where(some, size - hits, 1), 1 - tail), 1.0)


def _chords(size: float, tail: float) -> Floats:
    """Lines in the rate, `[pieces, 4]`: slope and height for an interval's lower end, then for its upper.

    The upper end is concave in the count, so it is the least of its chords.
    """
    steps = math.ceil(size)
    knots = np.arange(steps + 1.0)
    if steps > MOST_CHORDS:
        # It bends most near its ends.
        knots = np.unique(np.rint(steps * np.sin(np.linspace(0, np.pi / 2, MOST_CHORDS + 1)) ** 2))
    rate = knots / steps
    end = _upper_end(rate * size, size, tail)
    slope = np.diff(end) / np.diff(rate)
    height = end[:-1] - slope * rate[:-1]
    return np.column_stack([slope, 1 - slope - height, slope, height])
