"""The small integer and linear programs, by the HiGHS that comes with SciPy."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Rows
from rba.constraints.scope import Columns
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats
from rba.core.decisions import NONE
from rba.solve.pool import Pool
from rba.solve.problem import Problem
from rba.structures.items import Items

SLACK = 1e-5
"""Taken off the bound for the tolerances of HiGHS, in units of the objective's scale."""

MOST_OPTIONS = 30_000
TOTALS_NODES = 1000
SLOPES = np.outer([-1, 1], 0.03 * 2.0 ** np.arange(8)).ravel()
"""Of the tangents to the cost of a cell's total, in units of the scores' scale."""

OPTIMAL, INFEASIBLE = 0, 2
_ONE_AT_A_TIME = threading.Lock()


def solve_pool(pool: Pool, required: ConstraintSet, scale: float, nodes: int | None, seconds: float) -> Found:
    """The best choice in a pool, and a bound on its loss.

        minimise  loss @ x   subject to  one option a unit,  matrix @ counts(x) <= limit,  x in {0, 1}

    `scale` is the size of the differences in loss that matter. A limit on nodes keeps runs repeatable.
    """
    matrix, sides, switches = _constraints(pool, required, np.ones(len(pool.best)), pool.grain)
    variables = np.arange(matrix.shape[1])
    cost, whole = np.pad(pool.loss / scale, (0, len(variables) - len(pool))), variables < len(pool) + switches
    found = integer_program(cost, matrix, sides, (0, 1), whole=whole, nodes=nodes, seconds=seconds)
    choice = (
        None if found.x is None else segments.first_maximum(found.x[: len(pool)], pool.unit, len(pool.best))
    )
    return Found(choice, (found.bound - SLACK) * scale)


def _constraints(
    pool: Pool, required: ConstraintSet, items: Floats, grain: float
) -> tuple[sparse.csr_array, tuple[Floats, Floats], int]:
    """A matrix and its sides, over the options, some switches and the centres; and the number of switches.

    The options of unit u add up to `items[u]`. A rare label has a switch: off, it stays rare; on, it meets
    its limits.
    """
    size, children = len(pool), pool.children
    picked = sparse.csr_array((np.ones(size), (pool.unit, np.arange(size))), (len(items), size))
    picked -= sparse.csr_array((np.ones(len(children)), (children, pool.parent[children])), picked.shape)
    once = items * (pool.parent == NONE)

    optional = required.eligible & (required.keep == 0)
    rows = required.rows(required.eligible, optional)
    usage, room = rows.matrix @ pool.counts.T / grain, rows.room(pool.fixed) / grain
    most: Floats = np.maximum(usage.maximum(0).sum(axis=1) + rows.lean.clip(0) / grain - room, 0)
    caps, waived = rows.key["kind"] == "rare", required.optional(rows)
    switched = np.flatnonzero(caps | waived)
    column, count = (np.cumsum(optional) - 1)[rows.label[switched]], int(optional.sum())
    switches = sparse.csr_array(
        (np.where(caps, -most, most)[switched], (switched, column)), (len(rows), count)
    )
    usage = usage @ sparse.diags_array(1 / items[pool.unit])
    matrix = sparse.block_array([[picked, None, None], [usage, switches, rows.leans / grain]], format="csr")
    sides = (
        np.append(once, np.full(len(rows), -np.inf)),
        np.append(once, room + np.where(waived, most, 0) + 1e-9),
    )
    return matrix, sides, count


