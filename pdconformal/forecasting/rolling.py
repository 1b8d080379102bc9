"""Forecasts from every origin, each by a fit to what was known there."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Learner, Rows, members
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import Encoder
from pdconformal.errors import ConformalError
from pdconformal.forecasting.history import History, Responses, values_at
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.least_squares.regression import Regression

#: Predicts rows, each with the fit that was in use at its own origin (a period).
Predict = Callable[[Rows, Array], Array]


def by_refitting(
    history: History,
    learner: Learner[Array],
    schedule: Schedule,
    horizon: int,
    runner: FitRunner,
    together: int,
) -> Array:
    """The forecasts from all origins of the schedule. A job makes `together` fits and uses them."""
    periods = np.append(schedule.periods, schedule.periods[-1] + 1)

    def job(number: int) -> Array:
        fits = range(number * together, min((number + 1) * together, len(schedule)))
        training = ((fit, history.rows[schedule.rows(fit)]) for fit in fits)
        models = {fit: learner.fit(rows) for fit, rows in training if len(rows)}

        def predict(rows: Rows, origins: Array) -> Array:
            pred = np.full(len(rows), np.nan)  # where the window lies in a gap
            for fit, positions in members(schedule.fit_at(origins)):
                if fit in models:
                    pred[positions] = models[fit](rows[positions])
            return pred

        origins = np.arange(periods[fits.start], periods[fits.stop])
        return from_origins(history, origins, horizon, predict)

    def name(number: int) -> str:
        time = history.panel.time_text(periods[number * together])
        name = f"The fit to the rows up to {time}"
        if together > 1:
            name += " or soon after"
        return name + (" (a larger start= would give it more)" if number == 0 else "")

    jobs = math.ceil(len(schedule) / together)
    return np.concatenate(runner.fit(job, jobs, name, keep=False))


def from_origins(history: History, periods: Array, horizon: int, predict: Predict) -> Array:
    """Forecasts on the model's scale, by origin, series and step. NaN where there is none."""
    n_series = history.panel.n_series
    running = (history.first <= periods[:, None]) & (periods[:, None] <= history.last)
    origin, series = np.nonzero(running)
    cells = periods[origin] * n_series + series
    paths = _paths(history, history.known, cells, periods[origin], horizon, predict)
    # A gap shortly before the end must not cost the user the forecast that was asked for.
    stuck = (periods[origin] == history.last[series]) & np.isnan(paths).any(axis=1)
    if stuck.any() and history.own_lags:
        filled = _with_missing_filled(history, cells[stuck], predict)
        origins = periods[origin[stuck]]
        paths[stuck] = _paths(history, filled, cells[stuck], origins, horizon, predict)
    forecasts = np.full((len(periods), n_series, horizon), np.nan)
    forecasts[running] = paths
    return forecasts


def _paths(
    history: History, known: Responses, cells: Array, origins: Array, steps: int, predict: Predict
) -> Array:
    """Forecast the steps after some cells. Lags that reach past a cell take its own forecasts."""
    n_series = history.panel.n_series
    paths = np.full((steps, len(cells)), np.nan)
    future = Responses(paths.copy(), paths.copy())  # the forecasts, as the lags take them
    low, high = _limits_of_lags(history, cells, steps)
    for step in range(1, steps + 1):
        lags = {
            name: future.lagged(shifted)[step - shifted.lag - 1]
            if shifted.lag < step
            else values_at(known.lagged(shifted), cells + (step - shifted.lag) * n_series)
            for name, shifted in history.own_lags.items()
        }
        at = np.flatnonzero(np.all([np.ones(len(cells)), *map(np.isfinite, lags.values())], axis=0))
        if not len(at):
            continue
        batch = history.read(cells[at] + step * n_series, {k: v[at] for k, v in lags.items()})
        at = at[batch.usable]
        if len(at):
            with np.errstate(over="ignore", invalid="ignore"):  # an early fit can be explosive
                pred = predict(batch.rows, origins[at])
                is_finite = np.isfinite(pred) & np.isfinite(history.response.undo(pred))
            paths[step - 1, at] = np.where(is_finite, pred, np.nan)
            future.y[step - 1] = np.clip(paths[step - 1], low[step - 1], high[step - 1])
            future.observed[step - 1] = history.response.undo(future.y[step - 1])
    return paths.T


