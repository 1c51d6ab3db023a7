"""The strategies for requirements that are measured by true labels or true groups.

No decision may see its own truth. So every answer here is each item's best output under one penalty, and the
truth only sets that penalty and measures what it does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from rba.constraints.rates import RateLimit
from rba.constraints.rows import Multipliers, Rows
from rba.constraints.scope import Columns
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.solve.dual import minimise
from rba.solve.general import General
from rba.solve.line_search import LineSearch, Measured, mixes
from rba.solve.problem import Problem
from rba.solve.strategy import Prices, SolveState, Strategy
from rba.structures.choice import Choice
from rba.structures.items import Items

MOST_OPTIONS = 3_000_000
"""Up to this many, one scan lists every option."""
RESCANS = 4
SMALL_PROOF = 500
"""Up to this many alternatives, the proof goes on to whole numbers."""
MOST_THRESHOLDS, WORTH_THE_NOISE = 10, 0.9
WARMEST, COLDEST, COOLING = 0.1, 1e-3, 3.0
"""Temperatures, in units of the scores' scale."""
CORRECTIONS, DAMPING = 3, 0.7
HIGHEST = 200
"""The largest multiplier, in units of the scores' scale."""
TIE_NOISE, MIXING_NOISE = 1e-6, 5e-3
"""Noise that only splits ties, and noise under which a flattened score mixes thresholds; of the scale."""

STEEPNESS = np.geomspace(1, 0.002, 48)
"""The part of their own slope that a group's scores keep, on each curve."""
MOST_CUTS = 150_000
"""For each group, over all its curves."""
MOST_BOXES = 150
MIXES_FROM = 1e-3
"""Less noise than this, in units of the scores' scale, only splits ties."""
EDGE = 1e-13


class ClairvoyantBound(Strategy):
    """The proofs come from a solver that may see each item's truth, since no honest answer beats that one."""

    def takes(self) -> bool:
        return self.problem.guesses

    def solve(self) -> bool:
        proof = self.state.of(self.problem.over(Items.clairvoyant))
        seeing = General(proof, replace(self.effort, gives_way=False))
        small = proof.problem.own_shortfalls.size(self.problem.items) <= SMALL_PROOF
        (seeing.solve if small else seeing.relax)()
        self.state.bound, self.state.infeasible = proof.bound, proof.infeasible
        return proof.infeasible


class CorrectedDual(Strategy):
    """The dual is solved on the totals that the model believes in, with each limit moved by the difference
    from the measured ones. A line search then finds whole numbers, without noise if that is enough.
    """

    def takes(self) -> bool:
        return self.problem.guesses

    def solve(self) -> bool:
        state, problem, scale = self.state, self.problem, self.problem.own_shortfalls.scale
        for noise in (
            [MIXING_NOISE, 4 * MIXING_NOISE] if mixes(problem.required) else [0.0, TIE_NOISE, MIXING_NOISE]
        ):
            scan = replace(problem.scan.shaken(noise * scale), measured=True)
            penalty: Floats = np.zeros(problem.shape)
            found = None
            for _ in range(RESCANS):
                width = problem.shortfalls(penalty).width(MOST_OPTIONS / problem.items)
                pool = Measured.of(scan(penalty, width), problem.shape)
                rows, values = _corrected_dual(state, pool, found, scale)
                found = rows.keyed(values)
                search = LineSearch(pool, problem.required, rows.penalty(values), found, scale)
                penalty = search.run(state.expired)
                state.offer("penalty", answer := state.answer_under(penalty, noise * scale))
                if state.best is answer:
                    state.prices = Prices(penalty, found)
                if not answer.faults or state.expired():
                    return True
                if width == np.inf:
                    break
        return True


def _corrected_dual(
    state: SolveState, pool: Measured, start: Multipliers | None, scale: float
) -> tuple[Rows, Floats]:
    """Multipliers under which the measured totals meet the rows on average."""
    required, believed = state.problem.required, pool.believed
    active = required.keep > 0
    rows = required.rows(active, required.eligible & ~active)
    values, temperature, box = (
        rows.carried(start),
        WARMEST * scale,
        np.outer([0, HIGHEST * scale], np.ones(len(rows))),
    )
    error = rows.matrix @ (pool.totals(believed.best) - believed.tally(believed.best)[0])
    while temperature >= COLDEST * scale and not state.expired():
        for _ in range(CORRECTIONS):
            point = minimise(
                believed,
                rows.inside(error),
                values,
                (box[0], box[1]),
                temperature,
                0.1 * believed.grain,
                state.expired,
            )
            measured = pool.fixed + point.overall @ pool.counts
            values, change = point.multipliers, rows.matrix @ (measured - point.counts.ravel()) - error
            error = error + DAMPING * change
            if np.abs(change).max() < 0.2 * believed.grain:
                break
        temperature /= COOLING
    return rows, values


