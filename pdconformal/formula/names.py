"""What a name in a formula or an option stands for: a column, or a variable of the caller's."""

from __future__ import annotations

import inspect
import os
import types
import unicodedata
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import cloudpickle
import pandas as pd

from pdconformal.errors import ConformalError, listing, suggestion
from pdconformal.formula.misread_files import (
    check_total_row,
    is_shifted,
    shifted_error,
    why_column_is_missing,
)

#: A saved fit keeps only the columns that it uses. It puts these keys in the namespace, for the
#: columns that `.` stood for, and for those that the formula names only to take them out.
DOT, UNUSED = ".", "unused columns"


class Scope:
    """The names that a formula can use: a frame's columns and the caller's variables."""

    def __init__(self, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        if is_shifted(frame):
            raise shifted_error(frame)
        check_total_row(frame)
        self.frame = frame
        self.namespace = namespace
        self.captured: dict[str, Any] = {}
        self.named: dict[Hashable, None] = {}  # the columns that were asked for, in order
        labels = [*frame.columns.tolist(), *namespace.get(UNUSED, ())]
        # A formula is text, so `1` finds the label 1, and a Greek mu finds a micro sign.
        self.labels: dict[str, Hashable] = {
            **{_normalised(str(label)): label for label in labels},
            **{str(label): label for label in labels},
            **{label: label for label in labels if isinstance(label, str)},
        }

    def has(self, name: str) -> bool:
        return name in self.labels or _normalised(name) in self.labels

    def label(self, name: str) -> Hashable:
        if not self.has(name):
            raise not_a_column(self.frame, name)
        label = self.labels[name if name in self.labels else _normalised(name)]
        self.named[label] = None
        return label

    def capture(self, name: str) -> Any:
        if name not in self.captured:
            self.captured[name] = snapshot(name, self.namespace)
        return self.captured[name]


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def column(frame: pd.DataFrame, name: Hashable, role: str = "The formula") -> pd.Series:
    """The one column with this label. `role` names the argument, for error messages."""
    if not isinstance(name, Hashable):
        raise ConformalError(f"{role} takes a column's name, not a {type(name).__name__}.")
    if name not in frame.columns:
        raise not_a_column(frame, name, role)
    found = frame[name]
    if isinstance(found, pd.Series):
        stored: Any = getattr(found.dtype, "pyarrow_dtype", None)
        if hasattr(stored, "index_type"):  # Arrow's dictionary, whose unused values pandas counts
            return found.astype(pd.ArrowDtype(stored.value_type))
        return found
    if isinstance(frame.columns, pd.MultiIndex):
        raise not_a_column(frame, name, role)
    raise ConformalError(
        f"{role} uses {name!r}, and {found.shape[1]} columns have that label. Rename them, or "
        "keep the first with df.loc[:, ~df.columns.duplicated()]."
    )


def check_has_columns(new: pd.DataFrame, labels: Collection[Hashable]) -> None:
    """Name all the predictors that some new rows lack, unless a slip explains the first."""
    absent = [label for label in labels if label not in new.columns]
    if not absent or why_column_is_missing(new, str(absent[0])):
        return
    spare = [label for label in new.columns if label not in labels]
    nearest = suggestion(absent[0], spare) if spare else ""
    which = "which is not a column" if len(absent) == 1 else "which are not columns"
    if len(absent) > 1 or not nearest.endswith("?"):
        raise ConformalError(
            f"The formula uses {listing(absent, 12)}, {which} of the new rows. Add what is absent, "
            "with NaN for a value that is not known, or fit a formula without it."
        )


def not_a_column(frame: pd.DataFrame, name: Hashable, role: str = "The formula") -> ConformalError:
    """The error for a name that is not a column."""
    cause = why_column_is_missing(frame, str(name)) or suggestion(name, frame.columns)
    return ConformalError(f"{role} uses {name!r}, which is not a column of the frame. {cause}")


# Copy the caller's variables that a formula uses, so that a fit does not change with them.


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
