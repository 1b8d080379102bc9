"""The factorisation of a design in which one categorical has many levels.

Its dummies are orthogonal already. So the other columns are only centred within its levels, and
factorised alone. A row's z then has one entry for its level and a few for the other columns, and
the training rows' Z is kept as a sparse matrix.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdconformal.core.layout import Layout, Part
from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.factorisation import Factorisation, is_wide, row_norms

#: With fewer levels than this, dense matrices are as quick.
MANY_LEVELS = 100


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
        if not np.count_nonzero(block != 0) == ones.sum() == (some := ones.any(axis=1)).sum():
            return None
        cells = np.flatnonzero(some), ones.argmax(axis=1)[some]
        matrix = sparse.csr_array((np.ones(len(cells[0])), cells), shape=block.shape)
        return cls(part, run, np.delete(np.arange(rows.X.shape[1]), run), matrix)


def factorise(rows: Rows, penalty: float = 0) -> Factorisation:
    dummies = Dummies.of(rows, MANY_LEVELS) if len(rows) else None
    if dummies is None or is_wide(len(rows), rows.layout):
        return Factorisation(rows.X, rows.weight, rows.layout, penalty)
    return AbsorbedFactorisation(rows, penalty, dummies)


class AbsorbedFactorisation(Factorisation):
    def __init__(self, rows: Rows, penalty: float, dummies: Dummies) -> None:
        self._weigh_and_centre(rows.X, rows.weight, rows.layout, penalty)
        self.dummies, (_, run, others, D), p = dummies, dummies, rows.X.shape[1]
        self.centre[run] = 0
        w, B = self.relative(rows.weight, len(rows)), rows.X[:, others] - self.centre[others]
        counts = w @ D + self.ridge[run]
        self.present, empty = np.flatnonzero(counts > 0), np.flatnonzero(counts == 0)
        self.scale = 1 / np.sqrt(counts[self.present])
        means = D.T @ (B * w[:, None]) / np.where(counts > 0, counts, 1)[:, None]

        # A penalty is the same as one more row for each column.
        penalised = np.vstack([-means, np.eye(len(others))])
        ridge = np.append(self.ridge[run], self.ridge[others])
        within = np.vstack(
            [
                (B - D @ means) * np.sqrt(w)[:, None],
                (penalised * np.sqrt(ridge)[:, None])[ridge > 0],
            ]
        )
        removed = row_norms(means.T * np.sqrt(counts))
        removed = np.hypot(removed, np.sqrt(len(B)) * self.centre[others])
        inner = Factorisation(within, None, Layout((), ()), removed=removed)
        self.noise, self.size = inner.noise, np.ones(p)
        self.size[others], self.size[run.start + self.present] = inner.size, 1 / self.scale

        def widened(directions: Array, level_columns: Array, values: Array | float) -> Array:
            """First these levels' own directions, and then the inner ones, for all columns."""
            count = len(level_columns)
            whole = np.zeros((p, count + directions.shape[1]))
            whole[run.start + level_columns, np.arange(count)] = values
            whole[others, count:], whole[run, count:] = directions, -means @ directions
            return whole

        self.T = widened(inner.T, self.present, self.scale)
        self.null = widened(inner.null / inner.size[:, None], empty, 1.0)
        if inner.null.size:
            collinear = self.null[:, len(empty) :]
            collinear[:] = np.linalg.qr(collinear * self.size[:, None])[0]
        self._take_least_effects()

    def whiten(self, X: Array) -> Array:
        (_, run, others, _), count = self.dummies, len(self.present)
        Z = np.empty((len(X), self.rank))
        Z[:, :count] = X[:, run][:, self.present] * self.scale
        Z[:, count:] = self._times(X[:, run], X[:, others], self.T[:, count:])
        outside = self.undetermined(X)
        Z[outside] = super().whiten(X[outside])
        return Z

    def training_Z(self, rows: Rows) -> sparse.csr_array:
        levels = self.dummies.matrix[:, self.present] * self.scale
        rest = self.fitted(rows, self.T[:, len(self.present) :])
        Z = sparse.hstack([sparse.csr_array(levels), sparse.csr_array(rest)], format="csr")
        if self.null.size and self.weight is not None and (idle := self.weight == 0).any():
            Z = Z.tolil()  # a row of no weight may lie outside the span, as a new row may
            Z[np.flatnonzero(idle)] = self.whiten(rows.X[idle])
        return sparse.csr_array(Z)

    def fitted(self, rows: Rows, coefficients: Array) -> Array:
        return self._times(self.dummies.matrix, rows.X[:, self.dummies.others], coefficients)

    def _times(self, D: Array | sparse.csr_array, B: Array, coefficients: Array) -> Array:
        _, run, others, _ = self.dummies
        return D @ coefficients[run] + (B - self.centre[others]) @ coefficients[others]

    def neighbourhoods(self, rows: Rows) -> Array:
        return rows.codes[self.dummies.part.name] // MANY_LEVELS
