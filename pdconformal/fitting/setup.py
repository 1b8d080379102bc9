"""From a frame, a formula and the options to the things that a `Predictor` is made of."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import Splitter
from pdconformal.core.terms import Terms
from pdconformal.core.units import Units
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError, listing
from pdconformal.fitting.given import GivenPredictions
from pdconformal.fitting.options import Options
from pdconformal.formula.classes import LabelSide, left_side_by_kind
from pdconformal.formula.response import LeftSide
from pdconformal.formula.table import MissingRule
from pdconformal.formula.text import quoted
from pdconformal.methods.engines.calibration import Problem
from pdconformal.models import FrameNeeds, adapter_for, classifier_name, frame_needs, is_classifier
from pdconformal.models.base import ModelAdapter
from pdconformal.models.missing import input_names
from pdconformal.models.prefit import kind_of_prefit
from pdconformal.models.prefit.inputs import CALIBRATE, CalibrationFrame
from pdconformal.models.solver import Solver
from pdconformal.scores import Ordinal
from pdconformal.scores.residual import ScoreContext


def read_frame(
    frame: pd.DataFrame,
    formula: str,
    options: Options,
    namespace: Mapping[str, Any],
    subset: Array | None = None,
    reserved: Collection[Hashable] = (),
) -> tuple[Reader, ModelAdapter]:
    """Read the training frame as this model needs it, and adapt the model to the formula."""
    needs, other = options.needs, options.score.model
    given, dtypes = isinstance(options.model, GivenPredictions), dict(frame.dtypes.items())
    model_needs = FrameNeeds() if given else frame_needs(options.model, frame, needs.fitted_model)
    other_needs = FrameNeeds(may_take_missing=True) if other is None else frame_needs(other, frame)

    def read(
        missing: MissingRule, never_missing: Collection[str] = ()
    ) -> tuple[Reader, ModelAdapter]:
        reader = Reader(
            frame,
            formula,
            namespace,
            by=options.by,
            cluster=options.cluster,
            shift=options.shift,
            sample_weight=options.sample_weight,
            missing=missing,
            never_missing=never_missing,
            uncoded=model_needs.uncoded,
            spread_formula=options.score.formula,
            reserved=[*needs.columns, *reserved, *model_needs.groups],
            new_weights=needs.new_weights,
            subset=subset,
            left_side=_left_side(options),
        )
        response = reader.design.response
        options.for_response(response)
        if given:
            adapter = options.model
        elif needs.fitted_model:
            adapter = _fitted_adapter(reader, options)
        else:
            rows = reader.training.rows
            adapter = adapter_for(options.model, rows, options.seed, dtypes, response.classes)
        reader.carry(adapter.columns, [*model_needs.settings, *other_needs.settings])
        return reader, adapter

    if options.missing != "auto":
        return read(MissingRule(options.missing))
    if not (model_needs.may_take_missing and other_needs.may_take_missing):
        return read(MissingRule.DROP_FEW)
    reader, adapter = read(MissingRule.PASS)
    rows = reader.training.rows
    never_missing = adapter.refuses_missing(rows)
    if other is not None:
        own = replace(rows.spread or rows, offset=None, weight=None)
        never_missing |= adapter_for(other, own, options.seed, dtypes).refuses_missing(own)
    if not never_missing:
        return reader, adapter
    takes_none = never_missing >= {*input_names(rows), *input_names(rows.spread or rows)}
    return read(MissingRule.DROP_FEW) if takes_none else read(MissingRule.PASS_SOME, never_missing)


def build_problem(
    reader: Reader, adapter: ModelAdapter, options: Options, rows: Rows | None = None
) -> Problem:
    """Put the terms, the model and the score together into the algorithm to conformalize.

    `rows` are the reader's training rows, if something has been added to them.
    """
    score, alpha, rows = options.score, options.alphas.first, rows or reader.training.rows
    terms: Terms = reader.design.terms
    response = reader.design.response
    name, classes = response.label, response.classes
    if classes and not score.for_classes:
        raise ConformalError(
            f"This needs a numeric response, and {name!r} has classes "
            f"({listing(classes, 3)}). Calls such as cv_plus give label sets."
        )
    if (adapter.needs_order or isinstance(score, Ordinal)) and not response.ordered:
        raise ConformalError(
            f"{adapter.name if adapter.needs_order else 'The ordinal score'} needs ordered "
            f"classes, and those of {name!r} have no order. Give it an ordered Categorical, or "
            f"write ordered({quoted(name)}, levels=c({listing(classes)})) with the levels in order."
        )
    context = ScoreContext(
        adapter,
        rows,
        reader.spread.terms if reader.spread else None,
        alpha,
        statistics.geometric_mean(options.alphas.values),
        options.side,
        options.seed,
        dict(reader.frame.dtypes.items()),
    )
    solver, splitter = Solver(), Splitter(Units.of(rows), (options.seed,))
    splitter.drawn.update(options.drawn)
    if score.uses_only_main_model:  # the model is then the whole algorithm, so its shortcuts apply
        terms = adapter.terms_that_matter(terms, rows)
        solver = adapter.solver(terms, rows)
    return Problem(
        rows,
        terms,
        score.learner(context),
        adapter,
        solver.for_clusters() if splitter.units.are_clusters else solver,
        partial(adapter.solver, rows=rows),
        score.tails(options.side),
        alpha,
        splitter,
        FitRunner(options.n_jobs, options.progress),
        reader.frame.index[reader.design.trained],
    )


def _left_side(options: Options) -> Callable[..., LeftSide]:
    """The model says whether the response has classes. With no model, the response does."""
    model = options.model
    if model is None:
        return left_side_by_kind
    if not is_classifier(model):
        return LeftSide
    known = kind_of_prefit(model).labels_of(model) if options.needs.fitted_model else ()
    return partial(LabelSide, known=known, classifier=classifier_name(model))


def _fitted_adapter(reader: Reader, options: Options) -> ModelAdapter:
    design, score = reader.design, options.score
    for conflict, fix in (
        (reader.weights is not None, "use sample_weight. Leave it out"),
        (
            not score.uses_only_main_model,
            f"fit the extra models of the {score.name} score. Use the absolute or signed score, "
            "or pass their predictions to df.conformal.calibrate",
        ),
        (
            design.missing is MissingRule.IMPUTE,
            'learn the medians of missing="impute". Leave that out: a fitted model that takes '
            "missing values, such as a Pipeline with an imputer, is given them",
        ),
    ):
        if conflict:
            raise ConformalError(f"prefit=True fits nothing, so it cannot {fix}.")
    # The model may know a column that `.` left out as empty, or as a saved row number.
    predictors = [*design.predictors, *design.empty_columns, *design.row_numbers]
    data = CalibrationFrame(
        reader.frame,
        reader.training.rows,
        reader.frame.index[design.trained],
        predictors,
        design.left_side,
        design.response_of,
        len(design.response.classes),
        design.response.fitted_classes,
    )
    adapter = kind_of_prefit(options.model)(options.model, data)
    if design.terms.learns and adapter.inputs.uses_design:
        raise ConformalError(
            "prefit=True fits nothing, so it cannot learn knots, centres or scales as the model's "
            "own fit did. Compute those columns first, or give the knots in full. " + CALIBRATE
        )
    return adapter
