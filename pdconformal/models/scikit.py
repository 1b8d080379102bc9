"""scikit-learn's regressors and wrappers, the boosters, and all else with `fit` and `predict`."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor, checked_predictions
from pdconformal.models.coefficients import estimator_coefficients
from pdconformal.models.ensembles import BootstrappedEnsemble, Member
from pdconformal.models.exact import solver_for
from pdconformal.models.least_squares.regressor import LeastSquares
from pdconformal.models.libraries import ADDITIVE, FOREIGN, UNKNOWN, Loss, library_of
from pdconformal.models.solver import PointModel, Solver
from pdconformal.models.trainer import Trained, Trainer
from pdconformal.models.wrappers import (
    final_estimators,
    fresh_copy,
    predictors,
    search_grids,
    steps,
    unfitted_copy,
)


def from_estimator(
    estimator: Any, rows: Rows, seed: int, dtypes: Mapping[Hashable, Any]
) -> Regressor:
    """The estimator as a regressor, or its closed form."""
    estimator, layout = prepared(estimator, rows.layout, seed), rows.layout
    refuse_classifier(estimator)
    regressor = Scikit(estimator, rows, dtypes)
    if type(estimator) in (LinearRegression, Ridge) and not estimator.positive:
        penalty = getattr(estimator, "alpha", 0)
        simple = isinstance(penalty, int | float | np.number) and 0 <= penalty < np.inf
        if simple and estimator.fit_intercept == layout.intercept:
            return ClosedFormScikit(float(penalty), regressor)
    return regressor


def prepared(estimator: Any, layout: Layout, seed: int) -> Any:
    """A private, unfitted and seeded copy, with no intercept if the formula has none."""
    estimator = fresh_copy(estimator, seed)
    _check_it_takes_rows(estimator)
    if not layout.intercept:
        _drop_intercept(estimator, layout)
    return estimator


def name_of(estimator: Any) -> str:
    last = _last_step(estimator)
    return type(last).__name__ + " in a Pipeline" * (last is not estimator)


def _last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = steps(estimator)[-1]
    return estimator


def refuse_classifier(estimator: Any) -> None:
    for last in final_estimators(estimator):
        if hasattr(last, "__sklearn_tags__") and is_classifier(last):
            name = type(last).__name__
            other = name.replace("Classifier", "Regressor") if "Classifier" in name else "Ridge"
            raise ConformalError(
                f"{name} is a classifier, and intervals need a regressor. Try model={other}()."
            )


class Scikit(Regressor):
    def __init__(self, estimator: Any, rows: Rows, dtypes: Mapping[Hashable, Any]) -> None:
        self.name = name_of(estimator)
        self.linear = type(_last_step(estimator)).__module__.startswith("sklearn.linear_model")
        losses = _losses(estimator)
        if all(loss.power >= 1 for loss in losses):
            self.support = (0, np.inf)
        self.loss = next(iter(losses)) if len(losses) == 1 else UNKNOWN
        self.link = self.loss.link
        if rows.offset is not None and self.link is None:
            why = "its parts have different losses" if len(losses) > 1 else "its link is not known"
            raise ConformalError(
                f"{self.name} cannot take an offset(): {why}, so the offset could add or multiply. "
                "Put it in the response, as in I(y - z) or I(y / t), or use a GLM: "
                "model=pc.Statsmodels(sm.GLM, family=...)."
            )
        weighted = rows.weight is not None or (rows.offset is not None and self._weighs_exposure)
        self.trainer = Trainer(estimator, rows, dtypes, rows.y, weighted)
        self.columns = tuple(self.trainer.features.uncoded.values())

    @property
    def estimator(self) -> Any:
        return self.trainer.estimator

    @property
    def _weighs_exposure(self) -> bool:
        return self.link == "log" and self.loss.power != 2

    def fit(self, rows: Rows) -> ScikitModel:
        return self.fit_estimator(None, rows)

    def fit_estimator(self, estimator: Any, rows: Rows) -> ScikitModel:
        y, weight = rows.target, rows.weight
        if self.link == "log" and rows.offset is not None:
            # The deviance of y from t * mu is t^(2 - power) times that of y / t from mu.
            y = rows.y / np.exp(rows.offset)
            if self._weighs_exposure:
                scale = np.exp((2 - self.loss.power) * rows.offset)
                weight = scale if weight is None else weight * scale
        return ScikitModel(self.trainer.fit(rows, y, weight, estimator), self.link == "log")

    def member(self, estimator: Any, columns: Array | slice, ensemble: PointModel) -> PointModel:
        """A member of a fitted ensemble, which reads these columns of the design."""
        return Member(estimator, columns, ensemble)

    def refuses_gaps(self, rows: Rows) -> set[str]:
        return self.trainer.refuses_gaps(rows, rows.y)

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        if self.trainer.features.levels:  # the shortcuts work on the design matrix
            return Solver()
        if ensemble := BootstrappedEnsemble.inside(self, terms, rows):
            return Solver(ensemble=ensemble)
        return solver_for(self.estimator, rows, terms) or Solver()

    def at_quantile(self, level: float, rows: Rows) -> Regressor | None:
        estimator = unfitted_copy(self.estimator)
        if not _aim_at_quantile(estimator, level):
            return None
        other = copy.copy(self)
        other.loss, other.link = ADDITIVE, ADDITIVE.link
        other.trainer = self.trainer.for_estimator(estimator, rows.weight is not None)
        return other

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        if isinstance(model, Member):
            model = model.ensemble
        trained = (model if isinstance(model, ScikitModel) else self.fit(rows)).trained
        estimator = copy.deepcopy(trained.estimator)
        is_bare = (
            type(estimator).__module__.startswith("sklearn.") and len(predictors(estimator)) == 1
        )
        if is_bare and not trained.inputs.named:  # it was given an array only to save time
            estimator.feature_names_in_ = np.array(list(trained.inputs.sources), object)
        return estimator

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        if isinstance(model, Member):
            return None
        trained = (model if isinstance(model, ScikitModel) else self.fit(rows)).trained
        return estimator_coefficients(trained.estimator, list(trained.inputs.sources))


class ClosedFormScikit(LeastSquares):
    """`LinearRegression` or `Ridge`, which is really fitted only if the user asks to see it."""

    def __init__(self, penalty: float, regressor: Scikit) -> None:
        super().__init__(penalty, regressor.name)
        self.regressor = regressor

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        return self.regressor.library_model(rows, None)


@dataclass(frozen=True, eq=False)
class ScikitModel:
    trained: Trained
    log_link: bool

    def __call__(self, rows: Rows) -> Array:
        values = checked_predictions(self.trained.call("predict", rows), rows)
        if self.log_link and rows.offset is not None:
            return values * np.exp(rows.offset)
        return rows.plus_offset(values)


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
    if grids := search_grids(estimator):
        if estimator.scoring is None:  # R² would choose whichever lies nearest to the mean
            estimator.scoring = make_scorer(mean_pinball_loss, alpha=level, greater_is_better=False)
        keys = tuple(key.rpartition("__")[2] for grid in grids for key in grid)
        return _aim_at_quantile(estimator.estimator, level, searched + keys)
    settings = library_of(estimator).quantile_settings(estimator, level)
    if settings is None or set(settings) & set(searched):
        return False
    estimator.set_params(**settings)
    return True


def _check_it_takes_rows(estimator: Any) -> None:
    if not type(estimator).__module__.startswith("sklearn."):
        return
    for part in predictors(estimator):
        if not type(part).__module__.startswith("sklearn.") or len(predictors(part)) > 1:
            single = not type(part).__module__.startswith("sklearn.multioutput")
        else:
            single = get_tags(part).target_tags.single_output
            if get_tags(part).input_tags.pairwise and not any(
                isinstance(outer, Pipeline) for outer in predictors(estimator)
            ):
                raise ConformalError(
                    f"{type(part).__name__} takes a precomputed matrix over pairs of rows, and a "
                    "formula gives columns. Give it the kernel or the metric itself."
                )
        if not single:
            raise ConformalError(
                f"{type(part).__name__} needs several responses, and a formula has one. Use its "
                "counterpart for a single response."
            )


def _drop_intercept(estimator: Any, layout: Layout) -> None:
    # An earlier step, such as a scaler, could add an intercept.
    while search_grids(estimator) or (isinstance(estimator, Pipeline) and len(estimator) == 1):
        estimator = estimator[0] if isinstance(estimator, Pipeline) else estimator.estimator
    if hasattr(estimator, "fit_intercept"):
        estimator.fit_intercept = False
    # A categorical coded in full spans the intercept, so the formula still has one.
    elif not any(t and all(len(p.levels) == p.width > 0 for p in t) for t in layout.terms):
        raise ConformalError(
            f"The formula has no intercept, but {type(estimator).__name__} cannot be fitted "
            "without one. Remove the '- 1' or '0 +', or use a bare linear model."
        )
