"""What there is to say about a fit or a result, gathered for the display."""

from __future__ import annotations

import zlib
from collections.abc import Hashable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.marks import Roles
from pdconformal.display.markup import count
from pdconformal.display.report import Claim, Report
from pdconformal.fitting.guarantee import Guarantee, guarantee
from pdconformal.fitting.predictor import Engine
from pdconformal.formula import numbers
from pdconformal.methods import Aggregated, CrossConformal, Full, JaB, Nested, Split
from pdconformal.methods.engines.full_grid import GridFull
from pdconformal.methods.engines.out_of_bag import OutOfBag
from pdconformal.models.base import Relearning
from pdconformal.models.factorisation import Factorisation
from pdconformal.models.least_squares import LeastSquares

if TYPE_CHECKING:
    from pdconformal.results.fit import Fit
    from pdconformal.results.frame import Origin

KINDS = {"both": "prediction intervals", "upper": "upper bounds", "lower": "lower bounds"}

_RANK_NOTES: WeakKeyDictionary[Engine, list[str]] = WeakKeyDictionary()


def roles(frame: pd.DataFrame, origin: Origin) -> Roles:
    fit, reader = origin.fit, origin.fit._reader
    depends = dict(reader.design.predictors)
    depends |= reader.spread.predictors if reader.spread else {}
    depends |= dict.fromkeys(reader.groups.names if reader.groups else (), "categorical")
    halves, own = None, fit._engine._own
    if origin.own and own is not None and len(own.calibrations) == 2 and fit.method.name == "split":
        batch = reader.own
        part = batch.spread(np.where(batch.rows.id >= 0, own.part[batch.rows.id], 0)) == 1
        if origin.order == order(frame):
            halves = np.tile(part, len(origin.guarantees)).astype(int)
    return Roles(
        str(fit._units.response.label),
        origin.response,
        {origin.renamed.get(name, name): kind for name, kind in depends.items()},
        tuple(origin.guarantees),
        origin.long,
        {new: old for old, new in origin.renamed.items()},
        halves,
    )


def title(origin: Origin) -> str:
    levels = markup.series(markup.percent(1 - alpha) for alpha in origin.guarantees)
    return f"{levels} {KINDS[origin.fit.side]}"


def claims(guarantees: dict[float, Guarantee]) -> list[Claim]:
    return [Claim(1 - a, g.words, g.value > 0) for a, g in guarantees.items()]


def of_result(frame: pd.DataFrame, origin: Origin) -> Report:
    fit, how = origin.fit, _how(origin.fit)
    widths = list(origin.mean_widths.values())
    if np.isfinite(widths).all():
        how += f" Mean width {markup.series(map(markup.number, widths))}."
    notes = [*_row_notes(frame, origin), *_fit_notes(fit), *_gaps(fit)]
    return Report(title(origin), fit.formula, how, claims(origin.guarantees), notes)


def of_fit(fit: Fit) -> Report:
    engine, units = fit._engine, fit._units
    proven = {
        alpha: guarantee(engine.method, [engine.calibration], alpha, own=False, units=units)
        for alpha in fit._alphas.values
    }
    notes = ["That is for new rows; each result states its own.", *_fit_notes(fit)]
    return Report("Conformal fit", fit.formula, _how(fit), claims(proven), notes)


def method_words(fit: Fit) -> str:
    """The method, with the settings that took effect."""
    method, calibration = fit.method, fit._engine.calibration
    held, details = len(calibration.pool.source), []
    if isinstance(method, Nested):
        details.append(f"around {method.inner.title}")
    if isinstance(method, Split | Nested):
        details.append(count(held, "calibration row"))
    elif isinstance(calibration, GridFull):
        details.append(f"a grid of {len(calibration.grid):,}")
    elif isinstance(method, JaB) and isinstance(calibration, OutOfBag):
        details.append(f"{method.aggregate}, {count(len(calibration.fits), 'resample')}")
    elif isinstance(method, Aggregated):
        details.append(count(method.resamples, "resample"))
    elif method.setting("folds") is not None:
        sizes = calibration.fold_sizes
        details.append(count(held if sizes is None else len(sizes), "fold"))
    return method.title + f" ({', '.join(details)})" * bool(details)


def _how(fit: Fit) -> str:
    reader, units = fit._reader, fit._units
    model = f"a prefitted {fit.model}" if fit.method.setting("prefit") else fit.model
    words = [f"{markup.capital(method_words(fit))} with {model}"]
    if fit.score != "absolute":
        words[0] += f" and the {fit.score} score"
    if reader.weights:
        words.append(f"weighted by {reader.weights.name}")
    if reader.groups:
        words.append(f"calibrated within each {markup.series(reader.groups.names)}")
    if reader.shift:
        words.append("reweighted for covariate shift")
    if np.isfinite(units.high) or units.low > units.response.undo(np.array([-np.inf]))[0]:
        words.append(f"clipped to [{markup.number(units.low)}, {markup.number(units.high)}]")
    dropped = f"{fit.n_dropped:,} dropped as incomplete" if fit.n_dropped else "none dropped"
    return f"{', '.join(words)}. {count(fit.n, 'row')} used, {dropped}."


