"""The guarantee: a test, at a stated confidence, that a rule meets its requirements in the population."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from scipy.special import betaincinv, ndtri

from rba.calibration.aim import Aim
from rba.calibration.edge import Fit, measured
from rba.calibration.job import Job
from rba.calibration.population import Shortage, roughly, safest_shares
from rba.constraints.band import Band
from rba.constraints.claims import ABSENT, Claims, Sample, claims_of
from rba.constraints.families import RATIOS
from rba.constraints.scope import Scope, all_groups, columns_for
from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.json_values import Json, number
from rba.core.names import listing, quoted
from rba.core.words import plural
from rba.inputs.corpus import Corpus, Part
from rba.rule import Rule
from rba.rule.decoding import decide
from rba.solve.problem import Problem
from rba.solve.solver import Solution

Samples = Sequence[tuple[Claims, Sample]]

ROUNDS, FURTHER = 8, 1.1
"""A rule that is not yet far enough inside is aimed this many times as far."""
MOST_ROOM, ROOM_TO_PLAN_FOR = 0.9, 0.75
"""Parts of the way from a limit to the safest point, which no rule can hit."""
UNLUCKY = 0.2
"""How often a rule that is aimed in full may still fail its test on held-out items."""


@dataclass(frozen=True)
class _Plan:
    """How far inside a rule must lie to pass. `held_out` counts the other items that will test it, if any.

    A rule that is fitted to pass sits on many limits at once, so on its own items the claims share the risk.
    On others, one false claim is enough to fail it, so each may take the whole.
    """

    risk: float
    claims: int
    items: int
    held_out: int | None

    @property
    def risk_each(self) -> float:
        return self.risk if self.held_out else self.risk / self.claims

    def inside(self, claims: Claims, table: Sample) -> Floats:
        if not self.held_out:
            return error(claims, table, self.risk_each)
        ratio = self.held_out / self.items
        luck = error(claims, scaled(table, ratio / (1 + ratio)), self._luck_each)
        return error(claims, scaled(table, ratio), self.risk_each) + luck

    def items_needed(self, samples: Samples) -> int | None:
        """Items like these, and as many held out, that leave room to aim. None if no number does."""
        plan = replace(self, held_out=self.held_out and self.items)
        best = [
            (claims, safest(claims, table), ROOM_TO_PLAN_FOR * room(claims, table))
            for claims, table in samples
        ]

        def enough(items: float) -> bool:
            return all(
                (plan.inside(c, scaled(table, items / self.items)) <= most).all() for c, table, most in best
            )

        few, many = 1.0, 1e12
        if not enough(many):
            return None
        while many > 1.01 * few:
            few, many = (few, middle) if enough(middle := (few * many) ** 0.5) else (middle, many)
        return roughly(many)

    @property
    def standard_errors(self) -> float:
        """`inside`, in standard errors of the corpus, for each of two equal samples."""
        errors = -ndtri(self.risk_each)
        if self.held_out:
            ratio = self.items / self.held_out
            errors = errors * ratio**0.5 - ndtri(self._luck_each) * (1 + ratio) ** 0.5
        return float(errors / 2**0.5)

    @property
    def _luck_each(self) -> float:
        # Claims come in opposite pairs, of which one at most is near its limit.
        return UNLUCKY / max(self.claims / 2, 1)

    def shortfall(self, samples: Samples) -> float:
        """By how much the worst claim is not far enough inside."""
        found = 0.0
        for claims, table in samples:
            inside = self.inside(claims, table)
            if self.held_out:
                # On other items a rule may pass without having been aimed in full.
                inside = np.minimum(inside, MOST_ROOM * room(claims, table))
            past = claims.past(*(side.proportion for side in claims.sides(table)))
            found = max(found, float((past + inside).max(initial=0)))
        return found


def require_certifiable(job: Job) -> None:
    """Refuse by name what is no proportion of independent items."""
    settings = job.settings
    parts = [corpus.parts[0]() for corpus in (job.corpus, job.holdout) if corpus]
    refused = {
        "--total, which counts these items and says nothing of others": job.constraints.total,
        "--mode distribution": settings.distribution,
        f"--against {settings.against}, whose reference comes from the items": settings.against != "training",
        "weighted items, as each row must be one draw from the population": any(map(_is_weighted, parts)),
        "sequences, whose tokens are not independent": job.plain.tokens,
        "--blind without each item's true group": job.corpus.blind and not all(map(_has_true_groups, parts)),
    }
    if what := next((what for what, given in refused.items() if given), None):
        raise InputError(f"--confidence cannot certify {what}: leave one of the two out")


def certified_rule(job: Job, problem: Problem, solution: Solution) -> tuple[Rule, Shortage | None, Json]:
    """The rule and its certificate. Where the items are too few to aim, it is the usual rule."""
    settings, required, holdout = job.settings, problem.required, job.holdout
    assert settings.confidence is not None
    settings.tell("Fitting a rule that can be certified")
    covered = required.checked(problem.before)
    each = [claims[covered[claims.label]] for claims in claims_of(required)]
    held_out = None if holdout is None else sum(len(load().structure) for load in holdout.parts)
    plan = _Plan(1 - settings.confidence, max(sum(map(len, each)), 1), problem.items, held_out)

    def samples(totals: Array, scope: Scope | None = None) -> Samples:
        sizes = (scope or problem.scope).sizes
        return [(claims, claims.table(totals, sizes, scope)) for claims in each]

    population = job.population(problem, solution)
    fit = job.fit(problem, solution, population)
    fitted = samples(measured(problem, Fit(fit.penalty, fit.temperature)).totals)
    if solution.feasible and (holdout or _within_reach(samples(solution.totals), plan)):
        as_counted = job.population(problem, solution, raw=True)
        for times in FURTHER ** np.arange(1, ROUNDS + 1):
            if not (short := plan.shortfall(fitted)):
                break
            found = Aim(as_counted, solution, plan.standard_errors * times).exact()
            further = Fit(found.penalty, found.temperature)
            if plan.shortfall(counted := samples(measured(problem, further).totals)) < short:
                fit, fitted = further, counted
    fit = measured(population.problem, fit)
    rule, shortage = job.rule_of(fit, problem, solution, population)
    rows = _tested(fitted if holdout is None else samples(*_held_out(job, holdout, rule)), plan.risk_each)
    certificate = {
        "confidence": float(settings.confidence),
        "certified": all(row["met"] for row in rows),
        "tested_on": "corpus" if holdout is None else "holdout",
        "items": held_out or problem.items,
        "items_needed": plan.items_needed(fitted),
        "labels": int(covered.sum()),
        "unchecked_groups": list(dict.fromkeys(g for r in required.requirements for g in r.unchecked_groups)),
        "requirements": rows,
    }
    certificate["verdict"] = _verdict(certificate, problem.items, solution.feasible)
    kept = {key: certificate[key] for key in ("confidence", "certified", "tested_on")}
    return replace(rule, fitted={**rule.fitted, **kept}), shortage, certificate


def _is_weighted(part: Part) -> bool:
    return part.weights is not None


def _has_true_groups(part: Part) -> bool:
    return part.truth is not None and part.truth.has_groups


def _within_reach(samples: Samples, plan: _Plan) -> bool:
    return all((error(c, safest(c, table), plan.risk_each) < room(c, table)).all() for c, table in samples)


def _held_out(job: Job, holdout: Corpus, rule: Rule) -> tuple[Array, Scope]:
    """The rule's totals on the held-out items, and what those are laid out for."""
    totals, sizes, first = [], [], 0
    for part in (load() for load in holdout.parts):
        groups = all_groups(part.structure.groups, holdout.reference)
        items, columns = (
            replace(job.view, groups=groups).items(part),
            columns_for(job.constraints, len(groups)),
        )
        output = decide(rule, part, first).output
        totals.append(items.totals(output, columns))
        sizes.append(items.sizes(output, columns))
        first += len(items)
    scope = Scope(holdout.reference, job.constraints, part.structure.labels, groups, np.sum(sizes, axis=0))
    return np.sum(totals, axis=0), scope


