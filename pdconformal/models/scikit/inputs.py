"""`EstimatorInputs`: any rows as the array or the frame that one fit of an estimator takes."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import MISSING, UNSEEN, Array, Layout, Rows
from pdconformal.errors import ConformalError, suggestion
from pdconformal.models.levels import Codes, SeenLevels, mean_over_levels
from pdconformal.models.libraries import LIBRARIES, library_of
from pdconformal.models.libraries.base import flattened, plain_name
from pdconformal.models.libraries.boosters import CatBoost
from pdconformal.models.scikit.column_requests import ColumnRequests
from pdconformal.models.scikit.wrappers import components


class EstimatorInputs:
    """The columns of the fit to `training`, which may lack some levels."""

    def __init__(self, plan: InputPlan, training: Rows) -> None:
        self.sources = sources = _sources(plan, training)
        self.as_frame, self.one_document = plan.as_frame, plan.requests.one_document
        asked = ([*sources][k] if isinstance(k, Integral) else k for k in plan.requests.as_text)
        self.as_text = [name for name in asked if name in sources]
        self.levels = {k: source for k, source in sources.items() if isinstance(source, SeenLevels)}
        columns = [source for source in sources.values() if isinstance(source, int)]
        self.columns = np.array(columns) if len(columns) == len(sources) else None
        self.example = training[np.array([0])] if self.levels else None
        self._takes_missing = {
            name: True for name, levels in self.levels.items() if levels.had_missing
        }

    def __call__(self, rows: Rows, codes: Codes | None = None) -> Any:
        if self.columns is not None and not self.as_text:
            X = rows.X.take(self.columns, axis=1)  # a copy: some estimators overwrite it
            return pd.DataFrame(X, columns=list(self.sources), copy=False) if self.as_frame else X
        codes = codes or self._codes(rows)
        columns = {}
        for name, source in self.sources.items():
            if isinstance(source, SeenLevels):
                columns[name] = source.values(codes[name])
            else:
                columns[name] = rows.X[:, source] if isinstance(source, int) else source(rows)
        frame = pd.DataFrame(columns)
        for name in self.as_text:
            frame[name] = CatBoost.level_names(frame[name])
        if self.one_document:
            return frame.iloc[:, 0]
        return frame if self.as_frame else frame.to_numpy()

    def _codes(self, rows: Rows) -> dict[str, Array]:
        return {name: levels.codes(rows) for name, levels in self.levels.items()}

    def apply(self, predict: Callable[[Any], Any], rows: Rows) -> Array:
        """The predictions. At a level that the fit lacks, they are the mean over its levels."""
        codes = self._codes(rows)
        if not codes:
            return predict(self(rows))
        for name, found in codes.items():
            if (found == MISSING).any() and not self._knows_missing(name, predict):
                found[found == MISSING] = UNSEEN
        sizes = {name: len(levels.seen) for name, levels in self.levels.items()}
        return mean_over_levels(
            lambda at, tried: predict(self(rows[at], tried)),
            codes,
            sizes,
            (len(rows), rows.X.shape[1]),
        )

    def _knows_missing(self, name: str, predict: Callable[[Any], Any]) -> bool:
        """To an encoder that was fitted to complete rows, NaN may be a level that it refuses."""
        if name not in self._takes_missing:
            assert self.example is not None
            try:
                predict(self(self.example, self._codes(self.example) | {name: np.array([MISSING])}))
                self._takes_missing[name] = True
            except (ValueError, TypeError):
                self._takes_missing[name] = False
        return self._takes_missing[name]


def _sources(plan: InputPlan, rows: Rows) -> dict[str, _Source]:
    """Where each of the estimator's columns comes from, by its name."""
    layout, requests = rows.layout, plan.requests
    sources: dict[str, _Source] = {}
    for term, columns in layout.runs():
        if len(term) == 1 and term[0].name in plan.levels:
            name = term[0].name
            label = plan.uncoded.get(name)
            if label is not None and (name in requests.text or len(sources) in requests.text):
                sources[name] = _Text(label, columns.start)
            else:
                levels = SeenLevels(term[0], label, plan.levels[name], rows)
                if requests.as_category:
                    levels.number_flags()
                sources[plan.aliases.get(name, name)] = levels
        elif term:  # estimators add their own intercept
            for column in range(columns.start, columns.stop):
                name = layout.names[column]
                sources[name if name not in sources else f"{name}_{column}"] = column
    for name in sorted(requests.named & set(plan.layout.names) - set(sources)):
        sources[name] = _LostColumn.of(name, plan.layout)
    sources = sources or {"Intercept": _LostColumn(None, {}, 1.0)}  # they need a column
    if not plan.plain_names:
        return sources
    renamed: dict[str, _Source] = {}
    for j, (name, source) in enumerate(sources.items()):
        name = name if name in requests.named else plain_name(name)
        renamed[name if name not in renamed else f"{name}_{j}"] = source
    return renamed


@dataclass(frozen=True, eq=False)
class _Text:
    label: Hashable
    column: int  # of X, which is NaN only for a missing value that is left to the model

    def __call__(self, rows: Rows) -> pd.Series:
        values = pd.Series(np.asarray(rows.columns[self.label], object), dtype=object)
        return values.where(values.notna(), "").where(~np.isnan(rows.X[:, self.column]))


