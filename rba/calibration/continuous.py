"""Calibrate continuous scores: the least squared change for these items, and a monotone map for new ones."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rba.auditing import Audit
from rba.auditing.continuous import GroupedScores, audit_sample, limits_of
from rba.calibration.job import Settings
from rba.calibration.population import Shortage, roughly
from rba.calibration.result import Calibration, Holdout
from rba.constraints.families import FAMILIES
from rba.constraints.options import Constraints
from rba.core.arrays import Floats
from rba.core.cautions import Caution, ranked
from rba.core.errors import InputError
from rba.core.names import file_name
from rba.core.reference import Reference
from rba.inputs.continuous import SCORE, ScoredItems
from rba.metrics.distributions import Distribution, Gap
from rba.rule import Rule
from rba.rule.predictions import AdjustedScores
from rba.solve.continuous import nearest_distributions, nearest_means

KNOTS = 400
"""The most points in a group's stored map."""


def calibrate_scores(
    items: ScoredItems, constraints: Constraints, settings: Settings, holdout: ScoredItems | None
) -> Calibration:
    ((name, limit),) = limits_of(constraints, needed=True).items()

    def audit(sample: GroupedScores) -> Audit:
        return audit_sample(sample, constraints, settings.seed)

    settings.tell("Auditing the model")
    model = GroupedScores.of(items, constraints.min_group)
    before = audit(model)
    before.require_checked()

    settings.tell("Solving")
    started, gap = time.perf_counter(), model.gap(name)
    exact = _rule(model, name, model.groups, limit / 2 + model.slack(gap))
    answer = model.through(exact)
    seconds = time.perf_counter() - started

    settings.tell("Fitting the rule")
    rule = _aimed_rule(model, name, limit, gap, inside=settings.aims_inside)
    fitted, chance = model.through(rule), None
    if (~model.small).sum() > 1:
        chance = float((fitted.gap(name, ~model.small).resampled(settings.seed)[0] <= limit).mean())
    after = audit(answer)
    rule = replace(
        rule,
        status="optimal" if after.passed is not False else "unsolved",
        requirements=after.constraints,
        reference=Reference.blank(items.schema.groups),
        fitted={
            "corpus": file_name(items.name),
            "items": len(items.scores),
            "aim": settings.aim or "inside",
            "probability_met": chance,
        },
    )

    measured = None
    if holdout is not None:
        if np.array_equal(holdout.scores, items.scores):
            raise InputError("the held-out items are those to be calibrated: give other items")
        new = (old := GroupedScores.of(holdout, constraints.min_group)).through(rule)
        counts = {"changed": new.changed, "changed_labels": 0, "changed_groups": 0, "moves": []}
        measured = Holdout(
            corpus=file_name(holdout.name),
            items=len(new.scores),
            before=audit(old),
            after=audit(new),
            **counts,
        )
    weights = np.ones(len(items.scores)) if items.weights is None else items.weights
    lost, own = float(weights @ (answer.scores - items.scores) ** 2), _cautions(model, answer)
    return Calibration(
        corpus=file_name(items.name),
        mode="decision",
        solver="projection",
        objective="squared_change",
        constraints=after.constraints,
        status=rule.status or "optimal",
        timed_out=False,
        items=len(items.scores),
        changed=answer.changed,
        changed_labels=0,
        changed_groups=0,
        score_lost=lost,
        score_lost_bound=lost,
        seconds=seconds,
        group_known=True,
        faults=[],
        warnings=[caution["message"] for caution in own],
        cautions=ranked([*own, *after.warnings, *(measured.after.warnings if measured else ())]),
        notes=list(dict.fromkeys([*after.notes, *(measured.after.notes if measured else ())])),
        check=None,
        before=before,
        after=after,
        rule=rule,
        rule_changed=fitted.changed,
        rule_after=audit(fitted),
        too_small=_shortage(model, name, limit, gap),
        min_probability=settings.min_probability,
        holdout=measured,
        moves=[],
        history=[],
        predictions=AdjustedScores(answer.scores, items.group, items.ids),
    )


