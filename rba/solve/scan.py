"""One pass over all options, which yields the pool at some prices."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rba.arrays import Bools, Floats
from rba.solve.moves import thinned
from rba.solve.parts import Parts
from rba.solve.pool import Pool
from rba.structures.base import Structure


def scan(parts: Parts, penalty: Floats, width: float, ways: tuple[Bools, int] | None = None) -> Pool:
    """The options within `width` of their item's best.

    With `ways` = (cells, quota), each shard keeps only its cheapest ways into and out of those cells.
    """
    return Pool.joined(parts.map(partial(_scan, penalty=penalty, width=width, ways=ways)))


def _scan(structure: Structure, penalty: Floats, width: float, ways: tuple[Bools, int] | None) -> Pool:
    options = structure.near(penalty[:, : len(structure.groups)], width)
    pool = Pool.of(options, (len(penalty), penalty.shape[1]))
    if ways is None:
        return pool
    return replace(thinned(pool, penalty, *ways, np.random.default_rng(0)), complete=False)
