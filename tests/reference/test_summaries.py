"""`summary()` and `coefficients()` against R's `summary(lm)` and `summary(glm)`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc

RECORDED = pd.read_csv(Path(__file__).parent / "summaries.csv", keep_default_na=False)
CASES = dict(list(RECORDED.groupby(["data", "formula", "family", "weights"])))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1])
def test_it_is_rs(case):
    data, formula, family, weights = case
    frame = pc.datasets.load(data)
    fit = frame.conformal.fit(formula, family=family or None, sample_weight=weights or None)
    summary = fit.summary()
    assert pd.DataFrame(summary).equals(fit.coefficients())
    for name, theirs in CASES[case].groupby("name")["value"]:
        ours = summary[name] if name in summary else summary.statistics[name]
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-3 if name == "p_value" else 1e-5, atol=1e-300
        )
