"""What `fit` does where nothing is set, and the models that `family=` stands for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError, suggestion
from pdconformal.fitting.options import Options
from pdconformal.formula import caller_namespace
from pdconformal.formula.classes import left_side_by_kind, read_left_side
from pdconformal.methods import policy
from pdconformal.models.base import ModelAdapter
from pdconformal.models.spec import Statsmodels
from pdconformal.scores import Adaptive, Ordinal

FAMILIES = ("gaussian", "poisson", "negative_binomial", "gamma", "binomial")
_EXPOSURE = re.compile(r"offset\(\s*(np\.)?log\(")


def with_default_score(options: Options, reader: Reader, adapter: ModelAdapter) -> Options:
    """The choice goes by the kind of response and the sizes, and never by how well a model fits."""
    if not options.chooses_score:
        return options
    rows, design = reader.training.rows, reader.design
    if design.response.ordered:
        return replace(options, score=Ordinal())
    if design.response.classes:
        if options.by_class is None and options.ranks_all_rows_alike:
            return replace(options, by_class=policy.can_rank_by_class(rows, design.terms, adapter))
        return options
    if policy.can_learn_band(rows, min(options.alphas.values), adapter):
        return replace(options, score=Adaptive())
    return options


def with_default_limits(options: Options, n: int) -> Options:
    """Without `clip="auto"` unasked, if one rank higher would make the bounds infinite."""
    alpha = min(options.alphas.values) * options.score.tails(options.side)[0].share
    too_few = options.chooses_limits and (n + 1) * alpha < 2 - 1e-9
    return replace(options, learns_limits=False) if too_few else options


def is_count_with_exposure(formula: str, options: Options, reader: Reader) -> bool:
    """Whether `fit` takes a Poisson model unasked.

    It looks at the responses only as `clip="auto"` does, which pays for that.
    """
    response = reader.design.response
    adapts = options.chooses_score or isinstance(options.score, Adaptive)
    if options.model is not None or options.method or not (adapts and options.learns_limits):
        return False
    if response.classes or response.steps or response.derived or not _EXPOSURE.search(formula):
        return False
    observed = reader.training.responses
    return bool((observed == np.abs(observed).round()).all())


def model_for_family(family: Any, frame: pd.DataFrame, formula: str) -> Any:
    """The model of R's `glm`, or of `glm.nb`. Gamma has the log link."""
    import statsmodels.api as sm

    from pdconformal.models.statsmodels.negative_binomial import GLMnb

    if not isinstance(family, str) or family.lower() not in FAMILIES:
        raise ConformalError(f"family={family!r} is unknown. {suggestion(family, FAMILIES)}")
    family, families = family.lower(), sm.families
    if family == "binomial":
        left = read_left_side(formula, frame, caller_namespace(), left_side_by_kind)
        responses = pd.Series(left.read(frame)[0]).dropna()
        is_share = (responses % 1).any()
        return Statsmodels(sm.GLM, family=families.Binomial()) if is_share else sm.Logit
    if family == "negative_binomial":
        return Statsmodels(GLMnb, family=families.NegativeBinomial(alpha=0.5))
    if family == "gamma":
        return Statsmodels(sm.GLM, family=families.Gamma(families.links.Log()))
    return Statsmodels(sm.GLM, family=families.Poisson()) if family == "poisson" else sm.OLS
