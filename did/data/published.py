"""Waterbirds and CelebA, in the layouts in which they are published."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from did.data.manifest import Manifest
from did.data.tables import Columns, labelled_rows, path_ids, read_splits
from rba.core.errors import InputError
from rba.core.names import Names
from rba.inputs.reader import read_table
from rba.inputs.table import Table

_WATERBIRDS = "metadata.csv"
_CELEBA = "list_attr_celeba"
_CELEBA_IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")


def published_table(data: Path) -> Path | None:
    """The table of labels, if `data` is that table or the folder of one of these data sets."""
    files = [data]
    if data.is_dir():
        files = [
            data / name for name in (_WATERBIRDS, f"{_CELEBA}.txt", f"Anno/{_CELEBA}.txt", f"{_CELEBA}.csv")
        ]
    for file in filter(Path.is_file, files):
        if file.stem == _CELEBA or (file.name == _WATERBIRDS and _is_waterbirds(file)):
            return file
    return None


def list_published(file: Path, columns: Columns, images: Path | None) -> Manifest:
    return (_celeba if file.stem == _CELEBA else _waterbirds)(file, columns, images)


def _is_waterbirds(file: Path) -> bool:
    with file.open("rb") as text:
        return all(name in text.peek(4096).partition(b"\n")[0] for name in (b"img_filename", b"place"))


def _waterbirds(file: Path, given: Columns, images: Path | None) -> Manifest:
    table = read_table(file, expect=["img_filename"])
    ids = path_ids(table, table.require(given.path or "img_filename", "--path"))
    columns = replace(given, label=given.label or "y", attribute=given.attribute or "place")
    manifest = labelled_rows(table, columns, ids, [(images or file.parent) / name for name in ids])
    # A command that names the columns keeps the values as the table has them.
    if not given.label:
        manifest = replace(manifest, labels=_renamed(manifest.labels, {"0": "landbird", "1": "waterbird"}))
        table.note(
            f"{file}: read as Waterbirds, with the class in y and the attribute in {columns.attribute}"
        )
    if not given.attribute:
        manifest = replace(manifest, attributes=_renamed(manifest.attributes, {"0": "land", "1": "water"}))
    return manifest


def _celeba(file: Path, given: Columns, images: Path | None) -> Manifest:
    root = file.parents[1] if file.parent.name == "Anno" else file.parent
    images = images or next((root / name for name in _CELEBA_IMAGES if (root / name).is_dir()), None)
    if images is None:
        raise InputError(f"{root} has no img_align_celeba: unpack it there, or name it with --images")
    label, attribute = given.label or "Blond_Hair", given.attribute or "Male"
    table = read_table(file, expect=[label], row_names=True)
    ids = path_ids(table, table.require(given.path or table.find("image_id") or "id", "--path"))
    columns = replace(given, label=label, attribute=attribute)
    manifest = labelled_rows(table, columns, ids, [images / name for name in ids])
    if not given.path:
        table.note(f"{file}: read as CelebA, with the class {label} and the attribute {attribute}")
        labels, attributes = (
            _renamed(names, {"-1": f"not {column}", "1": column})
            for names, column in ((manifest.labels, label), (manifest.attributes, attribute))
        )
        manifest = replace(manifest, labels=labels, attributes=attributes)
    partition = _partition(root)
    if partition is None or manifest.splits is not None:
        return manifest
    place = {name: row for row, name in enumerate(path_ids(partition, partition.columns[0]))}
    if missing := next((name for name in ids if name not in place), None):
        raise InputError(f"{partition.source} has no row for {missing}: add it, with 0, 1 or 2")
    splits = read_splits(partition, "partition")
    assert splits is not None
    return replace(manifest, splits=splits[[place[name] for name in ids]])


def _partition(root: Path) -> Table | None:
    for name in ("list_eval_partition.txt", "Eval/list_eval_partition.txt", "list_eval_partition.csv"):
        if (root / name).is_file():
            return read_table(root / name, header=["image_id", "partition"] if name.endswith("txt") else None)
    return None


def _renamed(names: Names, meanings: dict[str, str]) -> Names:
    return Names(tuple(meanings.get(name, name) for name in names.values), names.codes)
