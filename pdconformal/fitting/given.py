"""`calibrate` as split conformal, with a model and a score that read columns of predictions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Array, Learner, Rows
from pdconformal.core.terms import Terms
from pdconformal.data.option_columns import check_column_name
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.formula import column, numbers
from pdconformal.formula.columns import kind_of
from pdconformal.formula.text import quoted
from pdconformal.models.base import ModelAdapter
from pdconformal.models.solver import PointModel
from pdconformal.scores import Absolute, Quantile, Scaled, Score
from pdconformal.scores.residual import ScoreContext


def _column_values(rows: Rows, label: Hashable) -> Array:
    return pd.Series(rows.columns[label]).to_numpy(dtype=float)


@dataclass(frozen=True)
class GivenPredictions(ModelAdapter):
    """The prediction is the mean of the `centre` columns: one, or two quantiles."""

    centre: tuple[Hashable, ...]
    columns: tuple[Hashable, ...] = ()  # those, and any that the score reads

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"the predictions in {listing(self.columns)}")

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        return Terms()

    def fit(self, rows: Rows) -> PointModel:
        return self.predict

    def predict(self, rows: Rows) -> Array:
        return np.mean([_column_values(rows, label) for label in self.centre], axis=0)


@dataclass(frozen=True)
class GivenScale(Scaled):
    scale: Hashable = None

    def learner(self, context: ScoreContext) -> Learner[Band]:
        mu = context.adapter.fit(context.rows)
        return _Given(lambda rows: Band.around(mu(rows), _column_values(rows, self.scale)))


@dataclass(frozen=True)
class GivenQuantiles(Quantile):
    lower: Hashable = None
    upper: Hashable = None

    def learner(self, context: ScoreContext) -> Learner[Band]:
        mu, edges = context.adapter.fit(context.rows), (self.lower, self.upper)
        return _Given(lambda rows: Band(mu(rows), *(_column_values(rows, k) for k in edges)))


class _Given(NamedTuple):
    """A learner with nothing to learn."""

    band: BandModel

    def fit(self, rows: Rows) -> BandModel:
        return self.band


class GivenColumns(NamedTuple):
    pred: Hashable
    scale: Hashable
    lower: Hashable
    upper: Hashable

    def as_call(
        self, frame: pd.DataFrame, response: Hashable, side: str
    ) -> tuple[str, GivenPredictions, Score]:
        given = {option: label for option, label in self._asdict().items() if label is not None}
        self._check(frame, response, given, side)
        labels = tuple(dict.fromkeys(given.values()))
        score: Score = Absolute()
        centre = [self.pred]
        edges = [given[option] for option in ("lower", "upper") if option in given]
        if self.scale is not None:
            score = GivenScale(scale=self.scale)
        elif edges:
            score = GivenQuantiles(lower=edges[0], upper=edges[-1])
            centre = edges if self.pred is None else centre
        # Under log(), a new row whose scale is not positive gets no interval, and a warning.
        terms = [f"log(`{k}`)" if k == self.scale else quoted(k) for k in labels]
        left = quoted(response) if response in frame else response
        return f"{left} ~ {' + '.join(terms)}", GivenPredictions(tuple(centre), labels), score

    def _check(
        self, frame: pd.DataFrame, response: Hashable, given: dict[str, Hashable], side: str
    ) -> None:
        check_column_name(response, "response")
        if "~" in str(response) and response not in frame:
            raise ConformalError(
                'calibrate takes the response alone, as in calibrate("price", pred="p"). To fit '
                "a formula, use df.conformal.split."
            )
        edges = {"lower", "upper"} & set(given)
        if self.pred is None and not edges:
            raise ConformalError(
                'calibrate needs the column of predictions, as in pred="p", or of quantiles, as in '
                'lower="lo", upper="hi".'
            )
        if edges and self.scale is not None:
            raise ConformalError("Give either scale= or lower= and upper=: they are two scores.")
        if len(edges) == 1 and side not in edges:
            [edge] = edges
            raise ConformalError(
                f'{edge}= alone gives one bound. Add side="{edge}", or give both lower= and upper=.'
            )
        for option, label in given.items():
            check_column_name(label, option)
            values = column(frame, label, f"{option}=")
            if label == response:
                raise ConformalError(f"{option}={label!r} is the response itself.")
            if kind_of(values) not in ("number", "empty") or values.dtype == "category":
                numbers(values)  # it explains numbers that are kept as text
                raise ConformalError(f"{option}={label!r} must be a column of numbers.")
        if self.scale is not None and (numbers(frame[self.scale]) <= 0).any():
            bad = numbers(frame[self.scale]) <= 0
            raise ConformalError(
                f"scale={self.scale!r} must be positive, and is not in {counted(bad.sum(), 'row')} "
                f"(index {listing(frame.index[bad], 5)}). Give it a floor with .clip(lower=...)."
            )
        if (
            len(edges) == 2
            and (numbers(frame[self.lower]) > numbers(frame[self.upper])).mean() > 0.5
        ):
            raise ConformalError(
                f"lower={self.lower!r} is above upper={self.upper!r} in most rows. Swap them."
            )
