"""Full conformal treats the n + 1 rows alike, whichever of them is the new one.

With a fixed seed, each row takes a turn as the new one. If all turns make the same fit, at most
alpha (n + 1) of them can miss. No luck is involved.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

import pdconformal as pc
from tests.common import ENDS, assert_close, assert_is_the_set

pytestmark = [
    pytest.mark.filterwarnings("ignore:No training row has"),
    pytest.mark.usefixtures("ordinary_sets"),
]

GRID = pc.Full(np.linspace(-3, 3, 3))


def ragged(n, seed):
    """Lone and paired levels, a lone gap, and two columns that are mostly missing together."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "u", "v"])
    frame["g"] = rng.permutation([*"abcddee", *rng.choice(list("fg"), n - 7)])
    frame["h"] = rng.permutation([*"pqq", *rng.choice(list("rs"), n - 3)])
    frame["y"] = frame.x + 2 * frame.z - frame.u + frame.v + rng.normal(size=n)
    frame["y"] += frame.g.map(dict(zip("abcdefg", rng.normal(size=7), strict=True)))
    frame["w"] = rng.uniform(0.5, 2, n)
    gaps = rng.permutation(n)
    frame.loc[gaps[:1], "z"] = np.nan
    frame.loc[gaps[1:5], "u"] = frame.loc[gaps[1 : 4 + seed % 2], "v"] = np.nan
    frame.loc[rng.choice(n, 1 + seed % 3), "h"] = None
    return frame


def in_turn(frame, formula, **options):
    """Each row's p-value, from the fit to all the others."""
    fits = (frame.drop(index=i).conformal.fit(formula, **options) for i in frame.index)
    return np.array([fit.p_values(frame.iloc[[i]]).item() for i, fit in enumerate(fits)])


def assert_few_misses(p):
    for misses in range(1, len(p)):
        assert (p <= misses / len(p) + 1e-12).sum() <= misses


class TrustsItsFirstRows(RegressorMixin, BaseEstimator):
    """Remembers the responses of its first three quarters, so any fixed position would show."""

    def fit(self, X, y):
        keep = 3 * len(y) // 4
        self.known_ = {row.tobytes(): v for row, v in zip(X[:keep], y, strict=False)}
        return self

    def predict(self, X):
        return np.array([self.known_.get(row.tobytes(), 9.0) for row in X])


@pytest.mark.parametrize(
    ("model", "formula", "missing"),
    [
        (TrustsItsFirstRows(), "y ~ x", "auto"),
        (TrustsItsFirstRows(), "y ~ scale(x) + g + z + h", "impute"),
        (
            GradientBoostingRegressor(n_estimators=3, learning_rate=1, n_iter_no_change=3),
            "y ~ x",
            "auto",
        ),
        (RandomForestRegressor(2, max_features=2), "y ~ x + z + u + g + h", "auto"),
        (make_pipeline(LinearRegression()), "y ~ ns(x, 2) + z + u + C(g, contr.sum)", "impute"),
    ],
    ids=["positions", "positions, gaps, levels", "early stopping", "forest", "least squares"],
)
@pytest.mark.one_case_in(2)
def test_on_a_grid(model, formula, missing):
    p = in_turn(ragged(16, 0), formula, method=GRID, model=model, missing=missing)
    assert_few_misses(p)
    assert len(set(p)) == len(p)  # all turns saw the same scores, and none was tied


