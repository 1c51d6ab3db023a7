"""A wrapped classifier's probabilities: out of fold, and in agreement with its decisions and the rule's."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_regressor
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object

from rba.core.arrays import Array, Bools, Floats, Ints
from rba.core.errors import InputError
from rba.inputs import kinds
from rba.sklearn.features import count_rows

HAIR = 1e-9
"""How far past a tie an item is put, relative to its probability, so that it is decided as the model does."""


def plain(estimator: Any, X: Any, classes: Array, *, sets: bool) -> Floats:
    """`predict_proba` as `[items, classes]`. A class that the estimator never saw gets 0."""
    found = estimator.predict_proba(X)
    if isinstance(found, list):
        # Some multi-label classifiers give a (no, yes) table for each label.
        if any(table.shape[1] != 2 for table in found):
            raise InputError(
                "each label must be on for some training items and off for others: drop the rest"
            )
        found = np.column_stack([table[:, 1] for table in found])
    found = np.asarray(found, dtype=np.float64)
    return found if sets else found @ (np.asarray(estimator.classes_)[:, None] == classes)


def as_decided(
    estimator: Any, X: Any, classes: Array, thresholds: Floats | None = None, *, sets: bool
) -> tuple[Floats, Floats]:
    """Probabilities and thresholds that give the estimator's own `predict`. Thresholds not given are
    found.
    """
    p, decided = plain(estimator, X, classes, sets=sets), _decisions(estimator, X, classes, sets=sets)
    thresholds = _thresholds(p, decided, sets=sets) if thresholds is None else thresholds
    return _following(p, decided, thresholds, sets=sets), thresholds


def _decisions(estimator: Any, X: Any, classes: Array, *, sets: bool) -> Bools:
    """`predict` as `[items, classes]`."""
    found = estimator.predict(X)
    found = np.asarray(found.toarray() if hasattr(found, "toarray") else found)
    return found.astype(bool) if sets else np.asarray(found.reshape(-1, 1) == classes)


def _thresholds(p: Floats, decided: Bools, *, sets: bool) -> Floats:
    """For each label that is on or off, the probability above which the classifier says so.

    It is read from the decisions, so any way to set it will do: the roundest number that parts them.
    """
    thresholds = np.full(p.shape[1], 0.5)
    for i in range(p.shape[1]) if sets else [1] * (p.shape[1] == 2):
        low, high = p[~decided[:, i], i].max(initial=0), p[decided[:, i], i].min(initial=1)
        if not low <= 0.5 <= high:
            roundest = (round((low + high) / 2, digits) for digits in range(1, 17))
            thresholds[i] = next((t for t in roundest if low <= t <= high and 0 < t < 1), 0.5)
    return thresholds


def _following(p: Floats, decided: Bools, thresholds: Floats, *, sets: bool) -> Floats:
    """`p`, with each item that the classifier decides against its probabilities moved just across."""
    if sets or p.shape[1] == 2:
        step = HAIR * np.minimum(thresholds, 1 - thresholds)
        moved = np.where(decided, np.maximum(p, thresholds + step), np.minimum(p, thresholds - step))
        return moved if sets else np.where(moved[:, 1:] == p[:, 1:], p, moved[:, 1:] * [-1, 1] + [1, 0])
    rival = np.where(decided, 0, p).max(axis=1, keepdims=True)
    moved = np.where(decided, np.maximum(p, rival * (1 + HAIR)), p)
    return np.where((moved == p).all(axis=1, keepdims=True), p, moved / moved.sum(axis=1, keepdims=True))


def agreeing(p: Floats, smoothed: Floats, *, sets: bool) -> Floats:
    """Probabilities for a rule whose offsets are added to probabilities, where the sums may leave 0 to 1.

    `smoothed` is the softmax of those sums. A label that falls short of the best by d gets the weight
    `p / (p + d)`: so the best is likeliest, 0 stays 0, and without offsets nothing changes.
    """
    if sets:
        gain = kinds.logit(smoothed)
        p, short = np.stack([p, 1 - p], axis=-1), np.maximum(np.stack([-gain, gain], axis=-1), 0)
    else:
        short = kinds.log(smoothed.max(axis=1, keepdims=True)) - kinds.log(smoothed)
    weights = np.divide(p, p + short, out=np.ones_like(p), where=short > 0)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights[..., 0] if sets else weights


def make_folds(cv: Any, X: Any, y: Array, groups: Any) -> list[tuple[Ints, Ints]]:
    """With `groups`, a plain number of folds keeps each of them in one fold."""
    if groups is not None and isinstance(cv, Integral):
        cv = StratifiedGroupKFold(cv) if y.ndim == 1 else GroupKFold(cv)
    rows = np.arange(len(y))
    return [(rows[train], rows[test]) for train, test in check_cv(cv, y, classifier=True).split(X, y, groups)]


def fitted(estimator: Any, X: Any, y: Array, params: dict[str, Any]) -> Any:
    """A fitted copy. Parameters in the form `step__name` reach a pipeline's step with routing on or off."""
    routed = get_config()["enable_metadata_routing"] and not any("__" in name for name in params)
    with config_context(enable_metadata_routing=routed):
        return clone(estimator).fit(X, y, **params)


