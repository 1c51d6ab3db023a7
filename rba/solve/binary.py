"""Two classes and known groups, solved exactly.

    minimise  sum over groups of cost[g](k[g])   subject to  the rows, on whole numbers k

Group g gives its second class to the k[g] items that gain most by it, so one sort makes `cost[g]` a convex
function of one number. HiGHS solves this small program over tangents of the costs, which are added until they
touch at the answer.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from rba.constraints.rows import Multipliers, Rows
from rba.core.arrays import Bools, Floats, Ints
from rba.solve.highs import integer_program
from rba.solve.state import SolveState
from rba.structures.base import Output
from rba.structures.choice import Choice
from rba.structures.items import Items

MOST_GROUPS = 100
MOST_ROUNDS, RELAXED_ROUNDS = 40, 8
NODES = 20_000
CLOSE = 1e-5
"""The tangents touch when they are within this fraction of the cost."""
GAP = 4e-5
"""Together with that, well within what counts as optimal."""
RESOLUTION = 1e3
"""The cost of the answer in the program's units, which keeps it well above the tolerances of HiGHS."""
STEEPEST = 1e8


@dataclass(frozen=True, eq=False)
class _Group:
    """`gains` fall. The first `own` are positive, and moving d places on from there costs `cost[d -
    least]`.
    """

    gains: Floats
    own: int
    least: int
    cost: Floats

    @staticmethod
    def of(gains: Floats, nudge: float) -> _Group:
        """An item that gains nothing pays `nudge` to change, so that none changes without need."""
        rising = np.sort(gains)
        ends = len(gains) - np.searchsorted(rising, [np.finfo(float).max, 0, -np.inf], side="right")
        (forced, own, allowed), gains = ends.tolist(), rising[::-1]
        down, up = np.cumsum(gains[forced:own][::-1]), np.cumsum(np.maximum(-gains[own:allowed], nudge))
        return _Group(gains, own, forced - own, np.concatenate([down[::-1], [0.0], up]))

    @property
    def most(self) -> int:
        return self.least + len(self.cost) - 1

    def edge(self, move: int) -> Floats:
        """The gains of the last item that gets the class and of the first that does not."""
        return self.gains[max(self.own + move - 1, 0) : self.own + move + 1]

    def block(self, gain: float, move: int) -> tuple[int, int]:
        """The least and the most move among the items of this gain, if it is at the edge."""
        if gain not in self.edge(move):
            return move, move
        return int(np.sum(self.gains > gain)) - self.own, int(np.sum(self.gains >= gain)) - self.own

    def threshold(self, move: int, unit: float) -> float:
        """Halfway between the gains of the last item that gets the class and the first that does not."""
        if not move:
            return 0.0
        k = self.own + move
        above, below = self.gains[k - 1] if k else np.inf, self.gains[k] if k < len(self.gains) else -np.inf
        return float(
            below + unit if above == np.inf else above - unit if below == -np.inf else (above + below) / 2
        )


