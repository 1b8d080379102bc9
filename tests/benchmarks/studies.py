"""`pc.simulate` against the same loop with MAPIE: python -m tests.benchmarks.studies

Jackknife+ with least squares, on 100 training rows, 200 test rows and 10 predictors. Both sides
make their own data, and the figures are processor time. MAPIE is timed on fewer repeats and
scaled; an argument sets how many.
"""

import sys
import time

import numpy as np
import pandas as pd
from mapie.regression import CrossConformalRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut

import pdconformal as pc

N, N_TEST, PREDICTORS, REPEATS = 100, 200, 10, 1000
COLUMNS = [*(f"x{j}" for j in range(PREDICTORS)), "y"]


def make_data(rows, rng):
    X = rng.normal(size=(rows, PREDICTORS))
    y = X.sum(axis=1) + rng.normal(size=rows)
    return pd.DataFrame(np.column_stack([X, y]), columns=COLUMNS)


def with_mapie(frame):
    values = frame.to_numpy()
    X, y = values[:, :-1], values[:, -1]
    mapie = CrossConformalRegressor(
        LinearRegression(), confidence_level=0.9, method="plus", cv=LeaveOneOut()
    )
    lower, upper = mapie.fit_conformalize(X[:N], y[:N]).predict_interval(X[N:])[1][:, :, 0].T
    return np.mean((lower <= y[N:]) & (y[N:] <= upper)), np.mean(upper - lower)


def with_pdconformal(make, repeats):
    return pc.simulate(
        make, "y ~ .", n=N, n_test=N_TEST, methods="jackknife_plus", repeats=repeats, progress=False
    )


def seconds(function):
    started = time.process_time()
    function()
    return time.process_time() - started


def main(mapie_repeats=50):
    # This also warms both up.
    rng = np.random.default_rng(0)
    frame = make_data(N + N_TEST, rng)
    ours = with_pdconformal(lambda rows, rng: frame, 1)[["coverage", "mean_width"]].iloc[0]
    np.testing.assert_allclose(ours, with_mapie(frame))

    fast = seconds(lambda: with_pdconformal(make_data, REPEATS))
    slow = seconds(lambda: [with_mapie(make_data(N + N_TEST, rng)) for _ in range(mapie_repeats)])
    slow *= REPEATS / mapie_repeats
    print(f"{REPEATS:,} repeats of jackknife+ at n = {N}; on the same data the two agree")
    print(f"pdconformal {fast:7.1f} s")
    print(f"MAPIE       {slow:7.1f} s, scaled from {mapie_repeats:,} repeats")
    print(f"ratio       {slow / fast:7.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
