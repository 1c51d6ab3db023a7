"""A lower bound on score lost, by column generation with OR-Tools' GLOP.

For multipliers y >= 0 on the rows `matrix @ counts <= limit`, every feasible answer loses at least

    L(y) = sum over items of min over outputs (lost + y @ matrix @ counts) - y @ limit.

Each limit on rates has a free centre from 0 to 1, which joins the counts as if it were one more item.

The linear program only proposes y. L(y) comes from pricing every output, so it is valid whatever the linear
program's tolerances, and whenever time runs out.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from ortools.linear_solver.python import model_builder_helper as linear
from scipy import sparse

from rba.check.instance import Instance
from rba.check.rules import Rules
from rba.check.space import incidence
from rba.core.arrays import Floats, Ints

BLOCKS_PER_ROW = 10
"""Items are pooled into blocks, so the linear program grows with the constraints and not with the corpus."""

CONVERGED = 1e-6
ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Bound:
    """`value` is infinite if no answer is feasible. `penalty` holds the prices that prove it."""

    value: float
    penalty: Floats
    timed_out: bool = False


@dataclass(frozen=True, eq=False)
class _Columns:
    """Column k is an output for each item of `block[k]`: it loses `lost[k]` and counts `counts[:, k]`."""

    block: Ints
    lost: Floats
    counts: sparse.csc_array

    def __getitem__(self, kept: Ints) -> _Columns:
        return _Columns(self.block[kept], self.lost[kept], self.counts[:, kept])

    def __add__(self, other: _Columns) -> _Columns:
        counts = sparse.hstack([self.counts, other.counts], format="csc")
        return _Columns(np.r_[self.block, other.block], np.r_[self.lost, other.lost], counts)

    def cost(self, prices: Floats) -> Floats:
        return self.lost + self.counts.T @ prices


def lagrangian_bound(problem: Instance, rules: Rules, *, enough: float, deadline: float) -> Bound:
    """Maximise L(y) in a box that moves with the best y, until it converges or reaches `enough`."""
    matrix, limit = rules.relaxation()
    best: Floats = np.zeros(len(limit))
    radius = problem.scale / 4
    size = math.ceil(problem.items / (BLOCKS_PER_ROW * max(len(limit), 40)))
    current = pool = _price(problem, matrix.T @ best, size)
    value, timed_out = 0.0, False

    while value < enough:
        step = _propose(pool, current, matrix, limit, best, radius, deadline)
        if step is None:
            timed_out = time.monotonic() >= deadline
            break
        trial, promised = step
        at_edge = abs(trial - best).max() > 0.99 * radius
        if promised <= 1e-9 * radius + (0 if at_edge else CONVERGED * value):
            break
        prices = matrix.T @ trial
        fresh = _price(problem, prices, size)
        gain = _value(fresh, matrix, limit, trial) - value

        known = np.full(len(fresh.block), np.inf)
        np.minimum.at(known, pool.block, pool.cost(prices))
        new = np.flatnonzero(fresh.cost(prices) < known - 1e-9 * radius)
        pool += fresh[new]
        if gain > 0:
            best, current, value = trial, fresh, value + gain
        elif not len(new):
            break
        if at_edge and gain > 0.8 * promised:
            # Only a bound that keeps its slope can grow without end.
            blind = _price(problem, prices, size, blind=True)
            if _value(blind, matrix, limit, trial) > 0:
                return Bound(np.inf, _penalty(problem, prices))
            radius *= 2
        elif gain < -promised:
            radius /= 2
    return Bound(value, _penalty(problem, matrix.T @ best), timed_out)


def _penalty(problem: Instance, prices: Floats) -> Floats:
    """The prices of the totals. Those of the centres come after them."""
    return prices[: problem.before.size].reshape(problem.before.shape)


def _price(problem: Instance, prices: Floats, size: int, *, blind: bool = False) -> _Columns:
    """The cheapest column of each block of `size` items. `blind` heeds only the scores that forbid."""
    cells, first = problem.before.size, math.ceil(problem.items / size)
    blocks, raised = first + len(prices) - cells, np.flatnonzero(prices[cells:] < 0)
    lost = np.zeros(blocks)
    counts = incidence(cells + raised, first + raised, (len(prices), blocks)).astype(np.float64)
    for run, space in problem:
        picks = (space.blind() if blind else space).best(_penalty(problem, prices))
        block = (run.first + np.arange(len(picks.score))) // size
        if not blind:
            lost += np.bincount(block, run.lost(picks.score), blocks)
        counts += sparse.csc_array((picks.amount, (picks.cell, block[picks.item])), shape=counts.shape)
    return _Columns(np.arange(blocks), lost, counts)


def _value(columns: _Columns, matrix: sparse.csr_array, limit: Floats, multipliers: Floats) -> float:
    """L(y), less an allowance for the rounding in it."""
    counts, lost = columns.counts.sum(axis=1), columns.lost.sum()
    size = lost + multipliers @ (abs(matrix) @ counts + abs(limit))
    return float(lost + multipliers @ (matrix @ counts - limit) - ROUNDING * size)


def _propose(
    pool: _Columns,
    current: _Columns,
    matrix: sparse.csr_array,
    limit: Floats,
    best: Floats,
    radius: float,
    deadline: float,
) -> tuple[Floats, float] | None:
    """The best multipliers within `radius` of `best` if the pool were all there is, and their gain.

    The program swaps `current` columns for others, and buys each row's excess at the box's edge. Costs are
    in units of the radius, so GLOP sees the same numbers at any scale of the scores.
    """
    prices = matrix.T @ best
    change = pool.counts - current.counts[:, pool.block]
    regret = np.maximum(pool.cost(prices) - current.cost(prices)[pool.block], 0) / radius
    reach = abs(matrix @ change).sum(axis=0)
    # A column that no multipliers in the box can favour is left out.
    useful = np.flatnonzero(regret < reach)
    contested, row = np.unique(pool.block[useful], return_inverse=True)

    # The counts' changes are variables too, so that a swap touches its own cells and not all their rows.
    (rows, cells), swaps = matrix.shape, len(useful)
    identity = sparse.eye_array(rows)
    once = incidence(row, np.arange(swaps), (len(contested), swaps))
    program = sparse.block_array(
        [
            [None, -identity, identity, matrix],
            [change[:, useful], None, None, -sparse.eye_array(cells)],
            [once, None, None, None],
        ]
    )
    room = limit - matrix @ current.counts.sum(axis=1)
    model: Any = linear.ModelBuilderHelper()  # Its stubs mistype NumPy arrays.
    model.fill_model_from_sparse_data(
        np.r_[np.zeros(swaps + 2 * rows), np.full(cells, -np.inf)],
        np.r_[np.ones(swaps), np.full(2 * rows + cells, np.inf)],
        np.r_[regret[useful], np.ones(rows), np.minimum(best / radius, 1), np.zeros(cells)],
        np.r_[room, np.zeros(cells), np.full(len(contested), -np.inf)],
        np.r_[room, np.zeros(cells), np.ones(len(contested))],
        sparse.csr_matrix(program, dtype=np.float64),
    )
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        return None
    solver = linear.ModelSolverHelper("glop")
    solver.set_solver_specific_parameters("use_dual_simplex: true")
    solver.set_time_limit_in_seconds(min(seconds, 1e6))
    solver.solve(model)
    if solver.status() != linear.SolveStatus.OPTIMAL:
        return None
    # Minimising, a row's dual value is minus its multiplier.
    move = -np.clip(solver.dual_values()[:rows], -1, 1) * radius
    return np.maximum(best + move, 0), solver.objective_value() * radius
