"""Kernel ridge and Gaussian processes, whose residuals are linear in the responses.

Let A be the kernel matrix with the noise (the ridge penalty) on its diagonal. The fit has the
dual coefficients a = A^-1 y and the residuals noise * a. A new row borders A (Nouretdinov,
Melluish and Vovk 2001), and a row that is left out has the residual a_i / (A^-1)_ii.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.gaussian_process import kernels
from sklearn.metrics.pairwise import pairwise_kernels

from pdconformal.core.rows import Array, blocks
from pdconformal.models.exact.base import (
    Abilities,
    ColumnScales,
    ExactFit,
    ExactModel,
    HeldOutFits,
    HeldOutPairs,
    Scaling,
)
from pdconformal.models.solver import ResidualPaths

MAX_ROWS = 8000
#: Past this condition number, fewer than five digits of a refit are sure to be right.
MAX_CONDITION = 1e11


def kernel_ridge_settings(estimator: Any) -> KernelModel | None:
    """Of a KernelRidge with one positive penalty and a named, positive semi-definite kernel."""
    name, degree, penalty = estimator.kernel, estimator.degree, np.ravel(estimator.alpha)
    polynomial = name in ("poly", "polynomial") and degree == int(degree) and estimator.coef0 >= 0
    if not (polynomial or name in ("linear", "rbf", "laplacian", "cosine")):
        return None
    if len(penalty) != 1 or not penalty[0] > 0:
        return None
    options = {"gamma": estimator.gamma, "degree": degree, "coef0": estimator.coef0}
    kernel = partial(pairwise_kernels, metric=name, filter_params=True, **options)
    return KernelModel(kernel, float(penalty[0]), centres_response=False)


def gaussian_process_settings(estimator: Any) -> KernelModel | None:
    """Of a GaussianProcessRegressor that tunes nothing, with scikit-learn's own kernels."""
    kernel = estimator.kernel
    if kernel is None:  # the default, which recent versions of scikit-learn tune
        kernel = kernels.RBF(1.0)
    if (estimator.optimizer is not None and kernel.n_dims) or np.size(estimator.alpha) != 1:
        return None
    if not _is_positive_definite(kernel):
        return None
    return KernelModel(kernel, float(np.ravel(estimator.alpha)[0]), bool(estimator.normalize_y))


def _is_positive_definite(kernel: Any) -> bool:
    """Whether it is so in any number of dimensions, which a periodic kernel is not."""
    if type(kernel) in (kernels.Sum, kernels.Product):
        return _is_positive_definite(kernel.k1) and _is_positive_definite(kernel.k2)
    if type(kernel) is kernels.Exponentiation:
        return kernel.exponent in range(1, 100) and _is_positive_definite(kernel.kernel)
    stationary = (kernels.RBF, kernels.Matern, kernels.RationalQuadratic, kernels.WhiteKernel)
    return type(kernel) in (*stationary, kernels.ConstantKernel, kernels.DotProduct)


@dataclass(frozen=True)
class KernelModel(ExactModel):
    between: Callable[[Array, Array], Array]  # the kernel of two sets of rows
    penalty: float
    centres_response: bool  # each fit is to y less its mean

    def diagonals(self, X: Array) -> tuple[Array, Array]:
        """The kernel of each row with itself, and the noise that training adds to that."""
        runs = blocks(len(X), 1, cells=64)
        diagonal = np.concatenate([self.between(X[run], X[run]).diagonal() for run in runs])
        # A WhiteKernel counts in `diag`, which training uses, but not between two sets of rows.
        white = self.between.diag(X) - diagonal if isinstance(self.between, kernels.Kernel) else 0
        return diagonal, self.penalty + np.where(white > 1e-14 * diagonal, white, 0)

    def fit(self, scaling: Scaling, X: Array, y: Array) -> KernelFit:
        return KernelFit(self, X, y)

    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities:
        if len(X) > MAX_ROWS:
            return Abilities(adds_rows=False, removes_rows=False)
        X = ColumnScales(X, scaling).standardise(X)
        diagonal, noise = self.diagonals(X)
        if diagonal.sum() < MAX_CONDITION * noise.min():  # the trace bounds every eigenvalue
            return Abilities(adds_rows=True, removes_rows=True)
        # A new row could be a copy of another, but to remove one does no harm.
        try:
            condition_number = KernelFit(self, X, y).condition_number
        except linalg.LinAlgError:
            condition_number = np.inf
        return Abilities(adds_rows=False, removes_rows=condition_number < MAX_CONDITION)

    def relearns(self, scaling: Scaling) -> bool:
        return not scaling.learns  # other scales change every entry of the kernel matrix