def weight_keyword(estimator: Any) -> str | None:
    """How the estimator's `fit` takes weights, if it does. In a pipeline they go to the last step."""
    if isinstance(estimator, Pipeline):
        routed = get_config()["enable_metadata_routing"]
        if routed and get_routing_for_object(estimator).consumes("fit", ["sample_weight"]):
            return "sample_weight"
        step, last = estimator.steps[-1]
        return (name := weight_keyword(last)) and f"{step}__{name}"
    takes = inspect.signature(estimator.fit).parameters.values()
    return next(
        ("sample_weight" for p in takes if p.name == "sample_weight" or p.kind is p.VAR_KEYWORD), None
    )


class Numbered(ClassifierMixin, BaseEstimator):
    """Shows a classifier its classes as 0, 1, 2..., since some take no others."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Array) -> Self:
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, numbers)
        return self

    def predict_proba(self, X: Any) -> Floats:
        return np.asarray(self.estimator_.predict_proba(X))


def out_of_fold(
    estimator: Any,
    X: Any,
    y: Array,
    folds: list[tuple[Ints, Ints]],
    params: dict[str, Any],
    probabilities: Callable[[Any, Any], Floats],
) -> tuple[Ints, Floats]:
    """The items that some fold tests, and their `probabilities(fitted, X)` in the last that does.

    `TimeSeriesSplit` never tests its first items, and `ShuffleSplit` tests some twice.
    """
    (X,), items, found, tested = indexable(X), count_rows(X), [], []
    pairwise = get_tags(estimator).input_tags.pairwise
    for train, test in (fold if is_regressor(estimator) else _with_every_class(y, *fold) for fold in folds):
        if not len(test):
            continue
        tested.append(test)
        fitting, testing = (_safe_indexing(X, rows) for rows in (train, test))
        if pairwise:
            fitting, testing = (_safe_indexing(part, train, axis=1) for part in (fitting, testing))
        own = {name: _of_items(value, train, items) for name, value in params.items()}
        found.append(probabilities(fitted(estimator, fitting, y[train], own), testing))
    if not found:
        raise InputError("cv gives no fold: pass a number of folds or a splitter, not a spent generator")
    rows, last = np.unique(np.concatenate(tested)[::-1], return_index=True)
    return rows, np.concatenate(found)[::-1][last]


def _with_every_class(y: Array, train: Ints, test: Ints) -> tuple[Ints, Ints]:
    """A fold that lacks a class borrows its first item, as some classifiers cannot skip a class."""
    if y.ndim == 2:
        return train, test
    classes, first = np.unique(y, return_index=True)
    borrowed = first[~np.isin(classes, y[train])]
    return np.append(train, borrowed), test[~np.isin(test, borrowed)]


def _of_items(value: Any, rows: Ints, items: int) -> Any:
    """A parameter with a value for each item is split as they are."""
    listed = isinstance(value, list) or bool(getattr(value, "shape", ()))
    return _safe_indexing(value, rows) if listed and count_rows(value) == items else value
