"""`select`: choose among candidates, with a guarantee that allows for the choice.

Some rows are set aside at random. The others choose the winner and fit it, and so are all part of
its training. The first then calibrate it once, by split conformal, which covers 1 - alpha.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.settings import check_share, first_given
from pdconformal.errors import ConformalError
from pdconformal.fitting.fit_formula import fit_formula
from pdconformal.fitting.options import parse_seed
from pdconformal.formula import caller_namespace
from pdconformal.formula.classes import left_side_by_kind, read_left_side
from pdconformal.methods import CVPlus, Split, policy
from pdconformal.models import is_classifier
from pdconformal.results.fit import Fit
from pdconformal.studies.comparison import Comparison, draw_set_aside

REPEATS = 10


def select(
    frame: pd.DataFrame,
    formulas: Any,
    *,
    model: Any,
    models: Any,
    score: Any,
    scores: Any,
    calibration: float,
    repeats: int | None,
    **shared: Any,
) -> Fit:
    check_share("calibration", calibration, 0.3)
    seed = shared["random_state"] = parse_seed(shared["random_state"])
    set_aside = draw_set_aside(frame, calibration, shared["cluster"], seed)
    others = frame[~set_aside]
    method = CVPlus(5) if len(others) < policy.MANY_ROWS else Split(0.25)
    if score is None:
        score = (
            "absolute"
            if scores is not None
            else _default_score(others, formulas, model if models is None else models)
        )
    comparison = Comparison(
        others,
        formulas,
        methods=method,
        model=model,
        models=models,
        score=score,
        scores=scores,
        repeats=REPEATS if repeats is None else repeats,
        **shared,
    )
    study = comparison.run("compare")
    # The summary has a row for each candidate and alpha, in that order.
    summary = study.summary()
    behind = summary.loc[summary["alpha"] == summary["alpha"].iloc[0], "difference"].to_numpy()
    if np.isnan(behind).all():
        raise ConformalError(
            f"The {len(others):,} rows that are left to choose on give every candidate infinite "
            "bounds. Use more rows, a larger alpha, or a smaller calibration=."
        )
    best = comparison.setup.candidates[int(np.nanargmin(behind))]
    options = replace(best.options, method=Split(set_aside), was_selected=True)
    fit = Fit(fit_formula(frame, best.formula, options, caller_namespace()))
    fit.study = study
    return fit


def _default_score(frame: pd.DataFrame, formulas: Any, models: Any) -> str:
    formula, model = first_given(formulas), first_given(models)
    response = read_left_side(formula, frame, caller_namespace(), left_side_by_kind).response
    if response.ordered:
        return "ordinal"
    has_classes = response.classes or (model is not None and is_classifier(model))
    return "adaptive" if len(frame) >= policy.ROWS_FOR_BAND and not has_classes else "absolute"
