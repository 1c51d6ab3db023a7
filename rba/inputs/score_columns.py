"""Scores with a row for each item: a column for each label, a list in one cell, or one binary score."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from rba.core import limits
from rba.core.arrays import Floats
from rba.core.cautions import Doubt
from rba.core.decisions import NONE
from rba.core.errors import InputError
from rba.core.names import Names, key, listing, lookup, quoted, spell
from rba.files import cells
from rba.inputs import detection, ids, kinds, roles
from rba.inputs.arguments import MATRIX
from rba.inputs.corpus import Part
from rba.inputs.detection import SAMPLE_ROWS
from rba.inputs.groups import looks_missing
from rba.inputs.kinds import Scale
from rba.inputs.layout import (
    EXCLUSIVE,
    ItemColumns,
    ItemFacts,
    Layout,
    Target,
    check_joinable,
    read_score_columns,
)
from rba.inputs.options import ReadOptions
from rba.inputs.schema import structure_of
from rba.inputs.table import Table

_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))
_FRACTION = r"\s*[+-]?\d*[.,]\d+([eE][+-]?\d+)?%?\s*"
_PRINTED = re.compile(r"\s*[\[{(]\s*[-+.0-9][-+.0-9eEinf,\s]*[\]})]\s*")


class ScoreColumns(Layout):
    """`columns` hold the scores of the `labels`; or, if `listed`, the one column holds them as a list."""

    def __init__(self, table: Table, target: Target) -> None:
        whole, table, options = table, table.head(SAMPLE_ROWS), target.options
        self.target, self.source, self.id = target, table.source, roles.id_column(table, options)
        self.items = ItemColumns.find(table, target)
        self.weight = self.items.weight
        taken = {self.id, *self.items.columns}
        taken.update(map(table.find, ("group", "label", "labels", "true_label", "true_labels", "true_group")))
        self.unused = [column for column in table.columns if column not in taken]
        self.assumed = options.score_kind == "auto" and options.scale is None
        self.positive: str | None = None
        self.listed: tuple[str, ...] = ()
        self.numbers: dict[str, str] = {}
        self.strays: list[int] = []
        true_labels = self._true_labels(whole)
        if column := _list_column(table, target, self.unused):
            self.columns = [column]
            self.labels = self.listed = target.match(options.labels or (), table)
            self.numbers = roles.numbered_labels(true_labels, self.listed)
            if options.positive is not None and len(self.labels) <= 2 and not options.multi_label:
                own = replace(target, labels=self.labels) if len(self.labels) == 2 else target
                self.labels, self.positive = _binary_labels(table, own, true_labels)
        else:
            self._find_columns(table, () if target.labels else true_labels)
        self.multi_label = options.multi_label and self.positive is None
        if self.multi_label:
            check_joinable(self.labels, table.source)
        elif self.positive is None:
            self.refuse_options(table.source, EXCLUSIVE, "decision_threshold", "lower_is_better")

    def _true_labels(self, table: Table) -> tuple[str, ...]:
        """The true labels that occur, where they have something to say about the model's."""
        options, column = self.target.options, self.items.truth.label
        if column is None or (self.target.labels and options.labels is None):
            return ()
        found = roles.label_names(table, column, options)
        scored = [name for name in _unprefixed(self.unused, options) if name in found]
        markers = roles.markers_among(found, {*scored, *(options.labels or ()), options.positive})
        return tuple(label for label in found if label not in markers)

    def _find_columns(self, table: Table, true_labels: Sequence[str]) -> None:
        target, options = self.target, self.target.options
        self.unused = _prefixed(table, self.unused, options)
        expected = target.labels or true_labels
        # Among many labels, the positive one only says whose rates count.
        if options.binary and (options.score_column is not None or len(expected) <= 2):
            self.labels, self.positive = _binary_labels(table, target, true_labels)
            self.columns = _binary_columns(table, target, self.unused, self.labels)
            return
        self.columns = _label_columns(table, target, self.unused, true_labels)
        self.labels = target.match(_unprefixed(self.columns, options), table)
        if expected and not options.score_prefix:
            # Columns that may be no label at all, such as a confidence.
            self.strays = np.flatnonzero(lookup(self.labels, expected) < 0).tolist()

    def read(self, table: Table) -> Part:
        self._check_columns(table)
        table.id_column = self.id and table.require(self.id)
        if self.numbers and (column := self.items.truth.label):
            first = quoted(self.listed[0])
            table.note(f"{table.source}: the true labels are read as class numbers, with 0 for {first}")
            table = table.recoded(column, lambda names: [self.numbers.get(spell(x), x) for x in names])
        values, items = self._values(table), self.items.read(table, self.target, self.labels)
        if (scale := self.scale) is None:
            scale = self.scale = self._settle(table, values, items)
            detection.note_scale(table, scale, assumed=self.assumed)
        scale.check(values, partial(self._blame, table))
        if self.assumed:
            self._hold_to_kind(table, values, scale)
        chances = self._log_chances(table, items.group)
        structure = structure_of(scale, values, self.labels, items.group, chances)
        self._remark(table, values, scale)
        return Part(
            structure, ids.of_rows(table), items.truth, weights=items.weights, membership=items.membership
        )

    def _values(self, table: Table) -> Floats:
        """The raw scores `[rows, labels]`. For a yes or no they are one column, or the pair (no, yes)."""
        if not self.listed:
            return read_score_columns(table, self.columns)
        values = table.matrix(self.columns[0], len(self.listed))
        values = values[:, ::-1] if self.listed == self.labels[::-1] != self.labels else values
        kinds.check_finite(values, partial(self._blame, table))
        return values

    def _blame(self, table: Table, row: int, i: int, cause: str) -> InputError:
        if not self.listed:
            return table.error(row, self.columns[i], cause)
        label = self.labels[i - len(self.listed)]
        return InputError(f"{table.where(row)}: the score for {quoted(label)} {cause}")

    def _kind(self, table: Table, values: Floats) -> str:
        if self.multi_label or values.shape[1] == 1:
            return detection.guess_independent(values, table.where)
        absent = sorted(set(self.target.labels) - set(self.labels))
        return detection.guess_exclusive(values, table.where, absent)

    def _settle(self, table: Table, values: Floats, items: ItemFacts) -> Scale:
        """The scale: that of a rule, or else what the options say and the scores show."""
        options = self.target.options
        if options.scale is not None:
            if options.score_kind == "auto":
                options.scale.refuse_probabilities(values)
            return replace(options.scale, multi_label=self.multi_label)
        scale = Scale(
            score_kind=self._kind(table, values[:SAMPLE_ROWS]) if self.assumed else options.score_kind,
            positive=self.positive,
            multi_label=self.multi_label,
            lower_is_better=options.lower_is_better,
        )
        if scale.score_kind == kinds.POINTS:
            return detection.points_scale(scale, values, items, options.decision_threshold, table)
        return detection.odds_scale(scale, values, self.labels, options.decision_threshold, table)

    def _hold_to_kind(self, table: Table, values: Floats, scale: Scale) -> None:
        """Hold later rows to the kind of score that the first were assumed to have."""
        independent, elsewhere = self.multi_label or values.shape[1] == 1, table.source != self.source
        if scale.score_kind in (kinds.PROBABILITY, kinds.DECISION):
            if len(values) > SAMPLE_ROWS or table.first_row or elsewhere:
                self._kind(table, values)
        # A batch of one sorted file may hold only logits between 0 and 1.
        elif elsewhere and kinds.surely_probabilities(values, independent=independent):
            raise InputError(
                f"{table.where(0)}: these scores look like probabilities, yet the first of the split are "
                "logits: write all alike, or pass --score-kind logit"
            )

    def _remark(self, table: Table, values: Floats, scale: Scale) -> None:
        """Note ties with a threshold and scores that forbid, and warn of a stray column that wins items."""
        certain = values.min() <= 0 or (self.positive and values.max() >= 1)
        if scale.score_kind == kinds.PROBABILITY and certain:
            table.note(f"{table.source}: a label with probability exactly 0 is never chosen for that item")
        if not (scale.thresholds or scale.points or self.strays):
            return
        scores = scale.log_scores(values, self.labels)
        tied = scores == 0 if self.multi_label else ~scores.any(axis=1)
        if (scale.thresholds or scale.points) and tied.any():
            table.note(f"{table.source}: a score exactly at its threshold counts as a no")
        wins = np.nonzero(scores > 0)[1] if self.multi_label else scores.argmax(axis=1)
        if self.strays and (winners := [self.columns[i] for i in np.intersect1d(self.strays, wins)]):
            whose = "the reference" if self.target.labels else "the true labels"
            message = (
                f"{table.source}: {listing(winners, 4)} won items as a label, but is not in {whose}: if it "
                f"is not a label, pass --ignore {quoted(winners[0])}"
            )
            table.note(Doubt(message, "stray_label"))

    def _log_chances(self, table: Table, group: Names) -> Floats | None:
        """Where groups are to be predicted, log P(group). "No group" is last, if a row has not even that."""
        columns = self.items.chances
        if self.target.options.blind or not columns or (group.codes != NONE).all():
            return None
        limits.check_unpacked(8 * len(table) * len(self.labels) * (len(group.values) + 1), table.source)
        named = listing(columns.values(), 4)
        table.note(
            f"{table.source}: where no group is given it is predicted, from the probabilities in {named}"
        )
        given = table.stacked(columns.values(), empty=np.nan)
        chances = np.zeros((len(table), len(group.values) + 1))
        chances[:, list(columns)] = np.nan_to_num(given)
        fixed = np.flatnonzero((group.codes != NONE) | np.isnan(given).all(axis=1))
        chances[fixed] = 0
        chances[fixed, group.codes[fixed]] = 1
        if not (proper := kinds.sums_to_one(chances)).all():
            raise InputError(
                f"{table.where(int(proper.argmin()))}: the group probabilities in {named} do not sum to 1: "
                f"give one for each of {listing(self.target.groups)}, or fill in the group"
            )
        return kinds.log(chances if chances[:, -1].any() else chances[:, :-1])

    def _check_columns(self, table: Table) -> None:
        """A later shard may not bring labels or ids that the first one lacks."""
        options = self.target.options
        seen = set(map(table.find, (*self.unused, *self.items.columns, self.id or "")))
        late = [roles.id_column(table, options)] if self.id is None else []
        for column in table.columns if self.positive is None and not self.listed else ():
            scored = column not in seen and column.startswith(options.score_prefix or "")
            if scored and key(column) not in ("label", "labels", "group") and table.is_numeric(column):
                late.append(column)
        if first := next(filter(None, late), None):
            raise InputError(
                f"{table.source}: has the column {quoted(first)}, which the first rows of the split lack: "
                "give all the same columns"
            )


