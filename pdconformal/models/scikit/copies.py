"""Private copies of the user's estimator, which have learned nothing."""

from __future__ import annotations

import copy
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from pdconformal.errors import ConformalError
from pdconformal.models.libraries import library_of
from pdconformal.models.libraries.catboost import CatBoost
from pdconformal.models.scikit.wrappers import components


def fresh_copy(estimator: Any, seed: int) -> Any:
    """A copy that has learned nothing, with each unset `random_state` seeded."""
    try:
        fresh = unfitted_copy(estimator)
    except ConformalError:
        raise
    except Exception as error:
        raise ConformalError(
            f"{type(estimator).__name__} could not be copied for refitting: {error}. Its "
            "__init__ must store each argument unchanged, under the same name."
        ) from error
    for part in components(fresh):
        learned = hasattr(part, "fit") and any(
            key.endswith("_") and not key.startswith("_") and value is not None
            for key, value in getattr(part, "__dict__", {}).items()
        )
        if learned or isinstance(part, FrozenEstimator) or getattr(part, "cv", 0) == "prefit":
            raise ConformalError(
                f"{type(part).__name__} keeps what it has learned when it is copied, so it would "
                "be scored on rows that it may have seen. Pass it unfitted or, if it was fitted "
                "to other rows, use split(..., prefit=True)."
            )
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed % 2**31
    return fresh


def unfitted_copy(estimator: Any) -> Any:
    """A clone, which can be cloned in its turn."""
    return clone(_with_clonable_catboost(estimator), safe=False)


class _SharedList(list):
    def __deepcopy__(self, memo: Any) -> Any:
        return self


class _SharedDict(dict):
    def __deepcopy__(self, memo: Any) -> Any:
        return self


def _with_clonable_catboost(estimator: Any) -> Any:
    """CatBoost copies its lists in `get_params`, which `clone` refuses. These are not copied."""
    replacements = {}
    for part in components(estimator):
        if isinstance(library_of(part), CatBoost):
            if type(part).__name__ == "CatBoost":
                raise ConformalError(
                    "CatBoost's base class cannot be copied. Use CatBoostRegressor."
                )
            settings = part.get_params()
            for key, value in settings.items():
                if isinstance(value, dict):
                    settings[key] = _SharedDict(value)
                elif hasattr(value, "__len__") and not isinstance(value, str):
                    settings[key] = _SharedList(getattr(value, "tolist", lambda v=value: v)())
            # Every refit would write its log to the same folder.
            settings.setdefault("allow_writing_files", "train_dir" in settings)
            replacements[id(part)] = type(part)(**settings)
    return copy.deepcopy(estimator, replacements) if replacements else estimator
