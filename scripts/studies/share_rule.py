"""What the default rule for shares does on new items: fitted on dev, and measured on test.

    python -m scripts.studies.share_rule [CORPUS_FOLDER ...]

The built-in census is always included. Its 10,000 people then serve as a known population, from which 50
samples are drawn for each of two margins.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import rba
from rba.examples import CENSUS


def row(name: str, decided_by: str, audit: rba.Audit, chance: float | None = None) -> str:
    task = audit.macro_f1 if audit.multi_label else audit.accuracy
    figures = f"{audit.amplification:+.3f} | {audit.deviation:.3f} | {audit.violation_rate:.0%} | {task:.2%}"
    return f"| {name} | {decided_by} | {figures} | {'' if chance is None else f'{chance:.2f}'} |"


def held_in_census(margin: float, items: int, samples: int = 50) -> str:
    """How often every label that was checked in the sample lies within the margin in the population."""
    people = pd.concat([pd.read_csv(CENSUS / f"{split}.csv") for split in ("dev", "test")]).drop(columns="id")
    counts = pd.read_csv(CENSUS / "train.csv").pivot_table("count", "label", "group", aggfunc="sum")
    due, found = counts.Female / counts.sum(axis=1), []
    for seed in range(samples):
        sample = people.sample(items, replace=True, random_state=seed).reset_index(drop=True)
        result = rba.calibrate(sample, CENSUS / "train.csv", margin=margin)
        checked = [each["label"] for each in result.before.labels if each["status"] != "unchecked"]
        decided = result.rule.apply(people.reset_index(drop=True), allow_unmet=True).labels
        shares = (people.group == "Female").groupby(decided).mean()
        found.append(((shares - due)[checked].abs().max() <= margin, result.probability_met))
    held, estimate = np.array(found, dtype=float).mean(axis=0)
    return f"| `--margin {margin}` | {items:,} | {held:.0%} | {estimate:.0%} |"


def main() -> None:
    print("| Corpus | Decided by | Amplification | Deviation | Labels outside | Task score | Estimate |")
    for folder in [CENSUS, *map(Path, sys.argv[1:])]:
        dev, test = (
            rba.load(next(folder.glob(f"{split}.*")), folder / "train.csv") for split in ("dev", "test")
        )
        for aim in ("edge", "inside"):
            result = rba.calibrate(dev, holdout=test, aim=aim)
            assert result.holdout is not None
            if aim == "edge":
                print(row(folder.name, "the model", result.holdout.before))
            print(
                row(folder.name, f"`--aim {aim}`", result.holdout.after, result.probability_met), flush=True
            )
        assert result.holdout is not None
        true = result.holdout.after.comparisons["true_labels"]
        print(f"| {folder.name} | the true labels | | | {true['violation_rate']:.0%} | | |")
    print("\n| Requirement | Sample | Held in the population | Estimate |")
    for margin, items in ((0.05, 5000), (0.1, 5000)):
        print(held_in_census(margin, items), flush=True)


if __name__ == "__main__":
    main()
