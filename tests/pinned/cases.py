"""The table of pinned cases. Each is a name, and a documented public call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import pdconformal as pc

EXACT = 1e-7
ITERATIVE = 1e-4  # where a solver stops at a tolerance of its own


@dataclass(frozen=True)
class Case:
    call: Callable[[], object]  # gives a result, a frame, an array, or a dict of those
    tolerance: float
    grows_trees: bool  # so it is compared only under the scikit-learn that recorded it


CASES: dict[str, Case] = {}


def pin(name, call, *arguments, tolerance=EXACT, grows_trees=False, **keywords):
    assert name not in CASES, name
    CASES[name] = Case(partial(call, *arguments, **keywords), tolerance, grows_trees)


# The data


def rows(n, seed, start=0, wide=0):
    """Rows with skewed noise of uneven spread, and a column for each option."""
    rng = np.random.RandomState(seed)  # NumPy never changes this generator's stream
    x1, x2 = rng.normal(size=(2, n))
    group = np.resize(["a", "b", "c"], n)
    y = 3 + 2 * x1 - x2 + (group == "b") + np.exp(x1 / 3) * (rng.gamma(2, size=n) - 2)
    exposure = rng.uniform(1, 3, n)
    columns = {
        "x1": x1,
        "x2": x2,
        "g": group,
        "y": y,
        "positive": np.exp(y / 4),
        "count": rng.poisson(exposure * np.exp(0.5 + x1 / 2)),
        "label": np.array(["low", "mid", "high"])[np.digitize(y, [2, 4.5])],
        "exposure": exposure,
        "w": rng.uniform(0.5, 2, n),
        "ratio": np.exp(x2 / 3),
        "gappy": np.where(np.arange(n) % 7 == 3, np.nan, x2),
        "gappy_g": np.where(np.arange(n) % 11 == 5, None, group),
    }
    columns |= {f"z{j}": rng.normal(size=n) for j in range(wide)}
    return pd.DataFrame(columns, index=start + np.arange(n))


def in_clusters(frame, count):
    """The same rows, in clusters of uneven sizes."""
    position = np.arange(len(frame))
    return frame.assign(site=np.where(position < count, position, position**2 // 7) % count)


def wide_formula(columns):
    """A formula with so many columns, not counting the intercept."""
    return " + ".join(["y ~ x1", *(f"z{j}" for j in range(columns - 1))])


TRAIN, NEW = rows(60, 1), rows(8, 2, start=100_000)
SMALL = TRAIN.head(24)
CLUSTERED = in_clusters(rows(90, 3), 30)
RARE = TRAIN.assign(g=["once", "twice", "twice", *TRAIN["g"][3:]])
UNSEEN = NEW.assign(g=["a", "once", "twice", "never", "b", "c", "a", "b"])
FORMULA = "y ~ x1 + x2"
FIVE = ["split", "full", "jackknife_plus", "cv_plus", "jab"]
POISSON = pc.Statsmodels(sm.GLM, family=sm.families.Poisson())


class Smoother(RegressorMixin, BaseEstimator):
    """A kernel smoother. It is not linear and has no solver, and no library's version moves it."""

    def fit(self, X, y):
        self.X_, self.y_ = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
        return self

    def predict(self, X):
        distances = ((np.asarray(X, dtype=float)[:, None] - self.X_) ** 2).sum(axis=2)
        weights = 1 / (0.1 + distances) ** 2
        return weights @ self.y_ / weights.sum(axis=1)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


#: What the changelog gives for the default of release 0.2.
TEXTBOOK = {"score": "absolute", "clip": None, "empty": True}


def fit(formula=FORMULA, train=TRAIN, **options):
    return train.conformal.fit(formula, **TEXTBOOK | options)


def new_rows(formula=FORMULA, train=TRAIN, new=NEW, **options):
    return fit(formula, train, **options).predict(new)


def new_and_own(formula=FORMULA, train=TRAIN, new=NEW, **options):
    fitted = fit(formula, train, **options)
    return {"new": fitted.predict(new), "own": fitted.predict()}


def quick(method):
    """The method, with fewer fits than its default."""
    settings = {"cv_plus": pc.CVPlus(folds=4), "jab": pc.JaB(resamples=25)}
    return settings.get(method, method)


