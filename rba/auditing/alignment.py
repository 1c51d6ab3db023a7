"""The models' answers and the truth, row for row. What any one file knows of the items serves all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from rba.auditing.model_files import ModelFile
from rba.auditing.tally import Tally
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import positions
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.core.reference import Reference, unknown_group
from rba.files import cells


@dataclass(frozen=True, eq=False)
class Answers:
    """A model's answers, or the true ones: `on[N, L]` holds 1 for each label of a row.

    Where no row's group is known, `membership[N, G]` is P(group).
    """

    on: sparse.csr_array
    group: Ints
    multi_label: bool
    membership: Floats | None = None

    def members(self, groups: int) -> sparse.csr_array:
        """`[N, G]`: how much each row counts for each group."""
        if self.membership is not None:
            return sparse.csr_array(self.membership)
        row = np.flatnonzero(self.group != NONE)
        return sparse.csr_array((np.ones(len(row)), (row, self.group[row])), (len(self.group), groups))

    def regrouped(self, target: Ints) -> Answers:
        """With group g merged into group `target[g]`, or with `NONE` into no group."""
        merging = target[:, None] == np.arange(target.max() + 1)
        membership = None if self.membership is None else self.membership @ merging
        return replace(self, group=np.append(target, NONE)[self.group], membership=membership)


@dataclass(frozen=True, eq=False)
class Aligned:
    """Row n belongs to `item[n]`, and is row `order[m][n]` of model m's own file.

    It stands for `weights[n]` items. If those are `sampled`, it is one observation, and else that many.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    item: Ints
    order: Sequence[Ints]
    models: Sequence[Answers]
    true: Answers
    has_labels: bool
    has_groups: bool
    weights: Floats | None
    sampled: bool

    def decisions(self, answers: Answers) -> Decisions:
        row, label = answers.on.nonzero()
        if answers.multi_label:
            return Decisions(self.labels, self.groups, label, answers.group, row)
        single = np.full(len(answers.group), NONE)
        single[row] = label
        return Decisions(self.labels, self.groups, single, answers.group)

    def truth(self, rows: Ints | slice = slice(None)) -> Truth | None:
        if not (self.has_labels or self.has_groups):
            return None
        true = Answers(self.true.on[rows], self.true.group[rows], self.true.multi_label)
        return Truth(self.decisions(true), self.has_labels, self.has_groups)

    def tally(self, model: Answers, weights: Floats | None, **options: Any) -> Tally:
        """`options` are those of `Tally.of`."""
        if model.membership is None:
            return Tally.of(self.decisions(model), self.truth(), weights, **options)
        names, options["multi_label"] = (self.labels, self.groups), model.multi_label
        return Tally.of_chances(names, model.on, model.membership, self.truth(), weights, **options)

    def task_counts(self, tally: Tally) -> tuple[Array, Array]:
        """The numerators and denominators of each label's F1, or with single labels those of the accuracy."""
        hits, true = tally.hits.label_items, tally.true.label_items
        if self.has_sets:
            return 2 * hits, tally.judged.label_items + true
        return hits.sum(axis=-1, keepdims=True), true.sum(axis=-1, keepdims=True)

    @property
    def judged(self) -> Bools:
        """The rows whose true labels are known. An empty set is an answer, but a missing label is not."""
        return (self.true.on.sum(axis=1) > 0) | self.true.multi_label

    @property
    def has_sets(self) -> bool:
        return any(each.multi_label for each in (self.true, *self.models))

    @property
    def amounts(self) -> Floats:
        """The weights, or 1 for each row."""
        return np.ones(len(self.item)) if self.weights is None else self.weights

    def regrouped(self, groups: tuple[str, ...], target: Ints) -> Aligned:
        """With group g merged into `groups[target[g]]`."""
        models = [each.regrouped(target) for each in self.models]
        return replace(self, groups=groups, models=models, true=self.true.regrouped(target))


def label_matrix(decisions: Decisions, labels: Sequence[str]) -> sparse.csr_array:
    """`[N, len(labels)]`, with 1 for each label of a row. Other labels are left out."""
    row, label = decisions.pairs()
    column = positions(decisions.labels, labels)[label]
    pairs = row[column != NONE], column[column != NONE]
    return sparse.csr_array((np.ones(len(pairs[0])), pairs), (len(decisions), len(labels)))


