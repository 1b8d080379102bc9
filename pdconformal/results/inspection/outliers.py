"""`Fit.outliers`: some rows, strangest first.

New rows have split-conformal p-values, on which the rule of Benjamini and Hochberg controls the
false discovery rate (Bates et al. 2023). Among n own rows no p-value is below 1 / n, so no such
rule can mark one. They are ranked, and a score that dwarfs the rest is marked.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.settings import check_share
from pdconformal.data.batch import Batch
from pdconformal.display.inspection import OutlierTable
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.fitting.fit_formula import predictor_for
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula.classes import label_array
from pdconformal.methods import Split
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.results.inspection.errors import dwarfing, evident_outliers, held_out_errors
from pdconformal.scores import Absolute, Probability, Signed

_OWN_ROWS = (
    "These are the frame's own rows, each held out. No p-value can be below 1/{n:,}, so nothing "
    "is proven, and fdr= is not used. A row is marked if its score dwarfs the rest."
)


class _Judged(NamedTuple):
    """A value for each usable row."""

    pred: Any
    score: Array
    p_value: Array
    outlier: Array
    words: str


def outliers(predictor: Predictor, new_data: Any, fdr: float) -> pd.DataFrame:
    check_share("fdr", fdr, 0.1)
    frame, batch = predictor.read(new_data)
    name = predictor.response_name
    if batch.observed is None or np.isnan(batch.observed[batch.usable]).all():
        raise ConformalError(f"A row is an outlier by its response, and none here has {name!r}.")
    lacking = np.flatnonzero(np.isnan(batch.observed[batch.usable]))
    batch = batch.without({"no response": lacking})
    is_own = batch.rows.id >= 0
    if is_own.any() and not is_own.all():
        raise ConformalError(
            f"{is_own.sum():,} of these {len(is_own):,} rows are training rows, for which no false "
            "discovery rate is proven. Pass only the new rows, and use outliers() for the others."
        )
    with predictor.problem.runner.call():
        judged = _own_rows(predictor, batch) if is_own.any() else _new_rows(predictor, batch, fdr)
    *columns, words = judged
    added = dict(zip(_Judged._fields, columns, strict=False))
    table = frame[batch.usable].rename(columns={k: f"{k}_input" for k in added}).assign(**added)
    table = table.iloc[np.lexsort((-judged.score, judged.p_value * ~is_own, ~judged.outlier))]
    if not batch.usable.all():
        words += f" Left out, for a missing value: {counted(int((~batch.usable).sum()), 'row')}."
    design = predictor.reader.design
    return OutlierTable.of(table, words=words, shown=[*design.response.columns, *design.predictors])


def _own_rows(predictor: Predictor, batch: Batch) -> _Judged:
    ids, words = batch.rows.id, _OWN_ROWS.format(n=predictor.n)
    # The choices that make a set easier to hand over would hide how strange a label is.
    plain = predictor.with_options(empty=True, by_class=False)
    if isinstance(plain, LabelPredictor):
        found, y = plain.label_sets(batch, ()), batch.rows.y
        pred, score = _labels_and_scores(predictor, found.probabilities[batch.usable], y)
        p = found.of_observed(batch.spread(y))[batch.usable]
        return _Judged(pred, score, p, dwarfing(-np.log(np.maximum(1 - score, 1e-12))), words)
    errors = held_out_errors(predictor)
    sizes = np.abs(errors.standardised)
    marked = evident_outliers(predictor)  # which a display names
    marked = marked if marked.any() else dwarfing(sizes)
    pred, p = predictor.scale.response.undo(errors.band.pred[ids]), predictor.p_values(batch)
    return _Judged(pred, sizes[ids], p[batch.usable], marked[ids], words)


def _new_rows(predictor: Predictor, batch: Batch, fdr: float) -> _Judged:
    split, rows = _split_conformal(predictor), batch.rows
    assert isinstance(split.calibration, HeldOut)
    p, pred = split.p_values(batch)[batch.usable], predictor.predictions(rows)
    band = split.calibration.bands(rows).take(0)
    if predictor.has_classes:
        score = _labels_and_scores(predictor, band.pred, rows.y)[1]
        pred = _labels_and_scores(predictor, pred, rows.y)[0]
    else:
        score = np.abs(rows.y - band.centre) / band.spread
    # The p-values are known to be positively dependent only where all rows are ranked alike.
    options = predictor.options
    is_plain = options.cluster is None and options.shift is None and not rows.newly_missing
    marked = stats.false_discovery_control(p, method="bh" if is_plain else "by") <= fdr
    rule = "Benjamini and Hochberg" if is_plain else "Benjamini and Yekutieli"
    proven = split.guarantee(fdr, rows=rows)
    words = f"The marks follow the rule of {rule}, on split-conformal p-values. "
    if np.isnan(proven.value):
        words += proven.words
    else:
        words += (
            f"On average at most {100 * fdr:g}% of them are false, if the rows that are no "
            "outliers are exchangeable with the training rows."
        )
    calibrating = len(split.calibration.pool.source)
    least = int(np.ceil(len(p) / (calibrating + 1) / fdr - 1e-9))
    if least > 1 and not marked.any():
        words += (
            f" With {counted(calibrating, 'calibration row')}, it takes at least {least:,} "
            "outliers among these rows for any to be marked."
        )
    return _Judged(pred, score, p, marked, words)


def _split_conformal(predictor: Predictor) -> Predictor:
    """The same model under plain split conformal, which the theorem is about."""
    options, settings = predictor.options, predictor.settings
    method = replace(settings, delta=None) if isinstance(settings, Split) else Split()
    score = Absolute() if isinstance(options.score, Signed) else options.score
    score = Probability() if predictor.has_classes else score
    options = replace(options, method=method, score=score, chooses_score=False, by_class=False)
    options = replace(options, learns_limits=False, empty=True)
    with captured():  # the fit has given its warnings
        return predictor_for(predictor.formula, predictor.reader, predictor.adapter, options)


def _labels_and_scores(predictor: Predictor, probabilities: Array, y: Array) -> tuple[Any, Array]:
    """The likeliest labels, and 1 less the probability of each row's own."""
    padded = np.pad(probabilities, [(0, 0), (0, 1)])  # for any label that training lacked
    own = padded[np.arange(len(y)), np.minimum(y, len(predictor.classes)).astype(int)]
    return label_array(predictor.classes, probabilities.argmax(axis=1)), 1 - own


def words_on_outliers(predictor: Predictor) -> str:
    """What a display says of training rows whose error dwarfs the rest, or ""."""
    marked = evident_outliers(predictor)
    if not marked.any():
        return ""
    labels, values = predictor.training.labels[marked], predictor.training.observed[marked]
    shown = [int(v) if v.is_integer() else v for v in values.tolist()]
    which = "row {} dwarfs" if len(labels) == 1 else "rows {} dwarfs"
    return (
        f"The error of training {which.format(listing(labels, 5))} all the others "
        f"({predictor.response_name} = {listing(shown, 5)}), and may widen every interval. Check "
        "for a typo. The fit's .outliers() ranks the rows."
    )