# Least squares under the five methods and "auto", with each option

OPTIONS = {
    "default": {},
    "alphas": {"alpha": [0.05, 0.3]},
    "too-few-rows": {"train": TRAIN.head(8)},
    "seed": {"random_state": 7},
    "signed": {"score": "signed", "alpha": 0.2},
    "upper": {"side": "upper"},
    "lower": {"side": "lower"},
    "by": {"by": "g", "alpha": 0.2},
    "by-new-group": {"by": "g", "alpha": 0.2, "new": UNSEEN},
    "shift": {"shift": "ratio"},
    "clip": {"formula": "positive ~ x1 + x2", "clip": (0, None)},
    "weights": {"sample_weight": "w"},
    "drop": {"formula": "y ~ x1 + gappy", "missing": "drop"},
    "impute": {"formula": "y ~ x1 + gappy + gappy_g", "missing": "impute"},
    "no-response": {"train": TRAIN.assign(y=TRAIN["y"].mask(TRAIN.index % 9 == 4))},
    "offset": {"formula": "y ~ x1 + offset(-x2)"},
    "log": {"formula": "log(positive) ~ x1 + x2"},
    "sqrt": {"formula": "sqrt(count) ~ x1"},
    "no-intercept": {"formula": "y ~ x1 + x2 - 1"},
    "interaction": {"formula": "y ~ x1 * g + poly(x2, 2)"},
    "collinear": {"formula": "y ~ x1 + x2 + I(x1 + x2)"},
    "wide": {"formula": wide_formula(30), "train": rows(24, 4, wide=30), "alpha": 0.2}
    | {"new": rows(8, 5, start=100_000, wide=30)},
    "knots": {"formula": "y ~ ns(x1, df=3) + bs(x2, df=4)"},
    "rare-levels": {"formula": "y ~ x1 + g", "train": RARE, "new": UNSEEN},
    "cluster": {"train": CLUSTERED, "cluster": "site"},
    "cluster-by": {"train": CLUSTERED, "cluster": "site", "by": "g", "alpha": 0.3},
    "cluster-knots": {"formula": "y ~ ns(x1, df=3)", "train": in_clusters(TRAIN, 11)}
    | {"cluster": "site", "alpha": 0.3},
    "scaled": {"score": "scaled", "train": SMALL, "alpha": 0.2, "tolerance": ITERATIVE},
    "quantile": {"score": "quantile", "train": SMALL, "alpha": 0.3, "tolerance": ITERATIVE},
}
NOT_FOR_FULL = {"cluster", "cluster-by", "cluster-knots", "scaled", "quantile"}

for option, settings in OPTIONS.items():
    for method in [*FIVE, "auto"]:
        if method == "full" and option in NOT_FOR_FULL:
            continue
        chosen = method if option == "default" else quick(method)
        pin(f"{method}/{option}", new_and_own, method=chosen, **settings)

METHODS = {
    "split/delta": {"method": pc.Split(delta=0.1), "alpha": 0.2},
    "split/delta-signed": {"method": pc.Split(delta=0.2), "alpha": 0.4, "score": "signed"},
    "split/share": {"method": pc.Split(calibration=0.3)},
    "split/mask": {"method": pc.Split(calibration=np.arange(60) % 2 == 0)},
    "split/own-scale-model": {"method": "split", "score": pc.Scaled(model=Smoother())},
    "cv_plus/two-folds": {"method": pc.CVPlus(folds=2)},
    "cv_plus/uneven-folds": {"method": pc.CVPlus(folds=7)},
    "cv_plus/fold-column": {"method": pc.CVPlus(folds="g")},
    "cv_plus/splitter": {"method": pc.CVPlus(folds=KFold(4, shuffle=True, random_state=0))},
    "jab/median": {"method": pc.JaB(25, "median")},
    "jab/pooled": {"method": pc.JaB(25, "pooled")},
    "full/grid-of-values": {"method": pc.Full(grid=[-3, 0, 3, 6, 9]), "model": Smoother()}
    | {"train": SMALL},
    "family/naive": {"method": "naive"},
    "family/classical": {"method": "classical"},
    "family/jackknife": {"method": "jackknife"},
    "family/jackknife_minmax": {"method": "jackknife_minmax"},
    "family/cross_conformal": {"method": "cross_conformal"},
    "family/nested": {"method": "nested", "alpha": 0.2},
    "family/aggregated": {"method": pc.Aggregated(resamples=10)},
}
for name, settings in METHODS.items():
    pin(name, new_and_own, **settings)


