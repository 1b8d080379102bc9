"""Bootstrapped ensembles, whose members are already the resample fits that JaB needs."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sklearn import ensemble
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import EncodedModel, Terms
from pdconformal.models.libraries.base import comes_from
from pdconformal.models.scikit.base import EnsembleMember, Scikit
from pdconformal.models.solver import PointModel

#: A subclass may fit or predict in its own way, which its members know nothing of.
_BAGGED = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.BaggingRegressor,
    ensemble.BaggingClassifier,
)


def bootstrapped_members(estimator: Any) -> int:
    """How many it has; or 0, as for settings that are left for scikit-learn to refuse."""
    if type(estimator) not in _BAGGED or not estimator.bootstrap:
        return 0
    size, share = estimator.n_estimators, estimator.max_samples
    return int(size) if isinstance(size, Integral) and isinstance(share, Real | None) else 0


@dataclass(frozen=True, eq=False)
class BootstrappedEnsemble:
    """A bare, unweighted forest or bagging estimator that samples rows with replacement."""

    adapter: Scikit
    terms: Terms
    size: int

    @classmethod
    def inside(cls, adapter: Scikit, terms: Terms) -> BootstrappedEnsemble | None:
        size = bootstrapped_members(adapter.estimator)
        return None if size < 1 or terms.learns or adapter.weighted else cls(adapter, terms, size)

    def draws(self, n: int) -> int:
        """How many rows each member draws."""
        share = self.adapter.estimator.max_samples
        if share is None:
            return n
        return int(share) if isinstance(share, Integral) else max(1, round(share * n))

    def fit(self, rows: Rows, size: int) -> list[tuple[PointModel, Array]]:
        """Fit one ensemble of this size, and give each member with the rows that it drew."""
        estimator = clone(self.adapter.estimator).set_params(
            n_estimators=size, max_samples=self.draws(len(rows)), oob_score=False
        )
        base = estimator.get_params(deep=False).get("estimator")
        if base is not None and not comes_from(base, "sklearn.tree"):
            # Bagging would hand it every row, the omitted ones with weight zero, and some
            # models look at those. A Pipeline takes no weights, so it gets the resample alone.
            estimator.set_params(estimator=make_pipeline(base))
        trained = self.adapter.train(rows, estimator)
        whole = self.adapter.as_model(trained, rows)
        first = int(rows.layout.intercept and rows.X.shape[1] > 1)  # the estimator's first column
        features = getattr(estimator, "estimators_features_", [None] * size)
        fits: list[tuple[PointModel, Array]] = []
        for member, chosen, drawn in zip(
            estimator.estimators_, features, estimator.estimators_samples_, strict=True
        ):
            columns = slice(first, None) if chosen is None else first + chosen
            alone = EnsembleMember(**vars(trained), member=member, columns=columns)
            # To a member, a level that its resample lacks must be like one that all rows lack.
            encoder = self.terms.averaging_absent_levels(rows, drawn)
            fits.append((EncodedModel(self.adapter.member(whole, alone), encoder), drawn))
        return fits
