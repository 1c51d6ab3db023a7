"""The audit of continuous scores: each group's distribution, the gaps between them, and the error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rba.auditing.results import Audit
from rba.auditing.selection import scoring_table
from rba.constraints.families import FAMILIES
from rba.constraints.findings import Finding, unchecked_finding
from rba.constraints.options import Constraints
from rba.constraints.rates import MANY_SMALL, POOL
from rba.constraints.requirement import ROUNDING
from rba.core import segments
from rba.core.arrays import Bools, Floats, Ints
from rba.core.cautions import Caution, as_warnings, plain_notes
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import Names, listing, quoted
from rba.core.words import plural
from rba.inputs.continuous import SCORE, ScoredItems
from rba.metrics.distributions import Distribution, DistributionGap, Gap, MeanGap
from rba.report.findings import audit_headline, stated
from rba.rule import Rule

GAPS: dict[str, type[Gap]] = {
    name: MeanGap if family.in_units else DistributionGap
    for name, family in FAMILIES.items()
    if family.on == "scores"
}
PERCENTILES = np.arange(2, 100, 2) / 100


class _Found(NamedTuple):
    """A gap between two `groups`, the higher first, and how far chance may have moved it."""

    value: float
    error: float
    groups: list[str]

    @property
    def least(self) -> float:
        return self.value - self.error


@dataclass(frozen=True, eq=False)
class GroupedScores:
    """Items sorted into their groups. A group without any weight is left out.

    Attributes:
        scores: The items' scores as they now stand, which keep each group's order.
        codes: Each group's place among the schema's, and `rows` its items that have any weight.
        places: Where each of those items stands among its group's values.
        small: The groups that are judged by an interval, in place of their own figure.
        tests: How many such intervals share the chance of a false alarm.
    """

    items: ScoredItems
    scores: Floats
    codes: list[int]
    rows: Sequence[Ints]
    places: Sequence[Ints]
    groups: list[Distribution]
    small: Bools
    tests: int

    @staticmethod
    def of(items: ScoredItems, min_group: int) -> GroupedScores:
        ones = np.ones(len(items.scores))
        weights, counts = (ones if each is None else each for each in (items.weights, items.counts))
        codes, members, places, groups = [], [], [], []
        for code, rows in enumerate(segments.members(items.group.codes, len(items.group.values))):
            if len(weighed := rows[weights[rows] > 0]):
                values, value = np.unique(items.scores[weighed], return_inverse=True)
                weight = weights[weighed]
                size = weight.sum() ** 2 / (weight**2 / counts[weighed]).sum()
                groups.append(
                    Distribution(values, np.asarray(np.bincount(value, weight), float), float(size))
                )
                codes.append(code)
                members.append(weighed)
                places.append(value)
        small = np.array([counts[rows].sum() < min_group for rows in members], dtype=bool)
        # Two or more small groups are also tested as one.
        tests = int(small.sum() + (small.sum() > 1))
        return GroupedScores(items, items.scores, codes, members, places, groups, small, tests)

    @property
    def names(self) -> list[str]:
        return [self.items.group.values[code] for code in self.codes]

    @cached_property
    def pooled(self) -> GroupedScores | None:
        """With the small groups as one, in the place of the first. None unless there are two to merge."""
        small, own = np.array(self.codes)[self.small], self.items.group
        if len(small) < 2 or self.small.all():
            return None
        names = tuple(POOL if code == small[0] else name for code, name in enumerate(own.values))
        group = Names(names, np.where(np.isin(own.codes, small), small[0], own.codes))
        pooled = GroupedScores.of(replace(self.items, scores=self.scores, group=group), 0)
        return replace(pooled, small=np.equal(pooled.codes, small[0]), tests=self.tests)

    def anew(self) -> GroupedScores:
        """As if the model had given the scores as they now stand. Values that have met are then one."""
        fresh = GroupedScores.of(replace(self.items, scores=self.scores), 0)
        return replace(fresh, small=self.small, tests=self.tests)

    @cached_property
    def changed(self) -> int:
        return int((self.scores != self.items.scores).sum())

    def through(self, rule: Rule) -> GroupedScores:
        """The model's scores as a rule maps them. Each distinct score is mapped once."""
        scores, groups = self.items.scores.copy(), []
        for code, rows, places, group in zip(self.codes, self.rows, self.places, self.groups, strict=True):
            groups.append(replace(group, values=rule.mapped(code, group.values)))
            scores[rows] = groups[-1].values[places]
        if self.items.weights is not None:
            idle = self.items.weights == 0
            scores[idle] = rule.adjusted(self.items.scores[idle], self.items.group.codes[idle])
        return replace(self, scores=scores, groups=groups)

    def gap(self, name: str, among: Bools | None = None) -> Gap:
        kept = np.flatnonzero(np.ones(len(self.groups)) if among is None else among)
        return GAPS[name]([self.groups[g] for g in kept])

    def slack(self, gap: Gap) -> Floats:
        """How far each group may pass the limit by chance: 0, but for the small ones."""
        return np.where(self.small, gap.critical(max(self.tests, 1)) * gap.errors, 0.0)

    def edge(self, name: str, limit: float) -> float:
        """The limit, with room for rounding. Means are sums, whose rounding grows with the scores."""
        return limit + ROUNDING * (np.abs(self.scores).max(initial=0) if FAMILIES[name].in_units else 10)

    def beyond_chance(self, name: str) -> _Found:
        """The gap that is left once each small group is forgiven what chance can explain."""
        slack = self.slack(gap := self.gap(name))
        beyond, high, low = gap.widest(slack)
        error = float(slack[high] + slack[low])
        return _Found(beyond + error, error, [self.names[high], self.names[low]])

    def missed(self, name: str, limit: float) -> bool:
        return self.beyond_chance(name).least > self.edge(name, limit)