def _rule(
    sample: GroupedScores, name: str, groups: Sequence[Distribution], radius: Sequence[Floats] | Floats
) -> Rule:
    """The least change that brings each of these groups within its radius of a common centre."""
    schema = sample.items.schema
    shifts, maps = np.zeros((1, len(schema.groups))), {}
    if FAMILIES[name].in_units:
        means, weights = np.array([(group.mean, group.weights.sum()) for group in groups]).T
        shifts[0, sample.codes] = nearest_means(means, weights, np.asarray(radius))
    else:
        old = [group.values for group in groups]
        new = nearest_distributions(old, [group.weights for group in groups], radius)
        maps = {g: (a, b) for g, a, b in zip(sample.names, old, new, strict=True) if (a != b).any()}
    return Rule(**vars(schema), offsets=shifts, maps=maps)


def _aimed_rule(sample: GroupedScores, name: str, limit: float, gap: Gap, *, inside: bool) -> Rule:
    radius = limit / 2 + sample.slack(gap)
    if inside:
        allowance = _allowance(sample, gap)
        radius = np.where(sample.small, radius, np.maximum(limit / 2 - allowance, 0))
        # Where the limit is finer than a group's evidence, it keeps the part of its gap that may be noise.
        share = np.array([group.weights.sum() for group in sample.groups])
        share /= share.sum()
        found = np.abs(gap.curves - share @ gap.curves).max(axis=1)
        noise = gap.by_chance * gap.errors * np.sqrt(1 - share)
        kept = noise**2 / np.maximum(found, noise).clip(np.finfo(float).tiny)
        radius = np.where(allowance > limit / 2, np.maximum(radius, kept), radius)
    if FAMILIES[name].in_units:
        return _rule(sample, name, sample.groups, radius)
    groups = [_thinned(group) for group in sample.groups]
    # A tie wider than its band would have to merge with its neighbours, so it gets up to half of the limit.
    radii = [
        np.maximum(each, np.minimum(np.diff(group.levels) / 2, limit / 4))
        for group, each in zip(groups, radius, strict=True)
    ]
    return _rule(sample, name, groups, radii)


def _allowance(sample: GroupedScores, gap: Gap) -> Floats:
    """Each group's part of the sampling error in its gaps to the others."""
    return gap.critical(max(math.comb(int((~sample.small).sum()), 2), 1)) * gap.errors / math.sqrt(2)


def _thinned(group: Distribution) -> Distribution:
    if len(group.values) <= KNOTS:
        return group
    values, counts = np.unique(group.quantiles((np.arange(KNOTS) + 0.5) / KNOTS), return_counts=True)
    return Distribution(values, counts * group.weights.sum() / KNOTS, group.size)


def _shortage(sample: GroupedScores, name: str, limit: float, gap: Gap) -> Shortage | None:
    """The group whose sampling error alone is more than its half of the limit."""
    allowance = np.where(sample.small, 0, _allowance(sample, gap))
    if allowance[worst := int(allowance.argmax())] <= limit / 2:
        return None
    factor = (2 * allowance[worst] / limit) ** 2 if limit else math.inf
    return Shortage(
        name=name,
        label=SCORE,
        attribute=None,
        stratum=None,
        group=sample.names[worst],
        among="all",
        items=round(gap.sizes[worst]),
        items_needed=roughly(factor * gap.sizes[worst]),
        total_items_needed=roughly(factor * len(sample.scores)),
    )


def _cautions(model: GroupedScores, answer: GroupedScores) -> list[Caution]:
    had, has = (sum(1 + np.count_nonzero(np.diff(g.values)) for g in each.groups) for each in (model, answer))
    low, high = model.scores.min(), model.scores.max()
    outside = int(((answer.scores < low) | (answer.scores > high)).sum())
    messages = {
        "merged_scores": 2 * has <= had
        and f"The groups had {had:,} distinct scores, and have {has:,} now. Equal scores cannot be split, so "
        "common ones must merge to meet the limit: widen it, or give scores with more digits.",
        "beyond_range": outside
        and f"{outside:,} new scores lie outside the range of the model's own, {low:.6g} to {high:.6g}.",
        "uses_group": answer.changed
        and "The rule reads each item's group, which the law forbids in some uses, such as credit.",
    }
    return [Caution(code=code, message=message) for code, message in messages.items() if message]
