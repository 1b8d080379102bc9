"""The scores for classes. Their formulas are beside `LabelBand`, in `core/bands.py`."""

from __future__ import annotations

from dataclasses import dataclass

from pdconformal.core.bands import Band, BandModel, LabelBand, OrdinalBand, Tail
from pdconformal.core.rows import Learner, Rows
from pdconformal.core.splitter import uniform_by_value
from pdconformal.models.base import ModelAdapter
from pdconformal.models.solver import PointModel
from pdconformal.scores.residual import Score, ScoreContext


@dataclass(frozen=True)
class Probability(Score):
    """1 - p(y | x), which gives the smallest sets (Sadinle, Lei and Wasserman 2019)."""

    name = "probability"
    uses_only_main_model = any_alpha = for_classes = True

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return LabelLearner(context.adapter, None)

    def tails(self, side: str) -> tuple[Tail, ...]:
        return (Tail(1, both=False),)  # only a large score counts against a label


@dataclass(frozen=True)
class Cumulative(Probability):
    """The likelier labels' mass plus a share of its own (Romano, Sesia and Candès 2020)."""

    name = "cumulative"

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return LabelLearner(context.adapter, context.seed)


@dataclass(frozen=True)
class Ordinal(Probability):
    """1 - p(y | x), with p raised where it dips between likelier labels on both sides."""

    name = "ordinal"

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return LabelLearner(context.adapter, None, OrdinalBand)


@dataclass(frozen=True)
class LabelLearner:
    classifier: ModelAdapter
    seed: int | None  # of the cumulative score's uniforms
    kind: type[LabelBand] = LabelBand

    def fit(self, rows: Rows) -> BandModel:
        return self.band(self.classifier.fit(rows))

    def band(self, probabilities: PointModel) -> BandModel:
        return _LabelModel(probabilities, self.seed, self.kind)


@dataclass(frozen=True)
class _LabelModel:
    mu: PointModel
    seed: int | None
    kind: type[LabelBand]

    def __call__(self, rows: Rows) -> Band:
        uniform = None if self.seed is None else uniform_by_value(rows, self.seed)
        return self.kind.around(self.mu(rows), uniform)
