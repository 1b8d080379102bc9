import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from tests.studies.common import FIGURES, data, figures, jackknife_plus, timeless, with_intercept


def outer_splits(frame, **options):
    """The training rows of each repeat, as a model that is fitted to them all sees them."""
    seen = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(frame["y"].isin(y).to_numpy())
            return self

        def predict(self, X):
            return np.zeros(len(X))

    frame.conformal.compare("y ~ x", methods="naive", model=Spy(), **options)
    return seen


@pytest.mark.parametrize("logged", [False, True])
def test_it_equals_a_literal_loop_in_the_units_of_the_response(logged):
    frame = data(40).set_axis([7] * 40).assign(y=lambda d: np.exp(d["y"]))
    before = frame.copy()
    formula = "log(y) ~ x" if logged else "y ~ x"
    study = frame.conformal.compare(formula, methods=["split", "jackknife_plus"], repeats=3)
    splits = outer_splits(frame, repeats=3)
    assert [split.sum() for split in splits] == [30] * 3
    assert len({split.tobytes() for split in splits}) == 3
    for split, row in zip(splits, study[1::2][FIGURES].to_numpy(), strict=True):
        train, test = frame[split], frame[~split]
        y = np.log(train["y"]) if logged else train["y"]
        bounds = jackknife_plus(with_intercept(train), y.to_numpy(), with_intercept(test), 0.1)
        expected = figures(test["y"], *(np.exp(bounds) if logged else bounds), 0.1)
        np.testing.assert_allclose(row, expected)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ bs(x, df=4) + g", {}),
        ("I(y / w) ~ x + w", {"side": "upper", "clip": (-30, None)}),
        (
            "count ~ x + offset(log(w))",
            {"model": pc.Statsmodels(sm.GLM, family=sm.families.Poisson())},
        ),
        ("I(flag) ~ x", {"by": "g", "alpha": 0.2}),
        ("y ~ x", {"sample_weight": "w", "shift": "w"}),
        ("y ~ x", {"score": pc.Scaled(formula="~ g")}),
    ],
)
def test_a_split_and_a_test_frame_both_equal_fit_and_predict(formula, options):
    frame, rng = data(100), np.random.default_rng(1)
    frame = frame.assign(g=["a", "b"] * 50, w=rng.uniform(1, 2, 100), count=rng.poisson(3, 100))
    frame["flag"] = frame["y"] > 0
    [split] = outer_splits(frame, repeats=1)
    train, test = frame[split], frame[~split]
    mask = np.arange(100) % 4 < 2
    fit = train.conformal.fit(formula, method=pc.Split(mask[split]), **options)
    expected = fit.predict(test).coverage()[FIGURES]
    by_split = frame.conformal.compare(formula, methods=pc.Split(mask), repeats=1, **options)
    by_test = train.conformal.compare(formula, methods=pc.Split(mask[split]), test=test, **options)
    np.testing.assert_allclose(by_split[FIGURES], expected)
    np.testing.assert_allclose(by_test[FIGURES], expected)


@pytest.mark.parametrize("rare", ["a", "z"])
@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.one_case_in(3)
def test_a_level_that_training_lacks_gets_the_mean_of_the_others(rare, dtype):
    frame = data(60).assign(g=["m", "n"] * 30)
    frame["y"] += 5 * (frame["g"] == "n")
    [split] = outer_splits(frame, repeats=1)
    frame.loc[np.flatnonzero(~split)[:2], "g"] = rare
    train, test = frame[split].astype({"g": dtype}), frame[~split].astype({"g": dtype})

    def matrix(rows):
        coded = rows["g"].astype(object).map({"m": 0, "n": 1, rare: 0.5})
        return np.column_stack([with_intercept(rows), coded])

    bounds = jackknife_plus(matrix(train), train["y"].to_numpy(), matrix(test), 0.1)
    whole = frame.astype({"g": dtype})
    for study in (
        whole.conformal.compare("y ~ x + g", methods="jackknife_plus", repeats=1),
        train.conformal.compare("y ~ x + g", methods="jackknife_plus", test=test),
    ):
        np.testing.assert_allclose(study[FIGURES].iloc[0], figures(test["y"], *bounds, 0.1))
        assert study[["n_unseen", "n_test", "n_dropped"]].to_numpy().tolist() == [[2, 15, 0]]
        assert "lacked their level or group: 2 test rows" in study._repr_html_()


