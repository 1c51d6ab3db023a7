"""Time the solvers side by side, each row in a process of its own.

python -m scripts.benchmarks.solver [FOLDER | imsitu | coco | imsitu-x10 | coco-x10]... [--rows ROW,ROW]

A folder is a corpus with a dev split of Choice or MultiLabel scores. The four names are simulated corpora.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rba.constraints.band import Shares
from rba.constraints.options import Constraints
from rba.inputs.splits import find_split, read_corpus
from rba.solve.solver import solve
from rba.structures import Choice, MultiLabel, Structure
from scripts.benchmarks import rivals
from scripts.tools import simulated

ROWS = {
    "floor": "one dense decode",
    "budget": "100 dense decodes",
    "dual": "default solver",
    "command": "whole `rba calibrate`",
    "subgradient": "`--solver subgradient`",
    "cp-sat": "whole program, CP-SAT",
    "cp-sat-lp": "whole program, CP-SAT led by its LP",
    "highs": "whole program, HiGHS",
    "polish": "long run with a MIP polish",
}
LARGEST_PROGRAM = 5_000_000
"""Scores beyond which the whole program is not built, since it would not fit in memory."""
GENERAL = ("cp-sat", "cp-sat-lp", "highs")
# A child starts with its parent's peak memory, so a small process in between reports on it.
GO_BETWEEN = """
import contextlib, resource, subprocess, sys, time
started = time.perf_counter()
with contextlib.suppress(subprocess.TimeoutExpired):
    subprocess.run(sys.argv[2:], timeout=float(sys.argv[1]) or None)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss, used.ru_utime + used.ru_stime)
"""


def dense_decoder(structure: Structure) -> Callable[[], object]:
    """One decode under a penalty, as plain NumPy does it in the scores' own precision."""
    rng = np.random.default_rng(0)
    if isinstance(structure, Choice):
        scores = structure.scores
        penalty = rng.random(scores.shape[1:]).astype(scores.dtype)
        return lambda: (scores - penalty).reshape(len(scores), -1).argmax(axis=1)
    if not isinstance(structure, MultiLabel):
        raise SystemExit("the floor is defined for one label an item and for multi-label scores")
    logits = structure.label_scores.reshape(len(structure), -1, len(structure.labels))
    base = 0 if structure.group_scores is None else structure.group_scores
    prices = rng.random(logits.shape[1:]).astype(logits.dtype)

    def decode() -> object:
        worth = logits - prices
        return worth[np.arange(len(worth)), (base + np.maximum(worth, 0).sum(axis=2)).argmax(axis=1)] > 0

    return decode


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result


