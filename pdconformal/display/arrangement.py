"""Where a result's rows go in its chart: the horizontal axis, bands, colours and panels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup, spec, theme
from pdconformal.display.grouping import named_groups, numbers_or_times
from pdconformal.display.spec import Spec
from pdconformal.errors import ConformalError
from pdconformal.formula import column, numbers
from pdconformal.formula.text import check_dates_as_text

MOST_GROUPS = 8  # that get a band or a colour without being asked for
MOST_COLOURS = len(theme.PALETTE)
MOST_CATEGORIES = 30  # along an axis, or as panels
MOST_TRAINING_POINTS = 1000
DAY = 86_400_000  # milliseconds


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
    column: Hashable | None  # along the horizontal axis
    panel: pd.Categorical | None

    def axis(self) -> Spec:
        """The horizontal axis, for a column `x`."""
        x, title, alone = self.x, self.title, self.panel is None
        domain = spec.span(x, margin=0.02)
        if self.kind == "date":
            one_date = len(np.unique(x)) == 1
            return spec.time_axis("x", title, (x[0] - DAY, x[0] + DAY) if one_date else domain)
        if self.kind == "numeric":
            ticks: Spec = {"tickCount": 7 if alone else 4}
            if len(x) and (x == x.round()).all() and np.ptp(x) < 7:  # no year 1970.5
                ticks |= {"values": np.arange(x.min(), x.max() + 1).tolist(), "format": "d"}
            return spec.numeric_axis("x", title, domain, **ticks)
        if self.kind == "rank" and not alone:
            return spec.plain_axis("x", title, [0, 1], grid=False, labels=False, ticks=False)
        count, ticks = len(x), {"tickCount": 7}
        if self.ticks is not None:
            count, ticks = len(self.ticks), spec.named_ticks(self.ticks)
            letters = count * max(map(len, self.ticks), default=0)
            ticks["labelAngle"] = -45 if letters > (70 if alone else 24) else 0
        room = max(0.5, count / 100)
        return spec.plain_axis("x", title, [1 - room, count + room], grid=False, **ticks)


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
        check_dates_as_text(column(rows, x, "x="), "x=")
    kinds = {k: v for k, v in roles.predictors.items() if (rows.columns == k).sum() == 1}
    has_every_predictor = len(kinds) == len(roles.predictors)
    distinct = {name: rows[name].nunique(dropna=False) for name in kinds}
    varying = [name for name in kinds if distinct[name] > 1] or list(kinds)
    panel, panel_codes = None, np.zeros(len(rows), int)
    if facet is not None:
        panel = named_groups(column(rows, facet, "facet="), MOST_CATEGORIES)
        panel_codes = panel.codes.astype(int)
        if distinct.get(facet) == len(panel.categories):  # it is constant within each panel
            varying = [name for name in varying if name != facet]

    numeric = [name for name in varying if kinds[name] != "categorical"]
    if len(numeric) > 1:  # beside another number, a 0/1 column acts as a category
        numeric = [name for name in numeric if distinct[name] > 2] or numeric
    factors = [name for name in varying if name not in numeric and name != x]
    # The axis is the only number or, if there is none, the first factor. Otherwise it is the rank.
    if x is None and not numeric and factors and distinct[factors[0]] <= MOST_CATEGORIES:
        x = factors.pop(0)
    groups = _combined(rows, factors)
    few_groups = len(groups.categories) <= MOST_GROUPS
    if x is None and len(numeric) == 1 and few_groups and rows[numeric[0]].notna().mean() >= 0.8:
        x = numeric[0]

    if color is not None:
        colour, names = named_groups(column(rows, color, "color="), MOST_COLOURS), [color]
    else:
        small = [name for name in factors if distinct[name] <= MOST_GROUPS]
        names = factors if few_groups else small[:1]
        colour = _combined(rows, names) if names else None

    all_shown = has_every_predictor and few_groups  # every factor that moves the bounds
    # With no number to follow, held-out predictions differ only by falling as y rises.
    by_pred = bool(numeric) or not all_shown
    order = np.argsort(drawn.pred if by_pred else groups.codes, kind="stable")
    if x is None:
        title = "Rows, in order of prediction" if by_pred else "Rows"
        kind, place, text, ticks = _ranks(rows.index, order, None if panel is None else panel_codes)
    else:
        title = roles.title(x)
        kind, place, text, ticks = _positions(rows[x], kinds.get(x), order, panel_codes)
    banded = kind in ("numeric", "date") and all_shown and set(numeric) <= {x}
    return Arrangement(
        kind=kind,
        title=title,
        x=place,
        x_text=text,
        ticks=ticks,
        band=panel_codes * MOST_GROUPS + groups.codes if banded else None,
        colour=colour,
        colour_title=", ".join(map(roles.title, names)),
        bands_coloured=not banded or names == factors,
        column=x,
        panel=panel,
    )


Positions = tuple[str, Array, list[str] | None, list[str] | None]  # kind, x, x_text and ticks


def _ranks(index: pd.Index, order: Array, panels: Array | None) -> Positions:
    rank = np.argsort(order)
    if panels is not None:  # which share an axis, so each is spread over the whole of it
        return "rank", _spread_out(rank, panels), None, []
    return "rank", rank + 1.0, None, markup.labels(index[order], 20) if len(rank) <= 25 else None


def _positions(values: pd.Series, declared: str | None, order: Array, panels: Array) -> Positions:
    text = markup.cells(values)
    found = None if declared == "categorical" else _on_axis(values, declared)
    if found is not None:
        return *found, text, None
    levels = named_groups(values, MOST_CATEGORIES)
    share = _spread_out(np.argsort(order), panels * MOST_CATEGORIES + levels.codes)
    return "categorical", levels.codes + 1 + 0.7 * (share - 0.5), text, list(levels.categories)


def _on_axis(values: pd.Series, declared: str | None) -> tuple[str, Array] | None:
    """Numbers, or dates in milliseconds, and which they are. None for any other column."""
    plain = numbers_or_times(values)
    if plain is None and not declared:
        return None
    try:
        place = numbers(values if plain is None else plain)
    except (ConformalError, TypeError, ValueError):
        return None  # such as dates kept as text, which can still be drawn as categories
    dated = declared == "date" or (plain is not None and plain.dtype.kind == "M")
    return ("date", place * DAY) if dated else ("numeric", place)


def _spread_out(rank: Array, group: Array) -> Array:
    """Even places between 0 and 1 within each group, in order of rank."""
    within = pd.Series(rank).groupby(group)
    return ((within.rank() - 0.5) / within.transform("size")).to_numpy()


def _combined(rows: pd.DataFrame, names: list[Hashable]) -> pd.Categorical:
    """A group for each combination of some columns' values."""
    parts = [named_groups(rows[name], len(rows) + 1) for name in names]
    if len(parts) < 2:
        return parts[0] if parts else pd.Categorical([""] * len(rows))
    text = np.array([", ".join(values) for values in zip(*parts, strict=True)], dtype=object)
    order = np.lexsort([part.codes for part in reversed(parts)])
    return pd.Categorical(text, categories=list(dict.fromkeys(text[order])))


