"""A state in a SQLite file, or in memory."""

from __future__ import annotations

import os
import sqlite3
import stat
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from rba.core.errors import InputError
from rba.files.output import sync
from rba.serving.store import FORMAT_VERSION, NoState, Store, StoreError

APPLICATION = int.from_bytes(b"RBAs")
"""SQLite's `application_id`. Its `user_version` is the format's."""

PRIVATE = 0o600

GLANCE_MS = 3

COPIED = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
"""Reads a file that was copied with its log, and keeps the log's index in memory."""

LOG_BYTES = 4 << 20
"""The size of the write-ahead log at which it is moved into the file."""

# What version 2 added, as queries on version 1. A reader sees them as views, and a writer stores them.
_NEW_COLUMNS = {
    "forced INTEGER NOT NULL": "0",
    "rule INTEGER NOT NULL": "1",
    "inputs BLOB": "NULL",
    "cutoff FLOAT": "NULL",
    "review TEXT": "NULL",
}
_NEW_TABLES = {
    "head": f"""SELECT {FORMAT_VERSION}, 0, (SELECT coalesce(max(number), 0) FROM main.decisions), counted
        FROM periods ORDER BY number DESC LIMIT 1""",
    "rules": "SELECT 1 AS number, fingerprint, NULL FROM rule",
}


