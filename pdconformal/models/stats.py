"""statsmodels' regression models."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.discrete import discrete_model as counts
from statsmodels.genmod.families import Family
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import GLS, OLS, WLS, RegressionModel
from statsmodels.regression.quantile_regression import QuantReg
from statsmodels.robust.robust_linear_model import RLM

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor, checked_predictions
from pdconformal.models.irls import irls
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.least_squares.regressor import LeastSquares
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import PointModel
from pdconformal.models.spec import Statsmodels, keywords

_LOG_LINEAR = (
    counts.Poisson,
    counts.NegativeBinomial,
    counts.NegativeBinomialP,
    counts.GeneralizedPoisson,
)


def from_statsmodels(spec: Statsmodels, rows: Rows) -> Regressor:
    if spec.model in (OLS, WLS, GLS) and not spec.kwargs and not spec.fit_kwargs:
        return LeastSquares(name=spec.model.__name__)
    return StatsmodelsRegressor(spec, rows)


def support(model: type, family: Any) -> tuple[float, float]:
    """The range of responses that a model allows."""
    kind = type(family).__name__
    if kind == "Binomial":
        return 0, 1
    positive = kind in ("Poisson", "NegativeBinomial", "Gamma", "InverseGaussian") or (
        kind == "Tweedie" and family.var_power >= 1
    )
    return (0 if positive or issubclass(model, counts.CountModel) else -np.inf), np.inf


class StatsmodelsRegressor(Regressor):
    linear = minimum_norm = True

    def __init__(self, spec: Statsmodels, rows: Rows) -> None:
        self.model = spec.model
        self.kwargs, self.fit_kwargs = copy.deepcopy((spec.kwargs, spec.fit_kwargs))
        family = self.kwargs.get("family")
        self.name = (f"{type(family).__name__} " if family else "") + self.model.__name__
        self.support = support(self.model, family)
        plain = spec.model is GLM and set(spec.kwargs) == {"family"} and not spec.fit_kwargs
        self.family = family if plain and isinstance(family, Family) else None  # for `irls`
        if "disp" in keywords(self.model, "fit"):
            self.fit_kwargs.setdefault("disp", False)
        takes = keywords(self.model, "__init__")
        self.takes_offset = "offset" in takes
        self.weight_keyword = next((k for k in ("var_weights", "weights") if k in takes), None)
        if issubclass(self.model, OLS | QuantReg):
            self.weight_keyword = None  # they inherit the name, but not the meaning
        weighable = self.weight_keyword or issubclass(self.model, QuantReg)
        if rows.weight is not None and not weighable:
            raise ConformalError(
                f"{self.model.__name__} cannot be fitted with weights. Leave out sample_weight, "
                "or use least squares, sm.GLM or sm.QuantReg."
            )

    def fit(self, rows: Rows) -> PointModel:
        if rows.weight is not None:
            rows = rows[rows.weight > 0]
        # statsmodels drops the directions of a badly scaled design, or fails on an absent level.
        X, centre, T = rows.X, np.zeros(rows.X.shape[1]), None
        scaled = X / (np.abs(X).max() or 1)  # so that its squares cannot overflow
        least, greatest = np.linalg.eigvalsh(scaled.T @ scaled)[[0, -1]]
        if least <= 1e-12 * greatest:
            factors = Factorisation(X, None, rows.layout)
            centre, T = factors.centre, factors.T * np.sqrt(len(rows))
            X = (X - centre) @ T
        if self.family is not None and (found := irls(X, rows, self.family)) is not None:
            coefficients, link = found, self.family.link.inverse
        else:
            result = self._result(X, rows)
            if (link := _inverse_link(result.model)) is None:
                return _Result(result, centre, T, self.takes_offset)
            # The coefficients are all that prediction needs; the result holds a copy of the data.
            coefficients = np.array(result.params[: X.shape[1]])
        linear = LinearModel(centre, 0, coefficients if T is None else T @ coefficients)
        return _Linked(linear, link)

    def _result(self, X: Array, rows: Rows) -> Any:
        y, settings = rows.target, dict(self.kwargs)
        if self.takes_offset and rows.offset is not None:
            y, settings["offset"] = rows.y, rows.offset
        if rows.weight is not None and self.weight_keyword:
            settings[self.weight_keyword] = rows.weight
        elif rows.weight is not None:  # the pinball loss is linear in each row's size
            X, y = X * rows.weight[:, None], y * rows.weight
        return self.model(y, X, **settings).fit(**self.fit_kwargs)

    def at_quantile(self, level: float) -> Regressor | None:
        if not issubclass(self.model, QuantReg):
            return None
        other = copy.copy(self)
        other.fit_kwargs = {**self.fit_kwargs, "q": level}
        return other


def _inverse_link(model: Any) -> Callable[[Array], Array] | None:
    predict = type(model).predict
    if predict is GLM.predict:
        return model.family.link.inverse
    if predict in (RegressionModel.predict, RLM.predict):
        return np.asarray
    return np.exp if type(model) in _LOG_LINEAR else None


@dataclass(frozen=True, eq=False)
class _Linked:
    linear: LinearModel
    inverse: Callable[[Array], Array]

    def __call__(self, rows: Rows) -> Array:
        return checked_predictions(self.inverse(self.linear(rows)), rows)


@dataclass(frozen=True, eq=False)
class _Result:
    result: Any
    centre: Array
    T: Array | None
    takes_offset: bool

    def __call__(self, rows: Rows) -> Array:
        X = rows.X if self.T is None else (rows.X - self.centre) @ self.T
        if self.takes_offset and rows.offset is not None:
            return checked_predictions(self.result.predict(X, offset=rows.offset), rows)
        return rows.plus_offset(checked_predictions(self.result.predict(X), rows))
