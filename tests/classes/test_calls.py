"""Which calls give label sets, what they return, and what odd labels get."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import pdconformal as pc
from tests.classes.common import (
    COLUMNS,
    FORMULA,
    LABELS,
    Centroids,
    few_rows_allowed,
    p_table,
    sample,
)
from tests.common import assert_close

TRAIN, NEW = sample(120), sample(40, seed=1, start=1000)
CODE = TRAIN["y"].map(LABELS.index)


def test_the_columns_say_one_thing():
    new = NEW.assign(x1=NEW["x1"].mask(NEW.index == 1003), size=1)
    r = TRAIN.conformal.cv_plus(FORMULA, new_data=new, alpha=[0.1, 0.45])
    assert isinstance(r, pc.SetFrame) and type(r.head()) is pd.DataFrame
    assert list(r.columns[-6:]) == ["size_input", "alpha", "pred", "labels", "size", "covered"]
    assert r.loc[1003, ["pred", "labels", "size", "covered"]].isna().all(axis=None)
    rest = r.drop(1003)
    assert rest["size"].tolist() == [*map(len, rest["labels"])] and {0, 1, 2} <= {*rest["size"]}
    assert rest["covered"].tolist() == [
        y in s for y, s in zip(rest["y"], rest["labels"], strict=True)
    ]
    likeliest = r.fit.estimator.predict_proba(NEW.drop(1003)[COLUMNS])
    for labels, pred, p in zip(rest["labels"], rest["pred"], [*likeliest] * 2, strict=True):
        order = [LABELS[k] for k in np.argsort(-p)]
        assert pred == order[0] and labels == tuple(k for k in order if k in labels)
    assert_close(r.summary()["mean_size"], rest.groupby("alpha")["size"].mean())
    assert_close(r.coverage()["coverage"], rest.groupby("alpha")["covered"].mean())
    sets = r.fit.sets(new, alpha=0.45)
    assert list(sets.columns) == ["label", "p_value"] and (sets["p_value"] > 0.45).all()
    assert sets["label"].tolist() == [k for s in rest["labels"][39:] for k in s]


@pytest.mark.parametrize(
    ("left", "y", "model", "labels"),
    [
        ("y", TRAIN["y"].astype(object), None, LABELS),
        ("y", pd.Categorical(TRAIN["y"], ["z", "c", "a", "b"]), None, LABELS),
        ("y", CODE.astype("category"), None, [0, 1, 2]),
        ("y", CODE.astype(str), None, ["0", "1", "2"]),
        ("factor(y)", CODE + 0.5, None, [0.5, 1.5, 2.5]),
        ("factor(y)", CODE + 0.5, Centroids(), [0.5, 1.5, 2.5]),
        ("y", CODE * 10, Centroids(), [0, 10, 20]),
        ("ifelse(y == 0, 'a', ifelse(y == 1, 'b', 'c'))", CODE, None, LABELS),
    ],
)
def test_the_same_sets_however_the_labels_are_stored(left, y, model, labels):
    fit = TRAIN.assign(y=y).conformal.fit(f"{left} ~ x1 + x2", method="split", model=model)
    plain = TRAIN.conformal.fit(FORMULA, method="split", model=model)
    assert_close(p_table(fit, NEW[COLUMNS], labels), p_table(plain, NEW))
    assert fit.predict()["covered"].equals(plain.predict()["covered"])


def test_a_boolean_has_classes_unless_it_is_made_a_number():
    flags = TRAIN.assign(flag=TRAIN["y"] == "a")
    for left, model in (("flag", None), ("factor(y == 'a')", None), ("I(y == 'a')", Centroids())):
        r = flags.conformal.split(f"{left} ~ x1", model=model)
        assert r["pred"].dtype == bool and (True, False) in set(r["labels"])
    numeric = flags.assign(flag=flags["flag"] * 1.0).conformal.split("flag ~ x1")
    for left, model in (("flag", LinearRegression()), ("I(flag)", None), ("I(y == 'a')", None)):
        assert_close(flags.conformal.split(f"{left} ~ x1", model=model)["upper"], numeric["upper"])


@pytest.mark.parametrize("method", ["split", "full"])
def test_a_new_label_is_a_miss_and_changes_no_set(method):
    new = NEW.head(3).assign(y=["d", " A", None])
    fit = TRAIN.conformal.fit(FORMULA, method=method)
    with pytest.warns(pc.ConformalWarning, match="No training row has y = 'd', so no set"):
        r = fit.predict(new, alpha=0.02)
    assert r["covered"].tolist() == [False, True, pd.NA]
    assert r["labels"].equals(fit.predict(new[COLUMNS], alpha=0.02)["labels"])
    assert fit.p_values(new).iloc[0] == 1 / ({"split": 60, "full": 120}[method] + 1)
    assert "d, is missed" in repr(r.explain(1000)) and "any_other" not in r


@pytest.mark.filterwarnings("ignore:No training row has y")
def test_a_set_can_hold_any_other_label(tmp_path):
    train = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index < 12, "lone" + TRAIN.index.astype(str)))
    r = train.conformal.cv_plus(FORMULA, new_data=NEW.head(2).assign(y="d"), alpha=[0.1, 0.2])
    assert r["any_other"].tolist() == r["covered"].tolist() == [True, True, False, False]
    assert r["size"].iloc[0] == 15 and "any other}" in repr(r)
    assert "d, is covered" in " ".join(repr(r.explain(1000)).split())
    other = r.fit.sets(NEW.head(1), alpha=0.1).iloc[-1]
    assert pd.isna(other["label"]) and other["p_value"] == 13 / 121
    r.to_csv(tmp_path / "r.csv"), r.to_parquet(tmp_path / "r.parquet")
    for again in pd.read_csv(tmp_path / "r.csv"), pd.read_parquet(tmp_path / "r.parquet"):
        assert again.conformal.coverage("y")["coverage"].tolist() == [1, 0]


def test_a_warning_counts_the_sets_that_a_small_class_is_forced_into():
    cars = pc.datasets.load("mpg")
    cars = cars[(cars["origin"] != "Japan") | (cars.groupby("origin").cumcount() < 5)]
    with pytest.warns(pc.ConformalWarning, match="at worst.*33 of 332 sets.*jackknife_plus"):
        r = cars.conformal.cv_plus("origin ~ weight", by="origin", alpha=0.2)
    # The Japanese cars are light, so a heavy car's set holds that label only if it is forced to.
    is_held = r.loc[r["weight"] > 4000, "labels"].map(lambda labels: "Japan" in labels)
    assert is_held.mean() == pytest.approx(33 / 332, abs=0.07)


def test_the_advice_for_small_classes_leads_to_a_useful_guarantee():
    frame = sample(150, shares=(0.62, 0.3, 0.08))
    assert "by='y' with jackknife_plus" in " ".join(repr(frame.conformal.cv_plus(FORMULA)).split())
    with few_rows_allowed():
        advised = frame.conformal.jackknife_plus(FORMULA, by="y", new_data=NEW).summary()
        weak = frame.conformal.cv_plus(FORMULA, by="y", new_data=NEW, folds=20).summary()
    assert advised["guarantee"].item() == 0.8 and weak["guarantee"].item() == 0
    assert (
        "Nothing is proven" in weak["note"].item() and "Use jackknife_plus" in weak["note"].item()
    )


def test_a_class_too_small_to_calibrate_is_in_every_set():
    train = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index < 3, "rare"))
    with pytest.warns(pc.ConformalWarning, match="y = 'rare' has 3, so 40 of 40 sets hold such a"):
        r = train.conformal.cv_plus(FORMULA, by="y", new_data=NEW)
    assert all("rare" in labels for labels in r["labels"])
    assert r.fit.scores().groupby("y")["rank"].max().equals(train.groupby("y").size())


def test_a_fitted_classifier_keeps_labels_that_the_calibration_rows_lack():
    model = LogisticRegression().fit(TRAIN[COLUMNS], TRAIN["y"])
    r = NEW[NEW["y"] == "a"].conformal.split(FORMULA, model=model, prefit=True, new_data=TRAIN)
    assert r["pred"].tolist() == model.predict(TRAIN[COLUMNS]).tolist()
    assert r.loc[r["y"] == "c", "covered"].any()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TRAIN.assign(y="a"), {}, "only one class"),
        (TRAIN.assign(y=[f"id{k}x" for k in range(120)]), {}, "too many for classes"),
        (TRAIN.assign(y=TRAIN["x1"].round(2).astype(str)), {}, "numbers as text.*factor"),
        (TRAIN.assign(y=CODE), {"score": "cumulative"}, "is for classes.*factor"),
        (TRAIN, {"score": "scaled"}, "is for intervals"),
        (TRAIN, {"side": "upper"}, "side= is for intervals"),
        (TRAIN, {"clip": (0, 1)}, "clip= is for intervals"),
        (TRAIN, {"method": "nested"}, "ends of an interval"),
        (TRAIN, {"method": "classical"}, "is for intervals"),
        (TRAIN, {"method": pc.Full(9)}, "grid= is for intervals"),
        (TRAIN, {"method": "full", "cluster": "site"}, "jackknife_plus"),
        (TRAIN, {"cluster": "y"}, "is the response"),
        (TRAIN, {"model": LinearRegression()}, "numeric response.*classifier"),
    ],
)
def test_refused(frame, options, message):
    with pytest.raises(pc.ConformalError, match=message):
        frame.conformal.fit(FORMULA, **options)


def test_questions_about_numbers_are_refused():
    fit = TRAIN.conformal.fit(FORMULA, method="cv_plus")
    assert "Intercept" in repr(fit) and "Intercept" in fit._repr_html_()
    for ask in (fit.quantiles, fit.stability, lambda new: fit.predict(new, side="upper")):
        with pytest.raises(pc.ConformalError, match="has classes"):
            ask(NEW)


def test_imputed_rows_have_sets():
    train, new = (f.assign(x1=f["x1"].mask(f.index % 7 == 0)) for f in (TRAIN, NEW.head(4)))
    for method in ("full", "cv_plus"):
        r = train.conformal.fit(FORMULA, method=method, missing="impute").predict(new)
        assert r["labels"].notna().all() and r.summary()["n"].item() == 120


@pytest.mark.parametrize(
    "options",
    [
        {"method": pc.Split(delta=0.2)},
        {"method": "full", "score": "cumulative", "by": "y"},
        {"method": pc.CVPlus(3), "cluster": "site"},
        {"method": pc.JaB(20), "shift": "ratio"},
        {"method": pc.Aggregated(5), "by": "g"},
        {"method": "jackknife_minmax"},
    ],
)
@pytest.mark.one_case_in(3)
def test_explain_leads_to_the_set(options):
    train = TRAIN.head(60).set_axis([*range(30)] * 2)
    fit = train.conformal.fit(FORMULA, model=Centroids(), alpha=0.3, **options)
    for r, label in ((fit.predict(NEW.head(2)), 1001), (fit.predict(train.loc[[4]]), 4)):
        for occurrence, (_, row) in enumerate(r.loc[[label]].iterrows()):
            how = r.explain(label, occurrence=occurrence)
            table = how.table
            assert how.labels == row["labels"] and table.index[0] == row["pred"]
            if getattr(fit.method, "delta", None) is None:
                assert_close((1 + table["at_least"]) / (table["n"] + 1), table["p_value"])


def test_an_edited_result_claims_nothing():
    r = TRAIN.conformal.split(FORMULA)
    assert "Coverage is at least 90%" in repr(pickle.loads(pickle.dumps(r)))
    r.sort_values("x1", inplace=True)
    assert "90% label sets" in repr(r) and r.explain(5).labels == r.loc[5, "labels"]
    r["labels"] = [("z",)] * len(r)
    assert "edited" in repr(r)
    with pytest.raises(pc.ConformalError, match="edited"):
        r.explain(5)


def test_coverage_of_a_reloaded_result():
    r = TRAIN.conformal.split(FORMULA, new_data=NEW, alpha=[0.1, 0.4])
    for frame in (r.iloc[::-1], pd.read_csv(io.StringIO(r.to_csv()))):
        assert pd.DataFrame(frame.conformal.coverage("y", by="y")).equals(
            pd.DataFrame(r.coverage("y"))
        )


def test_checks_notice_moved_labels_and_a_neglected_class():
    train, new = (sample(n, n, 10 * n, (0.6, 0.3, 0.1)) for n in (600, 500))
    r = train.conformal.split(FORMULA, new_data=new)
    assert r.checks().query("not passed")["message"].str.contains("by='y'").tolist() == [True]
    assert train.conformal.split(FORMULA, new_data=new, by="y").checks()["passed"].all()
    moved = r.predict(new.assign(y=new["y"].to_numpy()[::-1]))
    assert r.summary()["guarantee"].item() == 0.9 and np.isnan(moved.summary()["guarantee"].item())


def test_compare_ranks_by_size():
    study = TRAIN.conformal.compare(FORMULA, scores=["probability", "cumulative"], repeats=2)
    summary = study.summary()
    assert set(study["method"]) == {"split", "cv_plus"} and set(study["model"]) == {
        "logistic regression"
    }
    assert_close(summary["difference"], summary["mean_size"] - summary["mean_size"].min())
    assert "mean size" in repr(study) and study.plot().to_dict()
    given = TRAIN.conformal.compare(FORMULA, methods=[pc.Split(CODE.index % 2 == 0)], test=NEW)
    r = TRAIN.conformal.split(FORMULA, calibration=CODE.index % 2 == 0, new_data=NEW)
    assert_close(given[["coverage", "mean_size"]], r.coverage()[["coverage", "mean_size"]])
    with pytest.raises(pc.ConformalError, match="only classifiers"):
        TRAIN.assign(y=CODE > 0).conformal.compare(FORMULA, models=[None, LinearRegression()])


def test_charts_count_what_the_table_holds():
    r = TRAIN.conformal.split(FORMULA, new_data=NEW)
    bars = max(r.plot().to_dict()["datasets"].values(), key=len)
    missed = sum(bar["count"] for bar in bars if bar["outcome"] in ("Missed", "Empty set"))
    assert missed == (~r["covered"]).sum() and sum(bar["count"] for bar in bars) == len(r)
    marks = sorted(map(len, r.plot(x="x1").to_dict()["datasets"].values()))
    assert marks == [missed, len(r) - missed, r["size"].sum()]
    assert r.plot(facet="g").to_dict()["facet"]


def test_labels_stay_text_in_a_page():
    r = TRAIN.assign(y=TRAIN["y"].replace("a", "<b>a")).conformal.split(FORMULA)
    for page in (r._repr_html_(), r.explain(0)._repr_html_()):
        assert "&lt;b&gt;a" in page and "<b>a" not in page and "<img" in page


def test_equal_clusters_count_once_in_a_class_however_many_of_its_rows_they_have():
    data = sample(120).assign(site=np.arange(120) // 6)
    options = {"cluster": "site", "alpha": 0.3, "model": Centroids(), "new_data": sample(3, 1, 500)}
    overall, within = (
        data.conformal.jackknife_plus(FORMULA, by=by, **options).summary()["note"].item()
        for by in (None, "y")
    )
    assert "counts once" not in overall
    assert "counts once, whatever its size in the group" in within


@pytest.mark.parametrize("new", [NEW, None], ids=["new rows", "own rows"])
@pytest.mark.parametrize("by, which", [(None, "every label"), ("y", "some labels")])
def test_too_few_resamples_to_rule_out_a_label_are_reported(new, by, which):
    def run(resamples):
        options = {"model": Centroids(), "by": by, "new_data": new}
        return TRAIN.conformal.jab(FORMULA, resamples=resamples, **options)

    with pytest.warns(pc.ConformalWarning, match=f"sets hold {which} whatever.*more resamples"):
        assert (run([np.arange(110), np.arange(5, 115)])["size"] == 3).all()
    assert run(150)["size"].mean() < 2.5  # with no warning


def test_a_shift_weight_that_keeps_every_label_is_reported():
    new = NEW.assign(ratio=NEW["ratio"].mask(NEW.index < 1003, 1000))
    with pytest.warns(pc.ConformalWarning, match="3 of 40 sets hold every label.*shift weight"):
        TRAIN.conformal.split(FORMULA, shift="ratio", new_data=new)
