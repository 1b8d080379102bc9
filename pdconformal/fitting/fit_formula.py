"""From a frame, a formula and the options to the `Predictor` for that kind of response."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.core.units import Units
from pdconformal.data.reader import Reader
from pdconformal.fitting.code import names_of
from pdconformal.fitting.defaults import (
    is_count_with_exposure,
    model_for_family,
    with_default_limits,
)
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.setup import read_frame
from pdconformal.models.base import ModelAdapter


def fit_formula(
    frame: pd.DataFrame,
    formula: str,
    options: Options,
    namespace: Mapping[str, Any],
    *,
    subset: Array | None = None,
    own_rows_next: bool = False,
    from_file: bool = False,
) -> Predictor:
    """Read the frame, or a `subset` of its rows, and make the method's fits."""
    given = {key: getattr(options, key) for key in ("model", "score", "method", "shift")}
    options = replace(options, names=names_of({"frame": frame, **given}, namespace))
    reader, adapter = read_frame(frame, formula, options, namespace, subset)
    options = with_default_limits(options, Units.of(reader.training.rows).count)
    if is_count_with_exposure(formula, options, reader):
        options = replace(options, model=model_for_family("poisson", frame, formula))
        reader, adapter = read_frame(frame, formula, options, namespace, subset)
    if not from_file:  # a saved fit must open
        adapter.refuse_seen_rows(reader.training.rows)
    predictor = predictor_for(formula, reader, adapter, options, own_rows_next)
    predictor.options = _with_private_models(predictor.options, adapter)
    return predictor


def predictor_for(
    formula: str,
    reader: Reader,
    adapter: ModelAdapter,
    options: Options,
    own_rows_next: bool = False,
) -> Predictor:
    """The predictor for this kind of response."""
    response = reader.design.response
    kind = LabelPredictor if response.classes else Predictor
    return kind(formula, reader, adapter, options.for_response(response), own_rows_next)


def _with_private_models(options: Options, adapter: ModelAdapter) -> Options:
    """With copies of the user's models, so that saving the fit records them as they were."""
    score: Any = options.score
    if score.model is not None:
        score = replace(score, model=_unfitted_copy(score.model))
    if options.needs.fitted_model:  # the adapter has made its copy already
        return replace(options, model=getattr(adapter, "model", options.model))
    return replace(options, model=_unfitted_copy(options.model), score=score)


def _unfitted_copy(model: Any) -> Any:
    if isinstance(model, type) or not hasattr(model, "get_params"):
        return copy.deepcopy(model)
    from pdconformal.models.scikit.wrappers import unfitted_copy

    return unfitted_copy(model)
