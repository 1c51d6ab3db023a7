"""`shares=M`: each group's share of a label lies within M of its share in the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from rba.constraints.band import Band
from rba.constraints.options import Constraints
from rba.constraints.scope import Scope, all_groups
from rba.core.arrays import Array, Bools, Floats
from rba.core.reference import Reference, exact

_NOTHING, _ALL = Fraction(0), Fraction(1)


class Shares(Band):
    name, way_out = "shares", "widen --margin"

    @staticmethod
    def over_groups(
        reference: Reference, constraints: Constraints, labels: Sequence[str], groups: Sequence[str]
    ) -> Shares:
        """The band at the constraints' margin on plain label x group counts, whether or not it is
        required.
        """
        groups, alone = (
            all_groups(groups, reference),
            replace(constraints, require=(), total=(), each_group=False),
        )
        scope = Scope(reference, alone, tuple(labels), groups, np.zeros((len(labels), len(groups))))
        return Shares(scope, scope.groupings[0], constraints.share_margin)

    def checked(self, table: Array) -> Bools:
        return self.eligible & (table.sum(axis=1) >= self.scope.min_predicted)

    def outside(self, table: Array) -> Bools:
        return self.broken(table, self.checked(table))

    def edges(self, share: Fraction) -> tuple[Fraction, Fraction]:
        # In integers over one denominator, since arithmetic on fractions is slow.
        (part, whole), (step, per) = share.as_integer_ratio(), self._margin
        middle, width, one = part * per, step * whole, whole * per
        lower = Fraction(middle - width, one) if middle > width else _NOTHING
        if self.scope.constraints.no_amplification and part * len(self.grouping.names) > whole:
            return lower, share
        return lower, Fraction(middle + width, one) if middle + width < one else _ALL

    def figure(self, shares: Floats) -> Floats:
        return np.asarray(np.abs(shares - self.target).max(axis=1))

    @cached_property
    def _margin(self) -> tuple[int, int]:
        return exact(float(self.limit)).as_integer_ratio()
