"""`Fit.outliers`: some rows, strangest first.

New rows have split-conformal p-values, on which the rule of Benjamini and Hochberg controls the
false discovery rate (Bates et al. 2023). Among n own rows no p-value is below 1 / n, so no such
rule can mark one. They are ranked, and a score that dwarfs the rest is marked.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.settings import check_share
from pdconformal.data.batch import Batch, rename_clashes
from pdconformal.display import markup
from pdconformal.display.inspection import OutlierTable
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.fitting.fit_formula import predictor_for
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula.classes import label_array
from pdconformal.methods import Split
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.results.checks.evidence import NewEvidence
from pdconformal.results.checks.exchangeability import exchangeability
from pdconformal.results.checks.findings import checked_guarantees
from pdconformal.results.inspection.errors import dwarfing, evident_outliers, held_out_errors
from pdconformal.scores import Absolute, Probability, Signed

_OWN_ROWS = (
    "These are the frame's own rows, each held out. A p-value is the score's rank over {n:,}, so "
    "nothing is proven, and fdr= is not used. A row is marked if its score dwarfs the rest."
)


def outliers(predictor: Predictor, new_data: Any, fdr: float) -> pd.DataFrame:
    check_share("fdr", fdr, 0.1)
    frame, batch = predictor.read(new_data)
    name, lacking = predictor.response_name, np.isnan(batch.responses)
    if lacking.all():
        raise ConformalError(f"A row is an outlier by its response, and none here has {name!r}.")
    batch = batch.without({"no response": lacking})
    is_own = batch.rows.is_own
    if is_own.any() and not is_own.all():
        raise ConformalError(
            f"{is_own.sum():,} of these {len(is_own):,} rows are training rows, for which no false "
            "discovery rate is proven. Pass only the new rows, and use outliers() for the others."
        )
    with predictor.runner.call():
        if is_own.any():
            judged, words = _own_rows(predictor, batch), _OWN_ROWS.format(n=predictor.n)
        else:
            judged, words = _new_rows(predictor, frame, batch, fdr)
    added = dict(zip(("pred", "score", "p_value", "outlier"), judged, strict=True))
    table, renamed = rename_clashes(frame[batch.usable], added)
    table = table.assign(**added)
    table = table.iloc[np.lexsort((-table["score"], table["p_value"], ~table["outlier"]))]
    if not batch.usable.all():
        words += f" Left out, for a missing value: {counted(int((~batch.usable).sum()), 'row')}."
    design = predictor.design
    caption = [f"Outliers: {table['outlier'].sum():,} of {len(table):,} rows", words]
    shown = [renamed.get(name, name) for name in (*design.response.columns, *design.predictors)]
    return OutlierTable.of(table, caption=caption, shown=shown)


def _own_rows(predictor: Predictor, batch: Batch) -> list[Any]:
    """Each row's prediction, score and p-value, and whether it is marked."""
    if isinstance(predictor, LabelPredictor):
        training = predictor.reader.training
        probabilities = predictor.label_sets(training, ()).probabilities[training.usable]
        pred, sizes = _labels_and_scores(predictor, probabilities, training.rows.y)
        marked = dwarfing(-np.log(np.maximum(1 - sizes, 1e-12)))
    else:
        errors = held_out_errors(predictor)
        pred, sizes = predictor.scale.response.undo(errors.band.pred), np.abs(errors.standardised)
        marked = evident_outliers(predictor)  # which a display names
        marked = marked if marked.any() else dwarfing(sizes)
    p = pd.Series(sizes).rank(method="max", ascending=False, pct=True).to_numpy()
    return [values[batch.rows.id] for values in (pred, sizes, p, marked)]


def _new_rows(
    predictor: Predictor, frame: pd.DataFrame, batch: Batch, fdr: float
) -> tuple[list[Any], str]:
    """As `_own_rows`, and what is proven of the marks."""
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
    words = f"The marks follow the rule of {rule}, on split-conformal p-values. "
    words += _what_is_proven(split, frame, batch, fdr)
    calibrating = len(split.pool.source)
    least = int(np.ceil(len(p) / (calibrating + 1) / fdr - 1e-9))
    if least > 1 and not marked.any():
        words += (
            f" With {counted(calibrating, 'calibration row')}, it takes at least {least:,} "
            "outliers among these rows for any to be marked."
        )
    return [pred, score, p, marked], words


def _what_is_proven(split: Predictor, frame: pd.DataFrame, batch: Batch, fdr: float) -> str:
    if split.pool.has_uneven_clusters:
        return "No guarantee: it would be for one row of each cluster, and they differ in size."
    findings = exchangeability(split).findings(
        NewEvidence.of(frame, batch, split.options.seed), False
    )
    findings = [finding for finding in findings if finding.check != "unfamiliar"]  # as outliers are
    proven = checked_guarantees({fdr: split.guarantee(fdr, rows=batch.rows)}, findings)[fdr]
    if np.isnan(proven.value):
        return proven.words
    conditions = proven.words.partition(", if ")[2]
    return f"On average at most {100 * fdr:g}% of them are false if, outliers aside, {conditions}"


def _split_conformal(predictor: Predictor) -> Predictor:
    """The same model under plain split conformal, which the theorem is about."""
    options, settings = predictor.options, predictor.settings
    method = replace(settings, delta=None) if isinstance(settings, Split) else Split()
    score = Absolute() if isinstance(options.score, Signed) else options.score
    score = Probability() if predictor.has_classes else score
    options = replace(
        options,
        method=method,
        score=score,
        chooses_score=False,
        by_class=False,
        learns_limits=False,
        empty=True,
    )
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
    labels, values = predictor.problem.labels[marked], predictor.observed[marked]
    which = (
        "error of training row {} dwarfs"
        if len(labels) == 1
        else "errors of training rows {} dwarf"
    )
    shown = ", ".join(map(markup.number, values[:5]))
    return (
        f"The {which.format(listing(labels, 5))} all the others ({predictor.response_name} = "
        f"{shown}), and may widen every interval. Look for a typo, in the response or a predictor. "
        "The fit's .outliers() ranks the rows."
    )
