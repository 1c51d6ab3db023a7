"""An audit's result in plain sentences: a headline, what was checked, and what it means."""

from __future__ import annotations

from collections import Counter

from rba.auditing.findings import rates_of_one_label
from rba.auditing.results import Audit
from rba.constraints.families import FAMILIES, RATE_NAMES, family_of
from rba.core.names import quoted
from rba.core.words import listed, percent, plural, points
from rba.inputs.table import SEPARATOR
from rba.metrics.tables import ROUNDING
from rba.report.findings import audit_headline, but, caveats

WAYS_OUT = {
    "not in the reference": "spell the labels as the reference does",
    "never predicted with a group": "fill in the group column",
    "seen under": "lower --min-count",
    "predicted under": "lower --min-predicted",
}


def verdict(audit: Audit, *, weighted: bool = False) -> dict[str, str]:
    first, *others = audit.requirements
    coverage = _coverage(audit)
    if audit.gaps and audit.nothing_required:
        headline, meaning = _measured(audit)
        coverage = f"Measured {_rates_of(audit, ['all'])}{_left_out(audit)}."
    elif others or not family_of(first["name"]).is_margin or audit.constraints["within"]:
        headline, meaning = _required(audit)
    elif first["by"] == "true group" and audit.basis == "predicted":
        headline, meaning = _regrouped(audit)
    elif not audit.constrained:
        headline = "No label could be checked, so this is neither a pass nor a failure."
        meaning = _why_not(audit)
    elif audit.passed:
        headline, meaning = _matching(audit)
    else:
        headline, meaning = _departing(audit), _direction(audit)
    if weighted:
        coverage += " Items are counted by their weights."
    return {"headline": headline, "coverage": coverage, "meaning": meaning}


def _required(audit: Audit) -> tuple[str, str]:
    deciding = [finding for finding in audit.requirements if finding["met"] is audit.passed]
    return audit_headline(vars(audit)), max(deciding, key=lambda each: bool(each["conclusive"]))["message"]


def _measured(audit: Audit) -> tuple[str, str]:
    """Without a requirement or a reference there are still the gaps in the selection rate."""
    gaps = [gap for gap in audit.gaps if gap["among"] in ("all", "spared")]
    figures = " and ".join(
        "the {title} is {value:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})".format_map(gap)
        for gap in gaps
    )
    first = gaps[0]
    where = f"by {first['attribute'] or audit.attribute or 'group'}"
    if first["stratum"]:
        where += f" within {' and '.join(audit.constraints['within'])}"
    return (
        f"Nothing was required, so this is neither a pass nor a failure: {where}, {figures}.",
        first["message"],
    )


def _regrouped(audit: Audit) -> tuple[str, str]:
    finding, margin = audit.requirements[0], points(audit.constraints["margin"])
    return (
        f"By true group, {finding['violations']:,} of {plural(finding['checked'], 'checked label')} miss the "
        f"margin of {margin}, though all match by predicted group.",
        "The model says that its labels go to other groups than they do. rba calibrate --blind holds the "
        "true groups.",
    )


def _matching(audit: Audit) -> tuple[str, str]:
    name, margin = audit.reference_name, points(audit.constraints["margin"])
    return (
        f"Every checked label is within {margin} of the group shares of {name}{but(caveats(vars(audit)))}.",
        f"That is not the same as fair: any gap between the groups in {name} is kept.",
    )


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
        return f"{text}, but sampling error could explain that, so it is inconclusive."
    return f"{text} ({audit.inconclusive:,} inconclusive)." if audit.inconclusive else f"{text}."


