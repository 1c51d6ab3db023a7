"""The contested options of a corpus at some multipliers. All else is summed into fixed counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from rba.constraints.scope import Scope
from rba.core import segments
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.decisions import NONE
from rba.structures.base import Options


@dataclass(frozen=True, eq=False)
class Pool:
    """Units and options as in `Options`. A `choice` holds an option for each unit, taking part or not.

    Option o is in `unit[o]`, adds row o of `counts` to the cells `label * G + group`, and scores `loss[o]`
    less than its unit's `best`. With every unit at its best the corpus scores `total`. The options of shard s
    are known to it as `tags[s]`. `complete` says that nothing within the width of the scan is missing.

    Losses and counts include their unit's `weight`. A width or a temperature is for each 1 of weight. Where
    items are merged, that weight is shared by the unit's `copies`, which need not all pick the same option.
    """

    unit: Ints
    loss: Floats
    counts: sparse.csr_array
    best: Ints
    parent: Ints
    item: Ints
    tags: tuple[Array, ...]
    fixed: Floats
    total: float
    complete: bool
    weight: Floats | None = None
    copies: Ints | None = None

    @staticmethod
    def of(options: Options, relevant: Bools, columns: int, weight: Floats | None = None) -> Pool:
        """Only the `relevant` labels are counted. `weight` is that of each item."""
        unit, child = segments.segment_of(options.starts), options.parent != NONE
        score = _with_children(options, options.score)
        loss = score[options.best][unit] - score
        total = score[options.best[~child]]
        entries = np.flatnonzero(relevant[options.label])
        option = options.option[entries]
        cell = options.label[entries].astype(np.int64) * columns + options.group[entries]
        size = (len(score), len(relevant) * columns)
        amount = np.ones(len(cell)) if options.amount is None else options.amount[entries]
        if weight is not None:
            weight = weight[options.item]
            loss, amount, total = loss * weight[unit], amount * weight[unit[option]], total * weight[~child]
        keep = _of_use(options, option, unit, loss)
        return Pool(
            unit=unit,
            loss=loss,
            counts=sparse.csr_array((amount, (option, cell)), size),
            best=options.best,
            parent=options.parent,
            item=options.item,
            tags=(options.tag,),
            fixed=np.zeros(size[1]),
            total=float(total.sum()),
            complete=options.complete,
            weight=weight,
        ).subset(keep if weight is None else keep & (weight[unit] > 0))

    @staticmethod
    def joined(pools: list[Pool]) -> Pool:
        if len(pools) == 1:
            return pools[0]
        units, options = np.cumsum([(0, 0)] + [(len(pool.best), len(pool)) for pool in pools[:-1]], axis=0).T
        shifted = list(zip(pools, options, strict=True))
        return Pool(
            unit=np.concatenate([pool.unit + first for pool, first in zip(pools, units, strict=True)]),
            loss=np.concatenate([pool.loss for pool in pools]),
            counts=sparse.vstack([pool.counts for pool in pools], format="csr"),
            best=np.concatenate([pool.best + first for pool, first in shifted]),
            parent=np.concatenate(
                [np.where(p.parent == NONE, NONE, p.parent + first) for p, first in shifted]
            ),
            item=np.concatenate([pool.item for pool in pools]),
            tags=tuple(tags for pool in pools for tags in pool.tags),
            fixed=np.sum([pool.fixed for pool in pools], axis=0),
            total=sum(pool.total for pool in pools),
            complete=all(pool.complete for pool in pools),
            weight=None if pools[0].weight is None else np.concatenate([np.asarray(p.weight) for p in pools]),
            copies=None if pools[0].copies is None else np.concatenate([np.asarray(p.copies) for p in pools]),
        )

    def __len__(self) -> int:
        return len(self.unit)

    @cached_property
    def children(self) -> Ints:
        """The units that have a parent."""
        return np.flatnonzero(self.parent != NONE)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.counts.T

    def cells(self, picked: Floats) -> Floats:
        """The counts of the corpus, where each option is picked this often."""
        return np.asarray(self.fixed + self._transposed @ picked)

    @cached_property
    def grain(self) -> float:
        """A typical weight: what one item is, in the totals."""
        if self.weight is None or not len(self.weight):
            return 1.0
        return float(self.weight.sum() / (len(self.weight) if self.copies is None else self.copies.sum()))

    @property
    def unmerged(self) -> int:
        """The options of all copies."""
        return len(self) if self.copies is None else int(self.copies[self.unit].sum())

    def unweighted(self, values: Floats) -> Floats:
        """A value for each option, for each 1 of its weight."""
        return values if self.weight is None else values / self.weight[self.unit]

    def subset(self, keep: Bools) -> Pool:
        """Only these options and each unit's best. Units left without a choice become fixed counts."""
        return self.around(self.best, keep)[0]

    def around(self, choice: Ints, keep: Bools) -> tuple[Pool, Ints]:
        """A subset in which `choice` stands for the best, and where its options are in this pool."""
        keep = keep.copy()
        keep[choice] = True
        child = self.parent != NONE
        if len(self.children):
            keep &= (~child | keep[self.parent])[self.unit]
        sizes = np.bincount(self.unit[keep], minlength=len(self.best))
        child &= sizes[self.unit[self.parent]] > 1
        settled = (sizes == 1) & ~child
        weights = np.zeros(len(self))
        weights[choice[settled]] = 1
        keep[choice[settled]] = False
        stays = (sizes > 0) & ~settled
        options, place = np.flatnonzero(keep), np.cumsum(keep) - 1
        pool = replace(
            self,
            unit=(np.cumsum(stays) - 1)[self.unit[options]],
            loss=self.loss[options],
            counts=self.counts[options],
            best=place[choice[stays]],
            parent=np.where(child, place[self.parent], NONE)[stays],
            item=self.item[stays],
            weight=None if self.weight is None else self.weight[stays],
            copies=None if self.copies is None else self.copies[stays],
            tags=tuple(tags for _, tags in self.by_shard(options)),
            fixed=self.cells(weights),
            total=self.total - float(self.loss[choice[settled]].sum()),
        )
        return pool, options

    def smooth(self, penalty: Floats, temperature: float) -> tuple[float, Floats, Floats]:
        """The smoothed worth less `total`, and each option's probability: within its unit, and overall."""
        worth, count = self.unweighted(-self.loss - self.counts @ penalty.ravel()), len(self.best)
        within, values = segments.softmax(worth, self.unit, count, temperature)
        overall = within
        if len(self.children):
            parents = self.parent[self.children]
            worth += np.bincount(parents, values[self.children], len(self))
            within, values = segments.softmax(worth, self.unit, count, temperature)
            values[self.children] = 0
            overall = within * np.where(self.parent == NONE, 1, within[self.parent])[self.unit]
        values = values if self.weight is None else values * self.weight
        return float(values.sum() - self.fixed @ penalty.ravel()), within, overall

    def reduced_costs(self, penalty: Floats) -> tuple[float, Floats]:
        """The best worth of the corpus less `total`, and what picking each option takes off it."""
        worth, count = -self.loss - self.counts @ penalty.ravel(), len(self.best)
        top = segments.maximum(worth, self.unit, count)
        if len(self.children):
            worth += np.bincount(self.parent[self.children], top[self.children], len(self))
            top = segments.maximum(worth, self.unit, count)
        value = top[self.parent == NONE].sum() - self.fixed @ penalty.ravel()
        return float(value), top[self.unit] - worth

    def taking_part(self, choice: Ints) -> Bools:
        part = np.ones(len(choice), dtype=bool)
        parents = self.parent[self.children]
        part[self.children] = choice[self.unit[parents]] == parents
        return part

    def with_options(self, choice: Ints, options: Ints) -> Ints:
        choice = choice.copy()
        choice[self.unit[options]] = options
        return choice

    def tally(self, choice: Ints) -> tuple[Floats, float]:
        """The cell counts of a choice, and how much less than `total` it scores."""
        weights = np.zeros(len(self))
        weights[choice[self.taking_part(choice)]] = 1
        return self.cells(weights), float(weights @ self.loss)

    def picks(self, choice: Ints) -> list[tuple[Array, ...]]:
        """A choice as each shard's `assemble` takes it."""
        picked = choice[self.taking_part(choice)]
        return [(self.item[self.unit[options]], tags) for options, tags in self.by_shard(picked)]

    def by_shard(self, options: Ints) -> list[tuple[Ints, Array]]:
        """For each shard, those of these rising options that are its own, and their tags."""
        ends = np.cumsum([len(tags) for tags in self.tags])
        shards = zip(np.split(options, np.searchsorted(options, ends[:-1])), self.tags, ends, strict=True)
        return [(mine, tags[mine - (end - len(tags))]) for mine, tags, end in shards]


