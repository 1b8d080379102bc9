"""Files that release 0.2.0 wrote, which every later release must open. Never write them again.

`expected.json` has, for each file, the rows to predict and what the fit gave for them before it was
saved. The caches were removed, as only the code that wrote them can use them.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from tests.saving.common import CACHE, manifest, members

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_rebuilt_and_gives_what_it_gave(name):
    path, expected = FOLDER / f"{name}.conformal", EXPECTED[name]
    assert manifest(path)["format"] == 1 and CACHE not in members(path)
    fit = pc.load(path)  # it warns, which fails the test, if the stored intervals disagree
    assert (fit.formula, fit.method.name, fit.n) == tuple(expected["fit"])
    found = fit.predict(dict(expected["new"]))
    for column, values in expected["result"].items():
        if pd.api.types.is_float_dtype(found[column]):
            np.testing.assert_allclose(found[column], np.array(values, dtype=float), rtol=1e-6)
        else:
            assert json.loads(json.dumps(found[column].tolist())) == values
    assert (found.summary()["guarantee"] >= expected["guarantee"]).all()


def test_every_file_is_tested():
    assert {path.stem for path in FOLDER.glob("*.conformal")} == set(EXPECTED)


def test_the_dtypes_and_the_index_are_restored():
    rows = pc.load(FOLDER / "dtypes.conformal").predict()
    assert rows["origin"].dtype == pd.CategoricalDtype(["USA", "Japan", "Europe"], ordered=True)
    assert (rows["horsepower"].dtype, str(rows["launched"].dt.tz)) == ("Int64", "America/Detroit")
    assert rows.index.names == ["year", "name"] and 1 in rows.columns
