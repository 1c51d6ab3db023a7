"""What the solver asks of an output structure.

An item gets one output, which has a score and adds to the counts `c[label, group]`. Under a `penalty[L, G]`
an output is worth `score - sum(penalty * counts)`. Outputs without a group pay nothing, unless the penalty
has one more column for them. Everything here sums over items, so shards add up.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import Counts
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError

BLOCK_VALUES = 2**17
MOST_THREADS = 8
BLOCKS_A_THREAD = 16

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Output:
    """One output for each item: `scores[N]` without the penalty, and its labels and groups.

    `choice` is what the structure calls the outputs: the chosen candidates' rows, a chain's padded tags, or
    a decoder's own objects. `item` maps the rows of `decisions` to items where they are tokens.
    """

    scores: Floats
    decisions: Decisions
    choice: Array | None = None
    item: Ints | None = None


@dataclass(frozen=True, eq=False)
class Smoothed:
    """Outputs drawn in proportion to `exp(worth / temperature)`.

    `value` is the sum of `temperature * logsumexp(worth / temperature)`, `counts` are expected counts, and
    `probabilities` are the marginals in the shape of the structure's scores. `ungrouped[L]` are the expected
    counts without a group.
    """

    value: float
    counts: Counts
    probabilities: Floats
    ungrouped: Floats


@dataclass(frozen=True, eq=False)
class Options:
    """The outputs near each item's best, as units that each pick one option.

    Unit u belongs to `item[u]` and has the options `starts[u]` to `starts[u + 1]`, of which `decode` picks
    `best[u]`. An item is one unit, or several where its parts are independent. A unit with a `parent[u]`
    other than -1 takes part only when that option is picked; parents have no parent. Option o adds
    `score[o]`, and is known to its structure as `tag[o]`. Entry e adds `amount[e]`, or 1, to
    `c[label[e], group[e]]` when `option[e]` is picked; there are entries of group -1 if the penalty had a
    column for them. `complete` says that no output within the width asked for was left out.
    """

    item: Ints
    starts: Ints
    best: Ints
    parent: Ints
    score: Floats
    tag: Array
    option: Ints
    label: Ints
    group: Ints
    complete: bool = True
    amount: Floats | None = None


class Structure(ABC):
    """The outputs that a model allows for each item, and their scores.

    This is the base of `Choice`, `MultiLabel`, `Candidates`, `Chain` and `Decoder`. Pass one of those
    wherever a function takes `scores`. A penalty is an array `[labels, groups]` that is taken off an output's
    score for each label that it has.

    Attributes:
        labels: The names of the labels.
        groups: The names of the groups.
    """

    labels: tuple[str, ...]
    groups: tuple[str, ...]

    exact = True
    """Whether `decode` finds the best output. Bounds and proofs need that."""

    enumerates = True
    """Whether `near` can look past the best output. If not, the solver collects what `decode` returns."""

    gives_sets = False
    """Whether each label is on or off by itself."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of items."""

    def __repr__(self) -> str:
        sizes = f"{len(self.labels):,} labels, {len(self.groups):,} groups"
        return f"<{type(self).__name__}: {sizes}>"

    @property
    @abstractmethod
    def group_known(self) -> bool:
        """Whether groups are given, and so are no part of the prediction."""

    @abstractmethod
    def decode(self, penalty: Floats | None = None) -> Output:
        """Each item's best output. A tie goes to the first option."""

    @abstractmethod
    def smooth(
        self, penalty: Floats | None = None, temperature: float = 1.0, weight: Floats | None = None
    ) -> Smoothed:
        """`decode` with a log-sum-exp in place of the maximum. `weight[N]` scales each item in the sums."""

    @abstractmethod
    def near(self, penalty: Floats, width: float) -> Options:
        """The outputs worth within `width` of their item's best."""

    @abstractmethod
    def assemble(self, penalty: Floats, item: Ints, tag: Array) -> Output:
        """`decode(penalty)`, but with the given options of `near(penalty, ...)` picked in their units."""

    @abstractmethod
    def take(self, items: Ints) -> Structure:
        """The same structure for some of the items, given in rising order."""

    @abstractmethod
    def spread(self) -> float:
        """No output of the whole corpus loses more score than this."""

    def item_arrays(self) -> list[Array]:
        """Arrays whose rows are all there is to each item, if its copies can be merged. Otherwise none."""
        return []

    def indifferent(self) -> Structure:
        """The same outputs, all with one score. For structures that have `item_arrays`."""
        raise NotImplementedError

    def item_groups(self) -> Ints:
        """Each item's known group, or -1."""
        raise self._not_by_label()

    def charged(self, charges: Floats) -> Structure:
        """The same outputs, with `charges[N, L]` taken off the score for each label that an item gets."""
        raise self._not_by_label()

    def by_label(self, probabilities: Floats) -> Floats:
        """From the probabilities of `smooth`, each item's probability of each label, `[N, L]`."""
        raise self._not_by_label()

    def _not_by_label(self) -> InputError:
        return InputError(
            "limits on error rates, and --blind, are for classes, label sets and candidates whose groups are "
            "not predicted: limit the selection rates instead, with known groups"
        )

    def _counted(self, penalty: Floats, group: Ints) -> Bools:
        """The entries that `near` lists."""
        return group >= (NONE if penalty.shape[1] > len(self.groups) else 0)

    def _penalty(self, penalty: Floats | None) -> Floats:
        """The penalty as `[L, G + 1]`. The last column is for "no group", and code -1 reads it."""
        shape = (len(self.labels), len(self.groups))
        padded = np.zeros((shape[0], shape[1] + 1))
        if penalty is not None:
            if np.shape(penalty) not in (shape, padded.shape):
                raise InputError(f"the penalty has shape {np.shape(penalty)}, not labels x groups {shape}")
            padded[:, : np.shape(penalty)[1]] = penalty
        return padded

    def _smoothed(self, value: float, table: Floats, group_items: Floats, probabilities: Floats) -> Smoothed:
        """From a table and item totals that both end with "no group"."""
        counts = Counts(self.labels, self.groups, table[:, :-1], group_items[:-1], float(group_items[-1]))
        return Smoothed(value, counts, probabilities, table[:, -1])


def map_blocks(work: Callable[[slice], T], rows: int, row_size: int) -> list[T]:
    """Call `work` on consecutive slices of the rows. The result does not depend on the number of threads."""
    step = max(BLOCK_VALUES // max(row_size, 1), 1)
    blocks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, MOST_THREADS, len(blocks) // BLOCKS_A_THREAD)
    if threads < 2:
        return [work(block) for block in blocks]
    batches = [blocks[i : i + BLOCKS_A_THREAD] for i in range(0, len(blocks), BLOCKS_A_THREAD)]
    with ThreadPoolExecutor(threads) as pool:
        return [result for done in pool.map(lambda batch: list(map(work, batch)), batches) for result in done]


def finite_ranges(scores: Floats) -> Floats:
    """For each row, its largest score minus its smallest that is not forbidden."""
    flat = scores.reshape(len(scores), -1)

    def work(rows: slice) -> Floats:
        block = flat[rows]
        lowest = np.where(block > -np.inf, block, np.inf).min(axis=1)
        return np.maximum(block.max(axis=1).astype(np.float64) - lowest, 0)

    return np.concatenate(map_blocks(work, *flat.shape))


def allowed(scores: Floats) -> Floats:
    """0 in place of each score that is not forbidden."""
    return np.where(scores > -np.inf, np.float32(0), np.float32(-np.inf))
