"""The options that name a column: `by=`, `cluster=`, `sample_weight=` and `shift=`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, combinations, first_of_each
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels, numbers
from pdconformal.formula.columns import categories, find_levels, recode, renumber

Key = tuple[Any, ...]  # a group's value in each column


def group_columns(by: Any, frame: pd.DataFrame) -> list[Hashable]:
    """The columns that `by` names."""
    is_several = isinstance(by, list) or (isinstance(by, tuple) and by not in frame.columns)
    names = list(by) if is_several else [by]
    if len(names) == len(frame) > frame.shape[1]:  # a value for each row, and not names
        names = []
    for name in names or [None]:
        check_column_name(name, "by", " or a list of names")
    return names


class Groups:
    """Numbers the groups. If `keeps_missing`, a missing value is a group like any other."""

    def __init__(self, names: list[Hashable], keeps_missing: bool) -> None:
        self.names, self.keeps_missing = names, keeps_missing
        self.known: list[Key] = []  # the groups of the training rows

    def present(self, frame: pd.DataFrame) -> Array:
        """The rows that have a group."""
        known = [column(frame, name, "by").notna().to_numpy() for name in self.names]
        return np.logical_and.reduce(known) | self.keeps_missing

    def learn(self, frame: pd.DataFrame, trained: Array) -> None:
        self.known = self._keys(frame, trained)[1]

    def read(self, frame: pd.DataFrame, usable: Array) -> tuple[Array, list[str]]:
        """The usable rows' codes, and each code in words. New groups follow the known ones."""
        codes, keys = self._keys(frame, usable)
        numbers = {key: code for code, key in enumerate(self.known)}
        group = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)[codes]
        return group, [self._words(key) for key in numbers]

    def check_some_are_known(self, batch: Batch) -> None:
        group, names = batch.rows.group, batch.group_names
        if group is not None and len(group) and group.min() >= len(self.known):
            known = [key[0] if len(key) == 1 else key for key in self.known]
            raise ConformalError(
                f"No training row has {names[group[0]]}, so that group cannot be calibrated. The "
                f"groups are {listing(known)}. Recode those rows, or leave out by=."
            )

    def _words(self, key: Key) -> str:
        values = ("(missing)" if value is None else listing([value]) for value in key)
        return " and ".join(f"{n} = {v}" for n, v in zip(self.names, values, strict=True))

    def _keys(self, frame: pd.DataFrame, chosen: Array) -> tuple[Array, list[Key]]:
        """Each chosen row's code, and the values behind each code, spelt as in training."""
        columns = []
        for j, name in enumerate(self.names):
            known = list({key[j] for key in self.known} - {None})
            columns.append(recode(categories(column(frame, name, "by")), known)[chosen])
        codes = pd.factorize(combinations([values.codes for values in columns], chosen.sum()))[0]
        first = first_of_each(codes)
        return codes, list(zip(*(labels(pd.Series(v[first])) for v in columns), strict=True))


# The clusters of `cluster=`: rows that belong together, and so are held out together.


class Clusters:
    """Numbers the training rows' clusters, in order of first appearance."""

    def __init__(self, name: Hashable, frame: pd.DataFrame, trained: Array) -> None:
        self.name = name
        self.codes, self.known = cluster_codes(name, frame, trained)
        if len(self.known) < 2:
            raise ConformalError(
                f"Every row has the same {name!r}, so no cluster is left to fit to when that one "
                "is held out. alpha=0.1 needs at least 9 clusters."
            )

    def read(self, frame: pd.DataFrame, usable: Array) -> Array:
        """Each usable row's training cluster, or -1 for a new one. New rows need not say."""
        if self.name not in frame.columns:
            return np.full(int(usable.sum()), -1)
        codes, distinct = pd.factorize(labels(column(frame, self.name, "cluster")))
        return renumber(codes[usable], find_levels(distinct.tolist(), self.known))


def cluster_codes(name: Hashable, frame: pd.DataFrame, chosen: Array) -> tuple[Array, list]:
    """The cluster of each row in a mask, and the value behind each code."""
    check_column_name(name, "cluster")
    codes, distinct = pd.factorize(labels(column(frame, name, "cluster")[chosen]))
    if (codes < 0).any():
        raise ConformalError(
            f"The cluster column {name!r} is missing in the rows "
            f"{listing(frame.index[chosen][codes < 0])}. Give each row its cluster, or drop them."
        )
    return codes, distinct.tolist()


def clusters_if_given(name: Hashable | None, frame: pd.DataFrame) -> Array | None:
    """A code for each row's cluster, if the frame says. Rows that lack one count as one cluster."""
    if name is None or name not in frame.columns:
        return None
    return pd.factorize(column(frame, name, "cluster"), use_na_sentinel=False)[0]


def effective_rows(cluster: Array) -> int:
    """How many independent rows these are worth if, at worst, a cluster's rows all fare alike."""
    sizes = np.unique(cluster, return_counts=True)[1]
    return len(cluster) ** 2 // max(int(sizes @ sizes), 1)


def is_dated(values: pd.Series | pd.Index) -> bool:
    """Whether they are stored as dates or as periods."""
    return values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype)


def check_column_name(name: Any, option: str, also: str = "") -> None:
    if not isinstance(name, str | int | np.integer | tuple) or isinstance(name, bool):
        raise ConformalError(
            f"{option}= takes the name of a column{also}, so that new rows can have it too. "
            f"Add the values to the frame first: df.assign(name=values), then {option}='name'."
        )


# The options that give each row a weight: `sample_weight` and `shift`.


class Weights:
    """A column of weights: finite, and not negative."""

    def __init__(self, name: Any, option: str, also: str = "") -> None:
        check_column_name(name, option, also)
        self.name, self.option, self.title = name, option, f"The {option} column {name!r}"

    def read(self, frame: pd.DataFrame, usable: Array, response: list[Hashable]) -> Array:
        """The weights of the usable rows, which may not depend on the `response`."""
        values = numbers(column(frame, self.name, self.option))[usable]
        self.check(values, frame.index, usable)
        return values

    def check(self, values: Array, index: pd.Index, usable: Array) -> None:
        faults = {"missing": np.isnan(values), "negative": values < 0, "infinite": np.isinf(values)}
        for fault, bad in faults.items():
            if bad.any():
                raise ConformalError(
                    f"{self.title} is {fault} in the rows {listing(index[usable][bad])}. Give "
                    "each row a finite weight of zero or more, or drop those rows."
                )


class ShiftFunction(Weights):
    """Likelihood ratios that a function computes from the predictors."""

    name, title = None, "The shift function"

    def __init__(self, function: Callable[[pd.DataFrame], Any]) -> None:
        self.function = function

    def read(self, frame: pd.DataFrame, usable: Array, response: list[Hashable]) -> Array:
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
