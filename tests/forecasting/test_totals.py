"""Intervals for sums over several steps."""

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from pdconformal.forecasting.totals import totals
from tests.forecasting.common import BOUNDS, monthly, stores
from tests.forecasting.test_calibration import HOSTILE, NOISE, T


def test_the_table():
    result = stores().conformal.forecast(
        "y ~ lag(y, 1)", time="month", series="store", horizon=6, alpha=[0.1, 0.3]
    )
    found = result.total([4, 5, 6])
    assert list(found) == [
        "store",
        "first",
        "last",
        "alpha",
        *BOUNDS,
        "width",
        "n_scored",
        "coverage",
    ]
    steps = result[result["horizon"] > 3].groupby(["alpha", "store"])
    np.testing.assert_allclose(found["pred"], steps["pred"].sum())
    assert found["first"].tolist() == steps["month"].min().tolist()
    assert found["last"].tolist() == steps["month"].max().tolist()
    assert (found["width"] < steps["width"].sum().to_numpy()).all()
    assert (found["width"][:3].to_numpy() > found["width"][3:]).all()
    pd.testing.assert_frame_equal(result.total(3), result.total(range(1, 4)))
    pd.testing.assert_frame_equal(result.total(), result.total(6))
    for steps in 0, 7, 10**12, [], [1, 9], 1.5, "all":
        with pytest.raises(pc.ConformalError, match="from 1 to 6"):
            result.total(steps)


@pytest.mark.parametrize(
    ("formula", "y", "deviation"),
    [("y ~ 1", NOISE, np.sqrt(4)), ("y ~ lag(y, 1)", NOISE.cumsum(), np.sqrt(1 + 4 + 9 + 16))],
)
def test_the_width_is_near_that_of_the_true_law(formula, y, deviation):
    made = pd.DataFrame({"t": T, "y": y}).conformal.forecast(formula, time="t", horizon=4)._made
    found = totals(made, np.arange(1, 5))[0.1]
    width = np.nanmedian(found["upper"] - found["lower"])
    assert width == pytest.approx(2 * 1.645 * deviation, rel=0.07)


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("side", ["both", "upper"])
def test_the_long_run_share_of_misses(name, side):
    data = pd.DataFrame({"t": T, "y": HOSTILE[name]})
    found = data.conformal.forecast("y ~ 1", time="t", horizon=4, side=side).total()
    assert found["coverage"].item() > 0.885 and found["n_scored"].item() > 2950


def test_its_backtest_is_what_a_call_at_each_origin_would_have_given():
    data = monthly(50)

    def total(n):
        return data[:n].conformal.forecast("log(y) ~ lag(y)", time="month", horizon=4).total([2, 4])

    earlier = pd.concat([total(n) for n in range(22, 47)])
    sums = (data["y"].shift(-2) + data["y"].shift(-4))[21:46].to_numpy()
    covered = (earlier["lower"] <= sums) & (sums <= earlier["upper"])
    assert total(50)[["n_scored", "coverage"]].iloc[0].tolist() == [25, covered.mean()]
    made = data.conformal.forecast("log(y) ~ lag(y)", time="month", horizon=4)._made
    np.testing.assert_allclose(
        totals(made, np.array([2, 4]))[0.1]["upper"][21:46, 0], earlier["upper"]
    )
