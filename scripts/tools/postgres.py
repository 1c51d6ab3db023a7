"""A throw-away PostgreSQL server on loopback, for the tests and the studies."""

from __future__ import annotations

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

UNPRIVILEGED = "nobody"
"""Who runs the server when we are root, which PostgreSQL refuses."""


def find_programs() -> Path | None:
    """The folder of PostgreSQL's programs: on the path, or where Debian keeps them."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    versions = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in versions), key=lambda path: float(path.parent.name), default=None)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Postgres:
    """A server in a temporary folder, which runs for the length of a `with` block.

    Without `fsync` it still survives a crash of its own, though not one of the machine.
    """

    def __init__(self, *, fsync: bool = False) -> None:
        programs = find_programs()
        if programs is None:
            raise FileNotFoundError("PostgreSQL is not installed: initdb is not on the path")
        self._programs, self._fsync, self._numbers = programs, fsync, itertools.count(1)
        self.port, self.password = free_port(), secrets.token_hex(12)

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="rba-postgres-"))
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, UNPRIVILEGED)
        access = ["--username=rba", "--pwfile=password", "--auth=scram-sha-256"]
        self._run("initdb", *access, "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        # With mmap, a crash leaves nothing outside the folder.
        options += f" -c fsync={self._fsync} -c dynamic_shared_memory_type=mmap"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def crash(self) -> None:
        """Stop at once and without a checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self) -> str:
        return f"postgresql://rba:{self.password}@127.0.0.1:{self.port}/postgres"

    def new_schema(self) -> str:
        """Make an empty schema, and give a URL that leads to it. A database would be hundreds of files."""
        import psycopg

        name = f"schema{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _run(self, program: str, *words: str) -> None:
        user: dict[str, Any] = {"user": UNPRIVILEGED, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [str(self._programs / program), "--pgdata=data", *words]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **user)
        if result.returncode:
            raise RuntimeError(f"{program} failed: {result.stderr or result.stdout}")
