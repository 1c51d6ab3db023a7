"""Other references than the training data as it stands: the truth, a reweighted one, one group column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rba.auditing.tally import Tally, merged_columns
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


def merged_by(reference: Reference, columns: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """The groups that these columns make, and the one that each of the reference's is in.

    An empty value is no value, so a group that has one in these columns is in `NONE`.
    """
    rows = zip(*(reference.attributes[column] for column in columns), strict=True)
    names = ["" if not all(row) else row[0] if len(row) == 1 else intersect(row) for row in rows]
    groups = tuple(sorted(set(names) - {""}))
    return groups, positions(names, groups)


def columns_alone(reference: Reference) -> Iterator[tuple[str, Reference, Ints]]:
    """Each of several group columns, the reference by it alone, and the value that each group has there."""
    for column in reference.attributes:
        groups, target = merged_by(reference, [column])
        if len(reference.attributes) > 1 and len(groups) > 1:
            yield column, regrouped(reference, groups, target), target


def regrouped(reference: Reference, groups: tuple[str, ...], target: Ints) -> Reference:
    """The reference with its group g merged into `groups[target[g]]`, or with -1 left out."""

    def merged(table: Array) -> Array:
        return merged_columns(table, target + 1)[..., 1:]

    rows = [row or (Fraction(0),) * len(target) for row in reference.shares]
    cells = merged(np.array(rows, dtype=object).reshape(-1, len(target))).tolist()
    shares = tuple(tuple(share / total for share in row) if (total := sum(row)) else None for row in cells)
    counts = reference.counts
    if counts is not None:
        counts = Counts(
            counts.labels, groups, merged(counts.table), merged(counts.group_items), counts.ungrouped
        )
    return Reference(reference.labels, groups, shares, counts)
