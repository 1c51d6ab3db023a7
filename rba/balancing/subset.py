"""Keep as many items as the goal allows.

This is calibration with two outputs an item: keep, which scores 1 and counts, and drop, which does neither.
In a large table, a linear program over the patterns first settles most items, and gives the bound:

    maximise  sum(kept)   subject to  the goal's rows,  pinned <= kept <= sizes
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, sparse

from rba.balancing.goal import Goal, Patterns, largest_subset
from rba.core import segments
from rba.core.arrays import Bools, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.solve.solver import solve
from rba.structures import Candidates

DIRECT_ITEMS = 20_000
"""Up to this many, the solver decides every item."""
PATTERNS_A_CELL = 24
"""Each (label, group) keeps this many of its cheapest patterns in doubt, each way."""
ITEMS_A_PATTERN = 8


@dataclass(frozen=True, eq=False)
class Subset:
    """`kept` items of each pattern or row. No subset that meets the goal has more than `bound` in all."""

    kept: Ints
    bound: int | None
    status: str

    @property
    def met(self) -> bool:
        return self.status in ("optimal", "feasible")


@dataclass(frozen=True, eq=False)
class _Settled:
    """Pattern p keeps from `least[p]` to `most[p]` items, and no subset at all keeps over `bound`."""

    least: Ints
    most: Ints
    bound: float


def choose_rows(rows: Decisions, items: Ints, goal: Goal, *, time_limit: float, seed: int) -> Subset:
    """How many of its `items` each row keeps. Where it can, an unchecked label keeps an item too."""
    patterns, deadline = Patterns.of(rows, items, goal.reference.labels), time.monotonic() + time_limit

    def attempt(pinned: Ints) -> Subset:
        least = np.bincount(patterns.of_row + 1, pinned, len(patterns) + 1)[1:].astype(np.int64)
        found = _choose(patterns, goal, least, deadline, seed)
        return replace(found, kept=patterns.spread(found.kept, items, pinned, np.random.default_rng(seed)))

    pinned = np.zeros(len(rows), np.int64)
    best = first = attempt(pinned)
    while best.met and len(rescued := _rescued(rows, items, best.kept)) and time.monotonic() < deadline:
        pinned[rescued] = 1
        if not (again := attempt(pinned)).met:
            break
        best = again
    bound = None if first.bound is None else first.bound + int(items[patterns.of_row == NONE].sum())
    status = first.status if not best.met else "optimal" if best.kept.sum() == bound else "feasible"
    return Subset(best.kept, bound, status)


def _rescued(rows: Decisions, items: Ints, kept: Ints) -> Ints:
    """For each label that lost all its rows, the one with the fewest other labels."""
    row, label = rows.pairs()
    lost = (np.bincount(label, kept[row]) == 0)[label] & (items[row] > 0)
    order = np.argsort(np.bincount(row)[row[lost]], kind="stable")
    return row[lost][order][np.unique(label[lost][order], return_index=True)[1]]


def _choose(patterns: Patterns, goal: Goal, pinned: Ints, deadline: float, seed: int) -> Subset:
    _, cell = patterns.entries
    if len(cell) == len(patterns):
        # No two checked labels share an item, so each is solved alone, and exactly.
        labels = zip(patterns.table(patterns.sizes), goal.lower, goal.upper, strict=True)
        kept = np.concatenate([largest_subset(*label) for label in labels])[cell]
        if (kept >= pinned).all():
            return Subset(kept, int(kept.sum()), "optimal")
    if patterns.sizes.sum() > DIRECT_ITEMS and (settled := _settle(patterns, goal, pinned, _left(deadline))):
        found = _solve(patterns, goal, settled, deadline, seed)
        if found.met or time.monotonic() > deadline:
            return Subset(found.kept, _whole(settled.bound), "feasible" if found.met else "unsolved")
    return _solve(patterns, goal, _Settled(pinned, patterns.sizes, math.inf), deadline, seed)


def _solve(patterns: Patterns, goal: Goal, settled: _Settled, deadline: float, seed: int) -> Subset:
    """Each item has a candidate that keeps it, and the items in doubt also have one that drops them."""
    given, every = patterns.decisions, np.arange(len(patterns))
    doubted = np.repeat(every, settled.most - settled.least)
    pattern = np.concatenate([doubted, np.repeat(every, settled.least)])
    row, pair = segments.gather(segments.starts_of(given.pairs()[0], len(patterns)), pattern)
    group = given.group[np.concatenate([pattern, doubted])]
    structure = Candidates(
        np.repeat([1.0, 0.0], [len(pattern), len(doubted)]),
        item=np.concatenate([np.arange(len(pattern)), np.arange(len(doubted))]),
        decisions=Decisions(given.labels, given.groups, given.label[pair], group, row),
    )
    solution = solve(structure, goal.reference, goal.constraints, time_limit=_left(deadline), seed=seed)
    kept = np.bincount(pattern[solution.output(structure).scores > 0], minlength=len(patterns))
    lost = solution.score_lost_bound
    return Subset(kept, None if lost is None else _whole(len(pattern) - lost), solution.status)


def _settle(patterns: Patterns, goal: Goal, pinned: Ints, time_limit: float) -> _Settled | None:
    """None if the program has no answer, or none in time."""
    matrix, limit = _rows(patterns, goal)
    found = optimize.linprog(
        -np.ones(len(patterns)),
        matrix,
        limit,
        bounds=np.column_stack([pinned, patterns.sizes]),
        method="highs-ds",
        # Presolve finds nothing in merged rows, and takes longer than the solve.
        options={"time_limit": time_limit, "presolve": False},
    )
    if not found.success:
        return None
    low, high = np.floor(found.x + 1e-6).astype(np.int64), np.ceil(found.x - 1e-6).astype(np.int64)
    cost = np.abs(1 + matrix.T @ found.ineqlin.marginals)
    down, up = (_cheapest(patterns, cost, able) for able in (low > pinned, high < patterns.sizes))
    return _Settled(
        np.maximum(low - ITEMS_A_PATTERN * down, pinned),
        np.minimum(high + ITEMS_A_PATTERN * up, patterns.sizes),
        -found.fun,
    )


def _rows(patterns: Patterns, goal: Goal) -> tuple[sparse.csr_array, Floats]:
    labels, groups = goal.target.shape
    pattern, cell = patterns.entries
    counts = sparse.csr_array((np.ones(len(cell)), (cell, pattern)), (labels * groups, len(patterns)))
    own = np.eye(groups)
    # Of two groups, one's upper edge is the other's lower edge.
    edges = [own - goal.upper[:, :, None]] + [goal.lower[:, :, None] - own] * (groups > 2)
    blocks = np.concatenate([*edges, -np.ones((labels, 1, groups))], axis=1)
    limit = np.zeros(blocks.shape[:2])
    limit[:, -1] = -goal.min_kept
    return sparse.csr_array(sparse.block_diag(blocks) @ counts), limit.ravel()


def _cheapest(patterns: Patterns, cost: Floats, able: Bools) -> Bools:
    pattern, cell = (values[able[patterns.entries[0]]] for values in patterns.entries)
    order = np.lexsort((cost[pattern], cell))
    place = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    return np.bincount(pattern[order][place < PATTERNS_A_CELL], minlength=len(patterns)) > 0


def _whole(bound: float) -> int:
    return math.floor(bound + 1e-4)


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 1e-3)
