"""A corpus and its settings, posed as a problem for the solvers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from numbers import Real

from rba.auditing import rebase_corpus
from rba.calibration.fitting import fit_penalty, rule_of
from rba.calibration.held_out import shared_items
from rba.calibration.outcome import Decider, Outcome, measure
from rba.constraints.constraint_set import require_reference
from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.options import Constraints
from rba.constraints.scope import all_groups
from rba.core.cautions import Doubt
from rba.core.errors import InputError, require_seed
from rba.inputs.corpus import Corpus, Part
from rba.rule import Rule
from rba.rule.decoding import PartOutput, View, require_labels
from rba.rule.terms import Mode
from rba.solve.aim import Fit
from rba.solve.problem import Problem
from rba.solve.shards import opened
from rba.solve.solver import Effort, Solution, solve_problem
from rba.solve.strategy import Step
from rba.structures.items import Items
from rba.structures.objective import OBJECTIVES, Objective


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to solve. `progress` is told each stage in a few words.

    Without an `objective` it is accuracy where a rate is required and the structure has one, else likelihood.
    """

    mode: Mode = "decision"
    objective: Objective | None = None
    solver: str = "dual"
    time_limit: float = 60.0
    seed: int = 0
    scheduler: str | None = None
    against: str = "training"
    check: bool = False
    confidence: float | None = None
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        if self.mode not in ("decision", "distribution"):
            raise InputError(f"the mode is decision or distribution, not {self.mode!r}")
        if self.objective not in (None, *OBJECTIVES):
            raise InputError(f"the objective is {' or '.join(OBJECTIVES)}, not {self.objective!r}")
        require_seed(self.seed)
        level = self.confidence
        if level is not None and not (isinstance(level, Real) and 0.5 <= float(level) < 1):
            raise InputError(f"the confidence must be from 0.5 to below 1, such as 0.95, not {level!r}")
        given = {
            "--check": self.check,
            "--solver": self.solver != "dual",
            "--objective": self.objective == "accuracy",
        }
        if self.distribution and any(given.values()):
            option = next(option for option, used in given.items() if used)
            raise InputError(f"{option} is for decisions, not for --mode distribution: leave one of them out")

    @property
    def distribution(self) -> bool:
        return self.mode == "distribution"

    @property
    def effort(self) -> Effort:
        return Effort(
            solver=self.solver,
            mode=self.mode,
            time_limit=self.time_limit,
            seed=self.seed,
            progress=self.report,
        )

    def tell(self, stage: str) -> None:
        if self.progress is not None:
            self.progress(stage)

    def report(self, step: Step) -> None:
        self.tell(f"Solving ({step.phase}): {step.violations:,} labels outside")


