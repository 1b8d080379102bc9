"""What a fit answered for a few rows when it was saved, to hold a loaded fit against."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdconformal.core.rows import Array, evenly
from pdconformal.data.batch import Batch
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor

ROWS = 50
ROWS_IF_REFITTED = 2
TOLERANCE = 1e-6  # as a share of the range of the stored answers


def record(predictor: Predictor) -> dict[str, Any]:
    """Evenly spaced training rows, predicted as if they were new."""
    trained = predictor.reader.trained_at
    count = ROWS_IF_REFITTED if _needs_refits(predictor, _batch(predictor, trained[:1])) else ROWS
    rows = trained[evenly(len(trained), count)]
    return {"rows": rows, **_answers(predictor, _batch(predictor, rows))}


def disagreement(predictor: Predictor, stored: dict[str, Any], *, may_refit: bool) -> float:
    """The largest difference from the stored answers, or 0 if all are the same but for rounding."""
    batch = _batch(predictor, stored["rows"])
    if may_refit or not _needs_refits(predictor, batch):
        found = _answers(predictor, batch)
    else:
        found = {"pred": predictor.predictions(batch.rows)}
    if any(found[name].shape != stored[name].shape for name in found):
        return np.inf
    new, old = (np.concatenate([np.ravel(one[name]) for name in found]) for one in (found, stored))
    finite = old[np.isfinite(old)]
    slack = TOLERANCE * np.ptp(finite) if len(finite) else 0
    differs = ~np.isclose(new, old, rtol=1e-9, atol=slack, equal_nan=True)
    return float(np.fmin(np.abs(new[differs] - old[differs]), np.inf).max(initial=0))


def _batch(predictor: Predictor, rows: Array) -> Batch:
    reader = predictor.reader
    return reader.read(reader.frame.iloc[rows].drop(columns=reader.response_columns))


def _needs_refits(predictor: Predictor, batch: Batch) -> bool:
    return predictor.calibration.cost(batch.rows)[0] > 0


def _answers(predictor: Predictor, batch: Batch) -> dict[str, Array]:
    if isinstance(predictor, LabelPredictor):
        sets = predictor.label_sets(batch, ())
        return {"pred": sets.probabilities, "p_values": sets.p_values}
    found = predictor.intervals(batch, [predictor.alpha])
    lower, upper, _ = found.bounds[predictor.alpha]
    return {"pred": found.pred, "lower": lower, "upper": upper}
