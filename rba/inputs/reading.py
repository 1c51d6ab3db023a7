"""Read a table from any file or object. The content gives the format away."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from rba.core import limits
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.files import cells, packing, text
from rba.files.frames import from_records, to_array
from rba.files.jsonfile import parse_json
from rba.inputs.ids import row_names_are_ids
from rba.inputs.memory import to_arrow
from rba.inputs.shards import Shard, partitioned_shards
from rba.inputs.table import UNNAMED, Table, column_key
from rba.inputs.text_tables import text_tables, workbook_tables

TableSource: TypeAlias = Any
"""A path, `-` for standard input, a data frame, a dict of columns or a list of dicts."""

_NO_TABLES = {
    "zip": "a zip inside a zip",
    "npy": "NumPy's arrays, which have no column names",
    "pickle": "a pickle, which could run code",
}


class EmptyTable(InputError):
    """A table without rows. One shard among others may be that."""


def read_table(
    source: TableSource,
    *,
    header: Sequence[str] | None = None,
    name: str = "table",
    expect: Sequence[str] = (),
    only: Sequence[str] | None = None,
    row_names: bool = False,
) -> Table:
    """The whole table.

    `header` names the columns of a file without a header row, and `name` stands for a table in memory.
    Two hints: the header holds one of the columns `expect`, and no column is needed but `only`. With
    `row_names`, a table without `id` takes it from pandas' unnamed index or R's row names, if unique.
    """
    name = name_of(source, name)
    return concatenate(_batches(source, name, _Reader(header, expect, only, whole=True), row_names), name)


def read_batches(
    source: TableSource,
    *,
    header: Sequence[str] | None = None,
    name: str = "table",
    expect: Sequence[str] = (),
    row_names: bool = False,
) -> Iterator[Table]:
    """The table, or a folder of them, in pieces that fit in memory. They share one list of notes."""
    return _batches(source, name_of(source, name), _Reader(header, expect), row_names)


def table_shards(
    folder: Path, notes: list[str], *, header: Sequence[str] | None, expect: Sequence[str], row_names: bool
) -> list[Shard]:
    """A folder's shards, for `read_table` to read one by one as `read_batches` would have."""
    found = partitioned_shards(folder)
    if row_names and found[0].path.suffix.lower() != ".npz":
        tables = chain.from_iterable(map(_Reader(header, expect, ["id"]).read, found))
        if row_names_are_ids(tables, file_name(folder), notes):
            return [replace(shard, row_names=True) for shard in found]
    return found


def is_path(source: TableSource) -> bool:
    return isinstance(source, str | os.PathLike)


def name_of(source: TableSource, name: str) -> str:
    return name if not is_path(source) else "standard input" if str(source) == "-" else file_name(source)


def _batches(source: TableSource, name: str, reader: _Reader, row_names: bool) -> Iterator[Table]:
    if isinstance(reader.header, str):
        raise InputError(f"header must be a list of names, not {reader.header!r}")
    rows = 0
    try:
        for table in _with_ids(source, name, reader, row_names):
            rows += len(table)
            limits.check_items(rows, name)
            if len(table):
                yield table
    except OSError as error:
        raise InputError(f"{source}: cannot be read ({error.strerror}): check the path") from None
    if not rows:
        raise EmptyTable(f"{name}: is empty, with no rows of data: check the step that wrote it")


def _with_ids(source: TableSource, name: str, reader: _Reader, row_names: bool) -> Iterator[Table]:
    """Whether row names are ids depends on all of them, so a long table that has some is read twice."""
    if isinstance(source, Shard):
        yield from (
            table.with_row_names_as_ids() if source.row_names else table for table in reader.read(source)
        )
        return
    with ExitStack() as stack:
        if not is_path(source):
            table = source if isinstance(source, Table) else Table(to_arrow(source, name), name)
            files, tables = [], iter([table])
        else:
            if Path(source).is_dir():
                files = [
                    (shard, f"{name}/{shard.path.relative_to(source).as_posix()}")
                    for shard in partitioned_shards(Path(source))
                ]
            else:
                files = [(Shard(stack.enter_context(packing.regular_file(Path(source), name))[0]), name)]
            tables = (table for file in files for table in reader.read(*file))
        held = list(islice(tables, row_names))
        if held and held[0].row_names is not None and not held[0].find("id"):
            held += _bounded(tables, name) if reader.whole else islice(tables, 1)
            again = (t for file in files for t in _Reader(reader.header, reader.expect, ["id"]).read(*file))
            if row_names_are_ids(held if reader.whole or len(held) == 1 else again, name, held[0].notes):
                held, tables = (
                    [t.with_row_names_as_ids() for t in held],
                    map(Table.with_row_names_as_ids, tables),
                )
        while held:
            yield held.pop(0)
        yield from tables


