"""Frames as people have them: gaps, unseen levels, odd rows, and training rows among new ones."""

import sys
import threading
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.methods import METHODS
from tests.common import ENDS, FIVE, FORMULA, assert_close, sample

SHOWN = ["pred", *ENDS]


def gappy(n, seed=0, start=0, share=0.15):
    frame, rng = sample(n, seed, start), np.random.default_rng(seed + 50)
    return frame.assign(**{k: frame[k].mask(rng.random(n) < share) for k in ("x1", "g")})


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", ["absolute", "scaled", "quantile"])
@pytest.mark.one_case_in(3)
def test_impute_gives_every_row_an_interval(method, score):
    if score != "absolute" and ("score" in METHODS[method].needs.refuses or method not in FIVE):
        return
    train, new = gappy(50), gappy(12, 1, 100).assign(x2=[np.nan, *range(11)])
    method = pc.JaB(30) if method == "jab" else method
    fit = train.conformal.fit(
        "y ~ x1 + x2 + g", method=method, score=score, missing="impute", alpha=0.2
    )
    assert (fit.n, fit.n_dropped) == (50, 0)
    for result in fit.predict(new), *([fit.predict()] if score == "absolute" else []):
        assert np.isfinite(result["width"]).all()
    assert "Missing values were imputed" in words(result) and "'x1' (" in words(result)


def test_impute_is_learned_again_in_each_refit():
    train, new = gappy(40), gappy(10, 1, 100, share=0.5)
    by_hand = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), KNeighborsRegressor(4)
    )
    ours = train.conformal.cv_plus(
        FORMULA, model=KNeighborsRegressor(4), missing="impute", new_data=new
    )
    assert_close(ours[SHOWN], train.conformal.cv_plus(FORMULA, model=by_hand, new_data=new)[SHOWN])


def test_a_gap_that_training_never_had_gets_the_median():
    train = sample(40)
    fit = train.conformal.fit("y ~ ns(x1, 3) + g", method="split", missing="impute")
    median = train["x1"].drop(index=fit.scores().index).median()
    gap, filled, *levels = fit.predict(
        {"x1": [np.nan, median, median, median], "g": ["a", "a", "b", None]}
    )["pred"]
    assert_close([gap, levels[1]], [filled, (filled + levels[0]) / 2])


@pytest.mark.parametrize("method", ["split", "cv_plus", "jab"])
@pytest.mark.parametrize("score", ["absolute", "scaled"])
@pytest.mark.one_case_in(3)
def test_a_model_that_takes_gaps_gets_them(method, score):
    train, forest = gappy(60), RandomForestRegressor(3 if score == "scaled" else 30)
    method = {"jab": pc.JaB(30 if score == "absolute" else 15), "cv_plus": pc.CVPlus(3)}.get(
        method, method
    )
    fit = train.conformal.fit("y ~ x1 + g", method=method, model=forest, score=score)
    result = fit.predict(gappy(20, 1, 100, share=0.4))
    assert fit.n == 60 and np.isfinite(result["width"]).all()
    assert "Missing values were passed to the model" in words(result)


def test_gaps_reach_the_model_as_they_are():
    train, new = gappy(80), gappy(20, 1, 100, share=0.4)
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3)
    result = train.conformal.cv_plus(FORMULA, folds=2, model=model, new_data=new)
    fitted = model.fit(train[["x1", "x2"]], train["y"])
    assert_close(result["pred"], expected := fitted.predict(new[["x1", "x2"]]))
    assert_close(new.conformal.split(FORMULA, model=fitted, prefit=True)["pred"], expected)


def test_dropping_many_rows_warns_and_dropping_most_is_an_error():
    def lacking(count):
        return sample(100).assign(x1=lambda f: f.x1.mask(f.index < count))

    assert "Rows with missing values were left out" in words(lacking(20).conformal.full(FORMULA))
    named = r"'x1' \(\d+\).*missing=\"impute\".*missing=\"drop\""
    with pytest.warns(pc.ConformalWarning, match=f"21 of the 100 rows.*{named}"):
        assert lacking(21).conformal.full(FORMULA)["width"].isna().sum() == 21
    with pytest.raises(pc.ConformalError, match=f"51 of the 100 rows.*{named}"):
        lacking(51).conformal.full(FORMULA)
    for model in None, DecisionTreeRegressor():
        assert lacking(51).conformal.fit(FORMULA, missing="drop", model=model).n == 49
    with pytest.raises(pc.ConformalError, match="Did you mean 'impute'"):
        lacking(1).conformal.full(FORMULA, missing="imputed")


