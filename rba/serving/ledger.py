"""A rule's requirements laid out for a stream, and the ledger of one period under them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property

import numpy as np

from rba.constraints.band import Band
from rba.constraints.constraint_set import ConstraintSet
from rba.constraints.families import NEED_TRUTH, RATES
from rba.constraints.rates import RateLimit
from rba.constraints.scope import Scope
from rba.core.arrays import Floats
from rba.core.counts import Counts, positions
from rba.core.errors import InputError
from rba.core.names import intersect, split_intersection
from rba.core.reference import Reference, exact
from rba.inputs import kinds
from rba.rule import Rule
from rba.rule.rule import yes_label
from rba.serving.limits import BandLimit, Limit, RatesLimit
from rba.serving.records import Learned, PeriodTotals, Rows

BARRED = 1e6
"""A harm above that of all limits together. The model's own output is never barred."""

NEAR_CERTAIN = math.log(99)
"""The log-odds of a decision that the stream does not overrule by default. Points have no such odds."""


def why_unservable(rule: Rule) -> str | None:
    """Why a stream cannot serve this rule, and the way out. None if it can."""
    constraints, way_out = rule.constraints, "use the rule without a state"
    if name := constraints.any_of(NEED_TRUTH):
        return f"a stream cannot keep {name}, because it never sees the true labels: {way_out}"
    if rule.continuous:
        return f"a stream decides labels, and this rule is for continuous scores: {way_out}"
    if constraints.total:
        return (
            f"a stream cannot keep --total, because it does not know how many items will come: {way_out}, "
            "or calibrate without it"
        )
    if rule.blind:
        return f"a stream counts each item's group, which a --blind rule may not see: {way_out}"
    if rule.mode != "decision":
        return f"a stream counts decisions, and this rule was fitted with --mode distribution: {way_out}"
    return None


Place = tuple[str, int]
"""The key of a requirement that holds a group, and the group's place among the sets that it compares."""


