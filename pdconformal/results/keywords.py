"""An error with the right name for a keyword that is spelt as in R, statsmodels or MAPIE."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pdconformal.errors import ConformalError, suggestion

F = TypeVar("F", bound=Callable[..., Any])

#: Our names, each with other libraries' names for it.
SYNONYMS = {
    "alpha": ["level", "confidence", "confidence_level", "conf_level", "coverage"],
    "new_data": ["newdata", "data", "X", "X_test", "test", "exog"],
    "sample_weight": ["weights", "weight", "w", "var_weights"],
    "model": ["estimator", "regressor"],
    "folds": ["cv", "k", "K", "n_splits", "nfolds"],
    "missing": ["na_action", "na_rm", "dropna"],
    "resamples": ["B", "n_resamples", "resampling"],
    "cluster": ["groups", "group", "clusters", "id", "subject"],
    "score": ["conformity_score"],
    "random_state": ["seed"],
}


class UnknownKeywordError(ConformalError, TypeError):
    """A TypeError, as Python's own would be."""


def with_keyword_hints(function: F) -> F:
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in (name for name in keywords if name not in known):
            ours = next((k for k in known if name in SYNONYMS.get(k, ())), None)
            hint = f"Use {ours}=." if ours else suggestion(name, known)
            if ours == "alpha":
                hint = "Use alpha=, which is 1 less the level: alpha=0.1 for 90% intervals."
            if ours == "cluster" and "by" in known:
                hint = "Use cluster= to hold groups out whole, or by= to calibrate within each."
            raise UnknownKeywordError(f"{function.__name__} has no option {name}=. {hint}")
        return function(*arguments, **keywords)

    return cast(F, checked)
