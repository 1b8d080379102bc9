"""Frames that have been through a file: row numbers, shifted columns, numbers as text, accents."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

from pdconformal.errors import ConformalWarning
from pdconformal.formula import labels
from pdconformal.formula.columns import find_levels
from pdconformal.formula.names import Scope
from pdconformal.formula.terms import parse
from tests.formula.common import design, message, with_x

rng = np.random.default_rng(0)
N = 200
DATA = pd.DataFrame({"y": rng.normal(size=N), "x": rng.normal(size=N), "g": ["a", "b"] * (N // 2)})


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def first(label, values, frame=DATA):
    return frame.assign(**{label: values})[[label, *frame]]


def row_numbers(formula, frame):
    return parse(formula, Scope(frame, {}), ()).row_numbers


SELECTIONS = {
    "all": lambda frame: frame,
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "sampled": lambda frame: frame.sample(50, random_state=0),
    "filtered": lambda frame: frame[frame.x > 0],
    "last": lambda frame: frame.tail(30),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
@pytest.mark.parametrize(
    "saved",
    [
        read(DATA.to_csv()),
        read(read(DATA.to_csv()).to_csv()),
        read(pd.concat([DATA[:50]] * 4).to_csv()),
        DATA.reset_index(),
        DATA.reset_index().reset_index(),
        *(first(label, np.arange(1, N + 1)) for label in ["X", "...1", "rownames", ""]),
    ],
    ids=lambda frame: ",".join(frame.columns),
)
@pytest.mark.one_case_in(3)
def test_dot_leaves_out_saved_row_numbers(saved, select):
    frame = select(saved)
    assert row_numbers("y ~ .", frame) == list(saved.columns[:-3])
    np.testing.assert_array_equal(
        design("y ~ .", frame).table.X, design("y ~ x + g", frame).table.X
    )


def test_naming_a_row_number_insists():
    frame = DATA.reset_index()
    assert design("y ~ . + index", frame).table.X[:, -1].tolist() == list(range(N))
    for formula in "y ~ . + index", "y ~ . - index", "y ~ x", "index ~ .":
        assert row_numbers(formula, frame) == []


@pytest.mark.parametrize(
    "frame",
    [
        *(first(label, np.arange(1, N + 1)) for label in ["dose", "t", "X1"]),
        first("x", np.arange(N), DATA[["y", "g"]]),
        first("X", np.arange(N), DATA[["y"]]),
        DATA.assign(X=np.arange(N)),
        *(first(label, np.arange(1820, 1820 + N)) for label in ["year", "index", "Unnamed: 0"]),
        *(first(label, rng.normal(size=N)) for label in ["X", "index", "Unnamed: 0"]),
        *(first(label, rng.integers(0, 90, N)) for label in ["X", "index"]),
        *(first(label, np.arange(N) * 5) for label in ["X", "index"]),
        first("X", rng.choice(10**6, N, replace=False)),
        first("index", 1000 + np.cumsum(rng.integers(1, 9, N))),
        first("Unnamed: 0", rng.integers(0, 2, N)),
    ],
)
def test_dot_keeps_real_predictors(frame):
    assert list(design("y ~ .", frame).predictors) == list(frame.columns.drop("y"))


def with_commas(frame, ending=",", header=""):
    top, *lines = frame.to_csv(index=False).splitlines()
    return "\n".join([top + header, *(line + ending for line in lines)])


@pytest.mark.parametrize("ending", [",", ",,", ", "])
@pytest.mark.parametrize(
    "frame",
    [
        DATA,
        DATA[:1],
        DATA[["g", "y", "x"]],
        first("name", [f"n{i}" for i in range(N)]),
        first("age", rng.integers(18, 90, N)),
        first("treated", rng.integers(0, 2, N)),
        first("price", rng.integers(100_000, 400_000, N)),
        first("id", np.arange(N)),
        first("PatientID", np.arange(1, N + 1), DATA[["g", "y", "x"]]),
    ],
    ids=lambda frame: frame.columns[0],
)
def test_shifted_columns_are_refused(frame, ending):
    text = with_commas(frame, ending)
    assert "index_col=False" in message(design, "y ~ x", read(text))
    assert "index_col=False" in message(Scope, read(text), {})


def test_the_advice_for_shifted_columns_is_right():
    for frame in read(with_commas(DATA), index_col=False), read(with_commas(DATA, header=",")):
        np.testing.assert_allclose(design("y ~ .", frame).table.X, design("y ~ .", DATA).table.X)


@pytest.mark.parametrize(
    "frame",
    [
        *(select(DATA) for select in SELECTIONS.values()),
        DATA.iloc[[150, 170, 151]],
        DATA[1:],
        DATA.sample(N, replace=True, random_state=0),
        pd.concat([DATA[:4]] * 5),
        pd.concat({"one": DATA, "two": DATA}),
        DATA.set_index("g"),
        DATA.set_axis(pd.date_range("2020", periods=N)),
        DATA.set_axis(list(range(1820, 1820 + N))),
        first("id", np.arange(N) // 4),
    ],
)
def test_an_empty_last_column_alone_is_no_sign_of_a_shift(frame):
    X = design("y ~ x", frame.assign(notes=np.nan)).table.X
    np.testing.assert_array_equal(X[:, 1], frame.x)


def test_a_row_of_totals_is_refused():
    text = "shop,y,x\na,1.5,2\nb,2,3\nc,4,5\nTotal,{}\n"
    for options in {}, {"index_col": 0}:
        assert "iloc[:-1]" in message(design, "y ~ x", read(text.format("7.5,10"), **options))
    assert len(design("y ~ x", read(text.format("3,4"))).table.X) == 4  # a shop of that name


@pytest.mark.parametrize("variant", ["New York.", "New  York", "New\tYork", "new york"])
def test_variant_spellings_in_training_warn(variant):
    with pytest.warns(ConformalWarning, match="differ only"):
        design("y ~ x", with_x(["New York", variant, "A", "A+"] * 2))


K = np.arange(11, 51)
NUMBERS_AS_TEXT = [
    [f"{k}:{k + 3}" for k in K],
    [f"1:{k}:07" for k in K],
    [f"35{k} m2" for k in K],
    [f"{k} m²" for k in K],
    [f"{k},5 kg" for k in K],
    [f"1,0{k}.5 sq. ft." for k in K],
    [f"-{k}.5°C" for k in K],
    [f"${k}.2M" for k in K],
    ["850", *(f"{k}.2k" for k in K)],
    [*map(str, K), "1.2k"],
    ["£950", *(f"£{k}k" for k in K), "£1.5m", "£2bn"],
    [f"EUR {k}.5" for k in K],
    ["45%", "2.5 %"],
    ["$1,200.50", "-$3", "$-4"],
    ["1,200", "13,400"],
    ["0,250", "1,500"],
    ["3.504,50 €", "12 €"],
    ["3.504 €", "1.250.000 €"],
    ["1.234.567", "2.500"],
    ["1\N{NO-BREAK SPACE}234,5", "2 000"],
    ["1'234.5", "'12"],
    ["1,23,456", "999"],
    ["$1.5e3", "\N{MINUS SIGN}2e-2"],
    ["1,5", "2,5", "?", None],
    ["1.5", "2", "#DIV/0!"],
    [3, "$4", 5.5, None],
    ["3.504 €", "12.250 €", "900 €"],
    ["$3", "€4"],
    ["45%", "0.3"],
    ["1,5", "2.5"],
    ["(2)", "3"],
    ["\N{FULLWIDTH DIGIT ONE}", "3"],
    [1.5, "2,5"],
    [*map(str, K), "<5"],
    [f"{k}.5M" for k in K],
    [f"${k} million" for k in K],
    [f"{k} {['kg', 'lb'][k % 2]}" for k in K],
    [f"{k}{['g', 'kg', 'mg'][k % 3]}" for k in K],
    [f"{k} {['acres', 'hectares'][k % 2]}" for k in K],
    [f"{k // 12 + 3}'{k % 12}\"" for k in K],
    [f"{k // 12 + 3} ft {k % 12} in" for k in K],
    [f"{k // 12}h {k}m" for k in K],
    [*(f"{k}:10" for k in K), "1:02:33"],
    [f"{k}/64" for k in K],
    [f"1{k}/80" for k in K],
    [f"{k}-{k + 10}" for k in K[:15]],
    [f"{10 * k}-{10 * k + 10}" for k in K],
    [f"{k} kg" for k in range(5000)],
]


@pytest.mark.parametrize("values", NUMBERS_AS_TEXT, ids=lambda v: str(v[-1]))
def test_numbers_as_text_are_refused(values):
    frame = with_x(pd.Series(list(values) * 3, dtype=object))
    assert "numbers as text" in message(design, "y ~ x", frame)


@pytest.mark.parametrize(
    "values",
    [
        [f"{5 * k}-{5 * k + 4}" for k in range(18)] + ["90+"],
        [f"${k},000-${k + 4},999" for k in range(10, 80, 5)],
        [f"{k}-{k - 1899}" for k in range(1950, 1990)],
        [f"{k:02}:00" for k in range(24)],
        [f"{k}th" for k in range(4, 20)],
        [f"{k}{row}" for k in K for row in "ABCD"],
        [f"{k} {letter}town" for k, letter in enumerate("ABCDEFGHIJKLMN")],
        [f"{width}/{ratio}" for width in range(165, 215, 10) for ratio in (60, 65, 70)],
        ["1/4", "1/2", "3/4"],
    ],
    ids=lambda values: values[0],
)
def test_categories_with_digits_stay_categories(values):
    assert design("y ~ x", with_x(values * 3)).table.X.shape[1] == len(values)


ONE, TWO = (unicodedata.normalize(form, "Europé") for form in ("NFC", "NFD"))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    "term",
    [
        *("x", "factor(x)", "I(x == other)", "factor(x, levels=c('Asia', '{}'))"),
        *("I(x == '{}')", "I(x %in% c('{}'))", "I(x >= '{}')"),
    ],
)
def test_two_unicode_forms_are_one_level(term, dtype):
    for written in ONE, TWO:
        frame = with_x(pd.Series([ONE, TWO, "Asia"], dtype=dtype)).assign(other=written)
        found = design("y ~ " + term.format(written), frame)
        assert found.table.X[:, 1:].tolist() == [[1], [1], [0]]
        assert found.read(frame[1:]).X[:, 1:].tolist() == [[1], [0]]
    assert labels(frame.x).tolist() == [ONE, ONE, "Asia"]


def test_a_level_keeps_the_form_that_the_column_has():
    assert design("y ~ x", with_x(["Asia", TWO] * 2)).layout.names[1] == f"x[T.{TWO}]"


def test_new_rows_may_differ_by_case_spaces_or_form():
    found = design("y ~ x", with_x(["Asia", ONE] * 2))
    new = with_x([" asia", TWO.upper(), TWO + "\N{NO-BREAK SPACE}", "ASIA"])
    assert found.read(new).X[:, 1].tolist() == [0, 1, 1, 0]


def test_the_closest_spelling_wins():
    levels = ["ab", "AB", "ab ", "Cd ", "cd", 4]
    values = ["AB", "ab ", " ab", " AB", "Ab", "Cd", "CD", " 4", "e"]
    assert find_levels(values, levels) == [1, 2, 0, 1, -1, 3, -1, 5, -1]


def test_comparisons_in_a_formula_are_exact():
    frame = with_x(["A", "b", "c"] * 2)
    for term in "I(x == 'a' | x == 'b')", "I(x %in% c('a', 'b', 'c '))":
        assert design(f"y ~ {term}", frame).table.X[:, 1].tolist() == [0, 1, 0] * 2
    assert "not among" in message(design, "y ~ factor(x, levels=c('a', 'b', 'c'))", frame)
    assert "not one of" in message(design, "y ~ relevel(x, ref='a')", frame)