class Thresholds(Strategy):
    """Equal error rates for two classes and known groups, by a threshold for each group.

        minimise  sum of score lost   subject to  every group's (true, false) positive rates in one box

    Each threshold on a group's scores is a point of its ROC curve. Flattening the scores under fixed noise
    mixes thresholds, and gives the curves below that one. Given the box, each group takes its cheapest point
    inside, so the search is over boxes.
    """

    def takes(self) -> bool:
        problem, each = self.problem, self.problem.required.requirements
        rates = all(
            isinstance(one, RateLimit) and one.among != "all" and one.grouping.is_plain for one in each
        )
        return (
            problem.guesses and rates and problem.shape[0] == 2 and all(problem.parts.map(_decides_by_group))
        )

    def solve(self) -> bool:
        state, scale = self.state, self.problem.own_shortfalls.scale
        for temperature in (np.array([0, TIE_NOISE, MIXING_NOISE]) * scale).tolist():
            for penalty in islice(threshold_penalties(self.problem, temperature, scale), MOST_THRESHOLDS):
                answer = state.answer_under(penalty, temperature)
                # Noise treats like items unlike, so an answer with more of it must be clearly cheaper.
                if state.best.faults or answer.score_lost < WORTH_THE_NOISE * state.best.score_lost:
                    state.offer("thresholds", answer)
                if not answer.faults:
                    break
            if state.expired():
                break
        # For one error rate, a search for the nearest limits need look no further than thresholds.
        return not state.best.faults or (state.any_answer and not mixes(self.problem.required))


@dataclass(frozen=True, eq=False)
class _Points:
    """One group's, by rising true positive rate. A point says yes where `gain - tilt * p + noise > cut`,
    which is to `given` items more than the model does.
    """

    rates: Floats
    given: Floats
    loss: Floats
    tilt: Floats
    cut: Floats


def _decides_by_group(items: Items) -> bool:
    return isinstance(items.structure, Choice) and bool(items.structure.item_groups().max() >= 0)


def threshold_penalties(problem: Problem, temperature: float, scale: float) -> Iterator[Floats]:
    """Penalties under which the error rates hold, about the cheapest first."""
    scope = problem.scope
    positive = scope.constraints.named("positive", scope.labels)
    yes = 1 if positive is None else positive
    widths, counted = np.ones(2), np.zeros((2, len(scope.groups)), dtype=bool)
    for each in problem.required.requirements:
        assert isinstance(each, RateLimit)
        for label in np.flatnonzero(each.eligible & (problem.keep > 0)).tolist():
            # The other class's true positives are this one's true negatives.
            axis = int((each.among == "true") != (label == yes))
            widths[axis], counted[axis] = min(widths[axis], each.limit), counted[axis] | each.counted[label]
    table = np.hstack(problem.parts.map(partial(_by_item, yes, temperature, problem.columns)))
    mixed = bool(temperature > MIXES_FROM * scale and (widths < 1).all())
    groups = np.flatnonzero(counted.any(axis=0))
    points = [_points(table[1:, table[0] == g], mixed, scale) for g in groups]
    spare = scope.predicted(problem.before) - problem.keep
    for picks in _boxes(points, widths, counted[:, groups], (-spare[yes], spare[1 - yes])):
        penalty = np.zeros(problem.shape)
        for g, own, pick in zip(groups, points, picks, strict=True):
            penalty[yes, g], penalty[yes, problem.columns.block("true").start + g] = (
                own.cut[pick],
                own.tilt[pick],
            )
        yield penalty


def _by_item(yes: int, temperature: float, columns: Columns, items: Items) -> Floats:
    """For each item: its group, the gain of a yes, noise, P(yes), its weight, and whether it is a yes or a
    no.
    """
    structure, believed, measured = items.structure, items.believed, items.measured
    assert isinstance(structure, Choice) and believed and measured
    assert believed.true is not None and measured.true is not None and measured.false is not None
    charges = replace(items, temperature=temperature).priced(np.zeros((2, columns.width)), columns)[2]
    assert charges is not None
    gain, shift = (
        each[:, yes] - each[:, 1 - yes] for each in (structure.scores.astype(np.float64), -charges)
    )
    weight = np.ones(len(items)) if items.weight is None else items.weight
    known = believed.true[:, yes], weight, measured.true[:, yes], measured.false[:, yes]
    return np.array([structure.item_groups(), gain, shift, *known])


