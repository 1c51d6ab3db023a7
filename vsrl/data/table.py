"""A plain table of images: `path,labels,group`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rba.core.errors import InputError
from rba.core.names import listing
from rba.inputs.reader import read_table
from rba.inputs.table import SEPARATOR, Table
from vsrl.data.items import Item, Split


def read_items(path: Path, labels: Sequence[str] = (), groups: Sequence[str] = ()) -> Split:
    """A row an image. `id` defaults to `path`, and may replace it where features stand in for the images.

    The known `labels` and `groups` lend their spelling.
    """
    table = read_table(path, expect=["path", "id", "labels"])
    file_column = table.find("path") or table.find("id") or table.require("path")
    files, ids = _filled(table, file_column), _filled(table, table.find("id") or file_column)
    first: dict[str, int] = {}
    for row, name in enumerate(ids):
        if first.setdefault(name, row) != row:
            raise table.error(row, table.find("id") or file_column, "is listed twice: keep one row")
    sets: list[list[str]] = [[] for _ in files]
    if label_column := table.find("labels") or table.find("label"):
        names, rows = table.name_sets(label_column, labels)
        labels = names.values
        for row, code in zip(rows.tolist(), names.codes.tolist(), strict=True):
            sets[row].append(labels[code])
    if barred := [name for name in labels if SEPARATOR in name]:
        raise InputError(f"{path}: {listing(barred)} contains {SEPARATOR!r}, which joins labels: rename it")
    members: list[str | None] = [None] * len(files)
    if table.find("group"):
        found = table.names("group", groups)
        groups = found.values
        members = [groups[code] if code >= 0 else None for code in found.codes.tolist()]
    items = [Item(*fields) for fields in zip(ids, files, map(tuple, sets), members, strict=True)]
    annotated = label_column is not None
    return Split(str(path), items, tuple(labels), tuple(groups), annotated, tuple(table.notes)).checked()


def _filled(table: Table, column: str) -> list[str]:
    names = table.names(column, fold=False)
    table.refuse(names.codes < 0, column, "is empty: fill it in, or remove the row")
    return [names.values[code] for code in names.codes.tolist()]
