"""Find the multipliers: scan the corpus, minimise the smoothed dual over the pool, cool, and scan again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rba import segments
from rba.arrays import Bools, Floats, Ints
from rba.solve import newton
from rba.solve.pool import Pool
from rba.solve.rows import Rows

MOST_SCANS = 40
MOST_COOLINGS = 60
COOLING = 3.0
WIDENING = 3.0
TEMPERATURES_A_WIDTH = 12
"""Options further down than the width of a pool are then too unlikely to matter."""
COLD = 2e-5
"""Cooling stops when smoothing costs this fraction of the score lost..."""
FINEST_ITEM = 2e-3
"""...or no more than this fraction of an item's slack in every row would."""


@dataclass(frozen=True, eq=False)
class Prices:
    """Multipliers, the pool scanned at them with its width, and the temperature that they suit.

    `pressed` marks the rows that were still broken, and rising, if the dual did not converge.
    """

    rows: Rows
    multipliers: Floats
    pool: Pool
    width: float
    temperature: float
    pressed: Bools

    @property
    def penalty(self) -> Floats:
        return self.rows.penalty(self.multipliers)


@dataclass(frozen=True, eq=False)
class _Cooled:
    """The end of one descent over a pool. `pushed` is +1 or -1 for the rows that the box stopped."""

    multipliers: Floats
    temperature: float
    pushed: Ints
    value: float
    tolerance: float


def descend(
    scan: Callable[[Floats, float], Pool],
    rows: Rows,
    start: Floats,
    *,
    width: float,
    radius: Floats | float,
    total: float,
    widen_below: int = 0,
    coldest: float = 0.0,
    most_scans: int = MOST_SCANS,
    watch: Callable[[Prices], bool] = lambda prices: False,
    expired: Callable[[], bool],
) -> Prices:
    """Minimise from `start`, over the pools that `scan(penalty, width)` gives. `total` is the best score.

    A pool is only true near the prices of its scan, so this is a trust-region method. Each multiplier may
    move by its `radius`, which grows while it keeps going one way. A step that the next scan shows to be
    uphill is taken back. Pools of fewer than `widen_below` options widen to follow the steps. `watch` sees
    each scan, and stops the descent by returning True.
    """
    radii = np.broadcast_to(radius, start.shape).copy()
    last = _Cooled(
        start, max(width / TEMPERATURES_A_WIDTH, coldest), np.zeros(len(rows), dtype=int), -np.inf, 0
    )
    centre = None
    for scans in range(1, most_scans + 1):
        at, temperature = last.multipliers, last.temperature
        prices = Prices(rows, at, scan(rows.penalty(at), width), width, temperature, last.pushed > 0)
        if watch(prices) or expired() or scans == most_scans:
            break
        value = _value(prices, temperature)
        # The last pool's optimum stands unless this scan brought options that it lacked.
        if not last.pushed.any() and value <= last.value + last.tolerance:
            break
        small = len(prices.pool) < widen_below
        if centre is not None and value > _value(centre, temperature) + last.tolerance:
            radii = np.minimum(radii, np.maximum(np.abs(at - centre.multipliers) / 3, temperature))
            if small:
                width *= WIDENING
                centre = replace(centre, pool=scan(centre.penalty, width), width=width)
        else:
            centre = prices
            width *= WIDENING if small and radii[last.pushed != 0].max(initial=0) > WIDENING * width else 1
        at, warmest = centre.multipliers, max(centre.width / TEMPERATURES_A_WIDTH, coldest)
        temperatures = min(temperature * COOLING**3, warmest), coldest, warmest
        cooled = _cool(
            centre.pool, rows, at, (np.maximum(at - radii, 0), at + radii), temperatures, total, expired
        )
        radii *= np.where(cooled.pushed * last.pushed < 0, 0.5, np.where(cooled.pushed != 0, 2.0, 1.0))
        last = cooled
    return prices


def _value(prices: Prices, temperature: float) -> float:
    return (
        newton.evaluate(prices.pool, prices.rows, prices.multipliers, temperature).value + prices.pool.total
    )


def _cool(
    pool: Pool,
    rows: Rows,
    multipliers: Floats,
    box: tuple[Floats, Floats],
    temperatures: tuple[float, float, float],
    total: float,
    expired: Callable[[], bool],
) -> _Cooled:
    """Minimise at falling temperatures, over ever fewer options, until it is cold or the box stops it."""
    temperature, coldest, warmest = temperatures
    work, inner, warmer = pool, box, None
    for _ in range(MOST_COOLINGS):
        items = 0.5 if temperature > max(warmest / COOLING**2, coldest) else 0.05
        point = newton.minimise(work, rows, multipliers, inner, temperature, items, expired)
        multipliers = point.multipliers
        cost = work.reduced_costs(rows.penalty(multipliers))[1]
        blur, lost = float(point.overall @ cost), total - work.total + float(point.overall @ work.loss)
        enough = COLD * lost + FINEST_ITEM * multipliers.sum() + 1e-6 * warmest
        tolerance = 3 * enough + blur + 1e-13 * abs(total)
        cooled = _Cooled(multipliers, temperature, _pushed(point, box), point.value + work.total, tolerance)
        if cooled.pushed.any() or expired():
            break
        if _pushed(point, inner).any():
            work, inner = pool, box
            continue
        if temperature <= coldest or (blur <= enough and items < 0.5):
            break
        reach = TEMPERATURES_A_WIDTH * temperature
        temperature = max(temperature / COOLING, coldest)
        if np.count_nonzero(cost <= reach) < 0.8 * len(cost):
            work = work.around(segments.first_maximum(-cost, work.unit, len(work.best)), cost <= reach)[0]
            inner = (
                np.maximum(inner[0], multipliers - reach / 2),
                np.minimum(inner[1], multipliers + reach / 2),
            )
        # Where items tie, the optimum moves in proportion to the temperature.
        drift = 0 if warmer is None else (multipliers - warmer) / COOLING
        warmer, multipliers = multipliers, np.clip(multipliers + drift, *inner)
    return cooled


def _pushed(point: newton.Point, box: tuple[Floats, Floats]) -> Ints:
    at = point.multipliers
    up, down = (at >= box[1]) & (point.excess > 1e-6), (at <= box[0]) & (at > 0) & (point.excess < -1e-6)
    return up.astype(int) - down
