"""Bootstrapped ensembles, whose members are already the resample fits that JaB needs."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import EncodedModel, Terms
from pdconformal.models.base import checked_predictions
from pdconformal.models.solver import PointModel

_BAGGED = [
    kind + task
    for kind in ("RandomForest", "ExtraTrees", "Bagging")
    for task in ("Regressor", "Classifier")
]


@dataclass(frozen=True, eq=False)
class BootstrappedEnsemble:
    """A bare, unweighted forest or bagging estimator that samples rows with replacement."""

    regressor: Any
    terms: Terms

    @classmethod
    def inside(cls, regressor: Any, terms: Terms, rows: Rows) -> BootstrappedEnsemble | None:
        estimator = regressor.estimator
        exposed = rows.offset is not None and regressor.link == "log"  # that is a weight too
        if terms.learns or rows.weight is not None or exposed:
            return None
        from sklearn import ensemble

        # A subclass may fit or predict in its own way, which its members know nothing of.
        bagged = type(estimator) in [getattr(ensemble, name) for name in _BAGGED]
        if not (bagged and estimator.bootstrap):
            return None
        # Settings that scikit-learn will refuse are left for it to name.
        size, share = estimator.n_estimators, estimator.max_samples
        sound = (
            isinstance(size, int | np.integer)
            and size > 0
            and (share is None or isinstance(share, Real))
        )
        return cls(regressor, terms) if sound else None

    @property
    def size(self) -> int:
        return int(self.regressor.estimator.n_estimators)

    def draws(self, n: int) -> int:
        """How many rows each member draws."""
        share = self.regressor.estimator.max_samples
        if share is None:
            return n
        return int(share) if isinstance(share, int | np.integer) else max(1, round(share * n))

    def fit(self, rows: Rows, size: int) -> list[tuple[PointModel, Array]]:
        """Fit one ensemble of this size, and give each member with the rows that it drew."""
        from sklearn.base import clone
        from sklearn.pipeline import make_pipeline

        estimator = clone(self.regressor.estimator).set_params(
            n_estimators=size, max_samples=self.draws(len(rows)), oob_score=False
        )
        base = estimator.get_params(deep=False).get("estimator")
        if base is not None and not type(base).__module__.startswith("sklearn.tree"):
            # Bagging would hand it every row, the omitted ones with weight zero, and some
            # models look at those. A Pipeline takes no weights, so it gets the resample alone.
            estimator.set_params(estimator=make_pipeline(base))
        ensemble = self.regressor.fit_estimator(estimator, rows)
        first = int(rows.layout.intercept and rows.X.shape[1] > 1)
        columns = getattr(estimator, "estimators_features_", [None] * size)
        fits: list[tuple[PointModel, Array]] = []
        for member, chosen, drawn in zip(
            estimator.estimators_, columns, estimator.estimators_samples_, strict=True
        ):
            model = self.regressor.member(
                member, slice(first, None) if chosen is None else first + chosen, ensemble
            )
            # To a member, a level that its resample lacks must be like one that all rows lack.
            encoder = self.terms.averaging_absent_levels(rows, drawn)
            fits.append((EncodedModel(model, encoder), drawn))
        return fits


@dataclass(frozen=True, eq=False)
class Member:
    estimator: Any
    columns: Array | slice
    ensemble: PointModel

    def __call__(self, rows: Rows) -> Array:
        return rows.plus_offset(
            checked_predictions(self.estimator.predict(rows.X[:, self.columns]), rows)
        )
