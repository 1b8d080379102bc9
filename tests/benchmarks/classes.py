"""CV+ label sets against MAPIE: python -m tests.benchmarks.classes

Both get the same folds and the same logistic regression, with 5,000 training rows, 5,000 new rows
and five classes. We start from frames, and MAPIE from ready arrays. Each time is the least
processor time of several runs. Memory is the peak that Python traces while the sets are made.
"""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
from mapie.classification import CrossConformalClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import pdconformal as pc

ROWS, CLASSES, ALPHA, LEAST_RATIO = 5000, 5, 0.1, 10
FOLDS = KFold(10, shuffle=True, random_state=0)


def data(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 10))
    return X, (1.5 * X[:, :CLASSES] + rng.gumbel(size=(n, CLASSES))).argmax(axis=1)


def ours(model, X, y, new):
    """A function that fits, and one that gives a fit's sets."""
    train, test = pd.DataFrame(X).add_prefix("x").assign(y=y), pd.DataFrame(new).add_prefix("x")
    options = {"method": pc.CVPlus(FOLDS), "model": model, "alpha": ALPHA, "progress": False}
    return (
        lambda: train.conformal.fit("factor(y) ~ .", **options),
        lambda fit: fit.predict(test)["labels"],
    )


def mapie(model, X, y, new):
    return (
        lambda: CrossConformalClassifier(model, 1 - ALPHA, "lac", cv=FOLDS).fit_conformalize(X, y),
        lambda fit: fit.predict_set(new, agg_scores="crossval")[1][..., 0],
    )


def measure(fit, predict, runs):
    """The sets, the seconds of the whole and of predicting, and the peak megabytes."""
    seconds = []
    for _ in range(runs):
        started = time.process_time()
        fitted = fit()
        between = time.process_time()
        predict(fitted)
        seconds.append(time.process_time() - np.array([started, between]))
    tracemalloc.start()
    answer = predict(fitted)
    peak = tracemalloc.get_traced_memory()[1] / 1024**2
    tracemalloc.stop()
    return answer, np.min(seconds, axis=0), peak


def main():
    (X, y), new, ratios = data(ROWS, 0), data(ROWS, 1)[0], []
    print("| Model | Work | Ours | MAPIE | Ratio | Our peak | MAPIE's peak | Equal sets |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, our_model, their_model in (
        ("The default", None, make_pipeline(StandardScaler(), LogisticRegression())),
        ("`LogisticRegression()`", LogisticRegression(), LogisticRegression()),
    ):
        labels, our_times, our_peak = measure(*ours(our_model, X, y, new), 5)
        members, their_times, their_peak = measure(*mapie(their_model, X, y, new), 2)
        pairs = zip(labels, members, strict=True)
        same = np.mean([set(a) == set(np.flatnonzero(b)) for a, b in pairs])
        for work, a, b in zip(("fits and sets", "sets"), our_times, their_times, strict=True):
            if work == "sets":  # both sides make the same fits, which caps the other ratio
                ratios.append(b / a * (same > 0.99))
            print(
                f"| {name} | {work} | {a:.3f} s | {b:.2f} s | {b / a:.1f} | {our_peak:,.0f} MB | "
                f"{their_peak:,.0f} MB | {same:.2%} |"
            )
    _, (_, seconds), peak = measure(*ours(None, X, y, data(100 * ROWS, 1)[0]), 1)
    print(f"\nOur sets for {100 * ROWS:,} new rows take {seconds:.1f} s and {peak:,.0f} MB.")
    return min(ratios) < LEAST_RATIO


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(int(main()))
