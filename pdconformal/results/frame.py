"""`IntervalFrame`: the input's rows with their intervals, and a record of how they were made."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.display import markup
from pdconformal.display.explanations.intervals import IntervalExplanation
from pdconformal.display.intervals import Drawing
from pdconformal.display.report import Report
from pdconformal.display.spec import Spec
from pdconformal.display.table import Plotter
from pdconformal.fitting.predictor import Bounds, Intervals, Predictor
from pdconformal.formula import numbers
from pdconformal.results import coverage, reports
from pdconformal.results.base_frame import ResultFrame
from pdconformal.results.explain import explain_interval, locate
from pdconformal.results.origin import OwnRowFinder


class IntervalPlotter(Plotter):
    def __call__(
        self,
        x: Hashable | None = None,
        color: Any = None,
        facet: Hashable | None = None,
        **kwargs: Any,
    ) -> Any:
        """Chart the intervals. ``r.plot.scatter(...)`` and pandas' other kinds work as usual.

        One numeric predictor gives a band, split by any categorical ones. More give a bar for
        each row, in order of prediction. Several alphas are nested, and misses are crosses.

        Parameters
        ----------
        x : column name, optional
            What to put along the horizontal axis.
        color : column name, optional
            What to colour by. A number with many values is cut at its quintiles.
        facet : column name, optional
            Draw a panel for each of its levels, on shared axes.

        Returns
        -------
        altair.LayerChart or altair.FacetChart
            It draws without the internet. ``.save("figure.pdf")`` makes a figure for a paper.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
        >>> r.plot().properties(title="Engel's law").title
        "Engel's law"
        """
        given = {"x": x, "color": color, "facet": facet}
        return super().__call__(**{k: v for k, v in given.items() if v is not None}, **kwargs)


class IntervalFrame(ResultFrame):
    """The input's rows, followed by `pred`, `lower`, `upper`, `width` and `covered`.

    It is a real DataFrame. Frames derived from it are plain ones, since a guarantee does not
    survive filtering or arithmetic. To keep a result, use ``to_csv`` or ``to_parquet``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
    >>> list(r.columns)
    ['income', 'foodexp', 'pred', 'lower', 'upper', 'width', 'covered']
    """

    _added_columns = ("pred", "lower", "upper", "width")

    @property
    def plot(self) -> IntervalPlotter:
        """``r.plot(x=, color=, facet=)`` is an Altair chart; ``r.plot.scatter`` is pandas'."""
        return IntervalPlotter(self)

    def explain(
        self, label: Hashable, alpha: float | None = None, *, occurrence: int = 0
    ) -> IntervalExplanation:
        """Show how one row's interval came about, with the numbers to check it by hand.

        Parameters
        ----------
        label : index label
        alpha : float, optional
            Which of the result's alphas. The default is the first.
        occurrence : int, default 0
            Which of the rows that share this label, counting from 0.

        Returns
        -------
        IntervalExplanation
            In a notebook: the steps, a picture and a table.

        Examples
        --------
        >>> import pdconformal as pc
        >>> r = pc.datasets.load("engel").conformal.split("foodexp ~ income")
        >>> r.explain(0).steps[1].startswith("The rank is k = ")
        True
        """
        row, explained = locate(self, self._origin, label, alpha, occurrence, ["lower", "upper"])
        return explain_interval(row, explained, self._origin)

    def _chart(
        self,
        x: Hashable | None = None,
        color: Hashable | None = None,
        facet: Hashable | None = None,
    ) -> Spec:
        drawing = drawing_of(self, x=x, color=color, facet=facet)
        return drawing.chart(self._chart_title("Edited intervals"))

    def _picture(self) -> tuple[Spec | None, list[str]]:
        drawing = drawing_of(self, most=1000)
        return drawing.chart(width=520, height=190) if drawing.n else None, drawing.notes

    def _coverage(self, alpha: Array, by: Any, cluster: Array | None) -> pd.DataFrame:
        return coverage.coverage(self, numbers(self[self._origin.response]), alpha, by, cluster)

    def _cells(self, corner: pd.DataFrame) -> dict[Hashable, list[str]]:
        response = self._origin.response
        names: list[Hashable] = [
            *self._added_columns,
            *([response] if response is not None else []),
        ]
        texts = markup.interval_cells(*(numbers(corner[name]) for name in names))
        return dict(zip(names, texts, strict=True))

    def _notes(self) -> list[str]:
        return reports.interval_notes(self, self._origin)


def drawing_of(result: IntervalFrame, **options: Any) -> Drawing:
    return Drawing(result, reports.roles(result, result._origin), **options)


def report_of(result: IntervalFrame) -> Report:
    """The words of its display."""
    return result._view().report


def interval_frame(
    fit: Any, predictor: Predictor, frame: pd.DataFrame, batch: Batch, found: Intervals, long: bool
) -> IntervalFrame:
    columns = {b.alpha: _columns(found.pred, b, batch.observed) for b in found.bounds}
    identifiers: dict[Hashable, Array] = {("lower", b.alpha): b.lower for b in found.bounds}
    identifiers["pred"] = found.pred
    if batch.observed is not None:
        identifiers["response"] = batch.observed
    return IntervalFrame._of(
        fit,
        predictor,
        frame,
        batch,
        found,
        observed=batch.observed,
        columns=columns,
        long=long,
        own_rows=OwnRowFinder.of(batch, frame.index, identifiers),
    )


def _columns(pred: Array, level: Bounds, y: Array | None) -> dict[str, Any]:
    columns = {"pred": pred, "lower": level.lower, "upper": level.upper, "width": level.width}
    if y is not None:
        inside = (level.lower <= y) & (y <= level.upper)
        columns["covered"] = pd.arrays.BooleanArray(inside, np.isnan(y) | np.isnan(level.width))
    return columns
