"""`ModelAdapter`: what the methods may ask of any kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError
from pdconformal.models.missing import input_names
from pdconformal.models.solver import PointModel, Solver


class ModelAdapter(ABC):
    """An algorithm that predicts a number for each row or, as a `Classifier`, for each label.

    Each fit takes the meaning of its columns from `rows.layout`: a fit whose rows lack a level
    has no column for it.
    """

    name: str
    linear: bool = False  # few parameters, so it is quick and its own residuals are informative
    minimum_norm: bool = False  # a collinear design gets the fit whose effects have least norm
    support: tuple[float, float] = (-np.inf, np.inf)
    link: str | None = "identity"  # an offset adds; under "log" it multiplies; None is any other
    needs_order: bool = False  # it is a model of ordered classes
    counts: bool = False  # it is a Poisson or negative binomial model
    columns: tuple[Hashable, ...] = ()  # columns of the frame that it needs in `Rows.columns`

    @abstractmethod
    def fit(self, rows: Rows) -> PointModel: ...

    def fit_with_held_out_predictions(self, rows: Rows) -> tuple[PointModel, Array] | None:
        """The fit, and about what it would predict for each row without it; if that is free."""
        if not self.linear:
            return None
        mu = self.fit(rows)
        return mu, mu(rows)

    def at_quantile(self, level: float, rows: Rows) -> ModelAdapter | None:
        """The same kind of model for a conditional quantile of such rows, if there is one."""
        return None

    def refuses_missing(self, rows: Rows) -> set[str]:
        """The factors and columns in which it cannot take a missing value."""
        return set(input_names(rows))

    def refuse_seen_rows(self, rows: Rows) -> None:  # noqa: B027
        """Raise an error if it was fitted elsewhere, and is shown to have seen these rows."""

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        """The library's own object for the fit to these rows, which is `model` if that is kept."""
        raise ConformalError(f"There is no fitted model behind {self.name}.")

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        """The coefficients of the same fit, if it has any."""
        return None

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        """The terms, less any relearning that cannot change this model's predictions."""
        return terms

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        """The closed forms that it offers, with these terms."""
        return Solver()


def checked_predictions(predictions: Any, rows: Rows) -> Array:
    """A library's predictions as one finite number per row."""
    values = np.asarray(predictions, dtype=float)
    if values.shape not in ((len(rows),), (len(rows), 1)):
        raise ConformalError(
            f"It predicted an array of shape {values.shape} for {len(rows):,} rows. Use a "
            "model that predicts one number for each row."
        )
    if not np.isfinite(values).all():
        raise ConformalError(
            f"It predicted NaN or infinity for {(~np.isfinite(values)).sum():,} of "
            f"{len(rows):,} rows. Check that the model suits the response and converges."
        )
    return values.reshape(-1)
