"""The groups of `by=`, within which the scores are ranked."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.data.weights import check_column_name
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels
from pdconformal.formula.columns import find_levels

Key = tuple[Any, ...]  # a group's value in each column


class Groups:
    """Numbers the groups. If `keeps_gaps`, a missing value is a group like any other."""

    def __init__(self, by: Any, frame: pd.DataFrame, keeps_gaps: bool) -> None:
        self.names = by if isinstance(by, list) else [by]
        if isinstance(by, tuple) and by not in frame.columns:
            self.names = list(by)
        if len(self.names) == len(frame) > frame.shape[1]:  # a value for each row, and not names
            self.names = []
        for name in self.names or [None]:
            check_column_name(name, "by", " or a list of names")
        self.keeps_gaps = keeps_gaps
        self.known: list[Key] = []  # the groups of the training rows

    def present(self, frame: pd.DataFrame) -> Array:
        """The rows that have a group."""
        known = [column(frame, name, "by").notna().to_numpy() for name in self.names]
        return np.logical_and.reduce(known) | self.keeps_gaps

    def learn(self, frame: pd.DataFrame, trained: Array) -> None:
        self.known = list(dict.fromkeys(self._keys(frame, trained)[1]))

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
        codes = np.zeros(int(chosen.sum()), int)
        keys: list[Key] = [()]
        for j, name in enumerate(self.names):
            inner, distinct = pd.factorize(column(frame, name, "by"))
            values = labels(pd.Series(distinct, name=name)).tolist()
            known = list({key[j] for key in self.known} - {None})
            places = find_levels(values, known)
            values = [
                None,
                *(known[k] if k >= 0 else v for v, k in zip(values, places, strict=True)),
            ]
            codes, pairs = pd.factorize(codes * len(values) + inner[chosen] + 1)
            keys = [(*keys[pair // len(values)], values[pair % len(values)]) for pair in pairs]
        return codes, keys