def align(files: Sequence[ModelFile], reference: Reference) -> Aligned:
    """In the order of the ids, so that no file's own order matters."""
    every = [each for file in files for each in file.decisions]
    labels = tuple(sorted({*reference.labels, *(label for each in every for label in each.labels)}))
    groups = reference.groups
    item, order = _common_order(files)
    row_ids = files[0].ids.take(cells.from_numpy(order[0]))

    models, true_labels, true_groups = [], [], []
    for file, rows in zip(files, order, strict=True):
        answers = _joined([each for each, _ in file.pieces], labels, groups, rows, file.name)
        if file.membership is not None:
            # Position -1 reads the padding.
            columns = positions(groups, file.pieces[0][0].groups)
            answers = replace(answers, membership=np.pad(file.membership, (0, 1))[np.ix_(rows, columns)])
        models.append(answers)
        if truths := [truth for _, truth in file.pieces if truth]:
            if len(truths) < len(file.pieces):
                raise InputError(f"{file.name}: only some shards have the truth: give it to all or to none")
            true = _joined([truth.decisions for truth in truths], labels, groups, rows, file.name)
            if truths[0].has_labels:
                true_labels.append((file.name, true))
            if truths[0].has_groups:
                true_groups.append((file.name, true))
    on = true_labels[0][1].on if true_labels else sparse.csr_array(models[0].on.shape)
    for name, true in true_labels[1:]:
        # True sets that are stored as a matrix leave out the labels that the model does not know.
        shared = (on.sum(axis=0) > 0) & (true.on.sum(axis=0) > 0) | (not true.multi_label)
        differs = (true.on != on) @ shared.astype(np.float64) > 0
        _require_same(differs, "true label", true_labels[0][0], name, row_ids)
        on = on.maximum(true.on)
    for name, true in true_groups[1:]:
        _require_same(true.group != true_groups[0][1].group, "true group", true_groups[0][0], name, row_ids)
    true = Answers(
        on,
        true_groups[0][1].group if true_groups else np.full(len(row_ids), NONE),
        bool(true_labels) and true_labels[0][1].multi_label,
    )
    return Aligned(
        labels,
        groups,
        item,
        order,
        _with_groups(files, models, true),
        true,
        bool(true_labels),
        bool(true_groups),
        _weights(files, order, row_ids),
        any(file.sampled for file in files),
    )


def _common_order(files: Sequence[ModelFile]) -> tuple[Ints, list[Ints]]:
    """Each row's item, and the order of each file's rows."""
    known = files[0].ids.unique().sort()
    span = 1 + max(int(file.position.max()) for file in files)
    keys = [
        cells.to_numpy(pc.index_in(f.ids, known), null=NONE).astype(np.int64) * span + f.position
        for f in files
    ]
    order: list[Ints] = [np.argsort(key, kind="stable") for key in keys]
    for file, key, rows in zip(files[1:], keys[1:], order[1:], strict=True):
        if not np.array_equal(key[rows], keys[0][order[0]]):
            raise _different_items(files[0], file, keys[0], key)
    return keys[0][order[0]] // span, order


def _with_groups(files: Sequence[ModelFile], models: Sequence[Answers], true: Answers) -> list[Answers]:
    """Answers without any group take the true one; else the one that another file gives; else P(group)."""
    given = [each for file, each in zip(files, models, strict=True) if not file.group_predicted]
    known = next((each for each in (true, *given) if (each.group != NONE).any()), None)
    guessed = next((each for each in models if each.membership is not None), None)
    grouped = []
    for file, own in zip(files, models, strict=True):
        source: Answers | None = own
        if file.lacks_groups:
            source = known or (guessed if own.membership is None else own)
        if source is None:
            raise InputError(f"{file.name}: no row has a group: fill it in, or name its column with --group")
        grouped.append(replace(own, group=source.group, membership=source.membership))
    return grouped


def _weights(files: Sequence[ModelFile], order: Sequence[Ints], row_ids: pa.Array) -> Floats | None:
    given = [(f.name, f.weights[rows]) for f, rows in zip(files, order, strict=True) if f.weights is not None]
    for name, weights in given[1:]:
        _require_same(~np.isclose(weights, given[0][1], atol=0), "weight", given[0][0], name, row_ids)
    return given[0][1].astype(np.float64) if given else None


def _joined(
    pieces: Sequence[Decisions], labels: Sequence[str], groups: Sequence[str], rows: Ints, name: str
) -> Answers:
    codes = []
    for piece in pieces:
        codes.append(np.append(positions(piece.groups, groups), NONE)[piece.group])
        if (unknown := piece.group[(codes[-1] == NONE) & (piece.group != NONE)]).size:
            raise unknown_group(piece.groups[unknown[0]], groups, name)
    on = sparse.csr_array(sparse.vstack([label_matrix(piece, labels) for piece in pieces]))
    return Answers(on[rows], np.concatenate(codes)[rows], pieces[0].multi_label)


def _different_items(first: ModelFile, other: ModelFile, first_keys: Ints, other_keys: Ints) -> InputError:
    sizes = f"{first.name} has {len(first_keys):,} rows and {other.name} has {len(other_keys):,}"
    extra = np.flatnonzero(~np.isin(other_keys, first_keys))
    lacking = np.flatnonzero(~np.isin(first_keys, other_keys))
    owner, rows = (other, extra) if len(extra) else (first, lacking)
    if (first.has_ids or other.has_ids) and len(rows):
        sizes += f", and only {owner.name} has a row for the id {quoted(owner.ids[int(rows[0])].as_py())}"
    if first.has_ids != other.has_ids:
        sizes += (
            f" ({other.name if first.has_ids else first.name} has no id column, so its ids are row numbers)"
        )
    return InputError(
        f"the models have different items: {sizes}: give each model's output for the same items"
    )


def _require_same(differs: Bools, what: str, first: str, other: str, row_ids: pa.Array) -> None:
    if differs.any():
        raise InputError(
            f"the models have different items: {first} and {other} disagree on the {what} of the id "
            f"{quoted(row_ids[int(differs.argmax())].as_py())}: give the same items, with their ids"
        )
