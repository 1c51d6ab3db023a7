"""Three replicas of `rba serve` on one PostgreSQL state, while replicas are killed and the database crashes.

    python -m scripts.studies.replicas [--faults 50] [--clients 32]

Each client sends a few new items, and repeats the request on any replica until it is answered. Half of the
faults are a SIGKILL of a replica, and half an immediate stop of the server, which then has to recover. At the
end a retrained rule takes over, and every id is sent again. The exit status is 1 if any promise is broken.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from rba.serving.state import open_store
from scripts.tools.postgres import Postgres
from scripts.tools.replicas import Connection, Replica, income_items, income_rule

PAUSE = 0.3
"""The most seconds that a client waits between requests. It leaves a small machine time for restarts."""


class Clients:
    """`answers` has the first answer that each id got."""

    def __init__(self, replicas: list[Replica]) -> None:
        self.replicas, self.items, self.stop = replicas, income_items(), False
        self.sent: list[bytes] = []
        self.answers: dict[int, str] = {}
        self.seen = Counter[str]()

    async def send(self, items: list[bytes]) -> None:
        while True:
            with suppress(OSError, EOFError), Connection(random.choice(self.replicas).port) as connection:
                status, body = await connection.post("/decide", b'{"items":[%s]}' % b",".join(items))
                assert status in (200, 503), body
                if status == 200:
                    break
            self.seen["failed requests"] += 1
            await asyncio.sleep(PAUSE * random.random())
        for each in json.loads(body)["decisions"]:
            self.seen["stored before their answer came"] += (
                each["repeated"] and each["id"] not in self.answers
            )
            self.seen["answered as new twice"] += not each["repeated"] and each["id"] in self.answers
            self.seen["changed answers"] += (
                self.answers.setdefault(each["id"], each["label"]) != each["label"]
            )

    async def client(self, burst: asyncio.Event) -> None:
        while not self.stop:
            items = list(itertools.islice(self.items, random.randint(1, 5)))
            self.sent += items
            await self.send(items)
            with suppress(TimeoutError):
                await asyncio.wait_for(burst.wait(), PAUSE * random.random())


async def trial(server: Postgres, clients: Clients, count: int, faults: int, retrained: Path) -> None:
    burst = asyncio.Event()
    running = asyncio.gather(*(clients.client(burst) for _ in range(count)))
    for fault in range(faults):
        # Every client is in mid-request when the fault strikes.
        burst.set()
        await asyncio.sleep(0.1 + 0.1 * random.random())
        replica = random.choice(clients.replicas)
        await asyncio.to_thread(server.crash if fault % 2 else replica.kill)
        burst.clear()
        await asyncio.to_thread(server.start if fault % 2 else replica.start)
    for replica in clients.replicas:
        replica.words = [str(retrained), *replica.words[1:], "--new-rule"]
        await asyncio.to_thread(replica.kill)
        await asyncio.to_thread(replica.start)
    clients.stop = True
    await running
    for start in range(0, len(clients.sent), 1000):
        await clients.send(clients.sent[start : start + 1000])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--clients", type=int, default=32)
    given, rule = parser.parse_args(), income_rule()
    with ExitStack() as stack:
        folder, server = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            stack.enter_context(Postgres()),
        )
        rule.save(folder / "rule.json")
        replace(rule, offsets=rule.offsets / 2).save(folder / "retrained.json")
        clients = Clients(
            [stack.enter_context(Replica(folder / "rule.json", server.url())) for _ in range(3)]
        )
        asyncio.run(trial(server, clients, given.clients, given.faults, folder / "retrained.json"))
        audit = json.loads(clients.replicas[0].get("/audit"))
        with closing(open_store(server.url())) as store, store.transaction(writes=False):
            records = list(store.after(0))
    stored = {int(str(record.id)): record.output[0][1][0] for record in records}
    rates = [
        [each.output[0][1] == ("yes",) for each in records if each.output[0][0] == sex] for sex in rule.groups
    ]
    low, high = sorted(sum(each) / len(each) for each in rates)
    print(
        f"Answered {len(clients.answers):,}, stored {len(records):,}, counted {audit['items']:,}.",
        dict(clients.seen),
    )
    print(
        f"By rule: {dict(Counter(record.rule for record in records))}. Marked outside: "
        f"{sum(each.outside for each in records)}."
    )
    print(f"Impact ratio, recounted from the records: {low / high:.4f}")
    once = stored == clients.answers and len(records) == len(stored) == audit["items"]
    steady = not clients.seen["changed answers"] and not clients.seen["answered as new twice"]
    raise SystemExit(not (once and steady and audit["passed"] and low >= 0.8 * high))


if __name__ == "__main__":
    main()
