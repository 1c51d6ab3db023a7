"""Time parity of 0.01 on simulated binary scores, from arrays to decisions, against other libraries.

python -m scripts.benchmarks.binary [--peer-python PYTHON] [--items 1000000] [--groups 5] [--peers A,B]

Each library fits and then decides for all the items, after a small run that pays for its imports. Ours also
loads, audits, and fits the rule that aims inside.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import rba
from scripts.studies import peers
from scripts.tools.simulated import binary_like

LIMIT = 0.01
WARM_UP = 2000


def ours(fit: peers.Split, requirement: str, limit: float) -> peers.Decide:
    corpus = rba.load(fit["p"], group=fit["group"], true_label=fit["true"], positive=1)
    predictions = rba.calibrate(corpus, require={requirement: limit}).predictions
    return lambda same: predictions.labels_like([0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--groups", type=int, default=5)
    parser.add_argument("--peers", default="fairlearn", help=f"some of {','.join(peers.PEERS)}")
    options = parser.parse_args()
    print("| Library | CPU s | Times rba | Gap | Accuracy |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, seconds = Path(scratch), {}
        setting: dict[str, Any] = {"requirement": "parity", "limit": LIMIT, "items": 0, "peers": True}
        for name, items in (("first", WARM_UP), ("second", options.items)):
            arrays: dict[str, Any] = setting | binary_like(items, options.groups)
            np.savez(folder / f"{name}.npz", **arrays)
        for name in ["rba", *filter(None, options.peers.split(","))]:
            if name == "rba":
                peers.run(name, ours, folder, 1)
            else:
                subprocess.run([options.peer_python, peers.__file__, name, scratch, "1"], check=True)
            if not (path := folder / f"second~{name}.json").exists():
                print(f"| {name} | too slow for over two groups | | | |")
                continue
            (found,) = json.loads(path.read_text())
            seconds[name] = found["seconds"]
            times = f"{seconds[name]:.2f} | {seconds[name] / seconds['rba']:.1f}"
            print(f"| {name} | {times} | {found['figure']:.4f} | {found['accuracy']:.2%} |", flush=True)


if __name__ == "__main__":
    main()
