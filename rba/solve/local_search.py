"""Local search for whole numbers.

    minimise  score lost + sum over labels of weight * distance from feasible counts

A label's weight grows while it is infeasible and shrinks otherwise, so the search keeps crossing the edge of
the band, where the good answers are. Each round makes many moves at once, no two on the same label.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE
from rba.solve.pool import Pool, Sampler

EPOCH = 50
"""The rounds after which the moves are listed anew."""
SETTLING_GROWTH = 1.3
ANNEALING_GROWTH = 0.03
HEAT = (0.15, 0.05)
"""The first and last temperature, in units of the gap for each label."""
HEAVIEST = 1e150


class Energy(Protocol):
    """What is charged for each label's counts. They are `[columns, L + 1]`, since NumPy is fastest with the
    long axis last; the spare last label has no constraint, and pads the moves.
    """

    penalty: Floats
    constrained: Bools
    dtype: type[np.generic]

    def prepare(self, counts: Array, steps: Steps) -> None:
        """For a run of calls with these steps, near these counts."""

    def __call__(self, counts: Array, weight: Floats, stuck: bool) -> tuple[Array, Array, Bools]:
        """What each step adds to the energy, beside the score that it loses; each label's distance from
        feasible counts; and whether it is drawn to other counts than its own.
        """


class Search:
    """`best` is the choice with the fewest labels `outside`, and then the highest `score`, seen so far."""

    def __init__(
        self,
        pool: Pool,
        choice: Ints,
        energy: Energy,
        ways: int,
        sampler: Sampler,
        expired: Callable[[], bool],
    ) -> None:
        self._whole, self._start = pool, choice
        self._pool, self._origin = pool.around(
            choice, worth_keeping(pool, choice, energy.penalty, ways, sampler)
        )
        self._energy, self._ways, self._sampler, self._expired = energy, ways // 3, sampler, expired
        self._choice = self._best = self._pool.best
        self._weight = np.ones(len(energy.penalty) + 1)
        self.outside, self.score = len(self._weight), -np.inf

    @property
    def best(self) -> Ints:
        return self._whole.with_options(self._start, self._origin[self._best])

    def settle(self, weight: float) -> None:
        """Descend from this weight until no label is outside, or the search gets no nearer."""
        self._weight[:] = weight
        self._descend(weight)

    def anneal(self, scale: float, rounds: int) -> None:
        """Look for cheaper answers. `scale` is about what being whole numbers costs each label."""
        self._weight[:] = scale
        heats = scale * np.geomspace(*HEAT, rounds)
        for start in range(0, rounds, EPOCH):
            if self._expired():
                return
            shrink = 1 - 0.5 * ANNEALING_GROWTH * (1 - start / rounds)
            self._epoch(heats[start : start + EPOCH], 1 + ANNEALING_GROWTH, shrink, scale / 10)
        self._descend(scale / 10)

    def _descend(self, lightest: float) -> None:
        nearest, stalled = np.inf, 0
        while stalled < 4:
            distance = self._epoch(np.zeros(EPOCH), SETTLING_GROWTH, 1.0, lightest, stuck=nearest < np.inf)
            if not distance or self._expired():
                return
            nearest, stalled = min(nearest, distance), 0 if distance < 0.999 * nearest else stalled + 1

    def _epoch(
        self, heats: Floats, grow: float, shrink: float, lightest: float, stuck: bool = False
    ) -> float:
        """A round at each temperature. Returns the labels' summed distance from feasible counts."""
        pool, energy, sampler, weight = self._pool, self._energy, self._sampler, self._weight
        labels, groups = energy.penalty.shape
        cells, loss = pool.tally(self._choice)
        counts: Array = np.zeros((groups, labels + 1), dtype=energy.dtype)
        counts[:, :labels] = cells.reshape(labels, groups).T
        moves = Moves.away_from(pool, self._choice, sampler).cheapest(energy.penalty, self._ways, sampler)
        steps = Steps(moves, energy.constrained, groups, energy.dtype)
        energy.prepare(counts, steps)

        board = _Board(moves, steps, labels)
        noise = sampler.rng.exponential(size=2 * len(moves.option) + 1)
        score, best, before = pool.total - loss, None, np.zeros(labels + 1)
        for heat, shift in zip(
            heats, sampler.rng.integers(len(moves.option) + 1, size=len(heats)), strict=True
        ):
            added, distance, drawn = energy(counts, weight, stuck)
            outside = int(np.count_nonzero(distance))
            if (outside, -score) < (self.outside, -self.score):
                self.outside, self.score, best = outside, score, board.made.copy()
            weight *= np.where(drawn, np.where(distance >= before, grow, 1.0), shrink)
            np.clip(weight, lightest, HEAVIEST, out=weight)
            before = distance

            gain = (
                heat * noise[shift : shift + len(moves.option)] - board.loss - added[board.steps].sum(axis=0)
            )
            won = board.winners(gain - 1e-9 * lightest)
            if not (len(won) or heat or drawn.any()):
                break
            taken = board.steps[:, won].ravel()
            counts.ravel()[steps.place[taken]] += steps.amount[taken]
            score -= float(board.loss[won].sum())
            board.make(won)

        if best is not None:
            self._best = pool.with_options(self._choice, moves.option[best])
        self._choice = pool.with_options(self._choice, moves.option[board.made])
        return float(before.sum())


