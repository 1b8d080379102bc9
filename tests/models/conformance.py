"""Every model of each library, against the same model fitted by hand.

A case is equal, or is refused where a fit by hand fails too or an offset has no one meaning.
`python -m tests.models.conformance [TEXT]` runs all the cases, or those with TEXT in their name.
"""

import contextlib
import io
import itertools
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators
from statsmodels.base.model import Model
from statsmodels.othermod.betareg import BetaModel
from xgboost import XGBRegressor

import pdconformal as pc

N, CALIBRATING, NEW = 60, 20, 6
SITUATIONS = ("categories", "gaps", "weights", "offset", "reversed")
WRAPPERS = ("bare", "Pipeline", "GridSearchCV", "TransformedTargetRegressor")


def _data():
    rng, n = np.random.default_rng(0), N + CALIBRATING + NEW
    x, z, w, t = rng.uniform(0, 1, n), rng.uniform(0, 1, n), *rng.uniform(0.5, 2, (2, n))
    x[N:], z[N:] = 0.2 + 0.6 * x[N:], 0.2 + 0.6 * z[N:]
    g, s = np.resize(["a", "b", "c"], n), rng.integers(6, size=n)
    mean = t * np.exp(1 + x - z / 2 + (g == "b") / 2 + s / 8) * rng.gamma(4, 1 / 4, n)
    k = rng.poisson(mean) * (rng.uniform(size=n) > 0.2)
    columns = {"x": x, "z": z, "g": g, "w": w, "t": t, "s": s}
    return pd.DataFrame(columns).assign(y=mean, k=k, positive=k + 1, share=mean / (5 + mean))


DATA = _data()
CHEAP = {"random_state": 0, "n_estimators": 3, "n_jobs": 1, "max_subpopulation": 20}
CHEAP |= {"hidden_layer_sizes": 3, "max_trials": 10, "min_samples_leaf": 3}
SLOW = ("HistGradientBoostingRegressor", "MLPRegressor")
#: The variance power of each loss with a log link.
POWERS = {"PoissonRegressor": 1, "GammaRegressor": 2}


def _estimators():
    members = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=2, random_state=0))]
    needed = {"Stacking": members, "Voting": members, "MultiOutput": Ridge(), "Chain": Ridge()}
    found = {}
    for name, kind in all_estimators("regressor"):
        with warnings.catch_warnings(action="ignore"):
            model = kind(*(value for key, value in needed.items() if key in name))
        settings = CHEAP | {"max_iter": 5} if name in SLOW else dict(CHEAP)
        settings |= {"cv": 2} if name.endswith("CV") or "Stacking" in name else {}
        settings |= {"alphas": [0.01, 0.1]} if name.endswith("CV") else {}
        settings |= {"n_components": 1} if name.startswith(("PLS", "CCA")) else {}
        known = model.get_params(deep=False)
        found[name] = model.set_params(**{k: v for k, v in settings.items() if k in known})
    small = {"n_estimators": 3, "random_state": 0}
    for power, xgb, lgb, cat in [
        (None, "reg:squarederror", "regression", "RMSE"),
        (1, "count:poisson", "poisson", "Poisson"),
        (1.5, "reg:tweedie", "tweedie", "Tweedie:variance_power=1.5"),
    ]:
        boosters = {
            f"XGBoost {xgb}": XGBRegressor(objective=xgb, n_jobs=1, **small),
            f"LightGBM {lgb}": LGBMRegressor(
                objective=lgb, n_jobs=1, min_child_samples=3, verbose=-1, **small
            ),
            f"CatBoost {cat}": CatBoostRegressor(
                loss_function=cat, thread_count=1, depth=2, allow_writing_files=False, **small
            ),
        }
        found |= boosters
        POWERS.update(dict.fromkeys(boosters, power))
    return found


ESTIMATORS = _estimators()
GROUPED, POISSON = {"groups": "s"}, {"family": sm.families.Poisson()}
#: The response and settings of each statsmodels class that has one response to predict.
REGRESSIONS = {
    **dict.fromkeys(["OLS", "WLS", "GLS", "RLM", "QuantReg"], ("y", {})),
    "GLM": ("k", POISSON),
    "GEE": ("k", POISSON | GROUPED),
    "MixedLM": ("y", GROUPED),
    "BetaModel": ("share", {}),
}
CLASSES = {
    name: kind
    for name, kind in {**vars(sm), "BetaModel": BetaModel}.items()
    if isinstance(kind, type) and issubclass(kind, Model)
}
for _name, _kind in CLASSES.items():
    if issubclass(_kind, sm.Poisson.__base__):
        REGRESSIONS[_name] = ("positive" if "Truncated" in _name else "k", {})


class Case(NamedTuple):
    model: str
    wrapper: str  # or "statsmodels"
    situations: tuple[str, ...]
    prefit: bool = False

    def __str__(self):
        return "-".join([self.model, self.wrapper, *self.situations, *["prefit"] * self.prefit])


def all_cases():
    crossed = [
        tuple(itertools.compress(SITUATIONS, chosen))
        for chosen in itertools.product([0, 1], repeat=len(SITUATIONS))
    ]
    models = [*itertools.product(ESTIMATORS, WRAPPERS), *((k, "statsmodels") for k in CLASSES)]
    fitted = [("reversed",), ("categories", "gaps", "reversed")]
    return [
        Case(model, wrapper, situations, prefit)
        for model, wrapper in models
        for prefit in (False, True)
        for situations in (fitted if prefit else crossed)
    ]


