"""`Fit`: a formula, a model, a score and a method, fitted once and asked many times."""

from __future__ import annotations

from typing import Any

import pandas as pd

from pdconformal.fitting.options import Alphas, parse_alphas
from pdconformal.results import diagnostics, reports
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.results.frame import IntervalFrame, interval_frame
from pdconformal.results.keywords import with_keyword_hints


class Fit:
    """A fitted conformal predictor, as `df.conformal.fit` returns it.

    Changing alpha or the rows never refits, except in full conformal for a model with no closed
    form. The extra fits that the frame's own rows need are made once, on first use. A pickled
    fit opens only in the same version of pdconformal.

    Attributes
    ----------
    formula : str
    method : method
        The settings, also when they were chosen by ``"auto"``.
    reason : str or None
        Why ``"auto"`` chose them.
    model, score, side : str
        Their names.
    n, n_dropped : int
        The rows that were trained on, and the incomplete ones that were not.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method="jackknife_plus")
    >>> fit.predict({"income": 1000}, alpha=[0.05, 0.2])[["alpha", "lower", "upper"]].round(2)
       alpha   lower   upper
    0   0.05  ...
    0   0.20  ...
    """

    def __init__(self, fitted: FittedFormula) -> None:
        self._fitted, predictor, options = fitted, fitted.predictor, fitted.options
        self.formula, self.method, self.reason = (
            fitted.formula,
            predictor.settings,
            predictor.reason,
        )
        self.model, self.score, self.side = (
            predictor.regressor.name,
            options.score.name,
            options.side,
        )
        self.n, self.n_dropped = fitted.n, fitted.n_dropped

    @with_keyword_hints
    def predict(self, new_data: Any = None, alpha: Any = None) -> IntervalFrame:
        """Prediction intervals.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            The rows to predict. The default is the frame's own rows, each held out.
        alpha : float or list of float, optional
            The default is the fit's.

        Returns
        -------
        IntervalFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> list(fit.predict({"income": [500, 1000]}).columns)
        ['income', 'pred', 'lower', 'upper', 'width']
        """
        fitted, alphas = self._fitted, self._alphas(alpha)
        frame, batch = fitted.read(new_data)
        found = fitted.predictor.intervals(batch, alphas.values)
        return interval_frame(self, fitted, frame, batch, found, alphas.listed)

    def scores(self) -> pd.DataFrame:
        """The held-out score of each calibration row, and its rank within its group.

        Exact full conformal holds no row out, so it gives the jackknife's scores. The signed
        score is shown as y - mu(x).

        Returns
        -------
        DataFrame
            `score` and `rank`, after any `by` columns, under the frame's index. Its `.plot()`
            charts them, with the rank that alpha chooses.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method="cv_plus")
        >>> int(fit.scores()["rank"].max())
        235
        """
        return diagnostics.scores(self._fitted)

    def p_values(self, new_data: Any = None) -> pd.Series:
        """The conformal p-value of each row's response.

        A response is in its prediction set exactly when its p-value exceeds alpha.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            Rows with a response. The default is the frame's own rows, each held out.

        Returns
        -------
        Series

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> (fit.p_values({"income": 1000, "foodexp": [640, 2000]}) > 0.1).tolist()
        [True, False]
        """
        return diagnostics.p_values(self._fitted, new_data)

    def sets(self, new_data: Any = None, alpha: Any = None) -> pd.DataFrame:
        """The pieces of each prediction set, of which `predict` shows only the hull.

        Parameters
        ----------
        new_data, alpha
            As for `predict`.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with one row for each piece, under the input's index. An empty
            set, or a row with a missing predictor, has one row of NaN.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> fit.sets({"income": [500, 1000]}).index.tolist()
        [0, 1]
        """
        return diagnostics.sets(self._fitted, new_data, self._alphas(alpha))

    def stability(self, new_data: Any = None) -> pd.DataFrame:
        """How far the held-out fits stray from the fit to all rows.

        If P{|mu(X) - mu_-i(X)| <= epsilon} >= 1 - nu, then jackknife+ widened by 2 epsilon on
        each side covers 1 - alpha - 4 sqrt(nu) (Barber et al. 2021, Theorem 5). These pairs are
        estimates, so they are a diagnostic and not a guarantee.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            Where to compare the fits. The default is the training rows. Many rows are thinned.

        Returns
        -------
        DataFrame
            `nu`; `epsilon`, on the scale of the formula's left-hand side; and `relative`, which
            is epsilon over the standard deviation of that left-hand side. It has a `.plot()`.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> bool(fit.stability().set_index("nu").loc[0.05, "relative"] < 0.01)
        True
        """
        return diagnostics.stability(self._fitted, new_data)

    def _alphas(self, alpha: Any) -> Alphas:
        return self._fitted.options.alphas if alpha is None else parse_alphas(alpha)

    def __repr__(self) -> str:
        return reports.of_fit(self._fitted).text()

    def _repr_html_(self) -> str:
        return reports.of_fit(self._fitted).html()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._fitted,)
