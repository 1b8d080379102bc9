"""Too many rows at too many levels are refused, before the memory for them is asked for."""

import re

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from pdconformal.core import limits
from tests.common import sample

MANY = pd.DataFrame({"x1": np.zeros(100_000)}, index=range(1000, 101_000))
ALPHAS = np.linspace(0.1, 0.5, 2000)


@pytest.mark.parametrize(
    ("formula", "call", "levels"),
    [
        ("y ~ x1", "quantiles", np.arange(1, 10_000) / 10_000),
        ("y ~ x1", "predict", ALPHAS),
        ("y ~ x1", "sets", ALPHAS),
        ("g ~ x1", "predict", ALPHAS),
        ("g ~ x1", "sets", ALPHAS),
    ],
)
def test_the_limit_is_stated(formula, call, levels):
    fit = sample(60).conformal.fit(formula, method="split")
    with pytest.raises(pc.ConformalError, match="100,000 rows at .* limit of 250,000,000"):
        getattr(fit, call)(MANY, levels)


def test_a_study_has_the_same_limit():
    with pytest.raises(pc.ConformalError, match="limit of 250,000,000"):
        sample(60).conformal.compare("y ~ x1", methods="split", test=MANY.assign(y=0), alpha=ALPHAS)


def test_the_inputs_columns_count_and_the_advice_works(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESULT_CELLS", 1000)
    fit, new = sample(60).conformal.fit("y ~ x1"), sample(60, seed=1, start=100)
    with pytest.raises(pc.ConformalError) as caught:
        fit.predict(new, [0.1, 0.2])
    most = int(re.search(r"at most (\d+) rows", str(caught.value))[1])
    assert len(fit.predict(new[:most], [0.1, 0.2])) == 2 * most
    assert len(fit.predict(new[["x1"]], [0.1, 0.2])) == 120
    assert len(fit.predict(pd.concat([new, new]))) == 120  # one level is never too many
