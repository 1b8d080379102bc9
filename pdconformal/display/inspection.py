"""The tables that look into a fit, with their charts: summary, effects, importance and outliers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.arrangement import on_axis
from pdconformal.display.plot import Plot
from pdconformal.display.spec import (
    Spec,
    colours,
    evenly,
    in_order,
    layered,
    numeric_axis,
    plain_axis,
    share_axis,
    span,
    span_without_outliers,
    stacked,
    styled,
)
from pdconformal.display.table import CaptionedFrame
from pdconformal.display.theme import BLUE, GREY, RED, dots

MOST_PANELS, MOST_LEVELS, MOST_PREDICTORS, MOST_ROWS, MOST_LABELS = 12, 30, 40, 10, 5
_TITLES = {
    "sigma": "Residual standard error",
    "r_squared": "R²",
    "adj_r_squared": "adjusted R²",
    "df_residual": "residual degrees of freedom",
    "f_statistic": "F",
    "f_p_value": "its p-value",
    "aic": "AIC",
    "held_out_rmse": "Held-out root mean squared error",
    "held_out_mae": "mean absolute error",
    "held_out_r_squared": "R²",
    "held_out_error_rate": "Held-out error rate",
}


class _Charted(CaptionedFrame):
    """It shows as its chart, and the first rows of its table."""

    _chart: Any

    def _corner(self) -> pd.DataFrame:
        return self.head(MOST_ROWS)

    def _body(self) -> str:
        corner = self._corner()
        more = f"The first {len(corner)} of {len(self):,} rows." if len(corner) < len(self) else ""
        table = markup.table(corner, index=not corner.index.equals(pd.RangeIndex(len(corner))))
        return markup.image(self._chart(), self._caption()[0]) + table + markup.note(more)


def figures(statistics: dict[str, float]) -> str:
    """Some of a fit's statistics as a sentence, or ""."""
    parts = [
        f"{_TITLES.get(name, name.replace('_', ' '))} {markup.number(value)}"
        for name, value in statistics.items()
    ]
    return f"{markup.capital('; '.join(parts))}." if parts else ""


class FitSummary(CaptionedFrame):
    """The coefficients or, if there are none, the statistics, as `Fit.summary` returns them.

    Its facts `of_model` (None if there are no coefficients) and `held_out` are what is said of each
    part. `points` are for its chart.
    """

    @property
    def statistics(self) -> pd.Series:
        """R² and the like, the held-out errors, the mean width and the guarantee."""
        return self._facts["statistics"].copy()

    def _coefficients(self) -> tuple[str, pd.DataFrame]:
        """A heading, and the table as text. Each has its own digits, since their units differ."""
        table = self.map(markup.number).rename_axis(columns=None)
        if "p_value" not in self:
            return "The model", table
        table["p_value"] = ["<1e-16" if p < 1e-16 else f"{p:.2g}" for p in self["p_value"]]
        return "If the model is true", table

    def _html(self) -> list[str]:
        report, of_model = self._facts["report"], self._facts["of_model"]
        parts = [markup.heading("Summary", report.formula), markup.sentence(report.how)]
        if of_model:
            heading, table = self._coefficients()
            rows, gaps = markup.end_rows(len(self), pd.get_option("display.max_rows"), 20, 5)
            parts += [
                markup.paragraph(f"<b>{heading}</b>"),
                markup.table(table.iloc[rows], gaps=gaps),
                markup.sentence(of_model[0]),
                markup.note(*of_model[1:]),
            ]
        return [
            *parts,
            markup.paragraph("<b>Even if the model is wrong</b>"),
            markup.sentence(self._facts["held_out"]),
            report.proof() + report.to_do(),
            markup.image(self._chart(), "Held-out errors"),
        ]

    def _text(self) -> str:
        report, of_model = self._facts["report"], self._facts["of_model"]
        parts = [markup.wrapped([f"Summary: {report.formula}", report.how])]
        if of_model:
            heading, table = self._coefficients()
            text = table.to_string(max_rows=pd.get_option("display.max_rows"))
            parts.append(f"{heading}:\n{text}\n{markup.wrapped(of_model)}".rstrip())
        lines = [self._facts["held_out"], *map(str, report.claims)]
        lines += [action.words for action in report.actions]
        return "\n\n".join([*parts, f"Even if the model is wrong:\n{markup.wrapped(lines)}"])

    def _chart(self) -> Spec:
        points, name = self._facts["points"], self._facts["name"]
        if "label" in points:
            points = points[:MOST_LEVELS]
            shares = points.assign(label=markup.labels(points["label"])).melt("label")
            plot = Plot(
                x=share_axis("value", "Share of the class's rows, each held out"),
                y=in_order("label", shares["label"]),
            )
            kinds = in_order("variable", shares["variable"])
            plot.add(shares, "point", dots(70), color=kinds, shape=kinds, yOffset=kinds)
            return layered(
                plot.layers, f"How each class of {name} fares", [], 360, 28 * len(points)
            )
        plot = Plot(
            x=numeric_axis("x", f"Held-out prediction of {name}", span(points["x"])),
            y=numeric_axis("y", "Error", span(points["y"], 0)),
        )
        plot.add(points, "point", dots(18, opacity=0.5))
        plot.add_dashed("y", 0)
        return layered(plot.layers, "Held-out errors", [], 460, 200)


