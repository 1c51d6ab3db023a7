"""Parquet files, sized up from their footer before any row is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rba.errors import InputError
from rba.io import limits
from rba.io.table import Table, column_key

BATCH_CELLS = 1 << 22


def read_parquet(path: Path, notes: list[str], *, whole: bool, only: Sequence[str] | None) -> Iterator[Table]:
    """Batches of rows. `whole` says that the caller keeps them all; `only` spares reading other columns."""
    source, row = str(path), 0
    try:
        with pa.OSFile(source) as raw:
            footer = pq.read_metadata(raw)
            _check_size(footer, source, raw.size(), whole)
            file = pq.ParquetFile(raw, metadata=footer, read_dictionary=_repeated(footer), pre_buffer=False)
            names = file.schema_arrow.names
            columns = None
            if only is not None:
                wanted = set(map(column_key, only))
                columns = [name for name in names if column_key(name) in wanted] or names[:1]
            for batch in _batches(file, columns):
                batch.validate(full=True)
                yield Table(pa.Table.from_batches([batch]), source, notes=notes, first_row=row)
                row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{source}: is a damaged Parquet file ({cause!r}): write it again") from None


def _batches(file: pq.ParquetFile, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    size = max(BATCH_CELLS // max(file.metadata.num_columns, 8), 1)
    # A row group at a time: Arrow cannot join the dictionaries of several inside a list.
    for group in range(file.num_row_groups):
        yield from file.iter_batches(size, row_groups=[group], columns=columns)


def _chunks(footer: pq.FileMetaData) -> Iterator[list[pq.ColumnChunkMetaData]]:
    for group in map(footer.row_group, range(footer.num_row_groups)):
        yield [group.column(i) for i in range(group.num_columns)]


def _repeated(footer: pq.FileMetaData) -> list[str]:
    """Text that is stored as a dictionary. Read as one, it takes no room until someone asks for it."""
    text = [chunk for group in _chunks(footer) for chunk in group if chunk.physical_type == "BYTE_ARRAY"]
    # Arrow cannot read the delta encodings into a dictionary.
    other = {
        chunk.path_in_schema
        for chunk in text
        if not chunk.has_dictionary_page or any("DELTA" in encoding for encoding in chunk.encodings)
    }
    return sorted({chunk.path_in_schema for chunk in text} - other)


def _check_size(footer: pq.FileMetaData, source: str, packed: int, whole: bool) -> None:
    limits.check_items(footer.num_rows, source)
    limits.check_columns(footer.num_columns, source)
    sizes = [
        sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in group)
        for group in _chunks(footer)
    ]
    limits.check_unpacked(sum(sizes) if whole else max(sizes, default=0), source, packed=packed)
