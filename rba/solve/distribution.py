"""Posterior regularisation (Jia et al. 2020): the nearest distribution whose expected totals meet the rows.

    minimise  sum over items of KL(q || p)   subject to  matrix @ E_q[totals] <= limit

The answer is `q ∝ p exp(-penalty)`, and its multipliers minimise the smoothed dual at temperature 1. Where
the measured totals differ from those that the model believes in, each limit moves by the difference.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize

from rba.constraints.columns import Columns
from rba.constraints.rows import Multipliers, Rows
from rba.core.arrays import Array, Bools, Floats
from rba.core.optimality import OPTIMALITY_TOLERANCE
from rba.solve.faults import faults_of
from rba.solve.problem import Problem
from rba.solve.solution import Solution, Status, Step
from rba.solve.solver import Effort
from rba.structures.items import Items

INSETS = (1e-7, 1e-6, 1e-5, 1e-4)
"""How far inside the rows to aim, for each item of a label: iterates only approach their target."""

STEPS_BETWEEN_SCALINGS = 40
MOST_SCALINGS = 12


def solve_distribution(problem: Problem, effort: Effort) -> Solution:
    """The solution's `score_lost` is the summed KL in nats, and smoothing under its penalty gives q."""
    search = _Search(problem, effort)
    with contextlib.suppress(_Finished):
        search.run()
    return search.solution()


def _expected(penalty: Floats, columns: Columns, items: Items) -> tuple[float, Floats, Floats]:
    return items.smooth(penalty, columns)


class _Finished(Exception):
    """Leaves SciPy's loop from inside the objective."""


@dataclass(frozen=True, eq=False)
class _Point:
    multipliers: Multipliers | None
    penalty: Floats
    believed: Floats
    totals: Floats
    divergence: float
    broken: Bools
    shortfall: float

    @property
    def rank(self) -> tuple[int, float, float]:
        return int(self.broken.sum()), self.shortfall, self.divergence


class _Search:
    def __init__(self, problem: Problem, effort: Effort) -> None:
        self.problem, self.effort, self.started = problem, effort, time.perf_counter()
        zero = np.zeros(problem.shape)
        self.normaliser, believed, totals = self._smooth(zero)
        self.required = problem.expecting(totals)
        self.active = self.required.checked(totals)
        # A rare label may stay rare, so only the labels checked before enter the bound.
        self.certain = self.required.rows(self.active)
        # No distribution is further from p than the one that is certain of the least likely outputs.
        self.farthest = self.normaliser - (problem.total - problem.spread)
        self.bound, self.timed_out = 0.0, False
        self.history: list[Step] = []
        self.best = self.latest = self._point(None, zero, believed, totals, 0.0)

    def run(self) -> None:
        self._record()
        for inset in INSETS:
            for _ in range(MOST_SCALINGS):
                self.active = self.active | self.required.checked(self.latest.totals)
                error = self.latest.totals - self.latest.believed
                converged = self._descend(self._rows(inset, error))
                moved = np.abs(self.latest.totals - self.latest.believed - error).max(axis=1)
                converged &= bool(np.all(moved <= 0.3 * inset * self.latest.totals.max(axis=1)))
                if converged and not (self.required.checked(self.latest.totals) & ~self.active).any():
                    break
            if not self.best.broken.any():
                return

    def solution(self) -> Solution:
        best, columns = self.best, self.problem.columns
        status: Status = "infeasible" if self._disproved else "unsolved"
        if not best.broken.any():
            status = "optimal" if self._proved else "feasible"
        return Solution(
            status=status,
            score_lost=best.divergence,
            score_lost_bound=self.bound if best.broken.any() else min(self.bound, best.divergence),
            required=self.required,
            totals=best.totals,
            penalty=best.penalty,
            multipliers=best.multipliers,
            faults=faults_of(self.required, best.totals, timed_out=self.timed_out),
            history=tuple(self.history),
            seconds=time.perf_counter() - self.started,
            timed_out=self.timed_out,
            _rebuild=lambda items, part: items.decode(best.penalty, columns),
        )

    @property
    def _proved(self) -> bool:
        gap = self.best.divergence - self.bound
        return not self.best.broken.any() and gap <= OPTIMALITY_TOLERANCE * self.best.divergence

    @property
    def _disproved(self) -> bool:
        return self.bound > self.farthest * (1 + 1e-6) + 1e-6

    def _rows(self, inset: float, error: Array) -> Rows:
        rows = self.required.rows(self.active)
        size = abs(rows.matrix) @ self.latest.totals.ravel()
        return rows.inside(inset * size * self.required.has_room(rows) + rows.matrix @ error.ravel())

    def _descend(self, rows: Rows) -> bool:
        """Some quasi-Newton steps, in units of each row's curvature. Says whether no more would help."""
        curvature = rows.matrix**2 @ self.latest.believed.ravel()
        unit = 1 / np.sqrt(curvature + 1)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            multipliers = scaled * unit
            penalty = rows.penalty(multipliers)
            value, believed, totals = self._smooth(penalty)
            value -= self.normaliser
            divergence = -value - float((penalty * believed).sum())
            self.latest = self._point(rows.keyed(multipliers), penalty, believed, totals, divergence)
            value += float(multipliers @ rows.limit)
            # The inner rows' dual is no bound for the real ones, but it tells when to take one.
            settled = self.latest.divergence + value <= OPTIMALITY_TOLERANCE * self.latest.divergence
            if -value > self.farthest or (settled and not self.latest.broken.any()):
                self._take_bound()
            self._record()
            return value, -rows.excess(believed) * unit

        start = rows.carried(self.latest.multipliers) / unit
        options = {"maxiter": STEPS_BETWEEN_SCALINGS, "maxcor": 30, "ftol": 0, "gtol": 1e-9}
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(0, np.inf), options=options
        )
        self._take_bound()
        self._record()
        return bool(found.nit < STEPS_BETWEEN_SCALINGS)

    def _take_bound(self) -> None:
        """Believed totals bound nothing that is measured."""
        if not self.problem.guesses:
            multipliers = self.certain.carried(self.latest.multipliers)
            value = self._smooth(self.certain.penalty(multipliers))[0]
            self.bound = max(self.bound, self.normaliser - value - float(multipliers @ self.certain.limit))

    def _smooth(self, penalty: Floats) -> tuple[float, Floats, Floats]:
        shards = self.problem.parts.map(partial(_expected, penalty, self.problem.columns))
        values, believed, totals = zip(*shards, strict=True)
        return sum(values), np.sum(believed, axis=0), np.sum(totals, axis=0)

    def _point(
        self,
        multipliers: Multipliers | None,
        penalty: Floats,
        believed: Floats,
        totals: Floats,
        divergence: float,
    ) -> _Point:
        broken = self.required.at_fault(totals)
        shortfall = float(np.maximum(self.certain.excess(totals), 0).sum()) if broken.any() else 0.0
        return _Point(multipliers, penalty, believed, totals, max(divergence, 0.0), broken, shortfall)

    def _record(self) -> None:
        self.best = min(self.best, self.latest, key=lambda point: point.rank)
        seconds = time.perf_counter() - self.started
        violations = int(self.latest.broken.sum())
        self.history.append(Step("dual", seconds, violations, self.latest.divergence, self.bound))
        if self.effort.progress is not None:
            self.effort.progress(self.history[-1])
        if self._proved or self._disproved:
            raise _Finished
        if seconds > self.effort.time_limit:
            self.timed_out = True
            raise _Finished
