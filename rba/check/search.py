"""Close the gap between an answer and the Lagrangian bound with OR-Tools' CP-SAT.

At the bound's multipliers, an answer that uses an output `width` short of its item's best loses at least
`bound + width`. So a program over the nearer outputs proves the smaller of that and its own optimum, and no
more: it settles the question only once `width` spans the whole gap.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from rba.check.bound import Bound
from rba.check.instance import Instance, smallest
from rba.check.program import IntegerProgram, build
from rba.check.rules import Rules
from rba.core.arrays import Floats, Ints
from rba.core.optimality import OPTIMALITY_TOLERANCE

FIRST_BUDGET = 2_000
MOST_VARIABLES = 400_000
POLISH_EFFORT = 2.0
"""How long to go on improving an answer that beats the given one, in CP-SAT's deterministic time."""


@dataclass
class Bracket:
    """The least score lost of any feasible answer lies from `low` to `high`; both may be infinite."""

    low: float
    high: float
    timed_out: bool = False

    @property
    def closed(self) -> bool:
        return self.low >= self.high * (1 - OPTIMALITY_TOLERANCE)


def search(
    problem: Instance,
    rules: Rules,
    bound: Bound,
    given: float,
    *,
    deadline: float,
    seed: int,
    progress: Callable[[str], None],
) -> Bracket:
    """Widen the program until the score lost `given` is proved or beaten, or time or size runs out."""
    bracket = Bracket(min(bound.value, given), given, bound.timed_out)
    beats = given * (1 - OPTIMALITY_TOLERANCE)
    top = max(abs(run.top).max() for run in problem.runs)
    heaviest = max(run.weight.max() for run in problem.runs)
    rounding = heaviest * (1e-9 * problem.scale + 1e-12 * (top + abs(bound.penalty).max()))
    if bound.value > given * (1 + 1e-6) + rounding * problem.items:
        raise RuntimeError(f"the bound {bound.value} exceeds the score lost {given} of a feasible answer")
    budget, width = FIRST_BUDGET, 0.0
    while not bracket.closed and bracket.high >= beats and width < bracket.high - bound.value:
        if time.monotonic() >= deadline:
            bracket.timed_out = True
            break
        width = min(_width(problem, bound.penalty, budget, rounding), bracket.high - bound.value)
        program = build(problem, rules, bound.penalty, width + rounding, MOST_VARIABLES)
        if program is None or budget > MOST_VARIABLES:
            break
        progress(f"Solving an integer program of {len(program.cost):,} variables")
        inside, lost = _explore(program, rules, bracket.high, beats, deadline, seed)
        bracket.high = min(bracket.high, lost)
        bracket.low = min(max(bracket.low, min(inside, bound.value + width)), bracket.high)
        bracket.timed_out = not bracket.closed and time.monotonic() >= deadline
        budget *= 4
    return bracket


def _width(problem: Instance, penalty: Floats, budget: int, rounding: float) -> float:
    """The width that takes in `budget` variables besides the tied ones; infinite if there are no more."""
    nearest: Floats = np.empty(0)
    for _, space in problem:
        fresh = smallest(space.regrets(penalty), budget, above=rounding)
        nearest = smallest(np.concatenate([nearest, fresh]), budget, above=rounding)
    return float(nearest.max()) if len(nearest) == budget else np.inf


def _explore(
    program: IntegerProgram, rules: Rules, cutoff: float, beats: float, deadline: float, seed: int
) -> tuple[float, float]:
    """A lower bound on the program's optimum, and the least score lost of an answer that it found."""
    inside, x = _solve(program, cutoff, deadline, seed, stop_below=beats)
    lost = _lost(program, rules, x)
    if x is not None and lost < beats:
        polished, x = _solve(program, lost, deadline, seed, hint=x)
        inside = max(inside, polished)
    last = _lost(program, rules, x)
    if x is not None and last == np.inf and program.doubt.any():
        last = _explore(program.strict(), rules, min(cutoff, lost), beats, deadline, seed)[1]
    return inside, min(lost, last)


def _lost(program: IntegerProgram, rules: Rules, x: Ints | None) -> float:
    """The score lost of CP-SAT's answer, recounted like any other. Infinite if it passed the rows alone."""
    if x is None:
        return np.inf
    broken = any(rules.broken(program.totals(x)))
    if not program.holds(x) or (broken and rules.complete and not program.doubt.any()):
        raise RuntimeError("CP-SAT returned an answer that breaks the constraints")
    return np.inf if broken else program.offset + float(program.cost @ x)


class _StopBelow(cp_model.CpSolverSolutionCallback):
    def __init__(self, program: IntegerProgram, target: float) -> None:
        super().__init__()
        self.program, self.target = program, target

    def on_solution_callback(self) -> None:
        if self.program.offset + self.program.cost @ list(self.response_proto.solution) < self.target:
            self.stop_search()


def _solve(
    program: IntegerProgram,
    cutoff: float,
    deadline: float,
    seed: int,
    *,
    stop_below: float = -np.inf,
    hint: Ints | None = None,
) -> tuple[float, Ints | None]:
    """A lower bound on the program's optimum, and the best answer found that loses about `cutoff` or less."""
    room = cutoff - program.offset
    if room <= 0:
        return cutoff, None
    # Above the cutoff, so that a cost that is cut off cannot pass for a cheap one.
    model, scale = program.cp_sat(ceiling=2 * room)
    if room * scale < 2**61 and len(model.proto.objective.vars):
        model.proto.objective.domain.extend((0, int(room * scale) + 1))
    solver = cp_model.CpSolver()
    # One worker with the full linear relaxation: repeatable, and the strongest on these programs.
    solver.parameters.num_workers = 1
    solver.parameters.linearization_level = 2
    solver.parameters.random_seed = seed % 2**31
    solver.parameters.relative_gap_limit = OPTIMALITY_TOLERANCE / 10
    solver.parameters.catch_sigint_signal = False
    solver.parameters.max_time_in_seconds = max(deadline - time.monotonic(), 0)
    if hint is not None:
        solver.parameters.max_deterministic_time = POLISH_EFFORT
        model.proto.solution_hint.vars.extend(range(len(hint)))
        model.proto.solution_hint.values.extend(hint.tolist())

    # On another thread, so that Ctrl-C reaches this one.
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(solver.solve, model, _StopBelow(program, stop_below))
        try:
            status = running.result()
        finally:
            while not running.done():
                solver.stop_search()
                time.sleep(0.01)

    if status == cp_model.INFEASIBLE:
        return cutoff, None
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"CP-SAT refused the program: {model.validate() or solver.solution_info()}")
    if status == cp_model.UNKNOWN:
        return 0.0, None
    answer = np.array(list(solver.response_proto.solution), dtype=np.int64)
    return min(program.offset + solver.best_objective_bound / scale, cutoff), answer
