"""What a state has to tell: the audit of a period, and the explanation of one decision."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rba.auditing import Audit, Tally, audit_tally
from rba.constraints.findings import refuse_guess
from rba.core.counts import Counts
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import listing, quoted, split_intersection
from rba.core.words import plural
from rba.inputs import kinds
from rba.inputs.groups import with_groups
from rba.rule import Rule
from rba.rule.rule import yes_label
from rba.serving.ledger import Plan
from rba.serving.ranking import QueryPlan
from rba.serving.records import PeriodTotals, Record, Rows


def audit_of(rule: Rule, totals: PeriodTotals, plan: Plan | QueryPlan | None = None) -> Audit:
    """The audit of some counts. A stream's `plan` leaves out the groups that it let through."""
    if isinstance(plan, QueryPlan):
        return plan.audit(totals, warnings_of(plan, totals))
    # A total was a number of the items that the rule was fitted on.
    constraints, reference = replace(rule.constraints, total=()), rule.reference
    assert reference is not None
    known = sorted(
        group for group in totals.rows if group and (plan is None or plan.places(group) is not None)
    )
    reference = with_groups(reference, known)
    labels, groups = rule.labels, reference.groups
    table = [[totals.given[label, group] for group in groups] for label in labels]
    items = [totals.rows[group] for group in groups]
    counts = Counts(labels, groups, table, items, totals.rows.total() - sum(items))
    tally = Tally.of_counts(counts, group_predicted=not rule.group_known, multi_label=rule.multi_label)
    notes = [] if plan is None else warnings_of(plan, totals)
    return audit_tally(tally, reference, constraints, positive=rule.positive, notes=notes)


def standing_of(plan: Plan | QueryPlan, totals: PeriodTotals, period: str) -> Json:
    """The key `stream` of `rba apply --json`, less what is about that one run."""
    audit = audit_of(plan.rule, totals, plan)
    met, warnings = audit.passed, warnings_of(plan, totals)
    try:
        refuse_guess(audit.requirements)
    except InputError as doubt:
        met = met and None
        warnings.append(f"Calibrate the rule again, because {doubt}.")
    return {
        "period": period,
        "items": totals.items,
        "met": met,
        "under_keep": under_keep(plan, totals),
        "warnings": warnings,
        "audit": audit.to_dict(),
    }


def under_keep(plan: Plan | QueryPlan, totals: PeriodTotals) -> list[Json]:
    """The labels that the model gives often enough to be checked, and that kept less than `min_keep`."""
    if isinstance(plan, QueryPlan):
        return []
    given, own, constraints = Counter[str](), Counter[str](), plan.constraints
    for cells, sums in ((totals.given, given), (totals.own, own)):
        for (label, group), count in cells.items():
            sums[label] += count if group and plan.places(group) is not None else 0
    least = max(constraints.min_predicted, 1)
    return [
        {"label": label, "predicted": given[label], "own": own[label]}
        for label in plan.kept
        if own[label] >= least and given[label] < max(constraints.min_keep * own[label], least)
    ]


def warnings_of(plan: Plan | QueryPlan, totals: PeriodTotals) -> list[str]:
    found = []
    if totals.outside:
        found.append(f"A limit did not hold after {totals.outside:,} of {plural(totals.items, 'decision')}.")
    if totals.unknown:
        found.append(
            f"Let through {plural(totals.unknown, 'item')} with a label or group that the rule lacks."
        )
    if within := len(plan.constraints.within):
        seen = {split_intersection(group)[-within:] for group in plan.rule.groups}
        strata = ((split_intersection(group)[-within:], rows) for group, rows in totals.rows.items() if group)
        if new := sum(rows for stratum, rows in strata if all(stratum) and stratum not in seen):
            found.append(
                f"Decided {plural(new, 'item')} in strata that the rule has not seen, from its common "
                "offsets."
            )
    if starved := under_keep(plan, totals):
        found.append(
            "The stream does not enforce --min-keep, and these labels fell below it: "
            f"{listing([each['label'] for each in starved], 4)}."
        )
    return found


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """One person's record, and why they got their answer. `print` it for a few sentences.

    Attributes:
        number: Its place in the stream, from 1, and `time` when it was decided.
        rule: Which of the state's rules decided it, from 1.
        label: The answer that stands: a name, or a list of them for a set of labels or a sequence. For a
            query, it lists the candidates' ranks in the order of their ids.
        model_label: The model's own answer.
        score: The model's score for a yes or no, or else its scores by label. None where they were not
            kept. For a yes or no, a logit is shown as its probability.
        cutoff: For a yes or no, the score at which this person's group got a yes at that moment.
        forced, outside, unknown: Its marks.
        review: If it was overridden: the `reviewer`, `reason` and `time`, and the stream's own `label`.
        message: The same in words.
    """

    id: str
    number: int
    time: str
    period: str
    rule: int
    group: str | None
    label: Any
    model_label: Any
    score: float | dict[str, float] | None
    cutoff: float | None
    forced: bool
    outside: bool
    unknown: bool
    review: Json | None
    message: str

    def to_dict(self) -> Json:
        """The object that `--json` prints."""
        return {"format": "rba-decision", "format_version": 1, **asdict(self)}

    def __str__(self) -> str:
        return self.message


