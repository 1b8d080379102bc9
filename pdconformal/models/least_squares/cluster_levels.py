"""Least squares without a cluster that alone has some levels, such as a site with one patient.

Each such level leaves a direction of the coefficients free, so I - Z_g Z_g' is singular. The fit
is found with those directions held still, and a step along them puts the levels at the average.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from scipy import linalg

from pdconformal.core.rows import Array, Rows, blocks, members
from pdconformal.models.least_squares.solution import MIN_SLACK, Solution, dense

#: For some clusters, each level that it alone has, as a categorical's name and a code.
OwnLevels = dict[int, list[tuple[str, int]]]


def levels_of_one_cluster(rows: Rows, cluster: Array, counted: Array) -> OwnLevels:
    """Among the rows in a mask."""
    found, size = defaultdict(list), cluster.max() + 1
    for name, codes in rows.codes.items():
        level, owner = np.divmod(np.unique((codes * size + cluster)[counted & (codes >= 0)]), size)
        for k in np.flatnonzero(np.bincount(level)[level] == 1):
            found[int(owner[k])].append((name, int(level[k])))
    return found


def changes_without_levels(fit: Solution, cluster: Array, own_levels: OwnLevels) -> Array:
    """Each of those clusters' d_g, or NaN if it leaves more free than its levels do."""
    rows_of, factors = dict(members(cluster)), fit.factors
    held_still = [_held_still(fit, rows_of[g], levels) for g, levels in own_levels.items()]
    changes, free = np.array([d for d, _ in held_still]), [V for _, V in held_still]
    coefficients = fit.model.coefficients[:, None] + factors.T @ changes.T
    counts = np.array([V.shape[1] for V in free])
    for k in np.flatnonzero(counts > 1):
        changes[k] += (
            free[k] @ factors.least_effects(factors.T @ free[k], coefficients[:, [k]])[:, 0]
        )
    single = np.flatnonzero(counts == 1)  # the usual case, which can be done for many at once
    for run in blocks(len(single), 1, cells=500):
        V = np.hstack([free[k] for k in single[run]])
        steps = factors.least_effects_each(factors.T @ V, coefficients[:, single[run]])
        changes[single[run]] += (V * steps.diagonal()).T
    return changes


def _held_still(fit: Solution, i: Array, levels: list[tuple[str, int]]) -> tuple[Array, Array]:
    """d_g for the cluster of rows `i`, with no part along the free directions; and those."""
    root = np.sqrt(fit.w[i, None])
    Z, e = dense(fit.Z[i]) * root, fit.e[i] * root[:, 0]
    U = np.transpose([fit.rows.codes[name][i] == code for name, code in levels]) * root
    # A level is free only if the design can raise its rows alone.
    U = U[:, ((Z.T @ U) ** 2).sum(axis=0) > (1 - 1e-9) * (U**2).sum(axis=0)]
    U = linalg.orth(U) if U.size else U
    V, by_rows = Z.T @ U, len(i) < Z.shape[1]
    slack = U @ U.T - Z @ Z.T if by_rows else V @ V.T - Z.T @ Z
    slack += np.eye(len(slack))
    if np.linalg.eigvalsh(slack).min(initial=1) < MIN_SLACK:
        return np.full(Z.shape[1], np.nan), V[:, :0]
    return -(Z.T @ np.linalg.solve(slack, e) if by_rows else np.linalg.solve(slack, Z.T @ e)), V
