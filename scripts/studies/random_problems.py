"""Solve seeded random problems, and ask OR-Tools about each one that the solver does not meet.

python -m scripts.studies.random_problems [--first 0] [--solvable 500] [--seconds 5]

The problems are simulated. The checker recounts every answer. It goes on until that many problems are known
to have an answer, and exits 1 if the solver missed or denied any of them.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections import Counter
from typing import Any

import numpy as np

from rba.check import check
from rba.constraints.options import Constraints
from rba.core.counts import Counts
from rba.core.decisions import Decisions
from rba.core.errors import InputError
from rba.core.reference import Reference
from rba.solve.solver import solve
from rba.structures import Candidates, Choice, MultiLabel, Structure
from rba.structures.items import Items

KINDS = ("binary", "classes", "classes", "sets", "predicted", "candidates")
LIMITS = {
    "shares": (0.01, 0.02, 0.05, 0.1),
    "floor": (0.7, 0.9),
    "parity": (0.005, 0.02, 0.05),
    "impact": (0.8, 0.8, 0.95),
}


def problem(seed: int) -> tuple[str, Items, Reference, Constraints]:
    """Groups of unequal size and labels with a long tail, with ties, masks, weights and totals at times."""
    rng = np.random.default_rng(seed)
    kind, items = str(rng.choice(KINDS)), int(rng.choice([100, 300, 1000, 2000]))
    labels = tuple(f"l{i}" for i in range(2 if kind == "binary" else rng.integers(3, 11)))
    groups = tuple(f"g{i}" for i in range(rng.choice([2, 2, 3, 5, 20 if items > 500 else 4])))
    mix = rng.dirichlet(np.full(len(groups), rng.choice([1.0, 8.0]))) + 0.01
    lean = 0.5 * rng.normal(size=(len(labels), len(groups))) - 0.7 * np.log1p(np.arange(len(labels)))[:, None]
    joint = np.exp(lean) / np.exp(lean).sum(axis=0) * mix / mix.sum()
    group = rng.choice(len(groups), items, p=mix / mix.sum())
    scores = rng.gumbel(size=(items, len(labels))) + 1.5 * lean.T[group]
    if rng.random() < 0.25:
        scores = np.round(scores)
    if rng.random() < 0.2:
        scores[(rng.random(scores.shape) < 0.3) & (scores < scores.max(axis=1, keepdims=True))] = -np.inf
    structure = _structure(kind, rng, scores, group, joint, {"labels": labels, "groups": groups})

    name = str(rng.choice(list(LIMITS)[: 2 if kind == "predicted" else 4]))
    weights = [None, None, None, None, rng.integers(1, 5, items), rng.integers(20_000, 600_000, items)]
    weight = weights[rng.integers(len(weights))]
    constraints = Constraints(
        require={name: float(rng.choice(LIMITS[name]))},
        total="keep" if rng.random() < 0.2 else (),
        favorable="l1" if name == "impact" and kind == "binary" else None,
    )
    reference = Reference.from_counts(Counts(labels, groups, np.round(50_000 * joint).astype(np.int64)))
    return kind, Items(structure, None if weight is None else weight.astype(float)), reference, constraints


def _structure(
    kind: str, rng: np.random.Generator, scores: Any, group: Any, joint: Any, names: Any
) -> Structure:
    if kind == "sets":
        return MultiLabel(scores, group_codes=group, **names)
    if kind == "predicted":
        return Choice(
            scores[:, :, None] + np.log(joint) + rng.gumbel(size=(len(scores), 1, joint.shape[1])), **names
        )
    if kind == "candidates":
        label = np.argsort(-scores, axis=1)[:, :3].ravel()
        item = np.repeat(np.arange(len(scores)), 3)
        return Candidates(
            scores[item, label],
            item=item,
            decisions=Decisions(names["labels"], names["groups"], label, group[item]),
        )
    return Choice(scores, group_codes=group, **names)


def outcome(seed: int, seconds: float) -> tuple[str, bool | None]:
    """The solver's status, and whether the problem is known to have an answer."""
    _, items, reference, constraints = problem(seed)
    try:
        solution = solve(items, reference, constraints)
    except InputError:
        return "refused", None
    limit = 0 if solution.feasible else seconds
    verdict = check(items, reference, constraints, solution.output(items), time_limit=limit)
    if verdict.feasible != solution.feasible:
        raise SystemExit(f"seed {seed}: the checker's recount disagrees with the solver")
    return solution.status, verdict.solvable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--solvable", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=5, help="for OR-Tools, on each problem")
    options, found = parser.parse_args(), Counter[tuple[str, bool | None]]()
    for seed in itertools.count(options.first):
        started = time.process_time()
        status, solvable = outcome(seed, options.seconds)
        found[status, solvable] += 1
        if (
            (seconds := time.process_time() - started) > 5
            or status == "unsolved"
            or (status == "infeasible" and solvable)
        ):
            print(f"seed {seed}: {status}, solvable {solvable}, {seconds:.1f} CPU s", flush=True)
        if sum(found.values()) % 50 == 0:
            print(f"up to seed {seed}: {dict(found)}", flush=True)
        if sum(count for (_, known), count in found.items() if known) >= options.solvable:
            break
    print(f"\nSeeds {options.first} to {seed}\n\n| Status | Has an answer | Problems |\n|---|---|--:|")
    for (status, solvable), count in found.most_common():
        print(f"| {status} | {'unknown' if solvable is None else 'yes' if solvable else 'no'} | {count} |")
    sys.exit(bool(found["unsolved", True] or found["infeasible", True]))


if __name__ == "__main__":
    main()
