"""How the rule's fit was chosen, and what it does on new items.

    python scripts/study_rule.py [CORPUS_FOLDER ...]          cross-validate within dev; test is not read
    python scripts/study_rule.py --test [CORPUS_FOLDER ...]   fit on dev as shipped, and measure on test

The built-in census is always included. Each fold fits on one half of dev and measures on the other. Folds are
not pooled: in a pooled count their errors would cancel, as each half is the other's training set.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import rba
from rba.auditing import Audit, Tally, audit_tally
from rba.calibration.fitting import REACH, STANDARD_ERRORS, WARMTH, aimed
from rba.constraints.options import Constraints
from rba.core.arrays import Floats, Ints
from rba.core.decisions import Decisions
from rba.examples import CENSUS
from rba.inputs.corpus import Corpus, Part
from rba.inputs.splits import find_split
from rba.solve.aim import aim
from rba.solve.problem import Problem
from rba.solve.shards import Shards
from rba.solve.solver import solve

HALF = Constraints(min_predicted=5)
SHIPPED = {"errors": STANDARD_ERRORS, "reach": REACH, "warmth": WARMTH}
FITS: dict[str, dict[str, float]] = {
    "as shipped": {},
    "aimed at the edge": {"errors": 0},
    "1 standard error inside": {"errors": 1},
    "aimed at the reference share": {"errors": 99},
    "cold": {"warmth": 0.01},
    "a fifth of the reach": {"reach": REACH / 5},
    "eight times the reach": {"reach": REACH * 8},
}


def read(folder: Path, split: str) -> Corpus:
    return rba.load(find_split(folder, split), find_split(folder, "train"))


def take(part: Part, items: Ints) -> Part:
    assert part.truth is not None
    true = part.truth.decisions
    if true.row is None:
        rows = Decisions(true.labels, true.groups, true.label[items], true.group[items])
    else:
        kept = np.isin(true.row, items)
        row = np.searchsorted(items, true.row[kept])
        rows = Decisions(true.labels, true.groups, true.label[kept], true.group[items], row)
    return Part(part.structure.take(items), truth=replace(part.truth, decisions=rows))


def figures(audit: Audit) -> list[Any]:
    task = audit.macro_f1 if audit.multi_label else audit.accuracy
    return [audit.amplification, audit.deviation, audit.violation_rate, task]


def show(name: str, values: list[Any]) -> None:
    print("  {:<34} {:+.4f} {:9.4f} {:10.1%} {:7.2%}".format(name, *values), flush=True)


def cross_validate(corpus: Corpus, repeats: int) -> None:
    whole, reference, rows = corpus.parts[0](), corpus.reference, defaultdict(list)
    for seed in range(repeats):
        shuffled = np.random.default_rng(seed).permutation(len(whole.structure))
        halves = [take(whole, np.sort(half)) for half in np.array_split(shuffled, 2)]
        for fitted, measured in (halves, halves[::-1]):
            structure = fitted.structure
            solution = solve(structure, reference, HALF)
            problem = Problem(Shards(structure), reference, HALF)
            penalties: dict[str, Floats | None] = {
                "no rule": None,
                "the solver's own prices": solution.penalty,
            }
            for name, changes in FITS.items():
                fit = SHIPPED | changes
                target = aimed(problem.required, fit["errors"])
                penalties[name] = aim(
                    problem, target, solution, reach=fit["reach"], warmth=fit["warmth"]
                ).penalty
            for name, prices in penalties.items():
                tally = Tally.of(measured.structure.decode(prices).decisions, measured.truth)
                rows[name].append(figures(audit_tally(tally, reference, HALF, seed=None)))
    for name, values in rows.items():
        show(name, np.mean(values, axis=0).tolist())


def measure_on_test(folder: Path) -> None:
    holdout = rba.calibrate(read(folder, "dev"), holdout=read(folder, "test")).holdout
    assert holdout is not None
    show("before", figures(holdout.before))
    show("with the rule", figures(holdout.after))
    true = holdout.after.comparisons["true_labels"]
    show("the true labels", [true["amplification"], true["deviation"], true["violation_rate"], 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for folder in [CENSUS, *arguments.folders]:
        print(f"{folder.name:<30} amplification deviation violations    task")
        if arguments.test:
            measure_on_test(folder)
        else:
            cross_validate(read(folder, "dev"), arguments.repeats)


if __name__ == "__main__":
    main()
