"""The options that give each row a value: `by`, `sample_weight` and `shift`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels, numbers


def _check_name(name: Any, option: str, also: str = "") -> None:
    if not isinstance(name, str | int | np.integer | tuple) or isinstance(name, bool):
        raise ConformalError(
            f"{option}= takes the name of a column{also}, so that new rows can have it too. "
            f"Add the values to the frame first: df.assign(name=values), then {option}='name'."
        )


class Weights:
    """A column of weights: finite, and not negative."""

    def __init__(self, name: Any, option: str) -> None:
        _check_name(name, option)
        self.name, self.option = name, option

    def __str__(self) -> str:
        return f"The {self.option} column {self.name!r}"

    def read(self, frame: pd.DataFrame, usable: Array, needed: Array | None = None) -> Array:
        values = numbers(column(frame, self.name, self.option))[usable]
        self.check(values, frame.index, usable, needed)
        return values

    def check(self, values: Array, index: pd.Index, usable: Array, needed: Array | None) -> None:
        faults = {"missing": np.isnan(values), "negative": values < 0, "infinite": np.isinf(values)}
        for fault, bad in faults.items():
            if (bad := bad if needed is None else bad & needed).any():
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
            _check_name(shift, "shift", " or a function of the frame")

    def __str__(self) -> str:
        return super().__str__() if self.function is None else "The shift function"

    def ratios(self, frame: pd.DataFrame, usable: Array, response: list[Hashable]) -> Array:
        if self.function is None:
            return self.read(frame, usable)
        if not usable.any():
            return np.empty(0)
        rows = frame[usable].drop(columns=response, errors="ignore")
        values = self._call(rows)
        self.check(values, frame.index, usable, None)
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


class Groups:
    """The groups of `by`, numbered as the training frame has them."""

    def __init__(self, by: Any, frame: pd.DataFrame) -> None:
        self.names = by if isinstance(by, list) else [by]
        if isinstance(by, tuple) and by not in frame.columns:
            self.names = list(by)
        for name in self.names or [None]:
            _check_name(name, "by", " or a list of names")
        self.codes: dict[tuple[Any, ...], int] = {}
        self.trained: set[int] = set()

    def present(self, frame: pd.DataFrame) -> Array:
        columns = [self._factorise(frame, name)[0] >= 0 for name in self.names]
        return np.logical_and.reduce(columns)

    def learn(self, frame: pd.DataFrame, trained: Array) -> Array:
        codes, keys = self._keys(frame)
        group = np.array([self.codes.setdefault(key, len(self.codes)) for key in keys], int)[codes]
        self.trained = set(np.flatnonzero(np.bincount(group[trained])).tolist())
        return group

    def read(self, frame: pd.DataFrame) -> Array:
        codes, keys = self._keys(frame)
        for key in keys:
            if self.codes.get(key) not in self.trained:
                known = [
                    k[0] if len(k) == 1 else k for k, c in self.codes.items() if c in self.trained
                ]
                raise ConformalError(
                    f"No training row has {self._words(key)}, so that group cannot be "
                    f"calibrated. The groups are {listing(known)}. Drop those rows, or leave "
                    "out by=."
                )
        return np.array([self.codes[key] for key in keys], int)[codes]

    def describe(self, code: int) -> str:
        return self._words(list(self.codes)[code])

    def _words(self, key: tuple[Any, ...]) -> str:
        return " and ".join(f"{n} = {listing([v])}" for n, v in zip(self.names, key, strict=True))

    def _factorise(self, frame: pd.DataFrame, name: Hashable) -> tuple[Array, Array]:
        codes, distinct = pd.factorize(column(frame, name, "by"))
        values = labels(pd.Series(distinct, name=name))
        missing = np.append(pd.isna(values), True)
        return np.where(missing[codes], -1, codes), values

    def _keys(self, frame: pd.DataFrame) -> tuple[Array, list[tuple[Any, ...]]]:
        """Each row's code, and the values behind each code."""
        codes = np.zeros(len(frame), int)
        keys: list[tuple[Any, ...]] = [()]
        for name in self.names:
            inner, values = self._factorise(frame, name)
            codes, pairs = pd.factorize(codes * len(values) + inner)
            keys = [(*keys[pair // len(values)], values[pair % len(values)]) for pair in pairs]
        return codes, keys
