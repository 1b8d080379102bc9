"""Saved fits. Every later release must read the format in docs/reference/file-format.md.

`archive` is the file. It holds a `recipe` from which the fit can be made again, some `answers` to
hold that fit against, and a `cache` that spares the same version a refit. `values` writes each kind
of value, with the help of `tables`, `constructors` and `pickles`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdconformal.core.capture import captured
from pdconformal.errors import ConformalError, in_words, listing, warn
from pdconformal.fitting.predictor import Predictor
from pdconformal.results.checks.evidence import MOST_COMPARED, NewEvidence, stream, thinned
from pdconformal.results.checks.exchangeability import exchangeability, verdicts
from pdconformal.results.checks.findings import Verdicts
from pdconformal.results.saving import answers, archive, cache, pickles
from pdconformal.results.saving.archive import CACHE
from pdconformal.results.saving.recipe import Recipe, RestoreError
from pdconformal.results.saving.values import ValueEncoder, decode

PathLike = str | os.PathLike[str]
_LIBRARIES = ("pdconformal", "numpy", "pandas", "scipy", "formulaic", "sklearn", "statsmodels")


def save(predictor: Predictor, path: PathLike) -> None:
    target, encoder = _as_path(path), ValueEncoder()
    try:
        with captured():  # the fit gave these warnings when it was made
            recipe = Recipe.of(predictor)
            unused = predictor.reader.frame.columns.difference(recipe.frame.columns, sort=False)
            manifest = {
                "format": recipe.format,
                "written_by": _versions([*_LIBRARIES, recipe.model_library]),
                **recipe.encode(encoder),
                "check": encoder.encode(answers.record(predictor)),
                "verdicts": _verdicts(predictor) if len(unused) else predictor.saved_verdicts,
                "members": list(encoder.members),
                "cache": cache.key(),
            }
            Recipe.decode(manifest, encoder.members, {}).check_reads_as(predictor.reader)
            members = encoder.members | {CACHE: cache.dumps(predictor)}
    except RestoreError as error:
        raise ConformalError(
            f"This fit cannot be saved, as a part of it would not open again ({error.__cause__}). "
            "Use a model, function or variable that survives pickling, and fit again."
        ) from error.__cause__
    except Exception as error:
        raise ConformalError(f"This fit cannot be saved: {in_words(error).rstrip('.')}.") from error
    carried = [label for label in unused if label in encoder.labels_seen]
    if carried:
        warn(
            f"The file holds the columns {listing(carried)}, which the fit does not use, because "
            "your model, or a function or variable of the call, holds a frame that has them."
        )
    archive.write(target, manifest, members)


def load(path: PathLike, objects: Mapping[str, Any]) -> Predictor:
    source = _as_path(path)
    manifest, members = archive.read(source)
    try:
        predictor = _restore(source, manifest, members, objects)
    except KeyError as error:
        if "digest" in manifest:  # so nothing is missing from the file
            raise
        raise archive.damaged(source) from error
    # A file without this key may lack any column.
    predictor.saved_verdicts = manifest.get("verdicts", {})
    return predictor


def _restore(
    source: Path, manifest: dict[str, Any], members: archive.Members, objects: Mapping[str, Any]
) -> Predictor:
    with captured():
        recipe = Recipe.decode(manifest, members, objects)
        stored, changes = decode(manifest["check"], members), _changes(manifest)
        # Without a digest, the recipe may not be the one that the cache was made from.
        if manifest["cache"] == cache.key() and "digest" in manifest and not objects:
            with suppress(Exception):  # whatever is wrong with a cache, the recipe makes up for it
                predictor = cache.loads(members[CACHE], recipe)
                if not answers.disagreement(predictor, stored, may_refit=False):
                    return predictor
        try:
            predictor = recipe.rebuild()
            gap = answers.disagreement(predictor, stored, may_refit=True)
        except ConformalError as error:
            raise ConformalError(
                f"The fit in {source.name!r} could not be rebuilt. {error} {changes}"
            ) from error
    if gap:
        warn(
            f"The fit in {source.name!r} was rebuilt, and it disagrees with the answers stored in "
            f"the file by up to {gap:.3g}. It is calibrated afresh, so its guarantee stands, but "
            f"its numbers are not those of the fit that was saved. {changes}"
        )
    return predictor


def _verdicts(predictor: Predictor) -> Verdicts:
    """Check the whole frame while all its columns are at hand."""
    design, frame = predictor.design, predictor.reader.frame
    at = np.flatnonzero(design.complete & ~design.trained)  # the rows that await their responses
    at = thinned(at, MOST_COMPARED, stream(predictor.options.seed, "new rows"))
    awaiting = NewEvidence(frame.take(at), at, len(at), False, None, np.zeros(len(at), bool))
    findings = exchangeability(predictor).findings(awaiting, has_own_rows=True)
    return verdicts([f for f in findings if f.check != "unfamiliar"])  # it needs no other column


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConformalError(
            f'path must name a file, such as "price.conformal", and not be a {type(path).__name__}.'
        )
    return Path(path).expanduser()


def _versions(libraries: list[str]) -> dict[str, str]:
    """Of Python, and of those libraries that have been imported."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {"python": pickles.PYTHON} | {k: str(v) for k, v in found.items() if v is not None}


def _changes(manifest: dict[str, Any]) -> str:
    then = manifest["written_by"]
    now = _versions(list(then))
    changed = [
        f"{name} {then[name]} (here {now[name]})"
        for name in then
        if now.get(name, then[name]) != then[name]
    ]
    if changed:
        return f"It was saved with {', '.join(changed)}."
    return "The libraries are the same, so the model or a function may be random, or have changed."
