"""Files that release 0.2.0 wrote, which every later release must open. Never write them again.

`expected.json` has, for each file, the rows to predict and what the fit gave for them before it was
saved. The caches were removed, as only the code that wrote them can use them.
"""

import datetime as dt
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from pdconformal.results.saving.pickles import PYTHON
from pdconformal.results.saving.values import CODECS, decode
from tests.saving.common import CACHE, MANIFEST, manifest, members
from tests.saving.format_1_values import FRAMES, VARIABLES

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


def stand_ins(name):
    """A file's compiled code runs only in the Python that wrote it."""
    if name == "function" and PYTHON != "cpython 3.11":
        return {"bend": lambda x: abs(x) ** 1.5}
    return {}


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_rebuilt_and_gives_what_it_gave(name):
    path, expected = FOLDER / f"{name}.conformal", EXPECTED[name]
    assert manifest(path)["format"] == 1 and CACHE not in members(path)
    # It warns, which fails the test, if the stored intervals disagree.
    fit = pc.load(path, objects=stand_ins(name))
    assert (fit.formula, fit.method.name, fit.n) == tuple(expected["fit"])
    # JSON cannot hold the rows of some frames.
    found = fit.predict(dict(expected["new"]) or FRAMES[name][:2].to_dict("list"))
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


@pytest.mark.parametrize("name", VARIABLES)
def test_the_variables_are_restored(name):
    path = FOLDER / f"{name}.conformal"
    found = decode(manifest(path)["variables"], members(path))
    assert found.keys() == VARIABLES[name].keys()
    for variable, expected in VARIABLES[name].items():
        assert type(found[variable]) is type(expected), variable
        for part in ("dtype", "name"):
            assert getattr(found[variable], part, None) == getattr(expected, part, None), variable
        if isinstance(expected, dt.datetime):
            assert found[variable].isoformat() == expected.isoformat(), variable
        assert np.all(found[variable] == expected), variable


@pytest.mark.parametrize("name", FRAMES)
def test_the_frame_is_restored(name):
    expected = FRAMES[name]
    found = pc.load(FOLDER / f"{name}.conformal").predict()[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_column_type=False)


def test_some_file_holds_each_type_of_value_and_each_kind_of_column():
    text = b"".join(members(path)[MANIFEST] for path in FOLDER.glob("*.conformal")).decode()
    assert set(re.findall(r'"type": "(\w+)"', text)) == {*CODECS, "array", "pickle"}
    kinds = "plain nullable text category zoned period interval sparse objects"
    assert set(re.findall(r'"kind": "(\w+)"', text)) == set(kinds.split())
    assert {"arrow", "range", "levels", "step", "seconds"} <= set(re.findall(r'"(\w+)":', text))
