"""The transforms that learn from data: scale, poly and the splines, by R's definitions.

What a transform learns goes in `_state`, and is used again for new rows. The number of columns
never changes: if the training rows have too few distinct values, the extra columns are zero.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from formulaic.transforms.cubic_spline import cubic_spline

from pdconformal.core.limits import check_size
from pdconformal.formula.quantiles import Quantiles, learn_quantiles
from pdconformal.formula.r.categories import State
from pdconformal.formula.r.operators import floats


def _whole_number(name: str, value: Any, least: int) -> int:
    if np.ndim(value) or isinstance(value, str) or value != int(value) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more")
    return int(value)


def _vector(x: Any) -> np.ndarray:
    x = floats(x)
    if x.ndim != 1:
        raise ValueError("it takes one column of numbers")
    return x


def _length(x: np.ndarray) -> Any:
    """Each column's Euclidean norm, even where its squares would overflow or vanish."""
    unit = np.ldexp(0.5, np.frexp(np.abs(x).max(axis=0, initial=0))[1])
    return unit * np.linalg.norm(x / unit, axis=0)


def remember(value: Any, *, _state: State) -> Any:
    """Knots computed from a column, as in `knots=median(x)`, are learned like any others."""
    return _state.setdefault("value", value)


def scale(x: Any, center: Any = True, scale: Any = True, ddof: int = 1, *, _state: State) -> Any:
    x = floats(x)
    finite = np.isfinite(x)  # the other rows are reported later, and should not spoil these
    if center is True:
        center = _state.setdefault("center", x.sum(axis=0, where=finite) / finite.sum(axis=0))
    x = x - center
    if scale is True:
        spread = _length(np.where(finite, x, 0)) / np.sqrt(max(len(x) - ddof, 1))
        scale = _state.setdefault("scale", np.where(spread > 1e-14 * np.abs(center), spread, 1))
    return x if scale is False else x / scale


def center(x: Any, *, _state: State) -> Any:
    return scale(x, scale=False, _state=_state)


def standardize(
    x: Any, center: bool = True, rescale: bool = True, ddof: int = 0, *, _state: State
) -> Any:
    return scale(x, center, rescale, ddof, _state=_state)


def poly(
    x: Any, *more: Any, degree: Any = 1, raw: bool = False, _state: State, _kept: State
) -> np.ndarray:
    """Polynomials in one or more variables, orthonormal over the training rows unless `raw`."""
    if more and isinstance(more[-1], bool):  # formulaic's poly(x, 2, True)
        more, raw = more[:-1], more[-1]
    if more and np.ndim(more[-1]) == 0:
        more, degree = more[:-1], more[-1]
    degree = _whole_number("degree", degree, 1)
    variables = [column for v in (x, *more) for column in np.atleast_2d(floats(v).T)]
    check_size("poly()", math.comb(degree + len(variables), degree) - 1, len(variables[0]))
    if not raw and not _kept:
        _kept["checked"] = True  # only once: a refit on fewer rows gets columns of zeros
        distinct = min(len(np.unique(v)) for v in variables)
        if degree >= distinct:
            raise ValueError(f"the degree must be less than the {distinct} distinct values")
    powers = [
        [v**k for k in range(degree + 1)] if raw else _orthonormal(v, degree, _state, str(i))
        for i, v in enumerate(variables)
    ]
    # Every way to share at most `degree` among the variables, the first varying fastest.
    shares = itertools.combinations_with_replacement(range(len(powers) + 1), degree)
    exponents = sorted(tuple(map(s.count, reversed(range(len(powers))))) for s in shares)
    return np.transpose(
        [
            math.prod(power[k] for power, k in zip(powers, reversed(ks), strict=True) if k)
            for ks in exponents[1:]
        ]
    )


def _orthonormal(x: np.ndarray, degree: int, state: State, key: str) -> list[np.ndarray]:
    """The three-term recurrence: p[k+1] = ((x - a[k]) p[k] - b[k] p[k-1]) / b[k+1]."""
    if key not in state and 0 < np.isfinite(x).sum() < len(x):
        _orthonormal(x[np.isfinite(x)], degree, state, key)
    learning = key not in state
    if learning:
        state[key] = x.mean(), np.zeros(degree), np.r_[np.sqrt(len(x)), np.zeros(degree)]
    mean, a, b = state[key]
    supported = len(np.unique(x)) - 1 if learning else degree
    x = x - mean
    p = [np.zeros_like(x), np.full_like(x, 1 / b[0])]
    for k in range(degree):
        if learning:
            a[k] = (x * p[-1]) @ p[-1]
        following = (x - a[k]) * p[-1] - b[k] * p[-2]
        if learning and k < supported:
            b[k + 1] = _length(following)
        p.append(following / b[k + 1] if b[k + 1] else 0 * x)
    return p[1:]


