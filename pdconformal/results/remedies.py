"""The whole call that acts on a check's advice, written in the caller's own names."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.errors import ConformalError
from pdconformal.fitting.code import CodeWriter
from pdconformal.fitting.defaults import model_for_family
from pdconformal.fitting.given import GivenPredictions
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Predictor
from pdconformal.forecasting.forecaster import Timing, forecast
from pdconformal.forecasting.panel import series_column
from pdconformal.formula.terms import split_sides
from pdconformal.methods import METHODS
from pdconformal.models.spec import Statsmodels
from pdconformal.results.checks.findings import Remedy
from pdconformal.scores import SCORES

_USUAL = {"alpha": 0.1, "side": "both", "missing": "auto", "random_state": 0}
_MOST_ROWS_TO_TRY = 50_000


def call_for(remedy: Remedy, predictor: Predictor, has_new_rows: bool) -> str:
    """It is "" if no call is sure to run, as for an estimator, which has no frame of its own."""
    options, names = predictor.options, predictor.options.names
    if options.in_estimator or options.was_selected or isinstance(options.model, GivenPredictions):
        return ""
    writer = CodeWriter(
        {name: getattr(options, k) for k, name in names.items() if hasattr(options, k)}
    )
    frame, new = names.get("frame", "df"), names.get("new_data", "new")
    try:
        if remedy.time is not None:
            call, has_new_rows = _forecast_call(writer, remedy, predictor), False
        else:
            keywords = _as_typed(options) | dict(remedy.options)
            call = writer.call("fit", remedy.formula or predictor.formula, **_given(keywords))
            call += f".predict({new if has_new_rows else ''})"
    except ConformalError:
        return ""
    unnamed = [] if "frame" in names else ["df is the training frame"]
    if has_new_rows and "new_data" not in names:
        unnamed.append("new holds the rows to predict")
    repair = remedy.repair.replace("(df.columns", f"({frame}.columns", 1)
    call = f"{frame}{repair}.conformal.{call}"
    return "\n".join([*writer.imports, f"{call}  # {', and '.join(unnamed)}" if unnamed else call])


def _as_typed(options: Options) -> dict[str, Any]:
    """The keywords of `fit` that would give these options. None stands for a default."""
    given, is_automatic = options.keywords(), options.method is None
    for name in ("by_class", "n_jobs", "progress"):
        given.pop(name, None)
    usual = _USUAL | {"method": "auto", "clip": "auto" if is_automatic else (None, None)}
    given["empty"] = options.empty if options.score.for_classes else None
    usual["empty"] = not is_automatic
    if options.score.for_classes or (options.chooses_limits and not options.learns_limits):
        given["clip"] = None
    given["method"], given["score"] = by_name(given["method"]), by_name(given["score"])
    family = _family(options)
    if family:
        given |= {"model": None, "family": family}
    if options.chooses_score or (
        not is_automatic and options.score.name in ("absolute", "probability")
    ):
        given["score"] = None
    return {k: None if k in usual and v == usual[k] else v for k, v in given.items()}


def _family(options: Options) -> str | None:
    """The short form of the model, if it has one and the caller has no name for it."""
    if isinstance(options.model, Statsmodels) and "model" not in options.names:
        with suppress(ConformalError):  # its settings cannot be written out
            written = CodeWriter({}).of(options.model)
            for family in ("poisson", "negative_binomial", "gamma"):
                if written == CodeWriter({}).of(model_for_family(family, pd.DataFrame(), "")):
                    return family
    return None


def choice_as_call(predictor: Predictor) -> str:
    """What `fit` chose, as the keywords that ask for it."""
    options = predictor.options
    chosen = {
        "method": by_name(predictor.settings),
        "family": _family(options),
        "score": options.score.name if options.score.name in ("adaptive", "ordinal") else None,
        "clip": "auto" if options.learns_limits else None,
        "empty": None if options.empty else False,
        "by_class": options.by_class or None,
    }
    return CodeWriter({}).call("fit", **_given(chosen)).replace("(", "(..., ", 1)


def by_name(setting: Any) -> Any:
    """A method's or a score's name, if that alone would give it. Otherwise the setting itself."""
    is_usual = repr(setting) in map(repr, [*METHODS.values(), *SCORES.values()])
    return setting.name if is_usual else setting


def _given(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _forecast_call(writer: CodeWriter, remedy: Remedy, predictor: Predictor) -> str:
    """The automatic forecast. The times may not allow one, so a quick regression tries them."""
    frame, left = predictor.reader.frame, split_sides(predictor.formula)[0].strip()
    if len(frame) > _MOST_ROWS_TO_TRY or predictor.has_classes:
        raise ConformalError("It is not tried.")
    assert remedy.time is not None
    time = remedy.time[0] if remedy.time else None
    is_panel = time in frame.columns and not frame[time].is_unique
    series = series_column(frame, frame[time].array) if is_panel else None
    formula, layout = f"{left} ~ lag({left}, 1)", {"time": time, "series": series}
    with captured():
        namespace, timing = predictor.design.captured, Timing(1, None, None, None)
        forecast(
            frame, formula, namespace, Options.of(), timing, **layout, freq=None, new_data=None
        )
    return writer.call("forecast", left, **_given(layout))
