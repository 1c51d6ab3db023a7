"""The ways in which a match of the reference's shares could mislead. Each check gives a warning, or None."""

from __future__ import annotations

import numpy as np

from rba.auditing.comparison import Comparison
from rba.auditing.results import Audit
from rba.core.words import listed, percent, plural
from rba.metrics.shares import ROUNDING
from rba.report.phrases import reference_name

ONE_SIDED_95 = 1.645
FEW = 3
"""With this many expected, chance gives none 5% of the time."""


def shut_out(audit: Audit, c: Comparison) -> str | None:
    """A group with under half of its due, by the reference's shares or by its rates, inside the margin.

    Of an adverse label, it is one with over twice its due.
    """
    due = c.totals[:, None] * (c.target if c.reweighted is None else np.fmax(c.target, c.reweighted))
    harm = c.adverse[:, None]
    less, more = np.where(harm, due, c.table), np.where(harm, c.table, due)
    allowed = np.where(harm, -1, 1) * (c.target - c.shares) <= c.constraints.share_margin + ROUNDING
    floored = ~harm & (c.constraints.limits.get("floor", 0) >= 0.5)
    fallen = c.checked[:, None] & allowed & ~floored & (less < more / 2)
    if c.tables.counted:
        chance = ONE_SIDED_95 * np.sqrt(more / c.tables.label_evidence[:, None])
        fallen &= (c.group_items > 0) & (more - less > chance)
    cells = sorted(np.argwhere(fallen).tolist(), key=lambda cell: less[*cell] / more[*cell])
    if not cells:
        return None
    i, g = cells[0]
    label, group = c.tables.labels[i], c.tables.groups[g]
    if c.tables.group_predicted:
        group = f"those predicted as {group}"
    if np.isnan(c.reference_rates[i, g]) or not c.tables.counted:
        now, then, measure = c.shares[i, g], c.target[i, g], "share"
    else:
        now, then = c.table[i, g] / max(c.tables.predicted.group_items[g], 1), c.reference_rates[i, g]
        measure = "rate"
    fall = f"the {measure} of {label} is {percent(now)} for {group}, against {percent(then)}"
    others = [f"{c.tables.groups[g]} in {c.tables.labels[i]}" for i, g in cells[1:]]
    text = f"A group is losing out where the margin cannot catch it: {fall} in {reference_name(vars(audit))}."
    cure = "Narrow --margin." if c.adverse[i] else "Add --require floor=0.8 beside --margin."
    return f"{text} So too: {listed(others)}. {cure}" if others else f"{text} {cure}"


def rarely_predicted(audit: Audit, c: Comparison) -> str | None:
    """A model escapes the check of a label by not predicting it."""
    expected = np.nansum(c.reference_rates * c.tables.predicted.group_items, axis=1) * c.tables.counted
    rows = np.flatnonzero(
        c.band.eligible & ~c.checked & (expected >= 2 * max(c.band.scope.min_predicted, FEW))
    )
    if not len(rows):
        return None
    rows = rows[np.argsort(-expected[rows], kind="stable")]
    names = [f"{c.tables.labels[i]} ({c.totals[i]:,.0f}, not about {expected[i]:,.0f})" for i in rows]
    return (
        f"Common in {reference_name(vars(audit))}, but predicted too rarely to be checked: {listed(names)}. "
        "--total holds a label's number."
    )


def group_mix(audit: Audit, c: Comparison) -> str | None:
    """Warn when the mix alone moves some label's shares by half the margin."""
    unsure = c.tables.group_predicted and not c.tables.has_true_groups
    if unsure and c.against != "training":
        return "The reference follows the predicted groups, which excuses any bias in them. Give true groups."
    if c.reweighted is None or c.training_items is None:
        return None
    moved = np.nan_to_num(np.abs(c.reweighted - c.target), nan=1)[c.checked]
    if not (moved > max(c.constraints.share_margin / 2, 0.01)).any():
        return None
    now, then = c.group_items / c.group_items.sum(), c.training_items / c.training_items.sum()
    # Of two groups that moved equally far, the one that shrank.
    g = (np.abs(now - then) + ROUNDING * (now < then)).argmax()
    mix = f"{c.tables.groups[g]} is {percent(now[g])} of these items and {percent(then[g])} of training"
    if unsure:
        return f"As predicted, {mix}. Only true groups can tell whether the items differ or the model errs."
    reweighted = audit.comparisons["reweighted"]
    truth = " or --against truth" if c.tables.has_true_labels else ""
    return (
        f"The mix of groups has changed: {mix}, so even a perfect model can violate. With the reference "
        f"reweighted to this mix, {reweighted['violations']:,} of {reweighted['constrained']:,} do. "
        f"See --against reweighted{truth}."
    )


def noise(audit: Audit, c: Comparison) -> str | None:
    width = (c.high - c.low).max(axis=1)
    wide = int((c.checked & (width > 4 * max(c.constraints.share_margin, 0.025))).sum())
    if not c.failing.any() and wide:
        return (
            f"Counts are small: for {wide:,} of {plural(audit.constrained, 'checked label')} the interval is "
            "over twice as wide as the band. The match holds for these items, and may not for new ones."
        )
    if not audit.inconclusive:
        return None
    text = (
        f"Inconclusive: the 95% interval of {plural(audit.inconclusive, 'label')} reaches into the band, so "
        "a larger sample might pass."
    )
    if audit.chance is None:
        return text
    fewest, most = audit.chance["interval"]
    if not most:
        return f"{text} Yet a model that matched the reference would seldom violate at these counts."
    return f"{text} Sampling noise alone would give {fewest:,} to {plural(most, 'violation')}."


def basis(audit: Audit, c: Comparison) -> str | None:
    true = audit.comparisons["true_groups"]
    if true is None or true["amplification"] is None or audit.amplification is None:
        return None
    if abs(true["amplification"] - audit.amplification) < 0.01 and (
        audit.violations or not true["violations"]
    ):
        return None
    return (
        f"Amplification is {audit.amplification:+.3f} by predicted group and {true['amplification']:+.3f} by "
        f"true group, with {audit.violations:,} and {plural(true['violations'], 'violation')}. The first is "
        "what the model says; the second is whom its labels go to, which --blind holds."
    )


def unprotected(audit: Audit, c: Comparison) -> str | None:
    exposed = c.unprotected & ~c.adverse[:, None]
    columns = np.flatnonzero(exposed.any(axis=0))
    if not len(columns) or c.constraints.limits.get("floor"):
        return None
    parts = []
    for g in columns:
        labels = [c.tables.labels[i] for i in np.flatnonzero(exposed[:, g])]
        parts.append(
            f"{c.tables.groups[g]} in {listed(labels) if len(labels) <= 3 else plural(len(labels), 'label')}"
        )
    return (
        "A group whose reference share is within the margin could be shut out and still pass. Unprotected: "
        f"{listed(parts, 4, '; ')}. --require floor=0.8 protects them."
    )
