"""The strategies for any structure: the dual, rounding and repair, and an exact search of what is left."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from rba.constraints.bounds import Bounds, Growth, Total
from rba.constraints.constraint_set import ConstraintSet
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.solve.dual import TEMPERATURES_A_WIDTH, WIDENING, Dual, DualPoint, Schedule, descend, evaluate
from rba.solve.energies import BandEnergy, HingeEnergy, Lattice
from rba.solve.local_search import Energy, Search, worth_keeping
from rba.solve.pool import Pool, Sampler
from rba.solve.problem import Thinning
from rba.solve.programs import Found, solve_pool
from rba.solve.relaxation import Relaxation
from rba.solve.rounding import Singles, rounded, with_exact_totals
from rba.solve.strategy import Incumbent, Prices, Rebuild, Scanned, Strategy
from rba.structures.base import Output
from rba.structures.choice import Choice
from rba.structures.items import Items

ATTEMPTS = 4
WAYS = 12
"""The first attempt keeps this many ways into and out of each cell, or `LEAST_WAYS` in all."""
LEAST_WAYS = 2000
ROUNDS = {0.001: 50, 0.1: 200, 0.15: 900}
"""The rounds of annealing, once the gap to the bound exceeds each fraction of the score lost."""
SMALL_POOL = 300
"""Up to this many options in doubt, the integer program is quick."""
TINY = 100
"""Up to this many options in all, it is quicker than the repair."""

LAST_RESORT_POOL = 5000
NODES = 300
MOST_CELLS = 2000
"""Up to this many labels x groups, whole totals may be chosen by an integer program."""
LUMPY = 4
"""Totals are met by subset sums where an item weighs this many times the room that they leave."""
CONCESSIONS = 3
"""How often labels that the repair could not mend are given up, and the rest solved again."""

SPARING_ROUNDS = 100
"""Of annealing over the tied options."""

CROWD = 1_000_000
"""Fewer tied alternatives than this, in all, are quick to solve as they are."""
OFFERED = 3
"""The alternatives of its block that an item offers, on average."""


class _Cells(Bounds):
    """Each label's total in each column, pinned."""

    name = "cells"

    def explain(self, totals: Array, label: int) -> tuple[str, str]:
        return "its totals are not those that were chosen", "raise --time-limit"


