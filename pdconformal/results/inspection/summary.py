"""`Fit.summary`: what R's `summary` gives, beside what holds even if the model is wrong."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.display.inspection import FitSummary, figures
from pdconformal.errors import listing
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.main_model import MainModel
from pdconformal.fitting.predictor import Predictor
from pdconformal.results import reports
from pdconformal.results.checks.evidence import stream, thinned
from pdconformal.results.inspection.errors import held_out_errors

MOST_ROWS = 2000  # at which the mean width is taken, and the chart drawn
MOST_FITS = 500  # for that


def summary(predictor: Predictor, main_model: MainModel) -> pd.DataFrame:
    coefficients = main_model.coefficients
    has_tests = coefficients is not None and "p_value" in coefficients
    of_model = _model_statistics(main_model) if has_tests else {}
    if isinstance(predictor, LabelPredictor):
        held_out, points = _of_labels(predictor)
    else:
        held_out, points = _of_numbers(predictor)
    guarantee = reports.guarantee_of_fit(predictor, predictor.alpha).value
    statistics = pd.Series(
        of_model | held_out | {"guarantee": guarantee}, name="value", dtype=float
    )
    statistics.index.name = "statistic"
    table, words = statistics.to_frame(), None
    if coefficients is not None:
        table = coefficients
        words = [figures(of_model), *_caveats(predictor, main_model, has_tests)]
    return FitSummary.of(
        table,
        statistics=statistics,
        of_model=words,
        held_out=figures(held_out),
        report=reports.of_fit(predictor),
        points=points,
        name=predictor.design.left_side,
    )


def _model_statistics(main_model: MainModel) -> dict[str, float]:
    result = main_model.statsmodels_result
    if np.isfinite(getattr(result, "rsquared_adj", np.nan)):
        return {
            "sigma": np.sqrt(result.scale),
            "r_squared": result.rsquared,
            "adj_r_squared": result.rsquared_adj,
            "df_residual": result.df_resid,
            "f_statistic": result.fvalue,
            "f_p_value": result.f_pvalue,
        }
    if hasattr(result, "null_deviance"):
        return {
            "null_deviance": result.null_deviance,
            "deviance": result.deviance,
            "df_residual": result.df_resid,
            "dispersion": result.scale,
            "aic": result.aic + 2 * getattr(result.model, "k_extra", 0),
        }
    if hasattr(result, "llnull"):  # for classes, the deviance is twice the loss of likelihood
        found = {"df_residual": result.df_resid, "aic": result.aic}
        if main_model.predictor.has_classes:
            return {"null_deviance": -2 * result.llnull, "deviance": -2 * result.llf} | found
        return found
    return {}


def _of_numbers(predictor: Predictor) -> tuple[dict[str, float], pd.DataFrame]:
    errors, observed = held_out_errors(predictor), predictor.observed
    misses = observed - predictor.scale.response.undo(errors.band.pred)
    square = np.nanmean(misses**2)
    # The width is that of new rows with the predictors of some training rows.
    reader, rng = predictor.reader, stream(predictor.options.seed, "summary")
    shown = thinned(np.arange(predictor.n), MOST_ROWS, rng)
    frame = reader.frame[reader.design.trained].iloc[rng.permutation(shown)]
    refits = predictor.calibration.cost(reader.read(frame).rows)[0]
    if refits > MOST_FITS:
        frame = frame[: max(5, len(frame) * MOST_FITS // refits)]
    [bounds] = predictor.intervals(reader.read(frame), [predictor.alpha]).bounds.values()
    statistics = {
        "held_out_rmse": np.sqrt(square),
        "held_out_mae": np.nanmean(np.abs(misses)),
        "held_out_r_squared": 1 - square / (observed.var() or np.nan),
        "mean_width": np.nanmean(bounds.width),
    }
    points = pd.DataFrame({"x": errors.band.pred, "y": errors.y - errors.band.pred})
    return statistics, points.iloc[shown]


def _of_labels(predictor: LabelPredictor) -> tuple[dict[str, float], pd.DataFrame]:
    batch, alpha = predictor.reader.training, predictor.alpha
    sets, y = predictor.label_sets(batch, [alpha]), batch.rows.y.astype(int)
    is_right, members = sets.order[batch.usable, 0] == y, sets.members(alpha)[batch.usable]
    statistics = {"held_out_error_rate": 1 - is_right.mean(), "mean_size": members.sum(1).mean()}
    holds = members[np.arange(len(y)), y]
    rows = pd.DataFrame({"Likeliest label is right": is_right, "Set holds the label": holds})
    shares = rows.groupby(y).mean()
    return statistics, shares.assign(label=[predictor.classes[k] for k in shares.index])


def _caveats(predictor: Predictor, main_model: MainModel, has_tests: bool) -> list[str]:
    caveats = []
    if len(predictor.classes) == 2:
        first, second = predictor.classes
        caveats.append(
            f"A positive coefficient favours {listing([second])} over {listing([first])}."
        )
    if predictor.has_classes and predictor.options.model is None:
        caveats.append('These are penalised, and have no tests. family="binomial" gives R\'s glm.')
    if has_tests and predictor.options.cluster is not None:
        caveats.append("The standard errors allow for the clusters.")
    if main_model.is_fitted_to_a_part and not predictor.options.needs.fitted_model:
        caveats.append("The model was fitted to the training part alone, not to every row.")
    if has_tests and predictor.options.was_selected:
        caveats.append("The tests and the held-out errors flatter it, since these rows chose it.")
    return caveats
