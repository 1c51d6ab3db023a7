"""Read the table to balance, and the shares that it is to have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from rba.core.arrays import Array
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.core.reference import Reference
from rba.inputs import roles
from rba.inputs.groups import read_groups
from rba.inputs.loader import reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reader import TableSource, read_table
from rba.inputs.table import Table

MOST_ITEMS = 50_000_000
_EVERY_LABEL = "every label"


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Row n stands for `items[n]` items, as the column `count` says. The groups are those of `target`."""

    table: Table
    decisions: Decisions
    items: Array
    count: str | None
    target: Reference


def read_training_rows(
    source: TableSource, target: Any, options: ReadOptions, *, whole: bool
) -> TrainingRows:
    """Without a `target`, all groups are to have equal shares. With `whole`, items are to be dropped."""
    table = read_table(source, header=options.header, expect=options.expect, row_names=True, records=True)
    columns, label = (
        roles.group_columns(table, options, fall_back=False),
        roles.label_column(table, options.label),
    )
    wanted = _read_target(target, options, table.notes)
    groups = read_groups(table, columns, options, wanted.groups if wanted else ())
    if wanted and (unknown := groups.values[len(wanted.groups) :]):
        raise InputError(
            f"{table.source}: the group {quoted(unknown[0])} is not in the target, whose groups are "
            f"{listing(wanted.groups)}: give it a share"
        )
    if len(groups.values) < 2:
        raise InputError(
            f"{table.source}: the groups in {listing(columns)} are {listing(groups.values)}, and a balance "
            "needs two: name another column with --group"
        )
    by_label = wanted if wanted and wanted.labels != (_EVERY_LABEL,) else None
    known = by_label.labels if by_label else ()
    decisions = roles.read_labels(table, label, options, known, groups.values, groups.codes)
    if by_label is None:
        shares = wanted.shares[0] if wanted else (Fraction(1, len(groups.values)),) * len(groups.values)
        by_label = Reference(decisions.labels, groups.values, (shares,) * len(decisions.labels))
    count = table.require(options.count, "--count") if options.count else table.find("count")
    if count is None or count in (label, *columns):
        return TrainingRows(table, decisions, np.ones(len(table), np.int64), None, by_label)
    return TrainingRows(table, decisions, _items(table, count, whole), count, by_label)


def _items(table: Table, column: str, whole: bool) -> Array:
    items = table.counts(column)
    table.note(f"{table.source}: each row counts as many items as its column {quoted(column)} says")
    if not whole:
        return items
    table.refuse(
        items != np.floor(items), column, "is no whole number of items to drop from: pass --reweight"
    )
    if items.sum() > MOST_ITEMS:
        raise InputError(
            f"{table.source}: the counts in {quoted(column)} sum to over the limit of {MOST_ITEMS:,} items: "
            "scale them down, or pass --reweight"
        )
    return items.astype(np.int64)


def _read_target(target: Any, options: ReadOptions, notes: list[str]) -> Reference | None:
    """Any reference, or shares by group alone, which then hold for every label."""
    usual = ReadOptions(case_sensitive=options.case_sensitive)
    if isinstance(target, Mapping) and target and all(np.isscalar(share) for share in target.values()):
        return reference_of({_EVERY_LABEL: target}, usual, None, notes)
    by_label = isinstance(target, Mapping) and all(isinstance(row, Mapping) for row in target.values())
    if by_label or isinstance(target, Reference | None):
        return reference_of(target, usual, None, notes)
    table = read_table(target, name="target", expect=options.expect)
    label = next((name for name in (options.label, "label", "labels") if name and table.find(name)), None)
    if label is None and (table.find("share") or table.find("count")):
        rows = table.arrow.append_column("label", [[_EVERY_LABEL] * len(table)])
        table = Table(rows, table.source, notes=table.notes, decimal_comma=table.decimal_comma)
    own = ReadOptions(
        label=label,
        group=roles.group_columns(table, options),
        missing=options.missing,
        multi_label=options.multi_label,
        case_sensitive=options.case_sensitive,
    )
    return reference_of(table, own, None, notes)
