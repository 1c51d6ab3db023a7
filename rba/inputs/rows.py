"""Files that hold labels and no scores: references, predictions, and lists of labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from rba.core import limits, segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.cautions import Doubt
from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions, Truth
from rba.core.errors import InputError
from rba.core.names import column_key, key, listing, lookup, order, quoted, respelled, spell
from rba.core.reference import Reference, exact
from rba.files import cells
from rba.files.jsonfile import read_json
from rba.files.packing import first_bytes, format_of, text_blocks
from rba.inputs import roles
from rba.inputs.groups import attributes_of, known_groups, read_groups
from rba.inputs.ids import SeenIds
from rba.inputs.layout import Target, chance_columns, read_chances
from rba.inputs.options import ReadOptions
from rba.inputs.reader import TableSource, read_batches, read_table
from rba.inputs.roles import WeightColumns, needs_survey, no_weight, survey
from rba.inputs.table import Table

_DEFAULTS = ReadOptions()
_TOTAL = {"total", "totals", "subtotal", "subtotals", "sub-total", "grand total"}
_MAYBE_TOTAL = {"all", "overall", "sum"}
_PREDICTION_NAMES = ("prediction", "predicted", "predicted_label", "pred", "y_pred")


@dataclass(frozen=True, eq=False)
class PredictionRows:
    """Some rows of a file. A row stands for `weights[row]` items, or with `shares` for that share."""

    decisions: Decisions
    truth: Truth | None = None
    weights: Array | None = None
    shares: bool = False

    def counts(self) -> Counts:
        rows, weights = self.decisions, self.weights
        if weights is None:
            return rows.counts()
        row, label = rows.pairs()
        # Position -1, for no group, lands in the extra column.
        table = np.zeros((len(rows.labels), len(rows.groups) + 1), weights.dtype)
        items = np.zeros(len(rows.groups) + 1, weights.dtype)
        np.add.at(table, (label, rows.group[row]), weights[row])
        np.add.at(items, rows.group, weights)
        return Counts(rows.labels, rows.groups, table[:, :-1], items[:-1], items[-1].item())


def read_reference(
    source: TableSource, options: ReadOptions = _DEFAULTS, notes: list[str] | None = None
) -> Reference:
    """The training data's shares. Labels and groups come sorted, whatever the order of the rows."""
    total = Counts((), (), np.zeros((0, 0), np.int64))
    shares: dict[tuple[int, int], Fraction] = {}
    seen: SeenIds | None = SeenIds()
    totals = Totals()
    for table in read_batches(source, header=options.header, name="reference", expect=options.expect):
        table = table.without(options.ignore)
        columns = roles.group_columns(table, options, fall_back=False)
        label = roles.label_column(table, options.label)
        if options.tokens and roles.holds_sets(table, label, options):
            table = _by_tag(table, label, columns)
        group = read_groups(table, columns, options, total.groups)
        decisions = roles.read_labels(table, label, options, total.labels, group.values, group.codes)
        rows = PredictionRows(decisions, None, *_weights(table, _if_there(table, options), (label, *columns)))
        _note_empty_labels(table, label, decisions)
        if rows.shares:
            _add_shares(shares, table, label, rows)
        elif rows.weights is None and seen and _note_repeated_id(table, options, seen):
            seen = None
        total += rows.counts()
        totals.add(table, (label, *columns), None if rows.shares else rows.weights)
    totals.check(table)
    _hand_over(table, notes)

    if rows.weights is not None and not shares and not (total.group_items.any() or total.ungrouped):
        raise no_weight(table.source)
    if not total.labels:
        raise InputError(
            f"{table.source}: column {quoted(label)} is empty, so no label can be checked: fill it in"
        )
    labels, groups = sorted(total.labels, key=order), sorted(total.groups, key=order)
    peopled = [name for name, items in zip(total.groups, total.group_items, strict=True) if items]
    if len(groups if shares else peopled) < 2:
        found = f"only the group {quoted(peopled[0])}" if peopled else "no group"
        raise InputError(
            f"{table.source}: has {found} in {listing(columns)}, so no label can be checked: a ratio needs "
            "two groups; add rows of another, or name another column with --group"
        )
    attributes = attributes_of(roles.attribute_names(columns, options), groups)
    if not shares:
        return Reference.from_counts(total.aligned(labels, groups), attributes)
    named = {(total.labels[i], total.groups[g]): share for (i, g), share in shares.items()}
    try:
        given = [[named.get((name, group), Fraction(0)) for group in groups] for name in labels]
        return Reference.from_shares(labels, groups, given, attributes)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None


