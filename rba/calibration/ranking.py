"""Calibrate rankings: the best lists for these queries, and an offset for each group for new ones."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from rba.auditing.ranking import FAMILY, Exposure, audit_ranks, margin_of
from rba.calibration.job import Settings
from rba.calibration.population import Shortage, roughly
from rba.calibration.result import Calibration, Holdout
from rba.constraints.options import Constraints
from rba.core.arrays import Floats, Ints
from rba.core.cautions import Caution, ranked
from rba.core.errors import InputError
from rba.core.json_values import Json
from rba.core.names import file_name
from rba.inputs.ranking import EXPOSURE, Queries
from rba.rule import Rule
from rba.rule.ranking import Ranks, ranks_under, tie_noise
from rba.rule.terms import Price
from rba.solve.ranking import Mixture, RankedAnswer, RankingSolver, exposure_band

TIE_NOISE = 0.01
"""In units of the scores' scale."""
DRAWS = 4000
_SIDES: tuple[Literal["most", "least"], ...] = ("most", "least")


def calibrate_ranking(
    queries: Queries, each: Sequence[Constraints], settings: Settings, holdout: Queries | None
) -> list[Calibration]:
    """A calibration for each of these constraints. They share what the solver has decoded."""
    if holdout is not None and np.array_equal(holdout.ranking.scores, queries.ranking.scores):
        raise InputError("the held-out queries are those to be calibrated: give other queries")
    for constraints in each:
        margin_of(constraints, needed=True)
    settings.tell("Auditing the model")
    solver = RankingSolver(queries.ranking, settings.time_limit * len(each), settings.seed)
    return [_calibrated(queries, solver, constraints, settings, holdout) for constraints in each]


def _calibrated(
    queries: Queries,
    solver: RankingSolver,
    constraints: Constraints,
    settings: Settings,
    holdout: Queries | None,
) -> Calibration:
    margin, audit = constraints.limits[FAMILY], partial(audit_ranks, constraints=constraints)
    before = audit(queries, own := queries.ranking.decode())
    before.require_checked()

    settings.tell("Solving")
    started = time.perf_counter()
    answer = asked = solver.solve(queries.target, margin)
    if unmet := asked.status not in ("optimal", "feasible"):
        settings.tell("Finding the nearest limit that can be met")
        answer = solver.nearest(queries.target, margin)
    seconds, timed_out, after = time.perf_counter() - started, solver.timed_out, audit(queries, answer.ranks)

    settings.tell("Fitting the rule")
    errors = (at_answer := Exposure.of(queries, answer.ranks)).errors
    # The error is that between two samples of this size: the one fitted on, and the next.
    allowance = np.nan_to_num(at_answer.critical(0.05) * math.sqrt(2) * errors)
    radius = (
        _aimed(Exposure.of(queries, own), answer.margin, allowance) if settings.aims_inside else answer.margin
    )
    rule = _rule(queries, solver, answer, radius, settings)
    ruled = ranks_under(rule, queries)
    fitted = {
        "corpus": file_name(queries.name),
        "items": len(own),
        "aim": settings.aim or "inside",
        "probability_met": _chance(Exposure.of(queries, ruled), margin, settings.seed),
    }
    rule = replace(rule, status=asked.status, requirements=after.constraints, fitted=fitted)

    measured = None
    if holdout is not None:
        old, new = holdout.ranking.decode(), ranks_under(rule, holdout)
        audits: Json = {"before": audit(holdout, old), "after": audit(holdout, new)}
        measured = Holdout(corpus=file_name(holdout.name), items=len(old), **changes(old, new), **audits)
    reads_group = "The rule reads each candidate's group, which the law forbids in some uses, such as hiring."
    cautions = [Caution(code="uses_group", message=reads_group)] * bool(rule.offsets.any())
    return Calibration(
        corpus=file_name(queries.name),
        mode="decision",
        solver="dual",
        objective=FAMILY,
        constraints=after.constraints,
        status=asked.status,
        timed_out=timed_out,
        items=len(own),
        **changes(own, answer.ranks),
        score_lost=answer.lost,
        score_lost_bound=asked.bound,
        seconds=seconds,
        group_known=True,
        faults=[{"label": EXPOSURE, "reason": f"{after.requirements[0]['summary']}; allow a wider margin"}]
        * unmet,
        conflicts=[{"name": FAMILY, "limit": margin, "nearest": answer.margin}] * unmet,
        warnings=[caution["message"] for caution in cautions],
        cautions=ranked([*cautions, *after.warnings, *(measured.after.warnings if measured else ())]),
        notes=list(dict.fromkeys([*after.notes, *(measured.after.notes if measured else ())])),
        check=_checked(queries, answer.ranks, margin, settings) if settings.check else None,
        before=before,
        after=after,
        rule=rule,
        rule_changed=changes(own, ruled)["changed"],
        rule_after=audit(queries, ruled),
        too_small=_shortage(at_answer, margin, allowance),
        min_probability=settings.min_probability,
        holdout=measured,
        history=[],
        predictions=Ranks(queries, answer.ranks),
    )


