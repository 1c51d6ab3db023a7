"""Fit the rule's penalty: inside the limits, so that new items meet them, or on their edge.

    minimise  the smoothed dual of the narrowed rows   subject to  multipliers <= start + reach

Capped multipliers make the narrowed rows soft, so they may ask for more than any rule can give.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from rba.calibration.edge import Fit, measured, settled
from rba.calibration.population import Population
from rba.constraints.bounds import Total
from rba.constraints.rows import Rows
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats
from rba.solve.dual import COOLING, TEMPERATURES_A_WIDTH, minimise
from rba.solve.line_search import Measured
from rba.solve.pool import Pool
from rba.solve.problem import Problem, Scanner
from rba.solve.relaxation import POOL_SIZE, Relaxation
from rba.solve.shards import Shards
from rba.solve.solver import Solution
from rba.solve.strategy import SolveState
from rba.structures import Choice

STANDARD_ERRORS = 1.645
"""How far inside each edge the rule aims. One estimate then errs past that edge 5% of the time."""

SHARE_REACH, RATE_REACH, LOT_REACH, TRUTH_REACH = 0.5, 2, 8, 12
"""How far a multiplier may rise, in units of the scores' scale.

With known groups a narrow band of shares may be met only by predicting a label far more often, so shares get
little. Tied items do not move until a multiplier reaches their gap, and error rates are charged by P(label).
"""
FROM_NOTHING = 4
"""Without the solver's multipliers to start from, the reach is this many times as long."""

WARMTH, LOT_COOLINGS, MOST_COOLINGS = 0.1, 3, 8
"""The first temperature, in units of the scale, and how often it falls: for noise, and for plain offsets."""
AGREED, TIED = 0.15, 0.5
"""In standard errors: how near the smoothed rates plain offsets should come, and beyond what they fail."""

RATE_POOL, MOST_SCANS, DECODER_SCANS, CORRECTIONS = 20_000, 6, 3, 6
NOISE_ERRORS = 3
"""How many standard errors of the noise a count is kept from its guard."""
DIGITS = 6


def checked_labels(problem: Problem, solution: Solution) -> Bools:
    """Those that the model predicts often enough, and the rare ones that the answer has made common."""
    required, scope = problem.required, problem.scope
    common = required.eligible & (scope.predicted(solution.totals) > 2 * scope.min_predicted)
    return np.asarray((required.keep > 0) | (common & solution.feasible))


def fit_inside(problem: Problem, solution: Solution, population: Population, seconds: float) -> Fit:
    """The default rule. Its totals are those of the population's problem."""
    if not problem.scope.constraints.limits or (problem.guesses and not solution.feasible):
        return measured(population.problem, fit_on_edge(problem, solution, seconds))
    aim = Aim(population, solution, STANDARD_ERRORS)
    if aim.is_reached(population.problem.before):
        fit = Fit(np.zeros(problem.shape), known=population.problem.before)
    elif population.rates is None:
        return _for_shares(problem, solution, aim, seconds)
    else:
        fit = aim.exact(SHARE_REACH if population.has_shares else RATE_REACH)
    if not (problem.guesses or population.is_shrunk):
        fit = settled(problem, fit, solution.feasible, seconds, aim.by_lot)
    elif aim.fell_short and solution.feasible:
        edge = measured(population.problem, fit_on_edge(problem, solution, seconds))
        fit = max(measured(population.problem, fit), edge, key=lambda each: population.chance(each.totals))
    return measured(population.problem, fit)


def _for_shares(problem: Problem, solution: Solution, aim: Aim, seconds: float) -> Fit:
    """The smoothed counts estimate the population better than those of the decisions, so they are its totals.

    They may differ only by as much as chance explains: tied items are tied in the population too.
    """
    expected = aim.smoothed()
    fit = counted = measured(problem, Fit(expected.penalty))
    if not problem.guesses:
        fit = measured(problem, settled(problem, counted, solution.feasible, seconds, aim.by_lot))
    if fit.temperature or not problem.enumerates:
        return fit
    chance = np.sqrt(counted.totals) / 2
    return replace(
        fit, known=fit.totals + np.clip(expected.totals - counted.totals, -chance, chance).clip(-fit.totals)
    )


def fit_on_edge(problem: Problem, solution: Solution, seconds: float) -> Fit:
    """The rule at the solver's own prices, moved only as far as it takes to hold on the corpus."""
    if problem.guesses:
        return Fit(solution.penalty, solution.temperature)
    as_counted = Population(problem, checked_labels(problem, solution), sampled=False, raw=True)
    aim = Aim(as_counted, solution, 0)
    if not problem.scope.constraints.limits:
        return _alike_for_all(problem, solution, aim)
    fit = Fit(solution.penalty) if solution.feasible else Fit(aim.smoothed().penalty)
    return settled(problem, fit, solution.feasible, seconds, aim.by_lot)


