"""One trial: fit a candidate to training rows, and measure its sets on test rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pdconformal.core.rows import CHUNK, Array
from pdconformal.data.batch import Batch
from pdconformal.fitting import distributions
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.predictor import Bounds, Intervals, KeptSets
from pdconformal.results.checks.intervals import IntervalChecks
from pdconformal.results.checks.label_sets import LabelSetChecks
from pdconformal.results.coverage import interval_score
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.studies.candidates import Candidate
from pdconformal.studies.setup import StudySetup

MOST_CRPS_ROWS = 2000


class TrialData(NamedTuple):
    """The training rows and the test rows of one repeat."""

    frame: pd.DataFrame
    offered: Array  # a mask of the rows for training
    disputed: Array  # and of those that not every candidate can use
    test: pd.DataFrame
    given_test: bool = False  # the user gave it, so it may hold training rows
    checked: bool = False  # it was not drawn at random, so it may not be exchangeable


@dataclass(frozen=True, eq=False)
class Trial:
    """One candidate's predictions. They are measured once it is known which rows all can score."""

    labels: dict[str, Any]
    outcome: _IntervalOutcome | _SetOutcome
    scorable: Array  # this and the next are for each test row
    unseen: Array
    n: int
    n_dropped: int
    seconds: float
    #: The guarantees that survive the checks of the rows in a mask, if the test rows are checked.
    check: Callable[[Array], dict[float, Guarantee]] | None

    @classmethod
    def run(cls, setup: StudySetup, data: TrialData, candidate: Candidate, seed: int) -> Trial:
        started, options = time.perf_counter(), setup.options_of(candidate, seed)
        subset = np.flatnonzero(data.offered & ~data.disputed)
        fitted = FittedFormula.of(
            data.frame, candidate.formula, options, setup.namespace, subset=subset
        )
        reader = fitted.reader
        batch = reader.any_rows(data.test) if data.given_test else reader.read(data.test)
        batch.warn_of_odd_rows(data.test.index, levels=False)  # those are counted instead
        kind = _SetOutcome if fitted.has_classes else _IntervalOutcome
        outcome, finished = kind.of(fitted, batch)
        y, unseen, labels = outcome.y, batch.has_unseen_level, candidate.labels
        if reader.groups:
            unseen |= np.asarray(batch.rows.group) >= len(reader.groups.known)
        if fitted.has_classes:
            unseen |= batch.rows.y >= len(fitted.label_predictor.classes)
            labels = candidate.labels_for_classes()
        return cls(
            labels,
            outcome,
            batch.usable & ~np.isnan(y),
            batch.spread(unseen) == 1,
            fitted.n,
            int(data.offered.sum()) - fitted.n,
            finished - started,
            partial(_checked, fitted, data.test, batch, outcome.found) if data.checked else None,
        )

    def results(self, scored: Array) -> list[dict[str, Any]]:
        """A row for each alpha."""
        checked = self.check(scored) if self.check else {}
        return [
            {
                "n": self.n,
                **self.labels,
                "alpha": alpha,
                **performance,
                "guarantee": checked.get(alpha, proven).value,
                "n_fits": self.outcome.found.n_fits,
                "seconds": self.seconds,
                "n_test": int(scored.sum()),
                "n_dropped": self.n_dropped,
                "n_missing": int((~scored).sum()),
                "n_unseen": int((self.unseen & scored).sum()),
                **oddities,
                "note": checked.get(alpha, proven).words,
            }
            for alpha, proven, performance, oddities in self.outcome.measures(scored)
        ]


class _Measures(NamedTuple):
    alpha: float
    guarantee: Guarantee
    performance: dict[str, float]
    oddities: dict[str, int]


@dataclass(frozen=True, eq=False)
class _SetOutcome:
    found: LabelSets
    y: Array

    @classmethod
    def of(cls, fitted: FittedFormula, batch: Batch) -> tuple[Self, float]:
        """It, and the time at which the predictions were finished."""
        assert batch.observed is not None
        found = fitted.label_predictor.label_sets(batch, fitted.options.alphas.values)
        return cls(found, batch.observed), time.perf_counter()

    def measures(self, scored: Array) -> Iterator[_Measures]:
        levels = zip(self.found.guarantees.items(), self.losses(scored), strict=True)
        for (alpha, guarantee), size in levels:
            covered = self.found.covered(alpha, self.y)[scored]
            performance = {"coverage": _mean(covered), "mean_size": _mean(size)}
            yield _Measures(alpha, guarantee, performance, {"n_empty": int((size == 0).sum())})

    def losses(self, scored: Array) -> list[Array]:
        return [self.found.members(alpha)[scored].sum(axis=1) for alpha in self.found.guarantees]