def test_a_new_level_leaves_masks_and_numbered_categories_as_they_were():
    frame = data(80).assign(g=[1, 2, 9] * 26 + [4, 4])
    train, test = frame[:60].astype({"g": "category"}), frame[60:]
    method = pc.Split(np.arange(60) < 30)
    study = train.conformal.compare("y ~ x + g", methods=method, test=test)
    known = train.conformal.fit("y ~ x + g", method=method).predict(test[:-2])
    assert study["n_unseen"].item() == 2
    assert study["mean_width"].item() == pytest.approx(known["width"].mean())


def test_a_group_that_training_lacks_gets_an_infinite_interval():
    frame = data(60).assign(g=["m"] * 59 + ["rare"])
    with pytest.warns(pc.ConformalWarning, match="infinite"):
        study = frame[:50].conformal.compare("y ~ x", methods="full", by="g", test=frame[50:])
    assert study[["n_unseen", "n_infinite", "mean_width"]].to_numpy().tolist() == [[1, 1, np.inf]]
    assert np.isfinite(study["median_width"].item())


def test_incomplete_rows_are_counted_and_never_tested():
    frame = data(44)
    frame.loc[[0, 1], "x"] = frame.loc[[2, 3], "y"] = np.nan
    study = frame.conformal.compare("y ~ x", repeats=2)
    counts = study[["n", "n_test", "n_dropped", "n_missing"]].drop_duplicates()
    assert counts.to_numpy().tolist() == [[30, 10, 4, 0]]


def test_a_training_row_in_the_test_frame_is_held_out():
    frame = data(30)
    study = frame.conformal.compare("y ~ x", methods="jackknife_plus", test=frame)
    own = frame.conformal.jackknife_plus("y ~ x").coverage()
    np.testing.assert_allclose(study[FIGURES], own[FIGURES])


def test_a_one_sided_study_reports_the_mean_bound():
    train, test = data(40), data(20, seed=1)
    study = train.conformal.compare("y ~ x", methods="full", test=test, side="lower")
    lower = train.conformal.full("y ~ x", new_data=test, side="lower")["lower"]
    assert study["mean_bound"].item() == pytest.approx(lower.mean())
    assert study["n_infinite"].item() == 0


def test_candidates_get_distinct_labels():
    def labels(column, **options):
        return data(80).conformal.compare("y ~ x", repeats=1, **options)[column].tolist()

    masks = [pc.Split(np.arange(80) % k == 0) for k in (2, 3)]
    assert labels("method", methods=[pc.CVPlus(5), "cv_plus", pc.JaB(20), "auto"]) == [
        "cv_plus(folds=5)",
        "cv_plus(folds=10)",
        "jab",
        "auto",
    ]
    assert labels("method", methods=masks) == ["split", "split #2"]
    assert labels("method", methods={"mine": "split"}) == ["mine"]
    piped = make_pipeline(StandardScaler(), Ridge())
    assert labels("model", methods="split", models=[None, Ridge(1), Ridge(9), piped, sm.RLM]) == [
        "least squares",
        "Ridge(alpha=1)",
        "Ridge(alpha=9)",
        "Ridge in a Pipeline",
        "RLM",
    ]
    assert labels("model", methods="split", model=piped) == ["Ridge in a Pipeline"]


def test_a_grid_of_models_and_scores_equals_its_cells():
    frame, models = data(60), {"plain": None, "ridge": Ridge(30)}
    grid = frame.conformal.compare("y ~ x", models=models, scores=["absolute", "scaled"], repeats=2)
    assert len(grid.summary()) == 8
    for (model, score), cell in grid.groupby(["model", "score"]):
        alone = frame.conformal.compare(
            "y ~ x", methods=["split", "cv_plus"], model=models[model], score=score, repeats=2
        )
        np.testing.assert_array_equal(cell[FIGURES], alone[FIGURES])


