"""Leaving out whole clusters from least squares or ridge, by block updates of one factorisation.

With Z_g and e_g the weighted rows and residuals of cluster g, the fit without it is

    mu_-g(x) = mu(x) + z . d_g,
    d_g = -(I - Z_g'Z_g)^-1 Z_g'e_g = -Z_g'(I - Z_g Z_g')^-1 e_g.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdconformal.core.rows import Array, Rows, blocks, members
from pdconformal.models.least_squares.regression import Designs, Regression
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits, PointModel

#: With an intercept, rows do not differ along the mean z, so that part of d_g can count for little.
STRETCH = 100


class LeaveClusterOut(LeaveOneOutFits):
    """`refit` makes the fits without each of some clusters, where the formula is of no use."""

    def __init__(
        self, designs: Designs, cluster: Array, refit: Callable[[Array], list[PointModel]]
    ) -> None:
        fit, rows = designs.base, designs.rows
        self.factors, self.encoder = fit.factors, designs.encoder
        self.model, self.cluster = designs.model, cluster
        self.changes = _changes(fit, cluster)
        if designs.terms.relearns_levels:  # such a cluster's refit would have fewer columns
            self.changes[_sole_owners_of_levels(fit.rows, cluster)] = np.nan
        self.changes[cluster[fit.outliers]] = np.nan
        self.refitted = np.flatnonzero(np.isnan(self.changes).any(axis=1))
        self.changes[self.refitted] = 0
        # A cluster's own effect moves all predictions alike, so brackets start from the mean z.
        self.mean_z = fit.w @ fit.Z / len(rows)
        self.central_shifts = (self.changes @ self.mean_z)[cluster]
        self.sizes = _stretched_lengths(self.changes, self.mean_z, 1 / STRETCH)
        self.residuals = fit.e.copy()
        for run in blocks(len(rows), fit.factors.rank, cells=2**20):
            changes = self.changes.take(cluster[run], axis=0)
            self.residuals[run] -= np.einsum("ij,ij->i", fit.Z[run], changes)
        self.refits_made = refit(self.refitted)
        for g, model in zip(self.refitted, self.refits_made, strict=True):
            self.residuals[cluster == g] = rows.y[cluster == g] - model(rows[cluster == g])
        self.width = fit.factors.rank + 1 + len(self.refitted)

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveClusterOutPredictions(self, new)


def _changes(fit: Regression, cluster: Array) -> Array:
    """Each d_g, or NaN where it would lose digits. Those of like size are solved together."""
    sizes, rank, root = np.bincount(cluster), fit.factors.rank, np.sqrt(fit.w)
    short = cluster.astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts in linear time
    order, starts = np.argsort(short, kind="stable"), np.cumsum(sizes) - sizes
    leverage, changes = np.bincount(cluster, fit.h), np.empty((len(sizes), rank))
    for size, alike in members(_rounded_up(sizes)):
        for run in blocks(len(alike), size * rank, cells=2**20):
            g = alike[run]
            # Rows of weight zero bring them all to one size.
            i = order.take(starts[g, None] + np.arange(size), mode="clip")
            weights = root[i] * (np.arange(size) < sizes[g, None])
            Z = fit.Z.take(i.ravel(), axis=0).reshape(*i.shape, rank)
            Z *= weights[..., None]
            e = (fit.e[i] * weights)[..., None]
            Zt = Z.transpose(0, 2, 1)
            slack = np.eye(min(size, rank)) - (Z @ Zt if size < rank else Zt @ Z)
            singular = leverage[g] > 1 - fit.min_slack  # a necessary sign, which is cheap to see
            singular[singular] = np.linalg.eigvalsh(slack[singular]).min(axis=1) < fit.min_slack
            slack[singular] = np.eye(slack.shape[1])
            d = Zt @ np.linalg.solve(slack, e) if size < rank else np.linalg.solve(slack, Zt @ e)
            changes[g] = np.where(singular[:, None], np.nan, -d[..., 0])
    return changes


def _rounded_up(sizes: Array) -> Array:
    """To a power of 1.5."""
    return np.ceil(1.5 ** np.ceil(np.log(sizes) / np.log(1.5))).astype(int).clip(min=sizes)


def _sole_owners_of_levels(rows: Rows, cluster: Array) -> Array:
    """The clusters that have a level which no other has."""
    found, size = [cluster[:0]], cluster.max() + 1
    for codes in rows.codes.values():
        level, owner = np.divmod(np.unique((codes * size + cluster)[codes >= 0]), size)
        found.append(owner[np.bincount(level)[level] == 1])
    return np.concatenate(found)


def _stretched_lengths(vectors: Array, axis: Array, stretch: float) -> Array:
    """Lengths after stretching along an axis. For any s, |u . d| <= |u|_s |d|_(1/s)."""
    along = vectors @ (axis / (np.linalg.norm(axis) or 1))
    squares = np.einsum("ij,ij->i", vectors, vectors) + (stretch**2 - 1) * along**2
    return np.sqrt(squares)


class _LeaveClusterOutPredictions(HeldOutPredictions):
    def __init__(self, fits: LeaveClusterOut, new: Rows) -> None:
        self.fits, self.pred = fits, fits.model(new)
        self.Z = fits.factors.whiten(fits.encoder(new).X)
        self.radius = _stretched_lengths(self.Z - fits.mean_z, fits.mean_z, STRETCH)
        self.central_shifts, self.depth = fits.central_shifts, self.Z.shape[1]
        self.place = np.full(len(fits.changes), -1)
        self.place[fits.refitted] = np.arange(len(fits.refitted))
        self.refit_shifts = np.transpose([model(new) - self.pred for model in fits.refits_made])

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        cluster = self.fits.cluster[cols]
        shifts = self.Z.take(rows, axis=0) @ self.fits.changes[cluster].T
        refitted = self.place[cluster] >= 0
        if refitted.any():
            shifts[:, refitted] = self.refit_shifts[np.ix_(rows, self.place[cluster[refitted]])]
        return self.fits.residuals[cols], shifts

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        cluster = self.fits.cluster[cols]
        slack = np.where(self.place[cluster] < 0, radius * self.fits.sizes[cluster], np.inf)
        return self.fits.residuals[cols], slack
