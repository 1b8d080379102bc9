"""A result's own display: what was done, what is proven, a chart and the table."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.intervals import Drawing
from pdconformal.display.marks import Roles
from pdconformal.errors import counted
from pdconformal.formula import numbers

EDITED = (
    "This result was edited after it was made, so it is shown as a plain table, with no guarantee. "
    "Its .predict() gives a new one."
)
ADDED = ("alpha", "pred", "lower", "upper", "width", "covered")
MOST_ROWS, MOST_COLUMNS = 10, 10


@dataclass(frozen=True)
class Claim:
    """What is aimed for at one alpha, and what is proven."""

    target: float
    words: str
    proven: bool

    @property
    def lead(self) -> str:
        return f"Target {markup.percent(self.target)}."


@dataclass(frozen=True)
class Report:
    """The words about a fit or a result."""

    title: str
    formula: str
    how: str
    claims: list[Claim]
    notes: list[str]

    def head(self) -> str:
        return markup.heading(self.title, self.formula) + markup.sentence(self.how) + self.proof()

    def proof(self) -> str:
        return "".join(
            markup.callout(f"<b>{claim.lead}</b> {markup.escape(claim.words)}", claim.proven)
            for claim in self.claims
        )

    def html(self) -> str:
        return markup.block(self.head(), markup.note(" ".join(self.notes)))

    def text(self) -> str:
        claims = (f"{claim.lead} {claim.words}" for claim in self.claims)
        title = f"{self.title}: {self.formula}"
        return markup.wrapped([title, self.how, *claims, " ".join(self.notes)])


def result_html(frame: pd.DataFrame, roles: Roles, report: Report) -> str:
    drawing = Drawing(frame, roles, most=1000)
    picture = ""
    if drawing.n:
        picture = markup.image(drawing.chart(width=520, height=190), f"A chart of {report.title}")
    n = len(frame)
    whole = n <= MOST_ROWS or pd.get_option("display.max_rows") is None
    rows = np.arange(n) if whole else np.r_[:3, n - 2 : n]
    columns, size = _columns(frame, roles)
    table = markup.table(_corner(frame, roles, rows, columns), gaps=[] if whole else [3])
    notes = " ".join([size, *report.notes, *drawing.notes])
    return markup.block(report.head(), picture, table, markup.note(notes))


def result_text(frame: pd.DataFrame, roles: Roles, report: Report) -> str:
    columns, size = _columns(frame, roles)
    n, most = len(frame), pd.get_option("display.max_rows")
    rows, limit = np.arange(n), None
    if most and n > most:  # as pandas cuts it, with one row more for pandas to put dots in place of
        limit = min(most, pd.get_option("display.min_rows") or most)
        rows = np.r_[: limit // 2 + 1, n - (limit + 1) // 2 : n]
    table = _corner(frame, roles, rows, columns).to_string(line_width=120, max_rows=limit)
    return f"{report.text()}\n\n{table}\n\n{size}"


def _corner(
    frame: pd.DataFrame, roles: Roles, rows: np.ndarray, columns: np.ndarray
) -> pd.DataFrame:
    """Some rows and columns, with the numbers in the response's units as text."""
    corner = pd.DataFrame(frame).iloc[rows].iloc[:, columns].copy()
    names = ["pred", "lower", "upper", "width", *[roles.response] * (roles.response is not None)]
    texts = markup.interval_cells(*(numbers(corner[name]) for name in names))
    for name, column in zip(names, texts, strict=True):
        corner[name] = column
    return corner


def _columns(frame: pd.DataFrame, roles: Roles) -> tuple[np.ndarray, str]:
    """The columns to show, always with the bounds among them, and the size of the whole."""
    n, names = len(frame), list(frame.columns)
    used: set[Hashable] = {roles.response, *ADDED[not roles.long :]}
    rank = [0 if name in used else 1 if name in roles.predictors else 2 for name in names]
    columns = np.argsort(rank, kind="stable")[:MOST_COLUMNS]
    if pd.get_option("display.max_columns") is None:  # the user asked for all
        columns = np.arange(len(names))
    elif len(names) > MOST_COLUMNS:
        columns = columns[np.take(rank, columns) < 2]
    size = f"{counted(n, 'row')} × {len(names):,} columns"
    if len(columns) < len(names):
        size += f" ({len(names) - len(columns):,} not shown)"
    return np.sort(columns), f"{size}."
