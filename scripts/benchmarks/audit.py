"""Time `rba --help`, and whole runs of `rba audit` on simulated predictions with their truth.

python -m scripts.benchmarks.audit [--rows 1000000] [--repeats 3]
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rba.core.arrays import Array, Ints

RBA = str(Path(sys.executable).with_name("rba"))


def simulate(folder: Path, rows: int, labels: int, per_item: int) -> None:
    """Write train.csv and predictions.csv. An item has up to `per_item` labels, and 60% are right."""
    rng = np.random.default_rng(0)
    names, groups = np.array([f"label{i}" for i in range(labels)], dtype=object), np.array(["man", "woman"])
    suffix = "" if per_item == 1 else "s"

    def joined(codes: Ints) -> Array:
        return np.array(["|".join(row) for row in names[codes].tolist()], dtype=object)

    share = rng.beta(2, 2, labels)
    for name, size in (("train", 100_000), ("predictions", rows)):
        true = rng.integers(labels, size=(size, per_item))
        group = groups[(rng.random(size) > share[true[:, 0]]).astype(int)]
        columns = {"id": np.arange(size), "group": group, f"label{suffix}": joined(true)}
        if name == "predictions":
            columns[f"true_label{suffix}"] = columns[f"label{suffix}"]
            wrong = rng.integers(labels, size=true.shape)
            columns[f"label{suffix}"] = joined(np.where(rng.random(true.shape) < 0.6, true, wrong))
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv")


def timed(name: str, arguments: list[str], repeats: int) -> bytes:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = subprocess.run([RBA, *arguments], check=True, stdout=subprocess.PIPE).stdout
        seconds.append(time.perf_counter() - start)
    print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    timed("rba --help", ["--help"], options.repeats)
    for labels, per_item in ((504, 1), (80, 3)):
        with tempfile.TemporaryDirectory() as folder:
            simulate(Path(folder), options.rows, labels, per_item)
            name = f"rba audit, {options.rows:,} rows, {labels} labels, {per_item} an item"
            command = ["audit", "--data", folder, "--predictions", f"{folder}/predictions.csv", "--json"]
            audit = json.loads(timed(name, command, options.repeats))
            if audit["items"] != options.rows or audit["intervals"]["amplification"] is None:
                sys.exit("the audit did not cover every row with intervals")


if __name__ == "__main__":
    main()
