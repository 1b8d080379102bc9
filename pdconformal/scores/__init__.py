"""Scores: how far a response lies from what a fit expects.

A score joins the model and any that it needs itself, such as a model of the spread, into one
learner, so that they are refitted together. Each fit gives a band (`core/bands.py`), and the score
of y is its distance from that band.

Methods never know their score, and scores never know the method.
"""

from __future__ import annotations

from typing import Any

from pdconformal.errors import ConformalError, suggestion
from pdconformal.scores.adaptive import Adaptive
from pdconformal.scores.labels import Cumulative, Ordinal, Probability
from pdconformal.scores.quantile import Quantile
from pdconformal.scores.residual import Absolute, Score, Signed
from pdconformal.scores.scaled import Scaled

SCORES = {
    score.name: score
    for score in (
        Absolute(),
        Signed(),
        Scaled(),
        Quantile(),
        Adaptive(),
        Probability(),
        Cumulative(),
        Ordinal(),
    )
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
