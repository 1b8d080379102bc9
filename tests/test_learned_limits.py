"""clip="auto". With n + 1 fixed rows, each in turn the new one, no luck is involved."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from tests.common import ENDS, assert_close, infinite_bounds_allowed

AUTO = {"clip": "auto", "alpha": 0.2}


def counts(n, seed=0, start=0):
    """Whole responses near 0, whose residuals are never tied."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n)
    columns = {"x": x, "y": rng.poisson(x**2).astype(float), "site": np.arange(n) // 2}
    return pd.DataFrame(columns | {"w": np.exp(x / 3)}, index=start + np.arange(n))


def with_breakers(frame, values):
    """The rows that the model fits best get these responses, so only the rules can catch them."""
    line = np.polyval(np.polyfit(frame["x"], frame["y"], 1), frame["x"])
    frame = frame.copy()
    for value in values:
        best = np.where(frame["y"] % 1 == 0, np.abs(line - value), np.inf)
        frame.loc[frame.index[np.where(frame["y"] >= 0, best, np.inf).argmin()], "y"] = value
    return frame


BREAKERS = [[], [-1], [2.5], [-0.5], [-1, 2.5], [2.5, 3.5], [-1, -1, 2.5]]


def in_turn(frame, **options):
    fits = (frame.drop(index=i).conformal.fit("y ~ x", **options) for i in frame.index)
    return pd.concat(
        [fit.predict(frame.loc[[i]]) for i, fit in zip(frame.index, fits, strict=True)]
    )


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize("values", BREAKERS, ids=str)
@pytest.mark.one_case_in(2)
def test_full_conformal_misses_at_most_alpha_of_the_rows(values, side):
    frame, options = with_breakers(counts(20), values), AUTO | {"method": "full", "side": side}
    turns = in_turn(frame, **options)
    assert (~turns["covered"]).sum() <= 4
    assert_close(turns[ENDS], frame.conformal.fit("y ~ x", **options).predict()[ENDS])


def test_without_the_higher_rank_it_would_miss_more(monkeypatch):
    monkeypatch.setattr("pdconformal.sets.pool.Pool.rule_breakers", [])
    turns = in_turn(with_breakers(counts(20), [-1]), method="full", **AUTO)
    assert (~turns["covered"]).sum() == 5


@pytest.mark.parametrize("values", BREAKERS, ids=str)
@pytest.mark.one_case_in(2)
def test_split_conformal_misses_at_most_alpha_of_the_rows(values):
    train, held = counts(20, 1, 100), with_breakers(counts(20), values)
    mask, missed = np.arange(39) >= 20, 0
    for i in held.index:
        frame = pd.concat([train, held.drop(index=i)])
        fit = frame.conformal.fit("y ~ x", method=pc.Split(mask), score="adaptive", **AUTO)
        result = fit.predict(held.loc[[i]])
        assert result["covered"].item() == (fit.p_values(held.loc[[i]]).item() > 0.2)
        missed += not result["covered"].item()
    assert missed <= 4


@pytest.mark.parametrize("values", BREAKERS, ids=str)
@pytest.mark.one_case_in(2)
def test_jackknife_plus_on_own_rows_is_the_call_without_each(values):
    frame, options = with_breakers(counts(20), values), AUTO | {"method": "jackknife_plus"}
    own = frame.conformal.fit("y ~ x", **options).predict()
    assert_close(in_turn(frame, **options)[ENDS], own[ENDS])


@pytest.mark.parametrize(
    ("values", "folds", "raised"),
    [([2.5], [0], 1), ([2.5, 3.5], [0, 0], 2), ([2.5, 3.5], [0, 1], 0)],
)
def test_cv_plus_raises_the_rank_by_the_breakers_that_share_a_fold(values, folds, raised):
    frame, fold = with_breakers(counts(39), values), np.arange(39) % 3
    fold[frame["y"] % 1 > 0] = folds
    new = {"x": [2.5, 3]}
    ours = frame.conformal.cv_plus("y ~ x", folds=fold, new_data=new, **AUTO)
    plain = frame.conformal.cv_plus("y ~ x", folds=fold, new_data=new, alpha=0.2 - raised / 40)
    assert_close(ours[ENDS], plain[ENDS].clip(lower=0))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "jab"},
        {"method": "holdout", "score": "adaptive"},
        {"method": "holdout", "cluster": "site"},
        {"method": "split", "cluster": "site"},
        {"method": "jackknife_plus", "cluster": "site"},
        {"method": "cv_plus", "score": "signed"},
        {"method": pc.Full(12), "model": DecisionTreeRegressor(min_samples_leaf=20)},
    ],
    ids=lambda options: repr([*options.values()])[:40],
)
@pytest.mark.one_case_in(2)
def test_an_own_rows_bounds_do_not_know_that_it_breaks_a_rule(options):
    frame = with_breakers(counts(70), [2.5])
    row = frame.index[frame["y"] == 2.5][0], 11
    for i in row:
        bounds = [
            rows.conformal.fit("y ~ x", **AUTO, **options).predict(rows.loc[[i]])[ENDS]
            for rows in (frame.assign(y=frame["y"].mask(frame.index == i, y)) for y in (2, 1.5))
        ]
        assert_close(*bounds)