@dataclass(frozen=True)
class _Reader:
    """`whole` says that the caller keeps all batches."""

    header: Sequence[str] | None
    expect: Sequence[str]
    only: Sequence[str] | None = None
    whole: bool = False
    notes: list[str] = field(default_factory=list)

    def read(self, shard: Shard, source: str | None = None) -> Iterator[Table]:
        source = source or file_name(shard)
        with packing.regular_file(shard.path, source) as (path, kind):
            for table in self._tables(path, kind, source):
                for name, value in shard.partition:
                    if name not in table.columns:
                        table = table.with_column(
                            name, cells.from_codes([value], np.zeros(len(table), np.int32))
                        )
                yield table

    def _tables(self, path: Path, kind: str, source: str) -> Iterator[Table]:
        if kind in _NO_TABLES:
            raise InputError(f"{source}: is {_NO_TABLES[kind]}: save the table as CSV, Parquet or JSON Lines")
        if kind == "workbook":
            return workbook_tables(path, source, self.notes, self.header, self.expect)
        if kind in ("parquet", "arrow"):
            return self._numbered(((batch, None) for batch in self._columnar(path, kind, source)), source)
        blocks = text.blocks(path, self.notes, source)
        blocks = chain([first := next(blocks, b"")], blocks)
        if re.match(rb"\s*\[\s*[\[{\]]", first):
            records = parse_json(b"".join(limits.json_pieces(blocks, source)), source)
            return self._numbered([(from_records(records, source), None)], source)
        if re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", source) or re.match(
            rb'\s*(```\w*\s+)?\{\s*["}]', first
        ):
            from rba.files.jsonlines import read_json_lines

            return self._numbered(read_json_lines(blocks, source), source)
        return text_tables(blocks, source, self.notes, self.header, self.expect)

    def _columnar(self, path: Path, kind: str, source: str) -> Iterator[pa.Table]:
        from rba.files import columnar

        wanted = set(map(column_key, self.only or ()))

        def keep(name: str) -> bool:
            return self.only is None or column_key(name) in wanted or bool(UNNAMED.fullmatch(name))

        if kind == "arrow":
            return columnar.read_arrow(path, source)
        return columnar.read_parquet(path, source, whole=self.whole, keep=keep)

    def _numbered(self, batches: Iterable[tuple[pa.Table, int | None]], source: str) -> Iterator[Table]:
        row = 0
        for arrow, line in batches:
            yield Table(arrow, source, notes=self.notes, first_row=row, first_line=line)
            row += len(arrow)


def concatenate(tables: Iterable[Table], source: str) -> Table:
    batches = list(_bounded(tables, source))
    if len(batches) == 1:
        return batches[0]
    first, columns = batches[0], {}
    for name in dict.fromkeys(name for batch in batches for name in batch.columns):
        pieces = [b.arrow.column(name) if name in b.columns else pa.nulls(len(b)) for b in batches]
        kinds = {piece.type for piece in pieces} - {pa.null()}
        if len(kinds) > 1:
            pieces = _one_kind(pieces, source)
            kinds = {pieces[0].type}
        kind = kinds.pop() if kinds else pa.null()
        pieces = [pa.nulls(len(piece), kind) if piece.type != kind else piece for piece in pieces]
        columns[name] = pa.chunked_array([c for p in pieces for c in getattr(p, "chunks", [p])], kind)
    unbroken = first.first_line is not None and all(
        b.source == source and b.first_line == first.first_line + b.first_row for b in batches
    )
    table = Table(
        pa.Table.from_arrays(list(columns.values()), names=list(columns)),
        source,
        notes=first.notes,
        first_line=first.first_line if unbroken else None,
        decimal_comma=first.decimal_comma,
    )
    table.doubtful = frozenset().union(*(batch.doubtful for batch in batches))
    return table


def _bounded(tables: Iterable[Table], source: str) -> Iterator[Table]:
    """For a caller that keeps them all. One alone is in memory already."""
    size = 0
    for number, table in enumerate(tables):
        size += table.arrow.get_total_buffer_size()
        if number:
            limits.check_unpacked(size, source)
        yield table


def _one_kind(pieces: list[pa.ChunkedArray], source: str) -> list[pa.Array]:
    """A column whose type changes on the way, as in JSON Lines or among shards."""
    if any(cells.is_list(piece.type) for piece in pieces):
        return [to_array([value for piece in pieces for value in piece.to_pylist()])]
    return [cells.text(piece, source) for piece in pieces]
