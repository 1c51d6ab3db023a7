"""Plain tables: of images as `path,labels,group`, and of the user's own features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.inputs.reader import read_table
from rba.inputs.table import SEPARATOR, Table
from rba.nn.feature_files import read_features
from rba.nn.images import embedded_images
from vsrl.data.items import Item, Split


def read_items(path: Path, labels: Sequence[str] = (), groups: Sequence[str] = ()) -> Split:
    """A row an image. `id` defaults to `path`, and may replace it where features stand in for the images.

    The known `labels` and `groups` lend their spelling.
    """
    table = read_table(path, expect=["path", "id", "labels"])
    file_column = table.find("path") or table.find("image") or table.find("id") or table.require("path")
    embedded = embedded_images(table, file_column, path.parent)
    files = [f"{path.stem}/{row}" for row in range(len(table))] if embedded else _filled(table, file_column)
    ids = _filled(table, "id") if table.find("id") else files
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
    if embedded:
        items = [replace(item, image=image) for item, image in zip(items, embedded, strict=True)]
    annotated = label_column is not None
    return Split(str(path), items, tuple(labels), tuple(groups), annotated, tuple(table.notes)).checked()


def _filled(table: Table, column: str) -> list[str]:
    names = table.names(column, fold=False)
    table.refuse(names.codes < 0, column, "is empty: fill it in, or remove the row")
    return [names.values[code] for code in names.codes.tolist()]


class FeatureFiles:
    """The rows of one or more files, found by an image's id or else by its file name."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.source = ", ".join(map(str, paths))
        self.rows: dict[str, int] = {}
        self._taken: dict[str, str] = {}  # Over all splits, or dev/1.jpg would get the row of train/1.jpg.
        blocks: list[Floats] = []
        for path in paths:
            ids, features = read_features(path)
            for name in ids:
                if not name or name in self.rows:
                    raise InputError(
                        f"{path}: the id {quoted(name)} is empty or repeats: give each row its own"
                    )
                self.rows[name] = len(self.rows)
            if blocks and features.shape[1] != blocks[0].shape[1]:
                raise InputError(f"{path}: its features differ in width from {paths[0]}: use one encoder")
            blocks.append(features)
        self.features = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        self.width: int = self.features.shape[1]

    def every_row(self) -> Split:
        return Split(self.source, [Item(row, row) for row in self.rows], annotated=False)

    def of(self, split: Split) -> Floats:
        rows = []
        for item in split.items:
            if (name := item.listed_as(self.rows, self._taken, self.source)) is None:
                raise InputError(
                    f"{self.source} has no row for the image {quoted(item.id)} of {split.source} (its ids "
                    f"are {listing(self.rows, 3)}): add the row, or another --features file"
                )
            rows.append(self.rows[name])
        return self.features[rows]
