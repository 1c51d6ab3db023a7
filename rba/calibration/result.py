"""What a calibration returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from rba.auditing import Audit
from rba.calibration.population import Shortage
from rba.constraints.families import family_of
from rba.constraints.findings import Finding
from rba.core import defaults
from rba.core.cautions import Caution
from rba.core.json_values import Json
from rba.report.answer import odds, shortage
from rba.report.document import sentence
from rba.report.summaries import PROBABILITIES_FILE, REPORT_FILE, SUMMARY_FILE, Reported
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
    """What the rule does on items that it has not seen.

    Attributes:
        changed: How many of the `items` get another output than the model's own.
        moves: For each label and group, the decisions gained and lost.
        before: The audit of the model's own decisions, and `after` that of the rule's.
    """

    corpus: str
    items: int
    changed: int
    changed_labels: int
    changed_groups: int
    moves: list[Json]
    before: Audit
    after: Audit

    @property
    def clear_miss(self) -> bool:
        """Whether the rule misses a requirement here by more than sampling error can explain."""
        return any(map(_clearly_missed, self.after.requirements))

    def to_dict(self) -> Json:
        audits = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return {**vars(self), **audits, "clear_miss": self.clear_miss}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Calibration(Reported):
    """What `rba.calibrate` returns: new decisions for these items, their cost, and a rule for new items.

    `print` it for the report, and `save` it for the files. The attributes are the keys of `summary.json`.

    Attributes:
        predictions: The cheapest decisions that meet the requirements on these items, if `feasible`.
        before: The audit of the model's own decisions, and `after` that of `predictions`.
        status: "optimal" or "feasible" if they are met, and otherwise "infeasible" (proved) or "unsolved".
        faults: Each label that is not met, with the reason. `conflicts` has the nearest limits that can be.
        changed: How many of the `items` get another output than the model's own.
        score_lost: The total score given up. No answer gives up less than `score_lost_bound`.
        rule: What to deploy. It decides each item alone, and aims inside the limits.
        rule_after: The audit of the rule on these items, of which it changes `rule_changed`.
        too_small: The group or label with too few items for the rule to be relied on, if there is one.
        holdout: The rule's effect on held-out items, if any were given.
        certificate: With `confidence`, the test of the rule. `certified` is its result.
        cautions: Every warning, the most important first. `warnings` has the text of those not in `after`.

    Examples:
        >>> import rba
        >>> from rba.examples import income
        >>> result = rba.calibrate(income("dev"), require={"parity": 0.05})
        >>> result.feasible, result.probability_met > 0.9
        (True, True)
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
    cautions: Sequence[Caution] = ()
    too_small: Shortage | None = None
    min_probability: float | None = None
    sources: Sequence[str] = ()
    certified: bool | None = None
    certificate: Json | None = None
    provenance: Json | None = None

    @property
    def feasible(self) -> bool:
        """Whether the constraints are met: by the solver's account, by the audit's, and by any checker's."""
        checked = self.check is None or bool(self.check["feasible"])
        met = {finding["met"] for finding in self.after.requirements} or {self.after.passed}
        return self.status in ("optimal", "feasible") and met - {None} == {True} and checked

    @property
    def probability_met(self) -> float | None:
        """The estimated chance that the population meets every requirement under the rule."""
        return self.rule.probability_met

    @property
    def likely(self) -> bool | None:
        """Whether `probability_met` reaches `min_probability`, or without one 0.7."""
        least = defaults.LIKELY if self.min_probability is None else self.min_probability
        return None if self.probability_met is None else self.probability_met >= least

    @property
    def passed(self) -> bool:
        """Whether `rba calibrate` would exit with 0.

        That takes a `feasible` answer, no clear miss on a holdout, and any `confidence` or `min_probability`.
        """
        missed = self.holdout is not None and self.holdout.clear_miss
        gated = bool(self.min_probability) and not self.likely
        return self.feasible and self.certified is not False and not missed and not gated

    @property
    def outlook(self) -> str | None:
        """`probability_met` in words. Where it is low, also why, and how many items would do."""
        if (chance := self.probability_met) is None:
            return None
        if self.likely and chance >= 0.5:
            return f"The rule is likely to hold on new items: the estimated chance is {odds(chance)}."
        found = f"The rule cannot be relied on for new items: its estimated chance is {odds(chance)}."
        if self.likely or not self.feasible:
            return found
        why = shortage(asdict(self.too_small) if self.too_small else None, self.rule.fitted["aim"])
        return f"{found} {sentence(why)}"

    def to_dict(self) -> Json:
        """The object that `--json` prints and `summary.json` holds."""
        hidden = ("rule_changed", "rule_after", "predictions", "too_small", "min_probability", "sources")
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in hidden}
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            **values,
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "rule": {
                "aim": self.rule.fitted.get("aim"),
                "probability_met": self.probability_met,
                "min_probability": self.min_probability,
                "likely": self.likely,
                "too_small": asdict(self.too_small) if self.too_small and not self.likely else None,
                "outlook": self.outlook,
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

    def _read(self) -> Sequence[Path]:
        return [Path(name) for name in self.sources if Path(name).is_file()]

    def _write_beside(self, stage: Path, *, show_small: bool) -> None:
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


def _clearly_missed(finding: Finding) -> bool:
    """Shares are `conclusive` label by label, so they go by their interval, which holds for all at once."""
    if not finding["conclusive"] or not family_of(finding["name"]).needs_reference:
        return bool(finding["conclusive"])
    ends, limit = finding["interval"], finding["limit"]
    return ends is not None and bool(ends[1] < limit if finding["at_least"] else ends[0] > limit)