def _alike_for_all(problem: Problem, solution: Solution, aim: Aim) -> Fit:
    """For totals alone. Settling would reach the exact number by treating the groups differently."""
    rows = problem.required.rows(problem.required.keep > 0)
    plain = Fit(rows.penalty(rows.carried(solution.multipliers if solution.feasible else None)))

    def off(fit: Fit) -> float:
        return float(rows.excess(measured(problem, replace(fit, known=None)).totals).clip(0).sum())

    if not (solution.feasible and problem.chargeable) or (missed := off(plain)) <= 1:
        return plain
    noisy = aim.by_lot()
    return noisy if off(noisy) < missed else plain


class Aim:
    """Penalties that bring the population's estimates this many standard `errors` inside their limits.

    Attributes:
        fell_short: The last fit did not get there.
    """

    def __init__(self, population: Population, solution: Solution, errors: float) -> None:
        self.population, self.solution, self.errors, self.fell_short = population, solution, errors, False
        self.problem = problem = population.problem
        # A label that was too rare to be checked has the size that the answer gave it.
        sized = np.where(problem.keep[:, None] > 0, problem.before, solution.totals)
        self._shares = population.share_rows(sized, errors)

    def is_reached(self, totals: Array) -> bool:
        """Whether these totals lie far enough inside already."""
        return bool(np.all(self._rows(self._other_rows(firm=False), totals).excess(totals) <= 1e-9))

    def smoothed(self) -> Fit:
        """The warm dual, which averages over near ties."""
        return next(self._cooling(SHARE_REACH, roams=False))[0]

    def by_lot(self) -> Fit:
        """Offsets and a little noise, which splits tied items as the smoothed dual does."""
        return next(islice(self._cooling(LOT_REACH), LOT_COOLINGS, None))[0]

    def exact(self, reach: float = LOT_REACH) -> Fit:
        """Plain offsets that give the smoothed totals. Only where none do, noise is added."""
        rates, noisy = self.population.rates, None
        reach = TRUTH_REACH if self.problem.columns.truth and reach > SHARE_REACH else reach
        least = LOT_COOLINGS if self.population.has_shares else 0
        for coolings, (expected, totals) in enumerate(islice(self._cooling(reach), MOST_COOLINGS)):
            plain = Fit(expected.penalty, known=totals if self.problem.enumerates else None)
            apart = 0 if rates is None else rates.distance(totals, expected.totals)
            if coolings >= least and apart <= AGREED:
                return plain
            if coolings == LOT_COOLINGS:
                noisy = expected, self.fell_short
        if apart <= TIED or not self.problem.chargeable or noisy is None:
            return plain
        fit, self.fell_short = noisy
        return fit

    def _cooling(self, reach: float, *, roams: bool = True) -> Iterator[tuple[Fit, Array]]:
        """At each falling temperature: the fit with noise of that temperature, and its totals without.

        A pool is true only near the penalty of its scan. A fit that `roams` further is scanned again.
        """
        problem, solution, others = self.problem, self.solution, self._other_rows(roams)
        start = solution.multipliers if solution.feasible else None
        rows = self._rows(others, problem.before if problem.guesses else solution.totals)
        at = rows.carried(start)
        scan, scans, width, scale = self._scanner(rows.penalty(at), roams)
        from_nothing = start is None and problem.at_fault(problem.before).any()
        highest = at + reach * scale * (FROM_NOTHING if from_nothing else 1)
        lowest = 0 * at if roams else (2 * at - highest).clip(0)
        for left in reversed(range(scans)):
            centre, temperature = rows.penalty(at), min(WARMTH * scale, width / TEMPERATURES_A_WIDTH)
            pool = Measured.of(scan(centre, width), problem.shape)
            box = np.maximum(lowest, at - width), np.minimum(highest, at + width)
            rows, at, totals = self._minimised(pool, others, rows, at, box, temperature)
            if problem.enumerates:
                if not left or np.abs(rows.penalty(at) - centre).max() < width / 2:
                    break
                width *= 4
        while True:
            penalty, believed = _rounded(rows.penalty(at)), pool.believed
            cost = believed.reduced_costs(penalty)[1]
            plain = pool.totals(segments.first_maximum(-cost, believed.unit, len(believed.best)))
            missed = self._rows(others, totals).excess(totals)
            self.fell_short = bool(missed.max(initial=0) > believed.grain * (1 + problem.items**0.5 / 100))
            yield Fit(penalty, temperature, totals), plain.reshape(problem.shape)
            temperature /= COOLING
            rows, at, totals = self._minimised(pool, others, rows, at, box, temperature)

    def _scanner(
        self, penalty: Floats, roams: bool
    ) -> tuple[Callable[[Floats, float], Pool], int, float, float]:
        """What gives pools, how often it may be asked, the first width, and the scores' scale."""
        problem = self.problem
        if (known := self.solution.scanned) is not None and not (roams or problem.guesses):
            return lambda penalty, width: known.pool, 1, known.width, known.scale
        relaxation = Relaxation(SolveState(problem, 0.0, np.inf, None), np.random.default_rng(0))
        scan, width, scale = (
            replace(relaxation.scan, measured=problem.guesses),
            relaxation.width,
            relaxation.scale,
        )
        if not problem.enumerates:
            return scan, DECODER_SCANS, width, scale
        if not roams:
            return scan, 1, min(width, relaxation.shortfalls.width(POOL_SIZE / problem.units)), scale
        width = problem.shortfalls(penalty).width(RATE_POOL / problem.units)
        screens = problem.binary and problem.parts.whole is not None and problem.units > 2 * RATE_POOL
        return partial(_near_cutoffs, scan) if screens else scan, MOST_SCANS, width, scale

    def _minimised(
        self, pool: Measured, others: Rows, rows: Rows, at: Floats, box: tuple[Floats, Floats], warmth: float
    ) -> tuple[Rows, Floats, Floats]:
        """The rows, multipliers and expected totals at one temperature.

        The margins depend on the rates that are reached. And decisions rest on what the model believes, while
        the rows count what is measured. So the limits are corrected in turn until both agree.
        """
        believed, step, last = pool.believed, np.ones(len(rows)), np.zeros(len(rows))
        near = believed.grain * (0.1 + self.problem.items**0.5 / 1000)
        for _ in range(CORRECTIONS):
            point = minimise(believed, rows, at, box, warmth, near, lambda: False)
            at, totals = point.multipliers, np.reshape(pool.fixed + point.overall @ pool.counts, rows.shape)
            if self.population.rates is None and not self.problem.guesses:
                break
            change = (
                rows.limit - self._rows(others, totals).limit + rows.matrix @ (totals - point.counts).ravel()
            )
            binding = (at > 0) | (point.excess + change > 0)
            step[change * last < 0] /= 2
            rows, last = rows.inside(step * change), change
            if np.abs(change[binding]).max(initial=0) < 2 * near:
                break
        return rows, at, totals

    def _rows(self, others: Rows, totals: Array) -> Rows:
        rates = self.population.rates
        return Rows.joined([others, *self._shares, *([rates.rows(totals, self.errors)] if rates else [])])

    def _other_rows(self, firm: bool) -> Rows:
        """Of the totals and the guards. A firm fit keeps rare labels rare, and leaves room for noise."""
        required, labels = self.problem.required, self.population.labels
        totals = required.with_requirements(
            [each for each in required.requirements if isinstance(each, Total)]
        )
        if not firm:
            return totals.rows(labels)
        rows = totals.rows(labels, required.eligible & ~labels)
        # Never past the model's own counts, which meet the guards.
        room = np.clip(-0.8 * rows.excess(self.problem.before), 0, NOISE_ERRORS * abs(rows.limit) ** 0.5)
        return rows.inside(room * (rows.key["kind"] != Total.name))


