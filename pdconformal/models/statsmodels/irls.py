"""statsmodels' iterations for a GLM, without the decompositions that only inference needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdconformal.core.rows import Array, Rows

# statsmodels' defaults, so that both stop at the same step.
MAX_STEPS, TOLERANCE = 100, 1e-8


def irls(X: Array, rows: Rows, family: Any) -> Array | None:
    """The coefficients, or None at any trouble, which statsmodels is then left to report."""
    y, w = rows.y, 1.0 if rows.weight is None else rows.weight
    offset, Xt = 0.0 if rows.offset is None else rows.offset, np.ascontiguousarray(X.T)
    known_scale = type(family).__name__ in ("Poisson", "Binomial", "NegativeBinomial")

    def dispersion(mu: Array) -> float:
        if known_scale:
            return 1.0
        return float(np.sum(w * (y - mu) ** 2 / family.variance(mu)) / (len(y) - len(Xt)))

    try:
        with np.errstate(all="raise", under="ignore"):
            mu = family.starting_mu(y)
            eta, scale = family.predict(mu), dispersion(mu)
            deviance = family.deviance(y, mu, w, 1.0, scale)
            for _ in range(MAX_STEPS):
                weighted = Xt * (w * family.weights(mu))
                normal = weighted @ X
                size = np.sqrt(np.diag(normal))
                values, vectors = np.linalg.eigh(normal / np.outer(size, size))
                if values[0] < 1e-6 * values[-1]:  # normal equations would lose digits
                    return None
                working = eta - offset + family.link.deriv(mu) * (y - mu)
                coefficients = vectors @ (weighted @ working / size @ vectors / values) / size
                eta = coefficients @ Xt + offset
                mu = family.fitted(eta)
                before, deviance = deviance, family.deviance(y, mu, w, 1.0, scale)
                scale = dispersion(mu)
                if np.abs(mu - y).max() <= 1e-8:  # a perfect fit, which earns a warning
                    return None
                if abs(deviance - before) <= TOLERANCE:
                    return np.asarray(coefficients)
    except (FloatingPointError, np.linalg.LinAlgError):
        pass
    return None
