"""Several formulas or models in one study: the same rows for all, and paired differences."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from tests.studies.common import FIGURES, data, figures, line

FORMULAS = {"small": "y ~ x", "big": "y ~ x + z"}


def gappy(rows, rng):
    """z says nothing, but it is missing where y is noisy."""
    frame, hard = line(rows, rng), rng.random(rows) < 0.15
    frame["y"] += 20 * hard * rng.normal(size=rows)
    return frame.assign(z=np.where(hard, np.nan, rng.normal(size=rows)))


@pytest.fixture
def frame():
    return gappy(200, np.random.default_rng(0))


@pytest.mark.parametrize("split", [True, False])
def test_a_gappy_formula_does_not_win_on_easier_rows(frame, split):
    def study(rows, formula, test):
        rows_of = {"repeats": 3} if split else {"test": test}
        return rows.conformal.compare(formula, methods="full", **rows_of)

    test = gappy(100, np.random.default_rng(1))
    together = study(frame, FORMULAS, test)
    for label, rows in together.groupby("formula"):
        alone = study(frame.dropna(), FORMULAS[label], test.dropna())
        same = [*FIGURES, "n", "n_test", "guarantee"]
        np.testing.assert_allclose(rows[same], alone[same])
    assert set(together["n_dropped"]) == {frame["z"].isna().sum()}
    assert set(together["n_missing"]) == {0 if split else test["z"].isna().sum()}
    assert "left out for all" in " ".join(repr(together).split())


def test_a_model_that_takes_gaps_gets_the_same_rows_as_one_that_does_not(frame):
    models = {"ols": None, "tree": DecisionTreeRegressor(max_depth=3)}
    options = {"model": models, "methods": "split", "repeats": 2}
    study = frame.conformal.compare("y ~ x + z", **options)
    complete = frame.dropna().conformal.compare("y ~ x + z", **options)
    np.testing.assert_allclose(study[[*FIGURES, "n"]], complete[[*FIGURES, "n"]])
    imputed = frame.conformal.compare(FORMULAS, missing="impute", **options)
    assert imputed[["n", "n_test"]].drop_duplicates().to_numpy().tolist() == [[150, 50]]
    assert imputed.summary()[["formula", "model"]].agg(" ".join, axis=1).tolist() == [
        "small ols",
        "small tree",
        "big ols",
        "big tree",
    ]


def test_the_guarantee_holds_for_the_rows_that_are_scored():
    def complete_rows_are_hard(rows, rng):
        frame, hard = line(rows, rng), rng.random(rows) < 0.3
        frame["y"] += 20 * hard * rng.normal(size=rows)
        return frame.assign(z=np.where(hard, rng.normal(size=rows), np.nan))

    study = pc.simulate(
        complete_rows_are_hard, FORMULAS, n=200, methods="split", missing="drop", repeats=40
    )
    summary = study.summary()
    assert (summary["coverage"] > summary["guarantee"] - 3 * summary["coverage_se"]).all()
    assert summary["coverage_se"].max() < 0.02


def test_a_test_row_that_one_formula_cannot_compute_is_scored_for_none():
    train, test = (d.assign(x=np.exp(d["x"])) for d in (data(40), data(20, seed=1)))
    test.loc[3, "x"] = 0
    with pytest.warns(pc.ConformalWarning, match="log"):
        study = train.conformal.compare(["y ~ x", "y ~ log(x)"], methods="full", test=test)
    assert study["formula"].tolist() == ["y ~ x", "y ~ log(x)"]
    assert study["n_test"].tolist() == [19, 19]


def test_losing_many_rows_to_one_candidate_warns(frame):
    frame.loc[:40, "z"] = np.nan
    with pytest.warns(pc.ConformalWarning, match='only some candidates.*missing="impute"'):
        frame.conformal.compare(FORMULAS, methods="split", repeats=1)
    frame.conformal.compare(FORMULAS, methods="split", repeats=1, missing="drop")


def test_differences_are_paired_by_repeat_within_each_alpha():
    frame = data(80).assign(y=lambda d: np.exp(d["y"] / 3))
    formulas = {"raw": "y ~ x", "none": "y ~ 1", "logged": "log(y) ~ x"}
    study = frame.conformal.compare(formulas, methods="full", alpha=[0.1, 0.3], repeats=4)
    for alpha, summary in study.summary().groupby("alpha"):
        rows = study[study["alpha"] == alpha]
        scores = rows.pivot(index="repeat", columns="formula", values="interval_score")
        paired = scores.sub(scores["logged"], axis=0)[summary["formula"]]
        np.testing.assert_allclose(summary["difference"], paired.mean())
        np.testing.assert_allclose(summary["difference_se"], paired.sem())


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
def test_on_one_test_frame_differences_are_paired_by_row(side):
    train, test, formulas = data(60), data(50, seed=1), ["y ~ 1", "y ~ x"]
    study = train.conformal.compare(
        formulas, methods="full", test=test, side=side, alpha=[0.1, 0.2]
    )

    def losses(formula):
        r = train.conformal.full(formula, new_data=test, side=side, alpha=0.2)
        if side == "both":
            rows = r[["y", "lower", "upper"]].to_numpy()
            return np.array([figures(*row[:, None], 0.2)[2] for row in rows])
        level, miss = 0.8 if side == "upper" else 0.2, (r["y"] - r[side]).to_numpy()
        return miss * (level - (miss < 0))

    paired = losses("y ~ 1") - losses("y ~ x")
    found = study.summary().query("alpha == 0.2")[["difference", "difference_se"]]
    np.testing.assert_allclose(found, [[paired.mean(), paired.std(ddof=1) / 50**0.5], [0, 0]])


def test_an_unbounded_candidate_is_never_the_best():
    with pytest.warns(pc.ConformalWarning, match="infinite"):
        study = data(20).conformal.compare("y ~ x", methods=["split", "full"], repeats=2)
    assert study.summary()["difference"].tolist() == [np.inf, 0]


def test_the_display_spells_out_labelled_formulas(frame):
    study = frame.conformal.compare({"<a>": "y ~ x", "b": "y ~ z"}, methods="split", repeats=2)
    assert "&lt;a&gt;: y ~ x" in study._repr_html_()
    for shown in (" ".join(repr(study).split()), study._repr_html_()):
        assert "b: y ~ z" in shown and "from 2 splits" in shown and "best" in shown


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        (["y ~ x", "z ~ x"], "predicts y and another z"),
        (["y ~ x", "I(y / 2) ~ x"], "one response"),
        ({"a": "y ~ x", "b": "y ~ xx"}, "With the formula 'b'.*'xx'"),
        (["y ~ x", Ridge()], "must be text"),
        ({}, "empty"),
    ],
)
def test_formulas_that_cannot_be_compared_are_refused(frame, formulas, words):
    with pytest.raises(pc.ConformalError, match=words):
        frame.conformal.compare(formulas)


def test_the_bar_of_a_single_repeat_counts_fits(monkeypatch):
    from tqdm import std

    bars, start = [], std.tqdm.__init__
    monkeypatch.setattr(std.tqdm, "__init__", lambda b, **k: (bars.append(b), start(b, **k))[1])
    forest = RandomForestRegressor(2)
    study = data(40).conformal.compare("y ~ x", model=forest, test=data(9, 1), progress=True)
    [bar] = bars
    assert bar.n == bar.total >= study["n_fits"].sum() == 12
