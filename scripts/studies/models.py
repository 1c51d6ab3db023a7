"""Do all models amplify equally? Three kinds on the census, and two backbones on COCO.

    python -m scripts.studies.models census ADULT_FOLDER WORK_FOLDER
    python -m scripts.studies.models coco COCO_FOLDER WORK_FOLDER

The first folder holds UCI's `adult.data` and `adult.test`, or what `coco_models.py` describes. Nothing is
tuned. Scores are kept in the second folder, and the report is written there.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import rba
from rba.files.output import staged_file
from rba.files.writers import write_csv
from scripts.studies import coco_models
from scripts.tools import uci_adult as adult
from scripts.tools.build_census import CATEGORIES

BACKBONES = {"ResNet-18": "resnet18.a1_in1k", "ResNet-50": "resnet50.a1_in1k"}


def census(folder: Path, work: Path) -> None:
    everyone = (adult.read_people(folder / name) for name in ("adult.data", "adult.test"))
    train, test = (adult.some(people, people["occupation"] != "?") for people in everyone)
    encoder = adult.encoder(dense=True).fit(adult.features(train, CATEGORIES))
    seen, unseen = (encoder.transform(adult.features(people, CATEGORIES)) for people in (train, test))
    models = {
        "logistic": LogisticRegression(max_iter=2000),
        "trees": HistGradientBoostingClassifier(random_state=0),
        "network": MLPClassifier(early_stopping=True, random_state=0),
    }
    paths = [work / f"{name}.csv" for name in models]
    for path, model in zip(paths, models.values(), strict=True):
        if not path.exists():
            code = {job: i for i, job in enumerate(sorted(set(train["occupation"])))}
            chances = model.fit(seen, [code[job] for job in train["occupation"]]).predict_proba(unseen)
            known = {"id": test["id"], "group": test["sex"], "true_label": test["occupation"]}
            with staged_file(path, overwrite=False) as stage:
                write_csv(stage, {**known, **dict(zip(code, chances.T, strict=True))})
    result = rba.compare(paths, (train["occupation"], train["sex"]))
    print(result)
    result.save(work / "census-report", plots="png", overwrite=True)


def coco(folder: Path, work: Path) -> None:
    train, dev = (coco_models.photo_table(folder, split, work) for split in ("train", "dev"))
    features = {name: coco_models.features(folder / "images", each, work) for name, each in BACKBONES.items()}
    result = rba.compare(
        {name: coco_models.dev_scores(train, dev, path) for name, path in features.items()}, train
    )
    print(result)
    result.save(work / "coco-report", plots="png", overwrite=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["census", "coco"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    (census if args.study == "census" else coco)(args.folder, args.work)


if __name__ == "__main__":
    main()