def training_rows_among_new(method):
    return fit(method=method).predict(pd.concat([TRAIN.iloc[10:20], NEW]))


for method in FIVE:
    pin(f"{method}/training-rows-among-new", training_rows_among_new, quick(method))


# The exact solvers

SOLVERS = {
    "ridge": Ridge(5),
    "scaled-ridge": scaled(Ridge(5)),
    "scaled-least-squares": scaled(LinearRegression()),
    "lasso": Lasso(0.2, tol=1e-12),
    "scaled-lasso": scaled(Lasso(0.2, tol=1e-12)),
    "positive-lasso": Lasso(0.2, positive=True, tol=1e-12),
    "elastic-net": ElasticNet(0.2, tol=1e-12),
    "kernel-ridge": KernelRidge(kernel="rbf", gamma=0.2),
    "scaled-kernel-ridge": scaled(KernelRidge(kernel="rbf", gamma=0.2)),
    "gaussian-process": GaussianProcessRegressor(RBF(2, "fixed"), alpha=0.5, normalize_y=True),
    "neighbours": KNeighborsRegressor(4),
    "scaled-neighbours": scaled(KNeighborsRegressor(4)),
}
for name, model in SOLVERS.items():
    train = SMALL if name == "scaled-kernel-ridge" else TRAIN  # its jackknife+ refits
    for method in ["full", "jackknife_plus"]:
        pin(f"solver/{name}/{method}", new_and_own, train=train, model=model, method=method)
    pin(f"solver/{name}/auto", new_rows, train=train, model=model)

for name in ["ridge", "scaled-lasso", "kernel-ridge", "neighbours"]:
    for option in ["signed", "by", "shift", "offset", "impute", "knots", "rare-levels"]:
        for method in ["full", "jackknife_plus"]:
            settings = OPTIONS[option] | {"model": SOLVERS[name], "method": method}
            pin(f"solver/{name}/{method}-{option}", new_and_own, **settings)

for method in ["split", "cv_plus", "jab"]:
    pin(f"solver/ridge/{method}", new_and_own, model=Ridge(5), method=quick(method))
for name in ["ridge", "lasso"]:
    pin(f"solver/{name}/wide", new_and_own, model=SOLVERS[name], method="full", **OPTIONS["wide"])
pin("solver/ridge/cluster", new_and_own, model=Ridge(5), **OPTIONS["cluster"])
pin(
    "solver/neighbours/by-distance",
    new_and_own,
    model=KNeighborsRegressor(4, weights="distance"),
    method="jackknife_plus",
)


# Models that are refitted

REFITTED = {
    "smoother": {"model": Smoother()},
    "poisson": {"formula": "count ~ x1 + offset(log(exposure))", "model": POISSON}
    | {"tolerance": ITERATIVE},
}
for name, settings in REFITTED.items():
    for method in [*FIVE, "auto"]:
        chosen = pc.Full(grid=6) if method == "full" else quick(method)
        pin(
            f"refit/{name}/{method}", new_and_own, train=SMALL, method=chosen, alpha=0.2, **settings
        )

for option in ["impute", "knots", "rare-levels", "log", "cluster", "scaled"]:
    settings = OPTIONS[option] | {"model": Smoother(), "method": quick("cv_plus")}
    pin(f"refit/smoother/cv_plus-{option}", new_and_own, **settings)
for option in ["impute", "knots", "rare-levels"]:
    settings = OPTIONS[option] | {"model": Smoother(), "method": pc.Full(grid=6)}
    pin(f"refit/smoother/full-{option}", new_rows, **settings)

pin("refit/pipeline", new_and_own, model=make_pipeline(Ridge(5)), method="split", sample_weight="w")
pin("refit/robust", new_and_own, model=sm.RLM, method="split", tolerance=ITERATIVE)
pin("refit/bagging", new_and_own, model=BaggingRegressor(Smoother(), 25), grows_trees=True)
# Sums of whole numbers are exact, so the rounding of one machine cannot choose between tied splits.
WHOLE = TRAIN.assign(y=(100 * TRAIN["y"]).round())
pin("refit/forest", new_and_own, train=WHOLE, model=RandomForestRegressor(25), grows_trees=True)


