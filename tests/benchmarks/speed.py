"""Speed and memory against a peer in the same run: python -m tests.benchmarks.speed [WORD ...]

Each side of each row runs in a fresh process, so that its peak memory is its own. A time is the
best of several whole calls, after one on a few rows has loaded the libraries. Words select rows.
"""

import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

import pdconformal as pc


def data(n, m, p=10, kind="normal"):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(n + m, p)) if kind == "skewed" else rng.normal(size=(n + m, p))
    frame = pd.DataFrame(X).add_prefix("x")
    terms = list(frame.columns)
    frame["y"] = X.sum(axis=1) + rng.normal(size=n + m)
    frame["g"] = rng.integers(4, size=n + m)
    if kind == "counts":
        frame["y"] = rng.poisson(np.exp(X.sum(axis=1) / 5))
    if kind == "skewed":
        shares = 1 / np.arange(1, 51)
        frame["f"] = pd.Categorical(rng.choice(50, n + m, p=shares / shares.sum()))
        terms.append("f")
    if kind == "spline":
        terms[0] = "bs(x0, df=5)"
    if kind == "splines":
        terms = [f"ns({term}, df=4)" for term in terms[:6]]
    if kind == "gaps":
        frame[terms] = frame[terms].mask(rng.random(X.shape) < 0.1)
    return frame.iloc[:n], frame.iloc[n:].drop(columns="y"), "y ~ " + " + ".join(terms)


