"""Finding, among a formula's columns, those that a model was fitted to elsewhere."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_object_dtype

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError, listing

CALIBRATE = (
    "Or put its predictions in a column, and use df.conformal.calibrate(response, pred=column)."
)


@dataclass(frozen=True, eq=False)
class CalibrationFrame:
    """The user's frame, as the formula has read it."""

    frame: pd.DataFrame
    rows: Rows
    index: pd.Index  # of those rows
    predictors: Collection[Hashable]  # the columns that the right-hand side stands for
    left_side: str
    response_of: Callable[[pd.DataFrame], Array]  # the left-hand side, in any frame
    n_labels: int  # 0 for a numeric response
    fitted_labels: Sequence[int]  # the positions among them of a fitted classifier's own


@dataclass(frozen=True)
class Constant:
    """A column that a model was given for its intercept."""

    label: Hashable
    value: float = 1.0


@dataclass(frozen=True)
class FittedColumns:
    """What a fitted model records of its columns."""

    names: list[Any] | None = None  # labels, and at most one `Constant`
    count: int | None = None
    constant: int | None = None  # its position, if there are no names
    any_columns: bool = False  # it picks its columns from a frame by itself
    stored: bool = False  # it has no names, but takes text and categories as they are stored
    one_document: bool = False

    @property
    def reads_stored_columns(self) -> bool:
        return self.names is not None or self.any_columns or self.stored


@dataclass(frozen=True)
class _Stored:
    label: Hashable
    dtype: Any  # in the calibration rows, which new rows may not share

    def __call__(self, rows: Rows) -> pd.Series:
        values, dtype = pd.Series(rows.columns[self.label]), self.dtype
        if values.dtype.kind == dtype.kind != "O" or all(map(is_object_dtype, (values, dtype))):
            return values
        if isinstance(dtype, pd.CategoricalDtype):
            further = pd.Index(values.dropna().unique().tolist()).difference(dtype.categories)
            levels = dtype.categories.append(further) if len(further) else dtype.categories
            return values.astype(object).astype(pd.CategoricalDtype(levels, dtype.ordered))
        if dtype.kind == "O":
            return values.astype(object).where(values.notna(), np.nan)
        if dtype.kind == "M":
            return pd.to_datetime(values)
        return values.astype(float) if values.isna().all() else values.infer_objects()


@dataclass(frozen=True)
class _Dummy:
    label: Hashable
    level: str
    # `pd.get_dummies` gives a missing value zeros, and a formula leaves it missing.
    if_missing: float

    def __call__(self, rows: Rows) -> Array:
        codes, levels = pd.factorize(pd.Series(rows.columns[self.label]))
        values = [float(str(level) == self.level) for level in levels]
        return np.array([*values, self.if_missing])[codes]


Source = int | float | _Stored | _Dummy  # an int is a column of X, and a float a constant


