"""How fast `rba serve` decides, durably, and whether its memory stays flat.

    python -m scripts.benchmarks.service [--seconds 4] [--soak 1000000] [--postgres] [--folder FOLDER]

Clients on loopback each keep one connection, and send the next request as soon as the last is answered. The
items are the built-in income scores with new ids, under `impact=0.8`. The empty route is one that does not
exist, which the server answers with a 404. The clients run on the same machine, in one process.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from scripts.tools.postgres import Postgres
from scripts.tools.replicas import Connection, Replica, income_items, income_rule

CLIENTS = 32


async def load(
    port: int, path: str, body: Callable[[], bytes], clients: int, more: Callable[[], bool]
) -> list[float]:
    """The seconds that each request took."""
    times: list[float] = []

    async def client() -> None:
        with Connection(port) as connection:
            while more():
                request, start = body(), time.perf_counter()
                status, _ = await connection.post(path, request)
                times.append(time.perf_counter() - start)
                assert status == (200 if path == "/decide" else 404), status

    await asyncio.gather(*(client() for _ in range(clients)))
    return times


def measure(name: str, replica: Replica, path: str, size: int, clients: int, seconds: float) -> None:
    start, cpu = time.perf_counter(), replica.metric("process_cpu_seconds_total")
    times = asyncio.run(
        load(
            replica.port, path, lambda: body_of(size), clients, lambda: time.perf_counter() < start + seconds
        )
    )
    items, (median, slow) = len(times) * size, 1e3 * np.quantile(times, [0.5, 0.99])
    rate, cpu = items / (time.perf_counter() - start), replica.metric("process_cpu_seconds_total") - cpu
    print(
        f"| {name} | {clients} | {rate:,.0f} | {median:.1f} | {slow:.1f} | {1e3 * cpu / items:.3f} |",
        flush=True,
    )


def soak(replica: Replica, items: int) -> None:
    for tenth in range(1, 11):
        left = itertools.count(items // 1000, -1)
        asyncio.run(load(replica.port, "/decide", lambda: body_of(100), 4, lambda: next(left) > 0))  # noqa: B023
        memory = replica.metric("process_resident_memory_bytes") / 1e6
        print(f"After {items * tenth // 10:,} more decisions: {memory:.0f} MB", flush=True)


_items = income_items()


def body_of(size: int) -> bytes:
    return b'{"items":[%s]}' % b",".join(itertools.islice(_items, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument(
        "--soak", type=int, default=0, help="Then decide this many more, and show the memory."
    )
    parser.add_argument(
        "--postgres", action="store_true", help="Also on a PostgreSQL server, which it starts."
    )
    parser.add_argument("--folder", type=Path, help="Where the SQLite state goes. The disk matters.")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=given.folder)))
        income_rule().save(folder / "rule.json")
        states = {"SQLite": str(folder / "state.db")}
        if given.postgres:
            states["PostgreSQL"] = stack.enter_context(Postgres(fsync=True)).url()
        print(
            "| Requests | Clients | Items a second | Median ms | 99th percentile ms | Server CPU ms an item |"
        )
        for name, state in states.items():
            with Replica(folder / "rule.json", state) as replica:
                if name == "SQLite":
                    measure("An empty route", replica, "/nothing", 1, CLIENTS, given.seconds)
                for size, clients in ((1, 1), (1, CLIENTS), (100, 4)):
                    measure(f"{name}, {size} at a time", replica, "/decide", size, clients, given.seconds)
                if given.soak and name == "SQLite":
                    soak(replica, given.soak)


if __name__ == "__main__":
    main()