class Plan:
    """What a stream needs of its rule, worked out once.

    Attributes:
        watched: The labels that no requirement covers, whose growth is limited. `kept` are those covered.
        rated: The name of a requirement on rates, if there is one.
        yes: Of a yes or no, the label that the score is for. `shift` is the log-odds of its threshold.
    """

    def __init__(self, rule: Rule) -> None:
        if reason := why_unservable(rule):
            raise InputError(reason)
        assert rule.reference is not None
        self.rule, self.reference, self.constraints = rule, rule.reference, rule.constraints
        self.place = {label: i for i, label in enumerate(rule.labels)}
        required = self._required(self.reference, rule.groups)
        self.watched = {rule.labels[i] for i in np.flatnonzero(required.guards[1].eligible)}
        self.kept = [rule.labels[i] for i in np.flatnonzero(required.eligible)]
        self.rated = self.constraints.any_of(RATES)
        # A custom decoder shows no scale, and the offsets are in the same unit.
        self.scale = float(rule.scale or np.abs(rule.offsets).max() or 1)
        self.yes = yes_label(rule)
        self.shift = float(kinds.threshold_logits(rule.thresholds, [self.yes or ""])[0])
        self.default_cap = math.inf if rule.score_kind == kinds.POINTS else NEAR_CERTAIN
        self._requirements: dict[str, Band | RateLimit] = {}
        self._strata: dict[tuple[str, ...], ConstraintSet] = {} if self.constraints.within else {(): required}
        self._places: dict[str, list[Place]] = {}

    def places(self, group: str) -> list[Place] | None:
        """Where a group is held. None if the rule does not know it."""
        if group not in self._places:
            within = len(self.constraints.within)
            stratum = split_intersection(group)[-within:] if within else ()
            if len(stratum) != within:
                return None
            required = self._strata.get(stratum) or self._in_stratum(stratum)
            if (found := required.scope.places(group)) is None:
                return None
            self._strata[stratum] = required
            values, places = dict(found), []
            for number, each in enumerate(required.requirements):
                if (
                    isinstance(each, Band | RateLimit)
                    and each.grouping.number in values
                    and each.eligible.any()
                ):
                    key = intersect([*stratum, str(number)])
                    self._requirements[key] = each
                    places.append((key, values[each.grouping.number]))
            self._places[group] = places
        return self._places[group]

    def ledger(self, totals: PeriodTotals, learned: Learned) -> PeriodLedger:
        return PeriodLedger(self, totals, learned)

    def lacks(self, rows: Rows) -> list[str]:
        """The groups and labels of these rows that the rule does not know."""
        groups = [group for group, _ in rows if group is not None and self.places(group) is None]
        return groups + [label for _, labels in rows for label in labels if label not in self.place]

    def limit(self, key: str) -> Limit:
        """A requirement with nothing counted yet, which starts from its part of the rule's offsets."""
        requirement, rule = self._requirements[key], self.rule
        grouping, groups = requirement.grouping, requirement.scope.groups
        penalty = rule.penalty(rule.labels, groups)
        if len(rule.labels) == 2 and not rule.multi_label:
            # Only the difference between two labels counts, and the rule may hold it in either.
            penalty = (penalty - penalty[::-1]) / requirement.eligible.sum()
        members = grouping.merged(np.ones((1, len(groups))))
        start = grouping.merged(penalty) / members / len(self.constraints.limits)
        if isinstance(requirement, RateLimit):
            return RatesLimit(requirement, start, self.scale)
        cornered = rule.group_known and not rule.multi_label
        return BandLimit(
            requirement, start, self.scale, self.constraints.max_growth if cornered else math.inf
        )

    def _required(self, reference: Reference, groups: tuple[str, ...]) -> ConstraintSet:
        # Any group may grow large enough to be checked.
        sizes = np.full((len(self.rule.labels), len(groups)), self.constraints.min_group + 1)
        return ConstraintSet(Scope(reference, self.constraints, self.rule.labels, groups, sizes, 0 * sizes))

    def _in_stratum(self, stratum: tuple[str, ...]) -> ConstraintSet:
        """The requirements on every group in one stratum, so that a stratum or a group that is new is held
        like the others. Items without a stratum are held nowhere.
        """
        if not all(stratum):
            return self._required(self.reference, self.rule.groups)
        cells = tuple(intersect((*group, *stratum)) for group in self._plain_groups)
        reference, at = self.reference, positions(cells, self.reference.groups).tolist()
        shares = []
        for row in reference.shares:
            own = [row[i] if row and i >= 0 else Fraction(0) for i in at]
            shares.append(tuple(share / total for share in own) if (total := sum(own)) else None)
        if counts := reference.counts:
            # Position -1 reads the padding.
            table, items = np.pad(counts.table, ((0, 0), (0, 1))), np.append(counts.group_items, 0)
            counts = Counts(counts.labels, cells, table[:, at], items[at])
        columns = zip(reference.attributes, zip(*map(split_intersection, cells), strict=True), strict=True)
        return self._required(Reference(reference.labels, cells, tuple(shares), counts, dict(columns)), cells)

    @cached_property
    def _plain_groups(self) -> list[tuple[str, ...]]:
        columns = list(self.reference.attributes.values())[: -len(self.constraints.within)]
        return sorted(set(zip(*columns, strict=True)))


