"""`Scikit`: fits copies of a regressor or a classifier to `Rows`, as a user would by hand."""

from __future__ import annotations

import copy
import inspect
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter
from pdconformal.models.libraries.base import is_scikit
from pdconformal.models.missing import complete_sample, input_names, refused_among, with_missing
from pdconformal.models.scikit.column_requests import taken_rows
from pdconformal.models.scikit.inputs import EstimatorInputs, InputPlan
from pdconformal.models.scikit.wrappers import (
    components,
    inner_estimators,
    last_step,
    predictors,
    search_grids,
)
from pdconformal.models.solver import PointModel


def _configured(config: dict[str, Any]) -> AbstractContextManager[Any]:
    """Setting scikit-learn's options can take longer than a small prediction, so look first."""
    return nullcontext() if config == get_config() else config_context(**config)


@dataclass(frozen=True, eq=False)
class FittedCopy:
    """A fitted copy of the estimator, as a function of rows."""

    estimator: Any
    method: str  # "predict" or "predict_proba"
    inputs: EstimatorInputs
    config: dict[str, Any]

    def __call__(self, rows: Rows) -> Array:
        with _configured(self.config):
            return self.inputs.apply(getattr(self.estimator, self.method), rows)


@dataclass(frozen=True, eq=False)
class EnsembleMember(FittedCopy):
    """A fitted ensemble, of which only one member predicts."""

    member: Any
    columns: Array | slice  # of the design

    def __call__(self, rows: Rows) -> Array:
        return getattr(self.member, self.method)(rows.X[:, self.columns])


def name_of(estimator: Any) -> str:
    last = last_step(estimator)
    return type(last).__name__ + (" in a Pipeline" if last is not estimator else "")


class Scikit(ModelAdapter):
    """`estimator` is a private copy, and `dtypes` are those of the user's frame."""

    method: str  # the one that predicts

    def __init__(self, estimator: Any, rows: Rows, dtypes: Mapping[Hashable, Any]) -> None:
        self.name, self.plan = name_of(estimator), InputPlan(estimator, rows, dtypes)
        self.plan.check_names(list(EstimatorInputs(self.plan, rows).sources))
        self.columns = tuple(self.plan.uncoded.values())
        self.config = get_config()  # it belongs to this thread, so workers must be given it
        self._adopt(estimator, rows)
        if self.plan.may_need_more_levels and not self._steps_run(self.plan, rows):
            with_levels = self.plan.with_all_levels()
            self.plan = with_levels if self._steps_run(with_levels, rows) else self.plan

    def _adopt(self, estimator: Any, rows: Rows) -> None:
        """Make it the estimator to copy, and find the way by which any weights reach it."""
        self.estimator, self.weighted = estimator, self.weights(rows) is not None
        if self.weighted:
            self.weight_keyword, routed = route_weights(estimator)
            self.config = self.config | {"enable_metadata_routing": routed}

    @abstractmethod
    def responses(self, rows: Rows) -> Array:
        """What the estimator is fitted to."""

    def weights(self, rows: Rows) -> Array | None:
        return rows.weight

    @abstractmethod
    def as_model(self, trained: FittedCopy, rows: Rows) -> Any:
        """The fit to these rows as the methods ask it. It keeps `trained` as its `model`."""

    def member(self, ensemble: Any, member: EnsembleMember) -> PointModel:
        """The same for a member, from what `as_model` made of its ensemble."""
        return replace(ensemble, model=member)

    def train(self, rows: Rows, estimator: Any = None) -> FittedCopy:
        """Fit a new copy or, if one is given, that."""
        estimator = clone(self.estimator, safe=False) if estimator is None else estimator
        weight, inputs = self.weights(rows), EstimatorInputs(self.plan, rows)
        keywords = {} if weight is None else {self.weight_keyword: weight.copy()}
        with _configured(self.config):
            estimator.fit(inputs(rows), self.responses(rows).copy(), **keywords)
        return FittedCopy(estimator, self.method, inputs, self.config)

    def _kept_or_trained(self, rows: Rows, model: PointModel | None) -> FittedCopy:
        kept = getattr(model, "model", None)
        return kept if isinstance(kept, FittedCopy) else self.train(rows)

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        trained = self._kept_or_trained(rows, model)
        estimator = copy.deepcopy(trained.estimator)
        # A bare estimator was given an array only to save time.
        if is_scikit(estimator) and len(predictors(estimator)) == 1 and not trained.inputs.as_frame:
            estimator.feature_names_in_ = np.array(list(trained.inputs.sources), object)
        return estimator

    def refuses_missing(self, rows: Rows) -> set[str]:
        """Only its transformers are fitted to find out."""
        names, y = input_names(rows), self.responses(rows)
        if not any(isinstance(part, Pipeline) for part in components(self.estimator)):
            return set() if taken_rows(self.estimator, np.array([[np.nan]]), y)[0] else set(names)
        sample, at = complete_sample(rows)

        def trial(some: Sequence[str]) -> Array:
            response = np.concatenate([y[at], np.resize(y[at], len(some))])
            taken = self._run_steps(self.plan, sample + with_missing(sample, some), response)
            return taken[len(sample) :]

        return refused_among(names, trial)

    def _steps_run(self, plan: InputPlan, rows: Rows) -> bool:
        sample, at = complete_sample(rows)
        try:
            with captured():
                self._run_steps(plan, sample, self.responses(rows)[at])
        except Exception:  # whatever the user's code raises at a column that it does not find
            return False
        return True

    def _run_steps(self, plan: InputPlan, rows: Rows, y: Array) -> Array:
        with _configured(self.config):
            return taken_rows(self.estimator, EstimatorInputs(plan, rows)(rows), y)


