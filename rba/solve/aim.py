"""Aim a rule inside its limits: minimise the smoothed dual of stricter rows, near a solution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Rows
from rba.core.arrays import Floats
from rba.solve.dual import COOLING, TEMPERATURES_A_WIDTH, minimise
from rba.solve.problem import Problem
from rba.solve.relaxation import POOL_SIZE, Relaxation
from rba.solve.solver import Solution
from rba.solve.strategy import SolveState

DECODER_SCANS = 3
"""A decoder shows only some of the outputs near each penalty. One scan shows all of another structure's."""

NOISE_ERRORS = 3
"""How many standard errors of the noise a count is kept from its guard."""

FROM_NOTHING = 4
"""A solve that failed leaves runaway multipliers. The fit then starts from 0, with this much more reach."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A penalty in the layout of the problem's totals, and the temperature of the noise that goes with it."""

    penalty: Floats
    temperature: float = 0.0


def aim(
    problem: Problem,
    target: ConstraintSet,
    start: Solution,
    *,
    reach: float,
    warmth: float,
    coolings: int = 0,
) -> Fit:
    """The penalty that brings expected totals nearest to `target`, with no multiplier moved beyond `reach`.

    With capped multipliers `target` is a soft constraint, so it may be infeasible. `reach` and `warmth`, the
    temperature, are in units of the scores' scale. Noise of the temperature reached gives those totals on
    average.
    """
    if (known := start.scanned) is not None:
        pool_at, scans, width, scale = (lambda penalty: known.pool), 1, known.width, known.scale
    else:
        relaxation = Relaxation(SolveState(problem, 0.0, np.inf, None), np.random.default_rng(0))
        width, scans, scale = relaxation.width, DECODER_SCANS, relaxation.scale
        if problem.enumerates:
            width, scans = min(width, relaxation.shortfalls.width(POOL_SIZE / problem.units)), 1
        pool_at = partial(relaxation.scan, width=width)
    active = target.keep > 0
    if start.feasible:
        # A rare label that the answer has made common is held to its rows as well.
        active |= target.eligible & (target.scope.predicted(start.totals) > 2 * target.scope.min_predicted)
    rows = target.rows(active, target.eligible & ~active if coolings else None)
    if coolings:
        rows = rows.inside(_room_for_noise(problem, rows))
    at = rows.carried(start.multipliers if start.feasible else None)
    radius = min(reach * scale * (1 if start.feasible else FROM_NOTHING), width)
    box, temperature = (
        (np.maximum(at - radius, 0), at + radius),
        min(warmth * scale, width / TEMPERATURES_A_WIDTH),
    )
    temperatures = temperature / COOLING ** np.arange(1 + coolings)
    for _ in range(scans):
        pool = pool_at(rows.penalty(at))
        for each in temperatures.tolist():
            at = minimise(pool, rows, at, box, each, 0.1 * pool.grain, lambda: False).multipliers
    return Fit(rows.penalty(at), float(temperatures[-1]))


def _room_for_noise(problem: Problem, rows: Rows) -> Floats:
    """For the guards' rows, and never past the model's own counts, which meet them."""
    guard = np.isin(rows.key["kind"], ["keep", "growth", "rare"])
    return np.asarray(
        guard * np.clip(-0.8 * rows.excess(problem.before), 0, NOISE_ERRORS * abs(rows.limit) ** 0.5)
    )
