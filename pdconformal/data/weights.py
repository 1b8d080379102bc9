"""The options that give each row a weight: `sample_weight` and `shift`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, numbers


def check_column_name(name: Any, option: str, also: str = "") -> None:
    if not isinstance(name, str | int | np.integer | tuple) or isinstance(name, bool):
        raise ConformalError(
            f"{option}= takes the name of a column{also}, so that new rows can have it too. "
            f"Add the values to the frame first: df.assign(name=values), then {option}='name'."
        )


class Weights:
    """A column of weights: finite, and not negative."""

    def __init__(self, name: Any, option: str) -> None:
        check_column_name(name, option)
        self.name, self.option = name, option

    def __str__(self) -> str:
        return f"The {self.option} column {self.name!r}"

    def read(self, frame: pd.DataFrame, usable: Array) -> Array:
        values = numbers(column(frame, self.name, self.option))[usable]
        self.check(values, frame.index, usable)
        return values

    def check(self, values: Array, index: pd.Index, usable: Array) -> None:
        faults = {"missing": np.isnan(values), "negative": values < 0, "infinite": np.isinf(values)}
        for fault, bad in faults.items():
            if bad.any():
                raise ConformalError(
                    f"{self} is {fault} in the rows {listing(index[usable][bad])}. Give each row "
                    "a finite weight of zero or more, or drop those rows."
                )


class Shift(Weights):
    """Likelihood ratios: a column, or a function of the predictors."""

    def __init__(self, shift: Any) -> None:
        self.function = shift if callable(shift) else None
        self.name, self.option = None if callable(shift) else shift, "shift"
        if self.function is None:
            check_column_name(shift, "shift", " or a function of the frame")

    def __str__(self) -> str:
        return super().__str__() if self.function is None else "The shift function"

    def ratios(self, frame: pd.DataFrame, usable: Array, response: list[Hashable]) -> Array:
        if self.function is None:
            return self.read(frame, usable)
        if not usable.any():
            return np.empty(0)
        rows = frame[usable].drop(columns=response, errors="ignore")
        values = self._call(rows)
        self.check(values, frame.index, usable)
        for place in {values.argmin(), values.argmax()}:
            if not np.allclose(self._call(rows.iloc[[place]]), values[place], rtol=1e-5, atol=0):
                raise ConformalError(
                    "The shift function gives a row a weight that depends on the other rows. "
                    "Do not normalise the weights; their scale does not matter."
                )
        return values

    def _call(self, rows: pd.DataFrame) -> Array:
        assert self.function is not None
        try:
            values = np.array(self.function(rows.copy()), dtype=float)
        except Exception as error:
            raise ConformalError(
                f"The shift function failed ({type(error).__name__}: {error}). It gets a frame "
                "without the response, and must return one number for each row."
            ) from error
        if values.size != len(rows):
            raise ConformalError(
                f"The shift function gave {values.size:,} values for {len(rows):,} rows. It must "
                "compute one weight for each row of the frame that it gets."
            )
        return values.reshape(-1)
