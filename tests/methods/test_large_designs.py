"""The algorithms for many levels and many knots, forced on small frames, against plainer ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.methods.engines.out_of_bag import MeanOutOfBag, OutOfBag
from pdconformal.models.least_squares import added_row, leave_one_out, resamples
from pdconformal.sets import pruned
from tests.common import ENDS, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")
ALPHAS = [0.06, 0.2, 0.45]
WEIGHTED = {"sample_weight": "w", "score": "signed"}


def frame(n, seed):
    """Levels with one, two and many rows; `t` is constant within them; `u` has gaps."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "u"])
    data["g"] = rng.permutation([*"bcddeeff", *rng.choice(list("ahijk"), n - 8)])
    data["h"] = rng.permutation([*"pqq", *rng.choice(list("rs"), n - 3)])
    data["t"], data["w"] = np.sin(data.g.map(ord)), rng.uniform(0.3, 3, n)
    data["y"] = data.x + np.abs(data.z) + data.u + 2 * data.t + rng.normal(size=n)
    data.loc[rng.choice(n, 5), "u"] = np.nan
    return data.set_axis(1000 * seed + np.arange(n))


def new_rows(n):
    new = frame(n, 7)
    new.loc[new.index[:2], "g"], new.loc[new.index[1], "x"] = "unseen", np.nan
    new.loc[new.index[3], "z"] = 9
    return new


def results(train, new, formula, own=True, **options):
    fit = train.conformal.fit(formula, **options)
    parts = [new, None] if own else [new]
    found = [fit.predict(rows, ALPHAS) for rows in parts]
    numbers = [r[["pred", *ENDS]] for r in found] + [fit.p_values(rows) for rows in parts]
    return numbers, found[0].summary()["n_fits"].iloc[0]


def assert_same(fast, plain):
    for a, b in zip(fast, plain, strict=True):
        assert_close(a, b, 1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", WEIGHTED),
        ("y ~ 0 + g + x + offset(z)", {}),
        ("y ~ 0 + h + relevel(g, 'b') + x", {}),
        ("y ~ relevel(g, 'b')", {}),
        ("y ~ x + C(h, contr.helmert) + g + factor(round(z))", WEIGHTED),
        ("y ~ x + g + h", WEIGHTED | {"model": Ridge(0.7)}),
        ("y ~ 0 + g + x", {"model": Ridge(0.7)}),
        ("y ~ x * g", {"model": Ridge(0.7)}),
    ],
)
def test_resamples_that_lack_levels(monkeypatch, formula, options):
    train, new = frame(50, 2), new_rows(16)
    fast, _ = results(train, new, formula, method=pc.JaB(25), **options)
    monkeypatch.setattr(resamples.LevelReweighting, "fit", lambda *_: None)
    assert_same(fast, results(train, new, formula, method=pc.JaB(25), **options)[0])


@pytest.mark.parametrize("method", ["jackknife_plus", "full"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, 3) + bs(z, df=4)", {}),
        ("y ~ 0 + ns(x, 3) + ns(z, 2)", WEIGHTED),
        ("y ~ ns(x, 2) + ns(z, 3) + u + g", WEIGHTED | {"missing": "impute"}),
        ("y ~ ns(x, 3) * u + z + h", WEIGHTED | {"missing": "impute", "model": Ridge(0.7)}),
    ],
)
@pytest.mark.one_case_in(2)
def test_solving_many_designs_together(monkeypatch, method, formula, options):
    train, new = frame(60, 3), new_rows(30)
    monkeypatch.setattr(pruned, "SMALL", 0)
    found = []
    for few in (1, 10**6):
        for module in (added_row, leave_one_out):
            monkeypatch.setattr(module, "FEW_DESIGNS", few)
        found.append(results(train, new, formula, own=False, method=method, **options))
    (fast, fewer), (plain, fits) = found
    assert_same(fast, plain)
    assert fewer < fits


@pytest.mark.parametrize("options", [{}, WEIGHTED])
@pytest.mark.parametrize("formula", ["y ~ x + g + h", "y ~ x * g + I(z > 2.5) + t", "y ~ g * h"])
@pytest.mark.one_case_in(2)
def test_own_rows_with_rare_levels_equal_fits_to_the_others(formula, options):
    train = frame(40, 4)
    train.loc[train.index[:2], "z"] = 3
    own = train.conformal.jackknife_plus(formula, alpha=ALPHAS, **options)
    rare = train.g.isin(list("bcde")) | train.h.isin(["p", "q"]) | (train.z == 3)
    for i in [*train.index[rare], train.index[~rare][0]]:
        others = train.drop(index=i).conformal.jackknife_plus(
            formula, new_data=train.loc[[i]], alpha=ALPHAS, **options
        )
        assert_close(own.loc[i, ["pred", *ENDS]], others[["pred", *ENDS]], 1e-7)


