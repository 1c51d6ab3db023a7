"""Write tables: CSV that a spreadsheet will not run, and a user's own rows as CSV, Parquet or JSON Lines.

In CSV, text such as `=1+1` gains a leading `'`, which our readers take off. A column that was itself read
from CSV is written as it was typed.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.core.words import plural
from rba.files import cells
from rba.files.cells import to_array
from rba.files.output import STANDARD_STREAM, staged_file

RECORD = "rba:record"
"""A column with each row's own JSON, whose values need not fit one type a column. Ours follow it."""

_TYPED = b"rba.typed"


class CsvWriter(AbstractContextManager["CsvWriter"]):
    """Writes UTF-8, and quotes text only if some cell needs it. The first `write` sets the columns.

    `guarded` counts, by column, the cells that gained a `'`.
    """

    def __init__(self, path: Path | str) -> None:
        self._file = Path(path).open("wb")  # noqa: SIM115
        self._columns: list[str] | None = None
        self.guarded: Counter[str] = Counter()

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def write(self, columns: Mapping[str, Any], typed: Mapping[str, str] | None = None) -> None:
        """Append rows. A column is a list or an array, and `typed` is as `typed_columns` gives it."""
        typed = typed or {}
        if self._columns is None:
            self._columns = list(columns)
            self._append([_field(to_array([typed.get(name, str(name))]), name in typed) for name in columns])
        if set(columns) != set(self._columns):
            raise ValueError(f"the columns {list(columns)} differ from those written, {self._columns}")
        written = {name: _field(to_array(columns[name]), name in typed) for name in self._columns}
        self.guarded.update({name: each.guarded for name, each in written.items() if each.guarded})
        self._append(list(written.values()))

    def _append(self, columns: list[_Field]) -> None:
        quoting = "needed" if any(column.quoted for column in columns) else "none"
        table = pa.table([column.values for column in columns], names=[""] * len(columns))
        csv.write_csv(table, self._file, csv.WriteOptions(include_header=False, quoting_style=quoting))


def write_csv(path: Path | str, columns: Mapping[str, Any]) -> None:
    with CsvWriter(path) as writer:
        writer.write(columns)


def unguard(text: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, r"^'([=+\-@'])", r"\1", max_replacements=1)


def as_typed(table: pa.Table, headers: Mapping[str, str]) -> pa.Table:
    """The table, marked as holding these columns as they were typed in a CSV file, under these headers."""
    return table.replace_schema_metadata({_TYPED: json.dumps(dict(headers))} if headers else None)


def typed_columns(table: pa.Table | None) -> dict[str, str]:
    """The columns that `as_typed` marked, and their headers."""
    metadata = {} if table is None else table.schema.metadata or {}
    return dict(json.loads(metadata.get(_TYPED, "{}")))


class _Field(NamedTuple):
    """A column as it is written, whether it needs quotes in any spreadsheet's dialect, and its guards."""

    values: pa.Array
    quoted: bool = False
    guarded: int = 0


def _field(column: pa.Array | pa.ChunkedArray, typed: bool) -> _Field:
    array = cells.whole(column)
    coded = pa.types.is_dictionary(array.type) and len(array.dictionary) <= len(array)
    if coded and not (distinct := _field(array.dictionary, typed)).guarded:
        return distinct._replace(values=distinct.values.take(array.indices))
    if pa.types.is_integer(array.type) or pa.types.is_float32(array.type) or pa.types.is_float64(array.type):
        return _Field(array)
    text = _joined(array) if cells.is_list(array.type) else cells.text(array)
    if not pc.any(pc.match_substring_regex(text, r"""^[=+\-@']|[,"\n\r;\t]""")).as_py():
        return _Field(text)
    needs_quotes = bool(pc.any(pc.match_substring_regex(text, r'[,"\n\r;\t]')).as_py())
    if typed:
        return _Field(text, needs_quotes)
    guard = cells.matches(text, r"(?s:[=+\-@'].*)") & ~cells.matches(text, cells.DECIMAL)
    text = pc.if_else(cells.from_numpy(guard), pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return _Field(text, needs_quotes, int(guard.sum()))


def _joined(lists: pa.Array) -> pa.Array:
    flat = cells.text(lists.flatten())
    if barred := flat.filter(pc.match_substring(flat, cells.SEPARATOR))[:1].to_pylist():
        raise InputError(
            f"{quoted(barred[0])} contains '|', which joins the values of a list in CSV: rename it"
        )
    ends = np.cumsum(cells.list_sizes(lists), dtype=np.int64)
    offsets = cells.from_numpy(np.concatenate([[0], ends]))
    filled = pc.coalesce(flat, cells.scalar(""))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, filled), cells.scalar(cells.SEPARATOR))


