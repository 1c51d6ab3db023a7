"""Calibrate a simulated corpus in shards, on this machine and then on a local Dask cluster.

python -m scripts.benchmarks.shards [--items 10000000] [--shards 40] [--workers 2]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from scripts.benchmarks.solver import whole_command
from scripts.tools import simulated


def show(name: str, found: dict[str, Any], in_workers: float = 0.0) -> None:
    """The last column is the calling process's part of the CPU time."""
    times = f"{found['seconds']:.1f} | {found['solve']:.1f} | {found['peak']:,.0f}"
    answer = f"{found['violations']} | {found['score_lost']:,.2f} | {found['bound']:,.2f}"
    print(f"| {name} | {times} | {answer} | {found['cpu'] / (found['cpu'] + in_workers):.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument("--shards", type=int, default=40)
    parser.add_argument("--workers", type=int, default=2, help="0 leaves out Dask")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for shard in range(options.shards):
            corpus = simulated.classifier_like(options.items // options.shards, seed=shard)
            simulated.write(folder, f"dev/{shard:04}", *corpus)
        print(f"{options.items:,} items x 20 labels in {options.shards} shards (simulated), with `--out`\n")
        print(
            "| Run | Seconds | Of them solving | Peak MB | Violations | Score lost | Bound | Caller's CPU |"
        )
        print("|---" + "|--:" * 7 + "|")
        show("one process", whole_command(folder, "--out", str(folder / "out")))
        if options.workers:
            from distributed import Client, LocalCluster

            local: dict[str, Any] = {
                "host": "127.0.0.1",
                "scheduler_port": 0,
                "dashboard_address": "127.0.0.1:0",
            }
            with (
                LocalCluster(n_workers=options.workers, threads_per_worker=1, **local) as cluster,
                Client(cluster) as client,
            ):
                before = sum(client.run(time.process_time).values())
                out = ["--out", str(folder / "out by Dask")]
                found = whole_command(folder, "--scheduler", cluster.scheduler_address, *out)
                show(
                    f"Dask, {options.workers} workers",
                    found,
                    sum(client.run(time.process_time).values()) - before,
                )


if __name__ == "__main__":
    main()