# Classes

CLASSES = "label ~ x1 + x2"
CLASS_OPTIONS = {
    "default": {},
    "cumulative": {"score": "cumulative"},
    "by-class": {"by": "label"},
}
for method in [*FIVE, "auto"]:
    for option, settings in CLASS_OPTIONS.items():
        settings = settings | {"train": TRAIN.head(36), "method": quick(method), "alpha": 0.2}
        pin(f"classes/{method}/{option}", new_and_own, CLASSES, **settings)

for option in ["by", "shift", "weights", "cluster", "alphas"]:
    pin(f"classes/cv_plus/{option}", new_and_own, CLASSES, method=pc.CVPlus(4), **OPTIONS[option])
pin("classes/split/delta", new_and_own, CLASSES, method=pc.Split(delta=0.1), alpha=0.2)
pin("classes/split/impute", new_and_own, "label ~ x1 + gappy", method="split", missing="impute")
pin("classes/cv_plus/bayes", new_and_own, CLASSES, method=pc.CVPlus(4), model=GaussianNB())
pin(
    "classes/cv_plus/rare-labels",
    new_and_own,
    CLASSES,
    TRAIN.assign(label=["once", "twice", "twice", *TRAIN["label"][3:]]),
    method=pc.CVPlus(4),
)


# The other questions that a fit answers

QUESTIONS = {
    "quantiles": lambda f, new: f.quantiles(new, [0.1, 0.5, 0.8]),
    "probability": lambda f, new: {
        "above": f.probability(new, above=2),
        "between": f.probability(new, above=1, below=4),
    },
    "p_values": lambda f, new: f.p_values(new),
    "sets": lambda f, new: f.sets(new, alpha=0.2),
}


def ask(question, **options):
    fitted = fit(**options)
    return {"new": QUESTIONS[question](fitted, NEW), "own": QUESTIONS[question](fitted, None)}


def scores(**options):
    return fit(**options).scores()


for method in FIVE:
    for question in QUESTIONS:
        pin(f"{question}/{method}", ask, question, method=quick(method))
    pin(f"scores/{method}", scores, method=quick(method))
    for question in ["p_values", "sets"]:
        settings = {"formula": CLASSES, "train": SMALL, "method": quick(method)}
        pin(f"classes/{method}/{question}", ask, question, tolerance=ITERATIVE, **settings)

for question in ["quantiles", "probability", "p_values"]:
    for option in ["by", "shift", "cluster", "log", "clip", "scaled"]:
        pin(f"{question}/cv_plus-{option}", ask, question, method=pc.CVPlus(4), **OPTIONS[option])

FAR = pd.DataFrame({"x1": np.linspace(-12, 12, 25), "x2": 0})
pin("sets/full-in-pieces", lambda: fit(train=TRAIN.head(10), method="full").sets(FAR, alpha=0.2))
pin("sets/cross_conformal", ask, "sets", method="cross_conformal", train=SMALL)
pin(
    "coefficients/least-squares",
    lambda: fit("y ~ x1 + g").coefficients()[["estimate", "std_error"]],
)


# Either side of each size at which the automatic choice changes


def choice(n, columns=2, clusters=None, group=None, **options):
    """The method that "auto" takes for so many rows, columns and clusters, or one small group."""
    train = rows(n, 6, wide=columns)
    if clusters:
        train, options["cluster"] = in_clusters(train, clusters), "site"
    if group:
        train, options["by"] = train.assign(small=np.arange(n) < group), "small"
    return fit(wide_formula(columns), train, **options).method.name


class Mean(RegressorMixin, BaseEstimator):
    """A model that is not known to be linear, and costs nothing to fit."""

    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