def levels(n, m, count, skewed):
    rng = np.random.default_rng(0)
    count = min(count, n // 4)  # for the first call, on a few rows
    shares = 1 / np.arange(1, count + 1) if skewed else np.ones(count)
    g, x = rng.choice(count, n + m, p=shares / shares.sum()), rng.normal(size=n + m)
    frame = pd.DataFrame({"x": x, "g": pd.Categorical(g), "y": x + np.sin(g)})
    frame["y"] += rng.normal(size=n + m)
    return frame.iloc[:n], frame.iloc[n:].drop(columns="y"), "y ~ x + g"


def matrices(train, test, formula):
    import formulaic

    right = formula.partition("~")[2]
    X = formulaic.model_matrix(right, pd.concat([train, test])).to_numpy()[:, 1:].copy()
    return X[: len(train)], train["y"].to_numpy(), X[len(train) :]


def model_for(name):
    import statsmodels.api as sm
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
    from sklearn.linear_model import Ridge

    return {
        "ridge": Ridge(),
        "GLM": pc.Statsmodels(sm.GLM, family=sm.families.Poisson()),
        "boosting": GradientBoostingRegressor(n_estimators=30),
        "slow": GradientBoostingRegressor(n_estimators=200),
        "forest": RandomForestRegressor(200),
    }[name]


def ours(method, model=None, own=False, **options):
    def prepare(train, test, formula):
        call = getattr(train.conformal, method)
        chosen, new = model and model_for(model), None if own else test
        return lambda: call(formula, new_data=new, model=chosen, progress=False, **options)

    return prepare


def with_formula(prepare, change):
    return lambda train, test, formula: prepare(train, test, change(formula))


def fixed_knots(formula):
    return formula.replace("df=4", "knots=c(-0.67, 0, 0.67), Boundary.knots=c(-3, 3)")


def on_a_quarter(prepare):
    return lambda train, test, formula: prepare(train.head(len(train) // 4), test, formula)


def mapie(folds=None):
    def prepare(train, test, formula):
        from mapie import regression
        from sklearn.linear_model import LinearRegression

        X, y, new = matrices(train, test, formula)

        def run():
            if folds is None:
                peer = regression.JackknifeAfterBootstrapRegressor(
                    LinearRegression(), resampling=200
                )
            else:
                peer = regression.CrossConformalRegressor(LinearRegression(), cv=folds)
            return peer.fit_conformalize(X, y).predict_interval(new)

        return run

    return prepare


def classical(train, test, formula):
    import statsmodels.formula.api as smf

    return lambda: smf.ols(formula, train).fit().get_prediction(test).conf_int(obs=True, alpha=0.1)


def bare(model, folds):
    """The same fits and predictions on ready arrays, and nothing else."""

    def prepare(train, test, formula):
        import statsmodels.api as sm
        from sklearn.base import clone

        (X, y, new), estimator = matrices(train, test, formula), model_for(model)
        if model == "GLM":
            X, new = sm.add_constant(X), sm.add_constant(new)
        count = len(y) if folds is None else folds
        fold = np.random.default_rng(0).permutation(len(y)) % max(count, 1)

        def run():
            for k in range(-1, count):
                if model == "GLM":
                    fit = sm.GLM(y[fold != k], X[fold != k], family=sm.families.Poisson()).fit()
                else:
                    fit = clone(estimator).fit(X[fold != k], y[fold != k])
                fit.predict(new)
                if k >= 0:
                    fit.predict(X[fold == k])

        return run

    return prepare


def penguins(n, m):
    frame = pc.datasets.load("penguins")
    return frame, frame.dropna(subset="body_mass_g"), "body_mass_g ~ flipper_length_mm + species"


K, M = 1000, 1_000_000
JACKKNIFE, FULL, CV, JAB = (ours(m) for m in ("jackknife_plus", "full", "cv_plus", "jab"))
OWN = ours("jackknife_plus", own=True)
spline, counts, skewed = (partial(data, kind=kind) for kind in ("spline", "counts", "skewed"))
splines, gaps = (partial(data, kind=kind) for kind in ("splines", "gaps"))
wide = partial(data, p=100)
zipf, even = partial(levels, count=500, skewed=True), partial(levels, count=2000, skewed=False)

CLASSICAL = ("classical", classical)
NAMES = {"jackknife_plus": "Jackknife+", "full": "Full", "cv_plus": "CV+", "jab": "JaB"}


class Seconds(NamedTuple):
    most: float


def rows():
    """Work, data, n, m, our call, the baseline's name and call, and the target.

    A target is the least ratio allowed, or else the most `Seconds`.
    """
    yield "Jackknife+", data, 2 * K, 2 * K, JACKKNIFE, "MAPIE", mapie(-1), 100
    yield "CV+", data, 10 * K, 10 * K, CV, "MAPIE", mapie(10), 30
    yield "JaB", data, 2 * K, 2 * K, JAB, "MAPIE", mapie(), 25
    yield "Jackknife+, spline", spline, 2 * K, 2 * K, JACKKNIFE, "MAPIE", mapie(-1), 5
    yield "Jackknife+, large", data, M, M, JACKKNIFE, *CLASSICAL, 1
    yield "Full, large", data, M, M, FULL, *CLASSICAL, 1
    yield "Jackknife+, own rows, large", data, M, M, OWN, *CLASSICAL, 1 / 3
    yield "Penguins, own rows", penguins, 344, 344, OWN, *CLASSICAL, 1 / 5
    for method, model, make, n, folds in (
        ("jackknife_plus", "GLM", counts, 500, None),
        ("cv_plus", "GLM", counts, 2 * K, 10),
        ("cv_plus", "GLM", counts, 10 * K, 10),
        ("jackknife_plus", "boosting", data, 150, None),
        ("cv_plus", "boosting", data, 2 * K, 10),
    ):
        loop = ("bare loop", bare(model, folds))
        yield f"{NAMES[method]}, {model}", make, n, n, ours(method, model), *loop, 1 / 1.1
    yield "JaB, forest", data, 2 * K, 2 * K, ours("jab", "forest"), "forest", bare("forest", 0), 0.5
    one, two = (ours("cv_plus", "slow", folds=11, n_jobs=count) for count in (1, 2))
    yield "CV+, slow model, 2 workers", data, 2 * K, 2 * K, two, "1 worker", one, 1.5
    for method in ("jackknife_plus", "full"):
        for option, value in {"by": "g", "side": "upper", "score": "signed"}.items():
            calls = (ours(method, **{option: value}), "plain call", ours(method))
            yield f"{NAMES[method]}, {option}={value}", data, 100 * K, 100 * K, *calls, 1 / 2
    for method, name in NAMES.items():
        n, calls = 10 * K if method == "cv_plus" else 2 * K, (ours(method), *CLASSICAL, None)
        yield f"{name}, 10 n", data, 10 * n, n, *calls
        yield f"{name}, 10 m", data, n, 10 * n, *calls
        yield f"{name}, 100 columns", wide, n, n, *calls
        yield f"{name}, 50 levels, skewed", skewed, n, n, *calls
    for name, call in (("Jackknife+", JACKKNIFE), ("Full", FULL), ("Jackknife+, own rows", OWN)):
        yield f"{name}, 50 levels, skewed", skewed, 200 * K, 200 * K, call, *CLASSICAL, None
    yield from hard_designs()


def hard_designs():
    for name, m, call, target in (
        ("Jackknife+, own rows", 2 * K, OWN, Seconds(0.05)),
        ("Jackknife+", 1, JACKKNIFE, 1 / 5),
        ("Full", 2 * K, FULL, 1 / 5),
    ):
        fixed = "fixed knots", with_formula(call, fixed_knots)
        yield f"{name}, six splines", splines, 2 * K, m, call, *fixed, target
    own_full, own_jab = ours("full", own=True), ours("jab", own=True)
    name, calls = "Jackknife+, own rows, 500 levels, skewed", (OWN, "full", own_full)
    yield name, zipf, 5 * K, 5 * K, *calls, Seconds(1.5)
    split = "split", ours("split")
    yield "Full, own rows, 2,000 levels", even, 10 * K, 10 * K, own_full, *split, Seconds(2)
    for method, name in NAMES.items():
        target = Seconds(2) if method == "full" else None
        yield f"{name}, 2,000 levels", even, 10 * K, 10 * K, ours(method), *split, target
    quarter = "a quarter of n", on_a_quarter(own_jab)
    yield "JaB, own rows", data, 8 * K, 8 * K, own_jab, *quarter, None
    for method in ("jackknife_plus", "full"):
        for name, make, options in (
            ("500 levels, skewed", zipf, {}),
            ("imputed gaps", gaps, {"missing": "impute"}),
        ):
            calls = ours(method, "ridge", **options), "least squares", ours(method, **options)
            yield f"{NAMES[method]}, ridge, {name}", make, 2 * K, 2 * K, *calls, None


ROWS = list(rows())
#: Loaded once, by the process that each fresh one is forked from.
LIBRARIES = ["pdconformal", "scipy.interpolate", "sklearn.ensemble", "statsmodels.formula.api"]


def measure(row, side):
    """Seconds, and the peak megabytes of the process."""
    name, make, n, m, *_ = ROWS[row]
    prepare = ROWS[row][4 if side == "ours" else 6]
    warnings.simplefilter("ignore")
    threadpool_limits(1 if "workers" in name else None)
    if make is not skewed:  # a few rows would not have all of its levels
        prepare(*make(150 if make is wide else 60, 20))()
    run, times = prepare(*make(n, m)), []
    while sum(times) < 0.4:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    get_reusable_executor().shutdown(kill_workers=True)  # or idle workers keep this process alive
    return min(times), peak / (1024**2 if sys.platform == "darwin" else 1024)


def both_sides(row):
    found, context = [], multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    for side in ("ours", "peer"):
        with ProcessPoolExecutor(1, context) as process:
            found.append(process.submit(measure, row, side).result())
    return np.array(found)


def main(words):
    print("| Work | n | m | Ours | Peak | Baseline | Its time | Its peak | Ratio | Target |")
    print("|---|--:|--:|--:|--:|---|--:|--:|---|---|")
    for row, (name, _, n, m, _, peer, _, target) in enumerate(ROWS):
        if words and not any(word in name for word in words):
            continue
        # Twice, in turn, so that a slow spell of the machine does not fall on one side alone.
        if (found := both_sides(row))[:, 0].sum() < 5:
            found = np.minimum(found, both_sides(row))
        (our_time, our_peak), (time_, peak) = found
        cells = [name, f"{n:,}", f"{m:,}", f"{our_time:.3g} s", f"{our_peak:,.0f} MB", peer]
        cells += [f"{time_:.3g} s", f"{peak:,.0f} MB", words_for(time_ / our_time)]
        print("| " + " | ".join([*cells, verdict(target, our_time, time_)]) + " |", flush=True)


def verdict(target, our_time, their_time):
    if target is None:
        return ""
    if isinstance(target, Seconds):
        asked, met = f"{target.most:g} s", our_time <= target.most
    else:
        asked, met = words_for(target), their_time / our_time >= target
    return f"{asked}: {'met' if met else 'MISSED'}"


def words_for(ratio):
    return (
        f"{ratio:,.{0 if ratio >= 10 else 2}f}x faster"
        if ratio >= 1.5
        else f"{1 / ratio:.2f}x its time"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