def test_the_bounds_keep_the_rules_that_the_responses_keep():
    frame, new = counts(200), {"x": np.linspace(-1, 3, 30)}
    plain = frame.conformal.full("y ~ x", new_data=new)
    ours = frame.conformal.full("y ~ x", new_data=new, clip="auto")
    assert plain["upper"].min() < 0
    assert_close(ours["lower"], np.ceil(plain["lower"]).clip(lower=0))
    assert_close(ours["upper"], np.floor(plain["upper"]).clip(lower=0))
    assert ours.fit.predict().summary()["guarantee"].item() == 0.9
    assert "whole and never negative" in " ".join(repr(ours).split())
    assert "whole and never negative" in " ".join(ours.explain(20).steps)

    shares = frame.assign(y=frame["y"] / frame["y"].max())
    bounds = shares.conformal.cv_plus("y ~ x", new_data={"x": [-3, 9]}, clip="auto")[ENDS]
    assert bounds.to_numpy().tolist() == [[0, 0], [1, 1]]


def test_quantiles_are_whole_and_rise():
    fit = counts(300).conformal.fit("y ~ x")
    table = fit.quantiles({"x": np.linspace(0, 3, 40)}, [0.9, 0.1, 0.49, 0.5])
    assert (table % 1 == 0).all(axis=None) and (table >= 0).all(axis=None)
    assert (table.sort_index(axis=1).diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)


def test_one_odd_response_among_few_rows_leaves_the_default_finite():
    for n in 15, 19:  # from 19 rows there is a rank to spare, however many rules the row breaks
        frame = with_breakers(counts(n), [-0.5])
        assert np.isfinite(frame.conformal.fit("y ~ x").predict({"x": 1})[ENDS]).all(axis=None)
    with pytest.warns(pc.ConformalWarning, match="use clip=None"):
        frame[:15].assign(y=[0.5, *range(14)]).conformal.full(
            "y ~ x", clip="auto", new_data={"x": 1}
        )


def test_too_few_rows_rule_nothing_out():
    with infinite_bounds_allowed():
        result = counts(5).conformal.full("y ~ x", new_data={"x": 1}, clip="auto")
    assert result[ENDS].to_numpy().tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("method", [pc.Nested(), pc.Split(delta=0.1)], ids=repr)
def test_nothing_is_claimed_without_a_proof(method):
    summary = counts(200).conformal.fit("y ~ x", method=method, clip="auto").predict().summary()
    assert np.isnan(summary["guarantee"].item()) and 'clip="auto"' in summary["note"].item()