def alternatives(options: Options, relevant: Bools, penalty: Floats) -> tuple[Ints, Floats]:
    """The item and the reduced cost of each option that a pool would hold beside its unit's best."""
    unit, paid = segments.segment_of(options.starts), penalty[options.label, options.group]
    paid = paid if options.amount is None else paid * options.amount
    worth = _with_children(options, options.score - np.bincount(options.option, paid, len(unit)))
    cost = segments.maximum(worth, unit, len(options.best))[unit] - worth
    keep = _of_use(options, options.option[relevant[options.label]], unit, cost)
    keep[options.best] = False
    return options.item[unit[keep]], cost[keep]


def _with_children(options: Options, values: Floats) -> Floats:
    """Each option's value, with those of its children's best."""
    child = options.parent != NONE
    if not child.any():
        return values
    return values + np.bincount(options.parent[child], values[options.best[child]], len(values))


def _of_use(options: Options, counted: Ints, unit: Ints, loss: Floats) -> Bools:
    """The `counted` options and the parents. Of a unit's others, which no row can see, only the best."""
    keep = np.zeros(len(unit), dtype=bool)
    keep[counted] = keep[options.parent[options.parent != NONE]] = True
    unseen = np.flatnonzero(~keep)
    keep[unseen[segments.first_maximum(-loss[unseen], unit[unseen], len(options.best))]] = True
    return keep


class Sampler:
    """A generator, and a random number for each cell that goes with its names and not with its position.

    Whoever draws for options or moves lines them up by `signature` first, so that swapping two columns of a
    file does not change who gets which decision.
    """

    def __init__(self, scope: Scope, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        labels, groups = (np.argsort(np.argsort(names)) for names in (scope.labels, scope.groups))
        columns = np.arange(scope.columns.width)
        columns[: len(groups)] = groups
        self._salt = self.rng.random((len(labels), len(columns)))[np.ix_(labels, columns)].ravel()

    def signature(self, counts: sparse.csr_array) -> Floats:
        """A number in [0, 1) for each row, the same for the same counts."""
        return np.asarray(np.round(counts @ self._salt, 6) % 1)
