"""What the repair charges a label under any linear rows.

    sum over its rows of  (multiplier + weight * stress) * max(excess, 0)

The multiplier makes leaving a row no cheaper than the dual found it. A row's stress grows while it stays
broken, which leads out of places where mending one row would break another.
"""

from __future__ import annotations

import numpy as np

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Multipliers
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats
from rba.solve.repair.moves import Steps

STRESS, RELIEF, MOST_STRESS = 1.1, 0.98, 1e6
ON_THE_EDGE = 1e-10


class HingePenalty:
    """Counts here are `[columns, L + 1]`. `grain` is the weight of a typical item."""

    dtype = np.float64

    def __init__(
        self, required: ConstraintSet, multipliers: Multipliers, penalty: Floats, grain: float
    ) -> None:
        self.penalty, self.constrained, self._grain = penalty, required.relevant, grain
        self._rows = rows = required.rows(required.eligible)
        self._multipliers, self._stress = rows.carried(multipliers), np.ones(len(rows))
        self._optional, self._scope = required.optional(rows), required.scope
        self._starts = segments.starts_of(rows.label, len(penalty) + 1)

    def prepare(self, counts: Array, steps: Steps) -> None:
        """For a run of calls with these steps."""
        step, row = segments.gather(self._starts, steps.label)
        pair, entry = segments.gather(self._rows.starts, row)
        added = self._rows.value[entry] * steps.change[self._rows.column[entry], step[pair]]
        change = np.bincount(pair, added, len(row))
        felt = change != 0
        self._step, self._row, self._change = step[felt], row[felt], change[felt]
        self._label, self._more = steps.label, self._scope.predicted(steps.change.T)

    def __call__(self, counts: Array, weight: Floats) -> tuple[Array, Array, Bools]:
        """What each step adds to the penalty, each label's excess, and whether it has any."""
        rows, label, row, labels = self._rows, self._label, self._row, len(weight)
        excess = rows.excess(counts[:, :-1].T)
        over = np.where(excess > ON_THE_EDGE * self._grain, excess, 0)
        # By how much each label is too common to go unchecked.
        common = self._scope.predicted(counts.T) - (self._scope.min_predicted - 1)
        waived = self._optional & (common < 1)[rows.label]
        broken = (over > 0) & ~waived
        self._stress = np.where(broken, np.minimum(self._stress * STRESS, MOST_STRESS), self._stress**RELIEF)
        price = self._multipliers + weight[rows.label] * self._stress
        rise = price[row] * (np.maximum(excess[row] + self._change, 0) - over[row])
        added = np.bincount(self._step, rise * ~self._optional[row], len(label))
        if self._optional.any():
            now = np.bincount(rows.label, price * over * self._optional, labels)
            met = now[label] + np.bincount(self._step, rise * self._optional[row], len(label))
            # A label pays for its rows or for staying rare, whichever is less.
            steepest = weight.copy()
            np.maximum.at(steepest, rows.label, price)
            after = np.minimum(met, steepest[label] * np.maximum(common[label] + self._more, 0))
            added += after - after[label]
        distance = np.bincount(rows.label, over * broken, labels)
        return added, distance, distance > 0

    def excess(self, counts: Array, weight: Floats, distance: Array) -> float:
        """A hinge has no plateau to lead across."""
        return 0.0
