"""The chart of a result: a band over one predictor, or else a bar for each row."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup
from pdconformal.display.arrangement import Roles, arrange, choose_rows, on_axis
from pdconformal.display.plot import Plot
from pdconformal.display.spec import (
    Spec,
    colours,
    faceted,
    layered,
    numeric_axis,
    panel_grid,
    span_without_outliers,
    styled,
    tooltip,
)
from pdconformal.display.theme import BLUE, CROSS, GREY, INK, OTHER, RED, WIDTH, dots
from pdconformal.errors import counted

MISS_SHAPES = (CROSS, "triangle-up", "diamond", "square", "triangle-down", "cross")
LEGEND = {"symbolSize": 70, "symbolStrokeWidth": 0}

#: A band with no more points than this is mostly interpolation, so its rows get bars as well.
SPARSE = 12


class Drawing:
    """The layers of a result's chart, and the notes that a reader needs with them.

    Every bound that is drawn is one in the table, so a miss always lies outside its own band.
    `reach` has values that the vertical axis must include.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        roles: Roles,
        x: Hashable | None = None,
        color: Hashable | None = None,
        facet: Hashable | None = None,
        most: int = 2000,
        reach: Any = (),
    ) -> None:
        drawn = choose_rows(frame, roles, most, x)
        places = arrange(drawn, roles, x, color, facet)
        if places.marks["x"].hasnans:  # a few rows lack the predictor on the axis
            drawn = choose_rows(frame, roles, most, places.column)
            places = arrange(drawn, roles, places.column, color, facet)
        self.roles, self.facet, self.drawn, self.places = roles, facet, drawn, places
        self.notes = drawn.notes
        self.marks = marks = places.marks.assign(pred=drawn.pred)
        self.panels = list(marks["panel"].cat.categories) if "panel" in marks else []
        # Marks are sized by the width that each row has, in all the panels together.
        width = max(1, len(self.panels)) * panel_grid(len(self.panels))[1]
        self.room = width / WIDTH / max(1, len(marks))
        self.has_responses = not np.isnan(drawn.y).all()
        barred = self._barred_rows()
        training = None if self.has_responses or barred.all() else self._training_points()

        y = drawn.y if training is None else training["y"]
        needed = np.concatenate([drawn.pred, *drawn.lower, *drawn.upper, reach])
        self.domain = span_without_outliers(y, needed, reach=1, margin=0.04)
        self.colour = None
        if "group" in marks:
            levels = list(marks["group"].cat.categories)
            legend = LEGEND | {"symbolType": "circle"}
            self.colour = colours("group", places.colour_title, levels, legend=legend)
        self.plot = Plot(x=places.axis, y=numeric_axis("y", roles.name, self.domain, tickCount=6))
        if training is not None:
            inside = training[training["y"].between(*self.domain)]
            self.plot.add(inside, "circle", dots(14, GREY, opacity=0.3))
            self.notes.append("Grey points are training rows.")
        self._add_intervals(barred)
        # Over training rows the line shows the predictions, and points only hold the tooltips.
        self._add_points(opacity=0.75 if training is None else 0)
        self._add_outliers()

    def chart(self, title: str | None, *size: int) -> Spec:
        layers = self.plot.layers
        if self.panels:
            by = self.roles.title(self.facet)
            return faceted(layers, by, self.panels, title, self.notes)
        return layered(layers, title, self.notes, *size)

    def _barred_rows(self) -> Array:
        """The rows that get a bar. It also splits each band between split conformal's two fits."""
        marks, half = self.marks, self.drawn.half
        if "band" not in marks:
            return np.ones(len(marks), bool)
        barred = marks.groupby("band")["x"].transform("nunique") <= SPARSE
        halved = 2 * marks["band"] + half
        if half.any() and marks.groupby(halved)["x"].nunique().min() > 3:
            marks["band"] = halved
            self.notes.append(
                "The bands come in pairs: each part is predicted by a fit to the other."
            )
        return barred.to_numpy()

    def _training_points(self) -> pd.DataFrame | None:
        """`x`, `y` and any `panel` of some training rows, to draw behind a band."""
        (rows, y), name = self.roles.training(), self.places.column
        if name not in rows or (self.panels and self.facet not in rows):
            return None
        along = on_axis(rows[name], self.roles.predictors.get(name))
        if not along:
            return None
        points = pd.DataFrame({"x": along[0], "y": y})
        if self.panels:
            points["panel"] = markup.labels(rows[self.facet])
            points = points[points["panel"].isin(self.panels)]
        points = points[points["x"].between(*self.places.axis["scale"]["domain"])]
        return points if len(points) else None

    def _add_intervals(self, barred: Array) -> None:
        """Bands, bars or both, and the predictions."""
        drawn, marks, plot, room = self.drawn, self.marks, self.plot, self.room
        if np.isinf([drawn.lower, drawn.upper]).any():
            self.notes.append("Intervals that reach the edge are unbounded.")
        lower, upper = np.clip([drawn.lower, drawn.upper], *self.domain)
        ends = pd.concat(
            marks.assign(level=level, lower=lower[k], upper=upper[k])
            for k, level in enumerate(drawn.levels)
        )
        colour = self.colour if self.places.bands_coloured else None
        plain = {"color": GREY if self.colour else BLUE}
        ranges = {"y": "lower", "y2": "upper", "color": colour}
        # Bars that overlap add up, so many of them are thin and faint.
        bar = plain | {"opacity": 0.4 if room > 1 / 600 else 0.2}
        if "band" in marks:
            opacity = 0.11 if drawn.half.any() else 0.2
            shade = self._shade(opacity * 0.6, opacity * 1.7)
            area = plain | {"opacity": opacity}
            plot.add(ends, "area", area, **ranges, detail="band", opacity=shade)
            line = plain | {"size": 1.5, "strokeJoin": "round"}
            plot.add(marks, "line", line, y="pred", color=colour, detail="band")
            if barred.any():
                plot.add(ends[barred[ends.index]], "rule", bar | {"size": 2}, **ranges)
            return
        bar["size"] = np.clip(380 * room, 1, 7)
        plot.add(_others_behind(ends), "rule", bar, **ranges, opacity=self._shade(0.25, 0.5))
        if self.places.column is None and room < 1 / 60:
            plot.add(marks, "line", {"color": INK, "size": 1}, y="pred")
        elif self.has_responses:  # otherwise the points are the predictions
            size = np.clip(3000 * room, 6, 120)
            dash = {"shape": "stroke", "color": INK, "strokeWidth": 1.2, "size": size}
            plot.add(marks, "point", dash, y="pred")

    def _shade(self, least: float, most: float) -> Spec | None:
        """An opacity for each alpha, if there are several."""
        levels = self.drawn.levels
        if len(levels) < 2:
            return None
        shades = dict(zip(levels, np.linspace(least, most, len(levels)), strict=True))
        fill = INK if self.colour else BLUE
        legend = LEGEND | {"symbolType": "square", "symbolSize": 200, "symbolFillColor": fill}
        return styled("level", shades, "Interval", legend=legend)

    def _add_points(self, opacity: float) -> None:
        """Each response or, for a row that has none, its prediction. Misses stand out."""
        drawn, colour, unknown = self.drawn, self.colour, np.isnan(self.drawn.y)
        missed = ~((drawn.lower <= drawn.y) & (drawn.y <= drawn.upper))
        outside = [f"outside {k}" for k in drawn.levels] if len(missed) > 1 else ["missed"]
        status = np.array(outside, dtype=object)[missed.argmax(axis=0)]
        status[~missed.any(axis=0)] = "covered"
        status[unknown], status[np.isnan(drawn.lower).all(axis=0)] = "prediction", "empty set"
        shapes = {}
        if self.has_responses:
            shapes = {"covered": "circle"} | dict(zip(outside, cycle(MISS_SHAPES)))
        rare = {"prediction": "diamond", "empty set": "square"}
        shapes |= {name: shape for name, shape in rare.items() if name in status}
        usual = ["covered", "prediction", *outside[1:]]

        y = np.where(unknown, drawn.pred, np.clip(drawn.y, *self.domain))
        points = self.marks.assign(y=y, status=status)
        tips = self._add_texts(points)
        points = _others_behind(points)
        is_usual = points["status"].isin(usual)
        legend = LEGEND | {"symbolFillColor": GREY} if colour else LEGEND
        key = {"legend": legend if len(shapes) > 1 else None}
        shared = {"shape": styled("status", shapes, **key), "tooltip": tips, "color": colour}
        size = np.clip(6000 * self.room, 9, 50)
        self.plot.add(points[is_usual], "point", dots(size, opacity=opacity), **shared)
        size = min(2.6 * size, 80)
        if colour:  # a miss keeps its group's colour, since it may lie inside another's band
            style = dots(1.35 * size, stroke=INK, strokeWidth=0.9)
        else:
            fills = {name: BLUE if name in usual else RED for name in shapes}
            style, shared["fill"] = dots(size), styled("status", fills, **key)
        self.plot.add(points[~is_usual], "point", style, **shared)

    def _add_texts(self, points: pd.DataFrame) -> list[Spec]:
        """Give the points some columns of text, and return the tooltip that shows them."""
        drawn, places = self.drawn, self.places
        points["row"], titles = markup.labels(drawn.rows.index), {"row": "Row"}
        if places.column is not None:
            points["at"] = markup.cells(drawn.rows[places.column])
            titles["at"] = places.axis["title"]
        if self.colour:
            titles["group"] = places.colour_title
        pred, _, _, y = markup.interval_cells(drawn.pred, drawn.lower[0], drawn.upper[0], drawn.y)
        if self.has_responses:
            points["observed"], titles["observed"] = y, self.roles.name
        points["predicted"], titles["predicted"] = pred, "Prediction"
        for k, level in enumerate(drawn.levels):
            texts = markup.interval_texts(drawn.pred, drawn.lower[k], drawn.upper[k], "empty")
            points[f"interval_{k}"] = texts
            titles[f"interval_{k}"] = f"{level} interval" if len(drawn.levels) > 1 else "Interval"
        return tooltip(**titles)

    def _add_outliers(self) -> None:
        """The value of each response that is off the scale, if they are few enough to read."""
        y, (low, high) = self.drawn.y, self.domain
        outlying = (y < low) | (y > high)
        y = y[outlying]
        if len(y):
            count = counted(len(y), "response")
            self.notes.append(f"Off the scale, and drawn at its edge: {count}.")
        if 0 < len(y) <= 5:
            words = [f"{'↑' if v > high else '↓'} {markup.number(v)}" for v in y]
            data = self.marks[outlying].assign(y=y.clip(low, high), words=words)
            self.plot.add_words(data)


def _others_behind(marks: pd.DataFrame) -> pd.DataFrame:
    """With the pale group first, so that it is drawn under those that have a colour."""
    if "group" not in marks:
        return marks
    return marks.iloc[np.argsort(marks["group"] != OTHER, kind="stable")]
