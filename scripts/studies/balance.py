"""Does a model trained on balanced photos amplify less, and leak less?

    python -m scripts.studies.balance COCO_FOLDER WORK_FOLDER

`coco_models.py` describes the first folder. The same CRF on ResNet-50 features is trained on all the photos,
on the subset that `rba balance` keeps, and on a random subset of that size. Each seed draws its own subsets.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import pandas as pd

import rba
from scripts.studies import coco_models

MIN_COUNT, SEEDS = 30, (0, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("coco", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    train, dev = (coco_models.photo_table(args.coco, split, args.work) for split in ("train", "dev"))
    features = coco_models.features(args.coco / "images", "resnet50.a1_in1k", args.work)
    frames = []
    for seed in SEEDS:
        tables = {"all": train, **{name: args.work / f"{name}-{seed}.csv" for name in ("random", "balanced")}}
        balanced = rba.balance(train, min_count=MIN_COUNT, seed=seed)
        balanced.save(tables["balanced"], overwrite=True)
        pd.read_csv(train).sample(int(balanced.kept), random_state=seed).to_csv(tables["random"], index=False)
        scores = {name: coco_models.dev_scores(table, dev, features) for name, table in tables.items()}
        result = rba.compare(scores, train, min_count=MIN_COUNT)
        print(f"\nSeed {seed}: {balanced!r}, at most {balanced.kept_bound}\n{result}", flush=True)

        frame = result.to_frame()[
            ["constrained", "amplification", "multi_attribute", "task_score", "leakage"]
        ]
        frame["guessed"] = [model["leakage"]["model"] for model in result.models]
        checked = [entry["label"] for entry in balanced.labels if entry["checked"]]
        own = [
            rba.audit(rba.load(scores[name], tables[name]), min_count=1, labels=checked) for name in tables
        ]
        frame["own_amplification"] = [audit.amplification for audit in own]
        frame["own_deviation"] = [audit.deviation for audit in own]
        frames.append(frame)
    print(pd.concat(frames).groupby("model", sort=False).agg(["mean", "std"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
