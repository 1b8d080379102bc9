"""Checks on settings that are counts or shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdconformal.errors import ConformalError


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_count(name: str, value: Any, least: int) -> None:
    """A setting that is a single number must be a whole one, and large enough."""
    single = value is None or isinstance(value, int | float | np.number)
    if single and not (is_count(value) and value >= least):
        raise ConformalError(f"{name}={value!r} must be a whole number, {least} or more.")


def check_share(name: str, value: Any, example: float) -> None:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise ConformalError(
            f"{name}={value!r} must be a number between 0 and 1, such as {name}={example}."
        )
