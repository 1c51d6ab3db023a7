"""One requirement in a stream: the prices that steer it, and the shield that keeps it.

A label's price for a group is `learned + pressure`. The pressure is 0 while the counts are a buffer inside
the limit, and rises ever more steeply towards it. `learned` starts at the rule's own offsets. It takes up
the pressure that recent items were under and slowly forgets, so it follows a drift in the scores, and
borderline items absorb that drift before the shield has to overrule whoever comes next.

Prices use only +, -, *, / and square roots, which give the same bits on every machine. Whether a limit holds
is decided in Python's integers, which are exact at any size.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from rba.constraints.band import UPPER, Band
from rba.constraints.rates import RateLimit
from rba.core.arrays import Floats
from rba.core.reference import exact

LEAST_BUFFER, BUFFER = 3.0, 0.3
"""The buffer in items is the first, plus the second times the root of the items that a limit rests on."""

GAIN = 0.15
"""The pressure halfway into a wide buffer, in units of the scores' scale."""

HIGHEST_PRICE = 2.0
"""The most pressure, and the furthest that a learned price moves, in units of the scores' scale.

While a limit cannot be met its excess grows without end. A price that followed it would drown the scores.
"""

LEARNING, FORGETTING = 1 / 300, 1 / 2000
"""The part of the pressure that one item adds to a learned price, and the part of the price that it drops."""

FASTEST = 3.0
"""A group's price for a rate learns from its own items alone, so each item of a small group counts for more.

Its pace is 1 in a group with half of the items, and at most this.
"""

SAFE, OUT_OF_REACH, OUTSIDE, FLOODED = range(4)
"""How a label stands. Out of reach, it is inside or unchecked now, and bound to be outside later."""

FURTHEST = 64
"""The most predictions to look ahead, which a margin near 0 would make endless."""

ROOM = 2.001
"""With this many items of slack in every inequality, any one more leaves a label safe."""


def pressure(slack: float, items: float) -> float:
    """On an inequality that rests on `items` items, and has `slack` items to spare."""
    short = LEAST_BUFFER + BUFFER * math.sqrt(items) - slack
    if short <= 0:
        return 0.0
    return min(GAIN * short / (slack + 1 if slack > 0 else 1), HIGHEST_PRICE)


class Limit(ABC):
    """One requirement on one grouping, with its counts so far. A `value` is a place in `grouping.names`.

    Args:
        requirement: What to keep.
        start: The prices that the rule's offsets amount to, `[labels, values]`.
        scale: The typical gap between an item's two best outputs.
    """

    def __init__(self, requirement: Band | RateLimit, start: Floats, scale: float) -> None:
        self.labels: list[int] = np.flatnonzero(requirement.eligible).tolist()
        self.learned = {label: start[label].tolist() for label in self.labels}
        self._reach = {
            label: HIGHEST_PRICE * scale + float(np.abs(start[label]).max()) for label in self.labels
        }
        self._scale, self._least = scale, requirement.scope.min_predicted
        self._counts = {label: [0] * start.shape[1] for label in self.labels}
        self._own = dict.fromkeys(self.labels, 0)

    def add(self, value: int, rows: int, given: Iterable[int], own: Iterable[int], times: int) -> None:
        """Count `rows` more rows, and `times` each of these labels: as given, and as the model had them."""
        for label in given:
            if label in self._counts:
                self._counts[label][value] += times
        for label in own:
            if label in self._own:
                self._own[label] += times

    @abstractmethod
    def learn(self, value: int, given: Iterable[int]) -> None:
        """Learn from a row that is about to be counted."""

    @abstractmethod
    def terms(self, value: int, own: list[int]) -> tuple[Floats, Floats]:
        """For one more row, what giving each label costs and how much it harms, against not giving it.

        `own` are the labels of the model's own output.
        """

    @abstractmethod
    def standing(self, label: int) -> tuple[int, float]:
        """`SAFE`, `OUT_OF_REACH` or `OUTSIDE`, and by how much."""

    @abstractmethod
    def holds(self) -> bool:
        """Whether no label is outside."""

    def _take_up(self, label: int, value: int, push: float, pace: float = 1.0) -> None:
        prices, reach = self.learned[label], self._reach[label]
        price = prices[value] + pace * (LEARNING * push - FORGETTING * prices[value])
        prices[value] = reach if price > reach else -reach if price < -reach else price


