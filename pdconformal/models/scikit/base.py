"""`Scikit`: fits copies of a regressor or a classifier to `Rows`, as a user would by hand."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, Rows
from pdconformal.models.base import ModelAdapter
from pdconformal.models.gaps import complete_sample, input_names, refused_among, with_gaps
from pdconformal.models.scikit.input_plan import InputPlan
from pdconformal.models.scikit.inputs import EstimatorInputs
from pdconformal.models.scikit.taken_gaps import taken_rows
from pdconformal.models.scikit.weights import route_weights
from pdconformal.models.scikit.wrappers import components, last_step, predictors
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
        is_scikit = type(estimator).__module__.startswith("sklearn.")
        # A bare estimator was given an array only to save time.
        if is_scikit and len(predictors(estimator)) == 1 and not trained.inputs.as_frame:
            estimator.feature_names_in_ = np.array(list(trained.inputs.sources), object)
        return estimator

    def refuses_gaps(self, rows: Rows) -> set[str]:
        """Only its transformers are fitted to find out."""
        names, y = input_names(rows), self.responses(rows)
        if not any(isinstance(part, Pipeline) for part in components(self.estimator)):
            return set() if taken_rows(self.estimator, np.array([[np.nan]]), y)[0] else set(names)
        sample, at = complete_sample(rows)

        def trial(some: Sequence[str]) -> Array:
            response = np.concatenate([y[at], np.resize(y[at], len(some))])
            taken = self._run_steps(self.plan, sample + with_gaps(sample, some), response)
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
