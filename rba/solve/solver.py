"""Give each item one output.

    maximise  total score   subject to  matrix @ totals <= limit

The strategies that take a problem are tried in turn, until one settles it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.options import Constraints
from rba.constraints.rows import Multipliers
from rba.core import defaults
from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.solve.binary import BandSweep, GroupProgram
from rba.solve.distribution import Projection, expected_problem
from rba.solve.general import General, Thinned
from rba.solve.problem import Problem
from rba.solve.shards import CorpusShards, opened
from rba.solve.strategy import Effort, Rebuild, Scanned, SolveState, Step, Strategy
from rba.solve.subgradient import Subgradient
from rba.solve.truth import ClairvoyantBound, CorrectedDual, Thresholds
from rba.structures.base import Output, Structure
from rba.structures.items import Items, as_items

STRATEGIES: tuple[type[Strategy], ...] = (
    Projection,
    Subgradient,
    ClairvoyantBound,
    Thresholds,
    CorrectedDual,
    BandSweep,
    GroupProgram,
    Thinned,
    General,
)

Status = Literal["optimal", "feasible", "infeasible", "unsolved"]


@dataclass(frozen=True)
class Fault:
    """A label whose constraints an answer breaks. `reason` says how, and what to relax."""

    label: str
    reason: str


@dataclass(frozen=True, eq=False)
class Solution:
    """The best answer found, and what is proved about it.

    `score_lost_bound` is a lower bound on what any feasible answer loses; None for an inexact decoder.
    `totals` are the answer's, as `required` lays them out, and `penalty` charges for each. Decoding under it
    alone, with noise of this `temperature`, comes close to the answer; where truth is used, it is the answer.
    `scanned` spares the fit of the rule its own passes.
    """

    status: Status
    score_lost: float
    score_lost_bound: float | None
    required: ConstraintSet
    totals: Array
    penalty: Floats
    multipliers: Multipliers | None
    faults: tuple[Fault, ...]
    history: tuple[Step, ...]
    seconds: float
    timed_out: bool
    _rebuild: Rebuild
    scanned: Scanned | None = None
    temperature: float = 0.0

    @property
    def feasible(self) -> bool:
        return self.status in ("optimal", "feasible")

    def output(self, items: Structure | Items, part: int = 0) -> Output:
        """The answer for one shard."""
        return self._rebuild(as_items(items), part)


def solve(
    parts: CorpusShards,
    reference: Reference,
    constraints: Constraints,
    *,
    solver: str = "dual",
    time_limit: float = defaults.TIME_LIMIT,
    seed: int = defaults.SEED,
    start: Solution | None = None,
    progress: Callable[[Step], None] | None = None,
    scheduler: str | None = None,
) -> Solution:
    """The outputs with the largest total score under which every requirement and guard holds.

    `parts` is a structure, its `Items`, or the loaders of its shards; `scheduler` runs the passes over them
    on Dask. `start` is an earlier solution for the same corpus.
    """
    effort = Effort(solver=solver, time_limit=time_limit, seed=seed, progress=progress)
    started = time.perf_counter()
    with opened(parts, scheduler) as shards:
        return solve_problem(Problem(shards, reference, constraints), effort, start, started)


def solve_problem(
    problem: Problem, effort: Effort, start: Solution | None = None, started: float | None = None
) -> Solution:
    """As `solve`, for a corpus that has been surveyed. The time limit counts from `started`."""
    started = started or time.perf_counter()
    if effort.mode == "distribution":
        problem = expected_problem(problem)
    problem.required.require_checked()
    scope, earlier = problem.scope, (start or problem).required.scope
    if (earlier.labels, earlier.groups) != (scope.labels, scope.groups):
        raise InputError("the warm start is for other labels or groups")
    state = SolveState(problem, started, effort.time_limit, effort.progress)
    state.any_answer = effort.any_answer
    for kind in STRATEGIES if state.best.faults else ():
        strategy = kind(state, effort, start.multipliers if start is not None and start.feasible else None)
        if (strategy.takes() and strategy.solve()) or (state.infeasible and not effort.gives_way):
            break
    return _solution(state)


def faults_of(required: ConstraintSet, totals: Array, *, timed_out: bool) -> tuple[Fault, ...]:
    """One for each label at fault, in their order. A guard is named before a requirement."""
    found: dict[int, Fault] = {}
    guards_first = sorted(required.broken(totals), key=lambda each: each[0] not in required.guards)
    for requirement, labels in guards_first:
        for label in set(labels.nonzero()[0].tolist()) - found.keys():
            cause, way_out = requirement.explain(totals, label)
            reason = f"{cause}; {'raise --time-limit' if timed_out else way_out}"
            found[label] = Fault(required.scope.labels[label], reason)
    return tuple(found[label] for label in sorted(found))


def _solution(state: SolveState) -> Solution:
    problem, best, prices = state.problem, state.best, state.prices
    status: Status = "optimal" if state.optimal else "feasible"
    if best.faults:
        status = "infeasible" if state.infeasible else "unsolved"
    bound = state.bound if best.faults else min(state.bound, best.score_lost)
    penalty, temperature = best.penalty or (prices.penalty, 0.0)
    return Solution(
        status=status,
        score_lost=best.score_lost,
        score_lost_bound=bound if problem.exact and status != "infeasible" else None,
        required=problem.required,
        totals=best.totals,
        penalty=penalty,
        temperature=temperature,
        multipliers=prices.multipliers,
        faults=faults_of(problem.required, best.totals, timed_out=state.timed_out and not state.infeasible),
        history=tuple(state.history),
        seconds=state.seconds,
        timed_out=state.timed_out,
        _rebuild=best.rebuild,
        scanned=prices.scanned,
    )
