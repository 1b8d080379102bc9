"""What can be written, and what is said when it cannot."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from pdconformal.errors import ConformalWarning
from pdconformal.formula import caller_namespace
from pdconformal.formula.names import Scope
from pdconformal.formula.terms import parse
from tests.formula.common import NEW, TRAIN, FlatDesign, design, message, with_x

x, z, k, g, y = TRAIN.x, TRAIN.z, TRAIN.k, TRAIN.g, TRAIN.y

LAST_COLUMN = {
    "I(k^2)": k * k,
    "I(k**2)": k * k,
    "{k^2 + 1}": k * k + 1,
    "I(2 * k // 3)": 2 * k // 3,
    "I(2 * k % 3)": 2 * k % 3,
    "exp10(k)": 10.0**k,
    "2:x": 2 * x,
    "2:x:g": 2 * x * (g == "c"),
    "np.log(x)": np.log(x),
    "np.exp(flag)": np.where(TRAIN.flag, np.e, 1),
    'np.where(g == "a", x, 0)': x * (g == "a"),
    'Q("body mass")': TRAIN["body mass"],
    "x.clip(upper=5).abs()": np.minimum(x, 5),
    "x.apply(lambda u: u**2)": x * x,
    "{[2 * u for u in x]}": 2 * x,
    'g.map({"a": 1, "b": 4, "c": 9})': np.select([g == "a", g == "b"], [1, 4], 9),
    'I(g.str.upper() == "A")': g == "a",
    'I(g > "a")': g != "a",
    'I(g == "a" | g == ")~|")': g == "a",
    "I((x > 2) & ~flag)": (x > 2) & ~TRAIN.flag,
    "I(2 < x < 5)": x.between(2, 5, inclusive="neither"),
    "day.dt.month": TRAIN.day.dt.month,
    "day.dt.isocalendar().week": TRAIN.day.dt.isocalendar().week,
    "pd.to_datetime(day).dt.month": TRAIN.day.dt.month,
    "day.map(lambda t: t.day)": TRAIN.day.dt.day,
    'I((day - pd.Timestamp("1970-01-01")).dt.days)': (TRAIN.day - pd.Timestamp(0)).dt.days,
    "(x - z).abs()": abs(x - z),
    "(x > 3).astype(int)": x > 3,
    'g.str.split("-").str[0]': g == "c",
    "poly(x, 3, raw=True)[:, 1]": x * x,
    "I(center(x) * center(x))": (x - x.mean()) ** 2,
    "standardize(x)": (x - x.mean()) / x.std(ddof=0),
    "z +\n  # a comment\n  log (x)\n": np.log(x),
}


@pytest.mark.parametrize("term", LAST_COLUMN)
def test_values(term):
    X = design(f"y ~ {term}").table.X
    np.testing.assert_allclose(X[:, -1], np.asarray(LAST_COLUMN[term], dtype=float))


@pytest.mark.parametrize(
    "terms",
    [
        "C(g, Treatment('b')) * x",
        "C(g, Sum) + C(h, contr.SAS) + C(k, Diff)",
        "C(k, contr.treatment(3))",
        "C(g, levels=['c', 'a', 'b']):h",
        "g:h:x + 0",
        "cr(x, df=4) + cc(z, df=3, constraints='center')",
        "cr(w, df=5) + cc(k, df=2) + cr(x, df=4, lower_bound=2, extrapolation='clip')",
        "0 + bs(x, df=5, include_intercept=True, lower_bound=0, upper_bound=12)",
        "bs(x, knots=[5], lower_bound=2, upper_bound=8, extrapolation='clip')",
        "poly(x, 2, True) + scale(z, ddof=0)",
        "hashed(g, levels=4)",
    ],
)
def test_formulaic_syntax_gives_formulaics_matrix(terms):
    expected = model_matrix(terms, TRAIN.astype({"g": object, "h": object}), context={})
    np.testing.assert_allclose(design(f"y ~ {terms}").table.X, expected, atol=1e-12)


ERRORS = {
    "y ~ x + x^2": "I(x^2)",
    "y ~ log(x)**3": "I(log(x)^3)",
    "y ~ x * x": "I(x^2)",
    "y ~ (x + z)^k": "Cannot read",
    "y ~ 2 * x": "I(2 * x)",
    "y ~ 1 / x": "I(1 / x)",
    "y ~ 0:x": "cannot be a term",
    "y ~ x + 2:x": "Cannot read",
    "y ~ x * -z": "Cannot read",
    "y ~ 0 + x + 2:3": "Cannot read",
    "y ~ x^(1/2)": "I(x^k)",
    "y ~ x z": "Cannot read",
    "y ~ x) + (z": "Cannot read",
    "y ~ x^-1": "I(x^-1)",
    "y ~ cr(x, knots=20)": "inside its bounds",
    "y ~ x - 2": "inside I()",
    "y ~ x > 3": "I(x > 3)",
    "y ~ x +": "Cannot read",
    "y ~ log(x": "not closed",
    "y ~ poly(x, 2)[, 1": "not closed",
    "y ~ poly(x, 2)[, 0]": "columns 1 to 2",
    "y ~ bs(x, knots=quantile(x)[2:4])": "count from 1",
    "y ~ C(g, contr.sum(4))": "each of the 3 levels",
    "y ~ I(x if flag else 0)": "use ifelse()",
    "y ~ day.where(flag, 0)": "a mix of date and number values",
    "y ~ 0": "y ~ 1",
    "y ~ . - gapy": "Did you mean 'gappy'?",
    "y ~ log(Sepal.Lenght)": "Did you mean 'Sepal.Length'?",
    "y ~ body mass": "`body mass`",
    "log(body mass) ~ x": "`body mass`",
    'y ~ "x"': "`x`",
    "y ~ I(g == a)": "in quotes: 'a'",
    'y ~ I(g = "a")': "==",
    "y ~ I(g == “a”)": "typographic",
    "y ~ df$x": "Write x for df$x",
    "y - z ~ x": "I(y - z)",
    "y/z ~ x": "I(y/z)",
    "y + z ~ x": "I(y + z)",
    "cbind(y, z) ~ x": "one numeric response",
    "g ~ x": "numeric response",
    "factor(k) ~ x": "numeric response",
    "scale(y) ~ x": "learns from the data",
    "y ~ x + log(y)": "both sides",
    "y + x": "one ~",
    "~ x": "one ~",
    "y ~ x ~ z": "one ~",
    "y ~ x + (1 | g)": "factor(g)",
    "y ~ x | g": "factor(g)",
    "y ~ s(x)": "ns(x, df=4)",
    "y ~ sqr(x)": "Did you mean 'sqrt'?",
    "y ~ np.lgo(x)": "Did you mean 'log'?",
    "y ~ ns(x, dof=3)": "'dof'",
    "y ~ poly(k, 4)": "4 distinct values",
    "y ~ log(g)": "'g' holds text",
    "y ~ I(2 * g)": "'g' holds text",
    "y ~ relevel(g, ref='q')": "'a', 'b', 'c'",
    "y ~ C(g, Treatment('q'))": "contrasts",
    "y ~ factor(g, levels=c('a', 'b'))": "'c' are not among its levels",
    "y ~ x - offset(z)": "Put the sign inside",
    "y ~ x:offset(z)": "term of its own",
    "y ~ log(offset(x))": "term of its own",
    "y ~ log(w)": "log(w) is infinite or undefined in 27 rows (index 0, 1, 3, 6, 8)",
    "log(w) ~ x": "log(w) is infinite or undefined in 27 rows",
    "y ~ I(log(z) > 0)": "undefined",
    "y ~ cut(x, c(2, 5))": "gives no level",
    "y ~ I(x * 9^9^9)": "infinite",
    "y ~ I(x * 1e200):I(k * 1e200)": "too large",
    "y ~ ns(x, df=1e9)": "1,000,000,000 columns",
    "y ~ poly(x, z, k, degree=100)": "176,850 columns",
    "y ~ cut(x, 1e8)": "100,000,000 columns",
    "y ~ factor(x):factor(z):factor(day)": "the limit is 5,000",
}


@pytest.mark.parametrize("formula", ERRORS)
def test_errors(formula):
    assert ERRORS[formula] in message(design, formula)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x - x.mean())",
        "y ~ I(x - mean(x))",
        "y ~ I(x / x.max())",
        "y ~ I(x - np.min(x))",
        "y ~ I(x > x.median())",
        "y ~ pmin(x, x.quantile(0.98))",
        "y ~ x.rank()",
        "y ~ np.gradient(x)",
        "y ~ x.groupby(g).transform('mean')",
        "y ~ gappy.fillna(gappy.mean())",
        "y ~ cut(x, quantile(x))",
        "y ~ pd.qcut(x, 3)",
        "y ~ scale(x / x.max())",
        "y ~ poly(x - x.mean(), 2)",
        "y ~ ns(x.rank(), 3)",
        "y ~ offset(x - x.mean())",
        "I(y - y.mean()) ~ x",
    ],
)
def test_a_term_may_not_depend_on_other_rows(formula):
    assert "Use center(x)" in message(design, formula)


@pytest.mark.parametrize("inner", ["log(w)", "1 / w", "sqrt(w - 0.01)"])
@pytest.mark.parametrize("outer", ["scale({})", "poly({}, 2)", "ns({}, 3)", "bs({})", "cut({}, 3)"])
def test_undefined_values_are_not_lost_in_a_transform(outer, inner):
    assert "in 27 rows (index 0, 1, 3, 6, 8)" in message(design, "y ~ " + outer.format(inner))


def test_dependence_that_only_new_rows_reveal():
    found = design("y ~ x.fillna(x.mean())")
    assert "other rows" in message(found.read, NEW.assign(x=[1, 2, np.nan, 4, 5, 6]))


def test_a_test_that_is_never_true_warns():
    with pytest.warns(ConformalWarning, match="False in every row"):
        design("y ~ x + I(g == 'A')")


def test_limits_are_checked_before_building():
    wide = pd.DataFrame(np.ones((2, 41))).add_prefix("x")
    assert "1,221,246,131 columns" in message(design, "x0 ~ .^10", wide)
    assert "the limit is 5,000" in message(design, "x0 ~ " + "*".join(wide.columns[1:]), wide)
    long = with_x(np.arange(300_000) % 1000)
    assert "300,000,000 cells" in message(design, "y ~ factor(x)", long)


@pytest.mark.parametrize(
    ("term", "pattern", "expected"),
    [
        (".", "id{}", "50,000 different values in 50,000 rows"),
        ("x", "{},5", "decimal commas"),
        ("factor(x)", "id{}", "at least 50,000 columns"),
    ],
)
def test_too_many_levels_are_refused_before_they_are_sorted(term, pattern, expected, monkeypatch):
    monkeypatch.delattr("pdconformal.formula.design.ColumnTable")  # which gets the sorted columns
    frame = with_x([pattern.format(i) for i in range(50_000)])
    assert expected in message(design, f"y ~ {term}", frame)


def test_levels_of_unusable_rows_do_not_count_against_the_limit():
    frame = with_x(np.arange(50_000)).assign(z=lambda f: f.x.where(f.x < 3))
    assert design("y ~ factor(x) + z", frame).table.X.shape == (3, 4)
    assert FlatDesign("y ~ factor(x)", frame, {}, keep=frame.x < 3).table.X.shape == (3, 3)
    assert design("z ~ factor(x)", frame).table.X.shape == (3, 3)
    assert FlatDesign("y ~ 1", frame, {}, keep=frame.x < 3).table.X.shape == (3, 1)


@pytest.mark.parametrize(
    ("label", "written"),
    [
        ("Sepal.Length", "Sepal.Length"),
        ("Sepal.Length", "`Sepal.Length`"),
        ("class", "`class`"),
        ("yield", "yield"),
        ("lambda", "lambda"),
        ("\N{MICRO SIGN}g", "\N{MICRO SIGN}g"),
        ("\N{MICRO SIGN}g", "\N{GREEK SMALL LETTER MU}g"),
        ("आयु", "आयु"),
        *[(name, name) for name in ("C", "I", "log", "T", "pi", "np", "f0", "_column0")],
        *[(name, f"`{name}`") for name in ("1", 1, 0, "a:b", "it's (%)", "y ~ 1", ".", "1/0")],
    ],
)
def test_any_column_name(label, written):
    frame = pd.DataFrame({"y": y, label: x})
    found = design(f"y ~ {written} + log({written}) + I({written}^2)", frame)
    assert found.layout.names == ("Intercept", str(label), f"log({written})", f"I({written}^2)")
    np.testing.assert_allclose(found.table.X[:, 1:], np.c_[x, np.log(x), x * x])
    assert design("y ~ .", frame).predictors == {label: "numeric"}
    assert design(f"log({written}) ~ .", frame).layout.names == ("Intercept", "y")


def test_names_stay_distinct():
    frame = pd.DataFrame({"y": y, "Intercept": z, "log(x)": k, "x": x})
    found = design("y ~ . + log(x)", frame)
    assert len(set(found.layout.names)) == 5
    np.testing.assert_allclose(found.table.X[:, 1:], np.c_[z, k, x, np.log(x)])


def test_a_formula_may_be_long_but_not_deep():
    wide = pd.DataFrame(np.ones((2, 1200))).add_prefix("x")
    assert design("x0 ~ " + " + ".join(wide.columns[1:]), wide).table.X.shape == (2, 1200)
    assert "Cannot read" in message(design, "y ~ " + "(" * 500 + "x" + ")" * 500)


def test_one_term_however_it_is_spelt():
    assert design("y ~ x + `x` + I(x^2) + I( x ^ 2 ) - I(x^ 2)").layout.names == ("Intercept", "x")


def test_dot_leaves_out_the_response_and_reserved_columns():
    found = FlatDesign("log(y / x) ~ .", TRAIN[["y", "x", "z", "k", "w"]], {}, reserved=["k"])
    assert list(found.predictors) == ["z", "w"]


@pytest.mark.parametrize("terms", [".^2", "x * ."])
def test_dot_may_stand_for_one_column(terms):
    assert design(f"y ~ {terms}", TRAIN[["y", "x"]]).layout.names == ("Intercept", "x")


def test_layout():
    found = design("y ~ poly(x, 2):g + factor(k) + day + flag")
    assert found.predictors == {
        "x": "numeric",
        "g": "categorical",
        "k": "categorical",
        "day": "date",
        "flag": "categorical",
    }
    intercept, (by_k,), (day,), _, (curve, by_g) = found.layout.terms
    assert intercept == () and (day.name, day.width, day.coding) == ("day", 1, None)
    assert by_k.levels == (1, 2, 3, 4) and np.array_equal(by_k.coding, np.eye(4)[:, 1:])
    assert (curve.name, curve.width) == ("poly(x, 2)", 2)
    assert by_g.levels == ("a", "b", "c") and np.array_equal(by_g.coding, np.eye(3))
    assert found.layout.names[-3:-1] == ("poly(x, 2)[2]:g[b]", "poly(x, 2)[1]:g[c]")


UNDONE = {
    "y": y,
    "I(y)": y,
    "log(y)": np.log(y),
    "np.log(y)": np.log(y),
    "ln(y)": np.log(y),
    "log10(y)": np.log10(y),
    "np.log2(y)": np.log2(y),
    "log(y, 2)": np.log2(y),
    "log(base=10, x=y)": np.log10(y),
    "log(y) / log(2)": np.log2(y),
    "log1p(y)": np.log(y + 1),
    "log(y + 1)": np.log(y + 1),
    "I(log(shift + `y`))": np.log(y + 3),
    "100 * log(y / 2 - 1)": 100 * np.log(y / 2 - 1),
    "sqrt(y)": np.sqrt(y),
    "y^0.5": np.sqrt(y),
    "I(y**(1/2))": np.sqrt(y),
    "np.power(y, 0.5)": np.sqrt(y),
}
DERIVED = {
    "1/y": 1 / y,
    "-log(y)": -np.log(y),
    "log(y, 0.5)": -np.log2(y),
    "log(20 - y)": np.log(20 - y),
    "log(y / x)": np.log(y / x),
    "log(y, x)": np.log(y) / np.log(x),
    "I(y / 1000)": y / 1000,
    "y^2": y * y,
    "I(g == 'a')": (g == "a") * 1.0,
}


@pytest.mark.parametrize("left", [*UNDONE, *DERIVED])
def test_response(left):
    found = design(f"{left} ~ z", ln=np.log, shift=3)
    response, table, derived = found.response, found.table, left in DERIVED
    assert (response.label, response.derived) == (left if derived else "y", derived)
    np.testing.assert_allclose(table.y, (UNDONE | DERIVED)[left])
    np.testing.assert_allclose(table.observed, DERIVED.get(left, y))
    np.testing.assert_allclose(response.undo(table.y), table.observed)
    np.testing.assert_allclose(response.apply(table.observed), table.y)


@pytest.mark.filterwarnings("error")
def test_undo_at_the_extremes():
    ends = np.array([-np.inf, -2, 1e200, np.inf, np.nan])
    undone = design("sqrt(y) ~ 1").response.undo(ends)
    np.testing.assert_array_equal(undone, [0, 0, np.inf, np.inf, np.nan])
    undone = design("log(y + 1) ~ 1").response.undo(ends)
    np.testing.assert_allclose(undone, [-1, np.exp(-2) - 1, np.inf, np.inf, np.nan])


def test_transforms_win_over_variables_and_columns_over_both():
    mine = {"C": 2.0, "I": np.eye(2), "scale": len, "x": 0, "T": 3}
    found = design("y ~ C(h) + scale(x) + I(x * C / T) + poly(z, 1, raw=T)", **mine)
    expected = np.c_[TRAIN.h == "v", (x - x.mean()) / x.std(), x * 2 / 3, z]
    np.testing.assert_allclose(found.table.X[:, 1:], expected)
    assert found.captured == {"C": 2.0, "T": 3}


def test_variables_are_captured_once():
    notebook = {"__name__": "__main__", "knots": [3, 5], "power": 2, "unused": (i for i in [])}
    exec("def f(v): return v**power\nhalf = lambda v: v / power", notebook)
    found = FlatDesign("y ~ f(x) + half(z) + bs(x, knots=knots)", TRAIN, notebook)
    assert set(found.captured) == {"f", "half", "knots"}
    notebook["knots"][0], notebook["power"], notebook["f"] = 4, 3, None
    for copy in found, pickle.loads(cloudpickle.dumps(found)):
        np.testing.assert_array_equal(copy.read(TRAIN).X, found.table.X)
    np.testing.assert_allclose(found.table.X[:, 1:3], np.c_[x**2, z / 2])


FACTOR = 2


def scaled(values):
    values *= FACTOR  # in place
    return values


def test_a_lambda_or_comprehension_sees_the_variables_around_it():
    knot, power = 4, 0  # noqa: F841

    def fit(power):
        return [
            TRAIN.pipe(lambda f: FlatDesign("y ~ I((x - knot)^power)", f, caller_namespace()))
            for _ in range(1)
        ]

    np.testing.assert_allclose(fit(2)[0].table.X[:, 1], (x - 4) ** 2)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_users_function_is_given_dates(zone):
    frame = TRAIN.assign(day=TRAIN.day.dt.tz_localize(zone))
    found = design("y ~ weekday(day)", frame, weekday=lambda dates: dates.dt.day_of_week)
    np.testing.assert_array_equal(found.table.X[:, 1], TRAIN.day.dt.day_of_week)


def test_a_function_from_the_callers_module_is_captured_too(monkeypatch):
    frame = TRAIN.copy()
    found = FlatDesign("y ~ scaled(x) + x", frame, caller_namespace())
    monkeypatch.setitem(globals(), "FACTOR", 5)
    np.testing.assert_allclose(found.read(frame).X[:, 1:], np.c_[2 * x, x])
    pd.testing.assert_frame_equal(frame, TRAIN)


@pytest.mark.parametrize(
    "term", ["v", "log(v)", "I(x * v)", "ifelse(flag, v, 0)", "gappy:I(x + v)"]
)
@pytest.mark.parametrize("v", [np.arange(60.0), list(range(60)), z, z[::-1]])
def test_row_wise_values_come_from_the_frame(term, v):
    assert "df.assign" in message(design, f"y ~ {term}", v=v)


def test_a_variable_does_not_stand_in_for_a_column():
    assert "'age', which is not a column" in message(design, "y ~ x + age", age=30)
    assert "name the column alone" in message(design, "y ~ df.x", df=TRAIN)
    assert "not a column" in message(design("y ~ x", x=x).read, NEW.drop(columns="x"))


@pytest.mark.filterwarnings("error")
def test_backslashes_in_strings():
    frame = pd.DataFrame({"y": [1.0, 2, 3], "g": ["a1", "b", "\\"], "a\\d": [4, 5, 6]})
    terms = r"""g.str.contains("\d") + g.str.contains(r'\d') + I(g == "\\") + Q("a\d")"""
    parsed = parse(f"y ~ {terms}", Scope(frame, {}), ())
    assert [factor.labels for factor in parsed.factors.values()] == [["g"]] * 3 + [["a\\d"]]
    expected = [[1, 1, 0, 4], [0, 0, 0, 5], [0, 0, 1, 6]]
    assert design(f"y ~ {terms}", frame).table.X[:, 1:].tolist() == expected
