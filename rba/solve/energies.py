"""What the local search charges a label for counts that break its constraints.

A band knows which whole numbers meet it, so `BandEnergy` charges for the distance to those. Under any other
rows, `HingeEnergy` charges for their excess.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.rows import Multipliers, Rows
from rba.constraints.scope import snapped
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.solve.local_search import Steps

STRESS, RELIEF, MOST_STRESS = 1.1, 0.98, 1e6
ON_THE_EDGE = 1e-10

LONGEST_SEARCH = 2**17
KNOWN_TOTALS = 24
"""How many feasible totals are kept at hand on each side of a label's own."""
FAR = 2**30
BATCH_VALUES = 2**19

NEAREST = np.arange(-3, 4)[:, None]
"""The feasible totals that are considered, around a label's own."""


class HingeEnergy:
    """For each label, the sum over its rows of `(multiplier + weight * stress) * max(excess, 0)`.

    The multiplier makes leaving a row no cheaper than the dual found it. A row's stress grows while it stays
    broken, which leads out of places where mending one row would break another. `grain` is the weight of a
    typical item.
    """

    dtype: type[np.generic] = np.float64

    def __init__(
        self, required: ConstraintSet, multipliers: Multipliers, penalty: Floats, grain: float
    ) -> None:
        self.penalty, self.constrained, self._grain = penalty, required.relevant, grain
        self._free = rows = required.rows(required.eligible)
        self._multipliers, self._stress = rows.carried(multipliers), np.ones(len(rows))
        self._optional, self._scope = required.optional(rows), required.scope

    def prepare(self, counts: Array, steps: Steps) -> None:
        self._rows = rows = self._free.pinned(counts[:, :-1].T)
        step, column, amount = steps.entries(rows.shape[0])
        cells = steps.label[step] * rows.shape[1] + column
        felt = (
            sparse.csr_array((amount, (step, cells)), (len(steps.label), rows.matrix.shape[1]))
            @ rows.matrix.T
        ).tocoo()
        self._step, self._row, self._change = felt.row, felt.col, felt.data
        grouped = column < len(self._scope.groups)
        self._label, self._more = steps.label, snapped(np.bincount(step, amount * grouped, len(steps.label)))

    def __call__(self, counts: Array, weight: Floats, stuck: bool) -> tuple[Array, Array, Bools]:
        rows, label, row, labels = self._rows, self._label, self._row, len(weight)
        excess = rows.excess(counts[:, :-1].T)
        over = np.where(excess > ON_THE_EDGE * self._grain, excess, 0)
        # By how much each label is too common to go unchecked.
        common = self._scope.predicted(counts.T) - (self._scope.min_predicted - 1)
        waived = self._optional & (common < 1)[rows.label]
        broken = (over > 0) & ~waived
        self._stress = np.where(broken, np.minimum(self._stress * STRESS, MOST_STRESS), self._stress**RELIEF)
        price = self._multipliers + weight[rows.label] * self._stress
        rise = price[row] * (np.maximum(excess[row] + self._change, 0) - over[row])
        added = np.bincount(self._step, rise * ~self._optional[row], len(label))
        if self._optional.any():
            now = np.bincount(rows.label, price * over * self._optional, labels)
            met = now[label] + np.bincount(self._step, rise * self._optional[row], len(label))
            # A label pays for its rows or for staying rare, whichever is less.
            steepest = weight.copy()
            np.maximum.at(steepest, rows.label, price)
            after = np.minimum(met, steepest[label] * np.maximum(common[label] + self._more, 0))
            added += after - after[label]
        distance = np.bincount(rows.label, over * broken, labels)
        return added, distance, distance > 0


