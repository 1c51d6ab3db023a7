"""The layout of a split of scores: what its first rows settle for all the others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rba.core import limits
from rba.core.arrays import Floats
from rba.core.decisions import NONE, Truth
from rba.core.errors import InputError
from rba.core.names import Names, listing, lookup, quoted, respelled
from rba.files.cells import SEPARATOR
from rba.inputs import kinds, roles
from rba.inputs.corpus import Part
from rba.inputs.groups import PREFIX, known_groups, membership_of
from rba.inputs.kinds import Scale
from rba.inputs.options import ReadOptions
from rba.inputs.roles import TruthColumns, WeightColumns
from rba.inputs.table import Table

EXCLUSIVE = "the scores of labels that exclude each other"


@dataclass(frozen=True)
class Target:
    """The names that scores are read against. Another group is refused, and with `strict` another label.

    Without `labels`, the scores say what they are.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    options: ReadOptions = field(default_factory=ReadOptions)
    strict: bool = False

    def match(self, given: Sequence[object], table: Table) -> tuple[str, ...]:
        """A file's labels in its own order, spelled as here."""
        limits.check_cells(len(given), len(self.groups), table.source)
        names = respelled(given, self.labels, fold=not self.options.case_sensitive)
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
        if self.strict and (new := set(names) - set(self.labels)):
            raise self.unknown_label(table.source, min(new, key=names.index))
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
        for name in names:
            given, flag = getattr(self.target.options, name), "--" + name.replace("_", "-")
            if name == "score_kind":
                given, flag = given in (kinds.POINTS, kinds.DECISION), f"{flag} {given}"
            if given is not None and given is not False and given not in ({}, ()):
                raise InputError(f"{source}: holds {what}, to which {flag} does not apply: leave it out")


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
            group = group if chances else roles.group_columns(table, options)
            return cls(group, truth, weight, chances)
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
    values = table.stacked(columns, empty=0)
    return not options.blind and not (kinds.sums_to_one(values) | ~values.any(axis=1)).all()


def read_chances(table: Table, columns: Mapping[int, str], groups: Sequence[str]) -> Floats:
    """P(group) as `[rows, groups]`, from the `chance_columns`."""
    given = table.stacked(columns.values(), empty=np.nan)
    membership = membership_of(given, [groups[g] for g in columns], groups, table.where)
    if empty := int((~membership.any(axis=1)).sum()):
        subject = f"{table.source}: the group probabilities are empty in"
        table.count(subject, empty, "of items, which have no group")
    return membership


def read_score_columns(table: Table, columns: Sequence[str]) -> Floats:
    """Raw scores as `[rows, columns]`, finite or -inf."""
    values = table.stacked(columns, empty=np.nan)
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
