"""Properties that hold for generated frames and formulas."""

import warnings

import numpy as np
import pandas as pd
from formulaic import Formula
from hypothesis import given, settings
from hypothesis import strategies as st

from pdconformal.errors import ConformalError, ConformalWarning
from tests.formula.common import NEW, TRAIN, design, with_x


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


TERMS = ["{x}", "log({x})", "I({k}^2)", "{g}", "{x}:{g}", "factor({k})", "ns({x}, 3)", "{flag}"]
TERMS += ["poly({k}, 2)", "cut({x}, 3)", "I({g} == 'a' | {flag})", "scale({gappy})", "{day}"]
terms = st.lists(st.sampled_from(TERMS), min_size=1, max_size=4).map(" + ".join)
STORAGE = {
    "y": ["Float64", object],
    "x": ["Float64", "float64[pyarrow]", object],
    "k": ["int8", "UInt8", "float32", "int16[pyarrow]", object],
    "g": ["string", "category", "string[pyarrow]", object],
    "flag": ["boolean", "bool[pyarrow]", object],
    "gappy": ["Float64", "float64[pyarrow]", object],
    "day": ["datetime64[s]", "datetime64[ns]", "timestamp[ms][pyarrow]", object],
}
OWN_NAMES = {name: name for name in STORAGE}
INDEXES = [
    np.zeros(60),
    np.arange(60)[::-1],
    pd.date_range("2020", periods=60),
    pd.MultiIndex.from_product([list("ab"), range(30)]),
]
LETTERS = "xyT_é\N{MICRO SIGN}आ\N{COMBINING ACUTE ACCENT}😀01.~+-*/:^%|$#=,()[]{}'\"\\ \t\n\0"
names = st.text(LETTERS, min_size=1, max_size=5)


@examples(60)
@given(
    terms,
    st.fixed_dictionaries({name: st.sampled_from(types) for name, types in STORAGE.items()}),
    st.lists(names, min_size=7, max_size=7, unique=True),
    st.permutations(list(STORAGE)),
    st.sampled_from(INDEXES),
)
def test_dtype_names_order_and_index_change_nothing(terms, dtypes, labels, order, index):
    formula = "log({y}) ~ " + terms
    expected = design(formula.format(**OWN_NAMES)).table
    renamed = dict(zip(STORAGE, labels, strict=True))
    frame = TRAIN[order].astype(dtypes).rename(columns=renamed).set_axis(index)
    found = design(formula.format(**{k: f"`{v}`" for k, v in renamed.items()}), frame)
    for table in found.table, found.read(TRAIN[order].rename(columns=renamed)):
        for field in "usable", "X", "y", "observed":
            np.testing.assert_array_equal(getattr(table, field), getattr(expected, field))


@examples(60)
@given(terms, st.lists(st.integers(0, 59), min_size=1, max_size=5))
def test_a_row_does_not_depend_on_the_others(terms, positions):
    found = design("y ~ " + terms.format(**OWN_NAMES))
    usable = found.table.usable
    expected = found.table.X[[usable[:i].sum() for i in positions if usable[i]]]
    np.testing.assert_allclose(found.read(TRAIN.iloc[positions]).X, expected, atol=1e-13)


products = st.recursive(
    st.sampled_from(["x", "z", "g", "h", "C(k)"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++-*:"), inner),
    max_leaves=5,
)
PLAIN = TRAIN.astype({"g": object, "h": object})


@examples(40)
@given(st.sampled_from(["", "0 + "]), products, st.sampled_from("+*:"), products)
def test_terms_and_their_levels_are_formulaics(start, left, operator, right):
    terms = f"{start}w + {left} {operator} {right}"
    try:
        found = design(f"y ~ {terms}")
    except ConformalError as error:
        assert "crossed with itself" in str(error)
        return
    expected = Formula(terms).get_model_matrix(PLAIN, context={})
    np.testing.assert_allclose(found.table.X, expected)


ATOMS = ["x", "z", "k", "g", "flag", "day", "gappy", "Sepal.Length", "`body mass`", "y", "."]
ATOMS += ["0", "1", "2", "0.5", "'a'", "TRUE", "NA", "NULL", "typo"]
CALLS = ["I", "log", "sqrt", "factor", "C", "relevel", "cut", "poly", "ns", "bs", "cr", "scale"]
CALLS += ["offset", "ifelse", "c", "pmin", "is.na", "seq", "as.numeric", "interaction", "cbind"]
CALLS += ["mean", "np.log", "hashed", "round", "as.Date", "x.abs"]
OPERATORS = [*"+-*/:^>&|,", "%in%", "%%", "==", ",df=", ",knots="]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("{}({})".format, st.sampled_from([*CALLS, "", "-", "!"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(CALLS), inner, inner),
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
    ),
    max_leaves=5,
)
noise = st.text("xyg.012+-*/:^%|~()[]{}`'\"\\#=, \n", max_size=8)


@examples(600)
@given(st.just("y") | st.just("log(y)") | expressions, expressions | noise)
def test_a_formula_works_or_raises_our_error(left, right):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConformalWarning)
        try:
            found = design(f"{left} ~ {right}")
            tables = [found.table, found.read(NEW)]
            if found.terms.learns:
                found.terms.learn(found.table.rows[:30])(tables[1].rows)
        except ConformalError:
            return
    for table in tables:
        assert table.X.shape == (table.usable.sum(), len(found.layout.names))
        assert np.isfinite(table.X).all()


ORDERED = ["ns(x, 3)", "bs(x, 6)", "cut(x, 3)", "ns(x, 4, Boundary.knots=c(2, 9))"]
ORDERED += ["bs(x, knots=5) + ns(I(x %% 4), 2)", "cr(x, 4)", "cc(x, 3, lower_bound=2)"]
values = st.lists(st.integers(0, 24).map(lambda v: v / 2), min_size=2, max_size=14)


@examples(80)
@given(st.sampled_from(ORDERED), values, values)
def test_rows_in_a_group_teach_the_same(term, old, new):
    found = design(f"y ~ {term}", with_x(np.arange(25) / 2))
    rows, more = found.read(with_x(old)).rows, found.read(with_x(new)).rows
    without = [rows[np.arange(len(old)) != i] for i in range(len(old))]
    added = [rows + more[i : i + 1] for i in range(len(new))]
    for groups, samples in [
        (found.terms.shared_designs(rows), without),
        (found.terms.shared_designs(rows, more), added),
    ]:
        first = {}
        for group, sample in zip(groups, samples, strict=True):
            X = found.terms.learn(sample)(found.table.rows).X
            np.testing.assert_array_equal(X, first.setdefault(group, X))
