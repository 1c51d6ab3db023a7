"""Set counted predictions beside a reference, cell by cell."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rba import metrics
from rba.auditing.counted import Counted
from rba.auditing.references import reweighted_shares, training_items
from rba.constraints.options import Constraints
from rba.constraints.shares import Shares
from rba.core.arrays import Array, Bools, Floats
from rba.core.counts import positions
from rba.core.json_values import Json, number
from rba.core.names import lookup
from rba.core.reference import Reference
from rba.metrics.shares import ROUNDING, leaning, ratio


class Comparison:
    """The arrays behind an audit, `[L]` or `[L, G]` in the order of `tables`. What is unknown is NaN.

    With `alone`, the comparisons of each group column, a label is outside where it is in one of those.
    """

    def __init__(
        self,
        tables: Counted,
        reference: Reference,
        constraints: Constraints,
        against: str,
        alone: Sequence[Comparison] = (),
    ) -> None:
        self.tables, self.reference, self.constraints, self.against = tables, reference, constraints, against
        self.band = Shares.over_groups(reference, constraints, tables.labels, tables.groups)
        self.target = self.band.target
        self.table = tables.predicted.table
        self.totals = self.table.sum(axis=1)
        self.shares = metrics.dataset_bias(self.table)
        self.checked = self.checks(self.table)

        self.violation = self.violations(self.table)
        capped = leaning(self.target) & constraints.no_amplification
        self.above_cap = self.checked & (capped & (self.shares > self.target + ROUNDING)).any(axis=1)
        self.failing = self.violation | self.above_cap
        lower, upper = (
            self.target - constraints.share_margin,
            self.target + np.where(capped, 0, constraints.share_margin),
        )
        self.low, self.high = metrics.share_interval(
            self.table * tables.counted * tables.label_evidence[:, None]
        )
        overlaps = ((self.high >= lower) & (self.low <= upper)).all(axis=1)
        self.inconclusive = self.failing & overlaps
        if alone:
            self.violation, self.above_cap, self.failing = (
                np.any([getattr(c, key) for c in alone], axis=0) & self.checked
                for key in ("violation", "above_cap", "failing")
            )
            self.inconclusive = self.failing & ~np.any([c.failing & ~c.inconclusive for c in alone], axis=0)
        self.unprotected = self.checked[:, None] & (self.target > 0) & (lower <= ROUNDING)

        self.training_items = training_items(tables, reference)
        counts = reference.counts
        self.training = None if counts is None else counts.aligned(tables.labels, tables.groups).table

    def checks(self, table: Array) -> Bools:
        """The labels that an audit of `table` checks. Of shares, it cannot ask for a least count."""
        return self.band.checked(table) if self.tables.counted else self.band.eligible & table.any(axis=1)

    def violations(self, table: Array) -> Bools:
        return self.checks(table) & metrics.violations(self._exact, table, self.constraints.share_margin)

    def figures(self, table: Array, checked: Bools | None = None) -> Json:
        """The totals of `table`, by default over the labels that an audit of it checks."""
        checked = self.checks(table) if checked is None else checked
        return totals(self._exact, table, checked, self.constraints.share_margin)

    @cached_property
    def adverse(self) -> Bools:
        """Marks the label that it is a harm to get, if there is one."""
        named = [] if self.constraints.adverse is None else [self.constraints.adverse]
        return np.isin(np.arange(len(self.tables.labels)), lookup(named, self.tables.labels))

    @cached_property
    def group_items(self) -> Array:
        return self.tables.selected.group_items * self.tables.counted

    @cached_property
    def selection_rates(self) -> Floats:
        return ratio(self.tables.selected.table, self.group_items)

    def clear_gap(self, part: Array, whole: Array) -> tuple[Floats, Array, Array]:
        """`rate_gaps` of counts by group, for as much as they are worth as evidence."""
        return rate_gaps(part * self.tables.group_evidence, whole * self.tables.group_evidence)

    @cached_property
    def reference_rates(self) -> Floats:
        if self.training is None or self.training_items is None:
            return np.full(self.table.shape, np.nan)
        return ratio(self.training, self.training_items)

    @cached_property
    def error_counts(self) -> tuple[Floats, Floats]:
        """Each group's errors, and what they are out of: 1 - micro-F1, or 1 - accuracy with one label."""
        tables = self.tables
        total = (tables.judged.table.sum(axis=0) + tables.true.table.sum(axis=0)) / 2
        return np.maximum(total - tables.hits.table.sum(axis=0), 0), total

    @cached_property
    def reweighted(self) -> Floats | None:
        """The reference shares under the audited mix of groups, where that is another reference."""
        if self.against != "training" or self.training_items is None or not self.group_items.any():
            return None
        return reweighted_shares(self.target, self.training_items, self.group_items)

    @cached_property
    def _exact(self) -> Array:
        shares = np.zeros(self.target.shape, dtype=object)
        known = [i for i, row in enumerate(self.reference.shares) if row is not None]
        if known:
            rows = positions([self.reference.labels[i] for i in known], self.tables.labels)
            columns = positions(self.reference.groups, self.tables.groups)
            shares[np.ix_(rows, columns)] = [self.reference.shares[i] for i in known]
        return shares


def totals(reference: Array, table: Array, checked: Bools, margin: float) -> Json:
    """The figures of the checked labels."""
    reference, table = reference[checked], table[checked]
    outside, shares = metrics.violations(reference, table, margin), reference.astype(np.float64)
    return {
        "constrained": len(table),
        "violations": int(outside.sum()),
        "violation_rate": float(outside.mean()) if len(table) else None,
        "amplification": number(metrics.amplification(shares, table)),
        "deviation": number(metrics.deviation(shares, table)),
    }


def rate_intervals(part: Array, whole: Array) -> tuple[Floats, Floats]:
    """The ends of the 95% interval of each `part / whole`."""
    pairs = np.stack([part, np.maximum(whole - part, 0)], axis=-1).reshape(-1, 2)
    low, high = (end[:, 0].reshape(part.shape) for end in metrics.share_interval(pairs))
    return low, high


def rate_gaps(part: Array, whole: Array) -> tuple[Floats, Array, Array]:
    """For each row of rates `part[..., G] / whole[G]`: the gap that is beyond noise, and its two groups.

    The gap runs from the lowest upper end of a 95% interval to the highest lower end, so that a group of a
    few items cannot make it.
    """
    low, high = rate_intervals(part, whole)
    low, high = np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)
    return low.max(axis=-1) - high.min(axis=-1), high.argmin(axis=-1), low.argmax(axis=-1)
