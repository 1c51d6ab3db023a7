"""Find the multipliers, by minimising the smoothed Lagrangian dual at falling temperatures T.

    minimise  sum over items of T logsumexp((score - multipliers @ matrix @ counts) / T) + multipliers @ limit

`descend` scans the corpus, cools over the pool, and scans again. `minimise` takes damped Newton steps at one
temperature, within a box.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from rba.constraints.rows import Rows
from rba.core import segments
from rba.core.arrays import Bools, Floats, Ints
from rba.solve.pool import Pool

Matrix: TypeAlias = Any
"""A dense or a sparse array."""

MOST_SCANS = 40
MOST_COOLINGS = 60
COOLING = 3.0
WIDENING = 3.0
TEMPERATURES_A_WIDTH = 12
"""Options further down than the width of a pool are then too unlikely to matter."""
KEPT_IN_COOLING = 7
"""The next temperature works on the options within this many of the last one, or more for copies."""
COLD = 2e-5
"""Cooling stops when smoothing costs this fraction of the score lost..."""
FINEST_ITEM = 2e-2
"""...or no more than this fraction of an item's slack in every row would."""

MOST_STEPS = 25
SETTLED = 0.1
"""A Newton step is the last if it gains under this part of the tolerance x the temperature, for each row."""
NEGLIGIBLE = 2e-2
"""Less likely options are left out of the Hessian, which only steers."""
SMALL, LARGEST_DENSE = 400, 1000
"""A Newton system is solved as a dense one if it is small, or neither sparse nor large."""


@dataclass(frozen=True, eq=False)
class DualPoint:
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


@dataclass(frozen=True, eq=False)
class Dual:
    """The problem: `scan(penalty, width)` gives the options near the best, and `total` is the best score."""

    scan: Callable[[Floats, float], Pool]
    rows: Rows
    total: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Schedule:
    """How to descend.

    width: of the first scan. Pools of fewer than `widen_below` options widen to follow the steps.
    radius: how far each multiplier may move in the first step.
    coldest: the lowest temperature.
    resumed: the end of a descent over nearly the same rows, whose pool this one starts from.
    watch: sees each scan, and stops the descent by returning True.
    """

    width: float
    radius: Floats | float
    expired: Callable[[], bool]
    widen_below: int = 0
    coldest: float = 0.0
    resumed: DualPoint | None = None
    most_scans: int = MOST_SCANS
    watch: Callable[[DualPoint], bool] = lambda point: False


def descend(dual: Dual, start: Floats, schedule: Schedule) -> DualPoint:
    """Minimise the dual from the multipliers `start`.

    A pool is only true near the penalty of its scan, so this is a trust-region method. A multiplier's radius
    grows while it keeps going one way, and a step that the next scan shows to be uphill is taken back.
    """
    scan, rows, total = dual.scan, dual.rows, dual.total
    width, coldest, expired = schedule.width, schedule.coldest, schedule.expired
    radii = np.broadcast_to(schedule.radius, start.shape).copy()
    known = schedule.resumed
    # The first descent starts three coolings above this, so a resumed one spares the two warmest.
    warm = width / TEMPERATURES_A_WIDTH / (COOLING**5 if known else 1)
    last, centre = _Cooled(start, max(warm, coldest), np.zeros(len(rows), dtype=int), -np.inf, 0), None
    for scans in range(1, schedule.most_scans + 1):
        at, temperature = last.multipliers, last.temperature
        pool = known.pool if known and scans == 1 else scan(rows.penalty(at), width)
        point = DualPoint(rows, at, pool, width, temperature, last.pushed > 0)
        if schedule.watch(point) or expired() or scans == schedule.most_scans:
            break
        value = _value(point, temperature)
        # The last pool's optimum stands unless this scan brought options that it lacked.
        if not last.pushed.any() and value <= last.value + last.tolerance:
            break
        small = len(point.pool) < schedule.widen_below
        if centre is not None and value > _value(centre, temperature) + last.tolerance:
            if small:
                width *= WIDENING
                centre = replace(centre, pool=scan(centre.penalty, width), width=width)
            else:
                radii = np.minimum(radii, np.maximum(np.abs(at - centre.multipliers) / 3, temperature))
        else:
            centre = point
            width *= WIDENING if small and radii[last.pushed != 0].max(initial=0) > WIDENING * width else 1
        at, warmest = centre.multipliers, max(centre.width / TEMPERATURES_A_WIDTH, coldest)
        temperatures = min(temperature * COOLING**3, warmest), coldest, warmest
        cooled = _cool(
            centre.pool, rows, at, (np.maximum(at - radii, 0), at + radii), temperatures, total, expired
        )
        radii *= np.where(cooled.pushed * last.pushed < 0, 0.5, np.where(cooled.pushed != 0, 2.0, 1.0))
        last = cooled
    return point


