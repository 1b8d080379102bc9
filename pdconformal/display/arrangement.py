"""Where a result's rows go in its chart: the horizontal axis, bands, colours and panels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup
from pdconformal.display.grouping import combined_groups, named_groups, numbers_or_times
from pdconformal.display.spec import Spec, named_ticks, numeric_axis, plain_axis, span, time_axis
from pdconformal.display.theme import PALETTE
from pdconformal.errors import ConformalError, counted
from pdconformal.formula import column, numbers
from pdconformal.formula.text import check_dates_as_text

MOST_GROUPS = 8  # that get a band or a colour without being asked for
MOST_CATEGORIES = 30  # along an axis, or as panels
MOST_RECORDS = 5000  # in one layer of a chart
DAY = 86_400_000  # milliseconds


class Roles(NamedTuple):
    """What the columns of a result stand for."""

    name: str  # of the response
    response: Hashable | None  # its column, if there is one
    predictors: dict[Hashable, str]  # all that bounds depend on: numeric, date or categorical
    alphas: tuple[float, ...]
    long: bool  # there is an `alpha` column
    titles: dict[Hashable, Hashable]  # of renamed columns
    halves: Array  # which of two fits predicted each row, or all 0
    training: Callable[[], tuple[pd.DataFrame, Array]]  # gives some training rows and responses

    def title(self, name: Hashable) -> str:
        return str(self.titles.get(name, name))


class DrawnRows(NamedTuple):
    """The rows to draw. `lower` and `upper` have a row for each alpha, the widest first."""

    rows: pd.DataFrame
    levels: list[str]  # such as "90%"
    pred: Array
    y: Array
    lower: Array
    upper: Array
    half: Array
    notes: list[str]  # on the rows that are not drawn


def choose_rows(frame: pd.DataFrame, roles: Roles, most: int, x: Hashable | None) -> DrawnRows:
    """At most `most` of the rows that have an interval and a place along the axis."""

    def read(name: Hashable) -> Array:
        return numbers(column(frame, name, "The chart"))

    pred, notes = read("pred"), []
    y = read(roles.response) if roles.response in frame else np.full(len(frame), np.nan)
    known = ~np.isnan(pred)
    if not known.any():
        notes.append("No row has an interval.")
    if x is not None:
        lacking = known & column(frame, x, "x=").isna().to_numpy()
        known &= ~lacking
        if lacking.any():
            count = lacking.sum() // len(roles.alphas)
            notes.append(f"Not drawn: {counted(count, 'row')} with no {roles.title(x)}.")
    alphas, at = sorted(roles.alphas)[:1], np.flatnonzero(known)[None]
    if roles.long and known.any():
        alphas, at = _lined_up(at[0], read("alpha"), pred, y)
    total, most = at.shape[1], min(most, MOST_RECORDS // len(at))
    if total > most:  # at random, so that the share of misses is a fair one
        at = at[:, np.sort(np.random.default_rng(0).choice(total, most, replace=False))]
        notes.append(f"Thinned for drawing: a random {most:,} of {total:,} rows.")
    first = at[0]
    return DrawnRows(
        frame.iloc[first],
        [markup.percent(1 - alpha) for alpha in alphas],
        pred[first],
        y[first],
        read("lower")[at],
        read("upper")[at],
        roles.halves[first],
        notes,
    )


def _lined_up(known: Array, alpha: Array, pred: Array, y: Array) -> tuple[list[float], Array]:
    """The alphas, and a row of positions for each, lined up even if the result has been sorted.

    An alpha that has lost rows is left out.
    """
    known = known[np.lexsort((y[known], pred[known]))]
    found = {a: known[alpha[known] == a] for a in np.unique(alpha[known])}
    first = found[min(found)]
    paired = {a: at for a, at in found.items() if np.array_equal(pred[at], pred[first])}
    return list(paired), np.array([*paired.values()])[:, np.argsort(first)]


class Arrangement(NamedTuple):
    """Where each drawn row goes."""

    #: `x`, and any `group` to colour by and `panel`. `band` says which band each row is on, and is
    #: there only if the bounds depend on nothing else.
    marks: pd.DataFrame
    axis: Spec
    column: Hashable | None  # along that axis, unless it is the rank
    colour_title: str
    bands_coloured: bool


def arrange(
    drawn: DrawnRows,
    roles: Roles,
    x: Hashable | None,
    color: Hashable | None,
    facet: Hashable | None,
) -> Arrangement:
    """Choose what the user did not: the horizontal axis, the bands and the colours."""
    rows = drawn.rows
    if x is not None and x not in roles.predictors:
        check_dates_as_text(rows[x], "x=")
    kinds = {k: v for k, v in roles.predictors.items() if (rows.columns == k).sum() == 1}
    distinct = {name: rows[name].nunique(dropna=False) for name in kinds}
    varying = [name for name in kinds if distinct[name] > 1] or list(kinds)
    marks, panel = {}, np.zeros(len(rows), int)
    if facet is not None:
        marks["panel"] = named_groups(column(rows, facet, "facet="), MOST_CATEGORIES)
        panel = marks["panel"].codes.astype(int)
        if distinct.get(facet) == len(marks["panel"].categories):  # constant within each panel
            varying = [name for name in varying if name != facet]

    numeric = [name for name in varying if kinds[name] != "categorical"]
    if len(numeric) > 1:  # beside another number, a 0/1 column acts as a category
        numeric = [name for name in numeric if distinct[name] > 2] or numeric
    factors = [name for name in varying if name not in numeric and name != x]
    # The axis is the only number or, if there is none, the first factor. Otherwise it is the rank.
    if x is None and not numeric and factors and distinct[factors[0]] <= MOST_CATEGORIES:
        x = factors.pop(0)
    groups = combined_groups(rows, factors)
    few_groups = len(groups.categories) <= MOST_GROUPS
    if x is None and len(numeric) == 1 and few_groups and rows[numeric[0]].notna().mean() >= 0.8:
        x = numeric[0]

    coloured = factors if few_groups else [k for k in factors if distinct[k] <= MOST_GROUPS][:1]
    if color is not None:
        coloured = [color]
        marks["group"] = named_groups(column(rows, color, "color="), len(PALETTE))
    elif coloured:
        marks["group"] = combined_groups(rows, coloured)

    all_shown = kinds == roles.predictors and few_groups  # every factor that moves the bounds
    # With no number to follow, held-out predictions differ only by falling as y rises.
    by_pred = numeric or not all_shown
    order = np.argsort(drawn.pred if by_pred else groups.codes, kind="stable")
    rank, alone = np.argsort(order), facet is None
    if x is None:
        title = "Rows, in order of prediction" if by_pred else "Rows"
        if alone:
            names = markup.labels(rows.index[order], 20) if len(rows) <= 25 else []
            marks["x"], axis = rank + 1, _counting_axis(title, len(rows), names, alone)
        else:  # the panels share an axis, so each is spread over the whole of it
            marks["x"] = _spread_out(rank, panel)
            axis = plain_axis("x", title, [0, 1], grid=False, labels=False, ticks=False)
    else:
        along = on_axis(rows[x], kinds.get(x), roles.title(x), 7 if alone else 4)
        if along:
            marks["x"], axis = along
            if all_shown and set(numeric) <= {x}:
                marks["band"] = panel * MOST_GROUPS + groups.codes
        else:
            levels = named_groups(rows[x], MOST_CATEGORIES)
            share = _spread_out(rank, panel * MOST_CATEGORIES + levels.codes)
            marks["x"], names = levels.codes + 0.65 + 0.7 * share, list(levels.categories)
            axis = _counting_axis(roles.title(x), len(names), names, alone)
    colour_title = ", ".join(map(roles.title, coloured))
    bands_coloured = "band" not in marks or coloured == factors
    return Arrangement(pd.DataFrame(marks), axis, x, colour_title, bands_coloured)


def on_axis(
    values: pd.Series, kind: str | None, title: str = "", ticks: int = 5
) -> tuple[Array, Spec] | None:
    """Numbers, or dates in milliseconds, and their axis `x`. None for any other column.

    `kind` is what the formula takes them for, if they are a predictor's.
    """
    plain = numbers_or_times(values)
    if kind == "categorical" or (plain is None and not kind):
        return None
    values = values if plain is None else plain
    try:
        x = numbers(values)
    except (ConformalError, TypeError, ValueError):
        return None  # such as dates kept as text, which can still be drawn as categories
    if kind == "date" or values.dtype.kind == "M":
        days = span(x - 1, x + 1) if values.nunique() == 1 else span(x, margin=0.02)
        return x * DAY, time_axis("x", title, [day * DAY for day in days])
    low, high = span(x, margin=0.02)
    axis = numeric_axis("x", title, (low, high), tickCount=ticks)
    if high - low < 7 and (x == x.round()).all():  # no year 1970.5
        axis["axis"] |= {"values": np.unique(x).tolist(), "format": "d"}
    return x, axis


def _counting_axis(title: str, count: int, names: list[str], is_wide: bool) -> Spec:
    """For the positions 1, 2, ..., which may have names."""
    ticks: Spec = {"tickCount": 7}
    if names:
        is_crowded = count * max(map(len, names)) > (70 if is_wide else 24)
        ticks = named_ticks(names) | {"labelAngle": -45 if is_crowded else 0}
    room = max(0.5, count / 100)
    return plain_axis("x", title, [1 - room, count + room], grid=False, **ticks)


def _spread_out(rank: Array, group: Array) -> Array:
    """Even places between 0 and 1 within each group, in order of rank."""
    within = pd.Series(rank).groupby(group)
    return ((within.rank() - 0.5) / within.transform("size")).to_numpy()
