"""The checker's own view of rankings: a recount, a bound from the dual, and CP-SAT on small ones.

maximise  sum of score / log2(1 + rank)   subject to  |share of exposure - target| <= margin, for each group
"""

from __future__ import annotations

import math
import time

import numpy as np

from rba.check.verdict import Verdict
from rba.core.arrays import Floats, Ints
from rba.core.optimality import OPTIMALITY_TOLERANCE
from rba.core.reference import Reference
from rba.structures.ranking import Ranking

MOST_PLANES = 400
MOST_VARIABLES = 3000
UNITS = 10**9
"""To an exposure of 1, and to the range of the scores, in CP-SAT's whole numbers."""
EDGE = 1e-12


def check_ranks(
    ranking: Ranking, reference: Reference, margin: float, ranks: Ints, time_limit: float
) -> Verdict:
    """Recount these ranks, bound what any lists that meet the margin must lose, and try to beat them."""
    began = time.monotonic()
    lists = _Lists(ranking, reference, margin)
    faults = lists.malformed(ranks)
    lost = math.inf if faults else lists.lost(ranks)
    faults += lists.outside(ranks)
    best = given = math.inf if faults else lost
    bound = lists.bound(given, began + time_limit)
    if bound < given * (1 - OPTIMALITY_TOLERANCE) and time.monotonic() < began + time_limit:
        least, found = lists.search(began + time_limit - time.monotonic())
        bound = max(bound, least)
        if found is not None and not lists.outside(found):
            best = min(best, lists.lost(found))
    return Verdict.of(
        [{"label": None, "reason": reason} for reason in faults],
        lost,
        bound,
        best,
        items=len(ranks),
        labels=1,
        constrained=1,
        timed_out=time.monotonic() > began + time_limit,
        seconds=time.monotonic() - began,
    )


