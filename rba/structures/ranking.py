"""An ordered list of its best candidates for each query.

Rank r has the exposure `1 / log2(1 + r)`, and a list scores the sum of score x exposure. With an offset for
each unit of a group's exposure, the best list sorts the candidates by score plus offset.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE

BLOCK_CELLS = 2**19
MOST_STEPS = 2e8
"""The ways x candidates x ranks that `Shortlists.near` may look at."""


def exposure_of(ranks: Ints) -> Floats:
    """Rank 0 stands for no rank, and has none."""
    return np.asarray((ranks > 0) / np.log2(1 + np.maximum(ranks, 1)))


class Ranking:
    """Each query shows its `top` candidates in order, or all if it has fewer.

    Candidate i belongs to the query `query[i]`, numbered from 0 without gaps, and to the group `group[i]`, or
    with -1 to none. An output is a rank for each candidate, from 1, with 0 for those that are not shown.
    Tables by group end with a column for "no group". Among equal scores, the earlier candidate comes first.
    """

    def __init__(self, scores: Floats, query: Ints, group: Ints, groups: tuple[str, ...], top: int) -> None:
        self.scores, self.query, self.group, self.groups, self.top = scores, query, group, groups, top
        self.sizes = np.bincount(query)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def candidates(self) -> Floats:
        """`[queries, groups + 1]`: how many there are."""
        return self._by_query(slice(None), None)

    def exposure(self, ranks: Ints) -> Floats:
        """`[queries, groups + 1]`, under these ranks."""
        shown = np.flatnonzero(ranks)
        return self._by_query(shown, exposure_of(ranks[shown]))

    def gains(self, ranks: Ints) -> Floats:
        """Each query's score under these ranks."""
        shown = np.flatnonzero(ranks)
        gains = self.scores[shown] * exposure_of(ranks[shown])
        return np.bincount(self.query[shown], gains, len(self)).astype(np.float64)

    def decode(self, offsets: Floats | None = None) -> Ints:
        """The best ranks under `offsets[groups + 1]`, or under a row of them for each query."""
        ranks = np.zeros(len(self.scores), dtype=np.int32)
        each = np.broadcast_to(0.0 if offsets is None else offsets, (len(self), len(self.groups) + 1))
        for lists in self.shortlists:
            lists.write(ranks, np.arange(len(lists.queries)), lists.order(each[lists.queries])[0])
        return ranks

    def shifted(self, shifts: Floats) -> Ranking:
        """With `shifts[queries, groups + 1]` added to the scores."""
        result = copy.copy(self)
        result.scores = self.scores + shifts[self.query, self.group]
        result.shortlists = [
            replace(lists, scores=lists.worth(shifts[lists.queries])) for lists in self.shortlists
        ]
        return result

    def untied(self, size: float) -> Ranking:
        """With each query's scores falling by this much more from its first candidate to its last."""
        result = copy.copy(self)
        result.shortlists = [
            replace(lists, scores=lists.scores - np.linspace(0, size, lists.rows.shape[1]))
            for lists in self.shortlists
        ]
        return result

    @cached_property
    def shortlists(self) -> list[Shortlists]:
        """The queries in blocks of like length."""
        rows, starts = np.argsort(self.query, kind="stable"), segments.starts_of(self.query, len(self))
        kind, blocks = np.ceil(np.log2(self.sizes)), []
        for alike in (np.flatnonzero(kind == each) for each in np.unique(kind)):
            place = np.arange(self.sizes[alike].max())
            for queries in np.array_split(alike, min(len(alike) * len(place) // BLOCK_CELLS + 1, len(alike))):
                at = rows.take(starts[queries, None] + place, mode="clip")
                blocks.append(
                    self._shortlisted(queries, np.where(place < self.sizes[queries, None], at, NONE))
                )
        return blocks

    def _shortlisted(self, queries: Ints, rows: Ints) -> Shortlists:
        """No offsets show a candidate who is behind `top` others of their own group."""
        rows = _along(rows, np.argsort(np.where(rows < 0, np.inf, -self.scores[rows]), kind="stable"))
        if rows.shape[1] > self.top:
            group = np.where(rows < 0, NONE - 1, self.group[rows]).astype(np.int16)
            by_group, place = np.argsort(group, kind="stable"), np.arange(rows.shape[1])
            first = np.maximum.accumulate(
                (np.diff(_along(group, by_group), prepend=NONE - 2) != 0) * place, axis=1
            )
            behind = np.empty(rows.shape, dtype=bool)
            np.put_along_axis(behind, by_group, place - first >= self.top, axis=1)
            behind |= rows < 0
            kept = np.argsort(behind, kind="stable")[:, : (~behind).sum(axis=1).max()]
            rows = _along(np.where(behind, NONE, rows), kept)
        scores = np.where(rows < 0, -np.inf, self.scores[rows] - self.scores[rows[:, :1]])
        width, shown = len(self.groups) + 1, np.arange(1, min(self.top, rows.shape[1]) + 1)
        return Shortlists(queries, rows, scores, self.group[rows] % width, exposure_of(shown), width)

    def _by_query(self, rows: Ints | slice, weights: Floats | None) -> Floats:
        width = len(self.groups) + 1
        cell = self.query[rows].astype(np.int64) * width + self.group[rows] % width
        return np.bincount(cell, weights, len(self) * width).reshape(-1, width).astype(np.float64)


class Lists(NamedTuple):
    """Ways to rank some queries. Way w is for the query at `owner[w]`, and shows its candidates `order[w]`.

    `complete` says that no way within the width asked for was left out.
    """

    owner: Ints
    order: Ints
    complete: bool


@dataclass(frozen=True, eq=False)
class Shortlists:
    """The candidates of some `queries` that can be shown, best first, as `[queries, candidates]`.

    `rows` says who they are, and is padded with -1. `scores` count from each query's best, and `column` is
    the place of their group among `width`. `weights` are the exposures of the ranks.
    """

    queries: Ints
    rows: Ints
    scores: Floats
    column: Ints
    weights: Floats
    width: int

    def take(self, at: Ints) -> Shortlists:
        return replace(
            self, queries=self.queries[at], rows=self.rows[at], scores=self.scores[at], column=self.column[at]
        )

    def worth(self, offsets: Floats) -> Floats:
        return self.scores + (offsets[self.column] if offsets.ndim == 1 else _along(offsets, self.column))

    def order(self, offsets: Floats) -> tuple[Ints, Floats]:
        """Each query's candidates from the best under these offsets, and their worth in that order."""
        order = np.argsort(-(worth := self.worth(offsets)), kind="stable")
        return order, _along(worth, order)

    def order_of(self, ranks: Ints) -> Ints:
        """Each query's candidates in the order of these ranks."""
        own = np.where(self.rows < 0, 0, ranks[self.rows])
        return np.argsort(np.where(own > 0, own, np.iinfo(np.int32).max), kind="stable")

    def leeway(self, order: Ints, worth: Floats) -> Floats:
        """For each query, how far two offsets must move apart before its list can change."""
        ahead = worth[:, np.minimum(np.arange(worth.shape[1] - 1), len(self.weights) - 1)]
        with np.errstate(invalid="ignore"):
            gaps = np.where(np.diff(_along(self.column, order)) != 0, ahead - worth[:, 1:], np.inf)
        return np.asarray(np.fmin.reduce(gaps, axis=1, initial=np.inf))

    def figures(self, owner: Ints, order: Ints) -> tuple[Floats, Floats]:
        """The score of each of these lists beyond the model's own list, and its exposure by group."""
        at = owner[:, None], order[:, : len(self.weights)]
        real = self.rows[at] >= 0
        cell = np.arange(len(owner))[:, None] * self.width + self.column[at]
        exposure = np.bincount(cell.ravel(), (real * self.weights).ravel(), len(owner) * self.width)
        # Rank by rank, so that a masking score such as -1e30 cancels before it swallows the others.
        own = self.scores[owner, : len(self.weights)]
        change = np.subtract(self.scores[at], own, out=np.zeros(real.shape), where=real)
        return change @ self.weights, exposure.reshape(-1, self.width).astype(np.float64)

    def write(self, ranks: Ints, owner: Ints, order: Ints) -> None:
        """Give these lists' candidates their ranks."""
        ranks[self.rows[owner][self.rows[owner] >= 0]] = 0
        rows = self.rows[owner[:, None], order[:, : len(self.weights)]]
        ranks[rows[rows >= 0]] = np.nonzero(rows >= 0)[1] + 1

    def near(self, offsets: Floats, width: float, ways: int, rng: np.random.Generator) -> Lists:
        """Each query's best `ways` lists that are worth within `width` of its best, by a beam over the ranks.

        Each group keeps its own order. What follows any start is best sorted, so its cost is known exactly.
        """
        worth, (order, _), top = self.worth(offsets), self.order(offsets), len(self.weights)
        real, worth = self.rows >= 0, np.where(self.rows >= 0, worth, 0)
        weights = np.pad(self.weights, (0, order.shape[1] - top))
        owner, cost = np.arange(len(order)), np.zeros(len(order))
        depth = min(top, int(MOST_STEPS / ways / order.size) + 1)
        complete = depth == top
        for rank in range(depth):
            rest = owner[:, None], order[:, rank:]
            # Bringing one candidate forward moves each that it passes down a rank.
            passed = worth[rest][:, :-1] * -np.diff(weights[rank:])
            extra = np.pad(np.cumsum(passed, axis=1), ((0, 0), (1, 0))) - worth[rest] * (
                weights[rank] - weights[rank:]
            )
            first, step = np.full(len(owner) * self.width, order.shape[1]), np.arange(extra.shape[1])
            cell = np.arange(len(owner))[:, None] * self.width + self.column[rest]
            np.minimum.at(first, cell.ravel(), np.tile(step, len(owner)))
            way, place = np.flatnonzero(first < order.shape[1]) // self.width, first[first < order.shape[1]]
            total = cost[way] + extra[way, place].clip(0)
            kept = np.flatnonzero((place == 0) | (real[rest][way, place] & (total <= width)))
            # Among tied ways each query keeps different ones.
            jitter = rng.random(len(kept)) * 1e-9 * (total[kept].max() or 1)
            few = segments.ranks(owner[way[kept]], total[kept] + jitter) < ways
            complete &= bool(few.all())
            way, place, cost = way[kept[few]], place[kept[few], None], total[kept[few]]
            owner, order = owner[way], order[way]
            order[:, rank:] = _along(order[:, rank:], np.where(step == 0, place, step - (step <= place)))
        return Lists(owner, order[:, :top], complete)


def _along(values: Array, places: Ints) -> Array:
    return np.take_along_axis(values, places, axis=1)
