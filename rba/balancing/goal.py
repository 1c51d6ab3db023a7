"""The problem of balancing: the shares to be met, the labels that can meet them, and the rows merged."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rba.constraints.options import Constraints
from rba.core import segments
from rba.core.arrays import Array, Floats, Ints
from rba.core.counts import Counts, positions
from rba.core.decisions import NONE, Decisions
from rba.core.json_values import Json
from rba.core.names import listing
from rba.core.reference import Reference

_EDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Goal:
    """Each label of `reference` has its shares within `margin`, and keeps `min_kept` items or more."""

    reference: Reference
    margin: float
    min_kept: int

    @property
    def constraints(self) -> Constraints:
        return Constraints(
            margin=self.margin, min_count=0, min_predicted=self.min_kept, min_keep=0, max_growth=float("inf")
        )

    @cached_property
    def target(self) -> Floats:
        return np.array(self.reference.shares, dtype=np.float64)

    @property
    def lower(self) -> Floats:
        return np.maximum(self.target - self.margin, 0)

    @property
    def upper(self) -> Floats:
        return np.minimum(self.target + self.margin, 1)


def find_goal(
    counts: Counts, target: Reference, *, margin: float, min_count: int, min_kept: int, reweight: bool
) -> tuple[Goal, list[Json]]:
    """The goal for the labels that can be checked, and each other label with the reason that it cannot."""
    wanted = dict(zip(target.labels, target.shares, strict=True))
    labels, shares, unchecked = [], [], []
    for label, row in zip(counts.labels, counts.table, strict=True):
        given = wanted.get(label)
        share = np.array(given or [0] * len(row), dtype=np.float64)
        lower, upper = np.maximum(share - margin, 0), share + margin
        absent = [group for group, n, t in zip(counts.groups, row, share, strict=True) if t and not n]
        if not row.any() and given is not None:
            code, why = "absent", "no row with a group has it"
        elif given is None:
            code, why = "no_target", "the target does not list it"
        elif row.sum() < min_count:
            code, why = "rare", f"it has fewer than {min_count:,} rows with a group (--min-count)"
        elif (lower[row == 0] > _EDGE).any() or upper[row > 0].sum() < 1 - _EDGE:
            code, why = "group_missing", f"it has no row of {listing(absent, 3)}"
        elif not reweight and largest_subset(row, lower, upper).sum() < min_kept:
            code, why = (
                "too_few",
                f"no {min_kept:,} or more of its rows are in balance (--min-kept, --margin)",
            )
        else:
            labels.append(label)
            shares.append(given)
            continue
        unchecked.append({"label": label, "code": code, "reason": why})
    return Goal(Reference(tuple(labels), counts.groups, tuple(shares)), margin, min_kept), unchecked


def largest_subset(counts: Array, lower: Floats, upper: Floats) -> Ints:
    """The most items of one label whose shares lie between `lower` and `upper`, by group.

    >>> largest_subset(np.array([100, 9]), np.array([0.45, 0.45]), np.array([0.55, 0.55])).tolist()
    [11, 9]
    """
    most = min([counts.sum(), *(counts[lower > 0] / lower[lower > 0] + 1)])
    # From the top, in steps that grow: the answer is seldom far below.
    top, step = int(most), 64
    while top > 0:
        size = np.arange(top, max(top - step, 0), -1)[:, None]
        low, high = np.ceil(lower * size - _EDGE), np.minimum(counts, np.floor(upper * size + _EDGE))
        fits = (low <= high).all(axis=1) & (low.sum(axis=1) <= size[:, 0]) & (size[:, 0] <= high.sum(axis=1))
        if fits.any():
            best = fits.argmax()
            spare = np.minimum(np.cumsum(high[best] - low[best]), size[best] - low[best].sum())
            return (low[best] + np.diff(spare, prepend=0)).astype(np.int64)
        top, step = top - step, min(4 * step, 1 << 16)
    return np.zeros(len(counts), np.int64)


@dataclass(frozen=True, eq=False)
class Patterns:
    """Rows with the same group and the same checked labels are interchangeable, so they are merged.

    Pattern p has the labels and the group of row p of `decisions`, and stands for `sizes[p]` items.
    `of_row[N]` is each row's pattern; `NONE` for a row without a group or a checked label, which is left be.
    """

    decisions: Decisions
    sizes: Array
    of_row: Ints

    @classmethod
    def of(cls, rows: Decisions, items: Array, checked: tuple[str, ...]) -> Patterns:
        """Row n of `rows` stands for `items[n]` items."""
        row, label = rows.pairs()
        label = positions(rows.labels, checked)[label]
        counted = (label != NONE) & (rows.group[row] != NONE) & (items[row] > 0)
        row, label = row[counted], label[counted]
        # A sum of random 64-bit numbers names a pattern. The result is recounted, so a clash cannot hide.
        keys = np.random.default_rng(0).integers(
            2**64, size=(len(checked), len(rows.groups)), dtype=np.uint64
        )
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        sums = np.add.reduceat(keys[label, rows.group[row]], starts)
        _, first, pattern = np.unique(sums, return_index=True, return_inverse=True)
        of_row = np.full(len(rows), NONE)
        of_row[row[starts]] = pattern
        owner, pair = segments.gather(np.append(starts, len(row)), first)
        decisions = Decisions(checked, rows.groups, label[pair], rows.group[row[starts[first]]], owner)
        return cls(decisions, np.bincount(pattern, items[row[starts]]).astype(items.dtype), of_row)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """For each label of each pattern: the pattern, and the cell `label * G + group`."""
        pattern, label = self.decisions.pairs()
        return pattern, label * len(self.decisions.groups) + self.decisions.group[pattern]

    def table(self, amounts: Array) -> Array:
        """The counts `[L, G]` with `amounts[p]` items of each pattern."""
        pattern, cell = self.entries
        shape = len(self.decisions.labels), len(self.decisions.groups)
        return np.bincount(cell, amounts[pattern], shape[0] * shape[1]).reshape(shape).astype(amounts.dtype)

    def spread(self, kept: Ints, items: Ints, pinned: Ints, rng: np.random.Generator) -> Ints:
        """The items that each row keeps: those `pinned`, then at random until each pattern has `kept[p]`."""
        rows = np.flatnonzero(self.of_row != NONE)
        row = rng.permutation(np.repeat(rows, (items - pinned)[rows]))
        row = np.concatenate([np.repeat(rows, pinned[rows]), row])
        row = row[np.argsort(self.of_row[row], kind="stable")]
        pattern = self.of_row[row]
        place = np.arange(len(row)) - (np.cumsum(self.sizes) - self.sizes)[pattern]
        return np.where(
            self.of_row == NONE, items, np.bincount(row[place < kept[pattern]], minlength=len(items))
        )
