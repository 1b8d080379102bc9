"""`Fit`: a formula, a model, a score and a method, fitted once and asked many times."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import cloudpickle
import pandas as pd

from pdconformal.core.runner import Work
from pdconformal.data.reader import Batch, Reader
from pdconformal.data.user_splits import Placement
from pdconformal.fitting import options
from pdconformal.fitting import problem as assembly
from pdconformal.fitting.intervals import intervals
from pdconformal.fitting.predictor import Engine
from pdconformal.fitting.response_scale import Units
from pdconformal.formula import caller_namespace
from pdconformal.methods import auto, method_for
from pdconformal.models import regressor_for
from pdconformal.results import diagnostics
from pdconformal.results import reports as facts
from pdconformal.results.frame import IntervalFrame, interval_frame
from pdconformal.scores.base import score_for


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

    def __init__(
        self,
        frame: pd.DataFrame,
        formula: str,
        *,
        method: Any = "auto",
        alpha: Any = 0.1,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Any = None,
        shift: Any = None,
        sample_weight: Hashable | None = None,
        clip: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        namespace: Mapping[str, Any] | None = None,
        own_rows_next: bool = False,
    ) -> None:
        self._alphas, seed = options.alphas(alpha), options.seed(random_state)
        limits, work = options.clip(clip), Work(n_jobs, progress)
        given, scorer = method_for(method), score_for(score)
        layers = given.layers if given else ()
        if given:
            assembly.check_combination(given, scorer, by=by, shift=shift)
        self._reader = reader = Reader(
            frame,
            formula,
            caller_namespace() if namespace is None else namespace,
            by=by,
            shift=shift,
            sample_weight=sample_weight,
            spread_formula=getattr(scorer, "formula", None),
            reserved=[f for layer in layers if isinstance(f := layer.setting("folds"), str)],
        )
        design, observed = reader.design, reader.own.observed
        assert observed is not None
        if given and given.setting("prefit"):
            regressor, rows = assembly.prefit(model, reader, scorer), reader.training
        else:
            rows = reader.training
            regressor = regressor_for(model, design.layout, rows, seed)
        first = self._alphas.values[0]
        problem = assembly.pose(
            reader, rows, regressor, scorer, side=side, alpha=first, seed=seed, work=work
        )
        self.reason: str | None = None
        if given is None:
            given, self.reason = auto.choose(problem, regressor)
        self.method = given
        self.formula, self.model, self.score, self.side = formula, regressor.name, scorer.name, side
        self.n, self.n_dropped = len(rows), len(frame) - len(rows)
        self._units = Units(
            design.response, rows.y, observed[reader.trained], regressor.support, limits
        )
        placement = Placement(reader.own.frame, reader.trained, observed, seed)
        with work.call():
            self._engine = Engine(self.method.placed(placement), problem, own_rows_next)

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
        return self._predict(self._batch(new_data), self._levels(alpha))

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
        return diagnostics.scores(self._engine, self._reader, self._alphas, self.score)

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
        return diagnostics.p_values(self._engine, self._units, self._batch(new_data))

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
        batch = self._batch(new_data)
        return diagnostics.sets(self._engine, self._units, batch, self._levels(alpha))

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
        batch = self._reader.own if new_data is None else self._batch(new_data)
        return diagnostics.stability(self._engine, batch, facts.scale_name(self))

    def _levels(self, alpha: Any) -> options.Alphas:
        return self._alphas if alpha is None else options.alphas(alpha)

    def _batch(self, new_data: Any) -> Batch:
        weigh = any(layer.weighs_new_rows for layer in self.method.layers)
        if new_data is None:
            return self._reader.own_rows(weigh)
        return self._reader.read(options.frame(new_data), self._engine.problem.rows, weigh)

    def _predict(self, batch: Batch, alphas: options.Alphas) -> IntervalFrame:
        found = intervals(self._engine, self._units, self._reader.groups, batch, alphas.values)
        return interval_frame(self, batch, self._units.response, found, alphas.listed)

    def __repr__(self) -> str:
        return facts.of_fit(self).text()

    def _repr_html_(self) -> str:
        return facts.of_fit(self).html()

    # Through cloudpickle, so that a fit with a lambda or a notebook's class can be pickled.
    def __getstate__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.__dict__))

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))
