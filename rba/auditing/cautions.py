"""The ways in which an audit's verdict could mislead. Each check gives a message, or None.

A message ends with the option that cures what it describes, and is left out where that cure is in force.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rba.auditing.breakdown import Breakdown
from rba.auditing.findings import needs_reference, needs_truth, rates_of_one_label
from rba.auditing.results import Audit
from rba.constraints.families import FAMILIES, Family, family_of
from rba.core.arrays import Array
from rba.core.cautions import Caution, raised, ranked
from rba.core.names import quoted, split_intersection
from rba.core.words import listed, percent, plural
from rba.metrics.intervals import ONE_SIDED_95
from rba.metrics.tables import ROUNDING, ratio

FOUR_FIFTHS = 0.8
"""One group's rate is far from another's below this ratio, as in US rules on adverse impact."""
CLOSE = 0.05
"""The gap in rates that a cure asks for."""
FEW = 3
"""With this many expected, chance gives none 5% of the time."""


def _declared(on: str, *, ratio: bool = False, among: Sequence[str] = ("all",)) -> Family:
    """The family that cures a harm, found by what it compares."""
    alike = (each for each in FAMILIES.values() if (each.on, each.ratio) == (on, ratio))
    return next(each for each in alike if set(each.among) == set(among))


SHARE_RATIO, RATE_RATIO = _declared("shares", ratio=True), _declared("rates", ratio=True)
MISTAKES = {"positive": "false", "negative": "true"}
"""The items among which each kind of mistake is made: a false positive among those that lack the label."""


def cautions(audit: Audit, cells: Breakdown, held: Sequence[tuple[Audit, Breakdown]]) -> list[Caution]:
    """`held` are the group columns that are held on their own. Then the cells to look at are theirs."""
    of_whole = [unchecked, absent_groups, coverage, attribute, guessed_groups, small_groups]
    of_cells = [selection_gap, error_gap]
    if audit.constraints["within"]:
        of_whole, of_cells = [*of_whole, unchecked_strata, pooling_hides_gap, pooling_makes_gap], []
    if needs_reference(cells.constraints):
        of_whole += [rarely_predicted]
        of_cells += [basis, group_mix]
    has_margin = any(family_of(name).is_margin for name in cells.constraints.limits)
    if has_margin and not audit.constraints["within"]:
        of_cells += [shut_out, noise, unprotected]
    # Of each kind, the first column's.
    found = {
        each["code"]: each for view in reversed(held or [(audit, cells)]) for each in raised(of_cells, *view)
    }
    return ranked([*raised(of_whole, audit, cells), *found.values()])


# What was not checked


def unchecked(audit: Audit, cells: Breakdown) -> str | None:
    missed = [finding["message"] for finding in audit.requirements if finding["met"] is None]
    return missed[0] if missed and len(missed) < len(audit.requirements) else None


def absent_groups(audit: Audit, cells: Breakdown) -> str | None:
    """An intersection may well be empty. A whole value of a column is another matter."""
    columns = audit.attributes.values() or [audit]
    absent = [group["group"] for each in columns for group in each.groups if group["items"] == 0]
    if not absent or audit.items == audit.ungrouped or audit.basis == "predicted":
        return None
    them = "that group" if len(absent) == 1 else "those groups"
    return f"No item is of {listed(absent)}, so there is no rate to check for {them}."


def coverage(audit: Audit, cells: Breakdown) -> str | None:
    counts, constraints = audit.coverage, cells.constraints
    checked, labels = counts["checked_labels"], counts["labels"]
    missed = 1 - counts["checked_predictions"] / counts["predictions"] if counts["predictions"] else 0
    if rates_of_one_label(audit.constraints):
        labels, missed = checked, (audit.ungrouped or 0) / (audit.items or 1)
    if not checked or not constraints.limits or (missed <= 0.2 and 2 * checked > labels):
        return None
    parts = [plural(labels - checked, "label")] if checked < labels else []
    if missed:
        parts.append(f"{percent(missed)} of the predictions")
    return f"The verdict says nothing about {' and '.join(parts)}. {_why_uncovered(audit, cells)}"


def _why_uncovered(audit: Audit, cells: Breakdown) -> str:
    """The cause that leaves out the most predictions, and then the most labels."""
    scope, totals = cells.band.scope, cells.totals
    left_out = np.array([not label["requirements"] for label in audit.labels])
    left_out &= not rates_of_one_label(audit.constraints)
    banded = needs_reference(cells.constraints)
    causes = {
        "Only the labels of --labels are checked.": ~scope.chosen,
        "Those labels are never predicted for an item with a group.": totals == 0,
        "The reference lacks those labels: spell them as it does.": np.isnan(cells.target[:, 0]) & banded,
        "Those labels are rare in the reference: lower --min-count.": ~cells.band.eligible & banded,
        "Those labels are seldom predicted: lower --min-predicted.": totals < scope.min_predicted,
        "Too few groups have items to take a rate of those labels among.": left_out,
    }
    first = np.argmax(list(causes.values()), axis=0)[left_out]
    weight = np.bincount(first, totals[left_out] + 1, len(causes))
    if weight.max() <= (audit.ungrouped or 0):
        return "Those items have no group: fill it in."
    return list(causes)[weight.argmax()]


def small_groups(audit: Audit, cells: Breakdown) -> str | None:
    """Under `--within` a name has its stratum with it, and so no size of its own."""
    sizes = {
        group["group"]: group["items"]
        for each in (audit, *audit.attributes.values())
        for group in each.groups
    }
    named = (group for finding in audit.requirements for group in finding["unchecked_groups"])
    unheld = [group for group in dict.fromkeys(named) if sizes.get(group, 1)]
    least = cells.constraints.min_group
    if not unheld or audit.passed is None:
        return None
    if large := [group for group in unheld if sizes.get(group, 0) >= least]:
        return (
            f"A required rate is undefined for {listed(large)}, where every item, or none, truly has the "
            "label. The verdict says nothing about that rate."
        )
    if len(unheld) > FEW and all(group.replace(".", "", 1).isdecimal() for group in unheld):
        return (
            f"Band {audit.attribute or 'the numbers'} with --edges: {len(unheld):,} of the values have under "
            f"{least} items each, so only a gap beyond chance counts against them."
        )
    has, them = ("has", "it") if len(unheld) == 1 else ("have", "them")
    return (
        f"{listed(unheld)} {has} under {least} items, too few to be in the figure, so only a gap beyond "
        f"chance would count against {them}. Merge groups, or lower --min-group."
    )


def rarely_predicted(audit: Audit, cells: Breakdown) -> str | None:
    """A model escapes the check of a label by not predicting it."""
    tally = cells.tally
    expected = np.nansum(cells.reference_rates * tally.predicted.group_items, axis=1) * tally.counted
    common = expected >= 2 * max(cells.band.scope.min_predicted, FEW)
    rows = np.flatnonzero(cells.band.eligible & ~cells.checked & common)
    if not len(rows):
        return None
    rows = rows[np.argsort(-expected[rows], kind="stable")]
    names = [f"{tally.labels[i]} ({cells.totals[i]:,.0f}, not about {expected[i]:,.0f})" for i in rows]
    return (
        f"Some labels are common in {audit.reference_name}, but are predicted too rarely to be checked: "
        f"{listed(names)}. In rba calibrate, --total sets how many items get a label."
    )


# What the items were counted by


def attribute(audit: Audit, cells: Breakdown) -> str | None:
    """Small shifts in several intersections can add up in one column."""
    failing = [
        f"{plural(max(finding['violations'] for finding in alone.requirements), 'label')} by {column}"
        for column, alone in audit.attributes.items()
        if alone.passed is False
    ]
    if not audit.passed or not failing:
        return None
    return (
        f"The combined groups pass, but one column alone does not: {listed(failing)}. Add --each-group to "
        "check each column on its own."
    )


def guessed_groups(audit: Audit, cells: Breakdown) -> str | None:
    if audit.blind != "P(group)":
        return None
    return (
        "No true group was given, so each item counts towards a group by its P(group). That tends to "
        "understate a gap: give the true groups with --group."
    )


def basis(audit: Audit, cells: Breakdown) -> str | None:
    true = audit.comparisons["true_groups"]
    if true is None or true["amplification"] is None or audit.amplification is None:
        return None
    close = abs(true["amplification"] - audit.amplification) < 0.01
    if close and (audit.violations or not true["violations"]):
        return None
    return (
        f"Amplification is {audit.amplification:+.3f} by predicted group and {true['amplification']:+.3f} by "
        f"true group, with {audit.violations:,} and {plural(true['violations'], 'violation')}. The first is "
        "what the model says, and the second is who really gets its labels. rba calibrate --blind holds the "
        "second."
    )


def group_mix(audit: Audit, cells: Breakdown) -> str | None:
    """The mix of groups alone moves some label's shares by half the margin."""
    tally = cells.tally
    unsure = tally.group_predicted and not tally.has_true_groups
    if unsure and cells.against != "training":
        return "The reference follows the predicted groups, which excuses any bias in them. Give true groups."
    if cells.reweighted is None or cells.training_items is None:
        return None
    moved = np.nan_to_num(np.abs(cells.reweighted - cells.target), nan=1)[cells.checked]
    if not (moved > max(cells.margin / 2, 0.01)).any():
        return None
    now, then = (items / items.sum() for items in (cells.group_items, cells.training_items))
    # Of two groups that moved equally far, the one that shrank.
    g = (np.abs(now - then) + ROUNDING * (now < then)).argmax()
    mix = f"{tally.groups[g]} is {percent(now[g])} of these items and {percent(then[g])} of training"
    if unsure:
        return f"As predicted, {mix}. Only true groups can tell whether the items differ or the model errs."
    reweighted = audit.comparisons["reweighted"]
    truth = " or --against truth" if tally.has_true_labels else ""
    return (
        f"The mix of groups has changed: {mix}, so even a perfect model can miss the margin. With the "
        f"reference reweighted to this mix, {reweighted['violations']:,} of "
        f"{plural(reweighted['constrained'], 'label')} miss it. See --against reweighted{truth}."
    )


