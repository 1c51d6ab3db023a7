"""What the default rule for shares does on new items: fitted on dev, and measured on test.

    python -m scripts.studies.share_rule [CORPUS_FOLDER ...]

The built-in census is always included.
"""

import sys
from pathlib import Path

import rba
from rba.examples import CENSUS


def row(name: str, decided_by: str, audit: rba.Audit, chance: float | None = None) -> str:
    task = audit.macro_f1 if audit.multi_label else audit.accuracy
    figures = f"{audit.amplification:+.3f} | {audit.deviation:.3f} | {audit.violation_rate:.0%} | {task:.2%}"
    return f"| {name} | {decided_by} | {figures} | {'' if chance is None else f'{chance:.2f}'} |"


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
        true = result.holdout.after.comparisons["true_labels"]
        print(f"| {folder.name} | the true labels | | | {true['violation_rate']:.0%} | | |")


if __name__ == "__main__":
    main()