class KernelFit(ExactFit):
    def __init__(self, settings: KernelModel, X: Array, y: Array) -> None:
        self.settings, self.X, self.n = settings, X, len(y)
        self.noise = settings.diagonals(self.X)[1]
        A = settings.between(self.X, self.X)
        A[np.diag_indices(self.n)] += self.noise
        self.norm = float(np.abs(A).sum(axis=0).max())
        self.factor = linalg.cholesky(A.T, lower=True, overwrite_a=True)
        self.level = float(y.mean()) * settings.centres_response
        self.y = y - self.level
        self.tolerance = 1e-12 * float(np.abs(self.y).mean())
        # When a fit's mean response moves by m, its dual coefficients fall by m * dual_of_mean.
        targets = np.column_stack([self.y, np.full(self.n, float(settings.centres_response))])
        self.dual, self.dual_of_mean = linalg.cho_solve((self.factor, True), targets).T

    @property
    def condition_number(self) -> float:
        return 1 / max(linalg.lapack.dpocon(self.factor, self.norm, uplo="L")[0], 1e-300)

    def held_out(self, own: Array) -> HeldOutFits:
        residuals, means = self._held_out(own)
        duals = (
            self.dual - residuals[:, None] * self._inverse[own] - np.outer(means, self.dual_of_mean)
        )
        predict = partial(_predict, self.settings.between, self.X, duals, self.level + means)
        return HeldOutFits(residuals, predict)

    def held_out_pairs(self, own: Array) -> HeldOutPairs:
        i, diagonal = own[:, None], self._inverse.diagonal()
        mean = -(self.y[i] + self.y) / (self.n - 2)
        a_i, a_j = self.dual[i] - mean * self.dual_of_mean[i], self.dual - mean * self.dual_of_mean
        # The two residuals solve the 2 by 2 system of A^-1 on rows i and j.
        shared = self._inverse[own]
        shared[np.arange(len(own)), own] = 0
        determinant = diagonal[i] * diagonal - shared**2
        of_i = (diagonal * a_i - shared * a_j) / determinant
        of_j = (diagonal[i] * a_j - shared * a_i) / determinant
        return HeldOutPairs(self.level + self.y[i] - of_i, of_j)

    def paths_of_new_rows(self, new: Array) -> ResidualPaths:
        k, (itself, noise) = self.settings.between(new, self.X), self.settings.diagonals(new)
        whitened = linalg.solve_triangular(self.factor, k.T, lower=True, check_finite=False)
        variance = itself - np.einsum("im,im->m", whitened, whitened)
        variance = np.maximum(variance, 0) + noise
        weights = linalg.solve_triangular(
            self.factor, whitened, "T", lower=True, overwrite_b=True, check_finite=False
        ).T
        # With y = level + t, the new row's dual coefficient is (rate * t - prediction) / variance.
        prediction, share = k @ self.dual, self.settings.centres_response / (self.n + 1)
        d_dual = (1 - share * (1 - k @ self.dual_of_mean)) / variance
        dual = prediction * (d_dual - 1 / variance)  # at t = prediction
        slopes = (weights * d_dual[:, None] + share * self.dual_of_mean) * -self.noise
        moved = np.outer(share * prediction, self.dual_of_mean) + weights * dual[:, None]
        residuals = self.noise * (self.dual - moved)
        own = (noise * dual, noise * d_dual)
        return ResidualPaths.straight(
            self.level + prediction, (residuals, slopes), own, self.tolerance
        )

    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        slopes = self.noise * (self._inverse[own] - self.dual_of_mean / self.n)
        # Measure from the held-out prediction, which owes nothing to y_i.
        back = self._held_out(own)[0]
        residuals = self.noise * self.dual - back[:, None] * slopes
        place = (np.arange(len(own)), own)
        origin = self.level + self.y[own] - back
        return ResidualPaths.straight(
            origin, (residuals, slopes), (residuals[place], slopes[place]), self.tolerance
        )

    @cached_property
    def _inverse(self) -> Array:
        inverse = linalg.lapack.dpotri(self.factor, lower=True)[0].T  # only its upper triangle
        inverse += inverse.T
        inverse[np.diag_indices(self.n)] /= 2
        return inverse

    def _held_out(self, own: Array) -> tuple[Array, Array]:
        """Without each of these rows: its residual, and how far the mean response moves."""
        means = -self.y[own] * self.settings.centres_response / (self.n - 1)
        return (self.dual[own] - means * self.dual_of_mean[own]) / self._inverse[own, own], means


def _predict(between: Any, X: Array, duals: Array, levels: Array, new: Array) -> Array:
    return levels + between(new, X) @ duals.T
