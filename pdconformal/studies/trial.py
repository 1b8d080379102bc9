"""One trial: fit a candidate to the training rows of a repeat, and predict its test rows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import CHUNK, Array
from pdconformal.data.batch import Batch
from pdconformal.fitting import distributions
from pdconformal.fitting.fit_formula import predictor_for
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelPredictor, LabelSets
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Intervals, KeptSets, Predictor
from pdconformal.fitting.setup import read_frame
from pdconformal.results.checks.of_result import Checks
from pdconformal.results.coverage import interval_score
from pdconformal.studies.setup import Candidate

MOST_CRPS_ROWS = 2000


class RepeatData(NamedTuple):
    """The training rows and the test rows of one repeat."""

    frame: pd.DataFrame
    training: Array  # a mask of the frame's rows
    disputed: Array  # a mask of those that only some candidates can use, so that none does
    test: pd.DataFrame
    may_overlap: bool = False  # the test rows have labels, by which training rows are recognised
    given_test: bool = False  # they were not drawn at random, so they may not be exchangeable


class Trial:
    """One candidate's predictions. They are measured once it is known which rows all can score."""

    def __init__(
        self, candidate: Candidate, data: RepeatData, options: Options, namespace: Mapping[str, Any]
    ) -> None:
        started, subset = time.perf_counter(), np.flatnonzero(data.training & ~data.disputed)
        reader, adapter = read_frame(data.frame, candidate.formula, options, namespace, subset)
        test = reader.any_rows(data.test) if data.may_overlap else reader.read(data.test)
        test.warn_of_undefined_rows(data.test.index)  # unseen levels are only counted
        assert test.observed is not None
        self.candidate, self.data, self.test, self.y = candidate, data, test, test.observed
        self.scorable, self.side = test.usable & ~np.isnan(self.y), options.side

        predictor = predictor_for(candidate.formula, reader, adapter, options)
        self.found: Intervals | LabelSets
        kept = None
        if isinstance(predictor, LabelPredictor):
            self.found = predictor.label_sets(test, options.alphas.values)
        else:
            if len(test.rows) <= MOST_CRPS_ROWS:  # so that the CRPS asks no model again
                kept = predictor.keep_sets(test, CHUNK)
            self.found = predictor.intervals(test, options.alphas.values, kept)
        self.seconds = time.perf_counter() - started

        self.n, self.unseen = predictor.n, _unseen(predictor, test)
        self.crps = _crps(predictor, test, kept)
        self.fit_to_check = predictor if data.given_test else None  # any other is freed at once

    def measure(self, scored: Array) -> list[Measures]:
        """For each alpha, over the test rows in a mask."""
        if isinstance(self.found, LabelSets):
            levels = list(measures_of_label_sets(self.found, self.y, scored))
        else:
            levels = list(measures_of_intervals(self.found, self.y, self.crps, self.side, scored))
        predictor = self.fit_to_check
        if predictor is None:
            return levels
        # Rows that another candidate cannot use were left out of training, so they are here too.
        test = replace(self.test, observed=np.where(scored, self.y, np.nan))
        surviving = Checks(predictor, self.data.test, test, self.found).guarantees
        return [level._replace(guarantee=surviving[level.alpha]) for level in levels]

    def row(self, level: Measures, scored: Array) -> dict[str, Any]:
        """One row of the study."""
        return {
            "n": self.n,
            **self.candidate.labels,
            "alpha": level.alpha,
            **level.averages,
            "guarantee": level.guarantee.value,
            "n_fits": self.found.n_fits,
            "seconds": self.seconds,
            "n_test": int(scored.sum()),
            "n_dropped": int(self.data.training.sum()) - self.n,
            "n_missing": int((~scored).sum()),
            "n_unseen": int((self.unseen & scored).sum()),
            **level.counts,
            "note": level.guarantee.words,
        }


def _unseen(predictor: Predictor, test: Batch) -> Array:
    """Which test rows have a level, a group or a class that training lacked."""
    unseen = test.has_unseen_level
    if predictor.reader.groups:
        unseen |= np.asarray(test.rows.group) >= len(predictor.reader.groups.known)
    if predictor.has_classes:
        unseen |= test.rows.y >= len(predictor.classes)
    return test.spread(unseen) == 1


def _crps(predictor: Predictor, test: Batch, kept: KeptSets | None) -> Array:
    """For each test row, or evenly spaced ones if there are many. NaN for the others."""
    scores = np.full(len(test.usable), np.nan)
    if test.observed is None or distributions.why_no_distribution(predictor):
        return scores
    count = len(test.rows)
    some = np.linspace(0, count - 1, min(count, MOST_CRPS_ROWS)).astype(int)
    places = np.flatnonzero(test.usable)[some]
    with predictor.problem.runner.call():
        chunks = kept.chunks if kept else predictor.chunks(test.rows[some])
        scores[places] = distributions.crps(predictor, chunks, test.observed[places])
    return scores


# How well one fit's intervals or label sets did on the test rows, at each alpha.
#
# `scored` is the mask of the test rows that count. The other arrays have a value for every test
# row.


class Measures(NamedTuple):
    alpha: float
    guarantee: Guarantee
    averages: dict[str, float]
    counts: dict[str, int]  # of infinite and empty sets
    losses: Array  # for each scored row. Their mean ranks the candidates.


def measures_of_intervals(
    found: Intervals, y: Array, crps: Array, side: str, scored: Array
) -> Iterator[Measures]:
    y, pred, crps = y[scored], found.pred[scored], crps[scored]
    for level in found.bounds:
        lower, upper, width = level.lower[scored], level.upper[scored], level.width[scored]
        losses = interval_score(y, pred, lower, upper, level.alpha)
        infinite, empty = np.isinf(lower) | np.isinf(upper), np.isnan(lower)
        averages = {
            "coverage": _mean((lower <= y) & (y <= upper)),
            "mean_width": _mean(width),
            "median_width": float(np.median(width)) if len(y) else np.nan,
            "interval_score": _mean(losses),
            "crps": _mean(crps[~np.isnan(crps)]),
        }
        if side != "both":  # every width is infinite, so the bound is what tells them apart
            bound, sign = (upper, 1) if side == "upper" else (lower, -1)
            # The pinball loss. An empty set is scored as the point `pred`.
            room = sign * (np.where(empty, pred, bound) - y)
            losses = np.maximum(level.alpha * room, (level.alpha - 1) * room)
            averages |= {"mean_bound": _mean(bound[~empty]), "quantile_score": _mean(losses)}
            infinite = np.isinf(bound)
        counts = {"n_infinite": int(infinite.sum()), "n_empty": int(empty.sum())}
        yield Measures(level.alpha, level.guarantee, averages, counts, losses)


def measures_of_label_sets(found: LabelSets, y: Array, scored: Array) -> Iterator[Measures]:
    for alpha, guarantee in found.guarantees.items():
        size = found.members(alpha)[scored].sum(axis=1)
        averages = {"coverage": _mean(found.covered(alpha, y)[scored]), "mean_size": _mean(size)}
        yield Measures(alpha, guarantee, averages, {"n_empty": int((size == 0).sum())}, size)


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
