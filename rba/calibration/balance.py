"""`rba.balance`: from a table to its balanced rows, and the recount that judges them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rba.auditing import Audit, Tally, audit_tally
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.arrays import Array, Bools, Floats
from rba.core.cautions import as_warnings, plain_notes
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.errors import InputError, require_seed
from rba.core.json_values import Json
from rba.core.names import listing, quoted
from rba.core.reference import Reference
from rba.core.words import listed
from rba.files import cells
from rba.files.writers import write_rows
from rba.inputs import roles
from rba.inputs.groups import read_groups
from rba.inputs.loader import reference_of
from rba.inputs.options import ReadOptions
from rba.inputs.reader import TableSource, as_frame, own_index, read_table, with_added
from rba.inputs.table import Table
from rba.report.summaries import Printable
from rba.solve.balancing import TOLERANCE, Goal, choose_rows, find_goal, find_weights

if TYPE_CHECKING:
    import pandas as pd

FORMAT, FORMAT_VERSION = "rba-balance", 1
READING = ("label", "group", "count", "edges", "missing", "header", "multi_label", "case_sensitive")
THIN_SHARE, HEAVY_WEIGHT = 0.1, 10
MOST_ITEMS = 50_000_000
_EVERY_LABEL = "every label"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Balance(Printable):
    """A balanced table. `print` it for the report. All but `keep` and `weights` are keys of the JSON.

    Attributes:
        keep: Marks the rows of the input that remain.
        weights: A weight for each row with `reweight`, and else None.
        items: The items before, and `kept` those after.
        kept_bound: No balanced subset has more. `status` is "optimal" when `kept` reaches it.
        effective_items: What the weighted items are worth in items of equal weight.
        before: An audit of the table against the target, and `after` one of the result.
        labels: Each label's counts by group, `before` and `after`.
        unchecked: Each label that was left as it is, with a `reason` and its `code`.
        faults: The checked labels that are not balanced.

    Examples:
        >>> rows = {"label": ["cook"] * 90, "group": ["woman", "woman", "man"] * 30}
        >>> balance(rows, margin=0, reweight=True).weights[:3].round(2).tolist()
        [0.75, 0.75, 1.5]
    """

    status: str
    reweighted: bool
    margin: float
    items: float
    kept: float
    kept_bound: float | None
    effective_items: float
    before: Audit
    after: Audit
    labels: list[Json]
    unchecked: list[Json]
    faults: list[str]
    warnings: list[str]
    notes: list[str]
    keep: Bools
    weights: Floats | None
    _rows: pa.Table
    _index: pd.Index | None

    @property
    def feasible(self) -> bool:
        """Whether every checked label is balanced. If not, `faults` names the others."""
        return not self.faults

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        by_row = ("keep", "weights", "_rows", "_index")
        values = {key: value for key, value in vars(self).items() if key not in by_row}
        audits = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **values, **audits}

    def to_frame(self) -> pd.DataFrame:
        """The rows that remain as a pandas data frame, with the input's own index or their place in it."""
        place = self.keep.nonzero()[0]
        return as_frame([self._rows], place if self._index is None else self._index[place])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rows as `--out` does, whole or not at all: as .csv, .parquet or .jsonl."""
        self.notes.extend(write_rows(Path(path), [self._rows], overwrite=overwrite))

    def __repr__(self) -> str:
        return (
            f"<Balance: {self.status}, violations {self.before.violations:,} -> {self.after.violations:,}, "
            f"{self.kept:,.0f} of {self.items:,.0f} items kept>"
        )


def balance(
    table: Any,
    *,
    margin: float = defaults.MARGIN,
    target: Any = None,
    reweight: bool = False,
    min_count: int = defaults.MIN_COUNT,
    min_kept: int = defaults.MIN_KEPT,
    time_limit: float = defaults.TIME_LIMIT,
    seed: int = defaults.SEED,
    **reading: Any,
) -> Balance:
    """Keep as many rows as possible, while each checked label's group shares lie within `margin` of equal.

    Args:
        table: A data frame or file, with a label or a set of labels, and a group, in each row.
        margin: How far a group's share of a label may lie from the target.
        target: Other shares than equal ones, as `{group: share}`, `{label: {group: share}}` or a table.
        reweight: Keep every row, and give each a weight.
        min_count: The rows with a group that a label needs to be checked.
        min_kept: The rows that a checked label keeps. A label that cannot is not checked.
        time_limit: The most seconds to search for.
        seed: Chooses among rows that are alike.
        **reading: `label`, `group` and `count`, which name those columns; and `edges`, `missing`, `header`,
            `multi_label` and `case_sensitive`, as for `load`.

    Returns:
        The rows that remain, or their weights. A balance that cannot be found raises nothing: look at its
        `feasible` and `faults`.

    Examples:
        >>> rows = {"label": ["cook"] * 90, "group": ["woman", "woman", "man"] * 30}
        >>> balance(rows, margin=0).kept
        60
    """
    Constraints(margin=margin, min_count=min_count)
    if not isinstance(min_kept, Integral) or min_kept < 1:
        raise InputError(f"min-kept must be a whole number, 1 or more, not {min_kept!r}")
    require_seed(seed)
    if not isinstance(time_limit, Real) or not time_limit > 0:
        raise InputError(f"the time limit must be a number of seconds above 0, not {time_limit!r}")
    if reweight and min_kept > 1:
        raise InputError("--reweight keeps every row, so --min-kept has nothing to do: drop one of them")
    for name, column in reading.items():
        if name not in READING:
            raise TypeError(f"balance() got an unexpected keyword argument {name!r}")
        if name in READING[:3] and getattr(column, "ndim", 0):
            raise InputError(f"{name}= takes the name of a column, not its values: put them in the table")
    options = ReadOptions(**reading)
    rows = _read_rows(table, target, options, whole=not reweight)
    whole = Tally.of(rows.decisions, None, rows.items)
    before = whole.counts()
    margin = max(margin, TOLERANCE) if reweight else margin
    goal, unchecked = find_goal(
        before, rows.target, margin=margin, min_count=min_count, min_kept=min_kept, reweight=reweight
    )
    if not goal.reference.labels:
        raise InputError(f"{rows.table.source}: no label can be balanced: {_why_none(before, unchecked)}")

    items = rows.items.sum().item()
    if reweight:
        weights = find_weights(rows.decisions, rows.items, goal, time_limit=time_limit)
        kept, amounts, bound, status = rows.items, rows.items * weights, items, "feasible"
    else:
        subset = choose_rows(rows.decisions, rows.items, goal, time_limit=time_limit, seed=seed)
        weights, kept, amounts, bound, status = None, subset.kept, subset.kept, subset.bound, subset.status
    balanced = Tally.of(rows.decisions, None, amounts)
    after = balanced.counts()
    faults = _faults(after, goal, reweight)
    keep = (kept > 0) | (rows.items == 0)
    written = _written(rows, kept, weights).filter(cells.from_numpy(keep))
    labels = _label_entries(before, after, goal)
    return Balance(
        status="unsolved" if faults and status != "infeasible" else status,
        reweighted=bool(reweight),
        margin=float(margin),
        items=items,
        kept=kept.sum().item(),
        kept_bound=bound,
        effective_items=float(kept.sum() if weights is None else items**2 / (amounts @ weights)),
        before=_audit(whole, goal),
        after=_audit(balanced, goal),
        labels=labels,
        unchecked=unchecked,
        faults=faults,
        warnings=[doubt["message"] for doubt in as_warnings(rows.table.notes)]
        + _group_warnings(before, goal)
        + _warnings(labels, weights),
        notes=plain_notes(rows.table.notes),
        keep=keep,
        weights=weights,
        _rows=written,
        _index=own_index(table),
    )


# Reading the table and the target


@dataclass(frozen=True, eq=False)
class _Rows:
    """Row n stands for `items[n]` items, as the column `count` says. The groups are those of `target`."""

    table: Table
    decisions: Decisions
    items: Array
    count: str | None
    target: Reference


def _read_rows(source: TableSource, target: Any, options: ReadOptions, *, whole: bool) -> _Rows:
    """Without a `target`, all groups are to have equal shares. With `whole`, items are to be dropped."""
    table = read_table(source, header=options.header, expect=options.expect, row_names=True, records=True)
    columns = roles.group_columns(table, options, fall_back=False)
    label = roles.label_column(table, options.label)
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
        return _Rows(table, decisions, np.ones(len(table), np.int64), None, by_label)
    return _Rows(table, decisions, _items(table, count, whole), count, by_label)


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


# The recount and its warnings


def _audit(tally: Tally, goal: Goal) -> Audit:
    return audit_tally(tally, goal.reference, goal.constraints, seed=None)


def _faults(after: Counts, goal: Goal, reweight: bool) -> list[str]:
    """The checked labels that an exact recount finds outside the margin, or too small."""
    labels, table = goal.reference.labels, after.aligned(goal.reference.labels, after.groups).table
    outside = Shares.over_groups(goal.reference, goal.constraints, labels, after.groups).outside(table)
    # Sums of weights are inexact.
    least = goal.min_kept - 1e-3 if reweight else goal.min_kept
    return [labels[i] for i in np.flatnonzero(outside | (table.sum(axis=1) < least))]


def _written(rows: _Rows, kept: Array, weights: Floats | None) -> pa.Table:
    table = with_added(rows.table, {} if weights is None else {"weight": cells.from_numpy(weights)})
    if rows.count is None or weights is not None:
        return table
    return table.set_column(table.column_names.index(rows.count), rows.count, cells.from_numpy(kept))


def _label_entries(before: Counts, after: Counts, goal: Goal) -> list[Json]:
    checked = set(goal.reference.labels)
    return [
        {
            "label": label,
            "checked": label in checked,
            "before": dict(zip(before.groups, old, strict=True)),
            "after": dict(zip(before.groups, new, strict=True)),
        }
        for label, old, new in zip(before.labels, before.table.tolist(), after.table.tolist(), strict=True)
    ]


def _why_none(counts: Counts, unchecked: list[Json]) -> str:
    if not unchecked:
        return "the label column is empty; name another with --label"
    largest = unchecked[int(counts.totals.argmax())]
    return f"the commonest is {largest['label']!r}, and {largest['reason']}"


def _group_warnings(counts: Counts, goal: Goal) -> list[str]:
    sizes, warnings = counts.table.sum(axis=0), []
    scarce = np.flatnonzero(
        (sizes < THIN_SHARE * sizes.sum() * goal.target.mean(axis=0)) & goal.lower.any(axis=0)
    )
    if len(scarce):
        groups = listed([f"{quoted(counts.groups[g])} ({sizes[g]:,.0f})" for g in scarce])
        warnings.append(
            f"Far fewer items than the target asks have the group {groups}, which holds every other group "
            "down. Correct a misspelt one, leave it out of the shares with --missing, or give a --target."
        )
    if (loose := ((goal.target > 0) & (goal.lower == 0)).any(axis=0)).any():
        groups = listed([counts.groups[g] for g in np.flatnonzero(loose)])
        warnings.append(
            f"The margin is as wide as the target share of {groups}, so a label passes without a row of "
            "theirs. Try a narrower --margin."
        )
    return warnings


def _warnings(labels: list[Json], weights: Floats | None) -> list[str]:
    sizes = [(each["label"], sum(each["before"].values()), sum(each["after"].values())) for each in labels]
    thin = sorted(
        (new / old, f"{name} ({new:,.0f} of {old:,.0f})")
        for name, old, new in sizes
        if new < THIN_SHARE * old
    )
    warnings = []
    if thin:
        cure = "" if weights is not None else " Try a wider --margin, a higher --min-kept, or --reweight."
        warnings.append(f"Less than a tenth is left of {listed([text for _, text in thin])}.{cure}")
    if weights is not None and weights.max() > HEAVY_WEIGHT:
        warnings.append(
            f"The heaviest row weighs {weights.max():,.0f}, so a few rows will sway training. Try a wider "
            "--margin or a higher --min-count."
        )
    return warnings
