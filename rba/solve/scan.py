"""One pass over all options, which yields the pool at some prices."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rba.arrays import Bools, Floats
from rba.solve.moves import worth_keeping
from rba.solve.parts import Parts
from rba.solve.pool import Pool
from rba.structures.base import Structure


def scan(
    parts: Parts, relevant: Bools, penalty: Floats, width: float, thin: tuple[int, float] | None = None
) -> Pool:
    """The options within `width` of their item's best, with their counts of the `relevant` labels.

    With `thin` = (ways, tied), each shard keeps only the options within `tied`, and that many ways into and
    out of each cell.
    """
    return Pool.joined(parts.map(partial(_scan, relevant=relevant, penalty=penalty, width=width, thin=thin)))


def _scan(
    structure: Structure, relevant: Bools, penalty: Floats, width: float, thin: tuple[int, float] | None
) -> Pool:
    pool = Pool.of(structure.near(penalty[:, : len(structure.groups)], width), relevant, penalty.shape[1])
    if thin is None:
        return pool
    ways, tied = thin
    keep = worth_keeping(pool, pool.best, penalty, ways, np.random.default_rng(0))
    keep |= pool.reduced_costs(penalty)[1] <= tied
    return replace(pool.subset(keep), complete=False)
