"""One job: a corpus and its settings, posed as a problem for the solvers, and the rule from its solution."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from numbers import Real
from typing import Any, Literal, cast

import numpy as np

from rba.auditing import rebase_corpus
from rba.calibration.aim import checked_labels, fit_inside, fit_on_edge
from rba.calibration.edge import Fit, measured
from rba.calibration.outcome import Decider, Outcome, measure
from rba.calibration.population import Population, Shortage
from rba.calibration.strata import common_weights, toward_common
from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.options import Constraints
from rba.constraints.scope import all_groups
from rba.core import defaults
from rba.core.arrays import Array, Floats
from rba.core.cautions import Doubt
from rba.core.counts import positions
from rba.core.errors import InputError, require_seed
from rba.core.names import file_name
from rba.inputs.corpus import Corpus, Part
from rba.rule import Rule
from rba.rule.decoding import PartOutput, View, require_labels
from rba.rule.terms import Mode, Price
from rba.solve.problem import Problem
from rba.solve.shards import opened
from rba.solve.solver import Effort, Solution, solve_problem
from rba.solve.strategy import Step
from rba.structures import Choice, MultiLabel, Structure
from rba.structures.items import Items
from rba.structures.objective import OBJECTIVES, Objective

ENOUGH = 0.9
"""The probability for which the items needed are counted, unless a higher one is asked for."""
FEW_ITEMS = 30


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to solve, and how to fit the rule. The fields are options of `rba calibrate`.

    Attributes:
        objective: By default accuracy where a rate is required and probabilities can order the items,
            else likelihood.
        aim: By default inside, except in distribution mode, where the rule is the answer itself.
        progress: Is told each stage in a few words.
    """

    mode: Mode = "decision"
    objective: Objective | None = None
    solver: str = "dual"
    time_limit: float = defaults.TIME_LIMIT
    seed: int = defaults.SEED
    scheduler: str | None = None
    against: str = "training"
    check: bool = False
    aim: Literal["inside", "edge"] | None = None
    min_probability: float | None = None
    confidence: float | None = None
    progress: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        choices = {"mode": ("decision", "distribution"), "objective": OBJECTIVES, "aim": ("inside", "edge")}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed and (value is not None or name == "mode"):
                raise InputError(f"the {name} is {' or '.join(allowed)}, not {value!r}")
        require_seed(self.seed)
        level, least = self.confidence, self.min_probability
        if level is not None and not (isinstance(level, Real) and 0.5 <= float(level) < 1):
            raise InputError(f"the confidence must be from 0.5 to below 1, such as 0.95, not {level!r}")
        if least is not None and not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise InputError(f"--min-probability must be from 0 to 1, such as 0.9, not {least!r}")
        if level and self.aim == "edge":
            raise InputError("--confidence needs a rule that aims inside the limits: leave out --aim edge")
        for_decisions = {
            "--check": self.check,
            "--solver": self.solver != "dual",
            "--objective": self.objective == "accuracy",
            "--aim inside": self.aim == "inside",
            "--min-probability": least is not None,
        }
        if self.distribution and (option := next((o for o, used in for_decisions.items() if used), None)):
            raise InputError(f"{option} is for decisions, not for --mode distribution: leave one of them out")

    @property
    def aims_inside(self) -> bool:
        return self.aim != "edge" and not self.distribution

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


