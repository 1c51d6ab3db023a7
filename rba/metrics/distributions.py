"""How far apart the groups' continuous scores lie, by their distributions or their means, and how surely."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from rba.core.arrays import Floats

ALPHA = 0.05
DRAWS = 400
POINTS = 400
"""The quantiles at which resampled distributions are compared."""


@dataclass(frozen=True, eq=False)
class Distribution:
    """One group's scores: `values` that never fall, and their `weights`.

    Attributes:
        size: How many equally weighted items would give as much evidence.
    """

    values: Floats
    weights: Floats
    size: float

    @cached_property
    def levels(self) -> Floats:
        """The part of the weight below each value, and at the end 1."""
        reached = np.r_[0, np.cumsum(self.weights)]
        return reached / reached[-1]

    @cached_property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @cached_property
    def variance(self) -> float:
        return float(np.average((self.values - self.mean) ** 2, weights=self.weights))

    def up_to(self, scores: Floats) -> Floats:
        """The part of the weight at or below each of these scores."""
        return self.levels[np.searchsorted(self.values, scores, side="right")]

    def quantiles(self, levels: Floats) -> Floats:
        return self.values[np.searchsorted(self.levels[1:-1], levels)]


class Gap(ABC):
    """The widest difference between any two of some groups.

    Each group has a curve, of one point or many, and the gap is the greatest range of the curves at a point.

    Attributes:
        errors: Each group's standard error, at the point where that is greatest.
        by_chance: The usual difference between two samples of one population, in standard errors.
    """

    errors: Floats
    by_chance: float

    def __init__(self, groups: Sequence[Distribution]) -> None:
        self.groups = groups
        self.sizes = np.array([group.size for group in groups])

    @property
    @abstractmethod
    def curves(self) -> Floats:
        """`[groups, points]`."""

    @staticmethod
    @abstractmethod
    def critical(comparisons: int) -> float:
        """The standard errors that any of so many differences passes by chance, in one sample of twenty."""

    @abstractmethod
    def widest(self, slack: Floats) -> tuple[float, int, int]:
        """The exact gap, once each group is forgiven its `slack`, and the two groups that make it."""

    @abstractmethod
    def _drawn(self, rng: np.random.Generator) -> Iterator[Floats]:
        """For each group, `[DRAWS, points]` curves that its population may have."""

    def resampled(self, seed: int) -> tuple[Floats, float]:
        """The gaps that the population may have, and a 95% bound on the error of the one that was found."""
        highest = lowest = above = below = np.full(1, np.nan)
        for drawn, curve in zip(self._drawn(np.random.default_rng(seed)), self.curves, strict=True):
            highest, lowest = np.fmax(highest, drawn), np.fmin(lowest, drawn)
            above, below = np.fmax(above, drawn - curve), np.fmin(below, drawn - curve)
        return (highest - lowest).max(axis=1), float(np.quantile((above - below).max(axis=1), 1 - ALPHA))


class MeanGap(Gap):
    """The highest mean minus the lowest."""

    by_chance = 1.0

    def __init__(self, groups: Sequence[Distribution]) -> None:
        super().__init__(groups)
        own = np.array([group.variance for group in groups])
        common = self.sizes @ own / max((self.sizes - 1).sum(), 1)
        # A few items say little of their own spread, so each borrows ten items' worth of the common one.
        self.errors = np.sqrt((self.sizes * own + 10 * common) / (self.sizes + 9) / self.sizes)

    @cached_property
    def curves(self) -> Floats:
        return np.array([[group.mean] for group in self.groups])

    @staticmethod
    def critical(comparisons: int) -> float:
        return NormalDist().inv_cdf(1 - ALPHA / 2 / comparisons)

    def widest(self, slack: Floats) -> tuple[float, int, int]:
        return _widest(self.curves[:, 0], slack)

    def _drawn(self, rng: np.random.Generator) -> Iterator[Floats]:
        for curve, error in zip(self.curves, self.errors, strict=True):
            yield rng.normal(curve, error, (DRAWS, 1))


class DistributionGap(Gap):
    """The Kolmogorov-Smirnov distance: the widest gap between the groups' rates under any one threshold."""

    by_chance = 1.74

    def __init__(self, groups: Sequence[Distribution]) -> None:
        super().__init__(groups)
        self.errors = 0.5 / np.sqrt(self.sizes)

    @cached_property
    def curves(self) -> Floats:
        levels = np.arange(1, POINTS) / POINTS
        scores = np.concatenate([group.quantiles(levels) for group in self.groups])
        scores = np.unique(np.r_[np.sort(scores)[:: len(self.groups)], scores.max()])
        return np.array([group.up_to(scores) for group in self.groups])

    @staticmethod
    def critical(comparisons: int) -> float:
        """By the inequality of Dvoretzky, Kiefer and Wolfowitz."""
        return float(np.sqrt(2 * np.log(2 * comparisons / ALPHA)))

    def widest(self, slack: Floats) -> tuple[float, int, int]:
        # The highest curve is the most that a value so far has reached, and the lowest is the least that a
        # later value starts from. So one sort serves any number of groups.
        pairs = list(zip(self.groups, slack, strict=True))
        values = np.concatenate([group.values for group in self.groups])
        order = np.argsort(values, kind="stable")
        reached = np.concatenate([group.levels[1:] - each for group, each in pairs])[order]
        started = np.concatenate([group.levels[:-1] + each for group, each in pairs])[order]
        gaps = np.maximum.accumulate(reached)[:-1] - np.minimum.accumulate(started[::-1])[::-1][1:]
        values = values[order]
        at = values[np.where(values[1:] > values[:-1], gaps, -np.inf).argmax()]
        return _widest(np.array([1 - group.up_to(at) for group in self.groups]), slack)

    def _drawn(self, rng: np.random.Generator) -> Iterator[Floats]:
        for curve, size in zip(self.curves, self.sizes, strict=True):
            between = size * np.diff(np.r_[0, curve, 1])
            reached = rng.standard_gamma(between, (DRAWS, len(between))).cumsum(axis=1)
            yield reached[:, :-1] / reached[:, -1:]


def _widest(figures: Floats, slack: Floats) -> tuple[float, int, int]:
    high = int((figures - slack).argmax())
    low = int(np.where(np.arange(len(figures)) == high, np.inf, figures + slack).argmin())
    return float(figures[high] - slack[high] - figures[low] - slack[low]), high, low
