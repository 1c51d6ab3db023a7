"""Two classes and known groups, solved exactly.

    minimise  sum over groups of cost[g](k[g])   subject to  the rows, on whole numbers k

Group g gives its second class to the k[g] items that gain most by it, so one sort makes `cost[g]` a convex
function of one number. A group's "move" is how far k[g] is from the model's own.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from rba.constraints.rows import Multipliers, Rows
from rba.core import segments
from rba.core.arrays import Bools, Floats, Ints
from rba.solve.programs import Found, integer_program, linear_program
from rba.solve.strategy import Prices, Strategy
from rba.structures.base import Output
from rba.structures.choice import Choice
from rba.structures.items import Items

SWEPT_FROM, MOST_PROGRAMMED = 17, 100
"""Numbers of groups."""
EDGE = 1e-13
"""Rates this near a band are inside it."""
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


class _TwoClasses(Strategy):
    """What both strategies share: the groups' costs, and the way from their moves to an answer."""

    def _sort(self) -> None:
        width = self.problem.shape[1]
        shards = self.problem.parts.map(partial(_gains, self.problem.columns.groups))
        gain, column = (
            np.concatenate(each) if len(each) > 1 else each[0] for each in zip(*shards, strict=True)
        )
        some = np.abs(gain[:: -(-len(gain) // 10_000)])
        self._unit = float(np.median(some)) if len(some := some[(some > 0) & (some < np.inf)]) else 1.0
        ends, nudge = np.cumsum(np.bincount(column, minlength=width)), 1e-9 * self._unit
        self._members = np.split(np.argsort(column, kind="stable"), ends)[:width]
        self._gain, self._gains = gain, [gain[items] for items in self._members]
        self._groups = [_Group.of(each, nudge) for each in self._gains]
        self._starts = np.cumsum([0, *(len(each) for each, _ in shards)])
        self._nudges = nudge * np.count_nonzero(np.abs(gain) < nudge)

    def _totals(self, moves: Ints) -> Ints:
        return np.asarray(self.problem.before + np.outer([-1, 1], moves))

    def _cost(self, moves: Ints) -> float:
        return sum(
            group.cost[move - group.least] for group, move in zip(self._groups, moves.tolist(), strict=True)
        )

    def _holds(self, moves: Ints) -> bool:
        return not self.problem.at_fault(self._totals(moves)).any()

    def _offer(self, moves: Ints, rows: Rows) -> None:
        state, gain, rng = self.state, self._gain, np.random.default_rng(self.effort.seed)
        each = list(zip(self._groups, self._gains, self._members, moves.tolist(), strict=True))
        changed = np.sort(
            np.concatenate([items[_changed(g, gains, move, rng)] for g, gains, items, move in each])
        )
        by_shard = np.split(changed, np.searchsorted(changed, self._starts[1:-1]))
        picks = [
            (items - start, gain[items] <= 0) for items, start in zip(by_shard, self._starts, strict=False)
        ]
        totals, lost = self._totals(moves), float(np.abs(gain[changed]).sum())
        state.offer("exact", state.answer(totals, lost, partial(_rebuilt, picks)))
        thresholds = np.array([group.threshold(move, self._unit) for group, _, _, move in each])
        state.prices = Prices(np.outer([-0.5, 0.5], thresholds) + 0.0, _multipliers(rows, totals, thresholds))


class BandSweep(_TwoClasses):
    """For many groups whose rates are held in bands, as in strata.

    Given a band's centre, each group takes its cheapest move inside, so one sweep over the centre finds the
    best of each band. The dearest band of each stratum bounds its cost, and mostly meets the other rows too.
    """

    def takes(self) -> bool:
        return self.problem.binary and self.problem.shape[1] >= SWEPT_FROM and len(self._bands) > 0

    @cached_property
    def _bands(self) -> Rows:
        """Of the labels that stay checked, the edges that one group makes by itself."""
        rows = Rows.joined([each.rows() for each in self.problem.required.requirements], most_paired=0)
        return rows.take((rows.lean != 0) & (np.diff(rows.starts) == 1) & (self.problem.keep > 0)[rows.label])

    def solve(self) -> bool:
        self._sort()
        problem, bands = self.problem, self._bands
        pairs, member = np.unique(bands.band_of * problem.shape[1] + bands.column, return_inverse=True)
        band, group = np.divmod(pairs, problem.shape[1])
        owner, move, cost, start, end = self._stretches(member, group)
        centre, least = _cheapest_centres(band[owner], cost, start, end, np.bincount(band))
        if np.isinf(least).any():
            self.state.infeasible = True
            return False
        moves, taken, bound = (
            np.zeros(problem.shape[1], dtype=np.int64),
            np.zeros(problem.shape[1], bool),
            0.0,
        )
        chosen, firsts = np.zeros(len(group), dtype=np.int64), segments.starts_of(band, len(least))
        inside = (start < centre[band[owner]]) & (centre[band[owner]] < end)
        chosen[owner[inside]] = move[inside]
        for each in np.argsort(-least).tolist():
            members = slice(firsts[each], firsts[each + 1])
            if not taken[group[members]].any():
                moves[group[members]], taken[group[members]] = chosen[members], True
                bound += least[each]
        self.state.raise_bound(bound * (1 - 1e-9) - self._nudges)
        if holds := self._holds(moves):
            self._offer(moves, problem.required.rows(problem.keep > 0))
        return holds

    def _stretches(self, member: Ints, group: Ints) -> tuple[Ints, Ints, Floats, Floats, Floats]:
        """Each move that is the cheapest of a band's member for some centres: the member, the move, its
        cost, and where those centres start and end.
        """
        bands, groups = self._bands, [self._groups[g] for g in group.tolist()]
        firsts = np.cumsum([0, *(len(each.cost) for each in groups)])
        owner, cost = segments.segment_of(firsts), np.concatenate([each.cost for each in groups])
        move = np.arange(len(owner)) - (firsts[:-1] - [each.least for each in groups])[owner]
        row, at = segments.gather(firsts, member)
        effect, upper = bands.value * (2 * bands.label - 1), bands.lean[row] < 0
        edge = (bands.room(self.problem.before)[row] - effect[row] * move[at]) / bands.lean[row]
        start = np.maximum(segments.maximum(edge[upper], at[upper], len(move)), 0) - EDGE
        end = np.minimum(-segments.maximum(-edge[~upper], at[~upper], len(move)), 1) + EDGE
        # The move that is one nearer to none is cheaper, wherever it is inside too.
        nearer = np.arange(len(move)) - np.sign(move)
        rises = (start + end)[firsts[1:] - 1] > (start + end)[firsts[:-1]]
        side = np.sign(move) * np.where(rises, 1, -1)[owner]
        start, end = (
            np.where(side > 0, np.maximum(start, end[nearer]), start),
            np.where(side < 0, np.minimum(end, start[nearer]), end),
        )
        some = start < end
        return owner[some], move[some], cost[some], start[some], end[some]


def _cheapest_centres(
    band: Ints, cost: Floats, start: Floats, end: Floats, members: Ints
) -> tuple[Floats, Floats]:
    """Each band's cheapest centre that lies in a stretch of every member, and its cost: infinite if none."""
    order = np.lexsort((at := np.concatenate([start, end]), np.tile(band, 2)))
    at, band = at[order], np.tile(band, 2)[order]
    covered = np.cumsum(np.repeat([1, -1], len(cost))[order])
    total = np.cumsum(np.concatenate([cost, -cost])[order], dtype=np.longdouble).astype(np.float64)
    open_ = np.flatnonzero((covered == members[band])[:-1] & (at[1:] > at[:-1]))
    centre, least = np.zeros(len(members)), np.full(len(members), np.inf)
    best = open_[segments.first_maximum(-total[open_], band[open_], len(members))]
    centre[band[best]], least[band[best]] = (at[best] + at[best + 1]) / 2, total[best]
    return centre, least


class GroupProgram(_TwoClasses):
    """For any rows. HiGHS solves the program over tangents of the costs, which are added until they touch
    at the answer.
    """

    def takes(self) -> bool:
        return self.problem.binary and self.problem.shape[1] <= MOST_PROGRAMMED and not self.state.infeasible

    def solve(self) -> bool:
        self._sort()
        required, answers, bound = self.problem.required, [], np.inf
        optional = np.flatnonzero(required.eligible & (required.keep == 0))
        for stays_rare in itertools.product((True, False), repeat=len(optional)):
            rare = np.isin(np.arange(2), optional[list(stays_rare)])
            rows = required.rows(required.eligible & ~rare, rare)
            moves, least = self._best_moves(rows)
            bound = min(bound, least)
            if moves is not None:
                answers.append((moves, rows))
        self.state.infeasible = bound == np.inf
        if answers:
            self.state.raise_bound(bound - self._nudges)
            moves, rows = min(answers, key=lambda each: self._cost(each[0]))
            self._offer(self._ties_shared(rows, moves), rows)
        return bool(answers)

    def _program(
        self,
        rows: Rows,
        inset: Floats | float,
        more: tuple[Any, Floats],
        moves: tuple[Any, Any],
        whole: int,
        gap: float,
    ) -> Found:
        """Minimise the sum of a height for each group. `more` rows are over the moves and those heights."""
        count, centres = len(self._groups), rows.centres
        own = sparse.hstack([_effects(rows), sparse.csr_array((len(rows), count))])
        return integer_program(
            np.repeat([0.0, 1.0, 0.0], [count, count, centres]),
            sparse.block_array([[own, rows.leans], [sparse.csr_array(more[0]), None]]),
            (-np.inf, np.append(rows.room(self.problem.before) + 1e-9 - inset, more[1])),
            (
                np.append(moves[0], np.zeros(count + centres)),
                np.append(moves[1], np.full(count + centres, np.inf)),
            ),
            whole=np.repeat([whole, 0], [count, count + centres]),
            nodes=NODES,
            gap=gap,
            seconds=self.state.seconds_left / 2,
        )

    def _best_moves(self, rows: Rows) -> tuple[Ints | None, float]:
        """The best moves that meet the rows, and a lower bound on their cost."""
        groups, count = self._groups, len(self._groups)
        ends = [group.least for group in groups], [group.most for group in groups]
        around = np.unique(np.outer([-1, 0, 1], np.round(1.7 ** np.arange(40)))).astype(np.int64)
        touch, whole, near = [around for _ in groups], 0, np.zeros(count, dtype=np.int64)
        best, bound, scale, inset = None, 0.0, self._unit, np.zeros(len(rows))
        for rounds in range(MOST_ROUNDS):
            found = self._program(rows, inset, _tangents(groups, touch, scale), ends, whole, GAP)
            if not np.any(inset):
                bound = max(bound, (found.bound - 1e-5 * count) * scale)
            if found.x is None:
                break
            moves = np.rint(found.x[:count]).astype(np.int64)
            cost = self._cost(moves)
            if not whole:
                # Fractions are far quicker, and show where the tangents belong.
                whole = int(np.abs(moves - near).max() <= 2 or rounds >= RELAXED_ROUNDS)
                touch, near = [old[: 0 if whole else None] for old in touch], moves
            elif not self._holds(moves):
                # Inside the tolerance of HiGHS, but past the exact edge.
                inset = inset + 3e-6 * (rows.excess(self._totals(moves)) > 0)
                continue
            else:
                best = moves if best is None or cost < self._cost(best) else best
                resolved = 0.01 < cost / scale / RESOLUTION < 100 or not cost
                touches = cost - found.x[count : 2 * count].sum() * scale <= CLOSE * cost
                if (resolved and touches) or self.state.expired():
                    break
            scale = cost / RESOLUTION or scale
            touch = [np.union1d(old, move + around) for old, move in zip(touch, moves, strict=True)]
        return best, bound

    def _ties_shared(self, rows: Rows, moves: Ints) -> Ints:
        """Where groups tie at the edge, each gets the same part of its tied items, if the rows allow."""
        groups, count = self._groups, len(self._groups)
        edges = [np.unique(group.edge(move)) for group, move in zip(groups, moves.tolist(), strict=True)]
        gains, times = np.unique(np.concatenate(edges), return_counts=True)
        each, every = np.eye(count), np.outer([1, -1], np.ones(count))
        for gain in gains[(times > 1) & np.isfinite(gains)].tolist():
            low, high = np.transpose(
                [g.block(gain, move) for g, move in zip(groups, moves.tolist(), strict=True)]
            )
            if not 0 < (places := (moves - low).sum()) < (high - low).sum():
                continue
            even = low + (high - low) * places / (high - low).sum()
            # A height is how far a move is from its even part. The moves' sum, and so the cost, stays.
            matrix = np.block([[every, 0 * every], [each, -each], [-each, -each]])
            limits = np.concatenate([every @ moves, even, -even])
            found = self._program(rows, 0.0, (matrix, limits), (low, high), whole=1, gap=0.01)
            shared = moves if found.x is None else np.rint(found.x[:count]).astype(np.int64)
            moves = shared if self._holds(shared) else moves
        return moves


def _gains(groups: int, items: Items) -> tuple[Floats, Ints]:
    """What the second class gains over the first, and each item's column."""
    structure = items.structure
    assert isinstance(structure, Choice)
    gain = np.subtract(structure.scores[:, 1], structure.scores[:, 0], dtype=np.float64)
    # Unsigned, -1 is the largest, and NumPy sorts narrow numbers by radix.
    return gain, np.minimum(structure.item_groups().astype(np.min_scalar_type(groups)), groups)


def _effects(rows: Rows) -> sparse.csr_array:
    """What one more of the second class in each group adds to each row."""
    return rows.matrix[:, rows.shape[1] :] - rows.matrix[:, : rows.shape[1]]


def _tangents(groups: list[_Group], touch: Sequence[Ints], scale: float) -> tuple[sparse.csr_array, Floats]:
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
    tight, scale = rows.take(rows.excess(totals) > -2), np.abs(thresholds).max() or 1.0
    misses = sparse.hstack([sparse.eye_array(len(thresholds)), -sparse.eye_array(len(thresholds))])
    matrix = sparse.block_array([[_effects(tight).T, misses], [tight.leans.T, None]])
    # A threshold of 0 is loosely placed, since the group has not moved.
    cost = np.append(np.full(len(tight), 1e-6), np.tile(np.where(thresholds, 1, 0.5), 2))
    found = linear_program(cost, exactly=(matrix, np.append(thresholds / scale, np.zeros(tight.centres))))[0]
    return tight.keyed(found[: len(tight)] * scale)
