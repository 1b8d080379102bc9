"""Frames that have a caption and a chart of their own."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from pdconformal.display import markup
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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = getattr(self._parent, "_chart", None)
        if own is None or kwargs.keys() & {"kind", "y", "ax"}:
            return super().__call__(*args, **kwargs)
        if unknown := kwargs.keys() - inspect.signature(own).parameters.keys():
            raise ConformalError(
                f"plot has no option {listing(sorted(unknown))}. Restyle its chart as in Altair, "
                "with .properties(title=..., width=...), or name one of pandas' kinds."
            )
        from pdconformal.display.chart import from_spec, offline

        chart = own(*args, **kwargs)
        return from_spec(chart) if isinstance(chart, dict) else offline(chart)


class Table(pd.DataFrame):
    """A DataFrame with facts attached. Frames derived from it are plain ones.

    Make one with `of`. A subclass may define `_caption`, `_body` and `_chart`, which gives a
    result of `spec.layered` or any Altair chart.
    """

    _metadata = ["_facts", "_sealed"]
    _facts: dict[str, Any]
    _sealed: tuple[list[Hashable], int | None]

    @classmethod
    def of(cls, frame: pd.DataFrame, **facts: Any) -> Self:
        table = cls(frame)
        numeric = [name for name, dtype in frame.dtypes.items() if dtype.kind in "biuf"]
        table._facts, table._sealed = facts, (numeric, fingerprint(frame, numeric))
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
        names, seal = getattr(self, "_sealed", ([], None))
        return seal is not None and fingerprint(self, names) == seal

    def _caption(self) -> list[str]:
        """A heading, and then any notes, as plain text."""
        return []

    def _body(self) -> str:
        return markup.table(self) if len(self) <= 30 else pd.DataFrame(self)._repr_html_()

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
        return f"{pd.DataFrame(self)!r}\n{notes}".rstrip("\n")


def fingerprint(frame: pd.DataFrame, names: Iterable[Hashable]) -> int | None:
    """A hash of some columns of numbers, whatever the rows' order. None if one is gone."""
    mixed = np.ones(len(frame), np.uint64)
    for name in names:
        try:
            values = frame[name]
            gaps = {} if values.dtype == np.float64 else {"na_value": np.nan}  # saves a copy
            mixed ^= values.to_numpy(dtype=float, **gaps).view(np.uint64)
        except (KeyError, AttributeError, TypeError, ValueError):  # gone, doubled, or now text
            return None
        mixed ^= mixed >> np.uint64(31)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return int((mixed ^ (mixed >> np.uint64(29))).sum())
