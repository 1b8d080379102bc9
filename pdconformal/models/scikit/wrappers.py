"""Looking through Pipelines, searches and other wrappers, and copying them."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from sklearn.base import clone
from sklearn.ensemble import StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import ParameterSampler
from sklearn.pipeline import Pipeline

from pdconformal.errors import ConformalError
from pdconformal.models.libraries import library_of
from pdconformal.models.libraries.base import own_settings
from pdconformal.models.libraries.boosters import CatBoost

MOST_CANDIDATES = 200


def components(estimator: Any) -> list[Any]:
    """Every estimator in it, at any depth, starting with itself."""
    found = []
    for outer in _estimators([estimator]):
        found += [
            outer,
            *(part for inner in own_settings(outer).values() for part in components(inner)),
        ]
    return found


def _estimators(settings: Iterable[Any]) -> list[Any]:
    """The estimators among some settings, which may be lists of steps or a search's grid."""
    found = []
    for value in settings:
        if isinstance(value, list | tuple | dict):
            found += _estimators(value.values() if isinstance(value, dict) else value)
        elif not isinstance(value, type) and (hasattr(value, "fit") or hasattr(value, "split")):
            found += [] if isinstance(value, str | bytes) else [value]
    return found


def steps(pipeline: Pipeline) -> list[Any]:
    if not all(isinstance(step, tuple | list) and len(step) == 2 for step in pipeline.steps):
        raise ConformalError("A Pipeline's steps are (name, estimator) pairs. Use make_pipeline.")
    return [step for _, step in pipeline.steps if not isinstance(step, str | None)]


def first_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline) and steps(estimator):
        estimator = steps(estimator)[0]
    return estimator


def last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline) and steps(estimator):
        estimator = steps(estimator)[-1]
    return estimator


def chosen_estimator(fitted: Any) -> Any:
    """The estimator behind a fitted search or a `FrozenEstimator`."""
    if isinstance(fitted, FrozenEstimator):
        return chosen_estimator(fitted.estimator)
    if hasattr(fitted, "best_estimator_"):
        return chosen_estimator(fitted.best_estimator_)
    return fitted


def search_grids(estimator: Any) -> list[Any]:
    """The settings that it searches over. There are none unless it is a search."""
    grid = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))
    if grid is None or not hasattr(estimator, "estimator"):
        return []
    return [grid] if isinstance(grid, Mapping) else list(grid)


def candidates(search: Any) -> list[Any]:
    """A search's estimator, under each setting that could change its kind or its loss."""
    found = []
    for grid in search_grids(search):
        try:
            kinds = {key: values for key, values in grid.items() if _changes_kind(key, values)}
            count = math.prod(len(v) if hasattr(v, "__len__") else 2 for v in kinds.values())
            for settings in ParameterSampler(kinds, min(count, MOST_CANDIDATES), random_state=0):
                estimator = clone(search.estimator, safe=False)
                found.append(estimator.set_params(**clone(settings, safe=False)))
        except (ValueError, TypeError, AttributeError) as error:
            raise ConformalError(f"The search has a wrong setting. {error}") from error
    return found


def _changes_kind(key: str, values: Any) -> bool:
    numeric = not hasattr(values, "__len__") or all(isinstance(v, Real) for v in values)
    return key.endswith("power") or not numeric


def inner_estimators(estimator: Any) -> list[Any]:
    """The estimators that predict for a wrapper, one level down."""
    if isinstance(estimator, Pipeline):
        return steps(estimator)[-1:]
    if search_grids(estimator):
        return candidates(estimator)
    inner = [part for part in _estimators(own_settings(estimator).values()) if _predicts(part)]
    if isinstance(estimator, StackingRegressor) and estimator.final_estimator is None:
        inner.append(RidgeCV())
    return inner


def _predicts(estimator: Any) -> bool:
    """Asked of the class, as a wrapper hides `predict` until it knows that it can."""
    return hasattr(type(estimator), "predict") or hasattr(estimator, "predict")


def is_estimator(model: Any) -> bool:
    last = last_step(model)
    return hasattr(model, "fit") and _predicts(last) and not isinstance(last, Pipeline)


def predictors(estimator: Any) -> list[Any]:
    """It and every estimator that predicts for it, at any depth; no transformers."""
    return [estimator, *(p for inner in inner_estimators(estimator) for p in predictors(inner))]


def final_estimators(estimator: Any) -> list[Any]:
    """The estimators that are fitted to a response in the end."""
    inner = inner_estimators(estimator)
    return [last for part in inner for last in final_estimators(part)] if inner else [estimator]


# Private copies of the user's estimator, which have learned nothing.


def fresh_copy(estimator: Any, seed: int) -> Any:
    """A copy that has learned nothing, with each unset `random_state` seeded."""
    try:
        fresh = unfitted_copy(estimator)
    except ConformalError:
        raise
    except Exception as error:
        raise ConformalError(
            f"{type(estimator).__name__} could not be copied for refitting: {error}. Its "
            "__init__ must store each argument unchanged, under the same name."
        ) from error
    for part in components(fresh):
        learned = hasattr(part, "fit") and any(
            key.endswith("_") and not key.startswith("_") and value is not None
            for key, value in getattr(part, "__dict__", {}).items()
        )
        if learned or isinstance(part, FrozenEstimator) or getattr(part, "cv", 0) == "prefit":
            raise ConformalError(
                f"{type(part).__name__} keeps what it has learned when it is copied, so it would "
                "be scored on rows that it may have seen. Pass it unfitted or, if it was fitted "
                "to other rows, use split(..., prefit=True)."
            )
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed % 2**31
    return fresh


def unfitted_copy(estimator: Any) -> Any:
    """A clone, which can be cloned in its turn."""
    return clone(_with_clonable_catboost(estimator), safe=False)


class _SharedList(list):
    def __deepcopy__(self, memo: Any) -> Any:
        return self


class _SharedDict(dict):
    def __deepcopy__(self, memo: Any) -> Any:
        return self


def _with_clonable_catboost(estimator: Any) -> Any:
    """CatBoost copies its lists in `get_params`, which `clone` refuses. These are not copied."""
    replacements = {}
    for part in components(estimator):
        if isinstance(library_of(part), CatBoost):
            if type(part).__name__ == "CatBoost":
                raise ConformalError(
                    "CatBoost's base class cannot be copied. Use CatBoostRegressor."
                )
            settings = part.get_params()
            for key, value in settings.items():
                if isinstance(value, dict):
                    settings[key] = _SharedDict(value)
                elif hasattr(value, "__len__") and not isinstance(value, str):
                    settings[key] = _SharedList(getattr(value, "tolist", lambda v=value: v)())
            # Every refit would write its log to the same folder.
            settings.setdefault("allow_writing_files", "train_dir" in settings)
            replacements[id(part)] = type(part)(**settings)
    return copy.deepcopy(estimator, replacements) if replacements else estimator
