"""Typos in Prestige, importance on Ames, and select: python -m tests.benchmarks.inspection"""

import time
import warnings

import numpy as np
import pandas as pd

from tests.benchmarks.scores import load

TYPOS = {"times 10": lambda y: 10 * y, "a stray 1": lambda y: y + 100}


def typos():
    clean = load("carData", "Prestige").set_index("rownames")
    for formula in "prestige ~ income + education", "prestige ~ log(income) + education + type":
        rows = clean.conformal.fit(formula).outliers()
        print(f"{formula}: {rows['outlier'].sum()} clean rows are marked")
        for name, typo in TYPOS.items():
            alone = 0
            for label in rows.index:
                frame = clean.copy()
                frame.loc[label, "prestige"] = typo(frame.loc[label, "prestige"])
                fit = frame.conformal.fit(formula)
                marked = fit.outliers().query("outlier").index.tolist()
                alone += marked == [label] and repr(label) in repr(fit)
            print(f"  {name}: named, and alone, for {alone} of {len(rows)} rows")


def importance():
    ames = load("modeldata", "ames").drop(columns="rownames")
    fit = ames.conformal.fit("Sale_Price ~ " + " + ".join(ames.columns[:20]))
    start = time.perf_counter()
    fit.importance()
    print(f"Importance of 20 predictors on Ames: {time.perf_counter() - start:.2g} s")


def selection(repeats=100):
    rng, names, coverage = np.random.default_rng(0), [*"abcdefghijkl"], []
    for seed in range(repeats):
        frame = pd.DataFrame(rng.normal(size=(560, 13)), columns=[*names, "y"])
        fit = frame[:60].conformal.select([f"y ~ {k}" for k in names], repeats=2, random_state=seed)
        coverage.append(fit.predict(frame[60:])["covered"].mean())
    print(
        f"Twelve noise formulas, 60 rows: {np.mean(coverage):.3f} ± {pd.Series(coverage).sem():.3f}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    typos()
    importance()
    selection()