def measure(row: str, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    corpus = read_corpus(find_split(folder, "train"), find_split(folder, "dev"))
    structure, reference = corpus.parts[0]().structure, corpus.reference
    constraints = Constraints(margin=options.margin)
    if row == "floor":
        return {"seconds": timed(dense_decoder(structure), 11)[0]}
    if row == "budget":
        decode = dense_decoder(structure)
        return {"seconds": timed(lambda: sum(decode() is None for _ in range(100)), 1)[0]}
    if row == "polish":
        seconds, lost = timed(lambda: rivals.polished(structure, reference, constraints, options.polish), 1)
        return {"seconds": seconds, "violations": 0, "score_lost": lost}
    if row in GENERAL:
        if len(structure) * len(structure.labels) * len(structure.groups) > LARGEST_PROGRAM:
            return {"note": "too large to build"}
        goal = solve(structure, reference, constraints).score_lost
        seconds, lost = rivals.general(row, structure, reference, constraints, options.limit, goal)
        found = {"note": "no answer"} if lost is None else {"violations": 0, "score_lost": lost}
        return {"seconds": seconds, **found}

    def run() -> Any:
        return solve(structure, reference, constraints, solver=row, time_limit=options.limit)

    seconds, solution = timed(run, options.repeats if row == "dual" else 1)
    # Recounted from the output, not taken from the solver.
    output, band = (
        solution.output(structure),
        Shares.over_groups(reference, constraints, structure.labels, structure.groups),
    )
    violations = band.outside(
        output.decisions.counts().aligned(band.scope.labels, band.scope.groups).table
    ).sum()
    lost = (structure.decode().scores - output.scores).sum()
    return {
        "seconds": seconds,
        "violations": int(violations),
        "score_lost": lost,
        "bound": solution.score_lost_bound,
    }


def in_a_process(command: list[str], patience: float | None = None) -> tuple[dict[str, Any], float, float]:
    """The JSON that a command prints last, its wall time, and its peak memory in MB.

    After `patience` seconds the command is killed, and the JSON is empty.
    """
    ran = subprocess.run(
        [sys.executable, "-c", GO_BETWEEN, str(patience or 0), *command], stdout=subprocess.PIPE, text=True
    )
    text, _, last = ran.stdout.rstrip().rpartition("\n")
    seconds, peak, cpu = map(float, last.split())
    peak /= 2**20 if sys.platform == "darwin" else 2**10
    if patience and seconds >= patience:
        return {}, seconds, peak
    if "{" not in text:
        raise SystemExit(f"failed: {' '.join(command)}")
    return {"cpu": cpu, **json.loads(text[text.index("{") :])}, seconds, peak


def whole_command(folder: Path, *arguments: str, repeats: int = 1) -> dict[str, Any]:
    command = [
        str(Path(sys.executable).with_name("rba")),
        "calibrate",
        "--data",
        str(folder),
        "--json",
        *arguments,
    ]
    runs = sorted((in_a_process(command) for _ in range(repeats)), key=lambda run: run[1])
    summary, seconds, peak = runs[len(runs) // 2]
    figures = {"score_lost": summary["score_lost"], "bound": summary["score_lost_bound"]}
    return {
        "seconds": seconds,
        "peak": peak,
        "violations": summary["after"]["violations"],
        "cpu": summary["cpu"],
        "solve": summary["seconds"],
        **figures,
    }


def table(title: str, folder: Path, options: argparse.Namespace) -> None:
    print(f"\n{title}\n\n| Row | Seconds | Decodes | Peak MB | Violations | Score lost | Bound |")
    print("|---" + "|--:" * 6 + "|")
    floor = None
    for row in options.rows.split(","):
        margin = ["--margin", str(options.margin)]
        if row == "command":
            found = whole_command(folder, *margin, repeats=options.repeats)
        else:
            limits = [f"--{name}={getattr(options, name)}" for name in ("limit", "polish", "repeats")]
            script = [sys.executable, "-m", "scripts.benchmarks.solver", str(folder), "--only", row]
            # On a large program HiGHS can overrun its own limit by many minutes.
            patience = options.limit + 60 if row in GENERAL else None
            found, _, peak = in_a_process([*script, *margin, *limits], patience)
            found = {**(found or {"seconds": options.limit, "note": "no answer; killed"}), "peak": peak}
        floor = found["seconds"] if row == "floor" else floor
        if floor and "seconds" in found:
            found["decodes"] = found["seconds"] / floor
        columns = {
            "seconds": ".3g",
            "decodes": ",.0f",
            "peak": ",.0f",
            "violations": "d",
            "score_lost": ",.2f",
            "bound": ",.2f",
        }
        cells = [
            "" if found.get(key) is None else format(found[key], style) for key, style in columns.items()
        ]
        cells[4] = found.get("note", cells[4])
        print(f"| {ROWS[row]} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="*", default=list(simulated.SIMULATED))
    parser.add_argument("--rows", default=",".join(list(ROWS)[:-1]), help=f"of {', '.join(ROWS)}")
    parser.add_argument("--margin", type=float, default=0.05)
    parser.add_argument("--limit", type=float, default=120, help="seconds for each solver")
    parser.add_argument("--polish", type=float, default=600, help="seconds for the polish row")
    parser.add_argument("--repeats", type=int, default=5, help="runs of the quick rows; the median counts")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.rows.split(",")) - set(ROWS):
        parser.error(f"unknown row {unknown.pop()!r}")
    if options.only:
        print(json.dumps(measure(options.only, Path(options.corpora[0]), options)))
        return
    print(f"{os.cpu_count()} cores, NumPy {np.__version__}, margin {options.margin}")
    for name in options.corpora:
        if name not in simulated.SIMULATED:
            table(Path(name).name, Path(name), options)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            simulated.write(Path(scratch), "dev", *simulated.SIMULATED[name]())
            table(f"{name} (simulated)", Path(scratch), options)


if __name__ == "__main__":
    main()
