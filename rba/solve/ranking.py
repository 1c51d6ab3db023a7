"""Rank each query so that every group's share of all exposure lies in a band.

    maximise  sum of score x exposure   subject to  band @ exposure <= 0

The dual has two multipliers a group, however many queries there are. Each decode is a cutting plane of it,
and the planes' weights mix a few decodes into an answer in fractions. The queries are dealt out to those,
and an integer program over the lists of the most doubtful ones meets the band exactly.
"""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rba.constraints.requirement import ROUNDING
from rba.core.arrays import Floats, Ints
from rba.core.optimality import OPTIMALITY_TOLERANCE
from rba.solve.programs import integer_program, linear_program
from rba.solve.rounding import GOLDEN
from rba.solve.solver import Status
from rba.structures.ranking import Lists, Ranking, Shortlists

MOST_PLANES = 1500
CLOSE = 1e-5
"""The dual is solved to this fraction of the score lost."""
SMOOTH_FROM = 300
"""With this many queries the dual is nearly smooth, and quasi-Newton steps get near quickly."""
DOUBTFUL, LISTS, NODES = 150, (600, 2000, 6000), 200
"""The integer program's queries, its lists in each attempt, and its nodes."""
PROVABLE = 60
"""With up to this many candidates shown, all lists that matter may be few enough to search."""
UNTIED = 0.02
"""In units of the scores' scale."""
STEPS = 1000
"""Nearest limits are whole thousandths."""


def exposure_band(target: Floats, radius: Floats | float) -> Floats:
    """Rows over the exposure of the groups and of "no group": each upper edge, and then each lower one."""
    own, edges = np.eye(len(target)), (target + radius, target - radius)
    return np.pad(np.vstack([own - edges[0][:, None], edges[1][:, None] - own]), ((0, 0), (0, 1)))


@dataclass(frozen=True, eq=False)
class Mixture:
    """The dual's solution for a `band`.

    Decoding the part `weights[k]` of the queries under `offsets[k]` meets the band on average. No answer that
    meets it loses less than `bound`, which is infinite if there is none.
    """

    band: Floats
    multipliers: Floats
    bound: float
    weights: Floats
    offsets: Floats

    @property
    def best(self) -> Floats:
        """The offsets at the multipliers."""
        return 0.0 - self.multipliers @ self.band


@dataclass(frozen=True, eq=False)
class RankedAnswer:
    """The best `ranks` found for a `margin`. `bound` is None where no answer meets it."""

    status: Status
    margin: float
    ranks: Ints
    lost: float
    bound: float | None
    mixture: Mixture


class _Plane(NamedTuple):
    offsets: Floats
    lost: float
    exposure: Floats


