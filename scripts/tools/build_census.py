"""Rebuild the built-in census corpus from a folder with UCI Adult's `adult.data` and `adult.test`.

    python -m scripts.tools.build_census FOLDER

A plain logistic regression predicts each person's occupation from the other census fields, sex and race
among them. Nothing is tuned. It needs scikit-learn.
"""

from pathlib import Path

import click
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from rba.examples import CENSUS
from rba.files.output import staged_folder
from scripts.tools import uci_adult as adult

CATEGORIES = (
    "workclass",
    "education",
    "marital-status",
    "relationship",
    "race",
    "sex",
    "native-country",
    "income",
)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), default=CENSUS, help="Where to write the corpus.")
def main(folder: Path, out: Path) -> None:
    everyone = (adult.read_people(folder / name) for name in ("adult.data", "adult.test"))
    train, rest = (adult.some(people, people["occupation"] != "?") for people in everyone)
    model = make_pipeline(adult.encoder(), LogisticRegression(max_iter=2000))
    model.fit(adult.features(train, CATEGORIES), train["occupation"])

    with staged_folder(out, overwrite=True) as stage:
        adult.write_counts(stage / "train.csv", train, train["occupation"])
        for split, people in adult.splits(rest):
            probabilities = model.predict_proba(adult.features(people, CATEGORIES))
            scores = dict(zip(model.classes_, probabilities.T, strict=True))
            adult.write_scores(stage / f"{split}.csv", people, people["occupation"], scores)
            accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == people["occupation"])
            click.echo(f"{split}: {len(probabilities):,} people, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