class BandLimit(Limit):
    """A limit on each group's share of a label. A label's standing changes only when an item gets it.

    A label whose band admits one group alone is safe for any number of that group's items. Where they have
    no other way out they would all end there, so no label takes on more than `growth` times the model's own.
    """

    def __init__(self, band: Band, start: Floats, scale: float, growth: float) -> None:
        super().__init__(band, start, scale)
        self._growth = growth
        self._edges = {label: _Edges(band.lower[label], band.upper[label]) for label in self.labels}
        # A row is `sign * (count of its value - edge * total) <= 0`.
        self._rows: dict[int, list[tuple[int, int, float]]] = {label: [] for label in self.labels}
        for label, side, value, edge in zip(*(each.tolist() for each in band.inequalities()), strict=True):
            self._rows[label].append((value, 1 if side == UPPER else -1, edge))
        self._cost, self._harm = np.zeros((2, *start.T.shape))
        self._push: dict[int, list[float]] = {}
        self._stale = set(self.labels)
        self._outside: set[int] = set()
        self._flooded: set[int] = set()

    def add(self, value: int, rows: int, given: Iterable[int], own: Iterable[int], times: int) -> None:
        super().add(value, rows, given, own, times)
        changed = (*given, *own) if self._growth < math.inf else given
        self._stale.update(self._counts.keys() & changed)

    def learn(self, value: int, given: Iterable[int]) -> None:
        self._refresh()
        # Outside, the pressure is that of a backlog or a run of one group, and says little of later items.
        for label in (self._counts.keys() & given) - self._outside:
            for each, push in enumerate(self._push[label]):
                self._take_up(label, each, push)
            self._stale.add(label)

    def terms(self, value: int, own: list[int]) -> tuple[Floats, Floats]:
        self._refresh()
        harm = self._harm[value]
        if self._flooded:
            harm = harm.copy()
            for label in self._flooded.difference(own):
                if harm[label] or label not in self._outside:
                    harm[label] = FLOODED
        return self._cost[value], harm

    def standing(self, label: int) -> tuple[int, float]:
        return self._edges[label].standing(self._counts[label], self._least)

    def holds(self) -> bool:
        self._refresh()
        return not self._outside

    def _refresh(self) -> None:
        while self._stale:
            label = self._stale.pop()
            counts = self._counts[label]
            total, push, shared, least_slack = sum(counts), [0.0] * len(counts), 0.0, math.inf
            for value, sign, edge in self._rows[label]:
                slack = sign * (edge * total - counts[value])
                price = sign * self._scale * pressure(slack, total)
                push[value] += price
                shared += price * edge
                least_slack = min(least_slack, slack)
            self._push[label] = push = [each - shared for each in push]
            reach, prices = self._reach[label], zip(self.learned[label], push, strict=True)
            self._cost[:, label] = [min(max(learned + more, -reach), reach) for learned, more in prices]
            self._outside.discard(label)
            self._harm[:, label] = SAFE if least_slack > ROOM else self._shield(label)
            if self._growth < math.inf:
                full = total + 1 > max(self._growth * self._own[label], self._least - 1)
                (self._flooded.add if full else self._flooded.discard)(label)

    def _shield(self, label: int) -> list[int]:
        """For each value, the standing that one more prediction brings, if that is worse than the present."""
        counts, edges = self._counts[label], self._edges[label]
        now, after = self.standing(label), []
        if now[0] == OUTSIDE:
            self._outside.add(label)
        for value in range(len(counts)):
            counts[value] += 1
            after.append(edges.standing(counts, self._least))
            counts[value] -= 1
        # Where no whole numbers fit a narrow band, the nearest stay open, or the label would end there.
        allowed = max(now, min(after))
        return [SAFE if each <= allowed else each[0] for each in after]


