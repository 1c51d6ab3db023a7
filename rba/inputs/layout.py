"""What the first rows of a split of scores settle for all the others: the columns, and the scale."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rba.core import limits
from rba.core.arrays import Floats, Ints
from rba.core.decisions import NONE, Truth
from rba.core.errors import InputError
from rba.core.names import Names, listing, lookup, quoted, spell
from rba.files.cells import SEPARATOR
from rba.inputs import kinds, roles
from rba.inputs.corpus import Part
from rba.inputs.groups import PREFIX, known_groups, membership_of
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions
from rba.inputs.roles import TruthColumns, WeightColumns
from rba.inputs.table import Table
from rba.structures import Choice, MultiLabel

SAMPLE_ROWS = 10_000
"""The rows that settle the columns and the kind of score. The others are held to that."""


@dataclass(frozen=True)
class Target:
    """The names that scores are read against. `strict` refuses other labels than these.

    Without `labels`, the scores say what they are.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    options: ReadOptions
    strict: bool = False

    def match(self, given: Sequence[object], table: Table) -> tuple[str, ...]:
        """A file's labels in its own order, spelled as here."""
        limits.check_cells(len(given), len(self.groups), table.source)
        fold = not self.options.case_sensitive
        places = lookup(given, self.labels, fold=fold).tolist()
        names = tuple(
            self.labels[i] if i >= 0 else spell(name) for name, i in zip(given, places, strict=True)
        )
        first: dict[str, object] = {}
        for name, spelling in zip(names, given, strict=True):
            if not name:
                raise InputError(f"{table.source}: a label has no name: name it")
            if name in first:
                raise InputError(
                    f"{table.source}: {listing([first[name], spelling])} are one label: keep one, or pass "
                    "--case-sensitive if they differ in case on purpose"
                )
            first[name] = spelling
        if self.strict and min(places, default=0) < 0:
            raise self.unknown_label(table.source, names[places.index(-1)])
        return names

    def unknown_label(self, where: str, label: str) -> InputError:
        return InputError(
            f"{where}: the label {quoted(label)} is not among the known ones ({listing(self.labels)}): "
            "remove it, or calibrate again with it"
        )


class Layout(ABC):
    """Reads each batch or shard of a split to the same labels and groups, on one scale.

    The first `read` settles the scale. A layout pickles, and holds no data.
    """

    target: Target
    labels: tuple[str, ...]
    weight: WeightColumns
    scale: Scale | None = None
    model: str | None = None
    """The fingerprint of the model, if the scores name one."""

    @abstractmethod
    def read(self, table: Table) -> Part: ...

    def refuse_options(self, source: str, what: str, *names: str) -> None:
        """Refuse those of these options that were given, since scores of this form cannot follow them."""
        options = self.target.options
        for name in names:
            given = (
                options.score_kind in (kinds.POINTS, kinds.DECISION)
                if name == "score_kind"
                else getattr(options, name)
            )
            if given is not None and given is not False and given not in ({}, ()):
                flag = "--" + name.replace("_", "-") + f" {options.score_kind}" * (name == "score_kind")
                raise InputError(f"{source}: holds {what}, to which {flag} does not apply: leave it out")

    def note_scale(self, table: Table, scale: Scale, *, assumed: bool) -> None:
        independent = scale.multi_label or scale.positive is not None
        what = {
            kinds.PROBABILITY: "probabilities",
            kinds.LOGIT: "logits" if independent else "log-scores (logits)",
            kinds.DECISION: "hard decisions, since they are 0 or 1, so the ones to change are drawn by lot",
        }.get(scale.score_kind)
        if scale.points is not None:
            side = "below" if scale.lower_is_better else "above"
            what = f"points, with {quoted(scale.positive)} for a score {side} {scale.points[0]:g}"
        assumption = ", which was assumed; if they are not, pass --score-kind" * (
            assumed and scale.score_kind != kinds.DECISION
        )
        table.note(f"{table.source}: scores read as {what}{assumption}")


@dataclass(frozen=True, eq=False)
class ItemFacts:
    """What a table says about each item besides its scores. The target's groups come first in `group`."""

    group: Names
    truth: Truth | None
    weights: Floats | None
    membership: Floats | None


