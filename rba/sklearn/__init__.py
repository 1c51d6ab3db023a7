"""scikit-learn meta-estimators, and scorers. Only this package needs scikit-learn."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        'rba.sklearn needs scikit-learn: in the checkout, run pip install ".[sklearn]"'
    ) from error

from rba.sklearn.classifier import RBAClassifier
from rba.sklearn.regressor import RBARegressor
from rba.sklearn.scorers import scorer

__all__ = ["RBAClassifier", "RBARegressor", "scorer"]
