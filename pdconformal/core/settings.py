"""Checks on settings that are counts, shares or lists."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_list_like(value: Any) -> bool:
    """Whether it serves as a list. A table, a dict and a forest can be iterated, but do not."""
    is_other = isinstance(value, Mapping) or hasattr(value, "get_params")
    return pd.api.types.is_list_like(value) and getattr(value, "ndim", 1) == 1 and not is_other


def one_or_several(value: Any) -> list[Any]:
    """A setting that takes a number or several numbers, as a list."""
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def first_given(value: Any) -> Any:
    """The first of a list or a dict of settings (None if it is empty), or the one setting."""
    if isinstance(value, Mapping):
        value = list(value.values())
    return next(iter(value), None) if is_list_like(value) else value


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not (is_count(value) and value >= least):
        raise ConformalError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def check_count(name: str, value: Any, least: int) -> None:
    """A setting that is a single number must be a whole one, and large enough."""
    if value is None or isinstance(value, int | float | np.number):
        whole_number(name, value, least)


def check_share(name: str, value: Any, example: float) -> None:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise ConformalError(
            f"{name}={value!r} must be a number between 0 and 1, such as {name}={example}."
        )
