"""The audit of continuous scores: each group's distribution, the gaps between them, and the error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rba.auditing.results import Audit
from rba.auditing.selection import scoring_table
from rba.constraints.families import FAMILIES
from rba.constraints.findings import Finding, unchecked_finding
from rba.constraints.options import Constraints
from rba.constraints.requirement import ROUNDING
from rba.core.arrays import Bools, Floats, Ints
from rba.core.cautions import Caution, as_warnings, plain_notes
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import listing, quoted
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


@dataclass(frozen=True, eq=False)
class GroupedScores:
    """Items sorted into their groups. A group without any weight is left out.

    Attributes:
        scores: The items' scores as they now stand, which keep each group's order.
        codes: Each group's place among the schema's, and `rows` its items that have any weight.
        places: Where each of those items stands among its group's values.
        small: The groups that are judged by an interval, in place of their own figure.
    """

    items: ScoredItems
    scores: Floats
    codes: list[int]
    rows: Sequence[Ints]
    places: Sequence[Ints]
    groups: list[Distribution]
    small: Bools

    @staticmethod
    def of(items: ScoredItems, min_group: int) -> GroupedScores:
        ones = np.ones(len(items.scores))
        weights, counts = (ones if each is None else each for each in (items.weights, items.counts))
        order = np.argsort(items.group.codes, kind="stable")
        ends = np.searchsorted(items.group.codes[order], np.arange(len(items.group.values) + 1))
        codes, members, places, groups = [], [], [], []
        for code, rows in enumerate(np.split(order, ends)[1:-1]):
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
        return GroupedScores(items, items.scores, codes, members, places, groups, small)

    @property
    def names(self) -> list[str]:
        return [self.items.group.values[code] for code in self.codes]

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
        return np.where(self.small, gap.critical(max(int(self.small.sum()), 1)) * gap.errors, 0.0)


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
    findings = {name: _finding(sample, name, limits.get(name, np.inf), seed) for name in GAPS}
    required = [findings[name] for name in limits]
    met = {finding["met"] for finding in required}
    ungrouped = int((items.group.codes < 0).sum())
    audit = Audit.without_labels(
        passed=False if False in met else True if met == {True} else None,
        basis="continuous",
        attribute=" & ".join(items.schema.group_columns) or None,
        items=len(items.scores),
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
            items.group,
            items.weights,
            items.schema.group_columns,
            sampled=items.counts is None,
        ),
        error=_error(sample, slice(None)),
        warnings=[*as_warnings(items.notes), *_cautions(sample)],
        notes=plain_notes(items.notes),
    )
    compared = plural(len(items.scores) - ungrouped, "item")
    coverage = f"Compared the scores of {compared} in {plural(len(sample.groups), 'group')}."
    coverage += f" Another {ungrouped:,} have no group." * bool(ungrouped)
    meaning = " ".join(finding["message"] for finding in required)
    headline = (
        audit_headline(vars(audit))
        if required
        else "Nothing was required, so this is neither a pass nor a failure."
    )
    meaning = meaning or f"Nothing was required: add a limit, such as --require {next(iter(GAPS))}=0.05."
    return replace(audit, verdict={"headline": headline, "coverage": coverage, "meaning": meaning})


def _finding(sample: GroupedScores, name: str, limit: float, seed: int) -> Finding:
    why = "fewer than two groups have enough items, so add items or lower --min-group"
    finding, names = unchecked_finding(name, limit, why), sample.names
    finding["unchecked_groups"] = [names[g] for g in np.flatnonzero(sample.small)]
    finding["conclusive"], finding["by"], finding["interval"] = 0, "group", None
    # Means are sums, whose rounding grows with the scores.
    edge = limit + ROUNDING * (np.abs(sample.scores).max(initial=0) if FAMILIES[name].in_units else 10)
    large, pair = np.flatnonzero(~sample.small), None
    if len(large) > 1:
        gap = sample.gap(name, ~sample.small)
        value, high, low = gap.widest(np.zeros(len(large)))
        pair, error, met = large[[high, low]], gap.resampled(seed)[1], value <= edge
    if sample.small.any() and len(names) > 1 and (pair is None or met):
        slack = sample.slack(gap := sample.gap(name))
        beyond, high, low = gap.widest(slack)
        if beyond > edge:
            pair, error, met = np.array([high, low]), float(slack[high] + slack[low]), False
            value, finding["small_groups"] = beyond + error, True
    if pair is None:
        return finding
    finding["value"], finding["met"] = min(value, limit) if met else value, bool(met)
    finding["interval"] = [max(value - error, 0), min(value + error, FAMILIES[name].loosest)]
    finding["label"], finding["groups"] = SCORE, [names[g] for g in pair]
    finding["checked"], finding["violations"], finding["conclusive"] = (
        1,
        int(not met),
        int(value - error > edge),
    )
    finding["summary"] = stated(dict(finding))
    higher, lower = map(quoted, finding["groups"])
    finding["message"] = f"The gap is widest between {higher}, whose scores are higher there, and {lower}."
    return finding


def _group(sample: GroupedScores, g: int) -> Json:
    group, rows, counts = sample.groups[g], sample.rows[g], sample.items.counts
    return {
        "group": sample.items.group.values[sample.codes[g]],
        "items": len(rows) if counts is None else float(counts[rows].sum()),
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
    messages = {
        "absent_groups": absent
        and f"These items have nobody of {listing(absent)}, so nothing is known of them.",
        "small_groups": small
        and f"These small groups fail only by a gap that chance cannot explain: {listing(small)}.",
    }
    return [Caution(code=code, message=message) for code, message in messages.items() if message]
