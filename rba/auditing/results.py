"""What an audit and a measurement of bias return. Each field is a key of the JSON."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from rba.auditing.findings import Finding
from rba.core.cautions import Caution
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.report.findings import reference_name
from rba.report.summaries import Printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


def _defaults(kind: Any) -> Json:
    return {field.name: field.default for field in fields(kind) if field.default is not MISSING}


class _Result(Printable):
    format: ClassVar[str]
    attributes: Mapping[str, Self]

    def to_dict(self) -> Json:
        """The object that `--json` prints. It shares its lists and dicts with this result."""
        # What a later release added is left out of a summary that was opened without it.
        later = {} if getattr(self, "requirements", True) else _defaults(type(self))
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

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: `summary.json` and `report.html`."""
        from rba.report.summaries import staged_results

        with staged_results(Path(folder), self.to_dict(), plots=plots, overwrite=overwrite):
            pass


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(_Result):
    """How predictions stand to what is required. `print` it for the report; what is undefined is None.

    `passed` means that all of `requirements` are met, not that the predictions are fair: read `warnings` too.
    It is None where none is broken and one could not be checked. `constrained`, `violations` and the other
    figures of the band are there wherever a reference is, whether or not `shares` is required.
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
    attribute: str | None = None
    blind: str | None = None
    provenance: Json | None = None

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

    def require_checked(self) -> None:
        """Raise an `InputError` that says why, if nothing is broken and something could not be checked."""
        if self.passed is None:
            why = self.verdict["meaning"].removesuffix(".")
            raise InputError(f"no label can be checked: {why[0].lower()}{why[1:]}")

    def to_frame(self) -> pd.DataFrame:
        """A row for each label and group, with its count, share and rates."""
        import pandas as pd

        rows = [
            {"label": label["label"], "group": group, **cell}
            for label in self.labels
            for group, cell in label["groups"].items()
        ]
        return pd.DataFrame(rows, columns=None if rows else ["label", "group"]).set_index(["label", "group"])

    def __repr__(self) -> str:
        return f"<Audit: {self.verdict['headline']} {self.verdict['coverage']}>"

    def __rich__(self) -> Any:
        from rba.report.summaries import audit_report

        return audit_report(self.to_dict())


@dataclass(frozen=True, kw_only=True, repr=False)
class Bias(_Result):
    """How an attribute is tied to a target in a table. `print` it for the report.

    `magnitude` is None for the values listed in `infinite`. With several attributes the figures are those of
    their intersection, and `attributes` holds each one alone.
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

    def __rich__(self) -> Any:
        from rba.report.summaries import bias_report

        return bias_report(self.to_dict())
