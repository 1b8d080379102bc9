"""`calibrate` as split conformal: the formula, model and score that read given predictions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import pandas as pd

from pdconformal.data.weights import check_column_name
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.formula import column, numbers
from pdconformal.formula.columns import kind_of
from pdconformal.formula.text import quoted
from pdconformal.models.given import GivenPredictions
from pdconformal.scores import Score
from pdconformal.scores.given import GivenQuantiles, GivenScale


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
        score, centre = Score(), [self.pred]
        if self.scale is not None:
            score = GivenScale(scale=self.scale)
        elif edges := [given[option] for option in ("lower", "upper") if option in given]:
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
        if self.scale is not None and (bad := numbers(frame[self.scale]) <= 0).any():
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
