"""Posterior regularisation (Jia et al. 2020): the nearest distribution whose expected totals meet the rows.

    minimise  sum over items of KL(q || p)   subject to  matrix @ E_q[totals] <= limit

The answer is `q ∝ p exp(-penalty)`, and its multipliers minimise the smoothed dual at temperature 1. Where
the measured totals differ from those that the model believes in, each limit moves by the difference.
"""

from __future__ import annotations

import contextlib
from functools import partial

import numpy as np

from rba.constraints.rows import Rows
from rba.core.arrays import Bools, Floats
from rba.core.optimality import OPTIMALITY_TOLERANCE
from rba.solve.problem import Problem
from rba.solve.strategy import Incumbent, Prices, Strategy, decoded
from rba.structures.items import Items

INSETS = (1e-7, 1e-6, 1e-5, 1e-4)
"""How far inside the rows to aim, for each item of a label: iterates only approach their target."""

STEPS_BETWEEN_SCALINGS = 40
MOST_SCALINGS = 12


def expected_problem(problem: Problem) -> Problem:
    """The same requirements on expected totals, which start from those of the model's own distribution."""
    return problem.expecting(_smoothed(problem, np.zeros(problem.shape))[2])


class _Finished(Exception):
    """Leaves SciPy's loop from inside the objective."""


class Projection(Strategy):
    """For an `expected_problem`. The score lost is the summed KL in nats, and smoothing under the penalty
    gives q.
    """

    def takes(self) -> bool:
        return self.effort.mode == "distribution"

    def solve(self) -> bool:
        problem, required = self.problem, self.problem.required
        self._normaliser, self._believed, self._totals = _smoothed(problem, np.zeros(problem.shape))
        self._multipliers, active = self.warm, required.checked(self._totals)
        # A rare label may stay rare, so only the labels checked before enter the bound.
        self._certain = self._rows(active)
        self._rank = self._ranked(self.state.best)
        # No distribution is further from p than the one that is certain of the least likely outputs.
        self._farthest = self._normaliser - (problem.total - problem.spread)
        with contextlib.suppress(_Finished):
            for inset in INSETS:
                for _ in range(MOST_SCALINGS):
                    rows, error = self._rows(active), self._totals - self._believed
                    room = inset * (abs(rows.matrix) @ self._totals.ravel()) * required.has_room(rows)
                    converged = self._descend(rows.inside(room + rows.matrix @ error.ravel()))
                    moved = np.abs(self._totals - self._believed - error).max(axis=1)
                    joined = required.checked(self._totals) & ~active
                    active = active | joined
                    if (
                        converged
                        and np.all(moved <= 0.3 * inset * self._totals.max(axis=1))
                        and not joined.any()
                    ):
                        break
                if not self.state.best.faults:
                    break
        return True

    def _rows(self, active: Bools) -> Rows:
        """Pair by pair, since a free centre would put a kink into the smooth dual."""
        return Rows.joined([self.problem.required.rows(active)], most_paired=np.inf)

    def _descend(self, rows: Rows) -> bool:
        """Some quasi-Newton steps, in units of each row's curvature. Says whether no more would help."""
        from scipy.optimize import Bounds, minimize

        unit = 1 / np.sqrt(rows.matrix**2 @ self._believed.ravel() + 1)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            multipliers = scaled * unit
            penalty, self._multipliers = rows.penalty(multipliers), rows.keyed(multipliers)
            value, self._believed, self._totals = _smoothed(self.problem, penalty)
            divergence = max(self._normaliser - value - float((penalty * self._believed).sum()), 0.0)
            answer = self._offer(penalty, divergence)
            value += rows.allowance(multipliers) - self._normaliser
            # The inner rows' dual is no bound for the real ones, but it tells when to take one.
            settled = divergence + value <= OPTIMALITY_TOLERANCE * divergence and not answer.faults
            if settled or -value > self._farthest:
                self._take_bound()
            if self.state.expired():
                raise _Finished
            return value, -rows.excess(self._believed) * unit

        options = {"maxiter": STEPS_BETWEEN_SCALINGS, "maxcor": 30, "ftol": 0, "gtol": 1e-9}
        start = rows.carried(self._multipliers) / unit
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(0, np.inf), options=options
        )
        self._take_bound()
        return bool(found.nit < STEPS_BETWEEN_SCALINGS)

    def _offer(self, penalty: Floats, divergence: float) -> Incumbent:
        state, faults = self.state, int(self.problem.at_fault(self._totals).sum())
        top = partial(decoded, penalty, self.problem.columns, 0.0)
        answer = Incumbent(self._totals, 0, faults, divergence, top)
        if (rank := self._ranked(answer)) < self._rank:
            self._rank, state.best, state.prices = rank, answer, Prices(penalty, self._multipliers)
        state.report("dual", faults, divergence)
        return answer

    def _ranked(self, answer: Incumbent) -> tuple[int, float, float]:
        shortfall = float(self._certain.excess(answer.totals).clip(0).sum()) if answer.faults else 0.0
        return answer.faults, shortfall, answer.score_lost

    def _take_bound(self) -> None:
        """Believed totals bound nothing that is measured."""
        state, rows = self.state, self._certain
        if not self.problem.guesses:
            multipliers = rows.carried(self._multipliers)
            value = _smoothed(self.problem, rows.penalty(multipliers))[0]
            state.raise_bound(self._normaliser - value - rows.allowance(multipliers))
            state.infeasible = state.bound > self._farthest * (1 + 1e-6) + 1e-6
        if state.optimal or state.infeasible:
            raise _Finished


def _smoothed(problem: Problem, penalty: Floats) -> tuple[float, Floats, Floats]:
    """The smoothed worth of the corpus, and its expected totals as believed and as measured."""
    shards = problem.parts.map(partial(Items.smooth, penalty=penalty, columns=problem.columns))
    values, believed, totals = zip(*shards, strict=True)
    return sum(values), np.sum(believed, axis=0), np.sum(totals, axis=0)
