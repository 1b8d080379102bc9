"""Intervals computed with R."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import pdconformal as pc

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "cases.jsonl").read_text().splitlines()]
MODELS = {
    "ols": None,
    "ridge500": Ridge(alpha=500),
    "poisson": pc.Statsmodels(sm.GLM, family=sm.families.Poisson()),
}


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_matches_r(case):
    train, test = (pd.read_csv(HERE / f"{case['data']}_{part}.csv") for part in ("train", "test"))
    fit = train.conformal.fit(
        case["formula"],
        method=getattr(pc, case["method"])(**case["settings"]),
        model=MODELS[case["model"]],
        score=case.get("score", "absolute"),
        shift=(lambda frame: frame.eval(case["shift"])) if "shift" in case else None,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*infinite", pc.ConformalWarning)
        result = fit.predict(test, alpha=case["alpha"])
    for end in ("lower", "upper"):
        expected = np.array(case[end], dtype=float)
        np.testing.assert_allclose(result[end], expected, rtol=0, atol=case["tolerance"])
    if "pieces" in case:
        sets = fit.sets(test, alpha=case["alpha"])
        for row, pieces in enumerate(case["pieces"]):
            expected = np.array(pieces, dtype=float)
            np.testing.assert_allclose(sets.loc[[row]], expected, rtol=0, atol=case["tolerance"])
