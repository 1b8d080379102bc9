"""The exact solvers against online-cp and MAPIE: python -m tests.benchmarks.solvers [WORD ...]

Our time is that of the whole call on a frame, and the peer's that of fitting and predicting ready
arrays. Each is the least processor time of several runs. Words select rows. The last column
checks that both sides did the same work: it is the largest difference between their bounds.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from mapie.regression import CrossConformalRegressor
from online_cp import kernels, regressors
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import pdconformal  # noqa: F401

ALPHA = 0.1
LASSO, KERNEL, NEIGHBOURS = Lasso(0.1), KernelRidge(kernel="rbf", gamma=0.1), KNeighborsRegressor()


def data(n, m, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + m, p))
    return X[:n], X[:n, :5].sum(axis=1) + rng.normal(size=n), X[n:]


def ours(method, model, X, y, new, **options):
    train, test = pd.DataFrame(X).add_prefix("x").assign(y=y), pd.DataFrame(new).add_prefix("x")
    call = partial(getattr(train.conformal, method), alpha=ALPHA, progress=False, **options)
    return lambda: call("y ~ .", model=model, new_data=test)[["lower", "upper"]].to_numpy()


def online_cp(make, X, y, new):
    peer = make()
    peer.learn_initial_training_set(X, y)
    sets = [peer.predict(x, epsilon=ALPHA) for x in new]
    return np.array([(found.lower, found.upper) for found in sets])


def mapie(model, X, y, new):
    peer = CrossConformalRegressor(model, confidence_level=1 - ALPHA, cv=-1)
    return peer.fit_conformalize(X, y).predict_interval(new)[1][:, :, 0]


def rows():
    """Work, sizes, our call, the peer's name and call, and the least ratio allowed."""
    # online-cp's lasso has no intercept, and its other two use the signed score.
    full, signed = partial(ours, "full"), partial(ours, "full", score="signed")
    for name, sizes, call, make, least in (
        (
            "Lasso",
            (200, 20, 50),
            partial(full, Lasso(0.1, fit_intercept=False)),
            partial(regressors.ConformalLassoRegressor, lam=0.1 * 201),
            20,
        ),
        (
            "Kernel ridge",
            (500, 1000, 10),
            partial(signed, KERNEL),
            partial(regressors.KernelConformalRidgeRegressor, kernels.GaussianKernel(5**0.5), a=1),
            5,
        ),
        # Its neighbours leave out the row itself, which is k + 1 neighbours with the row in.
        (
            "Neighbours",
            (2000, 1000, 10),
            partial(signed, NEIGHBOURS),
            partial(regressors.ConformalNearestNeighboursRegressor, k=4),
            3,
        ),
    ):
        yield f"{name}, full", sizes, call, "online-cp", partial(online_cp, make), least
    for name, model, p in (
        ("Lasso", LASSO, 10),
        ("Lasso", LASSO, 50),
        ("Lasso, small penalty", Lasso(0.01), 50),
        ("Lasso, scaled", make_pipeline(StandardScaler(), LASSO), 50),
        ("Elastic net", ElasticNet(0.1), 50),
        ("Ridge, scaled", make_pipeline(StandardScaler(), Ridge()), 50),
        ("Kernel ridge", KERNEL, 10),
        ("Gaussian process", GaussianProcessRegressor(RBF(3.0), alpha=1.0, optimizer=None), 10),
        ("Neighbours", NEIGHBOURS, 10),
        ("Neighbours, scaled", make_pipeline(StandardScaler(), NEIGHBOURS), 10),
    ):
        call = partial(ours, "jackknife_plus", model)
        yield f"{name}, jackknife+", (500, 500, p), call, "MAPIE", partial(mapie, model), 20


def measure(run):
    times = []
    while not times or (sum(times) < 3 and len(times) < 20):
        start = time.process_time()
        bounds = run()
        times.append(time.process_time() - start)
    return min(times), bounds


def main(words):
    print("| Work | n | New rows | p | Ours | Peer | Its time | Ratio | Target | Difference |")
    print("|---|--:|--:|--:|--:|---|--:|--:|---|--:|")
    for name, sizes, prepare, peer, run_peer, least in rows():
        if words and not any(word in name for word in words):
            continue
        arrays = data(*sizes)
        our_time, our_bounds = measure(prepare(*arrays))
        its_time, its_bounds = measure(partial(run_peer, *arrays))
        ratio = its_time / our_time
        cells = [name, *(f"{size:,}" for size in sizes), f"{1000 * our_time:.0f} ms", peer]
        cells += [f"{its_time:.2g} s", f"{ratio:,.0f}×"]
        cells += [f"{least}×: {'met' if ratio >= least else 'MISSED'}"]
        cells += [f"{np.abs(our_bounds - its_bounds).max():.0e}"]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(sys.argv[1:])