def test_choose_folds_is_cv_plus_on_the_same_splits():
    frame = data(140)
    study = frame.conformal.choose_folds("y ~ x", folds=[10, 2, "n"], test_size=40, repeats=2)
    methods = [pc.CVPlus(2), pc.CVPlus(10), "jackknife_plus"]
    compared = frame.conformal.compare("y ~ x", methods=methods, test_size=40, repeats=2)
    np.testing.assert_allclose(study[FIGURES], compared[FIGURES])
    summary = study.summary()
    assert summary[["folds", "n_fits"]].to_numpy().tolist() == [[2, 3], [10, 11], [100, 1]]
    np.testing.assert_allclose(summary["guarantee"], [0.8 - 1.8 / 102, 0.8 - 0.9 / 11, 0.8])
    assert data(20).conformal.choose_folds("y ~ x", repeats=1)["folds"].tolist() == [2, 5, 10]


@pytest.mark.slow
def test_workers_give_the_same_numbers():
    frame = data(60)
    alone, shared = (frame.conformal.choose_folds("y ~ x", repeats=3, n_jobs=k) for k in (1, 2))
    pd.testing.assert_frame_equal(timeless(alone), timeless(shared))


def test_a_model_that_warns_or_fails_is_reported_once():
    class Noisy(Ridge):
        def fit(self, X, y):
            warnings.warn(f"gave up at {y[0]}", stacklevel=1)
            if self.alpha > 1:
                raise RuntimeError("too much")
            return super().fit(X, y)

    with pytest.warns(pc.ConformalWarning, match="In 3 of 3 repeats.*gave up") as caught:
        data(60).conformal.compare("y ~ x", model=Noisy(), repeats=3)
    assert len(caught) == 1
    with pytest.raises(pc.ConformalError, match="repeat 0 failed. With split.*too much") as error:
        data(60).conformal.compare("y ~ x", model=Noisy(2))
    assert isinstance(error.value.__cause__, RuntimeError)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ xx", {}), ("y ~ x + x^2", {}), ("y ~ x", {"model": Ridge}), ("y ~ x", {"by": "g"})],
)
def test_a_mistake_has_the_same_message_as_in_one_fit(formula, options):
    with pytest.raises(pc.ConformalError) as alone:
        data(40).conformal.fit(formula, **options)
    for study in (data(40).conformal.compare, data(40).conformal.choose_folds):
        with pytest.raises(pc.ConformalError) as error:
            study(formula, **options)
        assert str(error.value) == str(alone.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"test": 0.2}, "use test_size"),
        ({"test": data(5)[["x"]]}, "'y', which is not a column"),
        ({"test": data(5)[["y"]]}, "'x', which is not a column"),
        ({"test": data(5).assign(y=np.nan)}, "nothing can be scored"),
        ({"test": data(5), "test_size": 0.2}, "leave out test_size"),
        ({"test_size": 1.5}, "between 0 and 1"),
        ({"test_size": 40}, "too few to train on"),
        ({"model": Ridge(), "models": [None]}, "not both"),
        ({"repeats": 10**7}, "limit"),
        ({"folds": [5, 31]}, "more than the 30 complete training rows"),
        ({"folds": [1]}, "2 or more"),
    ],
)
def test_bad_options_are_refused(options, words):
    accessor = data(40).conformal
    with pytest.raises(pc.ConformalError, match=words):
        (accessor.choose_folds if "folds" in options else accessor.compare)("y ~ x", **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": Ridge()}, "split full jackknife_plus cv_plus jab"),
        ({"model": Lasso(0.1)}, "split full jackknife_plus cv_plus"),
        ({"model": [None, Lasso(0.1)]}, "split full jackknife_plus cv_plus"),
        ({"model": [Lasso(0.1), DecisionTreeRegressor()]}, "split cv_plus"),
        ({"model": Lasso(0.1), "score": "scaled"}, "split cv_plus"),
    ],
)
def test_the_default_methods_are_those_that_need_few_refits(options, expected):
    study = data(60).conformal.compare("y ~ x", repeats=1, **options)
    assert study["method"].unique().tolist() == expected.split()
    assert (study.loc[study["method"].isin(["full", "jackknife_plus"]), "n_fits"] == 1).all()
