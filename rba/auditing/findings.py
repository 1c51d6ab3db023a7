"""Judge counted predictions by what is required, with the same arithmetic as the solver."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, TypedDict, cast

import numpy as np

from rba import metrics
from rba.auditing.tally import Tally
from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.options import KEEP, NEED_REFERENCE, NEED_TRUTH, RATES, RATIOS, Constraints
from rba.constraints.rates import RateLimit
from rba.constraints.requirement import Requirement, amount, told_apart
from rba.constraints.scope import Scope, columns_for
from rba.core.arrays import Array, Bools, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json, numbers
from rba.core.reference import Reference
from rba.core.words import percent
from rba.metrics.intervals import rate_intervals
from rba.metrics.tables import ratio

SHARES_AS_ITEMS = 1e6
"""Shares say nothing of how often a label is predicted, so each is taken as often enough."""
MANY_FRACTIONS = 20


_AMONG = {
    "all": "The rate of {}",
    "spared": "The rate of being spared {}",
    "true": "Among those who truly have it, the rate of {}",
    "false": "Among those who do not have it, the rate of {}",
}


class Finding(TypedDict):
    """How predictions stand to one requirement: its worst figure, and where that is.

    Attributes:
        name, limit: The requirement, as it was given.
        value: The worst figure over the checked labels. None if nothing could be checked.
        met: Whether every checked label meets the limit. None if nothing could be checked.
        label, attribute, groups: The label, the group column and the groups that make the figure.
        rates, among: For a limit on rates, the lowest and the highest, and the items they are taken among.
        checked, violations: How many labels were checked, and how many of them break the limit.
        conclusive: How many labels break it by more than sampling error.
        unchecked_groups: The groups that are too small to be checked.
        by: What the items were counted by, such as `"group"` or `"true group"`.
        summary, message: The figure beside its limit, and a sentence on where it comes from.
    """

    name: str
    limit: Any
    value: float | None
    met: bool | None
    label: str | None
    attribute: str | None
    groups: list[str]
    rates: list[float] | None
    among: str | None
    checked: int
    violations: int
    conclusive: int
    unchecked_groups: list[str]
    by: str
    summary: str
    message: str


@dataclass(frozen=True, eq=False)
class Judgement:
    """An audit's `requirements`, and for each the figure `[L]` of every label: NaN where it is unchecked."""

    findings: list[Finding]
    values: list[Floats]
    broken: list[Bools]
    checked: Bools

    @property
    def passed(self) -> bool | None:
        met = [finding["met"] for finding in self.findings]
        return False if False in met else None if None in met else True

    def by_label(self) -> list[Json]:
        entries: list[Json] = [{} for _ in self.checked]
        for finding, values, broken in zip(self.findings, self.values, self.broken, strict=True):
            for i, value in enumerate(numbers(values)):
                if value is not None:
                    entries[i][finding["name"]] = {"value": value, "met": not broken[i]}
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
    sides = [
        true
        if a["name"] in RATES or (a["name"] in NEED_REFERENCE and a["met"] and b["met"] is False)
        else own
        for a, b in zip(own.findings, true.findings, strict=True)
    ]
    return Judgement(
        [side.findings[i] for i, side in enumerate(sides)],
        [side.values[i] for i, side in enumerate(sides)],
        [side.broken[i] for i, side in enumerate(sides)],
        own.checked | true.checked,
    )


def gaps(tally: Tally, reference: Reference, constraints: Constraints, focus: str | None) -> list[Json]:
    """What parity, impact, opportunity and odds read for one label, whether or not they are required."""
    if focus is None:
        return []
    names = [name for name in RATES if tally.has_true_labels or name not in NEED_TRUTH]
    loosest = Constraints(
        require={name: float(name not in RATIOS) for name in names},
        min_predicted=0,
        min_group=constraints.min_group,
        each_group=constraints.each_group,
        positive=focus,
        adverse=constraints.adverse,
    )
    found = cast("list[Json]", _judge(tally, reference, loosest, None, actual=True).findings)
    keys = "name", "value", "label", "attribute", "groups", "rates", "among"
    return [{key: finding[key] for key in keys} for finding in found if finding["value"] is not None]


def needs_reference(constraints: Constraints) -> bool:
    return constraints.any_of(NEED_REFERENCE) is not None


def needs_truth(constraints: Constraints) -> bool:
    return constraints.any_of(NEED_TRUTH) is not None


