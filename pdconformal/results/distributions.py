"""A fit's predictive distributions, as frames and a chart."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.limits import check_result_size
from pdconformal.core.rows import Array
from pdconformal.core.settings import one_or_several
from pdconformal.data.batch import Batch
from pdconformal.display import markup
from pdconformal.display.distributions import (
    MOST_CURVES,
    ON_AVERAGE,
    QuantileTable,
    distribution_chart,
)
from pdconformal.errors import ConformalError
from pdconformal.fitting import distributions
from pdconformal.fitting.chances import chances_above
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.options import distinct_floats
from pdconformal.fitting.predictor import Bounds, Intervals, Predictor
from pdconformal.formula import column, numbers
from pdconformal.results.checks.of_result import Checks


class Chances(pd.Series):
    """What `Fit.probability` returns: a Series that says what its chances are worth.

    Any Series derived from it is a plain one.
    """

    _metadata = ["_name", "_worth"]
    _worth: _Worth

    @property
    def _constructor(self) -> type[pd.Series]:
        return pd.Series

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{markup.wrapped([self._worth.words])}"


@dataclass(frozen=True, eq=False)
class _Worth:
    """What may be said of some rows' chances. Their checks run when it is first shown."""

    predictor: Predictor
    frame: pd.DataFrame
    batch: Batch

    @cached_property
    def words(self) -> str:
        predictor, batch = self.predictor, self.batch
        alpha = predictor.alpha
        if np.isfinite(batch.rows.y[batch.rows.id < 0]).any():  # their coverage can be checked
            with captured():
                found = predictor.intervals(batch, [alpha])
        else:
            blank = np.full(len(self.frame), np.nan)
            proven = predictor.guarantee(alpha, rows=batch.rows)
            found = Intervals(blank, {alpha: Bounds(blank, blank, blank)}, {alpha: proven})
        guarantee = Checks(predictor, self.frame, batch, found).guarantees[alpha]
        if np.isnan(guarantee.value):
            return f"These chances may be far off. {guarantee.words}"
        return f"{ON_AVERAGE.format('chances')} They are estimates, from the held-out rows."


def quantiles(predictor: Predictor, new_data: Any, levels: Any) -> pd.DataFrame:
    levels = _checked_levels(levels)
    reason = distributions.why_no_distribution(predictor)
    if reason:
        raise ConformalError(reason)
    return predictor.answer(new_data, partial(_quantiles, predictor, levels))


def _quantiles(
    predictor: Predictor, levels: list[float], frame: pd.DataFrame, batch: Batch
) -> pd.DataFrame:
    check_result_size(len(frame), len(levels))
    table, intervals = distributions.quantiles(predictor, batch, levels)
    table.index = frame.index
    # The most extreme one stands for the others.
    level = min(levels, key=lambda q: min(q, 1 - q))
    checks = Checks(predictor, frame, batch, intervals[level])
    return QuantileTable.of(table, name=str(predictor.response_name), level=level, checks=checks)


def probability(
    predictor: Predictor, new_data: Any, above: Any, below: Any
) -> pd.Series | pd.DataFrame:
    if isinstance(predictor, LabelPredictor) and above is None and below is None:
        return predictor.answer(new_data, partial(_chances_of_labels, predictor))
    distributions.check_is_numeric(predictor)
    if above is None and below is None:
        raise ConformalError("Give a limit: above=, below=, or both for the range between them.")
    return predictor.answer(new_data, partial(_probability, predictor, above, below))


def _chances_of_labels(
    predictor: LabelPredictor, frame: pd.DataFrame, batch: Batch
) -> pd.DataFrame:
    labels = pd.Index(list(predictor.classes), name=predictor.response_name, tupleize_cols=False)
    return pd.DataFrame(predictor.label_sets(batch, ()).probabilities, frame.index, labels)


