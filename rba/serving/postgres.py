"""A state in PostgreSQL, which replicas on many machines share. It needs the extra `postgres`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rba.core.errors import InputError
from rba.serving.store import NoState, Store, StoreError

CONNECTION = {
    "application_name": "rba",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
"""So that a server that has gone is noticed within seconds. What the URL says wins."""

CREATION_LOCK = int.from_bytes(b"RBAs")


class PostgresStore(Store):
    """Four tables named `rba_...`, in the URL's database and schema. Writers take turns at one row's lock."""

    error = psycopg.Error
    words: ClassVar = {
        "t": "rba_",
        "key": "BIGINT PRIMARY KEY",
        "bytes": "BYTEA",
        "?": "%s",
        "among": "= ANY(?)",
    }

    def __init__(self, url: str, *, patience: float) -> None:
        super().__init__()
        self._settings: dict[str, Any] = CONNECTION | _parsed(url)
        self._patience = f"{round(1000 * patience)}ms"
        self.name = f"the PostgreSQL database {self._settings.get('dbname', '')}".strip()

    def scrub(self) -> None:
        with self._lock, suppress(psycopg.Error):
            if self._db is not None:
                self.run("VACUUM {t}decisions")

    def _begin(self, writes: bool) -> Sequence[int]:
        mode = "READ COMMITTED" if writes else "REPEATABLE READ READ ONLY"
        query = f"BEGIN ISOLATION LEVEL {mode}; SELECT * FROM {{t}}head {'FOR UPDATE' * writes}"
        if self._db is not None:
            try:
                return _last_row(self.run(query))
            except psycopg.Error:
                # The server may have restarted since the last call, and nothing has been done yet.
                if not self._db.broken:
                    raise
                self._drop()
        self._connect(writes)
        return _last_row(self.run(query))

    def _commit(self, writes: bool) -> None:
        try:
            self._db.execute("COMMIT")
        except psycopg.OperationalError as error:
            if not writes:
                raise
            raise StoreError(
                f"{self.name} did not confirm the commit ({self._cause(error)}): send the same ids again, "
                "and each is answered and counted once"
            ) from None

    def _insert(self, rows: list[tuple[Any, ...]]) -> None:
        with self._db.cursor().copy("COPY rba_decisions FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _list(self, ids: list[str]) -> list[str]:
        return ids

    def _failure(self, error: Exception) -> InputError:
        return StoreError(
            f"{self.name} cannot be used ({self._cause(error)}). Nothing of this call was stored: try again "
            "when that is mended"
        )

    def _cause(self, error: Exception) -> str:
        # The lines after the first may quote a row.
        return str(error).strip().partition("\n")[0]

    def _connect(self, writes: bool) -> None:
        # Without prepared statements, no plan from the time when the table was empty is kept.
        self._db = psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)
        self.connections += 1
        self.run(
            "SELECT set_config('lock_timeout', ?, false), "
            "set_config('idle_in_transaction_session_timeout', ?, false), "
            "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), "
            "false)",
            [self._patience] * 2,
        )
        if self._has_tables():
            return
        if not writes:
            raise NoState(f"{self.name} holds no stream's state: name the database that does")
        # A lock for the session, as a transaction that waited for one would not see the winner's tables.
        self.run("SELECT pg_advisory_lock(?)", [CREATION_LOCK])
        with self._db.transaction():
            if not self._has_tables():
                self.create_all()
        self.run("SELECT pg_advisory_unlock(?)", [CREATION_LOCK])

    def _has_tables(self) -> bool:
        return self.run("SELECT to_regclass('{t}head')").fetchone()[0] is not None


def _last_row(cursor: Any) -> Sequence[int]:
    cursor.nextset()
    return cursor.fetchone()


def _parsed(url: str) -> dict[str, Any]:
    """libpq's own messages would quote a part of the password where it misreads the URL."""
    if re.fullmatch(r"\w+://([^@/?]*@)?[^@]*", url):
        with suppress(psycopg.Error):
            settings = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
                return settings
    raise InputError(
        "the state's URL cannot be read: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, /, "
        "? or % in the password percent-encoded"
    )