class RankingSolver:
    """Solves for any band over one ranking. What it has decoded serves them all."""

    def __init__(self, ranking: Ranking, time_limit: float, seed: int) -> None:
        self.ranking, self._time_limit, self._deadline = ranking, time_limit, time.perf_counter() + time_limit
        self._rng = np.random.default_rng(seed)
        self._offsets: Floats = np.zeros(len(ranking.groups) + 1)
        self._score, self._leeway = np.zeros(len(ranking)), np.zeros(len(ranking))
        self._exposure = np.zeros((len(ranking), len(self._offsets)))
        self._move(self._offsets)
        self._own, self._planes = self._score.copy(), [_Plane(self._offsets, 0.0, self._exposure.sum(axis=0))]
        below = np.concatenate(
            [-lists.scores[(lists.rows >= 0) & (lists.scores < 0)] for lists in ranking.shortlists]
        )
        self._range, self._shown = below.max(initial=0), float(self._exposure.sum())
        self.scale = float(np.median(below)) if len(below) else 1.0
        """The scores' own unit: how far a typical contender lies below its query's best."""
        self._rounding = 1e-13 * self.scale * self._shown

    @property
    def timed_out(self) -> bool:
        return time.perf_counter() > self._deadline

    def solve(self, target: Floats, margin: float, *, any_answer: bool = False) -> RankedAnswer:
        """The best ranks with each group's share within `margin` of its `target`."""
        mixture = self.relax(band := exposure_band(target, margin))
        ranks, bound = self._whole(mixture, any_answer)
        met, lost = self._judged(ranks, band)
        if not (met or bound == np.inf or self.timed_out):
            # A few long lists cannot be dealt out. Without ties, their decodes lie a swap or so apart.
            untied = RankingSolver(
                self.ranking.untied(UNTIED * self.scale), self._deadline - time.perf_counter(), 0
            )
            met, lost = self._judged(ranks := untied._whole(untied.relax(band), any_answer)[0], band)
        status: Status = "infeasible" if bound == np.inf else "unsolved"
        if met:
            status, bound = "optimal" if self._proved(lost, bound) else "feasible", min(bound, lost)
        return RankedAnswer(status, margin, ranks, lost, None if bound == np.inf else float(bound), mixture)

    def nearest(self, target: Floats, fails: float) -> RankedAnswer:
        """The answer for about the least margin above `fails` that can be met, in a new time limit."""
        own, self._deadline = self._planes[0].exposure[:-1], time.perf_counter() + self._time_limit
        loosest = math.ceil(np.abs(own / own.sum() - target).max() * STEPS + 1e-9)
        steps = range(math.floor(fails * STEPS) + 1, loosest)
        at = bisect_left(
            steps, True, key=lambda step: self.relax(exposure_band(target, step / STEPS)).bound < np.inf
        )
        # That is the least in fractions. Whole lists may need more.
        for step in (steps.start + at + (2**power - 1) for power in range(10)):
            if step >= loosest or self.timed_out:
                break
            if (found := self.solve(target, step / STEPS)).status in ("optimal", "feasible"):
                return found
        return self.solve(target, loosest / STEPS)

    def relax(self, band: Floats) -> Mixture:
        """Solve the dual by cutting planes, within a box that follows the best point."""
        at, bound = self._approach(band)
        radius = self.scale / math.sqrt(len(self.ranking))
        # Where rounding keeps the gap open, the box would grow until it overflows.
        widest = 1e15 * max(self._range, self.scale)
        for rounds in range(MOST_PLANES, 0, -1):
            lost = np.array([plane.lost for plane in self._planes])
            excess = np.array([plane.exposure for plane in self._planes]) @ band.T
            low, high = np.maximum(at - radius, 0), at + radius
            cost = lost + excess @ low
            x, rise = linear_program(
                np.append(cost - cost.min(), high - low) / radius,
                (np.hstack([excess.T, -np.eye(len(band))]), np.zeros(len(band))),
                exactly=(np.append(np.ones(len(lost)), np.zeros(len(band)))[None], np.ones(1)),
            )
            weights, trial = x[: len(lost)], low + rise * radius
            enough = CLOSE * bound + self._rounding
            if not weights.any():
                # HiGHS has failed, which leaves the best point alone.
                return Mixture(band, at, bound, np.ones(1), -(at @ band)[None])
            # No answer loses more than the range of the scores at every rank.
            bound = np.inf if bound > self._range * self._shown * (1 + 1e-6) + 1e-6 * self.scale else bound
            closed = x[len(lost) :].sum() < 1e-7 and weights @ lost - bound <= enough
            if closed or bound == np.inf or self.timed_out or rounds == 1 or radius > widest:
                break
            if (hoped := (lost + excess @ trial).min() - bound) <= enough / 2:
                radius *= 4
            elif (value := self._value(band, trial)[0]) > bound:
                radius *= 2 if value - bound > hoped / 2 and np.abs(trial - at).max() > 0.99 * radius else 1
                at, bound = trial, value
            else:
                radius *= 0.8
        used = np.flatnonzero(weights > 1e-9)
        return Mixture(band, at, bound, weights[used], np.array([self._planes[k].offsets for k in used]))

    def _whole(self, mixture: Mixture, any_answer: bool) -> tuple[Ints, float]:
        """Ranks near the mixture, and the best bound."""
        ranks, bound = self._dealt(mixture), mixture.bound
        for most in LISTS:
            met, lost = self._judged(ranks, mixture.band)
            if bound == np.inf or (met and (any_answer or self._proved(lost, bound))):
                break
            # More lists prove nothing unless they are all that there are, and do not span a long one.
            shown = np.count_nonzero(ranks) / (1 if met else len(self.ranking))
            if most != LISTS[0] and (self.timed_out or shown > PROVABLE):
                break
            ranks, least = self._improved(ranks, mixture, lost if met else np.inf, most)
            bound = max(bound, least)
        return ranks, bound

    def _approach(self, band: Floats) -> tuple[Floats, float]:
        """Multipliers to start from, and the dual's value there."""
        from scipy.optimize import minimize

        best: tuple[Floats, float] = np.zeros(len(band)), 0.0
        unit = self.scale * self._shown
        if len(self.ranking) < SMOOTH_FROM or (band @ self._planes[0].exposure).max() <= 0:
            return best

        def objective(scaled: Floats) -> tuple[float, Floats]:
            nonlocal best
            value, excess = self._value(band, scaled * self.scale)
            best = (scaled * self.scale, value) if value > best[1] else best
            return -value / unit, -excess * self.scale / unit

        def stop(_: Floats) -> None:
            if self.timed_out:
                raise StopIteration

        options = {
            "maxfun": 20 + 2 * len(band),
            "maxls": 5,
            "maxcor": 30,
            "ftol": 0,
            "gtol": 0.1 / self._shown,
        }
        limits = [(0, 100 * self._range / self.scale + 1)] * len(band)
        minimize(
            objective, best[0], jac=True, method="L-BFGS-B", bounds=limits, options=options, callback=stop
        )
        return best

    def _value(self, band: Floats, multipliers: Floats) -> tuple[float, Floats]:
        """The dual and its gradient, which become a plane."""
        self._move(offsets := 0.0 - multipliers @ band)
        lost, exposure = float((self._own - self._score).sum()), self._exposure.sum(axis=0)
        self._planes.append(_Plane(offsets, lost, exposure))
        return lost - float(offsets @ exposure) - 1e-13 * np.abs(offsets).max() * self._shown, band @ exposure

    def _move(self, offsets: Floats) -> None:
        """Decode under these offsets. Only the queries whose leeway is used up are sorted again."""
        self._leeway -= np.ptp(offsets - self._offsets)
        self._offsets = offsets
        for lists in self.ranking.shortlists:
            if len(stale := np.flatnonzero(self._leeway[lists.queries] <= 0)):
                lists = lists if len(stale) == len(lists.queries) else lists.take(stale)
                order, worth = lists.order(offsets)
                self._score[lists.queries], self._exposure[lists.queries] = lists.figures(
                    np.arange(len(order)), order
                )
                self._leeway[lists.queries] = lists.leeway(order, worth)

    def _dealt(self, mixture: Mixture) -> Ints:
        """Queries that differ alike between the decodes get evenly spread draws, for even parts."""
        salt, mix = self._rng.random(len(self._offsets)), self._rng.random(len(mixture.weights))
        kind = np.zeros(len(self.ranking))
        for offsets, factor in zip(mixture.offsets, mix - mix.mean(), strict=True):
            self._move(offsets)
            kind += factor * (self._exposure @ salt)
        level = np.empty(len(kind))
        level[np.argsort(kind.round(9), kind="stable")] = (GOLDEN * np.arange(1, len(kind) + 1)) % 1
        return self.ranking.decode(mixture.offsets[np.searchsorted(np.cumsum(mixture.weights)[:-1], level)])

    def _judged(self, ranks: Ints, band: Floats) -> tuple[bool, float]:
        """Whether these ranks meet the band, and what they lose."""
        exposure, lost = self.ranking.exposure(ranks).sum(axis=0), 0.0
        for lists in self.ranking.shortlists:
            score = lists.figures(np.arange(len(lists.queries)), lists.order_of(ranks))[0]
            lost += float((self._own[lists.queries] - score).sum())
        met = exposure[:-1].any() and (band @ exposure).max() <= ROUNDING / 2 * exposure[:-1].sum()
        return bool(met), lost if lost > self._rounding else 0.0

    def _proved(self, lost: float, bound: float) -> bool:
        return lost - bound <= OPTIMALITY_TOLERANCE * lost + self._rounding

    def _improved(self, ranks: Ints, mixture: Mixture, known: float, most: int) -> tuple[Ints, float]:
        """The best ranks among `most` lists of the doubtful queries, and a bound if those are all that count.

        An answer that loses less than a `known` one has only lists within its gap of their query's best.
        """
        band, count = mixture.band, min(DOUBTFUL * most // LISTS[0], len(self.ranking))
        found = self._doubtful(ranks, mixture, count, (known - mixture.bound) * (1 + 1e-6), most // count)
        figures = zip(*(lists.figures(ways.owner, ways.order) for lists, ways in found), strict=True)
        score, exposure = map(np.concatenate, figures)
        query = np.concatenate([lists.queries[ways.owner] for lists, ways in found])
        _, now, unit = np.unique(query, return_index=True, return_inverse=True)
        change, cost = exposure - exposure[now][unit], score[now][unit] - score
        # Of a query's lists with the same exposure, only the best is of use.
        order = np.argsort(cost, kind="stable")
        useful = order[
            np.unique(np.column_stack([unit, change.round(10)])[order], axis=0, return_index=True)[1]
        ]
        lost, total = self._judged(ranks, band)[1], self.ranking.exposure(ranks).sum(axis=0)
        # Showing only candidates without a group would meet the band too, and one more row forbids that.
        band = np.vstack([band, np.append(-np.ones(len(total) - 1), 0)])
        excess = band @ total + 1e-3 * (np.arange(len(band)) == len(band) - 1)
        scale, bounds = max(lost, mixture.bound) / 1e3 or self.scale, []
        picked = sparse.csr_array((np.ones(len(useful)), (unit[useful], np.arange(len(useful)))))
        # The second try is for an answer inside the tolerance of HiGHS, but past the exact edge.
        for edge in (1e-9, -3e-6):
            # A last variable, held at 1, carries what is lost already and the excess.
            best = integer_program(
                np.append(cost[useful], lost) / scale,
                sparse.block_array([[picked, None], [band @ change[useful].T, excess[:, None]]]),
                (np.repeat([1, -np.inf], [count, len(band)]), np.repeat([1, edge], [count, len(band)])),
                (np.append(np.zeros(len(useful)), 1), 1),
                nodes=NODES,
                seconds=max(min(self._deadline - time.perf_counter(), self._time_limit / 6), 1),
                gap=OPTIMALITY_TOLERANCE / 2,
            )
            bounds.append(min((best.bound - 1e-5) * scale, known))
            if best.x is None:
                break
            taken, trial = np.isin(np.arange(len(query)), useful[best.x[:-1] > 0.5]), ranks.copy()
            ends = np.cumsum([len(ways.owner) for _, ways in found])
            for (lists, ways), mine in zip(found, np.split(taken, ends[:-1]), strict=True):
                lists.write(trial, ways.owner[mine], ways.order[mine])
            met, loses = self._judged(trial, mixture.band)
            if met:
                ranks = trial if loses < known else ranks
                break
        complete = count == len(self.ranking) and all(ways.complete for _, ways in found)
        return ranks, bounds[0] if complete else 0.0

    def _doubtful(
        self, ranks: Ints, mixture: Mixture, count: int, width: float, ways: int
    ) -> list[tuple[Shortlists, Lists]]:
        """The `count` queries with the least leeway, with their lists: that in `ranks` first, those of the
        mixture, and some more `ways` within `width`.
        """
        self._leeway[:] = 0
        self._move(mixture.best)
        doubt = self._leeway + 1e-4 * self.scale * self._rng.random(len(self._leeway))
        chosen, found = np.isin(np.arange(len(doubt)), np.argsort(doubt)[:count]), []
        for block in self.ranking.shortlists:
            if len(at := np.flatnonzero(chosen[block.queries])):
                lists = block.take(at)
                near = lists.near(mixture.best, width + self._rounding, ways, self._rng)
                given = [lists.order_of(ranks), *(lists.order(offsets)[0] for offsets in mixture.offsets)]
                owner = np.append(np.tile(np.arange(len(at)), len(given)), near.owner)
                order = np.vstack([*(each[:, : len(lists.weights)] for each in given), near.order])
                found.append((lists, Lists(owner, order, near.complete)))
        return found
