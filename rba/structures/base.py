"""What the solver asks of an output structure.

An item gets one output, which has a score and adds to the counts `c[label, group]`. Under a `penalty[L, G]`
an output is worth `score - sum(penalty * counts)`. Everything here sums over items, so shards add up.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rba.arrays import Array, Floats, Ints
from rba.decisions import Decisions
from rba.metrics.counts import Counts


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
    `probabilities` are the marginals in the shape of the structure's scores.
    """

    value: float
    counts: Counts
    probabilities: Floats


@dataclass(frozen=True, eq=False)
class Options:
    """Part of the items' outputs, as units that each pick one option.

    Unit u belongs to `item[u]` and has the options `starts[u]` to `starts[u + 1]`. An item is one unit, or
    several where its parts are independent. A unit with a `parent[u]` other than -1 takes part only when that
    option is picked; parents have no parent. Option o adds `score[o]`, and is known to its structure as
    `tag[o]`. Entry e adds 1 to the cell `group * L + label` named by `cell[e]` when `option[e]` is picked.
    """

    item: Ints
    starts: Ints
    parent: Ints
    score: Floats
    tag: Array
    option: Ints
    cell: Ints


class Structure(ABC):
    """The outputs that a model allows for each item, and their scores."""

    labels: tuple[str, ...]
    groups: tuple[str, ...]

    exact = True
    """Whether `decode` finds the best output. Bounds and proofs need that."""

    enumerates = True
    """Whether `near` lists all that it is asked for. If not, the solver collects what it has seen."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of items."""

    @property
    @abstractmethod
    def group_known(self) -> bool:
        """Whether groups are given, and so are no part of the prediction."""

    @abstractmethod
    def decode(self, penalty: Floats | None = None) -> Output:
        """Each item's best output. A tie goes to the first option."""

    @abstractmethod
    def smooth(self, penalty: Floats | None = None, temperature: float = 1.0) -> Smoothed:
        """`decode` with a log-sum-exp in place of the maximum."""

    @abstractmethod
    def near(self, penalty: Floats, width: float) -> Options:
        """The options worth within `width` of their unit's best, which is always among them."""

    @abstractmethod
    def assemble(self, item: Ints, tag: Array) -> Output:
        """The output made of one picked option of each unit that takes part."""

    def _penalty(self, penalty: Floats | None) -> Floats:
        shape = (len(self.labels), len(self.groups))
        if penalty is None:
            return np.zeros(shape)
        if np.shape(penalty) != shape:
            raise ValueError(f"the penalty has shape {np.shape(penalty)}, not labels x groups {shape}")
        return np.asarray(penalty, dtype=np.float64)