LINEAR = make_pipeline(LinearRegression())  # alone in a Pipeline, it is really refitted
CHOICES = {
    "least-squares/n": ("n", [2999, 3000], {}),
    "lasso/n": ("n", [2999, 3000], {"model": Lasso(0.2)}),
    "lasso/columns": ("columns", [100, 101], {"n": 400, "model": Lasso(0.2)}),
    "lasso/rows-for-each-column": ("n", [59, 60], {"columns": 20, "model": Lasso(0.2)}),
    "neighbours/n": ("n", [2999, 3000], {"model": KNeighborsRegressor(3)}),
    "neighbours/k": ("model", [KNeighborsRegressor(2), KNeighborsRegressor(3)], {"n": 60}),
    "linear/n": ("n", [500, 501], {"model": LINEAR}),
    "other/n": ("n", [2999, 3000], {"model": Mean()}),
    "other/shift": ("shift", [None, "ratio"], {"n": 60, "model": Mean()}),
    "other/group": ("group", [39, 40, 151, 152], {"n": 400, "model": Mean()}),
    "other/clusters": ("clusters", [60, 61, 151, 152], {"n": 400, "model": Mean()}),
    "other/clustered-rows": ("n", [2999, 3000], {"clusters": 40, "model": Mean()}),
    "linear/clusters": ("clusters", [500, 501], {"n": 600, "model": LINEAR}),
}


def choices(setting, values, others):
    return [choice(**{setting: value}, **others) for value in values]


for name, arguments in CHOICES.items():
    pin(f"choice/{name}", choices, *arguments)


# `fit` with nothing set

DEFAULT = {"score": "default", "clip": "default", "empty": None}
for name, formula in {
    "numbers": "y ~ x1 + x2 + g",
    "positive": "positive ~ x1 + x2",
    "counts": "count ~ x1 + offset(log(exposure))",
    "classes": "label ~ x1 + x2",
    "ordered": "ordered(label, levels=c('low', 'mid', 'high')) ~ x1 + x2",
}.items():
    pin(f"default/{name}", new_and_own, formula, rows(520, 7), tolerance=ITERATIVE, **DEFAULT)


# Either side of each size at which own rows are dealt into blocks


def own_rows(n, columns=2, clusters=None, **options):
    train = rows(n, 7, wide=columns)
    if clusters:
        train, options["cluster"] = in_clusters(train, clusters), "site"
    fitted = fit(wide_formula(columns), train, method="jackknife_plus", **options)
    return fitted.predict(train.head(20))


OWN_ROWS = {
    "lasso/n": ("n", [1000, 1001], {"model": SOLVERS["lasso"]}),
    "lasso/cells": ("n", [250, 251], {"columns": 40, "model": SOLVERS["lasso"]}),
    "lasso/rows-for-each-column": ("n", [39, 40], {"columns": 20, "model": SOLVERS["lasso"]}),
    "scaled-ridge/n": ("n", [1000, 1001], {"model": SOLVERS["scaled-ridge"]}),
    "neighbours/n": ("n", [3000, 3001], {"model": SOLVERS["neighbours"]}),
    "scaled-neighbours/n": ("n", [1000, 1001], {"model": SOLVERS["scaled-neighbours"]}),
    "smoother/clusters": ("clusters", [12, 13], {"n": 60, "model": Smoother(), "alpha": 0.2}),
    "least-squares/clusters": ("clusters", [100, 101], {"n": 3200, "columns": 54}),
}
for name, (setting, values, others) in OWN_ROWS.items():
    for value in values:
        pin(f"own-rows/{name}={value}", own_rows, **{setting: value}, **others)
for method in FIVE:
    pin(f"{method}/many-rows", new_and_own, train=rows(1500, 8), method=quick(method))


# Studies and forecasts

equipment = pc.datasets.load("equipment")
TURNOVER = "turnover ~ lag(turnover, 1:2)"

STUDIES = {
    "default": {},
    "lasso": {"model": SOLVERS["lasso"]},
    "smoother": {"model": Smoother()},
    "upper": {"side": "upper", "methods": "split"},
    "test": {"test": NEW, "methods": "jackknife_plus"},
}
for name, settings in STUDIES.items():
    pin(f"study/{name}", TRAIN.conformal.compare, FORMULA, repeats=2, **settings)
pin("study/cluster", CLUSTERED.conformal.compare, FORMULA, repeats=2, cluster="site")
pin("study/classes", TRAIN.conformal.compare, CLASSES, repeats=2)

