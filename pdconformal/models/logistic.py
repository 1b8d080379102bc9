"""The default classifier: multinomial logistic regression on standardised columns.

It minimises the negative log-likelihood plus half the sum of the squared slopes, as scikit-learn's
`make_pipeline(StandardScaler(), LogisticRegression())` does. The penalty gives separable classes a
finite fit. Newton's method is written out because jackknife+ and full conformal make thousands of
small fits, and the library's checks take several times as long as such a fit.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, cg

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.classifier import Classifier, LabelProbabilities
from pdconformal.models.linear import uncentred
from pdconformal.models.solver import PointModel, Shortcuts, Solver

#: Rows times coefficients squared. Past this, a step is found without forming the Hessian.
MOST_FOR_HESSIAN = 2_000_000


@dataclass(eq=False)
class Logistic(Classifier):
    classes: Sequence[Hashable]
    name = "logistic regression"
    linear = True

    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        centre, spread = standardisation(rows)
        penalty = np.full(rows.X.shape[1], 2.0 if len(present) == 2 else 1.0)
        # Two classes share one vector of slopes, split here in halves. Intercepts are all but free.
        penalty[: int(rows.layout.intercept)] = 1e-10 * weight.sum()
        X = np.ascontiguousarray(((rows.X - centre) / spread).T)
        coefficients = _newton(X, (rows.y == present[:, None]) * 1.0, weight, penalty).T
        model = Softmax(centre, coefficients / spread[:, None])
        return LabelProbabilities(model, present, len(self.classes))

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        return Solver(shortcuts=Shortcuts(ignores_order=True))

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        level, labels = rows.layout.intercept, pd.Series(self.classes).to_numpy()
        last = LogisticRegression(fit_intercept=level, solver="newton-cg", tol=1e-10)
        pipeline = make_pipeline(StandardScaler(with_mean=level), last)
        X = pd.DataFrame(rows.X, columns=list(rows.layout.names))
        X = X.iloc[:, int(level and X.shape[1] > 1) :]
        weights = {f"{name}__sample_weight": rows.weight for name, _ in pipeline.steps}
        return pipeline.fit(X, labels[rows.y.astype(np.intp)], **weights)

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        """Log-odds against the first label, as R's `multinom` gives them."""
        fit: Any = model or self.fit(rows)
        if not isinstance(fit.model, Softmax):
            return None
        B = uncentred(fit.model.centre, fit.model.coefficients)
        return self.table(rows.layout.names, fit.places[1:], B[:, 1:] - B[:, :1])


def standardisation(rows: Rows) -> tuple[Array, Array]:
    """Each column's centre and spread. One that does not vary gets an infinite spread."""
    size = np.abs(rows.X).max(axis=0)
    X = rows.X / np.where(size > 0, size, 1)  # so that its squares cannot overflow
    centre = np.average(X, axis=0, weights=rows.weight)
    spread = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=rows.weight))
    spread = np.where(spread > 1e-13, spread * size, np.inf)
    if not rows.layout.intercept:
        return np.zeros(len(size)), spread
    centre[0], spread[0] = 0, 1
    return centre * size, spread


@dataclass(frozen=True, eq=False)
class Softmax:
    centre: Array
    coefficients: Array  # with a column for each label

    def __call__(self, rows: Rows) -> Array:
        return np.exp(_log_softmax(self.coefficients.T @ (rows.X - self.centre).T)).T


# From here on, the rows run along the last axis, where NumPy is quickest.


def _log_softmax(eta: Array) -> Array:
    eta = eta - eta.max(axis=0)
    return eta - np.log(np.exp(eta).sum(axis=0))


def _newton(X: Array, outcome: Array, weight: Array, penalty: Array) -> Array:
    def evaluate(B: Array) -> tuple[float, Array]:
        log_p = _log_softmax(B @ X)
        return (penalty * B**2).sum() / 2 - (outcome * log_p).sum(axis=0) @ weight, np.exp(log_p)

    B = np.zeros((len(outcome), len(X)))
    small = X.shape[1] * B.size**2 <= MOST_FOR_HESSIAN
    solve = _direct_step if small else partial(_iterative_step, (weight * X) @ X.T)
    loss, p = evaluate(B)
    for _ in range(200):
        gradient = (weight * (p - outcome)) @ X.T + penalty * B
        step = solve(X, p, weight, penalty, gradient.ravel()).reshape(B.shape)
        gain = (step * gradient).sum()
        if gain <= 1e-11 * loss:
            return B - step
        size = 1.0
        tried = evaluate(B - step)
        while tried[0] > loss - size * gain / 10 and size > 1e-9:
            size /= 2
            tried = evaluate(B - size * step)
        B, (loss, p) = B - size * step, tried
    return B


def _direct_step(X: Array, p: Array, weight: Array, penalty: Array, gradient: Array) -> Array:
    Z, labels = p[:, None] * X, np.arange(len(p))
    flat = Z.reshape(len(gradient), -1)
    hessian = (-(weight * flat) @ flat.T).reshape(len(p), len(X), len(p), len(X))
    hessian[labels, :, labels] += Z @ (weight * X).T + np.diag(penalty)
    return np.linalg.solve(hessian.reshape(len(gradient), -1), gradient)


def _iterative_step(
    gram: Array, X: Array, p: Array, weight: Array, penalty: Array, gradient: Array
) -> Array:
    """Conjugate gradients, preconditioned by the Hessian with one variance for all rows."""
    shape, size = (len(p), len(X)), (len(gradient), len(gradient))
    inverse = np.linalg.inv((p * (1 - p)).mean() * gram + np.diag(penalty))

    def times_hessian(vector: Array) -> Array:
        change = p * (vector.reshape(shape) @ X)
        change -= p * change.sum(axis=0)
        return ((weight * change) @ X.T + penalty * vector.reshape(shape)).ravel()

    hessian = LinearOperator(size, times_hessian, dtype=float)
    guess = LinearOperator(size, lambda v: (v.reshape(shape) @ inverse).ravel(), dtype=float)
    return cg(hessian, gradient, rtol=0.02, maxiter=500, M=guess)[0]