class SQLiteStore(Store):
    """A file that the processes of one machine share, or with no `path` a database in memory."""

    error = sqlite3.Error
    words: ClassVar = {
        "t": "",
        "key": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "?": "?",
        "among": "IN (SELECT value FROM json_each(?))",
    }

    def __init__(self, path: Path | None, *, fsync: bool, patience: float) -> None:
        super().__init__()
        self.name = "the state in memory" if path is None else path.name or str(path)
        if path is not None and (path.is_dir() or not path.parent.is_dir()):
            cause = "is a folder" if path.is_dir() else "is in a folder that does not exist"
            raise InputError(f"{path} {cause}: name the stream's state file")
        self._path, self._fsync, self._patience = path and path.resolve(), fsync, patience
        self._log = f"{self._path}-wal"
        self._for_one_read = False

    def disconnect(self) -> None:
        if self._path is not None:
            super().disconnect()

    def scrub(self) -> None:
        # The log still holds the pages as they were. This kind of checkpoint takes the writers' lock itself,
        # and a reader that outlasts the wait leaves the pages to be overwritten as the log is reused.
        with self._lock, suppress(sqlite3.Error):
            if self._path is not None and self._db is not None:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _begin(self, writes: bool) -> Sequence[int]:
        if self._db is None:
            self._connect(writes)
        if writes and self._path is not None:
            self._take_turn()
        else:
            self._db.execute("BEGIN")
        return self._db.execute("SELECT * FROM head").fetchone()

    def _take_turn(self) -> None:
        """SQLite's own wait looks ever more rarely, so a busy process would starve the others."""
        deadline = time.monotonic() + self._patience
        self._db.execute(f"PRAGMA busy_timeout = {GLANCE_MS}")
        try:
            _when_free(self._db, "BEGIN IMMEDIATE", deadline)
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {round(1000 * self._patience)}")

    def _commit(self, writes: bool) -> None:
        self._db.commit()
        if self._for_one_read:
            self._drop()
        elif writes and self._path is not None:
            # The decisions are safe in the log, so a checkpoint that fails must not fail the call.
            with suppress(sqlite3.Error, OSError):
                if os.stat(self._log).st_size > LOG_BYTES:  # noqa: PTH116
                    self._checkpoint()

    def _checkpoint(self) -> None:
        """Before 3.51.3, SQLite can lose a commit that resets the log during another's checkpoint. So
        checkpoints are ours to start, and a second connection keeps all writers out meanwhile.
        """
        with closing(self._open("mode=rw")) as guard:
            guard.execute("BEGIN IMMEDIATE")
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _insert(self, rows: list[tuple[Any, ...]]) -> None:
        self._db.executemany(f"INSERT INTO decisions VALUES (?{', ?' * (len(rows[0]) - 1)})", rows)

    def _list(self, ids: list[str]) -> str:
        return msgspec.json.encode(ids).decode()

    def _failure(self, error: Exception) -> InputError:
        if isinstance(error, sqlite3.OperationalError):
            return StoreError(
                f"{self.name}: {error}. Nothing of this call was stored: mend that and try again"
            )
        return StoreError(
            f"{self.name} is damaged, or is no stream's state ({error}): restore it, or name a new file"
        )

    def _abandon(self) -> None:
        if self._path is not None:
            super()._abandon()
        elif self._db is not None:
            self._db.rollback()

    def _adopt(self) -> None:
        if self._path is None:
            raise InputError("a stream in memory cannot be shared between processes: give it a state file")
        if self._db is not None:
            raise InputError(
                f"this process was forked from inside a call on {self.name}, and SQLite's locks do not "
                "survive that: start it with the spawn method, or fork outside the call"
            )
        super()._adopt()

    def _connect(self, writes: bool) -> None:
        path = self._path
        if path is not None and not path.exists():
            if not writes:
                raise NoState(f"{self.name} does not exist: name a stream's state")
            _create_file(path)
        writable = path is None or _is_writable(path)
        if writes and not writable:
            raise StoreError(f"{self.name} is read-only, so it can be audited but not changed: use a copy")
        self._db = self._open("mode=rw" if writable else self._reading_mode())
        self.connections += 1
        version = self._version()
        self._for_one_read = not writable or (version == 1 and not writes)
        if version == FORMAT_VERSION:
            return
        if writes:
            self._make_current()
        elif version == 0:
            if path is None:
                self._drop()
            raise NoState(f"{self.name} is empty: name a stream's state")
        else:
            views = {"decisions": f"SELECT *, {', '.join(_NEW_COLUMNS.values())} FROM main.decisions"}
            for name, query in (views | _NEW_TABLES).items():
                self._db.execute(f"CREATE TEMP VIEW {name} AS {query}")

    def _reading_mode(self) -> str:
        """For a state beside which SQLite may make no side files. Without both, no writer has it open."""
        log, index = (Path(f"{self._path}-{suffix}").exists() for suffix in ("wal", "shm"))
        return "immutable=1" if not log else "mode=ro" if index else COPIED

    def _open(self, mode: str) -> sqlite3.Connection:
        where = ":memory:" if self._path is None else f"{self._path.as_uri()}?{mode}"
        db = sqlite3.connect(where, self._patience, isolation_level=None, check_same_thread=False, uri=True)
        settings = {
            "locking_mode": "EXCLUSIVE" if mode == COPIED else "NORMAL",
            "synchronous": "FULL" if self._fsync else "NORMAL",
            "fullfsync": int(self._fsync),  # On macOS a plain fsync stops at the drive's cache.
            "wal_autocheckpoint": 0,
            "journal_size_limit": LOG_BYTES,
            "secure_delete": 1,
        }
        try:
            for name, value in settings.items():
                db.execute(f"PRAGMA {name} = {value}")
        except BaseException:
            db.close()
            raise
        return db

    def _version(self) -> int:
        """The format's, or 0 for an empty database."""
        query = (
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        application, version, tables = self._db.execute(query).fetchone()
        if tables and application != APPLICATION:
            raise InputError(f"{self.name} is no stream's state: name one, or a new file")
        self.require_known(version)
        return int(version) if tables else 0

    def _make_current(self) -> None:
        """Start a state in an empty database, or migrate one of version 1."""
        db = self._db
        for suffix in ("", "-wal", "-shm") if self._path is not None else ():
            # A file that another user owns keeps the mode that they gave it.
            with suppress(FileNotFoundError, PermissionError):
                Path(f"{self._path}{suffix}").chmod(PRIVATE)
        # Of two processes that switch to a write-ahead log at once, SQLite fails one without waiting.
        _when_free(db, "PRAGMA journal_mode = WAL", time.monotonic() + self._patience)
        db.execute("BEGIN IMMEDIATE")
        # Another process may have been first.
        if (version := self._version()) == 0:
            self.create_all()
        elif version == 1:
            for column, value in _NEW_COLUMNS.items():
                db.execute(f"ALTER TABLE decisions ADD COLUMN {column} DEFAULT {value}")
            for name, query in _NEW_TABLES.items():
                self.create(name)
                db.execute(f"INSERT INTO {name} {query}")
            db.execute("DROP TABLE rule")
        db.execute(f"PRAGMA application_id = {APPLICATION}")
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        db.commit()


def _create_file(path: Path) -> None:
    """Make the file private from the start. SQLite gives its side files the same mode."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, PRIVATE))
    sync(path.parent)


def _is_writable(path: Path) -> bool:
    marked = path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return bool(marked) and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _when_free(db: sqlite3.Connection, statement: str, deadline: float) -> None:
    while True:
        try:
            db.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
