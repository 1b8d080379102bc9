"""Every name that a formula can use without importing it."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from pdconformal.formula.columns import kind_of, plain
from pdconformal.formula.r import bases, categories
from pdconformal.formula.r.operators import floats, logical, number, seq


def identity(x: Any) -> Any:
    return x


def offset(x: Any) -> np.ndarray:
    return floats(x)


def log(x: Any, base: Any = None) -> Any:
    return np.log(number(x)) if base is None else np.log(number(x)) / np.log(number(base))


def c(*values: Any) -> np.ndarray:
    items = [item for v in values for item in (v if np.ndim(v) else [v])]
    if any(isinstance(item, str | bool) for item in items):
        return np.array([plain(item) for item in items], dtype=object)
    return floats(items)


def cbind(*columns: Any, **named: Any) -> np.ndarray:
    return np.column_stack([floats(column) for column in (*columns, *named.values())])


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = floats(test)
    branches = [pd.Series(getattr(v, "array", v), index=range(test.size)) for v in (yes, no)]
    kinds = set(map(kind_of, branches))
    if "text" in kinds:  # as in R, ifelse(k > 2, "3+", k) is all text
        yes, no = map(categories.as_character, branches)
    else:
        yes, no = (v.astype(object) if kinds == {"logical"} else floats(v) for v in branches)
    return pd.Series(np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no)))


def as_date(x: Any, format: str = "ISO8601") -> Any:
    values = pd.Series(x)
    if values.dtype.kind != "f":
        values = pd.to_datetime(values.astype(object), format=format)
    return np.floor(floats(values)).reshape(np.shape(x))[()]


def as_integer(x: Any, *, _kept: categories.State) -> Any:
    return np.trunc(categories.as_numeric(x, _kept=_kept))


def _round(x: Any, digits: float = 0) -> Any:
    """To the nearer neighbour as stored, like R: 0.15 is a little less than that, so 0.1."""
    x, unit = floats(x), 10.0**digits
    down, up = np.floor(x * unit) / unit, np.ceil(x * unit) / unit
    odd = np.floor(x * unit) % 2 == 1
    return np.where((up - x < x - down) | ((up - x == x - down) & odd), up, down)[()]


def _range(*values: Any, na_rm: bool = False) -> Any:
    if all(isinstance(value, int) for value in values):
        return range(*values)  # Python's
    return np.array([c(*values).min(), c(*values).max()])


def _summary(function: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    return lambda *values, na_rm=False: function(np.hstack([floats(v) for v in values]))


_SAME_IN_NUMPY = "sqrt exp expm1 exp2 log2 log10 log1p abs sign floor trunc"
_TRIGONOMETRY = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]

CONTRASTS = {name: TRANSFORMS[name] for name in ["Treatment", "Sum", "Helmert", "Diff", "Poly"]}
# These take precedence over the caller's variables of the same name.
FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split() + _TRIGONOMETRY},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _TRIGONOMETRY},
    **CONTRASTS,
    "bs": bases.bs,
    "ns": bases.ns,
    "cr": bases.cr,
    "cc": bases.cc,
    "poly": bases.poly,
    "scale": bases.scale,
    "center": bases.center,
    "standardize": bases.standardize,
    "C": categories.C,
    "relevel": categories.relevel,
    "interaction": categories.interaction,
    "cut": categories.cut,
    **dict.fromkeys(
        ["factor", "as.factor", "ordered", "as.ordered", "droplevels"], categories.factor
    ),
    **dict.fromkeys(["as.numeric", "as.double", "unclass"], categories.as_numeric),
    "as.integer": as_integer,
    "as.character": categories.as_character,
    "as.logical": logical,
    "as.Date": as_date,
    "is.na": pd.isna,
    "hashed": categories.hashed,
    "cs": bases.cr,
    "polym": bases.poly,
    **dict.fromkeys(["I", "as.vector", "as.matrix"], identity),
    "offset": offset,
    **dict.fromkeys(["log", "logb"], log),
    "exp10": lambda x: 10.0 ** number(x),
    "ceiling": np.ceil,
    "atan2": np.arctan2,
    "round": _round,
    "ifelse": ifelse,
    "pmin": lambda *values: reduce(np.minimum, map(number, values)),
    "pmax": lambda *values: reduce(np.maximum, map(number, values)),
    "c": c,
    "cbind": cbind,
    "seq": seq,
}
MODULES: dict[str, Any] = {"np": np, "pd": pd, "contr": TRANSFORMS["contr"]}
LITERALS: dict[str, Any] = {
    "TRUE": True,
    "FALSE": False,
    "NULL": None,
    "NA": np.nan,
    "Inf": np.inf,
    "True": True,
    "False": False,
    "None": None,
}

# Functions of a whole column. They can place knots, or work on constants.
SUMMARIES: dict[str, Any] = {
    "mean": _summary(np.mean),
    "median": _summary(np.median),
    "min": _summary(np.min),
    "max": _summary(np.max),
    "sum": _summary(np.sum),
    "length": _summary(len),
    "sd": _summary(lambda x: np.std(x, ddof=1)),
    "var": _summary(lambda x: np.var(x, ddof=1)),
    "quantile": lambda x, probs=(0, 0.25, 0.5, 0.75, 1), na_rm=False: np.quantile(floats(x), probs),
    "range": _range,
}
# The caller's variables take precedence over these.
DEFAULTS: dict[str, Any] = {
    **SUMMARIES,
    "T": True,
    "F": False,
    "pi": np.pi,
    "logit": special.logit,
    "qlogis": special.logit,
    "plogis": special.expit,
    "qnorm": special.ndtri,
    "pnorm": special.ndtr,
    "rep": lambda x, times=1, each=1: np.tile(np.repeat(x, int(each)), int(times)),
}
# R functions that are refused, with a reason or with what to write in their place.
OVER_TIME = {"lag", "diff", "trend", "season"}
METHODS_OVER_TIME = {"shift", "diff", "pct_change", "rolling", "ewm", "expanding"}
ACROSS_ROWS = {"lead", "rank", "order", "sort", "rev", "cumsum", "seq_along"}
ALTERNATIVES = {
    **dict.fromkeys(["s", "lo", "te", "rcs", "pspline"], "For a smooth curve, use ns(x, df=4)."),
    **dict.fromkeys(["paste", "paste0"], "To combine categories, use interaction(a, b)."),
    **dict.fromkeys(["months", "weekdays"], "Use day.dt.month_name() or day.dt.day_name()."),
    "findInterval": "For bins, use cut(x, breaks).",
    "Error": 'There are no error strata: use factor(g) as a term, or cluster="g" for new groups.',
    **dict.fromkeys(["cluster", "frailty"], 'Drop the term, and name the column in cluster="g".'),
    "Surv": "Censored responses are not supported.",
    "reorder": "The order of levels does not change the fit: use factor(x).",
}
