"""Evidence that a requirement is broken, which may be looked at as often as one likes.

For a true proportion p, the likelihood of a sample under a beta mixture around p, over that under p, is a
martingale, and so is the product for two groups. By Ville's inequality it ever reaches 1 / risk with at most
that risk. The proportions at which it has not are a confidence sequence, and a claim is refuted once they
include none that meets it.

A long healthy past would hide a new breach, so tests start afresh now and then. The starts share the risk,
and they and the looks fall on fixed rows: a longer log is tested as the shorter one was, and then further.

The risk is shared over every pair of groups, so any pair may be picked after seeing the data. Only the most
suspect one is tested at each look, which keeps the work linear in the groups.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import Among
from rba.constraints.options import Constraints
from rba.constraints.rates import RateLimit
from rba.constraints.scope import Scope, columns_for
from rba.core.arrays import Array, Bools, Floats, Ints
from rba.serving.log import Log

PRIOR_ITEMS = 100
"""The mixture's spread. It suits breaches that take some hundreds to some thousands of items to show."""

LOOKS_A_START = 10
"""Look j is after j squared rows, so the starts are after 0, 100, 400, 900 and so on."""

SUSPECT = 3.0
"""The pair to test is that whose intervals of this many standard errors lie furthest apart."""

VALUES_AT_ONCE = 500_000
GRID, REFINEMENTS = 9, 5
ABSENT = -1
_TINY = 1e-12


class Proportions(NamedTuple):
    """`hits` of `size` items."""

    hits: Floats
    size: Floats

    @property
    def proportion(self) -> Floats:
        return self.hits / np.maximum(self.size, 1)

    @property
    def error(self) -> Floats:
        """Roughly the standard error, which is not 0 for a proportion of 0 or 1."""
        return np.sqrt(self.hits * (1 - self.proportion) + 1) / np.maximum(self.size, 1)

    def of(self, group: Ints) -> Proportions:
        """One group's, from the last axis. That of `ABSENT` is empty."""
        picked = (np.take_along_axis(each, group[..., None], -1)[..., 0] for each in self)
        return Proportions(*(each * (group != ABSENT) for each in picked))


class Suspect(NamedTuple):
    """`factor` times the proportion of the group `high`, less that of `low`, is at most `gap`.

    An edge of a band has one group, and the other is `ABSENT`. `score` says how suspect the claim is, and is
    -inf where there is none to check.
    """

    high: Ints
    low: Ints
    factor: Floats
    gap: Floats
    score: Floats

    def at(self, index: object) -> Suspect:
        return Suspect(*(each[index] for each in self))  # type: ignore[call-overload]


class Series:
    """One requirement's proportions at each look, `[looks, labels, groups]`, for the labels it covers."""

    def __init__(self, requirement: Band | RateLimit, totals: Array, sizes: Array, enough: Bools) -> None:
        self.requirement, self.labels = requirement, np.flatnonzero(requirement.eligible)
        scope, grouping = requirement.scope, requirement.grouping

        def table(counts: Array, among: Among = "all") -> Floats:
            return grouping.merged(counts[:, :, scope.columns.block(among)])[:, self.labels].astype(
                np.float64
            )

        if isinstance(requirement, Band):
            hits = table(totals)
            self._so_far = Proportions(hits, np.broadcast_to(hits.sum(axis=2, keepdims=True), hits.shape))
            self.checked: Bools = self._so_far.size >= scope.min_predicted
            self.sequences = len(self.labels) * len(grouping.names)
        else:
            hits, size = table(totals, requirement.among), table(sizes, requirement.among)
            self._so_far = Proportions(
                np.where(requirement.flipped[self.labels, None], size - hits, hits), size
            )
            self.checked = (
                enough[:, self.labels, None] & (table(sizes) >= scope.constraints.min_group) & (size > 0)
            )
            self.sequences = len(self.labels) * math.comb(len(grouping.names), 2)

    def between(self, since: Ints | int, at: Ints) -> Proportions:
        """Of the rows from one look up to another."""
        return Proportions(*(each[at] - each[since] for each in self._so_far))

    def suspects(self, sample: Proportions, at: Ints) -> Suspect:
        """For each of some samples and each label, the claim that is nearest to being refuted."""
        own, checked = self.requirement, self.checked[at] & (sample.size > 0)
        proportion, doubt = sample.proportion, SUSPECT * sample.error
        least = np.where(checked, proportion - doubt, -np.inf)
        most = np.where(checked, proportion + doubt, np.inf)
        if isinstance(own, Band):
            lower, upper = (edges[self.labels] for edges in own.float_edges)
            above = np.where(upper < 1, least - upper, -np.inf)
            below = np.where(lower > 0, lower - most, -np.inf)
            high, low, rows = above.argmax(axis=2), below.argmax(axis=2), np.arange(len(lower))
            # With two groups the two sides tie: name the group that gained.
            over = above.max(axis=2) >= below.max(axis=2) - _TINY
            gap = np.where(over, upper[rows, high], -lower[rows, low])
            score = np.maximum(above, below).max(axis=2)
            return Suspect(
                np.where(over, high, ABSENT), np.where(over, ABSENT, low), np.ones(gap.shape), gap, score
            )
        factor, gap = map(float, own.form(own.limit))
        high = least.argmax(axis=2)
        np.put_along_axis(most, high[..., None], np.inf, axis=2)
        score = np.maximum(factor, _TINY) * least.max(axis=2) - most.min(axis=2) - gap
        return Suspect(
            high, most.argmin(axis=2), np.full(high.shape, factor), np.full(high.shape, gap), score
        )


