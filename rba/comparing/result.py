"""What `rba.compare` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rba.core.json_values import Json
from rba.report.summaries import Printable, staged_results

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-compare", 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ModelComparison(Printable):
    """Several models on the same items. `print` it for the tables. Each field is a key of the JSON.

    `models` are audits as JSON, with `name`, `task_score`, `sampled`, `multi_attribute` and `leakage`.
    `differences` has an entry for each pair: the figures of `model` less those of `baseline`. With
    `each_group` it has one for each pair and `attribute`, and a model's `attributes` gain the same five keys.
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
                **{key: model[key] for key in plain},
                **{key: (model[key] or {}).get("amplification") for key in ("multi_attribute", "leakage")},
                **{f"sampled_{key}": (model["sampled"] or {}).get(key) for key in plain[2:]},
            }
            for model in self.models
        }
        return pd.DataFrame.from_dict(rows, orient="index").apply(pd.to_numeric).rename_axis("model")

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: `summary.json`, and the plot in `report.html`."""
        with staged_results(Path(folder), self.to_dict(), plots=plots, overwrite=overwrite):
            pass

    def __repr__(self) -> str:
        return f"<ModelComparison: {self.headline}>"

    def __rich__(self) -> Any:
        from rba.report.summaries import comparison_report

        return comparison_report(self.to_dict())
