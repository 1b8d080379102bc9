"""Label sets equal their literal definitions, under every method and option."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import pdconformal as pc
from tests.classes.common import (
    COLUMNS,
    FORMULA,
    LABELS,
    Centroids,
    few_rows_allowed,
    p_table,
    probabilities,
    sample,
)
from tests.common import FIVE, assert_close

TRAIN, NEW = sample(30), sample(4, seed=1, start=1000)
HELD = np.arange(30) % 3 > 0
FOLD = np.arange(30) % 4
DRAWN = list(np.random.default_rng(2).integers(30, size=(12, 30)))
METHODS = {
    "split": pc.Split(HELD),
    "full": pc.Full(),
    "jackknife_plus": pc.JackknifePlus(),
    "cv_plus": pc.CVPlus(FOLD),
    "cross_conformal": pc.CrossConformal(FOLD),
    "jab": pc.JaB(DRAWN),
    "median": pc.JaB(DRAWN, "median"),
}


class Even:
    """Under it the cumulative score is u / 2 for "b", which shows each row's u."""

    classes_ = ["a", "b", "c"]

    def predict_proba(self, X):
        return np.tile([0.5, 0.5, 0.0], (len(X), 1))

    predict = predict_proba


def uniforms(rows):
    rows = rows.assign(y="b")
    fit = rows.conformal.fit(
        FORMULA, method=pc.Split(prefit=True), model=Even(), score="cumulative"
    )
    return 2 * fit.scores()["score"]  # no label is likelier than "b"


def score(p, label, u):
    own = p[LABELS.index(label)]
    return 1 - own if u is None else (1 - p.sum()) + p[p > own].sum() + u * own


def fits_without(name, train, rows):
    """For each training row: the probabilities at `rows` by the fits that leave it out, or None."""
    if name == "split":
        fit = probabilities(train[~HELD], rows)
        return [fit if held else None for held in HELD]
    if name == "jackknife_plus":
        return [probabilities(train.drop(i), rows) for i in train.index]
    if name in ("cv_plus", "cross_conformal"):
        fits = [probabilities(train[k != FOLD], rows) for k in range(4)]
        return [fits[k] for k in FOLD]
    fits = np.array([probabilities(train.iloc[drawn], rows) for drawn in DRAWN])
    omitting = (fits[[i not in drawn for drawn in DRAWN]] for i in range(len(train)))
    combine = np.mean if name == "jab" else np.median
    return [combine(some, axis=0) if len(some) else fits[0] * np.nan for some in omitting]


def comparisons(name, train, new, u):
    """For each new row, label and training row: whether S_i is at least the new score, or NaN."""
    found = np.full((len(new), 3, len(train)), np.nan)
    rows, n = pd.concat([train, new]), len(train)
    u = [None] * len(rows) if u is None else u[rows.index].to_numpy()
    held_out = [] if name == "full" else fits_without(name, train, rows)
    for r, k in np.ndindex(len(new), 3):
        if name == "full":
            added = pd.concat([train, new.iloc[[r]].assign(y=LABELS[k])])
            held_out = [probabilities(added, rows)] * n
        for i, (p, y) in enumerate(zip(held_out, train["y"], strict=True)):
            if p is not None:
                theirs, ours = score(p[i], y, u[i]), score(p[n + r], LABELS[k], u[n + r])
                found[r, k, i] = not theirs < ours - 1e-11
    return found


def literal(compared, train, new, by=(), shift=None):
    p = np.empty(compared.shape[:2])
    for r, k in np.ndindex(p.shape):
        row = new.iloc[r].to_dict() | {"y": LABELS[k]}
        mass = ~np.isnan(compared[r, k]) * (train[shift].to_numpy() / row[shift] if shift else 1.0)
        for name in by:
            mass = mass * (train[name] == row[name]).to_numpy()
        p[r, k] = (1 + mass @ np.nan_to_num(compared[r, k])) / (1 + mass.sum())
    return p


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "probability") for name in [*FIVE, "cross_conformal"]]
    + [(name, "cumulative") for name in [*FIVE, "median"]],
)
@pytest.mark.one_case_in(3)
def test_p_values_are_the_definition(name, kind):
    u = uniforms(pd.concat([TRAIN, NEW])) if kind == "cumulative" else None
    compared = comparisons(name, TRAIN, NEW, u)
    for options in ({"by": ["y"]}, {"by": ["g", "y"], "shift": "ratio"}, {}):
        fit = TRAIN.conformal.fit(
            FORMULA, method=METHODS[name], model=Centroids(), score=kind, **options
        )
        expected = literal(compared, TRAIN, NEW, **options)
        assert_close(p_table(fit, NEW), expected)
    with few_rows_allowed():
        result = fit.predict(NEW, alpha=0.3)
    assert [*map(set, result["labels"])] == [set(np.compress(p > 0.3, LABELS)) for p in expected]
    assert_close(fit.p_values(NEW), expected[range(4), NEW["y"].map(LABELS.index)])


@pytest.mark.parametrize("name", ["split", "jackknife_plus", "cv_plus", "jab"])
def test_a_label_that_a_fit_never_saw_has_probability_zero(name):
    train = TRAIN.assign(y=TRAIN["y"].replace("c", "a"))
    train.loc[1, "y"] = "c"
    fit = train.conformal.fit(FORMULA, method=METHODS[name], model=Centroids())
    assert_close(p_table(fit, NEW), literal(comparisons(name, train, NEW, None), train, NEW))
    assert fit.scores().loc[1, "score"] == 1