def _fit_notes(fit: Fit) -> list[str]:
    notes = [f"method='auto' chose {fit.method.title}: {fit.reason}."] if fit.reason else []
    if fit._units.response.steps:
        label = fit._units.response.label
        notes.append(f"Fitted to {scale_name(fit)}; the bounds are in the units of {label}.")
    if fit._engine not in _RANK_NOTES:
        _RANK_NOTES[fit._engine] = _rank_notes(fit)
    return notes + _RANK_NOTES[fit._engine]


def scale_name(fit: Fit) -> str:
    """The left-hand side of the formula."""
    return fit._reader.design._left.factor.name


def _rank_notes(fit: Fit) -> list[str]:
    problem = fit._engine.problem
    learner = problem.learner.inner if isinstance(problem.learner, Relearning) else problem.learner
    model = getattr(learner, "regressor", None)
    unpenalised = isinstance(model, LeastSquares) and not model.penalty
    if not unpenalised and type(model).__name__ != "StatsmodelsRegressor":  # without importing it
        return []
    rows, columns = problem.rows, problem.rows.X.shape[1]
    fitted = len(rows) - len(fit._engine.calibration.pool.source) * isinstance(fit.method, Split)
    if columns > fitted:
        cause = f"The design has more columns ({columns:,}) than the fit has rows ({fitted:,})"
    elif (rank := Factorisation(rows.X, rows.weight, fit._reader.design.layout).rank) < columns:
        cause = f"The design is collinear (rank {rank:,} with {columns:,} columns)"
    else:
        return []
    return [f"{cause}, so the minimum-norm fit is used."]


def _row_notes(frame: pd.DataFrame, origin: Origin) -> list[str]:
    lower, upper, width = (numbers(frame[name]) for name in ("lower", "upper", "width"))
    levels, side, notes = len(origin.guarantees), origin.fit.side, []
    missing = int(np.isnan(width).sum()) // levels
    if origin.n_own:
        every = origin.n_own == len(frame) // levels - missing
        which = "These are" if every else f"{origin.n_own:,} of these are"
        notes.append(
            f"{which} training rows, each predicted without its own response; the share of them "
            "that is covered is not a validation."
        )
    elif origin.response is not None and (n := int(frame["covered"].count()) // levels):
        hits = frame["covered"].to_numpy(dtype=bool, na_value=False)
        alphas = frame["alpha"].to_numpy() if origin.long else [*origin.guarantees][0]
        shares = (f"{(hits & (alphas == a)).sum() / n:.1%}" for a in origin.guarantees)
        notes.append(f"Covered: {markup.series(shares)} of {count(n, 'new response')}.")
    if missing:
        notes.append(f"No interval (NaN) for {count(missing, 'row')} with a missing predictor.")
    unbounded = (np.isinf(lower) & (side != "upper")) | (np.isinf(upper) & (side != "lower"))
    empty = np.isnan(lower) & (width == 0)
    for which, words in ((unbounded, "Unbounded"), (empty, "Empty sets (NaN bounds, width 0)")):
        if which.any():
            notes.append(f"{words}: {which.sum():,} of {len(frame) - missing * levels:,}.")
    return notes


def _gaps(fit: Fit) -> list[str]:
    """Exact full conformal has gaps only at high leverage, so it is mentioned for small fits."""
    engine = fit._engine
    cramped = isinstance(fit.method, Full) and fit.n < 10 * engine.problem.rows.X.shape[1]
    voted = isinstance(fit.method, CrossConformal | Aggregated)
    if cramped or voted or isinstance(engine.calibration, GridFull):
        return ["A set may have gaps: the bounds are its hull, and .fit.sets() gives its pieces."]
    return []


def sealed_columns(response: Hashable | None, long: bool) -> list[Hashable]:
    """The columns that a result's claims are about."""
    names: list[Hashable] = ["pred", "lower", "upper", "width", *["alpha"] * long]
    return names if response is None else [*names, "covered", response]


def order(frame: pd.DataFrame) -> int | None:
    """A checksum of the predictions that changes when the rows are put in another order."""
    pred = np.ascontiguousarray(frame["pred"].to_numpy() if "pred" in frame else None)
    return zlib.crc32(pred.data) if pred.dtype == np.float64 else None
