"""A table with a row an item: its image or text, its labels, attribute and split."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from did.data.manifest import SPLIT_NAMES, Manifest, unknown
from did.data.splits import SPLITS
from rba.core.arrays import Ints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import Names, key, listing, order
from rba.inputs.reader import read_batches, read_table
from rba.inputs.table import SEPARATOR, Table

PATH_COLUMNS = ("path", "file", "filename", "file_name", "image")
ROLE_COLUMNS = ("label", "labels", "attribute", "group", "split", "partition")
MOST_SET_CELLS = 50_000_000
_TEXT_COLUMNS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("text",),
    ("sentence",),
)
_SPLIT_CODES = {"0": 0, "1": 1, "2": 2}  # As in CelebA and Waterbirds.


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The names that the user gave. With `tag`, the classes are that tag and its absence.

    Unless the table must be `labelled`, its labels and attribute may be missing.
    """

    path: str | None = None
    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    attribute: str | None = None
    split_column: str | None = None
    tag: str | None = None
    labelled: bool = True


def open_table(file: Path, columns: Columns, *, row_names: bool = False) -> Table:
    expect = (columns.text or columns.path or "path", columns.label or "label")
    table = read_table(file, expect=expect, row_names=row_names)
    if not len(table):
        raise InputError(f"{file} has no rows: list an {'item' if columns.text else 'image'} on each")
    return table


def text_columns(file: Path) -> tuple[str, ...]:
    """The usual columns of a text or a pair of texts, if the table has them and no column of paths."""
    table = next(iter(read_batches(file, expect=("path", "text", "label"))), None)
    if table is None or find_column(table, None, PATH_COLUMNS):
        return ()
    return next((names for names in _TEXT_COLUMNS if all(map(table.find, names))), ())


def list_table(file: Path, columns: Columns, images: Path | None = None) -> Manifest:
    """Paths start from `images`, or else from the table's folder."""
    table = open_table(file, columns, row_names=bool(columns.text))
    if not columns.text:
        column = find_column(table, columns.path, PATH_COLUMNS)
        ids = path_ids(
            table, column or table.require(columns.path or "path", "--path, or a column of text with --text")
        )
        return labelled_rows(table, columns, ids, [(images or file.parent) / name for name in ids])
    texts = []
    for name, option in ((columns.text, "--text"), (columns.text_pair, "--text-pair")):
        if name:
            cells = [cell or "" for cell in table.text(table.require(name, option)).to_pylist()]
            blank = np.array([not cell.strip() for cell in cells])
            table.refuse(blank, name, "is empty: give the text, or remove the row")
            texts.append(cells)
    ids = row_ids(table) if table.find("id") else [str(row) for row in range(len(table))]
    return labelled_rows(table, columns, ids, texts=texts)


def labelled_rows(
    table: Table,
    columns: Columns,
    ids: Sequence[str],
    paths: Sequence[Path] = (),
    texts: Sequence[Sequence[str]] = (),
    label_option: str = "--label",
) -> Manifest:
    label = find_column(table, columns.label, ("labels", "label") if columns.tag else ("label", "labels"))
    if columns.labelled and label is None:
        table.require(columns.label or "label", label_option)
    attribute = find_column(table, columns.attribute, ("attribute", "group"))
    if columns.labelled and columns.attribute:
        table.require(columns.attribute, "--attribute")
    labels = _labels(table, label, columns) if label else unknown(len(table))
    attributes = table.names(attribute) if attribute else unknown(len(table))
    return Manifest(
        paths, ids, labels, attributes, read_splits(table, columns.split_column), table.notes, texts
    )


def find_column(table: Table, given: str | None, usual: Sequence[str]) -> str | None:
    return next(filter(None, map(table.find, [given] if given else usual)), None)


def row_ids(table: Table) -> list[str]:
    column, seen = table.require("id"), set()
    ids = [(cell or "").strip() for cell in table.text(column).to_pylist()]
    for row, name in enumerate(ids):
        if not name or name in seen:
            raise table.error(row, column, "is empty or repeats: give each row an id of its own")
        seen.add(name)
    return ids


def path_ids(table: Table, column: str) -> list[str]:
    first_row: dict[str, int] = {}
    for row, cell in enumerate(table.text(column).to_pylist()):
        if not (name := (cell or "").strip().replace("\\", "/")) or "\0" in name:
            raise table.error(row, column, "is not a path: give the image's file, or remove the row")
        if first_row.setdefault(os.path.normpath(name).replace(os.sep, "/"), row) != row:
            raise table.error(row, column, "is listed twice: keep one row for each image")
    return list(first_row)


def read_splits(table: Table, given: str | None) -> Ints | None:
    column = (
        table.require(given, "--split-column") if given else find_column(table, None, ("split", "partition"))
    )
    if column is None:
        return None
    names = table.names(column)
    known = SPLIT_NAMES | _SPLIT_CODES
    splits = np.array([*(known.get(key(name), NONE) for name in names.values), NONE])[names.codes]
    table.refuse(splits == NONE, column, f"is not a split: give {', '.join(SPLITS)}")
    if set(names.values) & set(_SPLIT_CODES):
        table.note(f"{table.source}: read the splits 0, 1 and 2 as train, dev and test")
    return splits


def _labels(table: Table, column: str, columns: Columns) -> Names:
    if (tag := columns.tag) is not None:
        names, rows = table.name_sets(column, [tag])
        if columns.labelled and not (names.codes == 0).any():
            raise InputError(
                f"{table.source}: no row has the tag {tag!r}: choose among {listing(names.values[1:])}"
            )
        tagged = np.isin(np.arange(len(table)), rows[names.codes == 0])
        return Names((f"not {tag}", tag), tagged.astype(np.int32))
    if table.is_list(column) or any(SEPARATOR in name for name in table.names(column).values):
        names, rows = table.name_sets(column)
        if len(table) * len(names.values) > MOST_SET_CELLS:
            raise InputError(
                f"{table.source}: {len(table):,} rows x {len(names.values):,} labels are over the limit of "
                f"{MOST_SET_CELLS:,}: keep fewer labels, or choose one with --tag"
            )
        on = np.zeros((len(table), len(names.values)), dtype=np.int32)
        on[rows, names.codes] = 1
        by_name = sorted(range(len(names.values)), key=lambda at: order(names.values[at]))
        return Names(tuple(names.values[at] for at in by_name), on[:, by_name])
    labels = table.names(column)
    if columns.labelled:
        table.refuse(labels.codes == NONE, column, "is empty: give the item's class, or remove the row")
    return labels
