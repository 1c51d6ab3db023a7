"""When the requirements cannot be met: which of them conflict, and the nearest limit of each that can be."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rba.constraints.bounds import Total
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import RATIOS
from rba.constraints.options import Constraints
from rba.core.arrays import Array
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.solve.problem import Problem
from rba.solve.solver import Effort, Solution, faults_of, solve_problem
from rba.solve.strategy import Step

STEPS = 1000
"""Nearest limits are whole thousandths."""
NEAR_ENOUGH = 0.02
"""The search stops within this fraction of the way from the limit that was asked for."""


def conflicts(problem: Problem, effort: Effort) -> list[Json]:
    """For each requirement or guard without which the rest can be met: its `name`, its `limit`, and the
    `nearest` limit at which an answer was found. If no single one is in the way, `nearest` is null for all.
    """
    constraints, effort = (
        problem.scope.constraints,
        replace(effort, solver="dual", progress=None, gives_way=False, any_answer=True),
    )
    trials = _Trials(problem, effort, time.perf_counter() + effort.time_limit)
    asked: Json = constraints.limits | (
        {"total": constraints.to_dict()["total"]} if constraints.total else {}
    )
    nearest: Json = {name: trials.nearest_limit(name) for name in constraints.limits}
    nearest["total"] = trials.nearest_totals() if constraints.total else None
    nearest["min_keep"] = trials.nearest_keep()
    nearest["max_growth"] = trials.nearest_growth()
    limits = asked | {"min_keep": float(constraints.min_keep), "max_growth": float(constraints.max_growth)}
    names = [name for name, found in nearest.items() if found is not None] or list(asked)
    return [{"name": name, "limit": limits[name], "nearest": nearest[name]} for name in names]


def gentlest(problem: Problem, solution: Solution, found: list[Json], effort: Effort) -> Solution:
    """The answer at a nearest limit in place of this one, if it is nearer to the requirements in all, and
    either loses less or takes the place of one that mended nothing.

    Mending a few labels exactly can cost far more than bringing all of them near. But one label that is far
    off must not excuse the others.
    """
    constraints, required = problem.scope.constraints, problem.required
    effort = replace(effort, progress=None, gives_way=False, time_limit=effort.time_limit / 4)
    unmended = len(solution.faults) >= problem.at_fault(problem.before).sum()
    for each in found:
        if each["name"] not in constraints.limits or each["nearest"] is None:
            continue
        eased = problem.under(_with_limit(constraints, each["name"], each["nearest"]))
        both = [*eased.required.requirements, *problem.no_worse.requirements]
        near = solve_problem(eased.requiring(eased.required.with_requirements(both)), effort)
        faults = faults_of(required, near.totals, timed_out=False)
        nearer = _distance(required, near.totals) < _distance(required, solution.totals)
        if near.feasible and faults and nearer and (unmended or near.score_lost < solution.score_lost):
            step = Step("repair", solution.seconds + near.seconds, len(faults), near.score_lost, None)
            unmended, history = False, (*solution.history, step)
            solution = replace(
                near,
                status=solution.status,
                score_lost_bound=solution.score_lost_bound,
                required=required,
                faults=faults,
                history=history,
                seconds=step.seconds,
                scanned=None,
            )
    return solution


def _distance(required: ConstraintSet, totals: Array) -> float:
    """How far the labels are past their limits, summed."""
    return sum(float(each.values(totals)[1][labels].sum()) for each, labels in required.broken(totals))


def _with_limit(constraints: Constraints, name: str, limit: float) -> Constraints:
    return replace(constraints, margin=None, require=constraints.limits | {name: limit})


@dataclass(frozen=True)
class _Trials:
    """Solves of the same corpus under other constraints, within one time limit."""

    problem: Problem
    effort: Effort
    deadline: float

    @property
    def constraints(self) -> Constraints:
        return self.problem.scope.constraints

    def nearest_limit(self, name: str) -> float | None:
        given, sign = self.constraints, -1 if name in RATIOS else 1

        def eased(step: int) -> Constraints:
            return _with_limit(given, name, abs(step) / STEPS)

        def reached(solution: Solution) -> float:
            (found,) = (each for each in solution.required.findings(solution.totals) if each["name"] == name)
            # The figure leaves out small groups, which may be what binds.
            if (value := found["value"]) is None or found["unchecked_groups"]:
                return math.inf
            return math.ceil(sign * value * STEPS + 1e-9)

        step = self._bisect(eased, math.floor(sign * given.limits[name] * STEPS), STEPS * (sign > 0), reached)
        return None if step is None else abs(step) / STEPS

    def nearest_keep(self) -> float | None:
        fails = math.floor(-100 * self.constraints.min_keep)
        step = self._bisect(lambda step: replace(self.constraints, min_keep=-step / 100), fails, 0)
        return None if step is None else -step / 100

    def nearest_growth(self) -> float | None:
        if not self.problem.required.guards[1].eligible.any():
            return None
        given = self.constraints.max_growth
        step = self._bisect(lambda step: replace(self.constraints, max_growth=given * 2.0**step), 0, 20)
        return None if step is None else float(given * 2.0**step)

    def nearest_totals(self) -> Json | None:
        """The totals of an answer, on the way from those asked for to those of an answer without any."""
        labels, everyone = self.problem.scope.labels, self.problem.columns.everyone
        totals = [each for each in self.problem.required.requirements if isinstance(each, Total)]
        wanted = {i: each.wanted[i] for each in totals for i in np.flatnonzero(each.eligible).tolist()}
        # A range that always holds keeps the layout of the totals.
        if (free := self._met(replace(self.constraints, total={labels[0]: (0, 1e17)}))) is None:
            return None
        ends, latest = free.totals[:, everyone].sum(axis=1), [free]

        def eased(step: int) -> Constraints:
            moved = {i: pair + (ends[i] - pair) * step / STEPS for i, pair in wanted.items()}
            ranges = {
                labels[i]: (min(wanted[i][0], np.floor(a)), max(wanted[i][1], np.ceil(b)))
                for i, (a, b) in moved.items()
            }
            return replace(self.constraints, total=ranges)

        def reached(solution: Solution) -> float:
            latest.append(solution)
            return math.inf

        self._bisect(eased, 0, STEPS, reached)
        return {labels[i]: latest[-1].totals[i, everyone].sum().item() for i in wanted}

    def _bisect(
        self,
        eased: Callable[[int], Constraints],
        fails: int,
        loosest: int,
        reached: Callable[[Solution], float] = lambda solution: math.inf,
    ) -> int | None:
        """The least step at which an answer is found. An answer may have `reached` a lower one than was
        tried.
        """
        asked, holds, tried = fails, None, loosest
        while tried > fails:
            solution = self._met(eased(tried))
            if solution is not None:
                holds = int(max(min(tried, reached(solution)), asked))
            elif holds is None:
                return None
            else:
                fails = tried
            if holds - fails <= max(1, NEAR_ENOUGH * (holds - asked)):
                break
            tried = (holds + fails) // 2
        return holds

    def _met(self, constraints: Constraints) -> Solution | None:
        if (left := self.deadline - time.perf_counter()) <= 0:
            return None
        effort = replace(self.effort, time_limit=min(left, self.effort.time_limit / 4))
        try:
            solution = solve_problem(self.problem.under(constraints), effort)
        except InputError:
            return None
        return solution if solution.feasible else None
