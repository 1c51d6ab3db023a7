"""What a calibration returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rba.auditing import Audit
from rba.core.json_values import Json
from rba.report.summaries import PROBABILITIES_FILE, REPORT_FILE, SUMMARY_FILE, Printable, staged_results
from rba.rule import Rule
from rba.rule.predictions import Predictions
from rba.rule.rule import yes_label
from rba.rule.terms import Mode
from rba.solve.solver import Status

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-summary", 1

PREDICTIONS_FILE, RULE_FILE = "predictions.csv", "rule.json"


def files_of(mode: Mode) -> list[str]:
    """What `Calibration.save` writes, plots aside."""
    adjusted = [PROBABILITIES_FILE] if mode == "distribution" else []
    return [PREDICTIONS_FILE, *adjusted, SUMMARY_FILE, RULE_FILE, REPORT_FILE]


@dataclass(frozen=True, eq=False, kw_only=True)
class Holdout:
    """Measured on new items: another split, before and after the rule. Nothing is promised about it."""

    corpus: str
    items: int
    changed: int
    changed_labels: int
    changed_groups: int
    moves: list[Json]
    before: Audit
    after: Audit

    def to_dict(self) -> Json:
        return {**vars(self), "before": self.before.to_dict(), "after": self.after.to_dict()}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Calibration(Printable):
    """The answer for a corpus, its cost, and a rule for new items. `print` it for the report.

    `predictions` meet the constraints on this corpus if `feasible`, and `after` audits them. `rule` decides
    item by item and promises no ratio: `rule_after` audits it on this corpus, and `holdout` on new items.
    `cautions` are all warnings on the answer, as an audit's are and the most important first; `warnings` has
    the text of those that are not in `after`. The other fields are the keys of `summary.json`.
    """

    corpus: str
    mode: Mode
    solver: str
    constraints: Json
    status: Status
    timed_out: bool
    items: int
    changed: int
    changed_labels: int
    changed_groups: int
    score_lost: float
    score_lost_bound: float | None
    seconds: float
    group_known: bool
    faults: list[dict[str, str]]
    warnings: list[str]
    notes: list[str]
    check: Json | None
    before: Audit
    after: Audit
    rule: Rule
    rule_changed: int
    rule_after: Audit
    holdout: Holdout | None
    moves: list[Json]
    history: list[Json]
    predictions: Predictions
    objective: str = "likelihood"
    conflicts: Sequence[Json] = ()
    cautions: Sequence[dict[str, str]] = ()
    certified: bool | None = None
    certificate: Json | None = None
    provenance: Json | None = None

    @property
    def feasible(self) -> bool:
        """Whether the constraints are met: by the solver's account, by the audit's, and by any checker's."""
        checked = self.check is None or bool(self.check["feasible"])
        met = {finding["met"] for finding in self.after.requirements} or {self.after.passed}
        return self.status in ("optimal", "feasible") and met - {None} == {True} and checked

    def to_dict(self) -> Json:
        """The object that `--json` prints and `summary.json` holds."""
        hidden = ("rule_changed", "rule_after", "predictions")
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in hidden}
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **values,
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "rule": {
                "changed": self.rule_changed,
                "after": self.rule_after.to_dict(),
                "label": yes_label(self.rule),
                "cutoffs": self.rule.cutoffs,
                "score_kind": self.rule.score_kind,
                "lower_is_better": self.rule.lower_is_better,
                "decision_threshold": self.rule.points and self.rule.points[0],
                "temperature": self.rule.temperature,
                "blind": self.rule.blind,
                "offsets": {
                    label: dict(zip(self.rule.groups, row, strict=True))
                    for label, row in zip(self.rule.labels, self.rule.offsets.tolist(), strict=True)
                },
            },
            "holdout": self.holdout and self.holdout.to_dict(),
        }

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: predictions, summary, rule and report."""
        # A corpus that was read from one file is named after it.
        read = [Path(each.corpus) for each in (self, self.holdout) if each and Path(each.corpus).is_file()]
        with staged_results(
            Path(folder), self.to_dict(), plots=plots, overwrite=overwrite, inputs=read
        ) as stage:
            adjusted = stage / PROBABILITIES_FILE if self.mode == "distribution" else None
            self.predictions._write(stage / PREDICTIONS_FILE, adjusted)
            self.rule.save(stage / RULE_FILE)

    def to_frame(self) -> pd.DataFrame:
        """A row for each label and group, with its figures `before` and `after`."""
        import pandas as pd

        return pd.concat({"before": self.before.to_frame(), "after": self.after.to_frame()}, axis=1)

    def __repr__(self) -> str:
        before, after = (
            sum(finding["violations"] for finding in audit.requirements)
            if audit.requirements
            else audit.violations
            for audit in (self.before, self.after)
        )
        changed = f"{self.changed:,} of {self.items:,} items changed"
        return f"<Calibration: {self.status}, violations {before:,} -> {after:,}, {changed}>"

    def __rich__(self) -> Any:
        from rba.report.summaries import calibration_report

        return calibration_report(self.to_dict())
