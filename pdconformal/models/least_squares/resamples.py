"""Least squares on many folds or resamples of the same rows, from one factorisation of them all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdconformal.core.rows import Array, Layout, Part, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.factorisation import Factorisation, is_wide, row_norms
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import SampleFit, SampleFitter

#: Up to this many rows times columns squared, one matrix product gives many samples' Z'WZ.
MOST_PRODUCTS = 2**23
#: With fewer dummies than this, samples seldom lack a level.
SOME_LEVELS = 8


def sample_fitter(rows: Rows, penalty: float, terms: Terms) -> SampleFitter | None:
    """The quickest way to fit samples of these rows, or None if real refits are as quick."""
    if is_wide(len(rows), rows.layout):
        return None
    return LevelReweighting.of(rows, penalty, terms) or Reweighting(rows, penalty, terms)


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
        grams = grams + self.ridge
        is_solved = has_weight & _well_conditioned(grams)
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


class Dummies(NamedTuple):
    """A categorical's columns, where each row has a 1 in at most one of them."""

    part: Part
    columns: slice
    others: Array  # the rest of the columns of X
    matrix: sparse.csr_array

    @classmethod
    def of(cls, rows: Rows, least: int) -> Dummies | None:
        """Those of the categorical with most levels, if it has at least this many columns."""
        main = [(t[0], run) for t, run in rows.layout.runs() if len(t) == 1 and t[0].levels]
        part, run = max(main, key=lambda term: term[0].width, default=(Part("", 0), slice(0)))
        if part.width < least:
            return None
        block = rows.X[:, run]
        ones = block == 1
        some = ones.any(axis=1)
        if not np.count_nonzero(block != 0) == ones.sum() == some.sum():
            return None
        cells = np.flatnonzero(some), ones.argmax(axis=1)[some]
        matrix = sparse.csr_array((np.ones(len(cells[0])), cells), shape=block.shape)
        return cls(part, run, np.delete(np.arange(rows.X.shape[1]), run), matrix)


class _Categorical(NamedTuple):
    """One of the others, with a row for each level."""

    codes: Array
    raising: Array  # the change of theta that raises that level alone by 1
    effects: Array  # times theta, the level's effect