class _Board:
    """The moves of one epoch. A move once made is replaced by its reverse, and blocks others on its unit."""

    def __init__(self, moves: Moves, steps: Steps, labels: int) -> None:
        count = len(moves.option)
        self.steps, self.loss, self.made = (
            steps.of_move.copy(),
            moves.loss.copy(),
            np.zeros(count, dtype=bool),
        )
        self._undo = steps.undo
        self._family = np.unique(moves.family, return_inverse=True)[1] + labels + 1
        touched = np.where(self.steps == labels, self._family, steps.label[self.steps])
        self._claims = np.vstack([touched, self._family])
        self._held = np.zeros(labels + 1 + count, dtype=bool)
        self._first_claim = np.zeros(len(self._held), dtype=np.int64)

    def winners(self, gain: Floats) -> Ints:
        """The moves that gain, and gain more than any other on their labels and their family."""
        wanted = np.flatnonzero(gain > 0)
        wanted = wanted[self._held[self._family[wanted]] == self.made[wanted]]
        wanted = wanted[np.argsort(-gain[wanted])]
        claimed, turn = self._claims[:, wanted], np.arange(len(wanted))
        self._first_claim[claimed] = len(wanted)
        np.minimum.at(self._first_claim, claimed.ravel(), np.tile(turn, len(claimed)))
        return wanted[(self._first_claim[claimed] == turn).all(axis=0)]

    def make(self, moves: Ints) -> None:
        self.steps[:, moves] = self._undo[self.steps[:, moves]]
        self.loss[moves] *= -1
        self.made[moves] = self._held[self._family[moves]] = ~self.made[moves]


@dataclass(frozen=True, eq=False)
class Moves:
    """Move m puts a unit on `option[m]`, loses `loss[m]` and adds row m of `change` to the cells.

    Moves of one `family` exclude each other: they change one unit, or a unit and the children under it.
    """

    option: Ints
    family: Ints
    loss: Floats
    change: sparse.csr_array

    @staticmethod
    def away_from(pool: Pool, choice: Ints, sampler: Sampler) -> Moves:
        counts, loss, family = pool.counts, pool.loss, np.arange(len(choice))
        if len(pool.children):
            # Picking a parent brings its children in as they stand.
            parents, theirs = pool.parent[pool.children], choice[pool.children]
            brings = sparse.csr_array((np.ones(len(parents)), (parents, theirs)), (len(pool), len(pool)))
            counts, loss = counts + brings @ counts, loss + brings @ loss
            counts.sort_indices()
            family[pool.children] = pool.unit[parents]
        now = choice[pool.unit]
        option = np.flatnonzero(pool.taking_part(choice)[pool.unit] & (now != np.arange(len(pool))))
        now = now[option]
        change = counts[option] - counts[now]
        order = np.argsort(pool.item[pool.unit[option]] + sampler.signature(change), kind="stable")
        option, now = option[order], now[order]
        return Moves(option, family[pool.unit[option]], loss[option] - loss[now], change[order])

    def cheapest(self, penalty: Floats, quota: int, sampler: Sampler) -> Moves:
        """The `quota` cheapest ways into and out of each cell, at these multipliers. Ties fall at random."""
        cost = self.loss + self.change @ penalty.ravel()
        cost += sampler.rng.random(len(cost)) * (
            1e-9 * np.median(np.abs(cost[cost != 0])) if cost.any() else 1
        )
        move, cell, amount = segments.segment_of(self.change.indptr), self.change.indices, self.change.data
        # Changes of group within a label are often the cheapest, and must not crowd out the rest.
        label = cell // penalty.shape[1]
        within = (label[1:] == label[:-1]) & (move[1:] == move[:-1])
        way = 4 * cell + 2 * (amount > 0)
        way[1:] |= within
        way[:-1] |= within
        kept = np.zeros(len(cost), dtype=bool)
        kept[move[segments.ranks(way, cost[move]) < quota]] = True
        chosen = np.flatnonzero(kept)
        return Moves(self.option[chosen], self.family[chosen], self.loss[chosen], self.change[chosen])