def _list_column(table: Table, target: Target, unused: Sequence[str]) -> str | None:
    """The column of lists of scores: the one that `score_column` names, or else the only one."""
    options = target.options
    named = options.score_column and table.require(options.score_column, "--score-column")
    found = [column for column in ([named] if named else unused) if holds_lists(table, column)]
    # Beside columns of scores, a list is something else, such as an embedding.
    if not found or (not named and _has_score_columns(table, target, unused)):
        return None
    if len(found) > 1:
        raise InputError(f"{table.source}: {listing(found)} hold lists: name one with --score-column")
    if options.labels is None:
        raise InputError(
            f"{table.source}: column {quoted(found[0])} holds a list of scores: name their labels in order "
            "with --labels"
        )
    if found[0] != MATRIX:
        table.note(
            f"{table.source}: the scores in {quoted(found[0])} are taken to be of "
            f"{listing(options.labels, 4)}, in that order"
        )
    return found[0]


def _has_score_columns(table: Table, target: Target, unused: Sequence[str]) -> bool:
    options = target.options
    if options.score_prefix:
        return True
    if labels := target.labels or options.labels:
        return bool((lookup(unused, labels) >= 0).any())
    return any(map(table.is_numeric, unused))


def holds_lists(table: Table, column: str) -> bool:
    array = table.arrow.column(column)
    if table.is_list(column) or cells.is_vector(array.type):
        return cells.is_vector(array.type) or bool(pa.types.is_floating(array.type.value_type))
    first = array[0].as_py()
    return isinstance(first, str) and bool(_PRINTED.fullmatch(first))


