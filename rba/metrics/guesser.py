"""Leakage (Wang et al. 2019): how much more the predictions give away about the group than they need to.

A naive Bayes classifier guesses each item's group from its labels, after a fit on two other folds. Its
accuracy weighs every group equally, as if the data were balanced, so that chance is 1/G.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rba.core.arrays import Array, Floats, Ints
from rba.core.decisions import NONE, Decisions
from rba.core.errors import InputError
from rba.metrics.intervals import Z_95

FOLDS, DRAWS, REFITS, BLOCKS = 5, 10, 30, 100


@dataclass(frozen=True, eq=False)
class Leakage:
    """The accuracy of guessing the group from the predictions (`model`), and from true labels with as many
    errors put in at random (`data`). `amplification` is their difference, and `interval` its 95% interval.

    `terms[N]` are the items' own differences, weighted so that `amplification` is their mean. Each row of
    `refits` sums, over blocks of items, to `model` under a guesser that learnt from resampled items.
    """

    model: float
    data: float
    amplification: float
    interval: tuple[float, float]
    terms: Floats
    refits: Floats

    def __repr__(self) -> str:
        return f"<Leakage: {self.model:.3f} from the predictions, {self.data:.3f} from the truth>"


def leakage(predicted: ArrayLike, true: ArrayLike, group: ArrayLike, *, seed: int = 0) -> Leakage:
    """How much more the predictions give away about the group than equally accurate labels would.

    Args:
        predicted: A label for each item, or label sets as a matrix `[N, L]` of 0 and 1.
        true: The true labels, in the same form.
        group: Each item's true group.
        seed: Of the folds, and of the errors that are put into the true labels.

    Returns:
        The accuracies of guessing the group (`model`, `data`), their difference (`amplification`), and its
        `interval`.

    Examples:
        >>> true, group = [0, 1, 0, 1] * 25, ["f", "f", "m", "m"] * 25
        >>> leakage([0, 0, 1, 1] * 25, true, group).model
        1.0
    """
    predicted, true, group = np.asarray(predicted), np.asarray(true), np.asarray(group)
    if predicted.shape != true.shape or true.ndim not in (1, 2) or group.shape != true.shape[:1]:
        raise InputError("leakage needs predicted and true labels of one shape, and a group for each item")
    names, code = np.unique(group.astype(str), return_inverse=True)
    groups = tuple(names.tolist())
    if true.ndim == 1:
        labels, codes = np.unique(np.stack([predicted, true]).astype(str), return_inverse=True)
        rows = [Decisions(tuple(labels.tolist()), groups, each, code) for each in codes.reshape(2, -1)]
    elif np.isin([predicted, true], (0, 1)).all():
        columns = tuple(map(str, range(true.shape[1])))
        rows = [Decisions.from_matrix(columns, groups, each == 1, code) for each in (predicted, true)]
    else:
        raise InputError("label sets must be matrices of 0 and 1: threshold the scores first")
    if not can_guess(code):
        raise InputError(f"leakage needs two groups of {FOLDS} items or more")
    return leakage_of(rows[0], rows[1], np.ones(len(code)), seed=seed)


def can_guess(group: Ints) -> bool:
    return int(np.count_nonzero(np.bincount(group) >= FOLDS)) > 1


def evenly(weights: Floats, count: int) -> Ints:
    """`count` rows, each about as often as its weight asks. `count` equal weights give each row once."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + 0.5) * weights.sum() / max(count, 1))


def leakage_of(predicted: Decisions, true: Decisions, weights: Floats, *, seed: int) -> Leakage:
    """Both name the same labels. Every item has its group in `true`, and a weight above 0."""
    rng, group = np.random.default_rng(seed), np.unique(true.group, return_inverse=True)[1]
    weights = weights / weights.mean()
    sizes = np.bincount(group, weights)
    balanced = weights * len(group) / len(sizes) / sizes[group]
    fold = np.empty(len(group), np.int64)
    fold[np.lexsort((rng.random(len(group)), group))] = np.arange(len(group)) % FOLDS
    sets = predicted.multi_label or true.multi_label

    def hits(pairs: tuple[Ints, Ints], taught: Floats = weights) -> Floats:
        return balanced * _guessed(*pairs, len(true.labels), group, fold, taught, sets=sets)

    scattered = _scattered_sets if sets else _scattered_labels
    pairs = predicted.pairs()
    model, data = hits(pairs), np.zeros(len(group))
    for _ in range(DRAWS):
        data += hits(scattered(predicted, true, weights, rng)) / DRAWS
    # A stream of its own, so that every model is refitted on the same resampled items.
    again = np.random.default_rng([seed, 1])
    block = again.permutation(len(group)) % BLOCKS
    refitted = (hits(pairs, weights * again.poisson(size=len(group))) for _ in range(REFITS))
    refits = np.array([np.bincount(block, each) for each in refitted]) / len(group)
    terms = model - data
    return Leakage(
        float(model.mean()), float(data.mean()), float(terms.mean()), _interval(terms, refits), terms, refits
    )


