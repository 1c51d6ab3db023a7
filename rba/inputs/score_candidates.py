"""Scores as a row a candidate: `id,score,group,label`, and any other columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rba.core.arrays import Floats, Ints
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.files import cells
from rba.files.writers import as_typed
from rba.inputs import detection, ids, kinds, roles
from rba.inputs.corpus import Part
from rba.inputs.kinds import Scale
from rba.inputs.layout import ItemColumns, Layout, Target, check_joinable, read_score_columns
from rba.inputs.options import ReadOptions
from rba.inputs.table import Table
from rba.structures import Candidates


def may_hold_candidates(table: Table, options: ReadOptions) -> bool:
    labelled = any(table.find(name) for name in (options.label, "label", "labels") if name)
    return labelled and bool(table.find(options.score_column or "score")) and not options.positive


def holds_candidates(table: Table, target: Target) -> bool:
    """`id,score,label` could also be binary scores with the truth. Repeated ids tell the two apart."""
    column = table.find(target.options.id or "id") or table.find("id")
    if not (column and may_hold_candidates(table, target.options)):
        return False
    if target.strict and not any(map(table.find, target.labels)):
        return True
    return len(ids.first_rows(ids.read_ids(table, column))[1]) < len(table)


class ScoreCandidates(Layout):
    def __init__(self, table: Table, target: Target) -> None:
        self.target, options = target, target.options
        self.id = str(roles.id_column(table, options))
        self.score = table.require(options.score_column or "score")
        self.label = roles.label_column(table, options.label if table.find(options.label or "") else None)
        self.items = ItemColumns.find(table, target, candidates=True)
        self.weight = self.items.weight
        self.refuse_options(
            table.source, "candidates", "decision_threshold", "score_prefix", "lower_is_better", "score_kind"
        )
        self.labels = target.labels
        self.learn_labels(table)
        table.note(f"{table.source}: each row is read as a candidate for the item with its id")
        kind = options.score_kind if options.scale is None else options.scale.score_kind
        if assumed := kind == "auto":
            kind = _guess(read_score_columns(table, [self.score])[:, 0], self._items(table)[0])
        self.scale: Scale = Scale(score_kind=kind)
        detection.note_scale(table, self.scale, assumed=assumed)

    def learn_labels(self, table: Table) -> None:
        """Take in the labels that the reference lacks. Call it for every shard before any is read."""
        decisions = self._decisions(table, self.target.groups, np.full(len(table), NONE))
        row, label = decisions.pairs()
        if self.target.strict and (new := label >= len(self.labels)).any():
            first = int(new.argmax())
            raise self.target.unknown_label(table.where(int(row[first])), decisions.labels[label[first]])
        if decisions.multi_label:
            check_joinable(decisions.labels, table.source)
        self.labels = decisions.labels

    def read(self, table: Table) -> Part:
        table.id_column = table.require(self.id)
        scores = read_score_columns(table, [self.score])
        self.scale.check(scores, lambda row, _, cause: table.error(row, self.score, cause))
        scores = self.scale.log_scores(scores, self.labels)
        item, first = self._items(table)
        bare = np.bincount(item[scores[:, 0] > -np.inf], minlength=len(first)) == 0
        if bare.any():
            raise InputError(
                f"{table.where(int(first[bare.argmax()]))}: every candidate of this item is forbidden (-inf, "
                "or probability 0): allow one, or remove the item"
            )
        rows = self.items.read(table, self.target, self.labels, scored=False)
        decisions, truth = self._decisions(table, rows.group.values, rows.group.codes), rows.truth
        return Part(
            Candidates(scores[:, 0], item=item, decisions=decisions),
            ids.to_numpy(ids.read_ids(table, table.id_column).take(cells.from_numpy(first))),
            None if truth is None else _by_item(truth, item, len(first), table),
            columns=as_typed(table.arrow, table.headers),
            weights=_of_items(rows.weights, item, first, table, "weight"),
            membership=_of_items(rows.membership, item, first, table, "P(group)"),
        )

    def _items(self, table: Table) -> tuple[Ints, Ints]:
        return ids.first_rows(ids.read_ids(table, table.require(self.id)))

    def _decisions(self, table: Table, groups: Sequence[str], group: Ints) -> Decisions:
        label = table.require(self.label)
        return roles.read_labels(table, label, self.target.options, self.labels, groups, group)


def _guess(scores: Floats, item: Ints) -> str:
    """A k-best list leaves some probability out, but never has too much."""
    proper = kinds.is_probability(scores).all() and np.bincount(item, scores).max() <= 1 + kinds.SUM_TOLERANCE
    return kinds.PROBABILITY if proper and np.bincount(item, scores).min() > 0 else kinds.LOGIT


def _of_items(values: Floats | None, item: Ints, first: Ints, table: Table, what: str) -> Floats | None:
    """What all of an item's rows must say alike."""
    if values is None:
        return None
    other = (values != values[first][item]).reshape(len(item), -1).any(axis=1)
    if other.any():
        raise InputError(
            f"{table.where(int(other.argmax()))}: the {what} differs from that in the item's first row: give "
            "all its candidates the same"
        )
    return values[first]


def _by_item(truth: Truth, item: Ints, count: int, table: Table) -> Truth:
    """The truth may stand in each of an item's rows, or in just one."""
    rows = truth.decisions
    group = _agreed(rows.group, item, count, table, rows.groups)
    if rows.row is None:
        row, label = None, _agreed(rows.label, item, count, table, rows.labels)
    else:
        width = np.int64(len(rows.labels))
        row, label = np.divmod(np.unique(item[rows.row] * width + rows.label), width)
    decisions = Decisions(rows.labels, rows.groups, label, group, row)
    return Truth(decisions, truth.has_labels, truth.has_groups)


def _agreed(codes: Ints, item: Ints, count: int, table: Table, names: Sequence[str]) -> Ints:
    agreed = np.full(count, NONE, dtype=np.int32)
    np.maximum.at(agreed, item, codes)
    if (other := (codes != NONE) & (codes != agreed[item])).any():
        row = int(other.argmax())
        raise InputError(
            f"{table.where(row)}: the truth is {names[codes[row]]!r} here and {names[agreed[item[row]]]!r} "
            "in another row of the item: give an item one truth"
        )
    return agreed
