"""The database behind a state: one interface and one set of queries, for SQLite and PostgreSQL."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import msgspec

from rba.core.errors import InputError
from rba.core.names import listing, quoted
from rba.serving.records import Record, Review, Rows, Snapshot

FORMAT_VERSION = 2

PATIENCE = 600.0
"""Seconds to wait for another process that is deciding."""

PAGE = 5000
"""Records read by one query."""

TABLES = {
    "head": "version INT NOT NULL, revision BIGINT NOT NULL, last BIGINT NOT NULL, counted BIGINT NOT NULL",
    "rules": "number {key}, fingerprint TEXT NOT NULL, text TEXT",
    "periods": "number {key}, name TEXT NOT NULL UNIQUE, counted BIGINT NOT NULL, counts TEXT NOT NULL",
    "decisions": """number {key}, id TEXT, time FLOAT NOT NULL, period TEXT NOT NULL, output TEXT NOT NULL,
        score FLOAT NOT NULL, choice INTEGER, own TEXT, outside INTEGER NOT NULL, unknown INTEGER NOT NULL,
        forced INTEGER NOT NULL, rule INTEGER NOT NULL, inputs {bytes}, cutoff FLOAT, review TEXT""",
}

_encode = msgspec.json.Encoder().encode
_rows, _review = msgspec.json.Decoder(Rows).decode, msgspec.json.Decoder(Review).decode


class StoreError(InputError):
    """The state cannot be reached or used now. The same call may succeed later, or on another replica."""


class NoState(StoreError):
    """No stream has been started there."""


class Head(NamedTuple):
    """Where a state stands.

    `last` is the number of the latest decision, and `counted` that of the latest in a snapshot. `revision`
    rises with every change other than a new decision, after which each process loads the snapshot again.
    """

    revision: int
    last: int
    counted: int


class StoredRule(NamedTuple):
    """A rule that has served a state. A state of version 1 did not keep its `text`."""

    number: int
    fingerprint: str
    text: str | None


class Store(ABC):
    """One process's way to a state. Threads take turns, and each side of a fork gets its own connection.

    In the queries `{t}` stands for the prefix of the tables' names, and `?` for a bound value.
    """

    name: str
    """For messages and reports. It has no folder and no password."""

    error: type[Exception]
    words: ClassVar[dict[str, str]]
    """This database's words for `t`, `key`, `bytes`, `?`, and `among`, the test of a list of ids."""

    def __init__(self) -> None:
        self._db: Any = None
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._depth, self._closed = 0, False
        self.connections = 0
        """How often it has connected. In between, the database may have been replaced or restored."""
        with _FORK:
            _STORES.add(self)

    @contextmanager
    def transaction(
        self, *, writes: bool, committed: Callable[[bool], None] | None = None
    ) -> Iterator[Head | None]:
        """All or nothing, and with `writes` alone. One inside another is part of it, and yields no head.

        `committed` is called with `writes` after the commit, before another thread has its turn.
        """
        if self._pid != os.getpid():
            self._adopt()
        with self._lock:
            if self._closed:
                raise InputError(f"{self.name} has been closed: open the stream again")
            self._depth += 1
            try:
                if self._depth > 1:
                    yield None
                    return
                try:
                    version, *head = self._begin(writes)
                    self.require_known(version)
                    yield Head(*head)
                    self._commit(writes)
                    if committed:
                        committed(writes)
                except BaseException:
                    self._abandon()
                    raise
            except (self.error, msgspec.DecodeError) as error:
                raise self._failure(error) from None
            finally:
                self._depth -= 1

    def disconnect(self) -> None:
        """Let go of the database until the next transaction."""
        if self._pid == os.getpid():
            with self._lock:
                if self._db is not None and not self._depth:
                    self._drop()

    def close(self) -> None:
        self.disconnect()
        self._closed = True

    def save_head(self, head: Head) -> None:
        self.run("UPDATE {t}head SET revision = ?, last = ?, counted = ?", head)

    def rules(self) -> list[StoredRule]:
        """All that have served, the current one last."""
        return [StoredRule(*row) for row in self.run("SELECT * FROM {t}rules ORDER BY number")]

    def current_rule(self) -> StoredRule:
        found = self.run("SELECT * FROM {t}rules ORDER BY number DESC LIMIT 1").fetchone()
        if found is None:
            raise NoState(f"{self.name} is empty: name a stream's state")
        return StoredRule(*found)

    def save_rule(self, rule: StoredRule) -> None:
        self.run(
            "INSERT INTO {t}rules VALUES (?, ?, ?) ON CONFLICT (number) DO UPDATE SET text = excluded.text",
            rule,
        )

    def periods(self) -> list[str]:
        """Their names, the current one last."""
        return [name for (name,) in self.run("SELECT name FROM {t}periods ORDER BY number")]

    def snapshot(self, period: str) -> Snapshot:
        if period not in (periods := self.periods()):
            raise InputError(f"{self.name} has no period {quoted(period)}: choose from {listing(periods)}")
        found = self.run("SELECT counted, counts FROM {t}periods WHERE name = ?", [period]).fetchone()
        return Snapshot.from_json(period, *found)

    def save_snapshot(self, snapshot: Snapshot) -> None:
        self.run(
            "INSERT INTO {t}periods VALUES ((SELECT coalesce(max(number), 0) + 1 FROM {t}periods), ?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET counted = excluded.counted, counts = excluded.counts",
            (snapshot.period, snapshot.counted, snapshot.to_json()),
        )

    def after(self, number: int) -> Iterator[Record]:
        """The records from the one after this number on, in order."""
        query = "SELECT * FROM {t}decisions WHERE number > ? ORDER BY number LIMIT ?"
        while True:
            page = self.run(query, (number, PAGE)).fetchall()
            yield from map(_record, page)
            if len(page) < PAGE:
                return
            number = page[-1][0]

    def find(self, ids: list[str]) -> dict[str, Record]:
        """The records of those ids that have one."""
        rows = self.run("SELECT * FROM {t}decisions WHERE id {among}", [self._list(ids)]) if ids else ()
        return {row[1]: _record(row) for row in rows}

    def append(self, records: Iterable[Record]) -> int:
        """Store records, and give their number."""
        rows, count = map(_row, records), 0
        while page := list(islice(rows, PAGE)):
            self._insert(page)
            count += len(page)
        return count

    def delete(self, first: int, last: int) -> None:
        self.run("DELETE FROM {t}decisions WHERE number BETWEEN ? AND ?", (first, last))

    def delete_before(self, time: float) -> int:
        return int(self.run("DELETE FROM {t}decisions WHERE time < ?", [time]).rowcount)

    def run(self, query: str, values: Sequence[Any] = ()) -> Any:
        return self._db.execute(self._worded(query), values)

    @classmethod
    @cache
    def _worded(cls, query: str) -> str:
        return query.format_map(cls.words).replace("?", cls.words["?"])

    def create(self, table: str) -> None:
        self.run(f"CREATE TABLE {{t}}{table} ({TABLES[table]})")

    def create_all(self) -> None:
        for table in TABLES:
            self.create(table)
        self.run("CREATE UNIQUE INDEX {t}ids ON {t}decisions (id) WHERE id IS NOT NULL")
        self.run("INSERT INTO {t}head VALUES (?, 0, 0, 0)", [FORMAT_VERSION])

    def require_known(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
                "upgrade rba-fairness"
            )

    @abstractmethod
    def scrub(self) -> None:
        """Outside a transaction: take what was deleted out of the database's files."""

    @abstractmethod
    def _begin(self, writes: bool) -> Sequence[int]:
        """Connect if need be, begin, and give the row of `head`. Only one that `writes` makes a new state."""

    @abstractmethod
    def _commit(self, writes: bool) -> None: ...

    @abstractmethod
    def _insert(self, rows: list[tuple[Any, ...]]) -> None: ...

    @abstractmethod
    def _list(self, ids: list[str]) -> Any:
        """Ids as the value that `among` takes."""

    @abstractmethod
    def _failure(self, error: Exception) -> InputError: ...

    def _abandon(self) -> None:
        """End a failed transaction. Closing rolls it back, however the connection stands."""
        if self._db is not None and self._pid == os.getpid():
            self._drop()

    def _drop(self) -> None:
        db, self._db = self._db, None
        db.close()

    def _adopt(self) -> None:
        """In a child: a connection that crossed the fork is the parent's, and is never used or closed."""
        if self._db is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))
        self._db, self._depth, self._lock, self._pid = None, 0, threading.RLock(), os.getpid()


# SQLite keeps its locks by process, in tables that a fork copies. So a child that inherits a connection is
# not safe even on a new one, and every store finishes its call and disconnects before a fork.
_STORES: weakref.WeakSet[Store] = weakref.WeakSet()
_FORK = threading.RLock()
_paused: list[Store] = []


def _pause() -> None:
    _FORK.acquire()
    for store in [store for store in _STORES if store._pid == os.getpid()]:
        store._lock.acquire()
        _paused.append(store)
        store.disconnect()


def _resume() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _FORK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)


def _row(record: Record) -> tuple[Any, ...]:
    own = None if record.own == record.output else _encode(record.own).decode()
    middle = _encode(record.output).decode(), record.score, record.choice, own, *map(int, record[8:11])
    return *record[:4], *middle, *record[11:14], record.review and _encode(record.review).decode()


def _record(row: Sequence[Any]) -> Record:
    output, own, review = _rows(row[4]), row[7], row[14]
    middle = output, row[5], row[6], output if own is None else _rows(own), *map(bool, row[8:11])
    return Record._make((*row[:4], *middle, *row[11:14], review and _review(review)))
