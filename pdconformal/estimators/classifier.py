"""`ConformalClassifier`: label sets from a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch, has_labels
from pdconformal.errors import ConformalError, counted, warn
from pdconformal.estimators.base import ConformalEstimator, one_column
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.options import Alphas, parse_alphas
from pdconformal.formula.columns import find_exact, plain
from pdconformal.models import is_classifier


class ConformalClassifier(ClassifierMixin, ConformalEstimator):
    """A scikit-learn classifier that also gives sets of labels.

    Parameters
    ----------
    model : optional
        A classifier with ``predict_proba``. The default is multinomial logistic regression.
    conformity_score : {"probability", "cumulative", "ordinal"}
    by : column name or list of names, optional
        ``"y"`` stands for the labels, and gives coverage within each class. If `X` has a column of
        that name, write ``"y_"``.
    method, alpha, formula, cluster, shift, missing, empty, random_state, n_jobs, progress
        As for `ConformalRegressor`.

    Attributes
    ----------
    classes_ : array
    fit_, n_features_in_, feature_names_in_
        As for `ConformalRegressor`.

    Examples
    --------
    >>> import pdconformal as pc
    >>> penguins = pc.datasets.load("penguins").dropna()
    >>> X, y = penguins[["bill_length_mm", "bill_depth_mm"]], penguins["species"]
    >>> classifier = pc.ConformalClassifier(method="cv_plus").fit(X[::2], y[::2])
    >>> list(classifier.predict_set(X[1::2]).columns)
    ['Adelie', 'Chinstrap', 'Gentoo']
    """

    def __init__(
        self,
        model: Any = None,
        method: Any = "auto",
        alpha: Any = 0.1,
        conformity_score: Any = "probability",
        formula: str | None = None,
        *,
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Any = None,
        missing: str = "auto",
        empty: bool = True,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model, self.method, self.alpha = model, method, alpha
        self.conformity_score, self.formula = conformity_score, formula
        self.by, self.cluster, self.shift, self.missing = by, cluster, shift, missing
        self.empty = empty
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model and calibrate it.

        Parameters
        ----------
        X : array, sparse matrix or frame
        y : array of labels
        sample_weight : array, optional

        Returns
        -------
        self

        Examples
        --------
        >>> import pdconformal as pc
        >>> pc.ConformalClassifier().fit([[1], [2], [3], [4]], [7, 5, 7, 5]).classes_
        array([5, 7])
        """
        if self.model is not None and not is_classifier(self.model):
            raise ConformalError(
                f"{type(self.model).__name__} is not a classifier. Pass one that has "
                "predict_proba, or use pc.ConformalRegressor."
            )
        frame, y = self._frame(X, reset=True), one_column(y)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        classes, codes = np.unique(y, return_inverse=True)
        self._fit(frame, pd.Categorical.from_codes(codes, classes), sample_weight)
        # A fitted model may know more classes, and a class may lose all its rows to missing values.
        known = self._predictor.classes
        places = find_exact(known, [*map(plain, classes)])
        others = [label for label, place in zip(known, places, strict=True) if place < 0]
        self.classes_ = np.union1d(classes, np.array(others)) if others else classes
        self._places = np.array(find_exact(known, [*map(plain, self.classes_)]))
        self._commonest = classes[np.bincount(codes).argmax()]
        return self

    def predict_proba(self, X: Any) -> Array:
        """The model's probabilities, with a column for each of `classes_`.

        Parameters
        ----------
        X : array, sparse matrix or frame

        Returns
        -------
        array
            NaN for a row that the model cannot take.

        Examples
        --------
        >>> import pdconformal as pc
        >>> classifier = pc.ConformalClassifier().fit([[1], [2], [3], [4]], [7, 5, 7, 5])
        >>> classifier.predict_proba([[2.5]]).round(3)
        array([[0.5, 0.5]])
        """
        usable, found = self._predictions(X)
        probabilities = np.zeros((len(usable), len(self.classes_)))
        probabilities[np.ix_(usable, self._places)] = found
        probabilities[~usable] = np.nan
        return probabilities

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row.

        Parameters
        ----------
        X : array, sparse matrix or frame

        Returns
        -------
        array
            A row that the model cannot take gets the commonest label, with a warning.

        Examples
        --------
        >>> import pdconformal as pc
        >>> pc.ConformalClassifier().fit([[1], [2], [3], [4]], [7, 5, 7, 5]).predict([[9]])
        array([5])
        """
        probabilities = self.predict_proba(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        unusable = np.isnan(probabilities[:, 0])
        _warn_of_unusable(unusable, "the commonest label")
        labels[unusable] = self._commonest
        return labels

    def predict_set(self, X: Any, alpha: Any = None) -> pd.DataFrame:
        """Which labels are in each row's set.

        Parameters
        ----------
        X : array, sparse matrix or frame
            Training rows in a pandas frame are recognised by their labels, and held out.
        alpha : float or list of float, optional
            The default is the one that it was fitted with.

        Returns
        -------
        DataFrame
            Booleans, with a column for each of `classes_`, under the index of `X`. A list of alphas
            adds an outer level to the index. A row that the model cannot take gets every label,
            with a warning.

        Examples
        --------
        >>> import pdconformal as pc
        >>> cars = pc.datasets.load("mpg")
        >>> classifier = pc.ConformalClassifier().fit(cars[["weight"]].to_numpy(), cars["origin"])
        >>> classifier.predict_set([[4500]])
           Europe  Japan   USA
        0   False  False  True
        """
        new_data = self._new_data(X, labelled=has_labels(X))
        alphas = self._predictor.options.alphas if alpha is None else parse_alphas(alpha)
        return self._predictor.answer(new_data, partial(self._members, alphas))

    def _members(self, alphas: Alphas, frame: pd.DataFrame, batch: Batch) -> pd.DataFrame:
        assert isinstance(self._predictor, LabelPredictor)
        found, tables = self._predictor.label_sets(batch, alphas.values), {}
        _warn_of_unusable(~batch.usable, "every label")
        for value in alphas.values:
            members = np.zeros((len(frame), len(self.classes_)), bool)
            members[:, self._places] = found.members(value)
            members[~batch.usable] = True
            tables[value] = pd.DataFrame(members, frame.index, self.classes_)
        return pd.concat(tables, names=["alpha"]) if alphas.listed else tables[alphas.first]


def _warn_of_unusable(unusable: Array, answer: str) -> None:
    count = int(unusable.sum())
    if count:
        warn(
            f"The model cannot take {counted(count, 'row')}, for a missing or undefined predictor. "
            f'Such rows get {answer}. With missing="impute", missing values are filled in.'
        )
