"""Move a rule's penalty as little as it takes for the rule to hold on the corpus that it was fitted on.

The penalty becomes part of the scores, and the cold dual is solved once more on the options near it. Each
item's best output then misses that solution by a few items, so rows that stay broken are set further inside.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Rows
from rba.core import segments
from rba.core.arrays import Array, Floats
from rba.solve.aim import Fit, aim
from rba.solve.dual import Dual, Schedule, descend
from rba.solve.line_search import LineSearch, Measured
from rba.solve.pool import Pool
from rba.solve.problem import Problem
from rba.solve.solver import Solution
from rba.solve.strategy import SolveState

MANY_LABELS = 20
"""More labels than this are left a few items off: chasing those would fit the sample."""
FEW_LABELS, SWEEPS = 4, 12
"""Up to this many labels, a line search looks for the whole numbers that the dual misses."""
OPTIONS_AN_ITEM_OFF, LEAST_OPTIONS, MOST_OPTIONS = 30, 4000, 200_000
"""The size of the pool."""
ROUNDS, SCANS = 6, 6
COLDEST = 1e-3
"""In units of the pool's width."""
REACH, WARMTH, COOLINGS = 8, 0.1, 3
"""Of the fit with noise. Tied items do not move until a multiplier reaches their gap, so it reaches far, and
it ends cold, so that the noise changes little else."""
ON_THE_EDGE = 1e-9


def settled(
    problem: Problem, solution: Solution, penalty: Floats, seconds: float, target: ConstraintSet | None = None
) -> Fit:
    """A fit near this penalty that meets the requirements, or the guards alone if the solution does not.

    A penalty moves tied items all at once. Where they are in the way, noise splits them as the smoothed
    solution for `target` does.
    """
    fit, feasible = Fit(penalty), solution.feasible
    if not problem.enumerates:
        return fit
    state = SolveState(problem, time.perf_counter(), seconds, None)
    totals = state.answer_under(fit.penalty).totals
    plain = _Settling(state, fit, totals, feasible)
    if not plain.outside:
        return fit
    tied = feasible and problem.chargeable and plain.shortfalls.tied(plain.alternatives)
    if not tied:
        plain.run()
    if plain.outside and feasible and problem.chargeable and (tied or plain.met_ties):
        fit = fit_with_noise(problem, target or problem.required, solution)
        split = _Settling(state, fit, state.answer_under(fit.penalty, fit.temperature).totals, feasible)
        split.run()
        if (split.outside, split.off) < (plain.outside, plain.off):
            return split.fit
    return plain.fit


def fit_with_noise(problem: Problem, target: ConstraintSet, solution: Solution) -> Fit:
    """A fit whose noise splits tied items as the smoothed solution for `target` does."""
    return aim(problem, target, solution, reach=REACH, warmth=WARMTH, coolings=COOLINGS)