def training_points(
    roles: Roles, places: Arrangement, facet: Hashable | None
) -> pd.DataFrame | None:
    """`x`, `y` and any `panel` of some training rows, to draw behind a band."""
    if roles.training is None or places.band is None or not len(places.x):
        return None
    rows, y = roles.training(MOST_TRAINING_POINTS)
    if places.column not in rows.columns or not (facet is None or facet in rows.columns):
        return None
    found = _on_axis(rows[places.column], roles.predictors.get(places.column))
    if found is None:
        return None
    points = pd.DataFrame({"x": found[1], "y": y})
    if places.panel is not None:
        points["panel"] = markup.labels(rows[facet])
        points = points[points["panel"].isin(places.panel.categories)]
    points = points[points["x"].between(*spec.span(places.x, margin=0.02))].dropna()
    return points if len(points) else None


# What the columns of a result stand for, and which of its rows are drawn.


MOST_RECORDS = 5000  # in one layer of a chart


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
    #: Gives at most so many training rows, and their responses.
    training: Callable[[int], tuple[pd.DataFrame, Array]] | None = None

    def title(self, name: Hashable) -> str:
        return str(self.titles.get(name, name))


@dataclass(frozen=True, eq=False)
class DrawnRows:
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
    n_lacking_x: int  # rows that have an interval, but no place along the axis


def choose_rows(frame: pd.DataFrame, roles: Roles, most: int, x: Hashable | None) -> DrawnRows:
    """At most `most` of the rows that have an interval and a place along the axis."""

    def read(name: Hashable) -> Array:
        return numbers(column(frame, name, "The chart"))

    pred = read("pred")
    y = read(roles.response) if roles.response in frame.columns else np.full(len(frame), np.nan)
    known, lacking = ~np.isnan(pred), np.zeros(len(frame), bool)
    if x is not None:
        lacking = known & column(frame, x, "x=").isna().to_numpy()
        known &= ~lacking
    alphas, levels = sorted(roles.alphas)[:1], [np.flatnonzero(known)]
    if roles.long:
        alphas, levels = _lined_up(sorted(roles.alphas), read("alpha"), known, pred, y)
    total, most = len(levels[0]), min(most, MOST_RECORDS // len(levels))
    at = np.array(levels)
    if total > most:  # at random, so that the share of misses is a fair one
        at = at[:, np.sort(np.random.default_rng(0).choice(total, most, replace=False))]
    half = np.zeros(at.shape[1], int) if roles.halves is None else roles.halves[at[0]]
    rows = pd.DataFrame(frame).iloc[at[0]]
    lower, upper, n_lacking = read("lower")[at], read("upper")[at], lacking.sum() // len(alphas)
    return DrawnRows(rows, at, alphas, pred[at[0]], y[at[0]], lower, upper, half, total, n_lacking)


def _lined_up(
    alphas: list[float], alpha: Array, known: Array, pred: Array, y: Array
) -> tuple[list[float], list[Array]]:
    """Each alpha's positions, lined up row by row. An alpha that has lost rows is left out."""
    positions = {a: np.flatnonzero(known & (alpha == a)) for a in alphas}
    found = {a: at for a, at in positions.items() if len(at)}
    if not found:
        return alphas[:1], [np.zeros(0, int)]

    def matching() -> dict[float, Array]:
        first = pred[next(iter(found.values()))]
        return {a: at for a, at in found.items() if np.array_equal(pred[at], first)}

    if len(matching()) < len(found):  # sorted in place
        found = {a: at[np.lexsort((y[at], pred[at]))] for a, at in found.items()}
    paired = matching()
    return list(paired), list(paired.values())
