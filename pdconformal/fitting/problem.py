"""Putting a formula's terms, a model and a score together into one algorithm."""

from __future__ import annotations

from functools import partial
from typing import Any

from pdconformal.core.rows import Array, Learner, Rows
from pdconformal.core.runner import Work
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError
from pdconformal.formula import Design
from pdconformal.methods.base import Method
from pdconformal.methods.problem import Problem, Terms
from pdconformal.models import regressor_for
from pdconformal.models.base import Regressor, Relearning
from pdconformal.models.factorisation import Factorisation
from pdconformal.models.least_squares import LeastSquares
from pdconformal.models.prefit import Prefit
from pdconformal.models.spread import LogLinearSpread
from pdconformal.scores.base import Context, PointLearner, Score


def check_combination(method: Method, score: Score, *, by: Any, shift: Any) -> None:
    """Refuse, by name, an option that the method cannot honour."""
    asked = {score.name: f"score={score.name!r}"}
    asked |= {name: f"{name}=" for name, v in (("by", by), ("shift", shift)) if v is not None}
    for layer in method.layers:
        for option in (option for option in asked if option in layer.refuses):
            raise ConformalError(
                f"{layer.name} cannot be used with {asked[option]}: {layer.refuses[option]}. "
                "Use split, jackknife_plus, cv_plus or jab."
            )
        if shift is not None and layer.setting("delta") is not None:
            raise ConformalError(
                "delta cannot be used with shift=: its binomial bound needs rows of equal "
                "weight. Leave out one of them."
            )


def prefit(model: Any, reader: Reader, score: Score) -> Regressor:
    design = reader.design
    regressor = Prefit(model, design.layout, design.predictors, reader.training)
    for conflict, fix in (
        (reader.weights is not None, "use sample_weight. Leave it out"),
        (
            score.name in ("scaled", "quantile"),
            f"fit the extra models of the {score.name} score. Use the absolute or signed score",
        ),
        (
            design.learns and not regressor.columns,
            "learn knots, centres or scales as the model's own fit did. Compute those columns "
            "first, or give the knots in full",
        ),
    ):
        if conflict:
            raise ConformalError(f"prefit=True fits nothing, so it cannot {fix}.")
    reader.carry(regressor.columns)
    return regressor


def pose(
    reader: Reader,
    rows: Rows,
    regressor: Regressor,
    score: Score,
    *,
    side: str,
    alpha: float,
    seed: int,
    work: Work,
) -> Problem:
    """The problem that a method is to solve."""
    design, tails = reader.design, score.tails(side)

    def build(model: Any) -> Regressor:
        return regressor_for(model, design.layout, rows, seed)

    def build_spread(model: Any) -> Learner[Array]:
        spread = reader.spread or design
        bare = rows.spread or Rows(rows.X, rows.y, rows.id)
        sigma: Regressor = LogLinearSpread(spread.layout)
        if model is not None:
            sigma = regressor_for(model, spread.layout, bare, seed)
        return Relearning(sigma, spread.learner) if reader.spread and spread.learns else sigma

    learner = score.learner(Context(regressor, alpha, side, build, build_spread))
    point = regressor if isinstance(learner, PointLearner) else None
    terms = None if isinstance(regressor, Prefit) else _terms(design, rows, point)
    if terms is not None:
        learner = Relearning(learner, terms.learn)
    return Problem(rows, learner, point, terms, tails, alpha, (seed,), work, reader.label)


def _terms(design: Design, rows: Rows, point: Regressor | None) -> Terms | None:
    """What each refit must learn again, if anything."""
    if not design.learns:
        return None
    # Least squares of full rank sees only the span of its columns, which rescaling keeps.
    n, p = rows.X.shape
    span_only = (
        isinstance(point, LeastSquares)
        and not point.penalty
        and n >= 4 * p
        and Factorisation(rows.X, rows.weight, design.layout).rank == p
    )
    if span_only and design.affine:
        return None
    return Terms(
        design.learner,
        partial(design.groups_without, affine=span_only),
        partial(design.groups_with, affine=span_only),
    )
