"""What `rba.compare` returns, with its headline and its cautions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from rba.comparing.alignment import Aligned
from rba.constraints.families import family_of
from rba.core.cautions import Caution, raised
from rba.core.json_values import Json
from rba.core.words import listed, plural
from rba.report.summaries import Reported

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-compare", 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ModelComparison(Reported):
    """Several models on the same items. `print` it for the tables. Each attribute is a key of the JSON.

    Attributes:
        headline: Which models meet what is required, and the widest difference that is beyond noise.
        items: How many items were compared.
        task_metric: What `task_score` is: "accuracy", "macro_f1", or None without true labels.
        models: Each model's audit as JSON, with its `name`, `decision_threshold`, `task_score`, `sampled`,
            `multi_attribute` and `leakage`.
        differences: For each pair, the figures of `model` less those of `baseline`, with 95% intervals. With
            `each_group` there is an entry for each pair and `attribute`.
        warnings: What the figures must not be read without.
        notes: What the readers assumed.

    Example:
        >>> import rba
        >>> sex, lenient, strict = ["f", "m"] * 100, [1, 1, 0, 0] * 50, [0, 1, 0, 0] * 50
        >>> result = rba.compare([lenient, strict], group=sex, positive=1, require={"parity": 0.1})
        >>> result.to_frame()["parity"].tolist()
        [0.0, 0.5]
    """

    headline: str
    items: int
    task_metric: str | None
    models: list[Json]
    differences: list[Json]
    warnings: list[str]
    notes: list[str]

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, indexed by its name. What is undefined is NaN."""
        import pandas as pd

        plain = ("constrained", "violations", "amplification", "deviation", "task_score")
        rows = {
            model["name"]: {
                **{each["name"]: each["value"] for each in model["requirements"] if each["among"]},
                **{key: model[key] for key in plain},
                **{key: (model[key] or {}).get("amplification") for key in ("multi_attribute", "leakage")},
                **{f"sampled_{key}": (model["sampled"] or {}).get(key) for key in plain[2:]},
            }
            for model in self.models
        }
        return pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("model")

    def __repr__(self) -> str:
        return f"<ModelComparison: {self.headline}>"


def headline(models: Sequence[Json], differences: Sequence[Json]) -> str:
    """Speaks of the widest gap, and of a clear one first: in the first required rate, or in amplification."""
    findings = models[0]["requirements"]
    rates = [each for each in findings if family_of(each["name"]).on == "rates"]
    gap = _widest_rate(rates[0], differences) if rates else _widest_amplification(models, differences)
    return (
        gap
        if all(family_of(each["name"]).is_margin for each in findings)
        else f"{_passing(models)} {gap}".strip()
    )


def _passing(models: Sequence[Json]) -> str:
    verbs = {True: "meets what is required", False: "misses what is required", None: "could not be checked"}
    names = {passed: [model["name"] for model in models if model["passed"] is passed] for passed in verbs}
    if len(names[models[0]["passed"]]) == len(models):
        return f"Each of the {len(models)} models {verbs[models[0]['passed']]}."
    subjects = {
        key: own[0] if len(own) == 1 else f"each of {listed(own)}" for key, own in names.items() if own
    }
    return "; ".join(f"{subject} {verbs[key]}" for key, subject in subjects.items()) + "."


def _widest_amplification(models: Sequence[Json], differences: Sequence[Json]) -> str:
    found = [(pair, pair["amplification"]) for pair in differences if pair["amplification"]]
    if not found:
        return "No two models have a checked label in common, so their amplification cannot be compared."
    if not (widest := _widest(found)):
        return f"The {len(models)} models differ in amplification by no more than sampling noise."
    more, less, rest = widest
    return f"{more} amplifies more than {less}{rest}."


def _widest_rate(finding: Json, differences: Sequence[Json]) -> str:
    found = [(pair, gap) for pair in differences if (gap := pair["requirements"].get(finding["name"]))]
    if not (widest := _widest(found)):
        return f"In the {finding['title']} they differ by no more than sampling noise." if found else ""
    more, less, rest = widest
    return f"The {finding['title']} of {more} is higher than that of {less}{rest}."


def _widest(found: Sequence[tuple[Json, Json]]) -> tuple[str, str, str] | None:
    """Of the widest clear difference: the model with more, that with less, and where and by how much."""
    if not (clear := [(pair, gap) for pair, gap in found if gap["clear"]]):
        return None
    pair, gap = max(clear, key=lambda each: abs(each[1]["difference"]))
    more, less = (pair["model"], pair["baseline"])[:: 1 if gap["difference"] > 0 else -1]
    low, high = sorted(map(abs, gap["interval"]))
    where = f" in {pair['attribute']}" if pair["attribute"] else ""
    return more, less, f"{where}, by {abs(gap['difference']):.3f} (95% interval {low:.3f} to {high:.3f})"


def cautions(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> list[Caution]:
    checks = different_labels, same_decisions, different_groups, guessed_groups
    return raised(checks, models, differences, aligned)


def different_labels(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    named = {model["name"]: model for model in models}
    if all(
        named[name]["attributes"].get(pair["attribute"], named[name])["constrained"] == pair["labels"]
        for pair in differences
        for name in (pair["baseline"], pair["model"])
    ):
        return None
    return (
        "The models predict different labels often enough to be checked, so their own figures cover "
        "different labels. Go by the differences, which use the labels that both have."
    )


def same_decisions(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    for (first, a), (second, b) in combinations(zip(models, aligned.models, strict=True), 2):
        if np.array_equal(a.group, b.group) and not (a.on != b.on).nnz:
            return f"{first['name']} and {second['name']} decide every item alike."
    return None


def different_groups(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    moved = max(int((each.group != aligned.models[0].group).sum()) for each in aligned.models)
    if not moved or aligned.has_groups or any(model["basis"] == "predicted" for model in models):
        return None
    return (
        f"The models give up to {plural(moved, 'row')} different groups. Unless they predict the group, "
        "their rows are not the same items: check the ids."
    )


def guessed_groups(models: Sequence[Json], differences: Sequence[Json], aligned: Aligned) -> str | None:
    if all(each.membership is None for each in aligned.models):
        return None
    return "Items are counted by P(group), which tends to understate a gap. Give the true groups."
