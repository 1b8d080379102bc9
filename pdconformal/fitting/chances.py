"""The chance that a response passes a limit t, learned from how often held-out rows passed it.

A prediction plus another row's error need not be a possible response: a count is never 0.4. So
the share of such candidates above t can be far from the chance that y is. Instead, for each of
some cuts c between the responses, a logistic regression is fitted to the held-out rows:

    logit P(y > c) = a rising, piecewise linear function of z = (mu(x) - c) / sigma(x)

Its intercept makes the mean chance equal the share of those rows that passed c. Between the cuts,
the log-odds are interpolated.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, blocks, chunks_of, members
from pdconformal.data.batch import Batch
from pdconformal.errors import counted, warn
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.response_scale import ResponseScale

#: The slope of the log-odds in z for logistic errors whose mean size is 1. The fits shrink to it.
USUAL_SLOPE = 2 * np.log(2)
#: The quantiles of z at which the slope may change.
KNOTS = [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
#: The shares of rows below the cuts: evenly spaced, and closer in each tail.
_TAIL = 0.5 ** np.arange(6, 16)
SHARES = np.concatenate([np.linspace(0, 1, 33), _TAIL, 1 - _TAIL])
#: The most held-out rows that are fitted, in each group.
MOST_ROWS = 20_000
#: A response that so many rows share is a step of a scale, such as a rating or a censored zero.
TIED = 3


def chances_above(predictor: Predictor, batch: Batch, limits: Array) -> Array:
    """P(y > t), for a matrix of limits t that has a column for each row of the batch."""
    wanted = limits[:, batch.usable]
    chances, has_peers = np.full(wanted.shape, 0.5), np.zeros(len(batch.rows), bool)
    with predictor.problem.runner.call():
        for calibration, positions, rows in predictor.routes_for_chances(batch.rows):
            pool, held_out, model = calibration.held_out_bands()
            runs = chunks_of(np.arange(len(rows)), calibration.width)
            new = Band.combine(np.concatenate, [model(rows[run]) for run in runs])
            responses = predictor.training.observed[pool.rows.id]
            levels = _levels(wanted[:, positions], responses, predictor.scale)
            values = np.unique(pool.rows.y)
            groups = [(None, np.arange(len(rows)))] if rows.group is None else members(rows.group)
            for group, some in groups:
                peers = pool.groups.get(group, np.zeros(0, int))
                peers = peers[np.isfinite(held_out.pred[peers]) & (pool.masses[peers] > 0)]
                if len(peers):
                    y = pool.rows.y[pool.source[peers]]
                    curves = ChanceCurves(y, held_out.take(peers), pool.masses[peers], values)
                    chances[:, positions[some]] = curves.above(levels[:, some], new.take(some))
                    has_peers[positions[some]] = True
    if not has_peers.all():
        warn(
            f"No calibration row is like {counted(int((~has_peers).sum()), 'row')} of these, so "
            "the chance there is 1/2 on each side of any limit. Look for a group of by= that "
            "training lacked."
        )
    return np.where(np.isnan(limits), np.nan, [batch.spread(chance) for chance in chances])


def _levels(limits: Array, responses: Array, scale: ResponseScale) -> Array:
    """The limits on the model's scale, with one value for all those that mean the same event.

    For a count, y > 0 and y > 0.9 are one event. So a limit beside a tied response moves to the
    middle of its gap between the responses, and for whole numbers any other moves to a half.
    """
    values, counts = np.unique(responses, return_counts=True)
    if np.array_equal(values, np.rint(values)):
        limits = np.floor(limits) + 0.5
    gap = np.searchsorted(values, limits, "right")
    is_tied = np.r_[False, counts >= TIED, False]
    middles = np.r_[-np.inf, _middles(scale.response.apply(values)), np.inf]
    return np.where(is_tied[gap] | is_tied[gap + 1], middles[gap], scale.just_above(limits))


def _middles(values: Array) -> Array:
    return values[:-1] + np.diff(values) / 2


class ChanceCurves:
    """The logistic regression at each cut, from some held-out responses, bands and masses."""

    def __init__(self, y: Array, band: Band, mass: Array, values: Array) -> None:
        evenly = np.linspace(0, len(y) - 1, min(len(y), MOST_ROWS)).astype(int)
        chosen = np.argsort(y, kind="stable")[evenly]
        y, band, mass = y[chosen], band.take(chosen), mass[chosen]
        self.least_chance = 0.5 / (len(y) + 1)
        self.least_width = np.abs(band.high - band.low).mean() / 10  # quantiles can cross
        mu, sigma = self._centre_and_spread(band)
        # In this unit the errors have a mean size of 1. An exact fit has none, and needs a floor.
        self.unit = max(
            np.mean(np.abs(y - mu) / sigma), 1e-5 * (np.ptp(values) or 1) / sigma.mean()
        )
        # The weights add up to the number of equal rows that they are worth.
        weight = mass * mass.sum() / (mass @ mass)
        self.cuts = _cuts(y, values)
        self.curves = [
            _fit_curve((mu - cut) / (sigma * self.unit), y > cut, weight) for cut in self.cuts
        ]

    def _centre_and_spread(self, band: Band) -> tuple[Array, Array]:
        if band.low is not band.high and self.least_width:
            return (band.low + band.high) / 2, np.fmax(band.high - band.low, self.least_width)
        return band.pred, np.ones(len(band.pred)) if band.scale is None else band.scale

    def above(self, levels: Array, band: Band) -> Array:
        """The chance of passing each level. `levels` has a column for each row of the band."""
        mu, sigma = self._centre_and_spread(band)
        sigma, cuts = sigma * self.unit, self.cuts
        inside = np.clip(levels, cuts[0], cuts[-1])
        place = np.interp(np.nan_to_num(inside), cuts, np.arange(len(cuts)))
        log_odds = -USUAL_SLOPE * (levels - inside) / sigma  # how they go on beyond the last cuts
        for run in blocks(len(mu), len(cuts), cells=2**20):
            table = [
                curve((mu[run] - cut) / sigma[run])
                for curve, cut in zip(self.curves, cuts, strict=True)
            ]
            falling = np.sort(table, axis=0)[::-1]  # a higher limit is never likelier to be passed
            before, after = (
                np.take_along_axis(falling, nearest(place[:, run]).astype(int), axis=0)
                for nearest in (np.floor, np.ceil)
            )
            log_odds[:, run] += before + (after - before) * (place[:, run] % 1)
        return self.least_chance + (1 - 2 * self.least_chance) * special.expit(log_odds)


def _cuts(y: Array, values: Array) -> Array:
    """The middles of some gaps between the `values`, which are all the distinct responses.

    They are the gaps above some quantiles of the sorted y, and below its least and any tied one.
    """
    if len(values) == 1:
        return values
    quantiles = y[(SHARES * (len(y) - 1)).astype(int)]
    is_tied = np.searchsorted(y, quantiles, "right") - np.searchsorted(y, quantiles) >= TIED
    above = np.searchsorted(values, quantiles)
    gaps = np.r_[above, above[is_tied] - 1, above[0] - 1]
    return _middles(values)[np.unique(np.clip(gaps, 0, len(values) - 2))]


class _Curve(NamedTuple):
    """The log-odds of passing one cut: the usual slope in z, and a correction at each knot."""

    knots: Array
    corrections: Array

    def __call__(self, z: Array) -> Array:
        return USUAL_SLOPE * z + np.interp(z, self.knots, self.corrections)


def _fit_curve(z: Array, passed: Array, weight: Array) -> _Curve:
    """A penalised logistic regression, by Newton's method, whose curve may not fall.

    The coefficients are the correction at the first knot, and its rise to each next one.
    """
    knots = np.unique(np.quantile(z, KNOTS))
    widths = np.diff(knots)
    X = np.column_stack([np.ones(len(z)), np.clip((z[:, None] - knots[:-1]) / widths, 0, 1)])
    # The penalty is a normal prior. The level is all but free; the slope can change as a whole,
    # and less readily from one stretch to the next.
    covariance = np.outer(widths, widths) + np.diag(widths**2 / 3 + 0.1)
    penalty = linalg.block_diag(0, np.linalg.inv(covariance)) + 1e-10 * np.eye(len(knots))
    level = np.append(1, np.clip(-knots[:-1] / widths, 0, 1))  # the correction at z = 0
    penalty += np.outer(level, level) / 100
    lowest = np.append(-1e3 - 2 * np.abs(knots).max(), -USUAL_SLOPE * widths)

    def loss(b: Array) -> float:
        log_odds = USUAL_SLOPE * z + X @ b
        return weight @ (np.logaddexp(0, log_odds) - passed * log_odds) + b @ penalty @ b / 2

    b = np.zeros(len(knots))
    for _ in range(100):
        p = special.expit(USUAL_SLOPE * z + X @ b)
        gradient = X.T @ (weight * (p - passed)) + penalty @ b
        root = np.linalg.cholesky(X.T * (weight * p * (1 - p)) @ X + penalty)
        target = root.T @ (b - lowest) - np.linalg.solve(root, gradient)
        step = optimize.nnls(root.T, target)[0] + lowest - b
        if -gradient @ step < 1e-9:
            break
        current = loss(b)
        while loss(b + step) > current:
            step /= 2
        b = b + step
    return _Curve(knots, np.cumsum(b))