def difference_interval(first: Leakage, second: Leakage) -> tuple[float, float]:
    """Of the second's amplification less the first's. Both are of the same items, under the same seed."""
    return _interval(second.terms - first.terms, second.refits - first.refits)


def _interval(terms: Floats, refits: Floats) -> tuple[float, float]:
    """Chance chose both the items that are guessed and those that the guesser learnt from."""
    # Only what moves all blocks together is the guesser's luck. The rest is in the terms already.
    learning = max(refits.sum(axis=1).var(ddof=1) - refits.var(axis=0, ddof=1).sum(), 0)
    centre, half = terms.mean(), Z_95 * np.sqrt(terms.var(ddof=1) / len(terms) + learning)
    return float(centre - half), float(centre + half)


def _guessed(
    row: Ints, label: Ints, labels: int, group: Ints, fold: Ints, weights: Floats, *, sets: bool
) -> Floats:
    """Whether each item's group is guessed right. A tie between k groups counts 1/k."""
    groups = int(group.max()) + 1
    place = fold[row] * labels + label
    counts = np.bincount(place * groups + group[row], weights[row], FOLDS * labels * groups)
    counts = counts.reshape(FOLDS, labels, groups)
    sizes = np.bincount(fold * groups + group, weights, FOLDS * groups).reshape(FOLDS, 1, groups)
    # Two folds that learnt from each other would share their luck, and make the interval too narrow.
    counts, sizes = (np.roll(each, 1, axis=0) + np.roll(each, 2, axis=0) for each in (counts, sizes))
    # One more item in each group, at the overall rate, so that no label alone is proof.
    overall = (counts.sum(axis=2, keepdims=True) + 0.5) / (sizes.sum(axis=2, keepdims=True) + 1)
    rate = (counts + overall) / (sizes + 1)
    off = np.log1p(-rate) * sets
    evidence = (np.log(rate) - off).reshape(-1, groups)
    score = off.sum(axis=1).T[:, fold] + [np.bincount(row, each[place], len(group)) for each in evidence.T]
    best = score >= score.max(axis=0) - 1e-12
    return best[group, np.arange(len(group))] / best.sum(axis=0)


def _scattered_labels(
    predicted: Decisions, true: Decisions, weights: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """The model's answers, dealt anew among the items of each true label: the same errors, at random."""
    label, order = np.empty_like(predicted.label), np.argsort(true.label, kind="stable")
    weighted = np.ptp(weights) > 0
    for rows in np.split(order, np.flatnonzero(np.diff(true.label[order])) + 1):
        dealt = rng.permutation(rows)
        if weighted:
            dealt = dealt[evenly(weights[dealt], len(rows))]
        rng.shuffle(dealt)
        label[rows] = predicted.label[dealt]
    row = np.flatnonzero(label != NONE)
    return row, label[row]


def _scattered_sets(
    predicted: Decisions, true: Decisions, weights: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """The true sets, with each label missed and added as often as the model does, at random."""
    rows: list[Array] = []
    total = weights.sum()
    for claimed, having in zip(_by_label(predicted), _by_label(true), strict=True):
        right, lacking = np.isin(claimed, having, assume_unique=True), len(true) - len(having)
        wrong, had = weights[claimed[~right]].sum(), weights[having].sum()
        kept = round(len(having) * weights[claimed[right]].sum() / had) if had else 0
        added = rng.choice(lacking, round(lacking * wrong / (total - had)) if wrong else 0, replace=False)
        # From a place among the items without the label, to the item.
        added += np.searchsorted(having - np.arange(len(having)), added, side="right")
        rows.append(np.concatenate([rng.choice(having, kept, replace=False), added]).astype(np.int64))
    return np.concatenate(rows), np.repeat(np.arange(len(rows)), [len(each) for each in rows])


def _by_label(decisions: Decisions) -> list[Ints]:
    row, label = decisions.pairs()
    ends = np.cumsum(np.bincount(label, minlength=len(decisions.labels)))
    return np.split(row[np.argsort(label, kind="stable")], ends[:-1])
