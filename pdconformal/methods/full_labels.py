"""Full conformal for classes: refit with (x, y) added, once for each label y.

    set = {y: the new row's score <= Q+{the training rows' scores}}

Theorem: as for full conformal. Every possible response is tried, so it is exact for any classifier.

A label that only one of the n + 1 rows has gets the largest score. That rule treats the rows alike,
and it ranks any label that training lacked with no refit.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, Rows
from pdconformal.core.theorem import Theorem
from pdconformal.methods.base import Cost, Description
from pdconformal.methods.engines.calibration import Calibration, Problem
from pdconformal.methods.engines.full_grid import refits_with_each_row
from pdconformal.methods.engines.held_out import fit_all
from pdconformal.methods.full import Full
from pdconformal.sets.base import Sets
from pdconformal.sets.candidates import MatrixSets
from pdconformal.sets.pool import Pool

LONE_SCORE = 2.0  # above any that a probability gives


class FullOverLabels(Full):
    """What `Full` stands for when the response has classes. `grid` is the number of labels."""

    def calibrate(self, problem: Problem) -> Calibration:
        return _LabelRefits(problem, self.grid)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(alpha, under_shift=True)

    def cost(self, problem: Problem) -> Cost:
        return Cost(1, self.grid * len(problem))

    def describe(self, calibration: Calibration) -> Description:
        scoring = "For each label, the model is refitted with this row added, and scores {rows}"
        return Description(("a refit for each label",), scoring)


class _LabelRefits(Calibration):
    def __init__(self, problem: Problem, n_labels: int) -> None:
        self.problem, self.n_labels = problem, n_labels
        self.pool, self.width = Pool.of_all(problem.rows, problem.tails), len(problem)
        self.full = fit_all(problem)

    def cost(self, new: Rows) -> tuple[int, int]:
        return self.n_labels * len(new), 0

    def at(self, new: Rows) -> Sets:
        problem, size, (tail,) = self.problem, self.n_labels, self.problem.tails
        found = refits_with_each_row(
            problem,
            new,
            np.arange(float(size)),
            keep=lambda band, y: np.where(_is_lone(y), LONE_SCORE, band.score(y, tail)),
            name=lambda _: "A fit with a new row added",
            # Labels are numbered among these rows alone, so that no other row affects their order.
            sort_key=lambda y: np.unique(y, return_inverse=True)[1],
        )
        scores = np.reshape(found, (len(new), size, -1))
        any_other = LONE_SCORE * np.append(_is_lone(problem.rows.y), True)
        scores = np.concatenate([scores, np.tile(any_other, (len(new), 1, 1))], axis=1)
        band = Band.around(np.broadcast_to(-scores[..., -1:], scores[..., :-1].shape))
        pred = problem.band(self.full, new).pred
        return _RefitSets(self.pool, new, pred, band, lambda _: scores[..., :-1])


def _is_lone(y: Array) -> Array:
    labels = y.astype(np.intp)
    return np.bincount(labels)[labels] == 1


class _RefitSets(MatrixSets):
    """The band and the scores have a middle axis, for the label that the new row was given."""

    def of_label(self, label: int, rows: Array | slice, pool: Pool, new: Rows) -> MatrixSets:
        band, scores = self.band.take((rows, label)), self._label_scores[rows, label]
        return MatrixSets(pool, new, self.pred[rows], band, lambda _: scores)
