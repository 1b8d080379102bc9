"""JaB's brackets at their worst case, which real resamples seldom come near."""

import itertools

import numpy as np
import pytest

from pdconformal.core.bands import LOWER, UPPER, Band
from pdconformal.sets.out_of_bag import CombinedFits, OutOfBagSets


@pytest.mark.parametrize("tail", [LOWER, UPPER])
def test_a_bracket_holds_when_the_prediction_and_the_scale_both_move_in_full(tail):
    cases = itertools.product([-0.2, 0.2], [-0.2, 0.2], [-5, 0.1, 5])
    shift, stretch, scores = np.transpose(list(cases))
    fits = CombinedFits(
        centre=Band.around(np.array([3.0]), np.array([2.0])),
        exactly=lambda *_: (Band.around(3 + shift[None], 2 + stretch[None]), lambda _: scores),
        score_range=lambda *_: (scores, scores),
        distances=Band.around(np.array([0.2]), np.array([0.2])),
    )
    sets, cols = OutOfBagSets(None, None, fits), np.arange(len(scores))
    (candidates,) = sets.candidates(tail, np.array([0]), cols)
    bottom, top = sets.bracket(tail, sets.radius[0], cols)
    assert ((bottom - 1e-12 <= candidates) & (candidates <= top + 1e-12)).all()
