"""Estimators for scikit-learn's Pipelines and searches. They are imported on first use."""

from pdconformal.estimators.classifier import ConformalClassifier
from pdconformal.estimators.regressor import ConformalRegressor

__all__ = ["ConformalClassifier", "ConformalRegressor"]
