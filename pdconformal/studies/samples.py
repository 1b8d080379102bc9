"""The training rows and test rows of one repeat, and how a candidate is fitted to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.reader import Batch
from pdconformal.errors import ConformalError
from pdconformal.formula import column
from pdconformal.methods.base import Method
from pdconformal.results.fit import Fit
from pdconformal.studies.candidates import Candidate
from pdconformal.studies.setup import Setup


class Fitted(NamedTuple):
    fit: Fit
    batch: Batch  # the test rows
    n_dropped: int
    n_unseen: int


class Sample(Protocol):
    """The training rows and the test rows of one repeat."""

    def fitted(self, setup: Setup, candidate: Candidate, seed: int) -> Fitted: ...


@dataclass(frozen=True, eq=False)
class Together:
    """Test rows that stay in the frame, with their response blanked.

    So a level that only they have gets a column, and masks and fold labels keep their meaning.
    """

    frame: pd.DataFrame
    test: Array  # positions

    def fitted(self, setup: Setup, candidate: Candidate, seed: int) -> Fitted:
        held = np.zeros(len(self.frame), bool)
        held[self.test] = True
        blanked = self.frame.copy(deep=False)
        for name in setup.hidden:
            values = column(self.frame, name, "The formula")
            blanked[name] = (values.astype(object) if values.dtype == bool else values).mask(held)
        fit = setup.fit(blanked, candidate, seed)
        reader = fit._reader
        batch = reader.own.take(self.test)
        if reader.weights and any(layer.weighs_new_rows for layer in fit.method.layers):
            reader.weights.read(batch.frame, batch.usable)
        y, observed = reader.design.responses(self.frame.iloc[self.test], batch.usable)
        batch = replace(batch, rows=replace(batch.rows, y=y), observed=observed)
        unseen = reader.design.untrained
        if reader.spread:
            unseen = unseen | reader.spread.untrained[reader.own.usable[reader.spread.table.usable]]
        if (group := reader.own.rows.group) is not None:
            unseen = unseen | ~np.isin(group, group[reader.own.rows.id >= 0])
        n_unseen = int(unseen[held[reader.own.usable]].sum())
        return Fitted(fit, batch, fit.n_dropped - len(self.test), n_unseen)


@dataclass(frozen=True, eq=False)
class Apart:
    """Test rows in a frame of their own, read as any new data are."""

    train: pd.DataFrame
    test: pd.DataFrame

    def fitted(self, setup: Setup, candidate: Candidate, seed: int) -> Fitted:
        fit = setup.fit(self.train, candidate, seed)
        try:
            return Fitted(fit, fit._batch(self.test), fit.n_dropped, 0)
        except ConformalError as error:
            # New data may not have a new level, but a test set may. Any other fault stands.
            try:
                method = candidate.method and self._padded(candidate.method)
                fitted = self._joined().fitted(setup, replace(candidate, method=method), seed)
            except ConformalError:
                raise error from error.__cause__
            if not _has_new_level(fitted.fit):
                raise
            return fitted

    def _padded(self, method: Method) -> Method:
        """With its mask or fold labels lengthened for the test rows, which it will not use."""
        changes: dict[str, Any] = {}
        for name in ("calibration", "folds"):
            if np.shape(values := method.setting(name)) == (len(self.train),):
                changes[name] = [*values, *[next(iter(values))] * len(self.test)]
        if inner := method.setting("inner"):
            changes["inner"] = self._padded(inner)
        return replace(method, **changes)

    def _joined(self) -> Together:
        train, test = (f.loc[:, ~f.columns.duplicated()] for f in (self.train, self.test))
        frame = pd.concat([train, test.reindex(columns=train.columns)])
        for name, dtype in train.dtypes.items():  # concat turns unequal categories into numbers
            if isinstance(dtype, pd.CategoricalDtype) and frame[name].dtype != dtype:
                levels = dict.fromkeys([*dtype.categories, *frame[name].dropna().unique()])
                frame[name] = pd.Categorical(frame[name].astype(object), list(levels))
        return Together(frame, np.arange(len(train), len(frame)))


def _has_new_level(fit: Fit) -> bool:
    reader = fit._reader
    if reader.groups and len(reader.groups.trained) < len(reader.groups.codes):
        return True
    return any(design.untrained.any() for design in (reader.design, reader.spread) if design)
