"""Linear inequalities on the totals, as plain data.

Rates that must lie near each other are held in a band around a free centre, with two rows a group. Where
the groups are few, the centre is eliminated, which leaves a row for each pair of groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE

if TYPE_CHECKING:
    from scipy import sparse

KEY = np.dtype(
    [("kind", "U12"), *((name, "i4") for name in ("grouping", "label", "first", "second", "piece"))]
)
"""What tells a row from all others of its corpus. Each kind of row says what `first` and `second` are."""
MOST_PAIRED = 16
"""A band with up to this many rows on each side is written pair by pair."""


@dataclass(frozen=True, eq=False)
class Rows:
    """`matrix @ totals.ravel() + lean * z[centre] <= limit`, for totals of `shape` and some z in [0, 1].

    Row r has the coefficients `value[starts[r]:starts[r + 1]]` on those `column`s of its own label. It is
    scaled so that one item moves it by about 1 at most. A row without a centre has -1 there, and no lean.
    """

    shape: tuple[int, int]
    starts: Ints
    column: Ints
    value: Floats
    limit: Floats
    key: Array
    centre: Ints
    lean: Floats

    @staticmethod
    def of(
        kind: str, labels: int, label: Ints, coefficients: Any, limit: Array | float = 0.0, **keys: Ints | int
    ) -> Rows:
        """Rows without a centre. `coefficients` are `[rows, width]`, dense or sparse, or `[width]` for all.

        `keys` are the other fields of `KEY`.
        """
        count, width = len(label), coefficients.shape[-1]
        key = np.zeros(count, dtype=KEY)
        for field, values in {"kind": kind, "label": label, **keys}.items():
            key[field] = values
        if isinstance(coefficients, np.ndarray):
            dense = np.broadcast_to(coefficients, (count, width))
            row, column = np.nonzero(dense)
            entries = segments.starts_of(row, count), column, dense[row, column].astype(np.float64)
        else:
            packed = coefficients.tocsr()
            entries = packed.indptr.astype(np.int64), packed.indices, packed.data.astype(np.float64)
        limits = np.broadcast_to(limit, count).astype(np.float64)
        return Rows((labels, width), *entries, limits, key, np.full(count, NONE), np.zeros(count))

    @staticmethod
    def band(
        kind: str,
        labels: int,
        *,
        label: Ints,
        group: Ints,
        centre: Ints,
        sums: Any,
        size: Array,
        flipped: Bools | bool = False,
        factor: Floats | float = 1.0,
        above: Floats | float = 0.0,
        slope: Floats | float = 1.0,
        below: Floats | float = 0.0,
        **keys: Ints | int,
    ) -> Rows:
        """For each entry, `factor * rate - above <= z[centre] <= slope * rate + below`.

        An entry's rate is `sums @ totals[label] / size`, or 1 less that where it is `flipped`. The key of
        its upper edge has its group `first`, that of its lower edge has it `second`, and the other is -1.
        """
        counts, sign = Rows.of(kind, labels, label, sums, **keys), np.where(flipped, -1.0, 1.0)
        size, both = np.broadcast_to(size, len(label)).astype(np.float64), []
        for side, (times, room, high) in {-1: (factor, above, True), 1: (slope, below, False)}.items():
            key = counts.key.copy()
            key["first"], key["second"] = (group, NONE) if high else (NONE, group)
            edges = counts._times(np.broadcast_to(-side * sign * times, len(label)))
            limit = size * (room + side * np.where(flipped, times, 0))
            both.append(replace(edges, limit=limit, key=key, centre=np.asarray(centre), lean=side * size))
        return _stacked(both)

    @staticmethod
    def joined(each: Sequence[Rows], most_paired: float | None = None) -> Rows:
        """All the rows, by label. The centres of one are not those of another."""
        apart, taken = [], 0
        for rows in each:
            if rows.centres:
                rows = replace(rows, centre=np.where(rows.lean != 0, rows.band_of + taken, NONE))
                taken += rows.centres
            apart.append(rows)
        rows = _stacked(apart)._paired(MOST_PAIRED if most_paired is None else most_paired)
        return rows.take(np.argsort(rows.label, kind="stable"))

    def __len__(self) -> int:
        return len(self.limit)

    @cached_property
    def label(self) -> Ints:
        return self.key["label"].astype(np.int64)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The rows over `totals.ravel()`."""
        from scipy import sparse

        cells = np.repeat(self.label, np.diff(self.starts)) * self.shape[1] + self.column
        size = (len(self), self.shape[0] * self.shape[1])
        matrix = sparse.csr_array((self.value, cells, self.starts), size, copy=True)
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def band_of(self) -> Ints:
        """Each row's centre, numbered from 0. A row without one has the first."""
        leans, band = self.lean != 0, np.zeros(len(self), dtype=np.int64)
        band[leans] = np.unique(self.centre[leans], return_inverse=True)[1]
        return band

    @cached_property
    def centres(self) -> int:
        return int(self.band_of.max()) + 1 if self.lean.any() else 0

    @cached_property
    def leans(self) -> sparse.csr_array:
        """The rows over the centres."""
        from scipy import sparse

        row = np.flatnonzero(self.lean)
        return sparse.csr_array((self.lean[row], (row, self.band_of[row])), (len(self), self.centres))

    def take(self, chosen: Ints | Bools) -> Rows:
        chosen = np.arange(len(self))[chosen]
        row, entry = segments.gather(self.starts, chosen)
        starts = segments.starts_of(row, len(chosen))
        kept = self.limit[chosen], self.key[chosen], self.centre[chosen], self.lean[chosen]
        return Rows(self.shape, starts, self.column[entry], self.value[entry], *kept)

    def inside(self, by: Floats | float) -> Rows:
        """The rows with each limit this many items stricter."""
        return replace(self, limit=self.limit - by)

    def for_sample(self, rate: float) -> Rows:
        """The rows for this part of the items."""
        return replace(self, limit=self.limit * rate, lean=self.lean * rate)

    def penalty(self, multipliers: Floats) -> Floats:
        """What an output pays for each 1 that it adds to the totals."""
        return np.reshape(self._transposed @ multipliers, self.shape)

    def allowance(self, multipliers: Floats) -> float:
        """The most that an answer which meets the rows pays under their penalty."""
        most = float(multipliers @ self.limit)
        return most - float(self._by_centre(multipliers).clip(max=0).sum()) if self.centres else most

    def room(self, totals: Array) -> Floats:
        """What these totals leave of each limit, for further items and for the centre."""
        return np.asarray(self.limit - self.matrix @ totals.ravel())

    def excess(self, totals: Array) -> Floats:
        """By how many items each row is broken, with the centres placed best; negative where it has slack."""
        excess = -self.room(totals)
        return excess + self._shift(excess) if self.centres else excess

    def pinned(self, totals: Array) -> Rows:
        """The rows with their centres fixed where these totals break them least."""
        return self.fixed(self._shift(-self.room(totals))) if self.centres else self

    def fixed(self, shift: Floats) -> Rows:
        """The rows without centres, which take up `shift` of each limit."""
        rows = replace(self, limit=self.limit - shift, centre=np.full(len(self), NONE), lean=0 * self.lean)
        vars(rows).update(matrix=self.matrix, _transposed=self._transposed, label=self.label)
        return rows

    def balancing(self, start: Floats, rise: Floats, low: Floats | float, high: Floats | float) -> Floats:
        """`lean * z`, for the centres z on which the forces `clip(start + rise * lean * z, low, high)` of the
        rows cancel. Where a range of centres does that, it is the middle one.
        """
        leans, pull, count = np.flatnonzero(self.lean), rise * self.lean, self.centres
        # The sum of the forces rises in straight pieces, which bend where a force meets a bound.
        bends = np.sort([(edge - start)[leans] / pull[leans] for edge in (low, high)], axis=0).clip(0, 1)
        slope = (self.lean * pull)[leans]
        at = np.concatenate([np.zeros(count), *bends, np.ones(count)])
        band = np.concatenate([np.arange(count), *[self.band_of[leans]] * 2, np.arange(count)])
        order = np.lexsort((at, band))
        at, band = at[order], band[order]
        slope = np.cumsum(np.concatenate([np.zeros(count), slope, -slope, np.zeros(count)])[order]).clip(0)
        rises = slope * np.diff(at, append=0).clip(0)
        sums = np.cumsum(rises) - rises
        sums += (self._by_centre(np.clip(start, low, high)) - sums[segments.run_starts(band)])[band]
        noise, ends = 1e-11 * np.bincount(band, rises)[band], []
        for level in (-noise, noise):
            with np.errstate(all="ignore"):
                part = np.nan_to_num((level - sums) / rises).clip(0, 1)
            ends.append(np.bincount(band, part * np.diff(at, append=0).clip(0)))
        return np.asarray(self.lean * np.mean(ends, axis=0)[self.band_of])

    def carried(self, old: Multipliers | None) -> Floats:
        """The multipliers that these rows had among other rows of the corpus, and 0 for the new ones."""
        if old is None:
            return np.zeros(len(self))
        known = dict(zip(old.key.tolist(), old.values.tolist(), strict=True))
        return np.array([known.get(key, 0.0) for key in self.key.tolist()], dtype=np.float64)

    def keyed(self, multipliers: Floats) -> Multipliers:
        return Multipliers(self.key[multipliers > 0], multipliers[multipliers > 0])

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.matrix.T

    def _by_centre(self, forces: Floats) -> Floats:
        return np.bincount(self.band_of, self.lean * forces, self.centres).astype(np.float64)

    def _shift(self, excess: Floats) -> Floats:
        """Of the centres that leave the least squared excess, for each item of a group."""
        weight = 1 / np.maximum(np.abs(self.lean), np.finfo(float).tiny ** 0.25)
        least, most = (
            -side
            * segments.maximum(
                np.where(side * self.lean > 0, excess * weight, -max(side, 0)), self.band_of, self.centres
            )
            for side in (-1, 1)
        )
        # Where the rows can hold, the centre is found exactly, so that none seems broken by rounding.
        holds, middle = (least <= most)[self.band_of], self.lean * ((least + most) / 2)[self.band_of]
        return (
            middle
            if holds.all()
            else np.where(holds, middle, self.balancing(excess * weight, weight, 0, np.inf))
        )

    def _times(self, factor: Floats) -> Rows:
        value = self.value * np.repeat(factor, np.diff(self.starts))
        return replace(self, value=value, limit=self.limit * factor, lean=self.lean * factor)

    def _paired(self, most: float) -> Rows:
        """In place of each small band, the sum of each of its upper edges and each lower one."""
        if not self.centres:
            return self
        band, upper = self.band_of, self.lean < 0
        small = (self.lean != 0) & (np.bincount(band[upper], minlength=self.centres) <= most)[band]
        highs, lows = np.flatnonzero(small & upper), np.flatnonzero(small & ~upper)
        lows = lows[np.argsort(band[lows], kind="stable")]
        which, place = segments.gather(segments.starts_of(band[lows], self.centres), band[highs])
        highs, lows = highs[which], lows[place]
        others = self.key["first"][highs] != self.key["second"][lows]
        high, low = self.take(highs[others]), self.take(lows[others])
        scale = np.minimum(-high.lean, low.lean)
        high, low = high._times(scale / -high.lean), low._times(scale / low.lean)
        high.key["second"], high.key["piece"] = low.key["second"], high.key["piece"] << 16 | low.key["piece"]
        row = np.concatenate([segments.segment_of(high.starts), segments.segment_of(low.starts)])
        order = np.lexsort((column := np.concatenate([high.column, low.column]), row))
        entries = high.starts + low.starts, column[order], np.concatenate([high.value, low.value])[order]
        none = np.full(len(high), NONE), np.zeros(len(high))
        return _stacked(
            [Rows(self.shape, *entries, high.limit + low.limit, high.key, *none), self.take(~small)]
        )


def _stacked(each: Sequence[Rows]) -> Rows:
    starts = np.cumsum(np.concatenate([[0], *(np.diff(rows.starts) for rows in each)]))
    names = ("column", "value", "limit", "key", "centre", "lean")
    return Rows(each[0].shape, starts, *(np.concatenate([getattr(rows, n) for rows in each]) for n in names))


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers that are not 0, each with the key of its row."""

    key: Array
    values: Floats
