"""`checks()`: when a result withdraws its guarantee, and when it must not."""

import datetime
import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.results.checks.clusters import unseen_p_value
from pdconformal.results.checks.findings import permutation_p_value

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore::pdconformal.ConformalWarning",
    "ignore:Deprecated in traitlets",  # from older anywidget
)
DAYS = pd.date_range("2020-01-01", periods=200)


def independent(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": x + rng.normal(size=n)})


def clustered(groups=40, size=5, effect=1.5, seed=0):
    frame, clinic = independent(groups * size, seed), np.arange(groups * size) // size
    frame["y"] += effect * np.random.default_rng(seed + 1).normal(size=groups)[clinic]
    return frame.assign(clinic=[f"c{k}" for k in clinic])


def drifting(seed=0):
    frame = independent(200, seed)
    return frame.assign(y=frame["y"] + 2 * np.sin(np.arange(200) / 15))


def ends(frame, formula="y ~ x", **options):
    """Train on the first 150 rows, and predict the others without their responses."""
    new = frame.iloc[150:].drop(columns="y")
    return frame.iloc[:150].conformal.fit(formula, **options).predict(new)


def failed(result):
    table = result.checks()
    return table.loc[~table["passed"], "check"].tolist()


def row(result, check):
    return result.checks().set_index("check").loc[check]


def withdrawn(result):
    return result.summary()["guarantee"].isna().all()


def words(display):
    return " ".join(repr(display).split())


class Counting(RegressorMixin, BaseEstimator):
    calls = 0

    def fit(self, X, y):
        Counting.calls += 1
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        Counting.calls += 1
        return self.mean_ + np.asarray(X)[:, 0]


def test_an_alarm_withdraws_the_guarantee_everywhere_and_leaves_the_bounds():
    frame = clustered()
    r = ends(frame, alpha=[0.1, 0.2])
    unaware = ends(frame.drop(columns="clinic"), alpha=[0.1, 0.2])

    assert list(r.checks().columns) == ["check", "passed", "p_value", "message"]
    assert failed(r) == ["clusters"] and withdrawn(r) and not withdrawn(unaware)
    for shown in (r, r.summary(), r.explain(150), r.checks()):
        assert 'cluster="clinic"' in words(shown)
        assert "Coverage is at least" not in words(shown)
    assert "No guarantee: new rows come from groups of &#x27;clinic&#x27;" in r._repr_html_()
    assert r[["lower", "upper"]].equals(unaware[["lower", "upper"]])


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("split", "full", "jackknife_plus", "cv_plus", "jab")]
    + [
        {"method": "cv_plus", "model": DecisionTreeRegressor(min_samples_leaf=5)},
        {"method": pc.Split(delta=0.1)},
        {"method": pc.Split(prefit=True), "model": LinearRegression().fit([[0], [1]], [0, 1])},
        {"method": "split", "shift": lambda rows: np.exp(rows["x"] / 10)},
        {"method": "split", "by": "half"},
        {"method": "split", "side": "lower"},
        {"method": "split", "score": "quantile"},
    ],
    ids=lambda options: "-".join(str(getattr(v, "__name__", v)) for v in options.values())[:40],
)
@pytest.mark.one_case_in(3)
def test_every_kind_of_call_is_checked(options):
    half = np.arange(200) % 2
    assert failed(ends(clustered().assign(half=half), **options)) == ["clusters"]
    assert failed(ends(drifting().assign(half=half, date=DAYS), **options)) == ["time"]
    mixed = clustered().assign(half=half, date=DAYS).sample(frac=1, random_state=0)
    r = mixed.iloc[:150].conformal.fit("y ~ x", **options).predict(mixed.iloc[150:])
    assert failed(r) == [] and not withdrawn(r)
    assert {"duplicates", "clusters", "time", "coverage"} <= set(r.checks()["check"])


@pytest.mark.parametrize("method", [pc.Full(grid=3), "jackknife_plus", pc.JaB(5), "split"])
def test_checks_never_call_the_model(method):
    frame = clustered(groups=12, effect=4)
    r = frame.iloc[:50].conformal.fit("y ~ x", method=method, model=Counting()).predict(frame[55:])
    before = Counting.calls
    assert "clusters" in failed(r)
    assert Counting.calls == before


