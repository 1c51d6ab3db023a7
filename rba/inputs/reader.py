"""Read a table from any file, folder or object in memory. A file's content gives its format away."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core import limits
from rba.core.arrays import from_tensors
from rba.core.errors import InputError
from rba.core.names import column_key, file_name, listing, quoted, spell
from rba.files import cells, packing
from rba.files.cells import from_records, is_pandas, to_array
from rba.files.delimited import Batch, read_text
from rba.files.jsonfile import parse_json
from rba.files.shards import Shard, partitioned_shards
from rba.files.writers import RECORD, as_typed
from rba.inputs.ids import row_names_are_ids
from rba.inputs.table import UNNAMED, Table

if TYPE_CHECKING:
    import pandas as pd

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
    records: bool = False,
) -> Table:
    """The whole table.

    `header` names the columns of a file without a header row, and `name` stands for a table in memory.
    Two hints: the header holds one of the columns `expect`, and no column is needed but `only`. With
    `row_names`, a table without `id` takes it from pandas' unnamed index or R's row names, if unique. With
    `records`, rows of JSON keep their own text for `with_added`.
    """
    name, reader = name_of(source, name), _Reader(header, expect, only, whole=True, records=records)
    return concatenate(_batches(source, name, reader, row_names), name)


def read_batches(
    source: TableSource,
    *,
    header: Sequence[str] | None = None,
    name: str = "table",
    expect: Sequence[str] = (),
    row_names: bool = False,
    records: bool = False,
) -> Iterator[Table]:
    """The table, or a folder of them, in pieces that fit in memory. They share one list of notes."""
    return _batches(source, name_of(source, name), _Reader(header, expect, records=records), row_names)


def table_shards(
    folder: Path, notes: list[str], *, header: Sequence[str] | None, expect: Sequence[str], row_names: bool
) -> list[Shard]:
    """A folder's shards, for `read_table` to read one by one as `read_batches` would have."""
    found = partitioned_shards(folder)
    named = row_names and found[0].path.suffix.lower() != ".npz"
    tables = chain.from_iterable(map(_Reader(header, expect, ["id"]).read, found))
    if named and row_names_are_ids(tables, file_name(folder), notes):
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
    with _opened(source, name) as read:
        tables, held = read(reader), list[Table]()
        are_ids = isinstance(source, Shard) and source.row_names
        if row_names and not isinstance(source, Shard):
            held += islice(tables, 1)
        if held and held[0].row_names is not None and not held[0].find("id"):
            held += _bounded(tables, name) if reader.whole else islice(tables, 1)
            again = read(_Reader(reader.header, reader.expect, ["id"]))
            are_ids = row_names_are_ids(
                held if reader.whole or len(held) == 1 else again, name, held[0].notes
            )
        # Each held batch is let go of as it is passed on.
        for table in chain((held.pop(0) for _ in range(len(held))), tables):
            yield table.with_row_names_as_ids() if are_ids else table


@contextmanager
def _opened(source: TableSource, name: str) -> Iterator[Callable[[_Reader], Iterator[Table]]]:
    """A function that gives the source's batches, as often as it is called."""
    if not is_path(source):
        table = source if isinstance(source, Table) else Table(_to_arrow(source, name), name)
        yield lambda reader: iter([table])
    elif isinstance(source, Shard):
        yield lambda reader: reader.read(source)
    elif Path(source).is_dir():
        shards = partitioned_shards(Path(source))
        names = [f"{name}/{shard.path.relative_to(source).as_posix()}" for shard in shards]
        yield lambda reader: chain.from_iterable(map(reader.read, shards, names))
    else:
        with packing.regular_file(Path(source), name) as (path, _):
            yield lambda reader: reader.read(Shard(path), name)


