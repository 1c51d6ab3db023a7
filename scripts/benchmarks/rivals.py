"""What the benchmark holds the solver against: general solvers, and a long run with a MIP polish."""

from __future__ import annotations

import time
import warnings

import numpy as np

from rba.constraints.options import Constraints
from rba.core.reference import Reference
from rba.solve.general import General
from rba.solve.local_search import Search, worth_keeping
from rba.solve.problem import Problem
from rba.solve.programs import solve_pool
from rba.solve.rounding import rounded
from rba.solve.shards import Shards
from rba.solve.strategy import Effort, SolveState
from rba.structures import Structure

POLISHED_LABELS = 20


def general(
    name: str, structure: Structure, reference: Reference, constraints: Constraints, limit: float, goal: float
) -> tuple[float, float | None]:
    """Solve the whole integer program. Returns the seconds in the solver, and the score lost if it found any.

    Both stop at an answer that loses no more than `goal`.
    """
    from scripts.tools.whole_program import whole_program

    program = whole_program(structure, reference, constraints)
    if name == "highs":
        from scipy.optimize import Bounds, LinearConstraint, milp

        # SciPy does not know the target, and says that it hands it to HiGHS unread.
        warnings.filterwarnings("ignore", "Unrecognized options")
        started = time.perf_counter()
        result = milp(
            program.cost,
            constraints=LinearConstraint(program.matrix, program.lower, program.upper),
            integrality=np.ones(len(program.cost)),
            bounds=Bounds(0, program.most),
            options={"time_limit": limit, "objective_target": float(goal)},
        )
        if result.status in (2, 3):
            raise RuntimeError(result.message)
        # At the target SciPy withholds the answer, so all that is known is that it is no worse.
        return time.perf_counter() - started, goal if "Target" in result.message else result.fun

    from ortools.sat.python import cp_model

    model, scale = program.cp_sat()

    class StopAtGoal(cp_model.CpSolverSolutionCallback):
        def on_solution_callback(self) -> None:
            if self.objective_value / scale <= goal:
                self.stop_search()

    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = limit
    if name == "cp-sat-lp":
        # What suits the checker's programs best: one search, led by the whole linear relaxation.
        solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    status = solver.solve(model, StopAtGoal())
    if status in (cp_model.INFEASIBLE, cp_model.MODEL_INVALID):
        # Counted as a time-out, this would flatter our solver.
        raise RuntimeError(f"CP-SAT calls the program {solver.status_name(status)}")
    found = status != cp_model.UNKNOWN
    return solver.wall_time, float(program.cost @ np.array(solver.response_proto.solution)) if found else None


def polished(structure: Structure, reference: Reference, constraints: Constraints, seconds: float) -> float:
    """The least score lost in `seconds`: long annealing for a third, then HiGHS on some labels at a time."""
    rng = np.random.default_rng(0)
    problem = Problem(Shards(structure), reference, constraints)
    run = SolveState(problem, time.perf_counter(), seconds, None)
    general = General(run, Effort())
    prices, sampler = general.relax(), general.sampler
    assert prices is not None
    pool, penalty = prices.pool, prices.penalty
    energy = general.energy_at(prices)
    pool, choice = rounded(pool, penalty, prices.temperature, sampler)
    search = Search(pool, choice, energy, 36, sampler, run.expired)
    search.settle(prices.temperature)
    while run.seconds < seconds / 3:
        search.anneal((problem.total - search.score - run.bound) / energy.constrained.sum(), 5000)
    best = search.best
    run.offer("repair", run.answer_of(pool, penalty, best, problem.parts))

    while not run.expired():
        labels = np.zeros(problem.shape)
        labels[rng.permutation(np.flatnonzero(energy.constrained))[:POLISHED_LABELS]] = 1
        touches = pool.counts @ labels.ravel() > 0
        keep = worth_keeping(pool, best, penalty, 10, sampler) & (touches | touches[best][pool.unit])
        part, origin = pool.around(best, keep)
        scale = run.best.score_lost - run.bound
        found = solve_pool(part, problem.required, scale, None, min(20, seconds - run.seconds))
        if found.x is not None:
            trial, before = pool.with_options(best, origin[found.x]), run.best
            run.offer("exact", run.answer_of(pool, penalty, trial, problem.parts))
            best = best if run.best is before else trial
    if run.best.faults:
        raise RuntimeError("the long run found no feasible answer")
    return run.best.score_lost