FORMULAS = [
    "y ~ x + g",
    "y ~ x + z + u + v + g + h",
    "y ~ z + u + v",
    "y ~ x + exp(z) + poly(u, 2) + v + h",
    "y ~ 0 + g + ns(u, 2) + z",
    "y ~ x * g + u * z",
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.one_case_in(3)
def test_least_squares(formula, seed):
    frame, options = ragged(24, seed), {"method": "full", "missing": "impute"}
    options |= {"sample_weight": "w", "side": "upper"} if seed else {}
    p = in_turn(frame, formula, **options)
    assert_few_misses(p)
    # The frame's own rows have the n + 1 rows in one real fit, medians and all.
    assert_close(p, frame.conformal.fit(formula, **options).p_values())


@pytest.mark.parametrize("formula", FORMULAS[1::2])
@pytest.mark.one_case_in(3)
def test_ridge(formula):
    p = in_turn(ragged(18, 2), formula, method="full", model=Ridge(0.3), missing="impute")
    assert_close(np.sort(p), np.arange(1, 19) / 18)


def literal_residuals(frame):
    """Leave out the rows of leverage 1, fit the rest, and put an absent level at the average."""
    numbers = frame[["x", "z", "u", "v"]]
    numbers = np.column_stack([numbers.fillna(numbers.median()), numbers.isna()]).astype(float)
    dummies = [pd.get_dummies(frame[name].fillna("?")).to_numpy(float) for name in "gh"]
    X = np.column_stack([numbers, *dummies])
    kept = np.diag(X @ np.linalg.pinv(X, rcond=1e-10)) < 1 - 1e-8
    for k, block in enumerate(dummies):
        block = block[:, block[kept].any(axis=0)]
        dummies[k] = np.where(block.any(axis=1, keepdims=True), block, 1 / block.shape[1])
    X, y = np.column_stack([numbers, *dummies]), frame["y"].to_numpy()
    return y - X @ np.linalg.lstsq(X[kept], y[kept], rcond=1e-10)[0]


@pytest.mark.parametrize("seed", range(2))
def test_one_fit_equals_a_literal_refit(seed):
    frame = ragged(40, seed)
    odd = frame.g.isin(list("abde")) | frame.h.isin(["p", "q"]) | frame.isna().any(axis=1)
    for i in frame.index[odd]:
        train, new = frame.drop(index=i), frame.loc[[i]]
        fit = train.conformal.fit(FORMULAS[1], missing="impute", alpha=0.25)
        result = fit.predict(new)
        assert np.isfinite(result[ENDS]).all(axis=None)
        assert result.summary()["n_fits"].item() <= 2  # one more, if the row moves a median

        def accepts(y, train=train, new=new):
            scores = np.abs(literal_residuals(pd.concat([train, new.assign(y=y)])))
            return (scores >= scores[-1] - 1e-9).sum() > 0.25 * len(scores)

        assert_is_the_set(fit.sets(new), accepts, [], step=1e-5)


@pytest.mark.parametrize("model", [None, Ridge(0.3)])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.one_case_in(3)
def test_jackknife_plus_with_gaps_and_rare_levels_equals_refits(formula, model):
    train, new = ragged(25, 4), ragged(20, 5).rename(index=str)
    new.loc[["0", "1"], "x"] = new.loc[["1", "2"], "v"] = np.nan
    new.loc[["2", "3"], "g"] = "new"
    options = {"model": model, "missing": "impute", "side": "upper", "alpha": [0.05, 0.2, 0.45]}
    # Cross-conformal has no closed form, and with one tail it is jackknife+.
    closed, refits = (
        train.conformal.fit(formula, method=method, **options).predict(new)
        for method in (pc.JackknifePlus(), pc.CrossConformal(25))
    )
    assert_close(closed[["pred", "upper"]], refits[["pred", "upper"]], 1e-7)


@pytest.mark.parametrize("model", [None, Ridge(), RandomForestRegressor(5)])
def test_a_held_out_row_with_a_rare_level_is_scored_like_a_new_one(model):
    frame = ragged(30, 1).assign(g=lambda f: f.g.where(f.index != 0, "A first"))
    mask = (frame.index < 12) | frame.g.isin(["a", "d"])
    fit = frame.conformal.fit("y ~ x + z + g", method=pc.Split(mask), model=model, missing="impute")
    as_new = frame[mask].assign(g=lambda f: f.g.where(f.g.isin(frame.g[~mask]), "never seen"))
    pred = fit.predict(as_new.rename(index=str))["pred"]
    assert_close(fit.scores()["score"], np.abs(frame.y[mask].to_numpy() - pred))