class _Lists:
    """Reads only the ranking's raw arrays."""

    def __init__(self, ranking: Ranking, reference: Reference, margin: float) -> None:
        self.query, self.group, self.names, self.margin = ranking.query, ranking.group, ranking.groups, margin
        self.sizes = np.bincount(self.query)
        self.places, highest = np.minimum(self.sizes, ranking.top), np.full(len(self.sizes), -np.inf)
        np.maximum.at(highest, self.query, ranking.scores)
        self.scores = ranking.scores - highest[self.query]
        counts = np.bincount(self.group[self.group >= 0], minlength=len(self.names))
        shares = reference.shares[0] if reference.shares else None
        self.target = np.array(shares, dtype=float) if shares else counts / counts.sum()
        own = self.sorted(np.zeros(len(self.names)))
        self.total, self.shown = float(self.scores @ _exposure(own)), float(_exposure(own).sum())
        self.own = self.placed(own)
        self.range = float(-self.scores.min()) or 1.0
        self.rounding = 1e-13 * self.range * self.shown

    def sorted(self, prices: Floats) -> Ints:
        """The ranks by score less the price of each one's group."""
        order = np.lexsort((np.append(prices, 0)[self.group] - self.scores, self.query))
        ranks = np.empty(len(order), dtype=np.int64)
        ranks[order] = np.arange(1, len(order) + 1) - np.repeat(
            np.cumsum(self.sizes) - self.sizes, self.sizes
        )
        return np.where(ranks <= self.places[self.query], ranks, 0)

    def placed(self, ranks: Ints) -> Floats:
        """The score x exposure at each place of each list."""
        shown, first = np.flatnonzero(ranks), np.cumsum(self.places) - self.places
        gains = self.scores[shown] * _exposure(ranks[shown])
        return np.bincount(first[self.query[shown]] + ranks[shown] - 1, gains).astype(np.float64)

    def lost(self, ranks: Ints) -> float:
        """Place by place, so that a masking score such as -1e30 cancels before it swallows the others."""
        return max(float((self.own - self.placed(ranks)).sum()), 0.0)

    def by_group(self, ranks: Ints) -> Floats:
        return np.bincount(self.group + 1, _exposure(ranks), len(self.names) + 1)[1:].astype(np.float64)

    def malformed(self, ranks: Ints) -> list[str]:
        """Every query must fill its ranks from 1, each once."""
        fits = (ranks > 0) & (ranks <= self.places[self.query])
        slots = (np.cumsum(self.places) - self.places)[self.query[fits]] + ranks[fits] - 1
        owner = np.repeat(np.arange(len(self.places)), self.places)
        wrong = np.union1d(
            owner[np.bincount(slots, minlength=len(owner)) != 1], self.query[(ranks > 0) & ~fits]
        )
        if not len(wrong):
            return []
        return [f"{len(wrong):,} of the queries do not give each of their ranks to one candidate"]

    def outside(self, ranks: Ints) -> list[str]:
        if not (exposure := self.by_group(ranks)).any():
            return ["no candidate with a group is shown"]
        return [
            f"{name} has {share:.2%} of the exposure, over {self.margin:g} from its target of {target:.2%}"
            for name, share, target in zip(self.names, exposure / exposure.sum(), self.target, strict=True)
            if abs(share - target) > self.margin + EDGE
        ]

    def bound(self, enough: float, deadline: float) -> float:
        """The Lagrangian dual, by Kelley's cutting planes in a box that grows while it binds."""
        from scipy.optimize import linprog

        each = np.eye(len(self.names))
        rows = np.vstack(
            [each - (self.target + self.margin)[:, None], (self.target - self.margin)[:, None] - each]
        )
        at, box, best = np.zeros(len(rows)), 1.0, 0.0
        planes: list[list[float]] = []
        while len(planes) < MOST_PLANES and time.monotonic() < deadline:
            ranks = self.sorted(self.range * at @ rows)
            lost, excess = self.lost(ranks) / self.range, rows @ self.by_group(ranks)
            best = max(best, self.range * (lost + at @ excess) - self.rounding * at.sum())
            if best > 1.001 * self.range * self.shown:
                return math.inf
            planes.append([*-excess, 1, lost])
            table = np.array(planes)
            found = linprog(
                np.append(0 * at, -1), table[:, :-1], table[:, -1], bounds=[(0, box)] * len(at) + [(0, None)]
            )
            if found.x is None or best >= enough * (1 - OPTIMALITY_TOLERANCE):
                break
            # A multiplier that HiGHS leaves just under 0 would give a false bound.
            at = found.x[:-1].clip(0)
            if self.range * found.x[-1] - best <= 1e-6 * best + self.rounding:
                if not found.upper.marginals.any():
                    break
                box *= 8
        return best

    def search(self, seconds: float) -> tuple[float, Ints | None]:
        """A bound and the best ranks, by CP-SAT. Its whole numbers are rounded so that no answer is lost."""
        if (self.sizes * self.places).sum() > MOST_VARIABLES:
            return 0.0, None
        from ortools.sat.python import cp_model

        model = cp_model.CpModel()
        pairs = [(i, r) for i, q in enumerate(self.query.tolist()) for r in range(1, self.places[q] + 1)]
        chosen, (who, rank) = np.array([model.new_bool_var("") for _ in pairs]), np.array(pairs).T
        for candidate in range(len(self.query)):
            model.add_at_most_one(chosen[who == candidate])
        for query, place in {(self.query[i], r) for i, r in pairs}:
            model.add_exactly_one(chosen[(self.query[who] == query) & (rank == place)])
        grouped = _exposure(rank) * (self.group[who] >= 0)

        def summed(values: Floats) -> cp_model.LinearExpr:
            return cp_model.LinearExpr.weighted_sum(
                list(chosen), np.floor(UNITS * values).astype(np.int64).tolist()
            )

        model.add(summed(grouped) >= 1)
        for g, target in enumerate(self.target):
            model.add(summed(grouped * ((self.group[who] == g) - target - self.margin)) <= 0)
            model.add(summed(grouped * (target - self.margin - (self.group[who] == g))) <= 0)
        model.minimize(summed(-self.scores[who] * _exposure(rank) / self.range))
        solver = cp_model.CpSolver()
        solver.parameters.max_time_in_seconds, solver.parameters.num_workers = max(seconds, 0.01), 1
        solver.parameters.linearization_level = 2
        status = solver.solve(model)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return math.inf if status == cp_model.INFEASIBLE else 0.0, None
        on = np.array([solver.value(each) for each in chosen]) > 0
        ranks = np.zeros(len(self.query), dtype=np.int64)
        ranks[who[on]] = rank[on]
        return self.total + self.range * solver.best_objective_bound / UNITS - self.rounding, ranks


def _exposure(ranks: Ints) -> Floats:
    return np.where(ranks > 0, math.log(2) / np.log(np.maximum(ranks, 1) + 1), 0.0)
