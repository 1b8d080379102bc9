"""`IntervalChecks`: all the checks of some intervals, run when they are first asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.methods import Full
from pdconformal.results.checks.evidence import (
    MOST_COMPARED,
    NewEvidence,
    TrainingEvidence,
    stream,
    thinned,
)
from pdconformal.results.checks.exchangeability import Exchangeability
from pdconformal.results.checks.findings import Checks, Finding
from pdconformal.results.checks.shortfall import check_coverage
from pdconformal.results.checks.widths import check_evenness, check_range
from pdconformal.results.fitted_formula import FittedFormula

# Kept apart from the fits, so that it is never saved with them.
_OF_PREDICTOR: WeakKeyDictionary[Predictor, Exchangeability] = WeakKeyDictionary()


def exchangeability(fitted: FittedFormula) -> Exchangeability:
    reader, predictor, options = fitted.reader, fitted.predictor, fitted.options
    if predictor not in _OF_PREDICTOR:
        rows = predictor.problem.rows
        training = TrainingEvidence(
            reader.frame,
            np.flatnonzero(reader.design.trained),
            rows.X,
            _response_columns(predictor),
            _held_out_scores(predictor),
            responses=reader.response_columns,
            predictors=reader.design.predictors,
            by=reader.groups.names if reader.groups else (),
            cluster=options.cluster,
            cluster_codes=rows.cluster,
            # Under `shift` the predictors are expected to move, and the response with them.
            memorises=not (
                predictor.regressor.linear or options.needs.fitted_model or reader.shift
            ),
            seed=options.seed,
        )
        _OF_PREDICTOR[predictor] = Exchangeability(training)
    return _OF_PREDICTOR[predictor]


def _response_columns(predictor: Predictor) -> Array:
    """The response, or an indicator of each of the commonest classes."""
    rows = predictor.problem.rows
    if not predictor.training.response.classes:
        return rows.target[:, None]
    counts = np.bincount(rows.y.astype(np.intp))
    commonest = np.argsort(-counts, kind="stable")[: np.clip(len(counts) - 1, 1, 5)]
    return (rows.y[:, None] == commonest).astype(float)


def _held_out_scores(predictor: Predictor) -> list[Array]:
    """Each training row's signed score and two-sided score, if they can be had with no refit."""
    if isinstance(predictor.method, Full):
        return []
    calibration, scores = predictor.calibration, np.full((2, len(predictor.problem)), np.nan)
    try:
        for values, both in zip(scores, (False, True), strict=True):
            values[calibration.pool.source] = calibration.scores(Tail(1, both))
    except ConformalError:  # a method need not have one list of scores
        return []
    return [*scores]


class _Outcomes(NamedTuple):
    """How some predicted rows fared."""

    pred: Array
    covered: dict[float, Array]  # by alpha
    least_bound: Array  # at the first alpha: the lower bound, or the upper if that is the only one
    observed: Array

    @classmethod
    def at(cls, positions: Array, batch: Batch, found: Intervals) -> _Outcomes:
        y = np.full(len(positions), np.nan) if batch.observed is None else batch.observed[positions]
        covered = {
            b.alpha: (b.lower[positions] <= y) & (y <= b.upper[positions]) for b in found.bounds
        }
        lower, upper = found.bounds[0].lower[positions], found.bounds[0].upper[positions]
        return cls(found.pred[positions], covered, np.where(np.isinf(lower), upper, lower), y)


@dataclass(frozen=True, eq=False)
class IntervalChecks(Checks):
    """Making one only sets aside a sample of the rows, as they were when they were predicted."""

    fitted: FittedFormula
    proven: dict[float, Guarantee]  # by alpha, if the assumptions hold
    new: NewEvidence
    of_new: _Outcomes
    own_ids: Array
    of_own: _Outcomes

    @classmethod
    def of(
        cls, fitted: FittedFormula, frame: pd.DataFrame, batch: Batch, found: Intervals
    ) -> IntervalChecks:
        seed, ids = fitted.options.seed, batch.rows.id
        new = NewEvidence.of(frame, batch, seed)
        own = thinned(np.flatnonzero(ids >= 0), MOST_COMPARED, stream(seed, "own rows"))
        return cls(
            fitted,
            {bounds.alpha: bounds.guarantee for bounds in found.bounds},
            new,
            _Outcomes.at(new.positions, batch, found),
            ids[own],
            _Outcomes.at(np.flatnonzero(batch.usable)[own], batch, found),
        )

    @cached_property
    def findings(self) -> list[Finding]:
        tests, pool = exchangeability(self.fitted), self.fitted.predictor.calibration.pool
        others = (
            check_coverage(tests.training, self.new, self.of_new.covered, self.proven, pool),
            self._evenness(tests.training),
            self._range(),
        )
        return tests.findings(self.new, len(self.own_ids) > 0) + [f for f in others if f]

    def _evenness(self, training: TrainingEvidence) -> Finding | None:
        """On whichever held-out rows are most: the own rows, the new ones, or the calibration's."""
        options, alpha = self.fitted.options, next(iter(self.proven))
        own, new = (~np.isnan(rows.observed) for rows in (self.of_own, self.of_new))
        if training.cluster is not None:
            own &= np.isin(self.own_ids, training.units)
            new &= np.isin(np.arange(len(new)), self.new.units(training))
        choices = [
            (rows.pred[known], rows.covered[alpha][known])
            for rows, known in ((self.of_own, own), (self.of_new, new))
        ]
        rows = self.fitted.predictor.problem.rows
        plain = options.score.name == "absolute" and rows.group is None and rows.ratio is None
        if plain and training.scores and options.side == "both":
            residuals = training.scores[0][training.sample]
            held = training.sample[np.isfinite(residuals)]
            residuals = training.scores[0][held]
            if len(held):
                covered = np.abs(residuals) <= np.quantile(np.abs(residuals), 1 - alpha)
                choices.append((rows.y[held] - residuals, covered))
        pred, covered = max(choices, key=lambda choice: len(choice[0]))
        finite = np.isfinite(pred)
        return check_evenness(pred[finite], covered[finite], alpha, options)

    def _range(self) -> Finding | None:
        fitted = self.fitted
        if fitted.options.clip[0] is not None or (self.of_new.observed < 0).any():
            return None
        bounds = np.append(self.of_own.least_bound, self.of_new.least_bound)
        name = fitted.reader.design.response.label
        return check_range(bounds, fitted.predictor.training.observed, name)