class Posed:
    """`corpus` and `holdout` are over the reference that was asked for, and `constraints` know their positive
    label and their group columns. `plain` is what the model's own outputs do.
    """

    def __init__(
        self, corpus: Corpus, constraints: Constraints, settings: Settings, holdout: Corpus | None
    ) -> None:
        _check_pair(corpus, settings, holdout)
        settings.tell("Auditing the model")
        self.settings, self.corpus = settings, rebase_corpus(corpus, settings.against)
        self.holdout = holdout and rebase_corpus(_if_new(holdout, corpus, settings), settings.against)
        self.constraints = replace(
            constraints.over(self.corpus.reference),
            positive=constraints.positive or corpus.rated,
            each_group=constraints.each_group or corpus.each_group,
        )
        require_reference(self.constraints, self.corpus.reference)
        self.plain: Outcome = measure(
            self.corpus, [None], expected=settings.distribution, scheduler=settings.scheduler
        )[0]
        if self.holdout is not None:
            require_labels(self.holdout.parts[0]().structure, self.plain.labels)
        by_accuracy = constraints.any_of(RATES) and self.plain.has_accuracy and not settings.distribution
        self.view = View(
            groups=all_groups(self.plain.groups, self.corpus.reference),
            objective=settings.objective or ("accuracy" if by_accuracy else "likelihood"),
            distribution=settings.distribution,
            by_truth=constraints.any_of(NEED_TRUTH) is not None,
            measures=True,
            thresholds=corpus.thresholds,
            seed=settings.seed,
        )
        self._firsts = list(accumulate(self.plain.sizes, initial=0))
        self.loaders: list[Callable[[], Items]] = [
            partial(_items, self.view, load, first)
            for load, first in zip(corpus.parts, self._firsts, strict=False)
        ]
        """The corpus as the solvers and the checker take it. They pickle, for Dask."""
        self._only: Items | None = None

    @contextmanager
    def problem(self) -> Iterator[Problem]:
        self._started: float | None = time.perf_counter()
        with opened(self.loaders, self.settings.scheduler) as shards:
            self._only = shards.whole
            yield Problem(shards, self.corpus.reference, self.constraints)

    def solve(self, problem: Problem, effort: Effort, start: Solution | None = None) -> Solution:
        # The first solve's time includes the survey of the corpus.
        started, self._started = self._started, None
        return solve_problem(problem, effort, start, started)

    def rule(self, problem: Problem, solution: Solution) -> Rule:
        fit = Fit(solution.penalty)
        if not self.settings.distribution:
            self.settings.tell("Fitting the rule")
            fit = fit_penalty(problem, solution, self.settings.time_limit / 4)
        return self.rule_from(fit, problem, solution)

    def rule_from(self, fit: Fit, problem: Problem, solution: Solution) -> Rule:
        task = {"multi_label": self.plain.multi_label, "group_known": self.plain.group_known}
        return rule_of(fit, problem, solution, self.corpus, self.view, **task)

    def decider(self, solution: Solution) -> Decider:
        """It pickles, for Dask."""
        return partial(_decided, replace(solution, scanned=None), self.view, self._only)

    def measure(self, answers: Sequence[Decider]) -> list[Outcome]:
        return measure(self.corpus, answers, scheduler=self.settings.scheduler, sizes=self.plain.sizes)


def _decided(
    solution: Solution, view: View, only: Items | None, part: Part, number: int, first: int
) -> PartOutput:
    items = only or view.items(part, first)
    if not view.distribution:
        return PartOutput(part, solution.output(items, number))
    top = replace(view, distribution=False).items(part, first) if part.marginals else items
    priced, penalty, _ = items.priced(solution.penalty, solution.required.scope.columns)
    return PartOutput(part, solution.output(top, number), penalty, priced)


def _items(view: View, load: Callable[[], Part], first: int) -> Items:
    return view.items(load(), first)


def _if_new(holdout: Corpus, corpus: Corpus, settings: Settings) -> Corpus:
    """Items that the fit has seen void a certificate, and flatter any other measurement."""
    if not (count := shared_items(corpus, holdout)):
        return holdout
    found = f"{count:,} of the held-out items are also among those that are calibrated"
    if settings.confidence:
        raise InputError(f"{found}, so they cannot test a certificate: give other items")
    doubt = Doubt(
        f"{found}, so the rule looks better than it is. Give --holdout other items.", "not_held_out"
    )
    return replace(holdout, notes=(*holdout.notes, doubt))


def _check_pair(corpus: Corpus, settings: Settings, holdout: Corpus | None) -> None:
    if settings.distribution and corpus.thresholds:
        raise InputError("--decision-threshold is for decisions, not for --mode distribution: leave one out")
    if holdout is None:
        return
    if holdout.parts is corpus.parts:
        raise InputError("the held-out items are those to be calibrated: give other items")
    if dict(holdout.thresholds) != dict(corpus.thresholds):
        raise InputError("the held-out items were read with another decision threshold: use the same")
    if holdout.blind != corpus.blind:
        raise InputError("only one of the corpus and the held-out items is blind: load both with blind=True")
