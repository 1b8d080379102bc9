"""`IntervalExplanation`, and the tables from which one row's interval can be checked by hand."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.explanations.base import MOST_ROWS, ExplainedRow, Explanation
from pdconformal.display.explanations.steps import (
    curve_steps,
    last_steps,
    number,
    picture,
    ranked_steps,
    starting_point,
)
from pdconformal.display.spec import Spec
from pdconformal.sets.trace import BoundTrace, PValueTrace, RankTrace, Trace

KEY = "Each line is one fit: 'fitted' is its value at the row left out, 'prediction' at this row."


class IntervalExplanation(Explanation):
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
        self.lower, self.upper = lower, upper
        if trace is None:
            super().__init__(row, "no interval")
            self.steps = [f"{row.no_interval}, so this row has no prediction and no interval."]
            self.table = pd.DataFrame()
            return
        result = "an empty set" if np.isnan(lower) else f"{number(lower)} to {number(upper)}"
        if upper - lower < 1e-4 * abs(upper):  # six digits would hide the width
            [result] = markup.interval_texts([np.nan], [lower], [upper], "")
        super().__init__(row, result)
        self._trace: Trace = trace
        if isinstance(trace, RankTrace):
            steps, self.table = ranked_steps(row, trace), _ranked_table(row, trace, trace.ends)
        else:
            steps, self.table = curve_steps(row, trace), trace.table
        self.steps = steps + last_steps(row, lower, upper)
        if not np.isnan(row.observed):
            self._observed = number(row.observed), lower <= row.observed <= upper

    def _picture(self) -> Spec:
        return picture(self._row, self._trace)

    def _tables(self) -> str:
        row, trace = self._row, self._trace
        tables = (
            _ranked_html(row, trace) if isinstance(trace, RankTrace) else _curve_html(row, trace)
        )
        beside = '<div style="display:inline-block;vertical-align:top;margin-right:24px">'
        needs_key = {"fitted", "prediction"} <= set(self.table) and len(tables) == 1
        key = markup.note(KEY) if needs_key else ""
        return "".join(f"{beside}{table}</div>" for table in tables) + key


def _ranked_table(row: ExplainedRow, trace: RankTrace, ends: list[BoundTrace]) -> pd.DataFrame:
    """The rows in the order in which they calibrate, with the columns that these ends need."""
    columns = {"y": trace.y} | ({} if trace.fitted is None else {"fitted": trace.fitted})
    if trace.weights is not None:
        columns["weight"] = trace.weights
    for end in ends:
        own = f"{end.name} " if len(ends) > 1 and not trace.symmetric else ""
        columns[f"{own}score"] = end.scores
        if trace.ranks_scores:
            columns[f"{own}rank"] = np.argsort(end.order) + 1
    if not trace.ranks_scores:
        for end in ends:
            columns[starting_point(row, end)] = end.start
            if end.spread is not None:
                columns["spread"] = end.spread
        for end in ends:
            columns[end.name] = end.sign * end.values
            columns[f"{end.name} rank"] = np.argsort(end.order[:: end.sign]) + 1
    return pd.DataFrame(columns, index=trace.labels)


def _ranked_html(row: ExplainedRow, trace: RankTrace) -> list[str]:
    n = len(trace.labels)
    if not n:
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
        caption = markup.note(f"The {end.name} end") if len(groups) > 1 else ""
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
    table = trace.table
    if len(table):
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
    """The table as HTML. A long one is cut down to its ends and the rows around `centres`."""
    n = len(table)
    rows = np.arange(n)
    if n > MOST_ROWS:
        near = [place + step for place in centres for step in (-1, 0, 1)]
        rows = np.unique(np.clip([0, *near, n - 1], 0, n - 1))
    cells = [(int(np.searchsorted(rows, i)), j) for i, j in marked]
    gaps = (np.flatnonzero(np.diff(rows) > 1) + 1).tolist()
    return markup.table(table.iloc[rows], marked=cells, gaps=gaps, digits=5)
