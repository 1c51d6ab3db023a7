"""`rba.mentions`, and what it returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from rba.core.json_values import Json
from rba.files.frames import is_pandas
from rba.files.rowfile import write_rows
from rba.inputs.passing import as_frame, own_index
from rba.language.finding import MentionFinder
from rba.report.summaries import Printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-mentions", 1


def mentions(
    table: Any, *, text: str = "text", label_words: Any, group_words: Any = "english", per: str | None = None
) -> Mentions:
    """Give each row the labels and the group that its text mentions, in whole words and any case.

    table: a data frame, a file, or a list, array or Series of texts.
    text: the column of texts.
    label_words, group_words: each a mapping from a name to its words and phrases, or a table `name,word`.
        The built-in group words are "english", "paper" and "extended".
    per: pool the texts that share a value of this column, such as the captions of one image.

    A row that mentions several groups, or none, has no group.

    >>> mentions(["She cooks.", "They cook."], label_words={"cooking": ["cook", "cooks"]}).ungrouped
    1
    """
    finder = MentionFinder(label_words, group_words)
    table = table.to_frame(text) if is_pandas(table, "Series") else table
    rows = list(finder.rows(table, text, per))
    return Mentions(**finder.figures(), _rows=rows, _index=own_index(table) if per is None else None)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mentions(Printable):
    """The rows with their `labels` and `group`, and their counts. Each public field is a key of the JSON.

    `ungrouped` includes the items that mention `several_groups`.
    """

    texts: int
    items: int
    ungrouped: int
    several_groups: int
    unlabelled: int
    groups: dict[str, int]
    labels: list[Json]
    warnings: list[str]
    notes: list[str]
    _rows: Sequence[pa.Table] = ()
    _index: pd.Index | None = None

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        values = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **values}

    def to_frame(self) -> pd.DataFrame:
        """The rows as a pandas data frame, on the input's own index if it had one."""
        return as_frame(self._rows, self._index)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rows as `--out` does, whole or not at all: as .csv, .parquet or .jsonl."""
        write_rows(Path(path), self._rows, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<Mentions: {self.items:,} items, {self.ungrouped:,} without a group>"
