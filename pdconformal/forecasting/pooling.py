"""One regression for series of different sizes, none of which may set another's level or errors.

Each fit measures every series from its own mean, in units of its own changes. So a term's effect
is in proportion to the series' size, and multiplying one series by 1,000 moves no other's forecast.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Layout, Rows
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.solver import PointModel


class Pooled:
    """A learner. The rows are in order of time, and their `group` is their series."""

    def __init__(self, adapter: ModelAdapter, rows: Rows, n_series: int) -> None:
        self.adapter, self.n_series = adapter, n_series
        self.has_own_levels = rows.layout.intercept and adapter.support == (-np.inf, np.inf)
        # Beside its own levels, least squares has no use for a term that is constant within each
        # series. The series' dummies are such a term, and would make it slow.
        self.is_within = self.has_own_levels and isinstance(adapter, LeastSquares)
        varies = (pd.DataFrame(rows.X).groupby(rows.group).diff().abs() > 0).any().to_numpy()
        self.keeps_term = [
            not (self.is_within and term) or varies[run].any() for term, run in rows.layout.runs()
        ]

    def fit(self, rows: Rows) -> PointModel:
        scales, training = self.scaled(rows)
        model = self.adapter.fit(training)
        return lambda new: scales.predict(model, self._narrowed(new))

    def scaled(self, rows: Rows) -> tuple[Scales, Rows]:
        """The rows as the model sees them. A series that has not yet moved has nothing to teach."""
        rows = self._narrowed(rows)
        scales = Scales(rows, self)
        return scales, scales.to_typical(rows[scales.size[rows.group] > 0])

    def _narrowed(self, rows: Rows) -> Rows:
        if all(self.keeps_term):
            return rows
        terms, runs = zip(*compress(rows.layout.runs(), self.keeps_term), strict=True)
        columns = np.r_[runs]
        names = tuple(rows.layout.names[column] for column in columns)
        return replace(rows, X=rows.X[:, columns], layout=Layout(names, terms))


class Scales:
    """Takes each series' rows to those of a series of typical size and level, and back."""

    def __init__(self, rows: Rows, pooled: Pooled) -> None:
        adapter, every = pooled.adapter, range(pooled.n_series)
        self.offset_adds = adapter.link == "identity"
        by_series = pd.DataFrame(self._values(rows)).groupby(rows.group)
        means = by_series.mean().reindex(every)
        changes = by_series.diff().abs().groupby(rows.group).mean().reindex(every)

        # A response that cannot be negative is not centred, so its size is its mean.
        size = means[0] if adapter.support[0] > -np.inf else changes[0].fillna(0 * means[0])
        # Shares are on one scale already, and an exposure says how large each row is.
        has_exposure = rows.offset is not None and not self.offset_adds
        if adapter.support[1] < np.inf or has_exposure or not (size > 0).any():
            size = size.mask(size.notna(), 1)
        log_size, logs = np.log(size[size > 0]), np.log(changes[changes > 0])
        #: Of each series, over the typical one. 0 if it has not yet moved; NaN if it has no rows.
        self.size = (size / np.exp(log_size.mean())).to_numpy()

        is_number = np.ones(len(means.columns), bool)
        for term, run in rows.layout.runs():
            is_number[1:][run] = any(part.coding is None for part in term)
        # A column is in the series' units, as a lag is, if it varies more where the series does.
        in_units = (logs.sub(log_size, axis=0).var() < logs.var()) | (logs.columns == 0)
        divisors = np.where(self.size > 0, self.size, np.inf)[:, None]
        self.divisors = np.where(in_units & is_number, divisors, 1)

        # Other models may take a dummy, or a number that tells the series apart, as it stands.
        is_centred = pooled.is_within | (is_number & (changes.max() > 0)) | (logs.columns == 0)
        self.centres = np.where(is_centred & pooled.has_own_levels, means.fillna(0), 0)
        self.typical = (self.centres / self.divisors)[self.size > 0].mean(axis=0)

    def to_typical(self, rows: Rows) -> Rows:
        values = self._values(rows) - self.centres[rows.group]
        values = values / self.divisors[rows.group] + self.typical
        offset = None if self.offset_adds else rows.offset
        return replace(rows, y=values[:, 0], X=values[:, 1:], offset=offset)

    def predict(self, model: PointModel, rows: Rows) -> Array:
        pred = (model(self.to_typical(rows)) - self.typical[0]) * self.size[rows.group]
        pred += self.centres[rows.group, 0]
        return rows.plus_offset(pred) if self.offset_adds else pred

    def _values(self, rows: Rows) -> Array:
        """The response, and then the design matrix."""
        return np.column_stack([rows.target if self.offset_adds else rows.y, rows.X])