def _value(point: DualPoint, temperature: float) -> float:
    return evaluate(point.pool, point.rows, point.multipliers, temperature).value + point.pool.total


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
    kept = KEPT_IN_COOLING + (0 if pool.copies is None else np.log(pool.copies.max(initial=1)))
    for _ in range(MOST_COOLINGS):
        items = 1.0 if temperature > max(warmest / COOLING**2, coldest) else 0.15
        point = minimise(work, rows, multipliers, inner, temperature, items * pool.grain, expired)
        multipliers = point.multipliers
        cost = work.reduced_costs(rows.penalty(multipliers))[1]
        blur, lost = float(point.overall @ cost), total - work.total + float(point.overall @ work.loss)
        enough = COLD * lost + (FINEST_ITEM * multipliers.sum() + 1e-6 * warmest) * pool.grain
        tolerance = 3 * enough + blur + 1e-13 * abs(total)
        cooled = _Cooled(multipliers, temperature, _pushed(point, box), point.value + work.total, tolerance)
        if cooled.pushed.any() or expired():
            break
        if _pushed(point, inner).any():
            work, inner = pool, box
            continue
        if temperature <= coldest or (blur <= enough and items < 1):
            break
        reach, cost = kept * temperature, work.unweighted(cost)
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


def _pushed(point: Point, box: tuple[Floats, Floats]) -> Ints:
    at = point.multipliers
    up, down = (at >= box[1]) & (point.excess > 1e-6), (at <= box[0]) & (at > 0) & (point.excess < -1e-6)
    return up.astype(int) - down


@dataclass(frozen=True, eq=False)
class Point:
    """The smoothed dual at some multipliers. Its gradient is minus the `excess` of these fixed `rows`."""

    multipliers: Floats
    value: float
    counts: Floats
    excess: Floats
    within: Floats
    overall: Floats
    rows: Rows


def evaluate(pool: Pool, rows: Rows, multipliers: Floats, temperature: float) -> Point:
    value, within, overall = pool.smooth(rows.penalty(multipliers), temperature)
    counts = np.reshape(pool.cells(overall), rows.shape)
    rows = rows.pinned(counts)
    return Point(
        multipliers,
        value + float(multipliers @ rows.limit),
        counts,
        rows.excess(counts),
        within,
        overall,
        rows,
    )


def minimise(
    pool: Pool,
    rows: Rows,
    start: Floats,
    box: tuple[Floats, Floats],
    temperature: float,
    tolerance: Floats | float,
    expired: Callable[[], bool],
) -> Point:
    """Stop when no row that can still move is off by over `tolerance` items, or little is left to gain."""
    low, high = box
    point = evaluate(pool, rows, start, temperature)
    reach = np.full(len(rows), 4 * temperature)
    for _ in range(MOST_STEPS):
        if rows.centres:
            point = _recentred(pool, rows, point, box, temperature, reach)
        at, excess = point.multipliers, point.excess
        movable = np.where(excess > 0, at < high, at > low)
        if not np.any(movable & (np.abs(excess) > tolerance)) or expired():
            break
        free = np.flatnonzero(movable)
        # Where the dual is flat, this damping alone sets the step, to `reach`.
        damping = (np.abs(excess[free]) + 1e-3) / reach[free]
        system = _damped(_covariance(pool, point, rows.matrix[free]), temperature, damping)
        step, room = np.zeros(len(rows)), ((low - at)[free], (high - at)[free])
        if rows.centres:
            step[free], moved = _joint_step(system, rows.leans[free], at @ rows.leans, excess[free], room)
            point = _shifted(point, rows.lean * moved[rows.band_of])
            excess = point.excess
        else:
            step[free] = _boxed_step(system, excess[free], *room, _definite)
        if step @ excess <= 0:
            step[free] = np.clip(excess[free] / system.diagonal(), *room)
        for length in (1.0, 0.4, 0.1, 0.02):
            trial = evaluate(pool, point.rows, np.clip(at + length * step, low, high), temperature)
            # The dual is convex, so a slope that still falls proves descent where rounding hides it.
            if trial.value < point.value or trial.excess @ (trial.multipliers - at) > 0:
                break
        else:
            reach *= 0.1
            continue
        onward = (trial.excess * excess > 0) & (np.abs(step) > 0.3 * reach)
        turned = (trial.excess * excess < 0) & (np.abs(trial.excess) > 0.5 * np.abs(excess))
        reach = np.clip(reach * np.where(onward, 3.0, np.where(turned, 0.4, 1.0)), temperature, None)
        point = trial
        if step @ excess < SETTLED * len(free) * np.min(tolerance) * temperature and not onward.any():
            break
    return point


def _recentred(
    pool: Pool, rows: Rows, point: Point, box: tuple[Floats, Floats], temperature: float, reach: Floats
) -> Point:
    """With each centre fixed where the multipliers on it would cancel, after a Newton step in each alone."""
    doubt = pool.unweighted(point.overall * (1 - point.within))
    curvature = rows.matrix**2 @ (doubt @ pool.counts**2) / temperature
    at, excess = point.multipliers, -rows.room(point.counts)
    give = 1 / (curvature + (np.abs(point.excess) + 1e-3) / reach)
    return _shifted(point, excess + rows.balancing(at + give * excess, give, *box) - point.excess)