def _prefixed(table: Table, columns: Sequence[str], options: ReadOptions) -> list[str]:
    """Those that `score_prefix` allows as scores."""
    prefix = options.score_prefix or ""
    found = [column for column in columns if column.startswith(prefix)]
    if prefix and not found:
        raise InputError(
            f"{table.source}: no column ({listing(table.columns)}) starts with {quoted(prefix)}: correct "
            "--score-prefix"
        )
    return found


def _unprefixed(columns: Sequence[str], options: ReadOptions) -> list[str]:
    return [column.removeprefix(options.score_prefix or "") for column in columns]


def _label_columns(
    table: Table, target: Target, unused: Sequence[str], true_labels: Sequence[str]
) -> list[str]:
    """The columns of scores. Without a reference the true labels tell them, or else their own values."""
    options = target.options
    expected = target.labels or true_labels
    places = lookup(_unprefixed(unused, options), expected, fold=not options.case_sensitive)
    known = [column for column, i in zip(unused, places, strict=True) if i >= 0]
    others = [c for c, i in zip(unused, places, strict=True) if i < 0 and table.is_numeric(c)]
    if options.score_prefix or not target.labels:
        _refuse_stray_text(table, target, unused, known + others)
    if options.score_prefix and len(known) + len(others) > 1:
        return [column for column in unused if column in {*known, *others}]
    if len(known) + len(others) == 1 and not (known and options.multi_label):
        raise _one_column(table, [*known, *others][0])
    if not known and not target.labels:
        known, others = _like_scores(table, target, others), []
    if not known:
        raise InputError(
            f"{table.source}: no column ({listing(table.columns)}) is named after a label of the "
            f"reference ({listing(target.labels, 5)}), so no label can be checked: name a column of "
            "scores after each label, or pass --score-prefix, or --score-column for a binary decision"
        )
    extra = _further_labels(table, target, known, others)
    if len(known) + len(extra) == 1 and not options.multi_label:
        raise _one_column(table, known[0])
    chosen = {*known, *extra}
    if extra and target.labels:
        table.note(f"{table.source}: read {listing(extra, 4)} as labels, although the reference lacks them")
    if not target.labels:
        table.note(f"{table.source}: read the columns {listing(known + extra, 4)} as the labels")
    if passed := [column for column in unused if column not in chosen]:
        table.note(f"{table.source}: did not use the columns {listing(passed, 4)}")
    return [column for column in unused if column in chosen]


