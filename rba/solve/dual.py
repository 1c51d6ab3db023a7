"""Find the multipliers: scan the corpus, minimise the smoothed dual over the pool, cool, and scan again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rba.arrays import Bools, Floats
from rba.solve import newton
from rba.solve.pool import Pool
from rba.solve.rows import Rows

MOST_SCANS = 40
MOST_COOLINGS = 40
COOLING = 3.0
TEMPERATURES_A_WIDTH = 8
"""Options further down than the width of the pool are then too unlikely to matter."""
COLD = 2e-4
"""Cooling stops when smoothing costs this fraction of the score lost."""

import os
@dataclass(frozen=True, eq=False)
class Prices:
    """Multipliers, the pool scanned at them, and the temperature that they suit.

    `pressed` marks the rows that were still broken, and rising, if the dual did not converge.
    """

    rows: Rows
    multipliers: Floats
    pool: Pool
    temperature: float
    pressed: Bools

    @property
    def penalty(self) -> Floats:
        return self.rows.penalty(self.multipliers)


def descend(
    scan: Callable[[Floats], Pool],
    rows: Rows,
    start: Floats,
    *,
    width: float,
    radius: Floats | float,
    total: float,
    coldest: float = 0.0,
    most_scans: int = MOST_SCANS,
    watch: Callable[[Prices], bool] = lambda prices: False,
    expired: Callable[[], bool],
) -> Prices:
    """Minimise from `start`. `scan(penalty)` gives pools of this `width`; `total` is the best score.

    A pool is only true near the prices of its scan, so each multiplier may move by its `radius`, which grows
    while it keeps going one way. `watch` sees each scan, and stops the descent by returning True.
    """
    multipliers, radii = start, np.broadcast_to(radius, start.shape).copy()
    warmest = temperature = max(width / TEMPERATURES_A_WIDTH, coldest)
    pushed, promised = np.zeros(len(rows)), None
    for scans in range(most_scans):
        pool = scan(rows.penalty(multipliers))
        prices = Prices(rows, multipliers, pool, temperature, pushed > 0)
        if watch(prices) or expired() or scans == most_scans - 1:
            break
        if promised is not None:
            # The last pool's optimum stands unless this scan brought options that it lacked.
            surprise = newton.evaluate(pool, rows, multipliers, temperature).value + pool.total - promised[0]
            if surprise <= promised[1]:
                break
            temperature = min(temperature * COOLING**2, warmest)

        box = np.maximum(multipliers - radii, 0), multipliers + radii
        promised = None
        for _ in range(MOST_COOLINGS):
            point = newton.minimise(pool, rows, multipliers, box, temperature, 0.2, expired)
            multipliers = point.multipliers
            up = (multipliers >= box[1]) & (point.excess > 1e-6)
            down = (multipliers <= box[0]) & (multipliers > 0) & (point.excess < -1e-6)
            blur = float(point.overall @ pool.reduced_costs(rows.penalty(multipliers))[1])
            lost = total - pool.total + float(point.overall @ pool.loss)
            if os.environ.get("V"): print("T", temperature, len(pool), up.sum(), down.sum(), blur, lost, np.abs(point.excess[multipliers>0]).max(initial=0))
            if up.any() or down.any() or expired():
                break
            if temperature <= coldest or blur <= COLD * lost + 1e-9 * warmest:
                promised = point.value + pool.total, 10 * COLD * lost + blur + 1e-9 * warmest + 1e-13 * abs(total)
                break
            temperature = max(temperature / COOLING, coldest)
        direction = up.astype(int) - down
        radii *= np.where(direction * pushed < 0, 0.5, np.where(direction != 0, 2.0, 1.0))
        pushed = direction
    return prices