def _shifted(point: Point, shift: Floats) -> Point:
    """With the centres taking up this much more of each limit."""
    value = point.value - float(point.multipliers @ shift)
    return replace(point, value=value, excess=point.excess + shift, rows=point.rows.fixed(shift))


def _joint_step(
    system: Matrix,
    leans: sparse.csr_array,
    force: Floats,
    pull: Floats,
    room: tuple[Floats, Floats],
) -> tuple[Floats, Floats]:
    """The Newton steps of the multipliers and of the centres, after which no `force` is left on those."""
    give = 0.01 * (leans**2).T @ (1 / system.diagonal()) + np.abs(force) + 1e-9
    joint = sparse.block_array([[system, leans], [leans.T, -sparse.diags_array(give)]], format="csr")
    low, high = (np.append(edge, np.full(len(force), side)) for edge, side in zip(room, (-1, 1), strict=True))
    step = _boxed_step(joint, np.append(pull, -force), low, high, _indefinite)
    return step[: len(pull)], -step[len(pull) :]


def _covariance(pool: Pool, point: Point, matrix: sparse.csr_array) -> Matrix:
    """Of the rows' values under the smoothed distribution."""
    wanted = point.overall > (NEGLIGIBLE if pool.copies is None else NEGLIGIBLE / pool.copies[pool.unit])
    doubtful = np.bincount(pool.unit[wanted], minlength=len(pool.best)) > 1
    parents = pool.parent[pool.children]
    doubtful[pool.children] |= doubtful[pool.unit[parents]]
    options = np.flatnonzero(wanted & doubtful[pool.unit])
    unit, weight = pool.unit[options], point.overall[options]
    values = pool.counts[options] @ matrix.T
    mass = np.bincount(unit, weight, len(pool.best)).astype(float)
    starts = np.concatenate([[0], np.cumsum(np.bincount(unit, minlength=len(mass)))])
    average = sparse.csr_array(
        (weight / mass[unit], np.arange(len(options)), starts), (len(mass), len(options))
    )
    if len(pool.children):
        # An option brings along what its children are expected to add.
        linked = wanted[parents] & doubtful[pool.unit[parents]]
        ends = np.searchsorted(options, parents[linked]), pool.children[linked]
        values = values + sparse.csr_array((np.ones(len(ends[0])), ends), average.T.shape) @ (
            average @ values
        )
    if pool.weight is not None:
        weight, mass = weight / pool.weight[unit], mass / pool.weight
    return _gram(values, weight) - _gram(average @ values, mass)


def _damped(covariance: Matrix, temperature: float, damping: Floats) -> Matrix:
    """The Newton system. It stays sparse only if it is large."""
    damping = damping + 1e-9 * np.abs(covariance.diagonal()) / temperature
    diagonal = np.diag if isinstance(covariance, np.ndarray) else sparse.diags_array
    return covariance / temperature + diagonal(damping)


def _gram(values: sparse.csr_array, weight: Floats) -> Matrix:
    small = values.shape[1] <= SMALL
    if small and values.nnz > 0.1 * values.shape[0] * values.shape[1]:
        dense = values.toarray()
        return (dense.T * weight) @ dense
    transposed = values.T.tocsr()
    transposed.data = transposed.data * weight[transposed.indices]
    return (transposed @ values).toarray() if small else transposed @ values


def _boxed_step(
    system: Matrix, pull: Floats, low: Floats, high: Floats, solve: Callable[[Any, Floats], Floats]
) -> Floats:
    """Solve the Newton system, pinning the steps that leave the box and solving for the rest again."""
    matrix = system
    if not isinstance(system, np.ndarray):
        full = len(pull) <= SMALL or (len(pull) <= LARGEST_DENSE and system.nnz > 0.02 * len(pull) ** 2)
        matrix = system.toarray() if full else system.tocsr()
    dense = isinstance(matrix, np.ndarray)
    step, loose = np.zeros(len(pull)), np.arange(len(pull))
    for _ in range(4):
        step[loose] = 0
        step[loose] = (np.linalg.solve if dense else solve)(
            matrix[loose][:, loose], (pull - matrix @ step)[loose]
        )
        inside = ((step >= low) & (step <= high))[loose]
        step, loose = np.clip(step, low, high), loose[inside]
        if inside.all() or not len(loose):
            break
    return step


def _definite(system: sparse.csr_array, right: Floats) -> Floats:
    from scipy.sparse.linalg import cg

    return np.asarray(
        cg(system, right, rtol=1e-3, maxiter=200, M=sparse.diags_array(1 / system.diagonal()))[0]
    )


def _indefinite(system: sparse.csr_array, right: Floats) -> Floats:
    from scipy.sparse.linalg import splu

    return np.asarray(splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(right))
