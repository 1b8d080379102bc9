"""JaB's calibration where the fits that omit a row are averaged, by matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band
from pdconformal.core.label_band import LabelBand
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.methods.engines.held_out import HeldOutFit
from pdconformal.methods.engines.out_of_bag import OutOfBag
from pdconformal.methods.engines.problem import Problem
from pdconformal.models.least_squares.factorisation import row_norms
from pdconformal.models.linear import LinearModel, LinearModels
from pdconformal.scores.residual import PointBand, PointLearner
from pdconformal.sets.base import Sets
from pdconformal.sets.candidates import ScoresOfTail
from pdconformal.sets.out_of_bag import CombinedFits, OutOfBagSets


class MeanOutOfBag(OutOfBag):
    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        super().__init__(problem, fits)
        self.of_intervals = self._counts.any() and not isinstance(self.out_of_bag, LabelBand)
        self.linear = _linear_models(fits) if self.of_intervals else None
        if self.linear:
            self.width, self.pairs = problem.rows.X.shape[1] + 1, 0
        elif self.of_intervals:
            self.width = len(fits) * (1 if isinstance(problem.learner, PointLearner) else 3)

    def aggregate(self, values: Array, chosen: Array) -> Array:
        return _ratio(values.T @ chosen.astype(float), chosen.sum(axis=0))

    def aggregate_each(self, values: Array, chosen: Array) -> Array:
        return _ratio((values * chosen).sum(axis=0), chosen.sum(axis=0))

    def combine_pairs(self, values: Array, omits: Array, others: Array) -> Array:
        chosen = others.astype(np.float32).T
        together = omits.astype(np.float32) @ chosen
        return _ratio(values @ chosen, together)

    @cached_property
    def _counts(self) -> Array:
        """How many fits omit each row."""
        return np.count_nonzero(self.omits, axis=0)

    @cached_property
    def out_of_bag(self) -> Band:
        def mean(parts: list[Array]) -> Array:
            total = np.zeros(len(self.problem))
            for fit, values in zip(scoring, parts, strict=True):
                np.add.at(total, fit.held, values)
            return _ratio(total, self._counts)

        scoring = [fit for fit in self.fits if len(fit.held)]
        if not scoring:
            return Band.around(np.full(len(self.problem), np.nan))
        return Band.combine(mean, [fit.band for fit in scoring])

    @cached_property
    def _weights(self) -> Array:
        """Each row's weights on the fits, less equal weights. For linear fits, along their axes."""
        parts, axes = [], self.linear.axes if self.linear else None
        for run in blocks(len(self.problem), len(self.fits)):
            omits = self.omits[:, run].T.astype(float)
            parts.append(omits if axes is None else omits @ axes)
        weights = np.concatenate(parts) / np.maximum(self._counts, 1)[:, None]
        weights -= 1 / len(self.fits) if axes is None else axes.mean(axis=0)
        return np.ascontiguousarray(weights)

    def at(self, new: Rows) -> Sets:
        """mu_-i(x) is the mean of all fits, plus their deviations from it times i's weights."""
        if not self.of_intervals:
            return super().at(new)
        if self.linear:
            centre, deviations = map(
                Band.around, (self.linear.mean(new), self.linear.deviations(new))
            )
        else:
            members = self.members(new)
            centre = members.map(lambda values: values.mean(axis=0))
            deviations = members.map(lambda v: np.ascontiguousarray((v - v.mean(axis=0)).T))

        def exactly(rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
            weights = self._weights if len(cols) == len(self._weights) else self._weights[cols]

            def mean(parts: list[Array]) -> Array:
                values = parts[1][rows] @ weights.T
                return np.add(values, parts[0][rows, None], out=values)

            return Band.combine(mean, [centre, deviations]), lambda tail: self.scores(tail)[cols]

        # By Cauchy-Schwarz, a dot product is at most the product of the lengths.
        lengths = deviations.map(row_norms), np.linalg.norm(self._weights, axis=1)
        fits = CombinedFits(centre, exactly, self._weights.shape[1], self.score_range, *lengths)
        return OutOfBagSets(self.pool, new, fits)


def _linear_models(fits: Sequence[HeldOutFit]) -> LinearModels | None:
    models = [fit.model.mu for fit in fits if isinstance(fit.model, PointBand)]
    linear = [model for model in models if isinstance(model, LinearModel)]
    return LinearModels(linear) if len(linear) == len(fits) else None


def _ratio(total: Array, count: Array) -> Array:
    return total / np.where(count > 0, count, np.nan)
