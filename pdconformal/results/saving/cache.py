"""The fitted objects as a pickle, so that loading under the same versions needs no refit."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.fitting.predictor import Predictor
from pdconformal.results.saving import pickles
from pdconformal.results.saving.recipe import Recipe


@functools.cache
def key() -> str:
    """What a cache is good for. It holds private classes, so any change to the source ends it."""
    digest = hashlib.sha256(pickles.PYTHON.encode())
    for path in sorted(Path(__file__).parents[2].rglob("*.py"), key=Path.as_posix):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def dumps(predictor: Predictor) -> bytes:
    """What the recipe has is left out, and so is every trace of the columns that it lacks."""
    reader = predictor.reader
    names = {id(reader.frame): "frame", id(reader.whole_frame): "frame"}
    names[id(predictor.settings)] = "method"  # the user's own folds may be a whole Series
    if predictor.options.needs.fitted_model:
        names[id(predictor.options.model)] = "model"
    for design in reader.designs:
        names |= {id(design.row_numbers): "no columns", id(design.empty_columns): "no columns"}
    parts = {name: part for name, part in vars(predictor).items() if name != "options"}
    labels = set(reader.frame.columns)

    def name_of(value: Any) -> str | None:
        lists_dtypes = (
            type(value) is dict
            and value.keys() == labels
            and all(
                isinstance(v, np.dtype | pd.api.extensions.ExtensionDtype) for v in value.values()
            )
        )
        return "dtypes" if lists_dtypes else names.get(id(value))

    return pickles.dumps_without((type(predictor), parts), name_of, list(reader.frame.dtypes))


def loads(content: bytes, recipe: Recipe) -> Predictor:
    options, frame = recipe.options, recipe.frame
    named = {"frame": frame, "dtypes": dict(frame.dtypes.items()), "model": options.model}
    named |= {"method": options.method, "no columns": []}
    kind, parts = pickles.loads_with(content, named)
    predictor = object.__new__(kind)
    vars(predictor).update(parts, options=options)
    return predictor
