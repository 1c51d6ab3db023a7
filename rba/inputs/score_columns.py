"""Scores as a row an item: a column for each label, or one column for a binary decision."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rba.core import limits
from rba.core.arrays import Floats, Ints
from rba.core.cautions import Doubt
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import key, listing, lookup, quoted
from rba.inputs import ids, kinds, roles
from rba.inputs.corpus import Part
from rba.inputs.items import ItemColumns, ItemFacts
from rba.inputs.labelfiles import read_thresholds
from rba.inputs.layout import (
    Layout,
    Target,
    check_joinable,
    check_probabilities,
    check_some_option,
    read_score_columns,
)
from rba.inputs.score_lists import ListColumn
from rba.inputs.score_roles import binary_columns, binary_labels, label_columns, prefixed, unprefixed
from rba.inputs.table import Table
from rba.structures import Choice, MultiLabel, Structure

SAMPLE_ROWS = 10_000
"""The rows that settle the columns and the kind of score. The others are held to that."""


class ScoreColumns(Layout):
    def __init__(self, table: Table, target: Target) -> None:
        whole, table = table, table.head(SAMPLE_ROWS)
        self.source, self.id = table.source, roles.id_column(table, target.options)
        self.items = ItemColumns.find(table, target)
        taken = {self.id, *self.items.columns}
        taken.update(map(table.find, ("group", "label", "labels", "true_label", "true_labels", "true_group")))
        self.listed = ListColumn.find(
            table, target, [column for column in table.columns if column not in taken]
        )
        if self.listed:
            table = self.listed.spread(table)
            spread = replace(target.options, score_column=None, score_prefix=self.listed.prefix)
            target = replace(target, options=spread)
        self.target, options = target, target.options
        self.weight = self.items.weight
        self.chances = {} if options.blind else self.items.chances
        self.unused = prefixed(table, [column for column in table.columns if column not in taken], options)
        true = self.items.truth.label
        true_labels = () if target.labels or true is None else roles.label_names(whole, true, options)
        # Among many labels, the positive one only says whose rates count.
        many = options.score_column is None and len(target.labels or true_labels) > 2
        self.binary = options.binary and not many
        if self.binary:
            self.labels, self.positive = binary_labels(table, target, true_labels)
            self.columns = binary_columns(table, target, self.unused, self.labels)
        else:
            self.columns = label_columns(table, target, self.unused, true_labels)
            self.labels = target.match(unprefixed(self.columns, options), table)
        # Columns that may be no label at all, such as a confidence.
        expected = () if self.binary or options.score_prefix else target.labels or true_labels
        self.strays = np.flatnonzero(lookup(self.labels, expected) < 0).tolist() if expected else []
        self.independent = self.binary or options.multi_label
        if not self.independent:
            self.refuse_options(table.source, "one label an item", "decision_threshold")
        elif not self.binary:
            check_joinable(self.labels, table.source)
        self.switched = self.labels[1:] if self.binary else self.labels
        self.thresholds = read_thresholds(options.decision_threshold, self.switched, table.notes)

        self.score_kind, self.assumed = options.score_kind, options.score_kind == "auto"
        if self.assumed:
            self.score_kind = self._guess(table)
        table.note(
            kinds.describe(table.source, self.score_kind, assumed=self.assumed, independent=self.independent)
        )
        self.maybe_independent = not self.independent and self.score_kind == kinds.LOGIT

    def read(self, table: Table) -> Part:
        table = self.listed.spread(table) if self.listed else table
        self._check_columns(table)
        table.id_column = self.id and table.require(self.id)
        scores = self._log_scores(table)
        items = self.items.read(table, self.target, self.labels)
        given = None if table.id_column is None else ids.to_numpy(ids.read_ids(table, table.id_column))
        self._doubt_strays(table, scores)
        structure = self._structure(table, scores, items)
        return Part(structure, given, items.truth, weights=items.weights, membership=items.membership)

    @property
    def _paired(self) -> bool:
        """Whether a binary decision has a column for each side."""
        return self.binary and len(self.columns) == 2

    def _guess(self, table: Table) -> str:
        values = read_score_columns(table, self.columns)
        if self.independent and not self._paired:
            return kinds.guess_independent(values, table.where)
        scored = set(self.labels)
        return kinds.guess_exclusive(values, table.where, [x for x in self.target.labels if x not in scored])

    def _structure(self, table: Table, scores: Floats, items: ItemFacts) -> Structure:
        labels, groups, group = self.labels, items.groups, items.group
        sets = self.independent and not self.binary
        if not self.chances or (group != NONE).all():
            return (MultiLabel if sets else Choice)(scores, labels=labels, groups=groups, group_codes=group)
        limits.check_unpacked(scores.nbytes * (len(groups) + 1), table.source)
        table.note(
            f"{table.source}: where no group is given it is predicted, from the probabilities in "
            f"{listing(self.chances.values(), 4)}"
        )
        chances = self._log_chances(table, group, len(groups))
        if sets:
            repeated = np.repeat(scores[:, None, :], chances.shape[1], axis=1)
            return MultiLabel(repeated, labels=labels, groups=groups, group_scores=chances)
        return Choice(scores[:, :, None] + chances[:, None, :], labels=labels, groups=groups)

    def _log_scores(self, table: Table) -> Floats:
        values = read_score_columns(table, self.columns)
        if self.score_kind == kinds.PROBABILITY:
            check_probabilities(table, self.columns, values)
            if self.assumed and (self._paired or not self.independent):
                kinds.guess_exclusive(values, table.where)
            if (values <= 0).any() or (self.binary and not self._paired and (values >= 1).any()):
                table.note(
                    f"{table.source}: a label with probability exactly 0 is never chosen for that item"
                )
            convert = kinds.logit if self.binary else kinds.finite_logit
            values = convert(values) if self.independent and not self._paired else kinds.log(values)
        elif (
            self.assumed
            # A batch of one sorted file may hold only logits between 0 and 1.
            and table.source != self.source
            and kinds.surely_probabilities(values, independent=self.independent)
        ):
            raise InputError(
                f"{table.where(0)}: these scores look like probabilities, yet the first of the split are "
                "logits: write all alike, or pass --score-kind logit"
            )
        if self._paired or not self.independent:
            check_some_option(table, values)
        if not self.independent:
            return values
        if self._paired:
            values = np.diff(values)
        values -= kinds.threshold_logits(self.thresholds, self.switched)
        if self.thresholds and (values == 0).any():
            table.note(f"{table.source}: a score exactly at its threshold counts as a no")
        if not self.binary:
            return values
        both = np.hstack([-values, values])
        return np.minimum(both, 0, out=both)

    def _doubt_strays(self, table: Table, scores: Floats) -> None:
        if not self.strays:
            return
        wins = np.nonzero(scores > 0)[1] if self.independent else scores.argmax(axis=1)
        if winners := [self.columns[i] for i in np.intersect1d(self.strays, wins)]:
            whose = "the reference" if self.target.labels else "the true labels"
            message = (
                f"{table.source}: {listing(winners, 4)} won items as a label, but is not in {whose}: if it "
                f"is no label, pass --ignore {quoted(winners[0])}"
            )
            table.note(Doubt(message, "stray_label"))

    def _log_chances(self, table: Table, group: Ints, count: int) -> Floats:
        """log p(group), `[N, G]`, with "no group" last if some row has neither a group nor probabilities."""
        chances = np.zeros((len(table), count + 1))
        blank = np.ones(len(table), dtype=bool)
        for g, column in self.chances.items():
            values = table.numbers(column, empty=np.nan)
            blank &= np.isnan(values)
            chances[:, g] = np.nan_to_num(values)
        fixed = np.flatnonzero((group != NONE) | blank)
        chances[fixed] = 0
        chances[fixed, group[fixed]] = 1
        proper = kinds.sums_to_one(chances)
        if not proper.all():
            raise InputError(
                f"{table.where(int(proper.argmin()))}: the group probabilities in "
                f"{listing(self.chances.values(), 4)} do not sum to 1: give one for each of "
                f"{listing(self.target.groups)}, or fill in the group"
            )
        return kinds.log(chances if chances[:, -1].any() else chances[:, :-1])

    def _check_columns(self, table: Table) -> None:
        """A later shard may not bring labels or ids that the first one lacks."""
        mine = set(map(table.find, (*self.unused, *self.items.columns)))
        if self.id is None:
            self._refuse_late(table, roles.id_column(table, self.target.options))
        new = [
            column for column in table.columns if column not in mine and column != table.find(self.id or "")
        ]
        for column in new if not self.binary else ():
            scored = column.startswith(self.target.options.score_prefix or "")
            if scored and key(column) not in ("label", "labels", "group") and table.is_numeric(column):
                self._refuse_late(table, column)

    @staticmethod
    def _refuse_late(table: Table, column: str | None) -> None:
        if column is not None:
            raise InputError(
                f"{table.source}: has the column {quoted(column)}, which the first rows of the split lack: "
                "give all the same columns"
            )
