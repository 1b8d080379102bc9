"""Copy the caller's variables that a formula uses, so that a fit does not change with them."""

from __future__ import annotations

import inspect
import os
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle

from pdconformal.errors import ConformalError


def caller_namespace() -> dict[str, Any]:
    """The variables of the nearest caller outside this package, and of the functions around it."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    if frame is None:
        return {}
    module, names, code = frame.f_globals, dict(frame.f_locals), frame.f_code
    # A lambda or a comprehension keeps only the outer names in its code, not those in a formula.
    while frame.f_back:
        frame = frame.f_back
        if any(constant is code for constant in frame.f_code.co_consts):
            names, code = {**frame.f_locals, **names}, frame.f_code
    return {**module, **names}


def snapshot(name: str, namespace: Mapping[str, Any]) -> Any:
    """Copy a variable, so that later changes to it, or to the globals it reads, do not show."""
    value = namespace[name]
    if isinstance(value, types.ModuleType):
        return value
    stateful = is_stateful(value)
    if stateful:
        value = inspect.unwrap(value)  # formulaic's wrapper cannot be pickled
    if inspect.isfunction(value) and (stateful or value.__module__ == namespace.get("__name__")):
        # cloudpickle copies a function, with its globals, only if it cannot be imported.
        function = types.FunctionType(
            value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
        )
        function.__kwdefaults__ = value.__kwdefaults__
        vars(function).update(vars(value), __is_stateful_transform__=stateful)
        value = function
    try:
        return cloudpickle.loads(cloudpickle.dumps(value))
    except Exception as error:
        raise ConformalError(
            f"The formula uses {name!r}, which cannot be copied for later predictions ({error}). "
            "Compute the term as a column of the frame instead."
        ) from error


def is_stateful(function: Any) -> bool:
    """Whether a function was made with formulaic's `stateful_transform`."""
    return getattr(function, "__is_stateful_transform__", False) is True


class CloudPickled:
    """Lets plain pickle carry compiled code, lambdas and a notebook's functions."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
