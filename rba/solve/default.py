"""The default solver: the dual, then rounding and repair, then an exact search if little is left in doubt."""

from __future__ import annotations

from functools import partial

import numpy as np

from rba.constraints.bounds import Growth
from rba.core.arrays import Floats
from rba.solve import exact
from rba.solve.dual.descent import TEMPERATURES_A_WIDTH, WIDENING, DualPoint
from rba.solve.dual.relaxation import Relaxation
from rba.solve.pool import Pool
from rba.solve.repair import rounding
from rba.solve.repair.band_penalty import BandPenalty
from rba.solve.repair.hinge_penalty import HingePenalty
from rba.solve.repair.lattice import Lattice
from rba.solve.repair.moves import worth_keeping
from rba.solve.repair.search import Search
from rba.solve.sampling import Sampler
from rba.solve.scan import Thinning
from rba.solve.state import Incumbent, SolveState
from rba.solve.ties import fewest_changes

ATTEMPTS = 4
WAYS = 12
"""The first attempt keeps this many ways into and out of each cell, or `LEAST_WAYS` in all."""
LEAST_WAYS = 2000
ROUNDS = {0.001: 100, 0.01: 200, 0.15: 900}
"""The rounds of annealing, once the gap to the bound exceeds each fraction of the score lost."""
SMALL_POOL = 300
"""Up to this many options in doubt, the integer program is quick."""
TINY = 100
"""Up to this many options in all, it is quicker than the repair."""

LAST_RESORT_POOL = 5000
NODES = 300
CONCESSIONS = 3
"""How often labels that the repair could not mend are given up, and the rest solved again."""


def solve_default(state: SolveState, relaxation: Relaxation, point: DualPoint, sampler: Sampler) -> DualPoint:
    """Offer answers to `state`. Returns the point of the dual that the last one came from."""
    if state.infeasible and not relaxation.gives_way:
        return point
    last = _repair(state, relaxation, point, sampler)
    if relaxation.proof is not None and state.problem.enumerates and not _settled(state):
        _finish_exactly(state, relaxation, relaxation.proof)
    if state.best.faults and not _settled(state) and last.source is not None:
        _search_nearby(state, relaxation, last, sampler)
    for _ in range(CONCESSIONS if relaxation.gives_way else 0):
        if (
            not state.best.faults
            or state.expired()
            or not relaxation.give_up(relaxation.target.at_fault(last.totals))
        ):
            break
        point = relaxation.solve(None)
        last = _repair(state, relaxation, point, sampler)
    if state.best.source is not None and not (
        state.best.faults or state.content or state.expired() or relaxation.given_up.any()
    ):
        pool, penalty, choice = state.best.source
        gentler = fewest_changes(
            pool, choice, point.rows, partial(penalty_at, relaxation), sampler, state.expired
        )
        if gentler is not None:
            answer = state.answer_of(gentler[0], penalty, gentler[1], relaxation.scan.parts)
            state.best = state.best if answer.faults else answer
    return point


def penalty_at(relaxation: Relaxation, point: DualPoint) -> BandPenalty | HingePenalty:
    """What the repair charges for totals. A band knows which whole numbers meet it, and other rows do not."""
    target, band = relaxation.target, relaxation.problem.band(relaxation.target)
    if band is None:
        return HingePenalty(target, point.rows.keyed(point.multipliers), point.penalty, point.pool.grain)
    keep = np.where(relaxation.given_up, target.keep, relaxation.least).astype(np.int64)
    caps = next(guard.most for guard in target.guards if isinstance(guard, Growth))
    return BandPenalty(Lattice(band, keep, target.eligible, caps), point.rows, point.multipliers)


def _settled(state: SolveState) -> bool:
    return state.optimal or state.content or state.infeasible or state.expired()


def _repair(state: SolveState, relaxation: Relaxation, point: DualPoint, sampler: Sampler) -> Incumbent:
    """Returns the attempt that came nearest to the target."""
    problem, penalty, pool = state.problem, point.penalty, point.pool
    energy, parts = penalty_at(relaxation, point), relaxation.scan.parts
    labels, floor = int(relaxation.target.eligible.sum()), relaxation.bound(point)
    attempts: list[tuple[int, Incumbent]] = []
    # What the exact search will settle, or nothing can, is not worth a long repair.
    tiny = problem.enumerates and relaxation.shortfalls.size(problem.items) <= TINY
    brief = tiny or (point.pressed.any() and state.infeasible)
    for attempt in range(1 if brief else ATTEMPTS):
        ways = max(WAYS, LEAST_WAYS // (labels * problem.shape[1])) * 2**attempt
        if attempt:
            thin = Thinning(ways, point.temperature * TEMPERATURES_A_WIDTH, sampler)
            pool = relaxation.scan(penalty, point.width * WIDENING**attempt, thin)
        pool, choice = rounding.rounded(pool, penalty, point.temperature, sampler, attempt)
        search = Search(pool, choice, energy, ways, sampler, state.expired)
        search.settle(point.temperature)
        state.offer("repair", answer := state.answer_of(pool, penalty, search.best, parts))
        lost = problem.total - search.score
        rounds = max((rounds for gap, rounds in ROUNDS.items() if lost - floor > gap * lost), default=0)
        if rounds and not (brief or state.content or state.expired()):
            search.anneal((lost - floor) / labels / pool.grain, rounds)
            state.offer("repair", answer := state.answer_of(pool, penalty, search.best, parts))
        attempts.append((search.outside, answer))
        if not search.outside or state.content or state.expired():
            break
    return min(attempts, key=lambda each: each[0])[1]


def _search_nearby(state: SolveState, relaxation: Relaxation, start: Incumbent, sampler: Sampler) -> None:
    """Where single moves do not get there, an exact search over the cheapest of them may."""
    assert start.source is not None
    (pool, penalty, choice), problem = start.source, state.problem
    ways = LAST_RESORT_POOL // (4 * int(problem.required.relevant.sum()) * problem.shape[1])
    if ways < 2:
        return
    part, origin = pool.around(choice, worth_keeping(pool, choice, penalty, ways, sampler))
    if 0 < len(part) <= 2 * LAST_RESORT_POOL:
        seconds = min(state.seconds_left, state.time_limit / 6)
        found = exact.solve_pool(part, problem.required, relaxation.scale * pool.grain, NODES, seconds)
        if found.choice is not None:
            chosen = pool.with_options(choice, origin[found.choice])
            state.offer("exact", state.answer_of(pool, penalty, chosen, relaxation.scan.parts))


def _within(pool: Pool, penalty: Floats, reach: float) -> Pool:
    """The options that cost one item no more than `reach`."""
    return pool.subset(
        pool.reduced_costs(penalty)[1] <= reach * (1 if pool.copies is None else pool.copies[pool.unit])
    )


def _finish_exactly(state: SolveState, relaxation: Relaxation, point: DualPoint) -> None:
    """A better answer can only use options whose reduced cost is within the gap, so search just those."""
    problem, penalty, pool = state.problem, point.penalty, point.pool
    floor = relaxation.bound(point)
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
        found = exact.solve_pool(pool, problem.required, scale, NODES, state.seconds_left)
    else:
        found = exact.Exact(pool.best, np.inf if problem.at_fault(pool.tally(pool.best)[0]).any() else 0.0)
    if pool.complete and problem.exact:
        bound = problem.total - pool.total + found.bound
        state.infeasible = bound == reach == np.inf
        if bound < np.inf:
            state.raise_bound(min(bound, floor + reach))
    if found.choice is not None:
        state.offer("exact", state.answer_of(pool, penalty, found.choice, relaxation.scan.parts))
    state.expired()
