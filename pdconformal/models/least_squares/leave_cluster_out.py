"""Leaving out whole clusters from least squares or ridge, by block updates of one factorisation.

With Z_g and e_g the weighted rows and residuals of cluster g, the fit without it is

    mu_-g(x) = mu(x) + z . d_g,
    d_g = -(I - Z_g'Z_g)^-1 Z_g'e_g = -Z_g'(I - Z_g Z_g')^-1 e_g.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows, members
from pdconformal.models.least_squares.held_out import Refit, UpdatedFits, UpdatedPredictions
from pdconformal.models.least_squares.regression import Designs, Regression
from pdconformal.models.solver import HeldOutPredictions

#: With an intercept, rows do not differ along the mean z, so that part of d_g can count for little.
STRETCH = 100


class LeaveClusterOut(UpdatedFits):
    def __init__(self, designs: Designs, cluster: Array, refit: Refit) -> None:
        fit, rows = designs.base, designs.rows
        self.factors, self.encoder, self.model = fit.factors, designs.encoder, designs.model
        changes = _changes(fit, cluster)
        if designs.terms.relearns_levels:  # such a cluster's refit would have fewer columns
            changes[_sole_owners_of_levels(fit.rows, cluster)] = np.nan
        changes[cluster[fit.outliers]] = np.nan
        refitted = np.flatnonzero(np.isnan(changes).any(axis=1))
        changes[refitted] = 0
        self.changes = changes[cluster]  # each row has the d_g of its cluster
        # A cluster's own effect moves all predictions alike, so brackets start from the mean z.
        self.mean_z = fit.w @ fit.Z / len(rows)
        self.influence = _stretched_lengths(self.changes, self.mean_z, 1 / STRETCH)
        self.residuals = fit.e - np.einsum("ij,ij->i", fit.Z, self.changes)
        self.refit(rows, cluster, refitted, refit)
        self.width = fit.width + len(refitted)

    def at(self, new: Rows) -> HeldOutPredictions:
        Z = self.factors.whiten(self.encoder(new).X)
        return UpdatedPredictions(
            self,
            self.model(new),
            radius=_stretched_lengths(Z - self.mean_z, self.mean_z, STRETCH),
            by_formula=lambda rows, cols: Z[rows] @ self.changes[cols].T,
            separate=[model(new) for model in self.refits_made],
            central_shifts=self.changes @ self.mean_z,
        )


def _changes(fit: Regression, cluster: Array) -> Array:
    """Each d_g, or NaN where it would lose digits. Those of one size are solved together."""
    sizes, rank = np.bincount(cluster), fit.factors.rank
    order, starts = np.argsort(cluster, kind="stable"), np.cumsum(sizes) - sizes
    changes = np.empty((len(sizes), rank))
    for size, g in members(sizes):
        i = order[starts[g, None] + np.arange(size)]
        root = np.sqrt(fit.w[i, None])
        Z, e = fit.Z[i] * root, fit.e[i, None] * root
        Zt = Z.transpose(0, 2, 1)
        slack = np.eye(min(size, rank)) - (Z @ Zt if size < rank else Zt @ Z)
        singular = np.linalg.eigvalsh(slack).min(axis=1, initial=1) < fit.min_slack
        slack[singular] = np.eye(slack.shape[1])
        d = Zt @ np.linalg.solve(slack, e) if size < rank else np.linalg.solve(slack, Zt @ e)
        changes[g] = np.where(singular[:, None], np.nan, -d[..., 0])
    return changes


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
