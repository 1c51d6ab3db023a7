"""Calibrate at several limits, each from the last one's multipliers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rba.calibration import run
from rba.calibration.outcome import Outcome, measure
from rba.calibration.posing import Posed, Settings
from rba.constraints.options import RATIOS, Constraints
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.inputs.corpus import Corpus
from rba.report.summaries import REPORT_FILE, SWEEP_FILE, Printable, staged_results
from rba.solve.solver import Solution

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-sweep", 1
FILES = (SWEEP_FILE, REPORT_FILE)

MARGINS = (0.2, 0.1, 0.05, 0.02, 0.01)
RATIO_LIMITS = (0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Sweep(Printable):
    """A calibration's figures at each limit of the requirement `swept`, loosest first. `print` it for the
    table.

    Each field is a key of `sweep.json`.
    """

    corpus: str
    items: int
    task_metric: str | None
    constraints: Json
    holdout: Json | None
    notes: list[str]
    runs: list[Json]
    swept: str = "shares"
    attribute: str | None = None
    objective: str = "likelihood"
    provenance: Json | None = None

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: `sweep.json`, and the plot in `report.html`."""
        with staged_results(Path(folder), self.to_dict(), plots=plots, overwrite=overwrite):
            pass

    def to_frame(self) -> pd.DataFrame:
        """A row for each run, with columns such as `after.task_score`."""
        import pandas as pd

        return pd.json_normalize(self.runs)

    def __repr__(self) -> str:
        limits = ", ".join(format(each.get("limit", each["margin"]), "g") for each in self.runs)
        return f"<Sweep: {'margins' if self.swept == 'shares' else self.swept} {limits}>"

    def __rich__(self) -> Any:
        from rba.report.summaries import sweep_report

        return sweep_report(self.to_dict())


def limits_to_try(
    constraints: Constraints, margins: Sequence[float] | None, first: str | None
) -> tuple[str, Sequence[float]]:
    """The margin, if `margins` are given or nothing is required. Else the `first` requirement's limit."""
    if margins is not None or first is None:
        return "shares", MARGINS if margins is None else margins
    return first, [*(RATIO_LIMITS if first in RATIOS else MARGINS), constraints.limits[first]]


def run_sweep(
    corpus: Corpus,
    swept: str,
    limits: Sequence[float],
    constraints: Constraints,
    settings: Settings,
    holdout: Corpus | None,
) -> Sweep:
    """Calibrate at each of the `limits` of the requirement `swept`."""
    if not isinstance(limits, Iterable):
        raise InputError(f"margins must be a list, such as [{limits!r}]")
    each = sorted(
        {_with_limit(constraints, swept, limit) for limit in limits},
        key=lambda at: at.limits[swept],
        reverse=swept not in RATIOS,
    )
    if not each:
        raise InputError("there is no margin to try: give one or more, such as 0.1,0.05")
    posed = Posed(corpus, each[0], settings, holdout)
    corpus, holdout, plain = posed.corpus, posed.holdout, posed.plain
    each = [_with_limit(posed.constraints, swept, at.limits[swept]) for at in each]
    first = plain.audit(each[0], seed=None, against=settings.against)
    run.require_something_checked(first)
    metric = None if first.macro_f1 is None else "macro_f1" if first.multi_label else "accuracy"

    def figures(outcome: Outcome, at: Constraints, model: Outcome) -> Json:
        at = at if model is plain else run.scaled(at, model.weight / plain.weight)
        audit = outcome.audit(at, seed=None, against=settings.against, model=model)
        keys = "constrained", "violations", "amplification", "deviation", "passed", "requirements"
        return {key: getattr(audit, key) for key in keys} | {
            "value": next(finding["value"] for finding in audit.requirements if finding["name"] == swept),
            "task_score": audit.macro_f1 if audit.multi_label else audit.accuracy,
        }

    solutions: list[Solution] = []
    rules = []
    with posed.problem() as whole:
        for at in each:
            told = replace(settings, progress=partial(_tell, settings, swept, at.limits[swept]))
            start = next((solution for solution in reversed(solutions) if solution.feasible), None)
            solutions.append(posed.solve(problem := whole.under(at), told.effort, start))
            if holdout is not None:
                rules.append(posed.rule(problem, solutions[-1]))

    settings.tell("Auditing the answers")
    outcomes = posed.measure([posed.decider(solution) for solution in solutions])
    runs: list[Json] = [
        {
            "margin": at.limits.get("shares"),
            "limit": at.limits[swept],
            "status": solution.status,
            "changed": outcome.changes.changed,
            "score_lost": float(solution.score_lost),
            "score_lost_bound": solution.score_lost_bound,
            "seconds": solution.seconds,
            "before": figures(plain, at, plain),
            "after": figures(outcome, at, plain),
            "holdout": None,
        }
        for at, solution, outcome in zip(each, solutions, outcomes, strict=True)
    ]
    held_out = None
    if holdout is not None:
        old, *new = measure(holdout, [None, *map(run.ruled, rules)], scheduler=settings.scheduler)
        held_out = {"corpus": holdout.name, "items": old.changes.items}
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
        corpus=corpus.name,
        items=plain.changes.items,
        task_metric=metric,
        constraints=asked,
        holdout=held_out,
        notes=notes,
        runs=runs,
        swept=swept,
        attribute=first.attribute,
        objective=posed.view.objective,
    )


def _with_limit(constraints: Constraints, name: str, limit: float) -> Constraints:
    if name == "shares":
        return replace(constraints, margin=limit)
    return replace(constraints, require=dict(constraints.require) | {name: limit})


def _tell(settings: Settings, name: str, limit: float, stage: str) -> None:
    settings.tell(f"{'Margin' if name == 'shares' else name.capitalize()} {limit:g}. {stage}")