def wrapped(case):
    model = clone(ESTIMATORS[case.model])
    if case.wrapper == "Pipeline":
        return Pipeline([("scale", StandardScaler()), ("last", model)])
    if case.wrapper == "GridSearchCV":
        key, value = next(iter(model.get_params(deep=False).items()))
        return GridSearchCV(model, {key: [value]}, cv=2, error_score="raise")
    if case.wrapper == "TransformedTargetRegressor":
        return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    return model


def estimator_by_hand(case, X, rows):
    """The fitted model, and its function from a design and the same rows to predictions."""
    y, weight, has = rows.y, None, case.situations.__contains__
    power = POWERS.get(case.model)
    if has("offset") and "TransformedTargetRegressor" in (case.model, case.wrapper):
        raise ValueError("an offset could act before the transform or after it")
    if has("offset") and power is None:
        y = y - np.log(rows.t)
    elif has("offset"):
        y, weight = y / rows.t, None if power == 2 else rows.t ** (2 - power)
    if has("weights"):
        weight = rows.w * (1 if weight is None else weight)
    keyword = "last__sample_weight" if case.wrapper == "Pipeline" else "sample_weight"
    model = wrapped(case).fit(X, y, **({} if weight is None else {keyword: weight.to_numpy()}))

    def predict(X, rows):
        values = np.reshape(model.predict(X), len(X))
        if not has("offset"):
            return values
        return values + np.log(rows.t) if power is None else values * rows.t

    return model, predict


def statsmodels_by_hand(case, X, rows):
    response, settings = REGRESSIONS[case.model]  # the other classes are not regressions
    y, X, has = rows[response], sm.add_constant(X), case.situations.__contains__
    settings = {key: rows[value] if key == "groups" else value for key, value in settings.items()}
    kind, additive = CLASSES[case.model], response == "y"
    if X.isna().any(axis=None):
        raise ValueError("statsmodels takes no gaps")
    if has("offset") and additive:
        y = y - np.log(rows.t)
    elif has("offset") and case.model != "BetaModel":
        settings["offset"] = np.log(rows.t)
    elif has("offset"):
        raise ValueError("it has no offset")
    if has("weights") and case.model == "QuantReg":
        X, y = X.mul(rows.w / rows.w.mean(), axis=0), y * rows.w / rows.w.mean()
    elif has("weights"):
        kind = sm.WLS if case.model in ("OLS", "GLS") else kind
        keyword = {sm.WLS: "weights", sm.GEE: "weights", sm.GLM: "var_weights"}[kind]
        settings[keyword] = rows.w.to_numpy()
    result = kind(y, X, **settings).fit()

    def predict(X, rows):
        given = {"offset": np.log(rows.t)} if "offset" in settings else {}
        given |= {"exog_infl": np.ones((len(X), 1))} if "Inflated" in case.model else {}
        values = result.predict(sm.add_constant(X, has_constant="add"), **given)
        return values + np.log(rows.t) if has("offset") and additive else values

    return result, predict


def by_hand(case, frame, terms):
    """The fitted model and its predictions. Rows with gaps are dropped only if they must be."""
    X = pd.get_dummies(frame[terms], drop_first=True, dtype=float)
    X = X[[column for term in terms for column in X if column.startswith(term)]]
    fit = statsmodels_by_hand if case.wrapper == "statsmodels" else estimator_by_hand

    def using(kept):
        train, rest = kept & (frame.index < N), kept & (frame.index >= N)
        model, predict = fit(case, X[train], frame[train])
        values = pd.Series(np.asarray(predict(X[rest], frame[rest]), float), frame.index[rest])
        if not np.isfinite(values).all():
            raise ValueError("it predicts NaN")
        return model, values.reindex(frame.index[-NEW:])

    try:
        return using(np.ones(len(frame), bool))
    except Exception:
        if "gaps" not in case.situations:
            raise
        return using(X.notna().all(axis=1).to_numpy())


def outcome(case):
    """ "equal" or "refused". Any other outcome is an error."""
    has, frame = case.situations.__contains__, DATA.copy()
    terms = ["x"] if case.model == "IsotonicRegression" else ["x", "z"]
    terms = ["g", *terms] if has("categories") else terms
    if has("gaps"):
        frame.loc[[3, 17, 40, N + 2, len(frame) - 1], "x"] = np.nan
    order = terms[::-1] if has("reversed") else terms
    response, settings = REGRESSIONS.get(case.model, ("y", {}))
    formula = f"{response} ~ {' + '.join(order)}" + " + offset(log(t))" * has("offset")
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            model, expected = by_hand(case, frame, terms if case.prefit else order)
        except Exception:
            if case.prefit:
                return "not fitted"
            expected = None
        try:
            if case.prefit:
                rows, options = frame[N:-NEW], {"prefit": True}
            else:
                rows, is_class = frame[:-NEW], case.wrapper == "statsmodels"
                model = (
                    pc.Statsmodels(CLASSES[case.model], **settings) if is_class else wrapped(case)
                )
                options = {"calibration": rows.index >= N}
                options |= {"sample_weight": "w"} if has("weights") else {}
            found = rows.conformal.split(formula, model=model, new_data=frame[-NEW:], **options)
        except pc.ConformalError as error:
            assert expected is None, f"refused, but works by hand: {error}"
            return "refused"
    assert expected is not None, "it gave numbers, but fails by hand"
    np.testing.assert_allclose(found["pred"], expected, rtol=1e-5, atol=1e-6)
    return "equal"


if __name__ == "__main__":
    counts = Counter()
    for case in all_cases():
        if all(text in str(case) for text in sys.argv[1:]):
            try:
                counts[outcome(case)] += 1
            except Exception as error:
                counts["wrong"] += 1
                print(case, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(dict(counts))
    sys.exit(counts["wrong"] > 0)