def open_predictions(
    source: TableSource, reference: Reference | None, options: ReadOptions, notes: list[str]
) -> tuple[Reference, Iterator[PredictionRows]]:
    """A reference that has all the groups of the predictions, blank if none is given, and their batches."""
    options = options if reference is None else options.ordered_as(reference.attributes)
    if reference is None or needs_survey(reference, options):
        source = read_table(source, name="predictions", **options.hints)
        renamed = reference is None and options.group not in ((), ("group",))
        if renamed and roles.given_group_columns(source, options) == ("group",):
            source.note(f"{source.source}: has no column {listing(options.group)}, so 'group' is the group")
        reference = survey([source], reference, options, source.source)
    return reference, read_predictions(source, reference, options, notes)


def read_predictions(
    source: TableSource,
    reference: Reference,
    options: ReadOptions = _DEFAULTS,
    notes: list[str] | None = None,
) -> Iterator[PredictionRows]:
    """Batches over the reference's groups. Labels that it lacks follow its own, as they turn up."""
    labels, groups, seen = reference.labels, reference.groups, SeenIds()
    totals = Totals()
    any_group = any_weight = any_shared_label = False
    for table in read_batches(source, name="predictions", **options.hints):
        table = table.without(options.ignore)
        _refuse_score_options(table, options)
        ids, (columns, chances) = roles.id_column(table, options), _audited_groups(table, options, reference)
        label = predicted_column(table, options)
        group: Ints = np.full(len(table), NONE, np.int32)
        if not chances:
            names = known_groups(table, columns, options, groups)
            groups, group = names.values, names.codes
        decisions = roles.read_labels(table, label, options, labels, groups, group)
        beside = [name for name in (options.label, "label", "labels") if name and table.find(name) != label]
        truth = roles.TruthColumns.find(table, options, beside if options.prediction else ())
        weights, shares = _weights(table, options, (label, *columns))
        if ids is not None and (weights is None or options.weight):
            seen.require_new(table, ids, _first_tokens(table))
        _note_empty_labels(table, label, decisions)
        labels = decisions.labels
        any_weight |= weights is None or bool(weights.any())
        any_shared_label |= bool((decisions.pairs()[1] < len(reference.labels)).any())
        true = truth.read(table, options, labels, groups, scored=False)
        rows = PredictionRows(decisions, true, weights, shares)
        if chances:
            rows = _by_chance(rows, read_chances(table, chances, groups))
        else:
            totals.add(table, (label, *columns), None if shares else weights)
        any_group |= bool((rows.decisions.group != NONE).any())
        yield rows
    totals.check(table)
    _hand_over(table, notes)
    if not any_weight:
        raise no_weight(table.source)
    if not any_group:
        raise InputError(
            f"{table.source}: no row has a group in {listing(columns)}, so no label can be checked: fill it "
            "in, or name another column with --group"
        )
    if reference.labels and not any_shared_label and len(labels) > len(reference.labels):
        raise no_shared_label(table.source, labels[len(reference.labels) :], reference.labels)


def predicted_column(table: Table, options: ReadOptions) -> str:
    if options.prediction is not None:
        return table.require(options.prediction, "--prediction")
    # Auditing the truth in place of the predictions would pass any model.
    rival = next(filter(None, map(table.find, _PREDICTION_NAMES)), None)
    chosen = rival == table.find(options.label or "") or table.find("candidate")
    if rival and not chosen and not _holds_fractions(table, rival):
        raise InputError(
            f"{table.source}: has the column {quoted(rival)}: say with --prediction which column holds the "
            "predicted labels"
        )
    # The predictions that we write call it `label` whatever the reference calls it.
    usual = table.find("label") or table.find("labels")
    named = options.label is not None and (table.find(options.label) or not usual)
    return roles.label_column(table, options.label if named else None, "--prediction")


def read_label_list(path: Path | str, known: Sequence[str] = ()) -> tuple[str, ...]:
    """A label a line, a JSON list, a table with a `label` column, or `a,b` in place of a file.

    `known` labels lend their spelling.
    """
    path = Path(path)
    given: Sequence[object]
    if "," in str(path) and not path.exists():
        given = str(path).split(",")
    elif path.suffix.lower() == ".json":
        given = read_json(path)
        if not isinstance(given, list) or any(isinstance(name, list | dict) for name in given):
            raise InputError(f'{path}: is not a list of labels: write it as ["cooking", "driving"]')
    elif format_of(path) in ("parquet", "arrow", "zip", "workbook") or first_bytes(path).startswith(b"{"):
        given = read_table(path).names("label").values
    else:
        given = lines = _lines(path)
        if lines and lookup(lines[:1], known)[0] < 0:
            fields = column_key(lines[0].replace(";", ",").replace("\t", ",")).split(",")
            if "label" in [field.strip('_"') for field in fields]:
                given = read_table(path, expect=["label"]).names("label").values
    names = [name for name in map(spell, given) if name]
    if not names:
        raise InputError(f"{path}: is empty, so no label can be checked: write a label on each line")
    return tuple(dict.fromkeys(respelled(names, known)))


