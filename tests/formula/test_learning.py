"""What is learned from the rows, and learned again in each refit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic.transforms import stateful_transform
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from tests.formula.common import NEW, TRAIN, design, least_squares, message


@stateful_transform
def unit(values, _state=None):
    return values / _state.setdefault("top", values.max())


KINDS = {  # learns, affine, made of order statistics
    "x + factor(k) + cut(x, c(0, 5, 10)) + as.numeric(g)": (False, False, False),
    "poly(x, 2, raw=TRUE) + scale(z, center=1, scale=2)": (False, False, False),
    "ns(x, knots=5, Boundary.knots=c(0, 11))": (False, False, False),
    "cr(x, knots=[5], lower_bound=0, upper_bound=11)": (False, False, False),
    "scale(x) + center(z) + poly(log(k), 2) + g": (True, True, False),
    "standardize(x) * poly(z, 2) * h + offset(w)": (True, True, False),
    "scale(x) - 1": (True, False, False),
    "scale(x):g": (True, False, False),
    "I(scale(x)^2)": (True, False, False),
    "scale(abs(center(x)))": (True, False, False),
    "offset(center(x))": (True, False, False),
    "unit(x)": (True, False, False),
    "cr(x, df=4, constraints='center')": (True, False, False),
    "ns(scale(x), 3)": (True, False, False),
    "bs(x, knots=median(x))": (True, False, False),
    "scale(ifelse(g == 'a', x, 0)) + ns(z, 2)": (True, False, False),
    "cr(x, df=4) + cc(k, df=2)": (True, False, True),
    "bs(x, knots=5)": (True, False, True),
    "ns(log(x), 3) * h + offset(z)": (True, False, True),
    "cut(x, 3) + factor(k)": (True, False, True),
}


@pytest.mark.parametrize("terms", KINDS)
def test_kind_of_learning(terms):
    found = design(f"y ~ {terms}", unit=unit).terms
    assert (found.learns, is_affine(found), found.learns and found.knows_shared_designs) == KINDS[
        terms
    ]


def is_affine(terms):
    return terms.learns and not terms.with_fixed_rescaling().learns


@pytest.mark.parametrize("terms", [terms for terms in KINDS if KINDS[terms][0]])
def test_relearning_equals_a_new_design(terms):
    found = design(f"y ~ {terms}", unit=unit)
    sample = np.r_[5:45, 5:15]
    encoder = pickle.loads(pickle.dumps(found.terms.learn(found.table.rows, sample)))
    rows = encoder(found.read(NEW).rows)
    fresh = design(f"y ~ {terms}", TRAIN.iloc[sample], unit=unit)
    expected = fresh.read(NEW)
    np.testing.assert_allclose(rows.X, expected.X, atol=1e-12)
    np.testing.assert_array_equal(rows.offset, expected.offset)
    assert encoder(found.read(NEW[:0]).rows).X.shape == (0, rows.X.shape[1])
    if is_affine(found.terms):
        first = found.read(TRAIN.iloc[sample])
        np.testing.assert_allclose(
            least_squares(first, found.read(NEW))[1], least_squares(fresh.table, expected)[1]
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", [[0], [0, 0, 0], [0, 1], [0, 0, 0, 0, 0, 1, 2]])
@pytest.mark.parametrize(
    "term", ["ns(x, 4)", "bs(x, 6)", "bs(x, knots=c(3, 9))", "cr(x, 4)", "poly(x, 3)", "cut(x, 4)"]
)
def test_small_and_tied_samples_keep_every_column(term, sample):
    found = design(f"y ~ {term} + scale(z) * g")
    X = found.terms.with_fixed_levels().learn(found.table.rows, sample)(found.table.rows).X
    assert X.shape == found.table.X.shape and np.isfinite(X).all()


def test_a_stateful_transform_may_ask_for_its_context():
    @stateful_transform
    def above(values, _state, _context):
        return values - _state.setdefault("least", _context["x"].min())

    found = design("y ~ above(x)", above=above)
    np.testing.assert_allclose(found.read(NEW).X[:, 1], NEW.x - TRAIN.x.min())


def test_a_refit_that_is_undefined_names_the_term():
    found = design("y ~ log(center(x) + 5)")
    encoder = found.terms.learn(found.table.rows, [np.argmax(TRAIN.x)])
    assert "log(center(x) + 5) is infinite" in message(encoder, found.table.rows)


def test_affine_terms_can_be_left_out_of_the_groups():
    mixed, plain = design("y ~ ns(x, 3) + scale(z)"), design("y ~ ns(x, 3)")
    expected = plain.terms.shared_designs(plain.table.rows)
    assert 1 < len(set(expected)) <= 7
    terms = mixed.terms.with_fixed_rescaling()
    np.testing.assert_array_equal(terms.shared_designs(mixed.table.rows), expected)
    np.testing.assert_array_equal(
        terms.shared_designs(mixed.table.rows, mixed.read(NEW).rows),
        plain.terms.shared_designs(plain.table.rows, plain.read(NEW).rows),
    )


def test_an_encoder_does_not_carry_the_rows():
    found = design(
        "y ~ ns(x, 3) + poly(z, 2) + g + bs(x, knots=median(x))", pd.concat([TRAIN] * 200)
    )
    encoder = found.terms.learn(found.table.rows, np.arange(9000))
    assert len(pickle.dumps(encoder)) < 14_000  # one column takes 96,000


@pytest.mark.parametrize("formula", ["y ~ scale(x)", "y ~ poly(x, 3)", "y ~ ns(x, 3)"])
@pytest.mark.parametrize("unit", [1e170, 1e-170])
def test_rescaling_terms_ignore_extreme_units(formula, unit):
    usual, rescaled = (design(formula, TRAIN.assign(x=TRAIN.x * k)).table.X for k in (1, unit))
    np.testing.assert_allclose(rescaled, usual, atol=1e-12)


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cc(k, df=2) + z"])
def test_cubic_splines_in_closed_form_equal_refits(term):
    quick, slow = (
        TRAIN[:25].conformal.jackknife_plus(f"y ~ {term}", new_data=NEW, model=model)
        for model in (None, make_pipeline(LinearRegression()))
    )
    assert quick.summary()["n_fits"].item() < slow.summary()["n_fits"].item()
    np.testing.assert_allclose(quick[["lower", "upper"]], slow[["lower", "upper"]])
