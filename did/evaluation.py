"""Count a classifier's hits. Every figure comes from `rba.metrics`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from did.classifier import Classifier, Origin
from did.data.splits import Data, Split
from rba import metrics
from rba.core.arrays import Array, Ints
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import listing, lookup

KINDS = ("aligned", "conflicting", "neutral")
_LISTED = 5


def align(origin: Origin, data: Data, name: str) -> tuple[Ints, Ints, tuple[str, ...]]:
    """A split's labels and attributes by the model's names, and the attribute values: new ones come last."""
    split, known = data.split(name), origin.counts.groups
    values = known + tuple(np.array(data.values, object)[lookup(data.values, known) == NONE])
    attributes = _recode(split.attributes, data.values, values)
    if not origin.label_sets:
        if data.label_sets:
            raise InputError("the data has several labels an item, and the model gives one: pass --tag")
        return _recode(split.labels, data.classes, origin.counts.labels), attributes, values
    # A table in which no row has two labels is read as classes.
    on = split.labels if data.label_sets else split.labels[:, None] == np.arange(len(data.classes))
    labels = np.pad(on, [(0, 0), (0, 1)])[:, lookup(origin.counts.labels, data.classes)].astype(np.int64)
    return labels if data.classes else np.full_like(labels, NONE), attributes, values


def item_cells(origin: Origin, data: Data, name: str) -> tuple[Ints, Ints]:
    """A split's labels, and a number for each one's cell: -1 for an item that lacks the others' attribute."""
    labels, attributes, values = align(origin, data, name)
    rows, columns = _flat(labels, labels, attributes)[::2]
    cells = np.where(
        (columns == NONE) & (columns != NONE).any(), NONE, rows * (len(values) + 1) + columns + 1
    )
    return labels, cells.reshape(labels.shape)


def measure(origin: Origin, data: Data, name: str, predicted: Ints) -> dict[str, Any]:
    """The accuracy on each kind of item of a split, and the directional amplification.

    Each label of a set is a decision between two classes, the label and its absence.
    """
    split, classes = data.split(name), origin.counts.labels
    labels, attributes, values = align(origin, data, name)
    _check_labelled(origin, data, name, labels)
    sets = {}
    if origin.label_sets:
        counted = ((labels & predicted).sum(axis=0), predicted.sum(axis=0), labels.sum(axis=0))
        sets = {"macro_f1": metrics.macro_f1(*counted)}
        classes = tuple(name for label in classes for name in (f"not {label}", label))
    labels, predicted, attributes = _flat(labels, predicted, attributes)

    def table(rows: Ints, where: Any = True) -> Array:
        # Images without an attribute value, -1, land in the last column.
        cells = np.zeros((len(classes), len(values) + 1), dtype=np.int64)
        np.add.at(cells, (rows, attributes), where)
        return cells

    totals, hits = table(labels), table(labels, predicted == labels)
    grouped = totals[:, :-1].any()  # Without any attribute, the cells are the classes.
    groups = slice(0, -1) if grouped else slice(-1, None)
    group_hits, group_totals, group_names = hits[:, groups], totals[:, groups], [*values, None][groups]
    cells = [
        {"label": classes[row], "group": group_names[column], "items": int(group_totals[row, column])}
        | {"accuracy": metrics.accuracy(group_hits[row, column], group_totals[row, column])}
        for row, column in zip(*np.nonzero(group_totals), strict=True)
    ]
    kinds = np.full(totals.shape, "") if origin.label_sets else _kinds(origin, len(values))
    favoured = (kinds == "aligned").any(axis=1, keepdims=True)
    accuracy = {kind: metrics.accuracy(hits, totals, kinds == kind) for kind in KINDS} | {
        "rare": metrics.accuracy(hits, totals, favoured & np.isin(kinds, KINDS[1:])),
        "average": metrics.accuracy(hits, totals),
        "balanced": float(np.mean([cell["accuracy"] for cell in cells])),
        "worst_group": math.nan,
        "worst_group" if grouped else "worst_class": metrics.worst_group_accuracy(group_hits, group_totals),
        **sets,
    }
    # Every class is expected with every value that training or this split has.
    expected = group_totals.sum(axis=0) > 0
    if grouped:
        expected[: len(origin.counts.groups)] |= origin.counts.table.any(axis=0)
    amplification = math.nan
    if origin.counts.table.any() and grouped and not origin.label_sets:
        known = len(origin.counts.groups)
        sign = metrics.correlation_sign(origin.counts.table)
        amplification = metrics.group_to_label(sign, totals[:, :known], table(predicted)[:, :known])
    return {
        "split": name,
        "items": len(split),
        "accuracy": {kind: _defined(value) for kind, value in accuracy.items()},
        "directional_amplification": _defined(amplification),
        "cells": cells,
        "empty_cells": [
            {"label": classes[row], "group": group_names[column]}
            for row, column in zip(*np.nonzero(expected & (group_totals == 0)), strict=True)
        ],
    }