# The way by which `sample_weight` reaches the estimators inside a wrapper.


def route_weights(estimator: Any) -> tuple[str, bool]:
    """The keyword for its `fit`, and whether that needs scikit-learn's metadata routing.

    If it does, the requests that the user left open are set on `estimator`.
    """
    keyword = _keyword(estimator)
    has_requests = any(hasattr(part, "_metadata_request") for part in components(estimator))
    if keyword and not (has_requests and get_config()["enable_metadata_routing"]):
        return keyword, False
    _request_weights(estimator)
    return "sample_weight", True


def _keyword(estimator: Any) -> str | None:
    """None if its members need different keywords, which only routing can give them."""
    inner = inner_estimators(estimator)
    named = has_fit_parameter(estimator, "sample_weight")
    if named and not hasattr(estimator, "estimators"):
        return "sample_weight"
    parameters = inspect.signature(estimator.fit).parameters.values()
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if not inner and is_scikit(estimator) and hasattr(estimator, "regressor"):
        return "sample_weight"  # the default is LinearRegression
    if not (named or open_ended) or (is_scikit(estimator) and not inner):
        raise ConformalError(
            f"{type(estimator).__name__} cannot be fitted with weights, which sample_weight= and "
            "an exposure both need. Leave them out, or use a model whose fit takes sample_weight."
        )
    keywords = {_keyword(part) for part in inner} or {"sample_weight"}
    keyword = keywords.pop() if len(keywords) == 1 else None
    if keyword is None:
        return None
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{keyword}"
    return None if hasattr(estimator, "estimators") and "__" in keyword else keyword


def _request_weights(estimator: Any) -> None:
    """As without routing, the weights go to the regressors, and not to transformers or scorers."""
    kinds = {type(part) for part in predictors(estimator)}
    with config_context(enable_metadata_routing=True):
        for part in components(estimator):
            if search_grids(part) and isinstance(part.scoring, str):
                part.scoring = get_scorer(part.scoring)
            if search_grids(part) and hasattr(part.scoring, "set_score_request"):
                wanted = part.scoring.get_metadata_routing().score.requests.get("sample_weight")
                part.scoring.set_score_request(sample_weight=wanted or False)
            for method, wanted in ("fit", type(part) in kinds), ("score", False):
                setter = getattr(part, f"set_{method}_request", None)
                if setter:
                    requests = getattr(part._get_metadata_request(), method).requests
                    if requests.get("sample_weight", False) is None:
                        setter(sample_weight=wanted)
