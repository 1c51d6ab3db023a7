"""The offsets that all strata have in common, which stand in for those of a stratum that is too small."""

from __future__ import annotations

import numpy as np

from rba.calibration.edge import Fit
from rba.constraints.families import Among
from rba.constraints.rates import RateLimit
from rba.core.arrays import Floats
from rba.core.names import intersect, split_intersection
from rba.solve.problem import Problem


def common_weights(problem: Problem) -> Floats:
    """Each group's items in a stratum where its offsets were fitted in full, and 0 elsewhere."""
    sizes = problem.scope.sizes[0, : len(problem.scope.groups)]
    return np.asarray(sizes * (_trust(problem) == 1), dtype=np.float64)


def toward_common(problem: Problem, fit: Fit) -> Fit:
    """The fit with the offsets of each group that is small in its stratum moved towards the common ones."""
    scope = problem.scope
    if not scope.constraints.within or not (doubt := 1 - _trust(problem)).any():
        return fit
    plain = [intersect(split_intersection(name)[: -len(scope.constraints.within)]) for name in scope.groups]
    kin, weights = np.unique(plain, return_inverse=True)[1], common_weights(problem)
    penalty, total = fit.penalty.copy(), np.bincount(kin, weights)[kin]
    blocks: tuple[Among, ...] = ("all", "true", "false") if scope.columns.truth else ("all",)
    for among in blocks:
        for own in penalty[:, scope.columns.block(among)]:
            own += doubt * (np.bincount(kin, weights * own)[kin] / np.where(total > 0, total, 1) - own)
    return Fit(penalty, fit.temperature)


def _trust(problem: Problem) -> Floats:
    """For each group in each stratum, from 0 where nothing is checked to 1 where it has `min_group` items."""
    scope, trust = problem.scope, np.zeros(len(problem.scope.groups))
    for part in problem.required.requirements:
        if part.stratum is not None and part.decisive.any():
            by, least = part.grouping, max(scope.constraints.min_group, 1)
            own = np.minimum(scope.items(by) / least, 1)[by.value] if isinstance(part, RateLimit) else 1
            trust[by.cells] = np.maximum(trust[by.cells], own)
    return trust
