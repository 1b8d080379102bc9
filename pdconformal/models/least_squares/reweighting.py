"""Least squares on many folds or resamples of the same rows, from one factorisation of them all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import Sample, SampleFit

#: Up to this many rows times columns squared, one matrix product gives many samples' Z'WZ.
MOST_PRODUCTS = 2**23


class Reweighting:
    """A sample is a count for each row. In orthonormal coordinates its equations lose no digits."""

    def __init__(self, rows: Rows, penalty: float, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        factors = Factorisation(rows.X, rows.weight, rows.layout, penalty)
        self.centre, self.T = factors.centre, factors.T
        self.w = factors.relative(rows.weight, len(rows))
        self.Zt = np.ascontiguousarray(factors.whiten(rows.X).T)
        self.ridge = (self.T.T * factors.ridge) @ self.T

    def __call__(self, samples: Sequence[Sample]) -> list[SampleFit | None]:
        """Each fit to the drawn rows, with its predictions for the held-out ones.

        None for a sample that lacks a direction that all rows have, such as a rare level.
        """
        rows, rank = self.rows, len(self.Zt)
        w = np.array([np.bincount(drawn, minlength=len(rows)) for drawn, _ in samples], float)
        w *= self.w
        grams, totals = self._grams(w) + self.ridge, w.sum(axis=1)
        is_solved = _well_conditioned(grams) & (totals > 0) & (rank > 0)
        grams[~is_solved], totals[~is_solved] = np.eye(rank), 1
        target = rows.target
        levels = w @ target / totals * rows.layout.intercept
        w *= target - levels[:, None]
        theta = np.linalg.solve(grams, (w @ self.Zt.T)[..., None])[..., 0]
        fitted, coefficients = np.matmul(theta, self.Zt, out=w), theta @ self.T.T
        fitted = rows.plus_offset(np.add(fitted, levels[:, None], out=fitted))
        return [
            (LinearModel(self.centre, float(levels[b]), coefficients[b]), fitted[b].take(held))
            if is_solved[b] and not self.terms.lacks_a_level(rows, drawn)
            else None
            for b, (drawn, held) in enumerate(samples)
        ]

    def _grams(self, w: Array) -> Array:
        """Z'WZ for each row of weights."""
        rank, n = self.Zt.shape
        if len(w) < rank or n * rank**2 > MOST_PRODUCTS:
            return np.array([(self.Zt * weights) @ self.Zt.T for weights in w])
        (a, b), grams = np.triu_indices(rank), np.empty((len(w), rank, rank))
        grams[:, a, b] = grams[:, b, a] = w @ self._products.T
        return grams

    @cached_property
    def _products(self) -> Array:
        """Of each pair of Z's columns."""
        return np.vstack([self.Zt[:0], *(z * self.Zt[j:] for j, z in enumerate(self.Zt))])


def _well_conditioned(grams: Array) -> Array:
    """Most are so near the identity that their eigenvalues need not be found."""
    found = np.linalg.norm(grams - np.eye(grams.shape[1]), axis=(1, 2)) < 0.99
    if not found.all():
        values = np.linalg.eigvalsh(grams[~found])
        found[~found] = values[:, 0] > 1e-3 * np.maximum(1, values[:, -1])
    return found
