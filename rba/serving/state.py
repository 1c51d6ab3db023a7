"""A stream's state: keep one process's ledger in step with the store, and change the two together."""

from __future__ import annotations

import copy
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from rba.core.errors import InputError
from rba.core.names import listing, quoted, spell
from rba.rule import Rule
from rba.serving.choosers import Chooser
from rba.serving.ledger import Plan
from rba.serving.ranking import QueryChooser, QueryPlan
from rba.serving.records import Chosen, Learned, PeriodTotals, Record, Review, Rows, Snapshot
from rba.serving.sqlite import SQLiteStore
from rba.serving.store import PATIENCE, Head, NoState, Store, StoredRule, StoreError
from rba.structures import validation

Location: TypeAlias = "str | os.PathLike[str]"
"""A SQLite file, or a `postgresql://` URL."""

AnyChooser: TypeAlias = Chooser[Any] | QueryChooser

SAVE_EVERY = 2000
"""Decisions between snapshots, which is about the most that opening a state has to count again."""


class ReusedId(InputError):
    """An id that was decided before has come with other inputs."""


class UnknownId(InputError):
    """The state has no record under an id."""


def open_store(location: Location | None, *, fsync: bool = True, patience: float = PATIENCE) -> Store:
    """The store at a location, or with None in memory. It connects at its first transaction."""
    if location in ("", "-"):
        raise InputError(f"{location!r} cannot be a state: name a SQLite file, or a postgresql:// URL")
    if location is None or not is_url(location):
        return SQLiteStore(None if location is None else Path(location), fsync=fsync, patience=patience)
    if not re.match("postgres(ql)?://", url := os.fspath(location)):
        raise InputError(
            "a state is a SQLite file, or text of the form postgresql://USER@HOST/DATABASE: write it so"
        )
    try:
        from rba.serving.postgres import PostgresStore
    except ImportError:
        raise InputError(
            'a state in PostgreSQL needs psycopg: pip install "rba-fairness[postgres]"'
        ) from None
    return PostgresStore(url, patience=patience)


def is_url(location: Location) -> bool:
    """Whether it names a server, in any common form. As a file, each replica would get a state of its own."""
    # A `Path` makes one slash of two, and a drive has a single letter.
    scheme, login = r"^[\w+:]{2,}:/", r"^\w+:[^/\\]+@"
    keywords = r"(^|[\s;])(host|server|service|dbname|password)\s*="
    return bool(re.search(f"{scheme}|{login}|{keywords}", os.fspath(location), re.IGNORECASE))


def require_rule(store: Store, fingerprint: str) -> None:
    """Inside a transaction: refuse a state whose current rule has another fingerprint."""
    if store.current_rule().fingerprint != fingerprint:
        raise _another_rule(store)


