"""A rule's requirements, laid out once for a stream."""

from __future__ import annotations

import math
import statistics
from typing import Any

import numpy as np

from rba.constraints.band import LOWER, UPPER, Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import RATES
from rba.constraints.rates import RateLimit
from rba.constraints.scope import Scope
from rba.core.errors import InputError
from rba.core.names import lookup, of_known_values, split_intersection
from rba.rule import Rule
from rba.streaming.band_limit import BandLimit
from rba.streaming.limit import Limit
from rba.streaming.rate_limit import RatesLimit
from rba.streaming.servable import why_unservable


class Plan:
    """`watched` are the labels that no requirement covers, whose growth is limited. `kept` are those
    covered.
    """

    def __init__(self, rule: Rule) -> None:
        if reason := why_unservable(rule):
            raise InputError(reason)
        assert rule.reference is not None
        self.rule, self.reference, self.constraints = rule, rule.reference, rule.constraints
        self.place = {label: i for i, label in enumerate(rule.labels)}
        self.rates = self.constraints.any_of(RATES)
        # Any group may grow large enough to be checked.
        sizes = np.full((len(rule.labels), len(rule.groups)), self.constraints.min_group + 1)
        scope = Scope(self.reference, self.constraints, rule.labels, rule.groups, sizes, np.zeros_like(sizes))
        self._required = ConstraintSet(scope)
        self.watched = {rule.labels[i] for i in np.flatnonzero(self._required.guards[1].eligible)}
        self.kept = [rule.labels[i] for i in np.flatnonzero(self._required.eligible)]
        # A custom decoder shows no scale, and the batch's multipliers are in the same unit.
        multipliers = [price["multiplier"] for price in rule.prices]
        self.scale = rule.scale or statistics.median(multipliers or [1.0])
        self._values: dict[str, list[int] | None] = {}

    def limits(self) -> list[Limit]:
        """Each requirement, with nothing counted yet."""
        limits: list[Limit] = []
        cornered = self.rule.group_known and not self.rule.multi_label
        growth = self.constraints.max_growth if cornered else math.inf
        for each in self._required.requirements:
            if isinstance(each, Band):
                limits.append(BandLimit(each, self._prices(each), self.scale, growth))
            elif isinstance(each, RateLimit):
                limits.append(RatesLimit(each, self._prices(each), self.scale))
        return limits

    def values(self, group: str) -> list[int] | None:
        """A group's place in each grouping, -1 where it has no value. None if the rule does not know it."""
        if group not in self._values:
            groupings, groups = self._required.scope.groupings, self.rule.groups
            if groupings[0].attribute is None:
                self._values[group] = [groups.index(group)] if group in groups else None
            elif group in groups or of_known_values(group, groups):
                pairs = zip(split_intersection(group), groupings, strict=True)
                self._values[group] = [int(lookup([value], each.names)[0]) for value, each in pairs]
            else:
                self._values[group] = None
        return self._values[group]

    def _prices(self, requirement: Band | RateLimit) -> dict[tuple[int, int, int], float]:
        """The batch's multipliers by the label, `first` and `second` of their rows."""
        names, found = {name: i for i, name in enumerate(requirement.grouping.names)}, {}
        for price in self.rule.prices:
            if (price["row"], price["attribute"]) == (requirement.name, requirement.attribute):
                found[self._key(price, names)] = float(price["multiplier"])
        return found

    def _key(self, price: Any, names: dict[str, int]) -> tuple[int, int, int]:
        try:
            side = [] if price["side"] is None else [UPPER if price["side"] == "most" else LOWER]
            first, second = [*(names[group] for group in price["groups"]), *side]
            return self.place[price["label"]], first, second
        except (KeyError, ValueError):
            raise InputError(
                f'the rule\'s "prices" has a row for {price["label"]!r} that fits none of its requirements: '
                "correct it, or calibrate again"
            ) from None
