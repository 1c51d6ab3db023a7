"""Arrow columns as text, codes and NumPy arrays, and Python's values as Arrow columns.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas if it is installed, which adds half to a short
command's time. So the columns that a command makes are built by `from_numpy` and `from_strings`.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core import limits
from rba.core.arrays import Array, Ints
from rba.core.errors import InputError
from rba.core.names import quoted, spell

SEPARATOR = "|"
"""Joins the values of a list in one cell."""

TEXT = pa.large_string()
DECIMAL = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One piece. Text gets 64-bit offsets first, as 32 bits end at 2 GiB."""
    if is_text(column.type):
        column = column.cast(TEXT)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def plain(column: pa.Array | pa.ChunkedArray, source: str = "the table") -> pa.Array:
    """One piece, without a dictionary."""
    array = whole(column)
    if not pa.types.is_dictionary(array.type):
        return array
    values = whole(array.dictionary)
    if values.type in (TEXT, pa.binary(), pa.large_binary()):
        limits.check_unpacked(pc.sum(pc.binary_length(values).take(array.indices)).as_py() or 0, source)
    return values.take(array.indices)


def without_views(kind: pa.DataType) -> pa.DataType:
    """The type with ordinary text in place of polars' views, from which Arrow cannot select rows."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), TEXT) if pa.types.is_string_view(kind.value_type) else kind
    if is_list(kind) and (inner := without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(inner)
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(without_views(each.type)) for each in kind])
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return TEXT if pa.types.is_string_view(kind) else kind


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is how Spark stores a vector, such as a classifier's `probability`."""
    names = {each.name for each in kind} if pa.types.is_struct(kind) else set()
    return {"type", "values"} <= names <= {"type", "size", "indices", "values"}


def vector_lists(vectors: pa.Array, source: str) -> pa.Array:
    """Spark's vectors as lists. A sparse one has the type 0, and lists only the values that are not 0."""
    if not (to_numpy(pc.struct_field(vectors, "type"), null=1) == 0).any():
        return pc.struct_field(vectors, "values")
    rows = [row or {"type": 1, "values": None} for row in vectors.to_pylist()]
    limits.check_unpacked(64 * sum(row.get("size") or 0 for row in rows), source)
    for row in rows:
        if row["type"] == 0:
            given = dict(zip(row.get("indices") or (), row["values"] or (), strict=False))
            row["values"] = [given.get(i, 0.0) for i in range(row.get("size") or 0)]
    return pa.array([row["values"] for row in rows], pa.large_list(pa.float64()))


def text(column: pa.Array | pa.ChunkedArray, source: str = "the table") -> pa.Array:
    """Any column as text. A missing value, NaN too, is null or empty."""
    array = plain(column, source)
    if array.type == TEXT or pa.types.is_integer(array.type) or pa.types.is_null(array.type):
        return array.cast(TEXT)
    return from_strings([as_text(value) for value in values(array)])


def as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value if isinstance(value, str) else spell(value)


def encode(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Ints]:
    """The distinct values, and each row's position among them; -1 for null."""
    array = whole(column)
    if pa.types.is_null(array.type):
        return array[:0], np.full(len(array), -1, dtype=np.int32)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    return array.dictionary, to_numpy(array.indices.cast(pa.int32()), null=-1)


def values(array: pa.Array) -> list[Any]:
    """As Python values. A float32 stays one, so that its 0.1 is spelled 0.1."""
    if pa.types.is_float32(array.type):
        return list(to_numpy(array, null=np.nan))
    # Not every date fits Python's.
    return list((array.cast(TEXT) if pa.types.is_temporal(array.type) else array).to_pylist())


