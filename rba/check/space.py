"""The checker's own view of the outputs that a run of items allows, read from a structure's raw arrays.

An output is worth its score less the `penalty` on what it adds to the totals, for each unit of its weight.
The totals are `[L, width]`, and a cell is `label * width + column`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from rba.core.arrays import Array, Bools, Floats, Ints

Among: TypeAlias = Literal["all", "true", "false"]

UNKNOWN = -2
"""The code of a label or group that an answer names and the scores do not have. -1 is none at all."""


@dataclass(frozen=True)
class Sheet:
    """A column for each group. With `truth`, the same again for the items that truly have the label, and for
    those that do not. With `ungrouped`, the last column is for the items without a group.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]
    truth: bool
    ungrouped: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels), len(self.groups) * (3 if self.truth else 1) + self.ungrouped

    def columns(self, among: Among = "all") -> range:
        first = ("all", "true", "false").index(among) * len(self.groups)
        return range(first, first + len(self.groups))

    @property
    def everyone(self) -> list[int]:
        """The columns that hold each item once."""
        return [*self.columns(), *[self.shape[1] - 1] * self.ungrouped]


@dataclass(frozen=True, eq=False)
class Ledger:
    """Each label of item i adds `weight[i]` to the column of the output's group.

    With a `membership[N, G + 1]`, that is spread over the groups and "no group" instead, and `true[N, L]` and
    `false[N, L]` are the parts of it that also go to those columns.
    """

    sheet: Sheet
    weight: Floats
    membership: Floats | None = None
    true: Floats | None = None
    false: Floats | None = None

    def __getitem__(self, items: slice) -> Ledger:
        arrays = (None if each is None else each[items] for each in (self.membership, self.true, self.false))
        return Ledger(self.sheet, self.weight[items], *arrays)

    @property
    def whole(self) -> bool:
        """Whether totals can only be whole numbers."""
        arrays = (each for each in (self.weight, self.membership, self.true, self.false) if each is not None)
        return all(bool((each == np.rint(each)).all()) for each in arrays)

    def counts(self, group: Ints) -> Bools:
        """Whether outputs with these groups (-1 for none) add anything."""
        return (group >= 0) | self.sheet.ungrouped | (self.membership is not None)

    def prices(self, penalty: Floats, group: Ints) -> Floats:
        """What each label costs for a unit of weight, `[N, C, L]`, in outputs that have `group[N, C]`."""
        groups = len(self.sheet.groups)
        nobody = penalty[:, -1] if self.sheet.ungrouped else np.zeros(len(penalty))
        by_group = np.vstack([penalty[:, :groups].T, nobody])
        if self.membership is None:
            return by_group[group]
        prices = self.membership @ by_group
        for among, part in self._parts():
            prices += part * (self.membership[:, :-1] @ penalty[:, self.sheet.columns(among)].T)
        return prices[:, None, :]

    def entries(self, item: Ints, label: Ints, group: Ints) -> tuple[Ints, Ints, Floats]:
        """What giving `label[k]` to `item[k]` as `group[k]` adds, as (k, cell, amount)."""
        width = self.sheet.shape[1]
        if self.membership is None:
            k = np.flatnonzero(self.counts(group))
            return k, label[k].astype(np.int64) * width + group[k] % width, self.weight[item[k]]
        member = self.membership[item] * self.weight[item, None]
        blocks = [member[:, :-1] * part[item, label, None] for _, part in self._parts()]
        added = np.hstack([member[:, :-1], *blocks, member[:, -1:]])[:, :width]
        k, column = np.nonzero(added)
        return k, label[k].astype(np.int64) * width + column, added[k, column]

    def totals(self, item: Ints, label: Ints, group: Ints) -> Floats:
        _, cell, amount = self.entries(item, label, group)
        return self.summed(cell, amount)

    def summed(self, cell: Ints, amount: Floats) -> Floats:
        labels, width = self.sheet.shape
        return np.bincount(cell, amount, labels * width).astype(np.float64).reshape(labels, width)

    def weighted(self, values: Floats) -> Floats:
        """`values[N, ...]` times each item's weight. What is forbidden stays so at a weight of 0."""
        weight = self.weight.reshape(-1, *[1] * (values.ndim - 1))
        return np.multiply(values, weight, out=values.astype(np.float64), where=np.isfinite(values))

    def _parts(self) -> list[tuple[Among, Floats]]:
        return [] if self.true is None or self.false is None else [("true", self.true), ("false", self.false)]