@pytest.mark.parametrize("formula", ["y ~ x + g + h", "y ~ x * h + g"])
def test_every_singular_pair_equals_a_real_refit(formula):
    seen = []
    train = frame(40, 5)
    train.loc[train.index[:2], ["g", "w"]] = [["b", 0], ["no weight", 0]]
    train.loc[train.index[2:4], "g"] = "lone", "alone"
    fit = train.conformal.fit(formula, method="jackknife_plus", sample_weight="w")
    fit.predict()
    predictor = fit._predictor
    table, rows = predictor.own_rows.calibrations[0].closed_form.singular, predictor.problem.rows
    for k, i in enumerate(table.ids):
        for j in np.setdiff1d([*table.ids, 0, 1], i):
            model = predictor.adapter.fit(rows[~np.isin(np.arange(len(rows)), [i, j])])
            seen.append([table.of_own[k, j], table.of_other[k, j], *(rows.y - model(rows))[[i, j]]])
    assert len(table.ids) >= 7
    assert_close(*np.hsplit(np.array(seen), 2), 1e-8)


@pytest.mark.parametrize(
    ("formula", "penalty", "most_fits"),
    [
        ("y ~ x + g + h", 0.7, 2),
        ("y ~ x + g + h", 1e-6, 2),
        ("y ~ g * x + h * g", 0.7, 2),
        ("y ~ 0 + g + u + cut(z, 12)", 0.7, 12),
        ("y ~ x + relevel(g, 'b') + C(h, contr.sum)", 0.7, 3),
    ],
)
def test_ridge_without_a_lone_level_equals_refits(formula, penalty, most_fits):
    train, new = frame(30, 6), new_rows(16).fillna({"x": 0}).assign(z=0.1)
    train.loc[train.g == "b", "h"] = "t"  # a row with two lone levels; and h's reference is lone
    options = {"model": Ridge(penalty), "side": "upper", "sample_weight": "w", "own": False}
    options |= {"missing": "impute"} if "u" in formula.split() else {}
    fast, fits = results(train, new, formula, method="jackknife_plus", **options)
    # Cross-conformal has no closed form, and with one tail it is jackknife+.
    refits, _ = results(train, new, formula, method=pc.CrossConformal(30), **options)
    for a, b in zip(fast, refits, strict=True):
        assert_close(a, b, 1e-6)
    assert fits <= most_fits


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ x + t + g + h", {"sample_weight": "w"}),  # one cluster alone parts e from p
        ("y ~ 0 + factor(unit) + x", {}),
        ("y ~ x * g + h", {}),
        ("y ~ x + g + h", {"model": Ridge(0.7)}),
    ],
)
def test_clusters_with_levels_of_their_own_equal_refits(formula, options):
    train, new = frame(60, 6).sort_values("g").assign(unit=np.arange(60) // 3), new_rows(16)
    train.iloc[-3:, train.columns.get_loc("w")] = [1, 0, 2]
    options = {"cluster": "unit", "side": "upper", "own": False, **options}
    new = new.assign(unit=np.arange(16) + 100)
    fast, _ = results(train, new, formula, method="jackknife_plus", **options)
    refits, _ = results(train, new, formula, method=pc.CrossConformal(20), **options)
    assert_same(fast, refits)


def test_rare_levels_need_no_refits():
    assert frame(60, 1).conformal.jackknife_plus("y ~ x + g").summary()["n_fits"].item() == 1


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (pc.JaB(90), {}),
        (pc.JaB(40), {"score": "signed", "by": "h"}),
        (pc.JaB(3), {}),
        (pc.JaB(30), {"cluster": "site"}),
        (pc.JaB(30), {"by": "h"}),
        (pc.JaB(90), {"score": "scaled"}),
        (pc.JaB(90), {"score": "scaled", "side": "lower", "cluster": "site", "by": "h"}),
        (pc.JaB(60), {"score": "quantile", "cluster": "site"}),
        (pc.JaB(70), {"model": DecisionTreeRegressor(max_depth=1)}),
        (pc.JaB(70, "median"), {"score": "scaled", "by": "h"}),
    ],
)
def test_jab_prunes_only_what_cannot_matter(monkeypatch, method, options):
    train, new = frame(200, 1).assign(site=np.sqrt(np.arange(200) * 40).astype(int)), frame(100, 2)
    monkeypatch.setattr(pruned, "SMALL", 0)
    fast, _ = results(train, new, "y ~ x + z", method=method, **options)
    monkeypatch.setattr(MeanOutOfBag, "at", OutOfBag.at)
    monkeypatch.setattr(MeanOutOfBag, "combine_pairs", OutOfBag.combine_pairs)
    monkeypatch.setattr(pruned, "SMALL", np.inf)
    plain, _ = results(train, new, "y ~ x + z", method=method, **options)
    assert_same(fast, plain)