def to_numpy(array: pa.Array, *, null: float = 0) -> Array:
    """Numbers or booleans, without a copy where possible. `null` stands in for missing values."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null=null).view(np.bool_)
    if array.null_count:
        array = pc.coalesce(array, from_numpy(np.array([null]), null=np.zeros(1, bool)).cast(array.type)[0])
    return np.from_dlpack(array)


def from_numpy(array: Array, *, null: Array | None = None) -> pa.Array:
    """Numbers or booleans. `null` marks missing values, and by default NaN is one."""
    array = np.ascontiguousarray(array, np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("="))
    if null is None and array.dtype.kind == "f":
        null = np.isnan(array)
    valid = None if null is None or not null.any() else pa.py_buffer(np.packbits(~null, bitorder="little"))
    data = np.packbits(array, bitorder="little") if array.dtype.kind == "b" else array
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [valid, pa.py_buffer(data)])


def from_strings(strings: Sequence[str]) -> pa.Array:
    joined = "".join(strings)
    pieces = strings if joined.isascii() else [piece.encode(errors="backslashreplace") for piece in strings]
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, pieces), np.int64, len(strings)), out=offsets[1:])
    data = pa.py_buffer(joined.encode(errors="backslashreplace"))
    return pa.Array.from_buffers(TEXT, len(strings), [None, pa.py_buffer(offsets), data])


def from_lists(lists: Sequence[Sequence[str]]) -> pa.Array:
    flat = from_strings([value for given in lists for value in given])
    return pa.LargeListArray.from_arrays(from_numpy(np.cumsum([0, *map(len, lists)])), flat)


def from_matrix(values: Array) -> pa.Array:
    """A list for each row."""
    return pa.FixedSizeListArray.from_arrays(from_numpy(values.ravel()), values.shape[1])


def from_codes(names: Sequence[str], codes: Ints) -> pa.Array:
    """`names[codes]`, and null for -1."""
    indices = from_numpy(codes.astype(np.int32, copy=False), null=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, from_strings(names))


def table_of(columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def list_sizes(lists: pa.Array) -> Ints:
    return to_numpy(pc.list_value_length(lists), null=0)


def scalar(value: str) -> pa.Scalar:
    return from_strings([value])[0]


def matches(array: pa.Array, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(array, f"^(?:{pattern})$"), null=False)


def from_records(rows: Sequence[Any], source: str, first_row: int = 0, known: Sequence[str] = ()) -> pa.Table:
    """A column for each key, and for each `known` name even if no row has it."""
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        i, row = next((i, row) for i, row in enumerate(rows, first_row + 1) if not isinstance(row, Mapping))
        raise InputError(f"{source}, row {i}: {quoted(row)} has no column names: use a dict")
    names = dict.fromkeys(chain(known, chain.from_iterable(rows)))
    limits.check_columns(len(names), source)
    limits.check_expansion(8 * len(names) * len(rows), 8 * sum(map(len, rows)), source)
    return pa.table([to_array([row.get(name) for row in rows]) for name in names], list(map(spell, names)))


def to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """One column. Values of mixed types become text, as they would in a file."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray):
        if values.ndim == 1 and values.dtype.kind in "biuf":
            return from_numpy(values)
        if values.ndim == 1 and values.dtype.kind == "U" and len(set(values[:1000])) < len(values[:1000]) / 2:
            return _from_repeated_text(values)
        if values.ndim == 1 and values.dtype.kind == "O" and "pandas" in sys.modules:
            with suppress(pa.ArrowException, UnicodeError):
                return pa.array(values, TEXT, from_pandas=True)
        values = values.tolist()
    elif hasattr(values, "__arrow_c_stream__") and not is_pandas(values, "Series"):
        return pa.chunked_array(values)
    elif hasattr(values, "__array__") and not is_pandas(values, "Series", "Index", "Categorical"):
        return to_array(np.asarray(values))
    if isinstance(values, list | tuple):
        kinds = set(map(type, values))
        if kinds <= {str}:
            return from_strings(values)
        if kinds == {float}:
            return from_numpy(np.array(values))
        if len(kinds - {type(None)}) > 1 and not kinds <= {int, float, type(None)}:
            return _as_text(values)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return _as_text(list(values))
    # Intervals and periods are named as pandas writes them, not by the numbers that Arrow stores.
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if not isinstance(kind, pa.BaseExtensionType) or not hasattr(values, "factorize"):
        return array
    codes, distinct = values.factorize()
    return from_codes([_cell(value) for value in distinct], codes)


def _from_repeated_text(values: Array) -> pa.Array:
    """Fixed-width text is hashed as it lies in memory, and only the distinct values are decoded."""
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    found, codes = encode(pa.Array.from_buffers(pa.binary(values.itemsize), len(values), [None, data]))
    return from_codes(np.frombuffer(found.buffers()[1], values.dtype, len(found)).tolist(), codes)


def _as_text(values: Sequence[Any]) -> pa.Array:
    several = list | tuple | set | frozenset | np.ndarray
    if any(isinstance(value, several) for value in values):
        sets = [value if isinstance(value, several) else _cell(value).split("|") for value in values]
        sets = [np.atleast_1d(given) if isinstance(given, np.ndarray) else given for given in sets]
        return from_lists([[_cell(value) for value in given] for given in sets])
    return from_strings([_cell(value) for value in values])


def _cell(value: object) -> str:
    pandas = sys.modules.get("pandas")
    return "" if pandas and (value is pandas.NA or value is pandas.NaT) else as_text(value)


def is_pandas(value: object, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))