@dataclass(frozen=True, eq=False)
class Picks:
    """An output for each item: its `score[N]`; and `item[e]` adds `amount[e]` to `cell[e]`."""

    score: Floats
    item: Ints
    cell: Ints
    amount: Floats


@dataclass(frozen=True, eq=False)
class Claim:
    """An answer's rows in the structure's codes: `row[k]` has `label[k]`, and row r has `group[r]`."""

    row: Ints
    label: Ints
    group: Ints
    choice: Ints | None = None

    def cut(self, start: int, stop: int) -> Claim:
        a, b = np.searchsorted(self.row, [start, stop])
        choice = None if self.choice is None else self.choice[start:stop]
        return Claim(self.row[a:b] - start, self.label[a:b], self.group[start:stop], choice)

    def only_label(self) -> Ints:
        """Each row's label; `UNKNOWN` where it has none, or several."""
        label = np.full(len(self.group), UNKNOWN)
        label[self.row] = self.label
        return np.where(np.bincount(self.row, minlength=len(label)) == 1, label, UNKNOWN)


@dataclass(frozen=True, eq=False)
class Fragment:
    """Outputs as 0/1 variables x with `lower <= rows @ x <= upper`.

    They lose `cost @ x` and count `counts @ x`; no cost is negative. `forced` variables are always 1.
    """

    cost: Floats
    counts: sparse.csc_array
    rows: sparse.csc_array
    lower: Floats
    upper: Floats
    forced: Bools


class Space(ABC):
    """`rows` is the number of rows in an answer, and `known` their groups where those are given.

    Scores are an item's own. Regrets, costs and counts are multiplied by its weight in the `ledger`.
    """

    rows: int
    known: Ints | None
    ledger: Ledger

    @property
    def owner(self) -> Ints:
        """Each row's item."""
        return np.arange(self.rows)

    def fixed_groups(self) -> Ints | None:
        """Each row's group, if no output can change it."""
        return self.known

    def _picked(self, score: Floats, item: Ints, label: Ints, group: Ints) -> Picks:
        k, cell, amount = self.ledger.entries(item, label, group)
        return Picks(score, item[k], cell, amount)

    def _counted(
        self, variable: Ints, variables: int, item: Ints, label: Ints, group: Ints
    ) -> sparse.csc_array:
        """The totals that each variable adds, where `variable[k]` gives `label[k]` to `item[k]`."""
        k, cell, amount = self.ledger.entries(item, label, group)
        labels, width = self.ledger.sheet.shape
        return sparse.csc_array((amount, (cell, variable[k])), shape=(labels * width, variables))

    @abstractmethod
    def best(self, penalty: Floats) -> Picks:
        """Each item's output of the greatest worth. A tie goes to the first."""

    @abstractmethod
    def blind(self) -> Space:
        """The same outputs, all with the score 0."""

    @abstractmethod
    def score(self, claim: Claim) -> Floats:
        """Each item's score in an answer; -inf for an output that the item does not allow."""

    @abstractmethod
    def regrets(self, penalty: Floats) -> Floats:
        """The reduced cost of each variable: the least worth that its item gives up by using it."""

    @abstractmethod
    def near(self, penalty: Floats, width: float) -> Fragment:
        """Variables that can express every output worth within `width` of its item's best."""


def allowed(scores: Floats) -> Floats:
    """0 for every finite score."""
    return np.where(np.isfinite(scores), 0.0, -np.inf)


def within(regret: Floats, width: float) -> Bools:
    return (regret <= width) & np.isfinite(regret)


def groups_of(columns: int, groups: int, known: Ints | None) -> Ints:
    """The group that each column of the scores stands for, `[N or 1, C]`. A spare last column is no group."""
    return (
        np.where(np.arange(columns) < groups, np.arange(columns), -1)[None]
        if known is None
        else known[:, None]
    )


def incidence(row: Ints, column: Ints, shape: tuple[int, int], value: Array | int = 1) -> sparse.csc_array:
    data = np.broadcast_to(value, len(row)).astype(np.int64)
    return sparse.csc_array((data, (row, column)), shape=shape)


def pick_one(item: Ints, cost: Floats, counts: sparse.csc_array, items: int) -> Fragment:
    """Each item picks one of its variables."""
    rows = incidence(item, np.arange(len(item)), (items, len(item)))
    return Fragment(cost, counts, rows, np.ones(items), np.ones(items), np.bincount(item)[item] == 1)