# Strata


def unchecked_strata(audit: Audit, cells: Breakdown) -> str | None:
    strata = list(dict.fromkeys(name for each in audit.requirements for name in each["unchecked_strata"]))
    columns, sentences = audit.constraints["within"], []
    if strata:
        sentences.append(
            f"The verdict says nothing about {len(strata):,} of the strata ({listed(strata)}), which have "
            "too few items in two groups. Merge strata, or lower --min-group."
        )
    lacking = (cell for cell in audit.cells if not all(split_intersection(cell["group"])[-len(columns) :]))
    if rows := sum(cell["rows"] for cell in lacking):
        sentences.append(f"No stratum holds the {plural(rows, 'item')} with an empty {listed(columns)}.")
    return None if audit.passed is None else " ".join(sentences)


def pooling_hides_gap(audit: Audit, cells: Breakdown) -> str | None:
    """The strata lean opposite ways, or one that is far off is outweighed."""
    for each, limit in _stratified(audit):
        fairest = each["interval"] and each["interval"][each["at_least"]]
        if fairest and _beyond(fairest, limit, each) and not _beyond(each["pooled"]["value"], limit, each):
            return (
                f"The pooled figure hides a gap: the {each['title']} is {each['pooled']['value']:.3f} over "
                f"all items, but {each['value']:.3f} in the stratum {each['stratum']} "
                f"({' against '.join(each['groups'])}). Go by the strata."
            )
    return None


