"""The front door for scikit-learn. It is imported only on first use."""

from pdconformal.estimators.classifier import ConformalClassifier
from pdconformal.estimators.regressor import ConformalRegressor

__all__ = ["ConformalClassifier", "ConformalRegressor"]
