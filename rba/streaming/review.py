"""The audit of a period, from its counts."""

from __future__ import annotations

from collections import Counter

from rba.auditing import Audit, Tally, audit_tally
from rba.core.counts import Counts
from rba.core.json_values import Json
from rba.core.names import listing
from rba.core.words import plural
from rba.inputs.groups import with_groups
from rba.streaming.plan import Plan
from rba.streaming.running import Running


def audit_of(plan: Plan, running: Running) -> Audit:
    rule, known = plan.rule, sorted(group for group in running.rows if group and plan.values(group))
    reference = with_groups(plan.reference, known)
    labels, groups = rule.labels, reference.groups
    table = [[running.given[label, group] for group in groups] for label in labels]
    items = [running.rows[group] for group in groups]
    counts = Counts(labels, groups, table, items, running.rows.total() - sum(items))
    tally = Tally.of_counts(counts, group_predicted=not rule.group_known, multi_label=rule.multi_label)
    return audit_tally(
        tally, reference, plan.constraints, positive=rule.positive, notes=notes_of(plan, running)
    )


def standing_of(plan: Plan, running: Running, period: str) -> Json:
    """The key `stream` of `rba apply --json`, less what is about that one run."""
    audit = audit_of(plan, running)
    return {
        "period": period,
        "items": running.items,
        "met": audit.passed,
        "under_keep": under_keep(plan, running),
        "warnings": notes_of(plan, running),
        "audit": audit.to_dict(),
    }


def under_keep(plan: Plan, running: Running) -> list[Json]:
    """The labels that the model gives often enough to be checked, and that kept less than `min_keep`."""
    given, own, constraints = Counter[str](), Counter[str](), plan.constraints
    for cells, totals in ((running.given, given), (running.own, own)):
        for (label, group), count in cells.items():
            totals[label] += count if group and plan.values(group) else 0
    least = max(constraints.min_predicted, 1)
    return [
        {"label": label, "predicted": given[label], "own": own[label]}
        for label in plan.kept
        if own[label] >= least and given[label] < max(constraints.min_keep * own[label], least)
    ]


def notes_of(plan: Plan, running: Running) -> list[str]:
    notes = []
    if running.outside:
        notes.append(f"A limit did not hold after {running.outside:,} of {plural(running.items, 'decision')}")
    if running.unknown:
        notes.append(
            f"Let through {plural(running.unknown, 'item')} with a label or group that the rule lacks"
        )
    if starved := under_keep(plan, running):
        names = listing([each["label"] for each in starved], 4)
        notes.append(
            f"Under keep, with far fewer predictions than the model's own or too few to check: {names}"
        )
    return notes
