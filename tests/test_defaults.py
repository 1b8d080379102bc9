"""`fit` with nothing set: the adaptive score, count families, and the sets of classes."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pdconformal as pc
from pdconformal.scores import counts
from pdconformal.sets.labels import ranked_together
from tests.common import ENDS, FORMULA, assert_close, sample


def words(result):
    return " ".join(repr(result).split())


def prices(n, seed=0, start=0):
    """A curve, with skewed errors that grow along it."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=n)}, index=start + np.arange(n))
    return frame.assign(y=np.exp(x + 0.3 * rng.normal(size=n)))


def claims(n, size=1e9):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "t": 20_000 ** rng.random(n)})
    law = stats.nbinom(size, size / (size + 0.02 * frame["t"] * np.exp(0.4 * frame["x"])))
    return frame.assign(y=law.rvs(random_state=rng), low=law.ppf(0.05), high=law.ppf(0.95))


def labelled(sizes, seed=0, start=0):
    """Overlapping classes of these sizes, in their order along x."""
    rng = np.random.default_rng(seed)
    place = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    columns = {"x": place + rng.normal(size=len(place)), "y": np.array([*"abcdef"])[place]}
    return pd.DataFrame(columns, index=start + np.arange(len(place)))


def interval_score(result, lower=None, upper=None):
    lower, upper = result[ENDS].to_numpy().T if lower is None else (lower, upper)
    misses = np.maximum(lower - result["y"], 0) + np.maximum(result["y"] - upper, 0)
    return np.mean(upper - lower + 20 * misses)


def test_the_band_is_nearly_the_true_laws():
    result = prices(2000).conformal.fit("y ~ x + z").predict(prices(5000, 1, 10_000))
    true = [np.exp(result["x"] + 0.3 * stats.norm.ppf(q)) for q in (0.05, 0.95)]
    assert interval_score(result) < 1.06 * interval_score(result, *true)
    assert result["covered"].groupby(pd.qcut(result["x"], 5), observed=True).mean().min() > 0.83
    assert result.summary()["guarantee"].item() == 0.9 and result["lower"].min() >= 0
    assert "The formula misses a curve" in words(result)


def test_where_the_model_is_right_it_costs_little_and_says_nothing():
    rng, scores = np.random.default_rng(0), []
    for _ in range(10):
        frame = pd.DataFrame(rng.normal(size=(2500, 3)), columns=["x", "z", "y"]).eval("y = y + x")
        new = frame[:500].conformal.fit("y ~ x + z").predict(frame[500:])
        old = frame[:500].conformal.full("y ~ x + z", new_data=frame[500:])
        scores.append([interval_score(new), interval_score(old)])
        assert "curve" not in words(new)
    assert np.divide(*np.mean(scores, axis=0)) < 1.03


