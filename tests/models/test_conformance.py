"""A quick share of `conformance.py`: every model once, in turn under each wrapper and situation."""

import itertools

import pytest

from tests.models.conformance import CLASSES, ESTIMATORS, SITUATIONS, WRAPPERS, Case, outcome

TURNS = [
    ("categories", "reversed"),
    ("gaps", "weights"),
    ("offset", "reversed"),
    ("gaps",),
    SITUATIONS,
]
CASES = [
    *map(Case, ESTIMATORS, itertools.cycle(WRAPPERS), itertools.cycle(TURNS)),
    *(Case(name, "bare", ("reversed",), prefit=True) for name in [*ESTIMATORS][-9:]),
    *(Case(name, "statsmodels", ("categories", "offset")) for name in CLASSES),
    *(Case(name, "statsmodels", SITUATIONS) for name in ("GLM", "GEE", "QuantReg", "MixedLM")),
]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.one_case_in(3)
def test_a_model_gives_what_it_gives_by_hand_or_is_refused_with_cause(case):
    assert outcome(case) in ("equal", "refused")
