"""Each kind of classifier gives the probabilities that it would give if fitted by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import pdconformal as pc
from tests.classes.common import COLUMNS, FORMULA, LABELS, p_table, sample
from tests.common import assert_close

ROWS = sample(120)
HELD = ROWS.index % 2 == 0
TRAIN, TEST = ROWS[~HELD], ROWS[HELD]


def own_probabilities(frame, formula=FORMULA, **options):
    """Of each held-out row's label."""
    return 1 - frame.conformal.fit(formula, method=pc.Split(HELD), **options).scores()["score"]


def of_labels(probabilities, y):
    return np.asarray(probabilities)[range(len(y)), np.unique(y, return_inverse=True)[1]]


@pytest.mark.parametrize(
    ("labels", "width", "weighted"), [(2, 2, True), (3, 2, False), (3, 60, True)]
)
def test_the_default_is_scikit_learns_on_standardised_columns(labels, width, weighted):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, width))).add_prefix("z")
    X["z0"] += ROWS["x1"]
    y, w = ROWS["y"].map(LABELS.index) % labels, ROWS["ratio"] ** weighted
    scaler = StandardScaler().fit(X[~HELD], sample_weight=w[~HELD])
    model = LogisticRegression(solver="newton-cg", tol=1e-12)
    model.fit(scaler.transform(X[~HELD]), y[~HELD], w[~HELD])
    expected = of_labels(model.predict_proba(scaler.transform(X[HELD])), y[HELD])
    found = own_probabilities(X.assign(y=y, w=w), "factor(y) ~ .", sample_weight="w")
    assert_close(found, expected, 1e-6)


def test_the_default_ignores_units_and_copes_with_separable_classes():
    rows = ROWS.assign(x1=ROWS["x1"] + 50 * (ROWS["y"] == "a"), same=3.3)
    raw = rows.assign(x1=rows["x1"] * 1e150, x2=rows["x2"] * 1e-6 + 1)
    assert_close(own_probabilities(raw, f"{FORMULA} + same"), own_probabilities(rows), 1e-7)


def test_coefficients_are_log_odds_against_the_first_label():
    fit = ROWS.conformal.fit(FORMULA, method="cv_plus")
    p, table = fit.estimator.predict_proba(ROWS[COLUMNS]), fit.coefficients()["estimate"]
    assert_close(
        sm.add_constant(ROWS[COLUMNS]) @ table["c"].to_numpy(), np.log(p[:, 2] / p[:, 0]), 1e-6
    )


def test_a_pipelines_coefficients_are_its_last_steps_by_label():
    backwards = ROWS.assign(y=pd.Categorical(ROWS["y"], LABELS[::-1]))
    model = make_pipeline(StandardScaler(), LogisticRegression())
    table = backwards.conformal.fit(FORMULA, method=pc.Split(HELD), model=model).coefficients()
    last = clone(model).fit(TRAIN[COLUMNS], TRAIN["y"])[-1]
    assert_close(table["estimate"]["a"], [last.intercept_[0], *last.coef_[0]], 1e-6)


@pytest.mark.filterwarnings("ignore:.*probability")
def test_coefficients_for_pairs_of_labels_are_not_taken_for_the_labels_own():
    fit = ROWS.conformal.fit(FORMULA, method="split", model=SVC(kernel="linear", probability=True))
    with pytest.raises(pc.ConformalError, match="coefficients"):
        fit.coefficients()


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight={"c": 5}),
        make_pipeline(StandardScaler(), GaussianNB()),
        RandomForestClassifier(5, random_state=1),
        HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5),
    ],
)
def test_estimators(model):
    by_hand = clone(model).fit(TRAIN[COLUMNS], TRAIN["y"])
    expected = of_labels(by_hand.predict_proba(TEST[COLUMNS]), TEST["y"])
    backwards = ROWS.assign(y=pd.Categorical(ROWS["y"], LABELS[::-1]))
    assert_close(own_probabilities(backwards, model=model), expected)
    fit = backwards[HELD].conformal.fit(FORMULA, method=pc.Split(prefit=True), model=by_hand)
    assert_close(1 - fit.scores()["score"], expected)


def test_xgboost_gets_numbers_though_a_fit_lacks_a_label():
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)
    rows = ROWS.assign(y=ROWS["y"].mask(ROWS.index == 0, "aa"))
    assert own_probabilities(rows, model=model).iloc[0] == 0
    assert_close(own_probabilities(rows, model=model)[1:], own_probabilities(ROWS, model=model)[1:])


