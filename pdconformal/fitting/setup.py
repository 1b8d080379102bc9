"""From a frame, a formula and the options to the things that a `Predictor` is made of."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import Splitter
from pdconformal.data.batch import TrainingSet
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError
from pdconformal.fitting.options import Options
from pdconformal.formula.gaps import Gaps
from pdconformal.methods.engines.problem import Problem
from pdconformal.models import regressor_for, takes_gaps
from pdconformal.models.base import Regressor
from pdconformal.models.prefit import Prefit
from pdconformal.models.solver import Solver
from pdconformal.scores.residual import ScoreContext


def read_frame(
    frame: pd.DataFrame,
    formula: str,
    options: Options,
    namespace: Mapping[str, Any],
    subset: Array | None = None,
    reserved: Collection[Hashable] = (),
) -> tuple[Reader, Regressor]:
    """Read the training frame as this model needs it, and adapt the model to the formula."""
    needs = options.needs
    reader = Reader(
        frame,
        formula,
        namespace,
        by=options.by,
        cluster=options.cluster,
        shift=options.shift,
        sample_weight=options.sample_weight,
        gaps=_gaps(options),
        spread_formula=options.score.other_formula,
        reserved=[*needs.columns, *reserved],
        new_weights=needs.new_weights,
        subset=subset,
    )
    if needs.fitted_model:
        regressor = _fitted_regressor(reader, options)
    else:
        regressor = regressor_for(options.model, reader.training.rows, options.seed)
    reader.carry(regressor.columns)
    return reader, regressor


def build_problem(training: TrainingSet, regressor: Regressor, options: Options) -> Problem:
    """Put the terms, the model and the score together into the algorithm to conformalize."""
    score, rows, terms, alpha = options.score, training.rows, training.terms, options.alphas.first
    context = ScoreContext(
        regressor, rows, training.spread_terms, alpha, options.side, options.seed
    )
    solver, splitter = Solver(), Splitter.of(rows, options.seed)
    if score.is_residual:  # the model is then the whole algorithm, so its shortcuts apply
        terms = regressor.terms_that_matter(terms, rows)
        solver = regressor.solver(terms, rows)
    return Problem(
        rows,
        terms,
        score.learner(context),
        solver if splitter.cluster is None else solver.for_clusters(),
        score.tails(options.side),
        alpha,
        splitter,
        FitRunner(options.n_jobs, options.progress),
        training.labels,
    )


def _gaps(options: Options) -> Gaps:
    if options.missing != "auto":
        return Gaps(options.missing)
    other = options.score.other_model
    passes = takes_gaps(options.model) and (other is None or takes_gaps(other))
    return Gaps.PASS if passes else Gaps.DROP_FEW


def _fitted_regressor(reader: Reader, options: Options) -> Regressor:
    design, score = reader.design, options.score
    for conflict, fix in (
        (reader.weights is not None, "use sample_weight. Leave it out"),
        (
            not score.is_residual,
            f"fit the extra models of the {score.name} score. Use the absolute or signed score",
        ),
        (
            design.gaps is Gaps.IMPUTE,
            'learn the medians of missing="impute". Leave that out: a fitted model that takes '
            "gaps, such as a Pipeline with an imputer, is given them",
        ),
    ):
        if conflict:
            raise ConformalError(f"prefit=True fits nothing, so it cannot {fix}.")
    regressor = Prefit(options.model, design.predictors, reader.training.rows)
    if design.terms.learns and not regressor.columns:
        raise ConformalError(
            "prefit=True fits nothing, so it cannot learn knots, centres or scales as the model's "
            "own fit did. Compute those columns first, or give the knots in full."
        )
    return regressor
