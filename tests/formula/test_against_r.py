"""Formulas mean what they mean in R 4.2. r/values.R made the expected values."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.formula.common import NEW, TRAIN, R, design, least_squares

VALUES = json.loads((R / "values.json").read_text())
# The same span and predictions as R's, from other columns.
OTHER_COLUMNS = {
    "y ~ g:h": "R keeps a redundant column",
    "y ~ ordered(k)": "R uses polynomial contrasts",
    "y ~ bs(w, df = 6)": "a knot falls on the boundary",
    "y ~ ns(w, df = 4)": "a knot falls on the boundary",
}
REFERENCE = R.parents[1] / "reference"
CASES = [json.loads(line) for line in (REFERENCE / "cases.jsonl").read_text().splitlines()]


def test_every_listed_formula_has_values():
    assert list(VALUES) == (R / "formulas.txt").read_text().splitlines()


@pytest.mark.parametrize("formula", VALUES)
@pytest.mark.one_case_in(3)
def test_matrix_and_predictions(formula):
    expected = VALUES[formula]
    found = design(formula)
    new = found.read(NEW if expected["on"] == "new" else TRAIN)
    rank, predictions = least_squares(found.table, new)
    assert rank == expected["rank"]
    np.testing.assert_allclose(predictions, expected["pred"], rtol=1e-8)
    if formula not in OTHER_COLUMNS:
        np.testing.assert_allclose(new.X[:2].ravel(), expected["rows"], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("data", "formula"), sorted({(c["data"], c["formula"]) for c in CASES}))
def test_reference_formulas_read_their_test_rows(data, formula):
    train, test = (pd.read_csv(REFERENCE / f"{data}_{part}.csv") for part in ("train", "test"))
    found = design(formula, train)
    assert found.read(test).X.shape == (len(test), len(found.layout.names))