@dataclass(frozen=True)
class ItemColumns:
    """Where those facts stand. `chances` are the columns of P(group), by the number of the group.

    When decisions are blind, a given group is only the `truth`.
    """

    group: tuple[str, ...]
    truth: TruthColumns
    weight: WeightColumns
    chances: dict[int, str]

    @classmethod
    def find(cls, table: Table, target: Target, *, candidates: bool = False) -> ItemColumns:
        """Candidates bring columns of their own, so there a label is no truth, and no name is guessed."""
        options = target.options
        truth = TruthColumns.find(table, options, () if candidates else (options.label, "label", "labels"))
        group = roles.given_group_columns(table, options)
        named = [table.find(name) for name in (options.score_column, options.id, "id") if name]
        named += [*group, *truth.columns]
        if prefix := options.score_prefix:
            named += [column for column in table.columns if column.startswith(prefix)]
        count_is_label = lookup(["count"], (*target.labels, *target.groups))[0] >= 0
        weight = WeightColumns.find(table, options, named, usual=not (candidates or count_is_label))
        weight.describe(table, options)
        guessed = options.blind or not (candidates or (options.within and group))
        chances = chance_columns(table, target, [*named, *weight.columns]) if guessed else {}
        if options.within and (options.blind or (chances and not group)):
            raise InputError(
                f"{table.source}: --within needs each item's group, and cannot be combined with --blind or "
                "with group probabilities: give a group column, or leave out --within"
            )
        if not options.blind:
            return cls(
                group or (() if chances else roles.group_columns(table, options)), truth, weight, chances
            )
        if not chances:
            raise InputError(
                f"{table.source}: --blind needs each item's group probabilities: add a column named after "
                f"each of {listing(target.groups)}"
            )
        table.note(
            f"{table.source}: decisions see the group only as P(group) in {listing(chances.values(), 4)}"
        )
        return cls((), replace(truth, groups=truth.groups or group), weight, chances)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.group, *self.truth.columns, *self.weight.columns, *self.chances.values())

    def read(self, table: Table, target: Target, labels: Sequence[str], *, scored: bool = True) -> ItemFacts:
        options = target.options
        group = Names(target.groups, np.full(len(table), NONE, dtype=np.int32))
        if self.group:
            group = known_groups(table, self.group, options, target.groups)
        truth = self.truth.read(table, options, labels, group.values, scored=scored, trained=target.labels)
        membership = read_chances(table, self.chances, target.groups) if options.blind else None
        return ItemFacts(group, truth, self.weight.read(table), membership)


def chance_columns(table: Table, target: Target, taken: Collection[str | None]) -> dict[int, str]:
    """The columns of group probabilities, by group: `woman`, or `group_woman` if a label is so named."""
    groups, free = target.groups, [column for column in table.columns if column not in taken]
    places = lookup(free, groups).tolist()
    is_label = lookup(groups, target.labels) >= 0
    bare = {g: column for g, column in zip(places, free, strict=True) if g >= 0 and not is_label[g]}
    if bare and not target.labels and _could_be_labels(table, target.options, list(bare.values()), free):
        bare = {}
    found = {g: table.find(PREFIX + group) or bare.get(g) for g, group in enumerate(groups)}
    return {g: column for g, column in found.items() if column in free and column is not None}


def _could_be_labels(table: Table, options: ReadOptions, columns: Sequence[str], free: Sequence[str]) -> bool:
    """Without a reference, columns `0` and `1` beside the groups 0 and 1 may well be the scores."""
    if options.binary:
        return options.score_column is None and lookup([options.positive], columns)[0] >= 0
    if not any(table.is_numeric(column) for column in free if column not in columns):
        return True
    values = np.column_stack([table.numbers(column, empty=0) for column in columns])
    return not options.blind and not (kinds.sums_to_one(values) | ~values.any(axis=1)).all()