def _tested(samples: Samples, risk: float) -> list[Json]:
    """For each requirement, the claim with the worst bound: among those that fail, if any does."""
    rows = []
    for claims, table in (pair for pair in samples if len(pair[0])):
        (high, low), (up, down) = (
            (side.proportion for side in claims.sides(table)),
            errors(claims, table, risk),
        )
        value, bound = claims.figure(high, low), claims.figure(high + up, low - down)
        failed = claims.past(high + up, low - down) > 0
        worse = -bound if claims.requirement.name in RATIOS else bound
        k = int(np.lexsort([worse, failed])[-1])
        figures = {"value": number(float(value[k])), "bound": number(float(bound[k])), "met": not failed[k]}
        rows.append(((bool(failed[k]), float(worse[k])), claims.named(k) | figures))
    return [max(same, key=lambda row: row[0])[1] for _, same in groupby(rows, lambda row: row[1]["name"])]


def _verdict(certificate: Json, fitted_on: int, feasible: bool) -> str:
    held_out, needed = certificate["tested_on"] == "holdout", certificate["items_needed"]
    level = f"{100 * certificate['confidence']:g}% confidence"
    if certificate["certified"]:
        left_out = certificate["unchecked_groups"]
        items = plural(certificate["items"], "held-out item" if held_out else "item")
        return (
            f"Certified with {level}: in the population that these items are drawn from, the rule meets "
            f"every requirement on {plural(certificate['labels'], 'checked label')}. It was tested on "
            + (
                f"{items}."
                if held_out
                else f"the {items} that it was fitted on; --holdout is the stricter test."
            )
            + (f" Too small to be covered: {listing(left_out)}." if left_out else "")
        )
    row = next(row for row in certificate["requirements"] if not row["met"])
    where = "" if row["stratum"] is None else f" in {quoted(row['stratum'])}"
    found = (
        f"Not certified with {level}: {row['name']} of {quoted(row['label'])} for {listing(row['groups'])}"
        f"{where} is {row['value']:.4f} here and may be {row['bound']:.4f} in the population, "
        f"against {row['limit']:g}."
    )
    if needed is None:
        return f"{found} No number of items would do, as a limit leaves no room for chance: widen it."
    if needed > min(certificate["items"], fitted_on):
        more = f"about {needed:,} are needed{', and as many held out' if held_out else ''}"
        return (
            f"{found} The items are too few: {more}. A wider limit, or fewer labels or groups, needs fewer."
        )
    if held_out and feasible:
        return f"{found} The held-out items may differ from the others, or were unlucky: test on fresh ones."
    return f"{found} No rule was found that lies far enough inside: widen the limit, or add items."