def _probability(
    predictor: Predictor, above: Any, below: Any, frame: pd.DataFrame, batch: Batch
) -> pd.Series:
    limits = _limits(frame, above=above, below=below)
    if len(limits) == 2 and (limits[0] > limits[1]).any():
        raise ConformalError(
            "With both limits it is the chance that above < y <= below, so above= must be the "
            "smaller. For the chance of either tail, add up two calls."
        )
    chances = chances_above(predictor, batch, limits)
    chance = 1 - chances[0] if above is None else chances[0] - sum(chances[1:])
    result = Chances(chance, index=frame.index, name="probability")
    result._worth = _Worth(predictor, frame.copy(), batch)
    return result


def plot_distribution(predictor: Predictor, new_data: Any, above: Any, below: Any) -> Any:
    from pdconformal.display.chart import from_spec  # Altair is slow to import

    distributions.check_is_numeric(predictor)
    frame, batch = predictor.read(new_data)
    places = np.flatnonzero(batch.usable)[:MOST_CURVES]
    if not len(places):
        raise ConformalError("No row has all its predictors, so there is no distribution to draw.")
    drawn = Batch(np.ones(len(places), bool), batch.rows[: len(places)], None)
    observed = batch.responses[:MOST_CURVES]

    def chances_below(limits: Array) -> Array:
        return 1 - chances_above(predictor, drawn, limits)

    rows = frame.iloc[places]
    names, limits = _row_names(predictor, rows), _limits(rows, above=above, below=below)
    sides = {"above": above, "at most": below}
    event = " and ".join(f"{k} {markup.label(v)}" for k, v in sides.items() if v is not None)
    if event:
        chances = _probability(predictor, above, below, rows, drawn)
        shown = [{"0%": "<1%", "100%": ">99%"}.get(f"{p:.0%}", f"{p:.0%}") for p in chances]
        names = [f"{chance} for {name}" for chance, name in zip(shown, names, strict=True)]
    notes = [_Worth(predictor, frame, batch).words]
    if len(batch.rows) > len(names):
        notes.append(f"The first {len(names)} of {len(batch.rows):,} rows are drawn.")
    likely = np.append(predictor.observed, predictor.predictions(drawn.rows))
    response = str(predictor.response_name)
    spec = distribution_chart(
        response, names, chances_below, likely, observed, notes, limits, event
    )
    return from_spec(spec)


def _row_names(predictor: Predictor, rows: pd.DataFrame) -> list[str]:
    """Each row's label, with its predictors if they are few."""
    names = [f"row {label}" for label in markup.labels(rows.index)]
    predictors = list(predictor.design.predictors)
    for k, name in enumerate(predictors if len(predictors) <= 2 else []):
        cells = markup.cells(rows[name])
        names = [f"{n}{':,'[k]} {name} = {cell}" for n, cell in zip(names, cells, strict=True)]
    return [name if names.count(name) == 1 else f"{name} ({k + 1})" for k, name in enumerate(names)]


def _checked_levels(levels: Any) -> list[float]:
    given = one_or_several(levels)
    if not given or not all(isinstance(q, Real) and 0 < float(q) < 1 for q in given):
        raise ConformalError(
            f"The levels {levels!r:.60} must be numbers between 0 and 1, as in "
            "fit.quantiles(new, [0.1, 0.5, 0.9])."
        )
    return distinct_floats(given)


def _limits(frame: pd.DataFrame, **given: Any) -> Array:
    """A row for each limit that is given."""
    return np.array([_limit(v, option, frame) for option, v in given.items() if v is not None])


def _limit(value: Any, option: str, frame: pd.DataFrame) -> Array:
    """A number, a date or a column's name, as one limit for each row."""
    if isinstance(value, Real | date | timedelta | np.datetime64) and not isinstance(value, bool):
        return np.repeat(numbers(pd.Series([value])), len(frame))
    if not isinstance(value, Hashable):
        raise ConformalError(
            f"{option}= takes one number, or the name of a column. For a limit for each row, add "
            f"it first: new.assign(limit=...), then {option}='limit'."
        )
    return numbers(column(frame, value, f"{option}="))
