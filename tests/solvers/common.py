"""Awkward data, the models that have exact solvers, and the methods by their definitions."""

import copy
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

#: Coordinate descent must run to the end before it can be compared.
CONVERGED = {"tol": 1e-13, "max_iter": 1_000_000}
MODELS = {
    "lasso": Lasso(0.05, **CONVERGED),
    "positive lasso": Lasso(0.1, positive=True, **CONVERGED),
    "lasso through 0": Lasso(0.1, fit_intercept=False, **CONVERGED),
    "elastic net": ElasticNet(0.1, l1_ratio=0.7, **CONVERGED),
    "ridge": make_pipeline(StandardScaler(), Ridge(0.5)),
    "kernel ridge": KernelRidge(0.05, kernel="rbf", gamma=0.1),
    "polynomial kernel": KernelRidge(2.0, kernel="poly", degree=2),
    "cosine kernel": KernelRidge(0.3, kernel="cosine"),
    "linear kernel": KernelRidge(),
    "process": GaussianProcessRegressor(
        Matern(3.0) + WhiteKernel(0.1), optimizer=None, normalize_y=True
    ),
    "uneven noise": GaussianProcessRegressor(
        RBF(2.0) + WhiteKernel(0.05) * DotProduct(), alpha=0.01, optimizer=None
    ),
    "neighbours": KNeighborsRegressor(4),
    "two neighbours": KNeighborsRegressor(2, p=1),
}
FAMILIES = ["lasso", "process", "neighbours"]
SCORES = [{}, {"score": "signed"}, {"side": "upper"}, {"side": "lower"}]

#: Infinite and empty sets are among the right answers here.
allow_any_set = pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")


def scaled(model):
    return make_pipeline(StandardScaler(), model[-1] if isinstance(model, Pipeline) else model)


def predictors(shape, n, rng):
    """Columns of unlike sizes: a few, more than rows, or with copies and combinations."""
    p = n + 3 if shape == "wide" else 3
    X = (rng.normal(size=(n, p)) + rng.normal(size=p)) * np.exp(rng.normal(size=p) / 2)
    if shape == "copies":
        X = np.column_stack([X, X[:, 0], -X[:, 1], X[:, 1] + X[:, 2]])
    if shape == "far":
        X[-1] *= 6
    return X


def frame_of(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def draw(shape, n, seed):
    rng = np.random.default_rng(seed)
    X = predictors(shape, n, rng)
    return frame_of(X, X[:, 0] - X[:, 1] + rng.standard_t(4, n))


def tied(n, seed):
    """Few distinct predictors and responses, so that distances, scores and whole rows tie."""
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(n, 3)) / 10
    return frame_of(X, np.round(10 * X[:, 0] + rng.normal(size=n)))


def messy(n, seed):
    """With levels that occur once or twice, the first among them, and with gaps."""
    frame = draw("plain", n, seed)
    frame["g"] = ["a", "b", "b", "z", *np.resize(["c", "d"], n - 4)]
    frame.loc[[2, 5, 9], "x0"] = np.nan
    frame.loc[7, "x1"] = np.nan
    return frame


@config_context(assume_finite=True, skip_parameter_validation=True)
def refit(model, X, y, at):
    """A real fit's predictions. On so few rows, cloning and checking take most of the time."""
    return copy.deepcopy(model).fit(X, y).predict(at)


def refit_p_value(model, X, y, score="absolute", side="both", ratio=None):
    """Full conformal's p-value for the last row, from a real fit to them all."""
    residuals = y - refit(model, X, y, X)
    mass = np.ones(len(y)) if ratio is None else ratio

    def share(scores):
        return mass[scores >= scores[-1] - 1e-9].sum() / mass.sum()

    if side != "both":
        return share(residuals if side == "upper" else -residuals)
    if score == "signed":
        return min(1, 2 * share(residuals), 2 * share(-residuals))
    return share(np.abs(residuals))


def refit_jackknife_plus(model, X, y, new, alpha):
    n, lower, upper = len(y), [], []
    for i in range(n):
        others = (np.delete(X, i, axis=0), np.delete(y, i))
        at_own, *at_new = refit(model, *others, np.vstack([X[i], new]))
        lower.append(at_new - abs(y[i] - at_own))
        upper.append(at_new + abs(y[i] - at_own))
    k = math.ceil((1 - alpha) * (n + 1))
    return np.column_stack([np.sort(lower, axis=0)[n - k], np.sort(upper, axis=0)[k - 1]])


class Refitted(RegressorMixin, BaseEstimator):
    """The same model, but of a type that has no solver."""

    def __init__(self, model):
        self.model = model

    def fit(self, X, y):
        self.fit_ = clone(self.model).fit(X, y)
        return self

    def predict(self, X):
        return self.fit_.predict(X)


class EveryTieBreak(RegressorMixin, BaseEstimator):
    """Nearest neighbours, averaged over every way to choose among the rows that tie."""

    def __init__(self, k):
        self.k = k

    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        return np.array([self._mean(np.linalg.norm(self.X_ - x, axis=1).round(9)) for x in X])

    def _mean(self, distances):
        radius = np.sort(distances)[self.k - 1]
        nearer, ties = self.y_[distances < radius], self.y_[distances == radius]
        choices = itertools.combinations(ties, self.k - len(nearer))
        return (nearer.sum() + np.mean([sum(chosen) for chosen in choices])) / self.k
