"""An error with the right name for a keyword that is spelt as in R, statsmodels or MAPIE."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pdconformal.errors import ConformalError, suggestion

F = TypeVar("F", bound=Callable[..., Any])

#: Other libraries' names, each with ours.
SYNONYMS = {
    **dict.fromkeys(["level", "confidence", "confidence_level", "conf_level", "coverage"], "alpha"),
    **dict.fromkeys(["newdata", "data", "X", "X_test", "test", "exog"], "new_data"),
    **dict.fromkeys(["weights", "weight", "w", "var_weights"], "sample_weight"),
    **dict.fromkeys(["estimator", "regressor"], "model"),
    **dict.fromkeys(["cv", "k", "K", "n_splits", "nfolds"], "folds"),
    **dict.fromkeys(["na_action", "na_rm", "dropna"], "missing"),
    **dict.fromkeys(["B", "n_resamples", "resampling"], "resamples"),
    **dict.fromkeys(["groups", "group", "clusters", "id", "subject"], "cluster"),
    "conformity_score": "score",
    "seed": "random_state",
}


class UnknownKeywordError(ConformalError, TypeError):
    """A TypeError, as Python's own would be."""


def with_keyword_hints(function: F) -> F:
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in (name for name in keywords if name not in known):
            ours = SYNONYMS.get(name)
            hint = f"Use {ours}=." if ours in known else suggestion(name, known)
            if ours == "alpha" and ours in known:
                hint = "Use alpha=, which is 1 less the level: alpha=0.1 for 90% intervals."
            if ours == "cluster" and {ours, "by"} <= {*known}:
                hint = "Use cluster= to hold groups out whole, or by= to calibrate within each."
            raise UnknownKeywordError(f"{function.__name__} has no option {name}=. {hint}")
        return function(*arguments, **keywords)

    return cast(F, checked)