def label_of(rule: Rule, rows: Rows) -> Any:
    """An output as JSON: a label, a list for a set, or a list of those for tokens."""
    each = [list(labels) if rule.multi_label else next(iter(labels), None) for _, labels in rows]
    return each[0] if len(each) == 1 else each


def _ranks(rows: Rows) -> str:
    """A query's ranks, with a dash for each candidate who is not shown."""
    return f"({', '.join(ranks[0] if ranks else '-' for _, ranks in rows)})"


def explanation_of(record: Record, rule: Rule) -> Explanation:
    """`rule` is the one that made the decision."""
    assert record.id is not None
    review, score, cutoff = record.review, _score(record, rule), record.cutoff
    cutoff = None if cutoff is None else _rounded(rule.score_at(cutoff))
    answered = label_of(rule, record.answered)
    own, groups = label_of(rule, record.own), {name for name, _ in record.output}
    group = groups.pop() if len(groups) == 1 else None
    what = f"answered {answered!r} for the id {quoted(record.id)}"
    if rule.top:
        what = (
            f"gave the candidates of the query {quoted(record.id)}, in the order of their ids as text, the "
        )
        what += f"ranks {_ranks(record.answered)}"
    sentences = [f"The stream {what} at {iso_time(record.time)}."]
    if isinstance(score, float) and cutoff is not None:
        who = "an item without a group" if group is None else f"the group {quoted(group)}"
        yes = yes_label(rule)
        sentences.append(
            f"The score was {score:g}, and the threshold of {yes!r} for {who} was then {cutoff:g}."
        )
        if not record.forced and ((score > cutoff) != rule.lower_is_better) != (answered == yes):
            sentences.append(
                "The threshold was set aside, as overruling the model would have cost this item too much."
            )
    alone = _ranks(record.own) if rule.top else repr(own)
    sentences.append(f"The model alone gives {'the same' if own == answered else alone}.")
    if record.forced:
        sentences.append("The answer was forced in order to keep a limit, so a person should review it.")
    reviewed = None
    if review is not None:
        when = iso_time(review.time)
        reviewed = {"reviewer": review.reviewer, "reason": review.reason, "time": when, "label": answered}
        why = f": {review.reason!r}" if review.reason else "."
        new = label_of(rule, record.output)
        sentences.append(f"{quoted(review.reviewer)} changed it to {new!r} at {when}{why}")
    return Explanation(
        id=record.id,
        number=record.number,
        time=iso_time(record.time),
        period=record.period,
        rule=record.rule,
        group=group,
        label=label_of(rule, record.output),
        model_label=own,
        score=score,
        cutoff=cutoff,
        forced=record.forced,
        outside=record.outside,
        unknown=record.unknown,
        review=reviewed,
        message=" ".join(sentences),
    )


def _score(record: Record, rule: Rule) -> float | dict[str, float] | None:
    if record.inputs is None or rule.top or record.choice is not None or len(record.own) != 1:
        return None
    values = np.frombuffer(record.inputs, "<f4").astype(np.float64)
    if record.cutoff is not None:
        chance = values[0] if rule.score_kind == kinds.PROBABILITY else 0.5 + 0.5 * np.tanh(values[0] / 2)
        return _rounded(rule.score_at(float(chance)))
    by_label = rule.group_known and len(values) == len(rule.labels)
    return dict(zip(rule.labels, map(_rounded, values.tolist()), strict=True)) if by_label else None


def _rounded(score: float) -> float:
    """To the digits that were stored, and finite."""
    return float(f"{np.clip(score, -1e38, 1e38):.6g}")
