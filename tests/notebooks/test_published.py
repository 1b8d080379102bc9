"""Our figures against published ones, at alpha = 0.1.

Two Monte Carlo figures agree if they differ by at most `Z` standard errors of their difference,
plus half of the last published digit. `Z` is above the usual 2 because there are some thirty
comparisons.
"""

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc

Z = 3.5


def assert_agree(ours, theirs, error, rounding):
    assert abs(ours - theirs) <= Z * error + rounding


def linear(d, length):
    """Standard normal predictors and noise. Only the coefficients' length matters."""

    def make_data(rows, rng):
        X = rng.normal(size=(rows, d))
        y = X.sum(axis=1) * length / np.sqrt(d) + rng.normal(size=rows)
        return pd.DataFrame(np.column_stack([X, y]), columns=[*(f"x{j}" for j in range(d)), "y"])

    return make_data


@pytest.mark.slow
def test_lei_et_al_setting_a():
    """Lei, G'Sell, Rinaldo, Tibshirani and Wasserman 2018, from the authors' repository."""
    published = {
        "full": (0.904, 3.529),
        "jackknife": (0.892, 3.399),
        "split": (0.905, 3.836),
        "classical": (0.900, 3.477),
    }
    study = pc.simulate(linear(10, np.sqrt(10)), "y ~ .", methods=list(published), repeats=250)
    ours = study.summary().set_index("method")
    for method, (coverage, width) in published.items():
        row = ours.loc[method]
        # Their standard errors are up to 0.008 and 0.08.
        assert_agree(row["coverage"], coverage, np.hypot(row["coverage_se"], 0.008), 0.0005)
        assert_agree(row["mean_width"], width, np.hypot(row["mean_width_se"], 0.08), 0.0005)
    # Three of the coverages are known exactly, which is a sharper test.
    for method, exact in {"full": 91 / 101, "split": 46 / 51, "classical": 0.9}.items():
        assert_agree(ours.loc[method, "coverage"], exact, ours.loc[method, "coverage_se"], 0)
    assert ours["mean_width"].idxmax() == "split"


@pytest.mark.parametrize(
    ("d", "repeats", "published"),
    [
        (20, 60, [0.81, 0.90, 0.90, 0.93, 0.91, 0.90]),
        (100, 60, [0.00, 0.53, 0.91, 0.99, 0.98, 0.90]),
        (150, 20, [0.00, 0.89, 0.90, 0.96, 0.94, 0.91]),
    ],
)
@pytest.mark.slow
def test_barber_et_al_section_7_1(d, repeats, published):
    """Barber, Candes, Ramdas and Tibshirani 2021. The figures are from a rerun of 200 trials."""
    methods = ["naive", "jackknife", "jackknife_plus", "jackknife_minmax", "cv_plus", "split"]
    study = pc.simulate(linear(d, np.sqrt(10)), "y ~ . - 1", methods=methods, repeats=repeats)
    for row, coverage in zip(study.summary().itertuples(), published, strict=True):
        # The rerun's trials are taken to vary as much as ours.
        assert_agree(row.coverage, coverage, row.coverage_se * np.sqrt(1 + repeats / 200), 0.005)


class Adversary:
    def fit(self, X, y):
        self.sign = np.prod(np.asarray(X)[:, 1])
        return self

    def predict(self, X):
        a, _, c = np.asarray(X).T
        return a * c * self.sign


@pytest.mark.slow
def test_barber_et_al_theorem_2():
    """With n = 1,000 and gamma = 0.2, jackknife+ covers about 0.84, well short of 0.9."""

    def make_data(rows, rng):
        a = rng.binomial(1, 2 * 0.1 * (1 - 0.2), rows)
        b, c = rng.choice([-1, 1], rows), rng.uniform(-1, 1, rows)
        return pd.DataFrame({"a": a, "b": b, "c": c, "y": a})

    options = {"n": 1000, "n_test": 1000, "model": Adversary(), "repeats": 15}
    study = pc.simulate(make_data, "y ~ a + b + c", methods="jackknife_plus", **options)
    [row] = study.summary().itertuples()
    assert_agree(row.coverage, 0.84, row.coverage_se, 0.005)
    assert row.coverage + Z * row.coverage_se < 0.9
