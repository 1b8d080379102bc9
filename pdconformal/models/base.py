"""What the methods may ask of any kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from pdconformal.core.rows import Array, Learner, Rows, blocks
from pdconformal.errors import ConformalError

T = TypeVar("T")
Predictor = Callable[[Rows], Array]


class Regressor(ABC):
    """An algorithm that predicts one number for each row."""

    name: str
    linear: bool = False  # few parameters, so it is quick and its own residuals are informative
    support: tuple[float, float] = (-np.inf, np.inf)

    @abstractmethod
    def fit(self, rows: Rows) -> Predictor: ...

    def at_quantile(self, level: float) -> Regressor | None:
        """The same kind of model for a conditional quantile, if there is one."""
        return None


@dataclass(frozen=True, eq=False)
class LinearModel:
    centre: Array
    level: float
    coefficients: Array

    def __call__(self, rows: Rows) -> Array:
        values = np.empty(len(rows))
        for run in blocks(len(rows), len(self.centre)):
            values[run] = (rows.X[run] - self.centre) @ self.coefficients
        return rows.plus_offset(values + self.level)


def checked(predictions: Any, rows: Rows) -> Array:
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


class Basis(Protocol):
    """A formula's terms, with what they learned from some rows."""

    def matrix(self, raw: dict[str, Array]) -> tuple[Array, Array | None]: ...


def rebuilt(rows: Rows, basis: Basis | None) -> Rows:
    if basis is None:
        return rows
    X, offset = basis.matrix(rows.raw)
    return replace(rows, X=X, offset=offset)


@dataclass(frozen=True)
class Relearning(Generic[T]):
    """A learner that first learns the knots, centres and scales of its terms again."""

    inner: Learner[T]
    learn: Callable[[dict[str, Array]], Basis]

    def fit(self, rows: Rows) -> Callable[[Rows], T]:
        basis = self.learn(rows.raw)
        return _Relearned(self.inner.fit(rebuilt(rows, basis)), basis)


@dataclass(frozen=True)
class _Relearned(Generic[T]):
    model: Callable[[Rows], T]
    basis: Basis

    def __call__(self, rows: Rows) -> T:
        return self.model(rebuilt(rows, self.basis))
