"""Looking into a fit: summary, effect, importance, outliers and select."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.core.runner import Progress
from tests.common import ENDS, FORMULA, assert_close, sample
from tests.display.common import Page, layers

CARS = pc.datasets.load("mpg")


def words(shown):
    return " ".join(repr(shown).split())


def noise(rng, n, columns):
    return pd.DataFrame(rng.normal(size=(n, columns + 1)), columns=[*"abcdefghijkl"[:columns], "y"])


def test_under_clusters_the_tests_are_statsmodels():
    frame = sample(120).assign(site=np.arange(120) // 4)
    theirs = smf.ols(FORMULA, frame).fit(cov_type="cluster", cov_kwds={"groups": frame["site"]})
    summary = frame.conformal.fit(FORMULA, cluster="site").summary()
    expected = [
        theirs.params,
        theirs.bse,
        theirs.tvalues,
        theirs.pvalues,
        *theirs.conf_int().T.values,
    ]
    assert_close(summary, np.transpose(expected))
    assert_close(summary.statistics["f_statistic"], theirs.fvalue)
    assert "allow for the clusters" in words(summary)


def test_the_summary_keeps_the_model_apart_from_what_is_held_out():
    frame = sample(100)
    summary = frame.conformal.fit(FORMULA, model=LinearRegression()).summary()
    left_out = smf.ols(FORMULA, frame).fit().get_influence().resid_press
    assert_close(summary.statistics["held_out_rmse"], np.sqrt(np.mean(left_out**2)))
    model, rest = words(summary).split("Even if the model is wrong")
    assert "std_error" in model and "R²" in model and "Coverage is at least 90%" in rest
    tree = frame.conformal.fit(FORMULA, model=DecisionTreeRegressor()).summary()
    assert tree.loc["held_out_rmse", "value"] > 1 and "If the model is true" not in words(tree)


def test_an_effect_is_the_prediction_at_typical_values():
    fit = CARS.conformal.fit("log(mpg) ~ weight + year + origin")
    effect = fit.effect("weight", by="origin", at={"year": 1980})
    assert len(effect) == 150 and effect["weight"].max() == CARS["weight"].max()
    expected = fit.predict(dict(effect[["weight", "origin"]].assign(year=1980)))
    assert_close(effect[["pred", *ENDS]], expected[["pred", *ENDS]])
    typical = {"weight": CARS.dropna(subset="mpg")["weight"].median(), "origin": "USA"}
    years = fit.effect().query("predictor == 'year'")
    assert_close(years["pred"], fit.predict({"year": [*years["value"]], **typical})["pred"])
    assert "no promise for each point" in words(effect)


def test_an_effects_points_can_be_compared_with_its_band():
    """Left where they were, most would be outside, since x2 explains more than x1 does."""
    frame = sample(500).eval("y = y + 9 * x2")
    (panel,) = frame.conformal.fit(FORMULA).effect("x1")._facts["panels"]
    lower, upper = (np.interp(panel.points["x"], panel.curves["x"], panel.curves[k]) for k in ENDS)
    assert 0.84 < panel.points["y"].between(lower, upper).mean() < 0.96


def test_an_effects_values_are_rounded_beside_levels():
    effect = CARS.conformal.fit("mpg ~ origin + acceleration", method="split").effect()
    assert effect["value"][4] == pytest.approx(8 + 16.8 / 49)
    for text in words(effect), Page(effect._repr_html_()).text:
        assert " 8.343 " in text


def test_an_effect_may_be_by_a_period():
    frame = sample(60).assign(month=pd.period_range("2020", periods=60, freq="M"))
    assert frame.conformal.fit("y ~ x1 + month").effect("x1", by="month")["month"].nunique() == 3


def test_only_the_first_few_outliers_are_labelled():
    new = sample(40, 1, 1000)
    new["y"] += np.geomspace(20, 2000, 40)
    table = sample(400).conformal.fit(FORMULA).outliers(new)
    (labelled,) = layers(table._chart(), "text")
    assert table["outlier"].all() and 0 < len(labelled) <= 5


def test_importance_is_the_sign_test_of_leaving_each_out():
    frame = sample(90).assign(z=np.random.default_rng(5).normal(size=90))
    fit = frame.conformal.fit("y ~ x1 * g + I(x1**2) + x2 + z", method="split")
    held = frame.index.isin(fit.scores().index)  # which is the same half

    def errors(formula):
        return (frame["y"] - smf.ols(formula, frame[~held]).fit().predict(frame))[held].abs()

    excess = np.sort(errors("y ~ g + x2 + z") - errors(fit.formula))
    row = fit.importance(alpha=0.2).set_index("predictor").loc["x1"]
    test = stats.quantile_test(excess, alternative="two-sided")
    assert_close(row[["importance", *ENDS]], [np.median(excess), *test.confidence_interval(0.95)])
    assert_close(row["p_value"], 4 * stats.binomtest(int((excess > 0).sum()), 45).pvalue)


def test_importance_seldom_marks_a_useless_predictor():
    rng, marked = np.random.default_rng(0), 0
    for _ in range(60):
        table = noise(rng, 80, 3).eval("y = y + 9 * a").conformal.fit("y ~ .").importance()
        assert ((table["lower"] > 0) == (table["p_value"] <= 0.1)).all()
        assert table.loc[0, "predictor"] == "a" and table.loc[0, "lower"] > 0
        marked += (table["lower"][1:] > 0).any()
    assert marked <= 0.1 * 60


def test_importance_finds_a_curve_with_a_forest():
    frame = noise(np.random.default_rng(0), 400, 3).eval("y = y / 2 + a**2")
    table = frame.conformal.fit("y ~ .", model=RandomForestRegressor(30)).importance()
    assert table.query("lower > 0")["predictor"].tolist() == ["a"]


def test_outliers_hold_their_false_discovery_rate():
    rng, false, found = np.random.default_rng(0), [], []
    for _ in range(80):
        frame = noise(rng, 700, 1).eval("y = y + a")
        frame.loc[680:, "y"] += 4
        marked = frame[:600].conformal.fit("y ~ a").outliers(frame[600:], fdr=0.2).query("outlier")
        false.append((marked.index < 680).sum() / max(len(marked), 1))
        found.append((marked.index >= 680).sum() / 20)
    assert np.mean(false) <= 0.2 and np.mean(found) > 0.9


def test_the_false_discovery_rate_is_claimed_only_where_it_is_proven():
    train, new = sample(200), sample(30, 1, 1000)
    assert "false if, outliers aside, the rows are exchangeable" in words(
        train.conformal.fit(FORMULA).outliers(new)
    )
    assert "true likelihood ratio" in words(
        train.conformal.fit(FORMULA, shift="ratio").outliers(new)
    )
    uneven = train.assign(site=np.sqrt(np.arange(200) * 9).astype(int)).conformal.fit(
        FORMULA, cluster="site"
    )
    assert "No guarantee" in words(uneven.outliers(new))
    assert "repeat a training row" in words(
        train.conformal.fit(FORMULA).outliers(train.rename(index=str))
    )


def test_importance_does_not_depend_on_how_the_constant_is_coded():
    frame = sample(100).eval("y = y + 50")
    one, other = (frame.conformal.fit(f).importance() for f in ("y ~ g + x1", "y ~ 0 + g + x1"))
    assert_close(one.iloc[:, 1:], other.iloc[:, 1:])
    with pytest.raises(pc.ConformalError, match="nothing is left"):
        frame.conformal.fit("y ~ 0 + x1").importance()


def test_new_rows_get_the_p_values_of_split_conformal():
    train, new = sample(200), sample(30, 1, 1000)
    table = train.conformal.fit(FORMULA, method="cv_plus").outliers(new)
    expected = train.conformal.fit(FORMULA, method="split").p_values(new)
    assert table["p_value"].is_monotonic_increasing and table["p_value"].sort_index().equals(
        expected
    )
    assert "it takes at least 3 outliers" in words(table)


@pytest.mark.parametrize("method", ["auto", "split", "jackknife_plus", "cv_plus", "jab"])
def test_a_typo_is_named_and_no_clean_row_is(method):
    clean = CARS.dropna().sample(100, random_state=0)
    label, formula = clean.index[3], "mpg ~ weight + year"
    typed = clean.assign(mpg=clean["mpg"].mask(clean.index == label, 10 * clean["mpg"]))
    fit = typed.conformal.fit(formula, method=method)
    assert fit.outliers().query("outlier").index.tolist() == [label] == [fit.outliers().index[0]]
    for shown in fit, fit.predict(), fit.predict({"weight": 3000, "year": 1975}):
        assert f"training row {label} dwarfs" in words(shown)
    fit = clean.conformal.fit(formula, method=method)
    assert not fit.outliers()["outlier"].any() and "dwarfs all" not in words(fit.predict())
    assert "nothing is proven" in words(fit.outliers())


def test_select_covers_though_it_chooses_among_noise():
    rng, coverage = np.random.default_rng(0), []
    formulas = [f"y ~ {name}" for name in "abcdefghijkl"]
    for seed in range(25):
        frame = noise(rng, 460, 12)
        fit = frame[:60].conformal.select(formulas, repeats=1, random_state=seed, alpha=0.2)
        result = fit.predict(frame[60:])
        coverage.append(result["covered"].mean())
    assert fit.summary().statistics["guarantee"] == 0.8
    assert np.mean(coverage) > 0.8 - 2 * stats.sem(coverage)


def test_the_rows_that_calibrate_have_no_say_in_the_choice(tmp_path):
    frame, formulas = sample(100), {"small": "y ~ x2", "large": FORMULA}
    fit = frame.conformal.select(formulas, model=[None, DecisionTreeRegressor()], repeats=3)
    assert (fit.formula, fit.model, len(fit.scores())) == (FORMULA, "least squares", 30)
    changed = frame.assign(
        y=frame["y"].mask(frame.index.isin(fit.scores().index), 99 * frame["x2"])
    )
    other = changed.conformal.select(formulas, model=[None, DecisionTreeRegressor()], repeats=3)
    assert other.study["interval_score"].equals(fit.study["interval_score"])
    assert other.coefficients().equals(fit.coefficients())
    assert "helped to choose" in words(fit.predict()) and "flatter" in words(fit.summary())
    fit.save(tmp_path / "fit")
    assert (
        pc.load(tmp_path / "fit").predict({"x1": 0, "x2": 0}).summary()["guarantee"].item() == 0.9
    )
    assert pickle.loads(pickle.dumps(fit)).study.equals(fit.study)


MESSY = sample(240).assign(
    site=np.arange(240) // 3,
    gappy=lambda f: f["x2"].mask(f.index % 11 == 0),
    day=pd.date_range("2020", periods=240)[np.random.default_rng(0).permutation(240)],
    positive=lambda f: np.exp(f["y"] / 5),
    kind=lambda f: np.where(f["y"] > 3, "high", "low"),
    **{"odd `name": lambda f: f["x2"] > 0, "a b": lambda f: f["x2"] ** 2},
)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x1 + x2", {"cluster": "site"}),
        ("y ~ x1 + x2", {"by": "g", "side": "upper"}),
        ("y ~ x1 + gappy", {"missing": "impute"}),
        ("y ~ x1 + gappy", {"model": DecisionTreeRegressor(max_depth=3)}),
        ("y ~ x1 + gappy + day", {"sample_weight": "w", "shift": "ratio"}),
        ("log(positive) ~ 0 + ns(x1, 3) + g + (x2 > 0):`a b` + offset(w / 1000)", {}),
        ("kind ~ x1 + g", {}),
        ("kind ~ x1 + g", {"family": "binomial", "cluster": "site"}),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.one_case_in(2)
def test_each_honours_the_options_and_draws(formula, options):
    train, new = MESSY[:210], MESSY[210:]
    fit = train.conformal.fit(formula, **options)
    tables = [fit.summary(), fit.effect(), fit.effect("x1"), fit.outliers(), fit.outliers(new)]
    if "g" in formula.split():
        tables += [fit.effect("x1", by="g"), fit.effect("g", by="x1")]
    if not formula.startswith("kind"):
        tables.append(fit.importance())
        assert tables[-1].loc[0, "predictor"] == "x1" and tables[-1].loc[0, "importance"] > 0
    for table in tables:
        assert len(table) and "<img" in table._repr_html_() and repr(table)
    assert ("Yekutieli" in words(tables[4])) == ("cluster" in options or "shift" in options)
    left = formula.partition("~")[0]
    chosen = train.conformal.select([f"{left} ~ x2", formula], repeats=2, **options)
    assert chosen.formula == formula and chosen.summary().statistics["guarantee"] == 0.9


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda fit: fit.effect("wieght"), "Did you mean 'weight'"),
        (lambda fit: fit.effect("weight", by="orign"), "Did you mean 'origin'"),
        (lambda fit: fit.effect("weight", at={"weight": 1}), "only once"),
        (lambda fit: fit.effect("origin", at={"weight": [1, 2]}), "one value"),
        (lambda fit: fit.importance(alpha=[0.1, 0.2]), "one alpha"),
        (lambda fit: fit.outliers({"weight": 1, "origin": "USA"}), "none here has 'mpg'"),
        (lambda fit: fit.outliers(fdr=10), "between 0 and 1"),
        (
            lambda _: CARS.conformal.fit("origin ~ weight", method="split").importance(),
            "has classes",
        ),
    ],
)
def test_refusals(call, said):
    with pytest.raises(pc.ConformalError, match=said):
        call(CARS.conformal.fit("mpg ~ weight + origin"))


def test_a_study_shows_the_best_first_with_a_key_to_long_formulas():
    long = "mpg ~ weight + horsepower + displacement + acceleration"
    study = CARS.conformal.compare([long, f"{long} + year"], methods="split", repeats=4)
    header, first, second = repr(study).split("\n")[2:5]
    assert header.split()[:3] == ["formula", "method", "difference"] and "±" in second
    assert first.split()[:4] == ["formula", "2", "split", "best"]
    assert f"formula 2: {long} + year" in words(study)
    assert "Behind the best by" in study.plot().to_json() and study["formula"][0] == long


def test_a_studys_bar_counts_fits(monkeypatch):
    steps, advance = [], Progress.advance
    monkeypatch.setattr(Progress, "advance", lambda p, k=1: steps.append(p) or advance(p, k))
    model = DecisionTreeRegressor()
    sample(60).conformal.compare(FORMULA, methods="cv_plus", model=model, repeats=2)
    assert len(set(steps)) == 1 and len(steps) >= 2 * 11


def test_the_summarys_width_is_in_the_responses_units_where_a_bound_meets_a_response():
    frame = pc.datasets.load("engel")[:40]
    fit = frame.conformal.fit("log(foodexp) ~ income", method="split")
    widths = fit.predict({"income": frame["income"].to_numpy()})["width"]
    assert fit.summary().statistics["mean_width"] == pytest.approx(widths.mean())


def test_an_effect_claims_no_guarantee_that_the_fit_has_lost():
    engel = pc.datasets.load("engel")
    assert "Coverage is at least" in repr(engel.conformal.fit("foodexp ~ income").effect())
    doubled = pd.concat([engel, engel], ignore_index=True).conformal.fit("foodexp ~ income")
    assert "No guarantee" in repr(doubled)
    assert "No guarantee" in repr(doubled.effect())
    assert "Coverage is at least" not in repr(doubled.effect())


def test_columns_named_like_a_tables_own_are_kept_and_shown():
    engel = pc.datasets.load("engel").set_axis(["value", "score"], axis=1).assign(score_input=1)
    found = engel.conformal.fit("score ~ value").outliers()
    assert found.columns.is_unique
    np.testing.assert_array_equal(found["score_input_input"].sort_index(), engel["score"])
    assert "score_input_input" in found._repr_html_()

    engel["x"] = np.arange(len(engel))
    effects = engel.conformal.fit("score ~ value + x").effect(by="value")
    assert effects["value"].max() == engel["x"].max()
    assert effects["value_input"].nunique() == 3