def solve_binary(state: SolveState, seed: int) -> tuple[Floats, Multipliers] | None:
    """Offer the best answer to `state`, or prove that there is none. Returns its penalty and multipliers."""
    problem, required = state.problem, state.problem.required
    width = problem.shape[1]
    if width > MOST_GROUPS:
        return None
    shards = problem.parts.map(partial(_gains, problem.columns.groups))
    gain, column = (np.concatenate(each) if len(each) > 1 else each[0] for each in zip(*shards, strict=True))
    some = np.abs(gain[:: -(-len(gain) // 10_000)])
    unit = float(np.median(some)) if len(some := some[(some > 0) & (some < np.inf)]) else 1.0
    members = np.split(np.argsort(column, kind="stable"), np.cumsum(np.bincount(column, minlength=width)))[
        :width
    ]
    nudge = 1e-9 * unit
    gains = [gain[items] for items in members]
    groups = [_Group.of(each, nudge) for each in gains]

    optional = np.flatnonzero(required.eligible & (required.keep == 0))
    found = []
    for stays_rare in itertools.product((True, False), repeat=len(optional)):
        rare = np.isin(np.arange(2), optional[list(stays_rare)])
        rows = required.rows(required.eligible & ~rare, rare)
        found.append((*_best_moves(state, groups, rows, unit), rows))
    bound = min(each[1] for each in found)
    state.infeasible = bound == np.inf
    if not (
        answers := [(_cost(groups, moves), moves, rows) for moves, _, rows in found if moves is not None]
    ):
        return None
    state.raise_bound(bound - nudge * np.count_nonzero(np.abs(gain) < nudge))
    _, moves, rows = min(answers, key=lambda each: each[0])
    moves = _ties_shared(state, groups, rows, moves)

    rng = np.random.default_rng(seed)
    picked = (_changed(*each, rng) for each in zip(groups, gains, moves.tolist(), strict=True))
    changed = np.sort(np.concatenate([items[chosen] for items, chosen in zip(members, picked, strict=True)]))
    starts = np.cumsum([0, *(len(each) for each, _ in shards)])
    by_shard = np.split(changed, np.searchsorted(changed, starts[1:-1]))
    picks = [(items - start, gain[items] <= 0) for items, start in zip(by_shard, starts, strict=False)]
    totals = _totals(state, moves)
    state.offer("exact", state.answer(totals, float(np.abs(gain[changed]).sum()), partial(_rebuilt, picks)))
    thresholds = np.array(
        [group.threshold(move, unit) for group, move in zip(groups, moves.tolist(), strict=True)]
    )
    return np.outer([-0.5, 0.5], thresholds) + 0.0, _multipliers(rows, totals, thresholds)


def _gains(groups: int, items: Items) -> tuple[Floats, Ints]:
    """What the second class gains over the first, and each item's column."""
    structure = items.structure
    assert isinstance(structure, Choice)
    gain = np.subtract(structure.scores[:, 1], structure.scores[:, 0], dtype=np.float64)
    # As bytes, -1 is the largest, and NumPy sorts them by radix.
    return gain, np.minimum(structure.item_groups().astype(np.uint8), groups)


def _totals(state: SolveState, moves: Ints) -> Ints:
    return np.asarray(state.problem.before + np.outer([-1, 1], moves))


def _cost(groups: list[_Group], moves: Ints) -> float:
    return sum(group.cost[move - group.least] for group, move in zip(groups, moves.tolist(), strict=True))


def _effects(rows: Rows) -> Floats:
    """What one more of the second class in each group adds to each row."""
    width = rows.shape[1]
    return np.asarray((rows.matrix[:, width:] - rows.matrix[:, :width]).toarray())


def _best_moves(
    state: SolveState, groups: list[_Group], rows: Rows, unit: float
) -> tuple[Ints | None, float]:
    """The best moves that meet the rows, and a lower bound on their cost."""
    count, room = len(groups), -rows.excess(state.problem.before)
    linear = sparse.hstack([sparse.csr_array(_effects(rows)), sparse.csr_array((len(rows), count))])
    lowest = np.array([*(group.least for group in groups), *[0] * count])
    highest = np.array([*(group.most for group in groups), *[np.inf] * count])
    around = np.unique(np.outer([-1, 1], np.round(1.7 ** np.arange(40)))).astype(np.int64)
    touch, whole = [np.append(around, 0) for _ in groups], 0
    best, bound, scale, inset = None, 0.0, unit, np.zeros(len(rows))
    near = np.zeros(count, dtype=np.int64)
    for rounds in range(MOST_ROUNDS):
        tangents, limits = _tangents(groups, touch, scale)
        found = integer_program(
            np.repeat([0.0, 1.0], count),
            sparse.vstack([linear, tangents]),
            (-np.inf, np.concatenate([room + 1e-9 - inset, limits])),
            (lowest, highest),
            whole=np.repeat([whole, 0], count),
            nodes=NODES,
            gap=GAP,
            seconds=state.seconds_left / 2,
        )
        if not np.any(inset):
            bound = max(bound, (found.bound - 1e-5 * count) * scale)
        if found.x is None:
            break
        moves = np.rint(found.x[:count]).astype(np.int64)
        if not whole:
            # Fractions are far quicker, and show where the tangents belong.
            cost = _cost(groups, moves)
            whole = int(np.abs(moves - near).max() <= 2 or rounds >= RELAXED_ROUNDS)
            touch = [
                np.union1d(old[: 0 if whole else None], move + np.append(around, 0))
                for old, move in zip(touch, moves, strict=True)
            ]
            near, scale = moves, cost / RESOLUTION or scale
            continue
        if state.problem.at_fault(totals := _totals(state, moves)).any():
            # Inside the tolerance of HiGHS, but past the exact edge.
            inset = inset + 3e-6 * (rows.excess(totals) > 0)
            continue
        cost = _cost(groups, moves)
        best = moves if best is None or cost < _cost(groups, best) else best
        resolved = 0.01 < cost / scale / RESOLUTION < 100 or not cost
        if (resolved and cost - found.x[count:].sum() * scale <= CLOSE * cost) or state.expired():
            break
        scale = cost / RESOLUTION
        touch = [np.union1d(old, move + np.append(around, 0)) for old, move in zip(touch, moves, strict=True)]
    return best, bound


def _ties_shared(state: SolveState, groups: list[_Group], rows: Rows, moves: Ints) -> Ints:
    """Where groups tie at the edge, each gets the same part of its tied items, as far as the rows allow."""
    edges = [np.unique(group.edge(move)) for group, move in zip(groups, moves.tolist(), strict=True)]
    gains, times = np.unique(np.concatenate(edges), return_counts=True)
    count, each = len(groups), np.eye(len(groups))
    for gain in gains[(times > 1) & np.isfinite(gains)].tolist():
        low, high = np.transpose(
            [g.block(gain, move) for g, move in zip(groups, moves.tolist(), strict=True)]
        )
        if not 0 < (places := (moves - low).sum()) < (high - low).sum():
            continue
        even, room = (
            low + (high - low) * places / (high - low).sum(),
            1e-9 - rows.excess(state.problem.before),
        )
        # The moves, and then how far each is from its even part. Their sum, and so the cost, stays.
        same = np.vstack([_effects(rows), np.ones(count), -np.ones(count)])
        found = integer_program(
            np.repeat([0.0, 1.0], count),
            np.block([[same, 0 * same], [each, -each], [-each, -each]]),
            (-np.inf, np.concatenate([room, [moves.sum(), -moves.sum()], even, -even])),
            (np.append(low, np.zeros(count)), np.append(high, np.full(count, np.inf))),
            whole=np.repeat([1, 0], count),
            nodes=NODES,
            gap=0.01,
            seconds=state.seconds_left / 2,
        )
        shared = moves if found.x is None else np.rint(found.x[:count]).astype(np.int64)
        moves = moves if state.problem.at_fault(_totals(state, shared)).any() else shared
    return moves


def _tangents(groups: list[_Group], touch: list[Ints], scale: float) -> tuple[sparse.csr_array, Floats]:
    """Rows `slope * move - height <= limit`, through the costs at each move of `touch` and the next."""
    owners, slopes, limits = [], [], []
    for g, (group, moves) in enumerate(zip(groups, touch, strict=True)):
        moves = moves[(moves >= group.least) & (moves < group.most)]
        here, there = group.cost[moves - group.least] / scale, group.cost[moves - group.least + 1] / scale
        usable = np.maximum(here, there) < STEEPEST
        owners.append(np.full(usable.sum(), g))
        slopes.append((there - here)[usable])
        limits.append(((there - here) * moves - here)[usable])
    owner, slope = np.concatenate(owners), np.concatenate(slopes)
    places = np.tile(np.arange(len(owner)), 2), np.concatenate([owner, owner + len(groups)])
    matrix = sparse.csr_array((np.append(slope, -np.ones(len(owner))), places), (len(owner), 2 * len(groups)))
    return matrix, np.concatenate(limits)


def _changed(group: _Group, gains: Floats, move: int, rng: np.random.Generator) -> Ints:
    """The positions in `gains` of the items that change. Among those that tie, a random few do."""
    if not move:
        return np.empty(0, dtype=np.int64)
    last = group.gains[group.own + move - (move > 0)]
    sure = np.flatnonzero((gains <= 0) & (gains > last) if move > 0 else (gains > 0) & (gains < last))
    return np.append(sure, rng.choice(np.flatnonzero(gains == last), abs(move) - len(sure), replace=False))


def _rebuilt(picks: list[tuple[Ints, Bools]], items: Items, part: int) -> Output:
    return items.structure.assemble(np.zeros((2, len(items.structure.groups))), *picks[part])


def _multipliers(rows: Rows, totals: Ints, thresholds: Floats) -> Multipliers:
    """Those of the rows at their limit that come nearest to giving these thresholds."""
    from scipy.optimize import nnls

    tight = rows.take(rows.excess(totals) > -2)
    scale = np.abs(thresholds).max()
    if not len(tight) or not scale:
        return tight.keyed(np.zeros(len(tight)))
    return tight.keyed(nnls(_effects(tight).T, thresholds / scale, maxiter=100 * len(tight))[0] * scale)