def test_an_empty_column_is_left_out_of_the_dot():
    frame = sample(40)[["x1", "y"]].assign(notes=np.nan)
    result = frame.conformal.full("y ~ .", missing="impute")
    assert_close(result[SHOWN], frame.conformal.full("y ~ x1")[SHOWN])
    assert "as empty: 'notes'" in words(result)


def test_a_missing_group_is_a_group_when_gaps_are_kept():
    frame = gappy(150)
    result = frame.conformal.full(FORMULA, by="g", missing="impute")
    named = frame.fillna({"g": "none"}).conformal.full(FORMULA, by="g", missing="impute")
    assert_close(result[SHOWN], named[SHOWN])


def test_studies_and_the_explorer_take_missing():
    frame = gappy(80, share=0.5)
    study = frame.conformal.compare("y ~ x1 + g", methods="full", missing="impute", repeats=2)
    assert (study["n"] == 60).all() and (study["n_test"] == 20).all()
    explorer = frame.conformal.explore("y ~ x1 + g", missing="impute")
    assert 'missing="impute"' in explorer.code and eval(explorer.code).equals(explorer.result)


@pytest.mark.parametrize("model", [None, Ridge(), make_pipeline(LinearRegression()), sm.RLM])
def test_an_unseen_level_is_predicted_at_the_average_level(model):
    train = sample(60).assign(g=np.resize(list("abc"), 60), h=np.repeat(list("uv"), 30))
    fit = train.conformal.fit("y ~ x1 + g + h", method="split", model=model)
    new = pd.DataFrame({"x1": 1.0, "g": [*"abc", "d", " B ", "e"], "h": [*"uuuuu", "w"]})
    with pytest.warns(pc.ConformalWarning) as caught:
        result = fit.predict(new)
    assert [str(w.message).count("g = 'd', 'e'; h = 'w'") for w in caught] == [1]
    pred = result["pred"]
    assert_close(pred[[3, 4]], [pred[:3].mean(), pred[1]])
    assert np.isfinite(result["width"]).all()


@pytest.mark.filterwarnings("ignore:No training row has")
@pytest.mark.slow
def test_many_rare_levels_are_covered_and_compare_measures_what_predict_gives():
    def make(rows, rng):
        g = rng.integers(100, size=rows)
        x = rng.normal(size=rows)
        return pd.DataFrame(
            {"x": x, "g": [f"g{k}" for k in g], "y": x + 2 * np.sin(g) + rng.normal(size=rows)}
        )

    study = pc.simulate(make, "y ~ x + g", methods="auto", repeats=150, n_test=40)
    summary = study.summary().iloc[0]
    assert summary["n_infinite"] == 0 and summary["n_fits"] == 1 and summary["n_unseen"] > 1500
    assert abs(summary["coverage"] - 91 / 101) < 3.5 * summary["coverage_se"]
    frame = make(200, np.random.default_rng(0))
    train, test = frame[:100], frame[100:]
    measured = train.conformal.compare("y ~ x + g", methods="full", test=test)
    assert_close(
        measured["mean_width"], train.conformal.full("y ~ x + g", new_data=test)["width"].mean()
    )


def test_own_rows_with_lone_levels_are_finite():
    frame = sample(60).assign(g=[*"stuvwxy", *np.resize(["a", "b"], 53)])
    assert np.isfinite(frame.conformal.full("y ~ x1 + g")["width"]).all()


def test_an_unseen_group_does_not_stop_the_others():
    fit = sample(60).conformal.fit(FORMULA, by="g")
    with pytest.warns(pc.ConformalWarning, match="g = 'c' has 0"):
        width = fit.predict({"x1": 0, "x2": 0, "g": ["a", "c", "A "]})["width"]
    assert np.isfinite(width[0]) and width[1] == np.inf and width[2] == width[0]


