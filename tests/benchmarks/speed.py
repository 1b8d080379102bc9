"""Speed and memory against a peer in the same run: python -m tests.benchmarks.speed [WORD ...]

Each side of each row runs in a fresh process, so that its peak memory is its own. A time is the
best of several whole calls, after one on a few rows has loaded the libraries. Words select rows.
"""

import os
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd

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
    return frame.iloc[:n], frame.iloc[n:].drop(columns="y"), "y ~ " + " + ".join(terms)


def matrices(train, test, formula):
    import formulaic

    right = formula.partition("~")[2]
    X = formulaic.model_matrix(right, pd.concat([train, test])).to_numpy()[:, 1:].copy()
    return X[: len(train)], train["y"].to_numpy(), X[len(train) :]


def model_for(name):
    import statsmodels.api as sm
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

    return {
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
wide = partial(data, p=100)

CLASSICAL = ("classical", classical)
NAMES = {"jackknife_plus": "Jackknife+", "full": "Full", "cv_plus": "CV+", "jab": "JaB"}


def rows():
    """Work, data, n, m, our call, the baseline's name and call, and the least ratio allowed."""
    yield "Jackknife+", data, 2 * K, 2 * K, JACKKNIFE, "MAPIE", mapie(-1), 100
    yield "CV+", data, 10 * K, 10 * K, CV, "MAPIE", mapie(10), 30
    yield "JaB", data, 2 * K, 2 * K, JAB, "MAPIE", mapie(), 10
    yield "Jackknife+, spline", spline, 2 * K, 2 * K, JACKKNIFE, "MAPIE", mapie(-1), 5
    yield "Jackknife+, large", data, M, M, JACKKNIFE, *CLASSICAL, 1 / 2
    yield "Full, large", data, M, M, FULL, *CLASSICAL, 1 / 2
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


ROWS = list(rows())


def measure(row, side):
    """Seconds, and the peak megabytes of the process."""
    _, make, n, m, *_ = ROWS[row]
    prepare = ROWS[row][4 if side == "ours" else 6]
    if make is not skewed:  # a few rows would not have all of its levels
        prepare(*make(150 if make is wide else 60, 20))()
    run, times = prepare(*make(n, m)), []
    while not times or (sum(times) < 1.5 and len(times) < 30):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return min(times), peak / (1024**2 if sys.platform == "darwin" else 1024)


def in_a_fresh_process(row, side):
    code = f"from tests.benchmarks.speed import measure; print(*measure({row}, {side!r}))"
    threads = (
        {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} if "workers" in ROWS[row][0] else {}
    )
    output = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", code], env=os.environ | threads
    )
    return map(float, output.split()[-2:])


def main(words):
    print("| Work | n | m | Ours | Peak | Baseline | Its time | Its peak | Ratio | Target |")
    print("|---|--:|--:|--:|--:|---|--:|--:|---|---|")
    for row, (name, _, n, m, _, peer, _, least) in enumerate(ROWS):
        if words and not any(word in name for word in words):
            continue
        # Twice, in turn, so that a slow spell of the machine does not fall on one side alone.
        runs = [[[*in_a_fresh_process(row, side)] for side in ("ours", "peer")] for _ in range(2)]
        (our_time, our_peak), (time_, peak) = np.min(runs, axis=0)
        ratio, target = time_ / our_time, ""
        if least is not None:
            target = f"{words_for(least)}: {'met' if ratio >= least else 'MISSED'}"
        cells = [name, f"{n:,}", f"{m:,}", f"{our_time:.3g} s", f"{our_peak:,.0f} MB", peer]
        cells += [f"{time_:.3g} s", f"{peak:,.0f} MB", words_for(ratio), target]
        print("| " + " | ".join(cells) + " |", flush=True)


def words_for(ratio):
    return (
        f"{ratio:,.{0 if ratio >= 10 else 2}f}x faster"
        if ratio >= 1.5
        else f"{1 / ratio:.2f}x its time"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
