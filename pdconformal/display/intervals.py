"""The chart of a result: a band over one predictor, or else a bar for each row."""

from __future__ import annotations

import json
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.marks import Array, DrawnRows, Roles, arrange, choose_rows, training_points
from pdconformal.display.spec import Spec, category, layer, quantity
from pdconformal.errors import counted

CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"
MISS_SHAPES = (CROSS, "triangle-up", "diamond", "square", "triangle-down", "cross")

#: A band with no more points than this is mostly interpolation, so its rows get bars as well.
SPARSE = 12


class Drawing:
    """The layers of a result's chart, and the notes that a reader needs with them.

    Every bound that is drawn is one in the table, so a miss always lies outside its own band.
    `reach` is a range that the vertical axis must include.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        roles: Roles,
        x: Hashable | None = None,
        color: Hashable | None = None,
        facet: Hashable | None = None,
        most: int = 2000,
        reach: Sequence[float] = (),
    ) -> None:
        self.roles, self.reach, self.facet = roles, reach, facet
        drawn = choose_rows(frame, roles, most, x)
        places = arrange(drawn, roles, x, color, facet)
        if np.isnan(places.x).any():  # a few gaps in the predictor that it chose for the axis
            drawn = choose_rows(frame, roles, most, places.column)
            places = arrange(drawn, roles, places.column, color, facet)
        self.places = places
        self.n, self.band, self.paired = len(drawn.pred), places.band, False
        self.barred = np.ones(self.n, bool)
        if self.band is not None:
            self.barred = self._points_on_band(0) <= SPARSE
            if drawn.half.any() and self._points_on_band(drawn.half).min() > 3:
                self.paired, self.band = True, 2 * self.band + drawn.half
        # Marks are sized by the width that each row has, in all the panels together.
        panels = 1 if places.panel is None else len(places.panel.categories)
        self.room = max(1, panels) * spec.panel_grid(panels)[1] / theme.WIDTH
        no_responses = np.isnan(drawn.y).all() and not self.barred.all()
        self.training = training_points(roles, places, facet) if no_responses else None
        self._set_bounds(drawn)
        self._texts = self._fixed_texts()

    def _set_bounds(self, drawn: DrawnRows) -> None:
        self.drawn, self.empty = drawn, np.isnan(drawn.lower)
        self.levels = [markup.percent(1 - alpha) for alpha in drawn.alphas]
        y = drawn.y if self.training is None else self.training["y"].to_numpy()
        self.domain = _vertical_axis(y, drawn.pred, drawn.lower, drawn.upper, self.reach)
        self.outlying = (drawn.y < self.domain[0]) | (drawn.y > self.domain[1])

    def move(self, alpha: float, lower: Array, upper: Array) -> None:
        """Take another alpha's bounds, for the same frame. It saves arranging the rows again."""
        at = self.drawn.at
        self._set_bounds(replace(self.drawn, alphas=[alpha], lower=lower[at], upper=upper[at]))

    def chart(self, title: str | None = None, **size: int) -> Spec:
        layers = [*self._training(), *self._intervals(), *self._points(), *self._outliers()]
        if self.places.panel is None or not self.n:
            return spec.layered(layers, title, self.notes, **size)
        panels = list(self.places.panel.categories)
        return spec.faceted(layers, self.roles.title(self.facet), panels, title, self.notes)

    @property
    def notes(self) -> list[str]:
        drawn, notes = self.drawn, []
        if self.n < drawn.total:
            notes.append(f"Thinned for drawing: a random {self.n:,} of {drawn.total:,} rows.")
        if drawn.n_lacking_x:
            notes.append(
                f"Not drawn: {counted(drawn.n_lacking_x, 'row')} with no {self.places.title}."
            )
        elif not self.n:
            notes.append("No row has an interval.")
        if np.isinf(drawn.lower).any() or np.isinf(drawn.upper).any():
            notes.append("Intervals that reach the edge are unbounded.")
        if self.paired:
            notes.append("The bands come in pairs: each part is predicted by a fit to the other.")
        if outlying := int(self.outlying.sum()):
            notes.append(f"Off the scale, and drawn at its edge: {counted(outlying, 'response')}.")
        if self.training is not None:
            notes.append("Grey points are training rows.")
        return notes

    def _points_on_band(self, half: Array | int) -> Array:
        """For each row, the number of distinct positions on its band."""
        band = 2 * np.asarray(self.places.band) + half
        return pd.Series(self.places.x).groupby(band).transform("nunique").to_numpy()

    def _x(self) -> Spec:
        places = self.places
        if places.kind == "date":
            # UTC shows the clock times in the table, wherever the browser is.
            scale = {"type": "utc", "domain": [*spec.span(places.x, margin=0.02)]}
            if len(np.unique(places.x)) == 1:
                scale["domain"] = [float(places.x[0]) + day * 86_400_000 for day in (-1, 1)]
            return quantity("x", places.title, scale=scale) | {"type": "temporal"}
        if places.kind == "numeric":
            domain = spec.span(places.x, margin=0.02)
            ticks = spec.ticks(domain, tickCount=7 if places.panel is None else 4)
            if self.n and (places.x == places.x.round()).all() and np.ptp(places.x) < 7:
                whole = np.arange(places.x.min(), places.x.max() + 1)  # no year 1970.5
                ticks |= {"values": whole.tolist(), "format": "d"}
            return quantity("x", places.title, scale=spec.fixed(domain), axis=ticks)
        if places.kind == "rank" and places.panel is not None:
            bare = {"grid": False, "labels": False, "ticks": False}
            return quantity("x", places.title, scale=spec.fixed([0, 1]), axis=bare)
        count = self.n if places.ticks is None else len(places.ticks)
        axis: Spec = {"grid": False, "tickCount": 7}
        if places.ticks is not None:
            letters = 70 if places.panel is None else 24  # that fit along the axis
            axis |= {
                "values": list(range(1, count + 1)),
                "tickCount": count + 1,
                "labelExpr": f"{json.dumps(places.ticks)}[datum.value - 1]",
                "labelAngle": -45 * (count * max(map(len, places.ticks), default=0) > letters),
                "labelFlush": False,
                "labelOverlap": False,
            }
        room = max(0.5, count / 100)
        return quantity("x", places.title, scale=spec.fixed([1 - room, count + room]), axis=axis)

    def _y(self, field: str) -> Spec:
        scale, axis = spec.fixed(self.domain), spec.ticks(self.domain, tickCount=6)
        return quantity(field, self.roles.name, scale=scale, axis=axis)

    def _colour(self, wanted: bool = True) -> Spec | None:
        colour = self.places.colour
        if colour is None or not wanted:
            return None
        legend = {"symbolOpacity": 1, "symbolType": "circle", "symbolSize": 70}
        legend["symbolStrokeWidth"] = 0
        return spec.colours(
            "group", self.places.colour_title, list(colour.categories), legend=legend
        )

    def _base(self) -> dict[str, Any]:
        colour = self.places.colour
        group = {} if colour is None else {"group": np.asarray(colour, dtype=object)}
        panel = (
            {} if self.places.panel is None else {"panel": np.asarray(self.places.panel, object)}
        )
        return {"x": self.places.x, "pred": self.drawn.pred, **group, **panel}

    def _training(self) -> list[Spec]:
        if self.training is None:
            return []
        inside = self.training[self.training["y"].between(*self.domain)]
        style = {"color": theme.GREY, "opacity": 0.3, "size": 14}
        return [layer(inside, "circle", style, x=self._x(), y=self._y("y"))]

    def _outliers(self) -> list[Spec]:
        """The value of each response that is off the scale, if they are few enough to read."""
        if not 0 < self.outlying.sum() <= 5:
            return []
        y = self.drawn.y[self.outlying]
        words = [f"{'↑' if v > self.domain[1] else '↓'} {markup.number(v)}" for v in y]
        data = pd.DataFrame(self._base())[self.outlying]
        data = data.assign(y=np.clip(y, *self.domain), words=words)
        style = {"align": "left", "dx": 8, "color": theme.INK}
        return [layer(data, "text", style, x=self._x(), y=self._y("y"), text=category("words"))]

    def _intervals(self) -> list[Spec]:
        drawn, places, count = self.drawn, self.places, len(self.levels)
        base = self._base() | ({} if self.band is None else {"band": self.band})
        tiled = {name: np.tile(values, count) for name, values in base.items()}
        tiled["lower"] = np.clip(drawn.lower, *self.domain).ravel()
        tiled["upper"] = np.clip(drawn.upper, *self.domain).ravel()
        ends = pd.DataFrame(
            tiled | ({"level": np.repeat(self.levels, self.n)} if count > 1 else {})
        )
        colour = self._colour(places.bands_coloured)
        plain = theme.BLUE if places.colour is None else theme.GREY
        shared = {"x": self._x(), "y": self._y("lower"), "y2": {"field": "upper"}, "color": colour}
        centre = ends if count == 1 else pd.DataFrame(base)
        line = {"x": self._x(), "y": self._y("pred")}
        layers, barred = [], self.barred
        if self.band is not None:
            opacity = 0.11 if self.paired else 0.2
            shade = self._shade(opacity * 0.6, opacity * 1.7)
            detail = category("band")
            style = {"color": plain, "opacity": opacity}
            layers.append(layer(ends, "area", style, **shared, detail=detail, opacity=shade))
            style = {"color": plain, "strokeWidth": 1.5, "strokeJoin": "round"}
            layers.append(layer(centre, "line", style, **line, color=colour, detail=detail))
        if barred.any() or not self.n:
            # Bars that overlap add up, so many of them are thin and faint.
            width = float(
                np.clip(380 * self.room / max(1, barred.sum()), 1, 7 if self.band is None else 2)
            )
            crowded = self.n >= 600 * self.room
            style = {"color": plain, "strokeWidth": width, "opacity": 0.2 if crowded else 0.4}
            bars = ends if barred.all() else ends[np.tile(barred, count)]
            shade = self._shade(0.25, 0.5) if self.band is None else None
            layers.append(layer(_others_behind(bars), "rule", style, **shared, opacity=shade))
        if self.band is None and places.kind == "rank" and self.n > 60 * self.room:
            layers.append(layer(centre, "line", {"color": theme.INK, "strokeWidth": 1}, **line))
        elif self.band is None and self.n and not np.isnan(drawn.y).all():
            dash = {"shape": "stroke", "color": theme.INK, "strokeWidth": 1.2}
            dash["size"] = float(np.clip(3000 * self.room / self.n, 6, 120))
            layers.append(layer(centre, "point", dash, **line))
        return layers

    def _shade(self, least: float, most: float) -> Spec | None:
        if len(self.levels) < 2:
            return None
        shades = np.linspace(least, most, len(self.levels)).tolist()
        legend = {"symbolType": "square", "symbolSize": 200, "symbolStrokeWidth": 0}
        legend["symbolFillColor"] = theme.BLUE if self.places.colour is None else theme.INK
        scale = {"domain": self.levels, "range": shades}
        return category("level", "Interval", scale=scale, legend=legend)

    def _points(self) -> list[Spec]:
        """Each response or, for a row that has none, its prediction."""
        drawn, unknown = self.drawn, np.isnan(self.drawn.y)
        missed = ~((drawn.lower <= drawn.y) & (drawn.y <= drawn.upper)) & ~unknown
        several = len(self.levels) > 1
        outside = [f"outside {level}" for level in self.levels] if several else ["missed"]
        status = np.array(outside, dtype=object)[missed.argmax(axis=0)]
        status[~missed.any(axis=0)] = "covered"
        status[unknown], status[self.empty.all(axis=0)] = "prediction", "empty set"
        shapes = {"covered": "circle"} | dict(zip(outside, cycle(MISS_SHAPES)))
        shapes = {} if unknown.all() else shapes
        rare = {"prediction": "diamond", "empty set": "square"}
        shapes |= {name: shape for name, shape in rare.items() if (status == name).any()}
        quiet, grouped = ["covered", "prediction", *outside[1:]], self.places.colour is not None
        fills = [theme.BLUE if name in quiet else theme.RED for name in shapes]
        legend: Spec = {"symbolOpacity": 1, "symbolSize": 60, "symbolStrokeWidth": 0}
        legend |= {"symbolFillColor": theme.GREY} if grouped else {}
        shown = {"legend": legend if len(shapes) > 1 else None}
        shape = category(
            "status", scale={"domain": [*shapes], "range": [*shapes.values()]}, **shown
        )
        fill = category("status", scale={"domain": [*shapes], "range": fills}, **shown)

        texts, titles = self._tooltips()
        y = np.where(unknown, drawn.pred, np.clip(drawn.y, *self.domain))
        points = _others_behind(pd.DataFrame(self._base() | {"y": y, "status": status} | texts))
        shared = {"x": self._x(), "y": self._y("y"), "shape": shape}
        tips = spec.tooltip(**titles)
        size = float(np.clip(6000 * self.room / max(1, self.n), 9, 50))
        dots = {"filled": True, "size": size, "opacity": 0.75, "color": theme.BLUE}
        if self.training is not None:  # the line shows the predictions; these hold the tooltips
            dots["opacity"] = 0
        marks: Spec = {"filled": True, "size": max(24, min(2.6 * size, 80)), "opacity": 1}
        calm = {"field": "status", "oneOf": quiet}
        paint: Spec = {"fill": fill}
        if grouped:  # a miss keeps its group's colour, since it may lie inside another's band
            marks |= {"stroke": theme.INK, "strokeWidth": 0.9, "size": 1.35 * marks["size"]}
            paint = {"color": self._colour()}
        usual = layer(points, "point", dots, **shared, color=self._colour(), tooltip=tips)
        misses = layer(points, "point", marks, **shared, **paint, tooltip=tips)
        return [
            usual | {"transform": [{"filter": calm}]},
            misses | {"transform": [{"filter": {"not": calm}}]},
        ]

    def _fixed_texts(self) -> dict[str, tuple[str, Any]]:
        """The lines of the tooltips that do not depend on alpha: each field's title and texts."""
        drawn, places = self.drawn, self.places
        lines = {"row": ("Row", markup.labels(drawn.rows.index))}
        if places.x_text is not None:
            lines["at"] = places.title, places.x_text
        if places.colour is not None:
            lines["group"] = places.colour_title, list(places.colour)
        pred, _, _, y = markup.interval_cells(drawn.pred, drawn.lower[0], drawn.upper[0], drawn.y)
        if not np.isnan(drawn.y).all():
            lines["observed"] = self.roles.name, y
        lines["predicted"] = "Prediction", pred
        return {field: (title, np.array(texts, object)) for field, (title, texts) in lines.items()}

    def _tooltips(self) -> tuple[dict[str, Any], dict[str, str]]:
        lines, drawn = dict(self._texts), self.drawn
        for k, level in enumerate(self.levels):
            cells = markup.interval_cells(drawn.pred, drawn.lower[k], drawn.upper[k])
            _, lower, upper = np.array(cells, object)
            title = f"{level} interval" if len(self.levels) > 1 else "Interval"
            lines[f"interval_{k}"] = (
                title,
                np.where(self.empty[k], "empty", lower + " to " + upper),
            )
        return {k: texts for k, (_, texts) in lines.items()}, {k: t for k, (t, _) in lines.items()}


def _vertical_axis(y: Array, *intervals: Any) -> tuple[float, float]:
    """An axis for the intervals, and for the responses but those that would squash them flat."""
    y = y[np.isfinite(y)]
    quartiles: Any = np.quantile(y, [0.25, 0.75], method="nearest") if len(y) else []
    low, high = spec.span(quartiles, *intervals, margin=1.0)
    return spec.span(y[(low <= y) & (y <= high)], *intervals, margin=0.04)


def _others_behind(marks: pd.DataFrame) -> pd.DataFrame:
    """With the pale group first, so that it is drawn under those that have a colour."""
    if "group" not in marks:
        return marks
    other = (marks["group"] == theme.OTHER).to_numpy()
    return marks.iloc[np.argsort(~other, kind="stable")] if other.any() else marks
