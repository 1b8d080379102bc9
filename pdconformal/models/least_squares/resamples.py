"""Least squares on many folds or resamples of the same rows, from one factorisation of them all."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdconformal.core.rows import Array, Layout, Part, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.factorisation import (
    Factorisation,
    factorise,
    is_wide,
    row_norms,
)
from pdconformal.models.least_squares.leave_one_out import has_plain_dummies
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import SampleFit, SampleFitter

#: With fewer dummies than this, samples seldom lack a level.
SOME_LEVELS = 8


def sample_fitter(rows: Rows, penalty: float, terms: Terms) -> SampleFitter | None:
    """The quickest way to fit samples of these rows, or None if real refits are as quick."""
    if is_wide(len(rows), rows.layout):
        return None
    fitter = LevelReweighting.of(rows, penalty, terms) or Reweighting(rows, penalty, terms)
    return fitter.fit


class Reweighting:
    """A sample is a count for each row. In orthonormal coordinates its equations lose no digits."""

    def __init__(self, rows: Rows, penalty: float, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        self.factors = factors = factorise(rows, penalty)
        self.ridge = (factors.T.T * factors.ridge) @ factors.T
        self.Z = np.asfortranarray(factors.whiten(rows.X))
        self.w = factors.relative(rows.weight, len(rows))
        # Responses are measured from their median, which a wild one cannot move, to save digits.
        self.level = float(np.median(rows.target)) * rows.layout.intercept

    def fit(self, counts: Array) -> SampleFit | None:
        """None for a sample that lacks a direction that all rows have, such as a rare level."""
        rows, w = self.rows, self.w * counts
        if not w.any() or (
            self.terms.relearns_levels and self.terms.lacks_a_level(rows, counts > 0)
        ):
            return None
        weighted = self.Z.T * w
        theta = _solve(weighted @ self.Z + self.ridge, weighted @ (rows.target - self.level))
        if theta is None:
            return None
        model = LinearModel(self.factors.centre, self.level, self.factors.T @ theta)
        return model, rows.plus_offset(self.level + self.Z @ theta)


def _solve(gram: Array, moments: Array) -> Array | None:
    """The normal equations' solution, or None if it would lose digits."""
    values, vectors = np.linalg.eigh(gram)
    is_accurate = (values > 1e-3 * values.max(initial=1)).all()
    return vectors @ (moments @ vectors / values) if is_accurate else None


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

    def __init__(self, rows: Rows, penalty: float, terms: Terms, part: Part, run: slice) -> None:
        """`part` is the categorical, and `run` has its dummies."""
        self.rows, self.terms, self.penalty, self.part, self.run = rows, terms, penalty, part, run
        others, intercept = np.delete(np.arange(rows.X.shape[1]), run), rows.layout.intercept
        self.w = np.ones(len(rows)) if rows.weight is None else rows.weight
        self.centre = np.zeros(rows.X.shape[1])
        self.centre[others[1:]] = rows.X[:, others[1:]].mean(axis=0) * intercept
        self.level = float(np.median(rows.target)) * intercept
        self.is_crossed = sum(p.name == part.name for t in rows.layout.terms for p in t) > 1
        ones = rows.X[:, run] == 1
        self.code = np.where(ones.any(axis=1), ones.argmax(axis=1), part.width)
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
        main = [(t[0], run) for t, run in rows.layout.runs() if len(t) == 1 and t[0].levels]
        part, run = max(main, key=lambda term: term[0].width, default=(Part("", 0), slice(0)))
        if part.width < SOME_LEVELS or not has_plain_dummies(part):
            return None
        if len(part.levels) == part.width and rows.layout.intercept:
            return None
        if not np.isin(rows.X[:, run], (0, 1)).all():  # a row may be coded as the average level
            return None
        found = cls(rows, penalty, terms, part, run)
        return found if found.T.shape[1] == len(found.others) else None

    def _other_categoricals(self, weighted_Z: Array) -> Iterator[_Categorical]:
        """Those that are only main effects, with a coefficient for each level but one."""
        layout = self.rows.layout
        names = [part.name for term in layout.terms for part in term]
        for term, run in layout.runs():
            if len(term) != 1 or run == self.run or names.count(term[0].name) > 1:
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

    def fit(self, counts: Array) -> SampleFit | None:
        """As for `Reweighting`."""
        w = self.w * counts
        # Ridge keeps the column of a level whose rows have no weight.
        present = (self.by_level @ (counts if self.penalty else w) > 0)[: len(self.part.levels)]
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
        theta = _solve(gram[:, :-1] + self.ridge.T @ self.ridge + still @ still.T, gram[:, -1])
        if theta is None:
            return None
        for categorical, lacks in zip(self.categoricals, absent, strict=True):
            effects = categorical.effects @ theta
            theta += (effects[~lacks].mean() - effects[lacks]) @ categorical.raising[lacks]
        levels = means[:, -1] - means[:, :-1] @ theta
        if self.terms.relearns_levels or not self.penalty:
            levels[np.flatnonzero(~present)] = levels[np.flatnonzero(present)].mean()
        coefficients = np.empty(len(self.centre))
        coefficients[0] = levels[-1]
        coefficients[self.run], coefficients[self.others] = levels[:-1] - levels[-1], self.T @ theta
        fitted = self.level + levels[self.code] + self.table[:, :-1] @ theta
        model = LinearModel(self.centre, self.level, coefficients)
        return model, self.rows.plus_offset(fitted)

    def _lacks_another_level(self, drawn: Array) -> bool:
        parts = {p.name: p for term in self.rows.layout.terms for p in term if p.levels}
        return self.terms.relearns_levels and any(
            len(np.unique(self.rows.codes[name][drawn])) < len(part.levels)
            for name, part in parts.items()
            if name != self.part.name
        )