def worth_keeping(pool: Pool, choice: Ints, penalty: Floats, quota: int, sampler: Sampler) -> Bools:
    """The options that are among the cheapest ways into and out of a cell, and their children."""
    keep = (pool.parent != NONE)[pool.unit]
    keep[Moves.away_from(pool, choice, sampler).cheapest(penalty, quota, sampler).option] = True
    return keep


class Steps:
    """The distinct things that moves do to one label, so that each is priced once.

    Step s adds `amount[s]` to the entries `place[s]` of an `Energy`'s counts, all of `label[s]`, and step
    `undo[s]` takes it back. Steps 0 to L do nothing, to their own label. `of_move[:, m]` lists move m's
    steps, padded with step L.
    """

    def __init__(self, moves: Moves, constrained: Bools, groups: int, dtype: type[np.generic]) -> None:
        labels = len(constrained)
        label, group = np.divmod(moves.change.indices, groups)
        wanted = constrained[label]
        move = segments.segment_of(moves.change.indptr)[wanted]
        label, group = label[wanted], group[wanted]
        first = segments.run_starts(move * labels + label)
        owner = segments.segment_of(np.append(first, len(move)))
        at = owner, np.arange(len(move)) - first[owner]
        amount = np.zeros((len(first), at[1].max(initial=0) + 1), dtype=dtype)
        place = np.full(amount.shape, labels)
        amount[at], place[at] = moves.change.data[wanted], group * (labels + 1) + label
        move, label = move[first], label[first]

        # Equal steps are found by a 64-bit hash; the counts of the final answer are verified anyway.
        salt = np.random.default_rng(0).integers(2**62, size=groups + 1)
        key = (amount * salt[place // (labels + 1)]).sum(axis=1)
        keys = np.concatenate([key, -key]) + np.tile(label, 2) * salt[-1]
        _, sample, step = np.unique(keys, return_index=True, return_inverse=True)
        forward, backward = step.reshape(2, -1) + labels + 1
        self.label = np.concatenate([np.arange(labels + 1), np.tile(label, 2)[sample]])
        idle = (labels + 1, amount.shape[1])
        self.amount = np.vstack([np.zeros(idle, dtype=dtype), np.vstack([amount, -amount])[sample]])
        self.place = np.vstack([np.full(idle, labels), np.vstack([place, place])[sample]])
        self.undo = np.arange(len(self.label))
        self.undo[forward], self.undo[backward] = backward, forward

        turn = np.arange(len(move)) - segments.starts_of(move, len(moves.option))[move]
        self.of_move = np.full((turn.max(initial=0) + 1, len(moves.option)), labels)
        self.of_move[turn, move] = forward

    def entries(self, labels: int) -> tuple[Ints, Ints, Array]:
        """Each step, column and amount that is not 0."""
        step, slot = np.nonzero(self.amount)
        return step, self.place[step, slot] // (labels + 1), self.amount[step, slot]