def _near_cutoffs(scan: Scanner, penalty: Floats, width: float) -> Pool:
    """A scan of a large yes or no, in which the items far from their cutoff are only counted."""
    items, cells = scan.parts.whole, penalty.shape[1]
    assert items is not None and isinstance(items.structure, Choice)
    scores, group = items.structure.scores, items.structure.item_groups()
    # An item without a group reads the last entry.
    cutoffs = np.append(penalty[1] - penalty[0], [] if scan.columns.ungrouped else 0)
    lead = scores[:, 1] - scores[:, 0] - cutoffs[group]
    near = np.abs(lead) <= width
    near[0] = True
    # The slots of each group: a no, a yes, and the items that are listed.
    slot = (group.astype(np.int32) + 1) * 3 + np.where(near, np.int8(2), lead > 0)
    far = np.roll(np.bincount(slot, minlength=3 * len(cutoffs)).reshape(-1, 3), -1, axis=0)[:cells, :2].T
    pool = replace(scan, parts=Shards(items.take(np.flatnonzero(near))))(penalty, width)
    return replace(pool, fixed=pool.fixed + far.ravel())


def _rounded(penalty: Floats) -> Floats:
    """To a few digits of the largest, so that the file is readable at any scale of scores."""
    largest = float(np.abs(penalty).max())
    decimals = DIGITS - 1 - int(np.floor(np.log10(largest))) if largest else 0
    return np.array([[round(value, decimals) + 0.0 for value in row] for row in penalty.tolist()])
