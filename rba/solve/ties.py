"""Among answers of equal score, prefer the one that changes the fewest decisions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rba import segments
from rba.arrays import Ints
from rba.solve import dual, rounding
from rba.solve.dice import Dice
from rba.solve.energy import Energy
from rba.solve.lattice import Lattice
from rba.solve.pool import Pool
from rba.solve.repair import Search
from rba.solve.rows import Rows

WAYS = 12
ROUNDS = 100


def fewest_changes(
    pool: Pool, choice: Ints, rows: Rows, lattice: Lattice, dice: Dice, expired: Callable[[], bool]
) -> Ints:
    """The same problem once more: over the options that score as `choice` does, each change costs 1."""
    first = segments.first_maximum(-pool.loss, pool.unit, len(choice))
    tied = pool.loss == pool.loss[choice][pool.unit]
    # A parent's score depends on its children, so it stays.
    parents = pool.parent[pool.children]
    tied &= ~np.isin(pool.unit, pool.unit[parents])
    if not np.any(tied[first] & (first != choice) & pool.taking_part(choice)):
        return choice
    part, origin = pool.around(choice, tied)
    part = replace(part, loss=(origin != first[pool.unit[origin]]).astype(float), total=0.0)
    prices = dual.descend(
        lambda penalty, width: part,
        rows,
        np.zeros(len(rows)),
        width=4.0,
        radius=8.0,
        total=0.0,
        coldest=0.03,
        most_scans=2,
        expired=expired,
    )
    start = rounding.sample(part, prices.penalty, prices.temperature, dice)
    search = Search(part, start, Energy(lattice, rows, prices.multipliers), WAYS, dice, expired)
    search.settle(prices.temperature)
    search.anneal(1.0, ROUNDS)
    if search.outside or -search.score >= part.tally(part.best)[1]:
        return choice
    return pool.with_options(choice, origin[search.best])
