"""Local search from nearly feasible counts to feasible ones, and on to cheaper ones.

A state's energy is its score lost, plus for each label its multipliers times its excess, plus a weight times
its distance from feasible whole counts. A label's weight grows while it is outside and shrinks while it is
not, so the search keeps crossing the boundary, where the good answers are. Each round makes many moves at
once, no two on the same label.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rba.arrays import Floats, Ints
from rba.solve.lattice import Lattice
from rba.solve.moves import Moves, Steps
from rba.solve.pool import Pool
from rba.solve.rows import Rows

import os, json
P = dict(epoch=50, quota=8, grow=0.05, out=0.2, ramp=0.0, hinge=1.0, always=0, hot=0.3, cold=0.05, rounds=1500, w0=1.0, floor=0.2, sg=1.3)
P.update(json.loads(os.environ.get("P", "{}")))


class Search:
    """`best` is the choice with the fewest labels outside, and then the least loss, seen so far."""

    def __init__(
        self,
        pool: Pool,
        choice: Ints,
        lattice: Lattice,
        rows: Rows,
        multipliers: Floats,
        rng: np.random.Generator,
        expired: Callable[[], bool],
    ) -> None:
        self.pool, self.lattice, self.rows, self.multipliers = pool, lattice, rows, multipliers
        self.rng, self.expired = rng, expired
        self.choice, self.best = choice.copy(), choice.copy()
        self.outside, self.loss = len(lattice.keep) + 1, np.inf
        self.weight = np.ones(len(lattice.keep) + 1)

    def settle(self, weight: float, epochs: int) -> None:
        """Descend until no label is outside."""
        self.weight[:] = weight
        for _ in range(epochs):
            if not self.outside or self.expired():
                break
            self._epoch(np.zeros(P["epoch"]), P["sg"], 1.0, weight)

    def anneal(self, scale: float, rounds: int) -> None:
        """Look for cheaper answers. `scale` is about what being whole numbers costs each label."""
        self.weight[:] = scale * P["w0"]
        heats = np.geomspace(P["hot"] * scale, P["cold"] * scale, rounds)
        for start in range(0, rounds, P["epoch"]):
            if not self.expired():
                left = (1 - start / rounds) ** P["ramp"]
                self._epoch(heats[start : start + P["epoch"]], 1 + P["grow"], 1 - P["grow"] * P["out"] * left, scale * P["floor"])
        for _ in range(4):
            if self._epoch(np.zeros(P["epoch"]), P["sg"], 1.0, 0):
                break

    def _epoch(self, heats: Floats, grow: float, shrink: float, floor: float) -> bool:
        pool, rng = self.pool, self.rng
        labels, groups = self.rows.shape
        cells, loss = pool.tally(self.choice)
        self.lattice.centre(cells.reshape(labels, groups))
        counts = np.zeros((groups, labels + 1), dtype=np.int32)
        counts[:, :labels] = cells.reshape(labels, groups).T
        relevant = np.repeat(self.lattice.constrained, groups)
        penalty = self.rows.penalty(self.multipliers)
        quota = max(P["quota"], 400 // int(relevant.sum()))
        moves = Moves.away_from(pool, self.choice).cheapest(penalty, relevant, quota, rng)
        steps = Steps(moves, self.lattice.constrained, groups)
        hinge = _Hinge(self.rows, self.multipliers * P["hinge"], steps)

        count = len(moves.option)
        step, cost = steps.of_move, moves.loss.copy()
        family = np.unique(moves.family, return_inverse=True)[1] + labels + 1
        claims = np.vstack([np.where(step == labels, family, steps.label[step]), family])
        # A move that is made turns into its own undoing, and holds its family until then.
        made, holder = np.zeros(count, dtype=bool), np.full(labels + 1 + count, -1)
        first_claim = np.zeros(len(holder), dtype=np.int64)
        noise = rng.exponential(size=2 * count + 1)
        best_made, before = None, np.zeros(labels + 1)
        calm = False
        for heat, shift in zip(heats, rng.integers(count + 1, size=len(heats)), strict=True):
            distance = self.lattice.distances(counts, steps.label, steps.change)
            now = distance[: labels + 1]
            outside = int(np.count_nonzero(now))
            if (outside, loss) < (self.outside, self.loss):
                self.outside, self.loss, best_made = outside, loss, made.copy()
            self.weight *= np.where(now == 0, shrink, np.where(now >= before - P["always"], grow, 1.0))
            np.clip(self.weight, floor, 1e150, out=self.weight)
            before = now

            energy = hinge(counts) + self.weight[steps.label] * distance
            energy -= energy[steps.label]
            gain = heat * noise[shift : shift + count] - cost - energy[step].sum(axis=0)
            wanted = np.flatnonzero(gain > 1e-9 * floor)
            wanted = wanted[(holder[family[wanted]] < 0) | made[wanted]]
            if not len(wanted):
                if not heat and not outside:
                    calm = True
                    break
                continue
            wanted = wanted[np.argsort(-gain[wanted])]
            claimed, turn = claims[:, wanted], np.arange(len(wanted))
            first_claim[claimed] = count
            np.minimum.at(first_claim, claimed.ravel(), np.tile(turn, len(claimed)))
            won = wanted[(first_claim[claimed] == turn).all(axis=0)]

            taken = step[:, won]
            counts[:, steps.label[taken.ravel()]] += steps.change[:, taken.ravel()]
            loss += float(cost[won].sum())
            step[:, won], cost[won], made[won] = steps.undo[taken], -cost[won], ~made[won]
            holder[family[won]] = np.where(made[won], won, -1)

        if best_made is not None:
            self.best = self._after(moves.option[best_made])
        self.choice = self._after(moves.option[made])
        if os.environ.get("V"): print("   ", count, len(steps.label), outside, round(loss,2), heat, np.median(self.weight), self.outside, self.loss)
        return calm

    def _after(self, options: Ints) -> Ints:
        choice = self.choice.copy()
        choice[self.pool.unit[options]] = options
        return choice


class _Hinge:
    """Multipliers times excess after each step: breaking a row gains nothing at the dual's prices."""

    def __init__(self, rows: Rows, multipliers: Floats, steps: Steps) -> None:
        priced = np.flatnonzero(multipliers > 0)
        label = rows.label[priced]
        labels, groups = rows.shape
        place = np.arange(len(label)) - np.searchsorted(label, label)
        self._slopes = np.zeros((place.max(initial=0) + 1, groups, labels + 1))
        self._limits = np.zeros((len(self._slopes), labels + 1))
        self._slopes[place, :, label] = multipliers[priced, None] * rows.coefficients[priced]
        self._limits[place, label] = multipliers[priced] * rows.limit[priced]
        self._label = steps.label
        self._rise = (self._slopes[:, :, steps.label] * steps.change).sum(axis=1)

    def __call__(self, counts: Ints) -> Floats:
        excess = (self._slopes * counts).sum(axis=1) - self._limits
        return np.asarray(np.maximum(excess.take(self._label, axis=1) + self._rise, 0).sum(axis=0))
