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
from rba.inputs.corpus import Part
from rba.rule.decoding import PartOutput
from rba.rule.predictions import Predictions
from rba.streaming.answer import Picked, Record
from rba.streaming.choosing import CandidateChooser, Chooser
from rba.structures import Chain
from rba.structures.base import Output

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class DecidedPart:
    """A record for each item, and whether it is `repeated`: stored before under the same id."""

    part: Part
    chooser: Chooser[Any]
    records: list[Record]
    repeated: list[bool]
    multi_label: bool

    @cached_property
    def output(self) -> Output:
        answers, chooser = [record.answer for record in self.records], self.chooser
        rows = [row for answer in answers for row in answer.rows]
        # A repeated id's first answer may have names that these scores lack.
        labels = _numbered(chooser.labels, (label for _, names in rows for label in names))
        groups = _numbered(filter(None, chooser.groups), (group for group, _ in rows if group is not None))
        group = np.array([NONE if name is None else groups[name] for name, _ in rows], dtype=np.int64)
        if self.multi_label:
            row = np.repeat(np.arange(len(rows)), [len(names) for _, names in rows])
            label = [code for _, names in rows for code in sorted(map(labels.__getitem__, names))]
        else:
            row, label = None, [labels[names[0]] if names else NONE for _, names in rows]
        decisions = Decisions(tuple(labels), tuple(groups), np.array(label, dtype=np.int64), group, row)
        sizes = [len(answer.rows) for answer in answers]
        tokens = isinstance(chooser.structure, Chain) or set(sizes) != {1}
        item = np.repeat(np.arange(len(answers)), sizes) if tokens else None
        return Output(np.array([x.score for x in answers]), decisions, self._choice(answers, decisions), item)

    def own(self) -> Output:
        """The model's own output, over the same names."""
        own, names = self.part.structure.decode(), self.output.decisions
        return replace(own, decisions=replace(own.decisions, labels=names.labels, groups=names.groups))

    def columns(self, first: int, *, unknown: bool) -> dict[str, Any]:
        """Those of `predictions.csv`, and the marks as 0 or 1."""
        from rba.files import cells
        from rba.rule.predictions_file import prediction_columns

        columns, item = prediction_columns(self.part, self.output, first), self.output.item
        for mark in ("outside", "unknown") if unknown else ("outside",):
            if mark in columns:
                columns[f"input_{mark}"] = columns.pop(mark)
            marks = np.array([getattr(record, mark) for record in self.records], dtype=np.int64)
            columns[mark] = cells.from_numpy(marks if item is None else marks[item])
        return columns

    def _choice(self, answers: list[Picked], decisions: Decisions) -> Array | None:
        chooser, structure = self.chooser, self.chooser.structure
        if isinstance(chooser, CandidateChooser):
            return np.array([rows[x.choice] for rows, x in zip(chooser.members, answers, strict=True)])
        if isinstance(structure, Chain):
            within = np.arange(structure.emissions.shape[1]) < structure.lengths[:, None]
            tags = np.full(within.shape, NONE)
            tags[within] = decisions.label
            return tags
        if structure.enumerates:
            return None
        return np.fromiter(map(chooser.outputs.get, range(len(answers))), object, len(answers))


class Decided(Predictions):
    """Predictions with three marks, each an array with an entry an item.

    outside: some limit did not hold after this decision.
    repeated: the id was seen before, and this is its first answer.
    unknown: the item has a label or a group that the rule lacks, and was let through.
    """

    def __init__(self, decided: Sequence[DecidedPart], *, passing: bool) -> None:
        super().__init__(lambda: (PartOutput(each.part, each.output) for each in decided))
        self._decided, self._passing = decided, passing

    @cached_property
    def labels(self) -> Array:
        sets = any(each.multi_label for each in self._decided)
        names = [names if sets else names[0] if names else None for _, names in self._rows()]
        return np.fromiter(names, object, len(names))

    @cached_property
    def groups(self) -> Array:
        return np.array([group for group, _ in self._rows()], dtype=object)

    @cached_property
    def outside(self) -> Bools:
        return np.array([record.outside for each in self._decided for record in each.records], dtype=bool)

    @cached_property
    def unknown(self) -> Bools:
        return np.array([record.unknown for each in self._decided for record in each.records], dtype=bool)

    @cached_property
    def repeated(self) -> Bools:
        return np.array([mark for each in self._decided for mark in each.repeated], dtype=bool)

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

    def _rows(self) -> Iterator[tuple[str | None, tuple[str, ...]]]:
        return (row for each in self._decided for record in each.records for row in record.answer.rows)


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