def read_chances(table: Table, columns: Mapping[int, str], groups: Sequence[str]) -> Floats:
    """P(group) as `[rows, groups]`, from the `chance_columns`."""
    given = np.column_stack([table.numbers(column, empty=np.nan) for column in columns.values()])
    membership = membership_of(given, [groups[g] for g in columns], groups, table.where)
    if empty := int((~membership.any(axis=1)).sum()):
        table.count(
            f"{table.source}: the group probabilities are empty in", empty, "of items, which have no group"
        )
    return membership


def read_score_columns(table: Table, columns: Sequence[str]) -> Floats:
    """Raw scores as `[rows, columns]`, finite or -inf."""
    values = np.empty((len(columns), len(table)))
    for i, column in enumerate(columns):
        values[i] = table.numbers(column, empty=np.nan)
    values = np.ascontiguousarray(values.T)
    kinds.check_finite(values, lambda row, i, cause: table.error(row, columns[i], cause))
    return values


def check_joinable(labels: Sequence[str], source: str) -> None:
    """Refuse now what `predictions.csv` could not hold after the long work."""
    for label in labels:
        if SEPARATOR in label:
            raise InputError(
                f"{source}: the label {quoted(label)} contains {SEPARATOR!r}, which joins the labels of a "
                "set: rename it"
            )


def spread_rows(count: int) -> slice:
    """A sample from all over a table, which may be sorted."""
    return slice(None, None, -(-count // (2 * SAMPLE_ROWS)) | 1)


def refuse_reversed(part: Part, scale: Scale, source: str) -> None:
    """Refuse scores that clearly run against the true labels, as those of the wrong column do."""
    structure, truth = part.structure, part.truth
    if truth is None or not truth.has_labels or not isinstance(structure, Choice | MultiLabel):
        return
    scores = structure.scores if isinstance(structure, Choice) else structure.label_scores
    rows, labels = spread_rows(len(scores)), structure.labels
    weights = np.ones(len(scores[rows])) if part.weights is None else part.weights[rows]
    trust = "; if the model really is that bad, pass --trust-scores"
    turn = "leave out --lower-is-better" if scale.lower_is_better else "pass --lower-is-better"
    if isinstance(structure, MultiLabel):
        (row, label), some = truth.decisions.pairs(), min(len(labels), 10)
        on = np.zeros((len(scores), some + 1), bool)
        on[row, np.minimum(label, some)] = True
        if scores.ndim == 2 and all(
            kinds.runs_against(scores[rows, i], on[rows, i], weights) for i in range(some)
        ):
            raise InputError(
                f"{source}: the scores run against the true labels, and look like those of each label being "
                f"off: give the other columns, or {turn}{trust}"
            )
        return
    if truth.decisions.multi_label:
        return
    true = truth.decisions.label[rows]
    known = (true >= 0) & (true < len(labels))
    scores, true, weights = scores[rows][known], true[known], weights[known]
    scores = scores.max(axis=2) if scores.ndim == 3 else scores
    if len(labels) == 2 and kinds.runs_against(scores[:, 1] - scores[:, 0], true == 1, weights):
        right = f"{np.average(scores.argmax(axis=1) != true, weights=weights):.1%}"
        way_out = (
            "swap the labels of the two columns"
            if scale.positive is None
            else f"give the other column, or {turn}"
        )
        raise InputError(
            f"{source}: the scores for {quoted(labels[1])} run against the true labels, and look like those "
            f"of the label {quoted(labels[0])} ({right} right when read so): {way_out}{trust}"
        )
    if len(labels) > 2 and (pair := _misnamed(scores.argmax(axis=1), true)):
        raise InputError(
            f"{source}: the scores for {quoted(labels[pair[0]])} look like those of the label "
            f"{quoted(labels[pair[1]])}, which most of the items that they win truly have: check the order "
            f"of the labels{trust}"
        )


def _misnamed(predicted: Ints, true: Ints) -> tuple[int, int] | None:
    """A label that mostly wins the items of another, where both hardly ever win their own."""
    won, right = np.bincount(predicted), np.bincount(predicted, predicted == true)
    lost = np.flatnonzero((won >= 20) & (right < 0.1 * won)).tolist()
    for label in lost:
        found = np.bincount(true[predicted == label])
        if found.argmax() in lost and found.max() > 0.6 * won[label]:
            return label, int(found.argmax())
    return None