def changes(own: Ints, ranks: Ints) -> Json:
    """How many candidates have another rank than the model gave them, as every summary counts changes."""
    return {"changed": int((own != ranks).sum()), "changed_labels": 0, "changed_groups": 0, "moves": []}


def _aimed(model: Exposure, margin: float, allowance: Floats) -> Floats:
    """How far each group may lie from its target under a rule that aims inside.

    Where the margin is finer than the evidence, a group keeps the part of its gap that may be noise.
    """
    noise = np.nan_to_num(model.errors)
    kept = noise**2 / np.maximum(np.abs(model.gaps), noise).clip(np.finfo(float).tiny)
    return np.where(allowance > margin, kept, margin - allowance)


def _rule(
    queries: Queries, solver: RankingSolver, answer: RankedAnswer, radius: Floats | float, settings: Settings
) -> Rule:
    """Offsets that bring each group within its radius, or as near to that as the candidates allow."""
    for part in (1, 0.5, 0):
        band = exposure_band(queries.target, part * radius + (1 - part) * answer.margin)
        if (mixture := solver.relax(band)).bound < np.inf:
            break
    temperature, groups = 0.0, queries.ranking.groups
    if (missed := _missed(queries, mixture, 0.0)) > 0.05 * answer.margin + 1e-3:
        # An offset moves tied candidates all at once. Noise by query splits them as the mixture does.
        shaken = queries.ranking.shifted(
            noise := TIE_NOISE * solver.scale * tie_noise(queries, settings.seed)
        )
        split = RankingSolver(shaken, settings.time_limit / 4, settings.seed).relax(band)
        if _missed(queries, split, noise) < missed / 2:
            mixture, temperature = split, TIE_NOISE * solver.scale
    prices = [
        Price(row=FAMILY, label=EXPOSURE, attribute=None, groups=[group], side=side, multiplier=multiplier)
        for side, row in zip(_SIDES, mixture.multipliers.reshape(2, -1).tolist(), strict=True)
        for group, multiplier in zip(groups, row, strict=True)
        if multiplier > 0
    ]
    return Rule(
        **vars(queries.schema),
        offsets=mixture.best[None, :-1],
        temperature=temperature,
        seed=int(settings.seed),
        draws="polynomial",
        scale=solver.scale,
        prices=tuple(prices),
        reference=queries.reference,
        top=queries.ranking.top,
        query_column=queries.query_column,
    )


def _missed(queries: Queries, mixture: Mixture, noise: Floats | float) -> float:
    """How far decoding at the multipliers lands from the edges that they hold, as a share."""
    exposure = queries.ranking.exposure(queries.ranking.decode(mixture.best + noise)).sum(axis=0)
    excess = mixture.band @ exposure / exposure.sum()
    return float(np.where(mixture.multipliers > 0, np.abs(excess), excess).max())


def _chance(exposure: Exposure, margin: float, seed: int) -> float | None:
    """That the population of queries meets the margin, where a sample of it shows this."""
    if (queries := len(exposure.shown)) < 2 or not exposure.shown.any():
        return None
    rng = np.random.default_rng(seed)
    noise = rng.multivariate_normal(0 * exposure.gaps, exposure.covariance, DRAWS, check_valid="ignore")
    noise /= np.sqrt(rng.chisquare(queries - 1, (DRAWS, 1)) / (queries - 1))
    return float((np.abs(exposure.gaps + noise).max(axis=1) <= margin).mean())


def _shortage(exposure: Exposure, margin: float, allowance: Floats) -> Shortage | None:
    """The group whose sampling error alone is more than the margin."""
    if allowance[worst := int(allowance.argmax())] <= margin:
        return None
    factor, counts = (allowance[worst] / margin) ** 2 if margin else math.inf, exposure.candidates.sum(axis=0)
    return Shortage(
        name=FAMILY,
        label=EXPOSURE,
        attribute=None,
        stratum=None,
        group=exposure.groups[worst],
        among="all",
        items=int(counts[worst]),
        items_needed=roughly(factor * counts[worst]),
        total_items_needed=roughly(factor * counts.sum()),
    )


def _checked(queries: Queries, ranks: Ints, margin: float, settings: Settings) -> Json:
    from rba.check.ranking import check_ranks

    settings.tell("Checking")
    return check_ranks(queries.ranking, queries.reference, margin, ranks, settings.time_limit).to_dict()