@dataclass(frozen=True, eq=False)
class Breach:
    """One claim on a series' label, with the rows from the look `since` up to the look `at`."""

    series: Series
    label: int
    claim: Suspect
    since: int
    at: int


class Watch:
    """All that the rule's requirements claim of a log."""

    def __init__(self, log: Log, constraints: Constraints) -> None:
        groups, constraints = log.reference.groups, replace(constraints, total=())
        totals, sizes = log.tally.totals(columns_for(constraints, len(groups)))
        # As if every group were large, so that the risk is shared in one way however many rows there are.
        unlimited = np.full(totals.shape[1:], constraints.min_group + 1.0)
        scope = Scope(log.reference, constraints, log.tally.labels, groups, unlimited)
        enough = totals[..., : len(groups)].sum(axis=2) >= scope.min_predicted
        self.looks = log.looks
        self.series = [
            Series(each, totals, sizes, enough)
            for each in ConstraintSet(scope).requirements
            if isinstance(each, Band | RateLimit) and each.eligible.any()
        ]

    def breaches(self, risk: float) -> list[Breach]:
        """The first for each requirement, label and stratum, in the order in which they showed."""
        first: dict[tuple[str, int, str | None], Breach] = {}
        since, at, share = self._windows()
        risk /= max(sum(series.sequences for series in self.series), 1)
        for series in self.series:
            own, step = series.requirement, max(VALUES_AT_ONCE // series.checked[0].size, 1)
            for start in range(0, len(at), step):
                some = slice(start, start + step)
                sample = series.between(since[some], at[some])
                claim = series.suspects(sample, at[some])
                found = refuted(claim, sample.of(claim.high), sample.of(claim.low), risk * share[some, None])
                for label in np.flatnonzero(found.any(axis=0)).tolist():
                    k, key = int(found[:, label].argmax()), (own.name, int(series.labels[label]), own.stratum)
                    if key not in first or at[start + k] < first[key].at:
                        first[key] = Breach(
                            series, label, claim.at((k, label)), since[start + k], at[start + k]
                        )
        return sorted(first.values(), key=lambda breach: breach.at)

    def _windows(self) -> tuple[Ints, Ints, Floats]:
        """Each start with each look at which it is tested, by look, and the start's share of the risk.

        The shares sum to 1. The older a start, the fewer of its neighbours are kept beside it.
        """
        found = [np.empty((0, 2), np.int64)]
        for number, since in enumerate(range(0, len(self.looks) - 1, LOOKS_A_START)):
            life = 8 * (number & -number) * LOOKS_A_START or len(self.looks)
            looks = np.arange(since + 1, min(since + life, len(self.looks)))
            found.append(np.column_stack([np.full(len(looks), since), looks]))
        windows = np.vstack(found)
        starts, looks = windows[np.argsort(windows[:, 1], kind="stable")].T
        return starts, looks, 4 / ((starts / LOOKS_A_START + 4) * (starts / LOOKS_A_START + 5))


def refuted(claim: Suspect, high: Proportions, low: Proportions, risk: Floats | float) -> Bools:
    """Which samples rule out all the proportions that meet their claim."""
    found = (claim.factor * high.proportion - low.proportion > claim.gap) & (claim.score > -np.inf)
    enough = np.broadcast_to(-np.log(risk), found.shape)[found]
    high, low = (Proportions(side.hits[found], side.size[found]) for side in (high, low))
    found[found.copy()] = _least(claim.at(found), high, low, enough) >= enough
    return np.asarray(found)


def _least(claim: Suspect, high: Proportions, low: Proportions, enough: Floats) -> Floats:
    """The least log evidence on each claim's edge. The search ends early where it falls below `enough`."""
    pair = np.flatnonzero((claim.high != ABSENT) & (claim.low != ABSENT))
    least = (
        np.empty(len(enough))
        if len(pair)
        else _log_evidence(high, claim.gap) + _log_evidence(low, -claim.gap)
    )
    # Along the edge, from where the lower rate is as seen to where the higher one is, and a little beyond.
    factor, gap = claim.factor[pair], claim.gap[pair]
    start, stop = (low.proportion[pair] + gap) / factor, high.proportion[pair]
    middle, reach = (start + stop) / 2, (stop - start) * 0.75
    for _ in range(REFINEMENTS):
        if not len(pair):
            break
        factor, gap = claim.factor[pair], claim.gap[pair]
        rate = np.clip(middle + np.linspace(-1, 1, GRID)[:, None] * reach, gap / factor, 1)
        one, other = (Proportions(side.hits[pair], side.size[pair]) for side in (high, low))
        along = _log_evidence(one, rate) + _log_evidence(other, factor * rate - gap)
        least[pair], middle = along.min(axis=0), rate[along.argmin(axis=0), np.arange(len(pair))]
        left = least[pair] >= enough[pair]
        pair, middle, reach = pair[left], middle[left], reach[left] * 2 / (GRID - 1)
    return least


def _log_evidence(sample: Proportions, proportion: Floats) -> Floats:
    """Against this proportion. It is 0 for an empty sample."""
    p, hits, misses = np.clip(proportion, _TINY, 1 - _TINY), sample.hits, sample.size - sample.hits
    a, b = PRIOR_ITEMS * p, PRIOR_ITEMS * (1 - p)
    return np.asarray(betaln(a + hits, b + misses) - betaln(a, b) - hits * np.log(p) - misses * np.log1p(-p))
