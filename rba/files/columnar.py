"""Parquet and Arrow (Feather) files, in batches. Parquet is sized up from its footer first."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rba.core import limits
from rba.files import cells, packing

BATCH_CELLS = 1 << 22

_DAMAGE = (pa.ArrowException, OSError, UnicodeError, KeyError)


def read_parquet(path: Path, source: str, *, whole: bool, keep: Callable[[str], bool]) -> Iterator[pa.Table]:
    """`whole` says that the caller holds on to all batches, and `keep` which columns it needs."""
    with packing.refusing(_DAMAGE, source, "Parquet file"), pa.OSFile(str(path)) as raw:
        file, row = pq.ParquetFile(raw, pre_buffer=False), 0
        _check_size(file, source, raw.size(), whole)
        schema = file.schema_arrow
        for batch in _batches(raw, file, list(filter(keep, schema.names)) or schema.names[:1]):
            batch.validate(full=True)
            yield _with_range_index(pa.Table.from_batches([batch]), schema, row, file.metadata.num_rows)
            row += len(batch)


def read_arrow(path: Path, source: str) -> Iterator[pa.Table]:
    with packing.refusing(_DAMAGE, source, "Arrow file"), pa.OSFile(str(path)) as raw:
        size, row = 0, 0
        file = pa.ipc.open_file(raw) if packing.first_bytes(path).startswith(b"ARROW1") else None
        batches = (
            pa.ipc.open_stream(raw) if file is None else map(file.get_batch, range(file.num_record_batches))
        )
        for batch in batches:
            size += max(batch.get_total_buffer_size(), 8 * len(batch) * len(batch.column_names))
            limits.check_expansion(size, raw.size(), source)
            batch.validate(full=True)
            yield _with_range_index(pa.Table.from_batches([batch]), batch.schema, row, None)
            row += len(batch)


def _with_range_index(table: pa.Table, schema: pa.Schema, row: int, rows: int | None) -> pa.Table:
    """pandas stores an evenly spaced index, such as that of `frame[500:]`, as three numbers."""
    with suppress(LookupError, TypeError, ValueError, OverflowError, RecursionError):
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        whole = range(index["start"], index["stop"], index["step"])
        name = index["name"] or "__index_level_0__"
        if rows in (None, len(whole)) and name not in schema.names:
            part = whole[row : row + len(table)]
            return table.append_column(name, cells.from_numpy(np.arange(part.start, part.stop, part.step)))
    return table


def _batches(raw: pa.NativeFile, file: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    # As a dictionary, repeated text takes no room until someone asks for it.
    text = [leaf.path for leaf in file.schema if leaf.physical_type == "BYTE_ARRAY"]
    compact = pq.ParquetFile(raw, metadata=file.metadata, read_dictionary=text, pre_buffer=False)
    size = max(BATCH_CELLS // max(file.metadata.num_columns, 8), 1)
    # A row group at a time: Arrow cannot join the dictionaries of several inside a list.
    for group in range(file.num_row_groups):
        done = 0
        try:
            for batch in compact.iter_batches(size, row_groups=[group], columns=columns):
                done += len(batch)
                yield batch
        except (pa.ArrowNotImplementedError, OSError):
            # Nor can it read the delta encodings into one. Real damage fails again here.
            for batch in file.iter_batches(size, row_groups=[group], columns=columns):
                yield batch.slice(min(done, len(batch)))
                done = max(done - len(batch), 0)


def _check_size(file: pq.ParquetFile, source: str, packed: int, whole: bool) -> None:
    footer = file.metadata
    limits.check_items(footer.num_rows, source)
    limits.check_columns(footer.num_columns, source)
    groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
    sizes = [max(group.total_byte_size, 8 * group.num_rows * footer.num_columns) for group in groups]
    limits.check_unpacked(sum(sizes) if whole else max(sizes, default=0), source, packed=packed)
    if lists := [i for i, leaf in enumerate(file.schema) if leaf.max_repetition_level]:
        # On a damaged footer `group.column` aborts the process, whereas a scan raises, and keeps no values.
        file.reader.scan_contents(lists)
        sizes = [8 * sum(group.column(i).num_values for i in lists) for group in groups]
        limits.check_unpacked(sum(sizes) if whole else max(sizes, default=0), source, packed=packed)