def errors(claims: Claims, table: Sample, risk: float) -> tuple[Floats, Floats]:
    """How much higher the one proportion and how much lower the other may be, together, but for this risk.

    Each is exact (Clopper and Pearson). Two are shrunk so that they add in squares, as independent errors do.
    """
    high, low = claims.sides(table)
    up = np.where(claims.high == ABSENT, 0, _highest(high, risk) - high.proportion)
    down = np.where(claims.low == ABSENT, 0, low.proportion - _lowest(low, risk))
    both = claims.factor * up + down
    shrink = np.hypot(claims.factor * up, down) / np.where(both > 0, both, 1)
    return up * shrink, down * shrink


def error(claims: Claims, table: Sample, risk: float) -> Floats:
    """What the errors add to `Claims.past`."""
    up, down = errors(claims, table, risk)
    return claims.factor * up + down


def scaled(table: Sample, factor: float) -> Sample:
    return Sample(table.hits * factor, table.size * factor)


def safest(claims: Claims, table: Sample) -> Sample:
    """Samples of these sizes that lie as far inside as any can: equal rates, or the middle of the band."""
    own = claims.requirement
    if not isinstance(own, Band):
        hits, size = ((each * own.counted).sum(axis=1, keepdims=True) for each in table)
        return Sample(Sample(hits, size).proportion * table.size, table.size)
    return Sample(safest_shares(own) * table.size, table.size)


def room(claims: Claims, table: Sample) -> Floats:
    """How far inside each claim the safest samples lie."""
    return -claims.past(*(side.proportion for side in claims.sides(safest(claims, table))))


def _highest(sample: Sample, risk: float) -> Floats:
    return 1 - _lowest(Sample(sample.size - sample.hits, sample.size), risk)


def _lowest(sample: Sample, risk: float) -> Floats:
    some = sample.hits > 1e-9
    return np.where(some, betaincinv(np.where(some, sample.hits, 1), sample.size - sample.hits + 1, risk), 0)