def _lines(path: Path) -> list[str]:
    lines: list[str] = []
    try:
        for block in text_blocks(path, []):
            lines += [line.decode() for line in block.splitlines() if line.strip()]
            limits.check_cells(len(lines), 1, str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}): check the path") from None
    return lines


def no_shared_label(source: str, labels: Sequence[str], known: Sequence[str]) -> InputError:
    return InputError(
        f"{source}: none of its labels ({listing(labels, 5)}) is in the reference ({listing(known, 5)}), so "
        "no label can be checked: use the same names in both"
    )


def _audited_groups(
    table: Table, options: ReadOptions, reference: Reference
) -> tuple[tuple[str, ...], dict[int, str]]:
    """The columns that give each row's group and, if they hold P(group), the number of each one's group.

    Blind decisions are counted by the true group where the table has it, and otherwise by P(group).
    """
    if not options.blind:
        return roles.group_columns(table, options), {}
    known = roles.true_group_columns(table, options) or roles.given_group_columns(table, options)
    chances = chance_columns(table, Target(("",), reference.groups, options), known)
    # The predictions that we write for a blind rule have a column `group` that is empty.
    if chances and (not known or (known == ("group",) and not table.names("group").values)):
        table.note(
            f"{table.source}: each row counts for the groups by its probabilities in "
            f"{listing(chances.values(), 4)}"
        )
        return tuple(chances.values()), chances
    return known or roles.group_columns(table, options), {}


def _refuse_score_options(table: Table, options: ReadOptions) -> None:
    """Options for scores may stay on the command line, unless they show that this table is of scores."""
    prefix, column = options.score_prefix, options.score_column
    scored = (column and table.find(column)) or (prefix and any(c.startswith(prefix) for c in table.columns))
    if scored and options.prediction is None and not table.find("candidate"):
        raise InputError(
            f"{table.source}: holds scores, but is read as predictions: pass it with --scores, or name its "
            "predicted labels with --prediction"
        )
    if options.decision_threshold is not None:
        table.note(f"{table.source}: holds decisions, which --decision-threshold does not change")


def _if_there(table: Table, options: ReadOptions) -> ReadOptions:
    """Training rows need not be weighted where the items are."""
    if options.weight is None or table.find(options.weight):
        return options
    table.note(f"{table.source}: has no column {options.weight!r}, so its rows are not weighted")
    return replace(options, weight=None)


def _weights(table: Table, options: ReadOptions, taken: Sequence[str]) -> tuple[Array | None, bool]:
    """The counts and weights, or the shares; and whether they are shares."""
    # Chosen candidates bring columns of their own, which may have any name.
    usual = not table.find("candidate")
    found = WeightColumns.find(table, options, taken, usual=usual)
    if options.count or len(table.columns) > len(taken) + 1:
        found.describe(table, options)
    if (values := found.read(table)) is not None:
        if values.sum() > 1e18:
            raise InputError(
                f"{table.source}: the counts in {listing(found.columns)} sum to over 1e18: scale them down"
            )
        return (values.astype(np.int64) if (values == np.floor(values)).all() else values), False
    share = table.find("share")
    if share is None or share in taken or not usual:
        return None, False
    values = table.numbers(share)
    table.refuse((values < 0) | (values > 1), share, "is not a share: give a fraction from 0 to 1")
    return values, True


def _add_shares(
    shares: dict[tuple[int, int], Fraction], table: Table, column: str, rows: PredictionRows
) -> None:
    assert rows.weights is not None
    decisions = rows.decisions
    named = np.bincount(decisions.pairs()[0], minlength=len(table)) == 1
    table.refuse(~named | (decisions.group == NONE), column, "needs one label and one group for its share")
    # A float32 0.7 was meant as 0.7.
    narrow = str(table.arrow.column(table.require("share")).type) == "float"
    values = rows.weights.astype(np.float32) if narrow else rows.weights
    for row, cell in enumerate(zip(decisions.label.tolist(), decisions.group.tolist(), strict=True)):
        if cell in shares:
            raise table.error(row, column, "has a second share for the same group: keep one")
        shares[cell] = exact(str(values[row]))


