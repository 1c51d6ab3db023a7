"""`rba.balance`: from a table to its balanced rows, and the recount that judges them."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from rba.auditing import Audit, Tally, audit_tally
from rba.balancing.dropping import choose_rows
from rba.balancing.goal import Goal, find_goal
from rba.balancing.result import Balance
from rba.balancing.training_rows import TrainingRows, read_training_rows
from rba.balancing.weighting import TOLERANCE, find_weights
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Floats
from rba.core.cautions import as_warnings, plain_notes
from rba.core.counts import Counts
from rba.core.errors import InputError, require_seed
from rba.core.json_values import Json
from rba.core.names import quoted
from rba.core.words import listed
from rba.files import cells
from rba.inputs.options import ReadOptions
from rba.inputs.passing import own_index, with_added
from rba.inputs.rows import PredictionRows

THIN_SHARE, HEAVY_WEIGHT = 0.1, 10


def balance(
    table: Any,
    *,
    margin: float = 0.05,
    target: Any = None,
    reweight: bool = False,
    min_count: int = 50,
    min_kept: int = 1,
    label: str | None = None,
    group: str | Sequence[str] = (),
    count: str | None = None,
    missing: Any = (),
    header: Sequence[str] | None = None,
    multi_label: bool = False,
    case_sensitive: bool = False,
    time_limit: float = 60.0,
    seed: int = 0,
) -> Balance:
    """Keep as many rows as possible, while each checked label's group shares lie within `margin` of equal.

    table: a data frame or file, with a label or a set of labels, and a group, in each row.
    target: other shares than equal ones, as `{group: share}`, `{label: {group: share}}` or a table.
    reweight: keep every row, and give each a weight.
    min_count: the rows with a group that a label needs to be checked.
    min_kept: the rows that a checked label keeps. A label that cannot is not checked.
    label, group, count: the names of those columns. Several group columns make an intersection.
    missing: texts, such as "NA", that stand for an empty group or label.

    A balance that cannot be found raises nothing: look at `feasible` and `faults`.
    """
    Constraints(margin=margin, min_count=min_count)
    if not isinstance(min_kept, Integral) or min_kept < 1:
        raise InputError(f"min-kept must be a whole number, 1 or more, not {min_kept!r}")
    require_seed(seed)
    if not isinstance(time_limit, Real) or not time_limit > 0:
        raise InputError(f"the time limit must be a number of seconds above 0, not {time_limit!r}")
    if reweight and min_kept > 1:
        raise InputError("--reweight keeps every row, so --min-kept has nothing to do: drop one of them")
    for name, column in (("label", label), ("group", group), ("count", count)):
        if getattr(column, "ndim", 0):
            raise InputError(f"{name}= takes the name of a column, not its values: put them in the table")
    options = ReadOptions(
        label=label,
        group=(group,) if isinstance(group, str) else tuple(group),
        count=count,
        missing=missing,
        header=header if header is None or isinstance(header, str) else tuple(header),
        multi_label=multi_label,
        case_sensitive=case_sensitive,
    )
    rows = read_training_rows(table, target, options, whole=not reweight)
    before = _counts(rows, rows.items)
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
    after = _counts(rows, amounts)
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
        before=_audit(before, goal),
        after=_audit(after, goal),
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


def _counts(rows: TrainingRows, amounts: Array) -> Counts:
    return PredictionRows(rows.decisions, None, amounts).counts()


def _audit(counts: Counts, goal: Goal) -> Audit:
    return audit_tally(Tally.of_counts(counts), goal.reference, goal.constraints, seed=None)


def _faults(after: Counts, goal: Goal, reweight: bool) -> list[str]:
    """The checked labels that an exact recount finds outside the margin, or too small."""
    labels, table = goal.reference.labels, after.aligned(goal.reference.labels, after.groups).table
    outside = Shares.over_groups(goal.reference, goal.constraints, labels, after.groups).outside(table)
    return [
        labels[i] for i in np.flatnonzero(outside | (table.sum(axis=1) < goal.min_kept - reweight * 1e-3))
    ]


def _written(rows: TrainingRows, kept: Array, weights: Floats | None) -> pa.Table:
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
