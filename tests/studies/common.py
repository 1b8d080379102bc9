"""Data for the tests of studies, and the figures of a result worked out row by row."""

import numpy as np
import pandas as pd

FIGURES = ["coverage", "mean_width", "interval_score"]


def line(rows, rng):
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=rows)})


def data(rows, seed=0):
    return line(rows, np.random.default_rng(seed))


class Recorded:
    """A generator that keeps every frame it makes."""

    def __init__(self, make_data):
        self.make_data, self.frames = make_data, []

    def __call__(self, rows, rng):
        self.frames.append(self.make_data(rows, rng))
        return self.frames[-1]


def figures(y, lower, upper, alpha):
    rows = [
        (
            low <= v <= high,
            high - low,
            high - low + 2 / alpha * (max(low - v, 0) + max(v - high, 0)),
        )
        for v, low, high in zip(y, lower, upper, strict=True)
    ]
    return np.mean(rows, axis=0)


def jackknife_plus(X, y, new, alpha):
    """The definition, with a refit for each row."""
    n, lows, highs = len(y), [], []
    for i in range(n):
        beta = np.linalg.lstsq(np.delete(X, i, axis=0), np.delete(y, i), rcond=None)[0]
        residual = abs(y[i] - X[i] @ beta)
        lows.append(new @ beta - residual)
        highs.append(new @ beta + residual)
    k = int(np.ceil((1 - alpha) * (n + 1) - 1e-9))
    return np.sort(lows, axis=0)[n - k], np.sort(highs, axis=0)[k - 1]


def with_intercept(frame):
    return np.column_stack([np.ones(len(frame)), frame["x"]])


def timeless(study):
    return study.drop(columns="seconds")