def _one_column(table: Table, column: str) -> InputError:
    return InputError(
        f"{table.source}: has only one column of scores: for a yes or no, pass --score-column "
        f"{quoted(column)} and --positive LABEL; for a price or the like, pass --continuous; or else add a "
        "column for each label"
    )


def _refuse_stray_text(table: Table, target: Target, unused: Sequence[str], scored: Sequence[str]) -> None:
    """One `n/a` among a label's scores must not pass its column off as text, and so drop the label."""
    sound = set(scored)
    texts = [c for c in unused if c not in sound and cells.is_text(table.arrow.column(c).type)]
    spoilt = [c for c in texts if cells.matches(table.text(c), _FRACTION).mean() > 0.5]
    if spoilt and scored and not target.options.multi_label:
        values = read_score_columns(table, _like_scores(table, target, scored))
        if values.shape[1] > 1 and kinds.is_probability(values).all() and kinds.sums_to_one(values).all():
            return
    for column in spoilt:
        try:
            table.numbers(column, empty=0)
        except InputError as error:
            raise InputError(f"{error}; if these are no scores, pass --ignore {quoted(column)}") from None


def _like_scores(table: Table, target: Target, numeric: Sequence[str]) -> list[str]:
    if not numeric:
        raise InputError(
            f"{table.source}: no column ({listing(table.columns)}) holds scores: name one after each label"
        )
    values = table.stacked(numeric, empty=0)
    # Ages and counts are whole numbers, and scores are not.
    fractional = (values != np.floor(values)).any(axis=0)
    inside = kinds.is_probability(values).all(axis=0)
    fits = fractional | ~fractional.any()
    if not target.options.multi_label:
        summing = (some for some in (inside, inside & fractional) if kinds.sums_to_one(values[:, some]).all())
        fits = next(summing, fits)
    return [numeric[i] for i in np.flatnonzero(fits).tolist()]


