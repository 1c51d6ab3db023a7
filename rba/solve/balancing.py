"""Bring each label's group shares to a goal, by dropping the fewest rows or by the gentlest weights.

Dropping is calibration with two outputs an item: keep, which scores 1 and counts, and drop, which does
neither. In a large table, a linear program over the patterns first settles most items, and gives the bound:

    maximise  sum(kept)          subject to  the goal's rows,  pinned <= kept <= sizes

Weights come from raking (cyclic Bregman projections), with Dykstra's correction as the shares have a margin:

    minimise  sum(w log w - w)   subject to  the goal's shares of each label's total weight
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from rba.constraints.options import Constraints
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import Counts, positions
from rba.core.decisions import NONE, Decisions
from rba.core.json_values import Json
from rba.core.names import listing
from rba.core.reference import Reference
from rba.solve.solver import solve
from rba.structures import Candidates

DIRECT_ITEMS = 20_000
"""Up to this many, the solver decides every item."""
PATTERNS_A_CELL = 24
"""Each (label, group) keeps this many of its cheapest patterns in doubt, each way."""
ITEMS_A_PATTERN = 8
TOLERANCE = 1e-6
"""The least margin that weights in floating point are held to."""
SWEEPS = 500
_LARGEST = 1e12
_EDGE = 1e-9


# The goal


@dataclass(frozen=True, eq=False)
class Goal:
    """Each label of `reference` has its shares within `margin`, and keeps `min_kept` items or more."""

    reference: Reference
    margin: float
    min_kept: int

    @property
    def constraints(self) -> Constraints:
        return Constraints(
            margin=self.margin, min_count=0, min_predicted=self.min_kept, min_keep=0, max_growth=float("inf")
        )

    @cached_property
    def target(self) -> Floats:
        return np.array(self.reference.shares, dtype=np.float64)

    @property
    def lower(self) -> Floats:
        return np.maximum(self.target - self.margin, 0)

    @property
    def upper(self) -> Floats:
        return np.minimum(self.target + self.margin, 1)


def find_goal(
    counts: Counts, target: Reference, *, margin: float, min_count: int, min_kept: int, reweight: bool
) -> tuple[Goal, list[Json]]:
    """The goal for the labels that can be checked, and each other label with the reason that it cannot."""
    wanted = dict(zip(target.labels, target.shares, strict=True))
    labels, shares, unchecked = [], [], []
    for label, row in zip(counts.labels, counts.table, strict=True):
        given = wanted.get(label)
        share = np.array(given or [0] * len(row), dtype=np.float64)
        lower, upper = np.maximum(share - margin, 0), share + margin
        absent = [group for group, n, t in zip(counts.groups, row, share, strict=True) if t and not n]
        if not row.any() and given is not None:
            code, why = "absent", "no row with a group has it"
        elif given is None:
            code, why = "no_target", "the target does not list it"
        elif row.sum() < min_count:
            code, why = "rare", f"it has fewer than {min_count:,} rows with a group (--min-count)"
        elif (lower[row == 0] > _EDGE).any() or upper[row > 0].sum() < 1 - _EDGE:
            code, why = "group_missing", f"it has no row of {listing(absent, 3)}"
        elif not reweight and largest_subset(row, lower, upper).sum() < min_kept:
            code, why = (
                "too_few",
                f"no {min_kept:,} or more of its rows are in balance (--min-kept, --margin)",
            )
        else:
            labels.append(label)
            shares.append(given)
            continue
        unchecked.append({"label": label, "code": code, "reason": why})
    return Goal(Reference(tuple(labels), counts.groups, tuple(shares)), margin, min_kept), unchecked


def largest_subset(counts: Array, lower: Floats, upper: Floats) -> Ints:
    """The most items of one label whose shares lie between `lower` and `upper`, by group.

    >>> largest_subset(np.array([100, 9]), np.array([0.45, 0.45]), np.array([0.55, 0.55])).tolist()
    [11, 9]
    """
    most = min([counts.sum(), *(counts[lower > 0] / lower[lower > 0] + 1)])
    # From the top, in steps that grow: the answer is seldom far below.
    top, step = int(most), 64
    while top > 0:
        size = np.arange(top, max(top - step, 0), -1)[:, None]
        low, high = np.ceil(lower * size - _EDGE), np.minimum(counts, np.floor(upper * size + _EDGE))
        fits = (low <= high).all(axis=1) & (low.sum(axis=1) <= size[:, 0]) & (size[:, 0] <= high.sum(axis=1))
        if fits.any():
            best = fits.argmax()
            spare = np.minimum(np.cumsum(high[best] - low[best]), size[best] - low[best].sum())
            return (low[best] + np.diff(spare, prepend=0)).astype(np.int64)
        top, step = top - step, min(4 * step, 1 << 16)
    return np.zeros(len(counts), np.int64)


@dataclass(frozen=True, eq=False)
class Patterns:
    """Rows with the same group and the same checked labels are interchangeable, so they are merged.

    Pattern p has the labels and the group of row p of `decisions`, and stands for `sizes[p]` items.
    `of_row[N]` is each row's pattern; `NONE` for a row without a group or a checked label, which is left be.
    """

    decisions: Decisions
    sizes: Array
    of_row: Ints

    @classmethod
    def of(cls, rows: Decisions, items: Array, checked: tuple[str, ...]) -> Patterns:
        """Row n of `rows` stands for `items[n]` items."""
        row, label = rows.pairs()
        label = positions(rows.labels, checked)[label]
        counted = (label != NONE) & (rows.group[row] != NONE) & (items[row] > 0)
        row, label = row[counted], label[counted]
        # A sum of random 64-bit numbers names a pattern. The result is recounted, so a clash cannot hide.
        keys = np.random.default_rng(0).integers(
            2**64, size=(len(checked), len(rows.groups)), dtype=np.uint64
        )
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        sums = np.add.reduceat(keys[label, rows.group[row]], starts)
        _, first, pattern = np.unique(sums, return_index=True, return_inverse=True)
        of_row = np.full(len(rows), NONE)
        of_row[row[starts]] = pattern
        owner, pair = segments.gather(np.append(starts, len(row)), first)
        decisions = Decisions(checked, rows.groups, label[pair], rows.group[row[starts[first]]], owner)
        return cls(decisions, np.bincount(pattern, items[row[starts]]).astype(items.dtype), of_row)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """For each label of each pattern: the pattern, and the cell `label * G + group`."""
        pattern, label = self.decisions.pairs()
        return pattern, label * len(self.decisions.groups) + self.decisions.group[pattern]

    def table(self, amounts: Array) -> Array:
        """The counts `[L, G]` with `amounts[p]` items of each pattern."""
        pattern, cell = self.entries
        shape = len(self.decisions.labels), len(self.decisions.groups)
        return np.bincount(cell, amounts[pattern], shape[0] * shape[1]).reshape(shape).astype(amounts.dtype)

    def spread(self, kept: Ints, items: Ints, pinned: Ints, rng: np.random.Generator) -> Ints:
        """The items that each row keeps: those `pinned`, then at random until each pattern has `kept[p]`."""
        rows = np.flatnonzero(self.of_row != NONE)
        row = rng.permutation(np.repeat(rows, (items - pinned)[rows]))
        row = np.concatenate([np.repeat(rows, pinned[rows]), row])
        row = row[np.argsort(self.of_row[row], kind="stable")]
        pattern = self.of_row[row]
        place = np.arange(len(row)) - (np.cumsum(self.sizes) - self.sizes)[pattern]
        return np.where(
            self.of_row == NONE, items, np.bincount(row[place < kept[pattern]], minlength=len(items))
        )


# Dropping rows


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
    edges = [own - goal.upper[:, :, None]]
    if groups > 2:
        edges.append(goal.lower[:, :, None] - own)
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


# Weighting rows


def find_weights(rows: Decisions, items: Array, goal: Goal, *, time_limit: float) -> Floats:
    """A weight for each row's items, 1 on average. If it can, each label keeps its total weight."""
    patterns, deadline = Patterns.of(rows, items, goal.reference.labels), time.monotonic() + time_limit
    for hold_totals in (True, False):
        weights, met = _rake(patterns, goal, hold_totals, deadline)
        if met:
            break
    result = np.where(patterns.of_row == NONE, 1.0, weights[patterns.of_row])
    return result * items.sum() / (result @ items)


