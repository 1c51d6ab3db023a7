"""Find the columns of a table that hold ids, groups, labels, weights and the truth, and read them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rba.core import limits
from rba.core.arrays import Floats, Ints
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.names import Names, column_key, listing, lookup, quoted, split_intersection, unify
from rba.core.reference import Reference
from rba.files.cells import SEPARATOR
from rba.inputs import kinds
from rba.inputs.groups import PREFIX, blank_reference, known_groups, looks_missing, read_groups, with_groups
from rba.inputs.options import ReadOptions
from rba.inputs.table import Table

LARGEST_WEIGHT = 1e15

_MARKER = re.compile(r"-[1-9][0-9]*")


def id_column(table: Table, options: ReadOptions) -> str | None:
    """The id column, which the table's messages then cite."""
    usual = table.find("id")
    if options.id is not None:
        # The predictions that we write call it `id` whatever it was called before.
        usual = table.find(options.id) or usual or table.require(options.id, "--id")
    table.id_column = usual
    return usual


def group_columns(table: Table, options: ReadOptions, *, fall_back: bool = True) -> tuple[str, ...]:
    """The columns that `--group` names, and then those of `--within`.

    With `fall_back`, `group` will do for a table that has none of them, as our own predictions have it. That
    is safe beside a reference, since other groups than its own are refused.
    """
    usual = table.find("group") if fall_back else None
    if usual and options.within and _names_strata(table, usual, options):
        return (usual,)
    named = [usual] if usual and not any(map(table.find, options.group)) else options.group or ["group"]
    return (*(table.require(name, "--group") for name in named), *_stratum_columns(table, options))


def _stratum_columns(table: Table, options: ReadOptions) -> tuple[str, ...]:
    return tuple(table.require(name, "--within") for name in options.within)


def _names_strata(table: Table, column: str, options: ReadOptions) -> bool:
    """Whether each group in the column ends with its stratum already."""
    names, parts = table.head(1000).names(column).values, max(len(options.group), 1) + len(options.within)
    return bool(names) and all(len(split_intersection(name)) == parts for name in names)


def attribute_names(columns: Sequence[str], options: ReadOptions) -> tuple[str, ...]:
    """What the reference calls these group columns: the strata as the user spelled them."""
    if not options.within:
        return tuple(columns)
    return (*(columns[: -len(options.within)] or options.group or ["group"]), *options.within)


def given_group_columns(table: Table, options: ReadOptions) -> tuple[str, ...]:
    """As `group_columns`, or none for a table without any."""
    return group_columns(table, options) if any(map(table.find, (*options.group, "group"))) else ()


def true_group_columns(table: Table, options: ReadOptions) -> tuple[str, ...]:
    """As `given_group_columns`, for the true groups."""
    found = [table.require(name, "--true-group") for name in options.true_group]
    own = list(filter(None, (table.find(f"true_{name}") for name in options.group)))
    usual = table.find("true_group")
    found = found or (own if own and len(own) == len(options.group) else [usual] if usual else [])
    return (*found, *_stratum_columns(table, options)) if found else ()


def prefixed_groups(table: Table, taken: Collection[str]) -> list[str]:
    """The groups that columns of probabilities such as `group_woman` name."""
    head = table.head(1000)
    return [
        column[len(PREFIX) :]
        for column in table.columns
        if column_key(column).startswith(PREFIX)
        and column not in taken
        and head.is_numeric(column)
        and kinds.is_probability(head.numbers(column, empty=0)).all()
    ]


def needs_survey(reference: Reference | None, options: ReadOptions) -> bool:
    """Whether the items may have groups that the reference does not list."""
    partial = options.partial_groups and len(options.group) > 1
    return reference is None or options.each_group or bool(options.within) or partial


def surveyed_columns(options: ReadOptions) -> list[str]:
    """All that `survey` looks at in a table after the first."""
    true = [*options.true_group, *(f"true_{name}" for name in options.group), "true_group"]
    return [*options.group, *options.within, *true, "group", "groups", "lengths"]


