"""Classifiers as users hand them over, turned into a `Classifier`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.classifier import AllLabels, Classifier, check_probabilities, every_column
from pdconformal.models.fitted_inputs import CalibrationFrame
from pdconformal.models.logistic import Logistic
from pdconformal.models.prefit import FittedEstimator, FittedResult, Prefit, is_result
from pdconformal.models.spec import Statsmodels
from pdconformal.models.stats_classifier import StatsmodelsClassifier


def is_classifier(model: Any) -> bool:
    """Whether `model=` predicts labels. It may be fitted, or still a class."""
    if isinstance(model, Statsmodels) or is_result(model):
        model = model.model
    kind = model if isinstance(model, type) else type(model)
    bases = {base.__name__ for base in kind.__mro__}
    if bases & {"BinaryModel", "ClassifierMixin"}:
        return True
    if isinstance(model, type) or "RegressorMixin" in bases:
        return False
    tagged = "BaseEstimator" in bases and model.__sklearn_tags__().estimator_type == "classifier"
    return tagged or hasattr(model, "predict_proba")


def classifier_name(model: Any) -> str:
    while hasattr(model, "steps") and not isinstance(model, type):
        model = model.steps[-1][1]
    model = model.model if isinstance(model, Statsmodels) or is_result(model) else model
    return (model if isinstance(model, type) else type(model)).__name__


def classifier_for(
    model: Any, rows: Rows, classes: Sequence[Hashable], seed: int, dtypes: Mapping[Hashable, Any]
) -> Classifier:
    """The classifier that `model=` stands for. Its library is imported only now."""
    if rows.offset is not None:
        raise ConformalError("A classifier cannot take an offset(). Make it an ordinary term.")
    if model is None:
        return Logistic(classes)
    if isinstance(model, type) and not hasattr(model, "loglike"):
        raise ConformalError(
            f"model= needs an instance, not the class. Write model={model.__name__}()."
        )
    if isinstance(model, type | Statsmodels):
        spec = model if isinstance(model, Statsmodels) else Statsmodels(model)
        return StatsmodelsClassifier(spec, rows, classes)
    if is_result(model) or hasattr(model, "loglike"):
        name = type(getattr(model, "model", model)).__name__
        raise ConformalError(
            f"This {name} cannot be refitted to other rows. Pass the class, model=sm.{name}. A "
            "result that was fitted to other rows works with split(..., prefit=True)."
        )
    from pdconformal.models.scikit_classifier import ScikitClassifier

    return ScikitClassifier(model, rows, classes, seed, dtypes)


def fitted_labels(model: Any) -> list[Hashable]:
    """The labels of a fitted classifier's columns, in order."""
    if is_result(model):
        names = getattr(model.model, "_ynames_map", None)
        if names is None:
            return [0, 1]
        # A formula turns text into dummies such as "y[a]".
        return [name.partition("[")[2].removesuffix("]") or name for name in names.values()]
    check_probabilities(model)
    if len(labels := np.asarray(getattr(model, "classes_", [])).tolist()) < 2:
        raise ConformalError(
            f"The fitted {type(model).__name__} must have classes_, with two labels or more: one "
            "for each column of its probabilities."
        )
    return labels


def prefit_classifier(
    model: Any, data: CalibrationFrame, places: Sequence[int], n_labels: int
) -> Prefit:
    """`places` are the positions of its own labels among all those of the response."""
    classifier = (_FittedResult if is_result(model) else _FittedEstimator)(model, data)
    if classifier.takes_offset or data.rows.offset is not None:
        raise ConformalError("A classifier cannot take an offset(). Make it an ordinary term.")
    classifier.places, classifier.n_labels = np.array(places), n_labels
    return classifier


class _FittedClassifier(Prefit):
    places: Array
    n_labels: int

    def _checked(self, predictions: Any, rows: Rows) -> Array:
        return AllLabels(lambda _: every_column(predictions), self.places, self.n_labels)(rows)

    def coefficients(self, rows: Rows, model: Any) -> None:
        return None


class _FittedEstimator(_FittedClassifier, FittedEstimator):
    def _predict(self, X: Any, rows: Rows) -> Any:
        return self.model.predict_proba(self._prepared(X))


class _FittedResult(_FittedClassifier, FittedResult):
    """statsmodels' `predict` gives the probabilities."""
