"""scikit-learn's classifiers and wrappers, the boosters, and anything with `predict_proba`."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.classifier import AllLabels, Classifier, check_probabilities
from pdconformal.models.ensembles import BootstrappedEnsemble
from pdconformal.models.scikit import name_of, prepared
from pdconformal.models.solver import PointModel, Solver
from pdconformal.models.trainer import Trained, Trainer
from pdconformal.models.wrappers import components


class ScikitClassifier(Classifier):
    def __init__(
        self,
        model: Any,
        rows: Rows,
        classes: Sequence[Hashable],
        seed: int,
        dtypes: Mapping[Hashable, Any],
    ) -> None:
        super().__init__(classes)
        self.estimator, self.name = prepared(model, rows.layout, seed), name_of(model)
        check_probabilities(self.estimator)
        # Settings such as class_weight name the labels, so it gets those if it can take them.
        wants_numbers = any(type(p).__module__.startswith("xgboost") for p in components(model))
        plain = {type(label) for label in classes} in ({str}, {int}, {bool})
        self.labels = np.array(classes) if plain and not wants_numbers else None
        weighted = rows.weight is not None
        self.trainer = Trainer(self.estimator, rows, dtypes, self._responses(rows), weighted)
        self.columns = tuple(self.trainer.features.uncoded.values())

    def _responses(self, rows: Rows) -> Array:
        """The labels, or else numbers from 0 with none skipped."""
        if self.labels is None:
            return np.unique(rows.y, return_inverse=True)[1]
        return self.labels[rows.y.astype(np.intp)]

    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        return self.fit_estimator(None, rows)

    def fit_estimator(self, estimator: Any, rows: Rows) -> AllLabels:
        y = self._responses(rows)
        trained = self.trainer.fit(rows, y, rows.weight, estimator)
        given, first = np.unique(y, return_index=True)
        # By their text, since CatBoost may hand labels back as text.
        places = dict(zip(map(str, given), rows.y[first].astype(np.intp), strict=True))
        order = [places[str(label)] for label in getattr(trained.estimator, "classes_", given)]
        return AllLabels(_Probabilities(trained), np.array(order), len(self.classes))

    def member(self, estimator: Any, columns: Array | slice, ensemble: AllLabels) -> PointModel:
        """A member of a fitted ensemble. Its labels are positions among the ensemble's."""
        places = ensemble.places[estimator.classes_.astype(np.intp)]
        model = _MemberProbabilities(ensemble.model.trained, estimator, columns)
        return replace(ensemble, model=model, places=places)

    def refuses_gaps(self, rows: Rows) -> set[str]:
        return self.trainer.refuses_gaps(rows, self._responses(rows))

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        # Other class weights count the labels of omitted rows, or change how the rows are drawn.
        plain = getattr(self.estimator, "class_weight", None) in (None, "balanced_subsample")
        base = getattr(self.estimator, "estimator", None)
        votes = base is not None and not hasattr(base, "predict_proba")
        if not plain or votes or self.trainer.features.levels:
            return Solver()
        return Solver(ensemble=BootstrappedEnsemble.inside(self, terms, rows))

    def _trained(self, rows: Rows, model: Any) -> Trained:
        kept = isinstance(model, AllLabels) and isinstance(model.model, _Probabilities)
        return (model if kept else self.fit_estimator(None, rows)).model.trained

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        return copy.deepcopy(self._trained(rows, model).estimator)

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        trained = self._trained(rows, model)
        estimator, names = trained.estimator, list(trained.inputs.sources)
        if np.shape(getattr(estimator, "coef_", ()))[1:] != (len(names),):
            return None
        present = np.unique(rows.y)
        present = present[np.argsort(self._responses(replace(rows, y=present)))]
        if len(present) not in (2, len(estimator.coef_)):
            return None
        estimate = np.column_stack(
            [np.resize(estimator.intercept_, len(estimator.coef_)), estimator.coef_]
        )
        return self.table(["Intercept", *names], present[-len(estimate) :], estimate.T)


@dataclass(frozen=True, eq=False)
class _Probabilities:
    trained: Trained

    def __call__(self, rows: Rows) -> Array:
        return self.trained.call("predict_proba", rows)


@dataclass(frozen=True, eq=False)
class _MemberProbabilities(_Probabilities):
    member: Any
    columns: Array | slice

    def __call__(self, rows: Rows) -> Array:
        return self.member.predict_proba(rows.X[:, self.columns])