def test_checks_run_once_and_only_when_asked_for(monkeypatch):
    runs, solve = [], np.linalg.lstsq
    monkeypatch.setattr(np.linalg, "lstsq", lambda *a, **k: runs.append(1) or solve(*a, **k))
    r = ends(clustered(), method="split")
    assert not runs
    r.summary(), r.checks(), repr(r)
    assert len(runs) == 1


def test_checks_describe_the_rows_as_they_were_predicted():
    frame = clustered()
    new = frame.iloc[150:].copy()
    r = frame.iloc[:150].conformal.split("y ~ x", new_data=new)
    expected = frame.iloc[:150].conformal.split("y ~ x", new_data=new).checks()
    new.loc[:, "clinic"] = r.loc[:, "clinic"] = "c0"
    r["lower"] += 100
    del r["pred"]

    assert r.checks().equals(expected) and withdrawn(r)
    assert pickle.loads(pickle.dumps(r)).checks().equals(expected)


def test_a_method_with_no_guarantee_keeps_its_own_reason():
    r = ends(clustered(), method="naive")
    assert "in-sample" in r.summary()["note"].item()
    assert 'cluster="clinic"' in words(r)


def test_a_study_checks_the_test_rows_that_it_is_given():
    frame = drifting().assign(date=DAYS)
    mixed, methods = frame.sample(frac=1, random_state=0), ["split", "cv_plus"]
    later = frame[:150].conformal.compare("y ~ x", test=frame[150:], methods=methods)
    random = mixed[:150].conformal.compare("y ~ x", test=mixed[150:], methods=methods)
    assert withdrawn(later) and "df.conformal.forecast(" in words(later)
    assert random.summary()["guarantee"].notna().all()


def test_the_explorer_shows_an_alarm():
    explorer = pd.concat([independent(50)] * 2).conformal.explore("y ~ x")
    assert "No guarantee" in words(explorer) and "drop_duplicates" in words(explorer)


def test_predictions_made_elsewhere_are_checked():
    frame = clustered()
    assert failed(frame[:150].conformal.calibrate("y", pred="x", new_data=frame[150:])) == [
        "clusters"
    ]


# Clusters