def _further_labels(table: Table, target: Target, known: Sequence[str], others: Sequence[str]) -> list[str]:
    """Those numeric columns that look like the scores of a label that the reference lacks."""
    if not others:
        return []
    scores = read_score_columns(table, known)
    rest = table.stacked(others, empty=np.nan)
    gaps = np.isnan(rest)
    if target.options.score_kind == kinds.LOGIT or not kinds.is_probability(scores).all():
        # Ages and counts are whole numbers, and scores are not.
        whole = ((rest == np.floor(rest)) & np.isfinite(rest) | gaps).all(axis=0)
        fits = ~whole | (scores == np.floor(scores)).all()
    else:
        fits = (kinds.is_probability(rest) | gaps).all(axis=0)
        alone = not target.options.multi_label and kinds.sums_to_one(scores).all()
        if alone and not kinds.sums_to_one(np.hstack([scores, rest[:, fits]])).all():
            return []
    return [column for column, fit in zip(others, fits, strict=True) if fit]


def _binary_columns(table: Table, target: Target, unused: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The column of the positive label, after that of the negative if both are named after their labels."""
    options = target.options
    if options.score_column is not None:
        return [table.require(options.score_column, "--score-column")]
    names = _unprefixed(unused, options)
    negative, positive = lookup(labels, names, fold=not options.case_sensitive).tolist()
    if positive >= 0:
        return [unused[i] for i in (negative, positive) if i >= 0]
    # A rule knows its positive label, and its user need not repeat the column.
    numeric = [column for column in unused if table.is_numeric(column)]
    if not target.strict or len(numeric) != 1:
        raise InputError(f"{table.source}: name the column of binary scores with --score-column")
    return numeric


def _binary_labels(table: Table, target: Target, true_labels: Sequence[str]) -> tuple[tuple[str, ...], str]:
    """(negative, positive), so that a tie is a no."""
    # A -1 that is still among the true labels is the class beside 1.
    labels = target.labels or tuple(x for x in true_labels if x == "-1" or not looks_missing(x))
    positive = target.options.positive
    whose = "the reference" if target.labels else "the true labels"
    if len(labels) > 2:
        raise InputError(
            f"{table.source}: --score-column is for two labels, and {whose} "
            f"{'has' if target.labels else 'are'} {listing(labels, 5)}: give a column of scores for each"
        )
    if positive is None:
        pair = next((pair for pair in _PAIRS if sorted(map(key, labels)) == sorted(pair)), None)
        if pair is None:
            raise InputError(
                f"{table.source}: say with --positive which label the scores are for: "
                + (listing(labels) if labels else "any name will do, such as yes")
                + ". For a price or another number that is used as it is, pass --continuous"
            )
        positive = pair[1]
        table.note(
            f"{table.source}: the scores are taken to be for {positive!r}; if they are not, pass --positive"
        )
    if not target.labels and len(labels) < 2 and lookup([positive], labels)[0] < 0:
        labels = (*labels, positive)
    if (i := int(lookup([positive], labels)[0])) < 0:
        raise InputError(
            f"--positive {quoted(positive)} is not in {whose}, so no label can be checked: name "
            f"one of {listing(labels)}"
        )
    return (labels[1 - i] if len(labels) == 2 else _opposite(labels[i]), labels[i]), labels[i]


def _opposite(label: str) -> str:
    for pair in _PAIRS:
        if key(label) in pair:
            other = pair[1 - pair.index(key(label))]
            return other.upper() if label.isupper() else other.title() if label.istitle() else other
    return f"not {label}"
