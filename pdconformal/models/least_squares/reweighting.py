"""Least squares on many folds or resamples of the same rows, from one factorisation of them all."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import SampleFit

#: Up to this many rows times columns squared, one matrix product gives many samples' Z'WZ.
MOST_PRODUCTS = 2**23


class Reweighting:
    """A sample is a count for each row. In orthonormal coordinates its equations lose no digits."""

    def __init__(self, rows: Rows, penalty: float, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        factors = Factorisation(rows.X, rows.weight, rows.layout, penalty)
        self.centre, self.T = factors.centre, factors.T
        self.ridge = (self.T.T * factors.ridge) @ self.T
        self.Zt = np.ascontiguousarray(factors.whiten(rows.X).T)
        self.weighted_Zt = self.Zt * factors.relative(rows.weight, len(rows))
        # Responses are measured from their median, which a wild one cannot move, to save digits.
        self.level = float(np.median(rows.target)) * rows.layout.intercept
        self.base = rows.plus_offset(np.full(len(rows), self.level))
        self.moments = self.weighted_Zt * (rows.target - self.level)

    def __call__(self, counts: Array) -> list[SampleFit | None]:
        """None for a sample that lacks a direction that all rows have, such as a rare level."""
        rank, grams = len(self.Zt), self._grams(counts)
        has_weight = grams.any(axis=(1, 2))
        is_solved = has_weight & _well_conditioned(grams := grams + self.ridge)
        if self.terms.relearns_levels:
            is_solved &= [not self.terms.lacks_a_level(self.rows, sample > 0) for sample in counts]
        grams[~is_solved] = np.eye(rank)
        theta = np.linalg.solve(grams, (counts @ self.moments.T)[..., None])[..., 0]
        fitted, coefficients = theta @ self.Zt, theta @ self.T.T
        fitted += self.base
        return [
            (LinearModel(self.centre, self.level, coefficients[b]), fitted[b]) if solved else None
            for b, solved in enumerate(is_solved)
        ]

    def _grams(self, counts: Array) -> Array:
        """Z'WZ for each sample."""
        rank, n = self.Zt.shape
        if 4 * len(counts) < rank or n * rank**2 > MOST_PRODUCTS:
            return np.array([(self.weighted_Zt * sample) @ self.Zt.T for sample in counts])
        (a, b), grams = np.triu_indices(rank), np.empty((len(counts), rank, rank))
        grams[:, a, b] = grams[:, b, a] = counts @ self._products.T
        return grams

    @cached_property
    def _products(self) -> Array:
        """Of each pair of Z's columns, weighted."""
        products = self.Zt.take(np.triu_indices(len(self.Zt))[1], axis=0)
        ends = np.cumsum(np.arange(len(self.Zt), 0, -1))
        for part, column in zip(np.split(products, ends), self.weighted_Zt, strict=False):
            part *= column
        return products


def _well_conditioned(grams: Array) -> Array:
    """Most are so near the identity that their eigenvalues need not be found."""
    found = np.linalg.norm(grams - np.eye(grams.shape[1]), axis=(1, 2)) < 0.99
    if not found.all():
        values = np.linalg.eigvalsh(grams[~found])
        found[~found] = values[:, 0] > 1e-3 * np.maximum(1, values[:, -1])
    return found
