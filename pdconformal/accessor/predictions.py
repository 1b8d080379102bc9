"""The calls of `df.conformal` that give intervals or label sets: `fit`, and one for each method."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from pdconformal.accessor.shared_options import (
    Clip,
    Columns,
    NewData,
    Shift,
    documented,
    shared_options,
)
from pdconformal.core.runner import FitRunner, one_bar
from pdconformal.fitting.fit_formula import fit_formula
from pdconformal.fitting.given import GivenColumns
from pdconformal.fitting.options import Options
from pdconformal.formula import caller_namespace
from pdconformal.methods import CVPlus, Full, JaB, JackknifePlus, Split
from pdconformal.methods.base import Method
from pdconformal.results.fit import Fit
from pdconformal.results.frame import IntervalFrame
from pdconformal.results.set_frame import SetFrame


class PredictionCalls:
    _frame: pd.DataFrame

    @documented
    def fit(
        self,
        formula: str,
        *,
        method: Method | str = "auto",
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "default",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = "default",
        empty: bool | None = None,
        by_class: bool | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Fit once, then predict any rows at any alpha.

        With no `method`, what is not set is chosen for the data: the adaptive score where there are
        rows enough, ``clip="auto"``, and Poisson regression for counts with ``offset(log(...))``.
        For classes it is ``empty=False``, with ranks within each large class, or the ordinal score
        if they are ordered. A method that is named has the textbook's defaults.

        Parameters
        ----------
        {formula}
        method : method or str, default "auto"
            Settings such as ``pc.CVPlus(folds=5)``, or a name such as ``"cv_plus"``. "auto"
            chooses from the model and the number of rows, and says why.
        by_class : bool, optional
            Rank each label within its own class, if that has at least 1 / alpha calibration rows.
        {options}

        Returns
        -------
        Fit

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("penguins").conformal.fit("body_mass_g ~ flipper_length_mm")
        >>> fit.method
        Holdout(parts=5, refit=True)
        """
        settings = Options.of(method=method, by_class=by_class, **shared_options(locals()))
        return Fit(fit_formula(self._frame, formula, settings, caller_namespace()))

    @documented
    def split(
        self,
        formula: str,
        *,
        calibration: Any = 0.5,
        prefit: bool = False,
        delta: float | None = None,
        new_data: NewData = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "absolute",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = None,
        empty: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Split conformal intervals: one fit, and coverage of at least 1 - alpha.

        Parameters
        ----------
        {formula}
        calibration : float or boolean mask, default 0.5
            The share of rows that calibrate, or True for each row that does.
        prefit : bool, default False
            The model was fitted to other rows, so every row calibrates.
        delta : float, optional
            With probability 1 - delta, cover at least 1 - alpha given the data.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.split("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.9
        """
        options = shared_options(locals())
        return self._fit_and_predict(formula, Split(calibration, prefit, delta), new_data, options)

    @documented
    def full(
        self,
        formula: str,
        *,
        grid: Any = 50,
        new_data: NewData = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "absolute",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = None,
        empty: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Full conformal intervals: no splitting, and exact for least squares, the lasso and more.

        Parameters
        ----------
        {formula}
        grid : int or array, default 50
            The responses at which a model with no closed form is refitted, for each row.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.full("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.9
        """
        options = shared_options(locals())
        return self._fit_and_predict(formula, Full(grid), new_data, options)

    @documented
    def jackknife_plus(
        self,
        formula: str,
        *,
        new_data: NewData = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "absolute",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = None,
        empty: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Jackknife+ intervals: at least 1 - 2 alpha coverage, and usually about 1 - alpha.

        Parameters
        ----------
        {formula}
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.8
        """
        options = shared_options(locals())
        return self._fit_and_predict(formula, JackknifePlus(), new_data, options)

    @documented
    def cv_plus(
        self,
        formula: str,
        *,
        folds: Any = 10,
        new_data: NewData = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "absolute",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = None,
        empty: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """CV+ intervals: jackknife+ with a fit for each fold instead of each row.

        Parameters
        ----------
        {formula}
        folds : int, labels, column name or scikit-learn splitter, default 10
            A count deals the rows at random.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.cv_plus("body_mass_g ~ flipper_length_mm", folds=5)
        >>> round(r.summary()["guarantee"].item(), 2)
        0.78
        """
        options = shared_options(locals())
        return self._fit_and_predict(formula, CVPlus(folds), new_data, options)

    @documented
    def jab(
        self,
        formula: str,
        *,
        resamples: Any = 200,
        aggregate: str = "mean",
        new_data: NewData = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = "absolute",
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = None,
        empty: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Jackknife+-after-bootstrap intervals. A forest is trained only once.

        Parameters
        ----------
        {formula}
        resamples : int or list of arrays of row positions, default 200
            The expected number of resamples. A forest uses its ``n_estimators`` instead.
        aggregate : {"mean", "median", "pooled"}, default "mean"
            How to combine the fits that omit a row.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.jab("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.8
        """
        options = shared_options(locals())
        return self._fit_and_predict(formula, JaB(resamples, aggregate), new_data, options)

    @documented
    def calibrate(
        self,
        response: Hashable,
        *,
        pred: Hashable | None = None,
        scale: Hashable | None = None,
        lower: Hashable | None = None,
        upper: Hashable | None = None,
        new_data: NewData = None,
        delta: float | None = None,
        alpha: float | Sequence[float] = 0.1,
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        clip: Clip = None,
    ) -> IntervalFrame:
        """Split conformal intervals around predictions that were made elsewhere, by any tool.

        Every row calibrates, so whatever made the predictions must not have seen these rows.

        Parameters
        ----------
        response : column name
            Or an expression such as ``"log(price)"``, if the predictions are on that scale.
        pred : column name
            The predictions. With `lower` and `upper`, the default is their midpoint.
        scale : column name, optional
            The expected size of each row's error, for the scaled score.
        lower, upper : column names, optional
            Predicted quantiles, for the quantile score.
        {new_data}
        alpha, side, by, cluster, shift, clip, delta
            As for `split`.

        Returns
        -------
        IntervalFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel").assign(p=lambda d: 150 + d["income"] / 2)
        >>> r = engel.conformal.calibrate("foodexp", pred="p", new_data={"p": [400, 800]})
        >>> r["pred"].tolist(), round(r.summary()["guarantee"].item(), 2)
        ([400.0, 800.0], 0.9)
        """
        options = shared_options(locals())
        given = GivenColumns(pred, scale, lower, upper)
        formula, model, score = given.as_call(self._frame, response, side)
        options |= {"model": model, "score": score, "missing": "drop"}
        return self._fit_and_predict(formula, Split(prefit=True, delta=delta), new_data, options)

    def _fit_and_predict(
        self, formula: str, method: Method, new_data: Any, options: dict[str, Any]
    ) -> Any:
        """`fit` and then `predict`, under one progress bar."""
        settings = Options.of(method=method, **options)
        with FitRunner(progress=settings.progress).call() as call, one_bar(call.progress):
            predictor = fit_formula(
                self._frame, formula, settings, caller_namespace(), own_rows_next=new_data is None
            )
            return Fit(predictor).predict(new_data)
