"""What a calibration's figures do not say by themselves. Each check gives a warning, or None."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rba.auditing import Audit
from rba.calibration.result import Calibration
from rba.constraints.families import SHARES, TOTAL
from rba.constraints.findings import Finding
from rba.constraints.options import KEEP
from rba.core.cautions import Caution, raised, ranked
from rba.core.names import lookup, quoted
from rba.core.words import listed, percent, plural
from rba.serving.ledger import why_unservable

MOVED, FEW_ITEMS = 0.05, 5
"""A total has moved when it changes by over this part of itself, and by this many items."""


def with_cautions(result: Calibration, doubts: Sequence[Caution]) -> Calibration:
    """With the reader's doubts, what no single audit can see, and the warnings of its `after`."""
    checks = (
        *(mix_at_fault, regrouped, rule_no_better, total_moved, top_outputs, holdout_unchecked),
        *(rule_changes_more, uses_group, rule_misses, timed_out, holdout_miss, rule_uncertain),
    )
    own = [*doubts, *raised(checks, result)]
    told = "group_mix" if mix_at_fault(result) else None
    audited = [each for each in result.after.warnings if each["code"] != told]
    return replace(
        result, warnings=[each["message"] for each in ranked(own)], cautions=ranked([*own, *audited])
    )


def holdout_miss(result: Calibration) -> str | None:
    if result.holdout is None or not result.holdout.clear_miss:
        return None
    stream = ", or use rba apply --state, which steers as it goes" if _streams(result) else ""
    return (
        f"On the held-out items the rule {_misses(result.holdout.after)}, and sampling error cannot explain "
        f"that. Fit it on more items that are like them{stream}."
    )


def rule_uncertain(result: Calibration) -> str | None:
    return result.outlook if result.feasible and result.likely is False else None


def mix_at_fault(result: Calibration) -> str | None:
    before = result.before
    if result.feasible or not _mix_differs(before) or before.basis != "given":
        return None
    return (
        "These items have another mix of groups than training, so its shares may be out of reach. "
        "--against reweighted asks for them at this mix."
    )


def regrouped(result: Calibration) -> str | None:
    only = result.changed - result.changed_labels
    if not result.changed_groups or 2 * only <= result.changed:
        return None
    return (
        f"In {percent(only / result.changed)} of the changes ({plural(only, 'item')}) only the predicted "
        "group moved: that alters what the model says, not who gets a label. To leave the group alone, give "
        "it with each item, or use --blind on a table with P(group)."
    )


def rule_no_better(result: Calibration) -> str | None:
    if result.mode == "distribution" or not result.feasible:
        return None
    if _no_better(result.before, result.rule_after) and not result.rule.fitted.get("shrunk"):
        return (
            "The rule does not help, even here: items with equal scores must get different outputs, and a "
            "rule treats them alike. Calibrate each batch instead"
            f"{', or use rba apply --state' if _streams(result) else ''}."
        )
    if result.holdout is not None and _no_better(result.holdout.before, result.holdout.after):
        stream = ", or use rba apply --state, which steers as it goes" if _streams(result) else ""
        return f"On the held-out items the rule is no better than none. Fit it on more items{stream}."
    return None


def total_moved(result: Calibration) -> str | None:
    before, asked = result.before, result.constraints["total"] or {}
    if asked == KEEP:
        return None
    had = {label["label"]: label["total"] for label in before.labels}
    has = {label["label"]: label["total"] for label in result.after.labels}
    binary = len(had) == 2 and not before.multi_label
    if binary and asked:
        return None
    stated = {list(had)[place] for place in lookup(list(asked), tuple(had)).tolist()}
    moved = [
        label
        for label, count in had.items()
        if label not in stated and abs(has[label] - count) > max(MOVED * count, FEW_ITEMS - 1)
    ]
    if not moved:
        return None
    moved.sort(key=lambda label: -abs(has[label] - had[label]))
    # In a yes/no task the two totals are one fact.
    moved = [before.focus or moved[0]] if binary else moved
    moves = [f"{has[at]:,.0f} items get {quoted(at)}, against {had[at]:,.0f} before" for at in moved[:2]]
    keep = "LABEL=keep" if asked else "keep in place of --confidence" if result.certificate else "keep"
    return f"In predictions.csv, {', and '.join(moves)}. --total {keep} holds that."