@dataclass(frozen=True, eq=False)
class Feasibility:
    """Whether any answer meets some rows, whatever it loses.

        minimise  sum of slacks   subject to  one option a unit,  matrix @ counts(x) - slacks <= limit

    Without their scores most items are alike, so this linear program is tiny where the dual would run for
    long. `pool` has every allowed option of each kind of item, and no losses.
    """

    pool: Pool

    @staticmethod
    def of(problem: Problem) -> Feasibility | None:
        """None if the items are of too many kinds, or cannot be listed."""
        if not problem.enumerates:
            return None
        most = MOST_OPTIONS / len(problem.parts)
        few = problem.own_shortfalls.size(problem.items) <= MOST_OPTIONS / 3
        pools = problem.parts.map(partial(_allowed, problem.columns, problem.required.relevant, most, few))
        found = [pool for pool in pools if pool is not None]
        return Feasibility(Pool.joined(found)) if len(found) == len(pools) else None

    def refutes(self, rows: Rows) -> bool:
        """Whether the program's multipliers prove, in our own arithmetic, that no answer meets the rows."""
        multipliers = self._solved(rows, np.ones(len(rows)))[1]
        least = -self.pool.reduced_costs(rows.penalty(multipliers))[0] - rows.allowance(multipliers)
        return bool(least > 1e-9 * (self.pool.counts.sum() + self.pool.fixed.sum()))

    def short(self, rows: Rows, soft: Bools) -> Floats:
        """By how many items each row is missed, when the `soft` ones give way before any other does."""
        return self._solved(rows, np.where(soft, 1.0, 1e3))[0]

    def whole_totals(
        self, required: ConstraintSet, near: Floats, price: Floats, step: Floats, seconds: float
    ) -> Found:
        """Totals in multiples of `step` that meet the requirements, at about the least cost.

        The dual's solution `near` is in fractions. Moving a cell from there to t is taken to cost
        `t log(t / near) - (1 + price) t`, as it does where the scores differ by Gumbel noise.
        """
        pool, cells = self.pool, np.flatnonzero(self.pool.counts.sum(axis=0))
        assert pool.weight is not None
        grain, step, each = float(step.mean()), step[cells], sparse.eye_array(len(cells))
        own, sides, switches = _constraints(pool, required, pool.weight / grain, grain)
        counted = pool.counts[:, cells].T @ sparse.diags_array(grain / pool.weight[pool.unit]) / step[:, None]
        counted = sparse.csr_array(counted)
        counted.resize(len(cells), own.shape[1])
        # Then come each cell's total, and a height above the tangents of its cost.
        tangents = [sparse.kron(column[:, None], each) for column in (SLOPES, -np.ones(len(SLOPES)))]
        matrix = sparse.block_array([[own, None, None], [-counted, each, None], [None, *tangents]])
        fixed, limits = pool.fixed[cells] / step, np.outer(np.expm1(SLOPES), near[cells] / step + 0.5).ravel()
        sizes = [len(pool), switches, own.shape[1] - len(pool) - switches, len(cells), len(cells)]
        found = integer_program(
            np.concatenate([np.zeros(own.shape[1]), -price[cells] * step / grain, step / grain]),
            matrix,
            (np.concatenate([sides[0], fixed, limits - np.inf]), np.concatenate([sides[1], fixed, limits])),
            (0, np.repeat([np.inf, 1, 1, np.inf, np.inf], sizes)),
            whole=np.repeat([0, 1, 0, 1, 0], sizes),
            nodes=TOTALS_NODES,
            seconds=seconds,
            gap=0.05,
        )
        if found.x is None:
            return found
        totals = pool.fixed.copy()
        totals[cells] = np.rint(found.x[own.shape[1] :][: len(cells)]) * step
        return Found(totals.reshape(required.shape), -np.inf)

    def _solved(self, rows: Rows, price: Floats) -> tuple[Floats, Floats]:
        pool, size = self.pool, len(self.pool)
        assert pool.weight is not None
        usage = rows.matrix @ pool.counts.T @ sparse.diags_array(1 / pool.weight[pool.unit])
        picked = sparse.csr_array(
            (np.ones(size), (pool.unit, np.arange(size))), (len(pool.best), size + rows.centres + len(rows))
        )
        x, multipliers = linear_program(
            np.append(np.zeros(size + rows.centres), price),
            (sparse.hstack([usage, rows.leans, -sparse.eye_array(len(rows))]), rows.room(pool.fixed)),
            exactly=(picked, pool.weight),
        )
        return x[size + rows.centres :], multipliers


def _allowed(columns: Columns, relevant: Bools, most: float, few: bool, items: Items) -> Pool | None:
    """Items whose copies cannot be merged are listed one by one, if they are `few`."""
    weight = np.ones(len(items)) if items.weight is None else items.weight
    if items.structure.item_arrays():
        items = Items(items.structure.indifferent(), believed=items.believed)
        items, weight = items.take(items.copies.first), np.bincount(items.copies.kind, weight).astype(float)
        few = len(items) * len(relevant) <= most
    if not few:
        return None
    options = items.near(np.zeros((len(relevant), columns.width)), columns, np.inf)
    pool = Pool.of(options, relevant, columns.width, weight)
    return replace(pool, loss=0 * pool.loss) if pool.complete and not len(pool.children) else None


@dataclass(frozen=True, eq=False)
class Found:
    """The best point found, and a lower bound on the cost of any feasible one: infinite if there is none."""

    x: Array | None
    bound: float


def integer_program(
    cost: Floats,
    matrix: Any,
    sides: tuple[Array | float, Array | float],
    bounds: tuple[Array | float, Array | float],
    *,
    whole: Array | int = 1,
    nodes: int | None,
    seconds: float,
    gap: float = 0.0,
) -> Found:
    """Minimise `cost @ x` with `matrix @ x` within `sides`, x within `bounds`, and its `whole` entries
    integers. It may stop within the fraction `gap` of the bound.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    with _muted():
        result = milp(
            cost,
            constraints=LinearConstraint(matrix, *sides),
            integrality=whole,
            bounds=Bounds(*bounds),
            # Its presolve has called a point optimal that was not, and our proofs rest on its word.
            options={
                "node_limit": nodes,
                "time_limit": max(seconds, 0.01),
                "mip_rel_gap": gap,
                "presolve": False,
            },
        )
    # SciPy also reports a model that HiGHS refuses as status 2.
    if result.status == INFEASIBLE and "infeasible" in result.message.lower():
        return Found(None, np.inf)
    proved = result.status == OPTIMAL and (not gap or result.mip_dual_bound is None)
    bound = None if result.x is None else result.fun if proved else result.mip_dual_bound
    return Found(result.x, -np.inf if bound is None else bound)


def linear_program(
    cost: Floats, most: tuple[Any, Any] = (None, ()), *, exactly: tuple[Any, Floats]
) -> tuple[Floats, Floats]:
    """Minimise `cost @ x` over x >= 0, given each kind of row as (matrix, right side). Returns x and the
    multipliers of the rows of `most`, or zeros if HiGHS fails.
    """
    from scipy.optimize import linprog

    with _muted():
        result = linprog(cost, most[0], most[1] if len(most[1]) else None, *exactly)
    if result.status != OPTIMAL:
        return np.zeros(len(cost)), np.zeros(len(most[1]))
    return result.x, np.maximum(-result.ineqlin.marginals, 0)


@contextmanager
def _muted() -> Iterator[None]:
    """HiGHS prints some debugging lines from C whatever its options say, and they would land in our JSON."""
    with _ONE_AT_A_TIME:
        sys.stdout.flush()
        kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
        try:
            os.dup2(nowhere, 1)
            yield
        finally:
            ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
            os.dup2(kept, 1)
            os.close(kept)
            os.close(nowhere)