class ImportanceTable(_Charted):
    """A row for each predictor, as `Fit.importance` returns it."""

    def _chart(self) -> Spec:
        table = self.head(MOST_PREDICTORS)
        verdicts = {"It helps": BLUE, "Not shown to help": GREY}
        data = table[["importance", "lower", "upper"]]
        domain = span(data, 0)
        data = data.clip(*domain).assign(
            predictor=markup.labels(table["predictor"]),
            verdict=np.where(table["lower"] > 0, *verdicts),
        )
        plot = Plot(
            x=numeric_axis("importance", f"Rise in the error of {self._facts['name']}", domain),
            y=in_order("predictor", data["predictor"]),
            color=styled("verdict", verdicts),
        )
        plot.add_dashed("x", 0)
        plot.add(data, "rule", {"size": 2}, x="lower", x2="upper")
        plot.add(data, "point", dots(60))
        notes = [f"The first {len(table)} of {len(self):,}."] if len(table) < len(self) else []
        return layered(plot.layers, "Importance", notes, 420, 22 * len(table))


class OutlierTable(_Charted):
    """Rows, strangest first, as `Fit.outliers` returns them."""

    def _corner(self) -> pd.DataFrame:
        shown = [name for name in dict.fromkeys(self._facts["shown"]) if name in self][:6]
        return self.head(MOST_ROWS)[[*shown, "pred", "score", "p_value", "outlier"]]

    def _chart(self) -> Spec:
        at = np.union1d(np.arange(min(len(self), 100)), evenly(len(self), 400))
        rows = self.sort_values("score", ascending=False, kind="stable").iloc[at]
        domain, verdicts = span(rows["score"], 0), {"outlier": RED, "other": BLUE}
        data = rows[["score"]].clip(*domain)
        data = data.assign(
            rank=at + 1,
            verdict=np.where(rows["outlier"], *verdicts),
            words=markup.labels(rows.index, 40),
        )
        plot = Plot(
            x=plain_axis("rank", "Rank", span(at + 1, margin=0.02), tickMinStep=1, tickCount=6),
            y=numeric_axis("score", "Score", domain),
            color=styled("verdict", verdicts),
        )
        plot.add(data, "point", dots(30), {"words": "Row"})
        # Only the first few get a label, and only if it is clear of the one above.
        first = data[data["verdict"] == "outlier"].head(MOST_LABELS)
        is_crowded = first["score"].diff() > -np.ptp(domain) / 20
        plot.add_words(first[~is_crowded])
        return layered(plot.layers, "Scores, largest first", [], 460, 220)


