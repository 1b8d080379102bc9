"""The tables that check a result or a fit: summary, coverage, scores, stability and checks."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pdconformal.core.binomial import chance_range
from pdconformal.display import markup, spec, theme
from pdconformal.display.arrangement import MOST_GROUPS, MOST_RECORDS
from pdconformal.display.spec import Spec, category, layer
from pdconformal.display.table import CaptionedFrame
from pdconformal.display.theme import DASHED, RING, dots

OWN_ROWS = (
    "Training rows are among these, so the overall share says nothing of new data and is not a "
    "validation. Differences between groups are informative."
)
CLUSTERS = "The limits allow for the rows of a cluster being covered or missed together."


def _texts(frame: pd.DataFrame, *names: str) -> dict[str, list[str]]:
    return {f"{name}_text": markup.cells(frame[name]) for name in names}


def _group_names(table: pd.DataFrame, by: list[Hashable]) -> list[str]:
    parts = [markup.labels(table[name]) for name in by]
    return [", ".join(key) for key in zip(*parts, strict=True)]


def _largest(sizes: np.ndarray, most: int) -> tuple[np.ndarray, list[str]]:
    """The positions of the largest groups, in their own order, and a note if there are more."""
    note = f"Only the {most} largest of {len(sizes):,} groups are drawn."
    return np.sort(np.argsort(-sizes, kind="stable")[:most]), [note] if len(sizes) > most else []


class SummaryTable(CaptionedFrame):
    """What was done and what is proven, as `IntervalFrame.summary` returns it."""

    def _parts(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        """The words that all rows share, the numbers, and the notes."""
        table = pd.DataFrame(self)
        shared = [k for k in ("method", "model", "formula") if k in self and self[k].nunique() == 1]
        words = [f"{name}: {table[name].iloc[0]}" for name in shared]
        # Rounding to the nearest could show more than is proven.
        table = table.assign(guarantee=np.floor((table["guarantee"] * 10_000).round(6)) / 10_000)
        notes = [str(note) for note in self.get("note", [])]
        return words, table.drop(columns=[*shared, "note"], errors="ignore"), notes

    def _body(self) -> str:
        words, table, notes = self._parts()
        head = markup.paragraph(" &nbsp;·&nbsp; ".join(map(markup.escape, words)))
        return head + markup.table(table) + "".join(map(markup.note, notes))

    def __repr__(self) -> str:
        if not self._intact:
            return super().__repr__()
        words, table, notes = self._parts()
        return "\n".join([*words, table.to_string(), markup.wrapped(notes)])


class CoverageTable(CaptionedFrame):
    """Coverage by group, as `IntervalFrame.coverage` returns it. `.plot()` charts it.

    Its facts are `by` (the columns that name the groups), `own` (whether training rows are among
    those counted) and `n_calibration` (the rows that set the bounds, or None if unknown).
    """

    def _caption(self) -> list[str]:
        notes = [OWN_ROWS] if self._facts["own"] else []
        if "n_effective" in self.columns:
            notes.append(CLUSTERS)
        return [self._title(), *notes]

    def _title(self) -> str:
        by = self._facts["by"]
        return f"Coverage by {markup.series(by)}" if by else "Coverage"

    def _chart(self) -> Spec:
        table, by = pd.DataFrame(self), self._facts["by"]
        n_calibration = self._facts.get("n_calibration")
        sources = "these rows"
        if n_calibration is not None:
            sources += " and the training rows"
        notes = [
            "The dashed line is the target. Intervals that meet it put every dot on its bar 95% "
            f"of the time, allowing for chance in {sources}."
        ]
        notes += self._caption()[1:]
        shown, left_out = _largest(table["n"].to_numpy(), 100)
        table, notes = table.iloc[shown], notes + left_out
        names = _group_names(table, by) if by else ["all rows"] * len(table)
        data = table[["coverage"]].reset_index(drop=True)
        data = data.assign(group=names, target=1 - table["alpha"].to_numpy())
        data["level"] = [markup.percent(target) for target in data["target"]]
        means = [name for name in table.columns if str(name).startswith("mean_") and name not in by]
        data = data.assign(**_texts(table, "n", "coverage", *means))
        limits = zip(table["ci_lower"], table["ci_upper"], strict=True)
        data["limits"] = [f"{low:.3f} to {high:.3f}" for low, high in limits]
        tail = 0.025 / len(data)  # Bonferroni, since any one group can draw the eye
        ranges = [
            np.divide(chance_range(n, target, n_calibration, tail), n)
            for n, target in zip(table.get("n_effective", table["n"]), data["target"], strict=True)
        ]
        data["least"], data["most"] = np.transpose(ranges)
        short = data["coverage"] < data["least"]
        if short.any():
            notes.insert(1, "A triangle is below the target by more than chance.")

        levels = list(dict.fromkeys(data["level"]))
        several, order = len(levels) > 1, list(dict.fromkeys(names))
        lowest = data[["coverage", "least", "target"]].min(axis=None) - 0.03
        x = spec.share_axis("coverage", "Share of responses covered", lowest, tickCount=6)
        colour = spec.colours("level", "Target", levels) if several else None
        shared = {
            "y": category("group", scale={"domain": order}),  # the chart's title names them
            "yOffset": category("level", scale={"domain": levels}) if several else None,
            "color": colour,
            "tooltip": spec.tooltip(
                group="Group",
                n_text="Rows",
                coverage_text="Coverage",
                limits="95% limits for this fit",
                **{f"{name}_text": markup.capital(name.replace("_", " ")) for name in means},
            ),
        }
        bar = {"strokeWidth": 10, "color": theme.BLUE, "opacity": 0.22}
        targets = data.drop_duplicates("level")
        layers = [
            layer(targets, "rule", DASHED, x=spec.on_field(x, "target"), color=colour),
            layer(data, "rule", bar, x=spec.on_field(x, "least"), x2={"field": "most"}, **shared),
            layer(data[~short], "point", dots(80), x=x, **shared),
            layer(data[short], "point", dots(150, theme.RED, shape="triangle-left"), x=x, **shared),
        ]
        height = max(50, len(order) * ((20 if len(order) < 15 else 4) + 14 * len(levels)))
        return spec.layered(layers, self._title(), notes, width=480, height=height)


class ScoreTable(CaptionedFrame):
    """Held-out scores and their ranks, as `Fit.scores` returns them. `.plot()` charts them."""

    def _caption(self) -> list[str]:
        return [self._facts["title"], self._facts["note"]]

    def _chart(self) -> Spec:
        table, by = pd.DataFrame(self), self._facts["by"]
        score, rank = table["score"].to_numpy(dtype=float), table["rank"].to_numpy()
        code, names = np.zeros(len(table), int), [""]
        if by:
            code = table.groupby(by, observed=True, sort=True).ngroup().to_numpy()
            first = table[by].iloc[np.unique(code, return_index=True)[1]]
            names = _group_names(first, by)
        sizes = np.bincount(code, minlength=1)
        shown, left_out = _largest(sizes, MOST_GROUPS)
        notes = [self._facts["note"], *left_out]
        drawn, chosen, words = [], [], []
        for group in shown:
            at = np.flatnonzero(code == group)
            at = at[np.argsort(rank[at])]
            drawn.append(at[spec.evenly(len(at), MOST_RECORDS // 4 // len(shown))])
            for symbol, k in self._facts["ranks"](len(at)) if self._intact else ():
                if 1 <= k <= len(at):
                    chosen.append(at[k - 1])
                    words.append(f"{symbol} {k:,} is {markup.number(score[at[k - 1]])}")
                else:
                    where = f" in {names[group]}" if by else ""
                    notes.append(f"There is no rank {k:,}{where}, so that bound is infinite.")
        count = sum(map(len, drawn))
        if count < sizes[shown].sum():
            notes.append(f"Thinned for drawing: {count:,} of {sizes[shown].sum():,} scores.")
        domain = spec.span(score, 0)
        if np.isinf(score).any():
            notes.append("Scores at the edge are infinite.")

        def data(at: np.ndarray) -> pd.DataFrame:
            rows = table.iloc[at]
            return pd.DataFrame(
                {"rank": rank[at], "score": np.clip(score[at], *domain)}
                | {"group": [names[c] for c in code[at]], **_texts(rows, "score", "rank")}
                | {"row": markup.labels(rows.index)}
            )

        points, marked = (
            data(np.concatenate(drawn)),
            data(np.array(chosen, int)).assign(words=words),
        )
        levels = [names[g] for g in shown]
        colour = spec.colours("group", ", ".join(map(str, by)), levels) if by else None
        ranks = [0, float(sizes.max()) * 1.02 + 0.5]
        x = spec.plain_axis("rank", "Rank", ranks, tickMinStep=1, tickCount=7)
        y = spec.numeric_axis("score", self._facts["axis"], domain)
        style = {"filled": True, "color": theme.BLUE, "size": 50 if count < 60 else 14}
        tips = spec.tooltip(row="Row", score_text="Score", rank_text="Rank")
        left = marked["rank"] < sizes.max() * (0.8 if by else 0.25)
        layers = [
            layer(points, "point", style, x=x, y=y, color=colour, tooltip=tips),
            layer(marked, "rule", DASHED, x=x, x2={"value": 0}, y=y, color=colour),
            layer(marked, "point", RING, x=x, y=y, tooltip=tips),
        ]
        for which, align, dx, dy in ((left, "left", 9, 11), (~left, "right", -9, -10)):
            style = {"align": align, "dx": dx, "dy": dy, "color": theme.INK}
            layers.append(layer(marked[which], "text", style, x=x, y=y, text=category("words")))
        return spec.layered(layers, self._facts["title"], notes, height=260)


class StabilityTable(CaptionedFrame):
    """How far held-out fits stray, as `Fit.stability` returns it. `.plot()` charts it."""

    def _caption(self) -> list[str]:
        return [
            "Stability of the fit",
            "All but a share nu of the held-out predictions are within epsilon of the full "
            "fit's. These are estimates: a diagnostic, not a guarantee.",
        ]

    def _chart(self) -> Spec:
        table = pd.DataFrame(self).sort_values("nu", ascending=False)
        data = table[["epsilon"]].assign(step=np.arange(len(table)) + 1)
        data = data.assign(**_texts(table, "nu", "epsilon", "relative"))
        names = [markup.percent(nu) if nu else "none" for nu in table["nu"]]
        title = "nu: the share of held-out predictions that stray further"
        x = spec.plain_axis("step", title, [0.6, len(names) + 0.4], **spec.named_ticks(names))
        title = f"epsilon, in units of {self._facts['scale']}"
        y = spec.numeric_axis("epsilon", title, [0, spec.span(table["epsilon"], 0)[1]])
        tips = spec.tooltip(nu_text="nu", epsilon_text="epsilon", relative_text="In SDs")
        layers = [
            layer(data, "line", {"color": theme.BLUE}, x=x, y=y),
            layer(data, "point", dots(60), x=x, y=y, tooltip=tips),
        ]
        title, note = self._caption()
        return spec.layered(layers, title, [note], width=480, height=230)


# The table of a result's checks.


class CheckTable(CaptionedFrame):
    """A result's checks, as `IntervalFrame.checks` returns them.

    Its facts are `alarms` (the checks that withdraw the guarantee) and `levels`.
    """

    @property
    def _intact(self) -> bool:
        return list(self.columns) == ["check", "passed", "p_value", "message"] and super()._intact

    def _caption(self) -> list[str]:
        level, advice = map(markup.percent, self._facts["levels"])
        return [
            "Checks",
            f"Exchangeability is tested at the {level} level, and evenness and range at {advice}. "
            "Passing proves nothing.",
        ]

    def _lines(self) -> list[tuple[str, str, bool]]:
        """For each check: its verdict, its message, and whether it passed."""
        lines = []
        for check, passed, p_value, message in self.itertuples(index=False):
            failure = "no guarantee" if check in self._facts["alarms"] else "advice"
            p = "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
            verdict = (
                "not run" if math.isnan(p_value) else f"{'passed' if passed else failure} ({p})"
            )
            lines.append((f"{check}: {verdict}.", message, passed))
        return lines

    def _body(self) -> str:
        return "".join(
            markup.callout(f"<b>{markup.escape(verdict)}</b> {markup.escape(message)}", passed)
            for verdict, message, passed in self._lines()
        )

    def __repr__(self) -> str:
        if not self._intact:
            return super().__repr__()
        lines = (f"{verdict} {message}" for verdict, message, _ in self._lines())
        wrapped = [textwrap.fill(line, 100, subsequent_indent="    ") for line in lines]
        return "\n".join([*wrapped, markup.wrapped(self._caption()[1:])])