class LevelReweighting:
    """For a categorical with more than a few levels, some of which most samples lack.

    Each sample is fitted by centring the other columns within the levels. A level that it lacks, of
    any categorical, is then put at the average of the others.
    """

    def __init__(self, rows: Rows, penalty: float, terms: Terms, dummies: Dummies) -> None:
        self.rows, self.terms, self.dummies, self.penalty = rows, terms, dummies, penalty
        (part, _, others, D), intercept = dummies, rows.layout.intercept
        self.w = np.ones(len(rows)) if rows.weight is None else rows.weight
        self.centre = np.zeros(rows.X.shape[1])
        self.centre[others[1:]] = rows.X[:, others[1:]].mean(axis=0) * intercept
        self.level = float(np.median(rows.target)) * intercept
        self.is_crossed = sum(p.name == part.name for t in rows.layout.terms for p in t) > 1
        self.code = np.where(D.sum(axis=1) > 0, D @ np.arange(part.width), part.width).astype(int)
        # The reference level comes last. Without a penalty, the intercept can be its own column.
        self.own_intercept = intercept and not penalty
        self.has_column = np.append(np.ones(part.width, bool), self.own_intercept)
        cells = self.code, np.arange(len(rows))
        self.by_level = sparse.csr_array((np.ones(len(rows)), cells), (part.width + 1, len(rows)))
        self.others = others = others[int(self.own_intercept) :]
        self.ridge = np.sqrt(penalty) * np.eye(len(others))[int(intercept) :]

        # Coordinates in which the other columns, within levels, are orthonormal over all rows.
        B = rows.X[:, others] - self.centre[others]
        within = np.vstack([self._within_levels(B, self.w)[0], self.ridge])
        removed = row_norms(rows.X[:, others].T * np.sqrt(self.w))
        self.T = Factorisation(within, None, Layout((), ()), removed=removed).T
        self.table = np.column_stack([B @ self.T, rows.target - self.level])
        self.ridge = self.ridge @ self.T
        weighted = within[: len(rows)] @ self.T * np.sqrt(self.w)[:, None]
        self.categoricals = [] if penalty else list(self._other_categoricals(weighted))

    @classmethod
    def of(cls, rows: Rows, penalty: float, terms: Terms) -> LevelReweighting | None:
        """None unless a categorical has a dummy for each level, and nothing else is collinear."""
        dummies = Dummies.of(rows, SOME_LEVELS)
        if dummies is None:
            return None
        part, coding = dummies.part, np.asarray(dummies.part.coding)
        is_dummy = np.count_nonzero(coding) == np.count_nonzero(coding.any(axis=0)) == part.width
        if not (is_dummy and len(part.levels) - part.width in (int(rows.layout.intercept), 1)):
            return None
        found = cls(rows, penalty, terms, dummies)
        return found if found.T.shape[1] == len(found.others) else None

    def _other_categoricals(self, weighted_Z: Array) -> Iterator[_Categorical]:
        """Those that are only main effects, with a coefficient for each level but one."""
        layout = self.rows.layout
        names = [part.name for term in layout.terms for part in term]
        for term, run in layout.runs():
            if len(term) != 1 or run == self.dummies.columns or names.count(term[0].name) > 1:
                continue
            if term[0].width and term[0].width == len(term[0].levels) - 1:
                codes = self.rows.codes[term[0].name]
                raising = np.zeros((term[0].width + 1, self.T.shape[1]))
                np.add.at(raising, codes, weighted_Z)
                effects = (
                    term[0].coding @ self.T[(run.start <= self.others) & (self.others < run.stop)]
                )
                yield _Categorical(codes, raising, effects)

    def _within_levels(self, table: Array, w: Array) -> tuple[Array, Array]:
        """The weighted rows less their levels' means, with a penalty's own rows; and the means."""
        counts = self.by_level @ w + self.penalty
        means = self.by_level @ (table * w[:, None]) / np.where(counts > 0, counts, 1)[:, None]
        means[~self.has_column] = 0
        within = (table - means.take(self.code, axis=0)) * np.sqrt(w)[:, None]
        return np.vstack([within, np.sqrt(self.penalty) * means]), means

    def __call__(self, counts: Array) -> list[SampleFit | None]:
        """As for `Reweighting`."""
        return [self._fit(sample) for sample in counts]

    def _fit(self, counts: Array) -> SampleFit | None:
        part, run, _, _ = self.dummies
        w = self.w * counts
        # Ridge keeps the column of a level whose rows have no weight.
        present = (self.by_level @ (counts if self.penalty else w) > 0)[: len(part.levels)]
        if not present.all() and (
            self.is_crossed or not present[~self.has_column[: len(present)]].all()
        ):
            return None
        if not w.any() or self._lacks_another_level(counts > 0):
            return None
        within, means = self._within_levels(self.table, w)
        gram = within[:, :-1].T @ within
        absent = [np.bincount(c.codes, w, len(c.raising)) == 0 for c in self.categoricals]
        free = [c.raising[lacks] for c, lacks in zip(self.categoricals, absent, strict=True)]
        # Their directions are held still until the rest is fitted.
        still = np.linalg.qr(np.vstack([self.T[:0], *free]).T)[0]
        values, vectors = np.linalg.eigh(gram[:, :-1] + self.ridge.T @ self.ridge + still @ still.T)
        if not (values > 1e-3 * values.max(initial=1)).all():
            return None
        theta = vectors @ (gram[:, -1] @ vectors / values)
        for categorical, lacks in zip(self.categoricals, absent, strict=True):
            effects = categorical.effects @ theta
            theta += (effects[~lacks].mean() - effects[lacks]) @ categorical.raising[lacks]
        levels = means[:, -1] - means[:, :-1] @ theta
        if self.terms.relearns_levels or not self.penalty:
            levels[np.flatnonzero(~present)] = levels[np.flatnonzero(present)].mean()
        coefficients = np.empty(len(self.centre))
        coefficients[0] = levels[-1]
        coefficients[run], coefficients[self.others] = levels[:-1] - levels[-1], self.T @ theta
        fitted = self.level + levels[self.code] + self.table[:, :-1] @ theta
        model = LinearModel(self.centre, self.level, coefficients)
        return model, self.rows.plus_offset(fitted)

    def _lacks_another_level(self, drawn: Array) -> bool:
        parts = {p.name: p for term in self.rows.layout.terms for p in term if p.levels}
        return self.terms.relearns_levels and any(
            len(np.unique(self.rows.codes[name][drawn])) < len(part.levels)
            for name, part in parts.items()
            if name != self.dummies.part.name
        )
