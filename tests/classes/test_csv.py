"""Label sets that went through a CSV file have the coverage that they had, or an error says why."""

import io

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from tests.common import sample

FRAME = sample(90)
CLASS = pd.qcut(FRAME["y"], 3, labels=False).to_numpy()


def named(*labels):
    return pd.Categorical.from_codes(CLASS, labels)


def round_trip(response, **reading):
    """The share covered, counted row by row; and the result, as pandas reads it back."""
    r = FRAME.assign(y=response).conformal.split("y ~ x1", alpha=0.3)
    hits = [y in labels for y, labels in zip(r["y"], r["labels"], strict=True) if pd.notna(y)]
    return np.mean(hits), pd.read_csv(io.StringIO(r.to_csv()), **reading)


RESPONSES = {
    "leading zeros": named("01", "02", "10"),
    "zeros beside text": named("01", "1", "x"),
    "zeros and a gap": pd.Series(named("01", "02", "10")).mask(FRAME.index == 3),
    "decimals": named("1.10", "1.20", "1e3"),
    "signs": named("+1", "-1", "0"),
    "truth": np.where(CLASS == 0, "true", "false"),
    "quotes": named("it's", 'a"b', "a,\nb"),
    "cut": pd.cut(FRAME["y"], 3),
    "whole bins": pd.cut(CLASS, [-1, 0, 1, 2]),
    "open bins": pd.cut(CLASS, [-np.inf, 1, 2, np.inf], right=False),
    "bins of dates": pd.cut(pd.Timestamp("2020") + pd.to_timedelta(CLASS, "D"), 3),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_the_coverage_is_the_same(name):
    expected, reloaded = round_trip(RESPONSES[name])
    assert reloaded.conformal.coverage("y")["coverage"].item() == pytest.approx(expected)


@pytest.mark.parametrize("labels", [("01", "1", "2"), ("None", "Mild", "Severe"), ("NA", "1", "2")])
def test_labels_that_reading_lost_are_named_and_the_advice_works(labels):
    with pytest.raises(pc.ConformalError, match=f"'{labels[0]}'.*keep_default_na=False"):
        round_trip(named(*labels))[1].conformal.coverage("y")
    response = pd.Series(named(*labels)).mask(FRAME.index == 3)
    expected, reloaded = round_trip(response, dtype={"y": str}, keep_default_na=False, na_values="")
    assert reloaded.conformal.coverage("y")["coverage"].item() == pytest.approx(expected)


def test_labels_that_a_file_cannot_keep_are_refused_with_the_cause():
    dates = named(*pd.date_range("2020", periods=3))
    with pytest.raises(pc.ConformalError, match="CSV file keeps"):
        round_trip(dates)[1].conformal.coverage("y")