class Edges:
    """A band's edges as whole numerators and denominators, `[2, G, L]`. The lower ones are negated."""

    def __init__(self, band: Band) -> None:
        edges = np.stack([band.lower.T, band.upper.T])
        ratios = np.array([edge.as_integer_ratio() for edge in edges.ravel().tolist()], dtype=object)
        self._above, self._below = ratios.T.reshape(2, *edges.shape)
        self._above[0] *= -1

    def boxes(self, labels: Ints, totals: Ints) -> tuple[Bools, Ints]:
        """For `totals[labels, K]`: those that whole counts inside the band can sum to, and the least and the
        most of each group, `[2, G, labels, K]`.
        """
        above, below = self._above[:, :, labels, None], self._below[:, :, labels, None]
        kind = np.int64 if below.max(initial=1) * (int(totals.max(initial=0)) + 1) < 2**62 else object
        least, most = (totals.astype(kind) * above.astype(kind) // below.astype(kind)).astype(np.int64)
        least = -least
        fits = (least <= most).all(axis=0) & (least.sum(axis=0) <= totals) & (totals <= most.sum(axis=0))
        return fits, np.stack([least, most])


def smallest_totals(band: Band, starts: Ints) -> Ints:
    """For each label, no total from its start up to the one returned can meet the band. 0 stays 0."""
    edges, least, span, left = Edges(band), starts.copy(), 16, np.flatnonzero(starts)
    while span <= LONGEST_SEARCH and len(left):
        missing = []
        for labels in _batches(left, span * band.target.shape[1]):
            fits = edges.boxes(labels, least[labels, None] + np.arange(span))[0]
            least[labels] += np.where(fits.any(axis=1), fits.argmax(axis=1), span)
            missing.append(labels[~fits.any(axis=1)])
        left, span = np.concatenate(missing), 4 * span
    return least


def _batches(labels: Ints, values_each: int) -> list[Ints]:
    return np.array_split(labels, min(len(labels) * values_each // BATCH_VALUES + 1, len(labels)))


class Lattice:
    """For each label, the feasible totals around its current one, and each group's room at each total.

    `banded` labels need their band and at least `keep` predictions, or with `keep` 0 may also be too rare to
    check. Other labels need only `keep`, and at most `caps[L, G]`. The tables are `totals[L + 1, K]` and, for
    the least and the most of each group, `boxes[2, G, L + 1, K]`. The spare last label has no constraint, and
    pads the moves.
    """

    def __init__(self, band: Band, keep: Ints, banded: Bools, caps: Floats) -> None:
        self.band, self.keep, self.banded, self.caps = band, keep, banded, caps
        self.constrained = banded | (keep > 0) | (caps < np.inf).any(axis=1)
        labels, groups = band.target.shape
        self.totals = np.zeros((labels + 1, 2 * KNOWN_TOTALS), dtype=np.int32)
        self.boxes = np.zeros((2, groups, *self.totals.shape), dtype=np.int32)
        self._centre, self._edges = np.full(labels, -FAR), Edges(band)

    def centre(self, counts: Ints) -> Ints:
        """List the totals anew for the labels that have moved far, and say which those are."""
        totals = counts.sum(axis=1)
        moved = np.flatnonzero(self.constrained & (np.abs(totals - self._centre) > KNOWN_TOTALS // 3))
        self._centre[moved] = totals[moved]
        left, span = moved, 2 * KNOWN_TOTALS
        while len(left):
            batches = _batches(left, 2 * span * counts.shape[1])
            left, span = np.concatenate([self._list(labels, span) for labels in batches]), 8 * span
        return moved

    def _list(self, labels: Ints, span: int) -> Ints:
        """From the totals within `span` of each centre. Returns the labels that must look further."""
        keep, banded, caps = self.keep[labels, None], self.banded[labels, None], self.caps[labels]
        highest = caps.sum(axis=1, keepdims=True)
        centre = np.minimum(np.maximum(self._centre[labels, None], keep), highest).astype(np.int64)
        every = centre + np.arange(-span, span)
        fits, boxes = self._edges.boxes(labels, every)
        loose = np.where(banded, every < self.band.scope.min_predicted, every <= highest)
        fits = (loose | (fits & banded)) & (every >= keep)
        boxes[0] *= ~loose
        boxes[1] = np.where(loose, np.minimum(every, caps.T[:, :, None]), boxes[1])

        found, row = fits.sum(axis=1, keepdims=True), np.arange(len(labels))[:, None]
        window = fits[:, :span].sum(axis=1, keepdims=True) + np.arange(-KNOWN_TOTALS, KNOWN_TOTALS)
        place = np.argsort(~fits, axis=1, kind="stable")[row, np.maximum(np.minimum(window, found - 1), 0)]
        self.totals[labels] = np.where(found, every[row, place], FAR)
        self.boxes[:, :, labels] = boxes[:, :, row, place] * (found > 0)
        return labels[(fits[:, span + 1 :].sum(axis=1) < 2) & banded[:, 0] & (span <= LONGEST_SEARCH)]


class BandEnergy:
    """For each label, the best of the feasible counts near it: their slack, plus its weight for each item of
    distance.

    Any answer loses the dual's bound, plus its options' reduced costs, plus each row's multiplier times its
    slack. Feasible whole counts differ in that last term, and can lie several items apart, so charging only
    for the distance would send a label to the nearest of them, however dear.
    """

    dtype: type[np.generic] = np.int32

    def __init__(self, lattice: Lattice, rows: Rows, multipliers: Floats) -> None:
        self.lattice, self.penalty = lattice, rows.penalty(multipliers)
        labels, groups = rows.shape
        self.constrained = lattice.constrained
        # For each label: its upper edges, its lower edges, keep, and too rare to be checked.
        self._laid_out, kind = np.zeros((labels, 2 * groups + 2)), rows.key["kind"]
        edge = rows.key["second"] * groups + rows.key["first"]
        place = np.select([kind == "keep", kind == "rare"], [2 * groups, 2 * groups + 1], edge)
        np.add.at(self._laid_out, (rows.label, place), multipliers * (kind != "growth"))
        self._price = np.vstack([self.penalty, np.zeros(groups)]).T.copy()
        self._steepest = np.abs(self._price).max(axis=0)
        self._room = np.bincount(rows.label, multipliers * rows.limit, labels + 1)
        self._bound = np.append(lattice.constrained, False)
        self._edges = np.zeros((2, groups, labels + 1))
        self._edges[:, :, :-1] = [edges.T for edges in lattice.band.float_edges]
        self._edges[:, :, ~np.append(lattice.banded, False)] = np.array([0, 1])[:, None, None]
        self._least_slack = np.zeros(lattice.totals.shape)
        self._first = np.arange(labels + 1) * lattice.totals.shape[1]
        self._offsets = np.arange(labels + 1) * 2 * FAR

    def prepare(self, counts: Ints, steps: Steps) -> None:
        lattice = self.lattice
        moved = lattice.centre(counts[:, :-1].T)
        self._least_slack[moved] = self._slack_at_the_edges(moved)
        self._keys = (lattice.totals + self._offsets[:, None]).ravel()
        change, (step, group, amount) = (
            np.zeros((len(counts), len(steps.label)), np.int32),
            steps.entries(len(self.penalty)),
        )
        change[group, step] = amount
        self._label, self._change = steps.label, change[:, None]
        self._rise = (self._price[:, steps.label] * change).sum(axis=0)
        self._live = self._bound[steps.label]
        self._fall = -self._steepest[steps.label]
        self._counts = np.full(counts.shape, -1)
        self._slack, self._distance = np.zeros((2, len(NEAREST), len(steps.label)))

    def __call__(self, counts: Ints, weight: Floats, stuck: bool) -> tuple[Floats, Ints, Bools]:
        label, own = self._label, len(weight)
        if (moved := (counts != self._counts).any(axis=0)).any():
            self._measure(counts, np.flatnonzero(moved), np.flatnonzero(moved[label]))
        energy = (self._slack + weight[label] * self._distance).min(axis=0) * self._live
        now = self._distance[:, :own].min(axis=0).astype(np.int32) * self._bound
        drawn = (now > 0) | (energy[:own] < -1e-6 * self._steepest)
        added = energy - energy[label]
        return added + self._excess(counts, weight, now) if stuck else added, now, drawn

    def _measure(self, counts: Ints, labels: Ints, steps: Ints) -> None:
        """For these labels' steps: the distance from each of the nearest feasible counts, and their slack."""
        lattice, first = self.lattice, self._first[labels]
        self._counts[:, labels] = counts = counts[:, labels]
        label, change = np.searchsorted(labels, self._label[steps]), self._change.take(steps, axis=2)
        totals = counts.sum(axis=0, dtype=np.int32)
        near = np.searchsorted(self._keys, totals + self._offsets[labels]) + NEAREST
        near = np.minimum(np.maximum(near, first), first + lattice.totals.shape[1] - 1)
        room = lattice.boxes.reshape(2, len(counts), -1).take(near, axis=2) - counts[:, None]
        least, most = room.take(label, axis=3)
        inside = np.minimum(np.maximum(change, least), most)
        wanted = (lattice.totals.take(near) - totals).take(label, axis=1)
        distance = np.abs(inside.sum(axis=0, dtype=np.int32) - wanted)
        distance += np.abs(inside - change).sum(axis=0, dtype=np.int32)

        slack = self._room[labels] - (self._price[:, labels] * counts).sum(axis=0)
        # The slack over there less the slack here, which the score lost already holds.
        more = (self._least_slack.take(near) - slack).take(label, axis=1) + self._rise[steps]
        self._slack[:, steps] = np.maximum(more, self._fall[steps] * distance)
        self._distance[:, steps] = distance

    def _excess(self, counts: Ints, weight: Floats, distance: Array) -> Floats:
        """What each step adds to the weighted excess over the band, for the labels that are outside.

        Distance has plateaus: one item more of a group may do what only three fewer of another would. Where
        that one item is not to be had, this leads across.
        """
        after = counts[:, self._label] + self._change[:, 0]
        lower, upper = self._edges[:, :, self._label] * after.sum(axis=0)
        excess = np.maximum(np.maximum(after - upper, lower - after), 0).max(axis=0)
        return np.asarray((excess - excess[self._label]) * (weight * (distance > 0))[self._label])

    def _slack_at_the_edges(self, labels: Ints) -> Floats:
        """At each listed total, the multipliers times the slack that whole numbers cannot avoid."""
        lattice, band = self.lattice, self.lattice.band
        totals, (least, most) = lattice.totals[labels], lattice.boxes[:, :, labels]
        multipliers = self._laid_out[labels].T[:, :, None]
        lower, upper = self._edges[:, :, labels, None] * totals
        sizes = np.stack([totals - lattice.keep[labels, None], band.scope.min_predicted - 1 - totals])
        slack = np.concatenate([upper - most, least - lower, sizes])
        return np.asarray((multipliers * np.maximum(slack, 0)).sum(axis=0))
