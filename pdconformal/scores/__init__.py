"""Scores: how far a response lies from what a fit expects.

Each score wraps a regressor into a learner of bands (`core/bands.py`), so that all its parts are
refitted together. Methods never know their score, and scores never know the method.
"""

from __future__ import annotations

from typing import Any

from pdconformal.errors import ConformalError, suggestion
from pdconformal.scores.labels import Cumulative, Probability
from pdconformal.scores.quantile import Quantile
from pdconformal.scores.residual import Absolute, Score, Signed
from pdconformal.scores.scaled import Scaled

SCORES = {
    score.name: score
    for score in (Absolute(), Signed(), Scaled(), Quantile(), Probability(), Cumulative())
}


def score_for(score: Any) -> Score:
    """The settings that `score=` stands for."""
    if isinstance(score, Score):
        return score
    if isinstance(score, type) and issubclass(score, Score):
        return score()
    if not isinstance(score, str) or score not in SCORES:
        raise ConformalError(f"score={score!r} is unknown. {suggestion(score, SCORES)}")
    return SCORES[score]