def _knots(
    x: np.ndarray,
    df: Any,
    others: int,
    knots: Any,
    boundary: Any,
    state: State,
    distinct: bool = False,
) -> tuple[np.ndarray, float, float, int]:
    """Interior knots, both boundaries and the width. `others` columns need no interior knot."""
    given = [None, None] if boundary is None else list(boundary)
    if len(given) != 2:
        raise ValueError("Boundary.knots takes two numbers")
    low, high = (
        learn_quantiles(state, f"end {i}", Quantiles(x, [i]))[0]
        if end is None
        else float(floats(end))
        for i, end in enumerate(given)
    )
    low, high = sorted([low, high])
    if knots is not None:
        inner = np.sort(floats(knots).ravel())
    elif df is None or _whole_number("df", df, 1) <= others:
        inner = np.empty(0)
    else:
        check_size("The spline", int(df), len(x))
        limits = (-np.inf if given[0] is None else low, np.inf if given[1] is None else high)
        steps = int(df) - others + 1
        probabilities = np.arange(1, steps) * (1 / steps)
        inner = learn_quantiles(state, "knots", Quantiles(x, probabilities, limits, distinct))
    check_size("The spline", len(inner) + others, len(x))
    # A knot on or beyond a boundary adds nothing to the span.
    return inner[(low < inner) & (inner < high)], low, high, len(inner) + others


def _b_splines(inner: np.ndarray, low: float, high: float, degree: int) -> Any:
    from scipy.interpolate import BSpline  # slow to import

    knots = np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])
    return BSpline.construct_fast(knots, np.eye(len(inner) + degree + 1), degree)


def _padded(basis: np.ndarray, width: int) -> np.ndarray:
    return np.pad(basis, [(0, 0), (0, width - basis.shape[1])])


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    _state: State,
) -> np.ndarray:
    """B-splines. Beyond the boundary knots, the outer polynomials carry on."""
    x, degree = _vector(x), _whole_number("degree", degree, 0)
    first = 0 if intercept or include_intercept else 1
    boundary = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
    inner, low, high, width = _knots(x, df, degree + 1 - first, knots, boundary, _state)
    beyond = {"extend": None, "clip": None, "zero": 0, "na": np.nan, "raise": np.nan}
    if extrapolation not in beyond:
        raise ValueError(f"extrapolation must be one of {', '.join(beyond)}")
    if not low < high:
        return np.outer(x, np.zeros(width))
    at = np.clip(x, low, high) if extrapolation == "clip" else x
    basis = _b_splines(inner, low, high, degree)(at)[:, first:]
    if beyond[extrapolation] is not None:
        basis[(x < low) | (x > high)] = beyond[extrapolation]
    return _padded(basis, width)


def ns(
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: State,
) -> np.ndarray:
    """Natural cubic splines: B-splines that are straight at the boundary knots and beyond."""
    x, first = _vector(x), 0 if intercept else 1
    inner, low, high, width = _knots(x, df, 2 - first, knots, Boundary_knots, _state)
    if not low < high:
        return np.outer(x, np.zeros(width))
    # In units of the range, so that the curvature can neither overflow nor vanish.
    unit = np.ldexp(1.0, np.frexp(high - low)[1])
    x, inner, low, high = x / unit, inner / unit, low / unit, high / unit
    splines, at = _b_splines(inner, low, high, 3), np.clip(x, low, high)
    basis, beyond = splines(at), x != at
    basis[beyond] += (x - at)[beyond, None] * splines(at[beyond], nu=1)
    curvature = splines([low, high], nu=2)[:, first:]
    straight = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return _padded(basis[:, first:] @ straight, width)


def cr(
    x: Any,
    df: Any = None,
    *,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    cyclic: bool = False,
    extrapolation: str = "extend",
    _state: State,
    _kept: State,
) -> np.ndarray:
    """formulaic's cubic regression splines. Their knots are quantiles of the distinct values."""
    if (df is None) == (knots is None):
        raise ValueError("it takes either df or knots")
    others = 2 - cyclic - (0 if constraints is None else len(np.atleast_2d(constraints)))
    if knots is None:
        _whole_number("df", df, max(others, 1))
    else:
        knots = np.unique(floats(knots))
    x, bounds = _vector(x), (lower_bound, upper_bound)
    inner, low, high, width = _knots(x, df, others, knots, bounds, _state, distinct=True)
    if low < high and len(np.unique(inner)) == width - others:
        _kept.setdefault("knots", (inner, low, high))
    elif _kept:
        inner, low, high = _kept["knots"]  # these rows cannot place them, so the first ones stay
    else:
        raise ValueError("its knots must be different from each other, and inside its bounds")
    centring = _state.setdefault("centring", {}) if isinstance(constraints, str) else {}
    columns = cubic_spline(x, None, inner, low, high, constraints, cyclic, extrapolation, centring)
    return np.column_stack(list(columns.values()))


def cc(x: Any, df: Any = None, *, _state: State, _kept: State, **options: Any) -> np.ndarray:
    """formulaic's cyclic cubic splines."""
    return cr(x, df, cyclic=True, **options, _state=_state, _kept=_kept)
