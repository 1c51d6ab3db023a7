"""From the smoothed solution to one option for each item. Merged items are dealt out again first,
and totals of large weights are met by subset sums last.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from rba.constraints.constraint_set import ConstraintSet
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE
from rba.solve.local_search import Moves
from rba.solve.pool import Pool, Sampler

HALF, TRIES, MOST_SUMS = 16, 8, 4000
"""Subset sums: the moves in each half, the draws of them, and the matching sums that are looked at."""
GOLDEN = (5**0.5 - 1) / 2

FREE, LEAST_FREE = 6000, 4
"""The single copies of the first attempt: in all, and of each unit in any case."""
DRAWS = 8
"""How many other options are drawn for each of them."""


def rounded(
    pool: Pool, penalty: Floats, temperature: float, sampler: Sampler, attempt: int = 0
) -> tuple[Pool, Ints]:
    """A pool of single items, and a choice in it that is near the smoothed solution."""
    within = pool.smooth(penalty, temperature)[1]
    if pool.copies is None:
        return pool, _sample(pool, within, sampler)
    singles = deal(pool, within, pool.reduced_costs(penalty)[1], sampler, attempt)
    return singles, singles.best


def _sample(pool: Pool, within: Floats, sampler: Sampler) -> Ints:
    """Draw each unit's option, so that units torn between the same cells split in the right proportions.

    Such units are lined up and given evenly spread draws. Independent draws would miss by the square root of
    their number.
    """
    count = len(pool.best)
    signature = sampler.signature(pool.counts)
    # Parents may differ only in their children.
    theirs = np.bincount(pool.unit, signature, count)[pool.children]
    signature = (signature + np.bincount(pool.parent[pool.children], theirs, len(pool))).round(6) % 1
    kinds = [np.bincount(pool.unit, shown * signature, count).round(8) for shown in (1, within > 0.01)]
    starts = segments.starts_of(pool.unit, count)
    order = np.argsort(pool.unit + signature, kind="stable")
    running = np.concatenate([[0], np.cumsum(within[order])])

    def draw(apart: Ints | Floats) -> Ints:
        level = np.empty(count)
        level[np.lexsort((*kinds, apart))] = (sampler.rng.random() + GOLDEN * np.arange(count)) % 1
        found = np.searchsorted(running, running[starts[:-1]] + level, side="right") - 1
        return order[np.clip(found, starts[:-1], starts[1:] - 1)]

    choice = draw(np.zeros(count))
    if len(pool.children):
        choice[pool.children] = draw(pool.taking_part(choice).astype(int))[pool.children]
    return choice


@dataclass(frozen=True, eq=False, kw_only=True)
class Singles(Pool):
    """Some copies of the units of `merged`, one by one. Each option's tag is its place in `merged`.

    The other copies are in the fixed counts: `bulk[o]` of them take the option o of `merged`.
    """

    merged: Pool
    bulk: Ints

    @staticmethod
    def out_of(merged: Pool, amounts: Ints, free: Ints, others: Ints) -> Singles:
        """`amounts[o]` copies take the option o. Single copy s starts on `free[s]`, and may take
        `others[s]`.
        """
        assert merged.copies is not None and merged.weight is not None
        bulk, owner = amounts - np.bincount(free, minlength=len(merged)), merged.unit[free]
        allowed = np.sort(np.column_stack([free, others]), axis=1)
        unit, place = np.nonzero(np.diff(allowed, axis=1, prepend=NONE))
        origin = allowed[unit, place]
        loss, counts = per_copy(merged)
        weight = merged.weight[owner] / merged.copies[owner]
        return Singles(
            unit=unit,
            loss=loss[origin],
            counts=counts[origin],
            best=np.flatnonzero(origin == free[unit]),
            parent=np.full(len(free), NONE),
            item=np.arange(len(free)),
            tags=(origin,),
            fixed=merged.fixed + bulk @ counts,
            total=merged.total - float(bulk @ loss),
            complete=False,
            weight=None if np.all(weight == 1) else weight,
            merged=merged,
            bulk=bulk,
        )

    def amounts(self, choice: Ints) -> Ints:
        return self.bulk + np.bincount(self.tags[0][choice], minlength=len(self.merged))

    def picks(self, choice: Ints) -> list[tuple[Array, ...]]:
        merged, amounts = self.merged, self.amounts(choice)
        ends = _running(amounts, merged)
        spans = np.stack([ends - amounts, ends])
        return [
            (merged.item[merged.unit[options]], tags, spans[:, options])
            for options, tags in merged.by_shard(np.flatnonzero(amounts))
        ]

    def tied(self, choice: Ints) -> tuple[Pool, Ints]:
        """A merged pool in which each copy has just the options that score as its own does, and where those
        are in `merged`.
        """
        merged, (loss, counts) = self.merged, per_copy(self.merged)
        assert merged.copies is not None and merged.weight is not None
        order = np.lexsort((loss, merged.unit))
        level = np.cumsum(np.append(0, (np.diff(loss[order]) != 0) | (np.diff(merged.unit[order]) != 0)))
        copies = np.bincount(level, self.amounts(choice)[order]).astype(np.int64)
        origin, level = order[copies[level] > 0], level[copies[level] > 0]
        best = segments.run_starts(level)
        owner, own = merged.unit[origin[best]], copies[level[best]]
        part = replace(
            merged,
            unit=segments.segment_of(np.append(best, len(origin))),
            loss=loss[origin] * copies[level],
            counts=sparse.diags_array(copies[level].astype(float), format="csr") @ counts[origin],
            best=best,
            parent=np.full(len(best), NONE),
            item=merged.item[owner],
            tags=(origin,),
            weight=merged.weight[owner] / merged.copies[owner] * own,
            copies=own,
        )
        return part, origin


def per_copy(merged: Pool) -> tuple[Floats, sparse.csr_array]:
    """What each option loses and counts for one copy."""
    assert merged.copies is not None
    copies, counts = merged.copies[merged.unit], merged.counts.copy()
    counts.data /= np.repeat(copies, np.diff(counts.indptr))
    return merged.loss / copies, counts


def deal(merged: Pool, within: Floats, cost: Floats, sampler: Sampler, attempt: int) -> Singles:
    """Deal each unit's copies in the proportions `within`. Later attempts leave more of them single.

    A single copy gets a few of its unit's options, more often those of a low reduced `cost`, so that a
    block of tied options takes no more room than one.
    """
    assert merged.copies is not None
    units, copies = len(merged.best), merged.copies[merged.unit]
    reached = _running(within * copies, merged) + sampler.rng.random(units)[merged.unit]
    ends = np.minimum(reached.astype(np.int64), copies)
    starts = segments.starts_of(merged.unit, units)
    ends[starts[1:] - 1] = merged.copies
    amounts: Ints = np.diff(ends, prepend=0)
    amounts[starts[:-1]] = ends[starts[:-1]]

    each = max(FREE // max(units, 1), LEAST_FREE) * 2**attempt
    option, place = segments.gather(
        np.append(0, np.cumsum(np.minimum(amounts, each))), np.arange(len(merged))
    )
    place -= np.searchsorted(option, option)
    # By the root, so that the options which few copies take have single ones too.
    turn = (place + sampler.rng.random(len(option))) / np.sqrt(amounts[option])
    free = option[segments.ranks(merged.unit[option], turn) < each]

    odds = np.append(0, np.cumsum(1 / (1 + segments.ranks(merged.unit, cost))))
    first, end = starts[merged.unit[free], None], starts[merged.unit[free] + 1, None]
    level = odds[first] + (odds[end] - odds[first]) * sampler.rng.random((len(free), DRAWS))
    return Singles.out_of(merged, amounts, free, np.clip(np.searchsorted(odds, level) - 1, first, end - 1))


def _running(values: Array, pool: Pool) -> Array:
    """The cumulative sums within each unit."""
    sums = np.cumsum(values)
    return np.asarray(sums - (sums - values)[segments.run_starts(pool.unit)][pool.unit])


def with_exact_totals(
    pool: Pool, choice: Ints, required: ConstraintSet, penalty: Floats, sampler: Sampler
) -> Ints:
    """A choice near this one whose totals are met to the last unit of weight, if one is found.

    Label by label from the smallest, some cheap moves are drawn that touch no label before it. Of their
    subsets, the cheapest one that makes up the difference and breaks no other row is made.
    """
    totals = pool.tally(choice)[0].reshape(required.shape)
    rows = required.rows((required.keep > 0) | required.checked(totals)).pinned(totals)
    is_total, done = rows.key["kind"] == "total", np.zeros(len(totals), dtype=bool)
    for label in np.argsort(totals.sum(axis=1), kind="stable").tolist():
        own = np.flatnonzero(is_total & (rows.label == label))
        for attempt in range(TRIES):
            room = rows.room(pool.tally(choice)[0]) + 1e-12 * np.abs(rows.limit)
            if np.all(room[own] >= 0):
                break
            moves = Moves.away_from(pool, choice, sampler)
            effects, cost = moves.change @ rows.matrix.T, moves.loss + moves.change @ penalty.ravel()
            amount, others = effects[:, own[:1]].toarray()[:, 0], effects[:, ~is_total]
            usable = np.flatnonzero(
                (amount != 0) & (abs(effects[:, is_total & done[rows.label]]).sum(axis=1) == 0)
            )
            # Later draws reach further, and every other one favours the moves that break no row alone.
            turn = 1.0 + segments.ranks((amount[usable] > 0).astype(int), cost[usable])
            turn *= sampler.rng.uniform(1, 1 + 2 * attempt, len(turn))
            turn *= 1 + attempt % 2 * 100 * _breaks(others[usable], room[~is_total])
            drawn = usable[np.argsort(turn)]
            drawn = drawn[np.sort(np.unique(moves.family[drawn], return_index=True)[1])][: 2 * HALF]
            low = -room[own[1]] if len(own) > 1 else -np.inf
            subsets = _subsets(amount[drawn], low, room[own[0]], cost[drawn])
            subsets = subsets[
                _breaks(sparse.csr_array(subsets) @ others[drawn], room[~is_total].clip(0)) == 0
            ]
            if len(subsets):
                made = subsets[(subsets @ moves.loss[drawn]).argmin()]
                choice = pool.with_options(choice, moves.option[drawn[made]])
        done[label] = True
    return choice


def _breaks(effects: sparse.csr_array, room: Floats) -> Floats:
    """How many rows each move would break."""
    entries = effects.tocoo()
    return np.bincount(entries.row, entries.data > room[entries.col], effects.shape[0]).astype(np.float64)


def _subsets(amounts: Floats, low: float, high: float, cost: Floats) -> Bools:
    """Cheap subsets whose sum is from `low` to `high`, by meeting in the middle. A row marks each one."""
    halves = np.arange(0, len(amounts), 2), np.arange(1, len(amounts), 2)
    (first, first_cost), (second, second_cost) = (
        (_sums(amounts[half]), _sums(cost[half])) for half in halves
    )
    order = np.argsort(second)
    start, end = (
        np.searchsorted(second[order], low - first),
        np.searchsorted(second[order], high - first, "right"),
    )
    left = np.repeat(np.arange(len(first)), (end - start).clip(0, 8))
    right = order[start[left] + np.arange(len(left)) - np.searchsorted(left, left)]
    best = np.argsort(first_cost[left] + second_cost[right])[:MOST_SUMS]
    subsets = np.zeros((len(best), len(amounts)), dtype=bool)
    for half, code in zip(halves, (left[best], right[best]), strict=True):
        subsets[:, half] = code[:, None] >> np.arange(len(half)) & 1
    return subsets


def _sums(values: Floats) -> Floats:
    """Of every subset. Bit i of a position says whether it has value i."""
    sums = np.zeros(1)
    for value in values.tolist():
        sums = np.concatenate([sums, sums + value])
    return sums
