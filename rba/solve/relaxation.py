"""The dual of one problem: which rows it has, where it starts, and what it proves."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from rba.constraints.rows import Multipliers, Rows
from rba.core.arrays import Bools, Floats
from rba.solve.dual import Dual, DualPoint, Schedule, descend, evaluate
from rba.solve.energies import smallest_totals
from rba.solve.problem import SAMPLE_ITEMS
from rba.solve.programs import Feasibility
from rba.solve.shards import Shards
from rba.solve.strategy import SolveState
from rba.structures.decoder import GeneratedColumns

ALTERNATIVES = (3, 6)
"""The least and the most that a pool holds for each item, ties aside; it aims at `QUICK_POOL`."""
QUICK_POOL = 20_000
POOL_SIZE = 400_000
"""Large corpora get fewer alternatives an item, so as to stay within this many."""
WIDEST = 8
"""In units of the scores' scale."""
PATIENCE = 3
"""The scans after which multipliers that are still rising suggest that there is no feasible answer."""
ROOM = 0.01
"""A label is also given up if it could meet its limits only with less than this fraction of it to spare."""
LEFT_TO_REPAIR = 3
"""How far, in items, a rare label may stray before the dual takes it on."""
FLOOD = 5
"""A rare label with over this many times `min_predicted` predictions too many is never simply capped."""


