"""Behind the HTTP service: the items of a request, and a stream or a fixed rule to decide them."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np

from rba.auditing import Audit
from rba.constraints.families import NEED_TRUTH
from rba.core.errors import InputError
from rba.core.names import listing, lookup, quoted, split_intersection
from rba.core.words import plural
from rba.inputs import kinds
from rba.rule import Rule
from rba.rule.rule import yes_label
from rba.serving.choosers import Chooser
from rba.serving.ledger import Plan
from rba.serving.log import LiveLog, Log
from rba.serving.records import PeriodTotals, Record, Rows
from rba.serving.state import Location, ReusedId, open_store, require_rule
from rba.serving.stream import Stream, rule_for
from rba.serving.summary import audit_of, label_of

MOST_ITEMS = 10_000
"""In one request."""

TIMEOUT = 10.0
"""Seconds that a request waits for the state before it gets a 503."""

Value: TypeAlias = str | int | float | bool | None
Values: TypeAlias = Annotated[list[Value], msgspec.Meta(min_length=1)]
Id: TypeAlias = str | int | float


class Item(msgspec.Struct):
    """One person or case."""

    scores: Annotated[
        float | dict[str, float] | list[float],
        msgspec.Meta(
            description="A number for a yes or no; else an object by label, or a list in the rule's order."
        ),
    ]
    id: Annotated[
        Id | None, msgspec.Meta(description="Required with a state, and by a rule that splits ties.")
    ] = None
    group: Annotated[
        Value | Values | dict[str, Value] | msgspec.UnsetType,
        msgspec.Meta(description="Required. An object for several group columns, and null for no group."),
    ] = msgspec.UNSET
    within: Annotated[
        Value | Values | dict[str, Value] | msgspec.UnsetType,
        msgspec.Meta(description="The stratum, for a rule with strata. An object for several columns."),
    ] = msgspec.UNSET
    membership: Annotated[
        dict[str, float] | None, msgspec.Meta(description="For a blind rule, each group's probability.")
    ] = None


class DecideRequest(msgspec.Struct):
    """They are decided in order, and all are counted or none."""

    items: Annotated[list[Item], msgspec.Meta(max_length=MOST_ITEMS)]


class Decision(msgspec.Struct):
    """`outside`: a limit did not hold after it. `repeated`: the id came before, and was not counted again.
    `forced`: it was changed to keep a limit. `unknown`: it has a name that the rule lacks.
    """

    id: Id | None
    label: str | list[str] | None
    outside: bool = False
    repeated: bool = False
    forced: bool = False
    unknown: bool = False


class DecideResponse(msgspec.Struct):
    """One for each item, in order."""

    decisions: list[Decision]


class StreamDecider(Stream):
    """A stream. The health check and the monitor each have a connection, so that neither waits for it."""

    def __init__(
        self, rule: Rule | Location | None, state: Location, *, period: str | None = None, **options: Any
    ) -> None:
        rule = rule_for(rule, state)
        rule.require_decisions("rba serve")
        super().__init__(rule, state, timeout=TIMEOUT, **options)
        # A state that cannot be written fails the start, and not the first request.
        with self._state.transaction():
            if period is not None:
                self.start_period(period)
        self._probe, self._reader = (open_store(state, patience=TIMEOUT) for _ in range(2))
        self._log, self._reading = LiveLog(self.rule, self._reader.name, Plan(self.rule)), threading.Lock()

    def decide_requests(self, requests: Sequence[list[Item]]) -> list[list[Decision] | InputError]:
        """Decide several requests in one commit. A bad one gets its refusal, and the others go on."""
        # Reading the requests as one batch costs little more than reading one. Only a bad one splits it.
        try:
            chooser = self._chooser(requests)
        except InputError:
            with self._state.transaction():
                return list(map(self._alone, requests))
        with self._state.transaction():
            try:
                decisions = iter(self._decisions(chain(*requests), *self._state.decide(chooser)))
            except ReusedId:
                return list(map(self._alone, requests))
        return [list(islice(decisions, len(items))) for items in requests]

    def log(self) -> Log:
        with self._reading:
            self._log.read(self._reader)
            return self._log.log()

    def check(self) -> None:
        """Raise `StoreError` unless it could decide now."""
        with self._probe.transaction(writes=False):
            require_rule(self._probe, self._state.fingerprint)

    def close(self) -> None:
        self._probe.close()
        self._reader.close()
        super().close()

    def _chooser(self, requests: Sequence[list[Item]]) -> Chooser[Any]:
        items = list(chain(*requests))
        _require_ids(items, "so that a retry counts once")
        arguments, start = arguments_of(items, self.rule, self._passing), 0
        for size in map(len, requests):
            self.rule.refuse_probabilities(arguments["scores"][start : start + size].reshape(size, -1))
            start += size
        [chooser] = self._choosers(**arguments, score_kind=self.rule.score_kind)
        return chooser

    def _alone(self, items: list[Item]) -> list[Decision] | InputError:
        """Inside a transaction, which a refusal leaves as it was. The store's own errors pass through."""
        try:
            return self._decisions(items, *self._state.decide(self._chooser([items])))
        except InputError as refusal:
            return refusal

    def _decisions(self, items: Iterable[Item], records: list[Record], again: list[bool]) -> list[Decision]:
        return [
            Decision(
                item.id, label_of(self.rule, each.output), each.outside, repeated, each.forced, each.unknown
            )
            for item, each, repeated in zip(items, records, again, strict=True)
        ]