def worst_kind(accuracy: Mapping[str, Any]) -> str:
    """The key of the lowest accuracy: a group's, or without an attribute a class's."""
    return "worst_class" if "worst_class" in accuracy else "worst_group"


def empty_cell_notes(figures: Mapping[str, Any]) -> Iterator[str]:
    if empty := figures["empty_cells"]:
        names = (
            cell["label"] if cell["group"] is None else f"({cell['label']}, {cell['group']})"
            for cell in empty
        )
        shown = ", ".join(islice(names, _LISTED)) + (
            f" and {len(empty) - _LISTED:,} more" * (len(empty) > _LISTED)
        )
        yield (
            f"The {figures['split']} split has no item of {shown}, so the worst and the balanced "
            f"accuracies cover {len(figures['cells']):,} of {len(figures['cells']) + len(empty):,} cells. A "
            "missing cell is often one that breaks the shortcut, and would be the worst."
        )


def training_bias(origin: Origin) -> dict[str, Any]:
    """The paper's magnitude, in nats, and prevalence at 0.1. Null without an attribute, or for sets."""
    counts = origin.counts
    if not counts.table.any() or origin.label_sets:
        return {"magnitude": None, "infinite": [], "prevalence": None}
    magnitudes = dict(zip(counts.groups, metrics.magnitude(counts.table).tolist(), strict=True))
    return {
        "magnitude": {value: _defined(nats) for value, nats in magnitudes.items()},
        "infinite": [value for value, nats in magnitudes.items() if math.isinf(nats)],
        "prevalence": metrics.prevalence(counts.table),
    }


def describe(model: Classifier, data: Data, name: str, predicted: Ints) -> dict[str, Any]:
    figures = measure(model.origin, data, name, predicted)
    return {"weights": model.weights, "step": model.step, **figures, **training_bias(model.origin)}


def row_kinds(origin: Origin, split: Split) -> Array:
    """The kind of each training image, or "" where it is unknown."""
    if origin.label_sets:
        return np.full(len(split), "")
    return _kinds(origin, len(origin.counts.groups))[split.labels, split.attributes]


def _flat(labels: Ints, predicted: Ints, attributes: Ints) -> tuple[Ints, Ints, Ints]:
    """One decision a row. Label l of a set has the classes 2l and 2l + 1."""
    if labels.ndim == 1:
        return labels, predicted, attributes
    off = 2 * np.arange(labels.shape[1])
    return (labels + off).ravel(), (predicted + off).ravel(), np.repeat(attributes, labels.shape[1])


def _check_labelled(origin: Origin, data: Data, name: str, labels: Ints) -> None:
    split, classes = data.split(name), origin.counts.labels
    unknown = (labels == NONE).reshape(len(split), -1).any(axis=1)
    given = split.labels
    if origin.label_sets and data.classes:
        new = lookup(data.classes, classes) == NONE
        given = (split.labels * new).argmax(axis=1) if data.label_sets else given
        unknown = (split.labels * new).any(axis=1) if data.label_sets else new[given]
    if unknown.any():
        row = int(unknown.argmax())
        found = "no class" if given[row] == NONE else f"the class {data.classes[given[row]]!r}"
        raise InputError(
            f"the item {split.ids[row]} has {found}, and the model's are {listing(classes)}: label it, or "
            "use did predict"
        )


def _kinds(origin: Origin, values: int) -> Array:
    """`[classes, values + 1]`. A value that training lacked is neutral, and the last column is no kind."""
    kinds = np.full((len(origin.counts.labels), values + 1), "", dtype="<U11")
    if origin.kinds is not None:
        kinds[:, :values] = "neutral"
        kinds[:, : origin.kinds.shape[1]] = origin.kinds
    return kinds


def _recode(codes: Ints, names: Sequence[str], known: Sequence[str]) -> Ints:
    return np.append(lookup(names, known), NONE)[codes]


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None
