"""What is learned from the rows, and learned again in each refit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic.transforms import stateful_transform

from tests.formula.common import NEW, TRAIN, design, least_squares, message, rows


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
    "cr(x, df=4)": (True, False, False),
    "ns(scale(x), 3)": (True, False, False),
    "bs(x, knots=median(x))": (True, False, False),
    "scale(ifelse(g == 'a', x, 0)) + ns(z, 2)": (True, False, False),
    "bs(x, knots=5)": (True, False, True),
    "ns(log(x), 3) * h + offset(z)": (True, False, True),
    "cut(x, 3) + factor(k)": (True, False, True),
}


@pytest.mark.parametrize("terms", KINDS)
def test_kind_of_learning(terms):
    found = design(f"y ~ {terms}", unit=unit)
    grouped = found.groups_without(found.table.raw) is not None
    assert (found.learns, found.affine, grouped) == KINDS[terms]
    assert bool(found.table.raw) == found.learns


@pytest.mark.parametrize("terms", [terms for terms in KINDS if KINDS[terms][0]])
def test_relearning_equals_a_new_design(terms):
    found = design(f"y ~ {terms}", unit=unit)
    sample = np.r_[5:45, 5:15]
    learner = pickle.loads(pickle.dumps(found.learner))
    basis = pickle.loads(pickle.dumps(learner(rows(found.table.raw, sample))))
    X, offset = basis.matrix(found.read(NEW).raw)
    fresh = design(f"y ~ {terms}", TRAIN.iloc[sample], unit=unit)
    expected = fresh.read(NEW)
    np.testing.assert_allclose(X, expected.X, atol=1e-12)
    np.testing.assert_array_equal(offset, expected.offset)
    assert basis.matrix(found.read(NEW[:0]).raw)[0].shape == (0, X.shape[1])
    if found.affine:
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
    X, _ = found.learn(rows(found.table.raw, sample)).matrix(found.table.raw)
    assert X.shape == found.table.X.shape and np.isfinite(X).all()


def test_a_stateful_transform_may_ask_for_its_context():
    @stateful_transform
    def above(values, _state, _context):
        return values - _state.setdefault("least", _context["x"].min())

    found = design("y ~ above(x)", above=above)
    np.testing.assert_allclose(found.read(NEW).X[:, 1], NEW.x - TRAIN.x.min())


def test_a_refit_that_is_undefined_names_the_term():
    found = design("y ~ log(center(x) + 5)")
    basis = found.learn(rows(found.table.raw, [np.argmax(TRAIN.x)]))
    assert "log(center(x) + 5) is infinite" in message(basis.matrix, found.table.raw)


def test_affine_terms_can_be_left_out_of_the_groups():
    mixed, plain = design("y ~ ns(x, 3) + scale(z)"), design("y ~ ns(x, 3)")
    expected = plain.groups_without(plain.table.raw)
    assert 1 < len(set(expected)) <= 7
    np.testing.assert_array_equal(mixed.groups_without(mixed.table.raw, affine=True), expected)
    np.testing.assert_array_equal(
        mixed.groups_with(mixed.table.raw, mixed.read(NEW).raw, affine=True),
        plain.groups_with(plain.table.raw, plain.read(NEW).raw),
    )


def test_a_basis_does_not_carry_the_rows():
    found = design(
        "y ~ ns(x, 3) + poly(z, 2) + g + bs(x, knots=median(x))", pd.concat([TRAIN] * 200)
    )
    assert len(pickle.dumps(found.learn(found.table.raw))) < 12_000  # one column takes 96,000
