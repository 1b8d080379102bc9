"""The coverage table and its chart."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from pdconformal.core.binomial import chance_range, shortfall_p_value
from pdconformal.display.diagnostics import Coverage
from tests.display.common import data, layers


def test_the_columns_are_clopper_pearson_limits():
    r = data().conformal.split("y ~ x", alpha=0.3, new_data=data(80, seed=1))
    for row in r.coverage("g").itertuples():
        exact = stats.binomtest(round(row.n * row.coverage), row.n).proportion_ci()
        assert (row.ci_lower, row.ci_upper) == pytest.approx(exact)


def test_the_shortfall_averages_the_binomial_over_training_sets():
    def chance(coverage):  # rank 90 of 99 scores
        return stats.binom.cdf(170, 200, coverage) * stats.beta.pdf(coverage, 90, 10)

    assert shortfall_p_value(170, 200, 0.9, 99) == pytest.approx(integrate.quad(chance, 0, 1)[0])
    assert shortfall_p_value(170, 200, 0.9, None) == pytest.approx(stats.binom.cdf(170, 200, 0.9))
    assert chance_range(200, 0.9, 99, 0.01) == tuple(stats.betabinom.ppf([0.01, 0.99], 200, 90, 10))


@pytest.mark.parametrize("groups", [1, 20])
def test_valid_intervals_are_seldom_marked_below_the_target(groups):
    n = 2000 // groups
    table = pd.DataFrame({"g": range(groups), "n": n, "alpha": 0.1, "coverage": 0.9})
    table = table.assign(ci_lower=0.0, ci_upper=1.0, mean_width=1.0)
    chart = Coverage.of(table, by=["g"], own=False, n_calibration=99)._chart()
    least = layers(chart, "rule")[1]["least"].to_numpy()
    # Split conformal by hand, with uniform scores: a new one is covered with this probability.
    rng = np.random.default_rng(0)
    coverage = np.sort(rng.random((4000, 99)), axis=1)[:, [89]]
    marked = (rng.binomial(n, coverage, (4000, groups)) / n < least).any(axis=1)
    assert 0.005 < marked.mean() < 0.032
