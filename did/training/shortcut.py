"""What the biased network has learnt: a shortcut, nothing, or a class that survives destruction."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from did.data.splits import Data
from did.training.loop import Trainer
from rba.core.arrays import Array, Ints
from rba.core.decisions import NONE

_DRAWS_IN_ALL = 20_000
_LEAST_SEPARATION = 0.02
"""How much likelier the biased network must find a class on its own images than on the others, on average."""
Figures = Mapping[str, Any]
SURVIVING_SHARE = 0.5
"""Of the reference model's lead over chance, on groups that count the same, where no shortcut helps."""
ALMOST_ALL = 0.9
CLEAR_SHARE = 0.5
_LEAST_CUED = 5


@dataclass(frozen=True, eq=False)
class Typicality:
    """For each training image, the biased network's probability of its label, and the class it prefers."""

    labels: Ints
    probability: Array
    preferred: Ints
    informative: bool

    def order(self) -> Ints:
        """All rows, by class and then from the most typical."""
        return np.lexsort((-self.probability, self.labels))

    def ends(self, label: int, count: int) -> tuple[Ints, Ints]:
        """A class's most and its least typical rows, each from the extreme inward. No row is in both."""
        rows = np.flatnonzero(self.labels == label)
        rows = rows[np.argsort(-self.probability[rows], kind="stable")]
        count = min(count, len(rows) // 2)
        return rows[:count], rows[::-1][:count]


@torch.no_grad()
def typicality(trainer: Trainer) -> Typicality | None:
    """None without a biased network, or for label sets. A small set is destroyed several times."""
    method, labels = trainer.method.eval(), trainer.train.labels.cpu().numpy()
    if labels.ndim > 1:
        return None
    varies = trainer.settings.destroy != "none" and trainer.train.views is None
    draws = min(math.ceil(_DRAWS_IN_ALL / len(labels)), 4) if varies else 1
    total = torch.zeros((), dtype=torch.float64)
    for _ in range(draws):
        parts = []
        for batch in trainer.one_pass():
            with trainer.device.autocast():
                logits = method.biased_logits(batch)
            if logits is None:
                return None
            parts.append(logits.cpu().double().softmax(1))
        total = total + torch.cat(parts)
    probabilities = total.numpy() / draws
    own, sizes = probabilities[np.arange(len(labels)), labels], np.bincount(labels)
    seen, on_own = np.flatnonzero(sizes), np.bincount(labels, own)
    on_others = probabilities.sum(axis=0)[seen] - on_own[seen]
    separation = np.mean(on_own[seen] / sizes[seen] - on_others / (len(labels) - sizes[seen]))
    return Typicality(labels, own, probabilities.argmax(axis=1), bool(separation > _LEAST_SEPARATION))


def has_groups(data: Data, name: str) -> bool:
    """Whether the split holds every class with two attribute values or more."""
    if name not in data.splits:
        return False
    split = data.split(name)
    if data.label_sets:
        return len(np.unique(split.attributes[split.attributes != NONE])) > 1
    table = data.counts(name).table
    return bool(table.any() and ((table > 0).sum(axis=1) > 1).all())


def chance(data: Data) -> float:
    return 0.5 if data.label_sets else 1 / len(data.classes)


def class_survives(biased: Figures, reference: Figures, data: Data) -> bool:
    """A network that reads only the attribute is at chance once every group counts the same."""
    lead, full = (figures["accuracy"]["balanced"] - chance(data) for figures in (biased, reference))
    cells = biased["cells"]
    error = math.sqrt(sum(chance(data) * (1 - chance(data)) / cell["items"] for cell in cells)) / len(cells)
    return bool(lead > max(SURVIVING_SHARE * full, 2 * error))


def judge(biased: Figures, reference: Figures, data: Data, kinds: Any, on_training: float | None) -> str:
    """One of "class", "class or shortcut", "shortcut" and "none": what the biased network has learnt.

    `kinds` are the training set's, or None without an attribute. `on_training` is the network's balanced
    accuracy on the training items, where that can be trusted.
    """
    grouped = has_groups(data, biased["split"])
    if grouped and class_survives(biased, reference, data):
        return "class"
    if kinds is not None and (kinds == "aligned").any():
        return "shortcut"
    lead, full = (figures["accuracy"]["balanced"] - chance(data) for figures in (biased, reference))
    if not grouped and lead > ALMOST_ALL * full > 0:
        return "class or shortcut"
    # Held-out items may break the shortcut, and so hide it.
    unseen = 0 if on_training is None else (on_training - chance(data)) / (1 - chance(data))
    return "shortcut" if lead > CLEAR_SHARE * full > 0 or unseen > CLEAR_SHARE else "none"


def slices(
    labels: Ints, biased: Ints, answers: Mapping[str, Ints], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """Each class's typical items, which the biased network gets right, and its atypical ones.

    They stand in for groups where no attribute is known. `answers` has each model's predictions, by the key
    for its accuracy.
    """
    found = []
    for label, name in enumerate(classes):
        for kind, rows in (("typical", biased == label), ("atypical", biased != label)):
            if (rows := rows & (labels == label)).any():
                accuracies = {key: float((each[rows] == label).mean()) for key, each in answers.items()}
                found.append({"label": name, "slice": kind, "items": int(rows.sum()), **accuracies})
    return found


def cues(data: Data, biased: Mapping[str, Ints]) -> list[dict[str, Any]]:
    """For each class, the attribute value that most makes the biased network answer with it.

    `biased` has its answers on held-out splits. `share` is how often items with the value get that answer,
    though they are of another class.
    """
    if data.label_sets:
        return []
    answers = np.concatenate(list(biased.values()))
    labels = np.concatenate([data.split(name).labels for name in biased])
    values = np.concatenate([data.split(name).attributes for name in biased])
    found = []
    for label, name in enumerate(data.classes):
        others = (labels != label) & (values != NONE)
        items = np.bincount(values[others], minlength=len(data.values))
        taken = np.bincount(values[others & (answers == label)], minlength=len(data.values))
        shares = taken / items.clip(min=1) * (items >= _LEAST_CUED)
        if shares.size and shares.max() > CLEAR_SHARE:
            found.append({"label": name, "group": data.values[shares.argmax()], "share": float(shares.max())})
    return found
