"""`--features`: the user's own features, perhaps with those of destroyed views and with the labels."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from did.data.features import Features
from did.data.manifest import Manifest
from did.data.tables import (
    PATH_COLUMNS,
    ROLE_COLUMNS,
    Columns,
    find_column,
    labelled_rows,
    open_table,
    path_ids,
    row_ids,
)
from rba.core.arrays import Floats
from rba.core.errors import InputError
from rba.core.names import listing, quoted, spell
from rba.files.npz import read_npz, read_shapes
from rba.inputs.reader import read_batches, read_table
from rba.inputs.table import Table, column_key
from rba.nn.feature_files import checked_features, column_values, is_archive, read_features, table_ids

DESTROYED = "destroyed"
_PLURALS = {"attributes": "attribute", "groups": "group", "splits": "split"}


@dataclass(frozen=True, eq=False)
class FeatureFile:
    """`table` has the file's other columns, or its other arrays of one value a row."""

    path: Path
    places: dict[str, int]
    intact: Floats
    destroyed: Floats | None
    table: Table

    def manifest(self, table: Path | None, columns: Columns) -> Manifest:
        """The rows of a table of labels, by its `id` or else its paths; without one, the file's own."""
        if table is None:
            way_out = "--label, or a table of labels with --data"
            return labelled_rows(self.table, columns, list(self.places), label_option=way_out)
        rows = open_table(table, columns, row_names=True)
        paths = find_column(rows, columns.path, PATH_COLUMNS)
        if not (paths or rows.find("id")):
            rows.require(columns.path or "id", "--path")
        by_id = rows.find("id") and not columns.path and (not paths or spell(row_ids(rows)[0]) in self.places)
        return labelled_rows(rows, columns, row_ids(rows) if by_id or not paths else path_ids(rows, paths))

    def read(self, manifest: Manifest, rows: list[int]) -> tuple[Features, dict[int, str]]:
        places = [self._place(manifest.ids[row]) for row in rows]
        intact = self.intact[places]
        destroyed = None if self.destroyed is None else torch.from_numpy(self.destroyed[places])
        view = None if destroyed is None else lambda destroy, size: destroyed
        return Features(torch.from_numpy(intact), hashlib.sha256(intact.tobytes()).digest(), view), {}

    def _place(self, name: str) -> int:
        for spelling in (name, spell(name), name.replace("/", os.sep), f"./{name}"):
            if spelling in self.places:
                return self.places[spelling]
        raise InputError(
            f"{self.path} has no row for {quoted(name)} (its ids are {listing(self.places, 3)}): add the "
            "row, or remove the item"
        )


def has_views(path: Path) -> bool:
    if is_archive(path):
        return DESTROYED in read_shapes(path)
    return any(map(_is_destroyed, next(iter(read_batches(path, expect=["id"]))).columns))


def read_feature_file(path: Path, columns: Columns) -> FeatureFile:
    named = [name for name in (columns.label, columns.attribute, columns.split_column) if name]
    if is_archive(path):
        ids, intact = read_features(path)
        arrays = read_npz(path, only=[DESTROYED, *ROLE_COLUMNS, *_PLURALS, *named])
        destroyed, cells = arrays.pop(DESTROYED, None), {"id": ids}
        for name, array in arrays.items():
            if array.shape != (len(ids),):
                raise InputError(f"{path}: {name} has shape {array.shape}: give one value for each id")
            cells[name if name in named else _PLURALS.get(name, name)] = array.tolist()
        table = read_table(cells, name=str(path))
    else:
        table = read_table(path, expect=["id"], row_names=True)
        ids, roles = table_ids(table), {*map(column_key, named), *ROLE_COLUMNS, "id"}
        names = [name for name in table.columns if column_key(name) not in roles]
        views = [name for name in names if _is_destroyed(name)]
        intact = checked_features(path, ids, column_values(table, set(names) - set(views)))
        destroyed = column_values(table, views) if views else None
    if destroyed is not None and (destroyed := checked_features(path, ids, destroyed)).shape != intact.shape:
        raise InputError(
            f"{path}: {destroyed.shape[1]:,} destroyed features beside {intact.shape[1]:,} intact ones: "
            "encode both alike"
        )
    places: dict[str, int] = {}
    for place, name in enumerate(ids):
        if not name or places.setdefault(name, place) != place:
            raise InputError(f"{path}: the id {quoted(name)} is empty or repeats: give each row its own")
    return FeatureFile(path, places, intact, destroyed, table)


def _is_destroyed(column: str) -> bool:
    return column_key(column).startswith(DESTROYED)
