"""The scaled and quantile scores, for a scale or quantiles that stand in columns of the frame."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Learner, Rows
from pdconformal.models.given import column_values
from pdconformal.models.solver import PointModel
from pdconformal.scores.quantile import Quantile
from pdconformal.scores.residual import ScoreContext
from pdconformal.scores.scaled import Scaled


@dataclass(frozen=True)
class GivenScale(Scaled):
    scale: Hashable = None

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return _GivenBand(context.regressor.fit(context.rows), scale=self.scale)


@dataclass(frozen=True)
class GivenQuantiles(Quantile):
    lower: Hashable = None
    upper: Hashable = None

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return _GivenBand(context.regressor.fit(context.rows), edges=(self.lower, self.upper))


@dataclass(frozen=True)
class _GivenBand:
    mu: PointModel
    scale: Hashable = None
    edges: tuple[Hashable, Hashable] | None = None

    def fit(self, rows: Rows) -> BandModel:
        return self

    def __call__(self, rows: Rows) -> Band:
        if self.edges is None:
            return Band.around(self.mu(rows), column_values(rows, self.scale))
        low, high = (column_values(rows, label) for label in self.edges)
        return Band(self.mu(rows), low, high)
