"""Other references than the training data as it stands: the truth, a reweighted one, one group column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from rba.auditing.tally import Tally, merged_columns
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Floats, Ints
from rba.core.counts import Counts, positions
from rba.core.errors import InputError
from rba.core.names import intersect
from rba.core.reference import Reference
from rba.metrics.tables import ratio


def over(tally: Tally, reference: Reference) -> Tally:
    """The tally with every label and group of the reference, sorted so that no input order matters."""
    return tally.aligned(sorted({*tally.labels, *reference.labels}), sorted(reference.groups))


def rebase(tally: Tally, reference: Reference, against: str) -> Reference:
    """The reference as it is ("training"), the true labels ("truth"), or "reweighted" to these items."""
    if against == "training":
        return reference
    if against not in ("truth", "reweighted"):
        raise InputError(f"against must be training, truth or reweighted, not {against!r}")
    tally = over(tally, reference)
    if np.count_nonzero(tally.selected.group_items) < 2:
        raise InputError(
            f"--against {against} would pass anything, as the items are not of two groups: add others"
        )
    if against == "truth":
        if not tally.has_true_labels:
            raise InputError(
                "--against truth needs the true labels: add a true_label column, or name it with --true-label"
            )
        true = Counts(tally.labels, tally.groups, tally.true.table, tally.true.group_items)
        return Reference.from_counts(true.aligned(tally.labels, reference.groups), reference.attributes)
    if reference.is_blank:
        raise InputError("--against reweighted needs the training data: give it with --reference")
    training = training_items(tally, reference)
    if training is None or not tally.counted:
        raise InputError(
            "--against reweighted needs the number of items in each group: give the reference and the "
            "predictions as rows, not as shares or as counts of multi-label items"
        )
    sizes = zip(tally.selected.group_items.tolist(), training.tolist(), strict=True)
    factors = [Fraction(now) / Fraction(then) if then else Fraction(0) for now, then in sizes]
    factors = [factors[g] for g in positions(reference.groups, tally.groups)]
    shares = []
    assert reference.counts is not None
    # From the counts, as the shares may have been reweighted before.
    for row in Reference.from_counts(reference.counts).shares:
        scaled = [share * factor for share, factor in zip(row, factors, strict=True)] if row else []
        total = sum(scaled)
        shares.append(tuple(share / total for share in scaled) if total else None)
    # The counts stay: they are still the evidence behind each label, and its rate in each group.
    return replace(reference, shares=tuple(shares))


def training_items(tally: Tally, reference: Reference) -> Array | None:
    """The training items in each of `tally.groups`, if the reference tells."""
    counts = reference.counts
    if counts is None:
        return None
    # Bare label counts stand in for items only where each item has one label.
    if tally.multi_label and np.array_equal(counts.group_items, counts.table.sum(axis=0)):
        return None
    return counts.group_items[positions(tally.groups, counts.groups)]


def reweighted_shares(target: Floats, training: Array, audited: Array) -> Floats:
    """The shares that the training data would have with the audited items' mix of groups."""
    scaled = target * np.nan_to_num(ratio(audited, training))
    return ratio(scaled, scaled.sum(axis=1, keepdims=True))


def own_columns(reference: Reference, constraints: Constraints) -> tuple[list[str], list[str]]:
    """The reference's group columns, and those of its strata. It names none where there is only one."""
    columns = list(reference.attributes)
    own = max(len(columns) - len(constraints.within), 0)
    return columns[:own], columns[own:]


def group_values(
    reference: Reference, groups: Sequence[str], columns: Sequence[str]
) -> list[tuple[str, ...]]:
    """The values that each of these groups has in these columns."""
    rows = list(zip(*(reference.attributes[column] for column in columns), strict=True))
    return [rows[g] for g in positions(groups, reference.groups)]


def joined(values: Sequence[str]) -> str:
    """The name of the group with these values, or "" if one of them is missing."""
    return "" if not all(values) else values[0] if len(values) == 1 else intersect(values)


@dataclass(frozen=True, eq=False)
class Regrouping:
    """Fewer group columns than a reference has. Its group g becomes `target[g]` of the new `reference`."""

    groups: tuple[str, ...]
    target: Ints
    reference: Reference

    @staticmethod
    def of(old: Reference, needed: Sequence[str], optional: Sequence[str] = ()) -> Regrouping | None:
        """An item without a value in a `needed` column has no group. None if under two groups are left."""
        columns = [*needed, *optional]
        rows = group_values(old, old.groups, columns)
        names = [
            (row[0] if len(row) == 1 else intersect(row)) if any(row) and all(row[: len(needed)]) else ""
            for row in rows
        ]
        values = dict(sorted((name, row) for name, row in zip(names, rows, strict=True) if name))
        if len(values) < 2:
            return None
        groups, target = tuple(values), positions(names, tuple(values))

        def merged(table: Array) -> Array:
            return merged_columns(table, target + 1)[..., 1:]

        exact = np.array([row or (Fraction(0),) * len(target) for row in old.shares], dtype=object)
        cells = merged(exact.reshape(-1, len(target))).tolist()
        shares = tuple(
            tuple(share / total for share in row) if (total := sum(row)) else None for row in cells
        )
        counts = old.counts
        if counts is not None:
            counts = Counts(
                counts.labels, groups, merged(counts.table), merged(counts.group_items), counts.ungrouped
            )
        attributes = dict(zip(columns, zip(*values.values(), strict=True), strict=True))
        new = Reference(old.labels, groups, shares, counts, attributes if len(columns) > 1 else {})
        return Regrouping(old.groups, target, new)

    def tally(self, tally: Tally) -> Tally:
        return tally.regrouped(self.reference.groups, self.target[positions(tally.groups, self.groups)])
