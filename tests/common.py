"""Data and checks that several test files share."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import pdconformal as pc

FORMULA = "y ~ x1 + x2"
COLUMNS = ["x1", "x2"]
ENDS = ["lower", "upper"]
FIVE = ["split", "full", "jackknife_plus", "cv_plus", "jab"]


def sample(n, seed=0, start=0):
    """Rows with skewed noise of uneven spread, two groups, fitting weights and shift weights."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.normal(size=(2, n))
    columns = {
        "x1": x1,
        "x2": x2,
        "y": 3 + 2 * x1 - x2 + np.exp(x1 / 3) * (rng.gamma(2, size=n) - 2),
        "g": np.resize(["a", "b"], n),
        "w": rng.uniform(50, 200, n),
        "ratio": np.exp(x2 / 3),
    }
    return pd.DataFrame(columns, index=start + np.arange(n))


@contextmanager
def infinite_bounds_allowed():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*infinite", pc.ConformalWarning)
        yield


def assert_close(actual, expected, tolerance=1e-8):
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_is_the_set(pieces, accepts, around, step=1e-6):
    """The pieces are the y that a literal rule accepts: just inside and outside each end, too."""
    pieces = np.asarray(pieces, dtype=float).reshape(-1, 2)
    ends = pieces[np.isfinite(pieces)]
    nudge = step * (1 + np.abs(ends))
    for y in np.concatenate([ends - nudge, ends + nudge, around]):
        inside = ((pieces[:, 0] <= y) & (y <= pieces[:, 1])).any()
        assert inside == accepts(y), f"y = {y} against {pieces}"
