"""Two processes decide on one SQLite state, while they are forked and killed at random moments.

    python -m scripts.studies.crashes [--faults 100]

At a fork, a second thread forks the process whatever its first is doing. The child goes on deciding with the
stream that it inherited, and the parent closes that stream and ends. A kill is a SIGKILL, and a new process
takes the place. Each process notes an id before it decides, and the answer after. The exit status is 1 if an
answered decision is lost or changed, or if another is stored that was not in flight.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import signal
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import rba
from rba.serving import sqlite
from rba.serving.state import open_store


def work(stream: rba.Stream, folder: Path, ready: int) -> NoReturn:
    """Decide until killed, or until SIGUSR1 has made this process fork. It writes its pid to `ready`."""
    asked, forked, pid, rng = threading.Event(), threading.Event(), os.getpid(), random.Random()

    def fork() -> None:
        asked.wait()
        time.sleep(rng.random() / 500)
        if not os.fork():
            work(stream, folder, ready)
        forked.set()

    signal.signal(signal.SIGUSR1, lambda *_: asked.set())
    threading.Thread(target=fork, daemon=True).start()
    with (folder / f"{pid}.log").open("a", buffering=1) as log:
        for number in itertools.count():
            id, group = f"{pid}-{number}", rng.choice(["a", "b"])
            log.write(f"{id} ?\n")
            decided = stream.decide(rng.betavariate(3 if group == "a" else 2, 3), group=group, id=id)
            log.write(f"{id} {decided.labels[0]}\n")
            if not number:
                os.write(ready, b"%10d" % pid)
            if forked.is_set():
                break
    stream.close()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    faults, counts = parser.parse_args().faults, {"no": {"a": 1, "b": 1}, "yes": {"a": 1, "b": 1}}
    # So that checkpoints are frequent too.
    sqlite.LOG_BYTES = 200_000
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with tempfile.TemporaryDirectory() as name:
        folder, (started, ready) = Path(name), os.pipe()
        stream = rba.Stream.from_reference(
            counts, folder / "state.db", positive="yes", require={"parity": 0.05}
        )

        def start() -> int:
            if not os.fork():
                work(stream, folder, ready)
            return int(os.read(started, 10))

        pids, killed = [start(), start()], []
        try:
            for fault in range(faults):
                time.sleep(random.random() / 20)
                os.kill(pids[turn := random.randrange(2)], signal.SIGKILL if fault % 2 else signal.SIGUSR1)
                killed += [pids[turn]] * (fault % 2)
                pids[turn] = start() if fault % 2 else int(os.read(started, 10))
        finally:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        # The pipe ends when the last process that holds it has.
        os.close(ready)
        os.read(started, 1)
        lines = (line.split() for path in folder.glob("*.log") for line in path.read_text().splitlines())
        noted = {words[0]: words[1] for words in lines}
        with closing(open_store(folder / "state.db")) as store, store.transaction(writes=False):
            stored = {str(record.id): record.output[0][1][0] for record in store.after(0)}
        audit = stream.audit()
    answered = {id: label for id, label in noted.items() if label != "?"}
    lost, extra = answered.items() - stored.items(), stored.keys() - answered.keys()
    strays = [id for id in extra if id not in noted or int(id.partition("-")[0]) not in (*killed, *pids)]
    print(
        f"Answered {len(answered):,}, stored {len(stored):,}, counted {audit.items:,}; the limit holds: "
        f"{audit.passed}"
    )
    print(
        f"Lost or changed: {len(lost)}. Stored while in flight: {len(extra) - len(strays)}. Others: "
        f"{len(strays)}."
    )
    raise SystemExit(bool(lost or strays or audit.items != len(stored) or not audit.passed))


if __name__ == "__main__":
    main()
