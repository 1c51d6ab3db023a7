"""Tables in memory: data frames, dicts of columns and lists of dicts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rba.core.arrays import from_tensors
from rba.core.errors import InputError
from rba.core.names import listing, quoted, spell
from rba.files import cells
from rba.files.frames import from_records, is_pandas, to_array


def to_arrow(data: Any, source: str) -> pa.Table:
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
