"""An audit's result in three plain sentences, which the terminal, the JSON and the page all show."""

from __future__ import annotations

from collections import Counter

from rba.auditing.results import Audit
from rba.constraints.band import Shares
from rba.core.names import quoted
from rba.core.words import listed, percent, plural, points
from rba.metrics.tables import ROUNDING
from rba.report.phrases import caveats

WAYS_OUT = {
    "not in the reference": "spell the labels as the reference does",
    "never predicted with a group": "fill in the group column",
    "seen under": "lower --min-count",
    "predicted under": "lower --min-predicted",
}


def verdict(audit: Audit, *, weighted: bool = False) -> dict[str, str]:
    first, *others = audit.requirements
    if others or first["name"] != Shares.name:
        headline, meaning = _required(audit)
    elif first["by"] == "true group" and audit.basis == "predicted":
        headline, meaning = _regrouped(audit)
    elif not audit.constrained:
        headline, meaning = (
            "No label could be checked, so this is neither a pass nor a failure.",
            _why_not(audit),
        )
    elif audit.passed:
        headline, meaning = _matching(audit)
    else:
        headline, meaning = _departing(audit), _direction(audit)
    coverage = _coverage(audit) + " Items are counted by their weights." * weighted
    return {"headline": headline, "coverage": coverage, "meaning": meaning}


def _required(audit: Audit) -> tuple[str, str]:
    by = "" if audit.attribute is None else f" by {audit.attribute}"
    shown = [finding for finding in audit.requirements if finding["met"] is audit.passed]
    figures = listed([finding["summary"] for finding in shown], 4)
    if audit.passed is None:
        return f"Neither a pass nor a failure{by}: {figures}.", shown[0]["message"]
    if audit.passed:
        but = f", but {' and '.join(found)}" if (found := caveats(vars(audit))) else ""
        return f"Meets what is required{by}: {figures}{but}.", shown[0]["message"]
    noise = "" if audit.conclusive else ", but by less than the sampling error: inconclusive"
    worst = max(shown, key=lambda finding: bool(finding["conclusive"]))
    return f"Misses what is required{by}: {figures}{noise}.", worst["message"]


def _regrouped(audit: Audit) -> tuple[str, str]:
    finding, margin = audit.requirements[0], points(audit.constraints["margin"])
    return (
        f"By true group, {finding['violations']:,} of {plural(finding['checked'], 'checked label')} miss the "
        f"margin of {margin}, though all match by predicted group.",
        "The model says that its labels go to other groups than they do. --blind holds the true groups.",
    )


def _matching(audit: Audit) -> tuple[str, str]:
    name = audit.reference_name
    owner = f"{name}'" if name.endswith("s") else f"{name}'s"
    headline = f"Matches {owner} skew to within {points(audit.constraints['margin'])} on each checked label"
    if found := caveats(vars(audit)):
        headline += f", but {' and '.join(found)}"
    return f"{headline}.", f"That is not the same as fair: any gap between the groups in {name} is kept."


def _departing(audit: Audit) -> str:
    name, margin = audit.reference_name, points(audit.constraints["margin"])
    count = audit.violations or audit.above_cap
    text = f"{count:,} of {plural(audit.constrained, 'checked label')} {'is' if count == 1 else 'are'} "
    if audit.violations:
        text += f"more than {margin} from the group shares of {name}"
        if audit.above_cap:
            text += f", and {audit.above_cap:,} more skewed than --no-amplification allows"
    else:
        text += f"more skewed than {name}, which --no-amplification forbids"
    if not audit.conclusive:
        return f"{text}, but by less than the sampling error: inconclusive."
    return f"{text} ({audit.inconclusive:,} inconclusive)." if audit.inconclusive else f"{text}."


def _direction(audit: Audit) -> str:
    shifted = any(warning["code"] == "group_mix" for warning in audit.warnings)
    known = audit.basis == "given" or audit.group_accuracy is not None
    if shifted and known and audit.violations and not audit.comparisons["reweighted"]["violations"]:
        return "These items have another mix of groups than training, and that alone can explain it."
    gain, ends = audit.amplification or 0.0, audit.intervals["amplification"]
    off = f"a label's furthest group is off by {points(audit.deviation or 0.0, 1)} on average"
    worst = max(
        (label for label in audit.labels if label["status"] != "unchecked"),
        key=lambda label: label["deviation"],
    )
    cells = worst["groups"]
    if max(cell["reference_share"] for cell in cells.values()) <= 1 / len(cells) + ROUNDING:
        group = worst["worst_group"]
        share, due = (percent(cells[group][key]) for key in ("share", "reference_share"))
        return (
            f"{group} is {share} of {worst['label']}, against {due} in {audit.reference_name}; {off}. "
            "Amplification cannot show that, as no group leads there."
        )
    if round(gain, 3) == 0 or (ends is not None and ends[0] <= 0 <= ends[1]):
        return f"There is no clear amplification overall, but {off}."
    if gain < 0:
        # The groups that gain may be over-represented too, so this is not called less skew.
        return f"The groups that lead a label lose {points(-gain, 1)} of its share, and {off}."
    return (
        "The predictions amplify the skew: on average, the groups that already lead a label gain "
        f"{points(gain, 1)} of its share."
    )


def _coverage(audit: Audit) -> str:
    coverage = audit.coverage
    text = f"Checked {coverage['checked_labels']:,} of {plural(coverage['labels'], 'label')}"
    if not audit.constraints["require"]:
        return (
            f"Checked only the totals, among {plural(audit.items or 0, 'item')}, and no gap between groups."
        )
    if audit.constraints["positive"] and all(each["rates"] for each in audit.requirements):
        groups = sum(bool(each["items"]) for each in audit.groups)
        among = f"{plural(groups, 'group')}, with {plural(audit.items or 0, 'item')} in all"
        text = f"Checked the selection rate of {quoted(audit.focus)} for {among}"
    elif coverage["predictions"]:
        share = percent(coverage["checked_predictions"] / coverage["predictions"])
        pairs = f"the {plural(coverage['predictions'], 'prediction')} for " if audit.multi_label else ""
        text += f", covering {share} of {pairs}{plural(audit.items or 0, 'item')}"
    bases = sorted({finding["by"] for finding in audit.requirements} - {"group"})
    if bases:
        text += f", by {' and '.join(bases)}"
    if audit.ungrouped:
        text += f"; {plural(audit.ungrouped, 'item')} without a group counted nowhere"
    return f"{text}."


def _why_not(audit: Audit) -> str:
    if audit.items == 0:
        return "There are no predictions."
    if audit.items is not None and audit.ungrouped == audit.items:
        return "No prediction has a group; fill in the group column, or name another with --group."
    if all(label["reason"] == "without a reference" for label in audit.labels):
        return "There is no reference and no requirement; give --reference, or say --require parity=0.05."
    reasons = Counter(label["reason"] for label in audit.labels)
    parts = []
    for reason, count in reasons.most_common():
        names = listed([label["label"] for label in audit.labels if label["reason"] == reason], 2)
        parts.append(f"{plural(count, 'label')} {reason} ({names})")
    ways = [way for start, way in WAYS_OUT.items() if any(reason.startswith(start) for reason in reasons)]
    return f"{', '.join(parts)}; {', or '.join(ways) or 'check other labels'}."