@dataclass(frozen=True, eq=False)
class _LostColumn:
    """A dummy that the estimator names, in a fit whose rows do not give rise to it."""

    factor: str | None
    values: Mapping[Hashable, float]  # by level
    otherwise: float = 0.0

    @classmethod
    def of(cls, name: str, layout: Layout) -> _LostColumn:
        column = layout.names.index(name)
        term, run = next((t, run) for t, run in layout.runs() if run.start <= column < run.stop)
        if len(term) != 1 or term[0].coding is None:
            return cls(None, {})
        values = term[0].coding[:, column - run.start]
        return cls(term[0].name, dict(zip(term[0].levels, values, strict=True)))

    def __call__(self, rows: Rows) -> Array:
        if self.factor is None:
            return np.full(len(rows), self.otherwise)
        part = next(p for t in rows.layout.terms for p in t if p.name == self.factor)
        values = [self.values[level] for level in part.levels]
        return np.array([*values, np.nan, np.mean(values or [0])])[rows.codes[self.factor]]


_Source = int | SeenLevels | _Text | _LostColumn  # a number is a column of X


# How each term reaches an estimator: as dummies or as levels, in an array or in a frame.


CATEGORY = pd.CategoricalDtype()


class InputPlan:
    """It is decided once, for all the fits. `dtypes` are those of the user's frame."""

    def __init__(self, estimator: Any, rows: Rows, dtypes: Mapping[Hashable, Any]) -> None:
        self.requests = requests = ColumnRequests.of(estimator)
        self.layout = layout = rows.layout
        self.stored = dtypes  # as they are, so that a saved fit knows to leave them out
        self.categoricals = {
            term[0].name: term[0]
            for term in layout.terms
            if len(term) == 1 and term[0].coding is not None
        }
        alone = {term[0].name for term in layout.terms if len(term) == 1}
        #: The label of each term that the formula left uncoded.
        self.uncoded = {
            str(label): label
            for label, values in rows.columns.items()
            if str(label) in alone - set(self.categoricals) and values.dtype.kind == "O"
        }
        width = len(layout.names) - layout.intercept
        positional = requests.positional or any(n != width for n in requests.lengths)
        #: The categoricals that it gets as levels, each with its dtype.
        self.levels: dict[str, Any] = {name: self._own_dtype(name) for name in self.uncoded}
        #: To an estimator that asks for "k", the term factor(k) is that column.
        self.aliases = {}
        for name in self.categoricals:
            match = re.match(r"(?:as\.factor|factor|C)\(`?([^`,()]+)`?[,)]", name)
            if match and match[1] in requests.named - alone:
                self.aliases[name] = match[1]
            if positional or requests.all_levels or self.aliases.get(name, name) in requests.named:
                self.levels[name] = self._own_dtype(name)
            elif self._selected_as(name) is not False:
                self.levels[name] = self._selected_as(name)
        if positional:
            _check_positions_are_fixed(layout)
        parts = [part for part in components(estimator) if hasattr(part, "fit")]
        self.plain_names = any(library_of(part).plain_names for part in parts)
        refers_to_names = self.levels or requests.named & set(layout.names) or requests.as_text
        self.as_frame = bool(refers_to_names or self.plain_names or _gets_frame_by_default(parts))

    @property
    def may_need_more_levels(self) -> bool:
        """Whether a step of the user's own code might look for a categorical among the dummies."""
        return self.requests.runs_user_code and bool(self.categoricals.keys() - self.levels.keys())

    def with_all_levels(self) -> InputPlan:
        other = copy.copy(self)
        other.levels = {name: self._own_dtype(name) for name in self.categoricals} | self.levels
        return other

    def _own_dtype(self, name: str) -> Any:
        """A category stays one. None is for text or numbers, whichever the levels are."""
        stored = next((kind for label, kind in self.stored.items() if str(label) == name), None)
        if isinstance(stored, pd.CategoricalDtype):
            return pd.CategoricalDtype(ordered=stored.ordered)
        return CATEGORY if self.requests.as_category else None

    def _selected_as(self, name: str) -> Any:
        """The dtype in which a ColumnTransformer would select this categorical, or False."""
        if not self.requests.selectors:
            return False
        levels = pd.Series(list(self.categoricals[name].levels))
        own = self._own_dtype(name)
        if own is None and levels.dtype.kind != "b":  # factor(k) is not to be taken for a number
            own = object
        for dtype in own, object, CATEGORY, "string":
            example = pd.DataFrame({name: levels if dtype is None else levels.astype(dtype)})
            if any(_selects(selector(example), name) for selector in self.requests.selectors):
                return dtype
        return False

    def check_names(self, names: list[str]) -> None:
        """Refuse a Pipeline that could not work with these columns."""
        missing = sorted(self.requests.required - set(names))
        if missing:
            raise ConformalError(
                f"The Pipeline selects the column {missing[0]!r}, which is not a term of the "
                f"formula. Add it to the formula, or select a term. {suggestion(missing[0], names)}"
            )
        if self.requests.one_document and len(names) > 1:
            raise ConformalError(
                f"The Pipeline starts by reading one column of text, and the formula has "
                f"{len(names)} columns. Select the text with a ColumnTransformer."
            )


def _gets_frame_by_default(parts: list[Any]) -> bool:
    """Pipelines and the libraries' own wrappers and boosters do.

    For a bare estimator a frame costs more than a quick fit, and a user's own may index an array.
    """
    if any(isinstance(part, Pipeline) for part in parts):
        return True
    packages = [type(part).__module__.partition(".")[0] for part in parts]
    return packages != ["sklearn"] and set(packages) <= LIBRARIES.keys()


def _selects(chosen: Any, name: str) -> bool:
    """Whether a selector's answer, as names or as a mask, has its frame's only column."""
    return any(key == name or key is True or key is np.True_ for key in flattened(chosen))


def _check_positions_are_fixed(layout: Layout) -> None:
    for term in layout.terms:
        if len(term) > 1 and any(part.coding is not None for part in term):
            raise ConformalError(
                f"The model refers to columns by position, and the term "
                f"{':'.join(part.name for part in term)} has a column for each level that a fit "
                "happens to see. Refer to the columns by name."
            )
