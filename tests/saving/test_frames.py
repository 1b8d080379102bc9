"""A saved fit's frame comes back with its dtypes and its index, without pickles or pyarrow."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pdconformal as pc
from tests.saving.common import members, without_cache

N = 60
DAYS = pd.date_range("2021-03-01", periods=N, freq="D", name="day")


def cycle(values, dtype=None):
    return pd.Series(list(values) * (N // len(values)), dtype=dtype)


COLUMNS = {
    "float32": cycle([0.1, 0.7, np.nan], "float32"),
    "uint8": cycle([1, 200, 3, 3], "uint8"),
    "bool": cycle([True, False, False, True, True]),
    "Int64": cycle([1, None, 2**60], "Int64"),
    "Float32": cycle([1.5, None, 2.5], "Float32"),
    "boolean": cycle([True, None, False], "boolean"),
    "text": cycle(["é", None, "\0a"]),
    "string": cycle(["a", None, "b"], "string"),
    "mixed": cycle([1, "1a", None, 2.5, np.nan, pd.NA], object),
    "ordered": cycle(["lo", "hi", None], pd.CategoricalDtype(["lo", "hi"], True)),
    "numbered": cycle([3, 1, 2], pd.CategoricalDtype([3, 2, 1])),
    "cut": pd.cut(cycle([1, 5, 9]), [0, 3, 6, 10]),
    "seconds": pd.Series(DAYS.as_unit("s")).mask(np.arange(N) == 3),
    "zoned": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "offset": pd.Series(DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5)))),
    "utc": pd.Series(DAYS.tz_localize("UTC")),
    "duration": pd.Series(DAYS - DAYS[0]),
    "period": pd.Series(DAYS.to_period("M")).mask(np.arange(N) == 3),
    "dates": pd.Series(DAYS.date),
    "stamps": pd.Series(DAYS.tz_localize("Asia/Tokyo"), dtype=object),
    "decimal": cycle([Decimal("1.10"), Decimal("2.25")]),
    "sparse": cycle([0, 0, 1.5], pd.SparseDtype(float, 0)),
    "arrow int": cycle([1, None, 3], "int32[pyarrow]"),
    "arrow text": cycle(["a", None, "b"], pd.ArrowDtype(pa.string())),
    "arrow zoned": pd.Series(DAYS.tz_localize("Europe/Paris")).astype(
        pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))
    ),
    7: cycle([1.0, 4.0]),
}
INDEXES = {
    "range": pd.RangeIndex(200, 80, -2, name="row"),
    "repeated": pd.Index(["a", "b"] * (N // 2)),
    "days": DAYS.tz_localize("America/New_York"),
    "regular": DAYS,
    "periods": DAYS.to_period("D"),
    "two levels": pd.MultiIndex.from_product([["x", "y"], DAYS[: N // 2]], names=["k", 0]),
    "categories": pd.CategoricalIndex(["b", "a"] * (N // 2), ["b", "a"]),
    "tuples": pd.Index([(k, "a") for k in range(N)], tupleize_cols=False),
}


def save(frame, path):
    frame = frame.assign(y=np.random.default_rng(0).normal(size=N))
    formula = "y ~ " + " + ".join(f"`{label}`" for label in frame.columns[:-1])
    frame.conformal.fit(formula, method="jackknife_plus", missing="impute").save(path)
    assert not [name for name in members(without_cache(path)) if name.endswith(".pickle")]
    return frame


def assert_comes_back(frame, path):
    frame = save(frame, path)
    found = pc.load(path).predict()[frame.columns]
    pd.testing.assert_frame_equal(found, frame, check_exact=True, check_column_type=False)
    for label in frame.columns[frame.dtypes == np.dtype(object)]:
        assert [*map(type, found[label])] == [*map(type, frame[label])]


@pytest.mark.parametrize("label", COLUMNS)
@pytest.mark.one_case_in(3)
def test_dtypes(label, tmp_path):
    assert_comes_back(pd.DataFrame({label: COLUMNS[label]}), tmp_path / "fit")


@pytest.mark.parametrize("name", INDEXES)
def test_indexes(name, tmp_path):
    assert_comes_back(pd.DataFrame({"x": np.sin(np.arange(N))}, INDEXES[name]), tmp_path / "fit")


def test_another_process_loads_it_without_pyarrow(tmp_path):
    labels = ["text", "string", "ordered", "arrow int", "arrow text", "arrow zoned"]
    save(pd.DataFrame({label: COLUMNS[label] for label in labels}), tmp_path / "fit")
    (tmp_path / "pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    code = (
        "import sys, warnings; sys.path.insert(0, sys.argv[2]); import pdconformal as pc; "
        "warnings.simplefilter('error', pc.ConformalWarning); "
        "found = pc.load(sys.argv[1]).predict(); "
        "print(found['arrow int'].dtype, found['string'].dtype, found['arrow zoned'].dt.tz)"
    )
    command = [sys.executable, "-c", code, str(tmp_path / "fit"), str(tmp_path)]
    assert subprocess.check_output(command, text=True).split() == [
        "Int32",
        "string",
        "Europe/Paris",
    ]
