"""`Factor`: one expression of the formula, as columns of numbers or as codes of levels."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import MISSING, UNSEEN
from pdconformal.errors import ConformalError, listing, warn
from pdconformal.formula.columns import (
    Column,
    ColumnValues,
    categories,
    find,
    kind_of,
    kind_of_value,
    numbers,
    renumber,
)
from pdconformal.formula.expression import Expression, States, is_one_of
from pdconformal.formula.gaps import GAP_LEVEL, is_gap
from pdconformal.formula.limits import MAX_COLUMNS, check_size
from pdconformal.formula.r import bases
from pdconformal.formula.r.syntax import across_rows_error
from pdconformal.formula.text import (
    check_identifier,
    check_numbers_as_text,
    numbers_as_text_message,
    warn_of_variants,
)

Data = Mapping[Hashable, ColumnValues]
Values = Any  # a list of float64 columns, or a pd.Categorical


def new_states() -> States:
    return defaultdict(dict)


def take(data: Data, rows: Any) -> dict[Hashable, ColumnValues]:
    return {label: values[rows] for label, values in data.items()}


def selection(mask: np.ndarray) -> Any:
    """An index that makes no copy when it selects everything."""
    return slice(None) if mask.all() else mask


class EncodedFactor(NamedTuple):
    columns: list[np.ndarray]  # numbers, or one column of codes
    undefined: np.ndarray  # the rows with a value such as log(0)
    unseen: list[Hashable]  # the levels that training lacked


@dataclass(eq=False)
class Factor:
    """One expression of the formula, and what training showed it to be."""

    expression: Expression
    columns: Mapping[Hashable, Column]
    imputes: bool = False  # whether gaps are filled, or else left for the model
    uncoded: bool = False  # the model reads the column itself, and X has only a column of zeros
    learns: bool = False  # whether it learns knots, a scale or the like from the rows
    learns_only_quantiles: bool = False
    width: int = 0  # of a numeric factor
    levels: tuple[Hashable, ...] | None = None  # of a categorical one

    @property
    def name(self) -> str:
        return self.expression.text

    @property
    def required(self) -> list[Hashable]:
        """Its columns, less those whose gaps it deals with itself, as is.na(x) does."""
        return [
            label
            for label in self.expression.labels
            if label not in self.expression.gap_filling_columns
        ]

    @property
    def is_rebuilt(self) -> bool:
        """Whether its values can differ from one refit to another."""
        return self.learns or (self.imputes and self.levels is None)

    def gaps(self, data: Data) -> np.ndarray:
        found = np.zeros(len(data[self.expression.labels[0]]), bool)
        for label in self.required:
            found |= is_gap(data[label])
        return found

    def encode_rows(
        self, data: Data, states: States, fills: Mapping[Hashable, Any]
    ) -> EncodedFactor:
        """Evaluate and encode any rows, with or without gaps."""
        data = {label: data[label] for label in self.expression.labels}
        gaps = self.gaps(data)
        if self.imputes and self.levels is None and gaps.any():
            data |= {label: self._filled(label, data[label], fills) for label in self.required}
            gaps[:] = False
        values = None if gaps.all() else self.evaluate(take(data, selection(~gaps)), states)
        return self.encode(values, gaps)

    def _filled(
        self, label: Hashable, values: ColumnValues, fills: Mapping[Hashable, Any]
    ) -> ColumnValues:
        if label in fills:
            return np.where(np.isnan(values), fills[label], values)
        # A category inside a number, as in I(x * (g == "a")), counts as its first level.
        filled = values.copy()
        filled[is_gap(values)] = self.columns[label].levels[0]
        return filled

    def evaluate(self, data: Data, states: States) -> Values:
        """Run the expression on rows that have no gaps."""
        expression = self.expression
        first = expression.labels[0]
        if self.uncoded:
            return [np.zeros(len(data[first]))]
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
            if is_text and (
                cause := numbers_as_text_message(label, values.categories.tolist(), values.codes)
            ):
                return ConformalError(f"Cannot evaluate {self.name}. {cause}")
        return None

    def not_row_wise(self) -> ConformalError:
        if not self.expression.vectors:
            return across_rows_error(self.name)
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

    def encode(self, values: Values | None, gaps: np.ndarray) -> EncodedFactor:
        """From the values of the rows without gaps to columns for all the rows."""
        bad, unseen = np.zeros(len(gaps), bool), list[Hashable]()
        if values is None:  # a user's code is not run on empty columns
            columns = [np.empty(0, int)] * (self.width or 1)
        else:
            columns, unseen = (
                (self._numbers(values), []) if self.levels is None else self._codes(values)
            )
            if (found := undefined(values)) is not None:
                bad[~gaps] = found
        if values is None or gaps.any():
            gap: float = np.nan if self.levels is None else MISSING
            if self.levels is not None and self.imputes:
                gap = self.levels.index(GAP_LEVEL) if GAP_LEVEL in self.levels else UNSEEN
            placed = np.full((len(columns), len(gaps)), gap)
            placed[:, ~gaps] = columns
            columns = list(placed)
        return EncodedFactor(columns, bad, unseen)

    def _codes(self, values: Values) -> tuple[list[np.ndarray], list[Hashable]]:
        if not isinstance(values, pd.Categorical):
            values = categories(pd.Series(values[0]))
        positions = np.array(find(values.categories.tolist(), self.levels or ()), int)
        occurs = np.bincount(values.codes + 1, minlength=len(positions) + 1)[1:] > 0
        unseen = values.categories[occurs & (positions < 0)].tolist()
        return [renumber(values.codes, positions)], unseen

    def _numbers(self, values: Values) -> list[np.ndarray]:
        is_categorical = isinstance(values, pd.Categorical)
        if is_categorical and kind_of(pd.Series(values)) != "text":
            return [numbers(pd.Series(values))]
        if is_categorical or len(values) != self.width:
            raise ConformalError(
                f"{self.name} gave {self.width} numeric column(s) in training, and gives something "
                "else for other rows. Compute it as a column of the frame first."
            )
        return values

    def check_text(self, data: Data, by_dot: Collection[Hashable]) -> None:
        """Refuse a column that would get one coefficient for each number, date or id."""
        for label in self.expression.labels if self.levels else ():
            column, values = self.columns[label], data[label]
            if not column.is_categorical or label in self.expression.as_factor:
                continue
            # A column that is only tested, as in I(code == "01"), can hold anything.
            if not self.expression.is_column and not set(self.levels or ()) & set(column.levels):
                continue
            if column.kind == "text":
                check_numbers_as_text(label, column.levels, values.codes, label in by_dot)
            if self.expression.is_column:
                # An imputed gap is a level too, so a rarely filled column is not taken for an id.
                codes = np.where(values.codes < 0, len(column.levels), values.codes)
                check_identifier(label, column.levels, codes, label in by_dot)

    def check_level_count(self, series: pd.Series, sample: pd.Series, by_dot: bool) -> None:
        """Refuse a column at once if a sample of its usable rows has too many levels."""
        label, is_column = self.expression.labels[0], self.expression.is_column
        column, values = Column.learn(label, sample, as_factor=not is_column)
        if len(column.levels) <= MAX_COLUMNS:
            return
        if column.kind == "text":
            check_numbers_as_text(label, column.levels, values.codes, by_dot)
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
        outermost = len(expression.nested_calls) - 1
        learned = {key for key, state in states.items() if state}
        return is_one_of(expression.function(expression.tree), rescalings) and learned == {
            outermost
        }

    def standardising_ddof(self, states: States) -> int | None:
        """1 if it is scale(x) and 0 if it is standardize(x), with no options and a fixed x."""
        call = self.expression.tree
        if not (isinstance(call, ast.Call) and len(call.args) == 1 and self.is_rescaling(states)):
            return None
        if any(keyword.arg != "_state" for keyword in call.keywords):
            return None
        return {bases.scale: 1, bases.standardize: 0}.get(self.expression.function(call))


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