class Panel(NamedTuple):
    """The effect of one predictor. The column `x` has its values, and `group` those of `by`."""

    name: Hashable
    kind: str
    curves: pd.DataFrame
    points: pd.DataFrame | None  # for a numeric response


class EffectTable(_Charted):
    """The answer along each predictor, as `Fit.effect` returns it."""

    def _shown(self) -> pd.DataFrame:
        """pandas would not round `value`, which holds both numbers and levels."""
        table = super()._shown()
        if "value" in table and table["value"].dtype == object:
            table["value"] = [
                markup.number(v) if isinstance(v, float) else v for v in self["value"]
            ]
        return table

    def _corner(self) -> pd.DataFrame:
        return self._shown().head(5 if len(self) > MOST_ROWS else MOST_ROWS)

    def _chart(self) -> Spec:
        panels = self._facts["panels"][:MOST_PANELS]
        if "in_set" in self:
            y = share_axis("y", "Chance")
        else:
            bounds = pd.concat(panel.curves[["pred", "lower", "upper"]] for panel in panels)
            points = pd.concat(panel.points["y"] for panel in panels)
            domain = span_without_outliers(points, bounds, reach=1, margin=0.04)
            y = numeric_axis("y", self._facts["name"], domain, tickCount=5)
        by = self._facts["by"]
        if len(panels) == 1:
            return _effect_chart(panels[0], y, by, 520, 280)
        charts = [_effect_chart(panel, y, by, 300, 180) for panel in panels]
        return stacked([charts[k : k + 2] for k in range(0, len(charts), 2)], own_legends=False)


def _effect_chart(panel: Panel, answer: Spec, by: Hashable | None, width: int, height: int) -> Spec:
    """A band along a number, or a bar for each level. `answer` is the axis of a column `y`."""
    # The curves and the points are put together, so that a value has one name in both.
    both = pd.concat([panel.curves, panel.points], ignore_index=True)
    both["group"] = markup.labels(both["group"], 30)
    groups = list(both["group"].unique())
    each_group = None if by is None else in_order("group", groups, by)
    name, notes = markup.label(panel.name), []
    along = on_axis(both["x"], panel.kind, name)
    if along:
        both["x"], x = along
        plot = Plot(x=x, y=answer)
    else:  # levels run down the side, where their names can be read
        both["x"] = markup.labels(both["x"], 36)
        levels = both["x"].unique()
        if len(levels) > MOST_LEVELS:
            notes.append(f"The first {MOST_LEVELS} of {len(levels):,} levels.")
            both = both[both["x"].isin(levels[:MOST_LEVELS])]
        plot = Plot(x=answer, y=in_order("x", both["x"]), yOffset=each_group)
        height = max(60, both["x"].nunique() * min(60, 8 + 14 * len(groups)))

    if panel.points is None:
        curves = both.assign(y=both["probability"], label=markup.labels(both["label"], 30))
        plot.channels["color"] = colours("label", None, list(curves["label"].unique()))
        plot.add(curves[curves["in_set"]], "point", dots(30 if along else 70))
        if along:
            plot.add(curves, "line", {"size": 1.2}, strokeDash=each_group)
        else:
            plot.add(curves, "point", {"size": 70})
    else:
        domain, ends = answer["scale"]["domain"], ["pred", "lower", "upper"]
        both[ends] = both[ends].clip(*domain)
        curves = both[both.index < len(panel.curves)]
        if by is not None:
            plot.channels["color"] = colours("group", by, groups)
        plot.add(both[both["y"].between(*domain)], "point", dots(10, opacity=0.45))
        faint = {"color": BLUE, "opacity": 0.2}
        if along:
            plot.add(curves, "area", faint, y="lower", y2="upper")
            plot.add(curves, "line", {"color": BLUE, "size": 2}, y="pred")
        else:
            plot.add(curves, "rule", faint | {"size": 12}, x="lower", x2="upper")
            plot.add(curves, "point", dots(70, shape="diamond", stroke="white"), x="pred")
    return layered(plot.layers, None if along else name, notes, width, height)
