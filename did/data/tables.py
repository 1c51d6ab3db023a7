"""Tables with a row for each item, and the data sets that are published as such."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from rba.nn.images import ImageFile, embedded_images

PATH_COLUMNS = ("path", "file", "filename", "file_name", "image", "img")
_LABEL_COLUMNS, _ATTRIBUTE_COLUMNS = ("label", "labels"), ("attribute", "group")
ROLE_COLUMNS = (*_LABEL_COLUMNS, *_ATTRIBUTE_COLUMNS, "split", "partition")
MOST_SET_CELLS = 50_000_000
_TEXT_COLUMNS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("text",),
    ("sentence",),
)
_SPLIT_CODES = {"0": 0, "1": 1, "2": 2}  # As in CelebA and Waterbirds.
_WATERBIRDS = "metadata.csv"
_CELEBA = "list_attr_celeba"
_CELEBA_IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")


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
    table = _hub_table(file) if file.is_dir() else read_table(file, expect=expect, row_names=row_names)
    if not len(table):
        raise InputError(f"{file} has no rows: list an {'item' if columns.text else 'image'} on each")
    return table


def hub_shards(folder: Path) -> dict[Path, str]:
    """The files of a Hugging Face data set, such as `data/train-00000-of-00001.parquet`, and their splits."""
    files = sorted([*folder.glob("*.parquet"), *folder.glob("data/*.parquet")])
    splits = {path: path.stem.partition("-")[0].lower() for path in files}
    return {path: split for path, split in splits.items() if split in SPLIT_NAMES}


def _hub_table(folder: Path) -> Table:
    import pyarrow as pa

    parts = []
    for path, split in hub_shards(folder).items():
        rows = read_table(path).without(["split"]).arrow
        parts.append(rows.append_column("split", pa.array([split] * len(rows), pa.string())))
    try:
        return read_table(pa.concat_tables(parts, promote_options="permissive"), name=folder.name)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(
            f"the Parquet files of {folder} differ in their columns: name one of them"
        ) from error


def text_columns(file: Path) -> tuple[str, ...]:
    """The usual columns of a text or a pair of texts, if the table has them and no column of paths."""
    file = next(iter(hub_shards(file))) if file.is_dir() else file
    table = next(iter(read_batches(file, expect=("path", "text", "label"))), None)
    if table is None or find_column(table, None, PATH_COLUMNS):
        return ()
    return next((names for names in _TEXT_COLUMNS if all(map(table.find, names))), ())


def list_table(file: Path, columns: Columns, images: Path | None = None) -> Manifest:
    """Paths start from `images`, or else from the table's folder."""
    table = open_table(file, columns, row_names=bool(columns.text))
    if not columns.text:
        column = find_column(table, columns.path, PATH_COLUMNS) or table.require(
            columns.path or "path", "--path, or a column of text with --text"
        )
        folder = images or file.parent
        if embedded := embedded_images(table, column, folder):
            manifest = labelled_rows(table, columns, _ids_or_rows(table), embedded)
            return _class_names(manifest, file, table, columns)
        ids = path_ids(table, column)
        return labelled_rows(table, columns, ids, [folder / name for name in ids])
    texts = []
    for name, option in ((columns.text, "--text"), (columns.text_pair, "--text-pair")):
        if name:
            cells = [cell or "" for cell in table.text(table.require(name, option)).to_pylist()]
            blank = np.array([not cell.strip() for cell in cells])
            table.refuse(blank, name, "is empty: give the text, or remove the row")
            texts.append(cells)
    return labelled_rows(table, columns, _ids_or_rows(table), texts=texts)


def with_attributes(manifest: Manifest, file: Path, column: str | None) -> Manifest:
    """Take the attributes from a table of some of the items, by their id, path or file name."""
    table = read_table(file, expect=("path", column or "attribute"))
    named = find_column(table, None, (*PATH_COLUMNS, "id")) or table.require("path")
    found = find_column(table, column, _ATTRIBUTE_COLUMNS)
    values = table.names(found or table.require(column or "attribute", "--attribute"))
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(manifest.ids):
        for spelling in {name, name.rpartition("/")[2]}:
            rows_of.setdefault(spelling, []).append(row)
    codes = np.full(len(manifest.ids), NONE)
    for at, name in enumerate(path_ids(table, named)):
        # A path may start above the data's folder.
        endings = (name.split("/", cut)[-1] for cut in range(name.count("/") + 1))
        rows = next((rows_of[end] for end in endings if end in rows_of), [])
        if len(rows) != 1:
            raise table.error(
                at, named, f"matches {len(rows)} items of the data: give its path within the data"
            )
        codes[rows[0]] = values.codes[at]
    return replace(manifest, attributes=Names(values.values, codes), notes=[*manifest.notes, *table.notes])


def _class_names(manifest: Manifest, file: Path, table: Table, columns: Columns) -> Manifest:
    """Hugging Face stores class numbers, and keeps their names in the Parquet file's metadata."""
    import pyarrow.parquet as pq

    file = next(iter(hub_shards(file))) if file.is_dir() else file
    if file.suffix.lower() != ".parquet" or columns.tag:
        return manifest
    features = (
        json.loads((pq.read_schema(file).metadata or {}).get(b"huggingface", "{}"))
        .get("info", {})
        .get("features", {})
    )

    def named(values: Names, column: str | None) -> Names:
        feature = features.get(column, {})
        # A list of classes is written as [class], or as {"feature": class}.
        names = (feature[0] if isinstance(feature, list) else feature.get("feature", feature)).get(
            "names", ()
        )
        return _renamed(values, {str(number): name for number, name in enumerate(names)})

    labels = named(manifest.labels, find_column(table, columns.label, _LABEL_COLUMNS))
    attributes = named(manifest.attributes, find_column(table, columns.attribute, _ATTRIBUTE_COLUMNS))
    return replace(manifest, labels=labels, attributes=attributes)


def _ids_or_rows(table: Table) -> list[str]:
    return row_ids(table) if table.find("id") else [str(row) for row in range(len(table))]


def labelled_rows(
    table: Table,
    columns: Columns,
    ids: Sequence[str],
    paths: Sequence[ImageFile] = (),
    texts: Sequence[Sequence[str]] = (),
    label_option: str = "--label",
) -> Manifest:
    label = find_column(table, columns.label, _LABEL_COLUMNS[::-1] if columns.tag else _LABEL_COLUMNS)
    if columns.labelled and label is None:
        table.require(columns.label or "label", label_option)
    attribute = find_column(table, columns.attribute, _ATTRIBUTE_COLUMNS)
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