class FittedInputs:
    """The model's input for any rows. `columns` of the frame must travel with them."""

    def __init__(
        self,
        name: str,
        wanted: FittedColumns,
        data: CalibrationFrame,
        spelt: Callable[[str], str] = str,
    ) -> None:
        """`spelt` is what the model's library makes of a column's name."""
        self.name, self.wanted, layout = name, wanted, data.rows.layout
        self.terms = layout.names[int(layout.intercept) :]
        stored = {k: _Stored(k, data.frame[k].dtype) for k in data.predictors}
        self.sources: Mapping[Hashable, Source]
        if wanted.any_columns:
            self.sources = stored
        elif wanted.names is not None:
            self.sources = self._by_name(wanted.names, stored, data, spelt)
        elif wanted.stored:
            self.sources = self._stored_in_order(stored, data.rows)
        else:
            order = list(range(int(layout.intercept), len(layout.names)))
            if wanted.constant is not None and layout.intercept:
                order.insert(wanted.constant, 0)
            self.sources = {layout.names[column]: column for column in order}
        if wanted.count not in (None, len(self.sources)):
            raise self._mismatch(f"{wanted.count} columns")
        sources = self.sources.values()
        self.columns = tuple(dict.fromkeys(s.label for s in sources if hasattr(s, "label")))
        self.dtypes = {k: s.dtype for k, s in self.sources.items() if isinstance(s, _Stored)}
        self.uses_design = any(isinstance(source, int) for source in sources)

    def _by_name(
        self,
        names: list[Any],
        stored: Mapping[Hashable, _Stored],
        data: CalibrationFrame,
        spelt: Callable[[str], str],
    ) -> dict[Hashable, Source]:
        known: dict[str, Source] = {k: j for j, k in enumerate(data.rows.layout.names)}
        known |= {str(label): source for label, source in stored.items()}
        respelt: dict[str, list[Source]] = {}
        for name, source in known.items():
            respelt.setdefault(spelt(name), []).append(source)
        labels = [name.label if isinstance(name, Constant) else name for name in names]
        dummies = _dummies([str(k) for k in labels if str(k) not in stored], stored, data.frame)
        sources: dict[Hashable, Source] = {}
        for name, label in zip(names, labels, strict=True):
            text = str(label)
            alike = respelt.get(spelt(text), [])
            found = dummies.get(text, known.get(text, alike[0] if len(alike) == 1 else None))
            if isinstance(name, Constant) and not isinstance(found, _Stored):
                found = float(name.value)
            if found is not None:
                sources[label] = found
        missing = [label for label in labels if label not in sources]
        if missing:
            raise self._mismatch(f"the columns {listing(missing)}")
        return sources

    def _stored_in_order(
        self, stored: Mapping[Hashable, _Stored], rows: Rows
    ) -> dict[Hashable, Source]:
        by_name, sources = {str(k): k for k in stored}, dict[Hashable, Source]()
        for term, run in rows.layout.runs():
            if len(term) == 1 and term[0].name in by_name:
                sources[by_name[term[0].name]] = stored[by_name[term[0].name]]
            elif term:
                sources |= {rows.layout.names[j]: j for j in range(run.start, run.stop)}
        return sources

    def _mismatch(self, wanted: str) -> ConformalError:
        return ConformalError(
            f"The fitted {self.name} takes {wanted}, and the formula gives {listing(self.terms)}. "
            f"Write the terms that it was fitted to. {CALIBRATE}"
        )

    def __call__(self, rows: Rows) -> Any:
        if not self.wanted.reads_stored_columns:
            return rows.X[:, np.array([*self.sources.values()], int)]
        columns: dict[Hashable, Any] = {}
        for label, source in self.sources.items():
            if isinstance(source, int | float):
                columns[label] = rows.X[:, source] if isinstance(source, int) else source
            else:
                columns[label] = source(rows)
        frame = pd.DataFrame(columns, pd.RangeIndex(len(rows)))
        return frame.iloc[:, 0] if self.wanted.one_document else frame


def _dummies(
    names: list[str], stored: Mapping[Hashable, _Stored], frame: pd.DataFrame
) -> dict[str, _Dummy]:
    """The names that are dummies of a predictor, as a formula or `pd.get_dummies` names them.

    The model may know levels that the frame lacks, but at least one must occur.
    """
    found: dict[str, _Dummy] = {}
    for label in sorted(stored, key=lambda label: len(str(label))):  # the longest match stays
        name = re.escape(str(label))
        pattern = re.compile(rf"(?:{name}|(?:C|factor)\({name}\))\[(?:T\.)?([^]]*)\]|{name}_(.*)")
        matches = (pattern.fullmatch(name) for name in names if name not in frame.columns)
        levels = {match[0]: match[match.lastindex or 0] for match in matches if match}
        if levels and set(levels.values()) & set(map(str, frame[label].dropna().unique())):
            for dummy, level in levels.items():
                from_pandas = dummy == f"{label}_{level}"
                found[dummy] = _Dummy(
                    label, level, float(level == "nan") if from_pandas else np.nan
                )
    return found
