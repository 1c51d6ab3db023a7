"""The whole-number counts that meet a label's constraints. A narrow band skips some totals altogether."""

from __future__ import annotations

import numpy as np

from rba.arrays import Array, Bools, Ints
from rba.metrics.band import Band

LONGEST_SEARCH = 2**17
KNOWN_TOTALS = 48
"""How many feasible totals are kept at hand on each side of a label's own."""
NEAREST = np.arange(-3, 4)
FAR = 2**29


def boxes(band: Band, label: int, totals: Ints) -> tuple[Ints, Ints, Ints]:
    """Those of the totals that whole counts inside the band can sum to, with the least and most of each group."""

    def floor(edges: Array, sign: int) -> Ints:
        above, below = [sign * edge.numerator for edge in edges], [edge.denominator for edge in edges]
        kind = np.int64 if max(below) * (int(totals.max(initial=0)) + 1) < 2**62 else object
        return (totals.astype(kind)[:, None] * np.array(above, kind) // np.array(below, kind)).astype(np.int64)

    least, most = -floor(band.lower[label], -1), floor(band.upper[label], 1)
    fits = (least <= most).all(axis=1) & (least.sum(axis=1) <= totals) & (totals <= most.sum(axis=1))
    return totals[fits], least[fits], most[fits]


def smallest_total(band: Band, label: int, start: int) -> int:
    """No total from `start` up to the one returned can meet the band."""
    span = 16
    while span <= LONGEST_SEARCH:
        totals = boxes(band, label, np.arange(start, start + span))[0]
        if len(totals):
            return int(totals[0])
        start, span = start + span, 4 * span
    return start


class Lattice:
    """How many items a label must gain or lose to meet its constraints.

    `banded` labels need their band and at least `keep` predictions, or with `keep` 0 may also be too rare to
    check. Other labels need only `keep`. Each label's feasible totals are listed around its current one.
    """

    def __init__(self, band: Band, keep: Ints, banded: Bools) -> None:
        self.band, self.keep, self.banded = band, keep, banded
        self.constrained = banded | (keep > 0)
        labels, groups = band.target.shape
        # A spare last label, free like the unconstrained ones, pads the moves.
        self._free = np.append(~self.constrained, True)
        self._totals = np.zeros((labels + 1, 2 * KNOWN_TOTALS), dtype=np.int32)
        self._boxes = np.zeros((2, groups, *self._totals.shape), dtype=np.int32)
        self._centre = np.full(labels, -FAR)
        self._keys = self._offsets = np.arange(labels + 1) * (4 * FAR)

    def centre(self, counts: Ints) -> None:
        """List the totals anew for the labels that have moved far from where they were listed."""
        totals = counts.sum(axis=1)
        for label in np.flatnonzero(self.constrained & (np.abs(totals - self._centre) > KNOWN_TOTALS // 3)):
            self._list(label, int(totals[label]))
        self._keys = (self._totals + self._offsets[:, None]).ravel()

    def distances(self, counts: Ints, label: Ints, change: Ints) -> Ints:
        """For each step s, the distance of `counts[:, label[s]] + change[:, s]`. `counts` is `[G, L + 1]`."""
        first = np.arange(len(self._free)) * (2 * KNOWN_TOTALS)
        near = np.searchsorted(self._keys, counts.sum(axis=0) + self._offsets) + NEAREST[:, None]
        near = np.minimum(np.maximum(near, first), first + 2 * KNOWN_TOTALS - 1)
        room = self._boxes.reshape(2, len(counts), -1).take(near, axis=2) - counts[:, None]
        wanted = self._totals.take(near) - counts.sum(axis=0, dtype=np.int32)
        least, most = room.take(label, axis=3)
        inside = np.minimum(np.maximum(change[:, None], least), most)
        distance = np.abs(inside.sum(axis=0, dtype=np.int32) - wanted.take(label, axis=1))
        distance += np.abs(inside - change[:, None]).sum(axis=0, dtype=np.int32)
        return np.where(self._free[label], 0, distance.min(axis=0))

    def _list(self, label: int, centre: int) -> None:
        self._centre[label] = centre
        keep, banded = int(self.keep[label]), self.banded[label]
        centre, span = max(centre, keep), 2 * KNOWN_TOTALS
        while True:
            every = np.arange(max(centre - span, keep), centre + span)
            loose = every[every < self.band.min_predicted] if banded else every
            unbound = np.repeat(loose[:, None], len(self.band.groups), axis=1)
            strict = boxes(self.band, label, every[len(loose) :])
            totals, least, most = map(np.concatenate, zip((loose, 0 * unbound, unbound), strict, strict=True))
            if np.count_nonzero(totals > centre) >= 2 or span > LONGEST_SEARCH:
                break
            span *= 8
        if not len(totals):
            self._totals[label], self._boxes[:, :, label] = FAR, 0
            return
        window = np.searchsorted(totals, centre) + np.arange(-KNOWN_TOTALS, KNOWN_TOTALS)
        window = np.clip(window, 0, len(totals) - 1)
        self._totals[label], self._boxes[:, :, label] = totals[window], (least[window].T, most[window].T)
