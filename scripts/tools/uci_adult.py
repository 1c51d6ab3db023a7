"""UCI Adult as the builders of the built-in corpora use it: its people, their features, and the splits."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rba.core.arrays import Array
from rba.files.writers import write_csv
from rba.inputs.reader import read_table

People = dict[str, Array]

COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
    "income",
)
# `fnlwgt` is a sampling weight, and `education-num` repeats `education`.
NUMBERS = ("age", "capital-gain", "capital-loss", "hours-per-week")
SPLIT_ITEMS = 5000


def read_people(path: Path) -> People:
    """Every column of a UCI file. `id` is the row, from 0."""
    table = read_table(path, header=COLUMNS)
    people: People = {name: table.numbers(name) for name in NUMBERS}
    for name in set(COLUMNS) - {*NUMBERS, "fnlwgt", "education-num"}:
        names = table.names(name)
        # Only `adult.test` ends its incomes with a full stop.
        people[name] = np.array([value.removesuffix(".") for value in names.values])[names.codes]
    return {**people, "id": np.arange(len(table))}


def some(people: People, rows: Array) -> People:
    return {name: column[rows] for name, column in people.items()}


def features(people: People, categories: Sequence[str]) -> Array:
    return np.column_stack([people[name].astype(object) for name in (*NUMBERS, *categories)])


def encoder(*, dense: bool = False) -> ColumnTransformer:
    """For `features`."""
    return make_column_transformer(
        (StandardScaler(), slice(0, len(NUMBERS))),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=not dense), slice(len(NUMBERS), None)),
    )


def splits(people: People) -> Iterator[tuple[str, People]]:
    """dev and test, drawn at random without overlap."""
    order = np.random.default_rng(0).permutation(len(people["id"]))
    for i, split in enumerate(("dev", "test")):
        yield split, some(people, np.sort(order[i * SPLIT_ITEMS : (i + 1) * SPLIT_ITEMS]))


def write_counts(path: Path, people: People, labels: Array) -> None:
    columns = {"label": labels, **_described(people)}
    rows, counts = np.unique(np.column_stack(list(columns.values())), axis=0, return_counts=True)
    write_csv(path, {**dict(zip(columns, rows.T, strict=True)), "count": counts})


def write_scores(path: Path, people: People, labels: Array, probabilities: dict[str, Array]) -> None:
    # Four significant digits, so that no probability is rounded to 0.
    scores = {name: [f"{p:.4g}" for p in column] for name, column in probabilities.items()}
    write_csv(path, {"id": people["id"], **_described(people), "true_label": labels, **scores})


def _described(people: People) -> People:
    """`group` repeats `sex`, so that the folder needs no options."""
    return {"group": people["sex"], "sex": people["sex"], "race": people["race"]}
