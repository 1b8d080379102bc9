"""A fit's own copies of the user's models, so that saving it records them as they were."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from pdconformal.fitting.options import Options
from pdconformal.models.base import ModelAdapter
from pdconformal.scores import Quantile, Scaled


def with_private_models(options: Options, adapter: ModelAdapter) -> Options:
    score = options.score
    if isinstance(score, Scaled | Quantile) and score.model is not None:
        score = replace(score, model=_unfitted_copy(score.model))
    if options.needs.fitted_model:  # the adapter has made its copy already
        return replace(options, model=getattr(adapter, "model", options.model))
    return replace(options, model=_unfitted_copy(options.model), score=score)


def _unfitted_copy(model: Any) -> Any:
    if isinstance(model, type) or not hasattr(model, "get_params"):
        return copy.deepcopy(model)
    from pdconformal.models.scikit.copies import unfitted_copy

    return unfitted_copy(model)
