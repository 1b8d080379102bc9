"""One trial: fit a candidate to training rows, and measure its intervals on test rows."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.fitting.intervals import Level, intervals
from pdconformal.results.coverage import interval_score
from pdconformal.studies.candidates import Candidate
from pdconformal.studies.samples import Sample
from pdconformal.studies.setup import Setup


def trial(setup: Setup, sample: Sample, candidate: Candidate, seed: int) -> list[dict[str, Any]]:
    """A row of results for each alpha."""
    started = time.perf_counter()
    fit, batch, n_dropped, n_unseen = sample.fitted(setup, candidate, seed)
    found = intervals(fit._engine, fit._units, fit._reader.groups, batch, fit._alphas.values)
    seconds = time.perf_counter() - started
    y = batch.observed
    assert y is not None
    scored = batch.usable & ~np.isnan(y)
    return [
        {
            "n": fit.n,
            **candidate.labels,
            "alpha": level.alpha,
            **_performance(level, found.pred, y, scored, fit.side),
            "guarantee": level.guarantee.value,
            "n_fits": found.n_fits,
            "seconds": seconds,
            "n_test": int(scored.sum()),
            "n_dropped": n_dropped,
            "n_missing": int((~scored).sum()),
            "n_unseen": n_unseen,
            **_oddities(level, scored, fit.side),
        }
        for level in found.levels
    ]


def _performance(level: Level, pred: Array, y: Array, scored: Array, side: str) -> dict[str, float]:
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


def _oddities(level: Level, scored: Array, side: str) -> dict[str, int]:
    asked = {"both": (level.lower, level.upper), "lower": (level.lower,), "upper": (level.upper,)}
    return {
        "n_infinite": int((np.isinf(asked[side]).any(axis=0) & scored).sum()),
        "n_empty": int((np.isnan(level.lower) & scored).sum()),
    }


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