def rates_of_one_label(constraints: Constraints) -> bool:
    """Whether all that is required is of the positive label."""
    return constraints.positive is not None and all(name in RATES for name in constraints.limits)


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
    nothing: Json = dict.fromkeys(("value", "met", "label", "attribute", "rates", "among"))
    nothing |= {"groups": [], "checked": 0, "violations": 0, "unchecked_groups": [], "conclusive": 0}
    findings = [
        {"name": name, "limit": limit, **nothing, "by": tally.measured_by(actual=False)}
        for name, limit in constraints.limits.items() or [("total", KEEP)]
    ]
    none = np.zeros(len(tally.labels), dtype=bool)
    return Judgement(
        _worded(findings, constraints), [none + np.nan] * len(findings), [none] * len(findings), none
    )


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
    findings, broken_by = required.findings(totals), dict(required.broken(totals))
    enough = scope.predicted(totals) >= scope.min_predicted
    each_total = (each for each in required.requirements if each.name == "total")
    values, broken = [], []
    for finding in findings:
        name = finding["name"]
        family = (
            [next(each_total)] if name == "total" else [r for r in required.requirements if r.name == name]
        )
        figures = np.array(
            [np.where(r.eligible & (enough | (not r.waits)), r.values(totals)[0], np.nan) for r in family]
        )
        values.append((np.fmin if name in RATIOS else np.fmax).reduce(figures, axis=0))
        broken.append(np.any([broken_by[each] for each in family], axis=0))
        clear = np.any([broken_by[each] & _beyond_noise(each, tally, totals) for each in family], axis=0)
        finding |= _rates_behind(finding, family, figures, totals)
        finding |= {"conclusive": int(clear.sum()), "by": tally.measured_by(actual=actual)}
    return Judgement(_worded(findings, constraints), values, broken, required.checked(totals))


def _rates_behind(finding: Json, family: list[Requirement], figures: Floats, totals: Array) -> Json:
    """The lowest and the highest rate that make the finding's figure, and the items they are taken among."""
    for each, values in zip(family, figures, strict=True):
        if (
            isinstance(each, RateLimit)
            and finding["label"] is not None
            and each.attribute == finding["attribute"]
        ):
            label = each.scope.labels.index(finding["label"])
            if values[label] == finding["value"]:
                rates = each.rates(totals)[label]
                among = "spared" if each.flipped[label] else each.among
                return {"rates": [float(np.nanmin(rates)), float(np.nanmax(rates))], "among": among}
    return {"rates": None, "among": None}


def _beyond_noise(requirement: Requirement, tally: Tally, totals: Array) -> Bools:
    """The labels that break it wherever in their 95% intervals their shares or rates lie."""
    if isinstance(requirement, Band) and tally.counted:
        table = requirement.grouping.merged(totals[:, : len(tally.groups)])
        low, high = metrics.share_interval(table * tally.label_evidence[:, None])
        lower, upper = requirement.float_edges
        return np.asarray(((high < lower) | (low > upper)).any(axis=1))
    if isinstance(requirement, RateLimit):
        merged = requirement.grouping.merged
        evidence = ratio(merged(tally.selected.group_items), merged(tally.squares.group_items))
        items = np.nan_to_num(requirement.sizes * requirement.counted * evidence)
        low, high = rate_intervals(np.nan_to_num(requirement.rates(totals)).clip(0, 1) * items, items)
        factor, gap = requirement.form(requirement.limit)
        return np.asarray(factor * np.fmax.reduce(low, axis=1) - np.fmin.reduce(high, axis=1) > gap)
    return np.ones(len(totals), dtype=bool)


def _worded(findings: list[Json], constraints: Constraints) -> list[Finding]:
    words = ({"summary": _summary(each), "message": _message(each, constraints)} for each in findings)
    return [cast("Finding", each | more) for each, more in zip(findings, words, strict=True)]


def _summary(finding: Json) -> str:
    """Its figure beside its limit, as in "parity is 0.181 (at most 0.02)"."""
    name, value, limit = finding["name"], finding["value"], finding["limit"]
    if value is None:
        return f"{name} could not be checked"
    if name == "total" and limit == KEEP:
        moved = f"the total of {finding['label']} moved by {amount(value)}"
        return (
            moved
            if not finding["met"]
            else "the totals are kept"
            if finding["checked"] > 1
            else f"the total of {finding['label']} is kept"
        )
    if name == "total":
        wanted = " to ".join(dict.fromkeys(map(amount, limit)))
        return f"the total of {finding['label']} is {amount(value)} (asked: {wanted})"
    # A figure that meets its limit may round to it.
    shown = (
        f"{value:.3f}"
        if finding["met"] and round(limit, 3) == limit
        else told_apart(value, limit, percent=False)[0]
    )
    start = "shares are off by up to" if name == "shares" else f"{name} is"
    return f"{start} {shown} (at {'least' if name in RATIOS else 'most'} {limit:g})"


def _message(finding: Json, constraints: Constraints) -> str:
    """Where its figure comes from, or why there is none."""
    name, label, groups = finding["name"], finding["label"], finding["groups"]
    if finding["value"] is None:
        needs = (
            f"{constraints.min_count} training examples; lower --min-count"
            if name in NEED_REFERENCE
            else f"a rate in two groups of {constraints.min_group} items; lower --min-group"
        )
        least = max(constraints.min_predicted, 1)
        return f"For {name}, no label has {least} predictions and {needs} or --min-predicted."
    if finding["rates"] is not None:
        low, high = (f"{rate:.1%}" for rate in finding["rates"])
        return (
            f"{_AMONG[finding['among']].format(label)} is {low} for {groups[0]} and {high} for {groups[1]}."
        )
    if name == "floor":
        return f"{groups[0]} has {percent(finding['value'])} of its reference share of {label}."
    if name == "shares":
        return f"The share of {groups[0]} in {label} is furthest from its limit."
    text = _summary(finding)
    return f"{text[0].upper()}{text[1:]}."