def _direction(audit: Audit) -> str:
    shifted = any(warning["code"] == "group_mix" for warning in audit.warnings)
    known = audit.basis == "given" or audit.group_accuracy is not None
    if shifted and known and audit.violations and not audit.comparisons["reweighted"]["violations"]:
        return "These items have another mix of groups than training, and that alone can explain it."
    gain, ends, name = audit.amplification or 0.0, audit.intervals["amplification"], audit.reference_name
    off = f"a label's shares are off by {points(audit.deviation or 0.0, 1)} on average"
    checked = (label for label in audit.labels if label["status"] != "unchecked")
    worst = max(checked, key=lambda label: label["deviation"])
    cells = worst["groups"]
    if max(cell["reference_share"] for cell in cells.values()) <= 1 / len(cells) + ROUNDING:
        group = worst["worst_group"]
        share, due = (percent(cells[group][key]) for key in ("share", "reference_share"))
        return (
            f"{group} is {share} of {worst['label']}, against {due} in {name}, and {off}. Amplification "
            "cannot show that, as the label has no majority group there."
        )
    if round(gain, 3) == 0 or (ends is not None and ends[0] <= 0 <= ends[1]):
        return f"There is no clear amplification overall, but {off}."
    if gain < 0:
        # The groups that gain may be over-represented too, so this is not called less skew.
        return f"The predictions lean {points(-gain, 1)} less to each label's majority group, and {off}."
    return (
        f"The predictions amplify the skew: on average they lean {points(gain, 1)} further to each label's "
        f"majority group than in {name}."
    )


def _coverage(audit: Audit) -> str:
    coverage, items = audit.coverage, plural(audit.items or 0, "item")
    families = [FAMILIES[name] for name in audit.constraints["require"]]
    text = f"{coverage['checked_labels']:,} of {plural(coverage['labels'], 'label')}"
    if not families:
        return f"Checked only the totals, among {items}, and no gap between groups."
    if coverage["checked_labels"] and rates_of_one_label(audit.constraints):
        text = _rates_of(audit, [among for family in families for among in family.among])
    elif coverage["predictions"]:
        share = percent(coverage["checked_predictions"] / coverage["predictions"])
        pairs = f"the {plural(coverage['predictions'], 'prediction')} for " if audit.multi_label else ""
        text += f", covering {share} of {pairs}{items}"
    if strata := next((each["strata"] for each in audit.requirements if each["strata"]), None):
        checked = sum(row["met"] is not None for row in strata)
        text += (
            f", in {checked:,} of the {len(strata):,} strata of {' and '.join(audit.constraints['within'])}"
        )
    if bases := sorted({finding["by"] for finding in audit.requirements} - {"group"}):
        text += f", by {' and '.join(bases)}"
    return f"Checked {text}{_left_out(audit)}."


def _rates_of(audit: Audit, kinds: list[str]) -> str:
    *others, last = (RATE_NAMES[among] for among in dict.fromkeys(kinds))
    rates = f"{', '.join(others)} and {last}" if others else last
    # A ratio is of the favourable label, which need not be the positive one.
    label = next((each["label"] for each in audit.requirements if each["rates"]), audit.focus)
    groups = _groups_in(audit)
    if audit.constraints["each_group"] and audit.attributes:
        groups = " and ".join(f"{_groups_in(alone)} by {name}" for name, alone in audit.attributes.items())
    items = plural(audit.items or 0, "item")
    return f"the {rates} of {quoted(label)} for {groups}, among {items}"


def _groups_in(audit: Audit) -> str:
    return plural(sum(bool(group["items"]) for group in audit.groups), "group")


def _left_out(audit: Audit) -> str:
    return f"; {plural(audit.ungrouped, 'item')} without a group counted nowhere" if audit.ungrouped else ""


def _why_not(audit: Audit) -> str:
    if audit.items == 0:
        return "There are no predictions."
    if audit.items is not None and audit.ungrouped == audit.items:
        return "No prediction has a group; fill in the group column, or name another with --group."
    if audit.nothing_required:
        return "There is no reference and no requirement; give --reference, or say --require parity=0.05."
    joined = [label["label"] for label in audit.labels if SEPARATOR in label["label"]]
    if 2 * len(joined) > len(audit.labels):
        return f"Most labels look like sets, as {quoted(joined[0])} does; pass --multi-label to split them."
    reasons = Counter(label["reason"] for label in audit.labels)
    parts = []
    for reason, count in reasons.most_common():
        names = listed([label["label"] for label in audit.labels if label["reason"] == reason], 2)
        parts.append(f"{plural(count, 'label')} {reason} ({names})")
    ways = [way for start, way in WAYS_OUT.items() if any(reason.startswith(start) for reason in reasons)]
    return f"That leaves out {', '.join(parts)}; {', or '.join(ways) or 'check other labels'}."
