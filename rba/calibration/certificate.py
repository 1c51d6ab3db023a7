"""A fixed rule that meets its requirements in the population, with a stated confidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from rba.calibration.aiming import Aim, fit_inside, totals_under
from rba.calibration.fitting import fit_penalty
from rba.calibration.margins_of_error import error, errors, room, safest
from rba.calibration.posing import Posed
from rba.constraints.claims import Claims, Sample, claims_of
from rba.constraints.options import RATIOS
from rba.constraints.scope import Scope, all_groups, columns_for
from rba.core.arrays import Array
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


def require_certifiable(posed: Posed) -> None:
    """Refuse by name what is no proportion of independent items."""
    settings = posed.settings
    parts = [corpus.parts[0]() for corpus in (posed.corpus, posed.holdout) if corpus]
    refused = {
        "--total, which counts these items and says nothing of others": posed.constraints.total,
        "--mode distribution": settings.distribution,
        f"--against {settings.against}, whose reference comes from the items": settings.against != "training",
        "weighted items, as each row must be one draw from the population": any(map(_is_weighted, parts)),
        "sequences, whose tokens are not independent": posed.plain.tokens,
        "--blind without each item's true group": posed.corpus.blind
        and not all(map(_has_true_groups, parts)),
    }
    if what := next((what for what, given in refused.items() if given), None):
        raise InputError(f"--confidence cannot certify {what}: leave one of the two out")


def certified_rule(posed: Posed, problem: Problem, solution: Solution) -> tuple[Rule, Json]:
    """The rule and its certificate. Where the items are too few to aim, it is the usual rule."""
    settings, required, holdout = posed.settings, problem.required, posed.holdout
    assert settings.confidence is not None
    settings.tell("Fitting a rule that can be certified")
    covered = required.checked(problem.before)
    each = [claims[covered[claims.label]] for claims in claims_of(required)]
    held_out = None if holdout is None else sum(len(load().structure) for load in holdout.parts)
    aim = Aim(1 - settings.confidence, max(sum(map(len, each)), 1), problem.items, held_out)

    def samples(totals: Array, scope: Scope | None = None) -> Samples:
        sizes = (scope or problem.scope).sizes
        return [(claims, claims.table(totals, sizes, scope)) for claims in each]

    fit = fit_penalty(problem, solution, settings.time_limit / 4)
    if solution.feasible and (holdout or _within_reach(samples(solution.totals), aim)):
        fit = fit_inside(problem, each, aim, fit, settings.effort)
    rule, fitted = posed.rule_from(fit, problem, solution), samples(totals_under(problem, fit))
    rows = _tested(fitted if holdout is None else samples(*_held_out(posed, holdout, rule)), aim.risk_each)
    certificate = {
        "confidence": float(settings.confidence),
        "certified": all(row["met"] for row in rows),
        "tested_on": "corpus" if holdout is None else "holdout",
        "items": held_out or problem.items,
        "items_needed": aim.items_needed(fitted),
        "labels": int(covered.sum()),
        "unchecked_groups": list(dict.fromkeys(g for r in required.requirements for g in r.unchecked_groups)),
        "requirements": rows,
    }
    certificate["verdict"] = _verdict(certificate, problem.items, solution.feasible)
    kept = {key: certificate[key] for key in ("confidence", "certified", "tested_on")}
    return replace(rule, fitted={**rule.fitted, **kept}), certificate


def _is_weighted(part: Part) -> bool:
    return part.weights is not None


def _has_true_groups(part: Part) -> bool:
    return part.truth is not None and part.truth.has_groups


def _within_reach(samples: Samples, aim: Aim) -> bool:
    return all((error(c, safest(c, table), aim.risk_each) < room(c, table)).all() for c, table in samples)


def _held_out(posed: Posed, holdout: Corpus, rule: Rule) -> tuple[Array, Scope]:
    """The rule's totals on the held-out items, and what those are laid out for."""
    totals, sizes, first = [], [], 0
    for part in (load() for load in holdout.parts):
        groups = all_groups(part.structure.groups, holdout.reference)
        items, columns = (
            replace(posed.view, groups=groups).items(part),
            columns_for(posed.constraints, len(groups)),
        )
        output = decide(rule, part, first).output
        totals.append(items.totals(output, columns))
        sizes.append(items.sizes(output, columns))
        first += len(items)
    scope = Scope(holdout.reference, posed.constraints, part.structure.labels, groups, np.sum(sizes, axis=0))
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
    found = (
        f"Not certified with {level}: {row['name']} of {quoted(row['label'])} for {listing(row['groups'])} "
        f"is {row['value']:.4f} here and may be {row['bound']:.4f} in the population, "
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
