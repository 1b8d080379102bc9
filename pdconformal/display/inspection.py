"""The tables that look into a fit, with their charts: summary, effects, importance and outliers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.arrangement import DAY
from pdconformal.display.grouping import numbers_or_times
from pdconformal.display.spec import Spec, category, layer, on_field
from pdconformal.display.table import CaptionedFrame
from pdconformal.formula import numbers

MOST_PANELS, MOST_LEVELS, MOST_PREDICTORS, MOST_ROWS = 12, 30, 40, 10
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

    def _chart(self) -> Spec:
        raise NotImplementedError

    def _corner(self) -> pd.DataFrame:
        return self.head(MOST_ROWS)

    def _body(self) -> str:
        corner = self._corner()
        more = f"The first {len(corner)} of {len(self):,} rows." if len(corner) < len(self) else ""
        table = markup.table(corner, index=not corner.index.equals(pd.RangeIndex(len(corner))))
        return markup.image(self._chart(), self._caption()[0]) + table + markup.note(more)


class FitSummary(CaptionedFrame):
    """The coefficients or, if there are none, the statistics, as `Fit.summary` returns them."""

    @property
    def statistics(self) -> pd.Series:
        """R² and the like, the held-out errors, the mean width and the guarantee."""
        return self._facts["statistics"].copy()

    def _figures(self, of_model: bool) -> str:
        chosen = [k for k in self.statistics.index if (k in self._facts["of_model"]) == of_model]
        figures = [
            f"{_TITLES.get(name, name.replace('_', ' '))} {markup.number(self.statistics[name])}"
            for name in chosen
            if name != "guarantee"
        ]
        return f"{markup.capital('; '.join(figures))}." if figures else ""

    def _coefficients(self) -> pd.DataFrame:
        """As text. Each has its own digits, since their units differ."""
        table = pd.DataFrame(self).map(markup.number).rename_axis(columns=None)
        if "p_value" in self:
            table["p_value"] = [f"{p:.2g}" if not p < 1e-16 else "<1e-16" for p in self["p_value"]]
        return table

    def _model_heading(self) -> str:
        return "If the model is true" if "p_value" in self else "The model"

    def _repr_html_(self) -> str | None:
        if not (self._intact and pd.get_option("display.notebook_repr_html")):
            return super()._repr_html_()
        report = self._facts["report"]
        parts = [markup.heading("Summary", report.formula), markup.sentence(report.how)]
        if self._facts["has_coefficients"]:
            rows, gaps = markup.end_rows(len(self), pd.get_option("display.max_rows"), 20, 5)
            parts.append(markup.paragraph(f"<b>{self._model_heading()}</b>"))
            parts.append(markup.table(self._coefficients().iloc[rows], gaps=gaps))
            parts += [markup.sentence(self._figures(True)), markup.notes(self._facts["caveats"])]
        parts.append(markup.paragraph("<b>Even if the model is wrong</b>"))
        parts += [markup.sentence(self._figures(False)), report.proof(), report.to_do()]
        return markup.block(*parts, markup.image(self._chart(), "Held-out errors"))

    def __repr__(self) -> str:
        if not self._intact:
            return super().__repr__()
        report = self._facts["report"]
        parts = [markup.wrapped([f"Summary: {report.formula}", report.how])]
        if self._facts["has_coefficients"]:
            table = self._coefficients().to_string(max_rows=pd.get_option("display.max_rows"))
            words = markup.wrapped([self._figures(True), *self._facts["caveats"]])
            parts.append(f"{self._model_heading()}:\n{table}\n{words}".rstrip())
        claims = [f"{claim.lead} {claim.words}" for claim in report.claims]
        lines = [self._figures(False), *claims, *(action.words for action in report.actions)]
        return "\n\n".join([*parts, f"Even if the model is wrong:\n{markup.wrapped(lines)}"])

    def _chart(self) -> Spec:
        points, name = self._facts["points"], self._facts["name"]
        if "label" in points:
            points = points.assign(label=markup.labels(points["label"]))
            kinds, labels = list(points["variable"].unique()), list(points["label"].unique())
            dots = layer(
                points[points["label"].isin(labels[:MOST_LEVELS])],
                "point",
                theme.dots(70),
                x=spec.share_axis("value", "Share of the class's rows, each held out"),
                y=category("label", scale={"domain": labels[:MOST_LEVELS]}),
                color=spec.colours("variable", None, kinds),
                shape=category("variable", scale={"domain": kinds}),
            )
            height = 28 * len(labels[:MOST_LEVELS])
            return spec.layered([dots], f"How each class of {name} fares", width=360, height=height)
        x = spec.numeric_axis("x", f"Held-out prediction of {name}", spec.span(points["x"]))
        y = spec.numeric_axis("y", "Error", spec.span(points["y"], [0]))
        layers = [
            layer(points, "point", theme.dots(18, opacity=0.5), x=x, y=y),
            layer(pd.DataFrame({"y": [0]}), "rule", theme.DASHED, y=y),
        ]
        return spec.layered(layers, "Held-out errors", width=460, height=200)


class ImportanceTable(_Charted):
    """A row for each predictor, as `Fit.importance` returns it."""

    def _caption(self) -> list[str]:
        name, level = self._facts["name"], markup.percent(1 - self._facts["alpha"])
        unit, held = self._facts["unit"], self._facts["held"]
        if unit == "cluster":
            held += ", each by its mean"
        if self._facts["shifted"]:
            held += ", with no regard to shift="
        return [
            f"What each predictor adds to the prediction of {name}",
            f"Importance is the median rise in absolute error without it, in the units of {name}, "
            f"over {held}. The intervals hold all together with probability {level}, for models "
            f"fitted to the other rows, if the {unit}s are independent.",
            "Correlated predictors share their credit, so each can seem idle beside the others.",
        ]

    def _chart(self) -> Spec:
        table = self.head(MOST_PREDICTORS)
        verdicts, labels = ["It helps", "Not shown to help"], markup.labels(table["predictor"])
        data = table[["importance", "lower", "upper"]].assign(predictor=labels)
        domain = spec.span(data.iloc[:, :3], [0])
        data["verdict"] = np.where(table["lower"] > 0, *verdicts)
        data[["lower", "upper"]] = data[["lower", "upper"]].clip(*domain)
        x = spec.numeric_axis("importance", f"Rise in the error of {self._facts['name']}", domain)
        colours = {"domain": verdicts, "range": [theme.BLUE, theme.GREY]}
        shared = {
            "y": category("predictor", scale={"domain": labels}),
            "color": category("verdict", scale=colours),
        }
        bar = {"x": on_field(x, "lower"), "x2": {"field": "upper"}}
        layers = [
            layer(pd.DataFrame({"importance": [0]}), "rule", theme.DASHED, x=x),
            layer(data, "rule", {"size": 2}, **bar, **shared),
            layer(data, "point", theme.dots(60), x=x, **shared),
        ]
        notes = [f"The first {len(table)} of {len(self):,}."] if len(table) < len(self) else []
        return spec.layered(layers, "Importance", notes, 420, 22 * len(labels))


class OutlierTable(_Charted):
    """Rows, strangest first, as `Fit.outliers` returns them."""

    def _caption(self) -> list[str]:
        return [f"Outliers: {self['outlier'].sum():,} of {len(self):,} rows", self._facts["words"]]

    def _corner(self) -> pd.DataFrame:
        shown = [name for name in dict.fromkeys(self._facts["shown"]) if name in self][:6]
        return self.head(MOST_ROWS)[[*shown, "pred", "score", "p_value", "outlier"]]

    def _chart(self) -> Spec:
        scores = self["score"].sort_values(ascending=False, kind="stable")
        order = np.argsort(-self["score"].to_numpy(), kind="stable")
        at = np.union1d(np.arange(min(len(self), 100)), spec.evenly(len(self), 400))
        verdicts = ["outlier", "other"]
        data = pd.DataFrame({"rank": at + 1, "score": scores.to_numpy()[at]})
        data["verdict"] = np.where(self["outlier"].to_numpy()[order[at]], *verdicts)
        data["row"] = markup.labels(scores.index[at], 40)
        domain = spec.span(data["score"], [0])
        data["score"] = data["score"].clip(*domain)
        shared = {
            "x": spec.plain_axis(
                "rank",
                "Rank",
                spec.span(data["rank"], margin=0.02),
                format="d",
                tickCount=min(6, len(self)),
            ),
            "y": spec.numeric_axis("score", "Score", domain),
            "color": category(
                "verdict", scale={"domain": verdicts, "range": [theme.RED, theme.BLUE]}
            ),
        }
        # Only labels that are far enough apart to be read.
        marked = data[data["verdict"] == "outlier"]
        apart = marked[~(marked["score"] / np.ptp(domain) * 16).round().duplicated()]
        beside = {"align": "left", "dx": 8, "fontSize": 11}
        layers = [
            layer(data, "point", theme.dots(30), tooltip=spec.tooltip(row="Row"), **shared),
            layer(apart, "text", beside, text={"field": "row"}, **shared),
        ]
        return spec.layered(layers, "Scores, largest first", width=460, height=220)


class Panel(NamedTuple):
    """The effect of one predictor. The column `x` has its values, and `group` those of `by`."""

    name: Hashable
    kind: str
    curves: pd.DataFrame
    points: pd.DataFrame | None  # for a numeric response


class EffectTable(_Charted):
    """The answer along each predictor, as `Fit.effect` returns it."""

    def _corner(self) -> pd.DataFrame:
        return self.head(5 if len(self) > MOST_ROWS else MOST_ROWS).infer_objects()

    def _caption(self) -> list[str]:
        facts = self._facts
        level, held = (
            markup.percent(1 - facts["alpha"]),
            [f"{k} = {v}" for k, v in facts["held"].items()],
        )
        if "in_set" in self:
            title = f"Chances of {facts['name']}, and its {level} label sets"
            marks = "A solid point is in the set."
        else:
            title = f"{level} prediction intervals for {facts['name']}"
            marks = (
                "The points are training rows, each moved to those values with its held-out error."
            )
        more = f" and {len(held) - 12:,} more" if len(held) > 12 else ""
        others = f"The other predictors are held at {', '.join(held[:12])}{more}. " if held else ""
        notes = [
            others + marks if held or "in_set" in self else "The points are the training rows.",
            f"{facts['guarantee']} That is an average over real rows, and no promise for each "
            "point of the curve. It shows association, and not cause.",
        ]
        if len(facts["panels"]) > MOST_PANELS:
            notes.append(f"The first {MOST_PANELS} of {len(facts['panels']):,} are drawn.")
        return [title, *notes]

    def _chart(self) -> Spec:
        panels = self._facts["panels"][:MOST_PANELS]
        if "in_set" in self:
            y = spec.share_axis("y", "Chance")
        else:
            bounds = np.concatenate(
                [p.curves[["pred", "lower", "upper"]].to_numpy().ravel() for p in panels]
            )
            points = np.concatenate([panel.points["y"] for panel in panels])
            domain = spec.span_without_outliers(points, bounds, reach=1, margin=0.04)
            y = spec.numeric_axis("y", self._facts["name"], domain, tickCount=5)
        size = (520, 280) if len(panels) == 1 else (300, 180)
        charts = [_effect_chart(panel, y, self._facts["by"], *size) for panel in panels]
        rows = [charts[k : k + 2] for k in range(0, len(charts), 2)]
        return charts[0] if len(charts) == 1 else spec.stacked(rows, own_legends=False)


def _effect_chart(panel: Panel, answer: Spec, by: Hashable | None, width: int, height: int) -> Spec:
    """A band along a number, or a bar for each level. `answer` is the axis of a column `y`."""
    curves, is_level = panel.curves, panel.kind == "categorical"
    tables = [curves] if panel.points is None else [curves, panel.points]
    both = pd.concat(tables, keys=range(len(tables)))
    both["group"] = markup.labels(both["group"], 30)
    groups = list(both.loc[0, "group"].unique())
    both["x"], along = _along(both["x"], panel, len(curves))
    notes = []
    if is_level and len(along["scale"]["domain"]) > MOST_LEVELS:
        notes.append(f"The first {MOST_LEVELS} of {len(along['scale']['domain']):,} levels.")
        along["scale"]["domain"] = along["scale"]["domain"][:MOST_LEVELS]
        both = both[both["x"].isin(along["scale"]["domain"])]
    # Levels run down the side, where their names can be read.
    a, b = ("y", "x") if is_level else ("x", "y")
    shared: Spec = {a: along}
    if is_level:
        height = max(60, len(along["scale"]["domain"]) * min(60, 8 + 14 * len(groups)))
        shared["yOffset"] = category("group", scale={"domain": groups}) if by is not None else None
    curves = both.loc[0]
    if panel.points is None:
        curves = curves.assign(y=curves["probability"], label=markup.labels(curves["label"], 30))
        shared |= {b: answer, "color": spec.colours("label", None, list(curves["label"].unique()))}
        dashes = category("group", by, scale={"domain": groups}) if by is not None else None
        layers = [
            layer(curves[curves["in_set"]], "point", theme.dots(70 if is_level else 30), **shared)
        ]
        if is_level:
            layers.append(layer(curves, "point", {"size": 70}, **shared))
        else:
            layers.append(layer(curves, "line", {"size": 1.2}, strokeDash=dashes, **shared))
    else:
        low, high = answer["scale"]["domain"]
        curves = curves[["x", "group"]].join(curves[["pred", "lower", "upper"]].clip(low, high))
        points = both.loc[1, ["x", "group", "y"]].query("@low <= y <= @high")
        shared["color"] = (
            spec.colours("group", by, groups) if by is not None else {"value": theme.BLUE}
        )
        band = {b: on_field(answer, "lower"), f"{b}2": {"field": "upper"}}
        bar, mark = ("rule", "point") if is_level else ("area", "line")
        style = {"size": 12, "opacity": 0.25} if is_level else {"opacity": 0.18}
        centre = theme.dots(70, shape="diamond", stroke="white") if is_level else {"size": 2}
        layers = [
            layer(curves, bar, style, **band, **shared),
            layer(points, "point", theme.dots(10, opacity=0.45), **{b: answer}, **shared),
            layer(curves, mark, centre, **{b: on_field(answer, "pred")}, **shared),
        ]
    title = markup.label(panel.name) if is_level or notes else None
    return spec.layered(layers, title, notes, width, height)


def _along(values: pd.Series, panel: Panel, n_curve: int) -> tuple[list[str] | np.ndarray, Spec]:
    """The values as an axis takes them, and that axis. The first `n_curve` are the grid's."""
    if panel.kind == "categorical":
        labels = markup.labels(values, 36)
        return labels, category("x", scale={"domain": list(dict.fromkeys(labels[:n_curve]))})
    plain = numbers_or_times(values)
    places, title = numbers(values if plain is None else plain), markup.label(panel.name)
    if panel.kind == "date":
        return places * DAY, spec.time_axis("x", title, spec.span(places * DAY, margin=0.02))
    return places, spec.numeric_axis("x", title, spec.span(places, margin=0.02), tickCount=5)
