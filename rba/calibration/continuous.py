"""Calibrate continuous scores: the least squared change for these items, and a monotone map for new ones."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rba.auditing import Audit
from rba.auditing.continuous import GroupedScores, audit_sample, limits_of
from rba.calibration.job import Settings
from rba.calibration.population import Shortage, roughly
from rba.calibration.result import Calibration, Holdout
from rba.constraints.families import FAMILIES
from rba.constraints.options import Constraints
from rba.core.arrays import Floats
from rba.core.cautions import as_warnings, raised, ranked
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import file_name, quoted
from rba.core.reference import Reference
from rba.core.words import percent, plural
from rba.inputs.continuous import SCORE, ScoredItems
from rba.metrics.distributions import Distribution, Gap
from rba.rule import Rule
from rba.rule.predictions import AdjustedScores
from rba.solve.continuous import nearest_distributions, nearest_means
from rba.solve.solver import Status

KNOTS = 400
"""The points at which a group's stored map is fitted."""
ROUNDS = 8
"""How often the small groups are held in turn as one and each alone."""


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
    started = time.perf_counter()
    relaxed = model.through(_least_change(model, name, limit))
    answer = _with_pool_held(relaxed, name, limit)
    seconds = time.perf_counter() - started

    settings.tell("Fitting the rule")
    aimed = partial(_aimed_rule, name=name, limit=limit, inside=settings.aims_inside)
    if answer is relaxed or (pool := model.pooled) is None:
        rule = aimed(model)
    else:
        # The gap of the small groups together is real, so they are first aimed as any one group is.
        shared = _for_each_small(aimed(replace(pool, small=np.zeros_like(pool.small))), model)
        rest = model.through(shared).anew()
        rule = _composed(shared, _least_change(rest, name, limit)) if rest.missed(name, limit) else shared
    fitted, chance = model.through(rule), None
    if (~model.small).sum() > 1:
        chance = float((fitted.gap(name, ~model.small).resampled(settings.seed)[0] <= limit).mean())
    after = audit(answer)
    status: Status = "unsolved" if after.passed is False else "optimal" if answer is relaxed else "feasible"
    rule = replace(
        rule,
        status=status,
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
        if np.array_equal(np.sort(holdout.scores), np.sort(items.scores)):
            raise InputError("the held-out items are those to be calibrated: give other items")
        new = (old := GroupedScores.of(holdout, constraints.min_group)).through(rule)
        counts: Json = {"changed": new.changed, "changed_labels": 0, "changed_groups": 0, "moves": []}
        measured = Holdout(
            corpus=file_name(holdout.name),
            items=len(new.scores),
            before=audit(old),
            after=audit(new),
            **counts,
        )
    weights = np.ones(len(items.scores)) if items.weights is None else items.weights
    lost, bound = (float(weights @ (each.scores - items.scores) ** 2) for each in (answer, relaxed))
    own = raised((merged_scores, beyond_range, uses_group), model, answer, fitted)
    own += raised((holdout_miss, holdout_unchecked), measured) if measured else []
    return Calibration(
        corpus=file_name(items.name),
        mode="decision",
        solver="projection",
        objective="squared_change",
        constraints=after.constraints,
        status=status,
        timed_out=False,
        items=len(items.scores),
        changed=answer.changed,
        changed_labels=0,
        changed_groups=0,
        score_lost=lost,
        score_lost_bound=bound,
        seconds=seconds,
        group_known=True,
        faults=[],
        warnings=[caution["message"] for caution in own],
        cautions=ranked([*own, *after.warnings, *(as_warnings(holdout.notes) if holdout else ())]),
        notes=list(dict.fromkeys([*after.notes, *(measured.after.notes if measured else ())])),
        check=None,
        before=before,
        after=after,
        rule=rule,
        rule_changed=fitted.changed,
        rule_after=audit(fitted),
        too_small=_shortage(model, name, limit),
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
        changes = zip(sample.codes, old, new, strict=True)
        maps = {schema.groups[code]: (a, b) for code, a, b in changes if (a != b).any()}
    return Rule(**vars(schema), offsets=shifts, maps=maps)


def _least_change(sample: GroupedScores, name: str, limit: float, forgiven: float = 1) -> Rule:
    """`forgiven` is the part of their slack that the small groups may use."""
    return _rule(sample, name, sample.groups, limit / 2 + forgiven * sample.slack(sample.gap(name)))


def _with_pool_held(sample: GroupedScores, name: str, limit: float) -> GroupedScores:
    """Where the small groups together break the limit, they are moved by one map, which chases no noise."""
    current = sample
    for turn in range(ROUNDS):
        if not (pool := current.pooled) or not pool.missed(name, limit):
            break
        # Each turn goes further inside, or the two tests would only approach their limits.
        shared = _least_change(pool, name, limit, 0.9**turn)
        current = current.anew().through(_for_each_small(shared, sample))
        if current.missed(name, limit):
            current = current.anew()
            current = current.through(_least_change(current, name, limit))
    return sample if current is sample else replace(current, items=sample.items)


def _for_each_small(pooled: Rule, sample: GroupedScores) -> Rule:
    """Gives each small group the map and the offset that were fitted for them all."""
    small, groups = np.array(sample.codes)[sample.small], pooled.groups
    offsets, maps = pooled.offsets.copy(), dict(pooled.maps or {})
    offsets[0, small] = offsets[0, small[0]]
    if groups[small[0]] in maps:
        maps |= {groups[code]: maps[groups[small[0]]] for code in small}
    return replace(pooled, offsets=offsets, maps=maps)


def _composed(first: Rule, second: Rule) -> Rule:
    """One after the other. A rule has either offsets or maps."""
    maps = {}
    for code, group in enumerate(first.groups):
        if points := [rule.maps[group][0] for rule in (first, second) if rule.maps and group in rule.maps]:
            old = np.unique(np.concatenate(points))
            maps[group] = old, np.maximum.accumulate(second.mapped(code, first.mapped(code, old)))
    return replace(first, offsets=first.offsets + second.offsets, maps=maps)


def _aimed_rule(sample: GroupedScores, name: str, limit: float, *, inside: bool) -> Rule:
    gap = sample.gap(name)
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


def _shortage(sample: GroupedScores, name: str, limit: float) -> Shortage | None:
    """The group whose sampling error alone is more than its half of the limit."""
    gap = sample.gap(name)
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
        total_items_needed=roughly(factor * sample.items.count()),
    )


# Cautions. `fitted` are the model's scores as the rule maps them.


def merged_scores(model: GroupedScores, answer: GroupedScores, fitted: GroupedScores) -> str | None:
    had = _largest_ties(model)
    has = np.maximum(_largest_ties(answer), _largest_ties(fitted))
    g = int(np.where(model.small, 0, has - had).argmax())
    if model.small[g] or has[g] - had[g] < 0.1:
        return None
    return (
        f"Up to {percent(has[g])} of {quoted(model.names[g])} now share one score, against "
        f"{percent(had[g])} before. Equal scores cannot be split, so common ones must merge to meet the "
        "limit: widen it, or give scores with more digits."
    )


def _largest_ties(sample: GroupedScores) -> Floats:
    """The part of each group that has its commonest score."""
    return np.array([np.diff(np.r_[0, group.up_to(group.values)]).max() for group in sample.groups])


def beyond_range(model: GroupedScores, answer: GroupedScores, fitted: GroupedScores) -> str | None:
    low, high = model.scores.min(), model.scores.max()
    if not (outside := int(((answer.scores < low) | (answer.scores > high)).sum())):
        return None
    return (
        f"The change puts {plural(outside, 'score')} outside the model's own range, {low:.6g} to {high:.6g}."
    )


def uses_group(model: GroupedScores, answer: GroupedScores, fitted: GroupedScores) -> str | None:
    if not (answer.changed or fitted.changed):
        return None
    return "The rule reads each item's group, which the law forbids in some uses, such as credit."


def holdout_miss(holdout: Holdout) -> str | None:
    if not holdout.clear_miss:
        return None
    return "The rule clearly misses on the held-out items. Fit it on more items that are like them."


def holdout_unchecked(holdout: Holdout) -> str | None:
    absent = [each["message"] for each in holdout.after.warnings if each["code"] == "absent_groups"]
    return f"The held-out items lack a group. {absent[0]}" if absent else None