@pytest.mark.parametrize("by", [None, "y"])
def test_clusters_share_one_unit_of_mass(by):
    fit = TRAIN.conformal.fit(
        FORMULA, method="jackknife_plus", model=Centroids(), cluster="site", by=by
    )
    hits, units = np.ones((len(NEW), 3)), np.ones(3)
    for _, site in TRAIN.groupby("site"):
        rest = TRAIN.drop(site.index)
        theirs = 1 - probabilities(rest, site)[range(len(site)), site["y"].map(LABELS.index)]
        for k, ours in enumerate(1 - probabilities(rest, NEW).T):
            if len(ranked := theirs[site["y"] == LABELS[k]] if by else theirs):
                hits[:, k] += (ranked >= ours[:, None]).mean(axis=1)
                units[k] += 1
    assert_close(p_table(fit, NEW), hits / units)


@pytest.mark.parametrize(
    "options", [{}, {"by": "y"}, {"by": "y", "cluster": "site"}, {"cluster": "site"}]
)
@pytest.mark.one_case_in(3)
def test_an_own_row_is_ranked_as_if_it_were_new(options):
    model = LogisticRegression().fit(sample(50, 5)[COLUMNS], sample(50, 5)["y"])
    options = options | {"method": pc.Split(prefit=True), "model": model}
    own = p_table(TRAIN.conformal.fit(FORMULA, **options))
    for i in range(0, 30, 8):
        others = TRAIN["site"] != TRAIN["site"][i] if "cluster" in options else TRAIN.index != i
        fit = TRAIN[others].conformal.fit(FORMULA, **options)
        assert_close(own[i], p_table(fit, TRAIN.loc[[i]])[0])


@pytest.mark.parametrize("by", [None, "y"])
def test_an_own_row_gets_jab_on_the_resamples_that_omit_it(by):
    own = p_table(TRAIN.conformal.fit(FORMULA, method=METHODS["jab"], model=Centroids(), by=by))
    for i in (0, 7, 19):
        drawn = [d - (d > i) for d in DRAWN if i not in d]
        fit = TRAIN.drop(i).conformal.fit(FORMULA, method=pc.JaB(drawn), model=Centroids(), by=by)
        assert_close(own[i], p_table(fit, TRAIN.loc[[i]])[0])


@pytest.mark.parametrize(("method", "by"), [("split", None), *((name, "y") for name in FIVE)])
def test_an_own_row_ignores_its_own_label(method, by):
    method = pc.JaB(15) if method == "jab" else pc.CVPlus(4) if method == "cv_plus" else method
    found = []
    for label in ("a", "c", "aa"):  # the last is in no other row
        train = TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index == 3, label))
        fit = train.conformal.fit(
            FORMULA, method=method, model=Centroids(), by=by, score="cumulative"
        )
        found.append(p_table(fit, train.loc[[3]], [*LABELS, "aa"]))
    assert_close(found[1], found[0])
    assert_close(found[2], found[0])


@pytest.mark.parametrize("method", FIVE)
def test_a_set_ignores_the_rows_beside_it(method):
    new = NEW.assign(g=["u", "w", "z", "w"])
    method = pc.JaB(15) if method == "jab" else method
    fit = TRAIN.conformal.fit("y ~ x1 + g", method=method, score="cumulative")
    with pytest.warns(pc.ConformalWarning, match="No training row has g"):
        together, alone = p_table(fit, new), p_table(fit, new.iloc[[3]].drop(columns="y"))
    assert_close(alone[0], together[3])


def test_full_conformal_cannot_tell_which_row_is_new():
    """Then the n + 1 rows' p-values are the ranks of one list of scores."""
    rows = sample(12, 3, shares=(0.5, 0.5)).assign(g=[*"uuuuvvvvvwwz"])
    model = BaggingClassifier(GaussianNB(), n_estimators=1, bootstrap=False, max_samples=9)
    options = {"method": "full", "model": model, "score": "cumulative"}
    with pytest.warns(pc.ConformalWarning, match="No training row has g"):
        fits = (rows.drop(i).conformal.fit("y ~ x1 + g", **options) for i in rows.index)
        p = np.array([fit.p_values(rows.loc[[i]]).item() for i, fit in enumerate(fits)])
    assert_close(p, (p[:, None] >= p).mean(axis=1))
    assert len(np.unique(p)) > 8


def test_a_forest_is_trained_once_and_its_trees_are_the_resamples():
    forest = RandomForestClassifier(20, min_samples_leaf=3)
    fit = TRAIN.conformal.fit(FORMULA, method="jab", model=forest)
    assert fit.predict(NEW).summary()["n_fits"].item() == 1
    forest, X = fit.estimator, pd.concat([TRAIN, NEW])[COLUMNS].to_numpy()
    trees = np.array([tree.predict_proba(X) for tree in forest.estimators_])
    hits = np.ones((len(NEW), 3))
    for i, y in enumerate(TRAIN["y"].map(LABELS.index)):
        p = trees[[i not in drawn for drawn in forest.estimators_samples_]].mean(axis=0)
        hits += p[i, y] <= p[30:] + 1e-11
    assert_close(p_table(fit, NEW), hits / 31)
    assert fit.predict(NEW)["pred"].tolist() == forest.predict(X[30:]).tolist()


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.25])
def test_split_sets_are_those_of_mapie(alpha):
    mapie = pytest.importorskip("mapie.classification")
    train, held, new = sample(100), sample(199, 1, 1000), sample(300, 2, 2000)
    model = LogisticRegression().fit(train[COLUMNS], train["y"])
    theirs = mapie.SplitConformalClassifier(model, 1 - alpha, prefit=True)
    sets = theirs.conformalize(held[COLUMNS], held["y"]).predict_set(new[COLUMNS])[1][..., 0]
    ours = held.conformal.split(FORMULA, model=model, prefit=True, alpha=alpha, new_data=new)
    assert [*map(set, ours["labels"])] == [set(model.classes_[row]) for row in sets]
