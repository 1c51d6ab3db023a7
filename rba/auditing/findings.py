"""Judge counted predictions by what is required, with the same arithmetic as the solver."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from rba.auditing.breakdown import pairs
from rba.auditing.intervals import with_intervals
from rba.auditing.tally import Tally
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import FAMILIES, NEED_REFERENCE, NEED_TRUTH, RATES, TOTAL
from rba.constraints.findings import Finding, Standing, unchecked_finding
from rba.constraints.options import KEEP, Constraints
from rba.constraints.scope import Scope, columns_for
from rba.core.arrays import Bools, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json, numbers
from rba.core.reference import Reference

SHARES_AS_ITEMS = 1e6
"""Shares say nothing of how often a label is predicted, so each is taken as often enough."""
MANY_FRACTIONS = 20
_OF_A_GAP = (
    *("name", "title", "at_least", "value", "interval", "label", "attribute"),
    *("groups", "rates", "among", "stratum", "strata", "pooled", "message"),
)


class Judged(NamedTuple):
    """One requirement's finding, the standing behind it, and the ends `[2, L]` of each label's interval."""

    finding: Finding
    standing: Standing | None = None
    ends: Floats | None = None


@dataclass(frozen=True, eq=False)
class Judgement:
    """Each requirement as it was judged, and the labels that were checked."""

    each: list[Judged]
    checked: Bools

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.each]

    @property
    def passed(self) -> bool | None:
        met = [finding["met"] for finding in self.findings]
        return False if False in met else None if None in met else True

    def by_label(self) -> list[Json]:
        entries: list[Json] = [{} for _ in self.checked]
        for finding, standing, ends in self.each:
            if standing is None or ends is None:
                continue
            intervals, broken = pairs(*ends), set(np.nonzero(standing.broken)[1].tolist())
            for i, value in enumerate(numbers(standing.by_label)):
                if value is not None:
                    entries[i][finding["name"]] = {
                        "value": value,
                        "interval": intervals[i],
                        "met": i not in broken,
                    }
        return entries


def judge(
    tally: Tally,
    reference: Reference,
    constraints: Constraints,
    model: Tally | None,
    *,
    by_true_group: bool,
) -> Judgement:
    """Where groups are predicted and `by_true_group`, rates are those of the true groups, and shares must
    hold by both.
    """
    _require_evidence(tally, constraints)
    if reference.is_blank:
        _refuse_scores(tally.labels)
    # Without a reference, the default margin is no request.
    if not tally.labels or (reference.is_blank and not constraints.stated):
        return _unchecked(tally, constraints)
    own = _judge(tally, reference, constraints, model, actual=False)
    if not (by_true_group and tally.group_predicted and tally.has_true_groups):
        return own
    true = _judge(tally, reference, constraints, model, actual=True)

    def deciding(by_own: Judged, by_true: Judged) -> Judged:
        name, met = by_own.finding["name"], (by_own.finding["met"], by_true.finding["met"])
        return by_true if name in RATES or (name in NEED_REFERENCE and met == (True, False)) else by_own

    return Judgement(list(map(deciding, own.each, true.each)), own.checked | true.checked)


def gaps(tally: Tally, reference: Reference, constraints: Constraints, focus: str | None) -> list[Json]:
    """What each limit on rates reads for one label, whether or not it is required."""
    if focus is None or not tally.selected.group_items.any():
        return []
    # In each of many strata, error rates that nobody asked for would cost more than the rest of the audit.
    judged = tally.has_true_labels and not constraints.within
    names = [name for name in RATES if judged or name not in NEED_TRUTH]
    loosest = Constraints(
        require={name: FAMILIES[name].loosest for name in names},
        min_predicted=0,
        min_group=constraints.min_group,
        each_group=constraints.each_group,
        positive=focus,
        within=constraints.within,
        favorable=constraints.favorable,
        adverse=constraints.adverse,
    )
    found = cast("list[Json]", _judge(tally, reference, loosest, None, actual=True).findings)
    return [
        {key: finding[key] for key in _OF_A_GAP}
        for finding in found
        if finding["met"] and not finding["small_groups"]
    ]


def needs_reference(constraints: Constraints) -> bool:
    return constraints.any_of(NEED_REFERENCE) is not None


def needs_truth(constraints: Constraints) -> bool:
    return constraints.any_of(NEED_TRUTH) is not None


def rates_of_one_label(asked: Json) -> bool:
    """Whether all that an audit's `constraints` require is of the rates of one named label."""
    return all(
        FAMILIES[name].on == "rates"
        and (asked["positive"] or (asked["favorable"] and FAMILIES[name].is_sided))
        for name in asked["require"]
    )


def _require_evidence(tally: Tally, constraints: Constraints) -> None:
    if (name := constraints.any_of(NEED_TRUTH)) and not tally.has_true_labels:
        raise InputError(
            f"{name} needs the true labels: add a true_label column, or name it with --true-label"
        )
    if (name := constraints.any_of(RATES) or (constraints.total and "--total")) and not tally.counted:
        raise InputError(
            f"{name} needs numbers of items, and the predictions are shares: give rows or counts"
        )


def _refuse_scores(labels: tuple[str, ...]) -> None:
    """Each probability would be a label of its own, too rare to break any limit."""
    fractions = [label for label in labels if re.fullmatch(r"0\.\d+|\d(\.\d+)?e-\d+", label)]
    if len(fractions) > max(MANY_FRACTIONS, 0.9 * len(labels)):
        raise InputError(
            f"the predictions are numbers such as {fractions[0]}, which look like scores: give decisions, "
            "or pass the scores with --scores (in Python, through rba.load)"
        )


def _unchecked(tally: Tally, constraints: Constraints) -> Judgement:
    why = "there is no reference, so give one" if tally.labels else "there are no predictions"
    findings = [
        unchecked_finding(name, limit, why)
        for name, limit in constraints.limits.items() or [(TOTAL.name, KEEP)]
    ]
    for finding in findings:
        finding.update({"interval": None, "conclusive": 0, "by": tally.measured_by(actual=False)})
    return Judgement(list(map(Judged, findings)), np.zeros(len(tally.labels), dtype=bool))


def _judge(
    tally: Tally, reference: Reference, constraints: Constraints, model: Tally | None, *, actual: bool
) -> Judgement:
    columns = columns_for(constraints, len(tally.groups))
    totals, sizes = tally.totals(columns, actual=actual)
    if not tally.counted:
        totals, constraints = totals * SHARES_AS_ITEMS, replace(constraints, min_predicted=0)
    before = model.totals(columns, actual=actual)[0] if model is not None and constraints.total else None
    scope = Scope(reference, constraints, tally.labels, tally.groups, sizes, before)
    required = ConstraintSet(scope, whole=totals.dtype.kind != "f")
    judged = []
    for standing in required.standings(totals):
        finding, ends = with_intervals(required.finding(standing), standing, tally)
        judged.append(Judged(finding | {"by": tally.measured_by(actual=actual)}, standing, ends))
    limits = [each.standing for each in judged if each.standing and each.standing.parts[0].waits]
    checked = [~np.isnan(each.by_label) for each in limits] or [required.checked(totals)]
    return Judgement(judged, np.any(checked, axis=0))
