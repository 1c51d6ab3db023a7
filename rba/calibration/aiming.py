"""Fit a rule so far inside its limits that a test of it can pass."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from rba.calibration.margins_of_error import error, room, safest, scaled
from rba.constraints.band import Band
from rba.constraints.claims import ABSENT, Claims, Sample
from rba.constraints.options import RATIOS
from rba.constraints.rates import RateLimit
from rba.constraints.requirement import Requirement
from rba.core.arrays import Array, Floats
from rba.solve.aim import Fit
from rba.solve.problem import Problem
from rba.solve.settling import settled
from rba.solve.solver import Effort, solve_problem
from rba.solve.strategy import SolveState

ROUNDS = 4
MOST_ROOM = 0.9
"""The part of the way from a limit to the safest point that a rule may aim. None can hit that point."""
ROOM_TO_PLAN_FOR = 0.75
UNLUCKY = 0.2
"""How often a rule that is aimed in full may still fail its test on held-out items."""


@dataclass(frozen=True)
class Aim:
    """How far inside to aim. `held_out` is the number of items that will test the rule, if others do.

    A rule that is fitted to pass sits on many limits at once, so on its own items the claims share the risk.
    On others, one false claim is enough to fail it, so each may take the whole.
    """

    risk: float
    claims: int
    items: int
    held_out: int | None

    @property
    def risk_each(self) -> float:
        return self.risk if self.held_out else self.risk / self.claims

    def inside(self, claims: Claims, table: Sample) -> Floats:
        if not self.held_out:
            return error(claims, table, self.risk_each)
        ratio = self.held_out / self.items
        # Claims come in opposite pairs, of which one at most is near its limit.
        luck = error(claims, scaled(table, ratio / (1 + ratio)), UNLUCKY / max(self.claims / 2, 1))
        return error(claims, scaled(table, ratio), self.risk_each) + luck

    def items_needed(self, samples: Sequence[tuple[Claims, Sample]]) -> int | None:
        """Items like these, and as many held out, that leave room to aim. None if no number does."""
        aim = replace(self, held_out=self.held_out and self.items)
        best = [
            (claims, safest(claims, table), ROOM_TO_PLAN_FOR * room(claims, table))
            for claims, table in samples
        ]

        def enough(items: float) -> bool:
            return all(
                (aim.inside(c, scaled(table, items / self.items)) <= most).all() for c, table, most in best
            )

        few, many = 1.0, 1e12
        if not enough(many):
            return None
        while many > 1.01 * few:
            few, many = (few, middle) if enough(middle := (few * many) ** 0.5) else (middle, many)
        step = 10 ** max(int(np.log10(many)) - 1, 0)
        return int(np.ceil(many / step) * step)


def fit_inside(problem: Problem, each: Sequence[Claims], aim: Aim, fit: Fit, effort: Effort) -> Fit:
    """The first of `fit` and stricter ones that lies far enough inside, or else the nearest to that."""
    best, extra = (np.inf, fit), [np.zeros(len(claims)) for claims in each]
    effort = replace(effort, time_limit=effort.time_limit / ROUNDS, gives_way=False, progress=None)
    for done in range(ROUNDS + 1):
        totals, short, stricter = totals_under(problem, fit), 0.0, {}
        for claims, more in zip(each, extra, strict=True):
            table = claims.table(totals, problem.scope.sizes)
            (high, low), inside = claims.sides(table), aim.inside(claims, table)
            most = MOST_ROOM * room(claims, table)
            # On held-out items a rule may pass without having been aimed in full.
            inside = np.minimum(inside, most) if aim.held_out else inside
            missed = claims.past(high.proportion, low.proportion) + inside
            short = max(short, float(missed.max(initial=0)))
            if done:
                more += np.where(missed > 0, 2 * missed, 0)
            one_item = 1 / np.maximum(np.maximum(high.size, low.size), 1)
            by = np.minimum(inside + more + one_item, np.maximum(most, 0))
            stricter[claims.requirement] = _stricter(claims, np.maximum(high.proportion, low.proportion), by)
        best = min(best, (short, fit), key=lambda pair: pair[0])
        if not short or done == ROUNDS or (found := _fit(problem, stricter, effort)) is None:
            break
        fit = found
    return best[1]


def totals_under(problem: Problem, fit: Fit) -> Array:
    return SolveState(problem, 0.0, np.inf, None).answer_under(fit.penalty, fit.temperature).totals


def _fit(problem: Problem, stricter: dict[Band | RateLimit, Requirement], effort: Effort) -> Fit | None:
    inner = problem.under(problem.scope.constraints)
    inner.required = problem.required.with_requirements(list(stricter.values()))
    solution = solve_problem(inner, effort)
    if not solution.feasible:
        return None
    if problem.guesses:
        return Fit(solution.penalty, solution.temperature)
    return settled(inner, solution, solution.penalty, effort.time_limit)


def _stricter(claims: Claims, high: Floats, by: Floats) -> Requirement:
    own = claims.requirement
    if isinstance(own, Band):
        lower, upper = own.lower.copy(), own.upper.copy()
        for label, above, below, step in zip(claims.label, claims.high, claims.low, by, strict=True):
            if above == ABSENT:
                lower[label, below] += _short(step)
            else:
                upper[label, above] -= _short(step)
        return own.with_edges(lower, upper)
    # A label has one limit for all its pairs of groups: the strictest that any needs.
    strictest, limits = np.maximum if own.name in RATIOS else np.minimum, own.limits.astype(float)
    strictest.at(limits, claims.label, own.figure(claims.factor * high - claims.gap + by, high))
    other = copy(own)
    other.limits = np.array([_short(limit) for limit in limits], dtype=object)
    return other


def _short(value: float) -> Fraction:
    return Fraction(round(value * 10**6), 10**6)
