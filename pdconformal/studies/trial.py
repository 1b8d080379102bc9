"""One trial: fit a candidate to the training rows of a repeat, and predict its test rows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import CHUNK, Array, evenly
from pdconformal.data.batch import Batch
from pdconformal.fitting import distributions
from pdconformal.fitting.fit_formula import predictor_for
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


class Measured(NamedTuple):
    """How well one candidate did at one alpha."""

    row: dict[str, Any]  # of the study
    losses: Array  # for each scored row. Their mean ranks the candidates.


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

    def measure(self, scored: Array) -> Iterator[Measured]:
        """For each alpha, over the test rows in a mask."""
        found, guarantees = self.found, self.found.guarantees
        if self.fit_to_check:
            # Rows that another candidate cannot use are left out here, as they were in training.
            test = replace(self.test, observed=np.where(scored, self.y, np.nan))
            guarantees = Checks(self.fit_to_check, self.data.test, test, found).guarantees
        for alpha, guarantee in guarantees.items():
            if isinstance(found, LabelSets):
                losses = found.members(alpha)[scored].sum(axis=1)
                averages, odd = {"mean_size": _mean(losses)}, {"n_empty": losses == 0}
            else:
                losses, averages, odd = self._of_intervals(found, alpha, scored)
            row = {
                "n": self.n,
                **self.candidate.labels,
                "alpha": alpha,
                "coverage": _mean(found.covered(alpha, self.y)[scored]),
                **averages,
                "guarantee": guarantee.value,
                "n_fits": found.n_fits,
                "seconds": self.seconds,
                "n_test": scored.sum(),
                "n_dropped": self.data.training.sum() - self.n,
                "n_missing": (~scored).sum(),
                "n_unseen": self.unseen[scored].sum(),
                **{name: rows.sum() for name, rows in odd.items()},
                "note": guarantee.words,
            }
            yield Measured(row, losses)

    def _of_intervals(
        self, found: Intervals, alpha: float, scored: Array
    ) -> tuple[Array, dict[str, float], dict[str, Array]]:
        """The scored rows' losses, some averages, and masks of the infinite and the empty sets."""
        y, crps, pred, lower, upper, width = (
            values[scored] for values in (self.y, self.crps, found.pred, *found.bounds[alpha])
        )
        losses = interval_score(y, pred, lower, upper, alpha)
        infinite, empty = np.isinf(lower) | np.isinf(upper), np.isnan(lower)
        averages = {
            "mean_width": _mean(width),
            "median_width": np.median(width) if len(y) else np.nan,
            "interval_score": _mean(losses),
            "crps": _mean(crps[~np.isnan(crps)]),
        }
        if self.side != "both":  # every width is infinite, so the bound is what tells them apart
            bound, sign = (upper, 1) if self.side == "upper" else (lower, -1)
            # The pinball loss. An empty set is scored as the point `pred`.
            room = sign * (np.where(empty, pred, bound) - y)
            losses = np.maximum(alpha * room, (alpha - 1) * room)
            averages |= {"mean_bound": _mean(bound[~empty]), "quantile_score": _mean(losses)}
            infinite = np.isinf(bound)
        return losses, averages, {"n_infinite": infinite, "n_empty": empty}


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
    if distributions.why_no_distribution(predictor):
        return scores
    some = evenly(len(test.rows), MOST_CRPS_ROWS)
    places = np.flatnonzero(test.usable)[some]
    with predictor.runner.call():
        chunks = kept.chunks if kept else predictor.chunks(test.rows[some])
        scores[places] = distributions.crps(predictor, chunks, test.responses[some])
    return scores


def _mean(values: Array) -> float:
    return values.mean() if len(values) else np.nan
