"""Choosing the rows of a result to draw, and where to put them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pdconformal.display import markup, theme
from pdconformal.errors import ConformalError
from pdconformal.formula import column, numbers

Array = np.ndarray

MOST_GROUPS = len(theme.PALETTE)
MOST_CATEGORIES = 30  # along an axis
MOST_RECORDS = 5000  # Altair refuses a larger table


@dataclass(frozen=True, eq=False)
class Roles:
    """What the columns of a result stand for."""

    name: str  # of the response
    response: Hashable | None  # its column, if there is one
    predictors: dict[Hashable, str]  # all that bounds depend on: numeric, date or categorical
    alphas: tuple[float, ...]
    long: bool  # there is an `alpha` column
    titles: dict[Hashable, Hashable] = field(default_factory=dict)  # of renamed columns
    halves: Array | None = None  # which of two fits predicted each row

    def title(self, name: Hashable) -> str:
        return str(self.titles.get(name, name))


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows to draw. `lower` and `upper` have a row for each alpha, the widest first."""

    rows: pd.DataFrame
    at: Array  # their positions in the frame, shaped like `lower`
    alphas: list[float]
    pred: Array
    y: Array
    lower: Array
    upper: Array
    half: Array
    total: int  # rows that could have been drawn


def sample(frame: pd.DataFrame, roles: Roles, most: int, x: Hashable | None) -> Sample:
    def read(name: Hashable) -> Array:
        return numbers(column(frame, name, "The chart"))

    pred = read("pred")
    y = read(roles.response) if roles.response in frame.columns else np.full(len(frame), np.nan)
    known = ~np.isnan(pred)
    if x is not None:
        known &= column(frame, x, "x=").notna().to_numpy()
    alphas, levels = sorted(roles.alphas)[:1], [np.flatnonzero(known)]
    if roles.long:
        alphas, levels = _paired(sorted(roles.alphas), read("alpha"), known, pred, y)
    total, most = len(levels[0]), min(most, MOST_RECORDS // len(levels))
    at = np.array(levels)
    if total > most:  # at random, so that the share of misses is a fair one
        at = at[:, np.sort(np.random.default_rng(0).choice(total, most, replace=False))]
    half = np.zeros(at.shape[1], int) if roles.halves is None else roles.halves[at[0]]
    rows = pd.DataFrame(frame).iloc[at[0]]
    return Sample(
        rows, at, alphas, pred[at[0]], y[at[0]], read("lower")[at], read("upper")[at], half, total
    )


def _paired(
    alphas: list[float], alpha: Array, known: Array, pred: Array, y: Array
) -> tuple[list[float], list[Array]]:
    """Each alpha's positions, lined up row by row. An alpha that has lost rows is left out."""
    found = {a: at for a in alphas if len(at := np.flatnonzero(known & (alpha == a)))}
    if not found:
        return alphas[:1], [np.zeros(0, int)]

    def matching() -> dict[float, Array]:
        first = pred[next(iter(found.values()))]
        return {a: at for a, at in found.items() if np.array_equal(pred[at], first)}

    if len(matching()) < len(found):  # sorted in place
        found = {a: at[np.lexsort((y[at], pred[at]))] for a, at in found.items()}
    return list(paired := matching()), list(paired.values())


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Where each drawn row goes."""

    kind: str  # of the horizontal axis: numeric, date, categorical or rank
    title: str
    x: Array
    x_text: list[str] | None  # for tooltips
    ticks: list[str] | None  # the names of the positions 1, 2, ...
    band: Array | None  # which band each row is on, if the bounds depend on nothing else
    colour: pd.Categorical | None
    colour_title: str
    bands_coloured: bool


def arrange(drawn: Sample, roles: Roles, x: Hashable | None, color: Hashable | None) -> Arrangement:
    rows = drawn.rows
    kinds = {k: v for k, v in roles.predictors.items() if (rows.columns == k).sum() == 1}
    whole = len(kinds) == len(roles.predictors)
    distinct = {name: rows[name].nunique(dropna=False) for name in kinds}
    varying = [name for name in kinds if distinct[name] > 1] or list(kinds)
    numeric = [name for name in varying if kinds[name] != "categorical"]
    if len(numeric) > 1:  # beside another number, a 0/1 column acts as a category
        numeric = [name for name in numeric if distinct[name] > 2] or numeric
    factors = [name for name in varying if name not in numeric and name != x]
    combined = _combined(rows, factors)
    few = len(combined.categories) <= MOST_GROUPS
    if x is None and len(numeric) == 1 and few and rows[numeric[0]].notna().all():
        x = numeric[0]
    elif x is None and not numeric and factors and distinct[factors[0]] <= MOST_CATEGORIES:
        x = factors.pop(0)
        combined = _combined(rows, factors)
        few = len(combined.categories) <= MOST_GROUPS

    if color is not None:
        colour, names = groups(column(rows, color, "color="), MOST_GROUPS), [color]
    else:
        names = factors if few else [k for k in factors if distinct[k] <= MOST_GROUPS][:1]
        colour = _combined(rows, names) if names else None
    # With no number to follow, held-out predictions differ only by falling as y rises.
    by_pred = bool(numeric) or not (whole and few)
    order = np.argsort(drawn.pred if by_pred else combined.codes, kind="stable")
    kind, place, text, ticks = _positions(drawn, x, kinds.get(x), order)
    ranked = "Rows, in order of prediction" if by_pred else "Rows"
    banded = kind in ("numeric", "date") and whole and few and set(numeric) <= {x}
    return Arrangement(
        kind,
        ranked if x is None else roles.title(x),
        place,
        text,
        ticks,
        combined.codes if banded else None,
        colour,
        ", ".join(map(roles.title, names)),
        not banded or names == factors,
    )


def _positions(
    drawn: Sample, x: Hashable | None, declared: str | None, order: Array
) -> tuple[str, Array, list[str] | None, list[str] | None]:
    rank = np.argsort(order)
    if x is None:
        labels = drawn.rows.index[order]
        ticks = [markup.label(name, 20) for name in labels] if len(rank) <= 25 else None
        return "rank", rank + 1.0, None, ticks
    values = drawn.rows[x]
    text = markup.cells(values)
    stored = pd.api.types.infer_dtype(values)
    dated = declared == "date" or stored.startswith(("date", "period"))
    counted = values.dtype.kind in "iufm" or stored in ("floating", "integer", "decimal")
    if declared != "categorical" and (declared or dated or counted):
        try:
            place = numbers(_wall_clock(values)) * (86_400_000 if dated else 1)
        except (ConformalError, TypeError, ValueError):
            pass  # such as dates kept as text, which can still be drawn as categories
        else:
            return "date" if dated else "numeric", place, text, None
    # Within a category the rows are spread out.
    levels = groups(values, MOST_CATEGORIES)
    within = pd.Series(rank).groupby(levels.codes)
    share = (within.rank() - 0.5) / within.transform("size")
    place = levels.codes + 1 + 0.7 * (share.to_numpy() - 0.5)
    return "categorical", place, text, list(levels.categories)


def _wall_clock(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return values.dt.tz_localize(None)
    return values.dt.start_time if isinstance(values.dtype, pd.PeriodDtype) else values


def groups(values: pd.Series, most: int) -> pd.Categorical:
    """At most `most` named groups: numbers are binned, and rare categories are put together."""
    if values.dtype.kind in "iufMm" and values.nunique() > most:
        if isinstance(values.dtype, pd.ArrowDtype):  # which qcut cannot always read
            values = pd.Series(values.to_numpy())
        values = pd.qcut(values.replace([np.inf, -np.inf], np.nan), 5, duplicates="drop")
    try:
        codes, found = pd.factorize(values, sort=True)
    except TypeError:  # values that have no order, or no hash
        codes, found = pd.factorize(values.astype(str), sort=True)
    names = [markup.label(value, 200) for value in found] + ["(missing)"]
    codes = codes % len(names)
    counts = np.bincount(codes, minlength=len(names))
    kept = np.flatnonzero(counts)
    if len(kept) > most:
        kept = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
    shown = np.full(len(names), "(other)", dtype=object)
    shown[kept] = [names[k] for k in kept]
    order = [*shown[kept], *["(other)"] * int(counts[kept].sum() < len(codes))]
    return pd.Categorical(shown[codes], categories=list(dict.fromkeys(order)))


def _combined(rows: pd.DataFrame, names: list[Hashable]) -> pd.Categorical:
    """A group for each combination of some columns' values."""
    parts = [groups(rows[name].astype("category"), len(rows) + 1) for name in names]
    if len(parts) < 2:
        return parts[0] if parts else pd.Categorical([""] * len(rows))
    text = np.array([", ".join(values) for values in zip(*parts, strict=True)], dtype=object)
    order = np.lexsort([part.codes for part in reversed(parts)])
    return pd.Categorical(text, categories=list(dict.fromkeys(text[order])))
