"""Write a classifier's scores as a corpus folder, which `rba audit` and `rba calibrate` read."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from did.classifier import Classifier
from did.data.splits import Data
from did.evaluation import align
from did.methods import PLAIN
from rba.core.arrays import Array
from rba.core.counts import Counts
from rba.core.decisions import NONE
from rba.files.writers import write_csv
from rba.inputs.table import SEPARATOR

REFERENCE = "train.csv"


class Files(NamedTuple):
    predictions: str
    scores: str
    truth: str
    own_reference: str


def file_names(split: str) -> Files:
    """`train.*` is the reference, so the training split's files take another name."""
    stem = "training" if split == "train" else split
    return Files(f"predictions-{stem}.csv", f"{stem}.npz", f"truth-{stem}.csv", f"reference-{stem}.csv")


def write_corpus(folder: Path, model: Classifier, data: Data, name: str, scores: Array) -> None:
    """Write the split's files and the reference, for which its true counts stand in if training has none.

    A debiased model has unlearnt the training set's skew, and calibrating to that set would put it back. So
    its split also gets a reference of its own, which `rba` takes first.
    """
    predictions, archive, true_counts, own_reference = (folder / file for file in file_names(name))
    split, counts = data.split(name), model.origin.counts
    labels, attributes, values = align(model.origin, data, name)
    classes, groups = np.array(model.classes), np.array([*values, ""])[attributes]
    known = {"group": groups} if (attributes != NONE).any() else {}
    arrays = {"labels": classes, "groups": np.array(values, str), "ids": np.array(split.ids)}
    if model.origin.label_sets:
        top: dict[str, Any] = {"labels": _joined(classes, scores.argmax(axis=1))}
        known |= {"true_labels": np.array(_joined(classes, labels))} if (labels != NONE).any() else {}
        arrays["label_scores"] = scores[:, 1] - scores[:, 0]
    else:
        # The truth keeps a name that the model does not know.
        truth = np.where(labels != NONE, classes[labels], np.array([*data.classes, ""])[split.labels])
        known |= {"true_label": truth} if (labels != NONE).any() else {}
        top = {"label": classes[scores.argmax(axis=1)].tolist(), "probability": np.exp(scores.max(axis=1))}
        arrays["scores"] = scores
    write_csv(predictions, {"id": list(split.ids), **top, **{key: known[key].tolist() for key in known}})
    if "true_labels" in known:
        known["true_labels"] = labels == 1
    np.savez(archive, **arrays, **known)  # type: ignore[arg-type]
    own = data.counts(name)
    if not counts.table.any():
        if own.table.any():
            _write_counts(true_counts, own)
        return
    _write_counts(folder / REFERENCE, counts)
    if model.origin.settings["method"] not in PLAIN and (attributes != NONE).any():
        if not own.table.any():  # Without true labels, each class is expected as often in every group.
            sizes = np.bincount(attributes[attributes != NONE], minlength=len(values))
            own = Counts(counts.labels, values, np.tile(sizes, (len(counts.labels), 1)))
        _write_counts(own_reference, own, as_shares=True)


def _joined(names: Array, on: Array) -> list[str]:
    return [SEPARATOR.join(names[row == 1]) for row in on]


def _write_counts(path: Path, counts: Counts, *, as_shares: bool = False) -> None:
    rows, columns = np.nonzero(np.isfinite(counts.shares) | (not as_shares))
    names = {"label": [counts.labels[row] for row in rows], "group": [counts.groups[at] for at in columns]}
    header, cells = ("share", counts.shares) if as_shares else ("count", counts.table)
    write_csv(path, {**names, header: cells[rows, columns]})
