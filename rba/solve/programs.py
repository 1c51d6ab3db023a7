"""The small integer and linear programs, by the HiGHS that comes with SciPy."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rba.constraints.columns import Columns
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Rows
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats
from rba.core.decisions import NONE
from rba.solve.pool import Pool
from rba.solve.problem import Problem
from rba.structures.items import Items

SLACK = 1e-5
"""Taken off the bound for the tolerances of HiGHS, in units of the objective's scale."""

MOST_OPTIONS = 30_000

OPTIMAL, INFEASIBLE = 0, 2
_ONE_AT_A_TIME = threading.Lock()


def solve_pool(pool: Pool, required: ConstraintSet, scale: float, nodes: int | None, seconds: float) -> Found:
    """The best choice in a pool, and a bound on its loss.

        minimise  loss @ x   subject to  one option a unit,  matrix @ counts(x) <= limit,  x in {0, 1}

    `scale` is the size of the differences in loss that matter. A limit on nodes keeps runs repeatable.
    """
    size, units = len(pool), len(pool.best)
    picked = sparse.csr_array((np.ones(size), (pool.unit, np.arange(size))), (units, size))
    children = pool.children
    picked -= sparse.csr_array((np.ones(len(children)), (children, pool.parent[children])), picked.shape)
    once = (pool.parent == NONE).astype(float)

    # A rare label has a switch: off, it stays rare; on, it meets its limits.
    optional = required.eligible & (required.keep == 0)
    rows = required.rows(required.eligible, optional)
    usage, room = rows.matrix @ pool.counts.T / pool.grain, rows.room(pool.fixed) / pool.grain
    most: Floats = np.maximum(usage.maximum(0).sum(axis=1) + rows.lean.clip(0) / pool.grain - room, 0)
    caps, waived = rows.key["kind"] == "rare", required.optional(rows)
    switched = np.flatnonzero(caps | waived)
    column, count = (np.cumsum(optional) - 1)[rows.label[switched]], int(optional.sum())
    switches = sparse.csr_array(
        (np.where(caps, -most, most)[switched], (switched, column)), (len(rows), count)
    )
    found = integer_program(
        np.append(pool.loss / scale, np.zeros(count + rows.centres)),
        sparse.block_array([[picked, None, None], [usage, switches, rows.leans / pool.grain]]),
        (
            np.append(once, np.full(len(rows), -np.inf)),
            np.append(once, room + np.where(waived, most, 0) + 1e-9),
        ),
        (0, 1),
        whole=np.repeat([1, 0], [size + count, rows.centres]),
        nodes=nodes,
        seconds=seconds,
    )
    choice = None if found.x is None else segments.first_maximum(found.x[:size], pool.unit, units)
    return Found(choice, (found.bound - SLACK) * scale)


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
        pools = problem.parts.map(partial(_allowed, problem.columns, problem.required.relevant, most))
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


def _allowed(columns: Columns, relevant: Bools, most: float, items: Items) -> Pool | None:
    if not items.structure.item_arrays():
        return None
    bare = Items(items.structure.indifferent(), believed=items.believed)
    copies = bare.copies
    if len(copies.first) * len(relevant) > most:
        return None
    options = bare.take(copies.first).near(np.zeros((len(relevant), columns.width)), columns, np.inf)
    return Pool.of(options, relevant, columns.width, np.bincount(copies.kind, items.weight).astype(float))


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
