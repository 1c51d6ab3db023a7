"""Calibrate at several limits, each from the last one's multipliers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.auditing import Audit
from rba.calibration import run
from rba.calibration.job import Job, Settings
from rba.calibration.outcome import Outcome, measure
from rba.calibration.result import Calibration, Holdout
from rba.constraints.families import FAMILIES, RATIOS, SHARES
from rba.constraints.findings import refuse_unsettled
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import file_name
from rba.inputs.corpus import Corpus
from rba.report.summaries import REPORT_FILE, SWEEP_FILE, Reported
from rba.rule import Rule
from rba.solve.solver import Solution

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-sweep", 1
FILES = (SWEEP_FILE, REPORT_FILE)

MARGINS = (0.2, 0.1, 0.05, 0.02, 0.01)
RATIO_LIMITS = (0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Sweep(Reported):
    """What `rba.sweep` returns: a calibration's figures at each of several limits, the loosest first.

    `print` it for the table, and `save` it for the plot. The attributes are the keys of `sweep.json`.

    Attributes:
        swept: The requirement whose limit varies. `constraints` holds all the rest.
        runs: For each `limit`: its `status`, the items `changed`, the `score_lost`, the figures `before` and
            `after`, the rule's `probability_met`, and the rule's figures on any `holdout`.
        task_metric: What each run's `task_score` is: "accuracy" or "macro_f1", or None without true labels.

    Examples:
        >>> import rba
        >>> from rba.examples import income
        >>> found = rba.sweep(income("dev"), require={"parity": [0.1, 0.05]})
        >>> [(run["limit"], run["status"]) for run in found.runs]
        [(0.1, 'optimal'), (0.05, 'optimal')]
    """

    corpus: str
    items: int
    task_metric: str | None
    constraints: Json
    holdout: Json | None
    notes: list[str]
    runs: list[Json]
    swept: str = SHARES.name
    attribute: str | None = None
    objective: str = "likelihood"
    groups: Sequence[Json] = ()
    provenance: Json | None = None

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}

    def to_frame(self) -> pd.DataFrame:
        """A row for each run, with columns such as `after.task_score`."""
        import pandas as pd

        return pd.json_normalize(self.runs)

    def __repr__(self) -> str:
        limits = ", ".join(format(each.get("limit", each["margin"]), "g") for each in self.runs)
        return f"<Sweep: {'margins' if self.swept == SHARES.name else self.swept} {limits}>"


def limits_to_try(
    require: Mapping[str, Any] | None, margins: Sequence[float] | None
) -> tuple[str, Sequence[float], dict[str, Any]]:
    """The requirement whose limit varies, its limits, and `require` with one limit for each name.

    That is the one with a list of limits. Without any, it is the first, at usual limits and its own.
    """
    given = dict(require or {})
    lists = {name: list(each) for name, each in given.items() if np.ndim(each) == 1}
    if margins is not None:
        if np.ndim(margins) != 1:
            raise InputError(f"margins must be a list, such as [{margins!r}]")
        if SHARES.name in given:
            raise InputError("--margins and --require shares are one limit: give one of them")
        lists[SHARES.name] = list(margins)
    if len(lists) > 1:
        raise InputError(f"a sweep varies one limit, and {' and '.join(lists)} have several: give one list")
    if not lists and given:
        name, limit = next(iter(given.items()))
        usual: Sequence[float] = RATIO_LIMITS if name in RATIOS else MARGINS
        if name in FAMILIES and FAMILIES[name].in_units and isinstance(limit, Real):
            usual = tuple(each / defaults.MARGIN * float(limit) for each in MARGINS)
        lists[name] = [*usual, limit]
    ((swept, limits),) = (lists or {SHARES.name: list(MARGINS)}).items()
    if not limits:
        raise InputError("there is no limit to try: give one or more, such as 0.1,0.05")
    return swept, limits, given | ({swept: limits[-1]} if swept in given else {})


def run_sweep(
    corpus: Corpus,
    swept: str,
    limits: Sequence[float],
    constraints: Constraints,
    settings: Settings,
    holdout: Corpus | None,
) -> Sweep:
    """Calibrate at each of the `limits` of the requirement `swept`."""
    each = sorted(
        {_with_limit(constraints, swept, limit) for limit in limits},
        key=lambda at: at.limits[swept],
        reverse=swept not in RATIOS,
    )
    job = Job(corpus, each[0], settings, holdout)
    corpus, holdout, plain = job.corpus, job.holdout, job.plain
    each = [_with_limit(job.constraints, swept, at.limits[swept]) for at in each]
    first = plain.audit(each[0], seed=None, against=settings.against)
    run.require_something_checked(first)
    metric = None if first.macro_f1 is None else "macro_f1" if first.multi_label else "accuracy"

    def figures(outcome: Outcome, at: Constraints, model: Outcome) -> Json:
        at = at if model is plain else run.scaled(at, model.weight / plain.weight)
        audit = outcome.audit(at, seed=None, against=settings.against, model=model)
        return _figures(audit, swept, audit.macro_f1 if audit.multi_label else audit.accuracy)

    solutions: list[Solution] = []
    rules: list[Rule] = []
    with job.problem() as whole:
        for at in each:
            told = replace(settings, progress=partial(_tell, settings, swept, at.limits[swept]))
            start = next((solution for solution in reversed(solutions) if solution.feasible), None)
            solutions.append(job.solve(problem := whole.under(at), told.effort, start))
            rules.append(job.rule(problem, solutions[-1])[0])

    settings.tell("Auditing the answers")
    outcomes = job.measure([job.decider(solution) for solution in solutions])
    runs: list[Json] = [
        {
            "margin": at.to_dict()["margin"],
            "limit": at.limits[swept],
            "status": solution.status,
            "changed": outcome.changes.changed,
            "score_lost": float(solution.score_lost),
            "score_lost_bound": solution.score_lost_bound,
            "seconds": solution.seconds,
            "before": figures(plain, at, plain),
            "after": figures(outcome, at, plain),
            "probability_met": rule.probability_met,
            "holdout": None,
        }
        for at, solution, outcome, rule in zip(each, solutions, outcomes, rules, strict=True)
    ]
    for entry in runs:
        refuse_unsettled(entry["after"]["requirements"])
    held_out = None
    if holdout is not None:
        old, *new = measure(holdout, [None, *map(run.ruled, rules)], scheduler=settings.scheduler)
        groups = old.audit(each[0], seed=None, against=settings.against).groups
        held_out = {"corpus": file_name(holdout.name), "items": old.changes.items, "groups": groups}
        if metric is None and figures(old, each[0], old)["task_score"] is not None:
            metric = "macro_f1" if old.multi_label else "accuracy"
        for entry, at, outcome in zip(runs, each, new, strict=True):
            changed = outcome.changes.changed
            entry["holdout"] = {
                "changed": changed,
                "before": figures(old, at, old),
                "after": figures(outcome, at, old),
            }
    asked, notes = each[0].to_dict(), run.notes_of(corpus, holdout, plain)
    del asked["margin"], asked["require"][swept]
    return Sweep(
        corpus=file_name(corpus.name),
        items=plain.changes.items,
        task_metric=metric,
        constraints=asked,
        holdout=held_out,
        notes=notes,
        runs=runs,
        swept=swept,
        attribute=first.attribute,
        groups=first.groups,
        objective=job.view.objective,
    )


def sweep_of(results: Sequence[Calibration], swept: str) -> Sweep:
    """The sweep that whole calibrations make, the loosest first."""

    def figures(result: Calibration | Holdout) -> Json:
        sides = {"before": result.before, "after": result.after}
        return {"changed": result.changed} | {
            when: _figures(audit, swept, audit.error["rmse"] if audit.error else audit.ndcg)
            for when, audit in sides.items()
        }

    first, held = results[0], results[0].holdout
    kept = ("status", "score_lost", "score_lost_bound", "seconds", "probability_met")
    return Sweep(
        corpus=first.corpus,
        items=first.items,
        task_metric=next(
            (metric for each in (first, held) if each and (metric := _metric(each.before))), None
        ),
        constraints=first.constraints | {"require": {}},
        holdout={"corpus": held.corpus, "items": held.items, "groups": held.before.groups} if held else None,
        notes=first.notes,
        runs=[
            {"margin": None, "limit": result.constraints["require"][swept], **figures(result)}
            | {key: getattr(result, key) for key in kept}
            | {"holdout": result.holdout and figures(result.holdout)}
            for result in results
        ],
        swept=swept,
        attribute=first.before.attribute,
        groups=first.before.groups,
        objective=first.objective,
    )


def _metric(audit: Audit) -> str | None:
    return "rmse" if audit.error else None if audit.ndcg is None else "ndcg"


def _figures(audit: Audit, swept: str, task_score: float | None) -> Json:
    keys = "constrained", "violations", "amplification", "deviation", "passed", "requirements"
    value = next(finding["value"] for finding in audit.requirements if finding["name"] == swept)
    return {key: getattr(audit, key) for key in keys} | {"value": value, "task_score": task_score}


def _with_limit(constraints: Constraints, name: str, limit: float) -> Constraints:
    if name == SHARES.name:
        return replace(constraints, margin=limit)
    return replace(constraints, require=dict(constraints.require) | {name: limit})


def _tell(settings: Settings, name: str, limit: float, stage: str) -> None:
    settings.tell(f"{'Margin' if name == SHARES.name else name.capitalize()} {limit:g}. {stage}")
