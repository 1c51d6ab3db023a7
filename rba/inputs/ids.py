"""Item ids. They come back as typed; `1`, `"1"` and `1.0` are one id, `007` and `7` are two."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core.arrays import Array, Ints
from rba.core.names import WHOLE_WITH_POINT
from rba.files import cells
from rba.inputs.table import Table


def read_ids(table: Table, column: str) -> pa.Array:
    """Integers, or text without the spaces around it."""
    array = table.arrow.column(column)
    if not cells.is_text(array.type):
        array = cells.plain(array, table.source)
    if pa.types.is_integer(array.type) and not array.null_count:
        return array
    text = table.trimmed(column)
    empty = cells.to_numpy(pc.binary_length(text), null=0) == 0
    table.refuse(empty, column, "is empty: give each row an id, or drop the column")
    return text


def of_rows(table: Table) -> Array | None:
    """The ids in the table's `id_column`, if it has one."""
    return None if table.id_column is None else to_numpy(read_ids(table, table.id_column))


def row_names_are_ids(tables: Iterable[Table], source: str, notes: list[str]) -> bool:
    """Whether a table without `id` has row names that are unique, and more than its rows' numbers."""
    seen, unique, numbered, filled = SeenIds(), True, True, False
    for table in filter(len, tables):
        if table.row_names is None or table.find("id"):
            return False
        names = cells.plain(table.row_names, source)
        rows = np.arange(table.first_row, table.first_row + len(table))
        if not pa.types.is_integer(names.type) or names.null_count:
            names = pc.utf8_trim_whitespace(cells.text(names, source))
            given = cells.to_numpy(pc.binary_length(names), null=0) > 0
        else:
            given = np.ones(len(table), bool)
        filled |= bool(given.any())
        unique = unique and bool(given.all()) and seen.add(names) is None
        numbered = numbered and bool(given.all()) and np.array_equal(_fingerprints(names), rows)
        if filled and not (unique or numbered):
            notes.append(
                f"{source}: its unnamed first column has gaps or repeats, so it is not the id, and rows are "
                "numbered from 0: add a column `id` to join results back"
            )
            return False
    return unique and not numbered


def to_numpy(ids: pa.Array) -> Array:
    return np.array(ids.to_pylist(), dtype=object) if ids.type == cells.TEXT else cells.to_numpy(ids)


def keys(ids: pa.Array) -> pa.Array:
    """Text that is equal for equal ids."""
    text = cells.text(ids)
    if pc.any(pc.match_substring(text, ".0")).as_py():
        return pc.replace_substring_regex(text, WHOLE_WITH_POINT, r"\1")
    return text


def first_rows(ids: pa.Array) -> tuple[Ints, Ints]:
    """Each row's item, numbered in order of appearance, and each item's first row."""
    item = cells.encode(keys(ids))[1]
    return item, np.flatnonzero(np.diff(np.maximum.accumulate(item), prepend=-1))


class SeenIds:
    """Finds repeated ids across batches and shards, in 8 bytes an id.

    Whole numbers stand for themselves, and text for its 64-bit hash. Among ten million distinct texts, two
    are mistaken for each other in about one run of 400,000.
    """

    def __init__(self) -> None:
        self._runs: list[Ints] = []

    def add(self, ids: pa.Array) -> int | None:
        """Remember the ids, and return the first position whose id was seen before."""
        prints = _fingerprints(ids)
        run = np.sort(prints)
        repeated = None
        if (run[1:] == run[:-1]).any() or any(_within(run, earlier).any() for earlier in self._runs):
            seen = np.ones(len(prints), dtype=bool)
            seen[np.unique(prints, return_index=True)[1]] = False
            for earlier in self._runs:
                seen |= _within(prints, earlier)
            repeated = int(seen.argmax())
        # Runs of like length merge, so there are few to search.
        while self._runs and len(self._runs[-1]) <= len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")
        if len(run):
            self._runs.append(run)
        return repeated

    def require_new(self, table: Table, column: str, rows: Ints | None = None) -> None:
        """Refuse a repeated id among these rows of the table, or among all."""
        ids = read_ids(table, column)
        repeated = self.add(ids if rows is None else ids.take(cells.from_numpy(rows)))
        if repeated is not None:
            row = repeated if rows is None else int(rows[repeated])
            raise table.error(row, column, "is a duplicate id: give each item an id of its own")


def _within(values: Ints, run: Ints) -> Array:
    return np.asarray(run[np.minimum(np.searchsorted(run, values), len(run) - 1)] == values)


def _fingerprints(ids: pa.Array) -> Ints:
    if pa.types.is_integer(ids.type):
        numbers = cells.to_numpy(ids)
        if not len(numbers) or max(int(numbers.max()), -int(numbers.min())) < 10**18:
            return numbers.astype(np.int64)
    text = keys(ids)
    whole = cells.matches(text, r"0|-?[1-9][0-9]{0,17}")
    if whole.all():
        return cells.to_numpy(text.cast(pa.int64()))
    prints = np.empty(len(text), np.int64)
    prints[whole] = cells.to_numpy(text.filter(cells.from_numpy(whole)).cast(pa.int64()))
    others = text.filter(cells.from_numpy(~whole)).to_pylist()
    prints[~whole] = np.fromiter(map(hash, others), np.int64, len(others))
    return prints