class FixedDecider:
    """The fixed rule. It keeps no record of anybody, only this process's counts since it started."""

    def __init__(self, rule: Rule, *, allow_unmet: bool = False) -> None:
        rule.require_met(allow_unmet)
        rule.require_decisions("rba serve")
        self.rule, self._totals, self._log = rule, PeriodTotals(), LiveLog(rule, "the service")
        self._lock = threading.Lock()

    def decide_requests(self, requests: Sequence[list[Item]]) -> list[list[Decision] | InputError]:
        return list(map(self._decide, requests))

    def audit(self, period: str | None = None) -> Audit:
        if period is not None:
            raise InputError("the fixed rule has no periods: serve it with --state")
        if name := self.rule.constraints.any_of(NEED_TRUTH):
            raise InputError(
                f"{name} is measured on true labels, which the service never sees: use rba audit --rule"
            )
        with self._lock:
            totals = copy.deepcopy(self._totals)
        return audit_of(self.rule, totals)

    def log(self) -> Log:
        with self._lock:
            return self._log.log()

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _decide(self, items: list[Item]) -> list[Decision] | InputError:
        rule, now = self.rule, time.time()
        try:
            if rule.temperature:
                # Its draw would come from the row's number, which is 0 in every request of one item.
                _require_ids(items, "since this rule splits ties by a hash of it")
            decided = rule.apply(**arguments_of(items, rule, passing=False), allow_unmet=True)
        except InputError as refusal:
            return refusal
        pairs = zip(decided.groups, decided.labels, strict=True)
        outputs: list[Rows] = [
            ((group, labels if rule.multi_label else (labels,)),) for group, labels in pairs
        ]
        with self._lock:
            for rows in outputs:
                self._totals.add(rows, rows)
                self._log.add(rows, now)
        return [Decision(item.id, label_of(rule, rows)) for item, rows in zip(items, outputs, strict=True)]


Decider: TypeAlias = StreamDecider | FixedDecider
"""Any thread may call one. `StoreError` says that it cannot answer now."""


