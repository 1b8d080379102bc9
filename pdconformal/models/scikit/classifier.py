"""An estimator with `predict_proba`: the labels that it is given, and the order of its columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.classifier import Classifier, LabelProbabilities, check_probabilities
from pdconformal.models.libraries.base import comes_from, own_settings
from pdconformal.models.scikit.base import EnsembleMember, FittedCopy, Scikit
from pdconformal.models.scikit.coefficients import linear_terms
from pdconformal.models.scikit.ensembles import BootstrappedEnsemble
from pdconformal.models.scikit.wrappers import components, search_grids
from pdconformal.models.solver import PointModel, Solver


class ScikitClassifier(Scikit, Classifier):
    method = "predict_proba"

    def __init__(
        self,
        estimator: Any,
        rows: Rows,
        dtypes: Mapping[Hashable, Any],
        classes: Sequence[Hashable],
    ) -> None:
        # Settings such as class_weight name the labels, so it gets those if it can take them.
        has_xgboost = any(comes_from(p, "xgboost") for p in components(estimator))
        plain = {type(label) for label in classes} in ({str}, {int}, {bool})
        self.classes = classes
        self.labels = np.array(classes) if plain and not has_xgboost else None
        super().__init__(estimator, rows, dtypes)

    def responses(self, rows: Rows) -> Array:
        """The labels, or else numbers from 0 with none skipped."""
        if self.labels is None:
            return np.unique(rows.y, return_inverse=True)[1]
        return self.labels[rows.y.astype(np.intp)]

    def train(self, rows: Rows, estimator: Any = None) -> FittedCopy:
        """Fit a copy, whose settings for each label are cut down to the labels of these rows."""
        estimator = clone(self.estimator, safe=False) if estimator is None else estimator
        present, first = np.unique(rows.y, return_index=True)
        if len(present) < len(self.classes) or self.labels is None:
            labels = [self.classes[int(k)] for k in present]
            given = dict(zip(labels, self.responses(rows)[first].tolist(), strict=True))
            for part in components(estimator):
                self._cut_settings(part, given)
        trained = super().train(rows, estimator)
        check_probabilities(trained.estimator)  # a stack has predict_proba only once it is fitted
        return trained

    def _cut_settings(self, estimator: Any, given: Mapping[Hashable, Any]) -> None:
        """`given` has the labels that are present, each with the value that stands for it."""

        def cut(setting: Any) -> Any:
            if not isinstance(setting, Mapping):
                return setting
            # A key that is no label at all stays, for the library to refuse.
            kept = (k for k in setting if k in given or k not in self.classes)
            return {given.get(k, k): setting[k] for k in kept}

        settings = own_settings(estimator)
        for name in settings.keys() & {"class_weight", "class_weights"}:
            estimator.set_params(**{name: cut(settings[name])})
        for grid in search_grids(estimator):
            for name in grid:
                if "class_weight" in name:
                    grid[name] = [cut(setting) for setting in grid[name]]

    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        return self.as_model(self.train(rows), rows)

    def as_model(self, trained: FittedCopy, rows: Rows) -> LabelProbabilities:
        given, first = np.unique(self.responses(rows), return_index=True)
        # By their text, since CatBoost may hand labels back as text.
        places = dict(zip(map(str, given), rows.y[first].astype(np.intp), strict=True))
        order = [places[str(label)] for label in getattr(trained.estimator, "classes_", given)]
        return LabelProbabilities(trained, np.array(order), len(self.classes))

    def member(self, ensemble: LabelProbabilities, member: EnsembleMember) -> PointModel:
        """A member's labels are positions among its ensemble's."""
        places = ensemble.places[member.member.classes_.astype(np.intp)]
        return replace(ensemble, model=member, places=places)

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        # Other class weights count the labels of omitted rows, or change how the rows are drawn.
        plain = getattr(self.estimator, "class_weight", None) in (None, "balanced_subsample")
        base = getattr(self.estimator, "estimator", None)
        votes = base is not None and not hasattr(base, "predict_proba")
        if not plain or votes or self.plan.levels:
            return Solver()
        return Solver(ensemble=BootstrappedEnsemble.inside(self, terms))

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        """A set for each label or, of two labels, for the second."""
        rows = self.rows_that_count(rows)
        trained = self._kept_or_trained(rows, model)
        found = linear_terms(trained.estimator, list(trained.inputs.sources))
        if found is None:
            return None
        (last, terms, estimate), places = found, self.as_model(trained, rows).places
        by_pairs = hasattr(last, "decision_function_shape")  # a support vector machine
        if len(places) > 2 and (by_pairs or len(estimate) != len(places)):
            return None
        return self.table(terms, places[-len(estimate) :], estimate.T)
