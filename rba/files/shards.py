"""Which files of a folder are the shards of one table, also where a log says so."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.files.jsonfile import parse_json

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".npz", ".ndjson", ".pq")
OTHER_SUFFIXES = (".feather", ".arrow", ".xlsx", ".xls", ".ods")
"""Data too, but often kept beside a plain copy, which then is the one that a split's name means."""

_PACKED = re.compile(r"(\.(gz|bz2|xz|zst|zip|out))+$", re.IGNORECASE)
"""What may follow a table's own ending: a compression, or the `.out` of a batch job."""

_NO_DATA = re.compile(
    r"(readme|licen[cs]e|notes)(\.txt)?|.*(meta|info|state|config|manifest|schema).*\.json"
    r"|.*\.(md|rst|log|ya?ml|toml|ini|db|crc|md5|sha\d+|py|ipynb|sh|png|jpe?g|svg|pdf|html)",
    re.IGNORECASE,
)
_DELTA_LOG = "_delta_log"
_LOGGED = {
    "a partition of a Delta table": _DELTA_LOG,
    "an Apache Iceberg table": "metadata/*.metadata.json*",
    "an Apache Hudi table": ".hoodie",
    "an Apache Paimon table": "snapshot/snapshot-*",
    "a Lance data set": "_versions/*.manifest",
    "a DuckLake table": "ducklake-*.parquet",
    "a Hive transactional table": "*/_orc_acid_version",
    "the output of a Spark stream": "_spark_metadata",
}
"""Formats that keep replaced or unfinished files beside the current ones, and what gives each away."""


@dataclass(frozen=True)
class Shard:
    """One file of a table, with what only the whole can say. It goes wherever a path does.

    `partition` holds the columns that its folders name, as in `group=woman/`. With `row_names`, the unnamed
    first column is the id.
    """

    path: Path
    partition: tuple[tuple[str, str], ...] = ()
    row_names: bool = False

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def absolute(self) -> Shard:
        return replace(self, path=self.path.absolute())


def is_data_file(path: Path) -> bool:
    name = _PACKED.sub("", path.name).lower()
    return name.endswith(SUFFIXES + OTHER_SUFFIXES) and not _is_hidden(path)


def data_name(path: Path) -> str:
    """`dev` for `dev.csv.gz`."""
    return Path(_PACKED.sub("", path.name)).stem


def shards(folder: Path) -> list[Path]:
    """The paths of `partitioned_shards`."""
    return [shard.path for shard in partitioned_shards(folder)]


def partitioned_shards(folder: Path) -> list[Shard]:
    """A folder's data files, `part-2` before `part-10`. What might be data, but is not read, is refused."""
    if (folder / _DELTA_LOG).is_dir():
        return _delta_shards(folder)
    _refuse_logged(folder)
    paths = list(_files(folder))
    if not any(map(is_data_file, paths)):
        raise InputError(f"{folder}: holds no {', '.join(SUFFIXES[:5])} file: name a file, or another folder")
    if stray := next((path for path in paths if not is_data_file(path)), None):
        raise InputError(
            f"{stray}: lies among shards, and is not named as one: give it their ending if it is one, or "
            "else move it, or start its name with _"
        )
    if len(kinds := {Path(_PACKED.sub("", path.name)).suffix.lower() for path in paths}) > 1:
        raise InputError(f"{folder}: mixes {listing(sorted(kinds))} files: keep shards of one kind in it")
    found = []
    for path in paths:
        pairs = (part.partition("=") for part in path.parent.relative_to(folder).parts)
        values = [(unquote(k), "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v)) for k, _, v in pairs]
        found.append(Shard(path, tuple(values)))
    return found


def _files(folder: Path) -> Iterator[Path]:
    def natural(path: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda number: number[0].zfill(30), path.name), path.name

    for path in sorted((path for path in folder.iterdir() if not _is_hidden(path)), key=natural):
        if path.is_dir() and "=" not in path.name:
            raise InputError(
                f"{folder}: holds the folder {path.name!r}: put all shards side by side in one folder, or in "
                "folders named column=value"
            )
        if path.is_dir():
            yield from _files(path)
        elif not _NO_DATA.fullmatch(path.name):
            yield path


def _is_hidden(path: Path) -> bool:
    # `~$` marks the lock of a workbook that is open.
    return path.name.startswith((".", "_", "~$"))


def _refuse_logged(folder: Path) -> None:
    """Refuse a table whose current files only its log knows, and a folder inside such a table."""
    places = [folder.resolve()]
    while re.fullmatch(r"data|bucket-\d+|.+=.*", places[-1].name):
        places.append(places[-1].parent)
    for name, mark in _LOGGED.items():
        if any(any(place.glob(mark)) for place in places):
            raise _export(folder, name)
    # Databricks names each write in a `_started_ID` and a `_committed_ID` file, and removes old parts later.
    if len({re.sub(r"\D", "", path.name) for path in folder.glob("_[cs]*ted_[0-9]*")}) > 1:
        raise _export(folder, "a folder that Databricks has written more than once")


def _export(folder: Path, what: str) -> InputError:
    return InputError(
        f"{folder}: is {what}, whose files may hold rows that were replaced or deleted: read the table with "
        "the program that wrote it, and export its current rows to a new Parquet or CSV file"
    )


def _delta_shards(folder: Path) -> list[Shard]:
    """The files of a Delta table's latest version: those that its log adds, and does not remove again."""
    current: dict[str, Any] = {}
    try:
        for action in _delta_actions(folder):
            if removed := action.get("remove"):
                current.pop(unquote(removed["path"]), None)
            if added := action.get("add"):
                if added.get("deletionVector"):
                    raise _export(folder, "a Delta table with deletion vectors")
                current[unquote(added["path"])] = dict(added.get("partitionValues") or {})
            settings = dict((action.get("metaData") or {}).get("configuration") or {})
            if settings.get("delta.columnMapping.mode", "none") != "none" or action.get("sidecar"):
                raise _export(folder, "a Delta table with mapped columns or a checkpoint in several files")
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, pa.ArrowException):
        raise _export(folder, "a Delta table with a damaged log") from None
    if not current:
        raise InputError(f"{folder}: is a Delta table without rows: check the step that wrote it")
    for name in current:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (folder / name).is_file():
            raise _export(folder, f"a Delta table that lacks its file {quoted(name)}")
    return [
        Shard(folder / name, tuple((key, value or "") for key, value in values.items()))
        for name, values in current.items()
    ]


def _delta_actions(folder: Path) -> Iterator[Any]:
    """Those of the last checkpoint, and of each commit after it."""
    log, first = folder / _DELTA_LOG, 0
    if checkpoint := max(log.glob("[0-9]" * 20 + ".checkpoint.parquet"), default=None):
        from rba.files.columnar import read_parquet

        first = int(checkpoint.name[:20]) + 1
        actions = ("add", "metaData", "sidecar")
        for batch in read_parquet(checkpoint, str(checkpoint), whole=False, keep=actions.__contains__):
            yield from batch.to_pylist()
    commits = sorted(path for path in log.glob("[0-9]" * 20 + ".json") if int(path.stem) >= first)
    if [int(path.stem) for path in commits] != list(range(first, first + len(commits))):
        raise _export(folder, "a Delta table whose log lacks some versions")
    for path in commits:
        yield from (parse_json(line, str(path)) for line in path.read_bytes().splitlines() if line.strip())
