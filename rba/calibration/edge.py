"""The edge of the limits: the least change to a penalty under which it holds on its own corpus.

The penalty becomes part of the scores, and the cold dual is solved once more on the options near it. Each
item's best output then misses that solution by a few items, so rows that stay broken are set further inside.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rba.constraints.rows import Rows
from rba.core import segments
from rba.core.arrays import Array, Floats
from rba.solve.dual import Dual, Schedule, descend
from rba.solve.line_search import LineSearch, Measured
from rba.solve.pool import Pool
from rba.solve.problem import Problem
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
ON_THE_EDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Fit:
    """A penalty in the layout of the problem's totals, and the temperature of the noise that goes with it.

    `known` are its totals, if the fit found them on its way. With noise they may be the expected ones.
    """

    penalty: Floats
    temperature: float = 0.0
    known: Array | None = None

    @property
    def totals(self) -> Array:
        assert self.known is not None, "measure the fit first"
        return self.known


def measured(problem: Problem, fit: Fit) -> Fit:
    """The fit with its totals, by a pass over the corpus unless they are known."""
    if fit.known is not None:
        return fit
    answer = SolveState(problem, 0.0, np.inf, None).answer_under(fit.penalty, fit.temperature)
    return replace(fit, known=answer.totals)


def settled(problem: Problem, fit: Fit, feasible: bool, seconds: float, by_lot: Callable[[], Fit]) -> Fit:
    """A fit near this one that meets the requirements, or the guards alone if they are not `feasible`.

    A penalty moves tied items all at once. Where they are in the way, the fit `by_lot` is tried as well.
    """
    if not problem.enumerates:
        return fit
    state = SolveState(problem, time.perf_counter(), seconds, None)
    first = _Settling(state, fit, feasible)
    can_split = bool(first.outside) and feasible and problem.chargeable and not fit.temperature
    tied = can_split and first.shortfalls.tied(first.alternatives)
    if not tied:
        first.run()
    if first.outside and can_split and (tied or first.met_ties):
        split = _Settling(state, by_lot(), feasible)
        split.run()
        if (split.outside, split.off) < (first.outside, first.off):
            return split.fit
    return first.fit


class _Settling:
    """`fit` is the best so far. It leaves that many labels `outside` its rows, `off` by some items."""

    def __init__(self, state: SolveState, fit: Fit, feasible: bool) -> None:
        problem = state.problem
        drawn = measured(problem, replace(fit, known=None) if fit.temperature else fit)
        self._state, self._start, self.met_ties = state, fit, False
        self.fit, totals = drawn if fit.known is None else fit, drawn.totals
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
            moved = self.fit.penalty - start.penalty
            near = Measured.of(self._pool(moved, width), problem.shape)
            search = LineSearch(near, problem.required, moved, None, self.shortfalls.scale)
            self._offer(start.penalty + search.run(state.expired, SWEEPS))

    def _offer(self, penalty: Floats) -> None:
        if np.array_equal(penalty, self.fit.penalty):
            return
        fit = measured(self._state.problem, Fit(penalty, self.fit.temperature))
        if (rank := self._rank(self._rows.excess(fit.totals))) < (self.outside, self.off):
            self.fit, (self.outside, self.off) = fit, rank

    def _rank(self, excess: Floats) -> tuple[int, float]:
        broken = excess > ON_THE_EDGE
        return len(np.unique(self._rows.label[broken])), float(excess[broken].sum())

    def _pool(self, extra: Floats, width: float) -> Pool:
        """The options near the best under the start's penalty and this one. The former is in their scores."""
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
