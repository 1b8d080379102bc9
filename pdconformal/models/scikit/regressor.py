"""An estimator that predicts a number: its offsets, its quantile loss and its closed forms."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import Array, Layout, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter, checked_predictions
from pdconformal.models.exact import solver_for
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.libraries import FOREIGN, library_of
from pdconformal.models.libraries.base import ADDITIVE, POISSON, UNKNOWN, Loss, comes_from
from pdconformal.models.linear import linear_coefficients
from pdconformal.models.scikit.base import FittedCopy, Scikit, name_of
from pdconformal.models.scikit.coefficients import regressor_coefficients
from pdconformal.models.scikit.ensembles import BootstrappedEnsemble, bootstrapped_members
from pdconformal.models.scikit.wrappers import (
    final_estimators,
    last_step,
    predictors,
    search_grids,
    steps,
)
from pdconformal.models.solver import PointModel, Solver


class ScikitRegressor(Scikit):
    """Under a log link, an offset log(t) is an exposure.

    The deviance of y from t mu is t^(2 - power) times that of y / t from mu. So the estimator is
    fitted to y / t, with that weight.
    """

    method = "predict"

    def __init__(self, estimator: Any, rows: Rows, dtypes: Mapping[Hashable, Any]) -> None:
        _refuse_classifier(estimator)
        self.linear = comes_from(last_step(estimator), "sklearn.linear_model")
        losses = _losses(estimator)
        if all(loss.power >= 1 for loss in losses):
            self.support = (0, np.inf)
        self.link, self.power = next(iter(losses)) if len(losses) == 1 else UNKNOWN
        self.counts = (self.link, self.power) == POISSON
        if rows.offset is not None and self.link is None:
            why = "its parts have different losses" if len(losses) > 1 else "its link is not known"
            raise ConformalError(
                f"{name_of(estimator)} cannot take an offset(): {why}, so the offset could add or "
                "multiply. Put it in the response, as in I(y - z) or I(y / t), or use a GLM: "
                "model=pc.Statsmodels(sm.GLM, family=...)."
            )
        super().__init__(estimator, rows, dtypes)

    def responses(self, rows: Rows) -> Array:
        if self.link == "log" and rows.offset is not None:
            return rows.y / np.exp(rows.offset)
        return rows.target

    def weights(self, rows: Rows) -> Array | None:
        if self.link != "log" or rows.offset is None or self.power == 2:
            return rows.weight
        exposure_weight = np.exp((2 - self.power) * rows.offset)
        return exposure_weight if rows.weight is None else rows.weight * exposure_weight

    def fit(self, rows: Rows) -> PointModel:
        return self.as_model(self.train(rows), rows)

    def fit_with_held_out_predictions(self, rows: Rows) -> tuple[PointModel, Array] | None:
        if bootstrapped_members(self.estimator) < 30:  # too few for some to omit each row
            return super().fit_with_held_out_predictions(rows)
        trained = self.train(rows, clone(self.estimator).set_params(oob_score=True))
        pred = _WithOffset(lambda _: trained.estimator.oob_prediction_, self.link == "log")(rows)
        return self.as_model(trained, rows), pred

    def as_model(self, trained: FittedCopy, rows: Rows) -> PointModel:
        return _WithOffset(trained, self.link == "log")

    def as_least_squares(self, layout: Layout) -> ModelAdapter | None:
        estimator = self.estimator
        if type(estimator) not in (LinearRegression, Ridge) or estimator.positive:
            return None
        penalty = getattr(estimator, "alpha", 0)
        simple = isinstance(penalty, int | float | np.number) and 0 <= penalty < np.inf
        if simple and estimator.fit_intercept == layout.intercept:
            return _ClosedForm(float(penalty), self)
        return None

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        if self.plan.levels:  # the shortcuts work on the design matrix
            return Solver()
        exposed = self.link == "log" and rows.offset is not None
        ensemble = None if exposed else BootstrappedEnsemble.inside(self, terms)
        if ensemble:
            return Solver(ensemble=ensemble)
        return solver_for(self.estimator, self, rows, terms) or Solver()

    def at_quantile(self, level: float, rows: Rows) -> ModelAdapter | None:
        estimator = clone(self.estimator, safe=False)
        if not _aim_at_quantile(estimator, level):
            return None
        other = copy.copy(self)
        other.link, other.power = ADDITIVE
        other._adopt(estimator, rows)
        return other

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        trained = self._kept_or_trained(rows, model)
        return regressor_coefficients(trained.estimator, list(trained.inputs.sources))


class _ClosedForm(LeastSquares):
    """`LinearRegression` or `Ridge`, which is really fitted only if the user asks to see it."""

    def __init__(self, penalty: float, regressor: ScikitRegressor) -> None:
        super().__init__(penalty, regressor.name)
        self.regressor = regressor

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        """Under ridge, scale(x) gives each refit other penalties, which an exact solver follows."""
        solver = super().solver(terms, rows)
        if self.penalty and terms.with_fixed_standardising().standardised:
            scaled = self.regressor.solver(terms, rows)
            if scaled.jackknife_is_solved:
                shortcuts = replace(solver.shortcuts, leave_one_out=scaled.shortcuts.leave_one_out)
                exact = replace(solver, add_row=scaled.add_row, shortcuts=shortcuts)
                return replace(exact, jackknife_is_solved=True)
        return solver

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        """The estimator, with the exact coefficients: its own solver may stop short of them."""
        estimator = self.regressor.library_model(rows, None)
        exact = linear_coefficients(self.fit(rows), rows, classical=False)["estimate"].to_numpy()
        if rows.layout.intercept:
            estimator.intercept_, exact = exact[0], exact[1:]
        estimator.coef_[: len(exact)] = exact
        return estimator


@dataclass(frozen=True, eq=False)
class _WithOffset:
    model: PointModel
    log_link: bool

    def __call__(self, rows: Rows) -> Array:
        values = checked_predictions(self.model(rows), rows)
        if self.log_link and rows.offset is not None:
            return values * np.exp(rows.offset)
        return rows.plus_offset(values)


def _refuse_classifier(estimator: Any) -> None:
    for last in final_estimators(estimator):
        if hasattr(last, "__sklearn_tags__") and is_classifier(last):
            name = type(last).__name__
            other = name.replace("Classifier", "Regressor") if "Classifier" in name else "Ridge"
            raise ConformalError(
                f"{name} is a classifier, and intervals need a regressor. Try model={other}()."
            )


def _losses(estimator: Any) -> set[Loss]:
    """The losses by which it is fitted to the response as that is given."""
    for part in predictors(estimator):
        if isinstance(part, TransformedTargetRegressor) or library_of(part) is FOREIGN:
            return {UNKNOWN}
    return {library_of(last).loss(last) for last in final_estimators(estimator)}


def _aim_at_quantile(estimator: Any, level: float, searched: tuple[str, ...] = ()) -> bool:
    """Change its loss to the pinball loss, if it has one. `searched` are a search's settings."""
    if isinstance(estimator, Pipeline):
        return estimator.steps[-1][0] not in searched and _aim_at_quantile(
            steps(estimator)[-1], level, searched
        )
    if isinstance(estimator, TransformedTargetRegressor):
        return "regressor" not in searched and _aim_at_quantile(
            estimator.regressor, level, searched
        )
    grids = search_grids(estimator)
    if grids:
        if estimator.scoring is None:  # R² would choose whichever lies nearest to the mean
            estimator.scoring = make_scorer(mean_pinball_loss, alpha=level, greater_is_better=False)
        keys = tuple(key.rpartition("__")[2] for grid in grids for key in grid)
        return _aim_at_quantile(estimator.estimator, level, searched + keys)
    settings = library_of(estimator).quantile_settings(estimator, level)
    if settings is None or set(settings) & set(searched):
        return False
    estimator.set_params(**settings)
    return True
