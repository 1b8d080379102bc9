"""One trial: fit a candidate to training rows, and measure its intervals on test rows."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.fitting.predictor import Bounds
from pdconformal.results.coverage import interval_score
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.studies.candidates import Candidate
from pdconformal.studies.setup import StudySetup


class TrialData(NamedTuple):
    """The training rows and the test rows of one repeat."""

    frame: pd.DataFrame
    subset: Array | None  # the positions of the training rows, if not all of them
    test: pd.DataFrame
    given_test: bool = False  # the user gave it, so it may hold training rows


def trial(
    setup: StudySetup, data: TrialData, candidate: Candidate, seed: int
) -> list[dict[str, Any]]:
    """A row of results for each alpha."""
    started, options = time.perf_counter(), setup.options_of(candidate, seed)
    fitted = FittedFormula.of(
        data.frame, setup.formula, options, setup.namespace, subset=data.subset
    )
    reader = fitted.reader
    batch = reader.any_rows(data.test) if data.given_test else reader.read(data.test)
    batch.warn_of_odd_rows(data.test.index, levels=False)  # those are counted instead
    found = fitted.predictor.intervals(batch, options.alphas.values)
    seconds = time.perf_counter() - started
    y, unseen = batch.observed, batch.has_unseen_level
    assert y is not None
    if reader.groups:
        unseen |= np.asarray(batch.rows.group) >= len(reader.groups.known)
    scored = batch.usable & ~np.isnan(y)
    return [
        {
            "n": fitted.n,
            **candidate.labels,
            "alpha": bounds.alpha,
            **_performance(bounds, found.pred, y, scored, options.side),
            "guarantee": bounds.guarantee.value,
            "n_fits": found.n_fits,
            "seconds": seconds,
            "n_test": int(scored.sum()),
            "n_dropped": fitted.n_dropped,
            "n_missing": int((~scored).sum()),
            "n_unseen": int(unseen[scored[batch.usable]].sum()),
            **_oddities(bounds, scored, options.side),
            "note": bounds.guarantee.words,
        }
        for bounds in found.bounds
    ]


def _performance(
    level: Bounds, pred: Array, y: Array, scored: Array, side: str
) -> dict[str, float]:
    lower, upper, width, pred, y = (
        values[scored] for values in (level.lower, level.upper, level.width, pred, y)
    )
    found = {
        "coverage": _mean((lower <= y) & (y <= upper)),
        "mean_width": _mean(width),
        "median_width": float(np.median(width)) if len(y) else np.nan,
        "interval_score": _mean(interval_score(y, pred, lower, upper, level.alpha)),
    }
    if side != "both":  # every width is infinite, so the bound is what tells methods apart
        bound = upper if side == "upper" else lower
        found["mean_bound"] = _mean(bound[~np.isnan(bound)])
    return found


def _oddities(level: Bounds, scored: Array, side: str) -> dict[str, int]:
    asked = {"both": (level.lower, level.upper), "lower": (level.lower,), "upper": (level.upper,)}
    return {
        "n_infinite": int((np.isinf(asked[side]).any(axis=0) & scored).sum()),
        "n_empty": int((np.isnan(level.lower) & scored).sum()),
    }


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
