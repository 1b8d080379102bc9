"""The definitions, written as slowly and plainly as possible. Nothing here uses pdconformal."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats


class Data(NamedTuple):
    X: np.ndarray  # with no intercept column
    y: np.ndarray
    w: np.ndarray
    group: np.ndarray
    ratio: np.ndarray

    @classmethod
    def of(cls, frame, columns, sample_weight=None, by=None, shift=None):
        def column(name):
            return np.ones(len(frame)) if name is None else frame[name].to_numpy()

        X = frame[columns].to_numpy(dtype=float)
        return cls(X, column("y"), column(sample_weight), column(by), column(shift))

    def take(self, rows):
        return Data(*(values[rows] for values in self))

    def plus(self, other):
        return Data(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def least_squares(data, penalty=0):
    """Minimum-norm slopes around the means, as a function of X."""
    x0, y0 = np.average(data.X, 0, data.w), np.average(data.y, 0, data.w)
    root, p = np.sqrt(data.w), data.X.shape[1]
    A = np.vstack([(data.X - x0) * root[:, None], np.sqrt(penalty) * np.eye(p)])
    b = np.append((data.y - y0) * root, np.zeros(p))
    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    keep = s > 1e-12 * max(1, np.abs(data.X).max(initial=0))
    slopes = Vt[keep].T @ (U[:, keep].T @ b / s[keep])
    return lambda X: y0 + (X - x0) @ slopes


def quantile_regression(data, level):
    A = np.column_stack([np.ones(len(data.y)), data.X]) * data.w[:, None]
    dual = optimize.linprog(
        -data.y * data.w, A_eq=A.T, b_eq=(1 - level) * A.sum(axis=0), bounds=(0, 1)
    )
    b = -dual.eqlin.marginals
    return lambda X: b[0] + X @ b[1:]


def plain(fit=least_squares):
    """A band is the rows (pred, low, high, scale)."""

    def learn(data):
        mu = fit(data)
        return lambda X: np.array([mu(X)] * 3 + [np.ones(len(X))])

    return learn


def scaled(fit_sigma, fit=least_squares):
    def learn(data):
        mu = fit(data)
        size = np.abs(data.y - mu(data.X))
        sigma = fit_sigma(data._replace(y=size, w=np.ones(len(size))))
        return lambda X: np.array([mu(X)] * 3 + [np.maximum(sigma(X), size.mean() / 4)])

    return learn


def quantiles(levels):
    def learn(data):
        fits = [least_squares(data), *(quantile_regression(data, level) for level in levels)]
        return lambda X: np.array([f(X) for f in fits] + [np.ones(len(X))])

    return learn


def q_plus(values, alpha, weights=None, own_weight=1, delta=None):
    """The smallest value at which the mass reaches 1 - alpha, with the rest at infinity."""
    n = len(values)
    if delta is not None:
        enough = [
            r for r in range(1, n + 1) if stats.binom.cdf(r - 1, n, 1 - float(alpha)) >= 1 - delta
        ]
        return sorted(values)[enough[0] - 1] if enough else math.inf
    weights = [Fraction(w) for w in (np.ones(n) if weights is None else weights)]
    need, mass = (1 - alpha) * (sum(weights) + Fraction(own_weight)), 0
    for value, weight in sorted(zip(values, weights, strict=True)):
        mass += weight
        if mass >= need:
            return value
    return math.inf


class Rule(NamedTuple):
    """How scores become an interval."""

    alpha: float
    signed: bool = False
    side: str = "both"
    delta: float | None = None

    @property
    def two_sided(self):
        return self.side == "both" and not self.signed

    @property
    def halves(self):
        return 2 if self.signed and self.side == "both" else 1

    @property
    def level(self):
        return Fraction(self.alpha).limit_denominator(10**6) / self.halves

    def scores(self, band, y):
        """The scores behind the lower end and behind the upper end."""
        _, low, high, scale = band
        below, above = (low - y) / scale, (y - high) / scale
        return [np.maximum(below, above)] * 2 if self.two_sided else [below, above]

    def q(self, values, pool, new):
        same = pool.group == new.group[0]
        delta = self.delta and self.delta / self.halves
        return q_plus(np.asarray(values)[same], self.level, pool.ratio[same], new.ratio[0], delta)

    def interval(self, lows, highs, pool, new):
        lower = -math.inf if self.side == "upper" else -self.q(-np.asarray(lows), pool, new)
        upper = math.inf if self.side == "lower" else self.q(highs, pool, new)
        return lower, upper


def candidates(data, pairs, new, rule):
    """The candidate interval of each pair of a row and the model that scores it."""
    ends = []
    for i, model in pairs:
        if model is None:
            ends.append((-math.inf, math.inf))
            continue
        below, above = rule.scores(model(data.X[[i]])[:, 0], data.y[i])
        _, low, high, scale = model(new.X)[:, 0]
        ends.append((low - below * scale, high + above * scale))
    return *np.reshape(ends, (-1, 2)).T, data.take([i for i, _ in pairs])


def plus(data, pairs, new, rule):
    """Split, jackknife+, CV+ and JaB."""
    return rule.interval(*candidates(data, pairs, new, rule), new)


def by_folds(data, folds, learn):
    models = {k: learn(data.take(folds != k)) for k in set(folds)}
    return [(i, models[k]) for i, k in enumerate(folds)]


def by_split(data, mask, learn):
    model = learn(data.take(~mask))
    return [(i, model) for i in np.flatnonzero(mask)]


def by_resamples(rows, resamples, models, aggregate):
    pairs = []
    for i in rows:
        out = [model for model, drawn in zip(models, resamples, strict=True) if i not in drawn]
        if aggregate == "pooled":
            pairs += [(i, model) for model in out]
        else:
            combine = getattr(np, aggregate)
            pairs.append(
                (i, (lambda X, o=out, f=combine: f([m(X) for m in o], 0)) if out else None)
            )
    return pairs


def widened(data, pairs, models, new, rule):
    """Naive, jackknife and minmax: some models, all widened by one quantile of the scores."""
    below, above = np.array([rule.scores(m(data.X[[i]])[:, 0], data.y[i]) for i, m in pairs]).T
    down, up = rule.interval(-below, above, data, new)
    _, low, high, scale = np.array([model(new.X)[:, 0] for model in models]).T
    return (low + down * scale).min(), (high + up * scale).max()


def cross_accepts(data, pairs, new, rule, y):
    lows, highs, pool = candidates(data, pairs, new, rule)
    same, own = pool.group == new.group[0], new.ratio[0]
    p = [
        (own + pool.ratio[same & inside].sum()) / (own + pool.ratio[same].sum())
        for inside in _inside(lows, highs, rule, y)
    ]
    return min(p) > rule.level + 1e-12


def aggregated_accepts(data, resamples, models, new, rule, y):
    p = []
    for drawn, model in zip(resamples, models, strict=True):
        out = [i for i in range(len(data.y)) if i not in drawn and data.group[i] == new.group[0]]
        lows, highs, _ = candidates(data, [(i, model) for i in out], new, rule)
        p.append([(1 + inside.sum()) / (1 + len(out)) for inside in _inside(lows, highs, rule, y)])
    return np.mean(p, axis=0).min() > rule.level + 1e-12


def _inside(lows, highs, rule, y):
    if rule.two_sided:
        return [(lows <= y) & (y <= highs)]
    return [lows <= y] * (rule.side != "upper") + [y <= highs] * (rule.side != "lower")


def full_accepts(data, fit, new, rule, y, grid=None):
    """Refit with (x, y) added, and see whether y's score is among the ordinary ones."""
    both = data.plus(new._replace(y=np.array([y])))
    seen = both.y if grid is None else grid[np.abs(both.y[:, None] - grid).argmin(axis=1)]
    residuals = both.y - fit(both._replace(y=seen))(both.X)
    below, above = rule.scores((0, 0, 0, 1), residuals)
    scores = [below] * (rule.side != "upper") + [above] * (rule.side != "lower")
    tie = 2e-12 * (1 + np.abs(both.y).max())
    return all(s[-1] <= rule.q(s[:-1], data, new) + tie for s in scores)


def classical(data, new, rule):
    A, x = np.column_stack([np.ones(len(data.y)), data.X]), np.append(1, new.X)
    mu, freedom = least_squares(data), len(A) - A.shape[1]
    variance = data.w @ (data.y - mu(data.X)) ** 2 / freedom
    error = np.sqrt(variance * (1 / new.w[0] + x @ np.linalg.solve((A.T * data.w) @ A, x)))
    half = error * stats.t.isf(rule.alpha / (2 if rule.side == "both" else 1), freedom)
    pred = mu(new.X)[0]
    return (
        -math.inf if rule.side == "upper" else pred - half,
        math.inf if rule.side == "lower" else pred + half,
    )
