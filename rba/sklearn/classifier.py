"""`RBAClassifier`: any probabilistic classifier, with a rule fitted behind it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rba.api import calibrate
from rba.calibration.job import Settings
from rba.calibration.result import Calibration
from rba.constraints.options import Constraints
from rba.core import defaults
from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.core.names import lookup, spell
from rba.inputs.arguments import require_one_index
from rba.inputs.kinds import DECISION, PROBABILITY
from rba.rule.predictions import Predictions
from rba.rule.terms import Mode
from rba.sklearn import features, probabilities
from rba.sklearn.estimator import RuledEstimator

MOSTLY = 0.9

_LIMITS = (
    *("margin", "require", "total", "min_count", "min_predicted", "min_keep", "min_group", "max_growth"),
    *("no_amplification", "favorable", "adverse", "positive"),
)
_SETTINGS = ("aim", "min_probability", "objective", "against", "time_limit", "seed")


class RBAClassifier(ClassifierMixin, RuledEstimator):
    """Wraps a classifier so that its predictions meet `require`, or by default keep the shares of training.

    `fit` calibrates the classifier's out-of-fold probabilities and keeps the rule, which aims inside the
    limits so that they hold on new items. `predict` applies it item by item. Parameters that are not listed
    here are those of `rba.calibrate`.

    Args:
        estimator: Any classifier with `predict_proba`, for one class or a set of labels an item.
        sensitive_features: The column of `X` that holds each item's group, by name or position, or several.
            Without it, each method takes the groups themselves as `sensitive_features=`.
        require: A limit for each requirement, as in `{"parity": 0.05}`.
        total: As for `rba.calibrate`, in numbers of the items that are given to `fit`.
        positive: The one class whose rates are held. Of two classes it is the second, unless it is given.
        blind: Decide without the group, from the P(group) of a `group_estimator`. Neither classifier sees the
            `sensitive_features` columns.
        group_estimator: The classifier for P(group). By default it is another copy of `estimator`.
        weighted: Count `sample_weight` in the requirements too, and not only in the estimator's fit.
        aim: "edge" fits the cheapest rule that meets the limits on the items given to `fit`.
        min_probability: Warn if the rule's estimated chance to hold on new items is lower than this.
        reference: The shares to keep, as `rba.load` takes them. By default those of the items given to `fit`.
        cv: The folds: a number, a splitter or a list of splits.
        prefit: The estimator is fitted already, on other items than `fit` is given. `clone` forgets that fit,
            as it always does; a `FrozenEstimator` keeps it.

    Attributes:
        estimator_: The fitted classifier.
        rule_: The `rba.Rule`. Its `probability_met` estimates the chance that it holds on new items.
        calibration_: The whole result. It holds every item's scores, so it is not pickled.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> rng = np.random.default_rng(0)
        >>> X = np.column_stack([rng.integers(2, size=3000), rng.normal(size=3000)])  # simulated
        >>> y = X.sum(axis=1) + rng.logistic(size=3000) > 0.5
        >>> model = RBAClassifier(LogisticRegression(), sensitive_features=0, require={"parity": 0.1})
        >>> model.fit(X, y).rule_.probability_met > 0.9
        True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        sensitive_features: Any = None,
        margin: float | None = None,
        require: Mapping[str, float] | None = None,
        total: Any = None,
        positive: Any = None,
        favorable: Any = None,
        adverse: Any = None,
        each_group: bool = False,
        blind: bool = False,
        group_estimator: Any = None,
        weighted: bool = False,
        aim: str | None = None,
        min_probability: float | None = None,
        objective: str | None = None,
        min_count: int = defaults.MIN_COUNT,
        min_predicted: int = defaults.MIN_PREDICTED,
        min_keep: float = defaults.MIN_KEEP,
        min_group: int = defaults.MIN_GROUP,
        max_growth: float = defaults.MAX_GROWTH,
        no_amplification: bool = False,
        reference: Any = None,
        against: str = Settings.against,
        cv: Any = 5,
        prefit: bool = False,
        time_limit: float = defaults.TIME_LIMIT,
        seed: int = defaults.SEED,
    ) -> None:
        self.estimator, self.sensitive_features = estimator, sensitive_features
        self.margin, self.require, self.total = margin, require, total
        self.positive, self.favorable, self.adverse = positive, favorable, adverse
        self.each_group, self.blind, self.group_estimator = each_group, blind, group_estimator
        self.weighted, self.objective = weighted, objective
        self.aim, self.min_probability = aim, min_probability
        self.min_count, self.min_predicted, self.min_keep = min_count, min_predicted, min_keep
        self.min_group, self.max_growth, self.no_amplification = min_group, max_growth, no_amplification
        self.reference, self.against = reference, against
        self.cv, self.prefit, self.time_limit, self.seed = cv, prefit, time_limit, seed

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the classifier, and then the rule. It warns if the requirements cannot be met.

        Args:
            X: The features.
            y: Each item's class, or its row of 0 and 1.
            sensitive_features: Each item's group, unless a column of `X` holds it.
            sample_weight: Goes to the classifier, or in a pipeline to its last step.
            groups: Goes to `cv`.
            **fit_params: Go to the classifier.
        """
        self._check_parameters()
        require_one_index(X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        X, y = indexable(X, _targets(y))
        sensitive, seen = self._groups(X, sensitive_features), self._seen(X)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            fit_params |= self._weights_for_estimator(sample_weight)
        rows, p, folds = self._fit_estimator(seen, y, groups, fit_params)
        options: dict[str, Any] = {"each_group": self.each_group}
        if self.blind:
            tested, chances = self._fit_groups(seen, features.group_names(sensitive), folds)
            rows, ours, theirs = np.intersect1d(rows, tested, return_indices=True)
            p, options["membership"] = p[ours], {name: each[theirs] for name, each in chances.items()}
        weight = None
        if self.weighted and sample_weight is not None:
            # Only their proportions count, so that the least counts still mean items.
            weight = sample_weight / sample_weight.mean()
            options["weight"] = weight[rows]
        reference = self.reference
        if reference is None:
            reference = features.reference_from(y, sensitive, weight, each_group=self.each_group)
        self.calibration_ = self._calibrated(
            p, y[rows], replace(sensitive, values=sensitive.values[rows]), reference, options
        )
        self.rule_ = self.calibration_.rule
        self._warn(seen)
        return self

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Each item's class, or its row of 0 and 1. It does not depend on the other items."""
        like = np.zeros((0, len(self.classes_)), dtype=int) if self._sets() else self.classes_
        return self._apply(X, sensitive_features, "decision")[1].labels_like(like)

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The probabilities, moved so that they agree with `predict`. Their sums meet no limit."""
        p, decided = self._apply(X, sensitive_features, "distribution")
        smoothed = decided.probabilities
        if self.rule_.objective == "accuracy":
            return probabilities.agreeing(p, smoothed, sets=self.rule_.multi_label)
        return smoothed

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def __getstate__(self) -> dict[str, Any]:
        """Without any item's row: a `reference` that `fit` has read is kept as its counts."""
        state = dict(super().__getstate__())
        given, counted = state.pop("_reference", (None, None))
        if given is not None and given is self.reference:
            state["reference"] = counted
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = get_tags(self.estimator).classifier_tags or tags.classifier_tags
        return tags

    def _check_parameters(self) -> None:
        """Before the long work."""
        Constraints(**self._given(_LIMITS))
        Settings(**self._given(_SETTINGS))
        if self.group_estimator is not None and not self.blind:
            raise InputError("group_estimator is for decisions without the group: add blind=True")
        for each in (self.estimator, self.group_estimator):
            if each is not None and not hasattr(each, "predict_proba"):
                raise InputError(
                    f"{type(each).__name__} has no predict_proba: wrap it in CalibratedClassifierCV"
                )

    def _sets(self) -> bool:
        check_is_fitted(self, "rule_")
        return bool(self.rule_.multi_label)

    def _seen(self, X: Any) -> Any:
        return features.without(X, self.sensitive_features) if self.blind else X

    def _fit_estimator(
        self, X: Any, y: Array, groups: Any, params: dict[str, Any]
    ) -> tuple[Ints, Floats, list[Any]]:
        """Fit it. Returns the items that were scored out of fold, their scores, and the folds."""
        self.estimator_ = self._fitted(X, y, params)
        sets = y.ndim == 2
        self.classes_ = np.arange(y.shape[1]) if sets else np.asarray(self.estimator_.classes_)
        of = partial(probabilities.as_decided, classes=self.classes_, sets=sets)
        p, self._thresholds = of(self.estimator_, X)
        folds = probabilities.make_folds(self.cv, X, y, groups) if self.blind or not self.prefit else []
        if self.prefit:
            return np.arange(len(y)), p, folds
        return *probabilities.out_of_fold(self.estimator, X, y, folds, params, lambda *on: of(*on)[0]), folds

    def _calibrated(
        self, p: Floats, y: Array, groups: features.Groups, reference: Any, options: dict[str, Any]
    ) -> Calibration:
        """A probability of 0 forbids a class, but from a tree it only means that a leaf was pure. So where
        most are 0 or 1, or they are in the way, they are read as hard decisions, which may change by lot.
        """
        limits = self._given(_LIMITS)
        if self.positive is None and y.ndim == 1 and len(self.classes_) == 2:
            limits["positive"] = self.classes_[1]
        sure = np.mean((p == 0) | (p == 1))
        for kind in [PROBABILITY] * bool(sure < MOSTLY) + [DECISION] * bool(sure):
            corpus = features.corpus_of(
                p, self.classes_, self._thresholds, y, groups, reference, score_kind=kind, **options
            )
            if (result := calibrate(corpus, **self._given(_SETTINGS), **limits)).feasible:
                break
        self._reference = self.reference, corpus.reference
        return result

    def _fit_groups(self, X: Any, names: Array, folds: list[Any]) -> tuple[Ints, dict[str, Floats]]:
        """Fit P(group) on the items that have one. Returns the tested items, and their P(group) by name."""
        estimator = self.estimator if self.group_estimator is None else self.group_estimator
        estimator = estimator if isinstance(estimator, FrozenEstimator) else probabilities.Numbered(estimator)
        known = np.flatnonzero(names != "")
        self.group_estimator_ = clone(estimator).fit(_safe_indexing(X, known), names[known])
        classes = np.asarray(self.group_estimator_.classes_)
        if not np.array_equal(classes, np.unique(names[known])):
            raise InputError(
                "the estimator cannot be fitted again to predict the group: pass group_estimator="
            )
        folds = [(np.intersect1d(train, known), test) for train, test in folds]
        of = partial(probabilities.plain, classes=classes, sets=False)
        rows, chances = probabilities.out_of_fold(estimator, X, names, folds, {}, of)
        return rows, dict(zip(classes.tolist(), chances.T, strict=True))

    def _warn(self, X: Any) -> None:
        result = self.calibration_
        if not result.feasible:
            faults = "; ".join(f"{fault['label']}: {fault['reason']}" for fault in result.faults[:3])
            warnings.warn(f"the constraints are not met ({result.status}). {faults}", stacklevel=3)
        elif not result.passed:
            warnings.warn(str(result.outlook), stacklevel=3)
        if self.rule_.temperature and 2 * len(np.unique(features.row_numbers(X))) < features.count_rows(X):
            warnings.warn(
                "the rule splits tied items by a hash of their rows, and most rows of X repeat, so predict "
                "may miss the requirements: add a column that tells the items apart",
                stacklevel=3,
            )

    def _apply(self, X: Any, sensitive_features: Any, mode: Mode) -> tuple[Floats, Predictions]:
        (X,) = indexable(X)
        sets, rule, seen = self._sets(), replace(self.rule_, mode=mode), self._seen(X)
        beside: dict[str, Any] = {"id": features.row_numbers(seen) if rule.temperature else None}
        if rule.blind:
            known = np.asarray(self.group_estimator_.classes_)
            chances = probabilities.plain(self.group_estimator_, seen, known, sets=False)
            beside["membership"] = chances @ (
                lookup(known, rule.groups)[:, None] == np.arange(len(rule.groups))
            )
        else:
            beside["group"] = self._groups(X, sensitive_features).values
        if self._thresholds is None:
            # An estimator of the first release did not follow its classifier's thresholds.
            p = probabilities.plain(self.estimator_, seen, self.classes_, sets=sets)
        else:
            p = probabilities.as_decided(self.estimator_, seen, self.classes_, self._thresholds, sets=sets)[0]
        return p, rule.apply(p, labels=list(map(spell, self.classes_)), allow_unmet=True, **beside)


def _targets(y: Any) -> Array:
    """A class for each item, or a dense row of 0 and 1."""
    if y is None:
        raise InputError("RBAClassifier requires y to be passed, but the target y is None")
    check_classification_targets(y)
    if is_multilabel(y):
        return np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    return np.asarray(column_or_1d(y, warn=True))
