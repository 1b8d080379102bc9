"""The front door for scikit-learn: `ConformalRegressor` and `ConformalClassifier`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from pdconformal.core.rows import Array
from pdconformal.data.frames import as_frame, has_labels
from pdconformal.errors import ConformalError, counted, warn
from pdconformal.fitting.options import Options, parse_alphas
from pdconformal.formula.columns import find_exact, plain
from pdconformal.formula.limits import check_size
from pdconformal.formula.text import quoted
from pdconformal.models import is_classifier
from pdconformal.results.fit import Fit
from pdconformal.results.fitted_formula import FittedFormula


class _ConformalEstimator(BaseEstimator):
    """Turns `X` and `y` into a frame and a formula. Its parameters are the options of `fit`."""

    formula: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, frame: pd.DataFrame, response: Any, sample_weight: Any) -> Self:
        check_consistent_length(frame, response, sample_weight)
        settings = self.get_params(deep=False)
        del settings["formula"]
        settings["score"] = settings.pop("conformity_score")
        frame, name = frame.copy(deep=False), _unused_name("y", frame)
        frame[name] = response
        if sample_weight is not None:
            settings["sample_weight"] = weight = _unused_name("sample_weight", frame)
            frame[weight] = column_or_1d(np.asarray(sample_weight), dtype=np.float64)
        # No variables: the caller may well be a Pipeline or a worker, not the formula's author.
        formula = f"{quoted(name)} ~ {self._right_side()}"
        self._fitted = FittedFormula.of(frame, formula, Options.of(**settings), {})
        self.fit_ = Fit(self._fitted)
        return self

    def _right_side(self) -> str:
        formula = "." if self.formula is None else self.formula
        if not isinstance(formula, str) or formula.rpartition("~")[0].strip():
            raise ConformalError(
                f'formula={formula!r} must be a right-hand side only, such as "x0 + log(x1)". The '
                "response is the y that fit is given."
            )
        return formula.rpartition("~")[2].strip()

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """`X` with named columns: its own names, or x0, x1 and so on."""
        frame = as_frame(X) if _is_frame(X) else pd.DataFrame(_checked_array(X, reset), copy=False)
        if frame.empty:
            raise ConformalError(f"X is empty: its shape is {frame.shape}.")
        validate_data(self, frame, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(frame.shape[1])])
        frame = frame.set_axis(list(names), axis=1)
        return frame if _is_frame(X) else frame.infer_objects()

    def _new_data(self, X: Any, *, labelled: bool) -> Any:
        """`X` as a fit takes it. Only with labels is a training row recognised."""
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        return frame if labelled else dict(frame.reset_index(drop=True).items())

    def _predictions(self, X: Any) -> tuple[Array, Array]:
        """Which rows can be predicted, and the model's output for those."""
        new_data = self._new_data(X, labelled=False)
        _, batch = self._fitted.read(new_data)
        return batch.usable, self._fitted.predictor.predictions(batch.rows)


