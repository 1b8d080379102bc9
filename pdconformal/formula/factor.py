"""`Factor`: one expression of the formula, as columns of numbers or as codes of levels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import MISSING, UNSEEN, Array, placed
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.formula.columns import (
    Column,
    categories,
    find_levels,
    kind_of,
    kind_of_value,
    numbers,
    renumber,
)
from pdconformal.formula.expression import Expression, States, new_states
from pdconformal.formula.quantiles import RecordingState
from pdconformal.formula.r.syntax import across_rows_error
from pdconformal.formula.table import MISSING_LEVEL, ColumnTable
from pdconformal.formula.text import numbers_as_text_message

Values = Any  # a list of float64 columns, or a pd.Categorical
Fills = Mapping[Hashable, Any]  # for each imputed column, what its missing values get


class EncodedFactor(NamedTuple):
    columns: list[Array]  # numbers, or one column of codes
    unseen: list[Hashable]  # the levels that training lacked
    undefined: Array  # a mask of the rows with a value such as log(0)


class Factor:
    """One expression of the formula, and what training showed it to be.

    If it `imputes`, its missing values are filled, or get a level. Otherwise they are left for the
    model. If it is `uncoded`, the model reads the column itself, and X has only a column of zeros.
    """

    learns = False  # whether it learns knots, a scale or the like from the rows
    learns_only_quantiles = False
    width = 0  # of a numeric factor
    levels: tuple[Hashable, ...] | None = None  # of a categorical one

    def __init__(
        self,
        expression: Expression,
        columns: Mapping[Hashable, Column],
        imputes: bool = False,
        uncoded: bool = False,
    ) -> None:
        self.expression, self.name, self.columns = expression, expression.text, columns
        self.imputes, self.uncoded = imputes, uncoded
        #: Its columns, less those whose missing values it deals with itself, as is.na(x) does.
        self.required = [k for k in expression.labels if k not in expression.columns_it_fills]

    @property
    def fills_missing(self) -> bool:
        return self.imputes and self.levels is None

    @property
    def is_rebuilt(self) -> bool:
        """Whether its values can differ from one refit to another."""
        return self.learns or self.fills_missing

    def complete_rows(self, table: ColumnTable) -> ColumnTable:
        """Its own columns, in the rows that have all that it requires."""
        return table.only(self.expression.labels).where(table.has(self.required))

    def learn(self, training: ColumnTable) -> States:
        """Find its width or its levels, and return the knots, scales and so on that it learns."""
        table = self.complete_rows(training)
        if not len(table):
            raise ConformalError(f"No training row has a value for {self.name}. Leave it out.")
        recorded = defaultdict[int, Any](RecordingState)
        values = self.evaluate(table, recorded)
        self.learns = any(recorded.values())
        self.learns_only_quantiles = all(
            state.keys() == state.asked.keys()
            and not any(recorded.get(inner) for inner in self.expression.nested_calls[call])
            for call, state in recorded.items()
            if state
        )
        states = new_states() | {call: dict(state) for call, state in recorded.items()}
        self.check_row_wise(table, values, states)
        if isinstance(values, pd.Categorical):
            # When bins move in a refit, an empty one may fill.
            levels = [*values.categories[_occurs(values) | self.learns]]
            if self.imputes and len(table) < len(training) and MISSING_LEVEL not in levels:
                levels.append(MISSING_LEVEL)
            self.levels = tuple(levels)
        else:
            self.width = len(values)
        return states

    def evaluate(self, table: ColumnTable, states: States) -> Values:
        """Run the expression on rows that have no missing values."""
        expression = self.expression
        first = expression.labels[0]
        if self.uncoded or not len(table):  # a user's code is not run on empty columns
            return [np.zeros(len(table))] * (self.width or 1)
        if expression.is_column and self.columns[first].kind != "logical":
            return table[first] if self.columns[first].is_categorical else [table[first]]
        try:
            result = expression.evaluate(self.columns, table.values, states)
        except ConformalError as error:
            raise self._likely_cause(table) or error from error.__cause__
        return self._as_values(result, len(table))

    def _as_values(self, result: Any, n: int) -> Values:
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
            raise self._not_row_wise()
        if isinstance(series.dtype, pd.CategoricalDtype):
            return series.array
        if kind_of(series) not in ("text", "logical"):
            return [numbers(series)]
        values = categories(series)
        kinds = sorted(set(map(kind_of_value, values.categories)))
        if len(kinds) > 1:
            raise ConformalError(
                f"{self.name} gives a mix of {' and '.join(kinds)} values. Make them one kind."
            )
        return values

    def _likely_cause(self, table: ColumnTable) -> ConformalError | None:
        """Code that fails was probably given text for numbers, or a vector of another length."""
        if self.expression.vectors:
            return self._not_row_wise()
        for label in self.expression.labels:
            values = table[label]
            if self.columns[label].kind == "text" and isinstance(values, pd.Categorical):
                cause = numbers_as_text_message(label, values)
                if cause:
                    return ConformalError(f"Cannot evaluate {self.name}. {cause}")
        return None

    def encode(self, table: ColumnTable, states: States, fills: Fills) -> EncodedFactor:
        """Evaluate any rows, with or without missing values, as numbers or as codes of levels."""
        if self.fills_missing:
            table = self._filled(table, fills)
        complete = table.has(self.required)
        values = self.evaluate(self.complete_rows(table), states)
        undefined = placed(is_undefined(values), complete, False)
        if self.levels is None:
            return EncodedFactor(
                [placed(v, complete) for v in self._numbers(values)], [], undefined
            )
        codes, unseen = _codes(values, self.levels)
        blank = MISSING
        if self.imputes:
            blank = self.levels.index(MISSING_LEVEL) if MISSING_LEVEL in self.levels else UNSEEN
        return EncodedFactor([placed(codes, complete, blank)], unseen, undefined)

    def _filled(self, table: ColumnTable, fills: Fills) -> ColumnTable:
        filled = {label: table[label] for label in self.expression.labels}
        for label, missing in table.missing(self.required).items():
            if label in fills:
                filled[label] = np.where(missing, fills[label], table[label])
            else:  # a category inside a number, as in I(x * (g == "a")), counts as its first level
                filled[label] = table[label].copy()
                filled[label][missing] = self.columns[label].levels[0]
        return ColumnTable(filled, len(table))

    def _numbers(self, values: Values) -> list[Array]:
        is_categorical = isinstance(values, pd.Categorical)
        if is_categorical and kind_of(pd.Series(values)) != "text":
            return [numbers(pd.Series(values))]
        if is_categorical or len(values) != self.width:
            raise ConformalError(
                f"{self.name} gave {self.width} numeric column(s) in training, and gives something "
                "else for other rows. Compute it as a column of the frame first."
            )
        return values

    def check_row_wise(self, table: ColumnTable, values: Values, states: States) -> None:
        """Rebuild a few rows alone. The extremes show a mean, a rank or a cap at a quantile."""
        if self.expression.is_column or not len(table):
            return
        first = values if isinstance(values, pd.Categorical) else values[0]
        columns = [getattr(column, "codes", column) for column in (first, *table.values.values())]
        extremes = (int(extreme(v)) for v in columns for extreme in (np.argmin, np.argmax))
        for row in {len(table) - 1, *extremes}:
            try:
                alone = self.evaluate(table.take([row]), states)
            except ConformalError as error:
                raise self._not_row_wise() from error
            if not _agrees(alone, values, row):
                raise self._not_row_wise()

    def _not_row_wise(self) -> ConformalError:
        if not self.expression.vectors:
            return across_rows_error(self.name)
        return ConformalError(
            f"{self.name} lines up your variable {listing(self.expression.vectors)} with the rows, "
            "but row-wise values come from the frame. Add it as a column with df.assign(...)."
        )

    def check_defined(self, undefined: Array, index: pd.Index) -> None:
        """Refuse values such as log(0), given a mask of them and the labels of the rows."""
        if not undefined.any():
            return
        rows = f"{counted(undefined.sum(), 'row')} (index {listing(index[undefined][:5])})"
        if self.levels is not None and "cut(" in self.name.replace(" ", ""):
            raise ConformalError(
                f"{self.name} gives no level in {rows}. Make its breaks cover every value (cut "
                "leaves out its lowest break unless include.lowest=TRUE), or drop those rows."
            )
        fix = "change the term (log1p(x) allows zeros)"
        if self.expression.is_column:
            fix = "mark them missing with df.replace([np.inf, -np.inf], np.nan)"
        raise ConformalError(
            f"{self.name} is infinite or undefined in {rows}. Drop those rows, or {fix}."
        )


def _occurs(values: pd.Categorical) -> Array:
    """Which of the categories some row has."""
    return np.isin(np.arange(len(values.categories)), values.codes)


def _codes(values: Values, levels: tuple[Hashable, ...]) -> tuple[Array, list[Hashable]]:
    """Positions among the levels, and the values that have none."""
    if not isinstance(values, pd.Categorical):
        values = categories(pd.Series(values[0]))
    positions = np.array(find_levels(values.categories.tolist(), levels), int)
    unseen = values.categories[(positions < 0) & _occurs(values)].tolist()
    return renumber(values.codes, positions), unseen


def _agrees(alone: Values, values: Values, row: int) -> bool:
    """Whether a row that was built alone has the values that it had among the others."""
    if isinstance(values, pd.Categorical):
        return isinstance(alone, pd.Categorical) and str(alone[0]) == str(values[row])
    if not isinstance(alone, list) or len(alone) != len(values):
        return False
    for value, column in zip(alone, values, strict=True):
        sample = np.abs(column[:1000])
        rounding = 1e-12 * sample.max(where=np.isfinite(sample), initial=0)
        if not np.isclose(value[0], column[row], rtol=1e-9, atol=rounding, equal_nan=True):
            return False
    return True


def is_undefined(values: Values) -> Array:
    """A mask of the rows that have no finite value, or no level."""
    if isinstance(values, pd.Categorical):
        return values.codes < 0
    return ~np.isfinite(values).all(axis=0)
