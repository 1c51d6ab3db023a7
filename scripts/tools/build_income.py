"""Rebuild the built-in income corpus from a folder with UCI Adult's `adult.data` and `adult.test`.

    python -m scripts.tools.build_income FOLDER

Boosted trees predict whether a person earns over $50,000 a year, and others predict the person's sex. Neither
sees sex or race, and nothing is tuned. It needs scikit-learn.
"""

from pathlib import Path

import click
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline

from rba.core.arrays import Array
from rba.examples import INCOME
from rba.files.output import staged_folder
from scripts.tools import uci_adult as adult

CATEGORIES = ("workclass", "education", "marital-status", "occupation", "relationship", "native-country")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default=INCOME, help="Where to write the corpus.")
def main(folder: Path, out: Path) -> None:
    train, rest = adult.read_people(folder / "adult.data"), adult.read_people(folder / "adult.test")
    for people in (train, rest):
        people["label"] = np.where(people["income"] == ">50K", "yes", "no")
    models = {
        target: make_pipeline(adult.encoder(dense=True), HistGradientBoostingClassifier(random_state=0)).fit(
            adult.features(train, CATEGORIES), train[target]
        )
        for target in ("label", "sex")
    }

    with staged_folder(out, overwrite=True) as stage:
        adult.write_counts(stage / "train.csv", train, train["label"])
        for split, people in adult.splits(rest):
            scores: dict[str, Array] = {}
            for target, model in models.items():
                probabilities = model.predict_proba(adult.features(people, CATEGORIES))
                scores.update(zip(model.classes_, probabilities.T, strict=True))
                accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == people[target])
                click.echo(f"{split}: {len(probabilities):,} people, accuracy of {target} {accuracy:.3f}")
            adult.write_scores(stage / f"{split}.csv", people, people["label"], scores)


if __name__ == "__main__":
    main()
