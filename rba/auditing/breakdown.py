"""Counted predictions beside a reference, cell by cell: the arrays behind an audit, and their JSON."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rba import metrics
from rba.auditing.references import reweighted_shares, training_items
from rba.auditing.tally import Tally
from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.core.arrays import Array, Bools, Floats
from rba.core.counts import positions
from rba.core.json_values import Json, number, numbers
from rba.core.names import lookup
from rba.core.reference import Reference
from rba.metrics.intervals import clear_gaps, rate_intervals
from rba.metrics.shares import leaning
from rba.metrics.tables import ROUNDING, ratio

COMPARISONS = ("true_groups", "distribution", "reweighted", "against_truth", "true_labels")
FEWEST = 10
"""A rate among fewer items than this is not quoted."""


class Breakdown:
    """Arrays `[L]` or `[L, G]` in the order of the tally. What is unknown is NaN.

    With `alone`, the breakdowns of each group column, a label is outside the band where it is in one of them.
    """

    violation: Bools
    above_cap: Bools
    conclusive: Bools

    def __init__(
        self,
        tally: Tally,
        reference: Reference,
        constraints: Constraints,
        against: str,
        alone: Sequence[Breakdown] = (),
    ) -> None:
        self.tally, self.reference, self.constraints, self.against = tally, reference, constraints, against
        self.band = Shares.over_groups(reference, constraints, tally.labels, tally.groups)
        self.target = self.band.target
        self.table = tally.predicted.table
        self.totals = self.table.sum(axis=1)
        self.shares = metrics.dataset_bias(self.table)
        self.checked = self.checks(self.table)
        self.group_items = tally.selected.group_items * tally.counted
        self.training_items = training_items(tally, reference)
        counts = reference.counts
        self.training = None if counts is None else counts.aligned(tally.labels, tally.groups).table

        self.margin = margin = self.band.limit
        capped = leaning(self.target) & constraints.no_amplification
        lower, upper = self.target - margin, self.target + np.where(capped, 0, margin)
        evidence = tally.counted * tally.label_evidence[:, None]
        self.low, self.high = metrics.share_interval(self.table * evidence)
        self.unprotected = self.checked[:, None] & (self.target > 0) & (lower <= ROUNDING)
        if alone:
            faults = np.any([(each.violation, each.above_cap, each.conclusive) for each in alone], axis=0)
        else:
            violation = metrics.violations(self._exact, self.table, margin)
            above_cap = (capped & (self.shares > self.target + ROUNDING)).any(axis=1)
            overlaps = ((self.high >= lower) & (self.low <= upper)).all(axis=1)
            faults = np.array([violation, above_cap, (violation | above_cap) & ~overlaps])
        self.violation, self.above_cap, self.conclusive = faults & self.checked
        self.failing = self.violation | self.above_cap
        self.inconclusive = self.failing & ~self.conclusive

    def checks(self, table: Array) -> Bools:
        """The labels that an audit of `table` checks. Of shares, it cannot ask for a least count."""
        return self.band.checked(table) if self.tally.counted else self.band.eligible & table.any(axis=1)

    def clear_gaps(self, part: Array, whole: Array) -> tuple[Floats, Array, Array]:
        """The gaps between the groups' rates, for as much as the counts are worth as evidence."""
        evidence = self.tally.group_evidence * (whole * self.tally.group_evidence >= FEWEST)
        return clear_gaps(part * evidence, whole * evidence)

    @cached_property
    def adverse(self) -> Bools:
        """Marks the label that it is a harm to get, if there is one."""
        named = [] if self.constraints.adverse is None else [self.constraints.adverse]
        return np.isin(np.arange(len(self.tally.labels)), lookup(named, self.tally.labels))

    @cached_property
    def reference_rates(self) -> Floats:
        if self.training is None or self.training_items is None:
            return np.full(self.table.shape, np.nan)
        return ratio(self.training, self.training_items)

    @cached_property
    def errors(self) -> tuple[Floats, Floats]:
        """Each group's errors, and what they are out of: 1 - micro-F1, or 1 - accuracy with one label."""
        tally = self.tally
        total = (tally.judged.table.sum(axis=0) + tally.true.table.sum(axis=0)) / 2
        return np.maximum(total - tally.hits.table.sum(axis=0), 0), total

    @cached_property
    def mistakes(self) -> dict[str, tuple[Array, Array]]:
        """The false positives and the false negatives of each cell, and what they are out of."""
        true, hits = self.tally.true, self.tally.hits.table
        lacking = np.maximum(true.group_items - true.table, 0)
        return {
            "positive": (np.maximum(self.tally.judged.table - hits, 0), lacking),
            "negative": (np.maximum(true.table - hits, 0), true.table),
        }

    @cached_property
    def reweighted(self) -> Floats | None:
        """The reference shares under the audited mix of groups, where that is another reference."""
        if self.against != "training" or self.training_items is None or not self.group_items.any():
            return None
        return reweighted_shares(self.target, self.training_items, self.group_items)

    def figures(self, table: Array, checked: Bools | None = None, target: Array | None = None) -> Json:
        """The band's figures for `table`: by default against the reference, on the labels that it checks."""
        checked = self.checks(table) if checked is None else checked
        target, table = (self._exact if target is None else target)[checked], table[checked]
        outside, shares = metrics.violations(target, table, self.margin), target.astype(np.float64)
        return {
            "constrained": len(table),
            "violations": int(outside.sum()),
            "violation_rate": float(outside.mean()) if len(table) else None,
            "amplification": number(metrics.amplification(shares, table)),
            "deviation": number(metrics.deviation(shares, table)),
        }

    def comparisons(self) -> Json:
        """The band's figures on other grounds, each None without what it needs."""
        tally, result = self.tally, dict.fromkeys(COMPARISONS)
        if tally.has_true_labels and self.against != "truth":
            true, scope = tally.true.table, self.band.scope
            # On the model's own labels, so that the two rows compare.
            result["true_labels"] = self.figures(true, self.checked & true.any(axis=1))
            common = true.sum(axis=1) >= max(self.constraints.min_count, 1)
            checked = common & scope.chosen & (self.totals >= scope.min_predicted)
            result["against_truth"] = self.figures(self.table, checked, true)
        if tally.has_true_groups and tally.group_predicted:
            result["true_groups"] = self.figures(tally.selected.table)
        if self.reweighted is not None:
            checked = self.checked & ~np.isnan(self.reweighted[:, 0])
            result["reweighted"] = self.figures(self.table, checked, self.reweighted)
        if tally.expected.table.any():
            result["distribution"] = self.figures(tally.expected.table)
        return result

    def directional(self) -> Json:
        """Over the labels with enough training examples, predicted or not: leaving one out is a shift too."""
        tally, rows = self.tally, self.band.eligible
        result = dict.fromkeys(("group_to_label", "label_to_group"))
        if not tally.has_true_labels or self.training is None or self.training_items is None:
            return result
        sign, true = metrics.correlation_sign(self.training[rows], self.training_items), tally.true
        if tally.has_true_groups or not tally.group_predicted:
            shift = metrics.group_to_label(sign, true.table[rows], tally.judged.table[rows], true.group_items)
            result["group_to_label"] = number(shift)
        if tally.has_true_groups and tally.group_predicted:
            seen = tally.seen_as.table[rows]
            shift = metrics.label_to_group(sign, true.table[rows], seen, true.label_items[rows])
            result["label_to_group"] = number(shift)
        return result

    def skew(self) -> Json | None:
        if not self.checked.any():
            return None
        summary = metrics.skew_summary(self.target[self.checked], self.table[self.checked])
        return {
            "leaning": dict(zip(self.tally.groups, summary.leaning, strict=True)),
            "strong": summary.strong,
            "amplified": summary.amplified,
            "strong_amplification": number(summary.strong_amplification),
        }

    def group_entries(self) -> list[Json]:
        tally, unknown = self.tally, np.full(len(self.tally.groups), np.nan)
        training = unknown if self.training_items is None else self.training_items
        return records(
            group=tally.groups,
            items=numbers(self.group_items if tally.counted else unknown),
            rows=numbers(tally.observed.group_items if tally.counted else unknown),
            share=numbers(ratio(self.group_items, self.group_items.sum())),
            reference_share=numbers(ratio(training, training.sum())),
            error_rate=numbers(ratio(*self.errors)),
        )

    def label_entries(self, requirements: list[Json]) -> list[Json]:
        tally, unknown = self.tally, np.full(len(self.tally.labels), np.nan)
        distance = np.abs(self.shares - self.target)
        # With two groups the distances tie: name the one that gained.
        worst = np.nan_to_num(distance.round(12) + 1e-13 * (self.shares > self.target)).argmax(axis=1)
        leading = np.where(np.isnan(self.target), self.table, self.target).argmax(axis=1)
        states = {"unchecked": ~self.checked, "inconclusive": self.inconclusive, "outside": self.failing}
        return records(
            label=tally.labels,
            status=np.select(list(states.values()), list(states), "within").tolist(),
            reason=self._reasons(),
            violation=self.violation.tolist(),
            above_cap=self.above_cap.tolist(),
            count=numbers(self.totals if tally.counted else unknown),
            total=numbers(tally.predicted.label_items if tally.counted else unknown),
            reference_count=numbers(unknown if self.training is None else self.training.sum(axis=1)),
            amplification=numbers(metrics.label_amplification(np.nan_to_num(self.target), self.table)),
            deviation=numbers(distance.max(axis=1)),
            group=[tally.groups[g] for g in leading],
            worst_group=[tally.groups[g] for g in worst],
            requirements=requirements,
            groups=self._cell_entries(),
        )

    def _cell_entries(self) -> list[Json]:
        tally = self.tally
        selected, evidence = tally.selected.table, tally.group_evidence * tally.counted
        figures = {
            "reference_share": self.target,
            "true_count": tally.true.table,
            "true_share": metrics.dataset_bias(tally.true.table),
            "selection_rate": ratio(selected, self.group_items),
            "reference_rate": self.reference_rates,
            **{f"false_{kind}_rate": ratio(*counts) for kind, counts in self.mistakes.items()},
            "unprotected": self.unprotected,
        }
        cells = records(
            count=numbers(self.table.ravel()) if tally.counted else [None] * self.table.size,
            share=numbers(self.shares.ravel()),
            interval=pairs(self.low, self.high),
            rate_interval=pairs(*rate_intervals(selected * evidence, self.group_items * evidence)),
            **{key: numbers(values.ravel()) for key, values in figures.items()},
        )
        width = len(tally.groups)
        starts = range(0, len(cells), width)
        return [dict(zip(tally.groups, cells[i : i + width], strict=True)) for i in starts]

    def _reasons(self) -> list[str | None]:
        """Why each label is not checked. Labels with the same reason get the same words."""
        source = "the truth" if self.against == "truth" else "training"
        unmatched = "without a reference" if self.reference.is_blank else "not in the reference"
        tests = [
            (self.checked, None),
            (~self.band.scope.chosen, "left out by --labels"),
            (np.isnan(self.target[:, 0]), unmatched),
            (self.tally.predicted.label_items == 0, "never predicted"),
            (self.totals == 0, "never predicted with a group"),
            (~self.band.eligible, f"seen under {self.constraints.min_count} times in {source}"),
            (~self.checked, f"predicted under {self.band.scope.min_predicted} times"),
        ]
        first = np.array([test for test, _ in tests]).argmax(axis=0)
        return [tests[i][1] for i in first]

    @cached_property
    def _exact(self) -> Array:
        """The reference's shares as fractions."""
        shares, reference = np.zeros(self.target.shape, dtype=object), self.reference
        if known := [i for i, row in enumerate(reference.shares) if row is not None]:
            rows = positions([reference.labels[i] for i in known], self.tally.labels)
            columns = positions(reference.groups, self.tally.groups)
            shares[np.ix_(rows, columns)] = [reference.shares[i] for i in known]
        return shares


def records(**columns: Sequence[object]) -> list[Json]:
    """A JSON object for each row of these columns."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def pairs(low: Floats, high: Floats) -> list[list[float] | None]:
    """Intervals as JSON holds them."""
    ends = zip(numbers(low.ravel()), numbers(high.ravel()), strict=True)
    return [None if start is None or stop is None else [start, stop] for start, stop in ends]