def survey(
    tables: Iterable[Table], reference: Reference | None, options: ReadOptions, source: str
) -> Reference:
    """A blank reference of the tables' groups, or `reference` with the intersections that it lacks."""
    groups = () if reference is None else reference.groups
    columns: tuple[str, ...] = ()
    for i, table in enumerate(tables):
        listed, table = table.listed_groups(), table.by_token()
        given, true = given_group_columns(table, options), true_group_columns(table, options)
        if not i:
            columns = attribute_names(given or options.group or true, options)
            if options.blind or not given:
                listed += prefixed_groups(table, (*given, *true))
            if not (groups or listed or given or true):
                _refuse_no_groups(table, options)
        if reference is None:
            groups = unify(listed, np.arange(len(listed)), groups)[0].values
        read = read_groups if reference is None else known_groups
        for names in filter(None, [true or given] if options.blind else [given, true]):
            groups = read(table, names, options, groups).values
    return blank_reference(groups, columns, source) if reference is None else with_groups(reference, groups)


def _refuse_no_groups(table: Table, options: ReadOptions) -> None:
    if options.blind:
        raise InputError(
            f"{table.source}: nothing says what the groups are: name the columns of their probabilities "
            "group_NAME, or give the true group with --group"
        )
    group_columns(table, options)


def label_column(table: Table, name: str | None, option: str = "--label") -> str:
    if name is not None:
        return table.require(name, option)
    found = [column for column in map(table.find, ("label", "labels")) if column]
    if len(found) > 1:
        raise InputError(f"{table.source}: has both {listing(found)}: name the right one with {option}")
    return found[0] if found else table.require("label", option)


def holds_sets(table: Table, column: str, options: ReadOptions) -> bool:
    return (
        options.multi_label or table.is_list(column) or column in map(table.find, ("labels", "true_labels"))
    )


def read_labels(
    table: Table,
    column: str,
    options: ReadOptions,
    labels: Sequence[str],
    groups: Sequence[str],
    group: Ints,
) -> Decisions:
    """The column's labels beside the given groups. `labels` come first, and any others after them."""
    fold, row = not options.case_sensitive, None
    # A label of the model is no marker.
    missing = [text for text in options.missing if lookup([text], labels)[0] < 0]
    table = table.blanked(column, missing)
    if holds_sets(table, column, options):
        names, row = table.name_sets(column, labels, fold=fold)
    else:
        names = table.names(column, labels, fold=fold)
        if joined := next((name for name in names.values[len(labels) :] if SEPARATOR in name), None):
            table.note(f"{table.source}: {quoted(joined)} is read as one label; --multi-label would split it")
    limits.check_cells(len(names.values), len(groups), table.source)
    return Decisions(names.values, tuple(groups), names.codes, group, row)


def label_names(table: Table, column: str, options: ReadOptions) -> tuple[str, ...]:
    """The labels that occur in a column."""
    return read_labels(table, column, options, (), (), np.full(len(table), NONE)).labels


def markers_among(labels: Sequence[str], known: Collection[str | None]) -> list[str]:
    """The true labels that mean "no label": negative whole numbers that are not `known` as labels.

    Beside 1 alone, -1 is the other class.
    """
    found = [label for label in labels if _MARKER.fullmatch(label) and label not in known]
    others = {*labels, *filter(None, known)} - set(found)
    return [label for label in found if label != "-1" or others != {"1"}]