def limits_of(constraints: Constraints, *, needed: bool) -> dict[str, float]:
    """The requirements, all of which must be on continuous scores."""
    limits = dict(constraints.require)
    choices = " or ".join(f"--require {name}=D" for name in GAPS)
    if others := [name for name in limits if name not in GAPS]:
        raise InputError(
            f"{others[0]} is a requirement on labels, and not on continuous scores: use {choices}"
        )
    if needed and len(limits) != 1:
        raise InputError(f"continuous scores are calibrated for one requirement: give either {choices}")
    return limits


def audit_sample(sample: GroupedScores, constraints: Constraints, seed: int) -> Audit:
    """The gaps that are not required are measured too, since a limit on one says little of the other."""
    items, limits = sample.items, limits_of(constraints, needed=False)
    findings = {
        name: _finding(sample, name, limits.get(name, np.inf), constraints.min_group, seed) for name in GAPS
    }
    required = [findings[name] for name in limits]
    met = {finding["met"] for finding in required}
    ungrouped = items.count(items.group.codes < 0)
    audit = Audit.without_labels(
        passed=False if False in met else True if met == {True} else None,
        basis="continuous",
        attribute=" & ".join(items.schema.group_columns) or None,
        items=items.count(),
        ungrouped=ungrouped,
        constraints=constraints.to_dict() | {"margin": None, "require": limits},
        requirements=required,
        gaps=[
            {key: each[key] for key in ("name", "value", "interval", "groups")}
            for each in map(dict, findings.values())
        ],
        groups=[_group(sample, g) for g in range(len(sample.groups))],
        selection=scoring_table(
            sample.scores,
            items.categories,
            items.weights,
            items.schema.group_columns,
            sampled=items.counts is None,
        ),
        error=_error(sample, slice(None)),
        warnings=[*as_warnings(items.notes), *_cautions(sample)],
        notes=plain_notes(items.notes),
    )
    compared = plural(items.count() - ungrouped, "item")
    coverage = f"Compared the scores of {compared} in {plural(len(sample.groups), 'group')}."
    if ungrouped:
        coverage += f" Another {ungrouped:,} have no group."
    meaning = " ".join(finding["message"] for finding in required)
    headline = (
        audit_headline(vars(audit))
        if required
        else "Nothing was required, so this is neither a pass nor a failure."
    )
    meaning = meaning or f"Nothing was required: add a limit, such as --require {next(iter(GAPS))}=0.05."
    return replace(audit, verdict={"headline": headline, "coverage": coverage, "meaning": meaning})