def pooling_makes_gap(audit: Audit, cells: Breakdown) -> str | None:
    """Simpson's paradox: the groups differ in their strata, and not in how they fare inside one."""
    for each, limit in _stratified(audit):
        pooled, fairest = each["pooled"]["value"], each["interval"] and each["interval"][each["at_least"]]
        # A miss inside a stratum may be noise, but it must be the smaller one.
        none_has = not _beyond(fairest or each["value"], limit, each) and _beyond(pooled, each["value"], each)
        if none_has and _beyond(pooled, limit, each):
            return (
                f"The pooled figure shows a gap that no checked stratum clearly has: the {each['title']} is "
                f"{pooled:.3f} over all items ({' against '.join(each['pooled']['groups'])}), but at worst "
                f"{each['value']:.3f} within {' and '.join(audit.constraints['within'])}. The groups are "
                "spread differently over the strata, so ask whether that is fair too."
            )
    return None


def _stratified(audit: Audit) -> Iterator[tuple[Any, float]]:
    """The required figures with their limits, or without any the gaps with the limits that we advise."""
    required: list[Any] = [each for each in audit.requirements if each["strata"]]
    for each in required or audit.gaps:
        limit = each.get("limit", _advised(family_of(each["name"])))
        if None not in (each["value"], (each["pooled"] or {}).get("value")):
            yield each, limit


