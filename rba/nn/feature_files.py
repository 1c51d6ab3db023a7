"""The user's own features: an `.npz` with `ids[N]` and `features[N, D]`, or a table of `id` and numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.names import order, quoted, spell
from rba.files.npz import read_npz
from rba.inputs.reader import read_table
from rba.inputs.table import Table, column_key

MOST_WIDTH = 100_000


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def read_features(path: Path) -> tuple[list[str], Floats]:
    if is_archive(path):
        arrays = read_npz(path, only=("ids", "features"))
        if len(arrays) < 2 or arrays["ids"].ndim != 1:
            raise InputError(f"{path}: needs ids[N] and features[N, D]: save both with numpy.savez")
        ids = [spell(name) for name in arrays["ids"].tolist()]
        return ids, checked_features(path, ids, arrays["features"])
    table = read_table(path, expect=["id"])
    ids = table_ids(table)
    names = [name for name in table.columns if name != table.require("id")]
    return ids, checked_features(path, ids, column_values(table, names))


def table_ids(table: Table) -> list[str]:
    column = table.require("id")
    ids = table.names(column, fold=False)
    table.refuse(ids.codes < 0, column, "is empty: fill it in, or remove the row")
    return [ids.values[code] for code in ids.codes.tolist()]


def column_values(table: Table, names: Iterable[str]) -> Array:
    """In name order, f2 before f10, so that files with their columns in another order agree."""
    names = sorted(names, key=lambda name: [order(part) for part in re.split(r"(\d+)", column_key(name))])
    return np.array([table.numbers(name) for name in names]).T


def checked_features(path: Path, ids: Sequence[str], values: Array) -> Floats:
    """Finite float32 numbers, in a row for each id."""
    if values.ndim != 2 or len(values) != len(ids) or values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"{path}: the features are {values.dtype} of shape {values.shape}: give numbers, in a row for "
            f"each of the {len(ids):,} ids"
        )
    if values.shape[1] > MOST_WIDTH:
        raise InputError(
            f"{path}: {values.shape[1]:,} features are over the limit of {MOST_WIDTH:,}: pool them"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        features = values.astype(np.float32, copy=False)
    finite = np.isfinite(features).all(axis=1)
    if not finite.all():
        raise InputError(
            f"{path}, id {quoted(ids[int(finite.argmin())])}: a feature is NaN or infinite: correct it"
        )
    return features