@pytest.mark.parametrize(
    ("change", "formula", "call"),
    [
        (lambda d: d.assign(clinic=np.arange(200) // 5), "y ~ x", 'cluster="clinic"'),
        (lambda d: d.astype({"clinic": "category"}), "y ~ x", 'cluster="clinic"'),
        (lambda d: d.set_index("clinic"), "y ~ x", "reset_index"),
        (lambda d: d, "y ~ x + clinic", 'cluster="clinic"'),
        (lambda d: d.assign(beds=np.arange(200) // 5 * 7), "y ~ x", 'cluster="clinic"'),
    ],
)
def test_groups_are_found_however_they_are_stored(change, formula, call):
    r = ends(change(clustered()), formula)
    assert withdrawn(r) and call in row(r, "clusters")["message"]


def test_groups_that_differ_only_in_spread_matter():
    frame = clustered(groups=20, size=10, effect=0)
    frame["y"] = frame["x"] + (frame["y"] - frame["x"]) * np.repeat([0.2, 3] * 10, 10)
    assert failed(ends(frame)) == ["clusters"]


def test_a_tree_that_learns_the_groups_from_a_predictor_does_not_hide_them():
    frame = clustered(effect=0)
    frame["x"] = np.repeat(frame["x"].to_numpy()[::5], 5)
    frame["y"] = frame["x"] + np.random.default_rng(1).normal(0, 0.01, 200)
    assert "clusters" in failed(ends(frame, method="cv_plus", model=DecisionTreeRegressor()))


def test_new_groups_of_one_row_each_are_noticed():
    frame = clustered()
    r = frame.iloc[:150].conformal.split("y ~ x", new_data=frame.iloc[150::5])
    assert "clusters" in failed(r)


def test_the_call_named_restores_the_guarantee():
    frame = clustered().assign(code=np.arange(200) // 5, date=DAYS.repeat(5)[:200][::-1])
    doubled = pd.concat([frame.iloc[:150]] * 2)
    for new in (None, frame.iloc[150:], frame.iloc[150:].drop(columns="clinic")):
        r = doubled.conformal.cv_plus("y ~ x", new_data=new, cluster="clinic")
        assert failed(r) == [] and not withdrawn(r)


def test_clusters_within_larger_groups_that_matter():
    frame = clustered(groups=20, size=10).assign(patient=np.arange(200) // 2)
    r = ends(frame, method="cv_plus", cluster="patient")
    assert withdrawn(r) and 'cluster="clinic"' in words(r)
    assert 'cluster="clinic"' in words(ends(frame))


def test_labels_stored_another_way_are_not_new_groups():
    frame = clustered().assign(clinic=np.arange(200) // 5)
    fit = frame.conformal.fit("y ~ x")
    for labels in (np.arange(40.0), np.arange(40).astype(str), pd.Categorical(range(40))):
        assert row(fit.predict({"x": np.zeros(40), "clinic": labels}), "clusters")["passed"]


def test_a_measurement_in_whole_numbers_is_not_taken_for_groups():
    frame = independent(600).assign(age=np.random.default_rng(1).integers(20, 80, 600))
    frame["y"] += ((frame["age"] - 40) / 15) ** 2
    by_age = frame.sort_values("age")
    for train, new in (by_age[:450], by_age[450:]), (by_age, None):
        assert row(train.conformal.split("y ~ x", new_data=new), "clusters")["passed"]
    penguins = pc.datasets.load("penguins")
    r = penguins[::2].conformal.split("species ~ year", new_data=penguins[1::2])
    assert row(r, "clusters")["passed"]  # the males have other flipper lengths than the females


def test_whole_numbers_that_label_uneven_shuffled_groups_are_found():
    frame = clustered(groups=60).assign(clinic=np.arange(300) // 5)
    frame = frame.sample(frac=0.7, random_state=0)
    is_new = frame["clinic"] % 4 == 0
    assert failed(frame[~is_new].conformal.split("y ~ x", new_data=frame[is_new])) == ["clusters"]


def test_groups_and_dates_that_do_not_matter_are_no_alarm():
    results = [ends(clustered(effect=0, seed=s).assign(date=DAYS)) for s in range(40)]
    assert sum(map(withdrawn, results)) <= 1
    for check in ("clusters", "time"):  # each is then the permutation test's, so near uniform
        p = [row(r, check)["p_value"] for r in results]
        assert stats.ks_1samp(p, stats.uniform.cdf, alternative="greater").pvalue > 0.01
        assert min(p) < 0.3


@pytest.mark.parametrize("sizes", [(3, 3, 3, 3), (1, 1, 2, 4, 5), (2, 2, 2, 2, 2, 1)])
def test_the_chance_of_new_groups_bounds_the_count_over_all_splits(sizes):
    group, sizes = np.repeat(np.arange(len(sizes)), sizes), np.array(sizes)
    for m in (1, 3, 6):
        counts = (
            np.bincount(group[list(new)], minlength=len(sizes))
            for new in itertools.combinations(range(len(group)), m)
        )
        unseen = np.array([sizes[count == sizes].sum() for count in counts])
        for u in np.unique(unseen):
            assert np.mean(unseen >= u) <= unseen_p_value(sizes, m, u) + 1e-12
        assert unseen_p_value(sizes, m, unseen.max()) < 1 or not unseen.any()


def test_permutation_p_values_that_stop_early_are_still_exact():
    rng, weights = np.random.default_rng(0), np.sqrt(np.arange(8))

    def p_value(values):
        return permutation_p_value(lambda orders: values[orders] @ weights, 8, 0.02, rng)

    p = np.array([p_value(rng.normal(size=8)) for _ in range(2000)])
    for level in (0.02, 0.1, 0.5):
        assert stats.binomtest(int((p <= level).sum()), len(p), level).pvalue > 0.001


# Time


@pytest.mark.parametrize(
    "dated",
    [
        lambda d: d.assign(when=DAYS),
        lambda d: d.assign(when=DAYS.tz_localize("Asia/Tokyo").as_unit("s")),
        lambda d: d.assign(when=DAYS.to_period()),
        lambda d: d.assign(when=DAYS.date),
        lambda d: d.assign(when=DAYS.astype(str)),
        lambda d: d.assign(when=DAYS.strftime("%m/%d/%Y")),
        lambda d: d.assign(when=DAYS.strftime("%d.%m.%y")),
        lambda d: d.assign(when=pd.Categorical(DAYS.strftime("%d %b %Y"))),
        lambda d: d.assign(when=DAYS.where(np.arange(200) != 3)),
        lambda d: d.assign(when=[datetime.date(2200, 1, 1), *DAYS.date[1:]]),
        lambda d: d.assign(time=2000 + np.arange(200) / 12),
        lambda d: d.assign(Year=2000 + np.arange(200) // 10),
        lambda d: d.set_axis(DAYS),
        lambda d: d.set_index([np.arange(200) % 2, DAYS]),
        lambda d: d.set_axis(DAYS.to_period()),
        lambda d: d.set_index([np.arange(200) % 2, DAYS.rename("when")]),
    ],
)
def test_later_rows_are_found_however_time_is_stored(dated):
    frame = dated(drifting())
    shuffled = pd.concat([frame.iloc[:150].sample(frac=1, random_state=0), frame.iloc[150:]])
    r = ends(shuffled)
    assert failed(r) == ["time"] and withdrawn(r)
    assert "df.conformal.forecast(" in r.summary()["note"].item()


def test_a_true_trend_fails_the_time_check_only_for_a_model_that_cannot_follow_it():
    frame = independent().assign(year=np.arange(200))
    frame["y"] += frame["year"] / 10
    assert failed(ends(frame, "y ~ x + year")) == ["unfamiliar"]  # the years are beyond training
    assert "time" in failed(ends(frame, "y ~ x + year", model=DecisionTreeRegressor()))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y"])
def test_one_later_row_is_an_alarm_if_the_errors_depend_on_time(spelling):
    dates = DAYS.strftime(spelling)  # the new row is 4 July, which alone reads either way
    frame = drifting().assign(date=dates)
    r = frame.iloc[:185].conformal.split("y ~ x", new_data=frame.iloc[[185]])
    assert failed(r) == ["time"] and withdrawn(r) and "forecast(" in words(r)
    assert not withdrawn(frame.drop(index=4).conformal.split("y ~ x", new_data=frame.iloc[[4]]))
    steady = independent().assign(date=dates)
    assert not withdrawn(steady.iloc[:185].conformal.split("y ~ x", new_data=steady.iloc[[185]]))


def test_own_rows_get_one_line_of_advice_and_keep_their_guarantee():
    groups = clustered().conformal.split("y ~ x")
    series = drifting().set_axis(DAYS).conformal.split("y ~ x")
    both = clustered().assign(date=DAYS).conformal.split("y ~ x")

    assert 'cluster="clinic"' in words(groups) and "forecast(" in words(series)
    assert failed(both) == ["clusters", "time"]
    assert len(re.findall(r"use (cluster=|df.conformal.forecast)", words(both))) == 1
    assert not any(map(withdrawn, (groups, series, both)))


def test_rows_that_await_their_responses_are_new_rows():
    frame = drifting().assign(date=DAYS)
    frame.loc[170:, "y"] = np.nan
    r = frame.conformal.split("y ~ x")
    assert failed(r) == ["time"] and withdrawn(r)


def test_a_frame_that_is_only_sorted_is_no_alarm():
    frame = independent().assign(year=np.arange(200) % 25 + 1990)
    for keys in (["y"], ["x"], ["year", "y"]):
        ordered = frame.sort_values(keys, ignore_index=True).reset_index()
        assert failed(ordered.conformal.jackknife_plus("y ~ x")) == []


def test_a_grid_of_new_rows_is_no_alarm():
    fit = pc.datasets.load("gapminder").conformal.fit(
        "life_expectancy ~ gdp_per_capita + year", method="split"
    )
    for year in (2007, np.linspace(1950, 2010, 100)):
        grid = pd.DataFrame({"gdp_per_capita": np.linspace(500, 50_000, 100), "year": year})
        assert not withdrawn(fit.predict(grid))
    doses = independent().assign(x=np.arange(200) % 20).eval("y = y + x ** 2")
    assert not withdrawn(doses.conformal.split("y ~ x", new_data={"x": np.arange(0.5, 20)}))


# Duplicates


def discrete(n, levels, noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(levels, size=n)
    return pd.DataFrame({"x": x, "g": rng.choice(["a", "b"], n), "y": x + rng.poisson(noise, n)})


@pytest.mark.parametrize(
    "frame",
    [
        pd.concat([independent(30)] * 2),
        pd.concat([independent(30)] * 3).sample(frac=1, random_state=0),
        pd.concat([discrete(300, 10, 2, 0)] * 2),
        pd.concat([independent(), independent().head(30)]),
        independent().loc[np.repeat(np.arange(200), 1 + np.arange(200) % 5)],
        pd.concat([independent()] * 2).assign(id=np.arange(400)),
        pd.concat([independent(30_000)] * 2),
    ],
    ids=["doubled", "tripled", "discrete", "some", "joined", "numbered", "large"],
)
def test_copies_withdraw_the_guarantee_and_the_call_named_restores_it(frame):
    r = frame.conformal.split("y ~ x")
    assert "duplicates" in failed(r) and withdrawn(r) and "No guarantee" in words(r.fit)
    assert withdrawn(r.predict({"x": 1}))
    call = re.search(r"Use (df\.drop_duplicates.*)\.$", row(r, "duplicates")["message"])[1]
    assert not withdrawn(eval(call, {"df": frame}).conformal.split("y ~ x"))


@pytest.mark.parametrize("n", [150, 500, 1500])
def test_draws_with_replacement_are_an_alarm_only_for_rows_that_are_not_such_draws(n):
    draws = independent(500).sample(n + 200, replace=True, random_state=n, ignore_index=True)
    fit = draws[:n].conformal.fit("y ~ x", method="cv_plus", model=DecisionTreeRegressor())
    for same in (None, draws[n:], draws[n:].drop(columns="y")):
        assert not withdrawn(fit.predict(same))
    assert row(fit.predict(draws[n:]), "duplicates")["passed"]
    assert "drop_duplicates" in words(fit.predict())
    assert withdrawn(fit.predict({"x": 0.5}))
    fresh = fit.predict(independent(200, 1).drop(columns="y"))
    assert withdrawn(fresh) and "0% of the new rows repeat" in words(fresh)


def test_ties_in_discrete_data_are_no_alarm():
    cases = itertools.product((30, 300, 3000), (2, 10, 100, 1000), (0.3, 3))
    frames = [discrete(*case, seed) for seed, case in enumerate(cases)]
    assert sum(frame.duplicated().mean() > 0.05 for frame in frames) > 15
    for frame in [*frames, pc.datasets.load("visits").rename(columns={"visits": "y"})]:
        assert row(frame.conformal.split("y ~ ."), "duplicates")["passed"]


def test_a_column_that_gives_away_a_discrete_response_is_no_alarm():
    frame = discrete(600, 40, 20, 0).eval("twice = 2 * y")
    assert frame.duplicated().mean() > 0.1
    assert row(frame.conformal.split("y ~ x"), "duplicates")["passed"]


# Unfamiliar rows


@pytest.mark.filterwarnings("ignore:No training row")
@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ({"x": np.linspace(4, 6, 10), "g": "a"}, "'x' is above its training range"),
        ({"x": [-4, -5], "g": "a"}, "'x' is below its training range"),
        ({"x": np.linspace(-1, 1, 10), "g": "c"}, "'g' has a level that training lacked"),
        ({"x": [np.nan] * 10, "g": "a"}, "'x' is missing"),
    ],
)
@pytest.mark.parametrize("response", ["y", "factor(y > 0)"])
def test_rows_that_are_all_unfamiliar_withdraw_the_guarantee(response, new, cause):
    frame = independent().assign(g=["a", "b"] * 100)
    frame.loc[:29, "x"] = np.nan
    r = frame.conformal.fit(f"{response} ~ x + g", missing="impute").predict(new)
    assert failed(r) == ["unfamiliar"] and withdrawn(r) and cause in words(r)


def test_a_few_rows_beyond_the_range_are_counted():
    fit = independent().conformal.fit("y ~ x")
    r = fit.predict({"x": [*np.linspace(-1, 1, 38), 8, 9]})
    assert not withdrawn(r) and "In 2 of 40 new rows, 'x' is above" in words(r)
    assert row(r, "unfamiliar")["p_value"] == pytest.approx(2 * stats.betabinom.sf(1, 40, 1, 200))
    assert "training range" not in words(fit.predict({"x": np.linspace(-2, 1.5, 500)}))


def test_unfamiliar_rows_are_expected_of_shift_and_of_new_clusters():
    frame = clustered().assign(size=np.arange(200) // 5)
    shifted = frame.conformal.split(
        "y ~ x", new_data={"x": [4, 5, 6]}, shift=lambda d: np.exp(d["x"] / 9)
    )
    one_cluster = frame[:195].conformal.split(
        "y ~ x + size", new_data=frame[195:], cluster="clinic"
    )
    assert not withdrawn(shifted) and not withdrawn(one_cluster)


# Coverage


def with_hits(fit, hits, m):
    """A result in which just so many of m new responses are covered."""
    new = pd.DataFrame({"x": np.linspace(-1, 1, m)})
    return fit.predict(new.assign(y=fit.predict(new)["pred"] + 100 * (np.arange(m) >= hits)))


def test_coverage_is_tested_against_the_guarantee_over_training_sets():
    split = independent(198).conformal.fit("y ~ x", method="split")
    r = with_hits(split, 1700, 2000)
    assert stats.binom.cdf(1700, 2000, 0.9) < 1e-9 and not withdrawn(r)
    assert row(r, "coverage")["p_value"] == pytest.approx(stats.betabinom.cdf(1700, 2000, 90, 10))
    assert failed(with_hits(split, 1500, 2000))[0] == "coverage"
    assert withdrawn(with_hits(split, 1500, 2000))

    plus = independent(199).conformal.fit("y ~ x", method="jackknife_plus")
    p = row(with_hits(plus, 1500, 2000), "coverage")["p_value"]
    assert p == pytest.approx(stats.betabinom.cdf(1500, 2000, 160, 40))


def test_coverage_allows_for_delta_groups_weights_and_several_alphas():
    def p_value(frame, **options):
        fit = frame.conformal.fit("y ~ x", **{"method": "split"} | options)
        new = independent(500, 1).assign(g=0, w=1.0)
        new["y"] = new["x"] + 100 * (np.arange(500) >= 400)
        return row(fit.predict(new), "coverage")["p_value"]

    frame = independent(1000).assign(g=np.arange(1000) // 100, w=[1, 0.05, 0.05, 0.05] * 250)
    plain = p_value(frame)
    assert p_value(frame, method=pc.Split(delta=0.05)) < plain < 0.002
    assert p_value(frame, alpha=[0.1, 0.3]) == pytest.approx(2 * plain)
    assert p_value(frame, by="g") > 0.01  # only the fifty scores of one group set these bounds
    assert p_value(frame, shift="w") > 10 * plain


def test_coverage_counts_clusters():
    fit = clustered(groups=98).conformal.fit("y ~ x", method="split", cluster="clinic")
    new = pd.DataFrame({"x": 0.0, "clinic": np.arange(1000) // 100})
    new["y"] = 100.0 * (new["clinic"] >= 7)
    familiar = pd.DataFrame({"x": 0.0, "clinic": ["c0", "c1"], "y": 100.0})

    found = row(fit.predict(pd.concat([new, familiar])), "coverage")
    assert found["p_value"] == pytest.approx(stats.betabinom.cdf(7, 10, 45, 5))
    assert found["passed"] and "70.0% in 10 new clusters" in found["message"]
    assert withdrawn(fit.predict(new.assign(clinic=np.arange(1000))))
    assert not withdrawn(fit.predict(new.drop(columns="clinic")))


def test_own_rows_are_not_a_test_of_coverage():
    assert "coverage" not in set(independent().conformal.split("y ~ x").checks()["check"])


# Advice


def test_uneven_coverage_and_negative_bounds_are_only_advice():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 600)
    frame = pd.DataFrame({"x": x, "y": x * rng.gamma(4, 1 / 4, 600)})
    r = frame.conformal.cv_plus("y ~ x")

    assert failed(r) == ["evenness", "range"] and not withdrawn(r)
    assert 'score="adaptive"' in words(r) and 'clip="auto"' in words(r)
    assert failed(r.predict({"x": 5})) == ["evenness"]
    assert failed(frame.conformal.cv_plus("y ~ x", score="scaled", clip=(0, None))) == []
    assert "range" not in failed(frame.conformal.cv_plus("y ~ x", side="upper"))
    assert "range" not in failed(frame.eval("y = y - 1").conformal.cv_plus("y ~ x"))


# Any frame


@pytest.mark.parametrize("n", [3, 12, 60])
@pytest.mark.one_case_in(3)
def test_no_column_makes_a_display_fail(n):
    k = np.arange(2 * n) // 2
    odd = {
        "lists": [[i] for i in k],
        "tuples": [(i, "a") for i in k],
        "mixed": [i if i % 2 else str(i) for i in k],
        "empty": np.nan,
        "none": None,
        "year": np.where(k % 2, np.inf, k),
        "date": pd.Series(pd.NaT, range(2 * n)),
        "bad dates": [f"2020-{i + 1:02}-30" for i in k],
        "far dates": [datetime.date(1 + 160 * i, 1, 1) for i in k],
        "some dates": [DAYS[i] if i < 10 else i for i in k],
        "kept dates": pd.Categorical(DAYS[k]),
        "time": pd.to_timedelta(k, "D"),
        "half": k.astype(np.float16),
        "complex": k * 1j,
        "bytes": [bytes([200 + i % 50]) for i in k],
        "bins": pd.cut(k, 4),
        "nullable": pd.array([None, *k[1:]], "Int64"),
        "sparse": pd.arrays.SparseArray(k),
        "flag": pd.array([True, None] * n),
        "pred": k,
        7: k,
    }
    frame = independent(2 * n).assign(y=lambda d: d["y"] + k)
    frame = pd.concat([frame, pd.DataFrame(odd), pd.DataFrame({"twice": k})[["twice"] * 2]], axis=1)
    for name in [*odd, "twice"]:
        part = frame[["x", "y", name]]
        fit = part.iloc[:n].conformal.fit("y ~ x", method="split")
        for new in (None, part.iloc[n:], part.iloc[n:].astype({name: object})):
            assert fit.predict(new).checks()["p_value"].between(0, 1).all(), name


def test_an_exact_fit_is_no_alarm():
    frame = clustered().assign(date=DAYS, x=np.arange(200.0) % 150)
    for y in (0.0, 3 * frame["x"] + 1):
        assert not withdrawn(ends(frame.assign(y=y)))


def test_names_in_the_table_stay_text():
    html = ends(clustered().rename(columns={"clinic": "<b>&"})).checks()._repr_html_()
    assert "&lt;b&gt;&amp;" in html and "<b>&<" not in html


# Copies among the new rows


def test_training_rows_under_another_index_withdraw_the_guarantee():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    fit = frame[:100].conformal.fit("y ~ x")
    for copies in (frame[:100].to_dict("list"), frame[70:].reset_index(drop=True)):
        summary = fit.predict(copies).summary().iloc[0]
        assert np.isnan(summary["guarantee"]) and "repeat a training row" in summary["note"]
    for digits in (0, 1, 2):  # ties between independent rows
        rounded = frame.round(digits)
        result = rounded[:100].conformal.full("y ~ x", new_data=rounded[100:])
        assert result.summary()["guarantee"].item() == 0.9