def _finding(sample: GroupedScores, name: str, limit: float, min_group: int, seed: int) -> Finding:
    """The figure is that of the large groups, unless only the small ones break the limit, alone or as one."""
    why = "fewer than two groups have enough items, so add items or lower --min-group"
    finding, names, edge = unchecked_finding(name, limit, why), sample.names, sample.edge(name, limit)
    small, large = np.flatnonzero(sample.small), np.flatnonzero(~sample.small)
    finding.update({"unchecked_groups": [names[g] for g in small], "conclusive": 0, "interval": None})
    finding["by"], found = "group", None
    if len(large) > 1:
        gap = sample.gap(name, ~sample.small)
        value, high, low = gap.widest(np.zeros(len(large)))
        found = _Found(value, gap.resampled(seed)[1], [names[large[high]], names[large[low]]])
    if len(small) and len(names) > 1 and (found is None or found.value <= edge):
        views = [sample, sample.pooled] if sample.pooled else [sample]
        worst = max((each.beyond_chance(name) for each in views), key=lambda each: each.least)
        together = sum(sample.items.count(sample.rows[g]) for g in small.tolist())
        if worst.least > edge:
            found, finding["small_groups"] = worst, True
        elif found is None and together >= (1 if len(large) else MANY_SMALL) * min_group:
            # As for rates, the figure is then the least that their intervals allow.
            found, finding["small_groups"] = _Found(max(worst.least, 0), 2 * worst.error, worst.groups), True
    if found is None:
        return finding
    met = bool(found.value <= edge)
    finding["value"], finding["met"] = min(found.value, limit) if met else found.value, met
    finding["interval"] = [max(found.least, 0), min(found.value + found.error, FAMILIES[name].loosest)]
    finding["label"], finding["groups"], finding["checked"] = SCORE, found.groups, 1
    finding["violations"], finding["conclusive"] = int(not met), int(found.least > edge)
    finding["summary"] = stated(dict(finding))
    higher, lower = (each if each == POOL else quoted(each) for each in found.groups)
    finding["message"] = f"The gap is widest between {higher}, whose scores are higher there, and {lower}."
    if finding["small_groups"]:
        can = "can" if met else "cannot"
        finding["message"] += f" Small groups are judged by intervals, and chance {can} explain this gap."
    return finding


def _group(sample: GroupedScores, g: int) -> Json:
    group, rows = sample.groups[g], sample.rows[g]
    return {
        "group": sample.items.group.values[sample.codes[g]],
        "items": sample.items.count(rows),
        "mean": group.mean,
        "median": float(group.quantiles(np.array([0.5]))[0]),
        "deviation": group.variance**0.5,
        "rmse": (_error(sample, rows) or {}).get("rmse"),
        "percentiles": None if sample.small[g] else group.quantiles(PERCENTILES).tolist(),
    }


def _error(sample: GroupedScores, rows: Ints | slice) -> Json | None:
    truth, weights = sample.items.truth, sample.items.weights
    if truth is None:
        return None
    errors = sample.scores[rows] - truth[rows]
    weight = ~np.isnan(errors) * (1.0 if weights is None else weights[rows])
    if not weight.any():
        return None
    errors = np.nan_to_num(errors)
    return {
        "rmse": float(np.average(errors**2, weights=weight) ** 0.5),
        "mae": float(np.average(np.abs(errors), weights=weight)),
    }


def _cautions(sample: GroupedScores) -> Sequence[Caution]:
    names = sample.names
    small = [names[g] for g in np.flatnonzero(sample.small)]
    absent = sorted(set(sample.items.group.values) - set(names))
    found = []
    if absent:
        message = f"No item with any weight is of {listing(absent)}, so nothing is known of their scores."
        found.append(Caution(code="absent_groups", message=message))
    if small:
        message = f"Only a gap beyond chance would count against these small groups: {listing(small)}."
        found.append(Caution(code="small_groups", message=message))
    return found
