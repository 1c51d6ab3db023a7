"""The layout of the totals on which every requirement is measured."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rba.constraints.families import Among
from rba.core.arrays import Array


@dataclass(frozen=True)
class Columns:
    """Totals are `[labels, width]`: how many items get each label, in a column for each group.

    With `ungrouped`, a column for the items without a group follows. With `truth`, two more blocks follow,
    each with a column for each group: the items that truly have the label, and those known not to.
    """

    groups: int
    ungrouped: bool = False
    truth: bool = False

    @property
    def width(self) -> int:
        return self.groups * (3 if self.truth else 1) + self.ungrouped

    def block(self, among: Among) -> slice:
        first = {"all": 0, "true": 1, "false": 2}[among] * self.groups + (self.ungrouped and among != "all")
        return slice(first, first + self.groups)

    @property
    def everyone(self) -> slice:
        """The columns that hold each item once."""
        return slice(0, self.groups + self.ungrouped)

    def joined(self, selected: Array, true: Array | None = None, false: Array | None = None) -> Array:
        """Totals from their blocks. `selected` is `[labels, groups + 1]`, and ends with "no group"."""
        blocks = [selected[:, self.everyone]]
        if self.truth:
            assert true is not None and false is not None
            blocks += [true, false]
        return np.hstack(blocks)
