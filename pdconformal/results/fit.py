"""`Fit`: a formula, a model, a score and a method, fitted once and asked many times."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from functools import cached_property, partial
from typing import Any

import pandas as pd

from pdconformal.core.limits import check_result_size
from pdconformal.data.batch import Batch
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.display.report import fit_html, fit_text
from pdconformal.errors import ConformalError
from pdconformal.fitting.code import names_of
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.main_model import MainModel
from pdconformal.fitting.options import Alphas, parse_alphas
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import caller_namespace
from pdconformal.results import diagnostics, distributions, reports, saving
from pdconformal.results.frame import IntervalFrame, interval_frame
from pdconformal.results.inspection.effects import effect
from pdconformal.results.inspection.importance import importance
from pdconformal.results.inspection.outliers import outliers
from pdconformal.results.inspection.summary import summary
from pdconformal.results.keywords import with_keyword_hints
from pdconformal.results.set_frame import SetFrame, set_frame


class Fit(NotebookDisplay):
    """A fitted conformal predictor, as `df.conformal.fit` returns it.

    Changing alpha or the rows never refits, except in full conformal for a model with no closed
    form. The extra fits that the frame's own rows need are made once, on first use. Keep a fit
    with `save`: a pickled one opens only in the same version of pdconformal.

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
    study : Study or None
        The comparison that chose it, if it came from ``df.conformal.select``. It is not saved.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method="jackknife_plus")
    >>> fit.predict({"income": 1000}, alpha=[0.05, 0.2])[["alpha", "lower", "upper"]].round(2)
       alpha   lower   upper
    0   0.05  ...
    0   0.20  ...
    """

    study: pd.DataFrame | None = None

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self.formula = predictor, predictor.formula
        self.method, self.reason = predictor.settings, predictor.reason
        self.model = predictor.adapter.name
        self.score, self.side = predictor.options.score.name, predictor.options.side
        self.n, self.n_dropped = predictor.n, predictor.n_dropped

    @with_keyword_hints
    def predict(
        self, new_data: Any = None, alpha: Any = None, *, side: str | None = None
    ) -> IntervalFrame | SetFrame:
        """Prediction intervals or, if the response has classes, label sets.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            The rows to predict. The default is the frame's own rows, each held out.
        alpha : float or list of float, optional
            The default is the fit's.
        side : {"both", "upper", "lower"}, optional
            The default is the fit's. Another needs no refit.

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> list(fit.predict({"income": [500, 1000]}).columns)
        ['income', 'pred', 'lower', 'upper', 'width']
        """
        predictor, alphas = self._predictor, self._alphas(alpha)
        names = {**predictor.options.names, **names_of({"new_data": new_data}, caller_namespace())}
        predictor = predictor.with_options(names=names, side=self.side if side is None else side)
        predictor.options.for_response(predictor.design.response)  # classes have no sides

        def result(frame: pd.DataFrame, batch: Batch) -> IntervalFrame | SetFrame:
            check_result_size(len(frame), len(alphas.values), frame.shape[1])
            if isinstance(predictor, LabelPredictor):
                return set_frame(self, predictor, frame, batch, alphas)
            found = predictor.intervals(batch, alphas.values)
            return interval_frame(self, predictor, frame, batch, found, alphas.listed)

        return predictor.answer(new_data, result)

    def quantiles(self, new_data: Any = None, levels: Any = (0.1, 0.5, 0.9)) -> pd.DataFrame:
        """Quantiles of each row's predictive distribution.

        Each is a one-sided bound, with that bound's guarantee: the upper one at alpha = 1 - q from
        the median up, and the lower one at alpha = q below it.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            The rows to predict. The default is the frame's own rows, each held out.
        levels : float or list of float, default (0.1, 0.5, 0.9)

        Returns
        -------
        DataFrame
            Under the input's index, with one column for each level, labelled by the level.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> fit.quantiles({"income": 1000}, [0.1, 0.5, 0.9]).round(-1).values.tolist()
        [[520.0, 670.0, 780.0]]
        """
        return distributions.quantiles(self._predictor, new_data, levels)

    def probability(
        self, new_data: Any = None, *, above: Any = None, below: Any = None
    ) -> pd.Series | pd.DataFrame:
        """The chance that each row's response is above a limit, at or below one, or between two.

        The chances are estimates, from how often held-out rows with such a prediction passed the
        limit. They are calibrated on average over exchangeable rows, not for each row. A one-sided
        chance is never 0 or 1.

        For classes, give no limit: it is a column for each label, with the model's own chances.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            The rows to predict. The default is the frame's own rows, each held out.
        above, below : number or column name, optional
            In the response's own units. With both, it is the chance that above < y <= below.

        Returns
        -------
        Series or DataFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> fit.probability({"income": [500, 1500]}, above=600).round(1).tolist()
        [0.0, 1.0]
        """
        return distributions.probability(self._predictor, new_data, above, below)

    def plot_distribution(
        self, new_data: Any = None, *, above: Any = None, below: Any = None
    ) -> Any:
        """Chart the distribution functions of up to eight rows.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            The default is the frame's first rows, each held out.
        above, below : number or column name, optional
            Limits to mark, as for `probability`. The legend gives each row's chance.

        Returns
        -------
        altair.LayerChart

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", score="scaled")
        >>> fit.plot_distribution({"income": [500, 1500]}).properties(width=300).width
        300
        """
        return distributions.plot_distribution(self._predictor, new_data, above, below)

    @property
    def estimator(self) -> Any:
        """The fitted model that gives `pred`: a scikit-learn estimator or a statsmodels result.

        Least squares gives statsmodels' OLS result. Under split conformal the model was fitted to
        the training part. Where no one model gives `pred`, as under JaB with refits, it is one
        fitted to all rows. It predicts the formula's left-hand side, less any additive offset.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> round(float(fit.estimator.rsquared), 2)
        0.83
        """
        return self._main_model.estimator

    def coefficients(self) -> pd.DataFrame:
        """The coefficients of `estimator`.

        Returns
        -------
        DataFrame
            One row for each column of the design, labelled by term: `estimate` and, if the
            model has them, `std_error`, `statistic`, `p_value`, and the 95% limits `conf_low` and
            `conf_high`. Those rest on the model's own assumptions, and are no part of
            the conformal guarantee. Under ``cluster=`` they are cluster-robust, as the name over
            the columns says.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> fit.coefficients()[["estimate", "std_error"]].round(3)
                   estimate  std_error
        term
        Intercept   147.475     15.957
        income        0.485      0.014
        """
        table = self._main_model.coefficients
        if table is None:
            raise ConformalError(
                f"There are no coefficients of the formula's terms in {self.model}. Look inside "
                "the fitted model with fit.estimator."
            )
        return table.copy()

    @cached_property
    def _main_model(self) -> MainModel:
        return MainModel(self._predictor)

    def summary(self) -> pd.DataFrame:
        """What R's ``summary`` gives, kept apart from what holds even if the model is wrong.

        Returns
        -------
        DataFrame
            The `coefficients`. Its `statistics` are a Series of R² or the deviance and their like,
            the held-out errors in the response's units, the mean width, and the guarantee. For a
            model with no coefficients, the frame holds those.

        Examples
        --------
        >>> import pdconformal as pc
        >>> summary = pc.datasets.load("engel").conformal.fit("foodexp ~ income").summary()
        >>> summary.statistics[["r_squared", "guarantee"]].round(2).tolist()
        [0.83, 0.9]
        """
        return summary(self._predictor, self._main_model)

    @with_keyword_hints
    def effect(
        self,
        predictor: Hashable | None = None,
        by: Hashable | None = None,
        at: Mapping[Hashable, Any] | None = None,
        alpha: float | None = None,
    ) -> pd.DataFrame:
        """Intervals along one predictor, with the others at their medians or commonest levels.

        The guarantee is an average over real rows, and no promise for each point of the curve.

        Parameters
        ----------
        predictor : column name, optional
            The default is each in turn.
        by : column name, optional
            A curve for each of its levels or, for a number, its 10th, 50th and 90th percentiles.
        at : dict, optional
            Values at which to hold some of the other predictors.
        alpha : float, optional
            The default is the fit's first.

        Returns
        -------
        DataFrame
            The predictor's values (with no name given, `predictor` and `value`), and `pred`,
            `lower`, `upper` and `width`. For classes: `label`, `probability` and `in_set`.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("mpg").conformal.fit("mpg ~ weight + origin")
        >>> fit.effect("origin", at={"weight": 2500})[["origin", "pred"]].round()
           origin  pred
        0  Europe  27.0
        1   Japan  28.0
        2     USA  26.0
        """
        return effect(self._predictor, predictor, by, at, self._one_alpha(alpha))

    @with_keyword_hints
    def importance(self, alpha: float | None = None) -> pd.DataFrame:
        """How much worse the predictions get without each predictor (Lei et al. 2018).

        The model is fitted to half of the rows, once with every predictor and once without each.

        Parameters
        ----------
        alpha : float, optional
            The chance that any of the intervals misses. The default is the fit's first.

        Returns
        -------
        DataFrame
            A row for each `predictor`, largest first. `importance` is the median rise in absolute
            error, with the limits `lower` and `upper`. `p_value` allows for testing them all, and
            is at most alpha just when `lower` is above 0.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("mpg").conformal.fit("mpg ~ weight + year + acceleration")
        >>> fit.importance().query("lower > 0")["predictor"].tolist()
        ['weight', 'year']
        """
        return importance(self._predictor, self._one_alpha(alpha))

    @with_keyword_hints
    def outliers(self, new_data: Any = None, fdr: float = 0.1) -> pd.DataFrame:
        """Some rows, strangest first.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            New rows with their responses. The default is the frame's own rows, for which nothing
            can be proven: one is marked if its score dwarfs the rest.
        fdr : float, default 0.1
            For new rows, the most that the expected share of false marks may be.

        Returns
        -------
        DataFrame
            The rows that have a response, with `pred`, `score`, `p_value` and `outlier`.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> engel.loc[7, "foodexp"] *= 10
        >>> engel.conformal.fit("foodexp ~ income").outliers().query("outlier").index.tolist()
        [7]
        """
        return outliers(self._predictor, new_data, fdr)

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
        return diagnostics.scores(self._predictor)

    def p_values(self, new_data: Any = None) -> pd.Series:
        """The conformal p-value of each row's response.

        A response is in its prediction set exactly when its p-value exceeds alpha. This says
        how unusual a response is. It is not the chance of exceeding it: that is `probability`.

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
        return self._predictor.answer(new_data, partial(diagnostics.p_values, self._predictor))

    def sets(self, new_data: Any = None, alpha: Any = None) -> pd.DataFrame:
        """The pieces of each prediction set, of which `predict` shows only the hull; or its labels.

        Parameters
        ----------
        new_data, alpha
            As for `predict`.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with one row for each piece, under the input's index. An empty
            set, or a row with a missing predictor, has one row of NaN. Label sets have a row for
            each label, likeliest first, with `label` and `p_value`; an empty one has no row.
            A missing `label` stands for any label that training lacked.

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> fit.sets({"income": [500, 1000]}).index.tolist()
        [0, 1]
        """
        question = partial(diagnostics.sets, self._predictor, self._alphas(alpha))
        return self._predictor.answer(new_data, question)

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
        return diagnostics.stability(self._predictor, new_data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, which `pc.load` opens in this and every later release.

        The file holds the training rows, but no column that the fit does not use. It can also hold
        code, as a pickle can. An existing file is replaced only once the new one is complete.

        Parameters
        ----------
        path : str or path
            Such as ``"price.conformal"``.

        Examples
        --------
        >>> import tempfile, pdconformal as pc
        >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/food.conformal")
        """
        saving.save(self._predictor, path)

    def _one_alpha(self, alpha: Any) -> float:
        alphas = self._alphas(alpha)
        if alpha is not None and len(alphas.values) > 1:
            raise ConformalError("This takes one alpha. Make a call for each.")
        return alphas.first

    def _alphas(self, alpha: Any) -> Alphas:
        return self._predictor.options.alphas if alpha is None else parse_alphas(alpha)

    def __repr__(self) -> str:
        return fit_text(reports.of_fit(self._predictor), self._main_model.coefficients_to_show)

    def _repr_html_(self) -> str:
        return fit_html(reports.of_fit(self._predictor), self._main_model.coefficients_to_show)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._predictor,), {"study": self.study}


def load(path: str | os.PathLike[str], objects: Mapping[str, Any] | None = None) -> Fit:
    """Open a file that `Fit.save` wrote. It can run code, so open only files that you trust.

    The version that saved it does not refit. Any other rebuilds the fit on the same splits, and
    warns if it disagrees with the intervals that are stored in the file.

    Parameters
    ----------
    path : str or path
    objects : dict, optional
        Stand-ins, by name, for what cannot be restored, such as a function under another version of
        Python. A name is a variable of the formula, or an option such as ``"model"``.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import tempfile, pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/food.conformal")
    ...     pc.load(f"{folder}/food.conformal").formula
    'foodexp ~ income'
    """
    return Fit(saving.load(path, objects or {}))
