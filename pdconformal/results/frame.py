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
from pdconformal.display.spec import Spec
from pdconformal.display.table import Plotter
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.formula import numbers
from pdconformal.results import coverage
from pdconformal.results.base_frame import ResultFrame
from pdconformal.results.explain import explain_interval, locate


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
    def plot(self) -> Plotter:
        """``r.plot(x=, color=, facet=)`` charts the intervals; ``r.plot.scatter`` is pandas'.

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
        return Plotter(self)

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
        row, explained = locate(self, label, alpha, occurrence, ["lower", "upper"])
        return explain_interval(row, explained, self._origin)

    def _chart(
        self,
        x: Hashable | None = None,
        color: Hashable | None = None,
        facet: Hashable | None = None,
    ) -> Spec:
        drawing = Drawing(self, self._roles(), x, color, facet)
        return drawing.chart(self._chart_title("Edited intervals"))

    def _picture(self) -> Spec:
        return Drawing(self, self._roles(), most=1000).chart("Intervals", 520, 190)

    def _coverage(self, alpha: Array, by: Any, cluster: Array | None) -> pd.DataFrame:
        return coverage.coverage(self, numbers(self[self._origin.response]), alpha, by, cluster)

    def _format(self, corner: pd.DataFrame) -> None:
        names = [k for k in (*self._added_columns, self._origin.response) if k is not None]
        texts = markup.interval_cells(*(numbers(corner[name]) for name in names))
        for name, cells in zip(names, texts, strict=True):
            corner[name] = cells

    def _notes(self) -> list[str]:
        lower, upper, width = (numbers(self[name]) for name in ("lower", "upper", "width"))
        predictor, notes = self._origin.predictor, []
        side = predictor.options.side
        unbounded = (np.isinf(lower) & (side != "upper")) | (np.isinf(upper) & (side != "lower"))
        empty = np.isnan(lower) & (width == 0)
        for which, words in ((unbounded, "Unbounded"), (empty, "Empty sets (NaN bounds, width 0)")):
            if which.any():
                notes.append(f"{words}: {which.sum():,} of {(width >= 0).sum():,}.")
        if unbounded.any() and predictor.method.name == "full":
            notes.append(
                "A full conformal set is unbounded if there are too few rows for its alpha, or if "
                "the row's predictors are so extreme that the refit bends to any trial response. "
                "For such rows, use jackknife_plus."
            )
        return notes


def interval_frame(
    fit: Any, predictor: Predictor, frame: pd.DataFrame, batch: Batch, found: Intervals, long: bool
) -> IntervalFrame:
    y, columns = batch.observed, {alpha: found.columns(alpha) for alpha in found.bounds}
    identifiers: dict[Hashable, Array] = {("lower", a): b.lower for a, b in found.bounds.items()}
    identifiers["pred"] = found.pred
    if y is not None:
        identifiers["response"] = y
    return IntervalFrame._of(fit, predictor, frame, batch, found, long, y, columns, identifiers)
