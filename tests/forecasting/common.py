"""Series to forecast, and the rolling origin written out literally."""

import numpy as np
import pandas as pd

BOUNDS = ["pred", "lower", "upper"]


def monthly(n=90, seed=0):
    """A positive seasonal series that depends on its past, a number and a category."""
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.choice(["b", "c"], n)
    y = np.full(n, 20.0)
    for t in range(1, n):
        y[t] = 8 + 0.6 * y[t - 1] + np.sin(t * np.pi / 6) + x[t] + (g[t] == "c") + rng.normal()
    months = pd.date_range("2001-01-01", periods=n, freq="MS")
    return pd.DataFrame({"month": months, "y": y, "x": x, "g": g})


def stores(lengths=(70, 70, 70)):
    parts = [monthly(n, seed).assign(store=f"s{seed}") for seed, n in enumerate(lengths)]
    return pd.concat(parts, ignore_index=True)


def least_squares(X, y):
    coefficients = np.linalg.lstsq(X, y, rcond=None)[0]
    return lambda row: row @ coefficients


def literal_forecast(y, features, origin, horizon, fit=least_squares, window=None, fitted_at=None):
    """`features(y, t)` is period t's row. `y` has one value for each period, NaN in gaps."""
    fitted_at = origin if fitted_at is None else fitted_at
    past = np.r_[y[: origin + 1], np.full(horizon + 50, np.nan)]  # negative places read as NaN
    periods = range(max(0, fitted_at + 1 - (window or len(y))), fitted_at + 1)
    X, target = np.array([features(past, t) for t in periods], float), past[list(periods)]
    complete = ~np.isnan(X).any(axis=1) & ~np.isnan(target)
    model = fit(X[complete], target[complete])
    for t in range(origin + 1, origin + horizon + 1):
        past[t] = model(np.array(features(past, t), float))
    return past[origin + 1 : origin + horizon + 1]