FORECASTS = {
    "default": {},
    "alphas": {"alpha": [0.1, 0.3]},
    "upper": {"side": "upper"},
    "window": {"window": 40},
    "refit": {"start": 50, "refit": 12},
    "clip": {"clip": (0, 125)},
    "smoother": {"model": Smoother()},
    "trend": {"formula": "sqrt(turnover) ~ trend() + season()"},
    "changes": {"formula": "turnover ~ offset(lag(turnover, 12))"},
    "knots": {"formula": "turnover ~ ns(lag(turnover, 12), 3)", "refit": 24},
}
for name, settings in FORECASTS.items():
    settings = {"formula": TURNOVER, "time": "month", "horizon": 3} | settings
    pin(f"forecast/{name}", equipment.conformal.forecast, **settings)


# The examples of the README and the manual, copied so that they outlive a rewrite of either

penguins, cars, engel = map(pc.datasets.load, ["penguins", "mpg", "engel"])
visits, countries = map(pc.datasets.load, ["visits", "gapminder"])
MASS = "body_mass_g ~ flipper_length_mm + species"
VISITS = "visits ~ diseases + coinsurance + health"
ORIGIN = "origin ~ weight + displacement + mpg"
FUEL = "mpg ~ weight + horsepower + origin"
LIFE = "life_expectancy ~ log(gdp_per_capita)"


def example(**settings):
    """Pin a function of no arguments under its own name."""

    def register(call):
        pin("manual/" + call.__name__.replace("_", "-"), call, **settings)

    return register


def coverage(result, by):
    return result.coverage(by=by)[["n", "coverage"]]


@example()
def penguins_by_jackknife_plus():
    r = penguins.conformal.jackknife_plus(MASS, alpha=0.1)
    biscoe = r[r["island"] == "Biscoe"].conformal.coverage("body_mass_g", alpha=0.1, by="sex")
    return {
        "": r,
        "alphas": r.predict(alpha=[0.05, 0.2]),
        "by sex": r.coverage(by="sex")[["n", "coverage", "ci_lower", "ci_upper"]],
        "biscoe": biscoe[["n", "coverage"]],
    }


@example(tolerance=ITERATIVE)
def cars_scaled_with_knots():
    r = cars.conformal.cv_plus("log(mpg) ~ ns(weight, df=3) + origin", score="scaled")
    return {"": r, "by origin": coverage(r, "origin")}


FOREST_CAR = {"weight": 3000, "year": 1980}


@example(grows_trees=True)
def cars_forest():
    fitted = cars.conformal.fit("mpg ~ weight + year", model=RandomForestRegressor())
    chance = fitted.probability(FOREST_CAR, above=25)
    return {"": fitted.predict(FOREST_CAR, alpha=[0.05, 0.1]), "probability": chance}


pin("manual/cars-compare", cars.conformal.compare, "mpg ~ weight + year", repeats=5)
pin(
    "manual/penguins-impute",
    lambda: penguins.conformal.fit("body_mass_g ~ .", missing="impute").predict(),
)
pin(
    "manual/penguins-species",
    penguins.conformal.cv_plus,
    "species ~ bill_length_mm + flipper_length_mm",
)
pin("manual/countries-clusters", countries.conformal.jackknife_plus, LIFE, cluster="country")
pin(
    "manual/forecast-turnover",
    equipment.conformal.forecast,
    "turnover ~ lag(turnover, 1:3) + season()",
    time="month",
    horizon=6,
)


@example()
def engel_automatic():
    return engel.conformal.fit("foodexp ~ income").predict({"income": [500, 1000, 2000]}, alpha=0.1)


@example(tolerance=ITERATIVE)
def engel_plain_and_scaled():
    plain = engel.conformal.cv_plus("foodexp ~ income")
    adaptive = engel.conformal.cv_plus("foodexp ~ income", score="scaled")
    return {"plain": plain, "scaled": adaptive, "by income": coverage(adaptive, "income")}


@example()
def engel_looking_inside():
    fitted = engel.conformal.fit("foodexp ~ income", method="jackknife_plus")
    new = {"income": 1000, "foodexp": [600, 900]}
    return {
        "scores": fitted.scores(),
        "p_values": fitted.p_values(new),
        "sets": fitted.sets(new, alpha=0.1),
        "stability": fitted.stability(),
    }


