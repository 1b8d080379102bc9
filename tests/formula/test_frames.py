"""Frames as people have them."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pdconformal.errors import ConformalWarning
from pdconformal.formula import column, labels, numbers
from tests.formula.common import NEW, TRAIN, FlatDesign, design, message, with_x

nan = np.nan
NUMBERS = pd.Series([50000, 3, None, 7], dtype=object)
NUMBER_STORAGE = [
    NUMBERS,
    NUMBERS.map(lambda v: None if v is None else Decimal(v)),
    pd.Series([50000.0, np.int8(3), pd.NA, Decimal(7)], dtype=object),
    *(NUMBERS.astype(t) for t in ["float32", "Int32", "UInt16", "Float64", "int32[pyarrow]"]),
    NUMBERS.astype(float).astype(pd.SparseDtype(float)),
    NUMBERS.astype(pd.ArrowDtype(pa.decimal128(9, 2))),
]
TEXT = pd.Series(["b", "a", None, "c"], dtype=object)
TEXT_STORAGE = [
    TEXT,
    *(
        TEXT.astype(t)
        for t in ["string", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())]
    ),
    TEXT.astype(pd.CategoricalDtype(["a", "b", "unused", "c"], ordered=True)),
    TEXT.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
]
FLAGS = pd.Series([True, False, None, True], dtype=object)
FLAG_STORAGE = [FLAGS, *(FLAGS.astype(t) for t in ["boolean", "bool[pyarrow]", "category"])]
DATES = pd.Series(pd.to_datetime(["1970-01-03", "1969-12-31", None, "2020-03-01"]))
DATE_STORAGE = [
    *(DATES.dt.as_unit(unit) for unit in ["s", "ms", "us", "ns"]),
    DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
    DATES.dt.date,
    DATES.dt.to_period("D"),
    DATES.astype("timestamp[us][pyarrow]"),
    DATES.astype("timestamp[us][pyarrow]").astype("date32[pyarrow]"),
]
SPANS = pd.Series(pd.to_timedelta([36, -6, None, 0], unit="h"))
SPAN_STORAGE = [
    SPANS,
    SPANS.dt.as_unit("s"),
    SPANS.astype(object),
    SPANS.astype("duration[s][pyarrow]"),
]


@pytest.mark.parametrize(
    ("terms", "values", "expected"),
    [
        *[("x + I(x * x)", v, [[5e4, 25e8], [3, 9], [7, 49]]) for v in NUMBER_STORAGE],
        *[("factor(x)", v, [[0, 1], [0, 0], [1, 0]]) for v in NUMBER_STORAGE],
        *[("x + I(x == 'a')", v, [[1, 0, 0], [0, 0, 1], [0, 1, 0]]) for v in TEXT_STORAGE],
        *[("x + I(x + x)", v, [[1, 2], [0, 0], [1, 2]]) for v in FLAG_STORAGE],
        *[("x", v, [[2], [-1], [18322]]) for v in DATE_STORAGE],
        *[("x", v, [[1.5], [-0.25], [0]]) for v in SPAN_STORAGE],
        ("log(x)", NUMBERS.astype("category"), np.log([[5e4], [3], [7]])),
    ],
    ids=lambda value: str(getattr(value, "dtype", value))[:24],
)
@pytest.mark.one_case_in(3)
def test_storage_does_not_matter(terms, values, expected):
    found = design(f"y ~ {terms}", with_x(values))
    for table in found.table, found.read(with_x(values)):
        assert table.usable.tolist() == [True, True, False, True]
        np.testing.assert_array_equal(table.X[:, 1:], expected)


@pytest.mark.parametrize("values", [*NUMBER_STORAGE, NUMBERS.astype("category")])
def test_numbers_and_labels(values):
    np.testing.assert_array_equal(numbers(values), [50000, 3, nan, 7])
    assert labels(values).tolist() == [50000, 3, None, 7]
    found = design("x ~ y", with_x(values))
    np.testing.assert_array_equal(found.table.observed, [50000, 3, nan, 7])


@pytest.mark.parametrize("values", TEXT_STORAGE)
def test_labels_of_text(values):
    assert labels(values).tolist() == ["b", "a", None, "c"]
    assert "holds text ('a', 'b', 'c')" in message(numbers, values)


def test_large_integers_stay_distinct_levels():
    found = design("y ~ factor(x)", with_x([2**60, 2**60 + 1]))
    assert found.table.X[:, 1].tolist() == [0, 1]


@pytest.mark.parametrize("term", ["gappy", "I(gappy > 0)", "scale(gappy)", "cut(gappy, 3)"])
def test_missing_predictors_keep_their_place(term):
    frame = TRAIN.assign(unused=nan).set_axis(["same"] * 60)
    table = design(f"y ~ {term}", frame).table
    assert np.flatnonzero(~table.usable).tolist() == [3, 17, 40]
    np.testing.assert_array_equal(table.X, design(f"y ~ {term}", TRAIN.dropna()).table.X)
    np.testing.assert_array_equal(table.y, TRAIN.dropna().y)
    np.testing.assert_array_equal(table.observed, TRAIN.y)


def test_is_na_keeps_only_the_rows_that_it_fills():
    frame = with_x([1, nan, nan, 4]).assign(z=[0, 1, 0, 1])
    table = design("y ~ ifelse(is.na(x) & z == 1, 9, x)", frame).table
    assert table.usable.tolist() == [True, True, False, True]
    assert table.X[:, 1].tolist() == [1, 9, 4]


def test_rows_without_a_response_teach_nothing():
    frame = with_x([1.0, 2, 3, 100]).assign(g=list("abac"), y=[1, 2, 3, nan])
    table = design("y ~ center(x) + g", frame).read(frame)
    np.testing.assert_array_equal(table.X[:, 1:], [[-1, 0], [0, 1], [1, 0], [98, 0.5]])
    np.testing.assert_array_equal(table.y, [1, 2, 3, nan])
    assert design("y ~ cut(x, 2)", frame).layout.names[1] == "cut(x, 2)[T.(2,3]]"


def test_keep():
    frame = with_x([0.0, 1, 2]).assign(g=list("cab"))
    found = FlatDesign("y ~ log(x) + g", frame, {}, keep=np.array([False, True, True]))
    assert found.table.usable.tolist() == [False, True, True]
    assert found.layout.names == ("Intercept", "log(x)", "g[T.b]")


@pytest.mark.parametrize("formula", ["log(y) ~ ns(x, 2) * g + offset(z) + cut(k, 2)", "y ~ 1"])
def test_new_rows_may_be_none_or_lack_the_response(formula):
    found = design(formula)
    assert found.read(NEW[:0]).X.shape == (0, len(found.layout.names))
    table = found.read(NEW.drop(columns="y"))
    assert np.isnan(table.y).all() and table.observed is None and len(table.X) == 6
    assert np.isnan(found.read(NEW.assign(y=None)).y).all()


@pytest.mark.parametrize("gap", [None, nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("name", ["x", "g", "flag", "day"])
def test_a_new_column_of_gaps(name, gap):
    table = design("y ~ scale(x) + g + flag + day").read(NEW.assign(**{name: gap}))
    assert not table.usable.any() and table.X.shape == (0, 6)


@pytest.mark.parametrize(
    ("term", "trained", "new", "expected"),
    [
        ("x", pd.Categorical([4, 6, 8]), [8.0], [0, 1]),
        ("x", pd.Categorical(["4", "6", "8"]), [6], [1, 0]),
        ("x", pd.Categorical(list("abc"), list("cba")), pd.Categorical(["a"], ["z", "a"]), [0, 1]),
        ("x", [4, 6, 8], pd.Categorical([8]), [8]),
        ("x", [True, False], [1], [1]),
        ("x", DATES, ["1970-01-11"], [10]),
        ("x", DATES, [dt.datetime(1970, 1, 1, 12)], [0.5]),
        ("factor(x)", [4, 6, 8], ["6"], [1, 0]),
        ("factor(x)", np.float32([0.1, 0.2]), [0.2], [1]),
        ("factor(x, labels=c('u', 'v'))", [4, 6], [6], [1]),
        ("as.numeric(x)", list("abc"), ["c"], [3]),
        ("as.numeric(x)", ["10", "2"], ["7"], [7]),
        ("I(x == 'a')", list("ab"), ["unseen"], [0]),
        ("cut(x, 2)", [0, 1], [1e9], [1]),
    ],
)
def test_new_rows_are_cast_to_the_training_kind(term, trained, new, expected):
    assert design(f"y ~ {term}", with_x(trained)).read(with_x(new)).X[0, 1:].tolist() == expected


@pytest.mark.parametrize(
    ("term", "trained", "new", "level"),
    [
        ("x", list("ab"), ["c"], "c"),
        ("x", pd.Categorical(["a", "b"], list("abc")), ["c"], "c"),
        ("factor(x %% 5)", [1, 2], [8], 3),
        ("cut(x, c(0, 1, 2, 3))", [1, 3], [2], "(1,2]"),
    ],
)
def test_an_unseen_level_is_coded_as_the_average(term, trained, new, level):
    table = design(f"y ~ {term}", with_x(trained)).read(with_x(new))
    assert table.unseen_levels == {term: [level]} and table.X.tolist() == [[1, 0.5]]


@pytest.mark.parametrize(
    ("term", "trained", "new", "expected"),
    [
        ("as.numeric(x)", list("ab"), ["c"], "no level 'c'"),
        ("x", [1, 2], ["1,5"], "decimal commas"),
        ("x", [1, 2], DATES, "held numbers in training and holds dates"),
        ("x", DATES, [2020], "held dates in training and holds numbers"),
        ("x", DATES, ["01/02/2020"], "pd.to_datetime"),
        ("x", DATES.dt.tz_localize("Asia/Tokyo"), DATES, "tz_localize('Asia/Tokyo')"),
        ("x", [True, False], [2], "True and False"),
    ],
)
def test_new_rows_that_cannot_be_read(term, trained, new, expected):
    assert expected in message(design(f"y ~ {term}", with_x(trained)).read, with_x(new))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,5", "2,25", "3"], "numbers as text ('1,5', '2,25'"),
        (["$3", "$4", "$3"], "'$3', '$4'"),
        (["1,200", "3,400"], "pd.to_numeric"),
        (["1.234,5", "2,5"], "numbers as text ('1.234,5'"),
        (["1", "2", "3", "\N{MINUS SIGN}4"], "('\N{MINUS SIGN}4', '1'"),
        (["1", "(2)", "3-"], "numbers as text ('(2)', '3-'"),
        (["10%", "12.5%"], "numbers as text"),
        (["1", "2", "?", "2"], "along with '?'"),
        ([1.5, 2.5, "oops", 3.5], "along with 'oops'"),
        (["1", "2", "3"], "factor(x)"),
        (["<5"] * 20 + [f"{i}.5" for i in range(5, 17)], "along with '<5'"),
        ([f"{i} kg" for i in range(12)] * 3, "numbers as text"),
        (["1.5", "2", "x", "3"], "header is repeated"),
        (["2020-01-02", "2020-01-03"], "pd.to_datetime"),
        (["2020-01-02", "2020-01-03", "unknown"], """(df['x'], errors="coerce")"""),
        (["1/2/2020 10:30", "13/2/2020 11:00"], "dates as text"),
        (["2 Jan 2020", "March 3, 2020"], "dates as text"),
        (["Ann", "Bob", "Cy"], '". - x"'),
        ([1.0, -np.inf], "x is infinite or undefined in 1 row (index 1)"),
        ([[1], [2]], "one real number"),
        ([1j, 2j], "one real number"),
        ([nan, nan], "'x' (2)"),
        ([], "no rows"),
    ],
)
def test_columns_that_are_refused(values, expected):
    assert expected in message(design, "y ~ .", with_x(values))


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("factor(x)", ["1,5", "2,5", "3"]),
        ("C(x)", [f"id{i}" for i in range(30)]),
        ("x", pd.Categorical(["1", "2", "3"])),
        ("x", ["3", "4", "6", "rotary"] * 5),
        ("x", ["10-19", "20-29", "30+"] * 2),
        ("x", ["0.5mg", "1mg"] * 2),
        ("x", ["<5", ">5"] * 2),
        ("x", ["none", "1", "2"] * 4),
        ("x", [f"{year}{form}" for year in range(1, 7) for form in "AB"] * 2),
        ("x", ["only"] * 3),
        ("x", ["__import__('os')", "1/0 +"] * 2),
    ],
)
def test_columns_that_are_categories(term, values):
    X = design(f"y ~ {term}", with_x(values)).table.X
    assert X.shape[1] == np.linalg.matrix_rank(X) == len(set(values))


@pytest.mark.parametrize("formula", ["y ~ log(x)", "y ~ I(x)", "y ~ I(x > 2)", "x ~ y"])
def test_numbers_as_text_inside_terms(formula):
    assert "decimal commas" in message(design, formula, with_x(["1,5", "2,5", "3"]))


def test_variant_spellings_warn():
    with pytest.warns(ConformalWarning, match="'Male', 'male', 'male '"):
        design("y ~ x", with_x(["male", "Male", "male ", "female"]))


def test_duplicate_labels_matter_only_where_used():
    frame = TRAIN[["y", "x", "z", "z"]]
    assert design("y ~ x", frame).layout.names == ("Intercept", "x")
    assert "2 columns have that label" in message(design, "y ~ .", frame)
    assert "sample_weight uses 'z'" in message(column, frame, "z", "sample_weight")
    assert "Did you mean 'x'?" in message(column, frame, "X", "sample_weight")


def test_names_in_the_index_or_in_levels():
    assert "reset_index" in message(design, "y ~ x", TRAIN.set_index("x"))
    assert "flatten" in message(design, "y ~ x", pd.concat({"y": TRAIN}, axis=1))


def test_a_fit_shares_nothing_with_the_frame():
    frame, formula = TRAIN[["y", "x", "z", "g"]].copy(), "y ~ x + ns(z, 2) + g + offset(x)"
    fit, expected = frame.conformal.fit(formula, method="cv_plus"), TRAIN.conformal.cv_plus(formula)
    for name in "y", "x", "z":
        values = frame[name].to_numpy()
        values.flags.writeable = True
        values[:] = 0
    np.testing.assert_array_equal(fit.predict()[["y", "upper"]], expected[["y", "upper"]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y;x\n1;2\n3;4\n", 'sep=";"'),
        ("y;x\n1,5;2,5\n3,5;4,5\n", 'decimal=","'),
        ("y\tx\n1\t2\n", r'sep="\t"'),
        ("y x\n1 2\n", r'sep=r"\s+"'),
        ("Survey\ny,x\n1,2\n", "header=1"),
        ("Survey,\n,\n\ny,x\n1,2\n", "header=2"),
        ("Survey\ny;x\n1;2\n", 'header=1, sep=";"'),
        ("y, x\n1, 2\n", "df.columns.str.strip()"),
        ("y,x\nkg,cm\n1,2\n3,4\n5,6\n", "along with 'kg'"),
        ("y,x\n1,2\n3,4\n5,6\nTotal,12\n", "along with 'Total'"),
    ],
)
def test_a_misread_file_points_at_the_cause(text, expected):
    assert expected in message(design, "y ~ x", pd.read_csv(io.StringIO(text)))


def test_blank_rows_are_incomplete_rows():
    table = design("y ~ x", pd.read_csv(io.StringIO("y,x\n1,2\n,\n\n3,4\n"))).table
    assert table.usable.tolist() == [True, False, True] and table.X[:, 1].tolist() == [2, 4]