class Job:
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
            within=corpus.schema.within,
        )
        self.constraints.require_reference(self.corpus.reference)
        if settings.min_probability is not None and not self.constraints.limits:
            raise InputError("--min-probability is about rates and shares, not --total: add --require")
        self.plain: Outcome = measure(
            self.corpus, [None], expected=settings.distribution, scheduler=settings.scheduler
        )[0]
        self.constraints = self.constraints.among(self.plain.labels, multi_label=self.plain.multi_label)
        if self.constraints.within and (corpus.blind or not self.plain.group_known):
            raise InputError(
                "--within needs each item's own group, so it goes neither with --blind nor with groups "
                "that the model predicts: calibrate each stratum on its own"
            )
        if self.constraints.within and not self.constraints.limits:
            raise InputError("--total counts over all strata, so --within would hold nothing: add --require")
        if self.holdout is not None:
            self._check_holdout(self.holdout)
        by_accuracy = constraints.any_of(RATES) and self.plain.suits_accuracy and not settings.distribution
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

    def _check_holdout(self, holdout: Corpus) -> None:
        """Before the solve, and by name: the audit's own refusal would seem to be of the corpus."""
        first, name = holdout.parts[0](), self.constraints.any_of(NEED_TRUTH)
        require_labels(first.structure, self.plain.labels)
        if name and first.truth is None and self.plain.decisions.has_true_labels:
            raise InputError(
                f"{name} needs the true labels, and the held-out items ({file_name(holdout.name)}) have "
                "none: add them, or leave out --holdout"
            )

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

    def rule(self, problem: Problem, solution: Solution) -> tuple[Rule, Shortage | None]:
        """The rule, and where the items are too few for it to be relied on."""
        if self.settings.distribution:
            return self.rule_of(Fit(solution.penalty), problem, solution, None)
        population = self.population(problem, solution)
        return self.rule_of(self.fit(problem, solution, population), problem, solution, population)

    def population(self, problem: Problem, solution: Solution, *, raw: bool = False) -> Population:
        return Population(problem, checked_labels(problem, solution), sampled=self.corpus.sampled, raw=raw)

    def fit(self, problem: Problem, solution: Solution, population: Population) -> Fit:
        """Its totals are those of the population's problem."""
        self.settings.tell("Fitting the rule")
        seconds = self.settings.time_limit / 4
        if self.settings.aims_inside:
            fit = fit_inside(problem, solution, population, seconds)
            return measured(population.problem, toward_common(problem, fit))
        return measured(population.problem, fit_on_edge(problem, solution, seconds))

    def rule_of(
        self, fit: Fit, problem: Problem, solution: Solution, population: Population | None
    ) -> tuple[Rule, Shortage | None]:
        """A fit as a rule, with the `population`'s chance of meeting the limits under it."""
        corpus, view, wanted = self.corpus, self.view, max(self.settings.min_probability or 0, ENOUGH)
        chance, shortage = (None, None) if population is None else population.outlook(fit.totals, wanted)
        scope, columns = problem.scope, problem.columns
        constraints, order = scope.constraints, positions(corpus.reference.groups, scope.groups)
        offsets, slopes = 0.0 - fit.penalty[:, columns.block("all")], None
        if columns.truth:
            true, false = (fit.penalty[:, columns.block(among)] for among in ("true", "false"))
            offsets, slopes = offsets - false, (false - true)[:, order]
        names: dict[str, Any] = {
            "labels": scope.labels,
            "groups": corpus.reference.groups,
            "multi_label": self.plain.multi_label,
        }
        rule = Rule(
            **vars(corpus.schema) | names,
            status=solution.status,
            offsets=offsets[:, order],
            slopes=slopes,
            ungrouped=0.0 - fit.penalty[:, columns.groups] if columns.ungrouped else None,
            common=tuple(common_weights(problem)[order].tolist()) if constraints.within else (),
            temperature=float(fit.temperature),
            seed=int(view.seed),
            draws=view.draws,
            objective=view.objective,
            mode="distribution" if view.distribution else "decision",
            group_known=self.plain.group_known,
            requirements=constraints.to_dict(),
            reference=corpus.reference,
            prices=tuple(cast("Iterator[Price]", solution.required.named(solution.multipliers))),
            scale=problem.scale,
            fitted={
                "corpus": file_name(corpus.name),
                "items": problem.items,
                "margin": constraints.to_dict()["margin"],
                "no_amplification": bool(constraints.no_amplification),
                "aim": "inside" if self.settings.aims_inside else "edge",
                "probability_met": chance,
                "shrunk": self.settings.aims_inside and population is not None and population.is_shrunk,
                **({"weighted": True} if corpus.sampled else {}),
            },
        )
        return rule, shortage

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
    if not (count := _shared_items(corpus, holdout)):
        return holdout
    found = f"{count:,} of the held-out items are also among those that are calibrated"
    if settings.confidence:
        raise InputError(f"{found}, so they cannot test a certificate: give other items")
    doubt = Doubt(
        f"{found}, so the rule looks better than it is. Give --holdout other items.", "not_held_out"
    )
    return replace(holdout, notes=(*holdout.notes, doubt))


def _check_pair(corpus: Corpus, settings: Settings, holdout: Corpus | None) -> None:
    stated = corpus.options and corpus.options.score_kind
    if settings.distribution and (stated == "points" or corpus.score_kind == "decision"):
        raise InputError(
            "--mode distribution needs probabilities or logits, and these scores are points or hard "
            "decisions: leave it out"
        )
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


def _shared_items(corpus: Corpus, holdout: Corpus) -> int:
    """How many held-out items are in the corpus too, by the first shard of each.

    Two files may number their rows alike, so ids count only if every one that they share has the same scores.
    """
    parts = corpus.parts[0](), holdout.parts[0]()
    if not all(part.structure.enumerates for part in parts):
        return 0
    _, *rows = np.intersect1d(_ids(parts[0]), _ids(parts[1]), return_indices=True)
    if len(rows[0]) < FEW_ITEMS:
        return 0
    ours, theirs = (_fingerprints(part.structure)[at] for part, at in zip(parts, rows, strict=True))
    return len(rows[0]) if np.ptp(ours) > 0 and np.allclose(ours, theirs, rtol=1e-6, atol=1e-9) else 0


def _ids(part: Part) -> Array:
    return np.asarray(np.arange(len(part.structure)) if part.ids is None else part.ids).astype(str)


def _fingerprints(structure: Structure) -> Floats:
    """A number for each item that its scores decide, in whatever order the labels come."""
    if not isinstance(structure, Choice | MultiLabel):
        return structure.decode().scores
    scores = structure.scores if isinstance(structure, Choice) else structure.label_scores
    return np.asarray(np.tanh(scores).reshape(len(scores), -1).sum(axis=1), dtype=np.float64)
