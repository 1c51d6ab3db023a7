"""The figures that look at an item's labels together: multi-attribute amplification, and leakage."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rba import metrics
from rba.comparing.aligned import Aligned, Answers, label_matrix
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Bools, Floats
from rba.core.counts import positions
from rba.core.decisions import NONE
from rba.core.json_values import Json, number
from rba.inputs import roles
from rba.inputs.groups import read_groups
from rba.inputs.options import ReadOptions
from rba.inputs.reading import read_batches
from rba.inputs.roles import WeightColumns
from rba.metrics.guesser import Leakage, can_guess, evenly, leakage_of

LEAKAGE_ROWS = 100_000
"""Leakage takes a sample of this many rows, which leaves it an error of about a third of a point."""
_PRODUCTS_AT_ONCE = 1 << 23


class Combinations:
    """The label sets that some item has in training and some in the truth, with their training counts.

    An item counts for a combination when it has all of its labels, whatever else it has.
    """

    def __init__(self, aligned: Aligned, rows: Answers, weights: Floats, constraints: Constraints) -> None:
        """`rows` are the training data, with their `weights`."""
        self._aligned, self._constraints = aligned, constraints
        (first, keys), (_, trained) = _distinct(aligned.true.on), _distinct(rows.on)
        self._sets = aligned.true.on[first[np.isin(keys, trained) & (keys != 0)]]
        counts = _containing(self._sets, rows, weights, len(aligned.groups))
        enough = counts.sum(axis=1) >= max(constraints.min_count, 1)
        self._sets, self._training = self._sets[np.flatnonzero(enough)], counts[enough]

    def figures(self, model: Answers) -> Json:
        counts = _containing(self._sets, model, self._aligned.amounts, len(self._aligned.groups))
        checked = counts.sum(axis=1) >= max(self._constraints.min_predicted, 1)
        return multi_attribute(self._training, counts, checked)


def multi_attribute(reference: Floats, predicted: Array, checked: Bools) -> Json:
    value = metrics.multi_attribute_amplification(reference[checked], predicted[checked])
    return {"amplification": number(value), "combinations": int(checked.sum())}


def leakages(aligned: Aligned, seed: int) -> list[Leakage] | None:
    """Each model's, on the same rows and folds. It needs true labels, and groups that are not predictions."""
    group = aligned.true.group if aligned.has_groups else aligned.models[0].group
    if not aligned.has_groups and any(not np.array_equal(model.group, group) for model in aligned.models):
        return None
    rng, weights = np.random.default_rng(seed), aligned.amounts
    rows = rng.permutation(np.flatnonzero(aligned.judged & (group != NONE) & (weights > 0)))
    if not aligned.sampled:
        rows = rows[evenly(weights[rows], min(round(weights[rows].sum()), LEAKAGE_ROWS))]
    rows = np.sort(rows[:LEAKAGE_ROWS])
    if not can_guess(group[rows]):
        return None
    true, *models = (
        aligned.decisions(Answers(each.on[rows], group[rows], each.multi_label))
        for each in (aligned.true, *aligned.models)
    )
    weights = weights[rows] if aligned.sampled else np.ones(len(rows))
    return [leakage_of(model, true, weights, seed=seed) for model in models]


def read_training_sets(source: Any, aligned: Aligned, options: ReadOptions) -> tuple[Answers, Floats]:
    """The reference's rows and their weights. A `Reference` keeps only each label's own counts."""
    matrices, groups, weights = [], [], []
    for table in read_batches(source, header=options.header, name="reference", expect=options.expect):
        table = table.without(options.ignore)
        columns, label = roles.group_columns(table, options), roles.label_column(table, options.label)
        group = read_groups(table, columns, options, aligned.groups)
        rows = roles.read_labels(table, label, options, aligned.labels, group.values, group.codes)
        matrices.append(label_matrix(rows, aligned.labels))
        groups.append(np.append(positions(group.values, aligned.groups), NONE)[group.codes])
        own = replace(options, weight=options.weight and table.find(options.weight))
        given = WeightColumns.find(table, own, (label, *columns)).read(table)
        weights.append(np.ones(len(table)) if given is None else given)
    on = sparse.csr_array(sparse.vstack(matrices))
    return Answers(on, np.concatenate(groups), True), np.concatenate(weights)


def _keys(on: sparse.csr_array) -> Array:
    """A 64-bit name for each row's set: the sum of its labels' random numbers, and 0 for the empty set."""
    return on.astype(np.uint64) @ np.random.default_rng(0).integers(2**64, size=on.shape[1], dtype=np.uint64)


def _distinct(on: sparse.csr_array) -> tuple[Array, Array]:
    keys, first = np.unique(_keys(on), return_index=True)
    return first, keys


def _containing(sets: sparse.csr_array, rows: Answers, weights: Floats, groups: int) -> Floats:
    """`[M, G]`: the weight of the rows that have every label of each of `sets[M, L]`."""
    _, first, kind = np.unique(_keys(rows.on), return_index=True, return_inverse=True)
    by_kind = sparse.csr_array((weights, (kind, np.arange(len(kind))))) @ rows.members(groups)
    kinds, sizes = sparse.csr_array(rows.on[first].T), sets.sum(axis=1)
    counts, step = np.zeros((len(sizes), groups)), max(_PRODUCTS_AT_ONCE // len(first), 1)
    for start in range(0, len(sizes), step):
        shared = sets[start : start + step] @ kinds
        shared.data = 1.0 * (shared.data == np.repeat(sizes[start : start + step], np.diff(shared.indptr)))
        shared.eliminate_zeros()
        counts[start : start + step] = (shared @ by_kind).toarray()
    return counts
