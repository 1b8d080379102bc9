"""Python source for a value, as it would be typed among the caller's variables."""

from __future__ import annotations

import inspect
import keyword
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from pdconformal.core.settings import is_list_like
from pdconformal.errors import ConformalError
from pdconformal.models.spec import Statsmodels


class CodeWriter:
    """Writes values, and collects the imports that the caller does not have yet."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.namespace = namespace
        self.imports: dict[str, None] = {}

    def name(self, value: Any) -> str | None:
        """The caller's name for this very object. IPython's `_` and `_3` do not last."""
        names = (name for name, known in self.namespace.items() if known is value)
        usable = (n for n in names if n.isidentifier() and not keyword.iskeyword(n))
        return next((name for name in usable if not name.startswith("_")), None)

    def call(self, function: str, *args: Any, **kwargs: Any) -> str:
        given = [*map(self.of, args), *(f"{k}={self.of(v)}" for k, v in kwargs.items())]
        return f"{function}({', '.join(given)})"

    def of(self, value: Any) -> str:
        value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
        if isinstance(value, str):
            return repr(value) if {'"', "'"} & set(value) else f'"{repr(value)[1:-1]}"'
        if isinstance(value, float) and not np.isfinite(value):
            return f'float("{value}")'
        if value is None or isinstance(value, int | float):
            return repr(value)
        if type(value) is list:
            return f"[{', '.join(map(self.of, value))}]"
        if type(value) is tuple:
            return f"({', '.join(map(self.of, value))}{',' if len(value) == 1 else ''})"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.of(k)}: {self.of(v)}' for k, v in value.items())}}}"
        return self.name(value) or self._built(value)

    def _built(self, value: Any) -> str:
        if isinstance(value, type) or inspect.isfunction(value):
            return self._imported(value)
        if is_list_like(value):
            return self.of(list(value))
        if isinstance(value, Statsmodels):
            more = {"fit_kwargs": value.fit_kwargs} if value.fit_kwargs else {}
            return self.call(self.of(Statsmodels), value.model, **value.kwargs, **more)
        if is_dataclass(value):
            settings = {field.name: getattr(value, field.name) for field in fields(value)}
        elif hasattr(value, "get_params"):
            settings = value.get_params(deep=False)
        elif type(value).__module__.startswith("statsmodels.") and not hasattr(value, "params"):
            names = inspect.signature(type(value)).parameters  # a family, a link or a norm
            settings = {name: getattr(value, name) for name in names if hasattr(value, name)}
        else:
            raise _nameless(value)
        defaults = inspect.signature(type(value)).parameters
        changed = {
            name: setting
            for name, setting in settings.items()
            if name not in defaults or repr(setting) != repr(defaults[name].default)
        }
        return self.call(self.of(type(value)), **changed)

    def _imported(self, value: Any) -> str:
        """By the shortest path that has it."""
        parts, name = value.__module__.split("."), value.__name__
        paths = [".".join(parts[: k + 1]) for k in range(len(parts))]
        paths.insert(1, f"{parts[0]}.api")
        for path in paths:
            module = sys.modules.get(path)
            if getattr(module, "__dict__", {}).get(name) is not value:
                continue
            alias = self.name(module)
            if alias:
                return f"{alias}.{name}"
            if path == "pdconformal" and "pc" not in self.namespace:
                self.imports["import pdconformal as pc"] = None
                return f"pc.{name}"
            self.imports[f"from {path} import {name}"] = None
            return str(name)
        raise _nameless(value)


def names_of(arguments: Mapping[str, Any], namespace: Mapping[str, Any]) -> dict[str, str]:
    """The caller's name for each argument that has one."""
    writer = CodeWriter(namespace)
    names = {key: writer.name(value) for key, value in arguments.items() if value is not None}
    return {key: name for key, name in names.items() if name}


def _nameless(value: Any) -> ConformalError:
    return ConformalError(
        f"The explorer shows code that reproduces its view, and cannot write {value!r:.60}. "
        "Assign it to a variable, and pass that."
    )
