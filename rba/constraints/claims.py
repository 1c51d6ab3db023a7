"""Requirements as claims on proportions in a population, of which some items are a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rba.constraints.band import UPPER, Band
from rba.constraints.constraint_set import ConstraintSet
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
        """Each label and group's sample, `[..., L, V]`. Totals of another `scope` are matched by name."""
        own = self.requirement
        grouping, columns = (scope or own.scope).groupings[own.grouping.number], own.scope.columns
        block = (scope.columns if scope else columns).block("all" if isinstance(own, Band) else own.among)
        hits = grouping.merged(totals[..., block]).astype(np.float64)
        if isinstance(own, Band):
            size = np.broadcast_to(hits.sum(axis=-1, keepdims=True), hits.shape)
        else:
            size = np.broadcast_to(grouping.merged(sizes[..., block]), hits.shape)
        if scope is not None:
            place = np.ix_(
                positions(own.scope.labels, scope.labels), positions(own.grouping.names, grouping.names)
            )
            hits, size = (np.pad(each, (0, 1))[place] for each in (hits, size))
        return Sample(
            hits if isinstance(own, Band) else np.where(own.flipped[:, None], size - hits, hits), size
        )

    def sides(self, table: Sample) -> tuple[Sample, Sample]:
        """Each claim's two samples, `[..., claims]`."""
        high, low = (
            Sample(*(each[..., self.label, group] * (group != ABSENT) for each in table))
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
            "groups": [own.grouping.names[g] for g in (self.low[k], self.high[k]) if g != ABSENT],
            "among": None if isinstance(own, Band) else own.among,
        }


def claims_of(required: ConstraintSet) -> list[Claims]:
    return [Claims.of(each) for each in required.requirements if isinstance(each, Band | RateLimit)]
