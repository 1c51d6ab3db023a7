"""Prices for another band, from a solution's own: no whole numbers, no repair."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from rba.arrays import Floats
from rba.metrics.band import Band
from rba.metrics.reference import Reference
from rba.solve import dual
from rba.solve.parts import Source, opened
from rba.solve.problem import Problem
from rba.solve.relaxation import POOL_SIZE, Relaxation
from rba.solve.rows import Rows
from rba.solve.run import Run
from rba.solve.scan import scan
from rba.solve.solution import Solution
from rba.structures.base import Structure

MOST_SCANS = 4
"""Few, so that a band that cannot be met leaves moderate prices."""


def refit(
    parts: Structure | Sequence[Source],
    reference: Reference,
    band: Band,
    start: Solution,
    *,
    warmth: float,
    scheduler: str | None = None,
) -> Floats:
    """The penalty under which expected counts meet `band`, at `warmth` times the scale of the scores."""
    with opened(parts, scheduler) as shards:
        problem = Problem(shards, reference, band.constraints)
        relaxation = Relaxation(Run(problem, 0.0, np.inf, None), np.random.default_rng(0))
        width = relaxation.width
        if problem.enumerates:
            width = min(width, relaxation.shortfalls.width(POOL_SIZE / problem.items))
        active = problem.keep > 0
        active[[band.labels.index(fault.label) for fault in start.faults]] = False
        rows = Rows(band, problem.keep, active)
        prices = dual.descend(
            partial(scan, relaxation.parts, band.eligible),
            rows,
            start.multipliers[rows.used],
            width=width,
            radius=width,
            total=problem.total,
            coldest=min(warmth * relaxation.scale, width / dual.TEMPERATURES_A_WIDTH),
            most_scans=MOST_SCANS,
            expired=lambda: False,
        )
    return prices.penalty[:, : problem.own_groups]
