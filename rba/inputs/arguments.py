"""Python's arguments as tables and arrays: data frames, tensors, batches and Hugging Face objects.

A column may be named, or handed over as values. Nothing here imports pandas, torch or `datasets` unasked.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats, from_tensors, is_tensor
from rba.core.errors import InputError
from rba.core.names import column_key, listing, lookup, order, respelled, spell
from rba.inputs.options import ReadOptions
from rba.structures import validation

WEIGHT = "item_weight"
"""The column made for weights that are given as values."""
MATRIX = "score"
"""The column made for scores that are given as an array."""

_SEVERAL = ("group", "true_group", "within")
"""The roles that may have several columns."""


def is_table(value: object) -> bool:
    """Whether a value has named columns, or is the path of a file."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_record(value[0])
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    named = hasattr(value, "columns") or hasattr(type(value), "column_names")
    return named or _is_record(value) or isinstance(value, str | os.PathLike)


def _is_record(value: object) -> bool:
    """A model's output with `logits` is a mapping too."""
    return isinstance(value, Mapping) and not hasattr(type(value), "logits")


def require_one_index(**given: Any) -> None:
    """Refuse pandas objects that are about to be matched by position, unless their indexes agree."""
    # A list has an `index` too, but as a method.
    indexed = [(name, v.index) for name, v in given.items() if hasattr(getattr(v, "index", None), "equals")]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"{indexed[0][0]} and {name} have different indexes: give them one index, or pass "
                ".to_numpy() to match them by position"
            )


def label_list(labels: Any) -> tuple[str, ...]:
    """The labels in the order of the scores, from a list of them or from a model's `id2label`."""
    if isinstance(labels, Mapping):
        numbered = {spell(number): label for number, label in labels.items()}
        if set(numbered) != set(map(str, range(len(labels)))):
            raise InputError(
                f"labels maps {listing(labels, 4)} to names: give a list of names, or map each of the "
                f"numbers 0 to {len(labels) - 1} to one, as id2label does"
            )
        labels = [numbered[str(i)] for i in range(len(labels))]
    return tuple(map(spell, validation.names(from_tensors(labels), "labels")))