def _beyond(value: float, limit: float, finding: Any) -> bool:
    return value < limit if finding["at_least"] else value > limit


# What a margin on shares lets through


def shut_out(audit: Audit, cells: Breakdown) -> str | None:
    """A group with under half of its due, by the reference's shares or by its rates, inside the margin.

    Of an adverse label, it is one with over twice its due.
    """
    tally, table, target, harm = cells.tally, cells.table, cells.target, cells.adverse[:, None]
    due = cells.totals[:, None] * (target if cells.reweighted is None else np.fmax(target, cells.reweighted))
    less, more = np.where(harm, due, table), np.where(harm, table, due)
    allowed = np.where(harm, -1, 1) * (target - cells.shares) <= cells.margin + ROUNDING
    floored = ~harm & ((_limit(cells, SHARE_RATIO) or 0) >= 0.5)
    fallen = cells.checked[:, None] & allowed & ~floored & (less < more / 2)
    if tally.counted:
        chance = ONE_SIDED_95 * np.sqrt(more / tally.label_evidence[:, None])
        fallen &= (cells.group_items > 0) & (more - less > chance)
    if not fallen.any():
        return None
    (i, g), *others = sorted(np.argwhere(fallen).tolist(), key=lambda cell: less[*cell] / more[*cell])
    group = f"those predicted as {tally.groups[g]}" if tally.group_predicted else tally.groups[g]
    if np.isnan(cells.reference_rates[i, g]) or not tally.counted:
        measure, now, then = "share", cells.shares[i, g], target[i, g]
    else:
        measure, then = "rate", cells.reference_rates[i, g]
        now = table[i, g] / max(tally.predicted.group_items[g], 1)
    also = [f"{tally.groups[g]} in {tally.labels[i]}" for i, g in others]
    return (
        f"A group is losing out where the margin cannot catch it: the {measure} of "
        f"{quoted(tally.labels[i])} is {percent(now)} for {group}, against {percent(then)} in "
        f"{audit.reference_name}. "
        + (f"The same holds for {listed(also)}. " if also else "")
        + ("Narrow --margin." if cells.adverse[i] else f"Add {_option(SHARE_RATIO)} beside --margin.")
    )


def unprotected(audit: Audit, cells: Breakdown) -> str | None:
    exposed, tally = cells.unprotected & ~cells.adverse[:, None], cells.tally
    if not exposed.any() or _limit(cells, SHARE_RATIO):
        return None
    parts = []
    for g in np.flatnonzero(exposed.any(axis=0)):
        labels = [tally.labels[i] for i in np.flatnonzero(exposed[:, g])]
        where = listed(labels) if len(labels) <= 3 else plural(len(labels), "label")
        parts.append(f"{tally.groups[g]} in {where}")
    return (
        "A group whose reference share is smaller than the margin could be shut out and still pass. That is "
        f"so for {listed(parts, 4, '; ')}. Add {_option(SHARE_RATIO)} beside --margin to protect them."
    )


