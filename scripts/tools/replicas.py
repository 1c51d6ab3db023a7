"""Processes of `rba serve` on loopback, and a client that costs far less than they do."""

from __future__ import annotations

import asyncio
import csv
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

import rba
from rba.examples import INCOME, income


def income_rule() -> rba.Rule:
    return rba.calibrate(income(), require={"impact": 0.8}, favorable="yes").rule


def income_items() -> Iterator[bytes]:
    """The people of the test split as JSON, over and over, each time with a new id."""
    with (INCOME / "test.csv").open() as file:
        people = [(row["sex"], row["yes"]) for row in csv.DictReader(file)]
    for id, (sex, p) in enumerate(itertools.cycle(people)):
        yield f'{{"id":{id},"group":"{sex}","scores":{p}}}'.encode()


class Replica:
    """One `rba serve`. `port` is that of the process that runs now."""

    def __init__(self, rule: Path, state: str, *options: str) -> None:
        self.words = [str(rule), "--state", state, *options]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()

    def start(self) -> None:
        command = [sys.executable, "-c", "from rba.cli import main; main()", "serve", "--port", "0", "--json"]
        self._process = subprocess.Popen(
            [*command, *self.words], stdout=subprocess.PIPE, env=os.environ | {"RBA_TOKEN": ""}
        )
        assert self._process.stdout is not None
        self.port = int(json.loads(self._process.stdout.readline())["url"].rpartition(":")[2])

    def kill(self) -> None:
        self._process.kill()
        self._process.communicate()

    def get(self, path: str) -> str:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def metric(self, name: str) -> float:
        return next(
            float(line.split()[1])
            for line in self.get("/metrics").splitlines()
            if line.startswith(f"{name} ")
        )


class Connection:
    """HTTP/1.1 on one connection, which is opened by the first request."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._streams is not None:
            self._streams[1].close()

    async def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        self._streams = reader, writer = self._streams or await asyncio.open_connection(
            "127.0.0.1", self.port
        )
        writer.write(
            b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
            % (path.encode(), len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        return int(head[9:12]), await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
