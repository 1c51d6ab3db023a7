"""`RBAClassifier`: any probabilistic classifier, with a rule fitted behind it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rba.constraints.options import Constraints
from rba.core.arrays import Array, Floats, Ints
from rba.core.errors import InputError
from rba.core.names import lookup, spell
from rba.inputs.arguments import require_one_index
from rba.rule.predictions import Predictions
from rba.rule.terms import Mode
from rba.sklearn import features, probabilities
from rba.sklearn.corpus import corpus_of, group_names, reference_from
from rba.sklearn.folds import make_folds, out_of_fold

_ROUTED = {"sensitive_features": True}
_LIMITS = (
    *("margin", "require", "total", "min_count", "min_predicted", "min_keep", "min_group", "max_growth"),
    *("no_amplification", "favorable", "adverse", "positive"),
)


class RBAClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Wraps a classifier so that its predictions meet `require`, or by default keep the shares of training.

    `fit` calibrates the classifier's out-of-fold probabilities and keeps the rule, which `predict` applies
    item by item. Where nothing had to change, the predictions are the classifier's own.

    estimator: any classifier with `predict_proba`, for one class or a set of labels an item.
    sensitive_features: the column of `X` that holds each item's group, by name or position, or several.
        Without it, each method takes the groups themselves as `sensitive_features=`.
    positive: the one class whose rates are held. Of two classes it is the second, unless it is given.
    blind: decide without the group, from the P(group) of a `group_estimator` (by default another
        `estimator`). Neither sees the `sensitive_features` columns.
    weighted: `sample_weight` counts in the requirements too, and not only in the estimator's fit.
    cv: the folds: a number, a splitter or a list of splits.
    prefit: the estimator is fitted already, on other items than `fit` is given. `clone` forgets that fit, as
        it always does; a `FrozenEstimator` keeps it.
    reference: the shares to keep, as `rba.load` takes them. By default those of the items given to `fit`.

    The other parameters are those of `rba.calibrate`. After `fit`, `estimator_` is the fitted classifier,
    `rule_` the `rba.Rule`, and `calibration_` the result, which is not pickled because it holds every score.
    """

    __metadata_request__fit = _ROUTED | {"sample_weight": True, "groups": True}
    __metadata_request__predict = _ROUTED
    __metadata_request__predict_proba = _ROUTED
    __metadata_request__score = _ROUTED | {"sample_weight": True}

    # For estimators that were pickled before these were parameters.
    sensitive_features: Any = None
    require: Mapping[str, float] | None = None
    total: Any = None
    positive: Any = None
    adverse: Any = None
    favorable: Any = None
    objective: Any = None
    group_estimator: Any = None
    against: Any = "training"
    min_group, max_growth = 30, 2.0
    each_group = blind = weighted = False
    _thresholds: Floats | None = None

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
        objective: str | None = None,
        min_count: int = 50,
        min_predicted: int = 10,
        min_keep: float = 0.5,
        min_group: int = 30,
        max_growth: float = 2.0,
        no_amplification: bool = False,
        reference: Any = None,
        against: str = "training",
        cv: Any = 5,
        prefit: bool = False,
        time_limit: float = 60.0,
        seed: int = 0,
    ) -> None:
        self.estimator, self.sensitive_features = estimator, sensitive_features
        self.margin, self.require, self.total = margin, require, total
        self.positive, self.favorable, self.adverse, self.each_group = (
            positive,
            favorable,
            adverse,
            each_group,
        )
        self.blind, self.group_estimator = blind, group_estimator
        self.weighted, self.objective = weighted, objective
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
        """`groups` go to `cv`, and the rest to the estimator. Warns if the requirements cannot be met."""
        from rba.api import calibrate

        limits = {name: getattr(self, name) for name in _LIMITS}
        self._check_parameters(limits)
        sensitive = features.read_groups(X, sensitive_features, self.sensitive_features)
        require_one_index(X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        check_classification_targets(y)
        sets = is_multilabel(y)
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y) if sets else column_or_1d(y, warn=True)
        if sample_weight is not None and not (self.prefit and self.weighted):
            fit_params["sample_weight"] = sample_weight
        seen = self._seen(X)
        folds = make_folds(self.cv, seen, y, groups) if self.blind or not self.prefit else []
        rows, p = self._fit_estimator(seen, y, folds, fit_params)
        options: dict[str, Any] = {"each_group": self.each_group}
        if self.blind:
            tested, options["membership"] = self._fit_groups(seen, group_names(sensitive), folds)
            rows, p = tested, p[np.searchsorted(rows, tested)]
        weight = None
        if self.weighted and sample_weight is not None:
            # Only their proportions count, so that the least counts still mean items.
            weight = np.asarray(sample_weight) / np.mean(sample_weight)
            options["weight"] = weight[rows]
        reference = self.reference
        if reference is None:
            reference = reference_from(y, sensitive, weight, each_group=self.each_group)
        assert self._thresholds is not None
        corpus = corpus_of(
            p,
            self.classes_,
            self._thresholds,
            y[rows],
            replace(sensitive, values=sensitive.values[rows]),
            reference,
            **options,
        )
        if self.positive is None and not sets and len(self.classes_) == 2:
            limits["positive"] = self.classes_[1]
        solving = {"objective": self.objective, "time_limit": self.time_limit, "seed": self.seed}
        result = calibrate(corpus, against=self.against, **solving, **limits)
        self.calibration_ = result
        self.rule_ = self.calibration_.rule
        self._warn(seen)
        return self

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Array:
        """Each item's class, or its row of 0 and 1. It does not depend on the other items."""
        like = np.zeros((0, len(self.classes_)), dtype=int) if self._sets() else self.classes_
        return self._apply(X, sensitive_features, "decision")[1].labels_like(like)

    def predict_proba(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """The probabilities moved by the rule, so that they agree with `predict`. Their sums meet no
        limit.
        """
        p, decided = self._apply(X, sensitive_features, "distribution")
        smoothed = decided.probabilities
        if self.rule_.objective == "accuracy":
            return probabilities.agreeing(p, smoothed, sets=self.rule_.multi_label)
        return smoothed

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "calibration_"}

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.classifier_tags = (
            inner.input_tags,
            inner.classifier_tags or tags.classifier_tags,
        )
        return tags

    def _check_parameters(self, limits: dict[str, Any]) -> None:
        """Before the long work."""
        Constraints(**limits)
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
        self, X: Any, y: Array, folds: list[Any], params: dict[str, Any]
    ) -> tuple[Ints, Floats]:
        """Fit it. Returns the items that have probabilities from a model that did not see them, and those."""
        if self.prefit and params:
            raise InputError(f"a prefit estimator is not fitted again: leave out {min(params)}")
        self.estimator_ = self.estimator if self.prefit else clone(self.estimator).fit(X, y, **params)
        sets = y.ndim == 2
        self.classes_ = np.arange(y.shape[1]) if sets else np.asarray(self.estimator_.classes_)
        of = partial(probabilities.as_decided, classes=self.classes_, sets=sets)
        p, self._thresholds = of(self.estimator_, X)
        if self.prefit:
            return np.arange(len(y)), p
        return out_of_fold(self.estimator, X, y, folds, params, lambda fitted, rows: of(fitted, rows)[0])

    def _fit_groups(self, X: Any, names: Array, folds: list[Any]) -> tuple[Ints, dict[str, Floats]]:
        """Fit P(group) on the items that have one. Returns the tested items, and their P(group) by name."""
        estimator = self.estimator if self.group_estimator is None else self.group_estimator
        known = np.flatnonzero(names != "")
        self.group_estimator_ = clone(estimator).fit(_safe_indexing(X, known), names[known])
        classes = np.asarray(self.group_estimator_.classes_)
        if not np.array_equal(classes, np.unique(names[known])):
            raise InputError(
                "the estimator cannot be fitted again to predict the group: pass group_estimator="
            )
        folds = [(np.intersect1d(train, known), test) for train, test in folds]
        of = partial(probabilities.plain, classes=classes, sets=False)
        rows, chances = out_of_fold(estimator, X, names, folds, {}, of)
        return rows, dict(zip(classes.tolist(), chances.T, strict=True))

    def _warn(self, X: Any) -> None:
        result = self.calibration_
        if not result.feasible:
            faults = "; ".join(f"{fault['label']}: {fault['reason']}" for fault in result.faults[:3])
            warnings.warn(f"the constraints are not met ({result.status}). {faults}", stacklevel=3)
        if self.rule_.temperature and 2 * len(np.unique(features.row_numbers(X))) < features.count_rows(X):
            warnings.warn(
                "the rule splits tied items by a hash of their rows, and most rows of X repeat, so predict "
                "may miss the requirements: add a column that tells the items apart",
                stacklevel=3,
            )

    def _apply(self, X: Any, sensitive_features: Any, mode: Mode) -> tuple[Floats, Predictions]:
        sets, rule, seen = self._sets(), replace(self.rule_, mode=mode), self._seen(X)
        beside: dict[str, Any] = {"id": features.row_numbers(seen) if rule.temperature else None}
        if rule.blind:
            known = np.asarray(self.group_estimator_.classes_)
            chances = probabilities.plain(self.group_estimator_, seen, known, sets=False)
            beside["membership"] = chances @ (
                lookup(known, rule.groups)[:, None] == np.arange(len(rule.groups))
            )
        else:
            beside["group"] = features.read_groups(X, sensitive_features, self.sensitive_features).values
        if self._thresholds is None:
            p = probabilities.plain(self.estimator_, seen, self.classes_, sets=sets)
        else:
            p = probabilities.as_decided(self.estimator_, seen, self.classes_, self._thresholds, sets=sets)[0]
        return p, rule.apply(p, labels=list(map(spell, self.classes_)), allow_unmet=True, **beside)
