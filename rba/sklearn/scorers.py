"""Scorers for `scoring=`: how well any classifier's predictions meet a requirement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import is_multilabel

from rba.constraints.families import NEED_REFERENCE, RATES, RATIOS
from rba.constraints.options import REQUIREMENTS
from rba.core.errors import InputError
from rba.core.names import quoted
from rba.sklearn.features import read_groups

FIGURES = (*NEED_REFERENCE, *RATES, "amplification", "deviation")


@dataclass(frozen=True, eq=False)
class Scorer:
    name: str
    sensitive_features: Any
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        from rba.api import audit

        group = read_groups(X, None, self._columns(estimator)).named
        options, rate = dict(self.options), self.name in REQUIREMENTS and self.name not in NEED_REFERENCE
        if rate and not is_multilabel(y) and len(classes := estimator.classes_) == 2:
            options.setdefault("positive", classes[1])
        if not rate and options.get("reference") is None:
            options["against"] = "truth"
        if self.name in REQUIREMENTS:
            options["require"] = {self.name: float(self.name not in RATIOS)}
        weight = None if sample_weight is None else np.asarray(sample_weight) / np.mean(sample_weight)
        truth = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
        predicted = estimator.predict(X)
        if rate and "positive" in options:
            options.setdefault("min_predicted", 1)
        # A model that never says yes has equal rates, though no audit would check them.
        if rate and truth.ndim == 1 and not np.any(predicted == options.get("positive", predicted)):
            return float(self.name in RATIOS)
        result = audit(predicted, group=group, true_label=truth, weight=weight, **options)
        result.require_checked()
        value: Any = (
            result.requirements[0]["value"] if self.name in REQUIREMENTS else getattr(result, self.name)
        )
        return float(value if self.name in RATIOS else -abs(value))

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each this."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _columns(self, estimator: Any) -> Any:
        if self.sensitive_features is not None:
            return self.sensitive_features
        while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
            estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.best_estimator_
        columns = getattr(estimator, "sensitive_features", None)
        if columns is None:
            raise InputError(f'the scorer needs the groups\' column of X: scorer({self.name!r}, "sex")')
        return columns


def scorer(name: str, sensitive_features: Any = None, **options: Any) -> Scorer:
    """A scorer of the predictions' worst figure. Greater is better, so gaps are negated and ratios are not.

    Args:
        name: A requirement, "amplification" (its size, either way) or "deviation".
        sensitive_features: The column of `X` that holds the groups, or several. By default it is that of the
            `RBAClassifier`.
        **options: Those of `rba.audit`. Without a `reference`, shares are compared with those of `y`.

    Returns:
        What `scoring=` takes: a function of a fitted classifier, `X` and `y`.

    Examples:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X, y = [[0], [1]] * 50, [0, 1] * 50
        >>> scorer("parity", sensitive_features=0)(DecisionTreeClassifier().fit(X, y), X, y)
        -1.0
    """
    if name not in FIGURES:
        raise InputError(f"there is no scorer for {quoted(name)}: choose from {', '.join(FIGURES)}")
    return Scorer(name, sensitive_features, options)
