"""Fit the rule: the offsets under which new items are likeliest to meet the requirements."""

from __future__ import annotations

from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from rba.calibration.aiming import totals_under
from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import RATES
from rba.core.arrays import Array, Floats
from rba.core.counts import positions
from rba.inputs.corpus import Corpus
from rba.rule import Rule
from rba.rule.decoding import View
from rba.solve.aim import Fit, aim
from rba.solve.problem import Problem
from rba.solve.settling import fit_with_noise, settled
from rba.solve.solver import Solution

STANDARD_ERRORS = 1.645
"""How far inside each edge the rule aims: a new sample then stays on the right side 95% of the time."""

REACH = 0.5
"""The most that aiming inside may add to a multiplier, as a fraction of the scores' scale.

Known groups cannot be changed, so a narrow band may be met only by predicting a label far more or less often.
"""

WARMTH = 0.1
"""The temperature of the fit, as a fraction of the scores' scale. It averages over near ties."""

DIGITS = 6


def aimed(
    required: ConstraintSet, errors: float = STANDARD_ERRORS, after: Array | None = None
) -> ConstraintSet:
    """With each edge of a band moved towards the reference share, by the sampling error and never past it.

    The cheapest answer lies on the edge, where new items fall outside half of the time. The error is that of
    the difference between two samples of the corpus's size: the one fitted on, and the next. A label
    that was too rare to be checked has the size that it has `after` the solve.
    """
    scope = required.scope
    assert scope.before is not None
    sized = scope.before if after is None else np.where(required.keep[:, None] > 0, scope.before, after)
    predicted = np.maximum(scope.predicted(sized), 1)[:, None]

    def narrowed(band: Band) -> Band:
        lower, upper = band.lower.copy(), band.upper.copy()
        variance = 2 * band.target * (1 - band.target) / predicted
        for i, g in np.argwhere(np.broadcast_to(band.eligible[:, None], lower.shape)).tolist():
            # In fractions, so that the edges of two groups still imply each other.
            step = Fraction(round(1e6 * errors * variance[i, g] ** 0.5), 10**6)
            # No share can pass 0 or 1, so those edges stay.
            if lower[i, g] > 0:
                lower[i, g] = min(lower[i, g] + step, band.shares[i, g])
            if upper[i, g] < 1:
                upper[i, g] = max(upper[i, g] - step, band.shares[i, g])
        return band.with_edges(lower, upper)

    return required.with_requirements(
        [narrowed(r) if isinstance(r, Band) else r for r in required.requirements]
    )


def fit_penalty(problem: Problem, solution: Solution, seconds: float) -> Fit:
    """Shares are aimed inside their band. Rates keep the solution's own penalty, whose gap on new items is as
    often under the limit as over it.
    """
    if problem.guesses:
        return Fit(solution.penalty, solution.temperature)
    required = problem.required
    if not problem.scope.constraints.limits:
        return _alike_for_all(problem, solution)
    target = aimed(required, after=solution.totals)
    fit_at = partial(aim, problem, target, solution, reach=REACH, warmth=WARMTH)
    if not problem.scope.constraints.any_of(RATES):
        penalty = _rounded(fit_at().penalty)
    elif solution.feasible and not any(isinstance(each, Band) for each in required.requirements):
        penalty = solution.penalty
    else:
        penalty = fit_at().penalty
    return settled(problem, solution, penalty, seconds, target)


def _alike_for_all(problem: Problem, solution: Solution) -> Fit:
    """For totals alone. Settling would reach the exact number by treating the groups differently."""
    rows = problem.required.rows(problem.required.keep > 0)
    plain = Fit(rows.penalty(rows.carried(solution.multipliers if solution.feasible else None)))

    def off(fit: Fit) -> float:
        return float(rows.excess(totals_under(problem, fit)).clip(0).sum())

    if not (solution.feasible and problem.chargeable) or (missed := off(plain)) <= 1:
        return plain
    noisy = fit_with_noise(problem, problem.required, solution)
    return noisy if off(noisy) < missed else plain


def rule_of(fit: Fit, problem: Problem, solution: Solution, corpus: Corpus, view: View, **task: bool) -> Rule:
    """`task` says whether it is `multi_label`, and whether the `group_known`."""
    scope, columns = problem.scope, problem.columns
    constraints, order = scope.constraints, positions(corpus.reference.groups, scope.groups)
    offsets, slopes = 0.0 - fit.penalty[:, columns.block("all")], None
    if columns.truth:
        true, false = (fit.penalty[:, columns.block(among)] for among in ("true", "false"))
        offsets, slopes = offsets - false, (false - true)[:, order]
    names = {"labels": scope.labels, "groups": corpus.reference.groups, "multi_label": task["multi_label"]}
    return Rule(
        **vars(corpus.schema) | names,
        status=solution.status,
        offsets=offsets[:, order],
        slopes=slopes,
        ungrouped=0.0 - fit.penalty[:, columns.groups] if columns.ungrouped else None,
        temperature=float(fit.temperature),
        seed=int(view.seed),
        draws=view.draws,
        objective=view.objective,
        mode="distribution" if view.distribution else "decision",
        group_known=task["group_known"],
        requirements=constraints.to_dict(),
        reference=corpus.reference,
        prices=tuple(solution.required.named(solution.multipliers)),
        scale=problem.scale,
        fitted={
            "corpus": Path(corpus.name).name,
            "items": problem.items,
            "margin": constraints.limits.get("shares"),
            "no_amplification": bool(constraints.no_amplification),
            **({"weighted": True} if corpus.sampled else {}),
        },
    )


def _rounded(penalty: Floats) -> Floats:
    """To a few digits of the largest, so that the file is readable at any scale of scores."""
    largest = float(np.abs(penalty).max())
    decimals = DIGITS - 1 - int(np.floor(np.log10(largest))) if largest else 0
    return np.array([[round(value, decimals) + 0.0 for value in row] for row in penalty.tolist()])
