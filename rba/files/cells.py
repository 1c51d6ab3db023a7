"""Arrow columns as text, codes and NumPy arrays.

Arrow's own conversions from and to Python import pandas if it is installed, which doubles a command's
start-up. Those here go through the buffers instead.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rba.core import limits
from rba.core.arrays import Array, Ints
from rba.core.names import spell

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


def to_numpy(array: pa.Array, *, null: float | None = None) -> Array:
    """Numbers or booleans, without a copy where possible. `null` stands in for missing values."""
    if pa.types.is_boolean(array.type):
        result = to_numpy(array.cast(pa.uint8()), null=0).view(np.bool_)
    else:
        kind = "u" if pa.types.is_unsigned_integer(array.type) else "i"
        dtype = np.dtype(f"{'f' if pa.types.is_floating(array.type) else kind}{array.type.byte_width}")
        result = np.frombuffer(
            array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize if len(array) else 0
        )
    if array.null_count and null is not None:
        return np.where(to_numpy(array.is_null()), result.dtype.type(null), result)
    return result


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
