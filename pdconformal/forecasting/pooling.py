"""One regression for series of different sizes, none of which may set another's level or errors.

Each fit measures every series from its own mean, in units of its own changes. So a term's effect
is in proportion to the series' size, and multiplying one series by 1,000 moves no other's forecast.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Layout, Rows
from pdconformal.core.terms import Terms
from pdconformal.forecasting.history import History
from pdconformal.formula.encoder import raw_key
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.solver import PointModel


class Pooled:
    """A learner. The rows are in order of time, and their `group` is their series."""

    def __init__(self, history: History, terms: Terms) -> None:
        self.adapter, self.n_series, rows = history.adapter, history.panel.n_series, history.rows
        self.terms, self.lags = terms, rows.inputs.keys() & map(raw_key, history.own_lags)
        self.is_free = self.adapter.support == (-np.inf, np.inf)
        # Beside its own levels, least squares has no use for a term that is constant within each
        # series. The series' dummies are such a term, and would make it slow.
        self.is_within = rows.layout.intercept and isinstance(self.adapter, LeastSquares)
        varies = (pd.DataFrame(rows.X).groupby(rows.group).diff().abs() > 0).any().to_numpy()
        self.keeps_term = [
            not (self.is_within and term) or varies[run].any() for term, run in rows.layout.runs()
        ]

    def fit(self, rows: Rows) -> PointModel:
        encode, scales, training = self.prepared(rows)
        model = self.adapter.fit(training)
        return lambda new: scales.predict(model, encode(new))

    def prepared(self, rows: Rows) -> tuple[Callable[[Rows], Rows], Scales, Rows]:
        """What a fit learns before its model: columns and scales. Then the rows that it sees."""
        # A term that learns, such as a spline, gets the lags of series that are of one size.
        size = Scales(rows, self).size if self.lags else np.ones(self.n_series)
        size = np.where(size > 0, size, 1)

        def resized(rows: Rows) -> Rows:
            lags = {key: rows.inputs[key] / size[rows.group] for key in self.lags}
            return replace(rows, inputs=rows.inputs | lags)

        encoder = self.terms.learn(resized(rows), which=np.arange(len(rows)))

        def encode(rows: Rows) -> Rows:
            return self._narrowed(encoder(resized(rows)))

        rows = encode(rows)
        scales = Scales(rows, self)
        # A series that has not yet moved has nothing to teach.
        return encode, scales, scales.to_typical(rows[scales.size[rows.group] > 0])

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
        size = changes[0].fillna(0 * means[0]) if pooled.is_free else means[0]
        # Shares are on one scale already, and an exposure says how large each row is.
        has_exposure = rows.offset is not None and not self.offset_adds
        is_on_one_scale = adapter.support[1] < np.inf or has_exposure
        if is_on_one_scale or not (size > 0).any():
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
        is_centred = pooled.is_within | (is_number & (changes.max() > 0))
        is_centred[0] = pooled.is_free
        has_own_levels = rows.layout.intercept and not is_on_one_scale
        self.centres = np.where(is_centred & has_own_levels, means.fillna(0), 0)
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