def numbered_labels(given: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Where the `given` labels are class numbers, as in a training loop, the label that each stands for."""
    numbers = {str(i): label for i, label in enumerate(labels)}
    given = [name for name in given if not _MARKER.fullmatch(name)]
    return numbers if set(given) <= set(numbers) and not set(given) <= set(labels) else {}


@dataclass(frozen=True)
class TruthColumns:
    """The columns of the true labels and the true groups. Either may be absent."""

    label: str | None
    groups: tuple[str, ...]

    @classmethod
    def find(cls, table: Table, options: ReadOptions, also: Sequence[str | None] = ()) -> TruthColumns:
        """`also` are further names under which true labels may stand."""
        if options.true_label is not None:
            label: str | None = table.require(options.true_label, "--true-label")
        else:
            found = (table.find(name) for name in ("true_label", "true_labels", *also) if name)
            label = next(filter(None, found), None)
        return cls(label, true_group_columns(table, options))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.groups if self.label is None else (self.label, *self.groups)

    def read(
        self,
        table: Table,
        options: ReadOptions,
        labels: Sequence[str],
        groups: Sequence[str],
        *,
        scored: bool = True,
        trained: Sequence[str] = (),
    ) -> Truth | None:
        """The truth, or None for a table without any.

        `scored` says that `labels` are all that the model has, and not just those that it was seen to give.
        `trained` are the labels of the reference.
        """
        if not self.columns:
            return None
        nothing: Ints = np.full(len(table), NONE, dtype=np.int32)
        group = Names(tuple(groups), nothing)
        if self.groups:
            group = known_groups(table, self.groups, options, groups)
        if self.label is None:
            return Truth(Decisions(tuple(labels), group.values, nothing, group.codes), False, True)
        truth = read_labels(table, self.label, options, labels, group.values, group.codes)
        if markers := markers_among(truth.labels[len(labels) :], {*labels, *trained}):
            marked = int(np.isin(truth.label, lookup(markers, truth.labels)).sum())
            subject = f"{table.source}, column {quoted(self.label)}: a negative number marks"
            table.count(
                subject, marked, "as having no true label, so accuracy and error rates leave those out"
            )
            unmarked = replace(options, missing=(*options.missing, *markers))
            truth = read_labels(table, self.label, unmarked, labels, group.values, group.codes)
        given = truth.label[truth.label != NONE]
        if labels and len(given) and given.min() >= len(labels):
            table.note(
                f"{table.source}: no true label ({listing(truth.labels[len(labels) :], 3)}) is among the "
                f"model's ({listing(labels, 3)}), so every prediction counts as wrong"
            )
        else:
            _doubt_unknown(table, self.label, truth, len(labels), scored)
        return Truth(truth, True, bool(self.groups))


def _doubt_unknown(table: Table, column: str, truth: Decisions, known: int, scored: bool) -> None:
    """Warn of the first few true labels that the model lacks, markers for a missing value first."""
    unknown = sorted(truth.labels[known:], key=looks_missing, reverse=True)
    for name in unknown[:3]:
        if scored or looks_missing(name):
            (row, label), rows = truth.pairs(), np.zeros(len(table), dtype=bool)
            rows[row[label == truth.labels.index(name)]] = True
            cause = "is not one of the model's labels, so those items count as errors"
            table.doubt(column, name, rows, cause, "unknown_truth")


@dataclass(frozen=True)
class WeightColumns:
    """A row stands for `count` items, each of which has the `weight`. Either may be absent."""

    count: str | None = None
    weight: str | None = None

    @classmethod
    def find(
        cls, table: Table, options: ReadOptions, taken: Collection[str | None] = (), *, usual: bool = True
    ) -> WeightColumns:
        """With `usual`, a column called `count` needs no naming, unless it is `taken` for something else."""
        weight = None if options.weight is None else table.require(options.weight, "--weight")
        count = table.find(options.count) if options.count else None
        if count is None and usual and (found := table.find("count")) not in (*taken, weight):
            count = found
        return cls(None if count == weight else count, weight)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for column in (self.count, self.weight) if column)

    def describe(self, table: Table, options: ReadOptions) -> None:
        """Note what the user did not ask for, or asked for in vain."""
        if self.count and self.count != table.find(options.count or ""):
            table.note(
                f"{table.source}: each row counts as many items as its column {quoted(self.count)} says"
            )
        elif options.count and not table.find(options.count):
            table.note(f"{table.source}: has no column {options.count!r}, so each row counts once")

    def read(self, table: Table) -> Floats | None:
        counts = None if self.count is None else table.counts(self.count)
        if self.weight is None:
            return counts
        weights = table.numbers(self.weight)
        bad = (weights < 0) | (weights > LARGEST_WEIGHT)
        table.refuse(bad, self.weight, "is not a weight: give a number from 0 to 1e15")
        return weights if counts is None else np.multiply(weights, counts)


def no_weight(source: object) -> InputError:
    return InputError(f"{source}: every weight is 0, so no item counts: give some a weight above 0")
