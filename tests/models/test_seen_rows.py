"""A fitted model is not calibrated on rows that it was trained on, and is on any others."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import pdconformal as pc
from pdconformal.models.libraries import library_of
from pdconformal.models.prefit.estimator import FittedEstimator
from tests.common import COLUMNS, FORMULA, sample

QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "iterations": 20}
LIGHT = {"verbose": -1, "n_jobs": 1, "n_estimators": 20}
FOREST = ensemble.RandomForestRegressor(15, random_state=0)
MODELS = [
    FOREST,
    ensemble.ExtraTreesRegressor(5, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=20),
    ensemble.HistGradientBoostingRegressor(max_iter=10),
    DecisionTreeRegressor(),
    make_pipeline(StandardScaler(), KNeighborsRegressor()),
    GridSearchCV(DecisionTreeRegressor(), {"max_depth": [4, 5]}, cv=2),
    LGBMRegressor(**LIGHT),
    XGBRegressor(n_estimators=10, n_jobs=1),
    CatBoostRegressor(**QUIET),
    ensemble.RandomForestClassifier(15, random_state=0),
    DecisionTreeClassifier(),
    KNeighborsClassifier(),
    LGBMClassifier(**LIGHT),
    XGBClassifier(n_estimators=10, n_jobs=1),
    CatBoostClassifier(**QUIET),
]


def rows_for(model, n, seed):
    frame = sample(n, seed)
    return frame.assign(y=np.digitize(frame.y, [2, 4])) if "Classifier" in repr(model) else frame


def fitted(model, frame):
    return clone(model).fit(frame[COLUMNS], frame.y)


def guarantee(model, frame, formula=FORMULA):
    return frame.conformal.split(formula, model=model, prefit=True).summary()["guarantee"].item()


def assert_refused(model, frame, formula=FORMULA):
    with pytest.raises(pc.ConformalError, match="these very rows.*leave out prefit"):
        guarantee(model, frame, formula)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_its_own_rows_are_refused_and_as_many_others_are_not(model):
    seen, others = rows_for(model, 200, 0), rows_for(model, 200, 1)
    model = fitted(model, seen)
    assert_refused(model, seen)
    assert guarantee(model, others) == 0.9


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("times", [1, 4, 50])
def test_a_model_with_more_rows_may_be_far_better_than_its_copies(times, noise):
    train, others = sample(100 * times), sample(100, 1)
    train, others = (f.assign(y=np.sin(3 * f.x1) + noise * f.y) for f in (train, others))
    assert guarantee(fitted(FOREST, train), others) == 0.9


def test_a_forest_that_no_copy_reproduces_is_refused_on_few_rows():
    frame = sample(30)
    model = fitted(ensemble.RandomForestRegressor(random_state=0), frame)
    assert_refused(model, frame[::-1])


def test_rows_that_are_only_partly_the_same_are_refused():
    frame = sample(2000)
    assert_refused(fitted(FOREST, frame), frame.sample(1000, random_state=0))
    assert_refused(fitted(FOREST, frame[:1600]), frame)


def test_the_model_is_found_behind_encoders_and_is_left_as_it_was():
    frame = sample(200).assign(g=lambda f: ["only", *f.g[1:]])
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough")
    model = make_pipeline(encoder, clone(FOREST)).fit(frame[["g", *COLUMNS]], frame.y)
    before = pickle.dumps(model)
    for given in model, FrozenEstimator(model):
        assert_refused(given, frame[::-1], f"{FORMULA} + g")
    assert pickle.dumps(model) == before


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
def test_a_booster_that_stopped_early_is_copied_with_the_rounds_that_it_kept():
    frame, others = sample(200), sample(100, 1)
    X, watched = frame[COLUMNS], [(others[COLUMNS], others.y)]
    xgb = XGBRegressor(early_stopping_rounds=2, n_jobs=1)
    assert_refused(xgb.fit(X, frame.y, eval_set=watched, verbose=False), frame)
    lgbm = LGBMRegressor(n_estimators=5000, verbose=-1, n_jobs=1)
    assert_refused(lgbm.fit(X, frame.y, eval_set=watched, callbacks=[early_stopping(2)]), frame)


class Rule(RegressorMixin, BaseEstimator):
    """It learns nothing."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return 2 * np.asarray(X)[:, 0]


class Sealed(Rule):
    def fit(self, X, y):
        raise RuntimeError("it was trained elsewhere")


def test_agreeing_with_a_copy_is_not_enough_and_no_copy_is_needed():
    train, others = (f.assign(y=f.x1 - f.x2) for f in (sample(50), sample(50, 1)))
    constant = fitted(DummyRegressor(strategy="constant", constant=0), train)
    for model in Rule(), Sealed(), constant, fitted(LinearRegression(), train):
        assert guarantee(model, others) == 0.9


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(2, max_samples=0.2),
        ensemble.GradientBoostingRegressor(n_estimators=2, subsample=0.5),
        KNeighborsRegressor(),
        LGBMRegressor(subsample=0.5, subsample_freq=1, **LIGHT),
        XGBRegressor(n_estimators=2, subsample=0.5, n_jobs=1),
        XGBClassifier(n_estimators=2, n_jobs=1),
        CatBoostRegressor(**QUIET),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_number_of_training_rows_is_read_from_the_model(model):
    frame = sample(1000)
    model = fitted(model, frame.assign(y=(frame.y > 5) * 1))
    assert library_of(model).training_size(model) == pytest.approx(1000, rel=0.15)


def test_a_study_refuses_it_and_a_saved_fit_still_opens(tmp_path, monkeypatch):
    frame, path = sample(200), tmp_path / "fit.conformal"
    model, method = fitted(FOREST, frame), pc.Split(prefit=True)
    with pytest.raises(pc.ConformalError, match="these very rows"):
        frame.conformal.compare(FORMULA, model=model, methods=[method])
    with monkeypatch.context() as patch:
        patch.setattr(FittedEstimator, "refuse_seen_rows", lambda self, rows: None)
        fit = frame.conformal.fit(FORMULA, model=model, method=method)
    fit.save(path)
    pd.testing.assert_frame_equal(pc.load(path, objects={"model": model}).scores(), fit.scores())
