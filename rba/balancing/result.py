"""What `rba.balance` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from rba.auditing import Audit
from rba.core.arrays import Bools, Floats
from rba.core.json_values import Json
from rba.files.rowfile import write_rows
from rba.inputs.passing import as_frame
from rba.report.summaries import Printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-balance", 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Balance(Printable):
    """A balanced table. `print` it for the report.

    `keep[N]` marks the rows of the input that remain, and `weights[N]` is None without `reweight`. The other
    public fields are the keys of the JSON: no balanced subset has more than `kept_bound` items, `before` and
    `after` audit the table against the target, and `unchecked` gives each label that was left be.
    """

    status: str
    reweighted: bool
    margin: float
    items: float
    kept: float
    kept_bound: float | None
    effective_items: float
    before: Audit
    after: Audit
    labels: list[Json]
    unchecked: list[Json]
    faults: list[str]
    warnings: list[str]
    notes: list[str]
    keep: Bools
    weights: Floats | None
    _rows: pa.Table
    _index: pd.Index | None

    @property
    def feasible(self) -> bool:
        """Whether every checked label is balanced. If not, `faults` names the others."""
        return not self.faults

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        by_row = ("keep", "weights", "_rows", "_index")
        values = {key: value for key, value in vars(self).items() if key not in by_row}
        audits = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **values, **audits}

    def to_frame(self) -> pd.DataFrame:
        """The rows that remain as a pandas data frame, with the input's own index or their place in it."""
        place = self.keep.nonzero()[0]
        return as_frame([self._rows], place if self._index is None else self._index[place])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rows as `--out` does, whole or not at all: as .csv, .parquet or .jsonl."""
        write_rows(Path(path), [self._rows], overwrite=overwrite)

    def __repr__(self) -> str:
        return (
            f"<Balance: {self.status}, violations {self.before.violations:,} -> {self.after.violations:,}, "
            f"{self.kept:,.0f} of {self.items:,.0f} items kept>"
        )
