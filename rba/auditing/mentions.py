"""Give rows the labels and the group that their text mentions, by lists of words."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import file_name, listing, quoted
from rba.core.word_lists import GENDER_WORDS, WordMatcher, tokens
from rba.core.words import listed
from rba.files import cells
from rba.files.cells import SEPARATOR, is_pandas
from rba.files.jsonfile import read_json
from rba.files.writers import write_rows
from rba.inputs import ids
from rba.inputs.arguments import is_table, item_values
from rba.inputs.reader import TableSource, as_frame, is_path, own_index, read_batches, read_table, with_added
from rba.inputs.table import Table
from rba.report.summaries import Printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-mentions", 1

Mentioned = tuple[frozenset[str], frozenset[str]]
"""The labels and the groups that a text mentions."""


def mentions(
    table: Any,
    *,
    text: str = "text",
    label_words: Any,
    group_words: Any = "english",
    per: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Mentions:
    """Give each row the labels and the group that its text mentions, in whole words and any case.

    A row that mentions several groups, or none, has no group.

    Args:
        table: A data frame or a file; or a list, array or Series of texts.
        text: The column of texts.
        label_words: A mapping from each label to its words and phrases, or a table `name,word`.
        group_words: The same for the groups, or a built-in list of gender words: "english", "paper" or
            "extended".
        per: Pool the texts that share a value of this column, such as the captions of one image.
        out: Write the rows to this .csv, .parquet or .jsonl file as they come, and keep none in memory.
        overwrite: Replace that file if it exists.

    Returns:
        The rows with the columns `labels` and `group` added, and their counts.

    Examples:
        >>> mentions(["She cooks.", "They cook."], label_words={"cooking": ["cook", "cooks"]}).ungrouped
        1
    """
    finder = _Finder(label_words, group_words)
    table = table.to_frame(text) if is_pandas(table, "Series") else table
    batches = finder.rows(table, text, per)
    if out is None:
        rows = list(batches)
        return Mentions(**finder.figures(), _rows=rows, _index=own_index(table) if per is None else None)
    notes = write_rows(Path(out), batches, overwrite=overwrite)
    result = Mentions(**finder.figures())
    result.notes.extend(notes)
    return result


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mentions(Printable):
    """What `mentions` found. Each attribute is a key of the JSON.

    Attributes:
        texts: The number of texts that were read.
        items: The number of rows, which is smaller where texts were pooled.
        ungrouped: The items without a group, including those that mention `several_groups`.
        several_groups: The items that mention more than one group.
        unlabelled: The items that mention no label.
        groups: The number of items in each group.
        labels: For each label, its number of `items`, and those by group.
        warnings: Labels and groups that no text mentions.
        notes: What the reader assumed or mended.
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
        return as_frame(self._kept(), self._index)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rows as `--out` does, whole or not at all: as .csv, .parquet or .jsonl."""
        self.notes.extend(write_rows(Path(path), self._kept(), overwrite=overwrite))

    def _kept(self) -> Sequence[pa.Table]:
        if not self._rows:
            raise InputError("the rows went to the file that out= names, and were not kept: read that file")
        return self._rows

    def __repr__(self) -> str:
        return f"<Mentions: {self.items:,} items, {self.ungrouped:,} without a group>"


class _Finder:
    """Once `rows` is used up, `figures` has its counts."""

    def __init__(self, label_words: Any, group_words: Any) -> None:
        self._notes: list[str] = []
        self._labels = WordMatcher(_read_words(label_words, "label", self._notes), people=False)
        self._groups = WordMatcher(read_group_words(group_words, self._notes))
        self._cells: Counter[tuple[str, int]] = Counter()
        self._items: Counter[int] = Counter()
        self._texts = self._mixed = self._unlabelled = 0

    def rows(self, source: TableSource, text: str, per: str | None = None) -> Iterator[pa.Table]:
        """The rows with `labels` and `group` added; with `per`, one row for each value of that column."""
        pooled: dict[str, Mentioned] = {}
        for table in _text_batches(source, text):
            found = [self._find(each) for each in _texts_of(table, text)]
            self._texts += len(found)
            if per is None:
                yield with_added(table, self._columns(found))
            else:
                _pool(pooled, table, per, found)
        self._notes += table.notes
        if per is not None:
            columns = {"id": cells.from_strings(list(pooled)), **self._columns(list(pooled.values()))}
            yield cells.table_of(columns)

    def figures(self) -> Json:
        groups = list(enumerate(self._groups.names))
        labels = [
            {
                "label": label,
                "items": sum(self._cells[label, g] for g in range(NONE, len(groups))),
                "groups": {group: self._cells[label, g] for g, group in groups},
            }
            for label in self._labels.names
        ]
        warnings = []
        if never := [str(entry["label"]) for entry in labels if not entry["items"]]:
            warnings.append(f"No text mentions {listed(never)}. Words match whole: list plurals too.")
        if absent := [group for g, group in groups if not self._items[g]]:
            warnings.append(f"No item has the group {listed(absent)}: check --text and --group-words.")
        return {
            "texts": self._texts,
            "items": self._items.total(),
            "ungrouped": self._items[NONE],
            "several_groups": self._mixed,
            "unlabelled": self._unlabelled,
            "groups": {group: self._items[g] for g, group in groups},
            "labels": labels,
            "warnings": warnings,
            "notes": self._notes,
        }

    def _find(self, text: str) -> Mentioned:
        words = tokens(text)
        return frozenset(self._labels.find(text, words)), frozenset(self._groups.find(text, words))

    def _columns(self, found: Sequence[Mentioned]) -> dict[str, pa.Array]:
        """Few of the rows differ in what they mention, so each kind is worked out once."""
        kinds: dict[Mentioned, int] = {}
        kind = np.array([kinds.setdefault(each, len(kinds)) for each in found])
        codes = []
        for (labels, groups), rows in zip(kinds, np.bincount(kind).tolist(), strict=True):
            codes.append(self._groups.names.index(min(groups)) if len(groups) == 1 else NONE)
            self._cells.update({(label, codes[-1]): rows for label in labels})
            self._items[codes[-1]] += rows
            self._mixed += rows if len(groups) > 1 else 0
            self._unlabelled += 0 if labels else rows
        return {
            "labels": cells.from_lists([sorted(labels) for labels, _ in kinds]).take(cells.from_numpy(kind)),
            "group": cells.plain(cells.from_codes(self._groups.names, np.array(codes)[kind])),
        }


def _pool(pooled: dict[str, Mentioned], table: Table, per: str, found: Sequence[Mentioned]) -> None:
    keys = ids.keys(ids.read_ids(table, table.require(per, "--per"))).to_pylist()
    for key, (labels, groups) in zip(keys, found, strict=True):
        earlier = pooled.get(key, (labels, groups))
        pooled[key] = labels | earlier[0], groups | earlier[1]


def _text_batches(source: TableSource, column: str) -> Iterator[Table]:
    """A JSON document gives the rows of its `annotations`, and a list or array of texts one column."""
    name = "texts"
    if is_path(source) and Path(source).suffix.lower() == ".json":
        # Otherwise the table reader takes it as JSON Lines, or says what is wrong with it.
        with suppress(InputError):
            document = read_json(source)
            if isinstance(document, Mapping) and isinstance(document.get("annotations"), list):
                source, name = document["annotations"], file_name(source)
    elif isinstance(source, Iterable) and not is_table(source):
        source = {column: item_values(source)}
    return read_batches(source, name=name, expect=[column], row_names=True, records=True)


def _texts_of(table: Table, column: str) -> list[str]:
    """A text a row. A cell may hold a list of them, between which no phrase runs on."""
    column = table.require(column, "--text")
    kind = table.arrow.column(column).type
    if pa.types.is_struct(kind.value_type if table.is_list(column) else kind):
        raise InputError(
            f"{table.source}: the column {quoted(column)} holds records, such as a chat's messages: put the "
            "text to be read in a column of its own"
        )
    if table.is_list(column):
        rows = cells.plain(table.arrow.column(column), table.source).to_pylist()
        return [" | ".join(map(cells.as_text, row or ())) for row in rows]
    return [text or "" for text in table.text(column).to_pylist()]


def read_group_words(source: Any, notes: list[str] | None = None) -> dict[str, list[str]]:
    """Each group's words. `source` may also name one of `GENDER_WORDS`."""
    if isinstance(source, str | Path) and not Path(source).exists():
        if str(source) not in GENDER_WORDS:
            raise InputError(
                f"{source}: is not a file: give a table name,word or one of {listing(GENDER_WORDS)}"
            )
        return GENDER_WORDS[str(source)]
    return _read_words(source, "group", notes)