def _rake(patterns: Patterns, goal: Goal, hold_totals: bool, deadline: float) -> tuple[Floats, bool]:
    labels, groups = goal.target.shape
    pattern, label = patterns.decisions.pairs()
    members = np.split(pattern[np.argsort(label, kind="stable")], np.cumsum(np.bincount(label))[:-1])
    member_groups = [patterns.decisions.group[each] for each in members]
    # Aim a little inside, since the sweeps only approach their aim.
    aim = goal.margin - TOLERANCE / 2
    lower, upper = np.maximum(goal.target - aim, 0), goal.target + aim
    mass, factors = patterns.sizes.astype(np.float64), np.ones((labels, groups))
    totals = patterns.table(mass).sum(axis=1)
    for _ in range(SWEEPS):
        for i, (own, group) in enumerate(zip(members, member_groups, strict=True)):
            plain = np.bincount(group, mass[own], groups) / factors[i]
            here = plain > 0
            shares = _nearest_shares(plain[here], lower[i, here], upper[i, here])
            total = totals[i] if hold_totals else np.exp(shares @ np.log(plain[here] / shares))
            new = np.ones(groups)
            new[here] = np.clip(total * shares / plain[here], 1 / _LARGEST, _LARGEST)
            mass[own] *= (new / factors[i])[group]
            factors[i] = new
        table = patterns.table(mass)
        now = table.sum(axis=1, keepdims=True)
        met = np.abs(table / now - goal.target).max() < goal.margin - TOLERANCE / 10
        if met and (not hold_totals or np.allclose(now[:, 0], totals, rtol=1e-4)):
            return mass / patterns.sizes, True
        if time.monotonic() > deadline or mass.min() < _LARGEST**-8:
            break
    return mass / patterns.sizes, False


def _nearest_shares(masses: Floats, lower: Floats, upper: Floats) -> Floats:
    """`clip(s * masses, lower, upper)`, at the scale s at which they sum to 1."""
    corners = np.sort(np.concatenate([lower / masses, upper / masses]))
    sums = np.clip(corners[:, None] * masses, lower, upper).sum(axis=1)
    return np.clip(np.interp(1, sums, corners) * masses, lower, upper)
