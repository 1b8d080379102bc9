"""The standard error behind the classical interval: s * sqrt(1 / w + |z|^2)."""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.designs import Designs
from pdconformal.models.solver import PointModel


class NormalErrors:
    def __init__(self, designs: Designs) -> None:
        fit, self.encoder = designs.base.fit, designs.base.encoder
        self.model: PointModel = designs.model
        self.residuals, self.factors = fit.e, fit.factors
        self.degrees_of_freedom = int(np.count_nonzero(fit.w)) - fit.factors.rank
        self.variance = fit.w @ fit.e**2 / max(1, self.degrees_of_freedom)

    def standard_errors(self, new: Rows) -> Array:
        leverage = (self.factors.whiten(self.encoder(new).X) ** 2).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = 1 / self.factors.relative(new.weight, len(new))
            return np.sqrt(self.variance * (noise + leverage))
