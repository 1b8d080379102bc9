"""The model behind `family="negative_binomial"`. Saved fits name it by this path."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize
from statsmodels.genmod.families import NegativeBinomial
from statsmodels.genmod.generalized_linear_model import GLM


class GLMnb(GLM):
    """R's `glm.nb`: it fits the coefficients and the dispersion in turn, by maximum likelihood.

    Unlike statsmodels' own search over both at once, that does not depend on the predictors' units.
    """

    k_extra = 1  # parameters besides the coefficients
    family: Any

    def fit(self, start_params: Any = None, **settings: Any) -> Any:
        for _ in range(25):
            result = super().fit(start_params, **settings)
            start_params, alpha = result.params, self._dispersion(result.mu)
            if abs(np.log(alpha / self.family.alpha)) < 1e-4:
                break
            self.family = NegativeBinomial(alpha=alpha)
        return result

    def _dispersion(self, mu: np.ndarray) -> float:
        def loss(log_alpha: float) -> float:
            family = NegativeBinomial(alpha=np.exp(log_alpha))
            return -family.loglike(self.endog, mu, self.var_weights)

        return np.exp(optimize.minimize_scalar(loss, bounds=(-14, 7), options={"xatol": 1e-6}).x)