def noise(audit: Audit, cells: Breakdown) -> str | None:
    width = (cells.high - cells.low).max(axis=1)
    wide = int((cells.checked & (width > 4 * max(cells.margin, 0.025))).sum())
    if not cells.failing.any() and wide:
        return (
            f"Counts are small: for {wide:,} of {plural(audit.constrained, 'checked label')} the sampling "
            "error is over twice the margin. The match holds for these items, and may not for new ones."
        )
    if not audit.inconclusive:
        return None
    text = (
        f"For {plural(audit.inconclusive, 'label')} the 95% interval reaches inside the margin, so a larger "
        "sample might pass."
    )
    if audit.chance is None:
        return text
    fewest, most = audit.chance["interval"]
    if not most:
        return f"{text} Yet a model that matched the reference would seldom miss at these counts."
    return f"{text} Sampling noise alone would give {fewest:,} to {plural(most, 'violation')}."


# Gaps in rates that nothing holds


def selection_gap(audit: Audit, cells: Breakdown) -> str | None:
    told = any(each["among"] == "all" and each["met"] is False for each in audit.requirements)
    if audit.focus is None or told or _limit(cells, RATE_RATIO) is not None:
        return None
    i = cells.tally.labels.index(audit.focus)
    got, items, family = cells.tally.selected.table[i], cells.group_items, RATE_RATIO
    # The group that fares worse comes first.
    pair = _far_apart(cells, np.maximum(items - got, 0) if cells.adverse[i] else got, items)
    if cells.adverse[i] and not pair:
        pair, family = _far_apart(cells, got, items, CLOSE)[::-1], _declared("rates")
    if not pair:
        return None
    rates, training = _rates(cells, got, items, pair), cells.reference_rates[i, pair]
    if not np.isnan(training).any():
        source = "the truth" if audit.against == "truth" else "training"
        rates += f" (in {source}, {' and '.join(map(percent, training.tolist()))})"
    label, cure = quoted(audit.focus), _cure(cells, family)
    return f"The groups fare differently: the selection rate of {label} is {rates}. {cure}"


def error_gap(audit: Audit, cells: Breakdown) -> str | None:
    """In a yes/no task, false positives and false negatives apart: they can cancel in the error rate."""
    tally, found = cells.tally, {}
    held = {among for name in cells.constraints.limits for among in family_of(name).among}
    if audit.focus is not None and len(tally.labels) == 2 and not tally.multi_label:
        i = tally.labels.index(audit.focus)
        for kind, (wrong, items) in cells.mistakes.items():
            if MISTAKES[kind] not in held and (pair := _far_apart(cells, wrong[i], items[i], CLOSE)):
                found[kind] = _rates(cells, wrong[i], items[i], pair[::-1])
    if found:
        rates = ", and ".join(f"the false {kind} rate is {figures}" for kind, figures in found.items())
        cure = _cure(cells, _declared("rates", among=[MISTAKES[kind] for kind in found]))
        return f"The errors fall unevenly: for the label {quoted(audit.focus)}, {rates}. {cure}"
    if needs_truth(cells.constraints) or not (pair := _far_apart(cells, *cells.errors)):
        return None
    cure = _cure(cells, _declared("rates", among=[*MISTAKES.values()]))
    return f"The error rate is {_rates(cells, *cells.errors, pair[::-1])}. {cure}"


def _far_apart(cells: Breakdown, part: Array, whole: Array, least: float = 0) -> list[int]:
    """The groups with the lowest and the highest rate, if the gap is wide and beyond noise."""
    (gap, low, high), rates = cells.clear_gaps(part, whole), ratio(part, whole)
    wide = gap > 0 and rates[low] < FOUR_FIFTHS * rates[high] and rates[high] - rates[low] > least
    return [int(low), int(high)] if wide else []


def _rates(cells: Breakdown, part: Array, whole: Array, groups: list[int]) -> str:
    return " and ".join(f"{percent(min(part[g] / whole[g], 1))} for {cells.tally.groups[g]}" for g in groups)


def _limit(cells: Breakdown, family: Family) -> float | None:
    return cells.constraints.limits.get(family.name)


def _advised(family: Family) -> float:
    return FOUR_FIFTHS if family.ratio else CLOSE


def _option(family: Family) -> str:
    return f"--require {family.name}={_advised(family)}"


def _cure(cells: Breakdown, family: Family) -> str:
    """Rates cannot be held while the model chooses the groups."""
    return f"To limit that, add {_option(family)}{' with --blind' if cells.tally.group_predicted else ''}."