@dataclass(frozen=True)
class _Reader:
    """`whole` says that the caller keeps all batches."""

    header: Sequence[str] | None
    expect: Sequence[str]
    only: Sequence[str] | None = None
    whole: bool = False
    records: bool = False
    notes: list[str] = field(default_factory=list)

    def read(self, shard: Shard, source: str | None = None) -> Iterator[Table]:
        source, row = source or file_name(shard), 0
        with packing.regular_file(shard.path, source) as (path, kind):
            for batch, following in pairwise(chain(self._batches(path, kind, source), [None])):
                assert batch is not None
                origin = "workbook" if kind == "workbook" else "text" if batch.separator else None
                table = Table(
                    batch.rows,
                    source,
                    notes=self.notes,
                    first_row=row,
                    first_line=batch.line,
                    origin=origin,
                    decimal_comma=batch.separator == ";",
                )
                if origin and following is None:
                    _refuse_totals(table)
                for name, value in shard.partition:
                    if name not in table.columns:
                        values = cells.from_codes([value], np.zeros(len(table), np.int32))
                        table = table.with_column(name, values)
                row += len(table)
                yield table

    def _batches(self, path: Path, kind: str, source: str) -> Iterator[Batch]:
        if kind in _NO_TABLES:
            raise InputError(f"{source}: is {_NO_TABLES[kind]}: save the table as CSV, Parquet or JSON Lines")
        if kind == "workbook":
            from rba.files.workbooks import read_workbook

            return read_workbook(path, source, self.notes, self.header, self.expect)
        if kind in ("parquet", "arrow"):
            return map(Batch, self._columnar(path, kind, source))
        blocks = packing.text_blocks(path, self.notes, source)
        blocks = chain([first := next(blocks, b"")], blocks)
        if re.match(rb"\s*\[\s*[\[{\]]", first):
            rows = parse_json(b"".join(limits.json_pieces(blocks, source)), source)
            table = cells.from_records(rows, source)
            return iter([Batch(_with_records(table, rows) if self.records else table)])
        named = re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", source)
        if named or re.match(rb'\s*(```\w*\s+)?\{\s*["}]', first):
            return _json_lines(blocks, source, self.records)
        return read_text(blocks, source, self.notes, self.header, self.expect)

    def _columnar(self, path: Path, kind: str, source: str) -> Iterator[pa.Table]:
        from rba.files import columnar

        wanted = set(map(column_key, self.only or ()))

        def keep(name: str) -> bool:
            return self.only is None or column_key(name) in wanted or bool(UNNAMED.fullmatch(name))

        if kind == "arrow":
            return columnar.read_arrow(path, source)
        return columnar.read_parquet(path, source, whole=self.whole, keep=keep)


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
    table = Table(cells.table_of(columns), source, notes=first.notes, decimal_comma=first.decimal_comma)
    table.origin, table.headers = first.origin, first.headers
    table.first_line = first.first_line if unbroken else None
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


def _json_lines(blocks: Iterable[bytes], source: str, records: bool) -> Iterator[Batch]:
    row, line, names = 0, 1, list[str]()
    for block in blocks:
        try:
            rows = msgspec.json.Decoder().decode_lines(block)
        except (msgspec.DecodeError, RecursionError):
            # Python's parser takes the `-Infinity` that Python writes, and a fault gets its line.
            filled = ((n, s) for n, s in enumerate(block.splitlines(), line) if s.strip())
            rows = [parse_json(s.decode(), source, n) for n, s in filled if not s.startswith(b"```")]
        # A key that is left out is an empty cell, even for a whole block.
        table, lines = from_records(rows, source, row, names), packing.count_lines(block)
        yield Batch(_with_records(table, rows) if records else table, line if len(table) == lines else None)
        row, line, names = row + len(table), line + lines, table.column_names


def _with_records(table: pa.Table, rows: Sequence[Any]) -> pa.Table:
    return table.append_column(RECORD, cells.from_strings(list(map(json.dumps, rows))))


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's last row of sums would count as data."""
    if table.first_row + len(table) < 2 or not table.columns:
        return
    last = [column[-1].as_py().strip() for column in table.arrow.columns]
    name, *rest = [cell for cell in last if cell] or [""]
    if name.lower().rstrip(":") in ("total", "totals", "grand total") and "" in last:
        sums = all(re.fullmatch(r"-?[0-9][0-9., ]*%?", cell) for cell in rest)
        earlier = table.arrow.column(last.index(name))[:-1]
        if rest and sums and not pc.any(pc.match_substring(earlier, name)).as_py():
            raise InputError(
                f"{table.where(len(table) - 1)}: looks like a row of totals: remove it, or move it up if it "
                "is data"
            )


def _to_arrow(data: Any, source: str) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if type(data).__module__.startswith("datasets."):
        return _from_dataset(data, source)
    if is_pandas(data, "DataFrame"):
        index = [name for name in data.index.names if name is not None and name not in data.columns]
        columns = [(name, data.index.get_level_values(name)) for name in index]
        return _assemble([*columns, *data.items()], source)
    if isinstance(data, Mapping):
        return _assemble(_aligned(data, source), source)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _assemble([(name, data[name]) for name in data.dtype.names], source)
    if hasattr(data, "__arrow_c_stream__") and not is_pandas(data, "Series"):
        return pa.table(data)
    if isinstance(data, Sequence) and not isinstance(data, bytes):
        return from_records(data, source)
    raise InputError(
        f"{source}: {type(data).__name__} is not a table: give a path, a data frame, a dict of columns or a "
        "list of dicts"
    )