BUDGETS = {"income": [500, 1000, 2000], "budget": [400, 600, 1200]}


@example(tolerance=ITERATIVE)
def engel_probability():
    fitted = engel.conformal.fit("foodexp ~ income", method="jackknife_plus", score="scaled")
    return {
        "above": fitted.probability(BUDGETS, above=600),
        "between": fitted.probability(BUDGETS, above=500, below=700),
        "budget": fitted.probability(BUDGETS, above="budget"),
        "quantiles": fitted.quantiles(BUDGETS, [0.1, 0.5, 0.9]),
        "one side": fitted.predict(BUDGETS, side="upper"),
    }


@example(tolerance=ITERATIVE)
def engel_crps():
    both = ["absolute", "scaled"]
    return engel.conformal.compare("foodexp ~ income", methods="cv_plus", score=both, repeats=5)


@example()
def engel_explained():
    r = engel.head(10).conformal.jackknife_plus(
        "foodexp ~ income", alpha=0.2, new_data={"income": 800}
    )
    return {"": r, "candidates": r.explain(0).table[["lower", "upper"]]}


pin(
    "manual/cars-lasso",
    cars.conformal.full,
    "mpg ~ weight + displacement + origin",
    model=scaled(Lasso(0.1)),
    tolerance=ITERATIVE,
)
pin("manual/visits-least-squares", visits.conformal.split, VISITS)
pin("manual/visits-poisson", visits.conformal.split, VISITS, model=POISSON, tolerance=ITERATIVE)
pin(
    "manual/visits-boosting",
    visits.conformal.split,
    VISITS,
    model=HistGradientBoostingRegressor(max_iter=20),
    grows_trees=True,
)


@example()
def visits_column_transformer():
    # The manual's model is 25 neighbours, whose ties scikit-learn breaks differently by machine.
    columns = make_column_transformer(
        (StandardScaler(), ["diseases", "coinsurance"]),
        (OneHotEncoder(handle_unknown="ignore"), ["health"]),
    )
    return visits.conformal.split(VISITS, model=make_pipeline(columns, Smoother()))


@example(tolerance=ITERATIVE)
def visits_coefficients():
    fitted = visits.conformal.fit(VISITS, model=POISSON, method="cv_plus")
    return {"": fitted.coefficients()[["estimate", "std_error"]], "aic": fitted.estimator.aic}


@example()
def visits_already_fitted():
    fitted = smf.ols(VISITS, visits.iloc[:600]).fit()
    held_out = visits.iloc[600:].assign(p=fitted.predict)
    new = {"p": [2.0, 5.0]}
    return {
        "prefit": visits.iloc[600:].conformal.split(VISITS, model=fitted, prefit=True),
        "calibrate": held_out.conformal.calibrate("visits", pred="p", new_data=new, clip=(0, None)),
    }


pin(
    "manual/countries-mixed-model",
    countries.conformal.split,
    LIFE,
    model=sm.MixedLM,
    cluster="country",
    tolerance=ITERATIVE,
)


@example()
def countries_that_are_new():
    is_new = countries["country"] >= "S"
    call = partial(countries[~is_new].conformal.jackknife_plus, new_data=countries[is_new])
    formula = f"{LIFE} + year"
    return {"by row": call(formula), "by country": call(formula, cluster="country")}


@example()
def cars_origin():
    r = cars.conformal.cv_plus(ORIGIN)
    sets = r.fit.sets({"weight": 2200, "displacement": 100, "mpg": 30})
    return {"": r, "by origin": coverage(r, "origin"), "sets": sets}


pin("manual/cars-origin-by-class", cars.conformal.cv_plus, ORIGIN, by="origin")
pin(
    "manual/cars-origin-forest",
    cars.conformal.jab,
    ORIGIN,
    model=RandomForestClassifier(50),
    score="cumulative",
    grows_trees=True,
)
pin(
    "manual/study-methods",
    cars.conformal.compare,
    FUEL,
    methods=["split", pc.CVPlus(5), pc.CVPlus(10)],
)
pin(
    "manual/study-models",
    cars.conformal.compare,
    FUEL,
    model={"plain": None, "ridge": Ridge(10)},
    score=["absolute", "scaled"],
    repeats=5,
    tolerance=ITERATIVE,
)
pin("manual/study-folds", cars.conformal.choose_folds, FUEL, folds=[2, 5, 10, "n"], repeats=5)


