"""The public calls give the numbers that they gave when they were recorded.

These tests do not say that a number is right, only that it has not moved. To move one on purpose,
run `python -m tests.pinned.record NAME` and add a line to the changelog.
"""

import numpy as np
import pandas as pd
import pytest

from tests.pinned import answers
from tests.pinned.cases import CASES, EXACT

PINNED = answers.read()


@pytest.mark.parametrize("name", CASES)
def test_the_answer_has_not_changed(name):
    case, line = CASES[name], PINNED[name]
    found = answers.answer(case)
    if case.grows_trees and line["scikit-learn"] != answers.SCIKIT_LEARN:
        pytest.skip(f"These trees were grown by scikit-learn {line['scikit-learn']}.")
    assert answers.differences(found, line["answer"], case.tolerance) == {}


def test_every_line_has_a_case():
    assert set(PINNED) == set(CASES)


@pytest.mark.parametrize("edit", [{7: 7.1}, {7: np.nan}, {7: np.inf}, {7: 8, 8: 7}])
def test_a_digest_notices_a_row_that_it_does_not_show(edit):
    before = pd.Series(np.arange(50.0))
    after = before.replace(edit)
    assert not answers.agree(answers.digest(after), answers.digest(before), EXACT)