def writer_for(path: Path) -> Callable[[Path, Iterator[pa.Table]], list[str] | None]:
    """The writer of the format that a file's name asks for."""
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".jsonl": _write_json_lines}
    suffix = ".csv" if path == STANDARD_STREAM else path.suffix.lower()
    if suffix not in writers:
        raise InputError(f"{path}: the name does not say what to write: end it in {', '.join(writers)}")
    return writers[suffix]


def write_rows(path: Path, batches: Iterable[pa.Table], *, overwrite: bool) -> list[str]:
    """Write batches of a user's rows, whole or not at all, and give notes on any cell that had to change."""
    write = writer_for(path)
    with staged_file(path, overwrite=overwrite) as stage:
        return write(stage, iter(batches)) or []


def _write_csv(path: Path, batches: Iterator[pa.Table]) -> list[str]:
    with CsvWriter(path) as writer:
        for batch in _same_columns(batches, path):
            writer.write(dict(zip(batch.column_names, batch.columns, strict=True)), typed_columns(batch))
    if not writer.guarded:
        return []
    return [
        f"A leading ' was added to {plural(writer.guarded.total(), 'cell')} of "
        f"{listing(writer.guarded, 4)}, so that a spreadsheet does not run them as formulas. Write .parquet "
        f"or .jsonl to keep them as they are"
    ]


def _write_parquet(path: Path, batches: Iterator[pa.Table]) -> None:
    from pyarrow import parquet

    batches = (batch.replace_schema_metadata() for batch in _same_columns(batches, path))
    first = next(batches)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for batch in chain([first], batches):
            try:
                writer.write_table(batch.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"{path.name}: a column changes its type on the way ({error}): write .csv or .jsonl"
                ) from None


def _write_json_lines(path: Path, batches: Iterator[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in map(_as_recorded, chain.from_iterable(batch.to_pylist() for batch in batches)):
            try:
                file.write(encode(row) + "\n")
            except ValueError:
                file.write(encode(_finite(row)) + "\n")


def _as_recorded(row: dict[str, Any]) -> dict[str, Any]:
    """A row that came from JSON, with its own values and none of the keys that only other rows have."""
    if RECORD not in row:
        return row
    record, names = json.loads(row[RECORD] or "{}"), list(row)
    own, ours = names[: names.index(RECORD)], names[names.index(RECORD) + 1 :]
    kept = [name for name in own if name in record or row[name] not in (None, "", [""])]
    return {name: record.get(name, row[name]) for name in kept} | {name: row[name] for name in ours}


def _finite(value: Any) -> Any:
    """JSON has no NaN, which is a missing value, and no infinity, which our readers take as text."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _same_columns(batches: Iterator[pa.Table], path: Path) -> Iterator[pa.Table]:
    """Shards and JSON Lines may leave a column out."""
    names: list[str] = []
    for batch in batches:
        names = names or [name for name in batch.column_names if name != RECORD]
        if late := [name for name in batch.column_names if name not in (*names, RECORD)]:
            raise InputError(
                f"{path.name}: only later rows have {listing(late)}: give all rows the same columns, or "
                "write .jsonl"
            )
        columns = [batch[name] if name in batch.column_names else pa.nulls(len(batch)) for name in names]
        yield as_typed(pa.Table.from_arrays(columns, names=names), typed_columns(batch))
