"""One pass over all options, which yields the pool at some prices."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import partial

from rba.arrays import Bools, Floats
from rba.solve.dice import Dice
from rba.solve.moves import worth_keeping
from rba.solve.parts import Parts
from rba.solve.pool import Pool
from rba.structures.base import Structure


def scan(
    parts: Parts, relevant: Bools, penalty: Floats, width: float, thin: tuple[int, float, Dice] | None = None
) -> Pool:
    """The options within `width` of their item's best, with their counts of the `relevant` labels.

    With `thin` = (ways, tied, dice), each shard keeps only the options within `tied`, and that many ways into
    and out of each cell.
    """
    return Pool.joined(parts.map(partial(_scan, relevant=relevant, penalty=penalty, width=width, thin=thin)))


def _scan(
    structure: Structure, relevant: Bools, penalty: Floats, width: float, thin: tuple[int, float, Dice] | None
) -> Pool:
    pool = Pool.of(structure.near(penalty[:, : len(structure.groups)], width), relevant, penalty.shape[1])
    if thin is None:
        return pool
    ways, tied, dice = thin
    # A copy, as a worker would get.
    keep = worth_keeping(pool, pool.best, penalty, ways, copy.deepcopy(dice))
    keep |= pool.reduced_costs(penalty)[1] <= tied
    return replace(pool.subset(keep), complete=False)
