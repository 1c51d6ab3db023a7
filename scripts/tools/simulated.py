"""Simulated corpora of the paper's sizes. Their scores are the exact posteriors of a made-up model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rba.core.arrays import Array, Floats, Ints
from rba.core.counts import Counts
from rba.core.reference import Reference
from rba.files.writers import write_csv
from rba.structures import Choice, MultiLabel

GROUPS = ("man", "woman")


def _names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i:03}" for i in range(count)]


def _evidence(rng: np.random.Generator, truth: Ints, classes: int, strength: float) -> Floats:
    """The log-likelihoods of unit Gaussian readings, the true class's shifted by `strength`."""
    readings = rng.standard_normal((len(truth), classes), dtype=np.float32)
    readings[np.arange(len(truth)), truth] += strength
    return np.float32(strength) * readings


def imsitu_like(items: int = 25_200, verbs: int = 504, seed: int = 0) -> tuple[Choice, Reference]:
    """Verbs x (man, woman, no group). Of 504 verbs 212 are constrained, and a third of the guesses right."""
    world = np.random.default_rng(0)
    human = np.where(np.arange(verbs) < round(verbs * 212 / 504), 0.85, 0.15)
    men = world.beta(3, 2.2, verbs).clip(0.03, 0.97)
    joint = np.column_stack([human * men, human * (1 - men), 1 - human])
    training = np.array([world.multinomial(150, row) for row in joint])[:, :2]

    rng = np.random.default_rng([seed, items])
    verb, agent = np.divmod(rng.choice(joint.size, items, p=joint.ravel() / verbs), 3)
    scores = _evidence(rng, verb, verbs, 2.5)[:, :, None] + _evidence(rng, agent, 3, 1.0)[:, None]
    scores += np.log(joint, dtype=np.float32)
    labels = _names("verb", verbs)
    return Choice(scores, labels=labels, groups=GROUPS), Reference.from_counts(
        Counts(labels, GROUPS, training)
    )


def coco_like(items: int = 5_400, objects: int = 80, seed: int = 0) -> tuple[MultiLabel, Reference]:
    """A group and about 2.5 objects an image, with a long tail."""
    world = np.random.default_rng(0)
    prior = np.array([0.7, 0.3])
    frequency = 0.25 / np.arange(1, objects + 1) ** 0.65
    men = world.beta(6, 3, objects)
    rate = frequency * np.stack([men, 1 - men]) / prior[:, None]
    training = world.binomial((22_000 * prior[:, None]).astype(int), rate).T

    rng = np.random.default_rng([seed, items])
    group = rng.choice(2, items, p=prior)
    present = rng.random((items, objects)) < rate[group]
    strength = 2.2
    likelihood = strength * (rng.standard_normal((items, objects)) + strength * (present - 0.5))
    label_scores = (likelihood[:, None] + np.log(rate / (1 - rate))).astype(np.float32)
    group_scores = _evidence(rng, group, 2, 0.7) + np.log(prior) + np.log1p(-rate).sum(axis=1)
    labels = _names("object", objects)
    structure = MultiLabel(label_scores, group_scores=group_scores, labels=labels, groups=GROUPS)
    return structure, Reference.from_counts(Counts(labels, GROUPS, training))


def classifier_like(
    items: int, classes: int = 20, groups: int = 2, seed: int = 0
) -> tuple[Choice, Reference]:
    """A classifier that sees each item's group. Every seed is a shard of the same population."""
    world = np.random.default_rng(0)
    joint = world.dirichlet(np.full(groups, 2.5), classes) * world.dirichlet(np.full(classes, 4))[:, None]
    training = world.multinomial(5_000 * classes, joint.ravel()).reshape(joint.shape)

    rng = np.random.default_rng([seed, items])
    label, group = np.divmod(rng.choice(joint.size, items, p=joint.ravel()), groups)
    scores = _evidence(rng, label, classes, 1.5) + np.log(joint.T, dtype=np.float32)[group]
    labels, names = _names("class", classes), _names("group", groups)
    structure = Choice(scores, labels=labels, groups=names, group_codes=group)
    return structure, Reference.from_counts(Counts(labels, names, training))


def _classified(scores: Floats, group: Ints, joint: Floats) -> tuple[Choice, Reference]:
    labels, names = _names("class", joint.shape[0]), _names("group", joint.shape[1])
    training = np.round(joint / joint.sum() * 5_000 * len(labels)).astype(np.int64)
    structure = Choice(scores, labels=labels, groups=names, group_codes=group)
    return structure, Reference.from_counts(Counts(labels, names, training))


def tree_like(items: int, classes: int = 10, leaves: int = 20, seed: int = 0) -> tuple[Choice, Reference]:
    """A shallow tree, whose items share a few rows of scores."""
    rng = np.random.default_rng(seed)
    in_leaf, mix = rng.dirichlet(np.ones(classes), leaves), rng.beta(2, 2, leaves)
    leaf = rng.integers(leaves, size=items)
    group = (rng.random(items) < mix[leaf]).astype(np.int64)
    return _classified(np.log(in_leaf)[leaf], group, in_leaf.T @ np.column_stack([1 - mix, mix]))


def hard_like(items: int, classes: int = 20, seed: int = 0) -> tuple[Choice, Reference]:
    """Hard predictions with 99% on one class, so that all of an item's alternatives tie."""
    structure, reference = classifier_like(items, classes, seed=seed)
    scores = np.full((items, classes), np.log(0.01 / (classes - 1)), dtype=np.float32)
    scores[np.arange(items), structure.scores.argmax(axis=1)] = np.log(0.99)
    names = {"labels": structure.labels, "groups": structure.groups}
    return Choice(scores, group_codes=structure.group, **names), reference


def binary_like(items: int, groups: int = 2, seed: int = 0) -> dict[str, Array]:
    """The exact P(yes) of a yes/no task whose base rates differ: the arrays `p`, `group` and `true`."""
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=items)
    rate = np.linspace(0.1, 0.3, groups)[group]
    true = (rng.random(items) < rate).astype(np.int64)
    logit = np.diff(_evidence(rng, true, 2, 1.1).astype(np.float64))[:, 0] + np.log(rate / (1 - rate))
    return {"p": 1 / (1 + np.exp(-logit)), "group": group, "true": true}


def write(folder: Path, name: str, structure: Choice | MultiLabel, reference: Reference) -> None:
    """Write `folder/name.npz`, and the reference as counts if it is not there yet."""
    path = folder / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {"labels": structure.labels, "groups": structure.groups}
    if isinstance(structure, MultiLabel):
        arrays |= {"label_scores": structure.label_scores, "group_scores": structure.group_scores}
    else:
        arrays["scores"] = structure.scores
    if structure.group is not None:
        arrays["group"] = np.array(structure.groups)[structure.group]
    np.savez(path, **arrays)
    if reference.counts is not None and not (folder / "train.csv").exists():
        label, group = np.indices(reference.counts.table.shape).reshape(2, -1)
        names = np.array(reference.labels)[label], np.array(reference.groups)[group]
        write_csv(
            folder / "train.csv",
            {"label": names[0], "group": names[1], "count": reference.counts.table.ravel()},
        )


SIMULATED: dict[str, Callable[[], tuple[Choice | MultiLabel, Reference]]] = {
    "imsitu": imsitu_like,
    "coco": coco_like,
    "imsitu-x10": partial(imsitu_like, 252_000),
    "coco-x10": partial(coco_like, 54_000),
}
