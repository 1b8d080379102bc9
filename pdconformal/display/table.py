"""Frames that have a caption and a chart of their own."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any, Self

import pandas as pd

from pdconformal.display import markup
from pdconformal.display.notebook import NotebookDisplay
from pdconformal.errors import ConformalError, listing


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

    Make one with `of`. Its display is `_body` under the fact `caption`, unless a subclass has its
    own `_html` and `_text`. `_chart`, if there is one, gives a chart as `spec` makes them.
    """

    _EDITED = "This table was edited after it was made, so what was said of it is no longer shown."
    _metadata = ["_facts", "_claimed", "_checksum"]
    _facts: dict[str, Any]
    _claimed: list[Hashable]  # the columns that those are about
    _checksum: int | None

    @classmethod
    def of(cls, frame: pd.DataFrame, claimed: list[Hashable] | None = None, **facts: Any) -> Self:
        """The facts hold until the `claimed` columns are edited: by default, the numeric ones."""
        table = cls(frame)
        numeric = [name for name, dtype in frame.dtypes.items() if dtype.kind in "biuf"]
        table._facts, table._claimed = facts, claimed or numeric
        table._checksum = fingerprint(frame, table._claimed)
        return table

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @property
    def plot(self) -> Plotter:
        return Plotter(self)

    @property
    def _intact(self) -> bool:
        """Whether it still has the rows and values that the facts describe, in any order."""
        if not hasattr(self, "_facts"):
            return False
        return fingerprint(self, self._claimed) == self._checksum

    def _caption(self) -> list[str]:
        """A heading, and then any notes, as plain text."""
        return self._facts["caption"]

    def _body(self) -> str:
        rows, gaps = markup.end_rows(len(self), pd.get_option("display.max_rows"), 5, 5)
        size = markup.note(f"{len(self):,} rows.") if gaps else ""
        return markup.table(self.iloc[rows], gaps=gaps) + size

    def _html(self) -> list[str]:
        title, *notes = self._caption()
        return [markup.heading(title), self._body(), markup.note(*notes)]

    def _repr_html_(self) -> str | None:
        if not (hasattr(self, "_facts") and pd.get_option("display.notebook_repr_html")):
            return pd.DataFrame(self)._repr_html_()
        if self._intact:
            return markup.block(*self._html())
        return markup.block(markup.note(self._EDITED), pd.DataFrame(self)._repr_html_())

    def __repr__(self) -> str:
        if self._intact:
            return self._text()
        plain = repr(pd.DataFrame(self))
        return f"{markup.wrapped([self._EDITED])}\n\n{plain}" if hasattr(self, "_facts") else plain

    def _shown(self) -> pd.DataFrame:
        """As a plain frame, with its bins in words."""
        frame = pd.DataFrame(self).copy(deep=False)
        for k, dtype in enumerate(frame.dtypes):
            if isinstance(getattr(dtype, "categories", None), pd.IntervalIndex):
                frame.isetitem(k, markup.labels(frame.iloc[:, k]))
        return frame

    def _text(self) -> str:
        notes = markup.wrapped(self._caption()[1:])
        # Every column is printed, where pandas would drop the middle ones to fit the terminal.
        limits = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
        table = self._shown().to_string(line_width=160, show_dimensions="truncate", **limits)
        return f"{table}\n{notes}".rstrip("\n")


def fingerprint(frame: pd.DataFrame, names: list[Hashable]) -> int | None:
    """A hash of some columns, whatever the rows' order. None if one is gone or cannot be hashed."""
    try:
        columns = pd.DataFrame({k: _hashable(frame[name]) for k, name in enumerate(names)})
        return int(pd.util.hash_pandas_object(columns, index=False).sum())
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _hashable(column: pd.Series) -> Any:
    """pandas does not hash tuples, so each object stands as its text."""
    return (column.map(repr) if column.dtype == object else column).array
