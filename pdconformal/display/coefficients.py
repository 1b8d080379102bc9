"""A linear fit's coefficients, under the words about the fit."""

from __future__ import annotations

import pandas as pd

from pdconformal.display import markup
from pdconformal.display.report import Report

MOST_ROWS = 15


def fit_html(report: Report, coefficients: pd.DataFrame | None) -> str:
    if coefficients is None:
        return report.html()
    notes, table = markup.note(" ".join(report.notes)), markup.table(_shown(coefficients))
    return markup.block(report.head(), notes, table, *map(markup.note, _rest(coefficients)))


def fit_text(report: Report, coefficients: pd.DataFrame | None) -> str:
    if coefficients is None:
        return report.text()
    table = _shown(coefficients).rename_axis([None] * coefficients.index.nlevels).to_string()
    return "\n\n".join([report.text(), table, *_rest(coefficients)])


def _shown(coefficients: pd.DataFrame) -> pd.DataFrame:
    """Each number has its own digits, since terms have different units."""
    return coefficients.head(MOST_ROWS).map(markup.number)


def _rest(coefficients: pd.DataFrame) -> list[str]:
    hidden = len(coefficients) - MOST_ROWS
    return [f".coefficients() has {hidden:,} more."] * (hidden > 0)
