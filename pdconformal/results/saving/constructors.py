"""Settings and unfitted models as the calls that make them, which outlast any pickle."""

from __future__ import annotations

import importlib
import inspect
import itertools
import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import pandas as pd

from pdconformal.models.spec import Statsmodels
from pdconformal.results.saving.tables import Parts

#: scikit-learn's defaults for a parameter that is about to be removed or changed.
_PASSING_DEFAULTS = ("deprecated", "warn")


def settings_parts(value: Any, known: Mapping[str, Any]) -> Parts | None:
    """A method or a score, by its name among the `known` examples of its kind."""
    for name, example in known.items():
        if type(value) is type(example):
            return {"name": name, **{f.name: _plain(getattr(value, f.name)) for f in fields(value)}}
    return None


def _plain(setting: Any) -> Any:
    """A user's folds or mask without its index and unused levels, which may name removed rows."""
    is_pandas = isinstance(setting, pd.Series | pd.Index | pd.Categorical)
    return setting.to_numpy() if is_pandas else setting


def statsmodels_parts(value: Any) -> Parts | None:
    if type(value) is not Statsmodels:
        return None
    return {"class": value.model, "kwargs": value.kwargs, "fit_kwargs": value.fit_kwargs}


def statsmodels(parts: Parts) -> Statsmodels:
    return Statsmodels(parts["class"], fit_kwargs=parts["fit_kwargs"], **parts["kwargs"])


def import_parts(value: Any) -> Parts | None:
    """Where a class or function can be imported from, by a public path if it has one."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (callable(value) and isinstance(module, str) and isinstance(name, str)):
        return None
    public = ".".join(itertools.takewhile(lambda part: part[:1] != "_", module.split(".")))
    for path in (public, module):
        if path != "__main__" and getattr(sys.modules.get(path), name, None) is value:
            return {"module": path, "name": name}
    return None


def imported(parts: Parts) -> Any:
    return getattr(importlib.import_module(parts["module"]), parts["name"])


def estimator_parts(value: Any) -> Parts | None:
    """An estimator or splitter of scikit-learn's kind that holds nothing but its parameters."""
    kind = type(value)
    if hasattr(kind, "__sklearn_clone__") and hasattr(kind, "get_params"):
        parameters = value.get_params(deep=False)
    elif kind.__module__.startswith("sklearn.") and hasattr(kind, "get_n_splits"):
        parameters = {
            k: v for k, v in vars(value).items() if k in inspect.signature(kind).parameters
        }
    else:
        return None
    try:
        fresh = vars(kind(**parameters))
    except Exception:
        return None
    held = vars(value)
    others = held.keys() - parameters.keys()
    if fresh.keys() != held.keys() or any(repr(fresh[k]) != repr(held[k]) for k in others):
        return None  # it is fitted, or configured by a method such as set_output
    lasting = {k: v for k, v in parameters.items() if not _is_passing_default(kind, k, v)}
    return {"class": kind, "parameters": lasting}


def _is_passing_default(kind: type, name: str, setting: Any) -> bool:
    default = getattr(inspect.signature(kind).parameters.get(name), "default", None)
    return isinstance(setting, str) and setting in _PASSING_DEFAULTS and setting == default


def estimator(parts: Parts) -> Any:
    """A parameter that the class has since lost is left out. The check shows if that matters."""
    known = inspect.signature(parts["class"]).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    return parts["class"](
        **{k: v for k, v in parts["parameters"].items() if takes_any or k in known}
    )