def score_values(scores: Any, labels: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    """A model's output as one array, with its labels. Tables and structures stay as they are.

    It may be a tensor, an output with `logits`, a list of batches of those, or a pipeline's answers.
    """
    if is_pipeline_output(scores):
        return _pipeline_scores(scores, labels)
    scores = _logits(scores)
    if not isinstance(scores, list | tuple) or not scores:
        return scores, labels
    first = _logits(scores[0])
    if first is scores[0] and getattr(first, "ndim", 0) != 2:
        return scores, labels
    batches = [_logits(each) for each in scores]
    # Vectors are the items' rows where the labels say so, and otherwise batches of binary scores.
    rows = first.ndim == 0
    if first.ndim == 1 and labels is not None:
        rows = {len(each) for each in batches} == {len(labels)}
    try:
        return (np.stack if rows else np.concatenate)(batches), labels
    except ValueError:
        raise InputError(
            "the batches of scores differ in shape: give each a column for every label"
        ) from None


def _logits(output: Any) -> Any:
    if hasattr(type(output), "label_ids"):
        output = output.predictions[0] if isinstance(output.predictions, tuple) else output.predictions
    elif hasattr(type(output), "logits"):
        output = output.logits
    return from_tensors(output) if is_tensor(output) else output


def is_pipeline_output(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    first = first[0] if isinstance(first, list) and first else first
    return isinstance(first, dict) and set(first) in ({"label", "score"}, {"sequence", "labels", "scores"})


def _answer_scores(answer: Any) -> dict[str, float]:
    """By label, the scores in a pipeline's answer for one item."""
    if "sequence" in answer:
        return dict(zip(map(spell, answer["labels"]), answer["scores"], strict=True))
    return {
        spell(each["label"]): each["score"] for each in (answer if isinstance(answer, list) else [answer])
    }


def _pipeline_scores(answers: list[Any], labels: Sequence[str] | None) -> tuple[Floats, Sequence[str]]:
    """A pipeline sorts each item's labels by their scores, and by default gives only the first."""
    rows = list(map(_answer_scores, answers))
    found = sorted({label for row in rows for label in row}, key=order)
    if labels is not None and (lookup(found, labels) >= 0).all():
        spelling = dict(zip(found, respelled(found, labels), strict=True))
        rows, found = [{spelling[label]: score for label, score in row.items()} for row in rows], list(labels)
    values = np.array([[row.get(label, np.nan) for label in found] for row in rows], dtype=float)
    if labels is not None and len(labels) == len(found) == 2:
        values = np.where(np.isnan(values), 1 - values[:, ::-1], values)
    if np.isnan(values).any() or len(found) < 2:
        raise InputError(
            "the pipeline's output has only the best labels of each item, and the scores of all are needed: "
            "call the pipeline with top_k=None, or for images with top_k set to the number of labels"
        )
    return values, found


def item_values(values: Any, items: int | None = None) -> Any:
    """A value for each item, from a tensor, a data set's column, or a list of batches of either.

    A list of lists is taken for batches only where that gives the number of `items`.
    """
    if type(values).__module__.startswith("datasets.") and not is_table(values):
        names, values = getattr(values.features, "names", None), from_tensors(values[:])
        return values if names is None else [names[i] if i >= 0 else None for i in values]
    tensors = isinstance(values, list | tuple) and bool(values) and is_tensor(values[0])
    values = from_tensors(values)
    if not (isinstance(values, list | tuple) and values and isinstance(values[0], list | tuple | np.ndarray)):
        return values
    if tensors and np.ndim(values[0]) == 0:
        return np.stack(values)
    total = sum(len(each) if isinstance(each, Sized) else 1 for each in values)
    batches = items in (None, total) if tensors else items == total != len(values)
    if not batches:
        return values
    if all(isinstance(each, np.ndarray) for each in values):
        return np.concatenate(values)
    return [value for batch in values for value in batch]


def label_values(values: Any, labels: Sequence[Any] | Array | None) -> Any:
    """A label for each item. Label sets given as a matrix of 0 and 1 become lists of names."""
    if is_pipeline_output(values):
        return [max(scores, key=scores.__getitem__) for scores in map(_answer_scores, values)]
    values = item_values(values)
    if getattr(values, "ndim", 1) != 2:
        return values
    if values.shape[1] == 1 and (labels is None or len(labels) > 1):
        return values.iloc[:, 0] if _is_frame(values) else np.asarray(values)[:, 0]
    on = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    names = values.columns if hasattr(values, "columns") else range(on.shape[1]) if labels is None else labels
    if on.shape[1] != len(names) or not np.isin(on, (0, 1)).all():
        raise InputError(
            f"the labels have shape {on.shape}: give each item's label, or for label sets a column of 0 and "
            f"1 for each label"
        )
    spelled = np.array([spell(name) for name in names], dtype=object)
    sets = [spelled[row].tolist() for row in on.astype(bool)]
    return _like(values, sets) if _is_frame(values) else sets


def with_columns(source: Any, options: ReadOptions, **roles: Any) -> tuple[Any, ReadOptions]:
    """The table and the options under which each role (`group`, `true_label`, ...) finds its column.

    A role is the name of a column, a list of such names, or the values themselves. pandas objects are
    matched by their index, which also serves as the ids of a data frame that has none.
    """
    given = {role: value for role, value in roles.items() if value is not None}
    named = {role: value for role, value in given.items() if _names_columns(value, source, role)}
    added: dict[str, Any] = {}
    for role in [role for role in given if role not in named]:
        columns = _columns_of(item_values(given[role], _length(source)), role, options.tokens)
        added.update(columns)
        if role in (*_SEVERAL, "weight"):
            named[role] = WEIGHT if role == "weight" else tuple(columns)
    # A Series is the only group column, whatever it is called.
    if "group" in added and (name := column_key(getattr(given["group"], "name", None))) in options.edges:
        named["edges"] = {"" if column == name else column: edges for column, edges in options.edges.items()}
    indexed = _is_frame(source) and (options.row_names or source.index.name is not None)
    if indexed and "id" not in given and (ids := _index_as_ids(source)) is not None:
        added["id"] = ids
    return add_columns(source, added), replace(options, **named)


def add_columns(source: Any, added: dict[str, Any]) -> Any:
    if not added:
        return source
    if isinstance(source, str | os.PathLike):
        raise InputError(f"{source}: name its column for {min(added)}: values go with a table in memory")
    replaced = set(map(column_key, added))
    columns = {name: values for name, values in _as_columns(source) if column_key(name) not in replaced}
    for name, values in added.items():
        # A plain list beside a data frame follows the frame's order, which lets other Series be aligned.
        if _is_frame(source) and not hasattr(values, "reindex") and len(values) == len(source):
            values = _like(source, values.to_pylist() if hasattr(values, "to_pylist") else list(values))
        columns[name] = values
    return columns


def _length(source: Any) -> int | None:
    """The number of rows, where it can be had without reading a file."""
    if isinstance(source, Mapping):
        source = next(iter(source.values()), None)
    return len(source) if isinstance(source, Sized) and not isinstance(source, str) else None


def _names_columns(value: Any, source: Any, role: str) -> bool:
    if isinstance(value, str):
        return True
    if role not in _SEVERAL or not isinstance(value, list | tuple):
        return False
    if not value or not all(isinstance(name, str) for name in value):
        return False
    if isinstance(source, str | os.PathLike):
        return True
    if len(set(value)) < len(value):
        return False
    # Group names can be column names too, where columns hold group probabilities: a tuple is always names.
    present = {column_key(name) for name, _ in _as_columns(source)}
    return isinstance(value, tuple) or any(column_key(name) in present for name in value)


def _columns_of(values: Any, role: str, tokens: bool) -> dict[str, Any]:
    """The values under the column name that readers look for; an intersection has several."""
    if role not in _SEVERAL:
        return {WEIGHT if role == "weight" else role: values}
    prefix = "true_" if role == "true_group" else ""
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        return {f"{prefix}{spell(name)}": column for name, column in _as_columns(values)}
    if getattr(values, "ndim", 1) == 2 or (not tokens and _are_rows(values)):
        matrix = values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)
        return {f"{role}_{i + 1}": column for i, column in enumerate(matrix.T)}
    return {role: values}


def _are_rows(values: Any) -> bool:
    """Lists of one length are the rows of several columns. Others list each item's identities."""
    listed = isinstance(values, list) and bool(values)
    return listed and all(isinstance(row, tuple | list) and len(row) == len(values[0]) for row in values)


def _as_columns(source: Any) -> list[tuple[Any, Any]]:
    if isinstance(source, Mapping) or _is_frame(source):
        return list(source.items())
    from rba.inputs.reader import read_table

    table = read_table(source).arrow
    return list(zip(table.column_names, table.columns, strict=True))


def _index_as_ids(frame: Any) -> Any:
    index = frame.index
    present = {column_key(name) for name in (*frame.columns, *index.names)}
    if "id" in present or index.nlevels > 1 or not index.is_unique or index.dtype.kind == "M":
        return None
    return index.to_series()


def _like(frame: Any, values: list[Any]) -> Any:
    """A Series on the frame's index."""
    import pandas as pd

    return pd.Series(values, index=frame.index)


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")
