"""scikit-learn's estimators and wrappers, the boosters, and all else with `fit` and `predict`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from pdconformal.core.rows import Layout, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter
from pdconformal.models.libraries.base import comes_from, is_scikit
from pdconformal.models.scikit.classifier import ScikitClassifier
from pdconformal.models.scikit.regressor import ScikitRegressor
from pdconformal.models.scikit.wrappers import fresh_copy, is_estimator, predictors, search_grids


def from_estimator(
    model: Any, rows: Rows, seed: int, dtypes: Mapping[Hashable, Any], classes: Sequence[Hashable]
) -> ModelAdapter:
    if hasattr(model, "predict") and not hasattr(model, "fit"):
        raise ConformalError(
            f"This {type(model).__name__} has no fit, so it cannot be refitted to other rows. If "
            "it was fitted to other rows, use split(..., prefit=True). Otherwise pass an "
            "estimator, such as LGBMRegressor() or XGBRegressor()."
        )
    if not (classes or is_estimator(model)):
        raise ConformalError(
            f"model={model!r:.60} has no fit and predict. Pass a scikit-learn regressor such as "
            "Ridge(), a statsmodels class such as sm.RLM, or nothing for least squares."
        )
    if isinstance(model, type):
        raise ConformalError(
            f"model= needs an instance, not the class. Write model={model.__name__}()."
        )
    estimator = fresh_copy(model, seed)
    if is_scikit(estimator):
        _check_it_takes_rows(estimator)
    if not rows.layout.intercept:
        _drop_intercept(estimator, rows.layout)
    if classes:
        return ScikitClassifier(estimator, rows, dtypes, classes)
    regressor = ScikitRegressor(estimator, rows, dtypes)
    return regressor.as_least_squares(rows.layout) or regressor


def _check_it_takes_rows(estimator: Any) -> None:
    parts = predictors(estimator)
    in_pipeline = any(isinstance(part, Pipeline) for part in parts)  # a step may make the matrix
    for part in parts:
        name = type(part).__name__
        tags = get_tags(part) if is_scikit(part) and len(predictors(part)) == 1 else None
        if tags and tags.input_tags.pairwise and not in_pipeline:
            raise ConformalError(
                f"{name} takes a precomputed matrix over pairs of rows, and a formula gives "
                "columns. Give it the kernel or the metric itself."
            )
        if comes_from(part, "sklearn.multioutput") or (tags and not tags.target_tags.single_output):
            raise ConformalError(
                f"{name} needs several responses, and a formula has one. Use its counterpart for "
                "a single response."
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