def root(x):
    if (x < 0).any():
        raise ValueError("negative")
    return x**0.5


@pytest.mark.parametrize(
    ("term", "bad"),
    [
        ("log(w)", 0),
        ("w", np.inf),
        ("root(w)", -1),
        ("cut(w, c(0, 99, 300))", 400),
        ("w:ratio", 1e308),
    ],
)
def test_a_row_that_cannot_be_computed_does_not_stop_the_others(term, bad):
    fit, new = sample(40).conformal.fit(f"y ~ x1 + {term}"), sample(5, 1, 100).assign(ratio=3)
    odd = new.assign(w=new.w.mask(new.index == 102, bad))
    with pytest.warns(pc.ConformalWarning, match=r"undefined in 1 row \(index 102\)") as caught:
        result = fit.predict(odd)
    assert len(caught) == 1 and term in str(caught[0].message)
    assert_close(result[SHOWN], fit.predict(new)[SHOWN].mask(new.w != odd.w))
    with pytest.raises(pc.ConformalError, match="undefined|negative"):
        fit.predict(odd.loc[[102]])


def test_a_response_that_cannot_be_transformed_does_not_matter():
    fit, new = sample(40).conformal.fit("log(w) ~ x1"), sample(3, 1, 100)
    result = fit.predict(placeholder := new.assign(w=[0, -1, 100]))
    assert_close(result[SHOWN], fit.predict(new)[SHOWN])
    assert result["covered"].tolist() == [False, False, True]
    assert (fit.p_values(placeholder) > 0.1).tolist() == [False, False, True]


def counts(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"g": rng.choice(list("ab"), n), "y": rng.poisson(1, n)})


def test_chance_matches_are_not_training_rows():
    fit, new = counts(60, 0).conformal.fit("y ~ g", method="split"), counts(60, 1)
    expected = fit.predict(new.rename(index=str))
    for rows in new, new.drop(columns="y"), new.to_dict("list"):
        assert_close(fit.predict(rows)[SHOWN], expected[SHOWN])


