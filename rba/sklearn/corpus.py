"""A classifier's probabilities as a corpus."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats
from rba.core.names import intersect, spell
from rba.core.reference import Reference
from rba.inputs.arguments import label_values, with_columns
from rba.inputs.corpus import Corpus
from rba.inputs.loader import load
from rba.inputs.options import ReadOptions
from rba.inputs.rows import read_reference
from rba.sklearn.features import Groups
from rba.structures import validation


def group_names(groups: Groups) -> Array:
    """One name for each item, and "" for no group."""
    rows = groups.values.reshape(len(groups.values), -1).tolist()
    spelled = ([spell(validation.name_of(value)) for value in row] for row in rows)
    return np.array(["" if not all(row) else intersect(row) if len(row) > 1 else row[0] for row in spelled])


def reference_from(y: Array, groups: Groups, weight: Floats | None, *, each_group: bool) -> Reference:
    """The shares of all the items, of which the folds may test only some."""
    options = ReadOptions(multi_label=y.ndim == 2, case_sensitive=True, each_group=each_group)
    table = {"label": label_values(y, None)}
    return read_reference(*with_columns(table, options, group=groups.values, weight=weight))


def corpus_of(
    p: Floats, classes: Array, thresholds: Floats, y: Array, groups: Groups, reference: Any, **options: Any
) -> Corpus:
    """`options` are those of `load`. A binary threshold needs the one score that it applies to."""
    moved = {spell(label): float(t) for label, t in zip(classes, thresholds, strict=True) if t != 0.5}
    if moved and y.ndim == 1:
        p, options = p[:, 1], options | {"positive": classes[1], "decision_threshold": float(thresholds[1])}
    else:
        options |= {"labels": classes, "multi_label": y.ndim == 2, "decision_threshold": moved or None}
    corpus = load(
        p,
        reference,
        group=groups.values,
        true_label=y,
        score_kind="probability",
        trust_scores=True,
        case_sensitive=True,
        name="the items given to fit",
        **options,
    )
    if not groups.columns or corpus.options is None:
        return corpus
    attributes = dict(zip(groups.columns, corpus.reference.attributes.values(), strict=False))
    return replace(
        corpus,
        reference=replace(corpus.reference, attributes=attributes),
        options=replace(corpus.options, group=groups.columns),
        schema=replace(corpus.schema, group_columns=groups.columns),
    )
