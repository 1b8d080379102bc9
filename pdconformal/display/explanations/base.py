"""`Explanation`: one row's result as steps, a picture and a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.display.report import Claim
from pdconformal.display.spec import Spec
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Description

#: The most rows of a table that are shown.
MOST_ROWS = 25


@dataclass
class ExplainedRow:
    """The row, and the call that it belongs to. `pred` and `y` are on the model's scale."""

    label: str
    values: dict[str, str]  # of its predictors
    method: Description
    how: str
    formula: str
    score: str
    side: str
    alpha: float
    name: str  # of the response
    scale: str  # the formula's left-hand side
    transformed: bool  # the two differ
    clustered: bool
    limits: tuple[float, float]
    rules: Sequence[str]  # that clip="auto" learned
    claim: Claim | None
    notes: list[str]
    # The rest are filled in as the row is worked out again.
    no_interval: str = ""  # why it has none
    own: str = ""  # for a training row, what is kept out of its interval
    group: str = ""
    observed: float = np.nan
    pred: float = np.nan
    y: float = np.nan
    unclipped: Any = ()  # its bounds


class Explanation(NotebookDisplay, ABC):
    """The layout that intervals and label sets share. A row that has no set gets only a step."""

    steps: list[str]
    table: pd.DataFrame
    _observed: tuple[str, bool] | None = None  # the row's response, and whether it is covered

    def __init__(self, row: ExplainedRow, result: str) -> None:
        """`result` is the interval or the set, in a few words."""
        self._row, self._has_set = row, not row.no_interval
        self._title = f"Row {row.label} at {markup.percent(1 - row.alpha)}: {result}"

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

        if not self._has_set:
            raise ConformalError(f"There is nothing to draw. {self.steps[0]}")
        return from_spec(self._picture())

    @abstractmethod
    def _picture(self) -> Spec: ...

    @abstractmethod
    def _tables(self) -> str:
        """As HTML."""

    def _setting(self) -> str:
        row = self._row
        values = [f"{name} = {value}" for name, value in row.values.items()]
        where = ", ".join(values[:8] + ([markup.GAP] if len(values) > 8 else []))
        text = markup.capital(row.how) + (f", at {where}" if where else "") + "."
        return f"{text} This is a training row, so {row.own}." if row.own else text

    def _closing(self) -> str:
        row, lines = self._row, []
        if self._observed:
            value, covered = self._observed
            lines.append(
                f"The observed {row.name}, {value}, is {'covered' if covered else 'missed'}."
            )
        if self._has_set and row.claim:
            lines.append(row.claim.words)
            if row.claim.proven:
                lines.append("That is not a promise about any one row.")
        return " ".join(lines + row.notes)

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{markup.escape(step)}</li>" for step in self.steps)
        return markup.block(
            markup.heading(self._title, self._row.formula),
            markup.sentence(self._setting()),
            f'<ol style="margin:4px 0;max-width:730px;line-height:1.45">{items}</ol>',
            markup.image(self._picture(), self._title) + self._tables() if self._has_set else "",
            markup.note(self._closing()),
        )

    def __repr__(self) -> str:
        lines = [markup.wrapped([self._title, self._setting()])]
        lines += [markup.wrapped([f"{k}. {step}"], "   ") for k, step in enumerate(self.steps, 1)]
        if 0 < len(self.table) <= MOST_ROWS:
            lines.append(self.table.to_string())
        return "\n".join([*lines, markup.wrapped([self._closing()])]).rstrip()
