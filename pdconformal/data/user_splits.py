"""Masks, folds and resamples as the user gives them, put in terms of the training rows."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.core.settings import is_count
from pdconformal.core.splitter import GivenSplits
from pdconformal.data.option_columns import Clusters, is_dated
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels

_FORECAST = "for a time series, use df.conformal.forecast"


@dataclass(frozen=True, eq=False)
class FrameSplitResolver:
    """The user's splits have a value for each row of the frame, incomplete rows included."""

    frame: pd.DataFrame
    trained: Array  # the positions of the training rows in the frame
    response: Array  # of the training rows
    seed: int
    clusters: Clusters | None = None

    def mask(self, value: Any) -> GivenSplits:
        values = self._per_row(value, "calibration")
        if values.isna().any() or not all(v in (0, 1) for v in values.drop_duplicates()):
            raise ConformalError(
                "calibration= must be a share, or True or False for every row. To pick rows by "
                "label, use df.index.isin(labels)."
            )
        mask = values.to_numpy(dtype=bool)
        if mask.all() or not mask.any():
            raise ConformalError(
                f"calibration= leaves no complete rows to {'fit' if mask.all() else 'calibrate'} "
                "on. Mark some rows True and others False."
            )
        self._check_whole_clusters(mask, "calibration")
        if self._is_chronological(mask):
            return GivenSplits(mask, f"the latest rows to calibrate on ({_FORECAST})")
        return GivenSplits(mask, "the calibration rows")

    def _is_chronological(self, mask: Array) -> bool:
        """Whether the marked rows come last: in the frame, or by any of its dates."""
        columns = [self.frame.index, *(values for _, values in self.frame.items())]
        orders = [np.arange(len(self.frame)), *(v.array for v in columns if is_dated(v))]
        return any(o[self.trained[mask]].min() > o[self.trained[~mask]].max() for o in orders)

    def folds(self, value: Any) -> GivenSplits | int:
        if is_count(value):
            count, unit = len(self.trained), "complete rows"
            if self.clusters:
                count, unit = len(self.clusters.known), "clusters"
            if value > count:
                raise ConformalError(
                    f"folds={value} is more than the {count} {unit}. Use fewer folds, or "
                    "jackknife_plus, which leaves out one at a time."
                )
            return int(value)
        if hasattr(value, "get_n_splits"):
            fold, random = self._split(value)
        else:
            given = column(self.frame, value, "folds") if np.isscalar(value) else value
            fold, random = pd.factorize(labels(self._per_row(given, "folds")))[0], False
        if (fold < 0).any():
            rows = listing(self.frame.index[self.trained[fold < 0]])
            raise ConformalError(f"folds= has no label for the rows {rows}. Give each row one.")
        if fold.min() == fold.max():
            raise ConformalError("folds= puts every complete row in one fold. Use two or more.")
        self._check_whole_clusters(fold, "folds")
        if self.clusters:  # a fold for each cluster involves no choice
            random |= len(np.unique(fold)) == len(self.clusters.known)
        elif (
            isinstance(value, str)
            and 10 < fold.max() + 1 < len(fold)
            and "fold" not in value.lower()
        ):
            raise ConformalError(
                f"folds={value!r} has {fold.max() + 1:,} values, like a column of subjects or "
                f"sites. Use cluster={value!r}, which holds them out whole and has a guarantee for "
                f"new ones. If they really are folds, pass folds=df[{value!r}]."
            )
        return GivenSplits(fold, None if random else "the folds")

    def resamples(self, value: Any) -> GivenSplits:
        n = len(self.frame)
        drawn = [np.asarray(r) for r in value] if np.iterable(value) else []
        if not drawn or not all(
            r.ndim == 1 and r.dtype.kind in "iu" and len(r) and r.min() >= 0 and r.max() < n
            for r in drawn
        ):
            raise ConformalError(
                "resamples= must be a count, or a list of arrays of row positions from 0 to "
                f"{n - 1:,}."
            )
        place = np.full(n, -1)
        place[self.trained] = np.arange(len(self.trained))
        drawn = [place[r][place[r] >= 0] for r in drawn]
        for rows in drawn if self.clusters else ():
            self._check_whole_clusters(np.isin(np.arange(len(self.trained)), rows), "resamples")
        return GivenSplits(drawn, "the resamples")

    def _check_whole_clusters(self, part: Array, option: str) -> None:
        if self.clusters is None:
            return
        cut = np.flatnonzero(pd.Series(part).groupby(self.clusters.codes).nunique() > 1)
        if len(cut):
            raise ConformalError(
                f"{option}= separates rows of the same {self.clusters.name!r} "
                f"({listing(self.clusters.known[g] for g in cut)}), and a cluster must be held out "
                f"whole. Leave {option}= at a number, which deals whole clusters."
            )

    def _per_row(self, value: Any, name: str) -> pd.Series:
        """One value for each row of the frame, cut down to the training rows."""
        index = self.frame.index
        try:
            values = pd.Series(value)
        except (TypeError, ValueError):
            values = pd.Series([])
        if len(values) != len(index):
            raise ConformalError(
                f"{name}= has {len(values):,} values, and the frame has {len(index):,} rows. Give "
                "one for each row, incomplete rows included."
            )
        labelled = isinstance(value, pd.Series) and not values.index.equals(index)
        if labelled and values.index.isin(index).all():
            raise ConformalError(
                f"{name}= is a Series with the frame's labels in another order. Use "
                ".reindex(df.index) to match it by label, or .to_numpy() to match it by position."
            )
        return values.iloc[self.trained]

    def _split(self, splitter: Any) -> tuple[Array, bool]:
        """Each training row's fold, and whether the folds are as good as random."""
        from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

        n, name = len(self.frame), type(splitter).__name__
        if type(splitter) is LeaveOneOut:
            return self.trained, True
        if isinstance(splitter, TimeSeriesSplit):
            raise ConformalError(
                f"folds={name}() fits to the past only, and this method needs folds that hold out "
                "each row once. To move the origin forward and calibrate on the errors, as it "
                'does, use df.conformal.forecast("y", time=...).'
            )
        groups = np.full(n, -1)
        by_group = "Group" in name
        if by_group and self.clusters is None:
            raise ConformalError(
                f"folds={name}() needs to know the groups. Name their column with cluster=, as in "
                'cluster="Subject"; folds=5 then deals whole clusters, with a guarantee.'
            )
        if self.clusters:
            groups[self.trained] = self.clusters.codes
        splitter = copy.deepcopy(splitter)
        if getattr(splitter, "random_state", 0) is None:
            splitter.random_state = self.seed % 2**31
        fold, times, whole = np.zeros(n, int), np.zeros(n, int), True
        response = np.full(n, np.nan)
        response[self.trained] = self.response
        try:
            for number, (train, test) in enumerate(
                splitter.split(self.frame.copy(), response, *([groups] if by_group else []))
            ):
                fold[test] = number
                np.add.at(times, test, 1)
                whole = len(train) + len(test) == n
                if not whole or times.max() > 1:
                    break
        except Exception as error:
            raise ConformalError(
                f"folds={name}() could not split these rows: {error} Use a count, or the name of "
                "a column of fold labels."
            ) from error
        if not whole or (times != 1).any():
            raise ConformalError(
                f"folds={name}() must hold out each row exactly once, and fit to all the others. "
                "Use a count, or KFold(shuffle=True)."
            )
        return fold[self.trained], type(splitter) in (KFold, GroupKFold) and splitter.shuffle
