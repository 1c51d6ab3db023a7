"""Give each item one output.

maximise  total score   subject to  matrix @ totals <= limit
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from rba.constraints.options import Constraints
from rba.constraints.rows import Multipliers
from rba.core.arrays import Floats
from rba.core.errors import InputError, require_seed
from rba.core.reference import Reference
from rba.solve import blocks
from rba.solve.binary import solve_binary
from rba.solve.by_penalty import solve_by_penalty
from rba.solve.default import LAST_RESORT_POOL, solve_default
from rba.solve.dual.relaxation import Relaxation
from rba.solve.faults import faults_of
from rba.solve.parts import CorpusShards, opened
from rba.solve.problem import Problem
from rba.solve.sampling import Sampler
from rba.solve.solution import Scanned, Solution, Status, Step
from rba.solve.state import SolveState
from rba.solve.subgradient import solve_subgradient
from rba.structures.items import Items

SOLVERS = ("dual", "subgradient")


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How to solve. Unless it `gives_way`, a solve stops once it cannot meet everything. If
    `any_answer` will do, it stops at the first that does.
    """

    solver: str = "dual"
    time_limit: float = 60.0
    seed: int = 0
    progress: Callable[[Step], None] | None = None
    gives_way: bool = True
    any_answer: bool = False

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"unknown solver {self.solver!r}; choose {' or '.join(SOLVERS)}")
        if not isinstance(self.time_limit, Real) or not self.time_limit > 0:
            raise InputError(f"the time limit must be a number of seconds above 0, not {self.time_limit!r}")
        require_seed(self.seed)


def solve(
    parts: CorpusShards,
    reference: Reference,
    constraints: Constraints,
    *,
    solver: str = "dual",
    time_limit: float = 60.0,
    seed: int = 0,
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
    problem.required.require_checked()
    state = SolveState(problem, started or time.perf_counter(), effort.time_limit, effort.progress)
    state.any_answer = effort.any_answer
    if start is not None and (start.required.scope.labels, start.required.scope.groups) != (
        problem.scope.labels,
        problem.scope.groups,
    ):
        raise InputError("the warm start is for other labels or groups")
    warm = start.multipliers if start is not None and start.feasible else None
    found = _search(state, effort, warm) if state.best.faults else _Prices(np.zeros(problem.shape))
    best, status = state.best, _status(state)
    bound = state.bound if best.faults else min(state.bound, best.score_lost)
    penalty, temperature = best.penalty or (found.penalty, 0.0)
    return Solution(
        status=status,
        score_lost=best.score_lost,
        score_lost_bound=bound if problem.exact and status != "infeasible" else None,
        required=problem.required,
        totals=best.totals,
        penalty=penalty,
        temperature=temperature,
        multipliers=found.multipliers,
        faults=faults_of(problem.required, best.totals, timed_out=state.timed_out and not state.infeasible),
        history=tuple(state.history),
        seconds=state.seconds,
        timed_out=state.timed_out,
        _rebuild=best.rebuild,
        scanned=found.scanned,
    )


@dataclass(frozen=True, eq=False)
class _Prices:
    """What a search leaves beside its answer."""

    penalty: Floats
    multipliers: Multipliers | None = None
    scanned: Scanned | None = None


def _search(state: SolveState, effort: Effort, warm: Multipliers | None) -> _Prices:
    problem, rng = state.problem, np.random.default_rng(effort.seed)
    if effort.solver == "subgradient":
        return _Prices(*solve_subgradient(state, Relaxation(state, rng).scale, warm))
    if problem.guesses:
        return _without_truth(state, effort)
    if problem.binary:
        exact = solve_binary(state, effort.seed)
        if exact is not None or (state.infeasible and not effort.gives_way):
            return _Prices(*(exact or [np.zeros(problem.shape)]))
    if blocks.crowded(problem) and (found := _thinned(state, effort, warm)) is not None:
        return found
    relaxation = Relaxation(state, rng, gives_way=effort.gives_way)
    if state.infeasible and not effort.gives_way:
        return _Prices(np.zeros(problem.shape))
    point = solve_default(state, relaxation, relaxation.solve(warm), Sampler(problem.scope, effort.seed))
    scanned = None
    if problem.enumerates and not state.best.faults:
        scanned = Scanned(point.pool, point.width, relaxation.scale)
    return _Prices(point.penalty, point.rows.keyed(point.multipliers), scanned)


def _thinned(state: SolveState, effort: Effort, warm: Multipliers | None) -> _Prices | None:
    """An answer among a few of each item's tied alternatives, if one is found. It proves nothing by
    itself.
    """
    problem = state.problem
    fewer = problem.over(problem.parts.changed(blocks.thinned), guesses=False)
    trial = SolveState(fewer, state.started, state.time_limit, None)
    trial.any_answer = state.any_answer
    relaxation = Relaxation(trial, np.random.default_rng(effort.seed), gives_way=False)
    point = solve_default(trial, relaxation, relaxation.solve(warm), Sampler(problem.scope, effort.seed))
    if trial.best.faults:
        return None
    if (proof := relaxation.proof) is not None:
        state.raise_bound(relaxation.bound(replace(proof, pool=problem.scan(proof.penalty, 0.0))))
    state.offer("repair", replace(trial.best, rebuild=partial(blocks.on_thinned, trial.best.rebuild)))
    scanned = Scanned(point.pool, point.width, relaxation.scale)
    return _Prices(point.penalty, point.rows.keyed(point.multipliers), scanned)


def _without_truth(state: SolveState, effort: Effort) -> _Prices:
    """The proofs come from a solver that may see each item's truth, since no honest answer beats that one."""
    problem = state.problem
    seeing = problem.over(problem.parts.changed(Items.clairvoyant), guesses=False)
    proof = SolveState(seeing, state.started, state.time_limit, None)
    relaxation = Relaxation(proof, np.random.default_rng(effort.seed), gives_way=False)
    point = relaxation.solve(None)
    if relaxation.shortfalls.size(problem.items) <= LAST_RESORT_POOL / 10:
        solve_default(proof, relaxation, point, Sampler(problem.scope, effort.seed))
    state.bound, state.infeasible = proof.bound, proof.infeasible
    return _Prices(np.zeros(problem.shape), None if state.infeasible else solve_by_penalty(state))


def _status(state: SolveState) -> Status:
    if state.best.faults:
        return "infeasible" if state.infeasible else "unsolved"
    return "optimal" if state.optimal else "feasible"
