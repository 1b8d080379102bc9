"""What each of statsmodels' classes is: its link and range, or why it cannot be used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from statsmodels.discrete import discrete_model as counts
from statsmodels.genmod.families import Family
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import RegressionModel
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.robust.robust_linear_model import RLM

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError

_LOG_LINEAR = (
    counts.Poisson,
    counts.NegativeBinomial,
    counts.NegativeBinomialP,
    counts.GeneralizedPoisson,
)
_CLASSIFIER = "is not supported. For classes, use model=sm.MNLogit"
_IN_TIME = "depends on the order of the rows in time. Use df.conformal.forecast"
_NO_RESPONSE = "does not predict one response from a row's columns"
#: Why a class cannot be used, by the name of any of its bases.
_REFUSED = {
    **dict.fromkeys(["NominalGEE", "OrdinalGEE"], _CLASSIFIER),
    "OrderedModel": "gives label sets, and only as a class: use model=OrderedModel",
    "TimeSeriesModel": _IN_TIME,
    **dict.fromkeys(["_ConditionalModel", "PHReg", "Factor", "MANOVA", "QIF"], _NO_RESPONSE),
    **dict.fromkeys(["MultivariateLS", "_MultivariateOLS"], _NO_RESPONSE),
}
_NOT_REFITTED = {
    "BinaryModel": "is a classifier, and this needs a regression model such as model=sm.OLS",
    "GLSAR": "depends on the order of the rows in time. Forecast with model=ARIMA in its place",
    "GLMGam": "holds its rows in its smoother. Use sm.GLM, with bs() or ns() in the formula",
    "_BayesMixedGLM": "holds its rows in exog_vc. Use sm.GEE, with groups=",
}


def refuse_class(model: type, fitted: bool) -> None:
    reasons = _REFUSED if fitted else _REFUSED | _NOT_REFITTED
    for base in model.__mro__:
        if base.__name__ in reasons:
            raise ConformalError(
                f"{model.__name__} {reasons[base.__name__]}. For predictions made elsewhere, use "
                "df.conformal.calibrate(response, pred=column)."
            )


def mean_parameters(result: Any) -> slice:
    """Where the coefficients of its design lie among a result's parameters."""
    model = result.model
    start = getattr(model, "k_inflate", 0)
    if model.exog is None:  # after remove_data()
        return slice(
            start, getattr(model, "k_fe", len(result.params) - getattr(model, "k_extra", 0))
        )
    if type(model).__name__ == "HurdleCountModel":  # those of its zeros come first
        start = model.exog.shape[1] + model.k_extra1
    return slice(start, start + model.exog.shape[1])


def has_cluster_errors(model: type) -> bool:
    """Whether its `fit` can give cluster-robust standard errors."""
    return not model.__name__.startswith(("RLM", "Hurdle", "Truncated"))


def support(model: type, family: Any) -> tuple[float, float]:
    """The range of responses that a model allows."""
    kind = type(family).__name__
    if kind == "Binomial" or model.__name__ == "BetaModel":
        return 0, 1
    positive = kind in ("Poisson", "NegativeBinomial", "Gamma", "InverseGaussian") or (
        kind == "Tweedie" and family.var_power >= 1
    )
    return (0 if positive or issubclass(model, counts.CountModel) else -np.inf), np.inf


def is_count_model(model: type, family: Any) -> bool:
    return model in _LOG_LINEAR or type(family).__name__ in ("Poisson", "NegativeBinomial")


def link_name(model: type, family: Any) -> str | None:
    if issubclass(model, GLM):
        name = type(family.link).__name__.lower() if isinstance(family, Family) else "identity"
        return name if name in ("identity", "log") else None
    if issubclass(model, counts.CountModel):
        return "log"
    return "identity" if issubclass(model, RegressionModel | RLM | MixedLM) else None


def inverse_link(model: Any) -> Callable[[Array], Array] | None:
    """None unless its prediction is known to be a function of the linear predictor alone."""
    predict = type(model).predict
    if predict is GLM.predict:
        return model.family.link.inverse
    if predict in (RegressionModel.predict, RLM.predict, MixedLM.predict):
        return np.asarray
    return np.exp if type(model) in _LOG_LINEAR else None
