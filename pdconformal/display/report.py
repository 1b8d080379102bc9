"""The display of a result or a fit: what was done, what is proven, and a table."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.display import markup, rendering
from pdconformal.display.spec import Spec
from pdconformal.errors import counted

EDITED = (
    "This result was edited after it was made, so it is shown as a plain table, with no guarantee. "
    "Its .predict() gives a new one."
)
MOST_ROWS, MOST_COLUMNS, MOST_COEFFICIENTS = 10, 10, 15


@dataclass(frozen=True)
class Claim:
    """What is aimed for at one alpha, and what is proven."""

    target: float
    words: str
    proven: bool
    is_below_target: bool = False

    @property
    def lead(self) -> str:
        if self.proven and self.is_below_target:
            aim = f"Aims at {markup.percent(self.target)}, and usually covers about that."
            return f"{aim} Proven for the worst case:"
        return f"Target {markup.percent(self.target)}."


@dataclass(frozen=True)
class Action:
    """Something that the user should see to."""

    words: str
    call: str = ""  # that does so
    columns: Collection[Hashable] = ()  # that it names


@dataclass(frozen=True)
class Report:
    """The words about a fit or a result."""

    title: str
    formula: str
    how: str
    claims: list[Claim]
    notes: list[str]
    actions: Sequence[Action] = ()

    def head(self) -> str:
        heading = markup.heading(self.title, self.formula)
        return heading + markup.sentence(self.how) + self.proof() + self.to_do()

    def to_do(self) -> str:
        parts = []
        for action in self.actions:
            call = f" <div>{markup.code(action.call)}</div>" if action.call else ""
            parts.append(markup.callout(markup.escape(action.words) + call, good=False))
        return "".join(parts)

    def proof(self) -> str:
        return "".join(
            markup.callout(f"<b>{claim.lead}</b> {markup.escape(claim.words)}", claim.proven)
            for claim in self.claims
        )

    def text(self) -> str:
        claims = (f"{claim.lead} {claim.words}" for claim in self.claims)
        title = f"{self.title}: {self.formula}"
        lines = [markup.wrapped([title, self.how, *claims])]
        for action in self.actions:
            lines += [markup.wrapped([action.words]), textwrap.indent(action.call, "    ")]
        return "\n".join(filter(None, [*lines, markup.wrapped(self.notes)]))


@dataclass(frozen=True, eq=False)
class ResultView:
    """A result's words, with a corner of its table."""

    frame: pd.DataFrame
    report: Report
    always_shown: Collection[Hashable]
    predictors: Collection[Hashable]
    cells: Callable[[pd.DataFrame], dict[Hashable, list[str]]]  # some columns, as text

    def html(self, draw: Callable[[], tuple[Spec | None, list[str]]]) -> str:
        """The display. `draw` gives its chart, if there is anything to draw, and notes on it."""
        report = self.report
        try:
            chart, chart_notes = draw()
        except Exception as error:  # the words and the table matter more
            chart, chart_notes = None, [rendering.failure_note(error)]
        picture = markup.image(chart, f"A chart of {report.title}") if chart else ""
        rows, gaps = markup.end_rows(len(self.frame), MOST_ROWS, 3, 2)
        corner, size = self._corner(rows)
        table = markup.table(corner, gaps=gaps)
        notes = markup.notes([" ".join([size, *chart_notes]), *report.notes])
        return markup.block(report.head(), picture, table, notes)

    def text(self) -> str:
        n, most = len(self.frame), pd.get_option("display.max_rows")
        rows, limit = np.arange(n), None
        if most and n > most:  # as pandas cuts it, with one row more for pandas to put dots in
            limit = min(most, pd.get_option("display.min_rows") or most)
            rows = np.r_[: limit // 2 + 1, n - (limit + 1) // 2 : n]
        corner, size = self._corner(rows)
        return (
            f"{self.report.text()}\n\n{corner.to_string(line_width=120, max_rows=limit)}\n\n{size}"
        )

    def _corner(self, rows: np.ndarray) -> tuple[pd.DataFrame, str]:
        """Some rows and columns, and the size of the whole."""
        names = list(self.frame.columns)
        first = {*self.always_shown, *(k for action in self.report.actions for k in action.columns)}
        rank = [0 if k in first else 1 if k in self.predictors else 2 for k in names]
        columns = np.argsort(rank, kind="stable")[:MOST_COLUMNS]
        if pd.get_option("display.max_columns") is None:  # the user asked for all
            columns = np.arange(len(names))
        elif len(names) > MOST_COLUMNS:
            columns = columns[np.take(rank, columns) < 2]
        size = f"{counted(len(self.frame), 'row')} × {len(names):,} columns"
        if len(columns) < len(names):
            size += f" ({len(names) - len(columns):,} not shown)"
        corner = pd.DataFrame(self.frame).iloc[rows].iloc[:, np.sort(columns)].copy()
        for name, texts in self.cells(corner).items():
            corner[name] = texts
        return corner, f"{size}."


def fit_html(report: Report, coefficients: pd.DataFrame | None) -> str:
    """The words about a fit and, if it is linear, its coefficients."""
    parts = [report.head(), markup.notes(report.notes)]
    if coefficients is not None:
        table, more = _first_coefficients(coefficients)
        parts += [markup.table(table), markup.note(more)]
    return markup.block(*parts)


def fit_text(report: Report, coefficients: pd.DataFrame | None) -> str:
    if coefficients is None:
        return report.text()
    table, more = _first_coefficients(coefficients)
    text = table.rename_axis([None] * table.index.nlevels).to_string()
    return f"{report.text()}\n\n{text}\n\n{more}".rstrip("\n")


def _first_coefficients(coefficients: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """As text, and a note on any others. Each has its own digits, since their units differ."""
    hidden = len(coefficients) - MOST_COEFFICIENTS
    more = f".coefficients() has {hidden:,} more." if hidden > 0 else ""
    return coefficients.head(MOST_COEFFICIENTS).map(markup.number), more