class ConformalRegressor(RegressorMixin, _ConformalEstimator):
    """A scikit-learn regressor that also gives prediction intervals.

    `X` is an array, a sparse matrix, or a pandas or polars frame. Columns without names are called
    ``x0``, ``x1`` and so on.

    Parameters
    ----------
    model : optional
        As for ``df.conformal.fit``. The default is least squares. Put any step that learns from
        the data in here, as a Pipeline, so that the guarantee covers it.
    method, alpha
        As for ``df.conformal.fit``.
    conformity_score : {"absolute", "signed", "scaled", "quantile"}, Scaled or Quantile
        What ``df.conformal.fit`` calls `score`, a name that scikit-learn has taken.
    formula : str, optional
        A right-hand side, such as ``"log(x0) + x1"``. The default is ``"."``: every column. It can
        use the built-in functions, but not variables or functions of your own.
    side, by, cluster, shift, missing, clip, random_state, n_jobs, progress
        As for ``df.conformal.fit``. Names are those of columns of `X`.

    Attributes
    ----------
    fit_ : Fit
        The fit behind it, for summaries, charts and saving.
    n_features_in_ : int
    feature_names_in_ : array of str
        If `X` had names.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> X, y = engel[["income"]], engel["foodexp"]
    >>> regressor = pc.ConformalRegressor(formula="log(income)").fit(X[:200], y[:200])
    >>> regressor.predict_interval(X[200:]).shape
    (35, 2)
    """

    def __init__(
        self,
        model: Any = None,
        method: Any = "auto",
        alpha: Any = 0.1,
        conformity_score: Any = "absolute",
        formula: str | None = None,
        *,
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Any = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model, self.method, self.alpha = model, method, alpha
        self.conformity_score, self.formula = conformity_score, formula
        self.side, self.by, self.cluster, self.shift = side, by, cluster, shift
        self.missing, self.clip = missing, clip
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model and calibrate it.

        Parameters
        ----------
        X : array, sparse matrix or frame
        y : array of numbers
            Matched with the rows of `X` by position.
        sample_weight : array, optional
            Weights for fitting the model. Each row still counts once in calibration.

        Returns
        -------
        self

        Examples
        --------
        >>> import pdconformal as pc
        >>> pc.ConformalRegressor().fit([[1], [2], [3]], [2, 4, 7]).fit_.formula
        'y ~ .'
        """
        if is_classifier(self.model):
            raise ConformalError(
                f"{type(self.model).__name__} is a classifier. Use pc.ConformalClassifier."
            )
        frame = self._frame(X, reset=True)
        y = check_array(_one_column(y), ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(frame, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Point predictions, which take no work for intervals.

        Parameters
        ----------
        X : array, sparse matrix or frame

        Returns
        -------
        array
            NaN for a row that the model cannot take, such as one with a gap under least squares.

        Examples
        --------
        >>> import pdconformal as pc
        >>> pc.ConformalRegressor().fit([[1], [2], [3]], [2, 4, 6]).predict([[5]]).round(6)
        array([10.])
        """
        usable, found = self._predictions(X)
        predictions = np.full(len(usable), np.nan)
        predictions[usable] = found
        return predictions

    def predict_interval(self, X: Any, alpha: Any = None) -> pd.DataFrame:
        """Prediction intervals.

        Parameters
        ----------
        X : array, sparse matrix or frame
            Training rows in a pandas frame are recognised by their labels, and held out.
        alpha : float or list of float, optional
            The default is the one that it was fitted with.

        Returns
        -------
        DataFrame
            `lower` and `upper`, under the index of `X`. A list of alphas gives long form, with an
            `alpha` column.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> regressor = pc.ConformalRegressor().fit(engel[["income"]].to_numpy(), engel["foodexp"])
        >>> list(regressor.predict_interval([[1000]], alpha=0.2).columns)
        ['lower', 'upper']
        """
        new_data = self._new_data(X, labelled=has_labels(X))
        result = self.fit_.predict(new_data, alpha)
        listed = self._fitted.options.alphas.listed if alpha is None else np.iterable(alpha)
        return result[["alpha"] * listed + ["lower", "upper"]]


class ConformalClassifier(ClassifierMixin, _ConformalEstimator):
    """A scikit-learn classifier that also gives sets of labels.

    Parameters
    ----------
    model : optional
        A classifier with ``predict_proba``. The default is multinomial logistic regression.
    conformity_score : {"probability", "cumulative"}
    by : column name or list of names, optional
        ``"y"`` stands for the labels, and gives coverage within each class. If `X` has a column of
        that name, write ``"y_"``.
    method, alpha, formula, cluster, shift, missing, random_state, n_jobs, progress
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
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.model, self.method, self.alpha = model, method, alpha
        self.conformity_score, self.formula = conformity_score, formula
        self.by, self.cluster, self.shift, self.missing = by, cluster, shift, missing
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
        frame, y = self._frame(X, reset=True), _one_column(y)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        classes, codes = np.unique(y, return_inverse=True)
        self._fit(frame, pd.Categorical.from_codes(codes, classes), sample_weight)
        # A fitted model may know more classes, and a class may lose all its rows to gaps.
        known = self._fitted.reader.design.response.classes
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
        probabilities[np.ix_(usable, self._places)] = found.reshape(-1, len(self._places))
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
        labels, unusable = (
            self.classes_[probabilities.argmax(axis=1)],
            np.isnan(probabilities[:, 0]),
        )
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
        alphas = self._fitted.options.alphas if alpha is None else parse_alphas(alpha)
        (frame, batch), predictor = self._fitted.read(new_data), self._fitted.label_predictor
        found, tables = predictor.label_sets(batch, alphas.values), {}
        _warn_of_unusable(~batch.usable, "every label")
        for value in alphas.values:
            members = np.zeros((len(frame), len(self.classes_)), bool)
            members[:, self._places] = found.members(value)
            members[~batch.usable] = True
            tables[value] = pd.DataFrame(members, frame.index, self.classes_)
        return pd.concat(tables, names=["alpha"]) if alphas.listed else tables[alphas.first]


def _warn_of_unusable(unusable: Array, answer: str) -> None:
    if count := int(unusable.sum()):
        warn(
            f"The model cannot take {counted(count, 'row')}, for a missing or undefined predictor. "
            f'Such rows get {answer}. With missing="impute", gaps are filled in.'
        )


def _is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (hasattr(X, "to_pandas") and hasattr(X, "columns"))


def _checked_array(X: Any, training: bool) -> Array:
    """Numbers or, if it holds any text, objects."""
    if sparse.issparse(X):
        check_size("A sparse X", X.shape[-1], X.shape[0])
        X = X.toarray()
    cells = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    has_text = cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat)
    return check_array(
        cells if has_text else X,
        dtype=object if has_text else np.float64,
        ensure_all_finite="allow-nan" if training and not has_text else False,
        ensure_min_samples=2 if training else 1,
        input_name="X",
    )


def _one_column(y: Any) -> Array:
    if y is None:
        raise ConformalError("fit requires y to be passed, but the target y is None.")
    return column_or_1d(y, warn=True)


def _unused_name(name: str, frame: pd.DataFrame) -> str:
    while name in frame.columns:
        name += "_"
    return name
