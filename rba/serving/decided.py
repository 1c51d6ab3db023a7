"""A stream's answers for some items, as predictions with their marks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core.arrays import Array, Bools
from rba.core.decisions import NONE, Decisions
from rba.rule.decoding import PartOutput
from rba.rule.predictions import Predictions
from rba.serving.choosers import CandidateChooser, Chooser
from rba.serving.records import Record, Row
from rba.structures import Chain
from rba.structures.base import Output

if TYPE_CHECKING:
    import pandas as pd

MARKS = ("outside", "repeated", "forced", "unknown")


@dataclass(frozen=True, eq=False)
class DecidedPart:
    """A record for each item, and whether it is `repeated`: stored before under the same id."""

    chooser: Chooser[Any]
    records: list[Record]
    repeated: list[bool]

    @cached_property
    def output(self) -> Output:
        records, chooser = self.records, self.chooser
        rows = [row for record in records for row in record.output]
        # A repeated id's first answer may have names that these scores lack.
        labels = _numbered(chooser.labels, (label for _, names in rows for label in names))
        groups = _numbered(filter(None, chooser.groups), (group for group, _ in rows if group is not None))
        group = np.array([NONE if name is None else groups[name] for name, _ in rows], dtype=np.int64)
        if chooser.plan.rule.multi_label:
            row = np.repeat(np.arange(len(rows)), [len(names) for _, names in rows])
            label = [code for _, names in rows for code in sorted(map(labels.__getitem__, names))]
        else:
            row, label = None, [labels[names[0]] if names else NONE for _, names in rows]
        decisions = Decisions(tuple(labels), tuple(groups), np.array(label, dtype=np.int64), group, row)
        sizes = [len(record.output) for record in records]
        tokens = isinstance(chooser.structure, Chain) or set(sizes) != {1}
        item = np.repeat(np.arange(len(records)), sizes) if tokens else None
        return Output(
            np.array([record.score for record in records]), decisions, self._choice(decisions), item
        )

    def own(self) -> Output:
        """The model's own output, over the same names."""
        own, names = self.chooser.part.structure.decode(), self.output.decisions
        return replace(own, decisions=replace(own.decisions, labels=names.labels, groups=names.groups))

    def marks(self, name: str) -> list[bool]:
        return self.repeated if name == "repeated" else [getattr(record, name) for record in self.records]

    def columns(self, first: int, *, unknown: bool) -> dict[str, Any]:
        """Those of `predictions.csv`, and the marks as 0 or 1."""
        from rba.files import cells
        from rba.rule.predictions_file import prediction_columns

        columns, item = prediction_columns(self.chooser.part, self.output, first), self.output.item
        for mark in MARKS if unknown else MARKS[:-1]:
            if mark in columns:
                columns[f"input_{mark}"] = columns.pop(mark)
            marks = np.array(self.marks(mark), dtype=np.int64)
            columns[mark] = cells.from_numpy(marks if item is None else marks[item])
        return columns

    def _choice(self, decisions: Decisions) -> Array | None:
        chooser, structure = self.chooser, self.chooser.structure
        if isinstance(chooser, CandidateChooser):
            return np.array([rows[x.choice] for rows, x in zip(chooser.members, self.records, strict=True)])
        if isinstance(structure, Chain):
            within = np.arange(structure.emissions.shape[1]) < structure.lengths[:, None]
            tags = np.full(within.shape, NONE)
            tags[within] = decisions.label
            return tags
        if structure.enumerates:
            return None
        return np.fromiter(map(chooser.outputs.get, range(len(self.records))), object, len(self.records))


class Decided(Predictions):
    """What `Stream.decide` returns: predictions, and four marks that each have an entry an item."""

    def __init__(self, decided: Sequence[DecidedPart], *, passing: bool) -> None:
        super().__init__(lambda: (PartOutput(each.chooser.part, each.output) for each in decided))
        self._decided, self._passing = decided, passing

    @cached_property
    def labels(self) -> Array:
        sets = any(each.chooser.plan.rule.multi_label for each in self._decided)
        names = [names if sets else names[0] if names else None for _, names in self._rows()]
        return np.fromiter(names, object, len(names))

    @cached_property
    def groups(self) -> Array:
        return np.array([group for group, _ in self._rows()], dtype=object)

    @cached_property
    def outside(self) -> Bools:
        """Some limit did not hold after this decision."""
        return self._marks("outside")

    @cached_property
    def repeated(self) -> Bools:
        """The id came before with the same inputs, so this is its stored answer and was not counted again."""
        return self._marks("repeated")

    @cached_property
    def forced(self) -> Bools:
        """The answer was changed to keep a limit, whatever the item's score. A person should review it."""
        return self._marks("forced")

    @cached_property
    def unknown(self) -> Bools:
        """The item has a label or a group that the rule lacks, and was let through."""
        return self._marks("unknown")

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd
        import pyarrow as pa

        if not self._decided:
            return super().to_frame()
        tables = _columns(self._decided, self._passing)
        return pd.concat([pa.table(columns).to_pandas() for columns in tables]).set_index("id")

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        from rba.files.output import staged_file

        if not self._decided:
            return super().to_csv(path, overwrite=overwrite)
        with staged_file(Path(path), overwrite=overwrite) as stage:
            write_decided(self._decided, stage, unknown=self._passing)

    def _marks(self, name: str) -> Bools:
        return np.array([mark for each in self._decided for mark in each.marks(name)], dtype=bool)

    def _rows(self) -> Iterator[Row]:
        return (row for each in self._decided for record in each.records for row in record.output)


def write_decided(decided: Iterable[DecidedPart], path: Path, *, unknown: bool) -> None:
    from rba.files.writers import CsvWriter

    with CsvWriter(path) as writer:
        for columns in _columns(decided, unknown):
            writer.write(columns)


def _columns(decided: Iterable[DecidedPart], unknown: bool) -> Iterator[dict[str, Any]]:
    first = 0
    for each in decided:
        yield each.columns(first, unknown=unknown)
        first += len(each.records)


def _numbered(names: Iterable[str], more: Iterable[str]) -> dict[str, int]:
    return {name: i for i, name in enumerate(dict.fromkeys([*names, *more]))}
