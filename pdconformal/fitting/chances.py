"""The chance that a response passes a limit t, learned from how often held-out rows passed it.

A prediction plus another row's error need not be a possible response: a count is never 0.4. So
the share of such candidates above t can be far from the chance that y is. Instead, for each of
some cuts c between the responses, a logistic regression is fitted to the held-out rows:

    logit P(y > c) = a rising, piecewise linear function of z = (mu(x) - c) / sigma(x)

Its intercept makes the mean chance equal the share of those rows that passed c. Between the cuts,
the log-odds are interpolated. Where the candidates do about as well, as with normal errors, their
share is mixed in, since it is the less noisy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, blocks, chunks_of, evenly
from pdconformal.data.batch import Batch
from pdconformal.errors import counted, warn
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.response_scale import ResponseScale
from pdconformal.scores.counts import CountBand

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
    with predictor.runner.call():
        for calibration, positions, rows in predictor.routes_for_chances(batch.rows):
            pool, held_out, model = calibration.held_out_bands()
            runs = chunks_of(np.arange(len(rows)), calibration.width)
            new = Band.combine(np.concatenate, [model(rows[run]) for run in runs])
            responses = predictor.observed[pool.rows.id]
            levels = _levels(wanted[:, positions], responses, predictor.scale)
            values = np.unique(pool.rows.y)
            for group, some in rows.by_group():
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

    For a count, y > 0 and y > 0.9 are one event. So if the responses move in steps, a limit goes
    to the middle of its step, and one beside a tied response goes to the middle of that gap.
    """
    values, counts = np.unique(responses, return_counts=True)
    step = _common_step(values)
    if step:
        limits = values[0] + step * (np.floor((limits - values[0]) / step + 1e-9) + 0.5)
    levels, middles = scale.just_above(limits), _middles(scale.response.apply(values))
    gap = np.searchsorted(values, limits, "right")
    is_tied = np.r_[False, counts >= TIED, False]
    is_beyond = np.isinf(levels) | (gap == 0) & (levels < middles[0])
    is_beyond |= (gap == len(values)) & (levels > middles[-1])
    return np.where((is_tied[gap] | is_tied[gap + 1]) & ~is_beyond, middles[gap], levels)


def _common_step(values: Array) -> float:
    """Such as 1 for counts, or 0.5 for half stars. It is 0 for responses with many decimals."""
    for decimals in range(4):
        if np.array_equal(values, values.round(decimals)) and np.ptp(values) < 1e12:
            steps = np.rint(np.diff(values) * 10**decimals).astype(np.int64)
            return float(np.gcd.reduce(steps)) / 10**decimals
    return 0.0


def _middles(values: Array) -> Array:
    """Of the gaps between some sorted values, and of a like gap beyond each end."""
    gaps = np.diff(values) if len(values) > 1 else np.ones(1)
    return np.r_[
        values[0] - gaps[0] / 2, values[:-1] + np.diff(values) / 2, values[-1] + gaps[-1] / 2
    ]