def fingerprint(rule: Rule) -> str:
    """A hash of what a stream's answers rest on. It is part of the format: later keys count only if set."""
    assert rule.reference is not None
    required = rule.constraints.to_dict()
    options = ("min_count", "min_predicted", "min_keep", "min_group", "max_growth", "no_amplification")
    values = [
        rule.labels,
        rule.groups,
        (rule.offsets + 0.0).tolist(),
        [rule.multi_label, rule.objective, dict(rule.thresholds)],
        [required[key] for key in ("require", *options, "labels", "each_group", "positive", "adverse")],
        [row and list(map(str, row)) for row in rule.reference.shares],
        [float(price["multiplier"]) for price in rule.prices],
        rule.scale,
    ]
    later = {key: required[key] for key in ("favorable", "within")}
    later |= {
        "points": rule.points,
        "lower_is_better": rule.lower_is_better,
        "edges": rule.edges,
        "top": rule.top,
    }
    values += [{key: value} for key, value in later.items() if value]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class State:
    """One process's view of a state that others may write to.

    Inside a `transaction`, the `ledger` holds the current `period` up to the decision `head.last`. With
    `new_rule`, the first transaction that writes takes the state over from another rule.
    """

    def __init__(self, plan: Plan | QueryPlan, store: Store, *, new_rule: bool = False) -> None:
        self.plan, self.store, self._new_rule = plan, store, new_rule
        self.ledger, self.period, self.head = plan.ledger(PeriodTotals(), {}), "", Head(0, 0, 0)
        self._rule: StoredRule | None = None
        self.fingerprint, self._opened = fingerprint(plan.rule), False
        self._sound_on: int | None = None
        """The store's connection on which the ledger is known to be right."""

    def open(self) -> None:
        """Refuse a state that is not this rule's, and start one if there is none."""
        try:
            with self.transaction(writes=self._new_rule):
                pass
        except NoState:
            with self.transaction():
                pass
        finally:
            # A server that loads its application and then forks must hand no connection down.
            self.store.disconnect()

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        """All or nothing. One inside another is part of it."""
        with self.store.transaction(writes=writes, committed=self._committed) as head:
            if head is None:
                yield
                return
            # After a transaction that failed, the ledger may hold decisions that the store does not.
            sound, self._sound_on = self._sound_on == self.store.connections, None
            self._catch_up(head, sound, writes)
            self._sound_on = None if writes else self.store.connections
            yield
            if writes and self.head.last - self.head.counted >= SAVE_EVERY:
                self._save()
            if self.head != head:
                self.store.save_head(self.head)

    def decide(self, chooser: AnyChooser) -> tuple[list[Record], list[bool]]:
        """Decide some items in order, and give each one's record and whether that was there before.

        `ReusedId` is raised before anything has changed.
        """
        known = self.store.find([id for id in chooser.ids if id is not None])
        self._refuse_reuse(chooser, known)
        ledger: Any = self.ledger
        records, repeated, last = [], [], self.head.last
        chooser.first = last
        for item, id in enumerate(chooser.ids):
            record = None if id is None else known.get(id)
            repeated.append(record is not None)
            if record is None:
                own, last = chooser.own(item), last + 1
                chosen = chooser.choose(item, own, ledger)
                ledger.enter(chosen.answer.rows, own.rows)
                record = self._record(last, chooser, item, own.rows, chosen, outside=not ledger.holds())
                ledger.totals.add_marks(record)
                if id is not None:
                    known[id] = record
            records.append(record)
        self.store.append(record for record, again in zip(records, repeated, strict=True) if not again)
        self.head = Head(self.head.revision, last, self.head.counted)
        return records, repeated

    def start_period(self, name: str) -> None:
        if name == self.period:
            return
        if name in self.store.periods():
            raise InputError(
                f"the period {quoted(name)} of {self.store.name} is over, and {quoted(self.period)} has "
                "begun: name that, or a new one"
            )
        self._save()
        self.period = name
        self._revise(PeriodTotals(), {})

    def totals(self, period: str | None = None) -> PeriodTotals:
        """A copy of the counts of the current period, or of an earlier one."""
        if period is None or period == self.period:
            return copy.deepcopy(self.ledger.totals)
        return self.store.snapshot(period).totals

    def record(self, id: object) -> Record:
        name = spell(validation.name_of(id))
        if "\0" in name or (found := self.store.find([name]).get(name)) is None:
            raise UnknownId(
                f"{self.store.name} has no record of the id {quoted(name)}: it was never decided, or has "
                "been erased or has expired"
            )
        return found

    def override(self, record: Record, output: Rows, reviewer: str, reason: str | None) -> Record:
        """Replace a decision, in its record and in the counts of its period."""
        revised = record._replace(
            output=output, review=Review(reviewer, reason, time.time(), record.answered)
        )
        self._recount([(record, -1), (revised, 1)], self.ledger.learned)
        self.store.delete(record.number, record.number)
        self.store.append([revised])
        return revised

    def forget(self) -> None:
        """Make the counts stand without the records, so that any of those may be deleted."""
        self._revise(self.ledger.totals, self.ledger.learned)

    def retract(self, before: Snapshot, after: Head) -> None:
        """Take back the decisions between two points, which were stored and then never answered."""
        records = (each for each in self.store.after(before.counted) if each.number <= after.last)
        learned = before.learned if self.head == after else self.ledger.learned
        self._recount(((each, -1) for each in records), learned)
        self.store.delete(before.counted + 1, after.last)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.period, self.head.last, self.ledger.totals, self.ledger.learned)

    def _committed(self, wrote: bool) -> None:
        self._sound_on, self._opened = self.store.connections, True
        self._new_rule = self._new_rule and not wrote

    def _catch_up(self, head: Head, sound: bool, writes: bool) -> None:
        """Count what other processes have decided, and take up what else they changed."""
        last, store = self.head.last, self.store
        near = head.counted - SAVE_EVERY <= last <= head.last
        if not (sound and near and head.revision == self.head.revision):
            # A state that has vanished since it was opened is never started again unasked.
            if writes and not self._opened and not store.rules():
                store.save_rule(self._stored(1))
                store.save_snapshot(Snapshot("", 0, PeriodTotals(), {}))
            self._rule = store.current_rule()
            if self._rule.fingerprint != self.fingerprint and not (self._new_rule and writes):
                raise _another_rule(store)
            self.period, last, totals, learned = store.snapshot(store.periods()[-1])
            self.ledger = self.plan.ledger(
                totals, learned if self._rule.fingerprint == self.fingerprint else {}
            )
        for record in store.after(last) if last < head.last else ():
            self.ledger.enter(record.output, record.own)
            self.ledger.totals.add_marks(record)
        self.head = head
        assert self._rule is not None
        if self._rule.fingerprint != self.fingerprint:
            self._take_over(self._rule)
        elif writes and self._rule.text is None:
            self._rule = self._stored(self._rule.number)
            store.save_rule(self._rule)

    def _take_over(self, old: StoredRule) -> None:
        totals = self.ledger.totals
        counted = tuple((group, (label,)) for (label, group), times in totals.given.items() if times)
        if not totals.unknown and (lacking := self.plan.lacks(counted)):
            raise InputError(
                f"the new rule lacks {listing(dict.fromkeys(lacking), 4)}, which {self.store.name} has "
                "counted: calibrate it with the same labels and groups, or name a new state"
            )
        self._rule = self._stored(old.number + 1)
        self.store.save_rule(self._rule)
        self._revise(totals, {})

    def _stored(self, number: int) -> StoredRule:
        # What it was fitted on is left out, since earlier releases put a path there.
        rule = self.plan.rule
        kept = {key: value for key, value in rule.fitted.items() if key != "corpus"}
        return StoredRule(number, self.fingerprint, replace(rule, fitted=kept).to_json())

    def _refuse_reuse(self, chooser: AnyChooser, known: dict[str, Record]) -> None:
        """Refuse the first id that has come before, also in this part, with other inputs."""
        assert self._rule is not None
        first: dict[str, int] = {}
        for item, id in enumerate(chooser.ids):
            if id is None:
                continue
            record = known.get(id)
            if record is None and (earlier := first.setdefault(id, item)) != item:
                own = chooser.own(earlier)
                record = self._record(0, chooser, earlier, own.rows, Chosen(own, False), outside=False)
            if record and (how := chooser.differs(item, record, rescored=record.rule != self._rule.number)):
                raise ReusedId(
                    f"the id {quoted(id)} has come before with {how}, so nothing was decided or counted: "
                    "a new application needs a new id"
                )

    def _record(
        self, number: int, chooser: AnyChooser, item: int, own: Rows, chosen: Chosen, *, outside: bool
    ) -> Record:
        assert self._rule is not None
        (answer, forced, cutoff), id = chosen, chooser.ids[item]
        unknown = chooser.foreign and bool(self.plan.lacks(answer.rows))
        inputs = None if id is None else chooser.inputs(item).tobytes()
        place = number, id, time.time(), self.period
        return Record(*place, *answer, own, outside, unknown, forced, self._rule.number, inputs, cutoff)

    def _recount(self, changes: Iterable[tuple[Record, int]], learned: Learned) -> None:
        """Add records to the counts of their periods, or with -1 take them off."""
        earlier: dict[str, Snapshot] = {}
        for record, times in changes:
            if record.period != self.period and record.period not in earlier:
                earlier[record.period] = self.store.snapshot(record.period)
            totals = earlier[record.period].totals if record.period in earlier else self.ledger.totals
            totals.add(record.output, record.own, times)
            totals.add_marks(record, times)
        for snapshot in earlier.values():
            self.store.save_snapshot(snapshot)
        self._revise(self.ledger.totals, learned)

    def _revise(self, totals: PeriodTotals, learned: Learned) -> None:
        """Go on from these counts and prices, and have every other process do the same."""
        self.ledger = self.plan.ledger(totals, learned)
        self.head = self.head._replace(revision=self.head.revision + 1)
        self._save()

    def _save(self) -> None:
        self.store.save_snapshot(self.snapshot())
        self.head = self.head._replace(counted=self.head.last)


def copy_state(source: Store, target: Store) -> int:
    """Copy a whole state into a store that holds none, and give the number of records."""
    with source.transaction(writes=False) as head, target.transaction(writes=True):
        assert head is not None
        if target.rules():
            raise InputError(
                f"{target.name} holds a state already, which is never replaced: name an empty one"
            )
        for rule in source.rules():
            target.save_rule(rule)
        for period in source.periods():
            target.save_snapshot(source.snapshot(period))
        target.save_head(head)
        return target.append(source.after(0))


def _another_rule(store: Store) -> StoreError:
    return StoreError(
        f"{store.name} is served by another rule: use that rule, or hand the state to this one "
        "with --new-rule on rba apply or rba serve (in Python, new_rule=True)"
    )