@pytest.mark.parametrize(
    ("model", "most"), [(None, 1.05), (RandomForestRegressor(30), 1.08)], ids=str
)
def test_a_band_does_not_learn_a_rows_own_response(model, most):
    """With factors alone, a held-out prediction moves against the row's own error."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(8):
        frame = pd.DataFrame({"g": rng.choice([*"abc"], 1300), "y": rng.normal(size=1300)})
        result = frame[:300].conformal.fit("y ~ g", model=model).predict(frame[300:])
        scores.append([interval_score(result), interval_score(result, -1.645, 1.645)])
    assert np.divide(*np.mean(scores, axis=0)) < most


@pytest.mark.parametrize(
    ("frame", "formula"),
    [
        (prices(200), "y ~ x"),
        (prices(50), "y ~ x"),
        (claims(60), "y ~ x + offset(log(t))"),
        (labelled([500, 30]), "y ~ x"),
        (labelled([30, 30, 30]), "ordered(y) ~ x"),
    ],
    ids=["band", "few rows", "counts", "classes", "ordered"],
)
def test_the_display_gives_the_choice_as_a_call_with_the_same_answer(frame, formula):
    fit = frame.conformal.fit(formula)
    call = re.search(r"In full: (fit\(\.\.\., .*?\))\.( |$)", words(fit))[1]
    again = eval("frame.conformal." + call.replace("...", "formula"))
    assert again.reason is None and again.predict().equals(fit.predict())


@pytest.mark.parametrize(
    "options", [{"method": "cv_plus"}, {"method": "split", "by": "g"}], ids=str
)
def test_ranks_within_classes_are_refused_where_they_are_not_proven(options):
    with pytest.raises(pc.ConformalError, match="by_class=True"):
        labelled([30, 30]).assign(g=1).conformal.fit("y ~ x", by_class=True, **options)


def test_the_order_of_the_alphas_does_not_matter():
    one, other = (
        prices(400).conformal.fit("y ~ x", alpha=alphas).predict({"x": 2}).sort_values("alpha")
        for alphas in ([0.5, 0.05], [0.05, 0.5])
    )
    assert_close(one[ENDS], other[ENDS])


def test_negative_binomial_is_the_maximum_likelihood_fit_in_any_units():
    frame = claims(500, 2).assign(big=lambda f: 5e4 * f["x"] + 2e5)
    theirs = smf.negativebinomial("y ~ x", frame, exposure=frame["t"]).fit(
        disp=False, gtol=1e-9, maxiter=500
    )
    fit = frame.conformal.fit("y ~ big + offset(log(t))", family="negative_binomial")
    assert_close(5e4 * fit.coefficients().loc["big", "estimate"], theirs.params["x"], 1e-4)
    assert_close(
        [fit.estimator.family.alpha, fit.summary().statistics["aic"]],
        [theirs.params["alpha"], theirs.aic],
        1e-3,
    )


def test_poisson_unasked_rules_nothing_out_for_a_group_that_is_too_small():
    frame = claims(40).assign(g=["small"] * 2 + ["large"] * 38)
    fit = frame.conformal.fit("y ~ x + offset(log(t))", by="g")
    with pytest.warns(pc.ConformalWarning, match="infinite"):
        assert fit.predict({"x": 0, "t": 9, "g": "small"})["lower"].item() == -np.inf


def test_a_class_too_rare_to_stand_alone_is_reported():
    assert "across the classes" in words(labelled([990, 12]).conformal.fit("y ~ x").predict())


def test_pred_and_the_coefficients_are_those_of_all_the_rows():
    train, new = sample(300), sample(20, 1, 1000)
    fit, theirs = train.conformal.fit(FORMULA), smf.ols(FORMULA, train).fit()
    assert (fit.score, fit.method) == ("adaptive", pc.Holdout())
    assert_close(fit.predict(new)["pred"], theirs.predict(new))
    assert_close(fit.coefficients()["estimate"], theirs.params)
    assert_close(fit.estimator.bse, theirs.bse)
    assert_close(fit.predict()["pred"], train["y"] - theirs.get_influence().resid_press)
    assert fit.stability(new).equals(train.conformal.fit(FORMULA, method="full").stability(new))


def test_each_part_of_the_own_rows_misses_exactly_its_share():
    result = sample(200).conformal.fit(FORMULA).predict()
    assert (~result["covered"]).sum() == 5 * 4  # of 40 in each


def test_a_wild_response_leaves_its_own_bounds_alone():
    train = sample(200)
    wild = train.assign(y=train["y"].mask(train.index == 7, 1e9))
    assert_close(*(rows.conformal.fit(FORMULA).predict().loc[7, ENDS] for rows in (train, wild)))


def test_jackknife_plus_learns_a_band_in_each_fit():
    train, new = prices(30), prices(3, 1, 100)
    predictor = train.conformal.fit("y ~ x", method="jackknife_plus", score="adaptive")._predictor
    rows, asked, upper = predictor.problem.rows, predictor.read(new)[1].rows, []
    for i in range(30):
        model = predictor.problem.algorithm.fit(rows[np.arange(30) != i])
        (_, low, high, scale), there = model(rows[[i]]), model(asked)
        upper.append(there.high + there.scale * max(low - rows.y[i], rows.y[i] - high) / scale)
    ours = train.conformal.jackknife_plus("y ~ x", score="adaptive", new_data=new)
    assert_close(ours["upper"], np.sort(upper, axis=0)[27], 1e-6)


@pytest.mark.parametrize("method", ["auto", "split", "jackknife_plus", pc.CVPlus(3), pc.JaB(30)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "g", "side": "upper"},
        {"cluster": "site", "sample_weight": "w"},
        {"shift": "ratio"},
        {"missing": "impute", "formula": "y ~ ns(x1, 2) + gappy + g"},
        {"model": DecisionTreeRegressor(max_depth=3), "formula": "y ~ x1 + gappy"},
        {"formula": "y ~ 1"},
        {"formula": "k ~ x1 + offset(log(w))", "family": "poisson"},
    ],
    ids=lambda options: repr([*options.values()])[:30],
)
@pytest.mark.one_case_in(3)
def test_the_adaptive_score_takes_every_method_and_option(method, options):
    frame = sample(70).assign(
        site=np.arange(70) // 2, gappy=lambda f: f["x2"].mask(f.index % 9 == 0)
    )
    frame["k"] = np.random.default_rng(0).poisson(frame["w"] / 20)
    options = {"formula": FORMULA, "score": "adaptive", "clip": "auto", "alpha": 0.25} | options
    fit, new = frame[:60].conformal.fit(method=method, **options), frame[60:]
    result = fit.predict(new)
    assert np.isfinite(result["upper"]).all()
    assert (fit.p_values(new) > 0.25).tolist() == result["covered"].tolist()
    how = result.explain(62)
    assert_close([how.lower, how.upper], result.loc[62, ENDS], 1e-6)
    assert "edge" in " ".join(how.steps) and fit.probability(new, above=3).between(0, 1).all()
    assert (fit.quantiles(new, [0.3, 0.7]).diff(axis=1)[0.7] >= 0).all()


@pytest.mark.parametrize("first_weight", [1, 1000])
def test_the_choice_does_not_depend_on_the_weights_of_a_shift(first_weight):
    train = prices(400).assign(odds=[first_weight] + [1] * 399)
    new = prices(5, 1, 1000).assign(odds=1)
    chosen = train.conformal.fit("y ~ x", shift="odds")
    named = train.conformal.fit("y ~ x", shift="odds", method="full", clip="auto")
    assert_close(chosen.predict(new)[ENDS], named.predict(new)[ENDS])


def test_a_perfect_fit_and_huge_units_do_no_harm():
    train = sample(200)
    line = train.assign(y=1.5 * train["x1"]).conformal.fit(FORMULA).predict({"x1": 2, "x2": 0})
    assert_close(line[ENDS], [[3, 3]])
    usual = train.conformal.fit(FORMULA).predict()[ENDS]
    for unit in 1e-12, 1e12:
        other = train.assign(y=unit * train["y"], x1=train["x1"] / unit)
        assert_close(other.conformal.fit(FORMULA, clip=None).predict()[ENDS] / unit, usual, 1e-6)


def test_a_forest_is_trained_once(monkeypatch):
    sizes, fit = [], RandomForestRegressor.fit
    monkeypatch.setattr(
        RandomForestRegressor, "fit", lambda self, X, y: sizes.append(len(y)) or fit(self, X, y)
    )
    ours = prices(300).conformal.fit("y ~ x", model=RandomForestRegressor(40))
    result = ours.predict({"x": [0.2, 2.8]})
    assert_close(result["pred"], ours.estimator.predict(result[["x"]]))
    assert sizes == [240] and result["width"].iloc[1] > 4 * result["width"].iloc[0]


@pytest.mark.parametrize(("family", "size"), [(None, 1e9), ("negative_binomial", 4)])
def test_counts_get_their_familys_quantiles(family, size):
    frame = claims(6000, size)
    fit = frame[:2000].conformal.fit("y ~ x + offset(log(t))", family=family)
    result = fit.predict(frame[2000:])
    assert (result[ENDS] % 1 == 0).all(axis=None) and result["lower"].min() == 0
    assert interval_score(result) < 1.1 * interval_score(result, result["low"], result["high"])
    assert result["covered"].groupby(pd.qcut(result["t"], 5), observed=True).mean().min() > 0.85
    assert (fit.predict(frame[2000:], alpha=0.5)["lower"] >= 0).all()  # and none is empty


@pytest.mark.parametrize("dispersion", [(0, 0), (2, 0), (0, 0.5)])
def test_the_count_quantiles_are_scipys(dispersion):
    means, levels = counts.MEANS, np.array([[0.05], [0.95]])
    variance = counts._variance(means, dispersion)
    p = means / variance
    law = stats.nbinom(means * p / (1 - p), p) if any(dispersion) else stats.poisson(means)
    np.testing.assert_allclose(counts._quantiles(levels, variance), law.ppf(levels), rtol=5e-3)


def test_poisson_is_taken_unasked_only_for_counts_with_an_exposure():
    frame, formula = claims(60), "y ~ x + offset(log(t))"
    assert frame.conformal.fit(formula).model == "Poisson GLM"
    for fit in (
        frame.conformal.fit("y ~ x"),
        frame.conformal.fit(formula, method="split"),
        frame.conformal.fit(formula, score="absolute", clip=None),
        frame.eval("y = y + 0.5").conformal.fit(formula),
    ):
        assert fit.model == "least squares"


@pytest.mark.parametrize(
    ("family", "left", "theirs"),
    [
        ("poisson", "y", sm.families.Poisson()),
        ("gamma", "t", sm.families.Gamma(sm.families.links.Log())),
        ("binomial", "any", sm.families.Binomial()),
        ("binomial", "share", sm.families.Binomial()),
    ],
)
def test_a_family_is_statsmodels_glm(family, left, theirs):
    frame = claims(600).eval("any = (y > 0) * 1\nshare = y / (y + 5)")
    fit = frame.conformal.fit(f"{left} ~ x", family=family)
    expected = smf.glm(f"{left} ~ x", frame, family=theirs).fit()
    assert_close(fit.coefficients()["estimate"], expected.params, 1e-5)
    assert isinstance(fit.predict(), pc.SetFrame) == (left == "any")


def test_wrong_families_are_refused():
    with pytest.raises(pc.ConformalError, match="Did you mean 'poisson'"):
        claims(30).conformal.split("y ~ x", family="poison")
    with pytest.raises(pc.ConformalError, match="short form of model="):
        claims(30).conformal.split("y ~ x", family="poisson", model=sm.GLM)


def test_a_rare_class_is_covered_and_no_set_is_empty():
    fit = labelled([3800, 200]).conformal.fit("y ~ x")
    new = labelled([2000, 2000], 1, 10_000)
    result = fit.predict(new)
    assert result["covered"].groupby(result["y"]).mean().min() > 0.85 and result["size"].min() == 1
    assert "within each class" in words(fit)
    chances = fit.probability(new)
    assert list(chances) == ["a", "b"] and (chances.idxmax(axis=1) == result["pred"]).all()
    assert_close(chances.sum(axis=1), 1)
    assert result.explain(10_000).labels == result.loc[10_000, "labels"]


@pytest.mark.parametrize(
    "sizes", [[20, 5], [20, 4], [20, 5, 4], [12, 12, 3], [12, 11, 4, 1], [4, 4, 4]], ids=str
)
@pytest.mark.one_case_in(2)
def test_ranking_within_large_classes_misses_at_most_alpha_of_each(sizes):
    """At alpha = 0.2 a class stands alone from five rows, the new one included."""
    train, held = labelled([60, 10, 10, 10][: len(sizes)], 1, 1000), labelled(sizes)
    mask, covered = np.arange(len(train) + len(held) - 1) >= len(train), []
    for i in held.index:
        frame = pd.concat([train, held.drop(index=i)])
        fit = frame.conformal.fit("y ~ x", method=pc.Split(mask), alpha=0.2, by_class=True)
        covered.append(fit.p_values(held.loc[[i]]).item() > 0.2)
    for k, size in enumerate(sizes):
        together = ranked_together(k, np.array(sizes) - (np.arange(len(sizes)) == k), 5)
        rows = held["y"].isin(np.array([*"abcd"])[: len(sizes)][together])
        assert (~np.array(covered))[rows].sum() == int(0.2 * rows.sum())
        assert (together.sum() == 1) == (size >= 5 and (k > 0 or min(sizes) >= 5))


def test_an_own_rows_set_does_not_know_its_label():
    frame = labelled([590, 20, 18])
    for i in frame.groupby("y").head(1).index:
        sets = {
            frame.assign(y=frame["y"].mask(frame.index == i, label))
            .conformal.fit("y ~ x")
            .predict()
            .loc[i, "labels"]
            for label in "abc"
        }
        assert len(sets) == 1


def test_empty_false_only_adds_the_likeliest_label():
    frame = labelled([100, 100]).assign(x=lambda f: f["x"] + 3 * (f["y"] == "b"))
    plain, filled = (frame.conformal.split("y ~ x", empty=empty) for empty in (True, False))
    assert (plain["size"] == 0).any()
    expected = [
        labels or (pred,) for labels, pred in zip(plain["labels"], plain["pred"], strict=True)
    ]
    assert filled["labels"].tolist() == expected


@pytest.mark.parametrize("method", ["auto", "split", "cv_plus", pc.JaB(30)], ids=str)
def test_ordered_classes_get_sets_with_no_holes(method):
    frame = labelled([120, 10, 100, 15, 110]).assign(x=lambda f: np.sin(3 * f["x"]) + f["x"] / 3)
    score = {} if method == "auto" else {"score": "ordinal"}
    ours = frame.conformal.fit("ordered(y) ~ x", method=method, alpha=0.2, **score).predict()
    plain = frame.conformal.fit("y ~ x", method=ours.fit.method, alpha=0.2).predict()

    def hulls(result):
        return np.array([np.ptp([*map(ord, s)]) + 1 if s else 0 for s in result["labels"]])

    assert (hulls(ours) == ours["size"]).all() and (hulls(plain) > plain["size"]).any()
    assert ours["size"].mean() <= hulls(plain).mean() and ours["covered"].mean() > 0.77
    assert ours.explain(0).labels == ours.loc[0, "labels"]


def test_ordered_model_is_statsmodels_own():
    frame = labelled([60, 40, 50]).assign(g=np.resize(["u", "v"], 150))
    frame["y"] = pd.Categorical(frame["y"], ["c", "b", "a"], ordered=True)
    fit = frame.conformal.fit("y ~ x + g", model=pc.Statsmodels(OrderedModel, distr="logit"))
    theirs = OrderedModel.from_formula("y ~ x + g", frame, distr="logit").fit(
        method="bfgs", disp=False
    )
    table = fit.coefficients().loc[["g[T.v]", "x"], ["estimate", "std_error"]]
    assert_close(table, np.column_stack([theirs.params[:2], theirs.bse[:2]]), 1e-3)
    new = frame.head(5).drop(columns="y").rename(index=str)
    assert fit.score == "ordinal" and list(fit.probability(new)) == ["c", "b", "a"]
    assert_close(fit.probability(new), theirs.predict(new), 1e-3)


@pytest.mark.parametrize("options", [{"score": "ordinal"}, {"model": OrderedModel}], ids=["s", "m"])
def test_an_order_is_never_guessed(options):
    with pytest.raises(pc.ConformalError, match=r"no order.*ordered\(y, levels=c\('a', 'b'\)\)"):
        labelled([20, 20]).conformal.split("y ~ x", **options)


def test_studies_estimators_and_the_explorer_take_the_new_options():
    frame, new = prices(250), {"score": "adaptive", "clip": "auto"}
    study = frame.conformal.compare("y ~ x", methods=["auto", "cv_plus"], repeats=2, **new)
    old = frame.conformal.compare("y ~ x", methods="full", repeats=2)
    assert study["interval_score"].max() < old["interval_score"].min()
    explorer = frame.conformal.explore("y ~ x", method="auto", **new)
    assert eval(explorer.code).equals(explorer.result) and explorer.result["lower"].min() >= 0
    regressor = pc.ConformalRegressor(conformity_score="default", clip="auto")
    bounds = regressor.fit(frame[["x"]], frame["y"]).predict_interval(pd.DataFrame({"x": [9.0]}))
    assert_close(bounds, frame.conformal.fit("y ~ x").predict({"x": 9})[ENDS])
    classes = labelled([50, 50]).assign(x=lambda f: f["x"] + 9 * (f["y"] == "b"))
    classifier = pc.ConformalClassifier(empty=False).fit(classes[["x"]], classes["y"])
    assert classifier.predict_set(classes[["x"]]).any(axis=1).all()
