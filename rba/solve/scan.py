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


def scan(parts: Parts, relevant: Bools, penalty: Floats, width: float, ways: int | None = None) -> Pool:
    """The options within `width` of their item's best, with their counts of the `relevant` labels.

    With `ways`, each shard keeps only that many ways into and out of each cell.
    """
    return Pool.joined(parts.map(partial(_scan, relevant=relevant, penalty=penalty, width=width, ways=ways)))


def _scan(structure: Structure, relevant: Bools, penalty: Floats, width: float, ways: int | None) -> Pool:
    pool = Pool.of(structure.near(penalty[:, : len(structure.groups)], width), relevant, penalty.shape[1])
    if ways is None:
        return pool
    keep = worth_keeping(pool, pool.best, penalty, ways, np.random.default_rng(0))
    return replace(pool.subset(keep), complete=False)
