"""`Checks`: all the checks of some intervals or label sets, run when they are first asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.results.checks.advice import check_classes, check_fifths, check_range
from pdconformal.results.checks.evidence import (
    MOST_COMPARED,
    NewEvidence,
    TrainingEvidence,
    stream,
    thinned,
)
from pdconformal.results.checks.exchangeability import exchangeability
from pdconformal.results.checks.findings import Finding, advice_lines, checked_guarantees
from pdconformal.results.checks.low_coverage import check_coverage
from pdconformal.sets.labels import class_groups


@dataclass(frozen=True, eq=False)
class Checks:
    """Making one only sets aside a sample of the rows, as they were when they were predicted."""

    predictor: Predictor
    proven: dict[float, Guarantee]  # by alpha, if the assumptions hold
    new: NewEvidence
    own_ids: Array
    # The rest have a value for each new row, and then for each own row.
    observed: Array  # NaN where there is no response
    covered: dict[float, Array]  # by alpha
    pred: Array  # this and the next are empty for label sets
    least_bound: Array  # at the first alpha: the lower bound, or the upper if that is the only one

    @classmethod
    def of(
        cls, predictor: Predictor, frame: pd.DataFrame, batch: Batch, found: Intervals | LabelSets
    ) -> Checks:
        seed, ids = predictor.options.seed, batch.rows.id
        new = NewEvidence.of(frame, batch, seed)
        own = thinned(np.flatnonzero(ids >= 0), MOST_COMPARED, stream(seed, "own rows"))
        at = np.append(new.positions, np.flatnonzero(batch.usable)[own])
        observed = np.broadcast_to(np.nan, len(frame)) if batch.observed is None else batch.observed
        y = observed[at]
        if isinstance(found, LabelSets):
            proven = found.guarantees
            covered = {alpha: found.covered(alpha, observed)[at] == 1 for alpha in proven}
            pred = least_bound = np.empty(0)
        else:
            proven = {b.alpha: b.guarantee for b in found.bounds}
            covered = {b.alpha: (b.lower[at] <= y) & (y <= b.upper[at]) for b in found.bounds}
            lower, upper = found.bounds[0].lower[at], found.bounds[0].upper[at]
            pred, least_bound = found.pred[at], np.where(np.isinf(lower), upper, lower)
        return cls(predictor, proven, new, ids[own], y, covered, pred, least_bound)

    @property
    def guarantees(self) -> dict[float, Guarantee]:
        """What may be shown, given the findings."""
        return checked_guarantees(self.proven, self.findings)

    @property
    def advice(self) -> list[str]:
        return advice_lines(self.proven, self.findings)

    @cached_property
    def findings(self) -> list[Finding]:
        tests = exchangeability(self.predictor)
        found: list[Finding | None] = [*tests.findings(self.new, len(self.own_ids) > 0)]
        found.append(self._coverage(tests.training))
        if self.predictor.has_classes:
            found.append(self._evenness_of_classes(tests.training))
        else:
            found += [self._evenness_of_intervals(tests.training), self._range()]
        return [finding for finding in found if finding]

    def _coverage(self, training: TrainingEvidence) -> Finding | None:
        predictor, new = self.predictor, self.new
        if predictor.training.within_classes and new.has_response:
            labels, n_classes = self.observed[: len(new)], len(self.predictor.classes)
            groups = class_groups(new.group, labels, n_classes)
            new = replace(new, group=np.where(labels < n_classes, groups, -1))
        covered = {alpha: hits[: len(new)] for alpha, hits in self.covered.items()}
        return check_coverage(training, new, covered, self.proven, predictor.calibration.pool)

    def _comparable(self, training: TrainingEvidence) -> Array:
        """Which rows have a response. Under `cluster=`, only one of each cluster counts."""
        known = ~np.isnan(self.observed)
        if training.cluster is None:
            return known
        is_new_unit = np.isin(np.arange(len(self.new)), self.new.units(training))
        return known & np.append(is_new_unit, np.isin(self.own_ids, training.units))

    def _evenness_of_classes(self, training: TrainingEvidence) -> Finding | None:
        predictor, alpha = self.predictor, next(iter(self.proven))
        if predictor.training.within_classes:
            return None
        rows = self._comparable(training) & (self.observed < len(predictor.classes))
        labels, covered = self.observed[rows], self.covered[alpha][rows]
        return check_classes(labels, covered, alpha, training.seed, predictor)

    def _evenness_of_intervals(self, training: TrainingEvidence) -> Finding | None:
        """On whichever held-out rows are most: the own rows, the new ones, or the calibration's."""
        options, alpha = self.predictor.options, next(iter(self.proven))
        comparable = self._comparable(training)
        is_own = np.arange(len(comparable)) >= len(self.new)
        choices = [
            (self.pred[rows], self.covered[alpha][rows])
            for rows in (comparable & is_own, comparable & ~is_own)
        ]
        rows = self.predictor.problem.rows
        plain = options.score.name == "absolute" and rows.group is None and rows.ratio is None
        if plain and training.scores and options.side == "both":
            held = training.sample[np.isfinite(training.scores[0][training.sample])]
            residuals = training.scores[0][held]
            if len(residuals):
                covered = np.abs(residuals) <= np.quantile(np.abs(residuals), 1 - alpha)
                choices.append((rows.y[held] - residuals, covered))
        pred, covered = max(choices, key=lambda choice: len(choice[0]))
        finite = np.isfinite(pred)
        return check_fifths(pred[finite], covered[finite], alpha, options)

    def _range(self) -> Finding | None:
        predictor = self.predictor
        if predictor.options.clip[0] is not None or (self.observed[: len(self.new)] < 0).any():
            return None
        observed = predictor.training.observed
        return check_range(self.least_bound, observed, predictor.response_name)
