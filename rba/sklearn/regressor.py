"""`RBARegressor`: any regressor, with a monotone map for each group fitted behind it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rba.api import calibrate
from rba.core import defaults
from rba.core.arrays import Floats, Ints
from rba.inputs.arguments import require_one_index
from rba.sklearn import features, probabilities
from rba.sklearn.estimator import RuledEstimator


class RBARegressor(RegressorMixin, RuledEstimator):
    """Wraps a regressor so that the groups' predictions have like distributions, or like means.

    `fit` calibrates the regressor's out-of-fold predictions and keeps the rule, which `predict` applies item
    by item. The order of predictions within a group is kept.

    Args:
        estimator: Any regressor of one target.
        sensitive_features: The column of `X` that holds each item's group, by name or position, or several.
            Without it, each method takes the groups themselves as `sensitive_features=`.
        require: `{"ks": D}` or `{"mean": D}`. The default is a Kolmogorov-Smirnov distance of 0.05.
        weighted: Count `sample_weight` in the requirement too, and not only in the estimator's fit.
        aim: "edge" fits the cheapest rule that meets the limit on the items given to `fit`.
        min_probability: Warn if the rule's estimated chance to hold on new items is lower than this.
        min_group: A group with fewer items is changed only by as much as chance cannot explain.
        cv: The folds: a number, a splitter or a list of splits.
        prefit: The estimator is fitted already, on other items than `fit` is given.
        seed: The seed of the resampling behind `probability_met`.

    Attributes:
        estimator_: The fitted regressor.
        rule_: The `rba.Rule`. Its `probability_met` estimates the chance that it holds on new items.
        calibration_: The whole result. It holds every item's prediction, so it is not pickled.

    Examples:
        >>> from sklearn.linear_model import LinearRegression
        >>> rng = np.random.default_rng(0)
        >>> X = np.column_stack([rng.integers(2, size=8000), rng.normal(size=8000)])  # simulated
        >>> model = RBARegressor(LinearRegression(), sensitive_features=0, require={"ks": 0.05})
        >>> model.fit(X, X.sum(axis=1)).calibration_.rule_after.passed
        True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        sensitive_features: Any = None,
        require: Mapping[str, float] | None = None,
        weighted: bool = False,
        aim: str | None = None,
        min_probability: float | None = None,
        min_group: int = defaults.MIN_GROUP,
        cv: Any = 5,
        prefit: bool = False,
        seed: int = defaults.SEED,
    ) -> None:
        self.estimator, self.sensitive_features, self.require = estimator, sensitive_features, require
        self.weighted, self.aim, self.min_probability = weighted, aim, min_probability
        self.min_group, self.cv, self.prefit, self.seed = min_group, cv, prefit, seed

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
        """Fit the regressor, and then the rule. The arguments are those of `RBAClassifier.fit`."""
        require_one_index(X=X, y=y, sensitive_features=sensitive_features, sample_weight=sample_weight)
        X, y = indexable(X, column_or_1d(y, dtype=np.float64, warn=True))
        sensitive = self._groups(X, sensitive_features)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            fit_params |= self._weights_for_estimator(sample_weight)
        self.estimator_ = self._fitted(X, y, fit_params)
        rows: Ints
        if self.prefit:
            rows, predicted = np.arange(len(y)), self.estimator_.predict(X)
        else:
            splitter = GroupKFold(self.cv) if groups is not None and isinstance(self.cv, int) else self.cv
            folds = list(check_cv(splitter).split(X, y, groups))
            rows, predicted = probabilities.out_of_fold(
                self.estimator, X, y, folds, fit_params, lambda fitted, tested: fitted.predict(tested)
            )
        self.calibration_ = calibrate(
            np.ravel(predicted),
            continuous=True,
            group=features.Groups(sensitive.values[rows], sensitive.columns).named,
            true_label=y[rows],
            weight=sample_weight[rows] if self.weighted and sample_weight is not None else None,
            require=self.require or {"ks": defaults.MARGIN},
            **self._given(("aim", "min_probability", "min_group", "seed")),
        )
        self.rule_ = self.calibration_.rule
        if not self.calibration_.passed:
            warnings.warn(str(self.calibration_.outlook), stacklevel=2)
        return self

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Floats:
        """Each item's prediction, through its group's map. It does not depend on the other items."""
        check_is_fitted(self, "rule_")
        (X,) = indexable(X)
        predicted = np.ravel(self.estimator_.predict(X))
        return self.rule_.apply(predicted, group=self._groups(X, sensitive_features).values).scores

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """The coefficient of determination of `predict`."""
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(r2_score(y, predicted, sample_weight=sample_weight))
