"""New rows that lack a column which no training row lacks."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression

import pdconformal as pc
from tests.common import ENDS, FIVE, assert_close

FORMULA = "y ~ x + z + g"


def rows(n, seed):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(10, 1, n), rng.normal(size=n), rng.choice(["a", "b"], n)
    y = 4 * x + z + 6 * (g == "b") + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y}, index=seed * 10_000 + np.arange(n))


TRAIN, NEW = rows(1000, 0), rows(1000, 1)


@pytest.mark.parametrize("name", ["x", "g"])
@pytest.mark.parametrize(
    "options",
    [{"method": method, "missing": "impute"} for method in FIVE]
    + [{"model": LGBMRegressor(n_estimators=30, verbose=-1)}]
    + [{"method": "cv_plus", "score": "scaled", "missing": "impute"}],
    ids=lambda options: str([*options.values()])[:20],
)
def test_they_are_covered_and_the_column_is_named(options, name):
    fit = TRAIN.conformal.fit(FORMULA, **options)
    r, complete = fit.predict(NEW.assign(**{name: np.nan})), fit.predict(NEW)
    assert 0.86 < r["covered"].mean() < 0.95
    assert r["width"].mean() > 1.5 * complete["width"].mean()
    assert f"No training row lacks '{name}'" in r.summary()["note"].item()
    assert "lacks" not in complete.summary()["note"].item()


def test_a_column_that_the_formula_fills_is_widened_too():
    r = TRAIN.conformal.full("y ~ x.fillna(0) + z + g", new_data=NEW.assign(x=np.nan))
    assert r["covered"].mean() > 0.86


def test_each_pattern_is_ranked_among_held_out_rows_with_the_same_gaps():
    mask = np.arange(1000) % 2 == 0
    fit = TRAIN.conformal.fit("y ~ x + z", method=pc.Split(mask), missing="impute")
    new = pd.DataFrame({"x": [np.nan, 9, np.nan, 9], "z": [1, np.nan, np.nan, 1]})
    part, held = TRAIN.loc[~mask, ["x", "z"]], TRAIN[mask]
    model, r = LinearRegression().fit(part, TRAIN.y[~mask]), fit.predict(new)
    for k, row in new.iterrows():
        blanked = held[["x", "z"]].assign(**part.median()[row.isna()])
        radius = np.sort(np.abs(held["y"] - model.predict(blanked)))[451 - 1]
        pred = model.predict(new.fillna(part.median()))[k]
        assert_close(r.loc[k, ENDS], [pred - radius, pred + radius])


@pytest.mark.parametrize("method", FIVE)
def test_every_answer_is_for_the_widened_set(method):
    fit = TRAIN[:100].conformal.fit(FORMULA, method=method, missing="impute")
    new = NEW[:60].assign(x=NEW["x"].where(NEW["z"] > 0))
    r, pieces = fit.predict(new), fit.sets(new).groupby(level=0)
    assert ((fit.p_values(new) > 0.1) == r["covered"]).all()
    assert_close(pieces["lower"].min(), r["lower"])
    assert_close(pieces["upper"].max(), r["upper"])
    assert_close(fit.quantiles(new, 0.9)[0.9], fit.predict(new, side="upper")["upper"])
    label = new.index[new["x"].isna()][0]
    assert_close(r.explain(label).upper, r.loc[label, "upper"])
    assert "the same missing values" in " ".join(repr(r.explain(label)).split())


def test_chances_and_label_sets_allow_for_the_gap():
    blank = NEW.assign(x=np.nan)
    chance = TRAIN.conformal.fit(FORMULA, missing="impute").probability(blank, above=48)
    assert abs(chance.mean() - (NEW["y"] > 48).mean()) < 0.03
    r = TRAIN.conformal.cv_plus(
        "factor(x > 10) ~ y + g", new_data=NEW.assign(y=np.nan), missing="impute"
    )
    assert r["covered"].mean() > 0.86
    assert r.explain(r.index[0]).labels == r["labels"].iloc[0]


def test_too_many_patterns_are_refused(monkeypatch):
    monkeypatch.setattr(pc.core.limits, "MAX_ROWS_RESCORED", 1000)
    fit = TRAIN.conformal.fit("y ~ x + z", missing="impute")
    with pytest.raises(pc.ConformalError, match="2 different sets of columns"):
        fit.predict({"x": [np.nan, 9], "z": [1, np.nan]})