def top_outputs(result: Calibration) -> str | None:
    if result.mode != "distribution" or result.rule_after.passed is not False:
        return None
    return (
        f"Taking each item's likeliest output {_misses(result.rule_after)}. To constrain decisions, leave "
        "out --mode distribution."
    )


def holdout_unchecked(result: Calibration) -> str | None:
    if result.holdout is None or any(each["met"] is not None for each in result.holdout.after.requirements):
        return None
    items = plural(result.holdout.items, "item")
    return f"No label could be checked in the held-out {items}. Give --holdout more."


def rule_changes_more(result: Calibration) -> str | None:
    if result.mode == "distribution" or result.rule_changed < 2 * result.changed + FEW_ITEMS:
        return None
    why = (
        "aims inside the limits, so that new items stay there"
        if result.feasible
        else "moves towards the limits"
    )
    return (
        f"The saved rule changes {result.rule_changed:,} of these items, where predictions.csv changes "
        f"{result.changed:,}, because it {why}."
    )


def uses_group(result: Calibration) -> str | None:
    rule = result.rule
    used = result.constraints["require"] and (result.changed or rule.offsets.any())
    if rule.blind or not result.group_known or not used:
        return None
    cure = "" if result.constraints.get("within") else " (see --blind)"
    return f"The rule reads the group, which the law forbids in some uses{cure}."


def rule_misses(result: Calibration) -> str | None:
    ruled = result.rule_after
    if result.mode == "distribution" or not result.feasible or ruled.passed is not False:
        return None
    if result.rule.fitted.get("shrunk"):
        return (
            f"On these items the saved rule {_misses(ruled)}, because it is fitted for new items and does "
            "not follow the noise of a small sample. predictions.csv is exact, and --aim edge copies it."
        )
    if _no_better(result.before, ruled):
        return None
    cure = "rba apply --state keeps to the limits" if _streams(result) else "Calibrate each batch to be exact"
    return f"Even on these items the saved rule {_misses(ruled)}, as it decides each alone. {cure}."


def timed_out(result: Calibration) -> str | None:
    if not (result.timed_out and result.feasible):
        return None
    return "The time limit cut the search short, so another run may give another answer. Raise --time-limit."


def _streams(result: Calibration) -> bool:
    """Whether a stream is a cure: it must serve the rule, and it counts no weights."""
    return why_unservable(result.rule) is None and not result.rule.fitted.get("weighted")


def _mix_differs(audit: Audit) -> bool:
    return any(warning["code"] == "group_mix" for warning in audit.warnings) and audit.against == "training"


def _misses(audit: Audit) -> str:
    broken = [each for each in audit.requirements if each["met"] is False]
    if [each["name"] for each in broken] == [SHARES.name]:
        return f"leaves {plural(broken[0]['violations'], 'label')} outside the margin"
    return f"misses what is required: {listed([each['summary'] for each in broken], 2)}"


def _no_better(before: Audit, after: Audit) -> bool:
    """Whether `after` fails, and is nearer to no requirement that the model missed."""
    if after.passed is not False:
        return False
    for old, new in zip(before.requirements, after.requirements, strict=True):
        if old["met"] is not False:
            continue
        if old["name"] == SHARES.name:
            nearer = new["violations"] < old["violations"] or (after.deviation or 0) < (before.deviation or 0)
        elif old["name"] == TOTAL.name:
            nearer = _outside(new) < _outside(old)
        else:
            gain = 0 if new["value"] is None or old["value"] is None else new["value"] - old["value"]
            nearer = gain > 0 if old["at_least"] else gain < 0
        if new["met"] or nearer:
            return False
    # A rule that only slips where the model had nothing to mend is still a miss, and no more.
    return before.passed is False


def _outside(total: Finding) -> float:
    """By how many items it is missed. The value of a total that is to be kept is that already."""
    value, (least, most) = total["value"] or 0, (0, 0) if total["limit"] == KEEP else total["limit"]
    return float(max(least - value, value - most))