class Relaxation:
    """`target` is what is solved for. It is what is required, except for the `given_up` labels, which cannot
    meet that along with the others: they must only be no further off than the model had them.

    A label that was too rare to be checked has no rows until it is `joined`, or held `rare`.
    """

    def __init__(self, state: SolveState, rng: np.random.Generator, *, gives_way: bool = True) -> None:
        self.state, self.problem, self.gives_way = state, state.problem, gives_way
        problem = state.problem
        self.target, self.scan, self.least = problem.required, problem.scan, problem.keep
        self.given_up, self.joined, self.rare = (np.zeros(problem.shape[0], dtype=bool) for _ in range(3))
        if (band := problem.band(self.target)) is not None:
            # No total below the first that fits the band is feasible, which tightens the bound.
            self.least = smallest_totals(band, problem.keep.astype(np.int64)).astype(float)
            state.infeasible |= self.give_up((self.least > problem.rows) & problem.enumerates)
        self.proof: DualPoint | None = None
        """The last point whose rows every feasible answer meets."""
        self._scans, self._releases = 0, 1
        if problem.enumerates:
            self.shortfalls = problem.own_shortfalls
            self.scale = self.shortfalls.scale
            self.scan = replace(self.scan, merges=problem.units < problem.items)
            each = np.clip(
                QUICK_POOL / problem.units, ALTERNATIVES[0], ALTERNATIVES[1] * problem.items / problem.units
            )
            self.width = min(self.shortfalls.width(each), WIDEST * self.scale)
        else:
            items = problem.parts.whole
            assert items is not None
            collected = GeneratedColumns(items.structure, rng, state.expired)
            self.scan = replace(self.scan, parts=Shards(replace(items, structure=collected)))
            self.scale = collected.scale()
            self.width = 4 * self.scale

        if not (gives_way or state.infeasible) and self.feasibility is not None:
            state.infeasible = self.feasibility.refutes(self.rows())

    def rows(self) -> Rows:
        keep = np.where(self.given_up, self.problem.keep, self.least)
        return self.target.rows((keep > 0) | self.joined, self.rare, keep)

    def solve(self, start: Multipliers | None) -> DualPoint:
        """Multipliers under which the rows hold on average."""
        radius = np.full(len(self.least), self.width)
        if self.problem.enumerates and self.problem.units > 3 * SAMPLE_ITEMS:
            start, radius = self._from_sample(start)
        resumed: DualPoint | None = None
        while True:
            rows, self._scans = self.rows(), 0
            schedule = Schedule(
                width=resumed.width if resumed else self.width,
                resumed=resumed,
                radius=radius[rows.label],
                widen_below=POOL_SIZE if self.problem.enumerates else 0,
                watch=self._watch,
                expired=self.state.expired,
            )
            point = descend(Dual(self.scan, rows, self.problem.total), rows.carried(start), schedule)
            if self.state.expired():
                return point
            if point.pressed.any():
                if not self._give_way(point):
                    return point
                resumed = None
            elif self._take_on_rare_labels(point):
                start, resumed = rows.keyed(point.multipliers), point
            else:
                return point

    def bound(self, point: DualPoint) -> float:
        """What every answer that meets the rows loses at least: the dual function, over all options."""
        pool, rows = point.pool, point.rows
        worth = pool.reduced_costs(point.penalty)[0] + rows.allowance(point.multipliers)
        rounding = 1e-13 * float(np.abs(point.penalty).max()) * self.problem.rows * pool.grain
        return self.problem.total - pool.total - worth - rounding

    def give_up(self, labels: Bools) -> bool:
        """False if the model's own outputs meet their limits, so that this eases nothing."""
        problem = self.problem
        labels = labels & ~self.given_up
        if labels.any():
            labels &= problem.at_fault(problem.before)
        if labels.any():
            self.given_up = self.given_up | labels
            self.target = self.target.loosened(problem.before, labels)
        return bool(labels.any())

    @cached_property
    def feasibility(self) -> Feasibility | None:
        return Feasibility.of(self.problem)

    def _watch(self, point: DualPoint) -> bool:
        state, pool, problem = self.state, point.pool, self.problem
        self._scans += 1
        valid = not (self.given_up | self.joined | self.rare).any()
        if valid:
            self.proof = point
        if not (self.given_up | self.rare).any():
            state.raise_bound(self.bound(point) - self._waived(point))
        state.report(
            "dual", int(problem.at_fault(pool.tally(pool.best)[0]).sum()), problem.total - pool.total
        )
        if self._scans <= PATIENCE or not point.pressed.any():
            return False
        if not problem.enumerates:
            return self._scans > 4 * PATIENCE
        hopeless = self._refutes(point)
        state.infeasible |= hopeless and valid
        return hopeless

    def _waived(self, point: DualPoint) -> float:
        """The most that the `joined` labels could gain by breaking their rows while they are too rare to
        count.
        """
        rows = point.rows
        most = (
            self.problem.scope.min_predicted * rows.matrix.maximum(0).sum(axis=1)
            + rows.lean.clip(0)
            - rows.limit
        )
        return float(point.multipliers @ (most.clip(0) * self.target.optional(rows)))

    def _refutes(self, point: DualPoint) -> bool:
        """No answer can lose more than the spread of the scores, so a bound above that leaves none.

        Multipliers that run away point along a ray. Far out on it the bound gets there, if it ever does.
        """
        if self.feasibility is not None:
            return self.feasibility.refutes(point.rows)
        most = self.problem.spread * (1 + 1e-6) + 2 * self.problem.rounding
        far = point.multipliers * max(
            1e4 * (most / point.pool.grain + self.scale) / point.multipliers.max(), 1
        )
        return (
            self.bound(replace(point, multipliers=far, pool=self.scan(point.rows.penalty(far), 0.0))) > most
        )

    def _give_way(self, point: DualPoint) -> bool:
        """Ease the labels whose rows stay broken at any price. False if there is nothing left to ease."""
        problem, pressed = self.problem, np.zeros(len(self.least), dtype=bool)
        pressed[point.rows.label[point.pressed]] = True
        if (chosen := pressed & self.joined).any():
            self.joined, self.rare = self.joined & ~chosen, self.rare | chosen
            return True
        if not self.gives_way:
            return False
        if self.feasibility is not None and self._give_up_the_short(self.feasibility):
            return True
        # Labels may only be in each other's way, so let the worst go first, and twice as many each time.
        rows, excess = point.rows, np.zeros(len(pressed))
        np.maximum.at(
            excess, rows.label, evaluate(point.pool, rows, point.multipliers, point.temperature).excess
        )
        left = problem.at_fault(problem.before) & ~self.given_up
        suspects = np.flatnonzero(pressed & left if (pressed & left).any() else left)
        count = min(self._releases, (len(suspects) + 1) // 2)
        self._releases *= 2
        return self.give_up(np.isin(np.arange(len(left)), suspects[np.argsort(-excess[suspects])[:count]]))

    def _give_up_the_short(self, feasibility: Feasibility) -> bool:
        """Give up labels, the furthest off first, until the others can meet their limits."""
        problem, eased = self.problem, False
        sizes = problem.scope.predicted(problem.before)
        while True:
            rows, left = self.rows(), problem.at_fault(problem.before) & ~self.given_up
            soft = left[rows.label] & ~np.isin(rows.key["kind"], ["keep", "growth"])
            room = ROOM * sizes[rows.label] * (soft & self.target.has_room(rows))
            short = np.bincount(rows.label, feasibility.short(rows.inside(room), soft) * soft, len(left))
            if short.max() < 1e-6 or not self.give_up(short >= short.max() / 2):
                return eased
            eased = True

    def _take_on_rare_labels(self, point: DualPoint) -> bool:
        """A rare label that the penalty has flooded must meet its limits or stay rare, whichever is
        nearer.
        """
        undecided = self.target.eligible & (self.least == 0) & ~self.joined & ~self.rare
        if not undecided.any():
            return False
        totals = evaluate(point.pool, point.rows, point.multipliers, point.temperature).counts
        rows, off = self.target.rows(undecided), np.full(len(undecided), -np.inf)
        rows = rows.take(self.target.optional(rows))
        np.maximum.at(off, rows.label, rows.excess(totals))
        too_many = self.problem.scope.predicted(totals) - (self.problem.scope.min_predicted - 1)
        chosen = undecided & (np.minimum(off, too_many) > LEFT_TO_REPAIR * point.pool.grain)
        # A label that takes on its rows may still empty itself, so a cap only pays where the flood is small.
        capped = too_many <= np.minimum(2 * off, FLOOD * self.problem.scope.min_predicted)
        self.rare |= chosen & capped
        self.joined |= chosen & ~capped
        return bool(chosen.any())

    def _from_sample(self, start: Multipliers | None) -> tuple[Multipliers | None, Floats]:
        """On a large corpus, get near on a sample, so that the scans of the whole can be narrow."""
        problem, parts = self.problem, Shards(self.problem.sample)
        rate, predicted = sum(parts.map(len)) / problem.items, problem.scope.predicted(problem.before)
        # Labels that the sample hardly sees would only add noise.
        rows = self.rows()
        rows = rows.take((self.least * rate >= 2)[rows.label])
        rows = rows.for_sample(rate)
        schedule = Schedule(
            width=self.width,
            radius=self.width,
            widen_below=POOL_SIZE,
            coldest=self.width / 30,
            most_scans=3 * PATIENCE,
            expired=self.state.expired,
        )
        point = descend(Dual(replace(self.scan, parts=parts), rows, 0.0), rows.carried(start), schedule)
        noise = np.full(len(predicted), self.width)
        if not point.pressed.any():
            start = rows.keyed(point.multipliers)
            noise = np.minimum(4 * self.scale / np.sqrt(1 + rate * predicted), self.width)
            self.shortfalls = problem.shortfalls(point.penalty)
        self.width = min(self.width, self.shortfalls.width(POOL_SIZE / problem.units))
        return start, np.maximum(noise, self.width)
