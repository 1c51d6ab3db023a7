"""Repair by moving the penalty, and never a single item.

    minimise  score lost + sum over rows of price * max(excess, 0)

Along a line of penalties the items switch one by one, so a sort gives the exact minimum on it. The price of a
row doubles while it stays broken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rates import RateLimit
from rba.constraints.rows import Multipliers
from rba.core import segments
from rba.core.arrays import Floats, Ints
from rba.solve.pool import Pool

MOST_SWEEPS = 60
LAST_SWEEPS = 2
"""Once all rows hold, this many more sweeps look for a cheaper answer."""
VALUES_A_LINE = 400_000
"""A line is followed for as many switches as keep switches x rows within this."""
ON_THE_EDGE = 1e-10
FINEST = 1e-12
"""Switches nearer to each other than this fraction of the scores' scale cannot be told apart."""


@dataclass(frozen=True, eq=False)
class Measured:
    """A pool of the counts that decisions rest on, and the `counts` and `fixed` counts that are measured."""

    believed: Pool
    counts: sparse.csr_array
    fixed: Floats

    @staticmethod
    def of(pool: Pool, shape: tuple[int, int]) -> Measured:
        """From a pool whose measured counts, if they differ, follow the believed ones."""
        cells = shape[0] * shape[1]
        if len(pool.fixed) == cells:
            return Measured(pool, pool.counts, pool.fixed)
        believed = replace(pool, counts=pool.counts[:, :cells], fixed=pool.fixed[:cells])
        return Measured(believed, pool.counts[:, cells:], pool.fixed[cells:])

    def totals(self, choice: Ints) -> Floats:
        return np.asarray(self.fixed + self.counts[choice].sum(axis=0))


def mixes(required: ConstraintSet) -> bool:
    """Whether both error rates are held, which takes more than one threshold a group."""
    return {"true", "false"} <= {each.among for each in required.requirements if isinstance(each, RateLimit)}


class LineSearch:
    """Moves `penalty`, one label and one direction at a time."""

    def __init__(
        self,
        pool: Measured,
        required: ConstraintSet,
        penalty: Floats,
        multipliers: Multipliers | None,
        scale: float,
    ) -> None:
        self._pool, self._required, self._scale = pool, required, scale
        self._penalty, self._rng = penalty.copy(), np.random.default_rng(0)
        believed = pool.believed
        self._columns, self._edge = believed.counts.tocsc(), ON_THE_EDGE * believed.grain
        self._worth = -believed.loss - believed.counts @ penalty.ravel()
        self._choice = segments.first_maximum(self._worth, believed.unit, len(believed.best))
        totals = pool.totals(self._choice).reshape(penalty.shape)
        # A rare label stays rare, unless it is checked already and meets its rows.
        active = (required.keep > 0) | (required.checked(totals) & ~required.at_fault(totals))
        self._rows = rows = required.rows(active, required.eligible & ~active).pinned(totals)
        self._effects = (pool.counts @ rows.matrix.T).tocsr()
        self._excess, self._price = rows.excess(totals), rows.carried(multipliers) + 0.1 * scale

    def run(self, expired: Callable[[], bool], sweeps: int = MOST_SWEEPS) -> Floats:
        """The penalty that left the fewest labels outside, and then lost least."""
        best, rank, left = self._penalty.copy(), self._rank(), LAST_SWEEPS
        for _ in range(min(sweeps, len(self._choice))):
            broken = self._excess > self._edge
            self._price[broken] *= 2
            if not rank[0] and (left := left - 1) < 0:
                break
            tight = self._excess > -self._pool.believed.grain
            for label in self._rng.permutation(
                np.unique(self._rows.label[broken if rank[0] else tight])
            ).tolist():
                for direction in self._directions(label):
                    if expired():
                        return best
                    if self._move(label, direction) and self._rank() < rank:
                        best, rank = self._penalty.copy(), self._rank()
        return best

    def _rank(self) -> tuple[int, float]:
        outside = len(np.unique(self._rows.label[self._excess > self._edge]))
        return outside, float(self._pool.believed.loss[self._choice].sum())

    def _directions(self, label: int) -> Iterator[Floats]:
        """A label's penalty for each group, for each value of a column, and for all; and its tilt by
        P(label).
        """
        scope, columns = self._required.scope, self._required.scope.columns
        members = [np.eye(columns.groups), *(g.member.T for g in scope.groupings if g.attribute is not None)]
        tilts = mixes(self._required)
        for member in self._rng.permutation(np.vstack(members)):
            direction = np.zeros(columns.width)
            direction[columns.block("all")] = member
            yield direction
            if tilts:
                pivot, tilt = self._rng.random(), np.zeros(columns.width)
                tilt[columns.block("true")], tilt[columns.block("false")] = (
                    (1 - pivot) * member,
                    -pivot * member,
                )
                yield tilt
        if columns.ungrouped:
            yield np.eye(columns.width)[columns.groups]
        direction = np.zeros(columns.width)
        direction[columns.everyone] = 1
        yield direction

    def _move(self, label: int, direction: Floats) -> bool:
        """Go to the best point on the line through the penalty. False if that is where it is."""
        pool, width = self._pool.believed, len(direction)
        pays = self._columns[:, label * width : (label + 1) * width] @ direction
        now = self._choice[pool.unit]
        saves, behind = pays[now] - pays, self._worth[now] - self._worth
        gain, step = max(self._along(sign, sign * saves, behind) for sign in (1, -1))
        if gain <= FINEST * self._scale * pool.grain:
            return False
        self._penalty[label] += step * direction
        self._worth -= step * pays
        old, self._choice = self._choice, segments.first_maximum(self._worth, pool.unit, len(pool.best))
        switched = np.flatnonzero(old != self._choice)
        self._excess += (self._effects[self._choice[switched]] - self._effects[old[switched]]).sum(axis=0)
        return True

    def _along(self, sign: int, saves: Floats, behind: Floats) -> tuple[float, float]:
        """The largest gain in one direction, and the step to it. An option overtakes at `behind / saves`."""
        pool = self._pool.believed
        option = np.flatnonzero(saves > FINEST * pool.grain)
        at, unit = behind[option] / saves[option], pool.unit[option]
        first = segments.first_maximum(-at, unit, len(pool.best)) if len(option) else option
        option, at, most = option[first], at[first], max(VALUES_A_LINE // len(self._rows), 50)
        order = np.argpartition(at, most)[: most + 1] if len(at) > most + 1 else np.arange(len(at))
        order = order[np.argsort(at[order])]
        if not len(order):
            return 0.0, 0.0
        ends = np.append(at[order], at[order[-1]] + (self._scale if len(order) == len(at) else 0))
        new = option[order]
        old = self._choice[pool.unit[new]]
        change = self._effects[new] - self._effects[old]
        felt = np.unique(change.indices)
        excess = self._excess[felt] + np.cumsum(change[:, felt].toarray(), axis=0)
        gain = (self._over(self._excess[felt]) - self._over(excess)) @ self._price[felt]
        gain -= np.cumsum(pool.loss[new] - pool.loss[old])
        gain[np.diff(ends) <= FINEST * (self._scale + np.abs(ends[1:]))] = -np.inf
        best = int(gain.argmax())
        return float(gain[best]), sign * float(ends[best] + ends[best + 1]) / 2

    def _over(self, excess: Floats) -> Floats:
        return np.where(excess > self._edge, excess, 0)