def arguments_of(items: list[Item], rule: Rule, passing: bool) -> dict[str, Any]:
    """The items of a request as the arguments of `Rule.apply` and `Stream.decide`."""
    labels = rule.labels
    if passing and rule.positive is None and isinstance(first := items[0].scores, dict):
        labels += tuple(name for name, at in zip(first, lookup(first, labels), strict=True) if at < 0)
    rows = [_scores(number, item.scores, rule, labels) for number, item in enumerate(items)]
    arguments: dict[str, Any] = {"scores": np.array(rows)}
    if labels != rule.labels:
        arguments["labels"] = labels
    if any(item.id is not None for item in items):
        arguments["id"] = np.array(_field(items, "id", None), dtype=object)
    if rule.blind:
        shares = enumerate(_field(items, "membership", None))
        arguments["membership"] = [_by_name(n, each, rule.groups, "membership") for n, each in shares]
    else:
        arguments["group"] = _groups(_field(items, "group", msgspec.UNSET), rule)
    if any(item.within is not msgspec.UNSET for item in items):
        strata = enumerate(_field(items, "within", msgspec.UNSET))
        arguments["within"] = [_in_order(number, each, rule.within, "within") for number, each in strata]
    return arguments


def _require_ids(items: list[Item], why: str) -> None:
    for number, item in enumerate(items):
        if item.id in (None, ""):
            raise InputError(f"item {number} has no id: give each one, {why}")


def _groups(given: list[Any], rule: Rule) -> list[Any]:
    """Each item's group: a value, or a tuple with one for each of the rule's group columns."""
    attributes = tuple(rule.reference.attributes if rule.reference else ())
    columns = attributes[: -len(rule.within) or None] or rule.group_columns or ("group",)
    for number, group in enumerate(given):
        given[number] = group = _in_order(number, group, columns, "group")
        if group is not None and len(columns) > 1 and len(_values(group)) < len(columns):
            raise InputError(
                f'the "group" of item {number} must be an object with its {listing(columns)}, or a list of '
                "those in that order"
            )
    return given


def _in_order(number: int, given: Any, columns: tuple[str, ...], field: str) -> Any:
    """An object by column becomes a tuple."""
    return tuple(_by_name(number, given, columns, field)) if isinstance(given, dict) else given


def _values(group: Any) -> tuple[Any, ...]:
    return group if isinstance(group, tuple) else split_intersection(str(group))


def _field(items: list[Item], name: str, absent: object) -> list[Any]:
    values = [getattr(item, name) for item in items]
    if absent in values:
        raise InputError(f'item {values.index(absent)} has no "{name}", which this rule needs of every item')
    return [tuple(value) if isinstance(value, list) else value for value in values]


def _scores(
    number: int, given: float | dict[str, float] | list[float], rule: Rule, labels: tuple[str, ...]
) -> Any:
    """One item's scores as the rule's were: a number for its positive label, or else one for each label."""
    yes = None if rule.multi_label else rule.positive or (rule.requirements or {}).get("positive")
    chances = rule.score_kind in (kinds.PROBABILITY, kinds.DECISION)
    if yes and isinstance(given, dict) and lookup(given, [yes]).tolist() == [0]:
        [given] = given.values()
    if isinstance(given, float):
        if rule.positive is not None:
            return given
        if yes is None or (yes := yes_label(rule)) is None:
            raise InputError(
                f"item {number} has one score: give an object with one for each of {listing(labels)}"
            )
        return [given if label == yes else 1 - given if chances else 0.0 for label in labels]
    row = _by_name(number, given, labels, "scores") if isinstance(given, dict) else given
    if len(row) != len(labels):
        raise InputError(
            f"item {number} has {plural(len(row), 'score')}: give one for each of {listing(labels)}"
        )
    if rule.positive is None:
        return row
    at = labels.index(rule.positive)
    if chances and not kinds.sums_to_one(np.array([row])).all():
        raise InputError(
            f"the probabilities of item {number} do not sum to 1: give that of {quoted(yes)} alone"
        )
    return row[at] if chances else row[at] - row[1 - at]


def _by_name(number: int, given: dict[str, Any], names: tuple[str, ...], field: str) -> list[Any]:
    if len(given) == len(names):
        if all(name in given for name in names):
            return [given[name] for name in names]
        places = lookup(given, names).tolist()
        if sorted(places) == list(range(len(names))):
            return [value for _, value in sorted(zip(places, given.values(), strict=True))]
    raise InputError(f'the "{field}" of item {number} has {listing(given)}: give exactly {listing(names)}')
