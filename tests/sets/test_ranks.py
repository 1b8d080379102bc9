import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import pdconformal as pc
from pdconformal.sets import ranks


def upper(n, alpha, **options):
    """The upper bound when the scores are 1, 2, ..., n."""
    zero = DummyRegressor(strategy="constant", constant=0).fit([[0]], [0])
    frame = pd.DataFrame({"x": 0.0, "y": np.arange(1.0, n + 1)})
    result = frame.conformal.split(
        "y ~ x", model=zero, prefit=True, new_data={"x": 0}, alpha=alpha, **options
    )
    return result["upper"].item()


@pytest.mark.filterwarnings("ignore:alpha=0.7")
@pytest.mark.parametrize(
    "n, alpha, expected",
    [
        (19, 0.1, 18),
        (19, 1 - 0.9, 18),
        (19, np.float32(0.1), 18),
        (9, 0.1, 9),
        (9, 0.7, 3),
        (29, 1 / 30, 29),
        (59, 1 / 30, 58),
        (20, 0.1, 19),
    ],
)
def test_rank(n, alpha, expected):
    assert upper(n, alpha) == expected
    assert upper(n, alpha, shift=lambda rows: np.full(len(rows), 0.3)) == expected


def test_eight_rows_are_too_few():
    with pytest.warns(pc.ConformalWarning, match="at least 9 calibration rows and there are 8"):
        assert upper(8, 0.1) == np.inf


def test_delta_gives_wilks_tolerance_limits():
    # 59 rows for a one-sided 95/95 limit at the largest value, 93 at the second largest.
    assert upper(59, 0.05, delta=0.05) == 59
    assert upper(92, 0.05, delta=0.05) == 92
    assert upper(93, 0.05, delta=0.05) == 92
    with pytest.warns(pc.ConformalWarning, match="at least 59"):
        assert upper(58, 0.05, delta=0.05) == np.inf


@pytest.mark.parametrize("delta", [None, 0.01, 0.2, 0.25])
@pytest.mark.parametrize("alpha", [0.003, 0.05, 0.1, 1 / 3, 0.5])
def test_rows_needed_is_the_least_that_is_enough(alpha, delta):
    level = ranks.exact(alpha)
    n = ranks.rows_needed(level, delta)
    assert ranks.rank(level, n, delta) <= n
    assert ranks.rank(level, n - 1, delta) > n - 1