class General(Strategy):
    """The dual finds multipliers, and a local search the whole numbers near its solution."""

    def takes(self) -> bool:
        return True

    def solve(self) -> bool:
        state, point = self.state, self.relax()
        if point is None:
            return True
        relaxation, last = self.relaxation, self._rescue(point, self._repair(point))
        if relaxation.proof is not None and self.problem.enumerates and not self._settled():
            self._finish_exactly(relaxation.proof)
        for _ in range(CONCESSIONS if self.effort.gives_way else 0):
            unmended = relaxation.target.at_fault(last.totals)
            if not state.best.faults or state.expired() or not relaxation.give_up(unmended):
                break
            point = relaxation.solve(None)
            last = self._rescue(point, self._repair(point))
        if not (state.best.faults or state.content or state.expired() or relaxation.given_up.any()):
            self._spare_ties(point)
        scanned = Scanned(point.pool, point.width, relaxation.scale)
        reusable = self.problem.enumerates and not state.best.faults
        state.prices = Prices(
            point.penalty, point.rows.keyed(point.multipliers), scanned if reusable else None
        )
        return True

    def relax(self) -> DualPoint | None:
        """Solve the dual, which raises the bound. None if there is no answer, and none nearer is wanted."""
        state, effort = self.state, self.effort
        self.sampler = Sampler(self.problem.scope, effort.seed)
        self.relaxation = Relaxation(state, np.random.default_rng(effort.seed), gives_way=effort.gives_way)
        point = None if state.infeasible and not effort.gives_way else self.relaxation.solve(self.warm)
        return None if state.infeasible and not effort.gives_way else point

    def energy_at(self, point: DualPoint) -> Energy:
        relaxation, target = self.relaxation, self._widened()
        if (band := self.problem.band(target)) is None:
            return HingeEnergy(target, point.rows.keyed(point.multipliers), point.penalty, point.pool.grain)
        keep = np.where(relaxation.given_up, target.keep, relaxation.least).astype(np.int64)
        caps = next(guard.most for guard in target.guards if isinstance(guard, Growth))
        return BandEnergy(Lattice(band, keep, target.eligible, caps), point.rows, point.multipliers)

    @property
    def _tiny(self) -> bool:
        return self.problem.enumerates and self.relaxation.shortfalls.size(self.problem.items) <= TINY

    def _settled(self) -> bool:
        state = self.state
        return state.optimal or state.content or state.infeasible or state.expired()

    def _answer(self, pool: Pool, penalty: Floats, choice: Ints) -> Incumbent:
        return self.state.answer_of(pool, penalty, choice, self.relaxation.scan.parts)

    def _repair(self, point: DualPoint) -> Incumbent:
        """Round and search, in ever wider pools. Returns the attempt that came nearest to the target."""
        state, problem, relaxation, sampler = self.state, self.problem, self.relaxation, self.sampler
        energy, penalty, pool = self.energy_at(point), point.penalty, point.pool
        labels, floor = int(relaxation.target.eligible.sum()), relaxation.bound(point)
        attempts: list[tuple[int, Incumbent]] = []
        # What the exact search will settle, or nothing can, is not worth a long repair.
        brief = self._tiny or (point.pressed.any() and state.infeasible)
        lumpy = self._widened() is not relaxation.target
        for attempt in range(1 if brief else ATTEMPTS):
            ways = max(WAYS, LEAST_WAYS // (labels * problem.shape[1])) * 2**attempt
            if attempt:
                thin = Thinning(ways, point.temperature * TEMPERATURES_A_WIDTH, sampler)
                pool = relaxation.scan(penalty, point.width * WIDENING**attempt, thin)
            pool, choice = rounded(pool, penalty, point.temperature, sampler, attempt)
            search = Search(pool, choice, energy, ways, sampler, state.expired)
            search.settle(point.temperature)
            state.offer("repair", answer := self._answer(pool, penalty, search.best))
            lost = problem.total - search.score
            rounds = max((rounds for gap, rounds in ROUNDS.items() if lost - floor > gap * lost), default=0)
            if rounds and not (brief or state.content or state.expired()):
                search.anneal((lost - floor) / labels / pool.grain, rounds)
                state.offer("repair", answer := self._answer(pool, penalty, search.best))
            if lumpy and not search.outside:
                choice = with_exact_totals(pool, search.best, relaxation.target, penalty, sampler)
                state.offer("repair", answer := self._answer(pool, penalty, choice))
            attempts.append((outside := int(relaxation.target.at_fault(answer.totals).sum()), answer))
            if not outside or state.content or state.expired():
                break
        return min(attempts, key=lambda each: each[0])[1]

    def _finish_exactly(self, point: DualPoint) -> None:
        """A better answer can only use options whose reduced cost is within the gap, so search just those."""
        state, problem, relaxation = self.state, self.problem, self.relaxation
        penalty, pool, floor = point.penalty, point.pool, relaxation.bound(point)
        if state.best.faults:
            if relaxation.shortfalls.size(problem.items) > LAST_RESORT_POOL:
                return
            reach, scale = np.inf, relaxation.scale * pool.grain
        else:
            scale = state.best.score_lost - floor
            reach = scale * (1 + 1e-6) + problem.rounding
            pool = _within(pool, penalty, reach)
            if pool.unmerged > SMALL_POOL or scale <= 0:
                return
        if reach > point.width * problem.lightest:
            pool = _within(relaxation.scan(penalty, reach / problem.lightest), penalty, reach)
            if pool.unmerged > LAST_RESORT_POOL:
                return
        if relaxation.scan.merges:
            pool = _within(problem.scan(penalty, reach / problem.lightest), penalty, reach)
        if len(pool):
            found = solve_pool(pool, problem.required, scale, NODES, state.seconds_left)
        else:
            found = Found(pool.best, np.inf if problem.at_fault(pool.tally(pool.best)[0]).any() else 0.0)
        if pool.complete and problem.exact:
            bound = problem.total - pool.total + found.bound
            state.infeasible = bound == reach == np.inf
            if bound < np.inf:
                state.raise_bound(min(bound, floor + reach))
        if found.x is not None:
            state.offer("exact", self._answer(pool, penalty, found.x))
        state.expired()

    def _rescue(self, point: DualPoint, last: Incumbent) -> Incumbent:
        """Where single moves do not reach the target, exact searches may. Returns the nearest answer."""
        state, relaxation = self.state, self.relaxation
        if self._tiny and not relaxation.given_up.any():
            return last
        for search in (partial(self._pin_totals, point), partial(self._search_nearby, last)):
            hopeless = point.pressed.any() if relaxation.given_up.any() else state.infeasible
            if hopeless or state.expired() or not relaxation.target.at_fault(last.totals).any():
                break
            if (answer := search()) is not None:
                state.offer("exact", answer)
                last = min(answer, last, key=lambda each: relaxation.target.at_fault(each.totals).sum())
        return last

    def _pin_totals(self, point: DualPoint) -> Incumbent | None:
        """Choose whole totals first, and then the items.

        One item moves a small group's rate so far that whole numbers may only fit far from the dual's
        solution: if one of 40 gets a label, then under an impact ratio 2% of every other group must.
        """
        state, problem, relaxation, target = self.state, self.problem, self.relaxation, self.relaxation.target
        if relaxation.feasibility is None or problem.before.size > MOST_CELLS or problem.columns.truth:
            return None
        step = np.broadcast_to(problem.steps, problem.shape)
        near = evaluate(point.pool, point.rows, point.multipliers, point.temperature).counts.ravel()
        price, seconds = (
            point.penalty.ravel() / relaxation.scale,
            min(state.seconds_left, state.time_limit / 6),
        )
        found = relaxation.feasibility.whole_totals(self._widened(), near, price, step.ravel(), seconds)
        if found.x is None:
            state.infeasible |= found.bound == np.inf and problem.plain and not relaxation.given_up.any()
            return None
        room = np.where(target.relevant[:, None], 0 if problem.plain else step / 2, np.inf)
        cells = _Cells(problem.scope, problem.shape[1], found.x - room, found.x + room)
        pinned = target.with_requirements([cells] if problem.plain else [*target.requirements, cells])
        trial = state.of(problem.requiring(pinned))
        general = General(trial, replace(self.effort, gives_way=False))
        if (start := general.relax()) is None:
            return None
        if not problem.plain:
            # The pins have led the dual to the right place, and no sum of weights need meet them exactly.
            general.relaxation.target = target
        best = general._repair(start)
        return replace(state.answer(best.totals, best.score_lost, best.rebuild), source=best.source)

    def _widened(self) -> ConstraintSet:
        """The target, with room for an item around each total that only a lucky sum of weights meets."""
        target, grain = self.relaxation.target, float(self.problem.steps.mean())
        requirements = list(target.requirements)
        for i, each in enumerate(requirements):
            if isinstance(each, Total) and (narrow := each.most - each.least + 1 < grain / LUMPY).any():
                requirements[i] = wide = copy.copy(each)
                wide.least, wide.most = each.least - narrow * grain, each.most + narrow * grain
        return target if requirements == target.requirements else target.with_requirements(requirements)

    def _search_nearby(self, start: Incumbent) -> Incumbent | None:
        """An exact search over the cheapest moves."""
        state, problem, target = self.state, self.problem, self.relaxation.target
        ways = LAST_RESORT_POOL // (4 * int(problem.required.relevant.sum()) * problem.shape[1])
        if ways < 2 or start.source is None or self._widened() is not target:
            return None
        pool, penalty, choice = start.source
        part, origin = pool.around(choice, worth_keeping(pool, choice, penalty, ways, self.sampler))
        if not 0 < len(part) <= 2 * LAST_RESORT_POOL:
            return None
        seconds = min(state.seconds_left, state.time_limit / 6)
        found = solve_pool(part, target, self.relaxation.scale * pool.grain, NODES, seconds)
        return (
            None
            if found.x is None
            else self._answer(pool, penalty, pool.with_options(choice, origin[found.x]))
        )

    def _spare_ties(self, start: DualPoint) -> None:
        """The same problem once more: over the options that score as the answer's do, each change costs 1."""
        state, sampler = self.state, self.sampler
        if state.best.source is None:
            return
        pool, penalty, choice = state.best.source
        if (tied := _tied(pool, choice)) is None:
            return
        part, origin, changes = tied
        schedule = Schedule(width=4.0, radius=8.0, coldest=0.03, most_scans=2, expired=state.expired)
        point = descend(
            Dual(lambda penalty, width: part, start.rows, 0.0), np.zeros(len(start.rows)), schedule
        )
        singles, first = rounded(part, point.penalty, point.temperature, sampler)
        search = Search(singles, first, self.energy_at(point), WAYS, sampler, state.expired)
        search.settle(point.temperature)
        search.anneal(1.0, SPARING_ROUNDS)
        if search.outside or -search.score >= changes:
            return
        if isinstance(pool, Singles) and isinstance(singles, Singles):
            amounts = np.zeros(len(pool.merged), dtype=np.int64)
            amounts[origin] = singles.amounts(search.best)
            pool = Singles.out_of(pool.merged, amounts, origin[:0], origin[:0])
            answer = self._answer(pool, penalty, pool.best)
        else:
            answer = self._answer(pool, penalty, pool.with_options(choice, origin[search.best]))
        state.best = state.best if answer.faults else answer


def _within(pool: Pool, penalty: Floats, reach: float) -> Pool:
    """The options that cost one item no more than `reach`."""
    copies = 1 if pool.copies is None else pool.copies[pool.unit]
    return pool.subset(pool.reduced_costs(penalty)[1] <= reach * copies)


def _tied(pool: Pool, choice: Ints) -> tuple[Pool, Ints, float] | None:
    """A pool of the options that tie with a choice, whose loss counts changes; where those options are; and
    the changes that the choice makes. None if no change can be spared.
    """
    whole = pool.merged if isinstance(pool, Singles) else pool
    own = np.zeros(len(whole), dtype=bool)
    own[segments.first_maximum(-whole.loss, whole.unit, len(whole.best))] = True
    if isinstance(pool, Singles):
        part, origin = pool.tied(choice)
        had = pool.amounts(choice)[origin] / np.asarray(part.copies)[part.unit]
    else:
        # A parent's score depends on its children, so it stays.
        parents = pool.unit[pool.parent[pool.children]]
        tied = (pool.loss == pool.loss[choice][pool.unit]) & ~np.isin(pool.unit, parents)
        if not np.any(tied[own] & ~own[choice] & pool.taking_part(choice)):
            return None
        part, origin = pool.around(choice, tied)
        had = np.zeros(len(part))
        had[part.best[part.taking_part(part.best)]] = 1
    if not np.any(had[own[origin]] < 1):
        return None
    loss = ~own[origin] * (1.0 if part.weight is None else part.weight[part.unit])
    return replace(part, loss=loss, total=0.0), origin, float(had @ loss)


class Thinned(Strategy):
    """For items that differ, and each tie on a whole block of alternatives, as clipped probabilities do.

    Such items stand in for each other, so each need only offer a few of its block. The answer to that smaller
    problem is an answer to the whole one, and its multipliers give a bound over all options. Exact copies are
    merged instead.
    """

    def takes(self) -> bool:
        problem = self.problem
        if (
            not problem.enumerates
            or problem.items * problem.before.size < CROWD
            or problem.units < problem.items
        ):
            return False
        blocks = [
            _block(each.structure.scores) for each in problem.probes if isinstance(each.structure, Choice)
        ]
        size = sum(block.sum() for block in blocks) / max(sum(map(len, blocks)), 1)
        return bool(size > 4 * OFFERED and size * problem.items > CROWD)

    def solve(self) -> bool:
        state, trial = self.state, self.state.of(self.problem.over(_thinned))
        (fewer := General(trial, replace(self.effort, gives_way=False), self.warm)).solve()
        if trial.best.faults:
            return False
        if (proof := fewer.relaxation.proof) is not None:
            state.raise_bound(
                fewer.relaxation.bound(replace(proof, pool=self.problem.scan(proof.penalty, 0.0)))
            )
        state.offer("repair", replace(trial.best, rebuild=partial(_on_thinned, trial.best.rebuild)))
        state.prices = trial.prices
        return True


def _thinned(items: Items) -> Items:
    """With most of each item's block forbidden. Which stay goes by the labels' names, and not their order."""
    structure = copy.copy(items.structure)
    assert isinstance(structure, Choice)
    block, rng = _block(structure.scores), np.random.default_rng(0)
    draws = rng.random(structure.scores.shape, dtype=np.float32)[:, np.argsort(np.argsort(structure.labels))]
    block &= draws.reshape(block.shape) * block.sum(axis=1, keepdims=True, dtype=np.float32) > OFFERED
    structure.scores = np.where(block.reshape(draws.shape), -np.inf, structure.scores)
    return replace(items, structure=structure)


def _on_thinned(rebuild: Rebuild, items: Items, part: int) -> Output:
    return rebuild(_thinned(items), part)


def _block(scores: Floats) -> Bools:
    """Each item's options that tie for its lowest score, unless that is also its highest."""
    flat = scores.reshape(len(scores), -1)
    lowest = flat.min(axis=1, keepdims=True)
    return np.asarray((flat == lowest) & (lowest > -np.inf) & (lowest < flat.max(axis=1, keepdims=True)))
