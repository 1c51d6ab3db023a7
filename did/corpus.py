"""Write a classifier's scores as a corpus folder, which `rba audit` and `rba calibrate` read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from did.classifier import Classifier
from did.data.splits import Data
from did.evaluation import align
from rba.core.arrays import Array
from rba.core.counts import Counts
from rba.core.decisions import NONE
from rba.files.writers import write_csv
from rba.inputs.table import SEPARATOR

REFERENCE = "train.csv"


def file_names(split: str) -> tuple[str, str, str]:
    """The predictions, the scores and the true counts. `train.*` is the reference, so its scores are not."""
    stem = "training" if split == "train" else split
    return f"predictions-{stem}.csv", f"{stem}.npz", f"truth-{stem}.csv"


def write_corpus(folder: Path, model: Classifier, data: Data, name: str, scores: Array) -> None:
    """Write the split's files and the reference, for which its true counts stand in if training has none."""
    predictions, archive, true_counts = (folder / file for file in file_names(name))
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
    if counts.table.any():
        _write_counts(folder / REFERENCE, counts)
    elif (own := data.counts(name)).table.any():
        _write_counts(true_counts, own)


def _joined(names: Array, on: Array) -> list[str]:
    return [SEPARATOR.join(names[row == 1]) for row in on]


def _write_counts(path: Path, counts: Counts) -> None:
    rows, columns = np.indices(counts.table.shape).reshape(2, -1)
    names = {"label": [counts.labels[row] for row in rows], "group": [counts.groups[at] for at in columns]}
    write_csv(path, {**names, "count": counts.table.ravel()})
