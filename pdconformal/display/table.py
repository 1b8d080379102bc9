"""Frames that have a caption and a chart of their own."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.errors import ConformalError, listing

EDITED = "This table was edited after it was made, so what was said of it is no longer shown."


class Plotter(pd.plotting.PlotAccessor):
    """Call it for the frame's own Altair chart. ``.plot.scatter(...)`` and the like are pandas'.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method="split")
    >>> fit.scores().plot().properties(width=300).width
    300
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__(frame)
        self._frame = frame

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = getattr(self._frame, "_chart", None)
        if own is None or kwargs.keys() & {"kind", "y"}:
            return super().__call__(*args, **kwargs)
        if "ax" in kwargs:
            raise ConformalError(
                "plot makes an Altair chart, which cannot be drawn on matplotlib's axes. For a "
                'figure in a paper, use .plot().save("figure.pdf"), or .svg or .png. To draw '
                "columns on the axes, name them, as in .plot(x=..., y=[...], ax=ax)."
            )
        unknown = kwargs.keys() - inspect.signature(own).parameters.keys()
        if unknown:
            raise ConformalError(
                f"plot has no option {listing(sorted(unknown))}. Restyle its chart as in Altair, "
                "with .properties(title=..., width=...), or name one of pandas' kinds."
            )
        from pdconformal.display.chart import from_spec

        return from_spec(own(*args, **kwargs))


class CaptionedFrame(NotebookDisplay, pd.DataFrame):
    """A DataFrame with facts attached. Frames derived from it are plain ones.

    Make one with `of`. A subclass may define `_caption`, `_body` and `_chart`, which gives a
    chart as `spec` makes them.
    """

    _metadata = ["_facts", "_original"]
    _facts: dict[str, Any]
    _original: tuple[list[Hashable], int | None]  # its numeric columns, and their fingerprint

    @classmethod
    def of(cls, frame: pd.DataFrame, **facts: Any) -> Self:
        table = cls(frame)
        numeric = [name for name, dtype in frame.dtypes.items() if dtype.kind in "biuf"]
        table._facts, table._original = facts, (numeric, fingerprint(frame, numeric))
        return table

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @property
    def plot(self) -> Plotter:
        return Plotter(self)

    @property
    def _intact(self) -> bool:
        """Whether its numbers are still those that the facts describe."""
        names, original = getattr(self, "_original", ([], None))
        return original is not None and fingerprint(self, names) == original

    def _caption(self) -> list[str]:
        """A heading, and then any notes, as plain text."""
        return []

    def _body(self) -> str:
        rows, gaps = markup.end_rows(len(self), pd.get_option("display.max_rows"), 5, 5)
        size = markup.note(f"{len(self):,} rows.") if gaps else ""
        return markup.table(self.iloc[rows], gaps=gaps) + size

    def _repr_html_(self) -> str | None:
        if not pd.get_option("display.notebook_repr_html"):
            return None
        if not self._intact:
            return markup.block(markup.note(EDITED), pd.DataFrame(self)._repr_html_())
        title, *notes = self._caption() or [""]
        heading = markup.heading(title) if title else ""
        return markup.block(heading, self._body(), *map(markup.note, notes))

    def __repr__(self) -> str:
        notes = markup.wrapped(self._caption()[1:]) if self._intact else ""
        # Every column is printed, where pandas would drop the middle ones to fit the terminal.
        limits = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
        frame = pd.DataFrame(self).copy(deep=False)
        for k, dtype in enumerate(frame.dtypes):
            if isinstance(getattr(dtype, "categories", None), pd.IntervalIndex):
                frame.isetitem(k, markup.labels(frame.iloc[:, k]))
        table = frame.to_string(line_width=160, show_dimensions="truncate", **limits)
        return f"{table}\n{notes}".rstrip("\n")


def fingerprint(frame: pd.DataFrame, names: Iterable[Hashable]) -> int | None:
    """A hash of some columns, whatever the rows' order. None if one is gone or cannot be hashed."""
    rows = np.zeros(len(frame), np.uint64)
    try:
        for name in names:  # stirred in one by one, so that a value moved to another row shows
            rows ^= _as_integers(frame[name])
            rows *= np.uint64(0x9E3779B97F4A7C15)
            rows ^= rows >> np.uint64(32)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return int(pd.util.hash_array(rows).sum())


def _as_integers(column: pd.Series) -> np.ndarray:
    """64 bits for each cell, which differ if the cells do."""
    if column.dtype == np.float64:
        return column.to_numpy().view(np.uint64)
    if column.dtype == object:  # pandas does not hash tuples, so each value stands as its text
        codes, distinct = pd.factorize(column)
        return pd.util.hash_array(np.array([*map(repr, distinct), ""], dtype=object))[codes]
    return pd.util.hash_pandas_object(column, index=False).to_numpy()
