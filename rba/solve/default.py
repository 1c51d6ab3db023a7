"""The default solver: the dual, then rounding and repair, then an exact search if little is left in doubt."""

from __future__ import annotations

import numpy as np

from rba.solve import exact, rounding
from rba.solve.dice import Dice
from rba.solve.dual import TEMPERATURES_A_WIDTH, WIDENING, Prices
from rba.solve.energy import Energy
from rba.solve.lattice import Lattice
from rba.solve.pool import Pool
from rba.solve.relaxation import Relaxation
from rba.solve.repair import Search
from rba.solve.run import Run
from rba.solve.scan import scan
from rba.solve.ties import fewest_changes

ATTEMPTS = 4
WAYS = 12
"""The first attempt keeps this many ways into and out of each cell, or `LEAST_WAYS` in all."""
LEAST_WAYS = 2000
ROUNDS = {0.001: 100, 0.01: 200, 0.15: 900}
"""The rounds of annealing, once the gap to the bound exceeds each fraction of the score lost."""
SMALL_POOL = 300
"""Up to this many options in doubt, the integer program is quick."""
LAST_RESORT_POOL = 5000
NODES = 300


def solve_default(run: Run, relaxation: Relaxation, prices: Prices, dice: Dice) -> None:
    _repair(run, relaxation, prices, dice)
    if (
        relaxation.proof is not None
        and run.problem.enumerates
        and not (run.optimal or run.infeasible or run.expired())
    ):
        _finish_exactly(run, relaxation, relaxation.proof)
    if run.best.source is not None and not (run.best.faults or run.expired()):
        pool, penalty, choice = run.best.source
        lattice = Lattice(run.problem.band, prices.rows.keep, run.problem.band.eligible)
        gentler = fewest_changes(pool, choice, prices.rows, lattice, dice, run.expired)
        if gentler is not choice:
            answer = run.answer_of(pool, penalty, gentler, relaxation.parts)
            run.best = run.best if answer.faults else answer


def _repair(run: Run, relaxation: Relaxation, prices: Prices, dice: Dice) -> None:
    problem, penalty, pool = run.problem, prices.penalty, prices.pool
    lattice = Lattice(problem.band, prices.rows.keep, problem.band.eligible & ~relaxation.given_up)
    energy = Energy(lattice, prices.rows, prices.multipliers)
    labels, floor = int(lattice.constrained.sum()), relaxation.bound(prices)
    for attempt in range(ATTEMPTS):
        ways = max(WAYS, LEAST_WAYS // (labels * problem.shape[1])) * 2**attempt
        if attempt:
            width, tied = prices.width * WIDENING**attempt, prices.temperature * TEMPERATURES_A_WIDTH
            pool = scan(relaxation.parts, problem.band.eligible, penalty, width, thin=(ways, tied, dice))
        choice = rounding.sample(pool, penalty, prices.temperature, dice)
        search = Search(pool, choice, energy, ways, dice, run.expired)
        search.settle(prices.temperature)
        run.offer_choice("repair", pool, penalty, search.best, relaxation.parts)
        lost = problem.total - search.score
        rounds = max((rounds for gap, rounds in ROUNDS.items() if lost - floor > gap * lost), default=0)
        if rounds and not run.expired():
            search.anneal((lost - floor) / labels, rounds)
            run.offer_choice("repair", pool, penalty, search.best, relaxation.parts)
        if not search.outside or run.expired():
            return


def _finish_exactly(run: Run, relaxation: Relaxation, prices: Prices) -> None:
    """A better answer can only use options whose reduced cost is within the gap, so search just those."""
    problem, penalty, pool = run.problem, prices.penalty, prices.pool
    floor = relaxation.bound(prices)
    if run.best.faults:
        if relaxation.shortfalls.size(problem.items) > LAST_RESORT_POOL:
            return
        reach, scale = np.inf, relaxation.scale
    else:
        scale = run.best.score_lost - floor
        reach = scale * (1 + 1e-6) + problem.rounding
        pool = _within(pool, prices, reach)
        if len(pool) > SMALL_POOL or scale <= 0:
            return
    if reach > prices.width:
        pool = scan(relaxation.parts, problem.band.eligible, penalty, reach)
        if len(pool) > LAST_RESORT_POOL:
            return
    if len(pool):
        found = exact.solve_pool(pool, problem.band, problem.keep, scale, NODES, run.time_limit - run.seconds)
    else:
        found = exact.Exact(pool.best, np.inf if problem.at_fault(pool.tally(pool.best)[0]).any() else 0.0)
    if pool.complete and problem.exact:
        bound = problem.total - pool.total + found.bound
        run.infeasible = bound == reach == np.inf
        if bound < np.inf:
            run.raise_bound(min(bound, floor + reach))
    if found.choice is not None:
        run.offer_choice("exact", pool, penalty, found.choice, relaxation.parts)
    run.expired()


def _within(pool: Pool, prices: Prices, reach: float) -> Pool:
    return pool.subset(pool.reduced_costs(prices.penalty)[1] <= reach)
