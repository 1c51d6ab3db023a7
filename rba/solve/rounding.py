"""From the smoothed solution to one option for each unit."""

from __future__ import annotations

import numpy as np

from rba import segments
from rba.arrays import Floats, Ints
from rba.solve.dice import Dice
from rba.solve.pool import Pool

GOLDEN = (5**0.5 - 1) / 2


def sample(pool: Pool, penalty: Floats, temperature: float, dice: Dice) -> Ints:
    """Draw each unit's option, so that units torn between the same cells split in the right proportions.

    Such units are lined up and given evenly spread draws. Independent draws would miss by the square root of
    their number.
    """
    within = pool.smooth(penalty, temperature)[1]
    count = len(pool.best)
    kind = np.bincount(pool.unit, (within > 0.01) * dice.signature(pool.counts), count)
    starts = segments.starts_of(pool.unit, count)
    order = dice.order(pool.unit, pool.counts)
    running = np.concatenate([[0], np.cumsum(within[order])])

    def draw(apart: Ints | Floats) -> Ints:
        level = np.empty(count)
        level[np.lexsort((kind.round(8), apart))] = (dice.rng.random() + GOLDEN * np.arange(count)) % 1
        found = np.searchsorted(running, running[starts[:-1]] + level, side="right") - 1
        return order[np.clip(found, starts[:-1], starts[1:] - 1)]

    choice = draw(np.zeros(count))
    if len(pool.children):
        choice[pool.children] = draw(pool.taking_part(choice).astype(int))[pool.children]
    return choice