def _first_tokens(table: Table) -> Array | None:
    """Tagged sequences have a row a token, and so repeat their ids."""
    position = table.find("position")
    if position is None or not table.is_numeric(position):
        return None
    positions = table.numbers(position, empty=0)
    return np.flatnonzero(positions == positions.min())


def _holds_fractions(table: Table, column: str) -> bool:
    head = table.head(1000)
    values = head.numbers(column, empty=0) if head.is_numeric(column) else np.zeros(1)
    return bool((values != np.floor(values)).any())


def _note_empty_labels(table: Table, column: str, decisions: Decisions) -> None:
    if not decisions.multi_label and (decisions.label == NONE).any():
        table.note(f"{table.source}: rows with an empty {quoted(column)} count as items without a label")


def _note_repeated_id(table: Table, options: ReadOptions, seen: SeenIds) -> bool:
    """Training rows may repeat on purpose, as in oversampling."""
    column = table.find(options.id or "id")
    if column is None:
        return False
    try:
        seen.require_new(table, column, _first_tokens(table))
    except InputError:
        table.note(f"{table.source}: some ids are empty or duplicates, and each row counts all the same")
        return True
    return False


def _hand_over(table: Table, notes: list[str] | None) -> None:
    if notes is not None:
        notes.extend([note for note in table.notes if note not in notes])


def _by_tag(table: Table, label: str, groups: Sequence[str]) -> Table:
    """A row for each tag. A group is given for a sequence, or as a list for its tokens."""
    tags = table.lists(label)
    sizes = cells.list_sizes(tags)
    sequence = cells.from_numpy(np.repeat(np.arange(len(table)), sizes))
    columns = {label: tags.flatten()}
    for column in table.columns:
        if column in groups and table.is_list(column):
            lists = table.lists(column)
            uneven = cells.list_sizes(lists) != sizes
            table.refuse(uneven, column, "differs in length from its tags: give a group for each")
            columns[column] = lists.flatten()
        elif column not in (label, table.find("id")):
            columns[column] = table.arrow.column(column).take(sequence)
    return Table(cells.table_of(columns), table.source, notes=table.notes)


class Totals:
    """Finds the rows of totals in a table of counts, wherever they stand, by the items under each name."""

    def __init__(self) -> None:
        self._items: dict[str, Counter[str]] = {}

    def add(self, table: Table, columns: Sequence[str], counts: Array | None) -> None:
        for column in columns if counts is not None else ():
            if not table.is_list(column):
                names = table.names(column)
                items = np.bincount(names.codes + 1, counts, len(names.values) + 1)[1:]
                self._items.setdefault(column, Counter()).update(dict(zip(names.values, items, strict=True)))

    def check(self, table: Table) -> None:
        """Refuse a name whose items are those of all the others, and warn of one that only sounds so."""
        for column, items in self._items.items():
            words = {name: key(name).rstrip(":") for name in items}
            sums = [name for name, word in words.items() if word in _TOTAL | _MAYBE_TOTAL]
            others = [count for name, count in items.items() if name not in sums]
            for name in sums:
                subject = f"{table.source}, column {quoted(column)}: the rows of {quoted(name)}"
                if len(others) > 1 and np.isclose(items[name], sum(others)):
                    raise InputError(
                        f"{subject} are totals of the others, and would count twice: remove them"
                    )
                if words[name] in _TOTAL:
                    table.note(Doubt(f"{subject} count as items: if they are totals, remove them", "totals"))


def _by_chance(rows: PredictionRows, membership: Floats) -> PredictionRows:
    """Each row once for each group that it may have, and with that part of its weight."""
    parts = np.column_stack([~membership.any(axis=1), membership])
    item, column = np.nonzero(parts)
    group = (column + NONE).astype(np.int32)

    def spread(decisions: Decisions) -> Decisions:
        if decisions.row is None:
            return replace(decisions, label=decisions.label[item], group=group)
        row, pair = segments.gather(segments.starts_of(decisions.row, len(decisions)), item)
        return replace(decisions, label=decisions.label[pair], group=group, row=row)

    truth = rows.truth and replace(rows.truth, decisions=spread(rows.truth.decisions))
    weights = parts[item, column] * (1 if rows.weights is None else rows.weights[item])
    return PredictionRows(spread(rows.decisions), truth, weights, rows.shares)
