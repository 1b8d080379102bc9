"""The tables that check a result or a fit: summary, coverage, scores, stability and checks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.binomial import chance_range
from pdconformal.display import markup
from pdconformal.display.arrangement import MOST_GROUPS
from pdconformal.display.grouping import combined_groups
from pdconformal.display.plot import TO_THE_LEFT, Plot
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
)
from pdconformal.display.table import CaptionedFrame
from pdconformal.display.theme import BLUE, DASHED, RED, RING, dots

OWN_ROWS = (
    "Training rows are among these, so the overall share says nothing of new data and is not a "
    "validation. Differences between groups are informative."
)
MOST_SCORES = 1250  # that are drawn
CLUSTERS = "The limits allow for the rows of a cluster being covered or missed together."


def _largest(sizes: Any, most: int) -> tuple[np.ndarray, list[str]]:
    """The positions of the largest groups, in their own order, and a note if there are more."""
    note = f"Only the {most} largest of {len(sizes):,} groups are drawn."
    largest = np.argsort(-np.array(sizes), kind="stable")[:most]
    return np.sort(largest), [note] if len(sizes) > most else []


class SummaryTable(CaptionedFrame):
    """What was done and what is proven, as `IntervalFrame.summary` returns it."""

    def _parts(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        """The words that all rows share, the numbers, and the notes."""
        table = self.copy()
        shared = [k for k in ("method", "model", "formula") if k in self and self[k].nunique() == 1]
        words = [f"{name}: {table.pop(name).iloc[0]}" for name in shared]
        notes = [str(note) for note in table.pop("note")] if "note" in table else []
        # Rounding to the nearest could show more than is proven.
        table["guarantee"] = np.floor((table["guarantee"] * 10_000).round(6)) / 10_000
        return words, table, notes

    def _html(self) -> list[str]:
        words, table, notes = self._parts()
        return [markup.sentence(" · ".join(words)), markup.table(table), markup.note(*notes)]

    def _text(self) -> str:
        words, table, notes = self._parts()
        return "\n".join([*words, table.to_string(), markup.wrapped(notes)])


class CoverageTable(CaptionedFrame):
    """Coverage by group, as `IntervalFrame.coverage` returns it. `.plot()` charts it.

    Its facts are `by` (the columns that name the groups), `own` (whether training rows are among
    those counted) and `n_calibration` (the rows that set the bounds, or None if unknown).
    """

    def _caption(self) -> list[str]:
        by = self._facts["by"]
        lines = [f"Coverage by {markup.series(by)}" if by else "Coverage"]
        if self._facts["own"]:
            lines.append(OWN_ROWS)
        if "n_effective" in self:
            lines.append(CLUSTERS)
        return lines

    def _chart(self) -> Spec:
        by, n_calibration = self._facts["by"], self._facts["n_calibration"]
        shown, left_out = _largest(self["n"], 100)
        table = self.iloc[shown]
        data = table.drop(columns=by).assign(target=1 - table["alpha"])
        data["group"] = list(combined_groups(table, by)) if by else "all rows"
        data["level"] = data["target"].map(markup.percent)
        tail = 0.025 / len(data)  # Bonferroni, since any one group can draw the eye
        ranges = [
            np.divide(chance_range(n, target, n_calibration, tail), n)
            for n, target in zip(data.get("n_effective", data["n"]), data["target"], strict=True)
        ]
        data["least"], data["most"] = np.transpose(ranges)
        short = data["coverage"] < data["least"]

        levels, groups = list(data["level"].unique()), data["group"].nunique()
        lowest = data[["coverage", "least", "target"]].min(axis=None) - 0.03
        several = len(levels) > 1
        plot = Plot(
            x=share_axis("coverage", "Share of responses covered", lowest, tickCount=6),
            y=in_order("group", data["group"]),  # the chart's title names them
            yOffset=in_order("level", levels) if several else None,
            color=colours("level", "Target", levels) if several else None,
        )
        tips = {name: name for name in ["group", *table.columns.drop(by)]}
        plot.add(data.drop_duplicates("level"), "rule", DASHED, x="target", y=None, yOffset=None)
        bar = {"size": 10, "color": BLUE, "opacity": 0.22}
        plot.add(data, "rule", bar, tips, x="least", x2="most")
        plot.add(data[~short], "point", dots(80), tips)
        plot.add(data[short], "point", dots(150, RED, shape="triangle-left"), tips)

        title, *notes = self._caption()
        sources = "these rows" if n_calibration is None else "these rows and the training rows"
        key = (
            "The dashed line is the target. Intervals that meet it put every dot on its bar 95% "
            f"of the time, allowing for chance in {sources}."
        )
        if short.any():
            key += " A triangle is below the target by more than chance."
        height = max(50, groups * ((20 if groups < 15 else 4) + 14 * len(levels)))
        return layered(plot.layers, title, [key, *notes, *left_out], 480, height)


class ScoreTable(CaptionedFrame):
    """Held-out scores and their ranks, as `Fit.scores` returns them. `.plot()` charts them."""

    def _chart(self) -> Spec:
        by, ordered = self._facts["by"], self.sort_values("rank")
        title, *notes = self._caption()
        parts = list(ordered["score"].groupby(combined_groups(ordered, by), observed=True))
        shown, left_out = _largest([len(scores) for _, scores in parts], MOST_GROUPS)
        groups = dict(parts[k] for k in shown)
        ranks: Any = self._facts["ranks"] if self._intact else lambda _: []
        return score_chart(groups, ranks, title, self._facts["axis"], notes + left_out, by)


def score_chart(
    groups: dict[str, pd.Series],
    ranks: Callable[[int], list[tuple[str, int]]],
    title: str,
    axis: str,
    notes: list[str],
    by: Sequence[Hashable] = (),
) -> Spec:
    """Each group's sorted scores. `ranks` names those of n ranks that set a bound."""
    parts = []
    for name, scores in groups.items():
        n, words = len(scores), {}
        for lead, k in ranks(n):
            if 1 <= k <= n:
                words[k] = f"{lead} {k:,} is {markup.number(scores.iloc[k - 1])}"
            else:
                where = f" in {name}" if by else ""
                notes.append(f"There is no rank {k:,}{where}, so that bound is infinite.")
        rank = pd.Index(sorted({*words, *evenly(n, MOST_SCORES // len(groups)) + 1}), int)
        part = scores.iloc[rank - 1].to_frame("exact")
        part["row"] = markup.labels(part.index)
        parts.append(part.assign(group=name, rank=rank, words=rank.map(words)))
    points = pd.concat(parts, ignore_index=True)
    total, last = sum(map(len, groups.values())), max(map(len, groups.values()))
    if len(points) < total:
        notes.append(f"Thinned for drawing: {len(points):,} of {total:,} scores.")
    is_chosen = points["words"].notna()
    domain = span_without_outliers(points["exact"], [0, *points["exact"][is_chosen]], 8, 0.05)
    points["score"] = points["exact"].clip(*domain)
    if not points["exact"].between(*domain).all():
        notes.append("Scores at the edge lie beyond it.")
    plot = Plot(
        x=plain_axis("rank", "Rank", [0, 1.02 * last + 0.5], tickMinStep=1, tickCount=7),
        y=numeric_axis("score", axis, domain),
        color=colours("group", ", ".join(map(str, by)), [*groups]) if by else None,
    )
    tips, chosen = {"row": "Row", "exact": "Score", "rank": "Rank"}, points[is_chosen]
    plot.add(points, "point", dots(45 if len(points) < 60 else 14), tips)
    plot.add(chosen, "rule", DASHED, x2={"value": 0})
    plot.add(chosen, "point", RING, color=None)
    is_left = chosen["rank"] < last * (0.8 if by else 0.25)
    plot.add_words(chosen[is_left], {"dy": 11}, color=None)
    plot.add_words(chosen[~is_left], TO_THE_LEFT | {"dy": -10}, color=None)
    return layered(plot.layers, title, notes, height=240)


class StabilityTable(CaptionedFrame):
    """How far held-out fits stray, as `Fit.stability` returns it. `.plot()` charts it."""

    def _caption(self) -> list[str]:
        return [
            "Stability of the fit",
            "All but a share nu of the held-out predictions are within epsilon of the full "
            "fit's. These are estimates: a diagnostic, not a guarantee.",
        ]

    def _chart(self) -> Spec:
        data = self.sort_values("nu", ascending=False)
        data["nu"] = data["nu"].map(markup.percent)
        x_title = "nu: the share of held-out predictions that stray further"
        y_title = f"epsilon, in units of {self._facts['scale']}"
        plot = Plot(
            x=in_order("nu", data["nu"], x_title, axis={"labelAngle": 0}),
            y=numeric_axis("epsilon", y_title, span(data["epsilon"], 0)),
        )
        plot.add(data, "line", {"color": BLUE})
        plot.add(data, "point", dots(60), {"nu": "nu", "epsilon": "epsilon", "relative": "In SDs"})
        title, *notes = self._caption()
        return layered(plot.layers, title, notes, 480, 230)


class CheckTable(CaptionedFrame):
    """A result's checks, as `IntervalFrame.checks` returns them.

    Its facts are a `note`, and `lines` with each check's verdict and message, and its outcome.
    """

    def _html(self) -> list[str]:
        lines = [markup.callout(*line) for line in self._facts["lines"]]
        return [markup.heading("Checks"), *lines, markup.note(self._facts["note"])]

    def _text(self) -> str:
        lines = [f"{verdict} {message}" for verdict, message, _ in self._facts["lines"]]
        return markup.wrapped([*lines, self._facts["note"]], indent="    ")