def _from_dataset(dataset: Any, source: str) -> pa.Table:
    """A Hugging Face `Dataset`, with its classes by name, and without its images and sounds."""
    if isinstance(dataset, Mapping):
        raise InputError(f"{source}: holds the splits {listing(dataset)}: pass one, as in dataset['test']")
    features = dataset.features or {}
    media = [name for name, feature in features.items() if hasattr(feature, "decode")]
    batches = list(dataset.remove_columns(media).with_format("arrow").iter(1 << 16))
    table = pa.concat_tables(batches) if batches else pa.table({})
    for i, column in enumerate(table.column_names):
        if names := getattr(features.get(column), "names", None):
            codes = cells.to_numpy(cells.whole(table[column]), null=-1)
            table = table.set_column(i, column, cells.from_codes(names, codes))
    return table


def _aligned(columns: Mapping[Any, Any], source: str) -> list[tuple[Any, Any]]:
    """Series are matched by their index, never by position."""
    series = {name: values for name, values in columns.items() if is_pandas(values, "Series")}
    aligned = dict(columns)
    first, model = next(iter(series.items()), (None, None))
    for name, values in series.items():
        if model is None or values.index.equals(model.index):
            continue
        unique = values.index.is_unique and model.index.is_unique
        same = unique and len(values) == len(model) and values.index.isin(model.index).all()
        # A plain column beside them could follow either order.
        if not same or len(series) < len(columns):
            raise InputError(
                f"{source}: the Series {quoted(first)} and {quoted(name)} have different indexes: give them "
                "one index, or pass .to_numpy() to match them by position"
            )
        aligned[name] = values.reindex(model.index)
    return list(aligned.items())


def _assemble(columns: Sequence[tuple[Any, Any]], source: str) -> pa.Table:
    arrays = []
    for name, values in columns:
        scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
        if scalar or isinstance(values, Mapping | set) or not isinstance(values, Iterable):
            raise InputError(
                f"{source}: column {quoted(name)} is {quoted(values)}: give a value for each row"
            )
        values = from_tensors(values)
        arrays.append(to_array(values if hasattr(values, "__len__") else list(values)))
        if len(arrays[-1]) != len(arrays[0]):
            raise InputError(
                f"{source}: column {quoted(name)} has {len(arrays[-1]):,} rows and {quoted(columns[0][0])} "
                f"has {len(arrays[0]):,}: give each column a value for each row"
            )
    return pa.Table.from_arrays(arrays, names=[spell(name) for name, _ in columns])


def with_added(table: Table, added: Mapping[str, pa.Array]) -> pa.Table:
    """The table's columns, then the added ones. One that has an added name is kept as `input_*`."""
    columns, typed = {}, {}
    for name in sorted(table.columns, key=lambda name: name == RECORD):
        if name in table.doubtful:
            table.require(name)  # Refuses it, as one of its namesakes would be lost.
        values, kept = table.arrow.column(name), name
        # What we write has commas between its cells, and points in its numbers.
        if table.decimal_comma and table.is_numeric(name):
            values = pc.replace_substring_regex(table.text(name), r"^([^.,]*),([^.,]*)$", r"\1.\2")
        if column_key(name) in added:
            while table.find(kept):
                kept = f"input_{kept}"
            table.note(f"{table.source}: its own column {quoted(name)} is kept as {quoted(kept)}")
        columns[kept] = values
        if table.origin == "text":
            typed[kept] = table.headers.get(kept, kept)
    columns.update(added)
    return as_typed(cells.table_of(columns), typed)


def own_index(source: Any) -> Any:
    """The index of rows that came from pandas, without a name that is a column's too."""
    if not is_pandas(source, "DataFrame"):
        return None
    return source.index.set_names([None if name in source.columns else name for name in source.index.names])


def as_frame(batches: Sequence[pa.Table], index: Any) -> pd.DataFrame:
    """The rows on `index`, if there is one, so that they line up with the user's other pandas objects."""
    import pandas as pd

    frame = pd.concat([batch.to_pandas() for batch in batches], ignore_index=True)
    frame = frame.drop(columns=RECORD, errors="ignore")
    if index is None:
        return frame
    # The reader has made columns of an index with names.
    made = getattr(index, "names", [])
    return frame.set_axis(index).drop(columns=[name for name in frame.columns if name in made])
