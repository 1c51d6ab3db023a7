"""How long one decision of a stream takes, and whether it slows.

    python -m scripts.benchmarks.stream [--items 300000] [--folder FOLDER]

The built-in census scores are drawn with replacement, each with a new id. Streams of every age are timed in
turns with `Rule.apply` of one row, so that a busy machine slows all alike. Each figure is the median round.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rba
from rba.examples import census

ROUNDS, CALLS, BATCH = 40, 25, 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=300_000, help="The age of the old stream.")
    parser.add_argument("--folder", type=Path, help="Where the state files go. The disk matters.")
    given = parser.parse_args()
    rule, structure = rba.calibrate(census()).rule, census("test").parts[0]().structure
    assert isinstance(structure, rba.Choice) and structure.group is not None
    scores, groups = np.exp(structure.scores), np.array(structure.groups, dtype=object)[structure.group]
    rng, ids = np.random.default_rng(0), itertools.count()

    def one(stream: rba.Stream) -> Callable[[int], object]:
        return lambda i: stream.decide(scores[i], group=groups[i], id=f"item-{next(ids)}").labels

    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        old_file = Path(folder, "old.db")
        with rba.Stream(rule, old_file) as old:
            seconds = []
            for _ in range(0, given.items, BATCH):
                rows, start = rng.integers(len(scores), size=BATCH), time.process_time()
                old.decide(scores[rows], group=groups[rows], id=[f"item-{next(ids)}" for _ in rows])
                seconds.append(time.process_time() - start)
            tenth = max(len(seconds) // 10, 1)
            first, last = (1e3 * statistics.median(x) / BATCH for x in (seconds[:tenth], seconds[-tenth:]))
            print(f"In batches, CPU ms an item: {first:.3f} in the first tenth, {last:.3f} in the last")
            print(repr(old.audit()), *old.audit().notes)
        print(f"The file: {old_file.stat().st_size / (len(seconds) * BATCH):.0f} bytes a decision")
        start = time.perf_counter()
        old = rba.Stream(rule, old_file)
        one(old)(0)
        print(f"Opening it and deciding once: {1e3 * (time.perf_counter() - start):.0f} ms")

        streams = {
            "In memory": rba.Stream(rule),
            "A new file, fsync=False": rba.Stream(rule, Path(folder, "new.db"), fsync=False),
            f"A file of {given.items:,}": old,
            "A new file": rba.Stream(rule, Path(folder, "synced.db")),
        }
        calls: dict[str, Callable[[int], object]] = {
            "Rule.apply of one row": lambda i: rule.apply(scores[i : i + 1], group=[groups[i]]).labels,
            **{name: one(stream) for name, stream in streams.items()},
        }
        times: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
        for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
            rows, cpu, wall = rng.integers(len(scores), size=CALLS), time.process_time(), time.perf_counter()
            for i in rows.tolist():
                call(i)
            times[name].append((time.process_time() - cpu, time.perf_counter() - wall))
        for stream in streams.values():
            stream.close()
    print("| One call | CPU ms | Calls a second |")
    for name, rounds in times.items():
        cpu, wall = np.median(rounds, axis=0) / CALLS
        print(f"| {name} | {1e3 * cpu:.3f} | {1 / wall:,.0f} |")


if __name__ == "__main__":
    main()