class ChanceCurves:
    """The logistic regression at each cut, from some held-out responses, bands and masses.

    `values` are the distinct responses of all the training rows.
    """

    def __init__(self, y: Array, band: Band, mass: Array, values: Array) -> None:
        chosen = np.argsort(y, kind="stable")[evenly(len(y), MOST_ROWS)]
        y, band, mass = y[chosen], band.take(chosen), mass[chosen]
        self.least_chance = 0.5 / (len(y) + 1)
        self.least_width = np.abs(band.high - band.low).mean() / 10  # quantiles can cross
        mu, sigma = self._centre_and_spread(band)
        # In this unit the errors have a mean size of 1. An exact fit has none, and needs a floor.
        floor = 1e-5 * (np.ptp(values) or 1) / sigma.mean()
        self.unit = max(np.mean(np.abs(y - mu) / sigma), floor)
        sigma = sigma * self.unit
        # The weights add up to the number of equal rows that they are worth.
        weight = mass * mass.sum() / (mass @ mass)
        errors = (mu - y) / sigma
        order = np.argsort(errors)
        self.errors = errors[order]
        self.error_shares = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()

        self.cuts = _cuts(y, values)
        z, passed = (mu - self.cuts[:, None]) / sigma, y > self.cuts[:, None]
        self.curves = [_fit_curve(*cut, weight) for cut in zip(z, passed, strict=True)]
        self.trust = self._trust_in_curves(z, passed, weight)

    def _centre_and_spread(self, band: Band) -> tuple[Array, Array]:
        if band.low is not band.high and self.least_width and not isinstance(band, CountBand):
            return band.centre, np.fmax(band.high - band.low, self.least_width)
        return band.pred, band.spread

    def _share_of_candidates(self, z: Array) -> Array:
        return np.interp(z, self.errors, self.error_shares, left=0, right=1)

    def _trust_in_curves(self, z: Array, passed: Array, weight: Array) -> float:
        """The weight of the curves beside the candidates.

        It is 0 if they fit no better than their degrees of freedom explain, and near 1 if they fit
        far better, or if the candidates' mean chance is off at some cut.
        """
        by_candidates = self._inside_limits(self._share_of_candidates(z))
        log_odds = [curve(row) for curve, row in zip(self.curves, z, strict=True)]
        by_curves = self._inside_limits(special.expit(log_odds))
        ratios = np.where(passed, by_curves / by_candidates, (1 - by_curves) / (1 - by_candidates))
        deviance = 2 * (np.log(ratios) @ weight).sum()
        freedom = max(1, sum(curve.degrees_of_freedom for curve in self.curves))
        off = np.abs((by_candidates - passed) @ weight).max() / weight.sum()
        noise = 0.4 / np.sqrt(weight.sum())  # about the standard error of a frequency
        return 1 - min(freedom / max(deviance, freedom), noise / max(off, noise)) ** 2

    def _inside_limits(self, chances: Array) -> Array:
        return self.least_chance + (1 - 2 * self.least_chance) * chances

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
        by_candidates = self._share_of_candidates((mu - levels) / sigma)
        mixed = self.trust * special.expit(log_odds) + (1 - self.trust) * by_candidates
        return self._inside_limits(mixed)


def _cuts(y: Array, values: Array) -> Array:
    """The middle of the gap above each of some quantiles of the sorted y, and below a tied one."""
    quantiles = y[(SHARES * (len(y) - 1)).astype(int)]
    is_tied = np.searchsorted(y, quantiles, "right") - np.searchsorted(y, quantiles) >= TIED
    below = np.searchsorted(values, quantiles)
    return _middles(values)[np.unique(np.r_[below + 1, below[is_tied], below[0]])]


class _Curve(NamedTuple):
    """The log-odds of passing one cut: the usual slope in z, and a correction at each knot."""

    knots: Array
    corrections: Array
    degrees_of_freedom: float

    def __call__(self, z: Array) -> Array:
        return USUAL_SLOPE * z + np.interp(z, self.knots, self.corrections)


def _fit_curve(z: Array, passed: Array, weight: Array) -> _Curve:
    """A penalised logistic regression, by Newton's method, whose curve may not fall.

    The coefficients are the correction at the first knot, and its rise to each next one.
    """
    knots = np.unique(np.quantile(z, KNOTS))
    widths = np.diff(knots)
    X = np.column_stack([np.ones(len(z)), np.clip((z[:, None] - knots[:-1]) / widths, 0, 1)])
    # The penalty is a normal prior. The level is nearly free; the slope can change as a whole,
    # and less readily from one stretch to the next.
    covariance = np.outer(widths, widths) + np.diag(widths**2 / 3 + 0.1)
    penalty = linalg.block_diag(0, np.linalg.inv(covariance)) + 1e-10 * np.eye(len(knots))
    level = np.append(1, np.clip(-knots[:-1] / widths, 0, 1))  # the correction at z = 0
    penalty += np.outer(level, level) / 10
    lowest = np.append(-1e3 - 2 * np.abs(knots).max(), -USUAL_SLOPE * widths)

    def loss(b: Array) -> float:
        log_odds = USUAL_SLOPE * z + X @ b
        return weight @ (np.logaddexp(0, log_odds) - passed * log_odds) + b @ penalty @ b / 2

    b = np.zeros(len(knots))
    for _ in range(100):
        p = special.expit(USUAL_SLOPE * z + X @ b)
        gradient = X.T @ (weight * (p - passed)) + penalty @ b
        information = X.T * (weight * p * (1 - p)) @ X
        root = np.linalg.cholesky(information + penalty)
        target = root.T @ (b - lowest) - np.linalg.solve(root, gradient)
        step = optimize.nnls(root.T, target)[0] + lowest - b
        if -gradient @ step < 1e-9:
            break
        current = loss(b)
        while loss(b + step) > current:
            step /= 2
        b = b + step
    return _Curve(knots, np.cumsum(b), np.trace(linalg.cho_solve((root, True), information)))