@dataclass(frozen=True, eq=False)
class _IntervalOutcome:
    found: Intervals
    side: str
    y: Array  # this and the next are for each test row
    crps: Array

    @classmethod
    def of(cls, fitted: FittedFormula, batch: Batch) -> tuple[Self, float]:
        """It, and the time at which the predictions were finished."""
        assert batch.observed is not None
        few = len(batch.rows) <= MOST_CRPS_ROWS
        kept = fitted.predictor.keep_sets(batch, CHUNK) if few else None
        found = fitted.predictor.intervals(batch, fitted.options.alphas.values, kept)
        finished = time.perf_counter()
        return cls(found, fitted.options.side, batch.observed, _crps(fitted, batch, kept)), finished

    def measures(self, scored: Array) -> Iterator[_Measures]:
        for level in self.found.bounds:
            performance, oddities = self._performance(level, scored), self._oddities(level, scored)
            yield _Measures(level.alpha, level.guarantee, performance, oddities)

    def losses(self, scored: Array) -> list[Array]:
        """For each alpha, every scored row's share in the measure that ranks the candidates."""
        loss = self._interval_scores if self.side == "both" else self._quantile_scores
        return [loss(level, scored) for level in self.found.bounds]

    def _performance(self, level: Bounds, scored: Array) -> dict[str, float]:
        lower, upper, width, y = (
            values[scored] for values in (level.lower, level.upper, level.width, self.y)
        )
        found = {
            "coverage": _mean((lower <= y) & (y <= upper)),
            "mean_width": _mean(width),
            "median_width": float(np.median(width)) if len(y) else np.nan,
            "interval_score": _mean(self._interval_scores(level, scored)),
            "crps": _mean(self.crps[scored & ~np.isnan(self.crps)]),
        }
        if self.side != "both":  # every width is infinite, so the bound is what tells them apart
            bound = upper if self.side == "upper" else lower
            found["mean_bound"] = _mean(bound[~np.isnan(bound)])
            found["quantile_score"] = _mean(self._quantile_scores(level, scored))
        return found

    def _interval_scores(self, level: Bounds, scored: Array) -> Array:
        y, pred, lower, upper = (
            values[scored] for values in (self.y, self.found.pred, level.lower, level.upper)
        )
        return interval_score(y, pred, lower, upper, level.alpha)

    def _quantile_scores(self, level: Bounds, scored: Array) -> Array:
        """The pinball loss of a one-sided bound. An empty set is scored as the point `pred`."""
        bound, sign = (level.upper, 1) if self.side == "upper" else (level.lower, -1)
        room = sign * (np.where(np.isnan(bound), self.found.pred, bound) - self.y)[scored]
        return np.maximum(level.alpha * room, (level.alpha - 1) * room)

    def _oddities(self, level: Bounds, scored: Array) -> dict[str, int]:
        ends = {"lower": [level.lower], "upper": [level.upper], "both": [level.lower, level.upper]}
        return {
            "n_infinite": int((np.isinf(ends[self.side]).any(axis=0) & scored).sum()),
            "n_empty": int((np.isnan(level.lower) & scored).sum()),
        }


def _checked(
    fitted: FittedFormula, test: pd.DataFrame, batch: Batch, found: Any, scored: Array
) -> dict[float, Guarantee]:
    """Rows that another candidate cannot use were left out of training, so they are here too."""
    assert batch.observed is not None
    batch = replace(batch, observed=np.where(scored, batch.observed, np.nan))
    checks = LabelSetChecks if fitted.has_classes else IntervalChecks
    return checks.of(fitted, test, batch, found).guarantees


def _crps(fitted: FittedFormula, batch: Batch, kept: KeptSets | None) -> Array:
    """For each test row, or evenly spaced ones if there are many. NaN for the others."""
    predictor, scores = fitted.predictor, np.full(len(batch.usable), np.nan)
    if batch.observed is None or distributions.why_no_distribution(predictor, fitted.options):
        return scores
    count = len(batch.rows)
    some = np.linspace(0, count - 1, min(count, MOST_CRPS_ROWS)).astype(int)
    places = np.flatnonzero(batch.usable)[some]
    with predictor.problem.runner.call():
        chunks = kept.chunks if kept else predictor.chunks(batch.rows[some])
        scores[places] = distributions.crps(predictor, chunks, batch.observed[places])
    return scores


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
