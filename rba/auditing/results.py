"""What an audit and a measurement of bias return. Each field is a key of the JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rba.constraints.families import family_of
from rba.constraints.findings import Finding
from rba.core.cautions import Caution
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.files.writers import write_csv
from rba.report.findings import reference_name
from rba.report.privacy import hide_small
from rba.report.summaries import SELECTION_FILE, Reported

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_INTERVALS = {
    "rate_interval": "selection_rate",
    "interval": "impact_ratio",
    "scoring_interval": "scoring_ratio",
}


def _defaults(kind: Any) -> Json:
    return {field.name: field.default for field in fields(kind) if field.default is not MISSING}


def selection_columns(rows: Sequence[Json]) -> Json:
    """The selection table as flat columns: each interval as its two ends, and no empty `stratum`."""
    columns: Json = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key, False if key == "hidden" else None) for row in rows]
        if key in _INTERVALS:
            for at, end in enumerate(("low", "high")):
                columns[f"{_INTERVALS[key]}_{end}"] = [ends and ends[at] for ends in values]
        elif key != "stratum" or any(values):
            columns[key] = values
    return columns


class _Result(Reported):
    format: ClassVar[str]
    attributes: Mapping[str, Self]

    def to_dict(self) -> Json:
        """The object that `--json` prints. It shares its lists and dicts with this result."""
        # A summary from before there were requirements is written back without what came with them.
        later = _defaults(type(self)) if getattr(self, "requirements", None) == () else {}
        values = {key: value for key, value in vars(self).items() if key not in later}
        values["attributes"] = {column: result.to_dict() for column, result in self.attributes.items()}
        return {"format": self.format, "format_version": FORMAT_VERSION, **values}

    @classmethod
    def from_dict(cls, summary: Mapping[str, Any]) -> Self:
        """Open what `to_dict` or `--out` wrote."""
        from rba.files.jsonfile import check_format

        summary = check_format(summary, cls.format, FORMAT_VERSION, "the summary")
        try:
            given = {**_defaults(cls), **summary}
            values = {field.name: given[field.name] for field in fields(cls)}  # type: ignore[arg-type]
        except KeyError as error:
            raise InputError(f"the summary lacks the key {error}: write it again") from None
        if not isinstance(values["attributes"], Mapping):
            raise InputError("the summary's attributes are not an object: write it again")
        values["attributes"] = {column: cls.from_dict(v) for column, v in values["attributes"].items()}
        return cls(**values)


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(_Result):
    """How a model's decisions stand to what is required. `print` it for the report.

    Each attribute is a key of the JSON, and what is undefined is None. The manual's "What an audit measures"
    defines the figures.

    Attributes:
        passed: True if every requirement is met, False if one is broken, and None if none is broken but one
            could not be checked. A pass does not say that the decisions are fair: read `warnings` too.
        verdict: The result in three sentences: `headline`, `coverage` and `meaning`.
        requirements: A `Finding` for each requirement, with its `value`, `interval` and `met`.
        gaps: The figure of each kind of limit on rates for the label in `focus`, required or not.
        selection: For a yes or no, each category's applicants, selection rate and impact ratio.
        warnings: Each a `Caution` with a `code` and a `message`, the most important first.
        notes: What the readers assumed.
        groups: Each group's size and error rate. With `within`, `cells` has its size in each stratum.
        labels: Each label's status, and its count, share and rates in each group.
        attributes: With several group columns, an audit of each one alone.
        constrained: How many labels were compared with the reference, whether or not that was required.
        violations: How many of those have a group's share further from the reference than the margin.
        amplification: How much further the predictions lean to each label's majority group than the
            reference does, on average.
        deviation: How far a label's furthest group is from its share in the reference, on average.
        intervals: The 95% intervals of `amplification`, `deviation` and `violation_rate`.
        ndcg: For rankings whose true relevance is known. `ranking` has their `queries` and `top`.
        accuracy: Over the items whose true label is known. Label sets have only `macro_f1`.

    Examples:
        >>> import rba
        >>> hired, sex = [1, 1, 1, 0] * 50, ["m", "m", "f", "f"] * 50
        >>> audit = rba.audit(hired, group=sex, favorable=1, require={"impact": 0.8})
        >>> audit.passed, [(row["group"], row["impact_ratio"]) for row in audit.selection]
        (False, [('f', 0.5), ('m', 1.0)])
    """

    format: ClassVar[str] = "rba-audit"

    passed: bool | None
    verdict: dict[str, str]
    constrained: int
    violations: int
    violation_rate: float | None
    amplification: float | None
    deviation: float | None
    inconclusive: int
    above_cap: int
    accuracy: float | None
    macro_f1: float | None
    group_accuracy: float | None
    items: int | None
    ungrouped: int | None
    multi_label: bool
    basis: str
    against: str
    constraints: Json
    coverage: Json
    intervals: Json
    chance: Json | None
    comparisons: Json
    directional: Json
    skew: Json | None
    warnings: list[Caution]
    notes: list[str]
    focus: str | None
    groups: list[Json]
    labels: list[Json]
    attributes: Mapping[str, Audit]
    requirements: Sequence[Finding] = ()
    gaps: Sequence[Json] = ()
    selection: Sequence[Json] = ()
    cells: Sequence[Json] = ()
    attribute: str | None = None
    blind: str | None = None
    error: Json | None = None
    ndcg: float | None = None
    ranking: Json | None = None
    provenance: Json | None = None

    @classmethod
    def without_labels(cls, **figures: Any) -> Audit:
        """An audit of outputs that are no labels. Whatever is said only of labels is empty."""
        empty: Json = dict.fromkeys(each.name for each in fields(cls) if each.default is MISSING)
        empty |= dict.fromkeys(("constrained", "violations", "inconclusive", "above_cap"), 0)
        empty |= {"multi_label": False, "labels": [], "attributes": {}, "verdict": {}}
        return cls(**empty | figures)

    @property
    def conclusive(self) -> int:
        """The violations that are more than sampling noise: a label for each requirement that it breaks."""
        if self.requirements:
            return int(sum(finding["conclusive"] for finding in self.requirements))
        return sum(label["status"] == "outside" for label in self.labels)

    @property
    def reference_name(self) -> str:
        """What the shares were compared with, as it stands in a sentence."""
        return reference_name(vars(self))

    @property
    def nothing_required(self) -> bool:
        """Whether there was neither a requirement nor a reference, so that the audit only measures."""
        unreferenced = all(label["reason"] == "without a reference" for label in self.labels)
        return (
            bool(self.labels)
            and unreferenced
            and all(family_of(each["name"]).is_margin for each in self.requirements)
        )

    def require_checked(self) -> None:
        """Raise an `InputError` that says why, if nothing is broken and something could not be checked."""
        if self.passed is None:
            why = self.verdict["meaning"].removesuffix(".")
            if self.nothing_required:
                why = (
                    "there is no reference and no requirement; give --reference, or say --require impact=0.8"
                )
            subject = "" if "could not be checked" in why else "no label can be checked: "
            raise InputError(f"{subject}{why[0].lower()}{why[1:]}")

    def to_frame(self) -> pd.DataFrame:
        """A row for each label and group, with its count, share and rates."""
        import pandas as pd

        if self.groups and not self.labels:
            return pd.DataFrame(self.groups).set_index("group")
        rows = [
            {"label": label["label"], "group": group, **cell}
            for label in self.labels
            for group, cell in label["groups"].items()
        ]
        return pd.DataFrame(rows, columns=None if rows else ["label", "group"]).set_index(["label", "group"])

    def selection_frame(self) -> pd.DataFrame:
        """The selection table, with the columns of `selection.csv` and no group hidden."""
        import pandas as pd

        return pd.DataFrame(selection_columns(self.selection))

    def _write_beside(self, stage: Path, *, show_small: bool) -> None:
        if self.selection:
            rows = self.selection if show_small else hide_small(self.to_dict())["selection"]
            write_csv(stage / SELECTION_FILE, selection_columns(rows))

    def __repr__(self) -> str:
        return f"<Audit: {self.verdict['headline']} {self.verdict['coverage']}>"


@dataclass(frozen=True, kw_only=True, repr=False)
class Bias(_Result):
    """How an attribute is tied to a target in a table. `print` it for the report.

    Attributes:
        magnitude: For each value of the attribute, the KL divergence of the target's distribution overall
            from that given the value. It is None for the values listed in `infinite`.
        prevalence: The share of items whose value has a magnitude above `threshold`. `curve` gives it for
            every threshold.
        alignment: The shares of items that are `aligned` with the bias, `conflicting` or `neutral`.
        joint: The counts, by value and target.
        values: Each value's size, magnitude, and the target that it leans to.
        warnings: Each a `Caution` with a `code` and a `message`.
        attributes: With several attributes the figures are of their intersection, and this holds each alone.

    Examples:
        >>> import rba
        >>> table = {"job": ["cook", "pilot"] * 2, "sex": ["f", "f", "m", "m"], "count": [45, 5, 5, 45]}
        >>> round(rba.bias(table, target="job", attribute="sex").magnitude["f"], 4)
        0.5108
    """

    format: ClassVar[str] = "rba-bias"

    verdict: dict[str, str]
    target: str
    attribute: str
    items: float
    threshold: float
    unit: str
    smoothing: float
    magnitude: dict[str, float | None]
    infinite: list[str]
    prevalence: float
    alignment: dict[str, float]
    entropy: float
    conditional_entropy: float
    warnings: list[Caution]
    notes: list[str]
    curve: list[dict[str, float]]
    labels: list[str]
    joint: dict[str, dict[str, float]]
    values: list[Json]
    attributes: Mapping[str, Bias]

    def to_frame(self) -> pd.DataFrame:
        """A row for each value of the attribute."""
        import pandas as pd

        return pd.DataFrame(self.values).set_index("value")

    def __repr__(self) -> str:
        return f"<Bias: {self.verdict['headline']}>"
