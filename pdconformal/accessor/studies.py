"""The calls of `df.conformal` that help to choose a formula, a model and a method."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from pdconformal import studies
from pdconformal.accessor.shared_options import Clip, Columns, Shift, documented, shared_options
from pdconformal.formula import caller_namespace
from pdconformal.methods.base import Method
from pdconformal.results.fit import Fit

if TYPE_CHECKING:
    from pdconformal.explorer.widget import Explorer


class StudyCalls:
    _frame: pd.DataFrame

    @documented
    def compare(
        self,
        formula: str | Sequence[str] | Mapping[Any, str],
        *,
        methods: Any = None,
        models: Any = None,
        scores: Any = None,
        repeats: int | None = None,
        test: pd.DataFrame | None = None,
        test_size: float | int | None = None,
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
    ) -> studies.Study:
        """Coverage, width and cost of several formulas, methods and models, on the same rows.

        Parameters
        ----------
        formula : str, list or dict
            As in R: ``"y ~ x1 + log(x2) + g"``. Several must have the same response, though some
            may take its log. A row that one of them cannot use is left out for all.
        methods : list or dict, optional
            Names such as ``"split"``, or settings such as ``pc.CVPlus(folds=5)``. A dict gives
            them your own labels. The default is split and CV+, with full, jackknife+ and JaB
            where the model needs no refits for them.
        models, scores : list or dict, optional
            Several models or scores, each run with every formula and method. `model` and `score`
            take a list or a dict too.
        {splits}
        {options}

        Returns
        -------
        Study
            A DataFrame with one row for each repeat, candidate and alpha, and with ``.plot()`` and
            ``.summary()``, which gives paired differences from the best.

        Examples
        --------
        >>> import pdconformal as pc
        >>> study = pc.datasets.load("engel").conformal.compare("foodexp ~ income", repeats=3)
        >>> study.summary()["method"].tolist()
        ['split', 'full', 'jackknife_plus', 'cv_plus', 'jab']
        """
        return studies.compare(self._frame, formula, **shared_options(locals()))

    @documented
    def select(
        self,
        formulas: str | Sequence[str] | Mapping[Any, str],
        *,
        models: Any = None,
        scores: Any = None,
        calibration: float = 0.3,
        repeats: int | None = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        family: str | None = None,
        score: Any = None,
        side: str = "both",
        by: Columns = None,
        cluster: Hashable | None = None,
        shift: Shift = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: Clip = "auto",
        empty: bool = False,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """The fit of the best candidate, with a guarantee of 1 - alpha that allows for the choice.

        Some rows are set aside at random. The candidates are compared on the others, and the winner
        is fitted to those. The first then calibrate it. With no `score`, it is the adaptive one
        from 150 rows to choose on, and the ordinal one for ordered classes.

        Parameters
        ----------
        formulas : str, list or dict
        models, scores : list or dict, optional
            As for `compare`. `model` and `score` take a list or a dict too.
        calibration : float, default 0.3
            The share of the rows, or of the clusters, that is set aside.
        repeats : int, default 10
            The number of splits in the comparison.
        {options}

        Returns
        -------
        Fit
            Its `study` is the comparison.

        Examples
        --------
        >>> import pdconformal as pc
        >>> cars = pc.datasets.load("mpg")
        >>> cars.conformal.select(["mpg ~ weight", "mpg ~ weight + year"], repeats=3).formula
        'mpg ~ weight + year'
        """
        return studies.select(
            self._frame, formulas, calibration=calibration, **shared_options(locals())
        )

    @documented
    def choose_folds(
        self,
        formula: str,
        *,
        folds: Sequence[int | str] | None = None,
        repeats: int | None = None,
        test: pd.DataFrame | None = None,
        test_size: float | int | None = None,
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
    ) -> studies.Study:
        """Width, coverage, guarantee and cost of CV+ against its number of folds.

        Parameters
        ----------
        {formula}
        folds : list of int, default [2, 5, 10, 20]
            The numbers of folds to try. ``"n"`` is one for each row, which is jackknife+.
        {splits}
        {options}

        Returns
        -------
        Study
            As from `compare`, with a `folds` column.

        Examples
        --------
        >>> import pdconformal as pc
        >>> study = pc.datasets.load("engel").conformal.choose_folds("foodexp ~ income", repeats=3)
        >>> study.summary()["n_fits"].tolist()
        [3.0, 6.0, 11.0, 21.0]
        """
        return studies.choose_folds(self._frame, formula, folds=folds, **shared_options(locals()))

    @documented
    def explore(
        self,
        formula: str,
        *,
        method: Method | str | None = None,
        alpha: float = 0.1,
        test_size: float = 0.25,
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
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> Explorer:
        """Live controls for alpha, the method, the model, the score and the formula.

        Parameters
        ----------
        formula, method, alpha, model, score
            Where the controls start. Your own model or score joins the menu. The default method
            is jackknife+ if that needs no refits, and otherwise one that is quick for the model.
        test_size : float, default 0.25
            The share of rows on which a second fit, made without them, is tested.
        family
            As for `fit`.
        side, by, cluster, shift, sample_weight, missing, clip, random_state, n_jobs
            As for `fit`. They apply to every view.

        Returns
        -------
        Explorer
            An ipywidgets widget. `.result` is the frame on view, and `.code` reproduces it.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> explorer = engel.conformal.explore("foodexp ~ income")
        >>> explorer.alpha.value = 0.2
        >>> print(explorer.code)
        engel.conformal.jackknife_plus("foodexp ~ income", alpha=0.2)
        """
        from pdconformal.explorer.widget import Explorer  # ipywidgets is slow to import

        options = shared_options(locals())
        return Explorer(self._frame, formula, caller_namespace(), method=method, **options)
