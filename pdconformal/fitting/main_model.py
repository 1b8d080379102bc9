"""`MainModel`: the one fit that gives `pred`, for a user who wants to look inside it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Rows
from pdconformal.core.settings import is_count
from pdconformal.core.splitter import not_random
from pdconformal.core.terms import EncodedModel
from pdconformal.errors import ConformalError
from pdconformal.fitting.predictor import Predictor
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.engines.out_of_bag import OutOfBag
from pdconformal.methods.holdout import Holdout
from pdconformal.methods.jab import JaB
from pdconformal.methods.split import Split
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.solver import PointModel

T = TypeVar("T")
MOST_OPERATIONS = 10**10


class MainModel:
    """It is fitted on demand where a closed form stands in for it, or no one fit gives `pred`."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @cached_property
    def estimator(self) -> Any:
        adapter, method = self.predictor.adapter, self.predictor.method
        if method.needs.fitted_model:
            return adapter.library_model(self.predictor.rows, None)
        return self._ask(adapter.library_model)

    @property
    def statsmodels_result(self) -> Any:
        """`estimator`, but for scikit-learn's least squares, which has no statistics."""
        if isinstance(self.predictor.adapter, LeastSquares):
            return self._ask(LeastSquares().library_model)
        return self.estimator

    @cached_property
    def coefficients(self) -> pd.DataFrame | None:
        return self._ask(self.predictor.adapter.coefficients)

    @cached_property
    def coefficients_to_show(self) -> pd.DataFrame | None:
        """Those of a linear model, if they come quickly. Showing a fit never fails or warns."""
        n, p = self.predictor.rows.X.shape
        if not self.predictor.adapter.linear or n * p * min(n, p) > MOST_OPERATIONS:
            return None
        with captured(), suppress(ConformalError):
            if self.coefficients is not None:
                table = self.coefficients.iloc[:, :2]
                name = table.columns.name  # which a display would not show
                return table.set_axis(["estimate", name], axis=1) if name else table
        return None

    @property
    def is_fitted_to_a_part(self) -> bool:
        method = self.predictor.method
        return isinstance(method, Split) or (isinstance(method, Holdout) and not method.refit)

    def _ask(self, question: Callable[[Rows, PointModel | None], T]) -> T:
        return self.predictor.runner.fit_once(
            lambda: question(self._rows(), self._kept_fit()), "The model's fit"
        )

    def _rows(self) -> Rows:
        """Its training rows, in the order in which it sees them."""
        predictor = self.predictor
        method, rows = predictor.method, predictor.rows
        if self.is_fitted_to_a_part and not method.needs.fitted_model:
            assert isinstance(predictor.calibration, HeldOut)
            shuffled = not (
                not_random(method.calibration)
                if isinstance(method, Split)
                else predictor.adapter.linear
            )
            order = predictor.problem.order if shuffled else None
            order = np.arange(len(rows)) if order is None else order
            rows = rows[order[~np.isin(order, predictor.calibration.fits[0].held)]]
        return predictor.design.terms.learn(rows)(rows)

    def _kept_fit(self) -> PointModel | None:
        """The model's part of the fit that the calibration holds, if it holds one."""
        calibration = self.predictor.calibration
        model: Any = getattr(calibration, "full", None)
        method, solver = self.predictor.method, self.predictor.problem.solver
        has_members = isinstance(method, JaB) and solver.ensemble and is_count(method.resamples)
        if self.is_fitted_to_a_part or has_members:
            assert isinstance(calibration, HeldOut | OutOfBag)
            model = calibration.fits[0].model if calibration.fits else None
        while isinstance(model, EncodedModel) or hasattr(model, "mu"):
            model = model.model if isinstance(model, EncodedModel) else model.mu
        return model
