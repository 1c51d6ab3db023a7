"""Requirements as claims on proportions in a population, of which some items are a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rba.constraints.band import UPPER, Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import Among
from rba.constraints.rates import RateLimit
from rba.constraints.scope import Scope
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.counts import positions
from rba.core.json_values import Json

ABSENT = -1


class Sample(NamedTuple):
    """`hits` of `size` items."""

    hits: Floats
    size: Floats

    @property
    def proportion(self) -> Floats:
        return self.hits / np.where(self.size > 0, self.size, 1)


@dataclass(frozen=True, eq=False)
class Claims:
    """Claim k: for `label[k]`, `factor[k]` times the proportion of group `high[k]`, less that of `low[k]`, is
    at most `gap[k]`.

    A proportion is a rate, or a share. An edge of a band has one group, and the other is `ABSENT`, with a
    proportion of 0. Two groups of one claim have no item in common.
    """

    requirement: Band | RateLimit
    label: Ints
    high: Ints
    low: Ints
    factor: Floats
    gap: Floats

    @staticmethod
    def of(requirement: Band | RateLimit) -> Claims:
        if isinstance(requirement, Band):
            key, (lower, upper) = requirement.rows().key, requirement.float_edges
            label, group, above = key["label"], key["first"], key["second"] == UPPER
            gap = np.where(above, upper[label, group], -lower[label, group])
            sides = np.where(above, group, ABSENT), np.where(above, ABSENT, group)
            return Claims(requirement, label, *sides, np.ones(len(label)), gap)
        counted = requirement.counted & requirement.eligible[:, None]
        pairs = counted[:, :, None] & counted[:, None, :] & ~np.eye(counted.shape[1], dtype=bool)
        label, high, low = np.nonzero(pairs)
        factor, gap = (each * np.ones(len(label)) for each in requirement.form(requirement.limit))
        return Claims(requirement, label, high, low, factor, gap)

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, chosen: Ints | Bools | slice) -> Claims:
        return replace(
            self, **{name: each[chosen] for name, each in vars(self).items() if name != "requirement"}
        )

    def table(self, totals: Array, sizes: Array, scope: Scope | None = None) -> Sample:
        """Each label and group's sample, `[L, V]`. Totals of another `scope` are matched by name."""
        own = self.requirement
        among = own.among if isinstance(own, RateLimit) else "all"
        hits, size = (self._by_group(each, among, scope or own.scope) for each in (totals, sizes))
        if isinstance(own, Band):
            return Sample(hits, np.broadcast_to(hits.sum(axis=1, keepdims=True), hits.shape))
        return Sample(np.where(own.flipped[:, None], size - hits, hits), size)

    def _by_group(self, totals: Array, among: Among, scope: Scope) -> Floats:
        """A label, group or stratum that the `scope` lacks has no items."""
        own, table = self.requirement, totals[:, scope.columns.block(among)].astype(np.float64)
        if scope is own.scope:
            return own.grouping.merged(table)
        for grouping in scope.groupings:
            if (grouping.stratum, grouping.attribute) == (own.stratum, own.attribute):
                labels = positions(own.scope.labels, scope.labels)
                groups = positions(own.grouping.names, grouping.names)
                return np.pad(grouping.merged(table), (0, 1))[np.ix_(labels, groups)]
        return np.zeros((len(own.eligible), len(own.grouping.names)))

    def sides(self, table: Sample) -> tuple[Sample, Sample]:
        """Each claim's two samples, `[claims]`."""
        high, low = (
            Sample(*(each[self.label, group] * (group != ABSENT) for each in table))
            for group in (self.high, self.low)
        )
        return high, low

    def past(self, high: Floats, low: Floats) -> Floats:
        """By how much these proportions break each claim."""
        return self.factor * high - low - self.gap

    def figure(self, high: Floats, low: Floats) -> Floats:
        """In the unit of the requirement's limit."""
        own = self.requirement
        if isinstance(own, RateLimit):
            return np.asarray(own.figure(low, high))
        target = own.target[self.label, np.maximum(self.high, self.low)]
        if own.family.ratio:
            return low / target
        return np.where(self.high == ABSENT, target - low, high - target)

    def named(self, k: int) -> Json:
        """Where claim k applies. Of two groups, the one with the lower rate comes first."""
        own = self.requirement
        # Without amplification, a group that leads in the reference has no margin above it.
        capped = (
            isinstance(own, Band)
            and self.high[k] != ABSENT
            and self.gap[k] == own.target[self.label[k], self.high[k]]
        )
        return {
            "name": own.name,
            "limit": 0.0 if capped else own.limit,
            "label": own.scope.labels[self.label[k]],
            "attribute": own.attribute,
            "stratum": own.stratum,
            "groups": [own.grouping.names[g] for g in (self.low[k], self.high[k]) if g != ABSENT],
            "among": None if isinstance(own, Band) else own.among,
        }


def claims_of(required: ConstraintSet) -> list[Claims]:
    return [Claims.of(each) for each in required.requirements if isinstance(each, Band | RateLimit)]
