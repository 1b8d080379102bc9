"""`ConformalRegressor`: prediction intervals from a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array

from pdconformal.core.rows import Array, placed
from pdconformal.data.batch import has_labels
from pdconformal.errors import ConformalError
from pdconformal.estimators.base import ConformalEstimator, one_column
from pdconformal.models import is_classifier


class ConformalRegressor(RegressorMixin, ConformalEstimator):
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
    conformity_score : {"absolute", "signed", "scaled", "quantile", "adaptive"}, Scaled or Quantile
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
        clip: tuple[float | None, float | None] | str | None = None,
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
        y = check_array(one_column(y), ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(frame, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Point predictions, which take no work for intervals.

        Parameters
        ----------
        X : array, sparse matrix or frame

        Returns
        -------
        array
            NaN for a row that the model cannot take, such as one with a missing value under least
            squares.

        Examples
        --------
        >>> import pdconformal as pc
        >>> pc.ConformalRegressor().fit([[1], [2], [3]], [2, 4, 6]).predict([[5]]).round(6)
        array([10.])
        """
        usable, found = self._predictions(X)
        return placed(found, usable)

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
        listed = self._predictor.options.alphas.listed if alpha is None else np.iterable(alpha)
        return result[(["alpha"] if listed else []) + ["lower", "upper"]]
