"""Checks on the options that every call shares."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, warn


class Alphas(NamedTuple):
    values: tuple[float, ...]
    listed: bool  # a list gives long form, even a list of one


def alphas(alpha: Any) -> Alphas:
    listed = np.iterable(alpha) and not isinstance(alpha, str)
    given = list(alpha) if listed else [np.asarray(alpha).item()]
    if not given:
        raise ConformalError("alpha=[] asks for nothing. Use alpha=0.1, or alpha=[0.05, 0.1].")
    for value in given:
        if not _is_number(value):
            raise ConformalError(
                f"alpha={value!r} is not a number. For 90% coverage, use alpha=0.1."
            )
        if not 0 < value < 1:
            level = max(value, 100 - value) if 1 <= value < 100 else 90
            raise ConformalError(
                f"alpha={value} is not between 0 and 1. For {level:g}% coverage, use "
                f"alpha={1 - level / 100:.10g}."
            )
    # Through text, so that a float32 0.1 is 0.1.
    values = [float(str(v) if isinstance(v, np.floating) else v) for v in given]
    if (largest := max(values)) > 0.5:
        warn(
            f"alpha={largest:g} asks for only {100 * (1 - largest):g}% coverage. For "
            f"{100 * largest:g}% coverage, use alpha={1 - largest:.10g}."
        )
    return Alphas(tuple(dict.fromkeys(values)), listed)


def seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise ConformalError(
            f"random_state={random_state!r} must be a whole number, 0 or more, or None for a "
            "new draw each time."
        )
    return int(random_state)


def clip(limits: Any) -> tuple[float | None, float | None]:
    if limits is None:
        return None, None
    pair = list(limits) if np.iterable(limits) else []
    if len(pair) == 2 and all(v is None or _is_number(v) for v in pair):
        low, high = (None if value is None else float(value) for value in pair)
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise ConformalError(
        f"clip={limits!r} must be (low, high) with low below high. Either may be None, as in "
        "clip=(0, None)."
    )


def frame(data: Any) -> pd.DataFrame:
    """`new_data` as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):  # one row, as df.iloc[0] gives it
        return data.to_frame().T.infer_objects()
    if not isinstance(data, dict):
        raise ConformalError(
            f"new_data must be a DataFrame, or a dict such as {{'x': [1, 2]}}, not "
            f"{type(data).__name__}."
        )
    try:
        return pd.DataFrame([data] if all(np.ndim(v) == 0 for v in data.values()) else data)
    except ValueError as error:
        raise ConformalError(
            f"new_data does not make a table: {error}. Give each column one value, or a list "
            "as long as the others."
        ) from error


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
