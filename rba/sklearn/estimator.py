"""What the classifier and the regressor share: a wrapped estimator, the items' groups, and a rule."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags

from rba.core.arrays import Array, Floats
from rba.core.errors import InputError
from rba.core.migrations import Migrated
from rba.sklearn import features, probabilities

_ROUTED = {"sensitive_features": True}


class RuledEstimator(Migrated, MetaEstimatorMixin, BaseEstimator):
    """An estimator with a rule behind it. Subclasses take these attributes as parameters."""

    estimator: Any
    sensitive_features: Any
    prefit: bool
    weighted: bool

    __metadata_request__fit = _ROUTED | {"sample_weight": True, "groups": True}
    __metadata_request__predict = _ROUTED
    __metadata_request__predict_proba = _ROUTED
    __metadata_request__score = _ROUTED | {"sample_weight": True}

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def __getstate__(self) -> dict[str, Any]:
        """Without the calibration, which holds every item's scores."""
        return {name: value for name, value in super().__getstate__().items() if name != "calibration_"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _groups(self, X: Any, given: Any) -> features.Groups:
        return features.read_groups(X, given, self.sensitive_features)

    def _weights_for_estimator(self, weight: Floats) -> dict[str, Floats]:
        if not self.prefit and (keyword := probabilities.weight_keyword(self.estimator)):
            return {keyword: weight}
        if not self.weighted:
            why = (
                "a prefit estimator is not fitted again" if self.prefit else "the estimator takes no weights"
            )
            raise InputError(
                f"{why}: leave out sample_weight, or count it in the requirements with weighted=True"
            )
        return {}

    def _fitted(self, X: Any, y: Array, params: dict[str, Any]) -> Any:
        if self.prefit and params:
            raise InputError(f"a prefit estimator is not fitted again: leave out {min(params)}")
        return self.estimator if self.prefit else probabilities.fitted(self.estimator, X, y, params)