@pytest.mark.parametrize("labels", [np.arange(50), np.arange(50) // 10])
def test_training_rows_are_known_with_or_without_their_response(labels):
    train, test = sample(50).set_axis(labels), sample(20, 1)
    fit = train.conformal.fit(FORMULA, model=RandomForestRegressor(30))
    own, new = fit.predict()[SHOWN], fit.predict(test.rename(index=str))[SHOWN]
    for rows in train, train.drop(columns="y"), train.assign(y=np.nan):
        assert_close(fit.predict(rows)[SHOWN], own)
        assert_close(fit.predict(rows.iloc[:4:-3])[SHOWN], own.iloc[:4:-3])
        assert_close(fit.predict(pd.concat([test, rows]))[SHOWN], pd.concat([new, own]))
    # Without their labels, they cannot be told from new responses at the same predictors.
    for unknown in train.to_dict("list"), train.drop(columns="y").rename(index=str):
        assert not np.allclose(fit.predict(unknown)["pred"], own["pred"])


def test_the_spread_formula_shares_any_response():
    frame, score = sample(60), pc.Scaled(formula="~ x2")
    odd = frame.rename(columns={"y": "y~"}).conformal.split("`y~` ~ x1", score=score)
    assert_close(odd[SHOWN], frame.conformal.split("y ~ x1", score=score)[SHOWN])


def test_missing_responses_are_an_assumption():
    frame = sample(60).assign(y=lambda f: f.y.mask(f.index < 7))
    note = frame.conformal.full(FORMULA).summary()["note"].item()
    assert note.endswith(
        "exchangeable and the 7 missing responses are missing completely at random."
    )


def test_delta_is_for_each_group_separately():
    note = sample(400).conformal.split(FORMULA, delta=0.05, by="g").summary()["note"].item()
    assert "with probability 95% for each group separately" in note


@pytest.mark.parametrize(
    ("model", "small", "method"),
    [
        (None, 20, "jackknife_plus"),
        (KNeighborsRegressor(), 50, "split"),
        (KNeighborsRegressor(), 300, "cv_plus"),
    ],
)
@pytest.mark.one_case_in(3)
def test_auto_takes_the_groups_into_account(model, small, method):
    frame = sample(600).assign(g=np.arange(600) < small)
    fit = frame.conformal.fit("y ~ x1", score="scaled", by="g", model=model)
    assert fit.method.name == method
    assert fit.predict({"x1": 0, "g": True}).summary()["guarantee"].item() > 0.74


def test_a_study_states_its_condition_beside_its_guarantee():
    study = sample(60).conformal.compare(FORMULA, methods="split", test=sample(20, 1, 100))
    assert "if the rows are exchangeable" in study.summary()["note"].item()
    for shown in study, study.summary():
        assert "holds if the rows are exchangeable. That includes the test rows" in words(shown)


@pytest.mark.parametrize("size", [1e170, 1e-170])
@pytest.mark.parametrize("method", FIVE)
@pytest.mark.one_case_in(2)
def test_a_predictors_units_never_matter(method, size):
    frame = sample(40).assign(g=[*"uv", *np.resize(["a", "b"], 38)])
    a, b = (
        frame.assign(x1=frame.x1 * k).conformal.fit("y ~ x1 + g", method=method) for k in (1, size)
    )
    new = sample(5, 1, 100)
    assert_close(a.predict()[SHOWN], b.predict()[SHOWN], 1e-7)
    assert_close(a.predict(new)[SHOWN], b.predict(new.assign(x1=new.x1 * size))[SHOWN], 1e-7)


class Talkative(LinearRegression):
    def fit(self, X, y):
        print("fitting")
        warnings.warn("from a fit", stacklevel=1)
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")
def test_threads_leave_printing_and_warnings_alone(capsys):
    fit = sample(30).conformal.fit(FORMULA, method=pc.Full(4), model=Talkative())
    new, results = sample(4, 1, 100), []
    before = sys.stdout, warnings.showwarning
    threads = [threading.Thread(target=lambda: results.append(fit.predict(new))) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        print("still here")
        threads[-1].join(0.01)
    assert (sys.stdout, warnings.showwarning) == before
    assert set(capsys.readouterr().out.splitlines()) == {"still here"}
    assert [r.summary()["n_fits"].item() for r in results] == [17] * 4
    assert all(r.equals(results[0]) for r in results)
    with pytest.warns(UserWarning, match="heard"):
        warnings.warn("heard", stacklevel=1)


def test_a_stream_that_another_thread_may_be_printing_to_is_not_freed():
    streams = []

    class Watching(LinearRegression):
        def fit(self, X, y):
            streams.append(weakref.ref(sys.stdout))
            return super().fit(X, y)

    sample(30).conformal.cv_plus(FORMULA, folds=2, model=Watching())
    assert streams and all(stream() is not None for stream in streams)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["split", pc.CVPlus(3), pc.JaB(15)])
@pytest.mark.one_case_in(3)
def test_a_row_that_the_model_cannot_predict_does_not_stop_the_others(method):
    train, new = sample(60), sample(5, 1, 100)
    model = make_pipeline(FunctionTransformer(np.exp), Ridge())
    fit = train.conformal.fit("y ~ x1", model=model, method=method, alpha=0.3)
    odd = new.assign(x1=new.x1.mask(new.index == 102, 99999))
    for ask in (
        lambda rows: fit.predict(rows)[SHOWN],
        lambda rows: fit.quantiles(rows, [0.5]),
        lambda rows: fit.probability(rows, above=0),
    ):
        with pytest.warns(pc.ConformalWarning, match=r"cannot predict 1 row \(index 102\)"):
            found = ask(odd)
        assert np.isnan(found.loc[102]).all()
        assert_close(found.drop(102), ask(new.drop(102)))
    with pytest.raises(pc.ConformalError, match="Predicting with fit 1"):
        fit.predict(new.assign(x1=99999))


@pytest.mark.parametrize("form", ["~{}", "Rs. {}", "kr {}"])
def test_amounts_with_a_prefix_are_not_levels(form):
    frame = sample(60).assign(amount=[form.format(100 + 7 * (i // 2)) for i in range(60)])
    with pytest.raises(pc.ConformalError, match="numbers as text"):
        frame.conformal.split("y ~ amount")
