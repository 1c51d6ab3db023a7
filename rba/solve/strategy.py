"""What every way of solving has in common: the interface, the clock, the best answer and the best bound."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from rba.constraints.rows import Multipliers
from rba.constraints.scope import Columns
from rba.core import defaults
from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError, require_seed
from rba.core.optimality import OPTIMALITY_TOLERANCE
from rba.solve.pool import Pool
from rba.solve.problem import Problem
from rba.solve.shards import Shards
from rba.structures.base import Output
from rba.structures.items import Items

SOLVERS = ("dual", "subgradient")

Rebuild = Callable[[Items, int], Output]
"""Gives an answer's output for a shard and its number."""


@dataclass(frozen=True)
class Step:
    """One point of a run's progress: the labels outside their constraints, the score lost, the best bound."""

    phase: str
    seconds: float
    violations: int
    score_lost: float
    score_lost_bound: float | None


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How to solve.

    mode: "decision" picks an output for each item, and "distribution" a distribution over its outputs.
    gives_way: where not everything can be met, mend what can be. Otherwise stop there.
    any_answer: stop at the first answer that meets everything.
    """

    solver: str = "dual"
    mode: str = "decision"
    time_limit: float = defaults.TIME_LIMIT
    seed: int = defaults.SEED
    progress: Callable[[Step], None] | None = None
    gives_way: bool = True
    any_answer: bool = False

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"there is no solver {self.solver!r}: choose {' or '.join(SOLVERS)}")
        if not isinstance(self.time_limit, Real) or not self.time_limit > 0:
            raise InputError(f"the time limit must be a number of seconds above 0, not {self.time_limit!r}")
        require_seed(self.seed)


class Strategy(ABC):
    """One way to solve some problems. It offers answers and bounds to `state`, which keeps the best.

    `warm` are the multipliers of an earlier solution for the same corpus.
    """

    def __init__(self, state: SolveState, effort: Effort, warm: Multipliers | None = None) -> None:
        self.state, self.problem, self.effort, self.warm = state, state.problem, effort, warm

    @abstractmethod
    def takes(self) -> bool:
        """Whether the problem is of this strategy's kind."""

    @abstractmethod
    def solve(self) -> bool:
        """Whether that settles the problem. If not, the next strategy that takes it goes on."""


@dataclass(frozen=True, eq=False)
class Scanned:
    """The solver's last pool and its width, and the scores' scale."""

    pool: Pool
    width: float
    scale: float


@dataclass(frozen=True, eq=False)
class Prices:
    """A penalty under which decoding comes near the best answer, with its multipliers and its pool."""

    penalty: Floats
    multipliers: Multipliers | None = None
    scanned: Scanned | None = None


@dataclass(frozen=True, eq=False)
class Incumbent:
    """An answer, with the labels at fault in it and those that are `worse` off than the model had them."""

    totals: Array
    worse: int
    faults: int
    score_lost: float
    rebuild: Rebuild
    source: tuple[Pool, Floats, Ints] | None = None
    """The pool, the penalty of its scan and the choice, if the answer came from those."""
    penalty: tuple[Floats, float] | None = None
    """The penalty and the temperature of the noise, if the answer is each item's best under those."""

    @property
    def rank(self) -> tuple[int, int, float]:
        return self.worse, self.faults, self.score_lost


class SolveState:
    """One solve so far: its clock, the `best` answer with its `prices`, and the best `bound`."""

    def __init__(
        self, problem: Problem, started: float, time_limit: float, progress: Callable[[Step], None] | None
    ) -> None:
        self.problem, self.started, self.time_limit, self.progress = problem, started, time_limit, progress
        self.history: list[Step] = []
        self.bound, self.infeasible, self.timed_out = 0.0, False, False
        self.any_answer, self.prices = False, Prices(np.zeros(problem.shape))
        faults = int(problem.at_fault(problem.before).sum())
        self.best = Incumbent(problem.before, 0, faults, 0.0, _own, penalty=(np.zeros(problem.shape), 0.0))
        self.report("start", faults, 0.0)

    def of(self, problem: Problem) -> SolveState:
        """A new solve of a related problem, on the same clock."""
        state = SolveState(problem, self.started, self.time_limit, None)
        state.any_answer = self.any_answer
        return state

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def seconds_left(self) -> float:
        return self.time_limit - self.seconds

    def expired(self) -> bool:
        self.timed_out = self.seconds > self.time_limit
        return self.timed_out

    @property
    def optimal(self) -> bool:
        lost = self.best.score_lost
        close = lost - self.bound <= OPTIMALITY_TOLERANCE * lost + 2 * self.problem.rounding
        return self.problem.exact and not self.best.faults and close

    @property
    def content(self) -> bool:
        """Whether a better answer is of no use."""
        return self.any_answer and not self.best.faults

    def raise_bound(self, bound: float) -> None:
        self.bound = max(self.bound, bound - self.problem.rounding)

    def offer(self, phase: str, answer: Incumbent) -> None:
        """Keep an answer if fewer labels are at fault in it, or as many for less score, and none is worse."""
        if answer.rank < self.best.rank:
            self.best = answer
        self.report(phase, answer.faults, answer.score_lost)

    def answer(self, totals: Array, lost: float, rebuild: Rebuild) -> Incumbent:
        problem, totals = self.problem, np.reshape(totals, self.problem.shape)
        faults = int(problem.at_fault(totals).sum())
        worse = int(problem.worse(totals).sum()) if faults else 0
        return Incumbent(totals, worse, faults, lost if abs(lost) > problem.rounding else 0.0, rebuild)

    def answer_of(self, pool: Pool, penalty: Floats, choice: Ints, parts: Shards) -> Incumbent:
        """`pool` was scanned from `parts` at `penalty`."""
        (totals, loss), picks, columns = pool.tally(choice), pool.picks(choice), self.problem.columns
        lost = self.problem.total - pool.total + loss
        if self.problem.enumerates:
            answer = self.answer(totals, lost, partial(_assembled, penalty, columns, picks))
            return replace(answer, source=(pool, penalty, choice))
        # Now, since what has been collected from a decoder changes with each scan.
        (output,) = parts.map(lambda collected: collected.assemble(penalty, columns, *picks[0]))
        return self.answer(totals, lost, lambda items, part: output)

    def answer_under(self, penalty: Floats, temperature: float = 0.0) -> Incumbent:
        """Each item's best output under a penalty, measured by a pass over the corpus."""
        decode = partial(decoded, penalty, self.problem.columns, temperature)
        totals, scores = zip(
            *self.problem.parts.map(partial(_measured, decode, self.problem.columns)), strict=True
        )
        answer = self.answer(np.sum(totals, axis=0), self.problem.total - sum(scores), decode)
        return replace(answer, penalty=(penalty, temperature))

    def report(self, phase: str, faults: int, lost: float) -> None:
        bound = self.bound if self.problem.exact and not self.infeasible else None
        self.history.append(Step(phase, self.seconds, faults, lost, bound))
        if self.progress is not None:
            self.progress(self.history[-1])


def _own(items: Items, part: int) -> Output:
    return items.structure.decode()


def _assembled(
    penalty: Floats, columns: Columns, picks: list[tuple[Array, ...]], items: Items, part: int
) -> Output:
    return items.assemble(penalty, columns, *picks[part])


def decoded(penalty: Floats, columns: Columns, temperature: float, items: Items, part: int = 0) -> Output:
    return replace(items, temperature=temperature).decode(penalty, columns)


def _measured(decode: Callable[[Items], Output], columns: Columns, items: Items) -> tuple[Array, float]:
    output = decode(items)
    return items.totals(output, columns), items.score(output)