class _Edges:
    """One label's band, as numerators over `unit`."""

    def __init__(self, lower: Iterable[Fraction], upper: Iterable[Fraction]) -> None:
        edges = [[each.as_integer_ratio() for each in side] for side in (lower, upper)]
        self.unit = unit = math.lcm(*(whole for side in edges for _, whole in side))
        self.lower, self.upper = ([part * unit // whole for part, whole in side] for side in edges)
        # Rounding can make the groups' needs collide only within this many further predictions.
        needy, spare = sum(map(bool, self.lower)), unit - sum(self.lower)
        self.ahead = min(max(needy - 1, 0) * unit // spare, FURTHEST) if spare > 0 else FURTHEST

    def standing(self, counts: list[int], least: int) -> tuple[int, float]:
        total, unit = sum(counts), self.unit
        first, past = max(total, least), 0
        for count, low, high in zip(counts, self.lower, self.upper, strict=True):
            past += max(count * unit - high * first, low * total - count * unit if total >= least else 0, 0)
        if past and total >= least:
            return OUTSIDE, past / unit
        late = self._lateness(counts, total, first)
        return (OUT_OF_REACH, late + past / unit) if late or past else (SAFE, 0.0)

    def _lateness(self, counts: list[int], total: int, first: int) -> int:
        """A group's lower edge sets a deadline for each of its next predictions. Taking the earliest first
        meets them all if any order does; this is by how many predictions that order misses them.
        """
        unit, last, deadlines = self.unit, first + self.ahead, []
        for count, low in zip(counts, self.lower, strict=True):
            deadlines += [max(have * unit // low + 1, first) for have in range(count, -(-low * last // unit))]
        deadlines.sort()
        return sum(turn - due for turn, due in enumerate(deadlines, total + 1) if turn > due)


Rate = tuple[float, int, int]
"""A rate, its numerator and its denominator. Tuples of these sort as the rates do."""


class RatesLimit(Limit):
    """`factor * one group's rate - another's <= gap`. Each item moves its group's rate of every label.

    A group that is too small to be checked can still end anywhere in a range of rates by the time that it is.
    The shield keeps those ranges within the limit too, so that no group arrives outside.
    """

    def __init__(self, rates: RateLimit, start: Floats, scale: float) -> None:
        super().__init__(rates, start, scale)
        constraints = rates.scope.constraints
        self._flipped, self._sizes = rates.flipped.tolist(), [0] * start.shape[1]
        self._large, self._keep = max(constraints.min_group, 1), constraints.min_keep
        factor, gap = map(Fraction, rates.form(exact(rates.limit)))
        self._unit = factor.denominator * gap.denominator
        self._factor, self._gap = int(factor * self._unit), int(gap * self._unit)
        # An audit asks for `min_predicted` over all strata together.
        self._in_stratum = rates.stratum is not None
        self._pushes: dict[int, list[float]] = {}
        # The values that have `ROOM` in every pair, and whether every label is known to be safe.
        self._roomy: set[int] = set()
        self._safe = False

    def add(self, value: int, rows: int, given: Iterable[int], own: Iterable[int], times: int) -> None:
        super().add(value, rows, given, own, times)
        self._sizes[value] += rows
        self._safe = self._safe and rows == 1 and value in self._roomy
        self._pushes.clear()
        self._roomy.clear()

    def learn(self, value: int, given: Iterable[int]) -> None:
        pace = min((sum(self._sizes) / 2 + 1) / (self._sizes[value] + 1), FASTEST)
        for label, push in zip(self.labels, self._pushes_on(value), strict=True):
            self._take_up(label, value, push, pace)

    def terms(self, value: int, own: list[int]) -> tuple[Floats, Floats]:
        cost, harm = [0.0] * len(self._flipped), [0.0] * len(self._flipped)
        for label, push in zip(self.labels, self._pushes_on(value), strict=True):
            cost[label] = self.learned[label][value] + push
            harmed = SAFE if value in self._roomy else self._harm(label, value)
            if harmed < 0 or (harmed and not self._starves(label, value)):
                harm[label] = -harmed if self._flipped[label] else harmed
        return np.array(cost), np.array(harm)

    def standing(self, label: int) -> tuple[int, float]:
        lows, highs = self._ranges(self._rated(label), self._sizes)
        if not (ahead := self._excess(max(lows), min(highs))):
            return SAFE, 0.0
        rates = [rate for rate, size in zip(lows, self._sizes, strict=True) if size >= self._large]
        checked = rates and (self._in_stratum or sum(self._counts[label]) >= self._least)
        now = self._excess(max(rates), min(rates)) if checked else 0
        return OUTSIDE if now else OUT_OF_REACH, float(now or ahead)

    def holds(self) -> bool:
        worst = SAFE if self._safe else max(self.standing(label)[0] for label in self.labels)
        self._safe = worst == SAFE
        return worst != OUTSIDE

    def _rated(self, label: int) -> list[int]:
        """The numerators of the rates. For an adverse label they count those who are spared it."""
        counts = self._counts[label]
        return [n - c for n, c in zip(self._sizes, counts, strict=True)] if self._flipped[label] else counts

    def _ranges(self, counts: list[int], sizes: list[int]) -> tuple[list[Rate], list[Rate]]:
        """The lowest and the highest rate that each group can have when it is next checked."""
        large, lows, highs = self._large, [], []
        for count, size in zip(counts, sizes, strict=True):
            whole, most = (size, count) if size >= large else (large, count + large - size)
            lows.append((count / whole, count, whole))
            highs.append((most / whole, most, whole))
        return lows, highs

    def _excess(self, high: Rate, low: Rate) -> Fraction | int:
        (_, a, m), (_, b, n) = high, low
        excess = self._factor * a * n - self._unit * b * m - self._gap * m * n
        return Fraction(excess, self._unit * m * n) if excess > 0 else 0

    def _harm(self, label: int, value: int) -> int:
        """Positive if it is worse to count one more row in the numerator, negative if worse not to."""
        sizes = self._sizes.copy()
        sizes[value] += 1
        lows, highs = self._ranges(self._rated(label), sizes)
        low, high = lows.pop(value), highs.pop(value)
        next_low, next_high = (0.0, low[1] + 1, low[2]), (0.0, high[1] + 1, high[2])

        def worse(top: Rate, bottom: Rate) -> int:
            rises = self._excess(next_low, bottom) - self._excess(low, bottom)
            falls = self._excess(top, high) - self._excess(top, next_high)
            return (rises > falls) - (rises < falls)

        if sizes[value] >= self._large:
            rates = [least for least, most in zip(lows, highs, strict=True) if least == most]
            if rates and (now := worse(max(rates), min(rates))):
                return OUTSIDE * now
            if len(rates) == len(lows):
                return SAFE
        return OUT_OF_REACH * worse(max(lows), min(highs))

    def _starves(self, label: int, value: int) -> bool:
        """Whether a label is held down, and no group is bound to have a lower rate of it than this one.

        Among few items one more can be too many for any group. Without a way out, nobody would ever get it.
        """
        counts = self._rated(label)
        own = sum(self._sizes) - self._own[label] if self._flipped[label] else self._own[label]
        if sum(counts) >= max(self._least - 1, self._keep * own):
            return False
        lows, highs = self._ranges(counts, self._sizes)
        return lows[value][0] <= min(highs)[0]

    def _pushes_on(self, value: int) -> list[float]:
        if value not in self._pushes:
            if min(self._sizes) >= self._large:
                self._roomy.add(value)
            self._pushes[value] = [self._push(label, value) for label in self.labels]
        return self._pushes[value]

    def _push(self, label: int, value: int) -> float:
        """The pressure from the group that is furthest below this one, less that from the furthest above."""
        factor, gap = self._factor / self._unit, self._gap / self._unit
        counts, size = self._rated(label), self._sizes[value]
        rate, down, up = counts[value] / max(size, 1), 0.0, 0.0
        for other, n in enumerate(self._sizes):
            # As in the batch, a pair is scaled so that an item of the smaller group moves it by 1.
            if other != value and (items := n if n < size else size):
                theirs = counts[other] / n
                above, below = items * (gap + theirs - factor * rate), items * (gap + rate - factor * theirs)
                down, up = max(down, pressure(above, items) * items), max(up, pressure(below, items) * items)
                if above <= ROOM or below <= ROOM:
                    self._roomy.discard(value)
        push = self._scale * (factor * down - up) / max(size, 1)
        return -push if self._flipped[label] else push
