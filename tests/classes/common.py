"""Data with classes, and label sets by their literal definitions."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd

import pdconformal as pc

FORMULA = "y ~ x1 + x2"
COLUMNS = ["x1", "x2"]
LABELS = ["a", "b", "c"]


def sample(n, seed=0, start=0, shares=(0.5, 0.3, 0.2)):
    """Overlapping classes, with two groups, clusters of uneven sizes, and shift weights."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    x1, x2 = rng.normal(size=(2, n)) + [1.2 * (y == 1), 1.2 * (y == 2)]
    columns = {"x1": x1, "x2": x2, "y": np.array(LABELS)[y], "g": np.resize(["u", "v"], n)}
    columns |= {"site": start + rng.integers(max(1, n // 3), size=n), "ratio": np.exp(x2 / 3)}
    return pd.DataFrame(columns, index=start + np.arange(n))


class Centroids:
    """A quick classifier that is nobody's library, and has no `classes_`."""

    def fit(self, X, y):
        self.means_ = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
        self.shares_ = np.unique(y, return_counts=True)[1] / len(y)
        return self

    def predict_proba(self, X):
        odds = self.shares_ * np.exp(-((X[:, None] - self.means_) ** 2).sum(axis=2) / 2)
        return odds / odds.sum(axis=1, keepdims=True)


def probabilities(train, rows):
    """Of every label, by `Centroids` fitted to `train`."""
    model = Centroids().fit(train[COLUMNS].to_numpy(), train["y"].to_numpy())
    found = pd.DataFrame(model.predict_proba(rows[COLUMNS].to_numpy()), None, np.unique(train["y"]))
    return found.reindex(columns=LABELS, fill_value=0.0).to_numpy()


def p_table(fit, new=None, labels=LABELS):
    """The p-value of every label. An alpha near 0 puts every label in every set."""
    with few_rows_allowed():
        long = fit.sets(new, alpha=1e-9)
    table = long.dropna().pivot(columns="label", values="p_value").reindex(columns=labels)
    return table.loc[long.index.unique()].fillna(0).to_numpy()


@contextmanager
def few_rows_allowed():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*needs at least", pc.ConformalWarning)
        yield
