"""`Explanation`: one row's interval as steps, a picture and a table to check by hand."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.display.pictures import picture
from pdconformal.display.steps import (
    ExplainedRow,
    curve_steps,
    last_steps,
    number,
    origin,
    ranked_steps,
)
from pdconformal.errors import ConformalError
from pdconformal.sets.trace import BoundTrace, PValueTrace, RankTrace, Trace

#: A longer table is cut down to the rows around those that set the bounds.
MOST_ROWS = 25
KEY = "Each line is one fit: 'fitted' is its value at the row left out, 'prediction' at this row."


class Explanation(NotebookDisplay):
    """How one row's interval came about, as `IntervalFrame.explain` returns it.

    Attributes
    ----------
    lower, upper : float
        The bounds that the steps lead to, in the response's units.
    steps : list of str
    table : DataFrame
        Every score or candidate, on the scale of the formula's left-hand side.

    Examples
    --------
    >>> import pdconformal as pc
    >>> ten = pc.datasets.load("engel").head(10)
    >>> r = ten.conformal.jackknife_plus("foodexp ~ income", alpha=0.2, new_data={"income": 800})
    >>> how = r.explain(0)
    >>> bool(sorted(how.table["upper"])[9 - 1] == how.upper)
    True
    """

    def __init__(self, row: ExplainedRow, trace: Trace | None, lower: float, upper: float) -> None:
        self._row, self._trace, self.lower, self.upper = row, trace, lower, upper
        self._has_set = trace is not None
        cause = row.no_interval or "A predictor is missing"
        self.steps = [f"{cause}, so this row has no prediction and no interval."]
        self.table = pd.DataFrame()
        if isinstance(trace, RankTrace):
            self.steps, self.table = ranked_steps(row, trace), _ranked_table(row, trace, trace.ends)
        elif isinstance(trace, PValueTrace):
            self.steps, self.table = curve_steps(row, trace), trace.table
        if trace is not None:
            self.steps += last_steps(row, lower, upper)

    def plot(self) -> Any:
        """The picture, as an Altair chart.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.full("foodexp ~ income")
        >>> r.explain(0).plot().properties(height=120).height
        120
        """
        from pdconformal.display.chart import from_spec

        if self._trace is None:
            raise ConformalError(f"There is nothing to draw. {self.steps[0]}")
        return from_spec(picture(self._row, self._trace))

    def _title(self) -> str:
        row = self._row
        ends = [number(self.lower), number(self.upper)]
        if self.upper - self.lower < 1e-4 * abs(self.upper):  # six digits would hide the width
            _, *cells = markup.interval_cells([np.nan], [self.lower], [self.upper])
            ends = [text for (text,) in cells]
        found = " to ".join(ends)
        if np.isnan(self.lower):
            found = "no interval" if self._trace is None else "an empty set"
        return f"Row {row.label} at {markup.percent(1 - row.alpha)}: {found}"

    def _setting(self) -> str:
        row = self._row
        values = [f"{name} = {value}" for name, value in row.values.items()]
        where = ", ".join(values[:8] + [markup.GAP] * (len(values) > 8))
        text = markup.capital(row.how) + f", at {where}" * bool(where) + "."
        return f"{text} This is a training row, so {row.own}." if row.own else text

    def _verdict(self) -> list[str]:
        row = self._row
        if np.isnan(row.observed):
            return []
        verdict = "covered" if self.lower <= row.observed <= self.upper else "missed"
        return [f"The observed {row.name}, {number(row.observed)}, is {verdict}."]

    def _closing(self) -> list[str]:
        row, lines = self._row, []
        if self._has_set:
            lines += self._verdict()
        if self._has_set and row.claim:
            lines.append(row.claim.words)
            lines += ["That is not a promise about any one row."] * row.claim.proven
        return lines + row.notes

    def _working(self) -> list[str]:
        """The picture and the tables, as HTML."""
        row, trace = self._row, self._trace
        assert trace is not None
        tables = (
            _ranked_html(row, trace) if isinstance(trace, RankTrace) else _curve_html(row, trace)
        )
        beside = '<div style="display:inline-block;vertical-align:top;margin-right:24px">'
        parts = [markup.image(picture(row, trace), self._title())]
        parts += [f"{beside}{table}</div>" for table in tables]
        if {"fitted", "prediction"} <= set(self.table) and len(tables) == 1:
            parts.append(markup.note(KEY))
        return parts

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{markup.escape(step)}</li>" for step in self.steps)
        return markup.block(
            markup.heading(self._title(), self._row.formula),
            markup.sentence(self._setting()),
            f'<ol style="margin:4px 0;max-width:730px;line-height:1.45">{items}</ol>',
            *(self._working() if self._has_set else ()),
            markup.note(" ".join(self._closing())),
        )

    def __repr__(self) -> str:
        lines = [markup.wrapped([self._title(), self._setting()])]
        for k, step in enumerate(self.steps, 1):
            lines.append(textwrap.fill(f"{k}. {step}", 100, subsequent_indent="   "))
        if 0 < len(self.table) <= MOST_ROWS:
            lines.append(self.table.to_string())
        return "\n".join([*lines, markup.wrapped([" ".join(self._closing())])]).rstrip()


def _ranked_table(row: ExplainedRow, trace: RankTrace, ends: list[BoundTrace]) -> pd.DataFrame:
    """The rows in the order in which they calibrate, with the columns that these ends need."""
    columns = {"y": trace.y} | ({} if trace.fitted is None else {"fitted": trace.fitted})
    if trace.weights is not None:
        columns["weight"] = trace.weights
    for end in ends:
        own = f"{end.name} " * (len(ends) > 1 and not trace.symmetric)
        columns[f"{own}score"] = end.scores
        if trace.ranks_scores:
            columns[f"{own}rank"] = np.argsort(end.order) + 1
    if trace.ranks_scores:
        return pd.DataFrame(columns, index=trace.labels)
    for end in ends:
        columns[origin(row, end)] = end.start
        if end.spread is not None:
            columns["spread"] = end.spread
    for end in ends:
        rank = np.argsort(end.order) + 1
        columns[end.name] = end.sign * end.values
        columns[f"{end.name} rank"] = rank if end.sign > 0 else len(rank) + 1 - rank
    return pd.DataFrame(columns, index=trace.labels)


def _ranked_html(row: ExplainedRow, trace: RankTrace) -> list[str]:
    if not (n := len(trace.labels)):
        return []
    groups = [[end] for end in trace.ends]
    if trace.ranks_scores and trace.symmetric:
        groups = groups[-1:]
    elif not trace.ranks_scores and n <= MOST_ROWS and trace.weights is None:
        groups = [trace.ends]
    tables = []
    for ends in groups:
        end = ends[-1]
        table = _ranked_table(row, trace, ends).iloc[end.order]
        if trace.weights is not None:
            table["total weight"] = np.cumsum(trace.weights[end.order])
        if len(groups) > 1 and n > MOST_ROWS:
            table = table.drop(columns=["y", "fitted"], errors="ignore")
        marked = []
        for one in (one for one in ends if one.chosen is not None):
            place = int(np.flatnonzero(end.order == one.chosen)[0])
            names = ("score", "rank") if trace.ranks_scores else (one.name, f"{one.name} rank")
            marked += [(place, table.columns.get_loc(name)) for name in names]
        caption = markup.note(f"The {end.name} end") * (len(groups) > 1)
        tables.append(caption + _around(table, marked, [min(end.k, n) - 1]))
    return tables


def _curve_html(row: ExplainedRow, trace: PValueTrace) -> list[str]:
    tried = trace.tried.rename(columns={"y": "trial y", "p": "p-value"})
    if trace.n and not (trace.weighted or trace.doubled):
        tried.insert(
            1, "scores as large", (trace.tried["p"] * (trace.n + 1) - 1).round().astype(int)
        )
    tried["kept"] = np.where(trace.tried["p"] > row.alpha + 1e-12, "yes", "no")
    tables = [markup.table(tried, index=False)]
    if len(table := trace.table):
        if trace.kind != "grid":
            table = table.iloc[np.argsort(table["upper"].to_numpy(), kind="stable")]
        marked = []
        for name, bounds in (("lower", trace.lower), ("upper", trace.upper)):
            for bound in bounds[np.isfinite(bounds)][:6]:
                distance = np.fmin(np.abs(table[name].to_numpy() - bound), np.inf)
                marked.append((int(distance.argmin()), table.columns.get_loc(name)))
        tables.insert(0, _around(table, marked, [place for place, _ in marked] or [0]))
    return tables


def _around(table: pd.DataFrame, marked: list[tuple[int, int]], centres: Iterable[int]) -> str:
    n = len(table)
    rows = np.arange(n)
    if n > MOST_ROWS:
        near = [place + step for place in centres for step in (-1, 0, 1)]
        rows = np.unique(np.clip([0, *near, n - 1], 0, n - 1))
    cells = [(int(np.searchsorted(rows, i)), j) for i, j in marked]
    gaps = (np.flatnonzero(np.diff(rows) > 1) + 1).tolist()
    return markup.table(table.iloc[rows], marked=cells, gaps=gaps, digits=5)