def _limits_of_lags(history: History, cells: Array, steps: int) -> tuple[Array, Array]:
    """The limits, by step and cell, within which a forecast serves as a lag of later ones.

    They stop a fit from feeding on its own forecasts until they explode. They lie one range beyond
    the responses so far, and widen as fast as that range has steadily grown.
    """
    n_series, (lowest, highest) = history.panel.n_series, history.extremes
    quarter = (cells // n_series + 1 - history.first[cells % n_series]) // 4  # of the series so far
    earlier = cells - np.arange(3)[:, None] * quarter * n_series
    ranges = highest[earlier] - lowest[earlier]
    with np.errstate(all="ignore"):
        growth = (ranges[:-1] / ranges[1:]).min(axis=0) ** (1 / quarter)
        reach = ranges[0] * growth ** np.arange(1, steps + 1)[:, None]
    # A new series has not shown its range, and other predictors may rightly lead anywhere.
    is_free = np.isnan(reach) | (quarter < 3) | bool(history.other_predictors)
    reach[is_free] = np.inf
    return lowest[cells] - reach, highest[cells] + reach


def _with_missing_filled(history: History, cells: Array, predict: Predict) -> Responses:
    """The responses, with the model's one-step forecast in each gap shortly before these cells."""
    n_series, known = history.panel.n_series, history.known
    filled = Responses(known.y.copy(), known.observed.copy())
    # The lags of a gap may be gaps too, so start well before those that the forecast needs.
    for periods_back in range(min(3 * history.longest_lag + 30, history.panel.n_periods), 0, -1):
        earlier = cells - periods_back * n_series
        began = history.first[cells % n_series] <= earlier // n_series
        is_missing = began & np.isnan(values_at(known.y, earlier))
        if is_missing.any():
            gaps, origins = earlier[is_missing], cells[is_missing] // n_series
            filled.y[gaps] = _paths(history, filled, gaps - n_series, origins, 1, predict)[:, 0]
            filled.observed[gaps] = history.response.undo(filled.y[gaps])
    return filled


# When the model is fitted, and to which rows.


#: Neighbours, leaves and inner folds need rows, however few the columns.
LEAST_FLEXIBLE_ROWS = 30


@dataclass(frozen=True)
class Schedule:
    """When the model is fitted, and to which rows. A fit serves every origin until the next."""

    periods: Array  # of the fits, rising
    first_rows: Array  # each fit's training rows are first_rows[i]:end_rows[i]
    end_rows: Array

    @classmethod
    def of(cls, history: History, start: int, refit: int, window: int | None) -> Schedule:
        last = history.last.max()
        periods = np.append(np.arange(start - 1, last, refit), last)
        ends = np.searchsorted(history.row_periods, periods, side="right")
        if window is None:
            return cls(periods, np.zeros_like(ends), ends)
        return cls(periods, np.searchsorted(history.row_periods, periods - window, "right"), ends)

    def __len__(self) -> int:
        return len(self.periods)

    def rows(self, fit: int) -> slice:
        return slice(self.first_rows[fit], self.end_rows[fit])

    def fit_at(self, origins: Array) -> Array:
        return np.searchsorted(self.periods, origins, side="right") - 1

    def check_cost(self) -> None:
        """Refuse more real fits than any other call may make."""
        rows = int((self.end_rows - self.first_rows).sum())
        if len(self) > limits.MAX_REFITS or rows > limits.MAX_ROWS_FITTED:
            raise ConformalError(
                f"forecast would fit this model {len(self):,} times, to {rows:,} rows in all, and "
                f"the limits are {limits.MAX_REFITS:,} fits and {limits.MAX_ROWS_FITTED:,} rows. "
                "Use a larger refit= or start=, or a window=."
            )


def rows_needed(coefficients: int) -> int:
    """For a first fit whose errors say something of later ones."""
    return max(2 * coefficients, coefficients + 10)


def default_start(history: History) -> int:
    """The fewest periods that hold `rows_needed`, and every season.

    Coefficients are counted in those periods alone, so later levels and knots have no say. If the
    data end too soon, this is an estimate that lies beyond them.
    """
    periods, distinct = history.row_periods, np.unique(history.row_periods)
    least_periods = max([2, *history.formula.season_lengths])
    needed = rows_needed(1) if history.adapter.linear else LEAST_FLEXIBLE_ROWS
    while needed <= len(periods) and least_periods <= len(distinct):
        last = max(periods[needed - 1], distinct[least_periods - 1])
        rows = history.rows[: np.searchsorted(periods, last, side="right")]
        try:
            rows = history.reader.design.terms.learn(rows)(rows)
        except ConformalError:  # as for a spline of a column that has not varied yet
            needed = len(rows) + 1 + len(rows) // 10
            continue
        needed = rows_needed(Factorisation(np.nan_to_num(rows.X), None, rows.layout).rank)
        if needed <= len(rows):
            return int(last) + 1
    needed = max(needed, rows_needed(max(history.rows.X.shape[1], fewest_coefficients(history))))
    more = math.ceil((needed - len(periods)) * len(distinct) / len(periods))
    return int(periods[-1]) + 1 + max(more, least_periods - len(distinct), 1)


def fewest_coefficients(history: History) -> int:
    """An intercept, the lags, the trend and the seasons."""
    formula = history.formula
    return 1 + len(formula.columns) + sum(length - 2 for length in formula.season_lengths)


# The least-squares fit at every origin, by updating one factorisation.
#
# A factorisation gives coordinates z in which its own rows have Z'Z = I. Rows that arrive add z z'
# to that matrix, and rows that leave the window subtract it, so each later fit is a small, well
# conditioned system. Many origins are solved at once. The rows are factorised afresh only when
# the system would lose digits, or when a row brings a new direction, such as a new level.


MOST_CONDITION = 1e4
MOST_CELLS = 2**20  # in the systems that are solved at once


class LeastSquaresPath:
    """One linear model for each fit of a schedule. Call it as a `rolling.Predict`."""

    def __init__(self, rows: Rows, encoder: Encoder, schedule: Schedule) -> None:
        self.schedule, self.encoder = schedule, encoder
        rows = encoder(rows)
        self.coefficients = np.full((len(schedule), rows.X.shape[1]), np.nan)
        self.levels = np.full(len(schedule), np.nan)
        fit = 0
        while fit < len(schedule):
            training = rows[schedule.rows(fit)]
            if len(training):
                fit = self._follow(Regression(training, penalty=0), rows, fit)
            else:  # the window lies in a gap
                fit += 1

    def __call__(self, rows: Rows, origins: Array) -> Array:
        fit, rows = self.schedule.fit_at(origins), self.encoder(rows)
        values = self.levels[fit] + np.einsum("ij,ij->i", rows.X, self.coefficients[fit])
        return rows.plus_offset(values)

    def _follow(self, solution: Regression, rows: Rows, start: int) -> int:
        """Update fit `start` for as long as that is accurate. Gives the first fit not made."""
        schedule, factors, model = self.schedule, solution.factors, solution.model
        self.coefficients[start] = model.coefficients
        rank = factors.rank
        system = np.eye(rank, rank + 1)  # Z'Z, beside Z' times the residuals from `model`
        largest = 1.0  # bounds the eigenvalues of all that was ever added
        fit, count = start + 1, 16
        while fit < len(schedule):
            fits = slice(fit - 1, fit + count)
            change, outside = _sums(solution, rows, schedule.end_rows[fits])
            sizes = largest + np.cumsum(np.trace(change, axis1=1, axis2=2))
            is_sliding = schedule.first_rows[fits][-1] > schedule.first_rows[start]
            if is_sliding:
                change -= _sums(solution, rows, schedule.first_rows[fits])[0]
            systems = system + np.cumsum(change, axis=0)
            least = np.linalg.eigvalsh(systems[..., :-1]).min(1, initial=1) if is_sliding else 1
            accurate = ~outside & (sizes <= MOST_CONDITION * least)
            made = int(np.append(accurate, False).argmin())
            steps = np.linalg.solve(systems[:made, :, :-1], systems[:made, :, -1:])[..., 0]
            self.coefficients[fit : fit + made] = model.coefficients + steps @ factors.T.T
            fit += made
            if made < len(systems):
                break
            system, largest = systems[-1], sizes[-1]
            count = min(2 * count, max(1, MOST_CELLS // (rank + 1) ** 2))
        self.levels[start:fit] = model.level - self.coefficients[start:fit] @ model.centre
        return fit


def _sums(solution: Regression, rows: Rows, edges: Array) -> tuple[Array, Array]:
    """Z'[Z, residuals] for the rows between each two edges, and whether any is a new direction."""
    between, counts = rows[edges[0] : edges[-1]], np.diff(edges)
    run = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(between)) - (edges[run] - edges[0])
    padded = np.zeros((len(counts), counts.max(), solution.factors.rank + 1))
    padded[run, place, :-1] = solution.factors.whiten(between.X)
    padded[run, place, -1] = between.y - solution.model(between)
    outside = np.bincount(run, solution.factors.undetermined(between.X), len(counts)) > 0
    return padded[..., :-1].transpose(0, 2, 1) @ padded, outside
