"""The paper's loop: decode, update the multipliers, update the potentials.

minimise over multipliers >= 0  max over outputs of  score - multipliers @ (matrix @ counts - limit)
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rba.solve.relaxation import Relaxation
from rba.solve.strategy import Prices, Strategy

ITERATIONS = 200
RATE = 0.3
LEAST_PUSH = 0.5
RETREAT = 0.1


class Subgradient(Strategy):
    """The paper's fixed step diverges. Here each row has an AdaGrad step in units of the scores' scale.

    A broken row moves as if by at least half an item, and a row with slack retreats slowly, so iterates
    settle inside the limits.
    """

    def takes(self) -> bool:
        return self.effort.solver == "subgradient"

    def solve(self) -> bool:
        state, problem, required = self.state, self.problem, self.problem.required
        scale = Relaxation(state, np.random.default_rng(self.effort.seed)).scale
        rows = required.rows(required.eligible)
        optional, multipliers, squares = required.optional(rows), rows.carried(self.warm), np.zeros(len(rows))
        for _ in range(ITERATIONS):
            # On many labels every iterate leaves one further off, and sparing those would return none.
            answer = replace(state.answer_under(rows.penalty(multipliers)), worse=0)
            excess = rows.excess(answer.totals)
            # A rare label may stay rare instead, so its rows prove nothing. Nor do believed counts.
            if not (multipliers[optional].any() or problem.guesses):
                paid = float(multipliers @ (rows.matrix @ answer.totals.ravel()))
                state.raise_bound(answer.score_lost + paid - rows.allowance(multipliers))
            state.offer("subgradient", answer)
            if state.best is answer:
                state.prices = Prices(rows.penalty(multipliers), rows.keyed(multipliers))
            if state.optimal or state.expired():
                break
            excess[optional & ~required.checked(answer.totals)[rows.label]] = 0
            broken = excess > 1e-9
            squares += np.where(broken | (multipliers > 0), excess, 0) ** 2
            push = np.where(broken, np.maximum(excess, LEAST_PUSH), RETREAT * excess)
            multipliers = np.maximum(multipliers + RATE * scale * push / np.sqrt(1 + squares), 0)
        if state.best.faults and problem.exact:
            state.infeasible = state.bound > problem.spread * (1 + 1e-6) + 1e-9 * scale * problem.rows
        return True