class PeriodLedger:
    """A period's counts and learned prices, and what they make of each possible next output.

    The next decision depends on these alone, and they depend only on the outputs so far. So any process that
    reads the same records comes to the same ledger, bit for bit.
    """

    def __init__(self, plan: Plan, totals: PeriodTotals, learned: Learned) -> None:
        self.plan, self.totals = plan, totals
        self._limits: dict[str, Limit] = {}
        self._learned = learned
        self._changed: set[str] = set()
        self._broken: set[str] = set()
        self._nothing: Floats = np.zeros(len(plan.place))
        growth = plan.constraints.max_growth
        self._growth = exact(float(growth)) if math.isfinite(growth) else 0
        self._full: dict[str | None, set[str]] = defaultdict(set)
        for group, rows in totals.rows.items():
            self._count(group, rows, (), (), 0)
        for (label, group), times in totals.given.items():
            self._count(group, 0, (label,), (), times)
        for (label, group), times in totals.own.items():
            self._count(group, 0, (), (label,), times)

    @property
    def learned(self) -> Learned:
        return self._learned | {key: limit.learned for key, limit in self._limits.items()}

    def enter(self, rows: Rows, own: Rows) -> None:
        """Learn from a decision, and count it."""
        for group, labels in rows:
            for key, value in self._places(group):
                self._limit(key).learn(value, self._codes(labels))
        self.add(rows, own)

    def add(self, rows: Rows, own: Rows, times: int = 1) -> None:
        """Count a decision, or with `times=-1` take it back."""
        self.totals.add(rows, own, times)
        if len(rows) == len(own) == 1 and rows[0][0] == own[0][0]:
            self._count(rows[0][0], times, rows[0][1], own[0][1], times)
            return
        for group, labels in rows:
            self._count(group, times, labels, (), times)
        for group, labels in own:
            self._count(group, 0, (), labels, times)

    def terms(self, group: str | None, own: Rows) -> tuple[Floats, Floats]:
        """What each of the rule's labels costs and how much it harms, in one more row of this group."""
        cost = harm = self._nothing
        had = self._codes(label for _, labels in own for label in labels)
        for key, value in self._places(group):
            more = self._limit(key).terms(value, had)
            cost, harm = more if cost is self._nothing else (cost + more[0], harm + more[1])
        if cost is self._nothing and group is not None and self.plan.places(group) is not None:
            # No limit holds here, so the fixed rule decides.
            cost = self.plan.rule.penalty(self.plan.rule.labels, [group])[:, 0]
        if full := self._full.get(group):
            harm = harm.copy()
            for label in full.difference(*(labels for mine, labels in own if mine == group)):
                harm[self.plan.place[label]] += BARRED
        return cost, harm

    def holds(self) -> bool:
        """Whether every limit holds now."""
        while self._changed:
            key = self._changed.pop()
            (self._broken.discard if self._limits[key].holds() else self._broken.add)(key)
        return not self._broken

    def standings(self, groups: Iterable[str | None]) -> list[tuple[int, float]]:
        """Of every label under every limit that holds one of these groups."""
        limits = map(self._limit, dict.fromkeys(key for group in groups for key, _ in self._places(group)))
        return [limit.standing(label) for limit in limits for label in limit.labels]

    def overgrown(self, rows: Rows) -> bool:
        """Whether an unchecked label of these rows, which are counted, has grown past its limit."""
        cells = ((label, group) for group, labels in rows for label in labels if label in self.plan.watched)
        return any(group is not None and self._room(label, group) < 0 for label, group in cells)

    def _limit(self, key: str) -> Limit:
        # Made on first use, as a rule may have a thousand strata.
        if key not in self._limits:
            self._limits[key] = limit = self.plan.limit(key)
            limit.learned |= {label: list(row) for label, row in self._learned.get(key, {}).items()}
        return self._limits[key]

    def _places(self, group: str | None) -> list[Place]:
        return [] if group is None else self.plan.places(group) or []

    def _codes(self, labels: Iterable[str]) -> list[int]:
        place = self.plan.place
        return [place[label] for label in labels if label in place]

    def _count(
        self, group: str | None, rows: int, given: Iterable[str], own: Iterable[str], times: int
    ) -> None:
        if group is None or not (places := self._places(group)):
            return
        mine, its = self._codes(given), self._codes(own)
        for key, value in places:
            self._limit(key).add(value, rows, mine, its, times)
            self._changed.add(key)
        for label in self.plan.watched.intersection((*given, *own)):
            (self._full[group].discard if self._room(label, group) > 0 else self._full[group].add)(label)

    def _room(self, label: str, group: str) -> int:
        """How many more items of a group an unchecked label may get, by `max_growth`."""
        own, least = self.totals.own[label, group], self.plan.constraints.min_predicted
        return max(math.floor(self._growth * own), own + least, 1) - self.totals.given[label, group]
