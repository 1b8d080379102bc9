"""The absolute residual |y - mu(x)| and the signed one, and what all scores have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

from pdconformal.core.bands import Band, BandModel, Tail
from pdconformal.core.rows import Learner, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError, suggestion
from pdconformal.models.base import ModelAdapter
from pdconformal.models.solver import PointModel

SIDES = ("both", "upper", "lower")


@dataclass(frozen=True)
class ScoreContext:
    """What a score may use to build its learner."""

    adapter: ModelAdapter
    rows: Rows
    spread_terms: Terms | None  # of the score's own formula, if it has one
    alpha: float  # the fit's first
    middle_alpha: float  # the geometric mean of all its alphas
    side: str
    seed: int
    dtypes: Mapping[Hashable, Any]  # of the user's frame


class Score(ABC):
    """A subclass is a frozen dataclass of its settings, which may include `model` and `formula`.

    It declares what it can do. Whatever it does not declare is refused, or left to plain refits.
    """

    name: ClassVar[str]
    #: Its band is the main model's own output. So that model's closed forms apply, and so do the
    #: methods that have room for no other model: full conformal, the classical interval, `prefit`.
    uses_only_main_model: ClassVar[bool] = False
    gives_quantiles: ClassVar[bool] = False  # its candidates are a predictive distribution
    any_alpha: ClassVar[bool] = False  # its band does not depend on the fit's first alpha
    for_classes: ClassVar[bool] = False  # it scores labels, and not numbers
    model: Any = None  # the user's model for the scale or the quantiles
    formula: str | None = None  # that model's own

    @abstractmethod
    def learner(self, context: ScoreContext) -> Learner[Band]:
        """The algorithm whose fits give this score's bands."""

    def tails(self, side: str) -> tuple[Tail, ...]:
        if not isinstance(side, str) or side not in SIDES:
            raise ConformalError(f"side={side!r} is unknown. {suggestion(side, SIDES)}")
        if side == "both":
            return Tail(-1, both=True), Tail(1, both=True)
        return (Tail(1 if side == "upper" else -1, both=False),)


class _Residual(Score):
    uses_only_main_model = gives_quantiles = any_alpha = True

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return PointLearner(context.adapter)


@dataclass(frozen=True)
class Absolute(_Residual):
    """The absolute residual |y - mu(x)|."""

    name = "absolute"


@dataclass(frozen=True)
class Signed(_Residual):
    """The residual y - mu(x): two one-sided bounds, at alpha / 2 each."""

    name = "signed"

    def tails(self, side: str) -> tuple[Tail, ...]:
        tails = super().tails(side)
        return tuple(Tail(tail.sign, False, Fraction(1, len(tails))) for tail in tails)


@dataclass(frozen=True)
class PointLearner:
    adapter: ModelAdapter

    def fit(self, rows: Rows) -> BandModel:
        return self.band(self.adapter.fit(rows))

    def band(self, model: PointModel) -> BandModel:
        return PointBand(model)


@dataclass(frozen=True)
class PointBand:
    """A prediction, as a band of no width."""

    mu: PointModel

    def __call__(self, rows: Rows) -> Band:
        return Band.around(self.mu(rows))
