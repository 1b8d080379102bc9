"""The way by which `sample_weight` reaches the estimators inside a wrapper."""

from __future__ import annotations

import inspect
from typing import Any

from sklearn import config_context, get_config
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from pdconformal.errors import ConformalError
from pdconformal.models.scikit.wrappers import (
    components,
    inner_estimators,
    predictors,
    search_grids,
)


def route_weights(estimator: Any) -> tuple[str, bool]:
    """The keyword for its `fit`, and whether that needs scikit-learn's metadata routing.

    If it does, the requests that the user left open are set on `estimator`.
    """
    keyword = _keyword(estimator)
    has_requests = any(hasattr(part, "_metadata_request") for part in components(estimator))
    if keyword and not (has_requests and get_config()["enable_metadata_routing"]):
        return keyword, False
    _request_weights(estimator)
    return "sample_weight", True


def _keyword(estimator: Any) -> str | None:
    """None if its members need different keywords, which only routing can give them."""
    inner = inner_estimators(estimator)
    named = has_fit_parameter(estimator, "sample_weight")
    if named and not hasattr(estimator, "estimators"):
        return "sample_weight"
    parameters = inspect.signature(estimator.fit).parameters.values()
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    is_scikit = type(estimator).__module__.startswith("sklearn.")
    if not inner and is_scikit and hasattr(estimator, "regressor"):
        return "sample_weight"  # the default is LinearRegression
    if not (named or open_ended) or (is_scikit and not inner):
        raise ConformalError(
            f"{type(estimator).__name__} cannot be fitted with weights, which sample_weight= and "
            "an exposure both need. Leave them out, or use a model whose fit takes sample_weight."
        )
    keywords = {_keyword(part) for part in inner} or {"sample_weight"}
    keyword = keywords.pop() if len(keywords) == 1 else None
    if keyword is None:
        return None
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{keyword}"
    return None if hasattr(estimator, "estimators") and "__" in keyword else keyword


def _request_weights(estimator: Any) -> None:
    """As without routing, the weights go to the regressors, and not to transformers or scorers."""
    kinds = {type(part) for part in predictors(estimator)}
    with config_context(enable_metadata_routing=True):
        for part in components(estimator):
            if search_grids(part) and isinstance(part.scoring, str):
                part.scoring = get_scorer(part.scoring)
            if search_grids(part) and hasattr(part.scoring, "set_score_request"):
                wanted = part.scoring.get_metadata_routing().score.requests.get("sample_weight")
                part.scoring.set_score_request(sample_weight=wanted or False)
            for method, wanted in ("fit", type(part) in kinds), ("score", False):
                setter = getattr(part, f"set_{method}_request", None)
                if setter:
                    requests = getattr(part._get_metadata_request(), method).requests
                    if requests.get("sample_weight", False) is None:
                        setter(sample_weight=wanted)
