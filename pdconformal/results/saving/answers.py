"""What a fit answered for a few rows when it was saved, to hold a loaded fit against."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.results.fitted_formula import FittedFormula

ROWS = 50
ROWS_IF_REFITTED = 2
TOLERANCE = 1e-6  # as a share of the range of the stored answers


def record(fitted: FittedFormula) -> dict[str, Any]:
    """Evenly spaced training rows, predicted as if they were new."""
    trained = np.flatnonzero(fitted.reader.design.trained)
    count = ROWS_IF_REFITTED if _needs_refits(fitted, _batch(fitted, trained[:1])) else ROWS
    rows = trained[np.unique(np.linspace(0, len(trained) - 1, count).astype(int))]
    return {"rows": rows, **_answers(fitted, _batch(fitted, rows))}


def disagreement(fitted: FittedFormula, stored: dict[str, Any], *, may_refit: bool) -> float:
    """The largest difference from the stored answers, or 0 if all are the same but for rounding."""
    batch = _batch(fitted, stored["rows"])
    if may_refit or not _needs_refits(fitted, batch):
        found = _answers(fitted, batch)
    else:
        found = {"pred": fitted.predictor.predictions(batch.rows)}
    if any(found[name].shape != stored[name].shape for name in found):
        return np.inf
    new, old = (np.concatenate([np.ravel(one[name]) for name in found]) for one in (found, stored))
    finite = old[np.isfinite(old)]
    slack = TOLERANCE * np.ptp(finite) if len(finite) else 0
    differs = ~np.isclose(new, old, rtol=1e-9, atol=slack, equal_nan=True)
    return float(np.fmin(np.abs(new[differs] - old[differs]), np.inf).max(initial=0))


def _batch(fitted: FittedFormula, rows: Array) -> Batch:
    reader = fitted.reader
    return reader.read(reader.frame.iloc[rows].drop(columns=reader.response_columns))


def _needs_refits(fitted: FittedFormula, batch: Batch) -> bool:
    return fitted.predictor.calibration.cost(batch.rows)[0] > 0


def _answers(fitted: FittedFormula, batch: Batch) -> dict[str, Array]:
    if fitted.has_classes:
        sets = fitted.label_predictor.label_sets(batch, ())
        return {"pred": sets.probabilities, "p_values": sets.p_values}
    found = fitted.predictor.intervals(batch, [fitted.options.alphas.first])
    return {"pred": found.pred, "lower": found.bounds[0].lower, "upper": found.bounds[0].upper}
