"""The chart of a result: a band over one predictor, or else a bar for each row."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup, spec, theme
from pdconformal.display.arrangement import DrawnRows, Roles, arrange, choose_rows, training_points
from pdconformal.display.spec import Spec, category, layer
from pdconformal.errors import counted

MISS_SHAPES = (theme.CROSS, "triangle-up", "diamond", "square", "triangle-down", "cross")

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
        if np.isnan(places.x).any():  # a few rows lack the predictor on the axis
            drawn = choose_rows(frame, roles, most, places.column)
            places = arrange(drawn, roles, places.column, color, facet)
        self.places, self.x_axis = places, places.axis()
        self.n, self.band = len(drawn.pred), places.band
        self.barred = np.ones(self.n, bool)  # the rows that get a bar
        self.paired = False  # whether each band is two, one for each of split conformal's fits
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
        needed = np.concatenate([drawn.pred, *drawn.lower, *drawn.upper, self.reach])
        self.domain = spec.span_without_outliers(y, needed, reach=1, margin=0.04)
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
        outlying = int(self.outlying.sum())
        if outlying:
            notes.append(f"Off the scale, and drawn at its edge: {counted(outlying, 'response')}.")
        if self.training is not None:
            notes.append("Grey points are training rows.")
        return notes

    def _points_on_band(self, half: Array | int) -> Array:
        """For each row, the number of distinct positions on its band."""
        band = 2 * np.asarray(self.places.band) + half
        return pd.Series(self.places.x).groupby(band).transform("nunique").to_numpy()

    def _axes(self, y: str) -> dict[str, Spec]:
        vertical = spec.numeric_axis(y, self.roles.name, self.domain, tickCount=6)
        return {"x": self.x_axis, "y": vertical}

    def _colour(self, wanted: bool = True) -> Spec | None:
        colour = self.places.colour
        if colour is None or not wanted:
            return None
        legend = {"symbolOpacity": 1, "symbolType": "circle", "symbolSize": 70}
        legend["symbolStrokeWidth"] = 0
        return spec.colours(
            "group", self.places.colour_title, list(colour.categories), legend=legend
        )

    def _columns(self) -> dict[str, Any]:
        """Those that the data of every layer have."""
        columns = {"x": self.places.x, "pred": self.drawn.pred}
        for name, groups in ("group", self.places.colour), ("panel", self.places.panel):
            if groups is not None:
                columns[name] = np.asarray(groups, dtype=object)
        return columns

    def _training(self) -> list[Spec]:
        if self.training is None:
            return []
        inside = self.training[self.training["y"].between(*self.domain)]
        style = {"color": theme.GREY, "opacity": 0.3, "size": 14}
        return [layer(inside, "circle", style, **self._axes("y"))]

    def _outliers(self) -> list[Spec]:
        """The value of each response that is off the scale, if they are few enough to read."""
        if not 0 < self.outlying.sum() <= 5:
            return []
        y = self.drawn.y[self.outlying]
        words = [f"{'↑' if v > self.domain[1] else '↓'} {markup.number(v)}" for v in y]
        data = pd.DataFrame(self._columns())[self.outlying]
        data = data.assign(y=np.clip(y, *self.domain), words=words)
        style = {"align": "left", "dx": 8, "color": theme.INK}
        return [layer(data, "text", style, **self._axes("y"), text=category("words"))]

    def _intervals(self) -> list[Spec]:
        """Bands, bars or both, and the predictions."""
        count = len(self.levels)
        columns = self._columns() | ({} if self.band is None else {"band": self.band})
        ends = pd.DataFrame(
            {name: np.tile(values, count) for name, values in columns.items()}
            | {"lower": np.clip(self.drawn.lower, *self.domain).ravel()}
            | {"upper": np.clip(self.drawn.upper, *self.domain).ravel()}
            | ({"level": np.repeat(self.levels, self.n)} if count > 1 else {})
        )
        centre = ends if count == 1 else pd.DataFrame(columns)
        colour = self._colour(self.places.bands_coloured)
        plain = {"color": theme.BLUE if self.places.colour is None else theme.GREY}
        ranges = {**self._axes("lower"), "y2": {"field": "upper"}, "color": colour}
        layers = []
        if self.band is not None:
            opacity, each = 0.11 if self.paired else 0.2, category("band")
            shade = self._shade(opacity * 0.6, opacity * 1.7)
            area, line = {"opacity": opacity}, {"strokeWidth": 1.5, "strokeJoin": "round"}
            layers += [
                layer(ends, "area", plain | area, **ranges, detail=each, opacity=shade),
                layer(
                    centre, "line", plain | line, **self._axes("pred"), color=colour, detail=each
                ),
            ]
        if self.barred.any() or not self.n:
            bars = ends if self.barred.all() else ends[np.tile(self.barred, count)]
            shade = self._shade(0.25, 0.5) if self.band is None else None
            style = plain | self._bar_style()
            layers.append(layer(_others_behind(bars), "rule", style, **ranges, opacity=shade))
        return layers if self.band is not None else layers + self._centres_of_bars(centre)

    def _bar_style(self) -> Spec:
        """Bars that overlap add up, so many of them are thin and faint."""
        width = 380 * self.room / max(1, self.barred.sum())
        return {
            "strokeWidth": float(np.clip(width, 1, 7 if self.band is None else 2)),
            "opacity": 0.2 if self.n >= 600 * self.room else 0.4,
        }

    def _centres_of_bars(self, centre: pd.DataFrame) -> list[Spec]:
        axes = self._axes("pred")
        if self.places.kind == "rank" and self.n > 60 * self.room:
            return [layer(centre, "line", {"color": theme.INK, "strokeWidth": 1}, **axes)]
        if np.isnan(self.drawn.y).all():  # the points are then the predictions
            return []
        size = float(np.clip(3000 * self.room / self.n, 6, 120))
        dash = {"shape": "stroke", "color": theme.INK, "strokeWidth": 1.2, "size": size}
        return [layer(centre, "point", dash, **axes)]

    def _shade(self, least: float, most: float) -> Spec | None:
        if len(self.levels) < 2:
            return None
        shades = np.linspace(least, most, len(self.levels)).tolist()
        legend = {"symbolType": "square", "symbolSize": 200, "symbolStrokeWidth": 0}
        legend["symbolFillColor"] = theme.BLUE if self.places.colour is None else theme.INK
        scale = {"domain": self.levels, "range": shades}
        return category("level", "Interval", scale=scale, legend=legend)

    def _statuses(self) -> tuple[Array, dict[str, str], list[str]]:
        """What became of each row; the legend's shape for each status; and those not stressed."""
        drawn, unknown = self.drawn, np.isnan(self.drawn.y)
        missed = ~((drawn.lower <= drawn.y) & (drawn.y <= drawn.upper)) & ~unknown
        several = len(self.levels) > 1
        outside = [f"outside {level}" for level in self.levels] if several else ["missed"]
        status = np.array(outside, dtype=object)[missed.argmax(axis=0)]
        status[~missed.any(axis=0)] = "covered"
        status[unknown], status[self.empty.all(axis=0)] = "prediction", "empty set"
        shapes = {}
        if not unknown.all():
            shapes = {"covered": "circle"} | dict(zip(outside, cycle(MISS_SHAPES)))
        rare = {"prediction": "diamond", "empty set": "square"}
        shapes |= {name: shape for name, shape in rare.items() if (status == name).any()}
        return status, shapes, ["covered", "prediction", *outside[1:]]

    def _points(self) -> list[Spec]:
        """Each response or, for a row that has none, its prediction."""
        drawn, colour = self.drawn, self._colour()
        status, shapes, unstressed = self._statuses()
        texts, tips = self._tooltips()
        y = np.where(np.isnan(drawn.y), drawn.pred, np.clip(drawn.y, *self.domain))
        points = _others_behind(pd.DataFrame(self._columns() | {"y": y, "status": status} | texts))

        def by_status(values: list[str]) -> Spec:
            legend = {"symbolOpacity": 1, "symbolSize": 60, "symbolStrokeWidth": 0}
            grey = {"symbolFillColor": theme.GREY} if colour else {}
            scale = {"domain": [*shapes], "range": values}
            return category(
                "status", scale=scale, legend=legend | grey if len(shapes) > 1 else None
            )

        shared = {**self._axes("y"), "shape": by_status([*shapes.values()]), "tooltip": tips}
        size = float(np.clip(6000 * self.room / max(1, self.n), 9, 50))
        # Over training rows the line shows the predictions, and these only hold the tooltips.
        dots = theme.dots(size, opacity=0.75 if self.training is None else 0)
        marks: Spec = {"filled": True, "size": max(24, min(2.6 * size, 80)), "opacity": 1}
        if colour:  # a miss keeps its group's colour, since it may lie inside another's band
            marks |= {"stroke": theme.INK, "strokeWidth": 0.9, "size": 1.35 * marks["size"]}
            misses = layer(points, "point", marks, **shared, color=colour)
        else:
            fills = [theme.BLUE if name in unstressed else theme.RED for name in shapes]
            misses = layer(points, "point", marks, **shared, fill=by_status(fills))
        usual = {"field": "status", "oneOf": unstressed}
        return [
            layer(points, "point", dots, **shared, color=colour)
            | {"transform": [{"filter": usual}]},
            misses | {"transform": [{"filter": {"not": usual}}]},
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

    def _tooltips(self) -> tuple[dict[str, Any], list[Spec]]:
        """The columns of text, and the channel that shows them."""
        lines, drawn = dict(self._texts), self.drawn
        for k, level in enumerate(self.levels):
            texts = markup.interval_texts(drawn.pred, drawn.lower[k], drawn.upper[k], "empty")
            title = f"{level} interval" if len(self.levels) > 1 else "Interval"
            lines[f"interval_{k}"] = title, np.array(texts, object)
        titles = {field: title for field, (title, _) in lines.items()}
        return {field: texts for field, (_, texts) in lines.items()}, spec.tooltip(**titles)


def _others_behind(marks: pd.DataFrame) -> pd.DataFrame:
    """With the pale group first, so that it is drawn under those that have a colour."""
    if "group" not in marks:
        return marks
    other = (marks["group"] == theme.OTHER).to_numpy()
    return marks.iloc[np.argsort(~other, kind="stable")] if other.any() else marks
