"""Parquet files, sized up from their footer before any row is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rba.errors import InputError
from rba.io import cells, limits
from rba.io.table import Table, column_key

BATCH_CELLS = 1 << 22


def read_parquet(path: Path, notes: list[str], *, whole: bool, only: Sequence[str] | None) -> Iterator[Table]:
    """Batches of rows. `whole` says that the caller keeps them all; `only` spares reading other columns."""
    source, row = str(path), 0
    try:
        with pa.OSFile(source) as raw:
            footer = pq.read_metadata(raw)
            schema = footer.schema.to_arrow_schema()
            _check_size(footer, source, whole)
            # As dictionaries, repeated text takes no room until someone asks for it.
            repeated = [field.name for field in schema if cells.is_text(field.type)]
            file = pq.ParquetFile(raw, metadata=footer, read_dictionary=repeated, pre_buffer=False)
            wanted = None if only is None else set(map(column_key, only))
            columns = None if wanted is None else [n for n in schema.names if column_key(n) in wanted]
            size = max(BATCH_CELLS // max(len(schema), 8), 1)
            for batch in file.iter_batches(size, columns=columns or schema.names[:1] if wanted else None):
                batch.validate(full=True)
                yield Table(pa.Table.from_batches([batch]), source, notes=notes, first_row=row)
                row += len(batch)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{source}: is a damaged Parquet file ({cause!r}): write it again") from None


def _check_size(footer: pq.FileMetaData, source: str, whole: bool) -> None:
    limits.check_items(footer.num_rows, source)
    limits.check_columns(footer.num_columns, source)
    groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
    sizes = [max(group.total_byte_size, 8 * group.num_rows * footer.num_columns) for group in groups]
    limits.check_unpacked(sum(sizes) if whole else max(sizes, default=0), source)
