"""How each term reaches an estimator: as dummies or as levels, in an array or in a frame."""

from __future__ import annotations

import copy
import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError, suggestion
from pdconformal.models.libraries import LIBRARIES, library_of
from pdconformal.models.libraries.base import flattened
from pdconformal.models.scikit.column_requests import ColumnRequests
from pdconformal.models.scikit.wrappers import components

CATEGORY = pd.CategoricalDtype()


class InputPlan:
    """It is decided once, for all the fits. `dtypes` are those of the user's frame."""

    def __init__(self, estimator: Any, rows: Rows, dtypes: Mapping[Hashable, Any]) -> None:
        self.requests = requests = ColumnRequests.of(estimator)
        self.layout = layout = rows.layout
        self.stored = {str(label): dtype for label, dtype in dtypes.items()}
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
        stored = self.stored.get(name)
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