def _read_words(source: Any, role: str, notes: list[str] | None) -> dict[str, list[str]]:
    """The words of each label or group. A word may stand under several labels, but under one group."""
    if isinstance(source, Mapping) and not ("word" in source and ("name" in source or role in source)):
        source = _as_rows(source, role)
    table = read_table(source, name=f"{role}_words", expect=["name", role, "word"])
    column = table.find("name") or table.find(role) or table.require("name")
    names, words = table.names(column), table.text("word").to_pylist()
    table.refuse(names.codes < 0, column, "is empty: fill it in, or remove the row")
    lists: dict[str, list[str]] = {name: [] for name in names.values}
    owners: dict[tuple[str, ...], str] = {}
    for row, (code, word) in enumerate(zip(names.codes.tolist(), words, strict=True)):
        # "Mr." is to match "Mr" too.
        word = (word or "").strip().rstrip(".")
        name, phrase = names.values[code], tokens(word)
        if not phrase:
            raise table.error(row, "word", "holds no word: fill it in, or remove the row")
        if {SEPARATOR, ",", ";"} & {*phrase}:
            raise table.error(row, "word", "looks like several words: give each a row of its own")
        if role == "label" and SEPARATOR in name:
            raise table.error(row, column, f"contains {SEPARATOR!r}, which joins labels: rename it")
        if owners.setdefault(phrase, name) != name and role == "group":
            raise table.error(
                row, "word", f"is listed for two groups, {listing([owners[phrase], name])}: keep one"
            )
        lists[name].append(word)
    if role == "group" and len(lists) < 2:
        raise InputError(f"{table.source}: has only the group {listing(lists)}: list words for two or more")
    if notes is not None:
        notes.extend(table.notes)
    return lists


def _as_rows(lists: Mapping[Any, Any], role: str) -> list[dict[str, Any]]:
    rows = []
    for name, given in lists.items():
        words = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else []
        if not words:
            raise InputError(f"{role}_words: {quoted(name)} has no words: list one or more, or leave it out")
        rows += [{"name": name, "word": word} for word in words]
    return rows
