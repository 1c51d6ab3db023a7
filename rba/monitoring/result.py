"""What the monitor returns."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from rba.core.json_values import Json
from rba.core.words import plural
from rba.report.summaries import Printable, staged_results

FORMAT, FORMAT_VERSION = "rba-monitor", 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Monitoring(Printable):
    """`alarms` lists the first clear breach of each requirement and label, in order. `print` it for the
    report.

    `requirements` has the course of each one that was watched, and `unwatched` says why the others were not.
    """

    source: str
    items: int
    ungrouped: int
    confidence: float
    alarms: list[Json]
    requirements: list[Json]
    unwatched: list[dict[str, str]]
    warnings: list[str]
    notes: list[str]

    @property
    def headline(self) -> str:
        decisions = plural(self.items, "decision")
        if not self.alarms:
            return f"No alarm in {decisions}."
        first = f"the first for {self.alarms[0]['name']} after {self.alarms[0]['item']:,}"
        return f"{plural(len(self.alarms), 'alarm')} in {decisions}, {first}."

    def to_dict(self) -> Json:
        """The object that `--json` prints and `summary.json` holds."""
        return {"format": FORMAT, "format_version": FORMAT_VERSION, "headline": self.headline, **asdict(self)}

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        plots: Literal["png", "svg"] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `--out` writes, whole or not at all: the summary and the report."""
        read = [Path(self.source)] * Path(self.source).is_file()
        with staged_results(Path(folder), self.to_dict(), plots=plots, overwrite=overwrite, inputs=read):
            pass

    def __repr__(self) -> str:
        return f"<Monitoring: {plural(len(self.alarms), 'alarm')} in {plural(self.items, 'decision')}>"

    def __rich__(self) -> Any:
        from rba.report.summaries import monitor_report

        return monitor_report(self.to_dict())
