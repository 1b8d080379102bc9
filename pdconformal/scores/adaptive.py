"""The adaptive score: the distance from a band whose centre, spread and skew are learned.

Each fit learns them from the held-out residuals r = y - mu(x) of its own training rows:

    spread s(x)   a Gamma regression of |r|, with a log link
    centre c(x)   mu(x), plus a weighted regression of r on curves in mu(x) and in the terms
    skew          the alpha / 2 and 1 - alpha / 2 quantiles of (y - c(x)) / s(x)

Every part is penalised, and falls back to a constant unless the residuals ask for more. The band is
part of the fit, so every theorem holds as it stands. A count model has its family's own band.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Array, Learner, Rows, blocks
from pdconformal.core.splitter import inner_folds
from pdconformal.models.base import ModelAdapter
from pdconformal.models.solver import PointModel
from pdconformal.scores.counts import CountModel
from pdconformal.scores.residual import PointBand, Score, ScoreContext
from pdconformal.scores.scaled import INNER_FOLDS, column_means, cross_predictions

#: From this many rows, one inner fold has residuals enough, and the model is fitted only once.
MANY_ROWS = 2400
#: The band is learned from at most so many rows, and so many columns of the design.
MOST_ROWS, MOST_COLUMNS = 20_000, 40
#: How much more evidence than marginal likelihood asks for, before a group of features is used.
CAUTION = 2
#: The least spread, as a share of the mean; and the most that one residual counts, in spreads.
FLOOR, OUTLIER = 0.03, 6


@dataclass(frozen=True)
class Adaptive(Score):
    """The distance from a learned band, in units of its spread."""

    name = "adaptive"
    gives_quantiles = True

    def learner(self, context: ScoreContext) -> Learner[Band]:
        return AdaptiveLearner(context.adapter, context.middle_alpha / 2)


@dataclass(frozen=True)
class AdaptiveLearner:
    adapter: ModelAdapter
    tail: float  # the share of the responses beyond each edge of the band

    def fit(self, rows: Rows) -> BandModel:
        mu, rows, pred = self._fit_and_hold_out(rows)
        some = slice(None, None, 1 + len(rows) // MOST_ROWS)
        X, y, pred = rows.X[some], rows.y[some], pred[some]
        residuals = y - pred
        if self.adapter.linear:  # beside the terms, a left-out prediction would betray its response
            pred = mu(rows[some])
        if self.adapter.counts and (y == np.abs(y).round()).all():
            return CountModel.learned(mu, y, pred, self.tail)
        if np.abs(residuals).mean() <= 1e-9 * np.abs(y).mean():  # a perfect fit shows no spread
            return _Unscaled(mu)
        return _LearnedBand(mu, X, pred, residuals, self.tail)

    def _fit_and_hold_out(self, rows: Rows) -> tuple[PointModel, Rows, Array]:
        """The model, some rows, and predictions for those that are as wrong as for new rows."""
        quick = self.adapter.fit_with_held_out_predictions(rows)
        if quick:
            return quick[0], rows, quick[1]
        held = inner_folds(rows, INNER_FOLDS) == 1
        if len(rows) >= MANY_ROWS and held.any():
            mu = self.adapter.fit(rows[~held])
            return mu, rows[held], mu(rows[held])
        mu = self.adapter.fit(rows)
        return mu, rows, cross_predictions(self.adapter, rows, mu)


class _Unscaled(PointBand):
    def __call__(self, rows: Rows) -> Band:
        pred = self.mu(rows)
        return Band(pred, pred.copy(), pred.copy(), np.ones(len(pred)))


class _LearnedBand:
    def __init__(
        self, mu: PointModel, X: Array, pred: Array, residuals: Array, tail: float
    ) -> None:
        self.mu, self.columns, self.pred_rank = mu, _Columns(X, pred), _Rank(pred)
        self.pred_range = pred.min(), pred.max()
        self.pred_knots = np.quantile(pred, np.arange(1, 6) / 6)
        self.pred_centre, self.pred_unit = pred.mean(), pred.std() or 1.0
        U, y = self.columns(X), pred + residuals

        rough = _Spread(U, pred, residuals)
        features = self._centre_features(U, pred)
        self.shift = _Ridge(features, weights=1 / rough(U, pred)).fit(residuals, steps=6)
        centre = pred + self.shift(features)
        self.spread = _Spread(U, centre, y - centre)

        low, high = np.quantile((y - centre) / self.spread(U, centre), [tail, 1 - tail])
        middle, half = (low + high) / 2, (high - low) / 2
        if middle:  # shrink the skew by its signal over its signal and noise
            middle *= middle**2 / (middle**2 + 2 * half**2 / len(y))
        self.low, self.high = middle - half, middle + half

    def _centre_features(self, U: Array, pred: Array) -> list[Array]:
        """Straight lines; bends in the prediction; bends in the terms; slopes that vary with it."""
        inside = np.clip(pred, *self.pred_range)
        return [
            np.vstack([U, (inside - self.pred_centre) / self.pred_unit]),
            np.abs(inside - self.pred_knots[:, None]) / self.pred_unit,
            self.columns.bends(U),
            U * self.pred_rank(pred),
        ]

    def __call__(self, rows: Rows) -> Band:
        pred = self.mu(rows)
        centre, spread = np.empty((2, len(pred)))
        for run in blocks(len(pred), 1 + len(self.columns.chosen), cells=2**15):  # stays in cache
            U = self.columns(rows.X[run])
            centre[run] = pred[run] + self.shift(self._centre_features(U, pred[run]))
            spread[run] = self.spread(U, centre[run])
        return Band(pred, centre + self.low * spread, centre + self.high * spread, spread)


class _Columns:
    """The design's columns that vary, standardised and kept within their training range.

    Here and below, a matrix of features has a row for each feature.
    """

    def __init__(self, X: Array, pred: Array) -> None:
        centre = column_means(X)
        centred = np.where(np.isnan(X), 0, X - centre).T
        unit = np.sqrt(np.einsum("ij,ij->i", centred, centred) / len(X))
        varying = np.flatnonzero(unit > 1e-12 * np.abs(centre))
        relevance = np.abs(centred[varying] @ (pred - pred.mean())) / unit[varying]
        self.chosen = varying[np.argsort(-relevance, kind="stable")[:MOST_COLUMNS]]
        self.centre, self.unit = centre[self.chosen, None], unit[self.chosen, None]
        ordered = np.sort(centred[self.chosen] / self.unit, axis=1)
        self.least, self.most = ordered[:, :1], ordered[:, -1:]
        self.is_numeric = np.count_nonzero(np.diff(ordered), axis=1) >= 5  # unlike a dummy
        self.quartiles = ordered[self.is_numeric][:, len(X) * np.arange(1, 4) // 4].T

    def __call__(self, X: Array) -> Array:
        U = np.clip((X.T[self.chosen] - self.centre) / self.unit, self.least, self.most)
        U[np.isnan(U)] = 0
        return U

    def bends(self, U: Array) -> Array:
        return np.abs(U[self.is_numeric] - self.quartiles[:, :, None]).reshape(-1, U.shape[1])


class _Rank:
    """Where a value lies among some others, on a scale whose variance is 1."""

    END = np.sqrt(3)

    def __init__(self, values: Array) -> None:
        self.steps = np.sort(values)[np.linspace(0, len(values) - 1, 25).astype(int)]
        self.ranks = np.linspace(-self.END, self.END, len(self.steps))

    def __call__(self, values: Array) -> Array:
        return np.interp(values, self.steps, self.ranks)


class _Spread:
    """The expected size of a residual: a Gamma regression with a log link, by Fisher scoring."""

    PEAKS = np.linspace(-_Rank.END, _Rank.END, 6)[:, None]

    def __init__(self, U: Array, centre: Array, residuals: Array) -> None:
        self.rank, self.mean = _Rank(centre), np.abs(residuals).mean() or 1.0
        features, size = self._features(U, centre), np.abs(residuals) / self.mean
        ridge, log_spread = _Ridge(features), np.zeros(len(size))
        for _ in range(3):
            working = log_spread + np.minimum(size / np.exp(log_spread), OUTLIER) - 1
            self.line = ridge.fit(working, steps=3)
            log_spread = np.clip(self.line(features), np.log(FLOOR), 4)
        self.limits = log_spread.min(), log_spread.max()  # an exponential must not extrapolate

    def _features(self, U: Array, centre: Array) -> list[Array]:
        """The terms; the rank of the centre; and six hat functions of that rank."""
        rank = self.rank(centre)
        hats = np.maximum(0, 1 - np.abs(rank - self.PEAKS) / (self.PEAKS[1] - self.PEAKS[0]))
        return [np.clip(U, -3, 3), rank[None], hats]

    def __call__(self, U: Array, centre: Array) -> Array:
        return self.mean * np.exp(np.clip(self.line(self._features(U, centre)), *self.limits))


@dataclass(frozen=True, eq=False)
class _Line:
    intercept: float
    slopes: Array

    def __call__(self, groups: list[Array]) -> Array:
        return self.intercept + self.slopes @ np.vstack(groups)


class _Ridge:
    """Ridge regression with a penalty for each group of features, chosen as by MacKay (1992)."""

    def __init__(self, groups: list[Array], weights: Array | None = None) -> None:
        F, self.sizes = np.vstack(groups), [len(group) for group in groups]
        self.n = F.shape[1]
        self.weights = np.ones(self.n) if weights is None else weights / weights.mean()
        self.centre, self.root = F @ self.weights / self.n, np.sqrt(self.weights)
        self.Z = (F - self.centre[:, None]) * self.root
        self.gram = self.Z @ self.Z.T
        self.group = np.repeat(np.arange(len(groups)), self.sizes)
        self.variance = np.maximum(self._by_group(self.gram.diagonal()) / self.n, 1e-9)
        self.penalty = 10 * self.variance

    def _by_group(self, values: Array) -> Array:
        return np.bincount(self.group, values, len(self.sizes))

    def fit(self, target: Array, steps: int) -> _Line:
        """Each step improves the penalties. They carry over to the next call."""
        mean = target @ self.weights / self.n
        unit = np.abs(target - mean).mean() or 1.0
        t = (target - mean) / unit * self.root
        moments, total = self.Z @ t, t @ t
        for _ in range(steps):
            inverse = np.linalg.inv(self.gram + np.diag(self.penalty[self.group]))
            b = inverse @ moments
            freedom = self._by_group(1 - self.penalty[self.group] * inverse.diagonal())
            noise = (total - b @ (2 * moments - self.gram @ b)) / max(self.n - 1 - freedom.sum(), 1)
            best = CAUTION * freedom * noise / np.maximum(self._by_group(b**2), 1e-100)
            self.penalty = np.clip(best, self.variance, 1e6 * self.n * self.variance)
        slopes = b * unit
        return _Line(mean - self.centre @ slopes, slopes)