def _points(table: Floats, mixed: bool, scale: float) -> _Points:
    gain, shift, p, weight, *truths = table
    free = np.isfinite(gain)
    counts = np.array(truths) * weight
    sizes, fixed = np.maximum(counts.sum(axis=1), np.finfo(float).tiny), counts[:, gain == np.inf].sum(axis=1)
    gain, shift, p, counts, weight = gain[free], shift[free], p[free], counts[:, free], weight[free]
    worth = gain * weight
    slope = float(np.polyfit(p, gain, 1)[0]) if mixed and len(p) and np.ptp(p) > 1e-9 else 0.0
    curves = []
    for tilt in (tilts := slope * (1 - STEEPNESS) if slope else np.zeros(1)):
        order = np.argsort(-(score := gain - tilt * p + shift))
        edges = np.concatenate([[score.max(initial=0) + scale], score[order], [score.min(initial=0) - scale]])
        at = np.flatnonzero(edges[:-1] - edges[1:] > 1e-12 * (scale + np.abs(edges[1:])))
        loss = worth[worth > 0].sum() - np.append(0, np.cumsum(worth[order]))
        at = np.union1d(at[:: -(-len(at) * len(tilts) // MOST_CUTS)], at[[loss[at].argmin(), -1]])
        reached = fixed[:, None] + np.pad(np.cumsum(counts[:, order], axis=1), ((0, 0), (1, 0)))[:, at]
        # The model's own threshold stays exactly where it is.
        cut = np.where((edges[at] > 0) & (edges[at + 1] <= 0), 0, (edges[at] + edges[at + 1]) / 2)
        given = np.append(0, np.cumsum(weight[order]))[at] - weight[gain > 0].sum()
        curves.append(np.vstack([reached / sizes[:, None], given, loss[at], np.full(len(at), tilt), cut]))
    every = np.hstack(curves)
    every = every[:, np.argsort(every[0], kind="stable")]
    return _Points(every[:2], *every[2:])


def _boxes(
    points: list[_Points], widths: Floats, counted: Bools, kept: tuple[float, float]
) -> Iterator[list[int]]:
    """A point for each group. The cheapest for each range of true positive rates bounds the boxes in it.

    The guards let the points give from `kept[0]` to `kept[1]` items more than the model does.
    """
    rates, losses = [each.rates[0] for each in points], [each.loss for each in points]
    starts, bounds = _ranges(rates, losses, widths[0], counted[0])
    fewest, most = (
        side * _summed(rates, [side * each.given for each in points], starts, widths[0], counted[0])
        for side in (1, -1)
    )
    possible = (most >= kept[0]) & (fewest <= kept[1])
    starts, bounds = starts[possible], bounds[possible]
    spacing = widths[0] / 20 if widths[1] < 1 else 0
    found: list[tuple[float, list[int]]] = []
    tried: list[float] = []
    for start, bound in zip(starts.tolist(), bounds.tolist(), strict=True):
        while found and found[-1][0] <= bound:
            yield found.pop()[1]
        if any(abs(start - other) < spacing for other in tried):
            continue
        tried.append(start)
        inside = [_inside(r, start, widths[0], held) for r, held in zip(rates, counted[0], strict=True)]
        inside = [at[np.argsort(each.rates[1, at])] for at, each in zip(inside, points, strict=True)]
        false = [each.rates[1, at] for at, each in zip(inside, points, strict=True)]
        lows, costs = _ranges(
            false, [loss[at] for at, loss in zip(inside, losses, strict=True)], widths[1], counted[1]
        )
        if len(lows):
            boxed = (
                at[_inside(r, lows[0], widths[1], held)]
                for at, r, held in zip(inside, false, counted[1], strict=True)
            )
            picks = [at[loss[at].argmin()] for at, loss in zip(boxed, losses, strict=True)]
            if kept[0] <= sum(each.given[pick] for each, pick in zip(points, picks, strict=True)) <= kept[1]:
                found = sorted([*found, (costs[0], picks)], key=lambda each: -each[0])
        if len(tried) == MOST_BOXES:
            break
    yield from (picks for _, picks in reversed(found))


def _inside(rates: Floats, start: float, width: float, held: bool) -> Ints:
    return (
        np.arange(*np.searchsorted(rates, [start - EDGE, start + width + EDGE]))
        if held
        else np.arange(len(rates))
    )


def _ranges(rates: list[Floats], losses: list[Floats], width: float, held: Bools) -> tuple[Floats, Floats]:
    """The starts of the ranges of this width that hold a point of every group, and the least loss in each.

    The cheapest come first. Each group's `rates` rise.
    """
    starts = np.unique(np.concatenate([[0.0], *(own for own, yes in zip(rates, held, strict=True) if yes)]))
    total = _summed(rates, losses, starts, width, held)
    order = np.argsort(total, kind="stable")[: np.isfinite(total).sum()]
    return starts[order], total[order]


def _summed(rates: list[Floats], values: list[Floats], starts: Floats, width: float, held: Bools) -> Floats:
    """For each range, the sum over the groups of their least value in it."""
    total = np.zeros(len(starts))
    for own, value, yes in zip(rates, values, held, strict=True):
        distinct, first = np.unique(own, return_index=True)
        least = np.minimum.reduceat(value, first)
        low, high = np.searchsorted(distinct, [starts - EDGE, starts + width + EDGE])
        total += _least(least, low, high) if yes else least.min()
    return total


def _least(values: Floats, low: Ints, high: Ints) -> Array:
    """The minimum of each `values[low:high]`, from those of runs whose length is a power of two."""
    result, length = np.full(len(low), np.inf), 1
    while len(values):
        fits = np.flatnonzero((high - low >= length) & (high - low < 2 * length))
        result[fits] = np.minimum(values[low[fits]], values[high[fits] - length])
        values, length = np.minimum(values[:-length], values[length:]), 2 * length
    return result