@example()
def study_later_cars():
    return cars.query("year <= 1976").conformal.compare(FUEL, test=cars.query("year > 1976"))


@example()
def study_formulas():
    formulas = {
        "small": "mpg ~ weight",
        "big": "mpg ~ weight + horsepower + year + origin",
        "logged": "log(mpg) ~ log(weight) + horsepower + year + origin",
    }
    models = {"ols": None, "ridge": Ridge(10)}
    study = cars.conformal.compare(formulas, model=models, methods="cv_plus")
    return {"": study, "summary": study.summary()[["difference", "difference_se"]]}


@example()
def study_simulated():
    def make_data(rows, rng):
        x = rng.normal(size=rows)
        return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=rows)})

    settings = {"n": [20, 100], "methods": ["split", "full"], "alpha": [0.1, 0.2], "repeats": 20}
    return pc.simulate(make_data, "y ~ x", **settings)


@example()
def forecast_logged():
    formula = "log(turnover) ~ lag(log(turnover), c(1, 2, 3, 12, 13)) + season()"
    f = equipment.conformal.forecast(formula, time="month", horizon=12, alpha=0.1)
    return {"": f, "by horizon": coverage(f, "horizon")}


@example()
def forecast_stores():
    rng = np.random.default_rng(0)
    weeks = pd.date_range("2023-01-02", periods=104, freq="W-MON")
    data = pd.DataFrame({"week": weeks.repeat(2), "store": ["north", "south"] * 104})
    data["promo"] = rng.random(208) < 0.2
    data["sales"] = 100 + 30 * data["promo"] + rng.normal(0, 8, 208)
    past, plans = data[:200], data[200:].drop(columns="sales")
    formula = "sales ~ lag(sales, 1) + promo + store"
    return past.conformal.forecast(formula, time="week", series="store", horizon=4, new_data=plans)


pin(
    "manual/penguins-formula",
    penguins.conformal.jackknife_plus,
    "log(body_mass_g) ~ ns(flipper_length_mm, df=3) + species * sex",
)
pin("manual/cars-centred", cars.conformal.split, "mpg ~ center(weight)")


@example()
def cars_own_function():
    def beyond(x):
        return np.maximum(x - 3000, 0)

    return cars.conformal.fit("mpg ~ weight + beyond(weight)").predict({"weight": [2500, 4000]})


@example()
def cars_to_save():
    fitted = cars.conformal.fit("log(mpg) ~ weight + origin", method="cv_plus")
    return fitted.predict({"weight": 3000, "origin": "Japan"})


@example()
def estimators():
    complete = cars.dropna()
    X, y = complete[["weight", "horsepower", "origin"]], complete["mpg"]
    X_train, X_test, y_train, _ = train_test_split(X, y, random_state=0)
    ridge = pc.ConformalRegressor(Ridge(), method="cv_plus").fit(X_train, y_train)
    steps = make_pipeline(StandardScaler(), SelectKBest(f_regression, k=3), Ridge())
    inside = pc.ConformalRegressor(steps, method="cv_plus").fit(X_train, y_train)
    in_tons = FunctionTransformer(lambda X: X.assign(weight=X["weight"] / 2000))
    pipe = make_pipeline(in_tons, pc.ConformalRegressor()).fit(X_train, y_train)
    search = GridSearchCV(pc.ConformalRegressor(Ridge()), {"model__alpha": [0.1, 10]}, cv=3)
    features = ["weight", "horsepower"]
    classifier = pc.ConformalClassifier(method="cv_plus").fit(X_train[features], X_train["origin"])
    return {
        "pred": ridge.predict(X_test),
        "ridge": ridge.predict_interval(X_test, alpha=0.2),
        "inside": inside.predict_interval(X_test),
        "pipeline": pipe[-1].predict_interval(pipe[:-1].transform(X_test)),
        "search": search.fit(X_train, y_train).best_estimator_.predict_interval(X_test),
        "sets": classifier.predict_set(X_test[features]),
    }