@pytest.mark.parametrize("model", [sm.Logit, sm.Probit, sm.MNLogit])
def test_statsmodels(model):
    rows = ROWS if model is sm.MNLogit else ROWS.assign(y=ROWS["y"] == "a")
    X = sm.add_constant(rows[COLUMNS])
    result = model(rows["y"][~HELD], X[~HELD]).fit(disp=False)
    p = np.asarray(result.predict(X[HELD]))
    expected = of_labels(p if p.ndim == 2 else np.column_stack([1 - p, p]), rows["y"][HELD])
    fit = rows.conformal.fit(FORMULA, method=pc.Split(HELD), model=model)
    assert_close(1 - fit.scores()["score"], expected, 1e-5)
    assert_close(
        fit.coefficients().T[:4],
        [np.ravel(v, "F") for v in (result.params, result.bse, result.tvalues, result.pvalues)],
        1e-4,
    )
    fit = rows[HELD].conformal.fit(FORMULA, method=pc.Split(prefit=True), model=result)
    assert_close(1 - fit.scores()["score"], expected)


def test_bagged_members_that_lack_a_label_are_refits_on_their_resamples():
    rows = ROWS.head(40).assign(y=ROWS["y"].mask(ROWS.index < 2, "aa"))
    model, labels = LogisticRegression(tol=1e-10), ["aa", *LABELS]
    bag = rows.conformal.fit(FORMULA, method="jab", model=BaggingClassifier(model, 12))
    drawn = bag.estimator.estimators_samples_
    assert any(min(d) > 1 for d in drawn)
    refits = rows.conformal.fit(FORMULA, method=pc.JaB(drawn), model=model)
    assert_close(p_table(bag, ROWS.tail(5), labels), p_table(refits, ROWS.tail(5), labels))


def test_a_forest_that_balances_by_all_rows_is_really_refitted():
    forest = RandomForestClassifier(2, class_weight="balanced")
    with pytest.warns(pc.ConformalWarning, match="too few resamples"):
        result = ROWS.conformal.jab(FORMULA, model=forest, resamples=8)
    assert result.summary()["n_fits"].item() > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": SVC()}, "no predict_proba"),
        ({"model": sm.Logit}, "two classes.*MNLogit"),
        ({"model": GaussianNB}, "an instance"),
        ({"model": GaussianNB().fit([[0, 0], [1, 1]], [0, 1]), "prefit": True}, "knows the labels"),
    ],
)
def test_refused(options, message):
    with pytest.raises(pc.ConformalError, match=message):
        ROWS.conformal.split(FORMULA, **options)


def test_a_stack_is_judged_once_it_is_fitted():
    stack = StackingClassifier([("bayes", GaussianNB()), ("logit", LogisticRegression())])
    by_hand = clone(stack).fit(TRAIN[COLUMNS], TRAIN.y).predict_proba(TEST[COLUMNS])
    for model in stack, make_pipeline(stack):
        assert_close(own_probabilities(ROWS, model=model), of_labels(by_hand, TEST.y))


@pytest.mark.parametrize("labels", [["a", "b", "c"], [1.0, 2.0, 3.0]])
@pytest.mark.parametrize(
    "make",
    [
        lambda w: LGBMClassifier(n_estimators=5, class_weight=w, verbose=-1),
        lambda w: CatBoostClassifier(5, class_weights=w, verbose=0, allow_writing_files=False),
        lambda w: make_pipeline(StandardScaler(), LogisticRegression(class_weight=w)),
        lambda w: GridSearchCV(LogisticRegression(), {"class_weight": [w]}, cv=2),
    ],
    ids=["lightgbm", "catboost", "pipeline", "search"],
)
def test_a_weight_for_a_label_that_a_fit_lacks_is_left_out(make, labels):
    rare, second, third = labels
    rows = ROWS.assign(y=np.where(ROWS[COLUMNS[0]] > 0, second, third))
    rows.loc[0, "y"] = rare  # which is held out
    model = make({rare: 9, second: 4, third: 1})
    found = own_probabilities(rows, model=model)
    by_hand = make({0: 4, 1: 1}).fit(TRAIN[COLUMNS], (rows.y[~HELD] == third) * 1)
    expected = of_labels(by_hand.predict_proba(TEST[COLUMNS])[1:], rows.y[HELD][1:])
    assert_close(found, [0, *expected], 1e-6)