class _Settling:
    """`fit` is the best so far. It leaves that many labels `outside` its rows, and those `off` by some
    items.
    """

    def __init__(self, state: SolveState, fit: Fit, totals: Array, feasible: bool) -> None:
        self._state, self._start, self.fit, self.met_ties = state, fit, fit, False
        problem = state.problem
        required = problem.required
        # A rare label stays rare, unless the rule has made it common.
        active = (required.keep > 0) | required.checked(totals)
        rows = required.rows(active, required.eligible & ~active)
        far = rows.excess(totals) > np.sqrt(problem.scope.predicted(totals) + 1)[rows.label]
        # Many labels are far off only by ties, which nothing splits unless the items can be charged.
        many = problem.shape[0] > MANY_LABELS and not (fit.temperature or (far.any() and problem.chargeable))
        self._whole = feasible and not many
        self._rows = rows if self._whole else rows.take(np.isin(rows.key["kind"], ["growth", "keep"]))
        self._excess = self._rows.excess(totals)
        self.outside, self.off = self._rank(self._excess)
        if not (self._whole or np.any(self._excess[self._rows.key["kind"] == "growth"] > ON_THE_EDGE)):
            self.outside = 0
        if self.outside:
            self.shortfalls = problem.shortfalls(fit.penalty, fit.temperature)
            wanted = max(OPTIONS_AN_ITEM_OFF * self.off / problem.lightest, LEAST_OPTIONS)
            # A scan under noise is dear, so it had better be the only one.
            wanted *= 10 if fit.temperature else 1
            self.alternatives = min(wanted, MOST_OPTIONS) / problem.items
        self._last: tuple[Floats, float, Pool] | None = None

    def run(self) -> None:
        if not self.outside:
            return
        state, rows, excess, start = self._state, self._rows, self._excess, self._start
        problem = state.problem
        width = min(self.shortfalls.width(self.alternatives), 2 * self.shortfalls.scale)
        pool, room = self._pool(np.zeros(problem.shape), width), _has_room(problem, rows)
        cost = pool.unweighted(pool.reduced_costs(np.zeros(problem.shape))[1])
        self.met_ties = len(np.unique(cost)) + len(pool.best) - 1 < len(cost)
        schedule = Schedule(
            width=width, radius=width / 2, coldest=COLDEST * width, most_scans=SCANS, expired=state.expired
        )
        total = pool.total - float(pool.loss[pool.best].sum())
        multipliers: Floats = np.zeros(len(rows))
        inside, found = 0.5 * pool.grain * room, start.penalty
        for _ in range(ROUNDS):
            if not np.any(room & (excess > ON_THE_EDGE)) and np.all(excess < 3 * pool.grain):
                break
            point = descend(Dual(self._pool, rows.inside(inside), total), multipliers, schedule)
            multipliers, cost = point.multipliers, point.pool.reduced_costs(point.penalty)[1]
            choice = segments.first_maximum(-cost, point.pool.unit, len(point.pool.best))
            excess = rows.excess(point.pool.tally(choice)[0])
            if self._rank(excess) < self._rank(self._excess):
                self._excess, found = excess, start.penalty + point.penalty
            if point.pressed.any() or state.expired():
                break
            inside = inside + room * np.where(excess > ON_THE_EDGE, excess + 0.5 * pool.grain, 0)
        self._offer(found)
        if self.outside and self._whole and problem.shape[0] <= FEW_LABELS and not len(pool.children):
            near = Measured.of(self._scan(self.fit.penalty, width), problem.shape)
            search = LineSearch(near, problem.required, self.fit.penalty, None, self.shortfalls.scale)
            self._offer(search.run(state.expired, SWEEPS))

    def _offer(self, penalty: Floats) -> None:
        if np.array_equal(penalty, self.fit.penalty):
            return
        rank = self._rank(self._rows.excess(self._state.answer_under(penalty, self.fit.temperature).totals))
        if rank < (self.outside, self.off):
            self.fit, (self.outside, self.off) = replace(self.fit, penalty=penalty), rank

    def _rank(self, excess: Floats) -> tuple[int, float]:
        broken = excess > ON_THE_EDGE
        return len(np.unique(self._rows.label[broken])), float(excess[broken].sum())

    def _pool(self, extra: Floats, width: float) -> Pool:
        """The options near the best under the starting penalty and this one, with the former in their
        scores.
        """
        last, penalty = self._last, self._start.penalty
        if last is None or np.ptp(np.append(extra - last[0], 0)) > last[1] / 2:
            pool = self._scan(penalty + extra, width)
            paid = pool.counts @ penalty.ravel()
            pool = replace(
                pool, loss=pool.loss + paid, total=pool.total - float(pool.fixed @ penalty.ravel())
            )
            last = self._last = extra, width, pool
        return last[2]

    def _scan(self, penalty: Floats, width: float) -> Pool:
        return self._state.problem.scan.shaken(self._start.temperature)(penalty, width)


def _has_room(problem: Problem, rows: Rows) -> Array:
    """The rows that can be set an item inside. The two of a total that is one number cannot."""
    total = rows.key["kind"] == "total"
    between = np.bincount(rows.label, rows.limit * total, rows.shape[0])
    closed = (np.bincount(rows.label, total, rows.shape[0]) > 1) & (between < 2)
    return np.asarray(problem.required.has_room(rows) & ~(total & closed[rows.label]))
