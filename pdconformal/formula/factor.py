"""An expression's values as columns of numbers or as codes of levels, checked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing, warn
from pdconformal.formula.columns import (
    Clean,
    Column,
    categories,
    find,
    kind_of,
    kind_of_value,
    numbers,
    renumber,
)
from pdconformal.formula.expression import Expression, States, among
from pdconformal.formula.limits import MAX_COLUMNS, check_size
from pdconformal.formula.r import bases
from pdconformal.formula.r.syntax import across_rows
from pdconformal.formula.text import check_disguise, check_identifier, disguise, warn_of_variants

Data = Mapping[Hashable, Clean]
Values = Any  # a list of float64 columns, or a pd.Categorical


def new_states() -> States:
    return defaultdict(dict)


def take(data: Data, rows: Any) -> dict[Hashable, Clean]:
    return {label: values[rows] for label, values in data.items()}


def selection(mask: np.ndarray) -> Any:
    """An index that makes no copy when it selects everything."""
    return slice(None) if mask.all() else mask


@dataclass(eq=False)
class Factor:
    """One expression of the formula, and what training showed it to be."""

    expression: Expression
    columns: Mapping[Hashable, Column]
    learns: bool = False
    width: int = 0  # of a numeric factor
    levels: tuple[Hashable, ...] | None = None  # of a categorical one
    trained: tuple[Hashable, ...] = ()  # the levels that some trainable row had

    @property
    def name(self) -> str:
        return self.expression.text

    def evaluate(self, data: Data, states: States) -> Values:
        expression = self.expression
        first = expression.labels[0]
        if expression.is_column and self.columns[first].kind != "logical":
            return data[first] if self.columns[first].is_categorical else [data[first]]
        try:
            result = expression.evaluate(self.columns, data, states)
        except ConformalError as error:
            raise self._likely_cause(data) or error from error.__cause__
        return self._tidy(result, len(data[first]))

    def _tidy(self, result: Any, n: int) -> Values:
        result = getattr(result, "__wrapped__", result)  # formulaic's FactorValues
        try:
            if isinstance(result, dict):
                result = np.column_stack(list(result.values()))
            if not isinstance(result, pd.Series | pd.Categorical):
                result = np.atleast_1d(result)
            if len(result) == n and result.ndim == 2:
                return list(result.astype(np.float64, copy=False).T)
            series = pd.Series(result, name=self.name)
        except (ValueError, TypeError) as error:
            raise ConformalError(f"{self.name} does not give numbers or categories.") from error
        if len(series) != n:
            raise self.not_row_wise()
        if isinstance(series.dtype, pd.CategoricalDtype):
            return series.array
        if kind_of(series) not in ("text", "logical"):
            return [numbers(series)]
        values = categories(series)
        if len(kinds := sorted(set(map(kind_of_value, values.categories)))) > 1:
            raise ConformalError(
                f"{self.name} gives a mix of {' and '.join(kinds)} values. Make them one kind."
            )
        return values

    def _likely_cause(self, data: Data) -> ConformalError | None:
        """Code that fails was probably given text for numbers, or a vector of another length."""
        if self.expression.vectors:
            return self.not_row_wise()
        for label in self.expression.labels:
            values = data[label]
            is_text = self.columns[label].kind == "text" and isinstance(values, pd.Categorical)
            if is_text and (cause := disguise(label, values.categories.tolist(), values.codes)):
                return ConformalError(f"Cannot evaluate {self.name}. {cause}")
        return None

    def not_row_wise(self) -> ConformalError:
        if not self.expression.vectors:
            return across_rows(self.name)
        return ConformalError(
            f"{self.name} lines up your variable {listing(self.expression.vectors)} with the rows, "
            "but row-wise values come from the frame. Add it as a column with df.assign(...)."
        )

    def check_row_wise(self, data: Data, values: Values, states: States) -> None:
        """Rebuild a few rows alone. The extremes show a mean, a rank or a cap at a quantile."""
        if self.expression.is_column:
            return
        data = {label: data[label] for label in self.expression.labels}
        is_categorical = isinstance(values, pd.Categorical)
        spread = [*([values] if is_categorical else values[:1]), *data.values()]
        spread = [getattr(column, "codes", column) for column in spread]
        rows = {len(spread[0]) - 1, *(int(f(c)) for c in spread for f in (np.argmin, np.argmax))}
        for row in rows:
            try:
                alone = self.evaluate(take(data, [row]), states)
            except ConformalError as error:
                raise self.not_row_wise() from error
            if is_categorical:
                same = isinstance(alone, pd.Categorical) and str(alone[0]) == str(values[row])
            else:
                same = isinstance(alone, list) and len(alone) == len(values)
                same = same and all(map(partial(_agrees, row), alone, values))
            if not same:
                raise self.not_row_wise()

    def check_finite(self, values: Values, index: pd.Index) -> None:
        """Refuse values such as log(0). `index` has the rows' labels."""
        if (bad := undefined(values)) is None:
            return
        rows = f"{bad.sum():,} row{'s' * int(bad.sum() > 1)} (index {listing(index[bad][:5])})"
        if isinstance(values, pd.Categorical) and "cut(" in self.name.replace(" ", ""):
            raise ConformalError(
                f"{self.name} gives no level in {rows}. Make its breaks cover every "
                "value (cut leaves out its lowest break unless include.lowest=TRUE), or drop those "
                "rows."
            )
        fix = "Drop those rows, or change the term (log1p(x) allows zeros)."
        if self.expression.is_column:
            fix = (
                "Drop those rows, or mark them missing with df.replace([np.inf, -np.inf], np.nan)."
            )
        raise ConformalError(f"{self.name} is infinite or undefined in {rows}. {fix}")

    def encode(self, values: Values) -> list[np.ndarray]:
        """Columns of numbers, or one column of positions in `levels` (-1 for any other value)."""
        is_categorical = isinstance(values, pd.Categorical)
        if self.levels is not None:
            if not is_categorical:
                values = categories(pd.Series(values[0]))
            return [renumber(values.codes, find(values.categories.tolist(), self.levels))]
        if is_categorical and kind_of(pd.Series(values)) != "text":
            return [numbers(pd.Series(values))]
        if is_categorical or len(values) != self.width:
            raise ConformalError(
                f"{self.name} gave {self.width} numeric column(s) in training, and gives something "
                "else for other rows. Compute it as a column of the frame first."
            )
        return values

    def no_rows(self) -> list[np.ndarray]:
        """What `encode` would give, without running a user's code on empty columns."""
        return [np.empty(0)] * self.width if self.levels is None else [np.empty(0, dtype=np.intp)]

    def check_levels(self, values: Values) -> None:
        """Refuse a level that training never had."""
        if self.levels is None:
            return
        values = values if isinstance(values, pd.Categorical) else categories(pd.Series(values[0]))
        found = values.categories[np.flatnonzero(np.bincount(values.codes))].tolist()
        if new := [v for v, at in zip(found, find(found, self.trained), strict=True) if at < 0]:
            raise ConformalError(
                f"{self.name} has the level {listing(new)} in the new rows, which no training row "
                f"had. The known levels are {listing(self.trained, 15)}. Drop or recode those rows."
            )

    def check_text(self, data: Data, by_dot: Collection[Hashable]) -> None:
        """Refuse a column that would get one coefficient for each number, date or id."""
        for label in self.expression.labels if self.levels else ():
            column, values = self.columns[label], data[label]
            if not column.is_categorical or label in self.expression.as_factor:
                continue
            # A column that is only tested, as in I(code == "01"), can hold anything.
            if not self.expression.is_column and not set(self.trained) & set(column.levels):
                continue
            if column.kind == "text":
                check_disguise(label, column.levels, values.codes, label in by_dot)
            if self.expression.is_column:
                check_identifier(label, column.levels, values.codes, label in by_dot)

    def check_level_count(self, series: pd.Series, sample: pd.Series, by_dot: bool) -> None:
        """Refuse a column at once if a sample of its usable rows has too many levels."""
        label, is_column = self.expression.labels[0], self.expression.is_column
        column, values = Column.learn(label, sample, as_factor=not is_column)
        if len(column.levels) <= MAX_COLUMNS:
            return
        if column.kind == "text":
            check_disguise(label, column.levels, values.codes, by_dot)
        codes = pd.factorize(series.dropna())[0]
        if is_column:
            check_identifier(label, column.levels, codes, by_dot)
        check_size(f"The term {self.name}", codes.max() + 1)

    def warn_of_levels(self) -> None:
        warn_of_variants(self.name, self.levels or ())
        is_test = not (self.expression.is_column or self.expression.as_factor)
        if is_test and self.levels and self.levels in [(False,), (True,)]:
            warn(
                f"{self.name} is {self.levels[0]} in every row, so it has no effect. Check the "
                "spelling of the values in it."
            )

    def is_rescaling(self, states: States) -> bool:
        """Whether relearning only shifts the factor's columns and mixes them linearly."""
        expression = self.expression
        rescalings = (bases.scale, bases.center, bases.standardize, bases.poly)
        outermost = len(expression.inner) - 1
        learned = {key for key, state in states.items() if state}
        return among(expression.function(expression.tree), rescalings) and learned == {outermost}


def _agrees(row: int, alone: np.ndarray, column: np.ndarray) -> bool:
    """Whether a value built alone is the column's, but for rounding."""
    sample = column[:1000]
    size = np.abs(sample[np.isfinite(sample)]).max(initial=0)
    return bool(np.isclose(alone[0], column[row], 1e-9, 1e-12 * size, equal_nan=True))


def undefined(values: Values) -> np.ndarray | None:
    """The rows that have no finite value or no level, if there are any."""
    if isinstance(values, pd.Categorical):
        bad = values.codes < 0
        return bad if bad.any() else None
    if all(np.isfinite(column).all() for column in values):
        return None
    return ~np.isfinite(values).all(axis=0)
